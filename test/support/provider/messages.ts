// Anthropic's Messages, as the provider speaks it.

import { noise } from "../secrets.ts";
import { type Cut, type Json, mixedId, type Wire } from "./wire.ts";

const ERROR_TYPES: Record<number, string> = {
  400: "invalid_request_error",
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  529: "overloaded_error",
};

const sign = (text: string) => `Eq${noise(160, `signed ${text}`)}==`;

/** A block whose signature covers its text. Any mock takes it back; any other signature, only the mock that gave it. */
export function thinking(text: string): Json {
  return { type: "thinking", thinking: text, signature: sign(text) };
}

export function toolUse(name: string, input: object, fields: object = {}): Json {
  return { type: "tool_use", id: mixedId("toolu_", [name, input]), name, input, ...fields };
}

/** A Message with these blocks. */
export function message(content: Json[], fields: object = {}): Json {
  return {
    id: mixedId("msg_", content),
    type: "message",
    role: "assistant",
    content,
    stop_reason: content.some((block) => block.type === "tool_use") ? "tool_use" : "end_turn",
    stop_sequence: null,
    usage: {
      input_tokens: 12,
      cache_creation_input_tokens: 300,
      cache_read_input_tokens: 2048,
      cache_creation: { ephemeral_5m_input_tokens: 300, ephemeral_1h_input_tokens: 0 },
      output_tokens: 70,
      service_tier: "standard",
    },
    ...fields,
  };
}

/** How a block starts, and its deltas. A hosted tool's result, like any kind that is not named here, comes whole. */
function split(block: Json, cut: Cut): [start: Json, deltas: Json[]] {
  if (block.type === "text") {
    const citations = (block.citations ?? []).map((citation: Json) => ({ type: "citations_delta", citation }));
    const texts = cut(block.text).map((text) => ({ type: "text_delta", text }));
    return [{ ...block, text: "", ...(block.citations && { citations: [] }) }, [...citations, ...texts]];
  }
  if (block.type === "thinking") {
    const texts = cut(block.thinking).map((thinking) => ({ type: "thinking_delta", thinking }));
    const signature = { type: "signature_delta", signature: block.signature };
    return [{ ...block, thinking: "", signature: "" }, [...texts, signature]];
  }
  if (block.type.endsWith("tool_use")) {
    const json = JSON.stringify(block.input);
    const pieces = ["", ...(json === "{}" ? [] : cut(json))];
    return [{ ...block, input: {} }, pieces.map((partial_json) => ({ type: "input_json_delta", partial_json }))];
  }
  if (block.type === "compaction") {
    return [{ ...block, content: null }, [{ ...block, type: "compaction_delta" }]];
  }
  return [block, []];
}

function* stream(whole: Json, cut: Cut): Iterable<Json> {
  const { content, stop_reason, stop_sequence, stop_details, container, context_management, usage, ...head } = whole;
  const { server_tool_use, ...early } = usage;
  const empty = { content: [], stop_reason: null, stop_sequence: null, usage: { ...early, output_tokens: 1 } };
  yield { type: "message_start", message: { ...head, ...empty } };
  for (const [index, block] of content.entries()) {
    const [start, deltas] = split(block, cut);
    yield { type: "content_block_start", index, content_block: start };
    yield { type: "ping" };
    for (const delta of deltas) yield { type: "content_block_delta", index, delta };
    yield { type: "content_block_stop", index };
  }
  const { cache_creation, service_tier, ...late } = usage;
  const delta = { stop_reason, stop_sequence, stop_details, container };
  yield { type: "message_delta", delta, usage: late, context_management };
  yield { type: "message_stop" };
}

const blocksOf = (content: Json): Json[] =>
  typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);

function* blockFaults(block: Json, given: Json[]): Iterable<string> {
  const wasGiven = (...keys: string[]) =>
    given.some((whole) => whole.content?.some((old: Json) => keys.every((key) => old[key] === block[key])));
  if (block.type === "text" && !block.text) yield "text content blocks must be non-empty";
  if (block.type === "tool_use" && !/^[\w-]+$/.test(block.id)) yield "`tool_use` id should match '^[a-zA-Z0-9_-]+$'";
  if (block.type === "redacted_thinking" && !wasGiven("data")) yield "Invalid `data` in `redacted_thinking` block";
  if (block.type === "thinking" && block.signature !== sign(block.thinking) && !wasGiven("thinking", "signature")) {
    yield "Invalid `signature` in `thinking` block";
  }
}

/** The provider joins neighbouring messages of one role before it pairs calls with results. */
function* pairingFaults(history: Json[]): Iterable<string> {
  const used = new Set<string>();
  const open = new Set<string>();
  const unanswered = () => `\`tool_use\` ids were found without \`tool_result\` blocks immediately after: ${[...open]}`;
  for (const [index, { role, content }] of history.entries()) {
    if (open.size && role === "assistant" && history[index - 1].role !== "assistant") yield unanswered();
    for (const block of blocksOf(content)) {
      if (block.type === "tool_result") {
        if (!open.delete(block.tool_use_id)) yield `unexpected \`tool_use_id\` found: ${block.tool_use_id}`;
      } else if (open.size && role !== "assistant") yield unanswered();
      if (block.type !== "tool_use") continue;
      if (used.has(block.id)) yield "`tool_use` ids must be unique";
      used.add(block.id);
      open.add(block.id);
    }
  }
  if (open.size) yield unanswered();
}

export const messages: Wire = {
  stream,
  error: (status, message) => ({ type: "error", error: { type: ERROR_TYPES[status] ?? "api_error", message } }),
  *faults(body, given, headers) {
    if (!headers["anthropic-version"]) yield "anthropic-version: header is required";
    for (const name of ["model", "max_tokens", "messages"]) if (body[name] == null) yield `${name}: Field required`;
    if (body.thinking?.budget_tokens >= body.max_tokens && !headers["anthropic-beta"]?.includes("interleaved")) {
      yield "`max_tokens` must be greater than `thinking.budget_tokens`";
    }
    for (const [at, { content }] of body.messages.entries()) {
      for (const [index, block] of blocksOf(content).entries()) {
        for (const fault of blockFaults(block, given)) yield `messages.${at}.content.${index}: ${fault}`;
      }
    }
    yield* pairingFaults(body.messages);
    const blocks = [body.tools, body.system, ...body.messages.map((each: Json) => each.content)].flatMap(blocksOf);
    const marks = [body, ...blocks].filter((block) => block.cache_control).length;
    if (marks > 4) yield `A maximum of 4 blocks with cache_control may be provided. Found ${marks}.`;
  },
};
