// OpenAI's chat completions, as the provider speaks them.

import { type Cut, type Json, mixedId, openaiError, type Wire } from "./wire.ts";

/** The fields of a message that come in pieces, in their order. */
const TEXTS = ["reasoning_content", "reasoning", "content", "refusal"];

export function toolCall(name: string, input: object, fields: object = {}): Json {
  const call = { name, arguments: JSON.stringify(input) };
  return { id: mixedId("call_", call), type: "function", function: call, ...fields };
}

/** A ChatCompletion whose message has the fields of `said`. */
export function completion(said: Json, { finish_reason, ...fields }: Json = {}): Json {
  const message = { role: "assistant", content: null, refusal: null, ...said };
  finish_reason ??= said.tool_calls?.length ? "tool_calls" : "stop";
  return {
    id: mixedId("chatcmpl-", said),
    object: "chat.completion",
    created: 1_790_000_000,
    choices: [{ index: 0, message, logprobs: null, finish_reason }],
    usage: {
      prompt_tokens: 2360,
      completion_tokens: 70,
      total_tokens: 2430,
      prompt_tokens_details: { cached_tokens: 2048 },
      completion_tokens_details: { reasoning_tokens: 64 },
    },
    ...fields,
  };
}

function* deltas({ role, tool_calls: calls, ...message }: Json, cut: Cut): Iterable<Json> {
  yield { role, content: typeof message.content === "string" ? "" : null, refusal: null };
  for (const name of TEXTS) for (const piece of cut(message[name] ?? "")) yield { [name]: piece };
  for (const [index, call] of (calls ?? []).entries()) {
    const [kind, field] = call.type === "custom" ? ["custom", "input"] : ["function", "arguments"];
    yield { tool_calls: [{ index, ...call, [kind]: { ...call[kind], [field]: "" } }] };
    for (const piece of cut(call[kind][field])) yield { tool_calls: [{ index, [kind]: { [field]: piece } }] };
  }
  for (const [name, value] of Object.entries(message)) if (!TEXTS.includes(name)) yield { [name]: value };
}

function* stream({ choices, usage, ...whole }: Json, cut: Cut, body: Json): Iterable<Json> {
  const counted = body.stream_options?.include_usage;
  const head = { ...whole, object: "chat.completion.chunk", ...(counted && { usage: null }) };
  for (const { index, message, ...ending } of choices) {
    for (const delta of deltas(message, cut)) {
      yield { ...head, choices: [{ index, delta, logprobs: null, finish_reason: null }] };
    }
    yield { ...head, choices: [{ index, delta: {}, ...ending }] };
  }
  if (counted) yield { ...head, choices: [], usage };
  yield "[DONE]";
}

export const chat: Wire = {
  stream,
  error: openaiError,
  *faults(body) {
    for (const name of ["model", "messages"]) if (!body[name]) yield `Missing required parameter: '${name}'.`;
    if (body.stream_options && !body.stream) yield "'stream_options' is only allowed when 'stream' is enabled.";
    const open = new Set<string>();
    const unanswered = () => `The following tool_call_ids did not have response messages: ${[...open]}`;
    for (const [index, { role, tool_call_id, tool_calls }] of body.messages.entries()) {
      if (role !== "tool" && open.size) yield unanswered();
      if (role === "tool" && !open.delete(tool_call_id)) yield `messages[${index}]: no call has id '${tool_call_id}'.`;
      if (tool_calls?.length === 0) yield `messages[${index}].tool_calls: empty array.`;
      for (const { id } of tool_calls ?? []) {
        if (id.length > 40) yield `messages[${index}].tool_calls: expected an id with maximum length 40.`;
        open.add(id);
      }
    }
    if (open.size) yield unanswered();
  },
};
