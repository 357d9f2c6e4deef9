import * as z from "zod";
import { ConfigError } from "../../schema/errors.ts";
import { laneOf, type Rule } from "./automaton.ts";
import { compilePattern, compileValue, Refusal } from "./compile.ts";
import { Dfa } from "./dfa.ts";
import { compileNamed, type NamedPattern, patternSchema } from "./named.ts";
import { type Preset, presetSearches } from "./presets.ts";
import { type Match, Scan, type Search } from "./scan.ts";
import { spellings } from "./spellings.ts";

export type { Match, NamedPattern, Preset };

/** What to look for, as `redact` and `mask` both take it. */
export interface DetectorOptions {
  presets?: readonly Preset[];
  /** Every match counts, with or without the `g` flag. */
  patterns?: readonly (RegExp | NamedPattern)[];
  /** Literal strings. One that is empty or undefined, as an unset variable is, stops startup. */
  values?: readonly (string | undefined)[];
}

/** `DetectorOptions`, checked and with the presets chosen. */
interface Targets {
  presets: readonly Preset[];
  patterns: readonly (RegExp | NamedPattern)[];
  values: readonly string[];
}

export interface Detector {
  /** The matches in a whole text, in order and never overlapping. `label` is what the text stands under in JSON. */
  find(text: string, label?: string): Match[];
  /** The same for a text that comes in pieces, giving each match as soon as it is certain. */
  scan(label?: string): Scan;
}

/** A longer label is cut to its end, which is the part that the rules read. */
const LONGEST_LABEL = 100;

const NO_VALUE = "expected a non-empty string; is an environment variable unset?";

/** The schemas of `DetectorOptions`, to spread into a hook's own. */
export function detectorShape(): {
  presets: z.ZodOptional<z.ZodType<Preset[]>>;
  patterns: z.ZodDefault<z.ZodType<(RegExp | NamedPattern)[]>>;
  values: z.ZodDefault<z.ZodType<string[]>>;
} {
  return {
    presets: z.array(z.enum(["secrets", "pii"])).optional(),
    patterns: z.array(patternSchema()).default([]),
    values: z.array(z.string(NO_VALUE).min(1, NO_VALUE)).default([]),
  };
}

/** `owner`, such as `mask()`, is named in the error for a pattern that cannot be used. */
export function createDetector({ presets, patterns, values }: Targets, owner: string, maxHold = 16_384): Detector {
  const own = [
    ...patterns.map((entry, i) => compileEntry(entry, `patterns[${i}]`, owner)),
    ...values.flatMap((value, i) => spellings(value).map((text) => compileValue(`values[${i}]`, text))),
  ];
  const ranks = new Map(own.map((rule, i) => [rule, i]));
  const searchOf = (rules: Rule[]): Search[] =>
    rules.length > 0 ? [{ dfa: new Dfa(rules), rank: (rule) => ranks.get(rule) ?? 0 }] : [];
  // Nothing more can be refused, so the rest can wait for the first text.
  let built: { plain: Search[]; alone: Search[]; unlabelled: Search[] } | undefined;

  function searches(label: string | undefined): Search[] {
    if (!built) {
      const plain = searchOf(own.filter((rule) => !laneOf(rule)));
      const alone = searchOf(own.filter(laneOf));
      built = { plain, alone, unlabelled: [...presetSearches(presets), ...plain, ...alone] };
    }
    if (label === undefined) return built.unlabelled;
    // A pattern with a group may be looking for the label, or with `^` for the start of the string, so it sees both.
    const frame = [`${JSON.stringify(label.slice(-LONGEST_LABEL))}:"`, '"'] as const;
    const framed = own.some((rule) => rule.grouped) ? built.alone.map((search) => ({ ...search, frame })) : [];
    return [...presetSearches(presets, label.slice(-LONGEST_LABEL)), ...built.plain, ...built.alone, ...framed];
  }

  const scan = (label?: string) => new Scan(searches(label), maxHold);

  return {
    scan,
    find(text, label) {
      const going = scan(label);
      return going.push(text).concat(going.end());
    },
  };
}

function compileEntry(entry: RegExp | NamedPattern, path: string, owner: string): Rule {
  try {
    return entry instanceof RegExp ? compilePattern(path, entry) : compileNamed(entry);
  } catch (error) {
    throw error instanceof Refusal ? new ConfigError(`${owner}.${path}: ${error.message}`) : error;
  }
}
