import * as z from "zod";

const count = z.int().nonnegative();

export const Usage = z
  .object({
    inputTokens: count,
    outputTokens: count,
    cachedInputTokens: count.optional().describe("The part of `inputTokens` that was read from the provider's cache."),
    cacheWriteTokens: count.optional().describe("The part of `inputTokens` that was written to the provider's cache."),
    reasoningTokens: count.optional().describe("The part of `outputTokens` that was spent on reasoning."),
    estimated: z
      .literal(true)
      .optional()
      .describe("A call was cut short, or its provider gave no count, so its tokens are an estimate."),
  })
  .meta({ id: "Usage", description: "Tokens as the provider reports them, cached input included." });
export type Usage = z.infer<typeof Usage>;

export const NO_USAGE: Usage = Object.freeze({ inputTokens: 0, outputTokens: 0 });

/** The counts that are parts of the input or the output, and that a provider may not report. */
export const USAGE_PARTS = ["cachedInputTokens", "cacheWriteTokens", "reasoningTokens"] as const;

/** A count that neither side reports stays absent, since zero would claim that the provider had said so. */
export function addUsage(a: Usage, b: Usage): Usage {
  const sum: Usage = { inputTokens: a.inputTokens + b.inputTokens, outputTokens: a.outputTokens + b.outputTokens };
  for (const part of USAGE_PARTS) if ((a[part] ?? b[part]) !== undefined) sum[part] = (a[part] ?? 0) + (b[part] ?? 0);
  if (a.estimated || b.estimated) sum.estimated = true;
  return sum;
}
