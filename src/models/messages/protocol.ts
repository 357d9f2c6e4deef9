import type { Json } from "../../schema/json.ts";
import type { ToolChoice } from "../../schema/messages.ts";
import { asCount, asFields, asText } from "../decoder.ts";
import { type EndpointOptions, requestBody } from "../endpoint.ts";
import { takesCommonFile } from "../fit/files.ts";
import { wellFormedJson } from "../fit/json.ts";
import { ANTHROPIC_STRICT, strictSchema } from "../fit/output-schema.ts";
import { textIn } from "../fit/parts.ts";
import { askForCall, askForOutput, fitRequest } from "../fit/request.ts";
import { type SignedHistory, signedHistory } from "../fit/signed.ts";
import { NO_TOOL_ROLE, withoutToolRole } from "../fit/spoken.ts";
import type { Turn } from "../fit/turns.ts";
import type { ModelRequest } from "../model.ts";
import type { Call, Protocol, Quirk } from "../protocol.ts";
import { type Answer, messagesDecoder } from "./decoder.ts";
import { anthropicMessages } from "./messages.ts";

const QUIRKS = {
  /** The last resort, for thinking that no fingerprint could judge. */
  noThinking: {
    refusal: /thinking.{0,200}(signature|conversation|modified)|signature.{0,200}thinking/i,
    passing: true,
  },
  noCaching: { refusal: /cache_control/ },
  shortAnswers: { refusal: /max_tokens/ },
  /** The newest models, and any with a thinking budget. */
  noForcedCalls: { refusal: /tool_choice|forced tool/i },
  noToolRole: { refusal: NO_TOOL_ROLE },
  noPrefill: { refusal: /prefill|must end with a user message/i },
  noOutputFormat: {
    refusal: /output_config|output.format|structured output|schema is too complex|grammar/i,
    passing: true,
  },
} satisfies Record<string, Quirk>;

type Name = keyof typeof QUIRKS;

/** The protocol demands a limit, which thinking shares with the answer. Every current model allows this one. */
const DEFAULT_TOKENS = 32_000;
const SHORT_ANSWER_TOKENS = 8192;

const isThinking = (part: object): boolean => /^(redacted_)?thinking$/.test(asText(asFields(part).type));

export function createProtocol(options: EndpointOptions): Protocol<Name> {
  const known = new Set<Name>();
  if (asFields(options.body?.thinking).type === "enabled") known.add("noForcedCalls");
  return { quirks: QUIRKS, known, begin: (request) => begin(options, request) };
}

function begin({ model, body }: EndpointOptions, request: ModelRequest): Call<Name> {
  const asked = fitRequest(request, { takesFile: takesCommonFile, richResults: true });
  const answer: Answer = { slots: [], pauses: 0 };
  let history: SignedHistory;

  function write(quirks: ReadonlySet<Name>): string {
    const schema =
      asked.output && !quirks.has("noOutputFormat") ? strictSchema(asked.output, ANTHROPIC_STRICT) : undefined;
    let fit = schema ? asked : askForOutput(asked);
    if (quirks.has("noForcedCalls")) fit = askForCall(fit);
    if (quirks.has("noToolRole")) fit = { ...fit, turns: withoutToolRole(fit.turns) };
    if (quirks.has("noPrefill") && fit.turns.at(-1)?.role === "assistant")
      fit = { ...fit, turns: [...fit.turns, { role: "user", content: "Continue." }] };
    history = signedHistory(fit, isThinking, !quirks.has("noThinking"));
    const paused: Turn = { role: "assistant", content: textIn(answer.slots), state: answer.slots as Json };

    const { instructions, settings } = fit;
    const effort = settings.reasoningEffort;
    const fields = {
      model,
      system: instructions.trim() ? instructions : undefined,
      messages: anthropicMessages([...history.turns, paused]),
      stream: true,
      max_tokens: settings.maxOutputTokens,
      temperature: settings.temperature,
      top_p: settings.topP,
      top_k: settings.topK,
      stop_sequences: settings.stopSequences,
      tool_choice: toolChoice(fit.toolChoice, settings.parallelToolCalls),
      output_config:
        schema || effort
          ? {
              ...asFields(body?.output_config),
              ...(effort && { effort }),
              ...(schema && { format: { type: "json_schema", schema } }),
            }
          : undefined,
    };
    const short = SHORT_ANSWER_TOKENS + asCount(asFields(body?.thinking).budget_tokens);
    const defaults = {
      max_tokens: quirks.has("shortAnswers") ? short : Math.max(DEFAULT_TOKENS, short),
      cache_control: quirks.has("noCaching") ? undefined : { type: "ephemeral" },
    };
    const tools = fit.tools.map(({ name, description, parameters }) => ({
      name,
      description,
      input_schema: parameters,
    }));
    return wellFormedJson(requestBody(defaults, body, fields, tools));
  }

  return {
    body: write,
    decoder: (emit) => messagesDecoder(asked.restoring(emit), answer, (slots) => history.bind(slots)),
  };
}

function toolChoice(choice: ToolChoice | undefined, parallel: boolean | undefined): object | undefined {
  if (choice === "none") return { type: "none" };
  if (choice === undefined && parallel !== false) return undefined;
  const how =
    typeof choice === "object" ? { type: "tool", name: choice.name } : { type: choice === "required" ? "any" : "auto" };
  return parallel === false ? { ...how, disable_parallel_tool_use: true } : how;
}
