import { setTimeout as sleep } from "node:timers/promises";
import { HookError } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { describe, expect, test, vi } from "vitest";
import { bytesIn, scratch, serve, serveScript } from "../support/app.ts";
import { calling, callThenAnswer, spyTool, stallingModel } from "../support/tools.ts";

const texts = (run) => run.items.filter(({ type }) => type === "message").map(({ text }) => text);

describe("beforeInbound", () => {
  test("sees the headers, may change the input and metadata, and may emit", async () => {
    const seen = [];
    const hook = {
      name: "in",
      beforeInbound(request, ctx) {
        ctx.state.from = ctx.from;
        ctx.emit("early");
        return {
          request: { ...request, input: "changed", metadata: { plan: ctx.headers.get("x-plan") } },
        };
      },
      beforeRun: (_, ctx) => void seen.push(ctx.metadata, ctx.headers, ctx.state),
    };
    const server = await serveScript(["ok"], { hooks: [hook] });
    const { runId, types } = await server.stream({}, { "x-plan": "gold" });
    expect(types.slice(0, 2)).toEqual(["run.start", "custom"]);
    expect(texts(await server.get(`/v1/runs/${runId}`))).toEqual(["changed", "ok"]);
    expect(seen).toEqual([{ plan: "gold" }, undefined, { from: null }]);
  });

  test.each([
    [(request) => ({ request: { ...request, threadId: "other" } }), 500, { code: "hook_error" }],
    [() => ({ block: "closed" }), 403, { code: "inbound_blocked", message: "closed" }],
    [
      () => ({ request: { input: 7 } }),
      500,
      { code: "hook_error", details: { label: "before inbound hook error", hook: "in" } },
    ],
  ])("stores nothing when it does not let a request in: %#", async (beforeInbound, status, error) => {
    const server = await serveScript([], { hooks: [{ name: "in", beforeInbound }] });
    expect(await server.post("/v1/runs/stream", { input: "hi" })).toMatchObject({ status, body: { error } });
    expect([(await server.get("/v1/runs")).data, (await server.get("/v1/threads")).data]).toEqual([[], []]);
  });
});

describe("beforeRun", () => {
  test("rewrites the input, instructions and settings, and the input is stored as it left it", async () => {
    const hooks = [
      { name: "a", beforeRun: ({ input }) => ({ input: [{ role: "user", content: `${input[0].content}!` }] }) },
      {
        name: "b",
        beforeRun: ({ instructions, settings }) => ({
          instructions: `${instructions}+`,
          settings: { ...settings, seed: 1 },
        }),
      },
    ];
    const server = await serveScript(["ok"], { hooks, instructions: "base", settings: { temperature: 0 } });
    expect(texts((await server.run()).body)).toEqual(["hi!", "ok"]);
    expect(server.model.requests[0]).toMatchObject({
      instructions: "base+",
      settings: { temperature: 0, seed: 1 },
      messages: [{ role: "user", content: "hi!" }],
    });
  });

  test("respond answers with no model call, and ends the chain", async () => {
    const later = vi.fn();
    const server = await serveScript([], {
      hooks: [
        { name: "a", beforeRun: () => ({ respond: "cached" }) },
        { name: "b", beforeRun: later },
      ],
    });
    const { types, text, of } = await server.stream();
    expect(types).toEqual(["run.start", "text.delta", "output.ready", "run.complete", "done"]);
    expect([text, of("run.complete")[0].stopReason, later.mock.calls]).toEqual(["cached", "hook", []]);
  });

  test("block ends the run with its reason, and the input is not stored", async () => {
    const server = await serveScript([], { hooks: [{ name: "a", beforeRun: () => ({ block: "off topic" }) }] });
    const { of, terminal, runId } = await server.stream();
    expect(of("run.complete")).toMatchObject([
      { status: "blocked", stopReason: "blocked", output: "", reason: "off topic" },
    ]);
    expect(terminal.status).toBe("blocked");
    expect((await server.get(`/v1/runs/${runId}`)).items).toEqual([]);
  });
});

