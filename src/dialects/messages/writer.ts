import type { ModelRequest, ToolSpec } from "../../models/model.ts";
import type { Json } from "../../schema/json.ts";
import type { ModelSettings } from "../../schema/messages.ts";
import type { Steps } from "../../util/pace.ts";
import { ANTHROPIC_STRICT, strictSchema } from "../fit/schemas.ts";
import { entriesOf, type SignedHistory, signedHistory, textIn } from "../fit/state.ts";
import { type FitTurn, NO_TOOL_ROLE, withoutToolRole } from "../fit/turns.ts";
import { asCount, asFields, asText, type Fields, wellFormedInSteps } from "../wire.ts";
import {
  type Adapter,
  type AdapterCall,
  type AdapterOptions,
  askForCall,
  askForOutput,
  type FitRequest,
  fitRequest,
  NO_STRICT_TOOLS,
  type Quirk,
  requestBody,
  withoutStrictTools,
} from "../writer.ts";
import { messagesDecoder, type PartialReply } from "./decoder.ts";
import { planThinking, refusedWithThinking, THINKING_QUIRKS, thinkingQuirksOf } from "./thinking.ts";
import { isThinking, MESSAGES, toMessages, toToolChoice } from "./wire.ts";

// Writes a request for a provider that speaks Anthropic's Messages.

export const QUIRKS = {
  /**
   * The provider refuses thinking that its fingerprint let through, or that has none. All thinking is then left out.
   */
  noThinking: {
    refusal: /thinking.{0,200}(signature|conversation|modified)|signature.{0,200}thinking/i,
    perRequest: true,
  },
  ...THINKING_QUIRKS,
  noCaching: { refusal: /cache_control/ },
  shortAnswers: { refusal: /max_tokens/ },
  /** A model that can be forced to call a tool only while it does not think. */
  noForcedThinking: { refusal: /thinking.{0,60}tool_choice/i, perRequest: true },
  /** The newest models. */
  noForcedCalls: { refusal: /tool_choice|forced tool/i },
  noToolRole: { refusal: NO_TOOL_ROLE },
  noPrefill: { refusal: /prefill|must end with a user message/i },
  noOutputFormat: {
    refusal: /output_config|output.format|structured output|schema is too complex|grammar/i,
    perRequest: true,
  },
  noStrictTools: NO_STRICT_TOOLS,
  /** A model that cannot think, or not in a turn that began without thinking, as one in a client's history may have. */
  cannotThink: { refusal: /\bthinking\b/i, perRequest: true },
} satisfies Record<string, Quirk>;

type Name = keyof typeof QUIRKS;

/** The protocol demands a limit, which thinking shares with the answer. Every current model allows this one. */
export const DEFAULT_TOKENS = 32_000;
const SHORT_ANSWER_TOKENS = 8192;

export function toTool({ name, description, parameters, strict }: ToolSpec): Fields {
  return { name, description, input_schema: parameters, strict };
}

export function createAdapter(options: AdapterOptions): Adapter<Name> {
  const known = new Set<Name>(thinkingQuirksOf(options.model));
  return {
    quirks: QUIRKS,
    known,
    refuses: (settings) => refusedWithThinking(settings, options.body, known),
    begin: (request) => begin(options, request),
  };
}

/** A model call: its request, the reply so far, and the history as it was last written. */
interface Call {
  fitted: FitRequest;
  /** As they were given: this protocol takes what fitting turns into something else. */
  settings: ModelSettings;
  reply: PartialReply;
  history?: SignedHistory;
}

function* begin(options: AdapterOptions, request: ModelRequest): Steps<AdapterCall<Name>> {
  const fitted = yield* fitRequest(request, { takesFile: options.takesFile, richResults: true, maxToolName: 128 });
  const call: Call = { fitted, settings: request.settings, reply: { parts: [], pauses: 0 } };
  return {
    body: (quirks) => write(options, call, quirks),
    decoder: (emit) =>
      messagesDecoder(fitted.restoring(emit), call.reply, (parts) => call.history?.bind(parts), {
        isStreamed: !isWarming(call),
      }),
  };
}

