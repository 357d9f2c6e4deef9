import { type AST, RegExpParser } from "@eslint-community/regexpp";
import type { Spend } from "../json-schema.ts";

// Matches regular expressions by Thompson's construction, without backtracking. Each lookaround is an automaton of its
// own, evaluated for every position in one pass over the text. So time is linear in the text, lookarounds included.

const MAX_LENGTH = 8192;
const MAX_STATES = 100_000;

/**
 * A state with `takes` consumes one character. Any other consumes nothing, and is passed if `holds` is absent or true.
 */
interface State {
  takes?: (code: number) => boolean;
  holds?: (at: number) => boolean;
  next: State[];
  /** The round in which it was last reached. */
  round: number;
}

/** Throws if the pattern cannot be matched in linear time. The message completes "The pattern …". */
export function checkPattern(source: string): void {
  if (source.length > MAX_LENGTH) throw new Error(`is longer than ${MAX_LENGTH} characters`);
  if (countStates(parse(source).tree) > MAX_STATES) throw new Error("has repeat counts that are too large");
}

function parse(source: string): { tree: AST.Pattern; unicode: boolean } {
  const parser = new RegExpParser({ ecmaVersion: 2024 });
  // The standard asks for Unicode mode, which refuses escapes that people do write, such as `\_`.
  for (const unicode of [true, false]) {
    try {
      return { tree: parser.parsePattern(source, 0, source.length, { unicode }), unicode };
    } catch {}
  }
  throw new Error("is not a valid regular expression");
}

function countStates(node: AST.Pattern | AST.Element): number {
  if (node.type === "Backreference") throw new Error("has a backreference, which cannot be matched in linear time");
  if (node.type === "Quantifier") {
    const copies = node.max === Infinity ? node.min + 1 : Math.max(node.max, 1);
    return copies * (countStates(node.element) + 1);
  }
  if (!("alternatives" in node)) return 1;
  const elements = node.alternatives.flatMap((alternative) => alternative.elements);
  return elements.reduce((sum, element) => sum + countStates(element), node.alternatives.length);
}

/** Makes a function that tells whether the pattern matches anywhere in a text. It must have passed `checkPattern`. */
export function matcher(source: string, spend: Spend): (text: string) => boolean {
  spend(100 * source.length);
  const { tree, unicode } = parse(source);
  spend(10 * countStates(tree));

  const classes = new Map<string, (code: number) => boolean>();
  const lookarounds = new Map<AST.Node, Uint8Array>();
  const state = (next: State[], takes?: State["takes"], holds?: State["holds"]): State => ({
    takes,
    holds,
    next,
    round: 0,
  });
  const accept = state([]);
  let codes: number[] = [];
  let round = 0;

  /** Builds the states that match `node` in the given direction and then go on to `next`. Gives the first of them. */
  function build(node: AST.Pattern | AST.Element, next: State, backward: boolean): State {
    switch (node.type) {
      case "Character":
        return state([next], (code) => code === node.value);
      case "Assertion":
        return state([next], undefined, assertion(node));
      case "Quantifier":
        return repeat(node, next, backward);
      default:
        return "alternatives" in node ? choose(node.alternatives, next, backward) : state([next], inClass(node.raw));
    }
  }

  function choose(alternatives: AST.Alternative[], next: State, backward: boolean): State {
    const sequence = ({ elements }: AST.Alternative): State =>
      (backward ? elements : elements.toReversed()).reduce((rest, element) => build(element, rest, backward), next);
    return state(alternatives.map(sequence));
  }

  function repeat({ element, min, max }: AST.Quantifier, next: State, backward: boolean): State {
    let first = state([next]);
    if (max === Infinity) first.next.push(build(element, first, backward));
    else for (let i = min; i < max; i++) first = state([next, build(element, first, backward)]);
    for (let i = 0; i < min; i++) first = build(element, first, backward);
    return first;
  }

  /** The native engine is safe on a single character, and knows the Unicode properties. */
  function inClass(raw: string): (code: number) => boolean {
    let test = classes.get(raw);
    if (!test) {
      spend(1000 + 20_000 * (raw.split(/\\p/i).length - 1));
      const native = new RegExp(raw, unicode ? "u" : "");
      const ascii: boolean[] = [];
      const ask = (code: number): boolean => {
        spend(4);
        return native.test(String.fromCodePoint(code));
      };
      test = (code) => {
        if (code > 127) return ask(code);
        ascii[code] ??= ask(code);
        return ascii[code];
      };
      classes.set(raw, test);
    }
    return test;
  }

  function assertion(node: AST.Assertion): (at: number) => boolean {
    if (!("negate" in node)) return node.kind === "start" ? (at) => at === 0 : (at) => at === codes.length;
    if (node.kind === "word") {
      const isWord = inClass("\\w");
      return (at) => (isWord(codes[at - 1] ?? 0) !== isWord(codes[at] ?? 0)) !== node.negate;
    }
    // A lookahead is scanned backward, so that the scan marks the positions at which its matches begin.
    const backward = node.kind === "lookahead";
    const start = choose(node.alternatives, accept, backward);
    return (at) => {
      const ends = lookarounds.get(node) ?? scan(start, backward);
      lookarounds.set(node, ends);
      return (ends[at] === 1) !== node.negate;
    };
  }

  /** Marks each position at which a match ends, wherever it began. */
  function scan(start: State, backward: boolean): Uint8Array {
    spend(20);
    const ends = new Uint8Array(codes.length + 1);
    let pending: State[] = [];
    let following: State[] = [];
    for (let i = 0; i <= codes.length; i++) {
      const at = backward ? codes.length - i : i;
      const code = codes[backward ? at - 1 : at];
      const now = ++round;
      let steps = 0;
      for (let current: State | undefined = start; current; current = pending.pop()) {
        steps++;
        if (current === accept) ends[at] = 1;
        if (current.round === now) continue;
        current.round = now;
        const passes = current.takes ? code !== undefined && current.takes(code) : (current.holds?.(at) ?? true);
        if (passes) for (const next of current.next) (current.takes ? following : pending).push(next);
      }
      spend(steps);
      [pending, following] = [following, pending];
    }
    return ends;
  }

  const start = build(tree, accept, false);
  return (text) => {
    codes = Array.from(unicode ? text : text.split(""), (character) => character.codePointAt(0) ?? 0);
    lookarounds.clear();
    return scan(start, false).includes(1);
  };
}
