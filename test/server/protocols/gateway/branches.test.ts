import { mask, memoryStore } from "hookline";
import { expect, onTestFinished, test, vi } from "vitest";
import { FORMAT_2_MASKS } from "../../../../src/store/store.ts";
import { PEOPLE } from "../../../support/people.ts";
import { calling, spyTool } from "../../../support/tools.ts";
import { openaiClient } from "../clients.ts";
import { serveGateway, user, WIRES } from "./support.ts";

const { body, result } = WIRES.Responses;

/** A server whose hook notes each run's question in `ctx.threadState`, and reports what it found there. */
async function serveNoting(script = () => "Yes.", config = {}) {
  const found: object[] = [];
  const noting = {
    name: "note",
    beforeRun({ input }, ctx) {
      found.push({ ...ctx.threadState });
      const last = input.findLast(({ role }) => role === "user").content;
      Object.assign(ctx.threadState, { [last]: true, last });
    },
  };
  const server = await serveGateway(script, {}, { hooks: [noting], ...config });
  const ask = (input: unknown, previous?: { id: string }) =>
    openaiClient(server.url).responses.create({ ...body(input, ["find"]), previous_response_id: previous?.id });
  return { ask, found, server };
}

const reference = ({ output }) => ({ type: "item_reference", id: output.at(-1).id });

test("a branch inherits its thread's state, and what it adds stays its own", async () => {
  const { ask, found } = await serveNoting();
  const a = await ask("a");
  const b = await ask("b", a);
  const c = await ask("c", a);
  expect(found.at(-1)).toMatchObject({ a: true });
  await ask("d", c);
  expect(found.at(-1)).toMatchObject({ a: true, c: true });
  await ask("e", b);
  expect(found.at(-1)).toEqual({ a: true, b: true, last: "b" });
});

test("so does a branch that answers a call again", async () => {
  const { ask, found } = await serveNoting((_, call) => (call === 0 ? calling("find") : "Yes."));
  const called = await ask("a");
  await ask([result(called.output[0].call_id, "one"), user("b")], called);
  await ask([result(called.output[0].call_id, "two"), user("c")], called);
  expect(found.at(-1)).toMatchObject({ a: true });
});

test("references inherit from each of their threads, and the newest wins", async () => {
  const { ask, found } = await serveNoting();
  const a = await ask("a");
  await expect.poll(() => Date.now()).toBeGreaterThan(Date.now());
  const b = await ask("b");
  for (const order of [
    [a, b],
    [b, a],
  ]) {
    await ask([...order.map(reference), user("c")]);
    expect(found.at(-1)).toEqual({ a: true, b: true, last: "b" });
  }
  await ask("unrelated");
  expect(found.at(-1)).toEqual({});
});

test("a thread that goes on inherits from the thread of a reference", async () => {
  const { ask, found } = await serveNoting();
  const [a, b] = [await ask("a"), await ask("b")];
  await ask([reference(a), user("c")], b);
  expect(found.at(-1)).toEqual({ a: true, b: true, last: "b" });
});

test("a value that only its label gave away stays masked on a branch and in a reference", async () => {
  const password = "Xk7qPz93mWv2Lr";
  const script = ({ messages }, call: number) =>
    call === 0 ? calling("vault") : call === 1 ? `It is ${messages.at(-1).output.password} now.` : "Yes.";
  const server = await serveGateway(script, { tools: { vault: spyTool(() => ({ password })) } }, { hooks: [mask()] });
  const { responses } = openaiClient(server.url);
  const first = await responses.create(body("a"));
  expect(first.output_text).toContain(password);
  for (const input of ["b", "c"]) await responses.create({ ...body(input), previous_response_id: first.id });
  await responses.create(body([reference(first), user("d")]));
  const sent = server.model.requests.slice(2).map(({ messages }) => JSON.stringify(messages));
  expect(sent.map((text) => [text.includes("It is"), text.includes(password)])).toEqual(Array(3).fill([true, false]));
});

test("nobody else inherits a thread's state, by a response, an item or a call", async () => {
  const { found, server } = await serveNoting((_, call) => (call === 0 ? calling("find") : "Yes."), { auth: PEOPLE });
  const { body: called } = await server.as("ann").post("/v1/responses", body("mine", ["find"]));
  const [call] = called.output;
  for (const other of ["bob", "sam", "root", "stranger", "service"]) {
    const ask = (input: unknown, previous_response_id?: string) =>
      server.as(other).post("/v1/responses", { ...body(input, ["find"]), previous_response_id });
    expect((await ask("b", called.id)).status).toBe(404);
    expect((await ask([reference(called), result(call.call_id, "one")])).status).toBe(404);
    expect((await ask([user("mine"), call, result(call.call_id, "one")])).status).toBe(200);
    expect(found.at(-1)).toEqual({});
  }
  expect(found).toHaveLength(6);
});

// To copy all that has been merged so far, once for each thread, would take minutes.
test("references to many threads merge their states in one pass", async () => {
  const [threads, keys] = [500, 1000];
  let count = 0;
  const filling = {
    name: "fill",
    beforeRun({ input }, ctx) {
      if (input.length === 1)
        ctx.threadState.seen = Object.fromEntries(Array.from({ length: keys }, () => [`k${count++}`, 1]));
      else {
        count = Object.keys(ctx.threadState.seen).length;
        ctx.threadState = {};
      }
    },
  };
  const server = await serveGateway(() => "Yes.", {}, { hooks: [filling] });
  const references = [];
  for (let i = 0; i < threads; i++) references.push(reference((await server.post("/v1/responses", body("a"))).body));
  count = 0;
  await server.post("/v1/responses", body([...references, user("b")]));
  expect(count).toBe(threads * keys);
});

test("what release 0.2.0 masked stays masked when threads are joined, whichever of them has been used since", async () => {
  // It left these for "password=Xk7qPz93mWv2Lr" and "code word: swordfish", under this secret.
  const masks = [
    "Y7O/X2moZjdJxXXYtYZLNUZ10WBZiQ1qeNH4h8sMsecret",
    "mqUOdWjn/9hMcHGZHVckvRxmWipX9yBwMX09IfE/patterns[0]",
  ];
  vi.stubEnv("HOOKLINE_SECRET", "s".repeat(32));
  onTestFinished(() => void vi.unstubAllEnvs());
  const store = memoryStore();
  const server = await serveGateway(() => "Yes.", {}, { hooks: [mask()], store });
  const ask = (input: unknown, previous_response_id?: string) =>
    server.post("/v1/responses", { ...body(input), previous_response_id });
  async function oldResponse(entry: string) {
    const { headers, body } = await ask("a");
    await store.saveThreadStates(headers.get("x-run-id"), 1, [
      { hook: FORMAT_2_MASKS, state: JSON.stringify([entry]) },
    ]);
    return body;
  }

  for (const used of [0, 1, undefined]) {
    for (const goesOn of [false, true]) {
      const both = [await oldResponse(masks[0]), await oldResponse(masks[1])];
      if (used !== undefined) both[used] = (await ask("b", both[used].id)).body;
      const references = both.slice(Number(goesOn)).map(reference);
      await ask([...references, user("Xk7qPz93mWv2Lr swordfish")], goesOn ? both[0].id : undefined);
      expect(server.model.requests.at(-1).messages.at(-1).content).toMatch(/^<SECRET_\w+> <PATTERNS_\w+>$/);
    }
  }
});
