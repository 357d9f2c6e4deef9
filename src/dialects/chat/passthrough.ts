import type { ModelRequest } from "../../models/model.ts";
import { LEADING, type Part, type PartOf } from "../../schema/parts.ts";
import { mapEach, type Steps } from "../../util/pace.ts";
import { fieldsOf, nameOf } from "../openai/wire.ts";
import { joinTexts, type NativeCall, type NativeDialect, nativeAdapter } from "../passthrough/writer.ts";
import { asFields, asList, type Entry, type Fields, nativeOf } from "../wire.ts";
import { type Adapter, type AdapterOptions, outputInstruction } from "../writer.ts";
import { chatDecoder } from "./decoder.ts";
import { CHAT, isReasoning, toMessage, toResultBlock } from "./wire.ts";
import { QUIRKS, signCalls, toFormat, toToolChoice } from "./writer.ts";

// Writes a caller's chat completions request for a provider that speaks chat completions.

const { noStreamOptions, maxCompletionTokens, needsSignatures } = QUIRKS;

type Name = "noStreamOptions" | "maxCompletionTokens" | "needsSignatures";

const DIALECT: NativeDialect<Name> = {
  quirks: { noStreamOptions, maxCompletionTokens, needsSignatures },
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

export function createAdapter(options: AdapterOptions): Adapter {
  const adapter = nativeAdapter(DIALECT, options);
  if (options.outputWithTools !== false) return adapter;
  return { ...adapter, begin: (request) => adapter.begin(outputOrTools(request)) };
}

/**
 * While the model may call a tool, it is only asked for the agent's schema. Once it has answered wrongly, it is held to
 * it, and has no tools. A schema of the caller's is left as it was sent, since nothing here would check the answer.
 */
function outputOrTools(request: ModelRequest): ModelRequest {
  const { output, tools, toolChoice, native } = request;
  if (!output || tools.length === 0 || !native?.changed.includes("output")) return request;
  if (output.isRetry || toolChoice === "none") return { ...request, tools: [], toolChoice: undefined };
  const text = outputInstruction(output.schema);
  const asking: Part = { type: "text", author: "hook", text, native: { ...nativeOf(CHAT), at: LEADING } };
  return { ...request, output: undefined, native: { ...native, system: [...native.system, asking] } };
}

function* write({ body, leading, entries, request, quirks }: NativeCall<Name>): Steps<void> {
  const messages = yield* mapEach(joined(entries), writeEntry);
  // A fallback, or a hook that blocks the one signed call, leaves calls that the caller has no way to sign.
  if (quirks.has("needsSignatures")) for (const { tool_calls: calls } of messages) signCalls(asList(calls));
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
