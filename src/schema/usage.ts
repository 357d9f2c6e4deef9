import * as z from "zod";

export const count = () => z.int().nonnegative();

export const Usage = z.lazy(() =>
  z
    .object({
      inputTokens: count(),
      outputTokens: count(),
      cachedInputTokens: count()
        .optional()
        .describe("The part of `inputTokens` that was read from the provider's cache."),
      cacheWriteTokens: count()
        .optional()
        .describe("The part of `inputTokens` that was written to the provider's cache."),
      reasoningTokens: count().optional().describe("The part of `outputTokens` that was spent on reasoning."),
      cost: z.number().nonnegative().optional().describe("In US dollars. Absent if no call had a price."),
      unpricedTokens: count().optional().describe("How many of the input and output tokens `cost` leaves out, if any."),
      estimated: z
        .literal(true)
        .optional()
        .describe("A call was cut short, or its provider gave no count, so its tokens are an estimate."),
    })
    .meta({ id: "Usage", description: "Tokens as the provider reports them, cached input included." }),
);
export type Usage = z.infer<typeof Usage>;

export const NO_USAGE: Usage = Object.freeze({ inputTokens: 0, outputTokens: 0 });

/** The counts that are parts of the input or the output, and that a provider may not report. */
export const USAGE_PARTS = ["cachedInputTokens", "cacheWriteTokens", "reasoningTokens"] as const;

/** Money is added up in whole billionths of a dollar, so that no sum drifts. */
export const toNanoDollars = (dollars: number): number => Math.round(dollars * 1e9);
export const toDollars = (nanoDollars: number): number => nanoDollars / 1e9;

/** The most that one call is taken to cost, in dollars. Its billionths are still a safe integer. */
export const MAX_COST = 1e6;

export const isCost = (value: unknown): value is number => typeof value === "number" && value >= 0 && value <= MAX_COST;

function unpricedTokensOf({ inputTokens, outputTokens, cost, unpricedTokens = 0 }: Usage): number {
  return cost === undefined ? inputTokens + outputTokens : unpricedTokens;
}

/** The fields of a `Usage` that tell of money. */
export function costFields(nanoDollars: number, unpricedTokens: number): Pick<Usage, "cost" | "unpricedTokens"> {
  return { cost: toDollars(nanoDollars), ...(unpricedTokens > 0 && { unpricedTokens }) };
}

/** A count that neither side reports stays absent, since zero would claim that the provider had said so. */
export function addUsage(a: Usage, b: Usage): Usage {
  const sum: Usage = { inputTokens: a.inputTokens + b.inputTokens, outputTokens: a.outputTokens + b.outputTokens };
  for (const part of USAGE_PARTS) if ((a[part] ?? b[part]) !== undefined) sum[part] = (a[part] ?? 0) + (b[part] ?? 0);
  if (a.estimated || b.estimated) sum.estimated = true;
  if ((a.cost ?? b.cost) === undefined) return sum;
  const nanoDollars = toNanoDollars(a.cost ?? 0) + toNanoDollars(b.cost ?? 0);
  return Object.assign(sum, costFields(nanoDollars, unpricedTokensOf(a) + unpricedTokensOf(b)));
}

/** What `total` has beyond `earlier`. It has no cost if none of the calls between them had a price. */
export function usageSince(total: Usage, earlier: Usage): Usage {
  const { cost, unpricedTokens: _, ...rest } = total;
  for (const part of ["inputTokens", "outputTokens", ...USAGE_PARTS] as const) {
    const tokens = total[part];
    if (tokens !== undefined) rest[part] = Math.max(0, tokens - (earlier[part] ?? 0));
  }
  if (cost === undefined) return rest;
  const nanoDollars = toNanoDollars(cost) - toNanoDollars(earlier.cost ?? 0);
  const unpriced = unpricedTokensOf(total) - unpricedTokensOf(earlier);
  const isPriced = nanoDollars > 0 || (nanoDollars === 0 && unpriced <= 0);
  return isPriced ? { ...rest, ...costFields(nanoDollars, unpriced) } : rest;
}
