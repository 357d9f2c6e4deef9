import { agentTool, type Hook, HookError, mask, memoryStore, redact } from "hookline";
import { createClient } from "hookline/client";
import { scriptedModel } from "hookline/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";
import { PEOPLE } from "../support/people.ts";
import { serveShop } from "../support/shop.ts";
import { onEveryStore } from "../support/stores.ts";
import { calling, callThenAnswer, PATIENT, spyTool } from "../support/tools.ts";

const KEY = `sk-proj-${"Xk7qPz93mWv2Lr".repeat(4)}`;

/** Oldest first. */
const audit = async (server, query = "") => (await server.get(`/v1/audit?limit=1000&${query}`)).data.reverse();
const brief = (entries) =>
  entries.map(({ action, hook, point, reason }) => [action, hook, point, reason].join(" ").trim());

/** Does whatever the user's message names: a point at which to block, or an action. */
const policy: Hook = {
  name: "policy",
  beforeInbound: ({ input }) => (input === "beforeInbound" ? { block: `no ${KEY}` } : undefined),
  beforeRun({ input }, ctx) {
    ctx.state.wish = input[0].content;
    return ctx.state.wish === "beforeRun" ? { block: `no ${KEY}` } : undefined;
  },
  beforeTool: (_, { state }) => ({ beforeTool: { block: `no ${KEY}` }, ask: { ask: `Sure? ${KEY}` } })[state.wish],
  afterAnswer(_, { state }) {
    if (state.wish === "error") throw new HookError(`no ${KEY}`);
    return { afterAnswer: { block: `no ${KEY}` }, retry: { retry: `Again ${KEY}` } }[state.wish];
  },
};

const servePolicy = (config = {}, agent = {}) =>
  serveScript(
    ({ messages }) => (messages.length === 1 ? calling("refund") : "Done."),
    { tools: { refund: spyTool() }, hooks: [policy, redact()], ...agent },
    config,
  );

onEveryStore((database) => {
  test("a rewrite of a resumable run's input is stored with the run, and not for a request that is turned down", async () => {
    const store = (await database()).open();
    const gate = Promise.withResolvers<void>();
    const { write } = store;
    store.write = (...args) => gate.promise.then(() => write(...args));
    const hooks = [{ name: "tidy", beforeInbound: (request) => ({ request: { ...request, input: "tidied" } }) }];
    const server = await serveScript(() => "Done.", { resume: true, hooks }, { store });
    const request = { threadId: "t", background: true };
    const { id } = (await server.run(request)).body;
    expect((await server.run(request)).body.error.code).toBe("thread_busy");
    const logged = [{ action: "rewrite", point: "beforeInbound", runId: id, count: 1 }];
    expect(await audit(server)).toMatchObject(logged);
    gate.resolve();
    await server.events(id);
    expect(await audit(server)).toMatchObject(logged);
  });

  test("every kind of block, and an approval, outlast a restart, their thread and their user", async () => {
    const { open, dump } = await database();
    const first = await servePolicy({ store: open(), auth: PEOPLE });
    const ann = first.as("ann");
    expect((await ann.run({ input: "beforeInbound" })).status).toBe(403);
    for (const input of ["beforeRun", "beforeTool", "afterAnswer"]) await ann.stream({ input, threadId: input });
    const paused = (await ann.run({ input: "ask", threadId: "ask" })).body;
    await first.close();

    const server = await servePolicy({ store: open(), auth: PEOPLE });
    const root = server.as("root");
    await server.as("sam").decide(paused.id, paused.approvals[0].approvalId, "approve", `Fine ${KEY}`);
    const entries = await audit(root, "hook=policy");
    expect(brief(entries)).toEqual([
      ...["beforeInbound", "beforeRun", "beforeTool", "afterAnswer"].map((at) => `block policy ${at} no [REDACTED]`),
      "ask policy beforeTool Sure? [REDACTED]",
      "approve policy beforeTool Fine [REDACTED]",
    ]);
    const common = {
      id: expect.any(String),
      at: expect.any(String),
      hook: "policy",
      enforced: true,
      agent: "main",
      user: "ann",
    };
    expect([entries[0], entries[5]]).toStrictEqual([
      { ...common, action: "block", point: "beforeInbound", runId: null, threadId: null, reason: "no [REDACTED]" },
      {
        ...common,
        action: "approve",
        point: "beforeTool",
        runId: paused.id,
        threadId: "ask",
        tool: "refund",
        by: "sam",
        reason: "Fine [REDACTED]",
      },
    ]);
    // One entry for the whole run, though two processes had a part in it.
    expect(await audit(root, `action=rewrite&runId=${paused.id}`)).toMatchObject([
      { hook: "redact", point: "onText", count: 2 },
    ]);
    expect(await dump()).not.toContain(KEY.slice(8));

    await server.as("ann").request("DELETE", "/v1/threads/ask");
    const without = (fields, from = 0) => entries.map((one, i) => (i < from ? one : { ...one, ...fields }));
    expect(await audit(root, "hook=policy")).toEqual(without({ reason: undefined }, 4));
    await root.request("DELETE", "/v1/users/ann");
    expect(await audit(root, "hook=policy")).toEqual(without({ reason: undefined, user: null }));
  });
});

