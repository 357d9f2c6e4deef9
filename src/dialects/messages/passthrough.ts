import type { Steps } from "../../util/pace.ts";
import { ANTHROPIC_STRICT, strictSchema } from "../fit/schemas.ts";
import { joinTexts, type NativeCall, type NativeDialect, nativeAdapter } from "../passthrough/writer.ts";
import { asCount, asFields, asText, type Entry, isBlank } from "../wire.ts";
import type { Adapter, AdapterOptions } from "../writer.ts";
import { messagesDecoder } from "./decoder.ts";
import { budgetWithin, planThinking } from "./thinking.ts";
import { isThinking, toBlock, toMessages, toToolChoice } from "./wire.ts";
import { DEFAULT_TOKENS, QUIRKS, toTool } from "./writer.ts";

// Writes a caller's Messages request for a provider that speaks Messages.

const DIALECT: NativeDialect<"noThinking"> = {
  // A blocked call or a new mask changes what earlier thinking was signed for.
  quirks: { noThinking: QUIRKS.noThinking },
  richResults: true,
  textInputs: false,
  settings: {
    maxOutputTokens: ["max_tokens"],
    temperature: ["temperature"],
    topP: ["top_p"],
    topK: ["top_k"],
    stopSequences: ["stop_sequences"],
  },
  formats: ["output_config.format", "output_format"],
  toFormat: (schema) => ({ type: "json_schema", schema: strictSchema(schema, ANTHROPIC_STRICT) ?? schema }),
  nameOf: ({ name, type }) => asText(name ?? type),
  toTool: (spec, own) => ({ ...own, ...toTool(spec) }),
  toToolChoice: ({ toolChoice, settings }) => toToolChoice(toolChoice, settings.parallelToolCalls),
  write,
  decoder: (emit, { stream }) =>
    messagesDecoder(emit, { parts: [], pauses: 0 }, () => {}, { isStreamed: stream === true, isNative: true }),
};

export const createAdapter = (options: AdapterOptions): Adapter => nativeAdapter(DIALECT, options);

function* write({ body, leading, entries, request, quirks }: NativeCall<"noThinking">): Steps<void> {
  const { settings, native } = request;
  const parts = leading.filter((part) => !isBlank(part));
  const isList = leading.some((part) => Array.isArray(part.native?.message?.content));
  if (parts.length > 0) body.system = isList ? parts.map(toBlock) : joinTexts(parts);
  body.messages = yield* toMessages(quirks.has("noThinking") ? entries.map(withoutThinking) : entries);
  body.max_tokens ??= DEFAULT_TOKENS;
  // A request for no tokens only fills the cache, and may not stream.
  if (body.max_tokens === 0) body.stream = undefined;

  const hasChanged = (...names: string[]) => names.some((name) => native.changed.includes(name));
  if (hasChanged("parallelToolCalls") && body.tools) body.tool_choice = DIALECT.toToolChoice(request);
  if (hasChanged("reasoningEffort", "reasoningBudget")) {
    const { thinking, effort } = planThinking(settings, undefined, new Set());
    if (hasChanged("reasoningBudget") || !body.thinking) body.thinking = thinking;
    if (effort ?? body.output_config) body.output_config = { ...asFields(body.output_config), effort };
  }
  const thinking = asFields(body.thinking);
  // The agent's ceiling may leave no room for the caller's budget.
  if (hasChanged("maxOutputTokens") && thinking.type === "enabled") {
    const budget = budgetWithin(asCount(thinking.budget_tokens), asCount(body.max_tokens), false);
    body.thinking = budget && { ...thinking, budget_tokens: budget };
  }
}

function withoutThinking(entry: Entry): Entry {
  const parts = entry.parts.map((part) =>
    part.native && isThinking(part.native.fields) ? { ...part, native: { ...part.native, fields: {} } } : part,
  );
  return { ...entry, parts };
}
