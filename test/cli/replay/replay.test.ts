// What a replay finds when the module has changed, and what it leaves out.

import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { agentTool, anthropic, confine, type Hook, mask, redact, tool } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel } from "hookline/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import * as z from "zod";
import { shopModule } from "../../release/shop.ts";
import { scratch, serve } from "../../support/app.ts";
import { PEOPLE } from "../../support/people.ts";
import * as mock from "../../support/provider.ts";
import { PATIENT } from "../../support/tools.ts";
import { replayed } from "./replayed.ts";

const TOKEN = `ghp_${"a1B2c3".repeat(6)}`;

/** A shop whose model takes its orders from the last question: `refund 5; read x` makes two steps, and any other is echoed. */
function shop(hooks: Hook[], agent = {}) {
  const model = scriptedModel(({ messages, output }) => {
    const at = messages.findLastIndex(({ role }) => role === "user");
    const question = messages[at].content;
    const [, name, rest] =
      /^(refund|read|mail|helper|locate) (.*)/.exec(question.split("; ")[(messages.length - at - 1) / 2] ?? "") ?? [];
    const [amount, note = ""] = rest?.split(" for ") ?? [];
    const input = { refund: { amount: Number(amount), note }, helper: { input: rest } }[name] ?? { to: rest };
    if (name) return { calls: [{ name, input }] };
    return output ? JSON.stringify({ said: question }) : `Said: ${question}`.split(/(?<= )/);
  });
  const to = z.object({ to: z.string() });
  const tools = {
    refund: tool({
      description: "",
      input: z.object({ amount: z.number(), note: z.string(), currency: z.string().default("EUR") }),
      run: () => "paid",
    }),
    read: tool({ description: "", input: to, run: (input) => `page of ${input.to}` }),
    mail: tool({ description: "", input: to, run: () => "sent" }),
  };
  const more = {
    helper: agentTool({ agent: "helper", description: "" }),
    locate: tool({ description: "", input: to }),
  };
  return {
    agents: { main: { model, tools: { ...tools, ...more }, ...agent }, helper: { model, tools, internal: true } },
    hooks,
  };
}

const over = (limit: number, verdict: object, name = "limit"): Hook => ({
  name,
  match: "refund",
  beforeTool: ({ input }) => (input.amount > limit && input.currency === "EUR" ? verdict : undefined),
});
const blockOver = (limit: number) => over(limit, { block: "Too much." });
const askOver = (limit: number, more = {}) => over(limit, { ask: "Sure?", ...more }, "careful");