test("only an admin reads it, and only their tenant's; a wrong filter is named", async () => {
  const server = await servePolicy({ auth: PEOPLE });
  await server.as("ann").run({ input: "beforeInbound" });
  const status = async (key) => (await server.as(key).request("GET", "/v1/audit")).status;
  expect([await status("ann"), await status("sam"), await status("service")]).toEqual([403, 403, 200]);
  expect(await audit(server.as("stranger"))).toEqual([]);
  for (const query of ["action=blocked", "from=Tuesday", "cursor=1", "enforced=no"])
    expect((await server.as("root").get(`/v1/audit?${query}`)).error.message).toContain(query.split("=")[0]);
  const client = createClient({ baseUrl: server.url, apiKey: "root" });
  expect((await client.listAudit({ action: "block", enforced: true })).data).toMatchObject([{ user: "ann" }]);
});

test("retries, a failure and an expiry are logged, counted and named in the log", async () => {
  const server = await servePolicy({ limits: { approvalMs: 1 } });
  for (const input of ["retry", "error", "ask"]) await server.run({ input });
  await expect.poll(() => audit(server, "action=deny"), PATIENT).toMatchObject([{ by: null }]);
  expect(brief(await audit(server, "hook=policy"))).toEqual([
    ...Array(3).fill("retry policy afterAnswer Again [REDACTED]"),
    "block policy afterAnswer Again [REDACTED]",
    "error policy afterAnswer no [REDACTED]",
    "ask policy beforeTool Sure? [REDACTED]",
    "deny policy beforeTool The approval expired before anyone decided.",
  ]);
  expect(await (await server.request("GET", "/metrics")).text()).toContain(
    'hookline_hook_verdicts_total{hook="policy",point="afterAnswer",action="retry",enforced="true"} 3',
  );
  expect(server.logs).toContainEqual(expect.objectContaining({ msg: "hook verdict", hook: "policy", action: "block" }));
  expect(JSON.stringify(server.logs)).not.toContain("Again");
});

test("rewrites and suppressions are one entry for a run, hook and point", async () => {
  const hooks = [
    mask(),
    {
      name: "shout",
      aroundModel: (request, next) =>
        next(request).map((all) => all.map((one) => (one.text ? { ...one, text: `${one.text}!` } : one))),
    },
    {
      name: "quiet",
      events: ["text.delta"],
      onEvent: (event) => (event.text === "b!" ? null : { ...event, text: "-" }),
    },
  ];
  const server = await serveScript([["a", "b", "c", "b", "d"]], { hooks });
  await server.stream({ input: Array.from({ length: 11 }, (_, i) => `a${i}@corp.example`).join(" ") });
  const entries = (await audit(server)).map(({ hook, action, count, rules }) => [hook, action, count, rules]);
  expect(entries.sort()).toEqual([
    ["mask", "rewrite", 1, { email: 11 }],
    ["quiet", "rewrite", 3, undefined],
    ["quiet", "suppress", 2, undefined],
    ["shout", "rewrite", 1, undefined],
  ]);
  const changes = expect.arrayContaining([
    { hook: "quiet", point: "onEvent", enforced: true, rewrites: 3, suppressions: 2 },
  ]);
  expect(server.logs.at(-1)).toMatchObject({ msg: "run completed", changes });
});

