import { SpanStatusCode } from "@opentelemetry/api";
import { BasicTracerProvider, type ReadableSpan } from "@opentelemetry/sdk-trace-base";
import { agentTool, type Hook, type Model, redact, tool } from "hookline";
import { type OtelHookOptions, otelHook } from "hookline/otel";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { scratch, serveScript } from "../support/app.ts";
import { cutOnce, restartable } from "../support/restart.ts";
import { PATIENT } from "../support/tools.ts";

const [TRACE, PARENT] = ["ab".repeat(16), "cd".repeat(8)];
const traceparent = `00-${TRACE}-${PARENT}-01`;

function tracing(options?: OtelHookOptions) {
  const started: unknown[] = [];
  const spans: ReadableSpan[] = [];
  const processor = { onStart: (span) => started.push(span), onEnd: (span) => spans.push(span) };
  const tracer = new BasicTracerProvider({ spanProcessors: [processor as never] }).getTracer("test");
  const find = (name: string) => spans.find((span) => span.name === name)!;
  const written = () => JSON.stringify(spans.map(({ attributes, status, events }) => [attributes, status, events]));
  return { hook: otelHook({ tracer, ...options }), started, spans, find, written };
}

const tools = { look: tool({ description: "", input: z.looseObject({}), run: () => "found secret" }) };
const LOOK = { calls: [{ name: "look", input: { for: "a secret" } }], usage: { inputTokens: 5, outputTokens: 2 } };
const SCRIPT = [LOOK, ["the sec", "ret is out"]];
const ASK = { input: "any secret?" };