describe("aroundRun", () => {
  const around = (name: string, aroundRun, more = {}) => ({ name, aroundRun, ...more });

  test("nests with the first outermost, wraps only blocking runs, and stores only what it accepted", async () => {
    const folder = scratch();
    const tag = (name: string) =>
      around(name, async (next) => ({ output: `${name}(${(await next()).output.length})` }));
    const server = await serveScript(
      ["first draft", "streamed"],
      { hooks: [tag("outer"), tag("in")] },
      { store: sqliteStore(`${folder}/db`) },
    );
    const { body } = await server.run();
    expect([body.output, texts(body), body.stopReason]).toEqual(["outer(6)", ["hi", "outer(6)"], "end"]);
    expect(bytesIn(folder)).toContain("outer(6)");
    expect(bytesIn(folder)).not.toContain("first draft");
    expect((await server.stream()).text).toBe("streamed");
  });

  test("may answer without next, and changes nothing by returning nothing", async () => {
    const cached = await serveScript([], { hooks: [around("cache", () => ({ output: "hit" }))] });
    expect((await cached.run()).body).toMatchObject({ output: "hit", stopReason: "hook" });
    const idle = await serveScript(["real"], { hooks: [around("idle", () => {})] });
    expect((await idle.run()).body.output).toBe("real");
  });

  test("is not timed while next runs, but is afterwards", async () => {
    const slow = () => sleep(700, "slow");
    const patient = await serveScript(slow, { hooks: [around("a", (next) => next(), { timeoutMs: 500 })] });
    expect((await patient.run()).body.output).toBe("slow");
    const hang = around("a", (next) => next().then(() => new Promise(() => {})), { timeoutMs: 50 });
    const { status, body } = await (await serveScript(["unaccepted"], { hooks: [hang] })).run();
    expect([status, body.error.label]).toEqual([500, "around run hook error"]);
    expect(JSON.stringify(body)).not.toContain("unaccepted");
  });

  test("may call next only once", async () => {
    const twice = around("twice", async (next) => (await next()) && next());
    const server = await serveScript(["a", "b"], { hooks: [twice] });
    expect((await server.run()).body.error).toMatchObject({ code: "hook_error", hook: "twice" });
    expect(server.model.requests).toHaveLength(1);
  });

  test("cannot turn a failure or a block into an answer", async () => {
    const rescue = around("rescue", (next) =>
      next().then(
        () => ({ output: "fine" }),
        () => ({ output: "fine" }),
      ),
    );
    const failing = await serveScript([{ error: "down" }], { hooks: [rescue] });
    expect(await failing.run()).toMatchObject({ status: 502, body: { run: { output: "" } } });
    const blocking = await serveScript(["x"], {
      hooks: [rescue, { name: "no", afterAnswer: () => ({ block: "no" }) }],
    });
    expect((await blocking.run()).body).toMatchObject({ status: "blocked", output: "" });
  });
});

test("transformContext changes one model call, and not the conversation", async () => {
  const transformContext = (messages) => {
    messages[0].content += "!";
    return [...messages, { role: "user", content: "reminder" }];
  };
  const server = await serveScript([calling("act"), "ok"], {
    tools: { act: spyTool() },
    hooks: [{ name: "t", transformContext }],
  });
  expect(texts((await server.run()).body)).toEqual(["hi", "ok"]);
  expect(server.model.requests[1].messages.map(({ content }) => content)).toEqual(["hi!", "", undefined, "reminder"]);
});

test("shouldStopAfterTurn ends the run after a step's tools", async () => {
  const hooks = [
    { name: "enough", shouldStopAfterTurn: (messages) => messages.filter(({ role }) => role === "tool").length === 2 },
  ];
  const server = await serveScript(() => calling("act"), { tools: { act: spyTool() }, hooks });
  expect((await server.run()).body).toMatchObject({ status: "completed", stopReason: "hook" });
  expect(server.model.requests).toHaveLength(2);
});