test("a hook that rewrites every delta is counted exactly, in few writes", async () => {
  const store = memoryStore();
  const write = vi.spyOn(store, "write");
  const hooks = [{ name: "shout", events: ["text.delta"], onEvent: (event) => ({ ...event, text: "!" }) }];
  const server = await serveScript([Array(200).fill("a")], { hooks }, { store });
  await server.stream();
  const counts = write.mock.calls.flatMap(([, , { audit = [] }]) => audit.map(({ count }) => count));
  expect(counts).toEqual([...Array(8).fill(1), 8, 16, 32, 64, 72]);
  expect(await audit(server)).toMatchObject([{ action: "rewrite", count: 200 }]);
});

test("a suppression and a match are stored with the next frames, while the run goes on", async () => {
  function onEvent(event, ctx) {
    if (event.text === "match") ctx.countMatch("rule");
    if (event.text === "last") return new Promise(() => {});
    return event.text === "drop" ? null : event.text === "a" ? { ...event, text: "!" } : event;
  }
  const hooks = [{ name: "h", events: ["text.delta"], onEvent }];
  for (const [text, entry] of [
    ["match", { action: "rewrite", rules: { rule: 1 } }],
    ["drop", { action: "suppress", count: 1 }],
  ]) {
    const server = await serveScript([["a", text, "b", "last"]], { hooks });
    await (await server.open()).until("text.delta");
    await expect.poll(() => audit(server)).toContainEqual(expect.objectContaining(entry));
  }
});

test("a run that is handed over in the middle of a reply loses none of its count", async () => {
  const reached = Promise.withResolvers<void>();
  const onEvent = (event, { resumed }) =>
    event.text === "last" && !resumed ? new Promise(() => reached.resolve()) : { ...event, text: "!" };
  const agent = { resume: true, hooks: [{ name: "shout", events: ["text.delta"], onEvent }] };
  const store = memoryStore();
  const deploy = () => serveScript([[...Array(20).fill("a"), "last"]], agent, { store });
  const first = await deploy();
  const { id } = (await first.run({ background: true, mode: "stream" })).body;
  await reached.promise;
  await first.close();

  const server = await deploy();
  await server.events(id);
  expect((await server.get(`/v1/runs/${id}/trace`)).hooks).toMatchObject([{ rewrites: 41 }]);
  expect(await audit(server)).toMatchObject([{ action: "rewrite", count: 41 }]);
});

test("hooks that change nothing, however they say so, give the store nothing more", async () => {
  const echo: Hook = {
    name: "echo",
    beforeInbound: (request) => ({ request }),
    beforeRun: (run) => run,
    aroundRun: (next) => next(),
    transformContext: (messages) => messages,
    async *aroundModel(request, next) {
      for await (const batch of next(request)) for (const event of batch) yield [event];
    },
    transformToolInput: ({ input }) => ({ input }),
    afterTool: (_, { output }) => ({ output }),
    shouldStopAfterTurn: () => false,
    afterAnswer: ({ output }) => ({ output }),
    onEvent: (event) => event,
  };
  const store = memoryStore();
  const [write, addAudit] = [vi.spyOn(store, "write"), vi.spyOn(store, "addAudit")];
  const script = ({ messages }) =>
    messages.length > 1 ? "Done." : { calls: [{ name: "act", arguments: ['{ "a"', ": [1.0] }"] }] };
  const server = await serveScript(script, { tools: { act: spyTool() }, hooks: [echo, mask(), redact()] }, { store });
  expect([(await server.stream()).text, (await server.run()).body.output]).toEqual(["Done.", "Done."]);
  expect([...write.mock.calls.flatMap(([, , { audit = [] }]) => audit), ...addAudit.mock.calls]).toEqual([]);
});

test("a reason that onEvent changes or hides is logged as it was published, and a long one is cut", async () => {
  const hooks = [
    { name: "policy", beforeTool: ({ name }) => ({ block: name === "c" ? "😀".repeat(900) : "private" }) },
    {
      name: "events",
      events: ["tool.result"],
      onEvent: (one) => ({ a: null, b: { ...one, output: "public" } })[one.name],
    },
  ];
  const tools = { a: spyTool(), b: spyTool(), c: spyTool() };
  const server = await serveScript(callThenAnswer(["a", "b", "c"]), { tools, hooks });
  await server.stream();
  const reasons = (await audit(server, "hook=policy")).map(({ reason }) => reason);
  expect(reasons).toEqual([undefined, "public", `${"😀".repeat(249)}…`]);
});

