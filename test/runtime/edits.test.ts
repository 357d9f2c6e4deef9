import { mask, redact, tool } from "hookline";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { serveScript } from "../support/app.ts";
import { PEOPLE } from "../support/people.ts";
import { calling, callThenAnswer, spyTool } from "../support/tools.ts";

const [KEY, OTHER] = ["Xk7qPz93mWv2Lr", "Qw3rTy81uIo5Pa"].map((part) => `sk-proj-${part.repeat(4)}`);
const R = "[REDACTED]";
const asking = { name: "asking", beforeTool: () => ({ ask: "Sure?" }) };
const showing = (change) => ({
  name: "showing",
  events: ["approval.request"],
  onEvent: (event) => ({ ...event, input: change(event.input) }),
});

/** A run that waits with one call of `act`. */
async function waiting(input, { schema = z.looseObject({}), hooks = [redact()], result = "ok" } = {}) {
  const run = vi.fn(() => result);
  const agent = { tools: { act: tool({ description: "", input: schema, run }) }, hooks: [asking, ...hooks] };
  const server = await serveScript(callThenAnswer("act", input), agent);
  const { runId, of } = await server.stream({ threadId: "t" });
  const [{ approvalId, input: shown }] = of("approval.request");
  const send = (body) => server.post(`/v1/runs/${runId}/approvals/${approvalId}`, { decision: "approve", ...body });
  return {
    ...server,
    runId,
    shown,
    send,
    edit: (input) => send({ input }),
    ran: () => run.mock.calls.map(([one]) => one),
  };
}

async function expectRefused(call, sent, path, message = /./) {
  const { status, body } = await call.edit(sent);
  expect([status, body.error?.details.fields[0]]).toEqual([400, { path, message: expect.stringMatching(message) }]);
  expect(call.ran()).toEqual([]);
  return JSON.stringify(body);
}

const [ann, bob] = [
  { to: "ann", n: 1, key: KEY },
  { to: "bob", n: 2, key: OTHER },
];
const [annShown, bobShown] = [ann, bob].map((one) => ({ ...one, key: R }));

