import type { FinishReason } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import { type Author, type Part, type PartOf, partsOfType } from "../../schema/parts.ts";
import { mapInSteps, type Steps } from "../../util/pace.ts";
import { argumentsOf, callPart, readFileFields, withLongArguments, writeFileFields } from "../openai/wire.ts";
import {
  asFields,
  asText,
  contentAs,
  dataUrl,
  type Fields,
  inlineFile,
  isPdf,
  nativeOf,
  resultFields,
  resultParts,
  textBlock,
} from "../wire.ts";

// OpenAI's chat completions: the parts and finish reasons that its two directions share.

export const CHAT = "chat";

/**
 * hookline's finish reasons are this format's own, so they are written as they are. Servers have more names for them.
 */
const FINISH_REASONS = new Map<string, FinishReason | "failed">([
  ["stop", "stop"],
  ["eos", "stop"],
  ["end_turn", "stop"],
  ["stop_sequence", "stop"],
  ["tool_calls", "tool_calls"],
  ["function_call", "tool_calls"],
  ["length", "length"],
  ["max_tokens", "length"],
  ["model_length", "length"],
  ["content_filter", "content_filter"],
  ["safety", "content_filter"],
  ["recitation", "content_filter"],
  ["blocklist", "content_filter"],
  ["prohibited_content", "content_filter"],
  ["spii", "content_filter"],
  ["refusal", "content_filter"],
  ["function_call_filter", "failed"],
  ["malformed_function_call", "failed"],
  ["unexpected_tool_call", "failed"],
  ["error", "failed"],
  ["abort", "failed"],
  ["insufficient_system_resource", "failed"],
]);

/** Gemini adds its own word after a colon, as in `content_filter: RECITATION`. */
export function readFinishReason(stated: unknown): FinishReason | "failed" {
  const [kind = ""] = asText(stated).split(":", 1);
  return FINISH_REASONS.get(kind.trim().toLowerCase()) ?? "other";
}

/** Reads an entry of a message's `content`, which the parser has checked. */
export function* toPart(block: Fields, author: Author, path: string): Steps<Part> {
  const native = (fields: Fields) => nativeOf(CHAT, fields);
  switch (block.type) {
    case "text": {
      const { text, ...fields } = block;
      return { type: "text", author, text: asText(text), native: native(fields) };
    }
    case "image_url": {
      const { url, ...image_url } = asFields(block.image_url);
      return {
        type: "file",
        author,
        file: yield* inlineFile(asText(url), path),
        native: native({ ...block, image_url }),
      };
    }
    case "file": {
      const { file, rest } = yield* readFileFields(asFields(block.file), path);
      return { type: "file", author, file, native: native({ ...block, file: rest }) };
    }
    default:
      return { type: "opaque", author, native: native(block) };
  }
}

/** Writes an entry of a message's `content`. */
function toBlock(part: Part): Fields {
  const fields = part.native?.fields ?? {};
  if (part.type === "text") return textBlock(part, "text");
  if (part.type !== "file") return fields;
  return part.native?.fields.type === "file" || isPdf(part.file)
    ? { ...fields, type: "file", file: writeFileFields(part.file, asFields(fields.file)) }
    : { ...fields, type: "image_url", image_url: { ...asFields(fields.image_url), url: dataUrl(part.file) } };
}

/** Reads an entry of `tool_calls`, which the parser has checked. */
export function* toCallPart(block: Fields, readInput: (text: string) => Steps<Json>): Steps<Part> {
  const [callId, key] = [asText(block.id), block.type === "custom" ? "custom" : "function"];
  const { name, arguments: sent, input, ...rest } = asFields(block[key]);
  const native = nativeOf(CHAT, { ...block, [key]: rest });
  if (key === "custom")
    return { type: "call", author: "model", call: { callId, name: asText(name), input: asText(input) }, native };
  return yield* callPart({ callId, name: asText(name), input: yield* readInput(asText(sent)) }, asText(sent), native);
}

/** Writes an entry of `tool_calls`. */
export function toCallBlock(part: PartOf<"call">, id: string = part.call.callId): Fields {
  const fields = part.native?.fields ?? {};
  const [type, key] = fields.type === "custom" ? ["custom", "input"] : ["function", "arguments"];
  const called = { name: part.call.name, [key]: argumentsOf(part), ...asFields(fields[type]) };
  return { id, ...(!fields.id && { type }), ...fields, [type]: called };
}

/** Reads a `tool` message. `inner` are the parts of its content. */
export function toResultParts(message: Fields, inner: Part[]): Steps<Part[]> {
  return resultParts(CHAT, message, "content", inner);
}

/** Writes a `tool` message. */
export function toResultBlock(callId: string, result: PartOf<"result">, files: readonly Part[]): Fields {
  return { role: "tool", tool_call_id: callId, ...resultFields(result, "content", "text", files.map(toBlock)) };
}

/** Writes any other message, but for its reasoning. */
export function* toMessage(role: string, parts: readonly Part[], idOf?: (callId: string) => string): Steps<Fields> {
  const own = parts[0]?.native?.message;
  const called = partsOfType(yield* withLongArguments(parts, CHAT), "call");
  const calls = yield* mapInSteps(called, (part) => toCallBlock(part, idOf?.(part.call.callId)));
  const blocks = yield* mapInSteps(
    parts.filter((part) => part.type !== "call" && !isReasoning(part)),
    toBlock,
  );
  const empty = own ? own.content : calls.length > 0 ? null : "";
  const content = blocks.length > 0 ? contentAs(own?.content, blocks) : empty;
  return { role, ...own, content, ...(calls.length > 0 && { tool_calls: calls }) };
}

/** Reasoning is not a block in this format, but fields of the message. Its part is opaque, and has no `type`. */
export function reasoningParts(fields: Fields): Part[] {
  return Object.keys(fields).length > 0 ? [{ type: "opaque", author: "model", native: nativeOf(CHAT, fields) }] : [];
}

export const isReasoning = ({ type, native }: Part): boolean => type === "opaque" && native?.fields.type === undefined;
