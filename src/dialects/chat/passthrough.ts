import type { PartOf } from "../../schema/parts.ts";
import { mapEach, type Steps } from "../../util/pace.ts";
import { fieldsOf, nameOf } from "../openai/wire.ts";
import { joinTexts, type NativeCall, type NativeDialect, nativeAdapter } from "../passthrough/writer.ts";
import { asFields, type Entry, type Fields } from "../wire.ts";
import type { Adapter, AdapterOptions } from "../writer.ts";
import { chatDecoder } from "./decoder.ts";
import { isReasoning, toMessage, toResultBlock } from "./wire.ts";
import { QUIRKS, toFormat, toToolChoice } from "./writer.ts";

// Writes a caller's chat completions request for a provider that speaks chat completions.

type Name = "noStreamOptions" | "maxCompletionTokens";

const DIALECT: NativeDialect<Name> = {
  quirks: { noStreamOptions: QUIRKS.noStreamOptions, maxCompletionTokens: QUIRKS.maxCompletionTokens },
  richResults: false,
  textInputs: true,
  settings: {
    maxOutputTokens: ["max_tokens", "max_completion_tokens"],
    temperature: ["temperature"],
    topP: ["top_p"],
    topK: ["top_k"],
    presencePenalty: ["presence_penalty"],
    frequencyPenalty: ["frequency_penalty"],
    stopSequences: ["stop"],
    seed: ["seed"],
    reasoningEffort: ["reasoning_effort"],
    parallelToolCalls: ["parallel_tool_calls"],
  },
  formats: ["response_format"],
  schemaIn: "json_schema",
  toFormat,
  nameOf,
  toTool(spec, own = { type: "function" }) {
    if (own.type === "custom") return { ...own, custom: { ...fieldsOf(own), description: spec.description } };
    return { ...own, function: { ...asFields(own.function), ...spec } };
  },
  toToolChoice,
  write,
  decoder: (emit) => chatDecoder(emit, {}, true),
};

export const createAdapter = (options: AdapterOptions): Adapter => nativeAdapter(DIALECT, options);

function* write({ body, leading, entries, request, quirks }: NativeCall<Name>): Steps<void> {
  const messages = yield* mapEach(joined(entries), writeEntry);
  body.messages = leading.length > 0 ? [{ role: "system", content: joinTexts(leading) }, ...messages] : messages;
  body.stream_options = quirks.has("noStreamOptions")
    ? undefined
    : { ...asFields(body.stream_options), include_usage: true };
  // Only a limit of the agent's is renamed. One that the caller sent is the caller's to mend.
  if (quirks.has("maxCompletionTokens") && request.native.fields.max_tokens == null) {
    body.max_completion_tokens ??= body.max_tokens;
    body.max_tokens = undefined;
  }
}

/** A hook that takes out a call or a text leaves a gap in its message, whose two sides are still one message. */
function joined(entries: readonly Entry[]): Entry[] {
  const whole: Entry[] = [];
  for (const entry of entries) {
    const { message, at } = entry.parts[0]?.native ?? {};
    const last = whole.at(-1);
    if (message || at === undefined || entry.role === "tool" || last?.role !== entry.role) whole.push(entry);
    else whole[whole.length - 1] = { ...last, parts: [...last.parts, ...entry.parts] };
  }
  return whole;
}

function* writeEntry(entry: Entry): Steps<Fields> {
  const { role, parts } = entry;
  if (role === "tool") return toResultBlock(entry.callId, parts[0] as PartOf<"result">, parts.slice(1));
  return { ...(yield* toMessage(role, parts)), ...parts.find(isReasoning)?.native?.fields };
}
