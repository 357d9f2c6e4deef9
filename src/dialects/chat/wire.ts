import type { FinishReason } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { Author, Part, PartOf } from "../../schema/parts.ts";
import type { Steps } from "../../util/pace.ts";
import { argumentsOf, callPart, readFileFields, writeFileFields } from "../openai/wire.ts";
import {
  asFields,
  asText,
  dataUrl,
  type Fields,
  inlineFile,
  isPdf,
  nativeOf,
  resultContent,
  resultParts,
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
export function toBlock(part: Part): Fields {
  const fields = part.native?.fields ?? {};
  if (part.type === "text") return { type: "text", text: part.text, ...fields };
  if (part.type !== "file") return fields;
  return part.native?.fields.type === "file" || isPdf(part.file)
    ? { ...fields, type: "file", file: { ...asFields(fields.file), ...writeFileFields(part.file) } }
    : { ...fields, type: "image_url", image_url: { ...asFields(fields.image_url), url: dataUrl(part.file) } };
}

/** Reads an entry of `tool_calls`, which the parser has checked. */
export function* toCallPart({ id, ...fields }: Fields, readInput: (text: string) => Steps<Json>): Steps<Part> {
  const { name, arguments: sent, ...rest } = asFields(fields.function);
  const call = { callId: asText(id), name: asText(name), input: yield* readInput(asText(sent)) };
  return callPart(call, asText(sent), nativeOf(CHAT, { ...fields, function: rest }));
}

/** Writes an entry of `tool_calls`. */
export function toCallBlock(part: PartOf<"call">, id: string = part.call.callId): Fields {
  const called = { name: part.call.name, arguments: argumentsOf(part) };
  const block = { id, type: "function", function: called };
  const fields = part.native?.fields;
  return fields ? { ...block, ...fields, function: { ...called, ...asFields(fields.function) } } : block;
}

/** Reads a `tool` message. `inner` are the parts of its content. */
export function toResultParts({ tool_call_id: _, content, ...message }: Fields, inner: Part[]): Steps<Part[]> {
  return resultParts(CHAT, message, "content", content, inner);
}

/** Writes a `tool` message. */
export function toResultBlock(callId: string, { output, native }: PartOf<"result">, files: Part[]): Fields {
  const content = resultContent(native?.fields.content, output, "text", files.map(toBlock));
  return { role: "tool", tool_call_id: callId, ...native?.fields, content };
}

/** Reasoning is not a block in this format, but fields of the message. Its part is opaque, and has no `type`. */
export function reasoningParts(fields: Fields): Part[] {
  return Object.keys(fields).length > 0 ? [{ type: "opaque", author: "model", native: nativeOf(CHAT, fields) }] : [];
}

export const isReasoning = ({ type, native }: Part): boolean => type === "opaque" && native?.fields.type === undefined;
