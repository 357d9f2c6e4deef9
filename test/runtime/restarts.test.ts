import { type AgentConfig, agentTool, type Config, mask, openaiCompatible, redact, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { StoreError } from "../../src/store/store.ts";
import { serve } from "../support/app.ts";
import { madeItems } from "../support/fold.ts";
import { completion, startProvider } from "../support/provider.ts";
import { onEveryStore } from "../support/stores.ts";
import { aborted, calling, callThenAnswer, PATIENT, spyTool, stallingModel } from "../support/tools.ts";

type Server = Awaited<ReturnType<typeof serve>>;

const KEY = `sk-proj-${"Xk7qPz93mWv2Lr".repeat(4)}`;
const CUT_SHORT = expect.stringContaining("may or may not have happened");

/** A function that hangs until its run stops, the first `times` that it is called. `reached` resolves at the first. */
function hang(times = 1) {
  const { promise: reached, resolve } = Promise.withResolvers<void>();
  const at = vi.fn(async ({ signal }: { signal: AbortSignal }) => {
    if (at.mock.calls.length > times) return;
    resolve();
    await aborted(signal);
    signal.throwIfAborted();
  });
  return { at, reached };
}

const background = async (server: Server, body = {}) => (await server.run({ background: true, ...body })).body.id;

async function ended(server: Server, id: string) {
  await expect.poll(async () => (await server.get(`/v1/runs/${id}`)).status, PATIENT).not.toBe("running");
  return server.get(`/v1/runs/${id}`);
}

onEveryStore((database, kind) => {
  /** Gives a function that stops the last server, and starts the next on the same store with this agent. */
  async function deployments(shared: Partial<Config> = {}) {
    const { open, dump } = await database();
    let last: Server | undefined;
    async function deploy(agent: AgentConfig, config: Partial<Config> = {}) {
      await last?.close();
      const agents = { main: { resume: true, ...agent }, ...config.agents };
      last = await serve({ store: open(), ...shared, ...config, agents });
      return last;
    }
    return Object.assign(deploy, { dump });
  }

  test("a cut reply is made again, and its blocks are in no item, output or history", async () => {
    const afterRun = vi.fn();
    const deploy = await deployments({ hooks: [{ name: "h", afterRun }] });
    const stall = hang();
    const cut = {
      name: "cut",
      async *stream(request) {
        yield [
          { type: "reasoning", text: "Hm." },
          { type: "text", text: "Wrong" },
        ];
        await stall.at(request);
      },
    };
    const first = await deploy({ model: cut });
    const stream = await first.open({ threadId: "t", onDisconnect: "continue" });
    await stream.until("text.delta");
    await first.app.close();
    const seen = await stream.rest();
    expect(seen.terminal.type).toBe("text.delta");
    expect(afterRun).not.toHaveBeenCalled();

    const model = scriptedModel(["Right.", "Again."]);
    const second = await deploy({ model });
    const rest = await second.events(seen.runId, seen.ids.at(-1));
    expect(rest.ids).toEqual(rest.ids.map((_, i) => seen.ids.length + 1 + i));
    expect(rest.frames.slice(0, 2)).toEqual([
      { type: "run.resumed", attempt: 1, discarded: ["b1", "b2"] },
      { type: "step.start", step: 1 },
    ]);
    expect(rest.of("text.delta")).toEqual([{ type: "text.delta", id: "b3", text: "Right." }]);
    const run = await ended(second, seen.runId);
    expect(run).toMatchObject({ status: "completed", output: "Right.", items: [{ text: "hi" }, { text: "Right." }] });
    expect(afterRun).toHaveBeenCalledOnce();
    // The call that was cut is in the ledger too.
    const [ledger] = (await second.get("/v1/usage")).data;
    expect(ledger).toMatchObject({ runs: 1, outputTokens: run.usage.outputTokens });
    expect(run.usage.outputTokens).toBeGreaterThan(1);

    await second.run({ threadId: "t", input: "more" });
    expect(model.requests[1].messages.map(({ content }) => content)).toEqual(["hi", "Right.", "more"]);
  });

  test.each(["stream", "blocking"])("of a %s step's calls, only an idempotent one runs again", async (mode) => {
    const deploy = await deployments({ hooks: [mask(), redact()] });
    const [pay, look] = [hang(), hang()];
    const looked: unknown[] = [];
    const tools = {
      done: spyTool(() => `OPENAI_API_KEY=${KEY}`),
      pay: spyTool((_, ctx) => pay.at(ctx)),
      look: tool({
        description: "",
        idempotent: true,
        input: z.object({ nonce: z.string().default(() => crypto.randomUUID()) }),
        run(input, ctx) {
          looked.push([input, ctx.callId]);
          return look.at(ctx).then(() => "found");
        },
      }),
    };
    const model = scriptedModel(["Before.", { text: "On it.", ...calling(["done", "pay", "look"]) }, "Done."]);
    const first = await deploy({ model, tools });
    await first.run({ threadId: "t", input: "earlier" });
    const id = await background(first, { threadId: "t", mode, input: `Use ${KEY}` });
    await expect.poll(async () => (await first.get(`/v1/runs/${id}`)).items.at(-1)?.type, PATIENT).toBe("tool_result");
    expect(await deploy.dump()).not.toContain(KEY);

    const second = await deploy({ model, tools });
    const run = await ended(second, id);
    expect(run).toMatchObject({ status: "completed", output: "Done.", usage: { inputTokens: 2, outputTokens: 2 } });
    expect([tools.done.run, tools.pay.run].map((spy) => spy.mock.calls.length)).toEqual([1, 1]);
    expect(looked).toEqual([looked[0], looked[0]]);
    expect(model.requests).toHaveLength(3);
    const [before, after] = [model.requests[1].messages, model.requests[2].messages];
    expect(after.slice(0, 3)).toEqual(before);
    expect(after.slice(4)).toMatchObject([
      { name: "done", status: "ok", output: expect.stringContaining("<OPENAI_KEY_") },
      { name: "pay", status: "error", output: CUT_SHORT },
      { name: "look", status: "ok", output: "found" },
    ]);
    expect(madeItems(run).map(({ type }) => type)).toEqual(
      ["message", Array(3).fill("tool_call"), Array(3).fill("tool_result"), "message"].flat(),
    );
    const { spans } = await second.get(`/v1/runs/${id}/trace`);
    expect(spans.map(({ ms }) => typeof ms)).toEqual(Array(5).fill("number"));
  });

  test("a sub-agent goes on with its parent, and is counted once", async () => {
    const deploy = await deployments();
    const stall = hang();
    const note = spyTool();
    const child = scriptedModel(async (request, call) =>
      call === 0 ? calling("note") : stall.at(request).then(() => "Found."),
    );
    const model = scriptedModel([calling("ask", { input: "Look." }), "Done."]);
    const agent = { model, tools: { ask: agentTool({ agent: "child", description: "" }) } };
    const agents = { child: { model: child, tools: { note }, internal: true } };
    const id = await background(await deploy(agent, { agents }));
    await stall.reached;

    const second = await deploy(agent, { agents });
    const run = await ended(second, id);
    expect(run.output).toBe("Done.");
    expect(model.requests[1].messages.at(-1)).toMatchObject({ status: "ok", output: "Found." });
    expect([note.run.mock.calls.length, child.requests.length]).toEqual([1, 3]);
    expect((await second.get("/v1/runs")).data).toMatchObject([{ parentRunId: id, status: "completed" }, { id }]);
    const ledger = (await second.get("/v1/usage?by=day")).data[0];
    expect(ledger).toMatchObject({ runs: 2, inputTokens: run.usage.inputTokens });
  });

  test("a run that a decision resumed is resumable, and keeps its decision", async () => {
    const deploy = await deployments({ hooks: [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }) }] });
    const stall = hang();
    const agent = {
      model: scriptedModel(callThenAnswer("pay")),
      tools: { pay: { ...spyTool((_, ctx) => stall.at(ctx)), idempotent: true } },
    };
    const first = await deploy(agent);
    const { body } = await first.run();
    const deciding = first.decide(body.id, body.approvals[0].approvalId);
    await stall.reached;
    await first.app.close();
    expect(await deciding).toMatchObject({ status: 202, body: { status: "running" } });

    const run = await ended(await deploy(agent), body.id);
    expect(run).toMatchObject({ status: "completed", decisions: [{ decision: "approve" }] });
    expect(stall.at).toHaveBeenCalledTimes(2);
  });

  test("a run goes on if the store took its decision and said that it had not", async () => {
    const store = (await database()).open();
    const { claim } = store;
    vi.spyOn(store, "claim").mockImplementationOnce(async (...args) => {
      await claim(...args);
      throw new StoreError("the answer was lost");
    });
    const deploy = await deployments({ store, hooks: [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }) }] });
    const pay = spyTool();
    const server = await deploy({ model: scriptedModel(callThenAnswer("pay")), tools: { pay } });
    const { body } = await server.run();
    expect((await server.decide(body.id, body.approvals[0].approvalId)).status).toBe(503);
    expect((await ended(server, body.id)).status).toBe("completed");
    expect(pay.run).toHaveBeenCalledOnce();
  });

  test.each([true, false])("tokens count once if a write's answer is lost, where resume is %s", async (resume) => {
    const store = (await database()).open();
    const { write } = store;
    const stall = hang();
    const spy = vi.spyOn(store, "write").mockImplementation(async (runId, epoch, change) => {
      if (!change.spends) return write.call(store, runId, epoch, change);
      await stall.reached;
      spy.mockRestore();
      await store.write(runId, epoch, change);
      throw new StoreError("the answer was lost");
    });
    // The lost write has the first call's tokens, and the second call is counted later, as the failure cuts it short.
    const twice = {
      name: "twice",
      async *aroundModel(request, next) {
        await Array.fromAsync(next(request));
        yield* next(request);
      },
    };
    const model = scriptedModel((request, call) => (call === 1 ? stall.at(request).then(() => "Cut.") : "Done."));
    const server = await (await deployments({ store, hooks: [twice] }))({ model, resume });
    const id = await background(server, { threadId: "t" });
    await stall.reached;
    // A join makes the run write its record. If it misses the run's answer, it starts a run of its own.
    await ended(server, await background(server, { threadId: "t", ifBusy: "join" }));
    expect((await ended(server, id)).status).toBe(resume ? "completed" : "failed");
    const { data: runs } = await server.get("/v1/runs");
    const inputTokens = runs.reduce((sum, { usage }) => sum + usage.inputTokens, 0);
    expect((await server.get("/v1/usage")).data).toMatchObject([{ runs: runs.length, inputTokens }]);
  });

  test("a shutdown waits for the cancel of a paused run that is being claimed", async () => {
    const { open } = await database();
    const store = open();
    const afterRun = vi.fn();
    const deploy = await deployments({ hooks: [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }), afterRun }] });
    const agent = { model: scriptedModel(callThenAnswer("pay")), tools: { pay: spyTool() } };
    const server = await deploy(agent, { store });
    const { id } = (await server.run()).body;
    const { claim } = store;
    const closing = Promise.withResolvers<void>();
    vi.spyOn(store, "claim").mockImplementationOnce(async (...args) => {
      const isClaimed = await claim(...args);
      closing.resolve(server.app.close());
      await new Promise((resolve) => setTimeout(resolve, 100));
      return isClaimed;
    });
    await Promise.all([server.post(`/v1/runs/${id}/cancel`), closing.promise]);
    expect((await ended(await deploy(agent, { store: open() }), id)).status).toBe("cancelled");
    expect(afterRun).toHaveBeenCalledOnce();
  });

  // The rest is the same on every store.
  if (kind !== "sqlite") return;

  test("a paused run's cancel that a shutdown has not waited for is refused, and the run stays paused", async () => {
    const { open } = await database();
    const store = open();
    const deploy = await deployments({ hooks: [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }) }] });
    const [toolClosing, answered] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
    const pay = { ...spyTool(), close: () => Promise.all([toolClosing.resolve(), answered.promise]) };
    const agent = { model: scriptedModel(callThenAnswer("pay")), tools: { pay } };
    const server = await deploy(agent, { store });
    const { id } = (await server.run()).body;
    const { run } = store;
    vi.spyOn(store, "run").mockImplementationOnce(async (...args) => {
      void server.app.close();
      await toolClosing.promise;
      return run(...args);
    });
    const { status } = await server.request("POST", `/v1/runs/${id}/cancel`);
    answered.resolve();
    expect(status).toBe(503);
    expect((await (await deploy(agent, { store: open() })).get(`/v1/runs/${id}`)).status).toBe("paused");
  });

  test("a run that nobody can come back for is interrupted, as is any of an agent without resume", async () => {
    const deploy = await deployments();
    const agents = { plain: { model: stallingModel().model } };
    const first = await deploy({ model: stallingModel().model }, { agents });
    const streams = [
      await first.open({ agent: "main" }),
      await first.open({ agent: "plain", onDisconnect: "continue" }),
    ];
    await first.app.close();
    for (const stream of streams) expect((await stream.rest()).terminal).toMatchObject({ code: "interrupted" });
  });

  test.each(["beforeRun", "transformContext", "beforeTool", "shouldStopAfterTurn", "afterAnswer"])(
    "a run that is stopped in %s goes on from there, with its hooks' state",
    async (point) => {
      const stall = hang();
      const hook = {
        name: "h",
        beforeInbound: (request, ctx) => {
          ctx.state.seen = "inbound";
          return { request: { ...request, input: "admitted", metadata: { n: 1 } } };
        },
        [point]: (...args) => stall.at(args.at(-1)),
        afterRun: vi.fn((_, { state, metadata, resumed }) => ({ state, metadata, resumed })),
      };
      const deploy = await deployments({ hooks: [hook] });
      const agent = { model: scriptedModel([calling("note"), "Done."]), tools: { note: spyTool() } };
      const id = await background(await deploy(agent), { mode: point === "afterAnswer" ? "blocking" : "stream" });
      await stall.reached;

      const run = await ended(await deploy(agent), id);
      expect(run.items).toMatchObject([{ text: "admitted" }, { name: "note" }, { status: "ok" }, { text: "Done." }]);
      expect([agent.model.requests.length, agent.tools.note.run.mock.calls.length]).toEqual([2, 1]);
      expect(hook.afterRun.mock.results.map(({ value }) => value)).toEqual([
        { state: { seen: "inbound" }, metadata: { n: 1 }, resumed: true },
      ]);
    },
  );

  test("a summary that was written is not written again", async () => {
    const deploy = await deployments();
    const stall = hang();
    const summariser = scriptedModel(() => "They talked.");
    const model = scriptedModel(async (request, call) => (call < 2 ? "Yes." : stall.at(request).then(() => "Done.")));
    const agent = { model, compaction: { maxTokens: 400, keepLast: 1, model: summariser } };
    const first = await deploy(agent);
    for (const input of ["one", "two"]) await first.run({ threadId: "t", input: `${input} `.repeat(150) });
    const id = await background(first, { threadId: "t", input: "three ".repeat(150) });
    await stall.reached;
    const summaries = summariser.requests.length;
    expect(summaries).toBeGreaterThan(0);

    expect((await ended(await deploy(agent), id)).output).toBe("Done.");
    expect(summariser.requests).toHaveLength(summaries);
    expect(model.requests[3].messages).toEqual(model.requests[2].messages);
  });

  test("three resumes with no finished step fail a run, and a finished step gives it three more", async () => {
    const deploy = await deployments();
    let calls = 0;
    const model = {
      name: "stuck",
      async *stream({ signal }) {
        const call = ++calls;
        yield [{ type: "text", text: `Try ${call}.` }];
        if (call !== 3) await aborted(signal);
        yield [{ type: "call", name: "note" }];
        yield [{ type: "finish", reason: "tool_calls", usage: { inputTokens: 1, outputTokens: 1 } }];
      },
    };
    const agent = { model, tools: { note: spyTool() } };
    let server = await deploy(agent);
    const id = await background(server);
    for (const expected of [1, 2, 4, 5, 6, 7]) {
      await expect.poll(() => calls, PATIENT).toBe(expected);
      server = await deploy(agent);
    }
    const run = await ended(server, id);
    expect(run.error).toMatchObject({ code: "interrupted", message: expect.stringContaining("resumed 3 times") });
    expect(run.items.flatMap(({ text }) => text ?? [])).toEqual(["hi", "Try 3.", "Try 7."]);
    expect((await server.events(id)).of("run.resumed").map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4, 5]);
  });

  test("a job that was still queued has used none of its resumes", async () => {
    const deploy = await deployments();
    let isStuck = true;
    const provider = await startProvider(() => (isStuck ? new Promise(() => {}) : completion({ content: "Done." })));
    onTestFinished(provider.close);
    const model = () => openaiCompatible({ baseUrl: provider.baseUrl, model: "mock", maxConcurrent: 1 });
    let server = await deploy({ model: model() });
    const ids = [await background(server), await background(server), await background(server)];
    for (let requests = 1; requests <= 4; requests++) {
      await expect.poll(() => provider.requests.length, PATIENT).toBe(requests);
      isStuck = requests < 4;
      server = await deploy({ model: model() });
    }
    const runs = await Promise.all(ids.map((id) => ended(server, id)));
    const answered = runs.filter(({ status, output }) => status === "completed" && output === "Done.");
    expect(answered.length).toBeGreaterThanOrEqual(2);
  });

  test("a run whose store fails goes on once it is back, on the same stream", async () => {
    const { open } = await database();
    const store = open();
    const write = vi.spyOn(store, "write");
    const stalling = stallingModel();
    const server = await serve({ store, agents: { main: { model: stalling.model, resume: true } } });
    const stream = await server.open({ onDisconnect: "continue" });
    await stream.until("text.delta");
    write.mockRejectedValueOnce(new StoreError("the disk is full"));
    stalling.release();

    const { frames, ids, of } = await stream.rest();
    expect(ids).toEqual(frames.map((_, i) => i + 1));
    expect(of("run.resumed")).toEqual([{ type: "run.resumed", attempt: 1, discarded: ["b1"] }]);
    expect(frames.slice(-2)).toMatchObject([{ output: "Hello" }, { type: "done", status: "completed" }]);
  });

  test("an end that was announced stands, even if the store fails before it is recorded", async () => {
    const { open } = await database();
    const store = open();
    const write = vi.spyOn(store, "write");
    const afterRun = vi.fn().mockImplementationOnce(() => void write.mockRejectedValueOnce(new StoreError("gone")));
    const { model, stalled } = stallingModel();
    const server = await serve({ store, hooks: [{ name: "h", afterRun }], agents: { main: { model, resume: true } } });
    const id = await background(server);
    await stalled;
    expect((await server.post(`/v1/runs/${id}/cancel`)).body).toMatchObject({ status: "cancelled", output: "Hel" });
    expect((await server.events(id)).types.slice(-3)).toEqual(["run.cancelled", "run.resumed", "done"]);
  });

  test.each([
    ["suppresses it", () => null, "completed"],
    ["fails at it", () => Promise.reject(new Error("no")), "failed"],
  ])("run.resumed names the cut blocks even if a hook %s", async (_, onEvent, status) => {
    const deploy = await deployments({ hooks: [{ name: "h", events: ["run.resumed"], onEvent }] });
    const stream = await (await deploy({ model: stallingModel().model })).open({ onDisconnect: "continue" });
    await stream.until("text.delta");

    const second = await deploy({ model: scriptedModel(["Right."]) });
    const { runId } = await stream.rest();
    expect((await ended(second, runId)).status).toBe(status);
    expect((await second.events(runId)).of("run.resumed")).toMatchObject([{ discarded: ["b1"] }]);
  });

  test.each(["shutdown", "store failure"])("a %s just after a sub-agent has ended counts it once", async (fault) => {
    const store = (await database()).open();
    const write = vi.spyOn(store, "write");
    const stall = hang();
    const isShutdown = fault === "shutdown";
    const fail = vi.fn().mockImplementationOnce(() => void write.mockRejectedValueOnce(new StoreError("gone")));
    const afterTool = isShutdown ? (_call, _result, ctx) => stall.at(ctx) : fail;
    const agents = { child: { model: scriptedModel(["Found."]) } };
    const deploy = await deployments({ store, hooks: [{ name: "h", afterTool }] });
    const tools = { ask: agentTool({ agent: "child", description: "" }) };
    const agent = { model: scriptedModel([calling("ask", { input: "Look." }), "Done."]), tools };
    let server = await deploy(agent, { agents });
    const id = await background(server, { agent: "main" });
    if (isShutdown) server = await stall.reached.then(() => deploy(agent, { agents }));

    expect(await ended(server, id)).toMatchObject({ output: "Done.", usage: { inputTokens: 3, outputTokens: 3 } });
  });

  test.each(["step.end", "output.ready", "run.complete"])(
    "an answer is not asked for again if its run is stopped while a hook has %s",
    async (type) => {
      const stall = hang();
      const deploy = await deployments({ hooks: [{ name: "h", events: [type], onEvent: (_, ctx) => stall.at(ctx) }] });
      const model = scriptedModel(["Once.", "Twice."]);
      const store = (await database()).open();
      const write = vi.spyOn(store, "write");
      const first = await deploy({ model }, { store });
      const id = await background(first);
      await stall.reached;
      // As after a kill, nothing more reaches the store.
      write.mockRejectedValue(new StoreError("gone"));
      await first.app.close();
      write.mockRestore();

      const second = await deploy({ model }, { store });
      expect((await ended(second, id)).output).toBe("Once.");
      expect((await second.events(id)).of(type)).toHaveLength(1);
    },
  );

  test("a paused run that was being cancelled ends as cancelled", async () => {
    const store = (await database()).open();
    const deploy = await deployments({ store, hooks: [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }) }] });
    const server = await deploy({ model: scriptedModel(callThenAnswer("pay")), tools: { pay: spyTool() } });
    const { body } = await server.run({ onDisconnect: "continue" });
    vi.spyOn(store, "write").mockRejectedValueOnce(new StoreError("gone"));
    await server.post(`/v1/runs/${body.id}/cancel`);
    expect((await ended(server, body.id)).status).toBe("cancelled");
  });

  test("a cancel that comes after the run was handed over is told to try again", async () => {
    const store = (await database()).open();
    const requested = vi.spyOn(store, "requestCancel");
    const slow = Promise.withResolvers<void>();
    const deploy = await deployments({ store, hooks: [{ name: "h", afterRun: () => slow.promise }] });
    const { model, stalled } = stallingModel();
    const server = await deploy({ model }, { agents: { plain: { model: scriptedModel(["Hi."]) } } });
    const id = await background(server, { agent: "main" });
    // This run's `afterRun` keeps the shutdown from finishing.
    await background(server, { agent: "plain" });
    await stalled;
    const closing = server.app.close();
    await expect.poll(() => server.logs.map(({ msg }) => msg), PATIENT).toContain("run handed over");
    const cancelling = server.post(`/v1/runs/${id}/cancel`);
    await expect.poll(() => requested.mock.calls.length, PATIENT).toBe(1);
    slow.resolve();
    expect((await cancelling).status).toBe(503);
    await closing;
  });

  test("a run goes on if the store fails a hook that asks for a key", async () => {
    const store = (await database()).open();
    const fail = vi.fn().mockImplementationOnce(async (_, ctx) => {
      vi.spyOn(store, "secret").mockRejectedValueOnce(new StoreError("gone"));
      await ctx.deriveKey("test");
    });
    const deploy = await deployments({ store, hooks: [{ name: "h", transformContext: fail }] });
    const server = await deploy({ model: scriptedModel(["Done."]) });
    const id = await background(server);
    expect((await ended(server, id)).output).toBe("Done.");
    expect(fail).toHaveBeenCalledTimes(2);
  });

  test("a checkpoint holds only what its step added, whatever the thread and the hooks have", async () => {
    const { open } = await database();
    const store = open();
    const write = vi.spyOn(store, "write");
    const diary = {
      name: "diary",
      afterTool(_call, _result, { state }) {
        state.log = [...(state.log ?? []), "x".repeat(99)];
      },
    };
    const model = scriptedModel((_, call) => (call % 61 === 0 ? "Done." : calling("note")));
    const main = { model, tools: { note: spyTool() }, maxSteps: 99, resume: true };
    const server = await serve({ store, hooks: [diary], agents: { main } });
    await server.run({ threadId: "t", input: "long ".repeat(20_000) });
    expect(write.mock.calls.filter(([, , change]) => change.checkpoint)).toEqual([]);

    const id = await background(server, { threadId: "t" });
    await ended(server, id);
    const sizes = write.mock.calls.flatMap(([, , { checkpoint }]) => checkpoint?.sealed.length ?? []);
    expect(sizes.length).toBeGreaterThan(120);
    expect(Math.max(...sizes)).toBeLessThan(3000);
    expect(await store.checkpoints(id, 0)).toEqual([]);
  });

  test.each([true, false])("a long run stores each span once as it goes, with resume: %s", async (resume) => {
    const store = (await database()).open();
    const write = vi.spyOn(store, "write");
    const stall = hang();
    const model = scriptedModel((_, call) => calling(call < 36 ? "note" : "wait"));
    const wait = tool({ description: "Waits", input: z.object({}), run: (_, ctx) => stall.at(ctx) });
    const agents = { main: { model, tools: { note: spyTool(), wait }, maxSteps: 99, resume } };
    const server = await serve({ store, agents });
    const id = await background(server);
    await stall.reached;
    const records = write.mock.calls.flatMap(([, , { record }]) => record ?? []);
    expect(Math.max(...records.map(({ trace }) => trace.spans.length))).toBeLessThan(70);

    // A second server has only what is stored, as after a kill.
    const other = await serve({ store: { ...store, open: async () => {}, close: async () => {} }, agents });
    const [live, stored] = await Promise.all([server, other].map((one) => one.get(`/v1/runs/${id}/trace`)));
    expect(stored.spans.slice(0, 72)).toEqual(live.spans.slice(0, 72));
    await server.post(`/v1/runs/${id}/cancel`);
    expect((await other.get(`/v1/runs/${id}/trace`)).spans).toHaveLength(live.spans.length);
  });

  describe("under a new module", () => {
    test("a run whose agent is gone fails with the cause, and so does its sub-agent", async () => {
      const deploy = await deployments();
      const { model: child, stalled } = stallingModel();
      const tools = { ask: agentTool({ agent: "child", description: "" }) };
      const agents = { child: { model: child } };
      const old = { model: scriptedModel([calling("ask", { input: "Look." })]), tools, resume: true };
      const id = await background(await deploy({ model: child }, { agents: { ...agents, old } }), { agent: "old" });
      await stalled;

      const second = await deploy({ model: child }, { agents });
      expect((await ended(second, id)).error.message).toContain('its agent, "old", is no longer served');
      await expect.poll(async () => (await second.get("/v1/runs?status=running")).data, PATIENT).toEqual([]);
    });

    const idempotent = (input: z.ZodType, run = vi.fn()) => ({ description: "", idempotent: true, input, run });
    const euros = z.object({ id: z.string(), euros: z.number() });

    test.each([
      ["is gone", undefined],
      ["takes other input", idempotent(z.object({ id: z.string(), cents: z.number() }))],
      ["is no longer idempotent", { ...idempotent(euros), idempotent: false }],
    ])("a call that was under way is not run again if its tool %s", async (_, pay) => {
      const deploy = await deployments();
      const stall = hang();
      const model = scriptedModel(callThenAnswer("pay", { id: "A", euros: 5 }));
      const tools = {
        pay: idempotent(
          euros,
          vi.fn((_, ctx) => stall.at(ctx)),
        ),
      };
      const id = await background(await deploy({ model, tools }));
      await stall.reached;

      const run = await ended(await deploy({ model, tools: pay && { pay } }), id);
      expect(run.items[2]).toMatchObject({ status: "error", output: CUT_SHORT });
      expect(pay?.run.mock.calls ?? []).toEqual([]);
    });

    test.each([
      ["a field is renamed", { id: z.string(), cents: z.number() }, undefined],
      ["the new field has a default", { id: z.string(), cents: z.number().default(0) }, undefined],
      ["a limit is lowered", { ...euros.shape, euros: z.number().max(1) }, undefined],
      ["a field becomes another type", { ...euros.shape, euros: z.number().transform(String) }, undefined],
      ["a field that nobody was shown is now read", { ...euros.shape, force: z.boolean() }, undefined],
      ["a default is added", { ...euros.shape, fast: z.boolean().default(true) }, { id: "A", euros: 5, fast: true }],
    ])("an approved call runs only if its input still fits, when %s", async (_, shape, expected) => {
      const deploy = await deployments({ hooks: [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }) }] });
      const model = scriptedModel(callThenAnswer("pay", { id: "A", euros: 5, force: true }));
      const { body } = await (await deploy({ model, tools: { pay: idempotent(euros) } })).run();

      const pay = idempotent(z.object(shape));
      const second = await deploy({ model, tools: { pay } });
      const { items } = (await second.decide(body.id, body.approvals[0].approvalId)).body;
      expect(pay.run.mock.calls.map(([input]) => input)).toEqual(expected ? [expected] : []);
      if (!expected)
        expect(items[2]).toMatchObject({ status: "error", output: expect.stringContaining("no longer fits") });
    });
  });
});

test("a follower who comes after a run has been handed over is not kept waiting", async () => {
  const { model, stalled } = stallingModel();
  const server = await serve({ agents: { main: { model, resume: true } } });
  const id = await background(server);
  await stalled;
  await server.app.close();
  expect((await server.events(id)).terminal.type).toBe("text.delta");
});
