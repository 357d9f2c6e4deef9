import { type AgentConfig, anthropic, type Config, mask, openaiCompatible, openaiResponses, redact } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { StoreError } from "../../src/store/store.ts";
import { serve } from "../support/app.ts";
import { PEOPLE } from "../support/people.ts";
import * as mock from "../support/provider.ts";
import { onEveryStore } from "../support/stores.ts";
import { aborted, calling, callThenAnswer, PATIENT, spyTool, stallingModel } from "../support/tools.ts";

type Server = Awaited<ReturnType<typeof serve>>;

const KEY = `sk-proj-${"Xk7qPz93mWv2Lr".repeat(4)}`;

const join = (server: Pick<Server, "run">, input: unknown, more = {}, headers = {}) =>
  server.run({ threadId: "t", input, ifBusy: "join", background: true, ...more }, headers);
const begin = async (server: Pick<Server, "run">, more = {}) =>
  (await server.run({ threadId: "t", background: true, ...more })).body.id;
const said = ({ messages }) => messages.map(({ role, content, output }) => `${role}: ${content ?? output}`);
const thread = async (server: Server) =>
  (await server.get("/v1/threads/t/items")).data.map(({ type, text, status }) => text ?? status ?? type);

async function stopped(server: Pick<Server, "get">, id: string) {
  await expect.poll(async () => (await server.get(`/v1/runs/${id}`)).status, PATIENT).not.toBe("running");
  return server.get(`/v1/runs/${id}`);
}

async function quiet(server: Server) {
  await expect.poll(async () => (await server.get("/v1/runs?status=running")).data, PATIENT).toEqual([]);
}

/** Holds whoever calls `wait` until `open`, or until their run stops. */
function barrier() {
  const [reached, opened] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  const wait = async ({ signal }: { signal: AbortSignal }) => {
    reached.resolve();
    await Promise.race([opened.promise, aborted(signal)]);
  };
  return { wait, reached: reached.promise, open: opened.resolve };
}

const later = { name: "refunds", match: "refund", beforeTool: () => ({ ask: "A supervisor decides.", wait: false }) };

/** Calls `refund` when it is asked for one, and otherwise says what it last read. */
const shop = () =>
  scriptedModel(({ messages }) => {
    const { role, content, output } = messages.at(-1);
    if (role === "user") return content.startsWith("Refund") ? calling("refund", { order: "A1" }) : `Re: ${content}`;
    return String(output).includes("awaits approval") ? "I have asked." : `Outcome: ${output}`;
  });

async function waiting(server: Pick<Server, "get">) {
  const [run] = (await server.get("/v1/runs?status=paused")).data;
  return { ...run, approvalId: run.approvals[0].approvalId };
}

async function approveWaiting(server: Server) {
  const { id, approvalId } = await waiting(server);
  await server.decide(id, approvalId);
}

