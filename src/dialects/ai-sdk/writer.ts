import { type Part, partsOfType } from "../../schema/parts.ts";
import { parseInSteps } from "../../util/large-json.ts";
import { isStepDue, type Steps } from "../../util/pace.ts";
import { ANTHROPIC_STRICT, openaiFormat, strictSchema } from "../fit/schemas.ts";
import { partsToSend, readState, type SignedHistory, signedHistory } from "../fit/state.ts";
import type { FitTurn } from "../fit/turns.ts";
import { asFields, type Fields, isPdf, pdfName, wellFormedInSteps } from "../wire.ts";
import { askForOutput, type FitRequest } from "../writer.ts";
import { AI_SDK } from "./decoder.ts";

// Writes the options for a call to an AI SDK language model.

export interface SdkTarget {
  /** The model's `provider`, such as `openai.responses`. */
  provider: string;
  modelId: string;
  specificationVersion: string;
  /** Whether calls of earlier runs must come with their reasoning. Set once the provider has said so. */
  needsReasoning: boolean;
}

const isBeforeV4 = (specificationVersion: string): boolean => /^v[23]$/.test(specificationVersion);

/** Claude's thinking, from whichever provider. Other providers' reasoning is not bound to what came before it. */
function isSigned(block: Fields): boolean {
  return Object.values(asFields(block.providerOptions)).some(
    (fields) => asFields(fields).signature || asFields(fields).redactedData,
  );
}

/** The options of `doStream`, but for its signal. */
export function* callOptions(
  request: FitRequest,
  target: SdkTarget,
): Steps<{ options: Fields; history: SignedHistory }> {
  const claude = target.provider.includes("anthropic");
  const openai = /^(openai|azure)\b/.test(target.provider);
  const format = request.output && openaiFormat(request.output);
  const schema = request.output && (claude ? strictSchema(request.output, ANTHROPIC_STRICT) : format?.schema);
  // Most other packages pass a schema on only if they were told that the model takes one, and say nothing otherwise.
  const enforced = schema && (claude || openai || target.provider.startsWith("google"));
  const fit = enforced ? request : askForOutput(request);
  const history = yield* signedHistory(fit, AI_SDK, isSigned);

  const { instructions, tools, toolChoice = "auto" } = fit;
  const { reasoningEffort: _effort, parallelToolCalls: _parallel, ...settings } = fit.settings;
  const options = {
    ...settings,
    ...packageOptions(target, fit, format?.strict === false && !claude),
    prompt: [
      ...(instructions ? [{ role: "system", content: instructions }] : []),
      ...(yield* writePrompt(history.turns, target)),
    ],
    responseFormat: schema && { type: "json", name: "output", schema },
    ...(tools.length > 0 && {
      tools: tools.map(({ name, description, parameters, strict }) => ({
        type: "function",
        name,
        description,
        inputSchema: parameters,
        strict,
      })),
      toolChoice: typeof toolChoice === "object" ? { type: "tool", toolName: toolChoice.name } : { type: toolChoice },
    }),
  };
  const json = yield* wellFormedInSteps(options);
  yield* history.prepare(json);
  return { options: (yield* parseInSteps(json)) as Fields, history };
}

/** The settings that each package must be told in its own words, unless its specification has a common name for one. */
function packageOptions(target: SdkTarget, { settings, tools, toolChoice }: FitRequest, loose: boolean): Fields {
  const { reasoningEffort, parallelToolCalls: parallel, providerOptions: given } = settings;
  if (reasoningEffort === undefined && parallel === undefined && !loose) return {};
  const { provider, modelId } = target;
  const name = provider.includes("anthropic") ? "anthropic" : provider.replace(/\..*/, "");
  const key = name === "azure" && !given?.azure ? "openai" : name;
  const hasCommonOption = !isBeforeV4(target.specificationVersion);
  const mustCall = tools.length > 0 && (toolChoice === "required" || typeof toolChoice === "object");
  const { reasoning, own } =
    reasoningEffort === undefined
      ? { own: asFields(given?.[key]) }
      : withEffort(reasoningEffort, asFields(given?.[key]), { key, modelId, hasCommonOption, mustCall });
  let added: Fields = {};
  if (key === "anthropic") added = { disableParallelToolUse: parallel === false || undefined };
  else if (key !== "google") {
    // Packages built on the OpenAI-compatible one put an option that they do not know into the request as it is.
    const option = /^(openai|azure|groq|mistral)$/.test(key) ? "parallelToolCalls" : "parallel_tool_calls";
    added = { strictJsonSchema: loose ? false : undefined, [option]: parallel };
  }
  const set = Object.entries(added).filter(([, value]) => value !== undefined);
  return { reasoning, providerOptions: { ...given, [key]: { ...own, ...Object.fromEntries(set) } } };
}

