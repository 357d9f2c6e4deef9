import * as z from "zod";
import type { Candidate, Rule } from "./automaton.ts";
import { compilePattern } from "./compile.ts";
import { entropyOf } from "./entropy.ts";

/** A pattern with a name, and with conditions on what it finds. */
export interface NamedPattern {
  /** What `replacement`, the trace and a placeholder call the rule. */
  name: string;
  pattern: RegExp;
  /** The number or name of the group to replace. The default is the whole match. */
  group?: number | string;
  /** A candidate with fewer bits of Shannon entropy a character is left. */
  entropy?: number;
  /** A candidate that one of these matches is left. */
  allow?: RegExp | readonly RegExp[];
  /** A candidate for which this gives false is left. It is shown the text around the candidate too. */
  verify?(candidate: Candidate): boolean;
}

export function patternSchema(): z.ZodType<RegExp | NamedPattern> {
  const regexp = z.instanceof(RegExp, { error: "expected a RegExp" });
  const named = z.strictObject({
    name: z.string().min(1),
    pattern: regexp,
    group: z.union([z.int().nonnegative(), z.string().min(1)], "expected a group's number or name").optional(),
    entropy: z.number().nonnegative().optional(),
    allow: z.union([regexp, z.array(regexp)], "expected a RegExp or a list of them").optional(),
    verify: z.custom<NamedPattern["verify"]>((value) => typeof value === "function", "expected a function").optional(),
  });
  return z.union([regexp, named], "expected a RegExp or { name, pattern }; a literal string goes in values");
}

export function compileNamed({ name, pattern, group, entropy = 0, allow = [], verify }: NamedPattern): Rule {
  // With `g` or `y`, a RegExp would go on from where it last matched.
  const allowed = [allow].flat().map((regexp) => new RegExp(regexp, regexp.flags.replace(/[gy]/g, "")));
  const keep = (candidate: Candidate) =>
    entropyOf(candidate.text) >= entropy &&
    !allowed.some((regexp) => regexp.test(candidate.text)) &&
    verify?.(candidate) !== false;
  return compilePattern(name, pattern, {
    group,
    keep: entropy > 0 || allowed.length > 0 || verify ? keep : undefined,
  });
}
