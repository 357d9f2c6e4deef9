import type { FinishReason } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { Author, Part, PartOf } from "../../schema/parts.ts";
import type { Steps } from "../../util/pace.ts";
import { argumentsOf, callPart, readFileFields, writeFileFields } from "../openai/wire.ts";
import { asText, dataUrl, type Fields, inlineFile, isPdf, nativeOf, resultContent, resultParts } from "../wire.ts";

// OpenAI's Responses: the parts, items and finish reasons that its two directions share.

export const RESPONSES = "responses";

/** The `incomplete_details.reason` of a response that was cut short. */
export const INCOMPLETE_REASONS: Partial<Record<FinishReason, string>> = {
  length: "max_output_tokens",
  content_filter: "content_filter",
};

/** Any other reason counts as `length`: whatever cut the response short, its calls may be half written. */
export const readIncompleteReason = (reason: unknown): FinishReason =>
  reason === INCOMPLETE_REASONS.content_filter ? "content_filter" : "length";

/** Reads an entry of a message's `content`, or a reasoning item, which the parser has checked. */
export function* toPart(block: Fields, author: Author, path: string): Steps<Part> {
  const native = (fields: Fields) => nativeOf(RESPONSES, fields);
  switch (block.type) {
    case "input_text":
    case "output_text": {
      const { text, ...fields } = block;
      return { type: "text", author, text: asText(text), native: native(fields) };
    }
    case "input_image": {
      const { image_url: url, ...fields } = block;
      return { type: "file", author, file: yield* inlineFile(asText(url), path), native: native(fields) };
    }
    case "input_file": {
      const { file, rest } = yield* readFileFields(block, path);
      return { type: "file", author, file, native: native(rest) };
    }
    default:
      return { type: "opaque", author, native: native(block) };
  }
}

/** Reads a `function_call` item, which the parser has checked. */
export function* toCallPart(item: Fields, readInput: (text: string) => Steps<Json>): Steps<Part> {
  const { call_id, name, arguments: sent, ...fields } = item;
  const call = { callId: asText(call_id), name: asText(name), input: yield* readInput(asText(sent)) };
  return callPart(call, asText(sent), nativeOf(RESPONSES, fields));
}

/** Writes an entry of a message's `content` if `isContent(part)`, and otherwise an item. */
export function toBlock(part: Part, role: string): Fields {
  const fields = part.native?.fields ?? {};
  switch (part.type) {
    case "text":
      return { type: role === "assistant" ? "output_text" : "input_text", text: part.text, ...fields };
    case "file":
      return fields.type === "input_file" || isPdf(part.file)
        ? { ...fields, type: "input_file", ...writeFileFields(part.file) }
        : { type: "input_image", image_url: dataUrl(part.file), ...(part.native ? fields : { detail: "auto" }) };
    case "call": {
      const { callId: call_id, name } = part.call;
      return { type: "function_call", call_id, name, arguments: argumentsOf(part), ...fields };
    }
    default:
      return fields;
  }
}

export function isContent({ type, native }: Part): boolean {
  return type === "text" || type === "file" || native?.fields.type === "refusal";
}

/** Reads a `function_call_output` item. `inner` are the parts of its output. */
export function toResultParts({ call_id: _, output, ...item }: Fields, inner: Part[]): Steps<Part[]> {
  return resultParts(RESPONSES, item, "output", output, inner);
}

/** Writes a `function_call_output` item. */
export function toResultBlock(callId: string, result: PartOf<"result">, files: Part[]): Fields {
  const fields = result.native?.fields;
  const blocks = files.map((file) => toBlock(file, "tool"));
  const output = resultContent(fields?.output, result.output, "input_text", blocks);
  return { type: "function_call_output", call_id: callId, ...fields, output };
}
