import * as z from "zod";
import { ConfigError, KEY_LINE, type Pacer } from "../../kit.ts";
import { functionSchema } from "../common.ts";
import { spellings } from "../spellings.ts";
import { type Candidate, laneOf, type Rule } from "./automaton.ts";
import { compilePattern, compileValue, PatternError } from "./compile.ts";
import { Dfa } from "./dfa.ts";
import { NoteKind, type Notes } from "./notes.ts";
import { labelledRules, WHOLE_STRING } from "./presets/labelled.ts";
import { emailRules, numberRules } from "./presets/pii.ts";
import { tokenRules } from "./presets/tokens.ts";
import { type Match, Scan, type Search } from "./scan.ts";

// What `redact` and `mask` look for: the presets, and the user's patterns and values. The other files of this
// folder are the streaming matcher that runs them.

export type { Match };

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
  /** The matches in a whole text, in order and never overlapping. */
  find(text: string): Match[];
  /** Gives each match in a stream as soon as it is certain. `label` is what the text stands under in JSON. */
  scan(label?: string): Scan;
  /** `find` for a text that may be long, or may have been read before. The result is shared, and must not be changed. */
  findIn(
    text: string,
    label: string | undefined,
    notes: Notes,
    pace: Pacer,
  ): readonly Match[] | Promise<readonly Match[]>;
  /** The same for a text of `SLICE_LENGTH` at most. */
  findShort(text: string, label: string | undefined, notes: Notes): readonly Match[];
  /** The name of each rule, by its id. A named rule's id is its name, and any other's is its pattern or its value. */
  rules(): ReadonlyMap<string, string>;
}

export const DEFAULT_MAX_HOLD = 16_384;

/** A longer label is cut to its end, which is the part that the rules read. */
const MAX_LABEL_LENGTH = 100;

/** How much of a long text is read before other requests may have a turn. */
export const SLICE_LENGTH = 4096;

/** The presets that found nothing in a text. Without this, `mask` would read it again with the rules that `redact` has. */
const cleanOf = new NoteKind<readonly Preset[]>();
const NO_PRESETS: readonly Preset[] = [];
const MATCH_BYTES = 160;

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

/** A listed value, and the same without the byte order mark or line ending that a file may have added. */
export function listedForms(value: string): string[] {
  return [...new Set([value, value.replace(/^\ufeff(?=.)|(?<=.)[\r\n]+$/g, "")])];
}

/** `owner`, such as `mask()`, is named in the error for a pattern that cannot be used. */
export function createDetector(
  { presets, patterns, values }: Targets,
  owner: string,
  maxHold: number = DEFAULT_MAX_HOLD,
): Detector {
  const own = [
    ...patterns.map((entry, i) => compileEntry(entry, `patterns[${i}]`, owner)),
    ...values.flatMap((value, i) =>
      listedForms(value)
        .flatMap(spellings)
        .map((text) => ({ ...compileValue(`values[${i}]`, text), id: valueId(value) })),
    ),
  ];
  const ranks = new Map(own.map((rule, i) => [rule, i]));
  const searchOf = (rules: Rule[]): Search[] =>
    rules.length > 0 ? [{ dfa: new Dfa(rules), rank: (rule) => ranks.get(rule) ?? 0 }] : [];
  // Nothing more can be refused, so the rest can wait for the first text.
  let built: { plain: Search[]; alone: Search[] } | undefined;

  function searches(label: string | undefined, chosen = presets): Search[] {
    built ??= { plain: searchOf(own.filter((rule) => !laneOf(rule))), alone: searchOf(own.filter(laneOf)) };
    if (label === undefined) return [...presetSearches(chosen), ...built.plain, ...built.alone];
    // A pattern with a group may be looking for the label, or with `^` for the start of the string, so it sees both.
    const frame = [`${JSON.stringify(label)}:"`, '"'] as const;
    const framed = own.some((rule) => rule.grouped) ? built.alone.map((search) => ({ ...search, frame })) : [];
    return [...presetSearches(chosen, label), ...built.plain, ...built.alone, ...framed];
  }

  /** For a text with no label, as most are, by the presets that are known to find nothing in it. */
  const unlabelled = new WeakMap<readonly Preset[], Search[]>();

  function searchesLeft(label: string | undefined, clean: readonly Preset[] = NO_PRESETS): Search[] {
    let left = label === undefined ? unlabelled.get(clean) : undefined;
    if (left) return left;
    left = searches(
      endOf(label),
      presets.filter((preset) => !clean.includes(preset)),
    );
    if (label === undefined) unlabelled.set(clean, left);
    return left;
  }

  const scan = (label?: string) => new Scan(searchesLeft(label), maxHold);

  // A user's `verify` may judge the same text otherwise the next time.
  const isRepeatable = patterns.every((entry) => entry instanceof RegExp || !entry.verify);
  const found = new NoteKind<readonly Match[]>();

  /** A scan with the rules that may find something in a text, and a function that ends it and notes what it found. */
  function begin(label: string | undefined, notes: Notes) {
    // What outgrows `maxHold` counts as a match, so under another limit the same rules may find more.
    const isUsual = maxHold === DEFAULT_MAX_HOLD;
    const clean = isUsual ? cleanOf.get(notes, endOf(label)) : undefined;
    const going = new Scan(searchesLeft(label, clean), maxHold);
    const finish = (earlier: readonly Match[]) => {
      const last = going.end();
      const matches = last.length > 0 ? earlier.concat(last) : earlier;
      if (matches.length === 0 && isUsual && !clean) cleanOf.set(notes, presets, 0, endOf(label));
      if (isRepeatable) found.set(notes, matches, MATCH_BYTES * matches.length, endOf(label));
      return matches;
    };
    return { going, finish };
  }

  function findShort(text: string, label: string | undefined, notes: Notes): readonly Match[] {
    const noted = found.get(notes, endOf(label));
    if (noted) return noted;
    const { going, finish } = begin(label, notes);
    return finish(going.push(text));
  }

  async function findLong(text: string, label: string | undefined, notes: Notes, pace: Pacer) {
    const { going, finish } = begin(label, notes);
    const matches: Match[] = [];
    for (let at = 0; at < text.length; at += SLICE_LENGTH) {
      matches.push(...going.push(text.slice(at, at + SLICE_LENGTH)));
      const turn = pace();
      if (turn) await turn;
    }
    return finish(matches);
  }

  let names: Map<string, string> | undefined;

  return {
    scan,
    findShort,
    findIn(text, label, notes, pace) {
      if (text.length <= SLICE_LENGTH) return findShort(text, label, notes);
      return found.get(notes, endOf(label)) ?? findLong(text, label, notes, pace);
    },
    rules() {
      // Of two rules with one id, the first listed gives the name.
      const all = () => searches(undefined).flatMap(({ dfa }) => dfa.rules);
      names ??= new Map(
        all()
          .reverse()
          .map(({ id, name }) => [id ?? name, name]),
      );
      return names;
    },
    find(text) {
      const going = scan();
      return going.push(text).concat(going.end());
    },
  };
}

