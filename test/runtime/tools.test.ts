import { tool } from "hookline";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { serve, serveScript } from "../support/app.ts";
import { aborted, calling, PATIENT, spyTool, stallingModel } from "../support/tools.ts";

describe("tool calls", () => {
  test("run side by side, are published as they finish, and reach the model in the order that it made them", async () => {
    const second = Promise.withResolvers<void>();
    const tools = { slow: spyTool(() => second.promise.then(() => "slow")), quick: spyTool(() => "quick") };
    const server = await serveScript([calling(["slow", "quick"]), "ok"], { tools });
    const stream = await server.open();
    expect(await stream.until("tool.result")).toMatchObject({ output: "quick" });
    second.resolve();
    await stream.rest();
    expect(server.model.requests[1].messages.slice(2).map(({ output }) => output)).toEqual(["slow", "quick"]);
  });

  test.each([
    ["Map", () => new Map([["a", 1]])],
    ["Response", () => Response.json({ a: 1 })],
    ["Promise", () => [1, 2].map(async (n) => n)],
  ])("that return a %s are warned of, since the model gets nothing of it", async (kind, run) => {
    const server = await serveScript([calling("get"), "ok"], { tools: { get: spyTool(run) } });
    await server.run();
    expect(server.logs[0]).toMatchObject({ level: "warn", msg: expect.stringContaining(`returned a ${kind}`) });
  });

  test.each([Buffer.from("PNG"), "data:image/png;base64,UE5H"])("fail if they show %o as base64", async (data) => {
    const show = spyTool((_, ctx) => ctx.showFile({ mediaType: "image/png", data }));
    const server = await serveScript([calling("show"), "ok"], { tools: { show } });
    const { items } = (await server.run()).body;
    expect(items[2]).toMatchObject({ status: "error", output: expect.stringContaining("showFile takes") });
  });

  test("are described to the model by their schema", async () => {
    const order = tool({
      description: "Find",
      input: z.object({ id: z.string().describe("Its id") }),
      run: () => null,
    });
    const server = await serveScript(["ok"], { tools: { order } });
    await server.run();
    const parameters = {
      type: "object",
      properties: { id: { type: "string", description: "Its id" } },
      required: ["id"],
    };
    expect(server.model.requests[0].tools).toEqual([{ name: "order", description: "Find", parameters }]);
  });

  const cycle: object[] = [];
  cycle.push(cycle);
  test.each([
    ["a throw", { name: "t", input: { n: 1 } }, () => Promise.reject(new Error("broke")), "t", "broke"],
    ["a timeout", { name: "t", input: { n: 1 } }, () => new Promise(() => {}), "t", "timed out after 30 ms"],
    ["a result that is not JSON", { name: "t", input: { n: 1 } }, () => cycle, "t", /cyclic|circular/],
    ["invalid input", { name: "t", input: { n: "1" } }, null, "t", "Invalid input: n: "],
    ["arguments that are not JSON", { name: "t", arguments: '{"n":' }, null, "t", "not JSON"],
    [
      "arguments that nest without end",
      { name: "t", arguments: `${"[".repeat(5000)}${"]".repeat(5000)}` },
      null,
      "t",
      "deeper",
    ],
    ["an unknown name", { name: "constructor" }, null, "unknown", "The tools are: t."],
  ])("give an error result for %s, and the run goes on", async (_, call, body, name, why) => {
    const run = vi.fn(body ?? (() => {}));
    const tools = { t: tool({ description: "", input: z.object({ n: z.number() }), run }) };
    const { of, terminal } = await (
      await serveScript([{ calls: [call] }, "ok"], { tools }, { limits: { toolMs: 30 } })
    ).stream();
    expect(of("tool.result")).toMatchObject([{ name, status: "error", output: expect.stringMatching(why) }]);
    expect(run).toHaveBeenCalledTimes(body ? 1 : 0);
    expect(terminal.status).toBe("completed");
  });

  test("are not held up for good by a schema whose check never ends", async () => {
    const input = z.object({}).refine(() => new Promise(() => {}));
    const tools = { t: tool({ description: "", input, run: () => "ran" }) };
    const { of } = await (await serveScript([calling("t"), "ok"], { tools }, { limits: { toolMs: 30 } })).stream();
    expect(of("tool.result")).toMatchObject([{ status: "error", output: expect.stringContaining("timed out") }]);
  });

  test("stop at maxSteps, with every call answered", async () => {
    const server = await serveScript(() => calling("act"), { tools: { act: spyTool() }, maxSteps: 3 });
    const { of } = await server.stream();
    expect([of("tool.result").length, of("run.complete")[0].stopReason]).toEqual([3, "max_steps"]);
  });

  test("have a long result cut at a character, with a marker, for the client and the model", async () => {
    const tools = { act: spyTool(() => "😀".repeat(1000)) };
    const server = await serveScript([calling("act"), "ok"], { tools }, { limits: { toolResultBytes: 201 } });
    const [{ output }] = (await server.stream()).of("tool.result");
    expect(output).toMatch(/^😀+\n\[truncated: cut to 201 bytes\]$/u);
    expect(Buffer.byteLength(output)).toBeLessThanOrEqual(201);
    expect(server.model.requests[1].messages.at(-1).output).toBe(output);
  });

  test("may emit while they run, and not afterwards", async () => {
    let emit;
    const act = spyTool(async (_, ctx) => {
      const data = { done: 1 };
      emit = ctx.emit;
      ctx.emit("progress", data);
      data.done = 2;
      await ctx.emit("progress", data);
    });
    const script = (_, call) => (call === 0 ? calling("act") : emit("late").then(() => "ok"));
    const { frames } = await (await serveScript(script, { tools: { act } })).stream();
    expect(frames.filter(({ type }) => /custom|tool.result/.test(type))).toMatchObject([
      { type: "custom", name: "progress", data: { done: 1 } },
      { type: "custom", name: "progress", data: { done: 2 } },
      { type: "tool.result", output: null },
    ]);
  });

  test("cannot queue events without bound", async () => {
    const act = spyTool((_, ctx) => {
      for (;;) ctx.emit("spam");
    });
    const server = await serveScript(
      [calling("act"), "ok"],
      { tools: { act } },
      { limits: { stepOutputBytes: 10_000 } },
    );
    expect((await server.stream()).of("tool.result")[0].output).toContain("await it");
  });

  test.each([
    [{ toolDeltas: true }, ['{"a"', ":1}"]],
    [{}, []],
    [{ toolDeltas: true, hooks: [{ name: "filter", onText: () => {} }] }, []],
  ])("stream their arguments only with toolDeltas and no text filter: %#", async (agent, expected) => {
    const script = [{ calls: [{ name: "act", arguments: ['{"a"', ":1}"] }] }, "ok"];
    const { of } = await (await serveScript(script, { tools: { act: spyTool() }, ...agent })).stream();
    expect(of("tool.delta").map(({ text }) => text)).toEqual(expected);
  });
});

