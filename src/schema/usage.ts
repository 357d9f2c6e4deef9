import * as z from "zod";

const count = z.int().nonnegative();

export const Usage = z
  .object({
    inputTokens: count,
    outputTokens: count,
    cachedInputTokens: count.optional().describe("The part of `inputTokens` that was read from the provider's cache."),
    reasoningTokens: count.optional().describe("The part of `outputTokens` that was spent on reasoning."),
    estimated: z
      .literal(true)
      .optional()
      .describe("A call was cut short, or its provider gave no count, so its tokens are an estimate."),
  })
  .meta({ id: "Usage", description: "Tokens as the provider reports them, cached input included." });
export type Usage = z.infer<typeof Usage>;

export const NO_USAGE: Usage = Object.freeze({ inputTokens: 0, outputTokens: 0 });

/** A count that neither side reports stays absent, since zero would claim that the provider had said so. */
export function addUsage(a: Usage, b: Usage): Usage {
  const sum: Usage = { inputTokens: a.inputTokens + b.inputTokens, outputTokens: a.outputTokens + b.outputTokens };
  if ((a.cachedInputTokens ?? b.cachedInputTokens) !== undefined) {
    sum.cachedInputTokens = (a.cachedInputTokens ?? 0) + (b.cachedInputTokens ?? 0);
  }
  if ((a.reasoningTokens ?? b.reasoningTokens) !== undefined) {
    sum.reasoningTokens = (a.reasoningTokens ?? 0) + (b.reasoningTokens ?? 0);
  }
  if (a.estimated || b.estimated) sum.estimated = true;
  return sum;
}