describe.each(["blocking", "stream"])("in %s runs", (mode) => {
  /** Stores a run for each request under the `old` hooks. `under` gives each run's changes with other hooks. */
  async function stored(old: Hook[], requests: (string | object)[], agent = {}) {
    const server = await serve(shop(old, agent));
    for (const request of requests)
      await server[mode === "stream" ? "stream" : "run"](typeof request === "string" ? { input: request } : request);
    const replay = (hooks: Hook[], selection?: object) => replayed(server.url, shop(hooks, agent), selection);
    const under = async (...hooks: Hook[]) => (await replay(hooks)).map(({ changes }) => changes.join());
    const paused = async () => (await server.get("/v1/runs?status=paused")).data.reverse();
    return { server, replay, under, paused };
  }

  test("a limit that moves adds and removes blocks, in later steps too", async () => {
    const { server, replay, under } = await stored(
      [blockOver(100)],
      ["refund 20", "refund 70; refund 80", "refund 150; refund 500"],
    );
    expect(await under(blockOver(100))).toEqual(["", "", ""]);
    expect(await under(blockOver(50))).toEqual(["", "+limit block,+limit block", ""]);
    expect(await under({ ...blockOver(100), enforce: false })).toEqual([
      "",
      "",
      "+limit block,+limit block,-limit block,-limit block",
    ]);
    expect(await under(askOver(100))).toEqual(["", "", "+careful ask,+careful ask,-limit block,-limit block"]);
    const [, , { removed }] = await replay([blockOver(200)]);
    expect(removed).toEqual((await server.get("/v1/audit")).data.slice(1));
  });

  test("a block that has become an ask is gone", async () => {
    const tiers = (limit: number): Hook => ({
      name: "limit",
      beforeTool: ({ input }) => (input.amount > limit ? { block: "Too much." } : { ask: "Sure?" }),
    });
    const { under } = await stored([tiers(100)], ["refund 150"]);
    expect(await under(tiers(200))).toEqual(["+limit ask,-limit block"]);
    expect(await under(blockOver(200), askOver(100))).toEqual(["+careful ask,-limit block"]);
  });

  test("a hook on trial is reported, and so is its enforcement", async () => {
    const { replay, under } = await stored([{ ...blockOver(100), enforce: false }], ["refund 150"]);
    expect(await under({ ...blockOver(100), enforce: false })).toEqual([""]);
    expect(await replay([blockOver(100)])).toMatchObject([
      { added: [{ action: "block", enforced: true, tool: "refund", reason: "Too much." }], removed: [] },
    ]);
  });

  test("asks are found whether they were approved, edited, denied, withdrawn or still wait", async () => {
    const { server, under, paused } = await stored(
      [askOver(100)],
      ["refund 70", ...Array(5).fill("refund 150; refund 60")],
    );
    const [approved, edited, denied, withdrawn] = await paused();
    const decide = ({ id, approvals }, body) =>
      server.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, body);
    await decide(approved, { decision: "approve" });
    await decide(edited, { decision: "approve", input: { ...edited.approvals[0].input, amount: 999 } });
    await decide(denied, { decision: "deny" });
    await server.post(`/v1/runs/${withdrawn.id}/cancel`);

    expect(await under(askOver(100))).toEqual(Array(6).fill(""));
    expect(await under(askOver(200))).toEqual(["", ...Array(5).fill("-careful ask")]);
    expect(await under(askOver(50))).toEqual([...Array(4).fill("+careful ask"), "", ""]);
    expect(await under(askOver(100), blockOver(500))).toEqual(["", "", "+limit block", "", "", ""]);
  });

  test("a call that waits is judged though its step is withheld", async () => {
    const judge = { name: "judge", afterAnswer() {} };
    const { under } = await stored([judge, askOver(100)], ["refund 150"]);
    expect([await under(judge, askOver(100)), await under(judge, askOver(200))]).toEqual([[""], ["-careful ask"]]);
  });

  test("a call that did not wait is judged in its own run", async () => {
    const later = (limit: number) => askOver(limit, { wait: false });
    const { server, under, paused } = await stored([later(100)], ["refund 150"]);
    const [{ id, approvals }] = await paused();
    await server.decide(id, approvals[0].approvalId);
    await expect.poll(async () => (await server.get("/v1/runs?status=completed")).data.length, PATIENT).toBe(3);
    expect(await under(later(100))).toEqual(["", "", ""]);
    expect(await under(later(200))).toEqual(["", "-careful ask", ""]);
    expect((await under(later(100), redact({ values: ["paid"] })))[1]).toBe("+redact rewrite");
  });

  test("a sub-agent that was approved late does not hide its thread's later runs", async () => {
    const later = { name: "later", match: "helper", beforeTool: () => ({ ask: "Sure?", wait: false }) };
    const requests = ["helper fig", "locate me"].map((input) => ({ threadId: "t", input }));
    const { server, replay, paused } = await stored([later], requests);
    const [{ id, approvals }, second] = await paused();
    await server.decide(id, approvals[0].approvalId);
    const found = await replay([later, { name: "no", match: "locate", beforeTool: () => ({ block: "No." }) }]);
    expect(found).toHaveLength(4);
    expect(found[2]).toMatchObject({ runId: second.id, changes: ["+no block"], skipped: undefined });
  });

  test("a new redact rule is found, beside what the old one removed and in typed output", async () => {
    const old = () => redact({ presets: ["secrets"] });
    const next = () => redact({ presets: ["secrets"], patterns: [/plum/] });
    const { replay, under } = await stored([old()], ["pear", "plum", TOKEN, `plum ${TOKEN}`], {
      output: z.object({ said: z.string() }),
    });
    expect(await under(old())).toEqual(["", "", "", ""]);
    expect(await under(next())).toEqual(["", "+redact rewrite", "", "+redact rewrite"]);
    expect((await replay([next()]))[3].added[0].rules).toEqual({ "patterns[0]": 2 });
  });

  test("a redacted argument puts in doubt only the rule that reads it", async () => {
    const secret = {
      name: "secret",
      beforeTool: ({ input }) => (input.note.includes("ghp_") ? { block: "No." } : undefined),
    };
    const { replay } = await stored([redact(), blockOver(100), secret], [`refund 70 for ${TOKEN}`]);
    expect(await replay([redact(), blockOver(100), secret])).toMatchObject([
      { changes: [], doubts: { secret: "marked" } },
    ]);
    expect(await replay([redact(), blockOver(50), secret])).toMatchObject([
      { changes: ["+limit block", "-secret block"] },
    ]);
  });

  test("a new block counts if the text beside a redaction decides it", async () => {
    const rule = (isBad: (text: string) => boolean): Hook[] => [
      mask(),
      redact(),
      { name: "input", beforeRun: ({ input }) => (isBad(input[0].content) ? { block: "No." } : undefined) },
    ];
    const calls = (word: string): Hook[] => [
      redact(),
      { name: "call", beforeTool: ({ input }) => (input.to.includes(word) ? { block: "No." } : undefined) },
      { name: "result", afterTool: (_, { output }) => (output.includes(`${word}:`) ? { block: "No." } : undefined) },
    ];
    const none = rule(() => false);
    const said = await stored(none, [`plum ${TOKEN}`]);
    expect(await said.under(...rule((text) => text.includes("plum")))).toEqual(["+input block"]);
    // These may have let the real text through.
    for (const isBad of [(text) => !text.includes("ghp_"), (text) => text.includes("["), (text) => text.length > 12])
      expect(await said.replay(rule(isBad))).toMatchObject([{ changes: [], dissenters: ["input"] }]);
    expect(await said.replay(none)).toMatchObject([{ doubts: { input: "marked" }, dissenters: [] }]);

    const called = await stored(calls("pear"), [`read plum: ${TOKEN}`]);
    expect(await called.under(...calls("plum"))).toEqual(["+call block"]);
    expect(await called.under(...calls("of plum"))).toEqual(["+result block"]);
  });

  test("a redaction does not keep confine from being judged", async () => {
    const hooks = (...harmless: string[]) => [mask(), redact(), confine({ harmless, otherwise: "block" })];
    const { under } = await stored(hooks("read", "mail"), [`read ${TOKEN}; mail bo`]);
    expect([await under(...hooks("read", "mail")), await under(...hooks("read"))]).toEqual([[""], ["+confine block"]]);
  });

  test("a limit on the context is judged, though a caller may have sent instructions", async () => {
    const limits = (most: number, steps = 9): Hook[] => [
      { name: "stop", shouldStopAfterTurn: (messages) => messages.length > steps },
      {
        name: "long",
        aroundModel: (request, next) => (request.messages.length > most ? { block: "Too long." } : next(request)),
      },
    ];
    const { under } = await stored(limits(3), ["read x", "read x; read y"], { accepts: ["instructions"] });
    expect(await under(...limits(3))).toEqual(["", ""]);
    expect((await under(...limits(2)))[0]).toBe("+long block");
    expect(await under(...limits(9))).toEqual(["", "-long block"]);
    expect((await under(...limits(3, 2)))[0]).toBe("+stop respond");
  });

  test("hooks see the model that was asked for, and the run that an edit replaces", async () => {
    const big = { ...scriptedModel(() => "Hi."), name: "big-1", provider: "far" };
    const guard = (beforeInbound?: Hook["beforeInbound"], provider?: string): Hook => ({
      name: "guard",
      beforeInbound: beforeInbound ?? (() => {}),
      beforeRun({ input }, ctx) {
        if (input[0].content === "oops") throw new Error("broken");
        return provider && ctx.provider === provider ? { block: "No." } : undefined;
      },
    });
    const agent = { models: { big }, accepts: ["model"] };
    const { server, replay, under } = await stored([guard()], [{ input: "fig", model: "big" }], agent);
    const [{ id: replace }] = (await server.get("/v1/runs")).data;
    for (const input of ["oops", "pear"]) await server.run({ replace, input });

    expect(await replay([guard()])).toMatchObject([{ changes: [] }, { skipped: "noInput" }, { changes: [] }]);
    expect(await under(guard(undefined, "far"))).toEqual(["+guard block", "", ""]);
    expect(await under(guard(({ model }) => model && { block: "No." }))).toEqual(["+guard block", "", ""]);
    expect(await under(guard(({ replace }) => replace && { block: "No." }))).toEqual(["", "", "+guard block"]);
    expect((await replayed(server.url, shop([guard()]))).flatMap(({ changes }) => changes)).toEqual([]);
  });

  test("a block before the input was stored is gone only if nothing could give it again", async () => {
    const topic = (word: string) => ({
      name: "topic",
      beforeRun: ({ input }) => (input[0].content.includes(word) ? { block: "No." } : undefined),
    });
    const { replay, under } = await stored([topic("plum")], ["plum", "pear"]);
    expect(await replay([topic("plum")])).toMatchObject([{ changes: [], skipped: "refused" }, { skipped: undefined }]);
    expect(await under(topic("pear"))).toEqual(["", "+topic block"]);
    expect(await under()).toEqual(["-topic block", ""]);
    expect(await under({ name: "topic", beforeRun() {} })).toEqual(["-topic block", ""]);
  });

  test("afterAnswer is judged on the answers that were stored", async () => {
    const judge = (word: string): Hook => ({
      name: "judge",
      afterAnswer: ({ output, attempt }) =>
        attempt === 1 ? { retry: "Now say fig" } : output.includes(word) ? { block: "No." } : undefined,
    });
    const { under } = await stored([judge("plum")], ["pear"]);
    expect(await under(judge("plum"))).toEqual([""]);
    expect(await under(judge("fig"))).toEqual(["+judge block"]);
    const blocked = await stored([judge("fig")], ["pear"]);
    expect(await blocked.under(judge("fig"))).toEqual([""]);
    expect(await blocked.under(judge("plum"))).toEqual([mode === "stream" ? "-judge block" : ""]);
    expect(await blocked.under()).toEqual(["-judge block"]);
  });

  test("every point can add an entry", async () => {
    const { replay } = await stored([], ["read x"]);
    const fail = () => {
      throw new Error(TOKEN);
    };
    const cases = [
      ["beforeInbound", () => ({ block: "No." }), "block"],
      ["beforeRun", () => ({ respond: "Hi." }), "respond"],
      ["transformContext", () => [{ role: "user", content: "Hi." }], "rewrite"],
      ["aroundModel", () => ({ block: "No." }), "block"],
      ["transformToolInput", () => ({ input: { to: "y" } }), "rewrite"],
      ["beforeTool", fail, "error"],
      ["afterTool", () => ({ block: "No." }), "block"],
      ["shouldStopAfterTurn", () => true, "respond"],
      ["afterAnswer", () => ({ retry: "Again." }), "retry"],
      ["onText", fail, "error"],
      ["onEvent", ({ type }) => (type === "tool.result" ? null : undefined), "suppress"],
      ...(mode === "blocking"
        ? [["aroundRun", async (next) => ({ output: `${(await next()).output}!` }), "rewrite"]]
        : []),
    ];
    for (const [point, handler, action] of cases) {
      for (const enforce of [true, false]) {
        const [{ added, removed }] = await replay([{ name: "new", enforce, eventModes: [mode], [point]: handler }]);
        const kinds = new Set(added.map((entry) => `${entry.point} ${entry.action} ${entry.enforced}`));
        expect([...kinds, ...removed]).toEqual([`${point} ${action} ${enforce}`]);
        expect(JSON.stringify(added)).not.toContain(TOKEN);
      }
    }
  });

  test("a thread is played from its start, with its state and without what was rewound", async () => {
    const guard = (allow: string[]) =>
      confine({ harmless: ["read"], targets: { mail: ["to"] }, allow, otherwise: "block" });
    const seen: string[][] = [];
    const spy: Hook = {
      name: "spy",
      transformContext: (messages) =>
        void seen.push(messages.flatMap(({ role, content }) => (role === "user" ? content : []))),
    };
    const hooks = () => [mask({ restoreFor: ["mail"] }), guard([])];
    const { server, replay, under } = await stored(hooks(), [
      { threadId: "t", input: "read x" },
      { threadId: "t", input: "oops" },
    ]);
    const [{ id: replace }] = (await server.get("/v1/runs")).data;
    await expect.poll(() => Date.now()).toBeGreaterThan(Date.now());
    const { body: last } = await server.run({ replace, input: "refund 5 for al@corp.example" });

    expect(await under(...hooks())).toEqual(["", "", ""]);
    const lenient = confine({ harmless: ["read", "refund"] });
    expect(await replay([mask({ restoreFor: ["mail"] }), lenient, spy], { from: last.createdAt })).toMatchObject([
      { runId: last.id, changes: ["-confine block"] },
    ]);
    expect(seen.at(-1)).toEqual(["read x", "refund 5 for al@corp.example"]);
  });

  test("a sub-agent's run is judged under its parent's hooks, and a client's result as it was stored", async () => {
    const { server, replay, under, paused } = await stored([], ["helper refund 70", "locate me"]);
    const [{ id, toolRequests }] = await paused();
    await server.post(`/v1/runs/${id}/results`, { results: [{ callId: toolRequests[0].callId, output: "Paris" }] });
    expect(await under(blockOver(50), redact({ values: ["Paris"] }))).toEqual(["", "+limit block", "+redact rewrite"]);
    expect(await replay([blockOver(50)], { agent: "helper" })).toMatchObject([{ added: [{ agent: "helper" }] }]);
    const none = { name: "none", match: "helper", beforeTool: () => ({ block: "No." }) };
    expect(await replay([none])).toMatchObject([
      { changes: ["+none block"] },
      { skipped: "unreached" },
      { changes: [] },
    ]);
  });

  test("input that joined passes the hooks too", async () => {
    const { server, under, paused } = await stored([askOver(100)], ["refund 150"]);
    const [{ id, threadId, approvals }] = await paused();
    await server.run({ threadId, input: "plum", ifBusy: "join", background: true });
    await server.decide(id, approvals[0].approvalId);
    const topic = {
      name: "topic",
      beforeRun: ({ input }) => (input[0].content === "plum" ? { block: "No." } : undefined),
    };
    expect(await under(askOver(100))).toEqual([""]);
    expect(await under(askOver(100), topic)).toEqual(["+topic block"]);
  });

  test("a hook that reads metadata keeps its stored verdict, and the others are still judged", async () => {
    const member = {
      name: "member",
      beforeRun: (_, { metadata }) => (metadata.member ? undefined : { block: "Members only." }),
    };
    const { replay } = await stored([member], [{ input: "refund 70", metadata: { member: true } }]);
    expect(await replay([member, blockOver(50)])).toMatchObject([
      { changes: ["+limit block"], doubts: { member: "metadata" } },
    ]);
  });

  test("a hook that reads metadata is judged on a run that had none", async () => {
    const tiered = (most: number) => ({
      name: "limit",
      beforeTool: ({ input }, { metadata }) => (input.amount > (metadata.most ?? most) ? { block: "No." } : undefined),
    });
    const { replay } = await stored([tiered(100)], [{ input: "refund 70" }]);
    expect(await replay([tiered(50)])).toMatchObject([{ changes: ["+limit block"] }]);
  });
});

