import { onTestFinished } from "vitest";
import type { Model, ModelError, ModelEvent, ModelRequest } from "../../src/models/model.ts";
import { type Script, startUpstream, type Upstream } from "../support/upstream.ts";

export async function serve(script: Script): Promise<Upstream> {
  const upstream = await startUpstream(script);
  onTestFinished(upstream.close);
  return upstream;
}

export function request(fields: Partial<ModelRequest> = {}): ModelRequest {
  const messages = [{ role: "user" as const, content: "hi" }];
  const signal = new AbortController().signal;
  return { instructions: "", messages, tools: [], settings: {}, signal, maxFrameBytes: 1 << 24, ...fields };
}

/** For a call that is to be retried with no wait between tries. */
export const NO_WAITS: Partial<ModelRequest> = {
  monitor: { idleMs: 1, alive() {}, using() {}, warn() {}, excuse: async () => undefined as never },
};

/** Makes one call, and folds its events. */
export async function collect(model: Model, fields?: Partial<ModelRequest>) {
  const events: ModelEvent[] = [];
  let error: ModelError | undefined;
  try {
    for await (const batch of model.stream(request(fields))) events.push(...batch);
  } catch (thrown) {
    error = thrown as ModelError;
  }
  const join = (type: string, index?: number) =>
    events
      .map((event) =>
        event.type === type && "text" in event && (event as { index?: number }).index === index ? event.text : "",
      )
      .join("");
  const calls = events.filter((event) => event.type === "call").map(({ name }, i) => [name, join("arguments", i)]);
  const finish = events.find((event) => event.type === "finish");
  return { events, text: join("text"), reasoning: join("reasoning"), calls, finish, error };
}

/** Reads of these sizes, in rotation. */
export function cutBytes(content: string | Uint8Array, sizes: number[]): Uint8Array[] {
  const bytes = typeof content === "string" ? new TextEncoder().encode(content) : content;
  const reads: Uint8Array[] = [];
  for (let at = 0; at < bytes.length; at += reads.at(-1)!.length) {
    reads.push(bytes.subarray(at, at + sizes[reads.length % sizes.length]!));
  }
  return reads;
}

/** A `fetch` that answers with exactly these reads, which a socket cannot promise. */
export function replay(reads: Uint8Array[]): () => Promise<Response> {
  return async () => {
    let next = 0;
    const body = new ReadableStream({
      pull: (out) => (next < reads.length ? out.enqueue(reads[next++]) : out.close()),
    });
    return new Response(body, { headers: { "content-type": "text/event-stream" } });
  };
}

/** The frames of an Anthropic message. Each block is its start, then its deltas. */
export function anthropicMessage(stopReason: string, ...blocks: object[][]): object[] {
  const usage = { input_tokens: 5, cache_read_input_tokens: 20, cache_creation_input_tokens: 100, output_tokens: 1 };
  return [
    { type: "message_start", message: { id: "msg_1", model: "claude", role: "assistant", content: [], usage } },
    ...blocks.flatMap(([start, ...deltas], index) => [
      { type: "content_block_start", index, content_block: start },
      ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
      { type: "content_block_stop", index },
    ]),
    { type: "message_delta", delta: { stop_reason: stopReason }, usage: { output_tokens: 9 } },
    { type: "message_stop" },
  ];
}

export const block = {
  text: (text: string) => [
    { type: "text", text: "" },
    { type: "text_delta", text },
  ],
  thinking: (thinking: string, signature: string) => [
    { type: "thinking", thinking: "" },
    { type: "thinking_delta", thinking },
    { type: "signature_delta", signature },
  ],
  redacted: (data: string) => [{ type: "redacted_thinking", data }],
  call: (name: string, json: string) => [
    { type: "tool_use", id: `toolu_${name}`, name, input: {} },
    { type: "input_json_delta", partial_json: json },
  ],
};

/** The frames of a Responses stream. Each item is its final form, then its deltas. */
export function responsesMessage(...items: object[][]): object[] {
  const usage = { input_tokens: 12, output_tokens: 7, input_tokens_details: { cached_tokens: 4 } };
  return [
    { type: "response.created", response: { id: "resp_1", created_at: 1, model: "gpt" } },
    ...items.flatMap(([whole, ...deltas], output_index) => {
      const item = { id: `item_${output_index}`, ...whole };
      return [
        { type: "response.output_item.added", output_index, item },
        ...deltas.map((delta) => ({ ...delta, output_index, item_id: item.id })),
        { type: "response.output_item.done", output_index, item: { ...item, status: "completed" } },
      ];
    }),
    { type: "response.completed", response: { status: "completed", usage } },
  ];
}

export const item = {
  text: (text: string, phase?: string) => [
    { type: "message", role: "assistant", content: [{ type: "output_text", text }], phase },
    { type: "response.output_text.delta", delta: text },
  ],
  reasoning: (text: string, encrypted_content?: string) => [
    { type: "reasoning", summary: [{ type: "summary_text", text }], encrypted_content },
    { type: "response.reasoning_summary_text.delta", summary_index: 0, delta: text },
  ],
  call: (name: string, json: string) => [
    { type: "function_call", call_id: `call_${name}`, name, arguments: json },
    { type: "response.function_call_arguments.delta", delta: json },
  ],
};

/** A history with everything that a provider might refuse. */
export const AWKWARD_HISTORY: ModelRequest["messages"] = [
  { role: "assistant", content: "Welcome" },
  { role: "user", content: "a" },
  { role: "assistant", content: "" },
  { role: "user", content: "" },
  {
    role: "assistant",
    content: "",
    toolCalls: [
      { callId: "c1", name: "t", input: '{"cut' },
      { callId: "c2", name: "t", input: { n: 1 } },
    ],
  },
  { role: "tool", callId: "c1", name: "t", status: "denied", output: "no" },
  { role: "tool", callId: "c2", name: "t", status: "ok", output: { n: 2 } },
  { role: "user", content: "b" },
];

export const TOOL = { name: "t", description: "A tool", parameters: { type: "object", properties: {} } };