test("an ask is logged if it took effect: for each hook, in a sub-agent too, and not if a block overruled it", async () => {
  const ask = (name: string) => ({ name, match: /pay|wipe/, beforeTool: () => ({ ask: `${name}?` }) });
  const hooks = [ask("one"), ask("two"), { name: "never", match: "wipe", beforeTool: () => ({ block: "never" }) }];
  const tools = { pay: spyTool(), wipe: spyTool(), helper: agentTool({ agent: "sub", description: "" }) };
  const sub = { model: scriptedModel(callThenAnswer("pay")), tools, internal: true };
  const script = [calling(["wipe", "helper", "pay"], { input: "go" })];
  const server = await serveScript(script, { tools, hooks }, { agents: { sub } });
  await server.run({ agent: "main" });
  const asks = ["ask one beforeTool one?", "ask two beforeTool two?"];
  expect(brief(await audit(server, "agent=main"))).toEqual(["block never beforeTool never", ...asks]);
  expect(brief(await audit(server, "agent=sub"))).toEqual(asks);
});

test("a remembered approval, a call that does not wait and joined input leave entries too", async () => {
  const beforeRun = ({ input }) => ({ bad: { block: "no" }, rude: { input: "polite" } })[input[0].content];
  const shop = await serveShop({ hooks: [{ name: "door", beforeRun }] });
  const paused = (await shop.run({ threadId: "t", input: "pay" })).body;
  for (const input of ["bad", "rude", "rude"]) await shop.join("t", input);
  await shop.decide({ decision: "approve", remember: true });
  const again = (await shop.run({ threadId: "t", input: "pay" })).body;
  const parent = (await shop.run({ threadId: "t", input: "refund" })).body;
  const deferred = await shop.decide({ decision: "deny" });
  expect(deferred.parentRunId).toBe(parent.id);
  expect(await audit(shop)).toMatchObject([
    { action: "ask", hook: "now", runId: paused.id },
    { action: "block", hook: "door", runId: null, threadId: "t" },
    { action: "rewrite", hook: "door", runId: paused.id, count: 2 },
    { action: "approve", runId: paused.id, by: null },
    { action: "approve", hook: "now", runId: again.id, tool: "pay" },
    { action: "ask", hook: "later", runId: deferred.id },
    { action: "deny", hook: "later", runId: deferred.id },
  ]);
});

test("a gateway's run with no transcript is logged, without what its caller sent", async () => {
  const hooks = [{ name: "policy", beforeTool: () => ({ block: `no ${KEY}` }) }, redact({ keepSent: true })];
  const server = await serveScript(callThenAnswer("act"), {
    tools: { act: spyTool() },
    hooks,
    transcript: "on-request",
  });
  await server.post("/v1/chat/completions", { model: "main", messages: [{ role: "user", content: KEY }] });
  expect(brief(await audit(server, "hook=policy"))).toEqual(["block policy beforeTool no [REDACTED]"]);
});

test("refused requests are only counted past a quota, for each user and for the tenant", async () => {
  // The quotas begin again on the hour.
  const clock = vi.spyOn(Date, "now").mockReturnValue(Date.now());
  onTestFinished(() => clock.mockRestore());
  const auth = (request) => ({ tenant: "acme", user: request.headers.get("authorization").slice(7), role: "admin" });
  const server = await servePolicy({ auth }, { hooks: [policy] });
  const refuse = (user) => server.as(user).run({ input: "beforeInbound", threadId: "not-there" });
  await Promise.all(Array.from({ length: 100 }, () => refuse("ann")));
  const anns = await audit(server.as("root"));
  expect(anns.map(({ count }) => count)).toEqual([...Array(60).fill(undefined), 40]);
  expect(anns.at(-1)).toMatchObject({ user: "ann", threadId: null });

  for (let i = 0; i < 10; i++) await Promise.all(Array.from({ length: 100 }, (_, j) => refuse(`user${i}.${j}`)));
  const { data, nextCursor } = await server.as("root").get("/v1/audit?limit=1000");
  expect([data[0].user, data[0].count]).toEqual([null, 61]);
  expect((await server.as("root").get(`/v1/audit?cursor=${nextCursor}`)).data).toHaveLength(1);
});

