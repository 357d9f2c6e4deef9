import type { ModelSettings } from "../../schema/messages.ts";
import { budgetFor, effortFor } from "../reasoning.ts";
import { asCount, asFields, type Fields } from "../wire.ts";
import type { Quirk } from "../writer.ts";

// How Claude is asked to think. Its older models take only a budget of tokens, and its newest only an effort.

export const THINKING_QUIRKS = {
  /** A level that the model lacks is the sender's mistake, and does not match. */
  noEffort: {
    refusal:
      /support (the )?.?effort\b(?! level)|(effort|output_config)\W+(parameter )?(is )?(not supported|extra inputs)/i,
  },
  noBudget: { refusal: /(thinking.type.enabled|budget_tokens)\W+(is )?(not supported|extra inputs)/i },
  noAdaptiveThinking: { refusal: /adaptive(\W+thinking)?\W+(is )?not supported|input tag 'adaptive'/i },
} satisfies Record<string, Quirk>;

type Name = keyof typeof THINKING_QUIRKS;

/** What a model's name tells of these quirks, which saves a refusal. */
export function thinkingQuirksOf(model: string): Name[] {
  if (/claude-opus-4[-.]5/.test(model)) return ["noAdaptiveThinking"];
  if (/claude-(3|[a-z]+-4([-.][015]\b|[-@]\d{8}|$))/.test(model)) return ["noAdaptiveThinking", "noEffort"];
  return /claude-[a-z]+-(4[-.][78]|[5-9])\b/.test(model) ? ["noBudget"] : [];
}

const MIN_BUDGET = 1024;

/** A request's `thinking`, if the settings decide it, and its `output_config.effort`. */
interface Thinking {
  thinking?: Fields;
  effort?: string;
}

export function planThinking(
  { reasoningEffort, reasoningBudget, maxOutputTokens }: ModelSettings,
  body: Fields | undefined,
  quirks: ReadonlySet<string>,
): Thinking {
  const has = (quirk: Name) => quirks.has(quirk);
  const asked = reasoningEffort ?? (reasoningBudget ? effortFor(reasoningBudget) : undefined);
  if (!asked) return {};
  // Claude has no word for less than `low`.
  const effort = has("noEffort") ? undefined : asked === "none" || asked === "minimal" ? "low" : asked;
  const own = asFields(body?.thinking);
  const isLeftToBody = body && "thinking" in body && !(own.type === "enabled" && reasoningBudget);
  if (isLeftToBody || asked === "none" || reasoningBudget === 0) return { effort };

  const needsBudget = reasoningBudget !== undefined || has("noAdaptiveThinking") || has("noEffort");
  if (!needsBudget || has("noBudget")) return { thinking: { type: "adaptive" }, effort };
  const budget = budgetWithin(
    reasoningBudget ?? budgetFor(asked),
    maxOutputTokens ?? asCount(body?.max_tokens, Infinity),
    !reasoningBudget,
  );
  return {
    thinking: budget ? { ...own, type: "enabled", budget_tokens: budget } : undefined,
    // An effort that only restates the budget adds nothing, and many models that take a budget refuse it.
    effort: reasoningBudget && asked === effortFor(reasoningBudget) ? undefined : effort,
  };
}

/** The budget must be less than the limit. Where hookline has to choose it, half is left for the answer. */
export function budgetWithin(wanted: number, limit: number, isGuess: boolean): number | undefined {
  const budget = Math.max(MIN_BUDGET, isGuess || wanted >= limit ? Math.min(wanted, Math.floor(limit / 2)) : wanted);
  return budget < limit ? budget : undefined;
}

/** The sampling settings that cannot be had, if the settings turn thinking on. */
export function refusedWithThinking(
  settings: ModelSettings,
  body: Fields | undefined,
  quirks: ReadonlySet<string>,
): (keyof ModelSettings)[] {
  if (!planThinking(settings, body, quirks).thinking) return [];
  const { temperature = 1, topP = 1, topK } = settings;
  const refused = { topK: topK !== undefined, topP: topP < 0.95, temperature: temperature !== 1 };
  return (["topK", "topP", "temperature"] as const).filter((name) => refused[name]);
}