describe("afterAnswer", () => {
  const judge = (afterAnswer, name = "judge") => ({ name, afterAnswer });

  test("in a stream adds its answer as a message; in a blocking run it replaces the model's", async () => {
    const hooks = [
      judge(({ output }) => ({ output: `${output}1` }), "a"),
      judge(({ output }) => ({ respond: `${output}2` }), "b"),
      judge(() => ({ block: "unreached" })),
    ];
    const server = await serveScript(() => "x", { hooks });
    const { runId, of } = await server.stream();
    expect(of("text.delta").map(({ id, text }) => [id, text])).toEqual([
      ["b1", "x"],
      ["b2", "x12"],
    ]);
    const run = await server.get(`/v1/runs/${runId}`);
    expect([run.output, texts(run)]).toEqual(["x12", ["hi", "x", "x12"]]);
    expect(texts((await server.run()).body)).toEqual(["hi", "x12"]);
  });

  test("a retry tells the model, and a blocking run stores nothing that was turned down, even meanwhile", async () => {
    const folder = scratch();
    const afterAnswer = async ({ attempt }, ctx) => {
      await ctx.emit("checking");
      await sleep(20);
      return attempt === 1 ? { retry: "be polite" } : undefined;
    };
    const server = await serveScript(
      ["go away", "hello"],
      { hooks: [judge(afterAnswer)] },
      { store: sqliteStore(`${folder}/db`) },
    );
    expect(texts((await server.run()).body)).toEqual(["hi", "hello"]);
    expect(server.model.requests[1].messages.map(({ content }) => content)).toEqual(["hi", "go away", "be polite"]);
    expect(bytesIn(folder)).not.toContain("go away");
  });

  test("a hook that always asks for a retry ends at the cap, even with tools in between", async () => {
    const afterAnswer = vi.fn(() => ({ retry: "again" }));
    const server = await serveScript(callThenAnswer("act"), { tools: { act: spyTool() }, hooks: [judge(afterAnswer)] });
    const { body } = await server.run();
    expect([body.status, body.output, texts(body)]).toEqual(["blocked", "", ["hi"]]);
    expect(afterAnswer.mock.calls.map(([{ attempt }]) => attempt)).toEqual([1, 2, 3, 4]);
  });

  test("a retry with no step left blocks, rather than accept the answer", async () => {
    const server = await serveScript(["bad"], { maxSteps: 1, hooks: [judge(() => ({ retry: "again" }))] });
    expect((await server.run()).body).toMatchObject({ status: "blocked", output: "" });
  });

  test("sees the text of a last step that called tools, since that becomes the output", async () => {
    const hooks = [judge(({ output }) => (output === "forbidden" ? { retry: "no" } : undefined))];
    const script = [{ text: "forbidden", ...calling("act") }];
    const { body } = await (await serveScript(script, { tools: { act: spyTool() }, maxSteps: 1, hooks })).run();
    expect([body.status, body.output, texts(body)]).toEqual(["blocked", "", ["hi"]]);
  });

  test("never having seen a half answer, keeps it out of a blocking run", async () => {
    const server = await serveScript([{ text: "unchecked", error: "cut" }], { hooks: [judge(() => {})] });
    expect(JSON.stringify((await server.run()).body)).not.toContain("unchecked");
  });
});

describe("a failure at any point", () => {
  const points = {
    beforeRun: "before run",
    transformContext: "transform context",
    transformToolInput: "transform tool input",
    beforeTool: "before tool",
    afterTool: "after tool",
    shouldStopAfterTurn: "should stop after turn",
    afterAnswer: "after answer",
  };
  const ways = {
    rejects: () => Promise.reject(new Error("private")),
    hangs: () => new Promise(() => {}),
    "returns null": () => null,
    "returns an empty block": () => ({ block: "" }),
    "returns two verdicts": () => ({ block: "private", respond: "private" }),
  };
  const cases = Object.entries(points).flatMap(([point, label]) =>
    Object.entries(ways).map(([way, fail]) => [point, way, label, fail]),
  );

  test.each(cases)("%s that %s is labelled, and the observers hear of it", async (point, _, label, fail) => {
    const observer = { name: "observer", onError: vi.fn(), afterRun: vi.fn() };
    const act = spyTool(() => "unreviewed");
    const hooks = [{ name: "bad", timeoutMs: 20, [point]: fail }, observer];
    const { frames, raw } = await (await serveScript([calling("act"), "ok"], { tools: { act }, hooks })).stream();
    expect(frames.slice(-2)).toMatchObject([
      { type: "run.error", code: "hook_error" },
      { type: "error", code: "hook_error", label: `${label} hook error`, hook: "bad" },
    ]);
    expect(raw).not.toContain("private");
    expect(raw.includes("unreviewed")).toBe(["shouldStopAfterTurn", "afterAnswer"].includes(point));
    expect(observer.onError.mock.calls.map(([{ source }]) => source)).toEqual(["hook"]);
    expect(observer.afterRun.mock.calls.map(([{ status }]) => status)).toEqual(["failed"]);
  });

  test("gives a blocking run 500, with a HookError's message", async () => {
    const beforeRun = () => Promise.reject(new HookError("over budget"));
    const { status, body } = await (await serveScript([], { hooks: [{ name: "budget", beforeRun }] })).run();
    expect([status, body.run.status]).toEqual([500, "failed"]);
    expect(body.error.message).toBe('before run hook error: hook "budget" failed: over budget');
  });
});