describe("what was hidden", () => {
  test.each([
    ["a field", { n: 1, key: KEY }, { key: R, n: 2 }, { n: 2, key: KEY }],
    ["a part of a text", { n: 1, h: `use ${KEY}` }, { n: 2, h: `use ${R}` }, { n: 2, h: `use ${KEY}` }],
    ["a key", { [KEY]: 1, [OTHER]: 2 }, { [`${R} (2)`]: 3 }, { [OTHER]: 3 }],
    ["an element that moved", { l: ["a", KEY] }, { l: [R, "b", "c"] }, { l: [KEY, "b", "c"] }],
    ["elements that look alike", { l: [KEY, "a", OTHER] }, { l: [R, R] }, { l: [KEY, OTHER] }],
    ["the one of them that stayed", { l: [KEY, OTHER] }, { l: ["new", R] }, { l: ["new", OTHER] }],
    ["the object that is left", { l: [ann, bob] }, { l: [bobShown] }, { l: [bob] }],
    [
      "objects that were swapped and changed",
      { l: [ann, bob] },
      {
        l: [
          { ...bobShown, n: 1 },
          { ...annShown, n: 7 },
        ],
      },
      {
        l: [
          { ...bob, n: 1 },
          { ...ann, n: 7 },
        ],
      },
    ],
    [
      "an object renamed in its place",
      { l: [ann, bob] },
      { l: [{ ...annShown, to: "al" }, bobShown] },
      { l: [{ ...ann, to: "al" }, bob] },
    ],
    ["nothing that was written over", { h: `use ${KEY}` }, { h: "use [none]" }, { h: "use [none]" }],
    ["a stand-in that the model wrote", { n: 1, h: R }, { n: 2, h: R }, { n: 2, h: R }],
  ])("is kept for %s", async (_, input, sent, ran) => {
    const call = await waiting(input);
    const { body } = await call.edit(sent);
    expect(call.ran()).toEqual([ran]);
    expect(JSON.stringify(body)).not.toContain("sk-proj");
  });

  test.each([
    ["a changed text", { h: `curl a -H ${KEY}` }, { h: `curl b -H ${R}` }, "input.h"],
    ["another field", { key: KEY, note: "" }, { key: R, note: R }, "input.note"],
    ["a new key", { key: KEY }, { key: R, [R]: 1 }, `input.${R}`],
    ["a copy in a list", { l: [KEY] }, { l: [R, R] }, "input.l[0]"],
    ["one of two that look alike", { l: [KEY, OTHER] }, { l: [R] }, "input.l[0]"],
    ["a new object", { l: [ann, bob] }, { l: [bobShown, { ...annShown, to: "eve" }] }, "input.l[1].key"],
    ["a call that had none", { note: "" }, { note: `see ${R}` }, "input.note"],
  ])("cannot be put into %s", async (_, input, sent, path) => {
    const call = await waiting(input);
    await expectRefused(call, sent, path, /write (all of )?it out/);
    await call.edit(call.shown);
    expect(call.ran()).toEqual([input]);
  });

  test.each(["***", "█", "<hidden value>", "GONE", "xxxx", "{secret}"])(
    "is known when it is shown as %s",
    async (replacement) => {
      const input = { h: `a=${KEY}&b=[${OTHER}] ${KEY} ${OTHER}`, note: "" };
      const call = await waiting(input, { hooks: [redact({ replacement })] });
      await expectRefused(call, { ...call.shown, h: `c=${replacement}` }, "input.h");
      await expectRefused(call, { ...call.shown, note: `see ${replacement}.` }, "input.note");
      await call.edit({ ...call.shown, note: "a [secret] value" });
      expect(call.ran()).toEqual([{ ...input, note: "a [secret] value" }]);
    },
  );

  test("by onEvent is kept too, and is in no refusal, event or item", async () => {
    const schema = z
      .object({ n: z.number(), pin: z.string(), token: z.string(), card: z.object({ no: z.number() }) })
      .refine(({ n }) => n < 10, { path: ["n"], error: ({ input }) => `Too much for ${input.pin}` });
    const input = { n: 1, pin: "opensesame", token: "tok-left-out", card: { no: 7 } };
    const hooks = [
      showing(({ n }) => ({ n, pin: "(pin)", card: "a card" })),
      { name: "calls", events: ["tool.call", "tool.delta"], onEvent: (event) => ({ ...event, hidden: true }) },
    ];
    const call = await waiting(input, { schema, hooks });
    await expectRefused(call, { ...call.shown, n: 11 }, "input.n", /^Too much for \(pin\)$/);
    await expectRefused(call, { ...call.shown, token: "(pin)" }, "input.token");
    const { body } = await call.edit({ ...call.shown, n: 2 });
    expect(call.ran()).toEqual([{ ...input, n: 2 }]);
    expect(JSON.stringify(body) + (await call.events(call.runId)).raw).not.toMatch(/opensesame|tok-left-out/);
  });

  test("is found among hundreds of elements that moved", async () => {
    const l = Array.from({ length: 500 }, (_, i) => ({ id: `n${i}`, pin: `p${i}` }));
    const hooks = [showing(({ l }) => ({ l: l.map(({ id }) => ({ id, pin: "***" })) }))];
    const call = await waiting({ l }, { hooks });
    const change = (list) => ({ l: list.toReversed().map((one) => ({ ...one, ok: true })) });
    await call.edit(change(call.shown.l));
    expect(JSON.stringify(call.ran())).toBe(JSON.stringify([change(l)]));
  });
});

