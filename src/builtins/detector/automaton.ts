import { isHighSurrogate, isLowSurrogate } from "../common.ts";

/** One thing to find, as an automaton that cannot accept without reading. */
export interface Rule {
  /** It is safe to show, since it is never a value or the source of a pattern. */
  readonly name: string;
  /** Tells whether two hooks have the same rule, where the name is only a position in a list. It is not safe to show. */
  readonly id?: string;
  readonly entry: State;
  /** How many code units before the current one the rule may need to see again. */
  readonly memory: number;
  /** Whether only the text between its marks is replaced. */
  readonly grouped?: boolean;
  /** Whether a match is a number in JSON, so that its replacement needs quotes. */
  readonly quoted?: boolean;
  /**
   * While a rule that `covers` is in a run of `[\w-]`, no rule of either kind starts. What begins there would be a part
   * of the same token, and following both would multiply the states of the DFA.
   */
  readonly overlap?: "covers" | "yields";
  /** What must come just before a match: a lookbehind of any length, which is never held. */
  readonly lead?: Lead;
  /** A checksum. Where it fails, the rule goes on to its next alternative. */
  readonly verify?: (match: string) => boolean;
  /** Judges a finished match. A rule with this or a group has its own lane, so a rejected match hides no other. */
  readonly keep?: (candidate: Candidate) => boolean;
}

export interface Lead {
  readonly entry: State;
  readonly end: State;
  readonly memory: number;
}

/** How much of the text before a candidate `keep` is shown. */
export const CONTEXT = 200;

export interface Candidate {
  /** What would be replaced. */
  readonly text: string;
  readonly before: string;
  /** The next character, or nothing at the end of the text. Only a rule that ends in a repeat is sure to have seen it. */
  readonly after: string;
  /** How much of the match comes before its group. */
  readonly offset: number;
}

/** Rules in one lane compete as the alternatives of one RegExp do. Those in different lanes may overlap. */
export type Lane = Rule | undefined;

export function laneOf(rule: Rule): Lane {
  return rule.grouped || rule.keep ? rule : undefined;
}

export type State = Read | Fork | Look | Mark | (Vertex & { readonly kind: "accept" | "fail" });

interface Vertex {
  readonly id: number;
  /** The last step that came here. Streams can share it, because a step never yields. */
  visited: number;
}

export interface Read extends Vertex {
  readonly kind: "read";
  readonly set: CharacterSet;
  readonly next: State;
  /** In a repeat such as `\w{20,}`, how many more characters it needs after this one. */
  remaining: number;
  /** Shared by the states of such a repeat: the fewest characters that a thread in it still needed at the step `visited`. */
  repeat: { visited: number; remaining: number } | undefined;
}

/** `first` has priority, as the earlier alternative or the greedy choice has in a RegExp. */
interface Fork extends Vertex {
  readonly kind: "fork";
  first: State;
  second: State;
}

interface Look extends Vertex {
  readonly kind: "look";
  readonly look: Lookaround;
  readonly next: State;
}

/** An edge of the group to replace. */
interface Mark extends Vertex {
  readonly kind: "open" | "close";
  readonly next: State;
}

export interface Lookaround {
  readonly entry: State;
  readonly behind: boolean;
  readonly negate: boolean;
}

let ids = 0;

export function terminal(kind: "accept" | "fail"): State {
  return { kind, id: ids++, visited: 0 };
}

export const ACCEPT: State = terminal("accept");
export const FAIL: State = terminal("fail");

export function read(set: CharacterSet, next: State): Read {
  return { kind: "read", id: ids++, visited: 0, set, next, remaining: 0, repeat: undefined };
}

export function fork(first: State, second: State): Fork {
  return { kind: "fork", id: ids++, visited: 0, first, second };
}

export function look(look: Lookaround, next: State): State {
  return { kind: "look", id: ids++, visited: 0, look, next };
}

export function mark(kind: "open" | "close", next: State): State {
  return { kind, id: ids++, visited: 0, next };
}

/** A set of characters. It is plain data of one shape, because `has` is the innermost loop and a method there could not be inlined. */
export interface CharacterSet {
  /** Whether a surrogate pair is one character. */
  readonly unicode: boolean;
  /** The only member, if there is no `pattern`. */
  readonly code: number;
  readonly pattern: RegExp | undefined;
  /** What `pattern` has said of each ASCII character: 1 for yes, -1 for no, 0 if it has not been asked. */
  readonly ascii: Int8Array;
}

