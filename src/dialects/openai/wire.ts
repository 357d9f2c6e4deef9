import { wrongField } from "../../schema/errors.ts";
import type { ToolRequest } from "../../schema/events.ts";
import type { MessageFile } from "../../schema/files.ts";
import { type JsonObject, withSpacing } from "../../schema/json.ts";
import type { MessageToolCall } from "../../schema/messages.ts";
import type { NativeFields, Part, PartOf } from "../../schema/parts.ts";
import type { Usage } from "../../schema/usage.ts";
import { isHeavy, stringifyInSteps } from "../../util/large-json.ts";
import { STEP_LENGTH } from "../../util/large-text.ts";
import { isStepDue, type Steps } from "../../util/pace.ts";
import {
  asCount,
  asFields,
  asText,
  dataUrl,
  type Fields,
  inlineFile,
  isPdf,
  nativeOf,
  pdfName,
  statedCost,
  usageOf,
  wellFormedInSteps,
  wellFormedJson,
} from "../wire.ts";

// What OpenAI's two formats, chat completions and Responses, have in common in both directions.

/** Reads the usage of either format. A count that it lacks stays as it was `before`. */
export function readUsage(counts: Fields, before: Usage): Usage {
  const total = asCount(counts.total_tokens);
  const stated = asCount(counts.completion_tokens ?? counts.output_tokens, before.outputTokens);
  const rest = stated > 0 ? Math.max(total - stated, 0) : 0;
  const input = asCount(counts.prompt_tokens ?? counts.input_tokens, before.inputTokens) || rest;
  const { cached_tokens, cache_write_tokens } = asFields(counts.prompt_tokens_details ?? counts.input_tokens_details);
  const { reasoning_tokens } = asFields(counts.completion_tokens_details ?? counts.output_tokens_details);
  const cached = cached_tokens ?? counts.prompt_cache_hit_tokens ?? counts.cached_tokens ?? before.cachedInputTokens;
  // LiteLLM passes Anthropic's count on under its own name.
  const written = cache_write_tokens ?? counts.cache_creation_input_tokens ?? before.cacheWriteTokens;
  const reasoning = reasoning_tokens ?? counts.reasoning_tokens ?? before.reasoningTokens;
  // xAI and Gemini leave reasoning out of the output's count, though it is in the total and on the bill.
  const apart = asCount(reasoning) > stated ? asCount(reasoning) : 0;
  return usageOf(
    input,
    Math.max(stated + apart, total - input),
    { cached, written, reasoning },
    statedCost(counts) ?? before.cost,
  );
}

/** Writes usage under a format's names for the input and the output. A count that is not known is left out. */
export function writeUsage(usage: Usage, input: "prompt" | "input", output: "completion" | "output"): Fields {
  const { inputTokens, outputTokens, cachedInputTokens, cacheWriteTokens, reasoningTokens } = usage;
  const cache = { cached_tokens: cachedInputTokens ?? 0, cache_write_tokens: cacheWriteTokens };
  return {
    [`${input}_tokens`]: inputTokens,
    [`${output}_tokens`]: outputTokens,
    total_tokens: inputTokens + outputTokens,
    ...((cachedInputTokens ?? cacheWriteTokens) !== undefined && { [`${input}_tokens_details`]: cache }),
    ...(reasoningTokens !== undefined && { [`${output}_tokens_details`]: { reasoning_tokens: reasoningTokens } }),
  };
}

/** The schema that stands for a tool whose input is free-form text. */
export const FREEFORM: JsonObject = { type: "string" };

/** The kinds of tool that OpenAI runs. It may run `shell` and `tool_search` too, and any kind that is not known here. */
const HOSTED = /^(?:web_search|file_search|code_interpreter|image_generation|mcp)/;
const RUN_BY_CALLER = /^(?:function|custom|local_shell|shell|apply_patch|computer|computer_use_preview|tool_search)$/;

/** Whether it is certain that the provider runs this tool, or has run this call. */
export function isHosted({ type, execution, environment }: Fields): boolean {
  if (type === "tool_search") return execution !== "client";
  return (
    HOSTED.test(asText(type)) || execution === "server" || asText(asFields(environment).type).startsWith("container")
  );
}

export const isRunByCaller = (tool: Fields): boolean => RUN_BY_CALLER.test(asText(tool.type)) && !isHosted(tool);

