import { asFields, type Fields } from "../wire.ts";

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

export interface Reasoner {
  /** The package's key in `providerOptions`. */
  key: string;
  modelId: string;
  hasCommonOption: boolean;
  /** The request makes the model call a tool. */
  mustCall: boolean;
}

/**
 * The common option, and the package's `own` options, for this effort. It replaces an effort among those, but a budget
 * of tokens there stands.
 */
export function withEffort(effort: string, own: Fields, model: Reasoner): { reasoning?: string; own: Fields } {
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