describe("cancelling", () => {
  test("does not wait for a backlog of events", async () => {
    const act = spyTool((_, ctx) => Promise.all([1, 2, 3].map((n) => ctx.emit("n", n))));
    const onEvent = vi.fn(() => new Promise(() => {}));
    const server = await serveScript([calling("act")], {
      tools: { act },
      hooks: [{ name: "stuck", events: ["custom"], onEvent }],
    });
    const { id } = (await server.run({ background: true })).body;
    await expect.poll(() => onEvent.mock.calls.length, PATIENT).toBe(1);
    expect((await server.post(`/v1/runs/${id}/cancel`)).body.status).toBe("cancelled");
    expect(onEvent).toHaveBeenCalledOnce();
  });

  test("tells the tool, lets afterTool and onError see the call, and ends the stream", async () => {
    const started = Promise.withResolvers<void>();
    const act = spyTool(async (_, ctx) => {
      started.resolve();
      await aborted(ctx.signal);
      ctx.attach("cleaned", true);
    });
    const order = [];
    const hook = {
      name: "audit",
      afterTool: (_, result) => void order.push(result),
      onError: ({ source }) => order.push(source),
    };
    const server = await serveScript([calling("act")], { tools: { act }, hooks: [hook] });
    const stream = await server.open();
    await started.promise;
    const { body } = await server.post(`/v1/runs/${stream.runId}/cancel`);
    expect(body).toMatchObject({ status: "cancelled", stopReason: "cancelled" });
    expect(order).toMatchObject([{ status: "error", metadata: { cleaned: true } }, "tool"]);
    expect((await stream.rest()).frames.slice(-2)).toMatchObject([
      { type: "run.cancelled" },
      { type: "done", status: "cancelled" },
    ]);
    expect((await server.post(`/v1/runs/${stream.runId}/cancel`)).body).toEqual(body);
  });

  test.each(["/v1/runs/stream", "/v1/runs"])("happens when the client of %s leaves", async (path) => {
    const { model, stalled } = stallingModel();
    const server = await serve({ agents: { main: { model } } });
    const leaving = new AbortController();
    server.request("POST", path, { input: "hi" }, {}, leaving.signal).catch(() => {});
    const signal = await stalled;
    leaving.abort();
    await aborted(signal);
    await expect
      .poll(async () => (await server.get("/v1/runs")).data, PATIENT)
      .toMatchObject([{ status: "cancelled", output: "Hel" }]);
  });
});

test.each(["(?i)^AA$", "^(?P<x>a)a$", "^(a)\\1$", "^(?P<x>a)(?P=x)$", "^a++$"])(
  "a caller's tool may have the pattern %s, which the model is shown",
  async (pattern) => {
    const parameters = { type: "object", properties: { v: { type: "string", pattern } } };
    const script = [1, "aa"].map((v) => ({ calls: [{ name: "own", input: { v } }] }));
    const { run, model } = await serveScript(script, { accepts: ["tools"] });
    const { body } = await run({ tools: [{ name: "own", parameters }] });
    expect(body.toolRequests).toMatchObject([{ input: { v: "aa" } }]);
    expect(model.requests[0]!.tools[0]!.parameters).toEqual(parameters);
  },
);
