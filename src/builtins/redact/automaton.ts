import type { CharacterSet } from "./characters.ts";

/** One thing to redact, as an automaton that cannot accept without reading. */
export interface Rule {
  /** Safe to show: never a value or the source of a pattern. */
  readonly name: string;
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
  /** Judges a finished match. A rule that has this or a group is searched alone, so what it leaves hides nothing. */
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
  owed: number;
  /** Shared by the states of such a repeat: the least that a thread in it owed at the step `visited`. */
  repeat: { visited: number; owed: number } | undefined;
}

/** `first` has priority, as the earlier alternative or the greedy choice has in a RegExp. */
export interface Fork extends Vertex {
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
  return { kind: "read", id: ids++, visited: 0, set, next, owed: 0, repeat: undefined };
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
