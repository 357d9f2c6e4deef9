import { type Hook, tool } from "hookline";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { serve, serveScript } from "../support/app.ts";

const clock = tool({ description: "The time", input: z.object({}), run: () => "noon" });

describe("a stream run", () => {
  test("sends its events in order, with rising ids, and one terminal frame", async () => {
    const script = [
      { reasoning: ["Hm", "m."], text: "Checking.", calls: [{ name: "clock" }] },
      ["It is ", "", "noon."],
    ];
    const server = await serveScript(script, { tools: { clock } });
    const { frames, ids, response, runId, threadId } = await server.stream();

    const usage = { inputTokens: 1, outputTokens: 1 };
    const callId = expect.stringMatching(/^[A-Za-z0-9]{9}$/);
    expect(frames).toEqual([
      { type: "run.start", runId, threadId, agent: "main", model: "scripted" },
      { type: "step.start", step: 1 },
      { type: "context.info", step: 1, messages: 1, estimatedTokens: expect.any(Number) },
      { type: "reasoning.delta", id: "b1", text: "Hm" },
      { type: "reasoning.delta", id: "b1", text: "m." },
      { type: "text.delta", id: "b2", text: "Checking." },
      { type: "tool.start", callId, name: "clock" },
      { type: "tool.call", callId, name: "clock", input: {} },
      { type: "tool.result", callId, name: "clock", status: "ok", output: "noon" },
      { type: "step.end", step: 1, finishReason: "tool_calls", usage },
      { type: "step.start", step: 2 },
      { type: "context.info", step: 2, messages: 3, estimatedTokens: expect.any(Number) },
      { type: "text.delta", id: "b3", text: "It is " },
      { type: "text.delta", id: "b3", text: "noon." },
      { type: "step.end", step: 2, finishReason: "stop", usage },
      { type: "output.ready", output: "It is noon." },
      {
        type: "run.complete",
        runId,
        status: "completed",
        stopReason: "end",
        output: "It is noon.",
        usage: { inputTokens: 2, outputTokens: 2 },
      },
      { type: "done", runId, status: "completed" },
    ]);
    expect(ids).toEqual(frames.map((_, i) => i + 1));
    expect(Object.fromEntries(response.headers)).toMatchObject({
      "content-type": "text/event-stream",
      "cache-control": "no-cache, no-transform",
      "x-accel-buffering": "no",
    });

    const run = await server.get(`/v1/runs/${runId}`);
    expect(run).toMatchObject({
      status: "completed",
      mode: "stream",
      output: "It is noon.",
      error: null,
      approvals: [],
    });
    expect(run.items).toMatchObject([
      { type: "message", role: "user", text: "hi" },
      { type: "reasoning", text: "Hmm." },
      { type: "message", role: "assistant", text: "Checking." },
      { type: "tool_call", name: "clock", input: {} },
      { type: "tool_result", name: "clock", status: "ok", output: "noon" },
      { type: "message", role: "assistant", text: "It is noon." },
    ]);
  });

  test("is the same with no hook as with hooks that change nothing", async () => {
    const shape = async (hooks: Hook[]) => {
      const server = await serveScript([{ text: ["a", "b"], calls: [{ name: "clock" }] }, "c"], {
        tools: { clock },
        hooks,
      });
      return (await server.stream()).raw.replace(/"(runId|threadId|callId)":"\w+"/g, "$1");
    };
    const idle: Hook[] = [
      { name: "same", onEvent: (event) => event },
      { name: "nothing", onEvent: async () => {} },
      { name: "filter", onText: () => ({ push: (text) => text, flush: () => "" }) },
    ];
    const bare = await shape([]);
    expect(bare).toContain("tool.result");
    expect(await shape(idle)).toBe(bare);
  });

  test("sends what has passed while a later hook is still thinking", async () => {
    const gate = Promise.withResolvers<void>();
    const hooks: Hook[] = [{ name: "slow", events: ["step.end"], onEvent: () => gate.promise }];
    const stream = await (await serveScript(["early"], { hooks })).open();
    expect(await stream.until("text.delta")).toMatchObject({ text: "early" });
    gate.resolve();
    expect((await stream.rest()).terminal.status).toBe("completed");
  });

  test.each([
    ["length", "max_tokens"],
    ["content_filter", "content_filter"],
  ])("that the provider cut for %s runs none of its calls", async (finishReason, stopReason) => {
    const run = vi.fn();
    const tools = { act: tool({ description: "", input: z.object({}), run }) };
    const server = await serveScript([{ text: "so", calls: [{ name: "act", arguments: [] }], finishReason }], {
      tools,
    });
    const { of } = await server.stream();
    expect(of("run.complete")).toMatchObject([{ status: "completed", stopReason, output: "so" }]);
    expect(run).not.toHaveBeenCalled();
  });
});

describe("a failing model", () => {
  test("gives run.error with the provider's words, and a terminal frame without them", async () => {
    const server = await serveScript([{ text: "Half", error: "quota gone" }]);
    const { frames, terminal, runId } = await server.stream();
    expect(frames.at(-2)).toEqual({
      type: "run.error",
      code: "model_error",
      message: expect.stringContaining("quota gone"),
    });
    expect(terminal).toMatchObject({ type: "error", code: "model_error", label: "model error" });
    expect(terminal.message).not.toContain("quota");
    expect(JSON.stringify(server.logs)).not.toContain("quota");
    expect(await server.get(`/v1/runs/${runId}`)).toMatchObject({
      status: "failed",
      stopReason: "error",
      output: "Half",
    });
  });

  test("answers a blocking run with 502, the error and the run", async () => {
    const { status, body } = await (await serveScript([{ error: "quota gone" }])).run();
    expect(status).toBe(502);
    expect(body).toMatchObject({ error: { code: "model_error" }, run: { status: "failed" } });
    expect(body.error.message).toContain("quota gone");
  });

  test.each([
    ["ends without a finish", async function* () {}, {}, "without a finish"],
    [
      "stays silent, and ignores its signal",
      () => ({ [Symbol.asyncIterator]: () => ({ next: () => new Promise(() => {}) }) }),
      { modelIdleMs: 50 },
      "modelIdleMs",
    ],
    [
      "never stops",
      async function* () {
        for (;;) yield [{ type: "text", text: "é".repeat(100) }];
      },
      { stepOutputBytes: 1000 },
      "stepOutputBytes",
    ],
  ])("that %s is a model error", async (_, stream, limits, why) => {
    const server = await serve({ agents: { main: { model: { name: "odd", stream } } }, limits });
    const { terminal, text } = await server.stream();
    expect(terminal).toMatchObject({ code: "model_error", message: expect.stringContaining(why) });
    expect(text.length).toBeLessThanOrEqual(500);
  });
});