const UNUSED = new Int8Array(0);

/** Only the given code unit, or code point if `unicode`. */
export function exactly(code: number, unicode: boolean): CharacterSet {
  return { unicode, code, pattern: undefined, ascii: UNUSED };
}

export function literal(code: number, flags: string): CharacterSet {
  const unicode = flags.includes("u") || flags.includes("v");
  if (!flags.includes("i")) return exactly(code, unicode);
  const hex = code.toString(16).padStart(4, "0");
  return characterClass(unicode ? `\\u{${hex}}` : `\\u${hex}`, flags);
}

/** Patterns come from the configuration alone, so this stays small. */
const classes = new Map<string, CharacterSet>();

/** Asks the runtime's own RegExp, so that case folding and Unicode properties are exactly its own. */
export function characterClass(source: string, flags: string): CharacterSet {
  const key = `${flags}/${source}`;
  let set = classes.get(key);
  if (!set) {
    set = { unicode: /[uv]/.test(flags), code: -1, pattern: new RegExp(source, flags), ascii: new Int8Array(128) };
    classes.set(key, set);
  }
  return set;
}

export function has(set: CharacterSet, code: number): boolean {
  if (set.pattern === undefined) return code === set.code;
  if (code >= 128) return set.pattern.test(String.fromCodePoint(code));
  if (set.ascii[code] === 0) set.ascii[code] = set.pattern.test(String.fromCharCode(code)) ? 1 : -1;
  return set.ascii[code] === 1;
}

/** A part of a text. Beyond an open edge there may be more. */
export interface View {
  text: string;
  openStart: boolean;
  openEnd: boolean;
}

/** Three-valued logic, in which "and" is the least, "or" the greatest and "not" the negative. */
type Truth = number;
export const NO = -1;
export const MAYBE = 0;
export const YES = 1;

/** What `take` gives when the character is not in the set, and when it is out of view. */
const MISMATCH = 0;
export const UNSEEN = -1;

/** The length of the character after `at`, or before it, if it is in `set`. */
export function take(set: CharacterSet, view: View, at: number, behind: boolean): number {
  const { text } = view;
  const index = behind ? at - 1 : at;
  if (index < 0) return view.openStart ? UNSEEN : MISMATCH;
  if (index >= text.length) return view.openEnd ? UNSEEN : MISMATCH;
  const unit = text.charCodeAt(index);
  if (set.unicode && isHighSurrogate(unit)) {
    if (index + 1 === text.length && view.openEnd) return UNSEEN;
    if (isLowSurrogate(text.charCodeAt(index + 1))) return behind ? MISMATCH : takePair(set, text, index);
  } else if (set.unicode && isLowSurrogate(unit)) {
    if (index === 0 && view.openStart) return UNSEEN;
    if (isHighSurrogate(text.charCodeAt(index - 1))) return behind ? takePair(set, text, index - 1) : MISMATCH;
  }
  return has(set, unit) ? 1 : MISMATCH;
}

function takePair(set: CharacterSet, text: string, index: number): number {
  return has(set, text.codePointAt(index) ?? 0) ? 2 : MISMATCH;
}

export function holds({ entry, behind, negate }: Lookaround, view: View, at: number): Truth {
  const answer = accepts(entry, view, at, behind);
  return negate ? 0 - answer : answer;
}

/** Whether any path from `state` accepts. It backtracks, so it is only for walks of a bounded length. */
export function accepts(state: State, view: View, at: number, behind: boolean): Truth {
  let found: Truth = NO;
  let atBest: Truth = YES;
  while (found < atBest) {
    switch (state.kind) {
      case "read": {
        const length = take(state.set, view, at, behind);
        if (length <= 0) return length === UNSEEN ? MAYBE : found;
        at += behind ? -length : length;
        state = state.next;
        break;
      }
      case "fork":
        found = Math.max(found, Math.min(atBest, accepts(state.first, view, at, behind)));
        state = state.second;
        break;
      case "look":
        atBest = Math.min(atBest, holds(state.look, view, at));
        state = state.next;
        break;
      case "open":
      case "close":
        state = state.next;
        break;
      case "accept":
        return atBest;
      case "fail":
        return found;
    }
  }
  return found;
}
