import type { FinishReason } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { Author, Part, PartOf } from "../../schema/parts.ts";
import { isStepDue, type Steps } from "../../util/pace.ts";
import { reportedError } from "../errors.ts";
import {
  argumentsOf,
  callPart,
  isHosted,
  nameOf,
  readFileFields,
  withLongArguments,
  writeFileFields,
} from "../openai/wire.ts";
import {
  asFields,
  asText,
  contentAs,
  dataUrl,
  type Entry,
  type Fields,
  inlineFile,
  isBlank,
  isPdf,
  nativeOf,
  resultFields,
  resultParts,
  textBlock,
} from "../wire.ts";

// OpenAI's Responses: the parts, items and finish reasons that its two directions share.

export const RESPONSES = "responses";

/** The name by which hooks know a call that is in the provider's `conversation`, and so in no request. */
export const KEPT_CALL = "call_in_conversation";

/** The `incomplete_details.reason` of a response that was cut short. */
export const INCOMPLETE_REASONS: Partial<Record<FinishReason, string>> = {
  length: "max_output_tokens",
  content_filter: "content_filter",
};

/** Any other reason counts as `length`: whatever cut the response short, its calls may be half written. */
export const readIncompleteReason = (reason: unknown): FinishReason =>
  reason === INCOMPLETE_REASONS.content_filter ? "content_filter" : "length";

/** Why a response ended, from its last frame, which is of this `type`. Throws a `ModelError` if it failed. */
export function readEnding(type: string, { status, error, incomplete_details: details }: Fields): FinishReason {
  if (type === "response.failed" || error || status === "failed" || status === "cancelled")
    throw reportedError({ error: error ?? "the response failed" });
  const isIncomplete = type === "response.incomplete" || status === "incomplete";
  return isIncomplete ? readIncompleteReason(asFields(details).reason) : "stop";
}

/** The fields of a request that its response repeats. */
export const ECHOED: readonly string[] = [
  "instructions",
  "previous_response_id",
  "tools",
  "tool_choice",
  "text",
  "metadata",
  "user",
  "safety_identifier",
  "prompt",
  "prompt_cache_key",
  "conversation",
];

/** The key under which a part of an output item has its text, and the list of the item that it is in. */
export const textKeyOf = ({ type }: Fields): string => (type === "refusal" ? "refusal" : "text");
export const listOfPart = ({ type }: Fields): "summary" | "content" =>
  type === "summary_text" ? "summary" : "content";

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

/** These are calls even with no `call_id`, which a stream may give only at an item's end. */
const CALLS = /^(?:custom_tool|local_shell|shell|apply_patch|computer)_call$/;

/** Whether an item is a call that the caller runs, of any kind. */
export function isCall(item: Fields): boolean {
  const type = asText(item.type);
  const isAnyCall = CALLS.test(type) || (type.endsWith("_call") && typeof item.call_id === "string");
  return type === "function_call" || (isAnyCall && !isHosted(item));
}

/** The key under which a call that is no function's has its input. */
export const inputKeyOf = (item: Fields): string | undefined =>
  ["input", "actions", "action", "operation", "arguments"].find((key) => item[key] != null);

/** A call's item without its name and input. Unless it is a function's, `true` marks where the input stood. */
export function withoutInput(item: Fields): Fields {
  const { name: _, ...fields } = item;
  const key = inputKeyOf(item);
  if (item.type === "function_call") delete fields.arguments;
  return key && key in fields ? { ...fields, [key]: true } : fields;
}

/** Reads a call's item, which the parser has checked. */
export function* toCallPart(item: Fields, readInput: (text: string) => Steps<Json>): Steps<Part> {
  const named = { callId: asText(item.call_id), name: nameOf(item) };
  if (item.type !== "function_call") {
    const call = { ...named, input: (item[inputKeyOf(item) ?? ""] ?? {}) as Json };
    return { type: "call", author: "model", call, native: nativeOf(RESPONSES, withoutInput(item)) };
  }
  const sent = asText(item.arguments);
  return yield* callPart({ ...named, input: yield* readInput(sent) }, sent, nativeOf(RESPONSES, withoutInput(item)));
}

export function toCallItem(part: PartOf<"call">): Fields {
  const { callId: call_id, name, input } = part.call;
  const fields = part.native?.fields ?? {};
  const { type = "function_call" } = fields;
  if (type === "function_call") return { type, call_id, name, arguments: argumentsOf(part), ...fields };
  if (type === "custom_tool_call") return { call_id, name, ...fields, input: argumentsOf(part) };
  const key = inputKeyOf(fields);
  return { call_id, ...(name !== nameOf(fields) && { name }), ...fields, ...(key && { [key]: input }) };
}

/** Writes an entry of a message's `content` if `isContent(part)`, and otherwise an item. */
function toBlock(part: Part, role: string): Fields {
  const fields = part.native?.fields ?? {};
  switch (part.type) {
    case "text":
      return textBlock(part, role === "assistant" ? "output_text" : "input_text");
    case "file":
      return fields.type === "input_file" || isPdf(part.file)
        ? { ...writeFileFields(part.file, fields), type: "input_file" }
        : { type: "input_image", image_url: dataUrl(part.file), ...(part.native ? fields : { detail: "auto" }) };
    case "call":
      return toCallItem(part);
    default:
      return fields;
  }
}

function isContent({ type, native }: Part): boolean {
  return native?.isContent ?? (type === "text" || type === "file" || native?.fields.type === "refusal");
}

/** Reads a call's output. `inner` are the parts of that, if it is a list of them. */
export function toResultParts(item: Fields, inner: Part[]): Steps<Part[]> {
  return resultParts(RESPONSES, item, "output", inner);
}

export function* toItems(entry: Entry): Steps<Fields[]> {
  const { role, parts } = entry;
  if (role === "tool") {
    const [result, ...files] = parts as [PartOf<"result">, ...Part[]];
    const fields = resultFields(
      result,
      "output",
      "input_text",
      files.map((file) => toBlock(file, role)),
    );
    // One kind of output has its call's id as its own.
    return [
      {
        type: "function_call_output",
        ...(fields.type !== "local_shell_call_output" && { call_id: entry.callId }),
        ...fields,
      },
    ];
  }

  const items: { fields: Fields; blocks?: Fields[] }[] = [];
  for (const part of yield* withLongArguments(parts, RESPONSES)) {
    if (isStepDue()) yield;
    const blocks = isBlank(part) ? [] : [toBlock(part, role)];
    const own = part.native?.message;
    const open = items.at(-1)?.blocks;
    if (!isContent(part)) items.push(...blocks.map((fields) => ({ fields })));
    else if (open && !own) open.push(...blocks);
    else items.push({ fields: own ?? { type: "message", role, content: [] }, blocks });
  }
  return items.map(({ fields, blocks }) =>
    blocks?.length ? { role, ...fields, content: contentAs(fields.content, blocks) } : fields,
  );
}

export function addsTools(item: Fields): item is Fields & { tools: unknown[] } {
  return (item.type === "additional_tools" || item.type === "tool_search_output") && Array.isArray(item.tools);
}

/** Where a request declares tools: in `tools`, and in the items that add some. */
export function toolListsOf({ tools, input }: Fields): { path: string; tools: unknown[] }[] {
  const items: Fields[] = Array.isArray(input) ? input : [];
  const added = items.flatMap((item, i) => (addsTools(item) ? { path: `input[${i}].tools`, tools: item.tools } : []));
  return Array.isArray(tools) ? [{ path: "tools", tools }, ...added] : added;
}
