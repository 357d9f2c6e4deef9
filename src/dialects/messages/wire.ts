import type { FinishReason } from "../../schema/events.ts";
import { fileKind, type MessageFile } from "../../schema/files.ts";
import type { Json } from "../../schema/json.ts";
import type { ToolChoice } from "../../schema/messages.ts";
import type { Author, Part, PartOf } from "../../schema/parts.ts";
import { NO_USAGE, type Usage } from "../../schema/usage.ts";
import { base64ToText } from "../../util/encoding.ts";
import { textToBase64InSteps } from "../../util/large-text.ts";
import { isStepDue, mapInSteps, type Steps } from "../../util/pace.ts";
import {
  asCount,
  asFields,
  asText,
  contentAs,
  type Entry,
  type Fields,
  isBlank,
  nativeOf,
  resultFields,
  resultParts,
  statedCost,
  textBlock,
  usageOf,
} from "../wire.ts";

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
  return usageOf(input, asCount(counts.output_tokens), { cached, written, reasoning }, statedCost(counts));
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
      const { name, input, ...fields } = block;
      const call = { callId: asText(block.id), name: asText(name), input: input as Json };
      return { type: "call", author, call, native: native(fields) };
    }
    case "image":
    case "document": {
      const { title, ...untitled } = block;
      const fields = title ? untitled : block;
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
      return textBlock(part, "text");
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
export function toResultParts(block: Fields, inner: Part[]): Steps<Part[]> {
  return resultParts(MESSAGES, block, "content", inner, block.is_error ? "error" : "ok");
}

function toResultBlock(callId: string, result: PartOf<"result">, files: readonly Part[]): Fields {
  const { status, native } = result;
  const block: Fields = {
    type: "tool_result",
    tool_use_id: callId,
    ...resultFields(result, "content", "text", files.map(toBlock)),
  };
  if (!native && Array.isArray(block.content)) block.content = filesFirst(block.content);
  return status !== "ok" || block.is_error ? { ...block, is_error: status !== "ok" } : block;
}

/** The order for blocks whose caller chose none: a message's files, and then its text. */
function filesFirst(blocks: Fields[]): Fields[] {
  return blocks[0]?.type === "text" ? [...blocks.slice(1), blocks[0]] : blocks;
}

/** Results are the user's in this format, so they share a message with one another and with what the user says next. */
export function* toMessages(entries: readonly Entry[]): Steps<Fields[]> {
  const written: { role: string; first: Part; blocks: Fields[] }[] = [];
  function add(role: string, first: Part, blocks: Fields[]): void {
    const last = written.at(-1);
    if (!first.native?.message && last?.role === role) for (const block of blocks) last.blocks.push(block);
    else written.push({ role, first, blocks });
  }

  for (const entry of entries) {
    if (isStepDue()) yield;
    const { role, parts } = entry;
    const [first] = parts;
    if (!first) continue;
    if (role === "tool") add("user", first, [toResultBlock(entry.callId, first as PartOf<"result">, parts.slice(1))]);
    else if (role === "user" && !first.native) add(role, first, filesFirst(yield* mapInSteps(parts, toBlock)));
    else yield* mapInSteps(parts, (part) => add(role, part, isBlank(part) ? [] : [toBlock(part)]));
  }
  // A message is left out if all of its blocks were, but not if it was sent empty.
  const kept = written.filter(({ first, blocks }) => blocks.length > 0 || first.native?.isContent);
  return yield* mapInSteps(kept, ({ role, first, blocks }) => {
    const own = first.native?.message;
    return { role, ...own, content: blocks.length > 0 ? contentAs(own?.content ?? [], blocks) : own?.content };
  });
}

export function toToolChoice(choice: ToolChoice | undefined, parallel: boolean | undefined): Fields | undefined {
  if (choice === "none") return { type: "none" };
  if (choice === undefined && parallel !== false) return undefined;
  const how =
    typeof choice === "object" ? { type: "tool", name: choice.name } : { type: choice === "required" ? "any" : "auto" };
  return parallel === false ? { ...how, disable_parallel_tool_use: true } : how;
}

/** Anthropic defines these kinds of tool, and its callers run them. */
const RUN_BY_CALLER = /^(?:custom$|bash_|text_editor_|computer_|memory_)/;

export const isRunByCaller = ({ type }: Fields): boolean => !type || RUN_BY_CALLER.test(asText(type));

/** Whether it is certain that the provider runs this tool. */
export const isHosted = ({ type }: Fields): boolean =>
  /^(?:web_search|web_fetch|code_execution|tool_search|mcp_toolset|advisor)/.test(asText(type));
