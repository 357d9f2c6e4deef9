import {
  type CharacterSet,
  characterClass,
  has,
  type Lane,
  type Lookaround,
  laneOf,
  type Read,
  type Rule,
  read,
  type State,
} from "./automaton.ts";

/** Stands for a position that a thread has not yet reached, where a register is expected. */
export const UNSET = -1;

/** One way in which the text could still become a match. Its positions are numbers of registers. */
export interface Thread {
  readonly rule: Rule;
  readonly state: State;
  readonly start: number;
  /** The edges of what it would replace. Without a group, that is from `start` to the end of the match. */
  readonly open: number;
  readonly close: number;
}

/** A thread that matched: up to the character being read, or with it if `length` is 1. */
export interface Hit {
  readonly thread: Thread;
  readonly length: 0 | 1;
}

/** Whether a lookaround holds, how long a character of a set is here, or whether a thread passes its checksum. */
export type Question = Lookaround | CharacterSet | Thread;

/** Answers a step's questions, which are its only access to the text. */
export type Oracle = (question: Question) => number;

const SECOND_HALF = characterClass(".", "s");
const secondHalves = new WeakMap<Read, State>();

let clock = 0;

/** One step of a Pike machine: what becomes of some threads at one character. */
export class Step {
  /** Those that read it, in order of priority. */
  readonly threads: Thread[] = [];
  readonly leads: State[] = [];
  readonly hits: Hit[] = [];
  readonly #mark = ++clock;
  /** Lanes with a match that ends before the character, which overrules their older threads. */
  readonly #matched: Lane[] = [];
  /** Lanes with a match that takes it, which overrules their new ones too. */
  readonly #taken: Lane[] = [];
  #covered = false;
  readonly #ask: Oracle;
  readonly #now: number;

  /** `now` is the register that holds the character's position. */
  constructor(ask: Oracle, now: number) {
    this.#ask = ask;
    this.#now = now;
  }

  /** Leads have no priority and no positions, so they are just a set of states. They go first. */
  moveLead(from: State): void {
    const todo = [from];
    for (let state = todo.pop(); state; state = todo.pop()) {
      if (state.visited === this.#mark) continue;
      state.visited = this.#mark;
      if (state.kind === "fork") todo.push(state.second, state.first);
      else if (state.kind === "look" && this.#ask(state.look)) todo.push(state.next);
      else if (state.kind === "read" && this.#ask(state.set) && !this.leads.includes(state.next)) {
        this.leads.push(state.next);
      }
    }
  }

  move(thread: Thread): void {
    const lane = laneOf(thread.rule);
    if (!this.#matched.includes(lane) && !this.#taken.includes(lane)) this.#follow(thread, thread.state);
  }

  start(rule: Rule, state: State): void {
    if ((rule.lead && rule.lead.end.visited !== this.#mark) || this.#taken.includes(laneOf(rule))) return;
    if (rule.overlap && this.#covered) return;
    const open = rule.grouped ? UNSET : this.#now;
    this.#follow({ rule, state, start: this.#now, open, close: UNSET }, state);
  }

  /** Walks the paths from `from` in the order that a RegExp would try them. Gives true at a match. */
  #follow(thread: Thread, from: State, mark: number = thread.rule.verify ? ++clock : this.#mark): boolean {
    // Threads that meet in a state share a future, so only the first goes on: this is what makes the scan linear.
    // Under a checksum their futures differ by what they have read, and each keeps a mark of its own.
    const todo = [from];
    for (let state = todo.pop(); state; state = todo.pop()) {
      if (state.kind === "accept" && (!thread.rule.verify || this.#ask(thread))) return this.#hit(thread, 0);
      if (state.visited === mark) continue;
      state.visited = mark;
      if (state.kind === "fork") todo.push(state.second, state.first);
      else if (state.kind === "look" && this.#ask(state.look)) todo.push(state.next);
      else if (state.kind === "read" && this.#read(thread, state)) return true;
      else if (state.kind === "open" || state.kind === "close") {
        const edges = state.kind === "open" ? { open: this.#now, close: UNSET } : { close: this.#now };
        if (this.#follow({ ...thread, ...edges }, state.next, mark)) return true;
      }
    }
    return false;
  }

  #read(thread: Thread, from: Read): boolean {
    const length = this.#ask(from.set);
    if (length === 0 || this.#isOutrun(from)) return false;
    const { rule, start, open, close } = thread;
    const state = length > 1 ? secondHalf(from) : from.next;
    // A match that is complete is replaced at once, without waiting for the next character.
    if (state.kind === "accept" && !rule.verify) return this.#hit(thread, 1);
    this.#covered ||= rule.overlap === "covers" && start !== this.#now && isWide(from.set);
    this.threads.push({ rule, state, start, open, close });
    return false;
  }

  /** In `\w{20,}`, a thread that is behind an earlier one can never win. Dropping it saves a great many DFA states. */
  #isOutrun({ repeat, remaining }: Read): boolean {
    if (!repeat) return false;
    if (repeat.visited === this.#mark && repeat.remaining <= remaining) return true;
    repeat.visited = this.#mark;
    repeat.remaining = remaining;
    return false;
  }

  #hit(thread: Thread, length: 0 | 1): true {
    (length === 0 ? this.#matched : this.#taken).push(laneOf(thread.rule));
    // In a greedy repeat at the end of a rule, the next step is sure to report a longer match.
    const last = this.threads.at(-1);
    const grows = last?.rule === thread.rule && last.start === thread.start && !last.rule.verify && isDone(last.state);
    if (!grows) this.hits.push({ thread, length });
    return true;
  }
}

/** Whether `state` accepts whatever comes next. It looks only at the ways out of greedy repeats. */
function isDone(state: State, depth = 0): boolean {
  if (state.kind !== "fork" || depth > 4) return state.kind === "accept";
  return isDone(state.second, depth + 1) || (state.second.kind === "fail" && isDone(state.first, depth + 1));
}

function isWide(set: CharacterSet): boolean {
  return has(set, 0x2d) && has(set, 0x5f) && has(set, 0x61);
}

function secondHalf(from: Read): State {
  const state = secondHalves.get(from) ?? read(SECOND_HALF, from.next);
  secondHalves.set(from, state);
  return state;
}