function endOf(label: string | undefined): string | undefined {
  return label !== undefined && label.length > MAX_LABEL_LENGTH ? label.slice(-MAX_LABEL_LENGTH) : label;
}

/** The quotes keep a value such as `email` apart from the rule of that name. */
export function valueId(value: string): string {
  return JSON.stringify(value);
}

function compileEntry(entry: RegExp | NamedPattern, path: string, owner: string): Rule {
  try {
    return entry instanceof RegExp ? { ...compilePattern(path, entry), id: String(entry) } : compileNamed(entry);
  } catch (error) {
    throw error instanceof PatternError ? new ConfigError(`${owner}.${path}: ${error.message}`) : error;
  }
}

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

function patternSchema(): z.ZodType<RegExp | NamedPattern> {
  const regexp = z.instanceof(RegExp, { error: "expected a RegExp" });
  const allowed = regexp.refine(
    ({ source }) => source !== "(?:)",
    "is empty, and allows everything: is a variable not set?",
  );
  const named = z.strictObject({
    name: z.string().min(1),
    pattern: regexp,
    group: z.union([z.int().nonnegative(), z.string().min(1)], "expected a group's number or name").optional(),
    entropy: z.number().nonnegative().optional(),
    allow: z.union([allowed, z.array(allowed)], "expected a RegExp or a list of them").optional(),
    verify: functionSchema<NamedPattern["verify"]>().optional(),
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

/** Shannon entropy, in bits a character. */
function entropyOf(text: string): number {
  const counts = new Map<string, number>();
  let length = 0;
  for (const character of text) {
    counts.set(character, (counts.get(character) ?? 0) + 1);
    length++;
  }
  let bits = 0;
  for (const count of counts.values()) bits -= (count / length) * Math.log2(count / length);
  return bits;
}

export type Preset = "secrets" | "pii";

/** A part of a preset is compiled on first use, and then shared by every hook in the process, with all that its DFA has learnt. */
function part(order: number, compile: () => Rule[], landmark?: string): () => Search {
  let search: Search | undefined;
  return () => {
    if (search) return search;
    const rules = compile();
    // A user's own rules are ranked from zero up, so a preset wins a tie.
    const ranks = new Map(rules.map((rule, i) => [rule, (order - 10) * 1000 + i]));
    search = { dfa: new Dfa(rules, landmark), rank: (rule) => ranks.get(rule) ?? 0 };
    return search;
  };
}

const tokens = part(0, tokenRules);
const labelled = part(1, labelledRules);
const emails = part(2, emailRules, "@");
const numbers = part(3, numberRules);

/** With a `label`, the rules that read labels see the text as the string that follows that key in JSON. */
function presetSearches(presets: readonly Preset[], label?: string): Search[] {
  const framed = (search: Search): Search =>
    label === undefined
      ? search
      : { dfa: search.dfa, rank: search.rank, frame: [label === KEY_LINE ? label : `"${label}":${WHOLE_STRING}`, ""] };
  const searches: Search[] = [];
  if (presets.includes("secrets")) searches.push(tokens(), framed(labelled()));
  if (presets.includes("pii")) searches.push(emails(), framed(numbers()));
  return searches;
}