/** A request for no tokens only fills the cache. It may not stream, or ask for anything that implies an answer. */
const isWarming = ({ settings }: Call): boolean => settings.maxOutputTokens === 0;

function* write({ model, body }: AdapterOptions, call: Call, quirks: ReadonlySet<Name>): Steps<string> {
  const { fitted, reply } = call;
  const schema =
    fitted.output && !quirks.has("noOutputFormat") ? strictSchema(fitted.output, ANTHROPIC_STRICT) : undefined;
  let fit = schema ? fitted : askForOutput(fitted);
  const { thinking: planned, effort } = planThinking(call.settings, body, quirks);
  const thinking = quirks.has("cannotThink") ? undefined : planned;
  const { type: thinkingType, budget_tokens: budget } = asFields(thinking ?? body?.thinking);
  if (thinkingType === "enabled" || quirks.has("noForcedCalls") || quirks.has("noForcedThinking"))
    fit = askForCall(fit);
  if (quirks.has("noStrictTools")) fit = withoutStrictTools(fit);
  if (quirks.has("noToolRole")) fit = { ...fit, turns: yield* withoutToolRole(fit.turns) };
  if (quirks.has("noPrefill") && fit.turns.at(-1)?.role === "assistant")
    fit = { ...fit, turns: [...fit.turns, { role: "user", content: "Continue." }] };
  const history = yield* signedHistory(fit, MESSAGES, isThinking, !quirks.has("noThinking"));
  call.history = history;
  const paused: FitTurn = { role: "assistant", content: textIn(reply.parts), state: reply.parts as unknown as Json };

  const { instructions, settings } = fit;
  const mark = quirks.has("noCaching") ? undefined : { type: "ephemeral" };
  // The request's own mark lands on its last message, which no other conversation has.
  const systemMark = mark && body && "cache_control" in body ? body.cache_control : mark;
  const system = systemMark ? [{ type: "text", text: instructions, cache_control: systemMark }] : instructions;
  const fields = {
    model,
    system: instructions.trim() ? system : undefined,
    messages: trimPrefill(yield* toMessages(yield* entriesOf([...history.turns, paused], MESSAGES))),
    stream: true,
    max_tokens: call.settings.maxOutputTokens,
    thinking,
    temperature: settings.temperature,
    top_p: settings.topP,
    top_k: settings.topK,
    stop_sequences: settings.stopSequences,
    tool_choice: toToolChoice(fit.toolChoice, settings.parallelToolCalls),
    output_config:
      schema || effort
        ? {
            ...asFields(body?.output_config),
            ...(effort && { effort }),
            ...(schema && { format: { type: "json_schema", schema } }),
          }
        : undefined,
  };
  const short = SHORT_ANSWER_TOKENS + asCount(budget);
  const defaults = {
    max_tokens: quirks.has("shortAnswers") ? short : Math.max(DEFAULT_TOKENS, short),
    cache_control: mark,
  };
  const whole = requestBody(defaults, body, fields, fit.tools.map(toTool));
  const json = yield* wellFormedInSteps(isWarming(call) ? forWarming(whole) : whole);
  yield* history.prepare(json);
  return json;
}

function forWarming({ stream: _, ...body }: Fields): Fields {
  if (asFields(body.thinking).type === "enabled") body.thinking = undefined;
  if (/^(any|tool)$/.test(asText(asFields(body.tool_choice).type))) body.tool_choice = undefined;
  return body;
}

/** An assistant's turn that is to be continued is refused if it ends in white space. */
function trimPrefill(messages: Fields[]): Fields[] {
  const { role, content } = asFields(messages.at(-1));
  const last = asFields(role === "assistant" && Array.isArray(content) && content.at(-1));
  if (last.type === "text") last.text = asText(last.text).trimEnd();
  return messages;
}
