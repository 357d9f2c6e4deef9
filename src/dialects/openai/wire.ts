import { wrongField } from "../../schema/errors.ts";
import type { MessageFile } from "../../schema/files.ts";
import type { MessageToolCall } from "../../schema/messages.ts";
import type { NativeFields, Part, PartOf } from "../../schema/parts.ts";
import type { Usage } from "../../schema/usage.ts";
import { isHeavy } from "../../util/large-json.ts";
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
  return usageOf(input, Math.max(stated + apart, total - input), { cached, written, reasoning });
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

/** A call's part. `text` is the arguments as they were sent, which are kept if they have a spelling of their own. */
export function callPart(call: MessageToolCall, text: string, native: NativeFields): Part {
  // To find out for long arguments would cost more than keeping them does.
  const isPlain = text.length <= STEP_LENGTH && text === JSON.stringify(call.input);
  return { type: "call", author: "model", call, native: isPlain ? native : { ...native, inputText: text } };
}

export const argumentsOf = ({ call, native }: PartOf<"call">): string =>
  native?.inputText ?? wellFormedJson(call.input);

/** The same parts, where each call with a heavy input has its arguments written out for `argumentsOf`. */
export function* withLongArguments(parts: readonly Part[], dialect: string): Steps<readonly Part[]> {
  let written: Part[] | undefined;
  for (const [i, part] of parts.entries()) {
    if (isStepDue()) yield;
    if (part.type !== "call" || part.native?.inputText !== undefined || !isHeavy(part.call.input)) continue;
    const inputText = yield* wellFormedInSteps(part.call.input);
    written ??= [...parts];
    written[i] = { ...part, native: { ...(part.native ?? nativeOf(dialect)), inputText } };
  }
  return written ?? parts;
}

export const NO_FILE_IDS = "There are no uploaded files to name by id; send the file itself, as a data: URL";

/** The file in the fields that both formats have for one, and the rest of those fields. */
export function* readFileFields(fields: Fields, path: string): Steps<{ file: MessageFile; rest: Fields }> {
  const { file_data, file_url, filename, ...rest } = fields;
  const [data, url, name] = [asText(file_data), asText(file_url), asText(filename)];
  if (fields.file_id) throw wrongField(path, NO_FILE_IDS, "unsupported");
  if (!data && !url) throw wrongField(path, "A file must have file_data");
  // Bare base64 names no type. The runtime finds out whether what is not a PDF is text.
  const mediaType = data.startsWith("JVBER") ? "application/pdf" : "application/octet-stream";
  const isBare = data !== "" && !data.startsWith("data:");
  return { file: yield* inlineFile(isBare ? `data:${mediaType};base64,${data}` : data || url, path, { name }), rest };
}

export function writeFileFields(file: MessageFile): Fields {
  return { filename: isPdf(file) ? pdfName(file) : file.name, file_data: dataUrl(file) };
}
