// `ctx.threadState`, which a hook keeps for as long as its thread lasts.
import { agentTool, memoryStore } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";
import { startCli } from "../support/cli.ts";
import { onEveryStore } from "../support/stores.ts";
import { calling, callThenAnswer, PATIENT, spyTool } from "../support/tools.ts";

const count = (ctx) => {
  ctx.threadState.calls = (ctx.threadState.calls ?? 0) + 1;
  return ctx.threadState.calls;
};

/** Counts the thread's model calls, and tells the model the count. */
const counter = (name = "counter") => ({
  name,
  aroundModel: (request, next, ctx) => next({ ...request, instructions: `${request.instructions}${count(ctx)}` }),
});
const tell = ({ instructions }) => instructions;
const outputOf = async (server, body = {}) => (await server.run({ threadId: "t", ...body })).body.output;

onEveryStore((database) => {
  test("it lasts through later runs, an edit and a restart, sealed, and goes with its thread", async () => {
    const { open, dump } = await database();
    const note = { name: "note", beforeRun: (_run, ctx) => void Object.assign(ctx.threadState, { text: "plumtree" }) };
    const first = await serveScript(tell, { hooks: [counter(), note] }, { store: open() });
    const { body } = await first.run({ threadId: "t" });
    expect([await outputOf(first), await outputOf(first, { threadId: "other" })]).toEqual(["2", "1"]);
    expect(await outputOf(first, { replace: body.id })).toBe("3");
    expect(await dump()).not.toContain("plumtree");
    await first.close();

    const later = await serveScript(tell, { hooks: [counter("new"), counter()] }, { store: open() });
    expect(await outputOf(later)).toBe("14");
    await later.request("DELETE", "/v1/threads/t");
    expect(await outputOf(later)).toBe("11");
  });

  test("every point from beforeRun on has it, across a pause and a restart", async () => {
    const { open } = await database();
    const points =
      `beforeRun aroundRun transformContext aroundModel transformToolInput beforeTool onPause afterTool onError
      shouldStopAfterTurn afterAnswer afterRun onText onEvent`.split(/\s+/);
    const marking = (point) => [point, (...args) => void Object.assign(args.at(-1).threadState, { [point]: true })];
    const marks = { name: "marks", eventModes: ["blocking"], ...Object.fromEntries(points.map(marking)) };
    const act = spyTool(() => JSON.parse(""));
    const agent = { hooks: [marks, { name: "ask", beforeTool: () => ({ ask: "Sure?" }) }], tools: { act } };
    const first = await serveScript(callThenAnswer("act"), agent, { store: open() });
    const { body } = await first.run({ threadId: "t" });
    await first.close();
    const second = await serveScript(callThenAnswer("act"), agent, { store: open() });
    expect((await second.decide(body.id, body.approvals[0].approvalId)).body.status).toBe("completed");
    await second.close();

    const seen = {};
    const reader = { name: "marks", beforeRun: (_run, ctx) => void Object.assign(seen, ctx.threadState) };
    await (await serveScript(["Hi"], { hooks: [reader] }, { store: open() })).run({ threadId: "t" });
    expect(Object.keys(seen).sort()).toEqual(points.sort());
  });

  test("a change is in the store before the next model call and tool, and is written only once", async () => {
    const store = (await database()).open();
    const saves = vi.spyOn(store, "saveThreadStates");
    const done = () => saves.mock.settledResults.filter(({ type }) => type === "fulfilled").length;
    const seen = [];
    const set = (key) => (_subject, ctx) => void Object.assign(ctx.threadState, { [key]: true });
    const hooks = [{ name: "set", transformContext: set("model"), beforeTool: set("tool") }];
    const script = (request) => seen.push(done()) && callThenAnswer("act")(request);
    const server = await serveScript(script, { hooks, tools: { act: spyTool(() => seen.push(done())) } }, { store });
    await outputOf(server);
    await outputOf(server);
    expect([seen, done()]).toEqual([[1, 2, 2, 2, 2, 2], 2]);
  });

  test("sub-agents share their parent's, side by side and at any depth", async () => {
    const ask = (agent) => ({ ask: agentTool({ agent, description: "" }) });
    const agents = {
      middle: { model: scriptedModel(callThenAnswer("ask", { input: "Look" })), tools: ask("leaf") },
      leaf: { model: scriptedModel(tell) },
    };
    const script = (request, call) => (call === 0 ? calling(["ask", "ask"], { input: "Look" }) : tell(request));
    const store = (await database()).open();
    const server = await serveScript(script, { hooks: [counter()], tools: ask("middle") }, { agents, store });
    expect([await outputOf(server, { agent: "main" }), await outputOf(server, { agent: "main" })]).toEqual(["8", "9"]);
  });
});

test("it outlasts kill -9 in a model call, and afterRun has it when the run is recovered", async () => {
  const config = `export default { agents: { main: {
    hooks: [{
      name: "counter",
      transformContext(_messages, ctx) { ctx.threadState.calls = (ctx.threadState.calls ?? 0) + 1; },
      afterRun({ status }, ctx) { if (status === "failed") ctx.threadState.calls *= 10; },
      afterAnswer: (_answer, ctx) => ({ output: String(ctx.threadState.calls) }),
    }],
    model: { name: "m", async *stream({ messages }) {
      if (messages.at(-1).content === "hang") await new Promise(() => console.log("hanging"));
      yield [{ type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 } }];
    } },
  } } }`;
  const first = await startCli({ config });
  await first.run({ threadId: "t", input: "hang", background: true });
  await first.printed(/hanging/);
  await first.kill();
  expect(await outputOf(await startCli({ cwd: first.cwd }))).toBe("11");
});