describe("the tool's schema", () => {
  const cents = z.number().transform((n) => n * 100);

  test("transforms each value once, draws no default again, and derives its fields afresh", async () => {
    const schema = z
      .strictObject({
        a: cents,
        b: cents,
        l: z.array(cents),
        ticket: z.number().default(Math.random),
        user_id: z.string(),
      })
      .transform(({ user_id, ...rest }) => ({ ...rest, userId: user_id, sum: rest.a + rest.b }));
    const call = await waiting({ a: 1, b: 2, l: [3, 4], user_id: "u" }, { schema });
    await call.edit({ ...call.shown, b: 5, l: [400, 6], user_id: "v" });
    expect(call.ran()).toEqual([{ a: 100, b: 500, l: [400, 600], ticket: call.shown.ticket, userId: "v", sum: 600 }]);
  });

  test("may make what JSON cannot hold", async () => {
    const schema = z.object({ at: z.iso.date().transform((day) => new Date(day)), n: cents });
    const call = await waiting({ at: "2030-01-01", n: 1 }, { schema });
    await call.edit({ ...call.shown, at: "2031-01-01" });
    expect(call.ran()).toEqual([{ at: new Date("2031-01-01"), n: 100 }]);
  });

  test("may sort a list, but never swaps a kept element for another", async () => {
    const sorting = (element) => ({ schema: z.object({ to: z.array(element).transform((l) => l.sort()) }) });
    const plain = await waiting({ to: ["b", "a"] }, sorting(z.string()));
    await plain.edit({ to: ["a", "c"] });
    expect(plain.ran()).toEqual([{ to: ["a", "c"] }]);
    await expectRefused(
      await waiting({ to: ["B", "A"] }, sorting(z.string().toLowerCase())),
      { to: ["a", "c"] },
      "input.to[0]",
    );
  });

  test("refuses a bad edit by its field, in filtered words, and the approval goes on waiting", async () => {
    const schema = z.object({ n: z.number().max(9, `Ask ${KEY}`), dryRun: z.boolean().optional() });
    const call = await waiting({ n: 1 }, { schema });
    await expectRefused(call, { n: 10 }, "input.n", /^Ask \[REDACTED\]$/);
    await expectRefused(call, {}, "input.n");
    await expectRefused(call, null, "input");
    await expectRefused(call, { n: 2, dryrun: true }, "input.dryrun", /does not take/);
    for (const [field, value] of Object.entries({ input: { n: 2 }, remember: true })) {
      const { status, body } = await call.send({ decision: "deny", [field]: value });
      expect([status, body.error.details.fields[0].path]).toEqual([400, field]);
    }
    expect(await call.get(`/v1/runs/${call.runId}`)).toMatchObject({ status: "paused", decisions: [] });
  });

  test("may undo a change, and then nothing was edited", async () => {
    const call = await waiting({ q: "a" }, { schema: z.object({ q: z.string().trim() }) });
    const { body } = await call.edit({ q: " a " });
    expect(body.status).toBe("completed");
    expect(JSON.stringify([body, call.model.requests[1].messages])).not.toMatch(/edited/i);
  });
});

