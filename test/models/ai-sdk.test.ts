import { createAnthropic } from "ai-sdk-anthropic4";
import { createGoogleGenerativeAI } from "ai-sdk-google4";
import { createOpenAICompatible } from "ai-sdk-openai-compatible3";
import { createOpenAI } from "ai-sdk-openai4";
import { describe, expect, test, vi } from "vitest";
import { type AiSdkModel, fromAiSdk } from "../../src/models/ai-sdk.ts";
import { ModelError } from "../../src/models/model.ts";
import { type Script, type Step, USAGE } from "../support/upstream.ts";
import { AWKWARD_HISTORY, anthropicMessage, block, collect, NO_WAITS, request, serve, TOOL } from "./support.ts";

const compatible = (baseURL: string) => createOpenAICompatible({ baseURL, name: "mock" })("m");
const claude = (baseURL: string) => createAnthropic({ baseURL, apiKey: "k" })("claude-sonnet-4-5");
const gemini = (baseURL: string) => createGoogleGenerativeAI({ baseURL, apiKey: "k" })("gemini-3-pro");
const responses = (baseURL: string) => createOpenAI({ baseURL, apiKey: "k" }).responses("gpt-5");

async function setUp(provider: (baseURL: string) => AiSdkModel, script: Script) {
  const upstream = await serve(script);
  return { ...upstream, model: fromAiSdk(provider(upstream.baseUrl)) };
}

/** Runs a turn that calls the tool, then gives the request that carries its result. */
async function roundTrip(provider: (baseURL: string) => AiSdkModel, frames: object[], providerOptions = {}) {
  const { model, requests } = await setUp(provider, [[{ frames }, { end: true }]]);
  const fields = { tools: [TOOL], settings: { providerOptions } };
  const first = await collect(model, fields);
  expect(first).toMatchObject({ error: undefined, calls: [["t", '{"n":1}']], finish: { reason: "tool_calls" } });
  const state = JSON.parse(JSON.stringify(first.finish?.state));
  await collect(model, {
    ...fields,
    messages: [
      { role: "user", content: "hi" },
      { role: "assistant", content: first.text, toolCalls: [{ callId: "c1", name: "t", input: { n: 1 } }], state },
      { role: "tool", callId: "c1", name: "t", status: "ok", output: "done" },
    ],
  });
  return requests[1]!.body;
}

const candidate = (part: object, finishReason?: string) => ({
  candidates: [{ content: { role: "model", parts: [part] }, finishReason }],
});

describe("provider metadata goes back", () => {
  test("Anthropic's thinking", async () => {
    const blocks = [
      block.thinking("hm", "sig"),
      block.redacted("opaque"),
      block.text("So."),
      block.call("t", '{"n":1}'),
    ];
    const { messages } = await roundTrip(claude, anthropicMessage("tool_use", ...blocks));
    expect(messages[1].content).toMatchObject([
      { type: "thinking", thinking: "hm", signature: "sig" },
      { type: "redacted_thinking", data: "opaque" },
      { type: "text", text: "So." },
      { type: "tool_use", id: messages[2].content[0].tool_use_id, input: { n: 1 } },
    ]);
  });

  test("Gemini's thought signature", async () => {
    const part = { functionCall: { name: "t", args: { n: 1 } }, thoughtSignature: "sig" };
    expect((await roundTrip(gemini, [candidate(part, "STOP")])).contents[1].parts).toMatchObject([part]);
  });

  test("OpenAI's encrypted reasoning", async () => {
    const reasoning = { type: "reasoning", id: "rs_1", encrypted_content: "sealed" };
    const call = {
      type: "function_call",
      id: "fc_1",
      call_id: "call_1",
      name: "t",
      arguments: '{"n":1}',
      status: "completed",
    };
    const frames = [
      { type: "response.created", response: { id: "resp_1", created_at: 1, model: "gpt-5" } },
      { type: "response.output_item.added", output_index: 0, item: { ...reasoning, encrypted_content: null } },
      { type: "response.output_item.done", output_index: 0, item: reasoning },
      { type: "response.output_item.added", output_index: 1, item: { ...call, arguments: "" } },
      { type: "response.function_call_arguments.delta", item_id: "fc_1", output_index: 1, delta: '{"n"' },
      { type: "response.output_item.done", output_index: 1, item: call },
      { type: "response.completed", response: { usage: { input_tokens: 1, output_tokens: 2 } } },
    ];
    const { input } = await roundTrip(responses, frames, { openai: { store: false } });
    expect(input.slice(1)).toMatchObject([
      { type: "reasoning", encrypted_content: "sealed" },
      { type: "function_call", call_id: "call_1" },
      { type: "function_call_output", call_id: "call_1", output: "done" },
    ]);
  });
});