test("tenants with the same thread id do not share it", async () => {
  const server = await serveScript(tell, { hooks: [counter()] }, { auth: { apiKeys: { a: "a", b: "b" } } });
  const outputs = [];
  for (const key of "aab") outputs.push(await outputOf(server.as(key)));
  expect(outputs).toEqual(["1", "2", "1"]);
});

test("what a slow onPause changes reaches the run that was resumed meanwhile", async () => {
  const [resumed, changed] = [Promise.withResolvers(), Promise.withResolvers()];
  const hook = {
    ...counter(),
    beforeTool: () => ({ ask: "Sure?" }),
    async onPause(_pause, ctx) {
      await resumed.promise;
      ctx.threadState.calls = 10;
      changed.resolve();
    },
  };
  const act = spyTool(() => resumed.resolve() ?? changed.promise);
  const server = await serveScript((request, call) => (call ? tell(request) : calling("act")), {
    hooks: [hook],
    tools: { act },
  });
  const { body } = await server.run({ threadId: "t" });
  expect((await server.decide(body.id, body.approvals[0].approvalId)).body.output).toBe("11");
  expect(await outputOf(server)).toBe("12");
});

test("under another secret an optional one starts empty, and the log says so", async () => {
  const config = `import { demoModel } from "hookline"; export default { agents: { main: { model: demoModel(), hooks: [{
    name: "counter",
    optionalThreadState: true,
    beforeRun(_run, ctx) { ctx.threadState.calls = (ctx.threadState.calls ?? 0) + 1; return { respond: String(ctx.threadState.calls) }; },
  }] } } }`;
  const first = await startCli({ config, env: { HOOKLINE_SECRET: "a".repeat(32) } });
  await outputOf(first);
  await first.kill();
  const second = await startCli({ cwd: first.cwd, env: { HOOKLINE_SECRET: "b".repeat(32) } });
  expect([await outputOf(second), await outputOf(second)]).toEqual(["1", "2"]);
  await expect.poll(second.output, PATIENT).toContain("sealed under another secret");
});

describe("a state that cannot be stored", () => {
  test.each([
    ["more than 256 kB", { text: "é".repeat(128_000) }, "more than 256 kB"],
    ["a BigInt", { n: 1n }, "not a JSON object"],
    ["a list", [], "not a JSON object"],
  ])("fails its hook before the model is called, and leaves the last one: %s", async (_, state, why) => {
    const beforeRun = ({ input }, ctx) =>
      void (input[0].content === "spoil" && Object.assign(ctx, { threadState: state }));
    const server = await serveScript(tell, { hooks: [{ ...counter(), beforeRun }] });
    await outputOf(server);
    const { terminal } = await server.stream({ threadId: "t", input: "spoil" });
    expect(terminal).toMatchObject({ code: "hook_error", hook: "counter", label: "before run hook error" });
    expect(terminal.message).toContain(why);
    expect([server.model.requests.length, await outputOf(server)]).toEqual([1, "2"]);
  });

  test("fails the run even at its last point, and one that just fits does not", async () => {
    const afterAnswer = (_answer, ctx) =>
      void Object.assign(ctx.threadState, { a: "x".repeat(ctx.metadata.bytes - 8) });
    const server = await serveScript(tell, { hooks: [{ name: "big", afterAnswer }] });
    const [fits, over] = await Promise.all([256_000, 256_001].map((bytes) => server.stream({ metadata: { bytes } })));
    expect([fits.terminal.type, over.terminal.type, over.types.includes("run.complete")]).toEqual([
      "done",
      "error",
      false,
    ]);
  });

  test("fails the run though an observer has had it since", async () => {
    const afterTool = (_call, _result, ctx) => void Object.assign(ctx.threadState, { text: "x".repeat(300_000) });
    const hooks = [{ name: "big", afterTool, onError: (_error, ctx) => void count(ctx) }];
    const server = await serveScript(callThenAnswer("act"), { hooks, tools: { act: spyTool(() => JSON.parse("")) } });
    expect((await server.stream()).terminal.label).toBe("after tool hook error");
  });

  test.each([false, true])("is a store error if the store fails (saved by the hook: %s)", async (byHook) => {
    const store = memoryStore();
    vi.spyOn(store, "saveThreadStates").mockRejectedValue(new Error("gone"));
    const beforeRun = async (_run, ctx) => void (count(ctx) && byHook && (await ctx.saveThreadState().catch(() => {})));
    const server = await serveScript(tell, { hooks: [{ name: "count", beforeRun }] }, { store });
    expect([(await server.stream()).terminal.code, server.model.requests]).toEqual(["store_error", []]);
  });

  test("is one that beforeInbound changes, since the thread may not be the caller's", async () => {
    const server = await serveScript(tell, {
      hooks: [{ name: "early", beforeInbound: (_request, ctx) => void count(ctx) }],
    });
    expect((await server.run()).body.error.code).toBe("hook_error");
  });
});
