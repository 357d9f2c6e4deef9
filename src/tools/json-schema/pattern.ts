import { type AST, RegExpParser } from "@eslint-community/regexpp";
import type { Steps } from "../../util/pace.ts";
import type { Meter } from "./meter.ts";

// Matches regular expressions by Thompson's construction, without backtracking. Each lookaround is an automaton of its
// own, evaluated for every position in one pass over the text. So time is linear in the text, lookarounds included.

const MAX_LENGTH = 8192;
const MAX_STATES = 100_000;

/** A state with `takes` consumes one character. Any other consumes nothing, and is passed if what it `asserts` holds. */
interface State {
  takes?: (code: number) => boolean;
  asserts?: Lookaround | ((text: string, at: number) => boolean);
  next: State[];
  /** The round in which it was last reached. */
  round: number;
}

interface Lookaround {
  node: AST.LookaroundAssertion;
  start: State;
  /** A lookahead is scanned backward, so that the scan marks the positions at which its matches begin. */
  backward: boolean;
}

/** Tells whether the pattern matches anywhere in a text. */
export type Matcher = (text: string) => Steps<boolean>;

/** Throws if the pattern cannot be matched in linear time. The message completes "The pattern …". */
export function checkPattern(source: string): void {
  if (source.length > MAX_LENGTH) throw new Error(`is longer than ${MAX_LENGTH} characters`);
  if (countStates(parse(source).tree) > MAX_STATES) throw new Error("has repeat counts that are too large");
}

/** Schemas are often written for Python's or Go's engine. These are their spellings of what JavaScript also has. */
const SPELLINGS = new Map([
  ["(?P<", "(?<"],
  ["\\A", "^"],
  ["\\Z", "$"],
  ["\\z", "$"],
]);
const TOKEN = /\\.|\[(?:\\.|[^\]\\])*\]?|\(\?P</gs;
const LEADING_FLAGS = /^\(\?([is]+)\)/;
/** Outside Unicode mode these would be taken for plain letters, which is never what their author meant. */
const MISREAD = /(?<!\\)(?:\\\\)*\\[pPhRQ]|\[:\w+:\]/;

function parse(given: string): { tree: AST.Pattern; unicode: boolean; flags: string } {
  const [prefix = "", letters = ""] = LEADING_FLAGS.exec(given) ?? [];
  const flags = [...new Set(letters)].join("");
  const source = given.slice(prefix.length).replace(TOKEN, (token) => SPELLINGS.get(token) ?? token);
  const parser = new RegExpParser({ ecmaVersion: 2024 });
  // The standard asks for Unicode mode, which refuses escapes that people do write, such as `\_`.
  for (const unicode of MISREAD.test(source) ? [true] : [true, false]) {
    try {
      return { tree: parser.parsePattern(source, 0, source.length, { unicode }), unicode, flags };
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

/** The pattern must have passed `checkPattern`. */
export function matcher(source: string, meter: Meter): Matcher {
  meter.spend(100 * source.length);
  const { tree, unicode, flags } = parse(source);
  meter.spend(10 * countStates(tree));

  const classes = new Map<string, (code: number) => boolean>();
  const lookarounds = new Map<AST.Node, Uint8Array>();
  const state = (next: State[], takes?: State["takes"], asserts?: State["asserts"]): State => ({
    takes,
    asserts,
    next,
    round: 0,
  });
  const accept = state([]);
  let round = 0;

  /** Builds the states that match `node` in the given direction and then go on to `next`. Gives the first of them. */
  function build(node: AST.Pattern | AST.Element, next: State, backward: boolean): State {
    switch (node.type) {
      case "Character":
        return state([next], flags.includes("i") ? inClass(escaped(node.value)) : (code) => code === node.value);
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
      meter.spend(1000 + 20_000 * (raw.split(/\\p/i).length - 1));
      const native = new RegExp(raw, unicode ? `${flags}u` : flags);
      const ascii: boolean[] = [];
      const ask = (code: number): boolean => {
        meter.spend(4);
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

  function escaped(code: number): string {
    const digits = code.toString(16);
    return unicode ? `\\u{${digits}}` : `\\u${digits.padStart(4, "0")}`;
  }

  function assertion(node: AST.Assertion): State["asserts"] {
    if (!("negate" in node)) return node.kind === "start" ? (_, at) => at === 0 : (text, at) => at === text.length;
    if (node.kind === "word") {
      const isWord = inClass("\\w");
      return (text, at) => (isWord(text.charCodeAt(at - 1) || 0) !== isWord(text.charCodeAt(at) || 0)) !== node.negate;
    }
    const backward = node.kind === "lookahead";
    return { node, start: choose(node.alternatives, accept, backward), backward };
  }

  /** The character after a position, or before it. It is -1 at the text's end. */
  function codeAt(text: string, at: number, backward: boolean): number {
    if (at === (backward ? 0 : text.length)) return -1;
    const pair = unicode ? (text.codePointAt(backward ? at - 2 : at) ?? 0) : 0;
    return pair > 0xffff ? pair : text.charCodeAt(backward ? at - 1 : at);
  }

  /** Marks each position at which a match ends, wherever it began. */
  function* scan(text: string, start: State, backward: boolean): Steps<Uint8Array> {
    // This pays for the first state at each position.
    meter.spend(20 + text.length);
    const ends = new Uint8Array(text.length + 1);
    let pending: State[] = [];
    let following: State[] = [];
    for (let at = backward ? text.length : 0; ; ) {
      const code = codeAt(text, at, backward);
      const now = ++round;
      let visited = -1;
      for (let current: State | undefined = start; current; current = pending.pop()) {
        visited++;
        if (current === accept) ends[at] = 1;
        if (current.round === now) continue;
        current.round = now;
        const { takes, asserts, next } = current;
        if (typeof asserts === "object") {
          const found = lookarounds.get(asserts.node) ?? (yield* scan(text, asserts.start, asserts.backward));
          lookarounds.set(asserts.node, found);
          if ((found[at] === 1) === asserts.node.negate) continue;
        } else if (takes ? code < 0 || !takes(code) : asserts?.(text, at) === false) continue;
        for (let i = 0; i < next.length; i++) (takes ? following : pending).push(next[i] as State);
      }
      meter.spend(visited);
      if (meter.isDue()) yield;
      if (code < 0) return ends;
      at += (code > 0xffff ? 2 : 1) * (backward ? -1 : 1);
      const emptied = pending;
      pending = following;
      following = emptied;
    }
  }

  const start = build(tree, accept, false);
  return function* (text) {
    const ends = yield* scan(text, start, false);
    lookarounds.clear();
    return ends.includes(1);
  };
}
