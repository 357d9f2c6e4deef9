// Some providers are told how hard to think in a word, and others in tokens. This turns each into the other.

const BUDGETS: Partial<Record<string, number>> = { minimal: 1024, low: 2048, medium: 8192, high: 16_384 };
/** For `xhigh`, `max` and whatever comes after them. */
const HIGHEST_BUDGET = 24_576;

export const effortFor = (budget: number): string => (budget < 4096 ? "low" : budget < 16_384 ? "medium" : "high");

export const budgetFor = (effort: string): number =>
  (Object.hasOwn(BUDGETS, effort) && BUDGETS[effort]) || HIGHEST_BUDGET;
