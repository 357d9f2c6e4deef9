import type { FinishReason } from "../../schema/events.ts";
import { fileKind, type MessageFile } from "../../schema/files.ts";
import type { Json } from "../../schema/json.ts";
import type { Author, Part, PartOf } from "../../schema/parts.ts";
import { NO_USAGE, type Usage } from "../../schema/usage.ts";
import { base64ToText } from "../../util/encoding.ts";
import { textToBase64InSteps } from "../../util/large-text.ts";
import type { Steps } from "../../util/pace.ts";
import { asCount, asFields, asText, type Fields, nativeOf, resultContent, resultParts, usageOf } from "../wire.ts";

// Anthropic's Messages: the blocks, stop reasons and usage that its two directions share.

export const MESSAGES = "messages";

/** The stop reasons that stand for each finish reason. The first is the one that is written. */
const STOP_REASONS = {
  stop: ["end_turn", "stop_sequence"],
  tool_calls: ["tool_use"],
  length: ["max_tokens", "model_context_window_exceeded"],
  content_filter: ["refusal"],
} satisfies Partial<Record<FinishReason, [string, ...string[]]>>;

type KnownReason = keyof typeof STOP_REASONS;

export function readStopReason(stated: unknown): FinishReason {
  const reasons = Object.keys(STOP_REASONS) as KnownReason[];
  return reasons.find((reason) => STOP_REASONS[reason].includes(asText(stated))) ?? "other";
}

export const writeStopReason = (reason: KnownReason): string => STOP_REASONS[reason][0];

/** The three counts of input do not overlap: cached tokens are not among `input_tokens`. */
export function readUsage(counts: Fields): Usage {
  const { cache_read_input_tokens: cached, cache_creation_input_tokens: written } = counts;
  const input = asCount(counts.input_tokens) + asCount(cached) + asCount(written);
  const reasoning = asFields(counts.output_tokens_details).thinking_tokens;
  return usageOf(input, asCount(counts.output_tokens), { cached, written, reasoning });
}

export function writeUsage({
  inputTokens,
  outputTokens,
  cachedInputTokens = 0,
  cacheWriteTokens = 0,
  reasoningTokens,
}: Usage = NO_USAGE): object {
  return {
    input_tokens: Math.max(0, inputTokens - cachedInputTokens - cacheWriteTokens),
    output_tokens: outputTokens,
    cache_read_input_tokens: cachedInputTokens,
    cache_creation_input_tokens: cacheWriteTokens,
    ...(reasoningTokens !== undefined && { output_tokens_details: { thinking_tokens: reasoningTokens } }),
  };
}

export const isThinking = ({ type }: Fields): boolean => type === "thinking" || type === "redacted_thinking";

/** Reads any block but a `tool_result`. The parser has checked it. */
export function* toPart(block: Fields, author: Author): Steps<Part> {
  const native = (fields: Fields) => nativeOf(MESSAGES, fields);
  switch (block.type) {
    case "text": {
      const { text, ...fields } = block;
      return { type: "text", author, text: asText(text), native: native(fields) };
    }
    case "tool_use": {
      const { id, name, input, ...fields } = block;
      const call = { callId: asText(id), name: asText(name), input: input as Json };
      return { type: "call", author, call, native: native(fields) };
    }
    case "image":
    case "document": {
      const { title, ...fields } = block;
      const { media_type, data, content, ...source } = asFields(block.source);
      const text = source.type === "content" ? textOf(content) : source.type === "text" ? asText(data) : undefined;
      const file = {
        mediaType: source.type === "content" ? "text/plain" : asText(media_type),
        ...(title ? { name: asText(title).slice(0, 255) } : {}),
        data: text === undefined ? asText(data) : yield* textToBase64InSteps(text),
      };
      return { type: "file", author, file, native: native({ ...fields, source }) };
    }
    default:
      return { type: "opaque", author, native: native(block) };
  }
}

function textOf(content: unknown): string {
  return Array.isArray(content) ? content.map((block) => asFields(block).text).join("\n") : asText(content);
}

/** Writes any block but a `tool_result`. */
export function toBlock(part: Part): Fields {
  const fields = part.native?.fields ?? {};
  switch (part.type) {
    case "text":
      return { type: "text", text: part.text, ...fields };
    case "call":
      return { type: "tool_use", id: part.call.callId, name: part.call.name, input: part.call.input, ...fields };
    case "file": {
      const { file } = part;
      const type = fileKind(file.mediaType) === "image" ? "image" : "document";
      const title = type === "document" && file.name ? { title: file.name } : {};
      return { ...fields, type, source: sourceOf(file, asFields(fields.source)), ...title };
    }
    default:
      return fields;
  }
}

function sourceOf({ mediaType, data }: MessageFile, sent: Fields): Fields {
  if (sent.type === "content") return { ...sent, content: base64ToText(data) };
  return { type: "base64", media_type: mediaType, data: sent.type === "text" ? base64ToText(data) : data, ...sent };
}

/** Reads a `tool_result` block. `inner` are the parts of its content. */
export function toResultParts({ tool_use_id: _, content, ...block }: Fields, inner: Part[]): Steps<Part[]> {
  return resultParts(MESSAGES, block, "content", content, inner, block.is_error ? "error" : "ok");
}

/** Writes a `tool_result` block. */
export function toResultBlock(callId: string, { status, output, native }: PartOf<"result">, files: Part[]): Fields {
  const fields = native?.fields ?? {};
  const content = resultContent(fields.content, output, "text", files.map(toBlock));
  const block = {
    type: "tool_result",
    tool_use_id: callId,
    ...fields,
    content: fields.content ? content : filesFirst(content),
  };
  return status !== "ok" || fields.is_error ? { ...block, is_error: status !== "ok" } : block;
}

/** The order for blocks whose caller chose none: a message's files, and then its text. */
export function filesFirst<Content extends string | Fields[]>(content: Content): Content {
  if (typeof content === "string" || content[0]?.type !== "text") return content;
  return [...content.slice(1), content[0]] as Content;
}
