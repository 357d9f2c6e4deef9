import type { ModelMessage, ModelRequest } from "../../models/model.ts";
import type { JsonObject } from "../../schema/json.ts";
import type { PartOf } from "../../schema/parts.ts";
import { atOnce, isStepDue, type Steps } from "../../util/pace.ts";
import { LIMIT_TOO_LARGE } from "../errors.ts";
import { openaiFormat } from "../fit/schemas.ts";
import { partsToSend } from "../fit/state.ts";
import { NO_TOOL_ROLE, shortHash, type TextMessage, withoutToolRole } from "../fit/turns.ts";
import { type Fields, wellFormedInSteps } from "../wire.ts";
import {
  type Adapter,
  type AdapterOptions,
  askForOutput,
  type FitRequest,
  fitRequest,
  NO_STRICT_TOOLS,
  type Quirk,
  requestBody,
  withoutStrictTools,
} from "../writer.ts";
import { chatDecoder, type Observed, type ReasoningField } from "./decoder.ts";
import { CHAT, isReasoning, toMessage, toResultBlock } from "./wire.ts";

// Writes a request for a provider that speaks chat completions.

/** How DeepSeek and Kimi refuse a call that comes back without its reasoning. */
export const NEEDS_REASONING: RegExp =
  /reasoning_content.{0,60}(passed back|missing|required)|(missing|requires?).{0,20}reasoning_content/i;

/** Google's documented stand-in, for a call that Gemini did not make or whose signature was not kept. */
const UNSIGNED = { google: { thought_signature: "skip_thought_signature_validator" } };

export const QUIRKS = {
  /** Gemini. */
  needsSignatures: { refusal: /missing.{0,20}thought.?signature/i },
  needsReasoning: { refusal: NEEDS_REASONING },
  /** Mistral and Groq. */
  refusesReasoning: { refusal: /\breasoning(_content)?\b/ },
  /** Mistral. */
  shortCallIds: { refusal: /tool call ids?.{0,120}(length (of )?9|9 char)/i },
  noToolRole: { refusal: NO_TOOL_ROLE },
  /** Given no limit, vLLM allows what is left of the window, which is less than the limit that it refused. */
  noRoomForLimit: { refusal: LIMIT_TOO_LARGE, perRequest: true },
  /** OpenAI's reasoning models refuse the old name, and many other servers know no other. */
  maxCompletionTokens: { refusal: /max_completion_tokens/ },
  noStreamOptions: { refusal: /stream_options/ },
  noOutputFormat: { refusal: /response.format|json.schema|json mode|grammar/i, perRequest: true },
  noStrictTools: NO_STRICT_TOOLS,
} satisfies Record<string, Quirk>;

type Name = keyof typeof QUIRKS;

export const toToolChoice = ({ toolChoice }: Pick<ModelRequest, "toolChoice">): unknown =>
  typeof toolChoice === "object" ? { type: "function", function: toolChoice } : toolChoice;

export const toFormat = (schema: JsonObject): Fields => ({ type: "json_schema", json_schema: openaiFormat(schema) });