describe("observers", () => {
  test("afterRun fires once for completed, blocked, failed and cancelled runs", async () => {
    const ends = [];
    const { model, stalled } = stallingModel();
    const hooks = [
      { name: "no", beforeRun: ({ input }) => (input[0].content === "no" ? { block: "no" } : undefined) },
      { name: "end", afterRun: ({ status, stopReason, items }) => ends.push([status, stopReason, items.length]) },
    ];
    const server = await serveScript(["ok", { error: "down" }], {}, { hooks, agents: { slow: { model } } });
    for (const input of ["yes", "no", "yes"]) await server.stream({ agent: "main", input });
    const stream = await server.open({ agent: "slow" });
    await stalled;
    for (let i = 0; i < 2; i++) await server.post(`/v1/runs/${stream.runId}/cancel`);
    expect(ends).toEqual([
      ["completed", "end", 2],
      ["blocked", "blocked", 0],
      ["failed", "error", 1],
      ["cancelled", "cancelled", 2],
    ]);
  });

  test("one that fails is logged, and neither the run nor the others notice", async () => {
    const fail = () => Promise.reject(new Error("private"));
    const next = { name: "next", onError: vi.fn(), afterRun: (_, ctx) => ctx.emit("bye", 1) };
    const act = spyTool(() => Promise.reject(new Error("tool broke")));
    const server = await serveScript([calling("act"), "ok"], {
      tools: { act },
      hooks: [{ name: "bad", onError: fail, afterRun: fail }, next],
    });
    expect((await server.stream()).frames.slice(-2)).toMatchObject([
      { name: "bye" },
      { type: "done", status: "completed" },
    ]);
    expect(next.onError.mock.calls[0][0]).toMatchObject({
      source: "tool",
      message: "tool broke",
      call: { name: "act" },
    });
    expect(server.logs.filter(({ hook }) => hook === "bad").map(({ point }) => point)).toEqual(["onError", "afterRun"]);
  });
});

test("a cancel does not wait for a hook, and a hook that honours ctx.signal has not failed", async () => {
  const waiting = Promise.withResolvers<void>();
  const hooks = [
    { name: "stuck", transformContext: () => new Promise(() => waiting.resolve()) },
    { name: "polite", onEvent: async (_, ctx) => ctx.signal.throwIfAborted() },
  ];
  const server = await serve({ agents: { main: { model: stallingModel().model, hooks } } });
  const stream = await server.open();
  await waiting.promise;
  expect((await server.post(`/v1/runs/${stream.runId}/cancel`)).body.status).toBe("cancelled");
  expect((await stream.rest()).terminal.status).toBe("cancelled");
});

test("every point but those of the exit is given ctx last, and may emit", async () => {
  const points = [
    ...["beforeInbound", "beforeRun", "aroundRun", "transformContext", "transformToolInput", "beforeTool"],
    ...["afterTool", "onError", "shouldStopAfterTurn", "afterAnswer", "afterRun"],
  ];
  const emitted = new Set();
  const hooks = [
    { name: "all", ...Object.fromEntries(points.map((point) => [point, (...args) => args.at(-1).emit(point)])) },
    { name: "see", events: ["custom"], eventModes: ["blocking"], onEvent: ({ name }) => void emitted.add(name) },
  ];
  const act = spyTool(() => Promise.reject(new Error()));
  expect((await (await serveScript([calling("act"), "ok"], { tools: { act }, hooks })).run()).status).toBe(200);
  expect([...emitted]).toEqual(points);
});
