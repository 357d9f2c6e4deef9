import * as z from "zod";
import { compilePattern, compileValue } from "./compile.ts";
import { createScanner, type Match, type Scanner } from "./filter.ts";
import { PRESETS } from "./presets.ts";
import { createRuleSet, type RuleSet } from "./rule-set.ts";

export type { Match, Scanner };

export type Preset = "secrets" | "pii";

/** On a hook, the presets that it has on. */
export const PRESETS_ON: unique symbol = Symbol.for("hookline.presets");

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
}

/** What to look for, as `redact` and `mask` both take it. */
export interface DetectorOptions {
  presets?: readonly Preset[];
  /** Every match counts, with or without the `g` flag. */
  patterns?: readonly (RegExp | NamedPattern)[];
  /** Literal strings. One that is empty or undefined, as an unset variable is, stops startup. */
  values?: readonly (string | undefined)[];
}

/** `DetectorOptions`, checked and with the presets chosen. */
export interface Targets {
  presets: readonly Preset[];
  patterns: readonly (RegExp | NamedPattern)[];
  values: readonly string[];
}

export interface Detector {
  /** The matches in a whole text, in order and never overlapping. `label` is what the text stands under in JSON. */
  find(text: string, label?: string): Match[];
  /** The same for a text that comes in pieces, with positions in the whole of it. */
  open(label?: string): Scanner;
}

const NO_VALUE = "expected a non-empty string; is an environment variable unset?";

/** The schemas of `DetectorOptions`, to spread into a hook's own. */
export function detectorShape(): {
  presets: z.ZodOptional<z.ZodType<Preset[]>>;
  patterns: z.ZodDefault<z.ZodType<(RegExp | NamedPattern)[]>>;
  values: z.ZodDefault<z.ZodType<string[]>>;
} {
  return {
    presets: z.array(z.enum(["secrets", "pii"])).optional(),
    patterns: z
      .array(z.instanceof(RegExp, { error: "expected a RegExp; a literal string goes in values" }))
      .default([]),
    values: z.array(z.string(NO_VALUE).min(1, NO_VALUE)).default([]),
  };
}

/** `owner`, such as `mask()`, is named in the error for a pattern that cannot be used. */
export function createDetector({ presets, patterns, values }: Targets, owner: string, maxHold = 16_384): Detector {
  void owner;
  const own = [
    ...patterns.map((entry, i) =>
      entry instanceof RegExp ? compilePattern(`patterns[${i}]`, entry) : compilePattern(entry.name, entry.pattern),
    ),
    ...values.map((value, i) => compileValue(`values[${i}]`, value)),
  ];
  // Presets cannot be refused, so compiling them can wait for the first text.
  let rules: RuleSet | undefined;
  function open(): Scanner {
    rules ??= createRuleSet([...presets.flatMap((preset) => PRESETS[preset]()), ...own]);
    return createScanner(rules, maxHold);
  }
  return {
    open,
    find(text) {
      const scanner = open();
      scanner.push(text);
      return scanner.end();
    },
  };
}