function* writePrompt(turns: readonly FitTurn[], { specificationVersion, needsReasoning }: SdkTarget): Steps<object[]> {
  /** A call's metadata may point at the provider's own record of it, so such a call keeps the provider's id. */
  const providerIds = new Map<string, string>();
  const idOf = (callId: string) => providerIds.get(callId) ?? callId;

  function toBlock(part: Part): Fields {
    const fields = part.native?.fields ?? {};
    switch (part.type) {
      case "text":
        return { type: "text", text: part.text, ...fields };
      case "call": {
        const { callId, name, input } = part.call;
        return { type: "tool-call", toolCallId: idOf(callId), toolName: name, input, ...fields };
      }
      case "file": {
        const { file } = part;
        const data = isBeforeV4(specificationVersion) ? file.data : { type: "data", data: file.data };
        return { type: "file", mediaType: file.mediaType, filename: isPdf(file) ? pdfName(file) : file.name, data };
      }
      default:
        return fields;
    }
  }

  const messages: { role: string; content: object[] }[] = [];
  for (const turn of turns) {
    if (isStepDue()) yield;
    if (turn.role === "tool") {
      const output = { type: turn.status === "ok" ? "text" : "error-text", value: turn.output };
      const result = { type: "tool-result", toolCallId: idOf(turn.callId), toolName: turn.name, output };
      const last = messages.at(-1);
      if (last?.role === "tool") last.content.push(result);
      else messages.push({ role: "tool", content: [result] });
      continue;
    }
    const state = readState(turn, AI_SDK);
    for (const [i, { call, native }] of partsOfType(state, "call").entries()) {
      const callId = turn.toolCalls?.[i]?.callId;
      if (callId && call.callId && native?.fields.providerOptions) providerIds.set(callId, call.callId);
    }
    const isFromEarlierRun = state.length === 0 && turn.toolCalls?.length;
    const reasoning = needsReasoning && isFromEarlierRun ? [{ type: "reasoning", text: turn.reasoning || " " }] : [];
    messages.push({ role: turn.role, content: [...reasoning, ...partsToSend(turn, AI_SDK).map(toBlock)] });
  }
  return messages;
}

// How an AI SDK model is told the reasoning effort. Specification v4 has a common option for it, which each package
// turns into what its model takes. Earlier packages pass on whatever they are given, so that is chosen here.

const COMMON_EFFORT = /^(provider-default|none|minimal|low|medium|high|xhigh|max)$/;

/** These take a budget of tokens, and refuse an effort or a level. */
const CLAUDE_WITH_BUDGET = /claude-(3-7|haiku-4|sonnet-4(-[05]|[-@]20|$)|opus-4(-[01]|[-@]20|$))/;
const GEMINI_WITH_BUDGET = /gemini-2\.5/;

/** The budgets that Google's own chat completions endpoint uses. Any higher effort has the largest. */
const BUDGETS = new Map([
  ["none", 0],
  ["minimal", 1024],
  ["low", 1024],
  ["medium", 8192],
]);
const LARGEST_BUDGET = 24_576;
/** Gemini 2.5 Pro cannot stop thinking. */
const SMALLEST_PRO_BUDGET = 128;

interface EffortTarget {
  /** The package's key in `providerOptions`. */
  key: string;
  modelId: string;
  hasCommonOption: boolean;
  /** The request makes the model call a tool. */
  mustCall: boolean;
}

/**
 * Expresses an effort as the common `reasoning` option, or else in the package's `own` options. It replaces any effort
 * that the user set there, but not a budget of tokens.
 */
function withEffort(effort: string, own: Fields, model: EffortTarget): { reasoning?: string; own: Fields } {
  const { key, modelId } = model;
  // Claude refuses a budget beside a forced call. The common option would give one to Opus 4.5 too, which takes an effort.
  if (model.mustCall && CLAUDE_WITH_BUDGET.test(modelId)) return { own };
  const isCommon = model.hasCommonOption && !(model.mustCall && modelId.includes("claude-opus-4-5"));
  const { effort: _effort, reasoningEffort: _reasoningEffort, ...rest } = own;
  const { thinkingLevel: _level, ...thinkingConfig } = asFields(own.thinkingConfig);
  if (isCommon && COMMON_EFFORT.test(effort))
    return { reasoning: effort, own: own.thinkingConfig ? { ...rest, thinkingConfig } : rest };
  if (key === "anthropic") return { own: { ...claudeOptions(effort, modelId), ...rest } };
  if (key !== "google") return { own: { ...rest, reasoningEffort: effort } };
  // Gemini refuses a level beside a budget.
  const chosen = thinkingConfig.thinkingBudget === undefined && geminiOptions(effort, modelId);
  return { own: { ...rest, thinkingConfig: { ...thinkingConfig, ...chosen } } };
}

function claudeOptions(effort: string, modelId: string): Fields {
  if (effort === "none") return { thinking: { type: "disabled" } };
  if (CLAUDE_WITH_BUDGET.test(modelId)) return { thinking: { type: "enabled", budgetTokens: budgetFor(effort) } };
  return { effort: effort === "minimal" ? "low" : effort };
}

function geminiOptions(effort: string, modelId: string): Fields {
  const isPro = modelId.includes("-pro");
  if (GEMINI_WITH_BUDGET.test(modelId))
    return { thinkingBudget: Math.max(budgetFor(effort), isPro ? SMALLEST_PRO_BUDGET : 0) };
  if (effort === "none" || effort === "minimal") return { thinkingLevel: isPro ? "low" : "minimal" };
  return { thinkingLevel: effort === "xhigh" || effort === "max" ? "high" : effort };
}

const budgetFor = (effort: string): number => BUDGETS.get(effort) ?? LARGEST_BUDGET;