test("auditMs ends an entry, and leaves its run", async () => {
  const server = await servePolicy({ limits: { auditMs: 1 } });
  const { id } = (await server.run({ input: "beforeRun" })).body;
  expect(server.logs).toContainEqual(expect.objectContaining({ msg: "hook verdict", runId: id }));
  await expect.poll(() => audit(server), PATIENT).toEqual([]);
  expect((await server.get(`/v1/runs/${id}`)).status).toBe("blocked");
});

test("a tool is named only if the run has it, since no filter sees a name", async () => {
  const hooks = [{ name: "policy", afterTool: () => ({ block: "no" }) }];
  const agent = { hooks, tools: { act: spyTool() }, accepts: ["tools" as const] };
  const server = await serveScript([calling("from_the_model"), calling("act"), "Done."], agent);
  const toolCalls = ["mine", "from_the_caller"].map((name) => ({ callId: name, name, input: {}, output: 1 }));
  const input = [
    { role: "assistant", content: "", toolCalls },
    { role: "user", content: "Go on" },
  ];
  const tools = [{ name: "mine", description: "", parameters: { type: "object" } }];
  expect((await server.run({ input, tools })).body).toMatchObject({ status: "completed" });
  const entries = await audit(server);
  expect(entries.map(({ tool }) => tool)).toEqual(["mine", undefined, undefined, "act"]);
  expect(JSON.stringify([entries, server.logs])).not.toContain("from_the");
});

test.each([
  ["an ask", { beforeTool: () => ({ ask: "Sure?" }) }, "approval.request", ["ask", "ask"]],
  ["a block", { beforeTool: (_, { resumed }) => (resumed ? undefined : { block: "no" }) }, "tool.result", []],
])("%s whose frame a shutdown cut off is not logged", async (_, points, type, actions) => {
  const reached = Promise.withResolvers<void>();
  let passing = type === "approval.request" ? 1 : 0;
  const onEvent = (event, { resumed }) =>
    event.type === type && !resumed && passing-- === 0 ? new Promise(() => reached.resolve()) : undefined;
  const agent = { resume: true, tools: { act: spyTool() }, hooks: [{ name: "policy", ...points, onEvent }] };
  const store = memoryStore();
  const deploy = () => serveScript(callThenAnswer(["act", "act"]), agent, { store });
  const first = await deploy();
  const { id } = (await first.run({ background: true, mode: "stream" })).body;
  await reached.promise;
  await first.close();

  const server = await deploy();
  await server.events(id);
  expect((await audit(server)).map(({ action }) => action)).toEqual(actions);
});

test("old results that a client sends again add one entry to a run, however many the hooks must see again", async () => {
  // What a hook with a `threadState` made of a result is not remembered for another thread.
  const afterTool = (_call, _result, { threadState }) => threadState && { block: "no" };
  const server = await serveScript(() => "Done.", { hooks: [{ name: "policy", afterTool }], accepts: ["tools"] });
  const tools = ["a", "b"].map((name) => ({ name, description: "", parameters: { type: "object" } }));
  const input = [..."aabbab"].map((name, i) => ({
    role: "assistant",
    content: "",
    toolCalls: [{ callId: `c${i}`, name, input: {}, output: i }],
  }));
  await server.run({ input: [{ role: "user", content: "Go" }, ...input], tools });
  // The last result is new, and has an entry of its own.
  expect((await audit(server)).map(({ tool }) => tool)).toEqual(["a", "b", "b"]);
});

test("the reason for refusing a sub-agent's task goes with the conversation", async () => {
  const hooks = [{ name: "door", beforeInbound: () => ({ block: "Not that." }) }];
  const agents = { helper: { model: scriptedModel(() => "Hi."), hooks, internal: true } };
  const tools = { help: agentTool({ agent: "helper", description: "Helps." }) };
  const server = await serveScript([calling("help", { input: "Go." }), "Done."], { tools }, { agents });
  await server.run({ threadId: "t" });
  expect(await audit(server)).toMatchObject([{ threadId: "t", reason: "Not that." }]);
  await fetch(`${server.url}/v1/threads/t`, { method: "DELETE" });
  expect(brief(await audit(server))).toEqual(["block door beforeInbound"]);
});