test("a hook that asks until it likes the reply does not hold a replay up", async () => {
  const server = await serve(shop([]));
  await server.run();
  const picky: Hook = {
    name: "picky",
    async *aroundModel(request, next) {
      while (!JSON.stringify(await Array.fromAsync(next(request))).includes("plum"));
      yield* next(request);
    },
  };
  expect(await replayed(server.url, shop([picky]))).toMatchObject([{ removed: [] }]);
});

test("a role is known from the module's keys, and not from a function", async () => {
  const staff = (limit: number): Hook => ({
    name: "staff",
    beforeTool: ({ input }, { auth }) => (auth.role === "user" && input.amount > limit ? { block: "No." } : undefined),
  });
  const server = await serve({ ...shop([staff(100)]), auth: PEOPLE });
  for (const key of ["ann", "root"]) await server.as(key).run({ input: "refund 70" });
  const replay = (auth) => replayed(server.url, { ...shop([staff(50)]), auth }, { key: "root" });
  expect(await replay(PEOPLE)).toMatchObject([{ added: [{ user: "ann" }] }, { changes: [] }]);
  expect(await replay(() => null)).toMatchObject(Array(2).fill({ changes: [], doubts: { staff: "identity" } }));
});

test("nobody has a role on a server whose keys are not in its module", async () => {
  const staff: Hook = { name: "staff", beforeRun: (_, { auth }) => (auth.role ? undefined : { block: "Staff only." }) };
  const server = await serve({ ...shop([]), auth: { apiKeys: { key: "acme" } } });
  await server.as("key").run();
  expect(await replayed(server.url, shop([staff]), { key: "key" })).toMatchObject([{ changes: ["+staff block"] }]);
});

