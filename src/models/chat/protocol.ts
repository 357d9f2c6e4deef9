import { type EndpointOptions, requestBody } from "../endpoint.ts";
import { takesCommonFile } from "../fit/files.ts";
import { wellFormedJson } from "../fit/json.ts";
import { openaiFormat } from "../fit/output-schema.ts";
import { askForOutput, type FitRequest, fitRequest } from "../fit/request.ts";
import { NO_TOOL_ROLE, withoutToolRole } from "../fit/spoken.ts";
import type { Protocol, Quirk } from "../protocol.ts";
import { providerAt } from "../providers.ts";
import { chatDecoder, type Heard } from "./decoder.ts";
import { chatMessages, NEEDS_REASONING } from "./messages.ts";

const QUIRKS = {
  needsReasoning: { refusal: NEEDS_REASONING },
  /** Mistral and Groq. */
  refusesReasoning: { refusal: /\breasoning(_content)?\b/ },
  /** Mistral. */
  shortCallIds: { refusal: /tool call ids?.{0,120}(length (of )?9|9 char)/i },
  noToolRole: { refusal: NO_TOOL_ROLE },
  /** OpenAI's reasoning models refuse the old name, and many other servers know no other. */
  maxCompletionTokens: { refusal: /max_completion_tokens/ },
  noStreamOptions: { refusal: /stream_options/ },
  noOutputFormat: { refusal: /response.format|json.schema|json mode|grammar/i, passing: true },
} satisfies Record<string, Quirk>;

type Name = keyof typeof QUIRKS;

export function createProtocol({ model, body }: EndpointOptions, url: URL): Protocol<Name> {
  const provider = providerAt(url);
  const heard: Heard = {};
  // A host or a model's name only saves the first refusal.
  const known = new Set<Name>();
  if (provider === "openai" || provider === "azure.ai.openai") known.add("maxCompletionTokens");
  if (provider === "mistral_ai") known.add("refusesReasoning").add("shortCallIds");
  if (provider === "deepseek" || /^deepseek-(?!r1)/i.test(model)) known.add("needsReasoning");

  function write(fit: FitRequest, quirks: ReadonlySet<Name>): string {
    const { instructions, turns, settings, toolChoice, output, tools } = quirks.has("noOutputFormat")
      ? askForOutput(fit)
      : fit;
    // A proxy may pass from one provider to another, so the later finding holds.
    const reasoning = [...quirks].findLast((name) => name === "needsReasoning" || name === "refusesReasoning");
    const messages = chatMessages(quirks.has("noToolRole") ? withoutToolRole(turns) : turns, {
      reasoning: reasoning === "needsReasoning" ? "required" : reasoning ? "refused" : heard.reasoningField,
      shortCallIds: quirks.has("shortCallIds"),
    });
    if (instructions) messages.unshift({ role: "system", content: instructions });
    const fields = {
      model,
      messages,
      stream: true,
      [quirks.has("maxCompletionTokens") ? "max_completion_tokens" : "max_tokens"]: settings.maxOutputTokens,
      temperature: settings.temperature,
      top_p: settings.topP,
      top_k: settings.topK,
      presence_penalty: settings.presencePenalty,
      frequency_penalty: settings.frequencyPenalty,
      stop: settings.stopSequences,
      seed: settings.seed,
      reasoning_effort: settings.reasoningEffort,
      parallel_tool_calls: settings.parallelToolCalls,
      tool_choice: typeof toolChoice === "object" ? { type: "function", function: toolChoice } : toolChoice,
      response_format: output && { type: "json_schema", json_schema: openaiFormat(output) },
    };
    const defaults = quirks.has("noStreamOptions") ? {} : { stream_options: { include_usage: true } };
    const functions = tools.map((tool) => ({ type: "function", function: tool }));
    return wellFormedJson(requestBody(defaults, body, fields, functions));
  }

  return {
    quirks: QUIRKS,
    known,
    begin(request) {
      const fit = fitRequest(request, { takesFile: takesCommonFile });
      return { body: (quirks) => write(fit, quirks), decoder: (emit) => chatDecoder(fit.restoring(emit), heard) };
    },
  };
}