describe("an edited call", () => {
  test("passes beforeTool, which may block it, and not transformToolInput", async () => {
    const transformToolInput = vi.fn();
    const beforeTool = vi.fn(({ input }) => (input.n > 9 ? { block: "Too much." } : undefined));
    const call = await waiting({ n: 1 }, { hooks: [{ name: "cap", transformToolInput, beforeTool }] });
    const { body } = await call.edit({ n: 10 });
    expect(body.items[2]).toMatchObject({ status: "blocked", output: "Too much.", editedInput: { n: 10 } });
    expect(beforeTool.mock.lastCall[0]).toMatchObject({ originalInput: { n: 1 }, approval: body.decisions[0] });
    expect([body.decisions[0].edited, transformToolInput.mock.calls.length, call.ran()]).toEqual([true, 1, []]);
  });

  const editNote = expect.stringContaining("changed this call's arguments");
  test.each([
    ["sent", expect.stringMatching(/changed.*\nEdited arguments: {"n":2}\nResult: sent$/)],
    [{ id: 7 }, { editNote, editedArguments: { n: 2 }, id: 7 }],
    [[7], { editNote, editedArguments: { n: 2 }, result: [7] }],
  ])("is explained to the model beside the result %j, in later runs too", async (result, told) => {
    const call = await waiting({ n: 1 }, { result });
    await call.edit({ n: 2 });
    expect((await call.events(call.runId)).of("tool.result")).toMatchObject([
      { output: result, editedInput: { n: 2 } },
    ]);
    await call.run({ threadId: "t" });
    expect(call.model.requests.slice(1).map(({ messages }) => messages[2].output)).toEqual([told, told]);
  });

  test("passes the masks on its way to the model, and the filters on its way out", async () => {
    const call = await waiting({ to: "ann@corp.example" }, { hooks: [mask(), redact()] });
    const sent = { to: "bob@corp.example", key: KEY };
    const { body } = await call.edit(sent);
    expect([call.ran(), body.items[2].editedInput]).toEqual([[sent], { ...sent, key: R }]);
    expect(call.model.requests[1].messages[2].output).toContain("<EMAIL_");
    expect(JSON.stringify(call.model.requests)).not.toMatch(/bob@|sk-proj/);
  });

  test("goes to the client if its tool is the client's", async () => {
    const tools = { pick: tool({ description: "", input: z.object({ n: z.number() }) }) };
    const server = await serveScript([calling("pick", { n: 1 }), "ok"], { tools, hooks: [asking] });
    const { id, approvals } = (await server.run()).body;
    const decision = { decision: "approve", input: { n: 2 } };
    const [{ callId, input }] = (await server.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, decision))
      .body.toolRequests;
    const { body } = await server.post(`/v1/runs/${id}/results`, { results: [{ callId, output: "picked" }] });
    expect([input, body.items[2]]).toMatchObject([{ n: 2 }, { output: "picked", editedInput: { n: 2 } }]);
    expect(server.model.requests[1].messages[2].output).toContain('{"n":2}');
  });

  test.each([
    ["always asks", () => false],
    ["lets approved calls through", ({ approval }) => approval],
  ])("waits again if its user made it one that is not theirs to approve, with a hook that %s", async (_, skips) => {
    const beforeTool = (call) =>
      skips(call) ? undefined : call.input.n > 9 ? { ask: "Large" } : { ask: "Sure?", by: "user" };
    const pay = spyTool();
    const agent = { tools: { pay }, hooks: [{ name: "limit", beforeTool }] };
    const server = await serveScript(callThenAnswer("pay", { n: 1 }), agent, { auth: PEOPLE });
    const edit = async (n) => {
      const { id, approvals } = (await server.as("ann").run()).body;
      const decision = { decision: "approve", input: { n } };
      return (await server.as("ann").post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, decision)).body;
    };
    expect((await edit(2)).status).toBe("completed");
    const { id, approvals } = await edit(500);
    expect(approvals).toMatchObject([{ input: { n: 500 }, reason: "Large" }]);
    expect((await server.as("ann").decide(id, approvals[0].approvalId)).status).toBe(403);
    expect(pay.run).toHaveBeenCalledOnce();
    const { body } = await server.as("sam").decide(id, approvals[0].approvalId);
    expect(body.items[2]).toMatchObject({ output: { n: 500 }, editedInput: { n: 500 } });
  });

  test("is denied if its user has changed an argument that a hook pins", async () => {
    const pin = {
      name: "pin",
      transformToolInput: ({ input }, { auth }) => ({ input: { ...input, account: auth.user } }),
      beforeTool: () => ({ ask: "Sure?", by: "user" }),
    };
    const pay = spyTool();
    const server = await serveScript(
      callThenAnswer("pay", { n: 1 }),
      { tools: { pay }, hooks: [pin] },
      { auth: PEOPLE },
    );
    for (const account of ["bob", "ann"]) {
      const { id, approvals } = (await server.as("ann").run()).body;
      const decision = { decision: "approve", input: { n: 2, account } };
      await server.as("ann").post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, decision);
    }
    expect(pay.run.mock.calls.map(([input]) => input)).toEqual([{ n: 2, account: "ann" }]);
  });
});