export function createAdapter({
  model,
  body,
  provider,
  takesFile,
  outputWithTools = true,
}: AdapterOptions): Adapter<Name> {
  const observed: Observed = {};
  // Any quirk is learnt from a refusal. Knowing it from the host or the model's name saves that one request.
  const known = new Set<Name>();
  if (provider === "openai" || provider === "azure.ai.openai") known.add("maxCompletionTokens");
  if (provider?.startsWith("gcp.") && /gemini/i.test(model)) known.add("needsSignatures");
  if (provider === "mistral_ai") known.add("refusesReasoning").add("shortCallIds");
  if (provider === "deepseek" || /^deepseek-(?!r1)/i.test(model)) known.add("needsReasoning");

  function* write(given: FitRequest, quirks: ReadonlySet<Name>): Steps<string> {
    let fit = quirks.has("noStrictTools") ? withoutStrictTools(given) : given;
    if (quirks.has("noOutputFormat")) fit = askForOutput(fit);
    const { instructions, turns, settings, output, tools } = fit;
    // A proxy may pass from one provider to another, so the later finding holds.
    const reasoning = [...quirks].findLast((name) => name === "needsReasoning" || name === "refusesReasoning");
    const messages = yield* writeMessages(quirks.has("noToolRole") ? yield* withoutToolRole(turns) : turns, {
      reasoning: reasoning === "needsReasoning" ? "required" : reasoning ? "refused" : observed.reasoningField,
      shortCallIds: quirks.has("shortCallIds"),
      needsSignatures: quirks.has("needsSignatures"),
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
      tool_choice: toToolChoice(fit),
      response_format: output && toFormat(output),
    };
    const defaults = quirks.has("noStreamOptions") ? {} : { stream_options: { include_usage: true } };
    const functions = tools.map((tool) => ({ type: "function", function: tool }));
    const whole = requestBody(defaults, body, fields, functions);
    const noLimit = quirks.has("noRoomForLimit") && { max_tokens: undefined, max_completion_tokens: undefined };
    return yield* wellFormedInSteps({ ...whole, ...noLimit });
  }

  return {
    quirks: QUIRKS,
    known,
    *begin(request) {
      const fitted = yield* fitRequest(request, { takesFile });
      const fit = outputWithTools ? fitted : outputOrTools(fitted, request);
      return { body: (quirks) => write(fit, quirks), decoder: (emit) => chatDecoder(fit.restoring(emit), observed) };
    },
  };
}

/**
 * For a server that enforces a schema from the first token, which leaves no way to call a tool. While the model may
 * call one, it is only asked for the schema. Once it has answered wrongly, it is held to it, and has no tools.
 */
function outputOrTools(fit: FitRequest, { output }: ModelRequest): FitRequest {
  if (!output || fit.tools.length === 0) return fit;
  if (!output.isRetry && fit.toolChoice !== "none") return askForOutput(fit);
  return { ...fit, tools: [], toolChoice: undefined, settings: { ...fit.settings, parallelToolCalls: undefined } };
}

interface MessageRules {
  /** Whether reasoning must or must not go back; or else the field in which the server has been sending it. */
  reasoning: "required" | "refused" | ReasoningField | undefined;
  shortCallIds: boolean;
  needsSignatures: boolean;
}

function* writeMessages(messages: readonly ModelMessage[], rules: MessageRules): Steps<Fields[]> {
  const written: Fields[] = [];
  for (const message of messages) {
    // Most of a long history is bare text, which would only be taken apart and put together again.
    const isBare = message.role !== "tool" && rules.reasoning !== "required" && isBareText(message);
    written.push(isBare ? { role: message.role, content: message.content } : yield* writeMessage(message, rules));
    if (isStepDue()) yield;
  }
  return written;
}

function* writeMessage(message: ModelMessage, rules: MessageRules): Steps<Fields> {
  const idOf = (callId: string): string => (rules.shortCallIds ? atOnce(shortHash(callId)).slice(0, 9) : callId);
  const parts = partsToSend(message, CHAT, message.role === "assistant");
  if (message.role === "tool") return toResultBlock(idOf(message.callId), parts[0] as PartOf<"result">, parts.slice(1));

  const written = yield* toMessage(message.role, parts, idOf);
  const calls = written.tool_calls as Fields[] | undefined;
  // A provider needs its own reasoning back only beside calls.
  if (!calls)
    return message.role === "assistant" && rules.reasoning === "required"
      ? { ...written, reasoning_content: "" }
      : written;
  if (rules.needsSignatures) signCalls(calls);
  return { ...reasoningFields(message, parts.find(isReasoning)?.native?.fields, rules), ...written };
}

/** Gemini signs only the first of a reply's calls. If that is signed, the rest go back as they came. */
export function signCalls(calls: readonly Fields[]): void {
  if (!calls[0]?.extra_content) for (const call of calls) call.extra_content ??= UNSIGNED;
}

function isBareText(message: TextMessage): boolean {
  if (message.state || message.reasoning) return false;
  return !message.files?.length && !message.toolCalls?.length && message.content.trim() !== "";
}

/** What goes back beside a turn's calls. This run's reasoning is in `kept`, and an earlier run's on the message. */
function reasoningFields(message: TextMessage, kept: Fields = {}, { reasoning: rule }: MessageRules): Fields {
  if (rule !== "refused" && rule !== "required")
    return message.state || !rule || !message.reasoning ? kept : { [rule]: message.reasoning };
  const { reasoning, reasoning_content, ...others } = kept;
  if (rule === "refused") return others;
  return { ...others, reasoning_content: reasoning_content ?? reasoning ?? message.reasoning ?? "" };
}