/** Chat completions put a thing's fields under a key named after its type. Responses put them beside the type. */
export const fieldsOf = (thing: Fields): Fields => asFields(thing[asText(thing.type)] ?? thing);

/** The name by which hooks know a tool or its call. A kind that has no names is known by its type. */
export function nameOf(thing: Fields): string {
  return asText(fieldsOf(thing).name) || asText(thing.type).replace(/_call$|_use_preview$/, "");
}

/** A call's part. `text` is the arguments as they were sent, which are kept if they have a spelling of their own. */
export function* callPart(call: MessageToolCall, text: string, native: NativeFields): Steps<Part> {
  const written = isHeavy(call.input) ? yield* stringifyInSteps(call.input) : JSON.stringify(call.input);
  // Of a key that is given twice, the hooks see only the last value. The other must not get past them in this text.
  const isKept =
    typeof call.input === "string" || (text !== written && (yield* quotesIn(text)) === (yield* quotesIn(written)));
  return { type: "call", author: "model", call, native: isKept ? { ...native, inputText: text } : native };
}

function* quotesIn(json: string): Steps<number> {
  let count = 0;
  for (const _ of json.matchAll(/"|\\u0022/g)) if (++count % STEP_LENGTH === 0) yield;
  return count;
}

/** An input that is a string is free-form, or is arguments that were not JSON. */
export function argumentsOf({ call, native }: PartOf<"call">): string {
  return native?.inputText ?? (typeof call.input === "string" ? call.input : wellFormedJson(call.input));
}

/** The part that writes a call for the caller to run: with the provider's own fields and spacing, where it has them. */
export function requestedPart(
  dialect: string,
  { native, spacing, ...call }: ToolRequest,
  fields?: Fields,
): PartOf<"call"> {
  const inputText =
    spacing && typeof call.input !== "string" ? withSpacing(JSON.stringify(call.input), spacing) : undefined;
  return { type: "call", author: "model", call, native: { ...nativeOf(dialect, native ?? fields), inputText } };
}

/** The same parts, where each call with a heavy input has its arguments written out for `argumentsOf`. */
export function* withLongArguments(parts: readonly Part[], dialect: string): Steps<readonly Part[]> {
  let written: Part[] | undefined;
  for (const [i, part] of parts.entries()) {
    if (isStepDue()) yield;
    if (
      part.type !== "call" ||
      part.native?.inputText !== undefined ||
      typeof part.call.input === "string" ||
      !isHeavy(part.call.input)
    )
      continue;
    const inputText = yield* wellFormedInSteps(part.call.input);
    written ??= [...parts];
    written[i] = { ...part, native: { ...(part.native ?? nativeOf(dialect)), inputText } };
  }
  return written ?? parts;
}

export const NO_FILE_IDS = "There are no uploaded files to name by id; send the file itself, as a data: URL";

/** The file in the fields that both formats have for one, and the rest of those fields, which note the form that it had. */
export function* readFileFields(fields: Fields, path: string): Steps<{ file: MessageFile; rest: Fields }> {
  const [data, url, name] = [asText(fields.file_data), asText(fields.file_url), asText(fields.filename)];
  if (fields.file_id) throw wrongField(path, NO_FILE_IDS, "unsupported");
  if (!data && !url) throw wrongField(path, "A file must have file_data");
  // Bare base64 names no type. The runtime finds out whether what is not a PDF is text.
  const mediaType = data.startsWith("JVBER") ? "application/pdf" : "application/octet-stream";
  const isBare = data !== "" && !data.startsWith("data:");
  const file = yield* inlineFile(isBare ? `data:${mediaType};base64,${data}` : data || url, path, { name });
  return { file, rest: { ...fields, ...(name && { filename: "" }), [data ? "file_data" : "file_url"]: !isBare } };
}

/** The inverse. In `sent`, the key that had the file says whether it was a `data:` URL. */
export function writeFileFields(file: MessageFile, sent: Fields): Fields {
  const key = typeof sent.file_url === "boolean" ? "file_url" : "file_data";
  const filename = file.name ?? (key in sent ? sent.filename : isPdf(file) ? pdfName(file) : undefined);
  return { ...sent, filename, [key]: sent[key] === false ? file.data : dataUrl(file) };
}