test("settings, tools and an awkward history reach the provider, and its answer comes back", async () => {
  const { model, requests } = await setUp(compatible, [[{ reasoning: "hm" }, "a", "b"]]);
  const result = await collect(model, {
    instructions: "Be brief.",
    messages: AWKWARD_HISTORY,
    tools: [TOOL],
    settings: { seed: 4 },
  });
  expect(result).toMatchObject({ text: "ab", reasoning: "hm", finish: { reason: "stop", usage: USAGE } });
  expect(requests[0]!.body).toMatchObject({ seed: 4, tools: [{ function: TOOL }] });
  expect(requests[0]!.body.messages).toContainEqual({ role: "system", content: "Be brief." });
  expect(requests[0]!.body.messages).toContainEqual({ role: "tool", tool_call_id: "c1", content: "Denied: no" });
});

test.each<[string, typeof compatible, Step[]]>([
  ["chat, ending early", compatible, ["a", { call: "t", input: "{" }, { end: true }]],
  ["chat, cut", compatible, ["a", { cut: true }]],
  ["chat, with an error", compatible, ["a", { frames: [{ error: { message: "boom" } }] }]],
  ["chat, with a broken frame", compatible, ["a", { frames: ['{"half'] }]],
  [
    "Anthropic, ending early",
    claude,
    [{ frames: anthropicMessage("end_turn", block.text("a")).slice(0, -2) }, { end: true }],
  ],
  ["Gemini, ending early", gemini, [{ frames: [candidate({ text: "a" })] }, { end: true }]],
])("%s is a failure", async (_, provider, steps) => {
  const { model, requests } = await setUp(provider, [steps]);
  const { text, finish, error } = await collect(model);
  expect([text, finish, error, requests.length]).toEqual(["a", undefined, expect.any(ModelError), 1]);
  expect(error?.message).not.toContain("half");
});

test("the retry rule is the same", async () => {
  const headers = { "retry-after": "0" };
  const { model, requests, close } = await setUp(compatible, [
    { status: 429, headers },
    { status: 408, headers },
    ["ok"],
    { status: 404 },
  ]);
  expect((await collect(model)).text).toBe("ok");
  expect((await collect(model)).error?.message).toBe("the provider answered 404: status 404");
  expect(requests).toHaveLength(4);
  await close();
  expect((await collect(model, NO_WAITS)).error?.summary).toBe("the connection to the provider failed");
});

test.each(["return", "abort"])("%s closes the provider's connection", async (how) => {
  const { model, stats } = await setUp(compatible, [["a", { stall: Infinity }]]);
  const control = new AbortController();
  const batches = model.stream(request({ signal: control.signal }))[Symbol.asyncIterator]();
  await batches.next();
  if (how === "return") await batches.return?.();
  else await Promise.all([expect(batches.next()).rejects.toThrow("enough"), control.abort(new Error("enough"))]);
  await vi.waitFor(() => expect(stats.aborted).toBe(1), 20_000);
});

test("a model of specification v2 works, and tools that the provider ran are not calls", async () => {
  const parts = [
    { type: "tool-call", toolCallId: "1", toolName: "search", input: "{}", providerExecuted: true },
    { type: "tool-call", toolCallId: "2", toolName: "t", input: "{}" },
    { type: "finish", finishReason: "tool-calls", usage: { inputTokens: 3, outputTokens: Number.NaN } },
  ];
  const stream = new ReadableStream({ pull: (out) => out.enqueue(parts.shift()) });
  const model = fromAiSdk({ specificationVersion: "v2", modelId: "m", doStream: async () => ({ stream }) });
  expect(await collect(model)).toMatchObject({
    calls: [["t", "{}"]],
    finish: { usage: { inputTokens: 3, outputTokens: 0 } },
  });
});

test("a name in place of a model stops startup", () => {
  expect(() => fromAiSdk("openai/gpt-5" as never)).toThrow("expected a language model");
});