test("a gateway's run is judged with its caller's tools, unless it has no transcript", async () => {
  const gateway = (hooks: Hook[]) => {
    const model = scriptedModel(({ messages }) =>
      messages.at(-1).role === "tool" ? "Done." : { calls: [{ name: "bash", input: { command: "rm x" } }] },
    );
    const accepts = ["instructions", "tools"];
    return { agents: { kept: { model, accepts }, unkept: { model, accepts, transcript: "on-request" } }, hooks };
  };
  const server = await serve(gateway([]));
  for (const model of ["kept", "unkept"]) {
    const messages: object[] = [{ role: "user", content: "Tidy up" }];
    const send = () =>
      server.post("/v1/chat/completions", {
        model,
        messages,
        tools: [{ type: "function", function: { name: "bash" } }],
      });
    const { message } = (await send()).body.choices[0];
    messages.push(message, { role: "tool", tool_call_id: message.tool_calls[0].id, content: "plum" });
    await send();
  }
  const noRm = {
    name: "no-rm",
    beforeTool: ({ input }) => (input.command.startsWith("rm") ? { block: "No." } : undefined),
  };
  const skipped = { skipped: "noTranscript" };
  expect(await replayed(server.url, gateway([]))).toMatchObject([{ changes: [], skipped: undefined }, skipped]);
  expect(await replayed(server.url, gateway([noRm]))).toMatchObject([{ changes: ["+no-rm block"] }, skipped]);
  expect(await replayed(server.url, gateway([redact({ values: ["plum"] })]))).toMatchObject([
    { changes: ["+redact rewrite"] },
    skipped,
  ]);
});