describe("otelHook", () => {
  test("marks a model call that a restart cut", async () => {
    const { hook, spans } = tracing();
    const { model, cut } = cutOnce([LOOK]);
    const server = await restartable({ model, tools, hooks: [hook] });
    await server.run({ background: true });
    await cut;
    await server.restart();
    await expect.poll(() => spans.at(-1)?.attributes["hookline.run.resumes"], PATIENT).toBe(1);
    const calls = spans.filter(({ name }) => name.startsWith("chat")).map(({ attributes }) => attributes);
    expect(calls.map((call) => [call["hookline.step"], call["error.type"]])).toEqual([
      [1, undefined],
      [2, "interrupted"],
      [2, undefined],
    ]);
  });

  test.each(["/v1/runs", "/v1/runs/stream"])("traces %s under the caller's span, with no content", async (path) => {
    const { hook, spans, find, written } = tracing();
    const server = await serveScript(SCRIPT, { tools }, { hooks: [hook] });
    await (await server.request("POST", path, ASK, { traceparent, tracestate: "a=1" })).text();
    await expect.poll(() => spans.length).toBe(4);

    const run = find("invoke_agent main");
    expect(run.parentSpanContext?.spanId).toBe(PARENT);
    expect(run.spanContext().traceState?.get("a")).toBe("1");
    expect(run.attributes).toMatchObject({ "gen_ai.usage.input_tokens": 6, "hookline.run.status": "completed" });
    const children = spans.filter((span) => span.parentSpanContext?.spanId === run.spanContext().spanId);
    expect(children.map(({ name }) => name)).toEqual(["chat scripted", "chat scripted", "execute_tool look"]);
    expect(children[0]!.attributes).toMatchObject({
      "gen_ai.operation.name": "chat",
      "gen_ai.usage.output_tokens": 2,
      "gen_ai.response.finish_reasons": ["tool_calls"],
    });
    expect(new Set(spans.map((span) => span.spanContext().traceId))).toEqual(new Set([TRACE]));
    expect(written()).not.toMatch(/secret|found/);
  });

  test("content is as published, even by hooks that come later", async () => {
    const { hook, find, written } = tracing({ content: true });
    const hide: Hook = {
      name: "hide",
      events: ["tool.result"],
      eventModes: ["blocking"],
      onEvent: (event) => ({ ...event, hidden: true }),
    };
    const server = await serveScript(SCRIPT, { tools }, { hooks: [hook, redact({ values: ["secret"] }), hide] });
    await server.run(ASK);
    expect(find("invoke_agent main").attributes).toMatchObject({
      "gen_ai.input.messages": expect.stringContaining("any [REDACTED]?"),
      "gen_ai.output.messages": expect.stringContaining("the [REDACTED] is out"),
    });
    expect(find("execute_tool look").attributes["gen_ai.tool.call.arguments"]).toBe('{"for":"a [REDACTED]"}');
    expect(written()).not.toMatch(/secret|found/);
  });

  test("a pause leaves no span open, and the trace is finished after a restart", async () => {
    const file = `${scratch()}/runs.db`;
    const ask: Hook = { name: "ask", beforeTool: () => ({ ask: "sure?" }) };
    const [before, after] = [tracing(), tracing()];
    const first = await serveScript([LOOK], { tools }, { hooks: [before.hook, ask], store: sqliteStore(file) });
    const run = (await first.run(ASK, { traceparent })).body;
    await first.close();
    expect([run.status, before.started]).toEqual(["paused", []]);

    const second = await serveScript(["done"], { tools }, { hooks: [after.hook, ask], store: sqliteStore(file) });
    await second.decide(run.id, run.approvals[0].approvalId);
    expect(after.spans.map((span) => span.spanContext().traceId)).toEqual(Array(4).fill(TRACE));
    expect(after.started).toHaveLength(4);
  });

  test("a sub-agent is a child of its caller", async () => {
    const { hook, find } = tracing();
    const agents = { helper: { model: scriptedModel(["helped"]), internal: true } };
    const script = [{ calls: [{ name: "help", input: { input: "please" } }] }, "done"];
    const help = agentTool({ agent: "helper", description: "" });
    await (await serveScript(script, { tools: { help } }, { hooks: [hook], agents })).run(ASK);
    expect(find("invoke_agent helper").parentSpanContext?.spanId).toBe(find("invoke_agent main").spanContext().spanId);
  });

  test("each step names the model and provider that answered it, with cached and reasoning tokens", async () => {
    const { hook, find } = tracing();
    const usage = { inputTokens: 9, outputTokens: 7, cachedInputTokens: 4, reasoningTokens: 3, cost: 0.25 };
    const scripted = scriptedModel([{ ...LOOK, usage }, "done"]);
    const turns = [
      { name: "first", provider: "openai" },
      { name: "second", provider: "anthropic" },
    ];
    const model: Model = {
      name: "either",
      stream(request) {
        request.monitor?.using(turns.shift()!);
        return scripted.stream(request);
      },
    };
    await (await serveScript([], {}, { hooks: [hook], agents: { main: { model, tools } } })).run(ASK);
    const counts = {
      "gen_ai.usage.cache_read.input_tokens": 4,
      "gen_ai.usage.reasoning.output_tokens": 3,
      "hookline.usage.cost": 0.25,
    };
    expect(find("chat first").attributes).toMatchObject({ "gen_ai.provider.name": "openai", ...counts });
    expect(find("chat second").attributes["gen_ai.provider.name"]).toBe("anthropic");
    expect(Object.keys(find("chat second").attributes).filter((key) => key in counts)).toEqual([]);
    expect(find("invoke_agent main").attributes).toMatchObject({ "gen_ai.provider.name": "anthropic", ...counts });
  });

  test("failures are marked, without their messages", async () => {
    const { hook, spans, written } = tracing({ content: true });
    const server = await serveScript([{ calls: [{ name: "nope" }] }, { error: "private" }], {}, { hooks: [hook] });
    await server.run(ASK, { traceparent: "00-nonsense" });
    const failed = spans.filter(({ status }) => status.code === SpanStatusCode.ERROR);
    expect(failed.map(({ name, attributes }) => [name, attributes["error.type"]])).toEqual([
      ["chat scripted", "model_error"],
      ["execute_tool unknown", "tool_error"],
      ["invoke_agent main", "model_error"],
    ]);
    expect(written()).not.toContain("private");
  });

  test("a tracer that throws is logged, and the run completes", async () => {
    const startSpan = () => {
      throw new Error("broken");
    };
    const server = await serveScript(SCRIPT, { tools }, { hooks: [otelHook({ tracer: { startSpan } as never })] });
    expect((await server.run(ASK)).body.status).toBe("completed");
    expect(server.logs).toContainEqual(expect.objectContaining({ hook: "otel" }));
  });
});