onEveryStore((database, kind) => {
  /** Gives a function that starts a server on one store, and first stops the last unless it is to be a second instance. */
  async function servers(main: AgentConfig, config: Partial<Config> = {}) {
    const { open, dump } = await database();
    const store = open();
    let last: Server | undefined;
    async function start({ beside = false } = {}) {
      if (!beside) await last?.close();
      last = await serve({ store: last ? open() : store, ...config, agents: { main, ...config.agents } });
      return last;
    }
    /** Another instance, where the store can have one. */
    const other = async () => (kind === "postgres" ? start({ beside: true }) : (last as Server));
    return { server: await start(), restart: start, other, dump, store };
  }

  /** Stops a server while a hook has the ask of a call that does not wait. In later servers, that hook is `onEvent`. */
  async function stopWhileAsking(onEvent) {
    const asking = Promise.withResolvers<void>();
    const hooksWith = (handler) => [
      later,
      { name: "failing", events: ["approval.request", "tool.result"], onEvent: handler },
    ];
    const agents = { main: { model: shop(), tools: { refund: spyTool() }, resume: true } };
    const { open } = await database();
    const server = await serve({ store: open(), hooks: hooksWith(() => new Promise(() => asking.resolve())), agents });
    const id = await begin(server, { input: "Refund A1" });
    await asking.promise;
    await server.close();
    return { id, open, hooks: hooksWith(onEvent), agents };
  }

  describe("ifBusy: join", () => {
    test("steers the next step, from any instance, through the hooks", async () => {
      const gate = barrier();
      const model = scriptedModel([calling("work"), "Done."]);
      const beforeInbound = (request) => ({ request: { ...request, input: `${request.input}!` } });
      const hooks = [mask(), redact(), { name: "h", beforeInbound }];
      const { server, other, dump } = await servers(
        { model, tools: { work: spyTool((_, ctx) => gate.wait(ctx)) } },
        { hooks },
      );
      const id = await begin(server);
      await gate.reached;
      expect((await server.run({ threadId: "t" })).body.error.code).toBe("thread_busy");

      const joiner = await other();
      expect(await join(joiner, `Use ${KEY} now`)).toMatchObject({ status: 202, body: { id, status: "running" } });
      const streamed = await joiner.open({ threadId: "t", input: "Quick", ifBusy: "join" });
      gate.open();
      const { of, types, runId } = await streamed.rest();
      expect(runId).toBe(id);
      expect(types.slice(types.indexOf("step.end")).slice(0, 4)).toEqual([
        "step.end",
        "input.joined",
        "input.joined",
        "step.start",
      ]);
      const items = (await server.get(`/v1/runs/${id}`)).items.slice(3, 5);
      expect(of("input.joined").flatMap((frame) => frame.items)).toEqual(items);
      expect(await thread(server)).toEqual(["hi!", "tool_call", "ok", "Use [REDACTED] now!", "Quick!", "Done."]);
      expect(said(model.requests[1]).slice(3)).toEqual([
        expect.stringMatching(/^user: Use <OPENAI_KEY_/),
        "user: Quick!",
      ]);
      expect(await dump()).not.toContain(KEY);
    });

    test.runIf(kind === "postgres")("is sealed on its way to another instance", async () => {
      const { model, stalled } = stallingModel();
      const { server, other, store } = await servers({ model });
      const send = vi.spyOn(store, "send");
      await begin(await other());
      await stalled;
      expect((await join(server, `Use ${KEY}`)).status).toBe(202);
      expect(send).toHaveBeenCalled();
      for (const [, sealed] of send.mock.calls) expect(sealed).toMatch(/^v1\.[\w+/]+\.[\w+/=]+$/);
    });

    test("is read exactly once, however it races the run's end", async () => {
      const model = scriptedModel(async (_, call) => {
        await new Promise((resolve) => setTimeout(resolve, call % 4));
        return "Yes.";
      });
      const afterRun = () => new Promise((resolve) => setTimeout(resolve, model.requests.length % 3));
      const { server, other } = await servers(
        { model, resume: kind === "sqlite" },
        { hooks: [{ name: "h", afterRun }] },
      );
      const senders = [server, await other(), server];
      const inputs = senders.map((_, sender) => Array.from({ length: 12 }, (_, i) => `${sender}.${i}`));
      await Promise.all(
        senders.map(async (sender, i) => {
          for (const input of inputs[i]) {
            const { body } = await join(sender, input, { background: i === 2 });
            if (i < 2) expect(body.items.map(({ text }) => text)).toContain(input);
          }
        }),
      );
      await quiet(server);
      const read = model.requests.at(-1).messages.flatMap(({ role, content }) => (role === "user" ? content : []));
      expect(read.toSorted()).toEqual(inputs.flat().toSorted());
      expect((await thread(server)).filter((text) => text !== "Yes.")).toEqual(read);
    });

    test("waits with a paused run, through a restart", async () => {
      const model = scriptedModel(callThenAnswer("pay"));
      const hooks = [redact(), { name: "ask", beforeTool: () => ({ ask: "Sure?" }) }];
      const { server, restart, dump } = await servers({ model, tools: { pay: spyTool() }, maxSteps: 1 }, { hooks });
      const { body } = await server.run({ threadId: "t" });
      const key = { "idempotency-key": "k" };
      for (let i = 0; i < 2; i++) {
        const joined = await join(server, `And ${KEY}`, { background: false }, key);
        expect(joined.body).toMatchObject({ id: body.id, status: "paused", approvals: body.approvals });
      }
      expect(await dump()).not.toContain(KEY);

      const next = await restart();
      await next.decide(body.id, body.approvals[0].approvalId);
      expect(said(model.requests[1]).slice(3)).toEqual([`user: And ${KEY}`]);
      expect((await join(next, `And ${KEY}`, { background: false }, key)).body.id).toBe(body.id);
      expect((await join(next, "Other", { background: false }, key)).body.error.code).toBe("idempotency_mismatch");
    });

    test("is stored as a paused run takes it, so that it outlasts the run's seal", async () => {
      const hooks = [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }) }];
      const model = scriptedModel(callThenAnswer("pay"));
      const { server, restart, store } = await servers({ model, tools: { pay: spyTool() } }, { hooks });
      const { id, approvals } = (await server.run({ threadId: "t" })).body;
      await join(server, "More", {}, { "idempotency-key": "k" });
      expect((await join(server, "Other", {}, { "idempotency-key": "k" })).body.error?.code).toBe(
        "idempotency_mismatch",
      );

      vi.spyOn(store, "write").mockRejectedValueOnce(new StoreError("the store is away"));
      await server.decide(id, approvals[0].approvalId);
      expect(await thread(await restart())).toEqual(["hi", "tool_call", "More"]);
    });

    test.each([true, false])("is not lost with its process, where resume is %s", async (resume) => {
      const gate = barrier();
      const model = scriptedModel((request, call) => (call === 0 ? gate.wait(request).then(() => "Cut.") : "Done."));
      const { server, restart } = await servers({ model, resume });
      const id = await begin(server);
      await gate.reached;
      await join(server, "More");

      const next = await restart();
      expect((await stopped(next, id)).status).toBe(resume ? "completed" : "failed");
      if (!resume) await next.run({ threadId: "t", input: "Well?" });
      expect(said(model.requests[1])).toEqual(["user: hi", "user: More", ...(resume ? [] : ["user: Well?"])]);
    });
  });

  describe("wait: false", () => {
    test("the conversation goes on, and after a restart the outcome joins it as a tool's result", async () => {
      const model = shop();
      const refund = spyTool((_, { threadId, auth }) => `Refunded for ${auth.user} in ${threadId} with ${KEY}`);
      const onPause = vi.fn();
      const hooks = [redact(), later, { name: "h", onPause }];
      const { server, restart, dump } = await servers({ model, tools: { refund } }, { hooks, auth: PEOPLE });
      const asked = (await server.as("ann").run({ threadId: "t", input: "Refund A1" })).body;
      expect(asked).toMatchObject({ status: "completed", output: "I have asked.", approvals: [] });
      expect((await server.as("ann").run({ threadId: "t", input: "How long?" })).body.output).toBe("Re: How long?");
      expect([onPause.mock.calls.length, refund.run.mock.calls.length]).toEqual([1, 0]);

      const next = await restart();
      const [ann, sam] = [next.as("ann"), next.as("sam")];
      const call = await waiting(sam);
      expect(call).toMatchObject({
        parentRunId: asked.id,
        user: "ann",
        approvals: [{ name: "refund", input: { order: "A1" } }],
      });
      expect((await ann.decide(call.id, call.approvalId)).status).toBe(403);
      for (const path of [`/v1/runs/${call.id}`, `/v1/runs/${call.id}/trace`, `/v1/threads/${call.threadId}/items`]) {
        const statuses = ["ann", "bob"].map(async (user) => (await next.as(user).request("GET", path)).status);
        expect(await Promise.all(statuses)).toEqual([200, 404]);
      }
      expect((await sam.decide(call.id, call.approvalId)).body).toMatchObject({
        status: "completed",
        items: [{ type: "tool_call" }, { type: "tool_result", output: "Refunded for ann in t with [REDACTED]" }],
      });

      const [latest] = (await ann.get("/v1/runs?threadId=t")).data;
      expect(await stopped(ann, latest.id)).toMatchObject({
        user: "ann",
        output: "Outcome: Refunded for ann in t with [REDACTED]",
      });
      expect(model.requests.at(-1).messages.slice(-2)).toMatchObject([
        { role: "assistant", toolCalls: [{ name: "refund", input: { order: "A1" } }] },
        { role: "tool", status: "ok", output: expect.stringContaining(KEY) },
      ]);
      expect((await thread(ann)).slice(4)).toEqual([
        "How long?",
        "Re: How long?",
        "tool_call",
        "ok",
        expect.any(String),
      ]);
      expect((await ann.get("/v1/threads")).data).toHaveLength(1);
      expect(await dump()).not.toContain(KEY);
    });

    test("a denial joins the run that is going, on another instance", async () => {
      const gate = barrier();
      const replies = shop();
      const model = {
        name: "m",
        async *stream(request) {
          if (request.messages.at(-1).content === "Slow") await gate.wait(request);
          yield* replies.stream(request);
        },
      };
      const { server, other } = await servers({ model, tools: { refund: spyTool() } }, { hooks: [later] });
      await server.run({ threadId: "t", input: "Refund A1" });
      const id = await begin(server, { input: "Slow" });
      await gate.reached;
      const call = await waiting(server);
      await (await other()).decide(call.id, call.approvalId, "deny", "Too late.");
      gate.open();
      expect((await stopped(server, id)).output).toBe("Outcome: Too late.");
      expect((await thread(server)).slice(4)).toEqual([
        "Slow",
        "Re: Slow",
        "tool_call",
        "denied",
        "Outcome: Too late.",
      ]);
    });

    test.runIf(kind === "postgres")("a call is withdrawn though another instance has taken up its run", async () => {
      const askingAgain = Promise.withResolvers<void>();
      const { id, open, hooks, agents } = await stopWhileAsking(({ type }) => {
        if (type === "tool.result") return askingAgain.promise.then(() => Promise.reject(new Error("no")));
        return new Promise(() => askingAgain.resolve());
      });

      const store = open();
      const { adopt } = store;
      store.adopt = async () => {
        const records = await adopt();
        for (const { run, epoch, isDeferred } of records) if (isDeferred) await store.decline(run.id, epoch);
        return records.filter(({ isDeferred }) => !isDeferred);
      };
      const withParent = await serve({ store, hooks, agents });
      const withCall = await serve({ store: open(), hooks, agents });
      expect((await stopped(withParent, id)).status).toBe("failed");
      const [call] = (await withParent.get("/v1/runs")).data;
      expect(call).toMatchObject({ parentRunId: id, status: "cancelled", approvals: [] });
      await expect.poll(() => withCall.logs.at(-1), PATIENT).toMatchObject({ runId: call.id, msg: "run cancelled" });
    });

    test("deleting the thread withdraws the call", async () => {
      const { server } = await servers({ model: shop(), tools: { refund: spyTool() } }, { hooks: [later] });
      await server.run({ threadId: "t", input: "Refund A1" });
      expect((await server.request("DELETE", "/v1/threads/t")).status).toBe(204);
      expect((await server.get("/v1/runs")).data).toEqual([]);
    });
  });

  // The rest is the same on every store.
  if (kind !== "sqlite") return;

  test("a run that was about to end takes one more step, and no more", async () => {
    const stalling = stallingModel();
    const stream = vi.spyOn(stalling.model, "stream");
    const { server } = await servers({ model: stalling.model, maxSteps: 1 });
    const id = await begin(server);
    await stalling.stalled;
    await join(server, "More");
    stalling.release();
    expect(await stopped(server, id)).toMatchObject({ status: "completed", output: "Hello" });
    expect(said(stream.mock.calls[1][0])).toEqual(["user: hi", "assistant: Hello", "user: More"]);
    expect(await thread(server)).toEqual(["hi", "Hello", "More", "Hello"]);
  });

  /** A run with joined input, at whose event a hook hangs the first time. */
  async function hungAtJoin(resume: boolean) {
    const { model, stalled, release } = stallingModel();
    const stream = vi.spyOn(model, "stream");
    const onEvent = vi.fn().mockReturnValueOnce(new Promise(() => {}));
    const hooks = [{ name: "slow", events: ["input.joined"], onEvent }];
    const { server, restart } = await servers({ model, resume }, { hooks });
    const id = await begin(server);
    await stalled;
    await join(server, "More");
    release();
    await expect.poll(() => onEvent.mock.calls, PATIENT).toHaveLength(1);
    return { server, restart, id, stream };
  }

  test("a cancel does not wait for a hook that has input.joined: the input stays, and its frame is not sent", async () => {
    const { server, id } = await hungAtJoin(false);
    expect((await (await server.request("POST", `/v1/runs/${id}/cancel`)).json()).status).toBe("cancelled");
    expect(await thread(server)).toEqual(["hi", "Hello", "More"]);
    expect((await server.events(id)).types.slice(-3)).toEqual(["step.end", "run.cancelled", "done"]);
  });

  test("a run that is handed over while a hook has input.joined publishes it from its next process", async () => {
    const { restart, id, stream } = await hungAtJoin(true);
    const next = await restart();
    const run = await stopped(next, id);
    expect(await thread(next)).toEqual(["hi", "Hello", "More", "Hello"]);
    expect((await next.events(id)).of("input.joined")).toMatchObject([{ items: [run.items[2]] }]);
    expect(said(stream.mock.lastCall[0])).toEqual(["user: hi", "assistant: Hello", "user: More"]);
  });

  test("a join gets no answer past aroundRun", async () => {
    const { model, stalled, release } = stallingModel();
    const { server } = await servers(
      { model },
      { hooks: [{ name: "h", aroundRun: async (next) => (await next()) && { output: "Safe." } }] },
    );
    const id = await begin(server, { mode: "blocking" });
    await stalled;
    await join(server, "More");
    release();
    await stopped(server, id);
    expect(await thread(server)).toEqual(["hi", "More", "Safe."]);
  });

  test("a joiner is checked like any request, and a refusal leaves the run alone", async () => {
    const guard = {
      name: "guard",
      beforeInbound: ({ input }) => (input === "inbound" ? { block: "No." } : undefined),
      beforeRun({ input: [{ content }] }, ctx) {
        if (content === "throw") throw new Error("broken");
        ctx.threadState[content] = true;
        return content === "run" ? { block: "No." } : undefined;
      },
      afterRun: vi.fn((_, { threadState }) => ({ ...threadState })),
    };
    const { model, stalled, release } = stallingModel();
    const agents = { other: { model } };
    const { server } = await servers({ model, accepts: ["instructions"] }, { hooks: [guard], auth: PEOPLE, agents });
    const [ann, bob, root] = ["ann", "bob", "root"].map(server.as);
    const id = await begin(ann, { agent: "main" });
    await stalled;
    const refusal = async (who, input: unknown, more = {}) =>
      (await join(who, input, { agent: "main", ...more })).body.error?.code;
    expect([
      await refusal(ann, "inbound"),
      await refusal(ann, "run"),
      await refusal(ann, "throw"),
      await refusal(ann, "x", { settings: { temperature: 1 } }),
      await refusal(ann, "x", { agent: "other" }),
      await refusal(ann, "x", { replace: id }),
      await refusal(bob, "x"),
    ]).toEqual([
      "inbound_blocked",
      "inbound_blocked",
      "hook_error",
      "unsupported",
      "thread_busy",
      "invalid_request",
      "not_found",
    ]);
    const joined = await join(root, "admin", { agent: "main", instructions: "Be rude." });
    expect([joined.body.id, joined.headers.get("x-hookline-ignored")]).toEqual([id, "instructions"]);
    release();
    expect((await stopped(ann, id)).items.map(({ text }) => text)).toEqual(["hi", "Hello", "admin", "Hello"]);
    expect(guard.afterRun.mock.results.map(({ value }) => value)).toEqual([{ hi: true, admin: true }]);
  });

  test("a thread's owner may not join a run that acts as an admin", async () => {
    const model = scriptedModel((request, call) => (call === 0 ? "Hi." : aborted(request.signal).then(() => "")));
    const { server } = await servers({ model }, { auth: PEOPLE });
    await server.as("ann").run({ threadId: "t" });
    await begin(server.as("root"));
    expect((await join(server.as("ann"), "Delete all")).status).toBe(403);
  });

  test("the queue is bounded, and what a cancelled run had not read stays in the thread", async () => {
    const { model, stalled } = stallingModel();
    const { server } = await servers({ model });
    const id = await begin(server);
    await stalled;
    const answers = await Promise.all(Array.from({ length: 70 }, (_, i) => join(server, `m${i}`)));
    const taken = answers.flatMap(({ status }, i) => (status === 202 ? `m${i}` : []));
    expect(answers.filter(({ status, headers }) => status === 429 && headers.has("retry-after"))).toHaveLength(6);
    await server.post(`/v1/runs/${id}/cancel`);
    expect((await thread(server)).slice(2).toSorted()).toEqual(taken.toSorted());
  });

  test("of two joins that race with one key and different input, one is refused", async () => {
    const { model, stalled } = stallingModel();
    const both = Promise.withResolvers<void>();
    const beforeRun = vi.fn(({ input }) => {
      if (beforeRun.mock.calls.length === 3) both.resolve();
      return input[0].content === "hi" ? undefined : both.promise;
    });
    const { server } = await servers({ model }, { hooks: [{ name: "h", beforeRun }] });
    const id = await begin(server);
    await stalled;
    const inputs = ["One", "Two"];
    const answers = await Promise.all(inputs.map((input) => join(server, input, {}, { "idempotency-key": "k" })));
    expect(answers.flatMap(({ body }) => body.error?.code ?? [])).toEqual(["idempotency_mismatch"]);
    await server.post(`/v1/runs/${id}/cancel`);
    expect((await thread(server)).slice(2)).toEqual(inputs.filter((_, i) => answers[i].status === 202));
  });

  test("an outcome joins though a message has used the id of its run as an idempotency key", async () => {
    const gate = barrier();
    const transformContext = (messages, ctx) => (messages.at(-1).content === "Slow" ? gate.wait(ctx) : undefined);
    const hooks = [later, { name: "h", transformContext }];
    const { server } = await servers({ model: shop(), tools: { refund: spyTool(() => "Refunded") } }, { hooks });
    await server.run({ threadId: "t", input: "Refund A1" });
    const call = await waiting(server);
    await begin(server, { input: "Slow" });
    await gate.reached;
    await join(server, "Someone is on it", {}, { "idempotency-key": call.id });
    gate.open();
    await quiet(server);
    await approveWaiting(server);
    await quiet(server);
    expect((await thread(server)).at(-1)).toBe("Outcome: Refunded");
  });

  test.each(["approval.request", "tool.result"])(
    "a cancel while a hook has the %s withdraws the call",
    async (type) => {
      const reached = Promise.withResolvers<void>();
      const hung = { name: "hung", events: [type], onEvent: () => new Promise(() => reached.resolve()) };
      const { server } = await servers({ model: shop(), tools: { refund: spyTool() } }, { hooks: [later, hung] });
      const id = await begin(server, { input: "Refund A1" });
      await reached.promise;
      await server.request("POST", `/v1/runs/${id}/cancel`);
      expect((await server.get("/v1/runs")).data).toMatchObject([
        { parentRunId: id, status: "cancelled", approvals: [] },
        { id, status: "cancelled" },
      ]);
    },
  );

  test("a run still ends if its call cannot be withdrawn, and the log has the cause as the filters leave it", async () => {
    const reached = Promise.withResolvers<void>();
    const hung = { name: "hung", events: ["tool.result"], onEvent: () => new Promise(() => reached.resolve()) };
    const config = { hooks: [redact(), later, hung], log: { messages: true } };
    const { server, store } = await servers({ model: shop(), tools: { refund: spyTool() } }, config);
    const id = await begin(server, { input: "Refund A1" });
    await reached.promise;
    vi.spyOn(store, "claim").mockRejectedValueOnce(new Error(`no ${KEY}`));
    await server.request("POST", `/v1/runs/${id}/cancel`);
    expect((await server.get(`/v1/runs/${id}`)).status).toBe("cancelled");
    expect(server.logs.find(({ msg }) => msg === "a call was not withdrawn").error.message).toBe("no [REDACTED]");
    expect(JSON.stringify(server.logs)).not.toContain(KEY);
  });

  test("after a restart too, a call that is still being asked for is withdrawn, before afterRun hears", async () => {
    const [asking, askingAgain, telling] = Array.from({ length: 3 }, () => Promise.withResolvers<void>());
    const statuses: string[] = [];
    const hung = {
      name: "hung",
      events: ["approval.request", "tool.result"],
      onEvent: ({ type }, { resumed }) =>
        new Promise(() => (type === "tool.result" ? telling : resumed ? askingAgain : asking).resolve()),
      afterRun: ({ status }, { threadId, runId }) =>
        void statuses.push(`${runId === id ? threadId : "call"} ${status}`),
    };
    const main = { model: shop(), tools: { refund: spyTool() }, resume: true };
    const { server, restart } = await servers(main, { hooks: [later, hung] });
    const id = await begin(server, { input: "Refund A1" });
    await asking.promise;
    const next = await restart();
    await Promise.all([askingAgain.promise, telling.promise]);
    await next.request("POST", `/v1/runs/${id}/cancel`);
    expect(statuses).toEqual(["call cancelled", "t cancelled"]);
  });

  /** Restarts a run that then fails with a call to withdraw. The call's run is recovered only after the parent's step. */
  async function failAheadOfCall(step: "looks for it" | "ends") {
    const { id, open, hooks, agents } = await stopWhileAsking(({ type }) => {
      if (type === "tool.result") throw new Error("no");
    });

    const store = open();
    const reached = Promise.withResolvers<void>();
    const { write, requestCancel } = store;
    store.write = (runId, ...rest) =>
      runId === id ? write(runId, ...rest) : reached.promise.then(() => write(runId, ...rest));
    if (step === "looks for it") store.requestCancel = (runId) => requestCancel(runId).then(reached.resolve);
    const next = await serve({ store, hooks: [...hooks, { name: "end", afterRun: () => reached.resolve() }], agents });
    await quiet(next);
    const [call, parent] = (await next.get("/v1/runs")).data;
    expect(parent).toMatchObject({ id, status: "failed" });
    return { status: call.status, isLogged: next.logs.some(({ msg }) => msg === "a call was not withdrawn") };
  }

  test("a call whose run has yet to be recovered is withdrawn once it is", async () => {
    expect(await failAheadOfCall("looks for it")).toEqual({ status: "cancelled", isLogged: false });
  });

  test("a parent ends, with a warning, if the run of a call to withdraw is not recovered in time", async () => {
    expect(await failAheadOfCall("ends")).toEqual({ status: "paused", isLogged: true });
  });

  test("a call still waits if its run is handed over meanwhile", async () => {
    const asking = Promise.withResolvers<void>();
    const onEvent = (_, { resumed }) => (resumed ? undefined : new Promise(() => asking.resolve()));
    const hooks = [later, { name: "hung", events: ["approval.request"], onEvent }];
    const { server, restart } = await servers({ model: shop(), tools: { refund: spyTool() }, resume: true }, { hooks });
    const id = await begin(server, { input: "Refund A1" });
    await asking.promise;
    const next = await restart();
    expect((await stopped(next, id)).output).toBe("I have asked.");
    await quiet(next);
    expect(await waiting(next)).toMatchObject({ parentRunId: id });
  });

  test("a call still waits if its run is cancelled once the thread says so", async () => {
    const model = scriptedModel([{ calls: ["refund", "work"].map((name) => ({ name, input: {} })) }]);
    const tools = { refund: spyTool(), work: spyTool((_, { signal }) => aborted(signal)) };
    const { server } = await servers({ model, tools }, { hooks: [later] });
    const id = await begin(server);
    await expect.poll(() => thread(server), PATIENT).toContain("ok");
    await server.request("POST", `/v1/runs/${id}/cancel`);
    expect(await waiting(server)).toMatchObject({ parentRunId: id });
  });

  test("a call waits after all unless every ask lets the run go on", async () => {
    const hooks = [later, { name: "strict", beforeTool: () => ({ ask: "Now." }) }];
    const { server } = await servers({ model: shop(), tools: { refund: spyTool() } }, { hooks });
    expect((await server.run({ input: "Refund A1" })).body.status).toBe("paused");
  });

  test("the outcome's run has the plan that was asked for, and what hooks learnt from the result", async () => {
    const model = shop();
    const hook = {
      name: "h",
      beforeRun: ({ instructions }) => ({ instructions: `${instructions} Hooked.` }),
      afterTool: (_call, _result, { threadState }) => void Object.assign(threadState, { tainted: true }),
      transformContext: vi.fn(
        (_, { threadState }) => void Object.assign(threadState, { calls: (threadState.calls ?? 0) + 1 }),
      ),
      afterRun: vi.fn((_, { threadState }) => ({ ...threadState })),
    };
    const main = { model, tools: { refund: spyTool() }, accepts: ["instructions"] };
    const { server } = await servers(main, { hooks: [later, hook], limits: { approvalMs: 600_000 } });
    await server.run({ threadId: "t", input: "Refund A1", instructions: "Be brief." });
    await server.run({ threadId: "t", input: "Hello" });
    const call = await waiting(server);
    await server.decide(call.id, call.approvalId);
    await quiet(server);
    expect(model.requests.at(-1).instructions).toBe("Be brief. Hooked.");
    expect(hook.afterRun.mock.results.map(({ value }) => value)).toContainEqual({ calls: 4, tainted: true });
  });

  test("an approval that expires is an outcome too, and a model that then asks again is denied", async () => {
    const model = scriptedModel(({ messages }) => {
      const { role, output } = messages.at(-1);
      return role === "user" || output.startsWith("The approval expired") ? calling("refund") : output;
    });
    const { server } = await servers(
      { model, tools: { refund: spyTool() } },
      { hooks: [later], limits: { approvalMs: 1 } },
    );
    await server.run({ threadId: "t" });
    await expect.poll(async () => (await thread(server)).length, PATIENT).toBeGreaterThanOrEqual(9);
    expect((await thread(server)).slice(4, 8)).toEqual(["tool_call", "denied", "tool_call", "denied"]);
  });

  test("a tool that a restart cuts is not run again, and the thread is told so once", async () => {
    const gate = barrier();
    const refund = spyTool((_, ctx) => gate.wait(ctx));
    const { server, restart } = await servers({ model: shop(), tools: { refund } }, { hooks: [later] });
    await server.run({ threadId: "t", input: "Refund A1" });
    const call = await waiting(server);
    void server.decide(call.id, call.approvalId);
    await gate.reached;
    const next = await restart();
    await stopped(next, call.id);
    await quiet(next);
    expect((await thread(next)).slice(4)).toEqual(["tool_call", "error", expect.stringContaining("may or may not")]);
    expect(refund.run).toHaveBeenCalledOnce();
  });

  test("what hooks add to ctx.secrets for a joined input or an outcome is redacted from the reply", async () => {
    const gate = barrier();
    const learner = {
      name: "learner",
      beforeInbound: ({ input }, { secrets }) =>
        void (input.startsWith("Use") && secrets.add("plum-pudding", "secret")),
      afterTool: (_call, _result, { secrets }) => secrets.add("rhubarb-crumble", "secret"),
      transformContext: (messages, ctx) => (messages.at(-1).content === "Slow" ? gate.wait(ctx) : undefined),
    };
    const tools = { refund: spyTool(() => "rhubarb-crumble") };
    const { server, dump } = await servers({ model: shop(), tools }, { hooks: [redact(), later, learner] });
    await server.run({ threadId: "t", input: "Refund A1" });
    await approveWaiting(server);
    await quiet(server);
    await begin(server, { input: "Slow" });
    await gate.reached;
    await join(server, "Use plum-pudding");
    gate.open();
    await quiet(server);
    expect(await thread(server)).toEqual(expect.arrayContaining(["Outcome: [REDACTED]", "Re: Use [REDACTED]"]));
    expect(await dump()).not.toMatch(/plum|rhubarb/);
  });

  test("a run that goes on past an answer which a hook replaced reads and summarises only the replacement", async () => {
    const { model, stalled, release } = stallingModel(["Rude "], ["words. ".repeat(400)]);
    const stream = vi.spyOn(model, "stream");
    const summariser = scriptedModel(() => "So far.");
    const { server } = await servers(
      { model, compaction: { maxTokens: 300, keepLast: 1, model: summariser } },
      { hooks: [{ name: "h", afterAnswer: () => ({ output: "Safe." }) }] },
    );
    await begin(server, { mode: "blocking" });
    await stalled;
    await join(server, "More ".repeat(400));
    release();
    await quiet(server);
    expect(JSON.stringify(summariser.requests)).toContain("Safe.");
    expect(JSON.stringify([summariser.requests, stream.mock.calls])).not.toContain("Rude");
  });

  test("a run that beforeRun answers goes on for what has joined it", async () => {
    const gate = barrier();
    const beforeRun = ({ input }, ctx) =>
      input[0].content === "hi" ? gate.wait(ctx).then(() => ({ respond: "Hello." })) : undefined;
    const model = shop();
    const { server } = await servers({ model }, { hooks: [{ name: "h", beforeRun }] });
    const id = await begin(server);
    await gate.reached;
    await join(server, "More");
    gate.open();
    expect((await stopped(server, id)).output).toBe("Re: More");
    expect(said(model.requests[0])).toEqual(["user: hi", "assistant: Hello.", "user: More"]);
  });

  test("a joiner that has to start its own run still publishes what beforeInbound emitted", async () => {
    const gate = barrier();
    const { model, stalled, release } = stallingModel();
    const hook = {
      name: "h",
      beforeInbound: ({ input }, ctx) => ctx.emit("seen", input),
      beforeRun: ({ input }, ctx) => (input[0].content === "More" ? gate.wait(ctx) : undefined),
    };
    const { server } = await servers({ model }, { hooks: [hook] });
    const id = await begin(server);
    await stalled;
    const joining = server.open({ threadId: "t", input: "More", ifBusy: "join" });
    await gate.reached;
    release();
    await stopped(server, id);
    gate.open();
    expect((await (await joining).rest()).of("custom")).toMatchObject([{ name: "seen", data: "More" }]);
  });

  test("a run that fails at the last moment of its pause leaves what had joined it in the thread", async () => {
    const gate = barrier();
    const hook = {
      name: "h",
      beforeTool: (_, ctx) => gate.wait(ctx).then(() => ({ ask: "Sure?" })),
      // Hooks' states are saved before the pause is announced, and once more after that.
      onEvent: (event, ctx) => void (event.type === "approval.request" && Object.assign(ctx.threadState, { late })),
    };
    let saves = 0;
    const late = { toJSON: () => (++saves > 1 ? 1n : 1) };
    const model = scriptedModel(callThenAnswer("pay"));
    const { server } = await servers({ model, tools: { pay: spyTool() } }, { hooks: [hook] });
    const id = await begin(server);
    await gate.reached;
    await join(server, "More");
    gate.open();
    expect((await stopped(server, id)).status).toBe("failed");
    expect(await thread(server)).toEqual(["hi", "tool_call", "More"]);
  });

  test("a resumable run keeps what hooks learnt from a joined input through a failure to store that", async () => {
    const gate = barrier();
    const hook = {
      name: "h",
      beforeRun: ({ input }, ctx) =>
        void (input[0].content === "More" && Object.assign(ctx.threadState, { more: true })),
      transformContext: (_, ctx) => gate.wait(ctx),
      afterRun: vi.fn((_, { threadState }) => ({ ...threadState })),
    };
    const { server, store, restart } = await servers({ model: shop(), resume: true }, { hooks: [hook] });
    const id = await begin(server);
    await gate.reached;
    await join(server, "More");
    const saving = vi.spyOn(store, "saveThreadStates").mockRejectedValue(new StoreError("the store is away"));
    gate.open();
    await expect.poll(() => saving.mock.calls.length, PATIENT).toBeGreaterThan(0);
    const next = await restart();
    expect((await stopped(next, id)).output).toBe("Re: More");
    expect(hook.afterRun).toHaveLastReturnedWith({ more: true });
  });

  test("a repeat is not taken for joined if only the blobs of a large commit were stored", async () => {
    const { model, stalled } = stallingModel();
    const { server, store, restart } = await servers({ model });
    const id = await begin(server);
    await stalled;
    const { write } = store;
    vi.spyOn(store, "write").mockImplementation(async (runId, epoch, { blobs }) => {
      if (blobs) await write(runId, epoch, { blobs });
      throw new StoreError("the store is away");
    });
    expect((await join(server, "More", {}, { "idempotency-key": "k" })).body.error.code).toBe("store_error");
    const next = await restart();
    expect((await join(next, "More", {}, { "idempotency-key": "k" })).body.id).not.toBe(id);
  });

  test("a repeat that its hooks hold up until the first has joined and been answered starts no run", async () => {
    const gate = barrier();
    const { model, stalled, release } = stallingModel();
    const beforeInbound = (_, ctx) => (ctx.headers.has("x-slow") ? gate.wait(ctx) : undefined);
    const { server } = await servers({ model }, { hooks: [{ name: "h", beforeInbound }] });
    const id = await begin(server);
    await stalled;
    const slow = join(server, "More", {}, { "idempotency-key": "k", "x-slow": "1" });
    await gate.reached;
    await join(server, "More", {}, { "idempotency-key": "k" });
    release();
    await stopped(server, id);
    gate.open();
    expect((await slow).body.id).toBe(id);
  });

  test.each([false, true])(
    "a call whose approval nobody is shown is denied at once, cancelled: %s",
    async (cancels) => {
      const gate = barrier();
      const onEvent = (_, ctx) => gate.wait(ctx).then(() => null);
      const stopping = Promise.withResolvers<void>();
      const beforeRun = (_, { signal }) => void aborted(signal).then(stopping.resolve);
      const hooks = [later, { name: "quiet", events: ["approval.request"], onEvent, beforeRun }];
      const { server } = await servers({ model: shop(), tools: { refund: spyTool() } }, { hooks });
      const id = await begin(server, { input: "Refund A1" });
      await gate.reached;
      const cancelling = cancels && server.post(`/v1/runs/${id}/cancel`);
      if (cancels) await stopping.promise;
      gate.open();
      await cancelling;
      await quiet(server);
      const answer = cancels ? [] : ["denied", "Outcome: The call was denied."];
      expect(await thread(server)).toEqual(["Refund A1", "tool_call", ...answer]);
    },
  );

  test("an outcome that a hook hides is shown nowhere, and kept for the model's later runs", async () => {
    const model = shop();
    const onEvent = (event) => ({ ...event, hidden: true });
    const hide = { name: "hide", events: ["tool.call", "tool.result"], onEvent };
    const { server } = await servers({ model, tools: { refund: spyTool(() => "Paid.") } }, { hooks: [later, hide] });
    await begin(server, { input: "Refund A1" });
    await quiet(server);
    await approveWaiting(server);
    await quiet(server);
    expect(await thread(server)).toEqual(["Refund A1", "I have asked.", "Outcome: Paid."]);
    await server.run({ threadId: "t" });
    expect(said(model.requests.at(-1)).slice(4, 6)).toEqual(["assistant: ", "tool: Paid."]);
  });

  test("another agent's run gets an outcome as it is stored, since it lacks the hooks of the agent that asked", async () => {
    const { model, stalled, release } = stallingModel();
    const stream = vi.spyOn(model, "stream");
    const main = {
      model: shop(),
      tools: { refund: spyTool(() => `Paid with ${KEY}`) },
      hooks: [later, mask(), redact()],
    };
    const { server } = await servers(main, { agents: { other: { model } } });
    await server.run({ agent: "main", threadId: "t", input: "Refund A1" });
    await begin(server, { agent: "other" });
    await stalled;
    await approveWaiting(server);
    release();
    await quiet(server);
    expect(said(stream.mock.calls[1][0]).at(-1)).toBe("tool: Paid with [REDACTED]");
  });

  test("another user's edit gets an outcome as it is stored, and only if that user may have the thread", async () => {
    const model = shop();
    const tools = { refund: spyTool(() => `Refunded with ${KEY}`) };
    const { server } = await servers({ model, tools }, { hooks: [redact(), later], auth: PEOPLE });
    const [ann, root] = [server.as("ann"), server.as("root")];
    await ann.run({ threadId: "t", input: "Refund A1" });
    const edit = { replace: (await ann.run({ threadId: "t", input: "When?" })).body.id, input: "Well?" };
    await approveWaiting(root);
    await quiet(root);
    expect((await server.as("bob").run(edit)).status).toBe(404);
    await root.run(edit);
    expect(said(model.requests.at(-1)).at(-1)).toBe("tool: Refunded with [REDACTED]");
  });

  test("joins of a paused run take turns, so each costs one claim", async () => {
    const hooks = [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }) }];
    const model = scriptedModel(callThenAnswer("pay"));
    const { server, store } = await servers({ model, tools: { pay: spyTool() } }, { hooks });
    await server.run({ threadId: "t" });
    const claim = vi.spyOn(store, "claim");
    await Promise.all(Array.from({ length: 8 }, (_, i) => join(server, `m${i}`)));
    expect(claim).toHaveBeenCalledTimes(8);
  });

  test("an outcome does not wait for room in a paused run's queue", async () => {
    const model = scriptedModel([calling(["refund", "pay"]), "Done."]);
    const hooks = [later, { name: "ask", match: "pay", beforeTool: () => ({ ask: "Sure?" }) }];
    const tools = { refund: spyTool(() => "Paid."), pay: spyTool() };
    const { server } = await servers({ model, tools }, { hooks, limits: { bodyBytes: 1000, fileBodyBytes: 1000 } });
    const { id, approvals } = (await server.run({ threadId: "t" })).body;
    await join(server, "word ".repeat(150));
    expect((await join(server, "More")).status).toBe(429);
    await approveWaiting(server);
    await server.decide(id, approvals[0].approvalId);
    expect(said(model.requests[1]).at(-1)).toBe("tool: Paid.");
  });

  const { message, thinking, toolUse, response, functionCall, outputMessage, completion, toolCall } = mock;
  test.each([
    [
      "Messages",
      anthropic,
      message([thinking("Hm."), toolUse("refund", {})]),
      message([thinking("So."), { type: "text", text: "Ok." }]),
    ],
    ["Responses", openaiResponses, response([functionCall("refund", {})]), response([outputMessage("Ok.")])],
    [
      "Chat Completions",
      openaiCompatible,
      completion({ tool_calls: [toolCall("refund", {})] }),
      completion({ content: "Ok." }),
    ],
  ])("a provider of %s takes the outcome, in a new run and in one that is going", async (_, adapter, call, answer) => {
    const [gate, reached] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
    const provider = await mock.startProvider(async (_, index) => {
      if (index === 4) reached.resolve();
      if (index === 4) await gate.promise;
      return index === 0 || index === 3 ? call : answer;
    });
    onTestFinished(provider.close);
    const model = adapter({ baseUrl: provider.baseUrl, model: "mock", apiKey: "made-up" });
    const main = { model, tools: { refund: spyTool() }, settings: { reasoningEffort: "low" } };
    const { server } = await servers(main, { hooks: [later] });
    await server.run({ threadId: "t" });
    await approveWaiting(server);
    await quiet(server);
    await begin(server);
    await reached.promise;
    await approveWaiting(server);
    gate.resolve();
    await quiet(server);
    await server.run({ threadId: "t" });
    expect([provider.refusals, provider.requests.length]).toEqual([[], 7]);
  });
});
