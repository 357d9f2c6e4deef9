import type { Part, PartOf } from "../../schema/parts.ts";
import { mapEach, type Steps } from "../../util/pace.ts";
import { fitInput } from "../fit/turns.ts";
import { nameOf } from "../openai/wire.ts";
import { joinTexts, type NativeCall, type NativeDialect, nativeAdapter } from "../passthrough/writer.ts";
import { asText, type Entry, keepsShape, nativeOf } from "../wire.ts";
import type { Adapter, AdapterOptions } from "../writer.ts";
import { nativeDecoder } from "./native-decoder.ts";
import { addsTools, KEPT_CALL, RESPONSES, toItems } from "./wire.ts";
import { toFormat, toTool, toToolChoice } from "./writer.ts";

// Writes a caller's Responses request for a provider that speaks Responses.

type Name = "strayReasoning";

const DIALECT: NativeDialect<Name> = {
  quirks: {
    // The call that an item of reasoning led to may have been blocked.
    strayReasoning: { refusal: /type 'reasoning' was provided without|required 'reasoning' item/i, perRequest: true },
  },
  richResults: true,
  textInputs: true,
  settings: {
    maxOutputTokens: ["max_output_tokens"],
    temperature: ["temperature"],
    topP: ["top_p"],
    reasoningEffort: ["reasoning.effort"],
    parallelToolCalls: ["parallel_tool_calls"],
  },
  formats: ["text.format"],
  toFormat,
  nameOf,
  toTool(spec, own) {
    if (!own) return toTool(spec);
    return own.type === "function" ? { ...own, ...spec } : own.name ? { ...own, description: spec.description } : own;
  },
  toToolChoice,
  write,
  decoder: nativeDecoder,
};

export const createAdapter = (options: AdapterOptions): Adapter => nativeAdapter(DIALECT, options);

function* write({ body, leading, entries, quirks, offered }: NativeCall<Name>): Steps<void> {
  let items = (yield* mapEach(withMatchingKinds(entries), toItems)).flat();
  if (body.conversation) items = items.filter(({ name }) => name !== KEPT_CALL);
  items = items.map((item) => (addsTools(item) ? { ...item, tools: offered(item.tools) } : item));
  // An item's id ties it to the reasoning before it.
  if (quirks.has("strayReasoning"))
    items = items.filter(({ type }) => type !== "reasoning").map(({ id: _, ...item }) => item);
  if (leading.length > 0) body.instructions = joinTexts(leading);
  const [only] = items;
  const isString = typeof body.input === "string" && items.length === 1 && typeof only?.content === "string";
  if (items.length > 0 || body.input) body.input = isString ? only.content : items;
}

/**
 * An output must be of its call's kind. Most kinds have no room for a hook's words, such as why the call was blocked, so
 * such a call is told as a function's.
 */
function withMatchingKinds(entries: readonly Entry[]): readonly Entry[] {
  const kinds = new Map<string, string>();
  const reworded = new Set<string>();
  for (const entry of entries) {
    for (const { type, native } of entry.parts)
      if (type === "call" && native) kinds.set(asText(native.fields.call_id), asText(native.fields.type));
    if (entry.role !== "tool") continue;
    const result = entry.parts[0] as PartOf<"result">;
    const isText = typeof result.native?.fields.output === "string" && result.status === "ok";
    if (!isText && !keepsShape(result, "output")) reworded.add(entry.callId);
  }
  if (reworded.size === 0) return entries;

  const isPlain = (callId: string) => /^(?:|function_call|custom_tool_call)$/.test(kinds.get(callId) ?? "");
  function asFunction(part: Part): Part {
    const callId = asText(part.native?.fields.call_id);
    if (part.type !== "call" || !reworded.has(callId) || isPlain(callId)) return part;
    return { type: "call", author: "model", call: { ...part.call, callId, input: fitInput(part.call.input, false) } };
  }
  return entries.map((entry) => {
    if (entry.role !== "tool") return { ...entry, parts: entry.parts.map(asFunction) };
    if (!reworded.has(entry.callId)) return entry;
    const [result, ...files] = entry.parts as [Part, ...Part[]];
    const type = kinds.get(entry.callId) === "custom_tool_call" ? "custom_tool_call_output" : "function_call_output";
    const kept = isPlain(entry.callId) ? result.native?.fields : undefined;
    return { ...entry, parts: [{ ...result, native: nativeOf(RESPONSES, { ...kept, type }) }, ...files] };
  });
}