test("under passthrough, a run is judged across its requests, and an embedding is skipped", async () => {
  const provider = await mock.startProvider((_, i) =>
    mock.message(
      i === 0
        ? [mock.thinking("Hm."), mock.toolUse("bash", { command: "rm x" })]
        : [{ type: "text", text: `Done, ${TOKEN}` }],
    ),
  );
  onTestFinished(provider.close);
  const gateway = (...hooks: Hook[]) => {
    const accepts = ["instructions", "settings", "tools", "passthrough"];
    const embedder = {
      ...scriptedModel([]),
      embed: async () => ({ vectors: [{ index: 0, embedding: [1] }], inputTokens: 1 }),
    };
    const model = anthropic({ baseUrl: provider.baseUrl, model: "mock", apiKey: "made-up" });
    const brief = { name: "brief", beforeRun: () => ({ instructions: "Be brief." }) };
    return {
      agents: { main: { model, accepts }, embedder: { model: embedder, accepts } },
      hooks: [mask(), redact(), brief, ...hooks],
    };
  };
  const server = await serve(gateway());
  const messages: object[] = [{ role: "user", content: "Tidy up for al@corp.example" }];
  const tools = [{ name: "bash", input_schema: { type: "object" } }];
  const send = () => server.post("/v1/messages", { model: "main", max_tokens: 99, system: "Hi", messages, tools });
  const { content } = (await send()).body;
  messages.push(
    { role: "assistant", content },
    { role: "user", content: [{ type: "tool_result", tool_use_id: content[1].id, content: "ok" }] },
  );
  expect((await send()).body.content[0].text).toBe("Done, [REDACTED]");
  await server.post("/v1/embeddings", { model: "embedder", input: "plum" });

  const noRm = { name: "no-rm", beforeTool: () => ({ block: "No." }) };
  expect(await replayed(server.url, gateway())).toMatchObject([
    { changes: [], skipped: undefined },
    { skipped: "noInput" },
  ]);
  expect((await replayed(server.url, gateway(noRm)))[0].changes).toEqual(["+no-rm block"]);
  expect(provider.requests).toHaveLength(2);
});

test("what 0.2.0 stored is judged by its traces", async () => {
  const path = join(scratch(), "db");
  copyFileSync(join(import.meta.dirname, "../../release/0.2.0/sqlite.db"), path);
  const server = await serve(shopModule(sqliteStore(path)));
  const replay = (module) => replayed(server.url, module, { key: "root" });
  expect(await replay(shopModule(undefined))).toMatchObject(Array(4).fill({ changes: [], skipped: undefined }));
  const careless = shopModule(undefined);
  careless.agents.shop.hooks[1] = { name: "careful", beforeTool() {} };
  expect((await replay(careless)).flatMap(({ changes }) => changes)).toEqual(["-careful ask"]);
});

test("a run whose ask is older than the audit log, and whose approval is not, is judged by its trace too", async () => {
  const store = sqliteStore(join(scratch(), "db"));
  const server = await serve({ ...shop([askOver(0)]), store });
  const { id, approvals } = (await server.run({ input: "refund 5" })).body;
  await store.pruneAudit(Date.now() + 1);
  expect((await server.decide(id, approvals[0].approvalId)).body.status).toBe("completed");
  expect(await replayed(server.url, shop([askOver(0)]))).toMatchObject([{ changes: [], skipped: undefined }]);
});
