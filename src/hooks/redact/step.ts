import { holds, MAYBE, type Rule, read, type State, take, UNSEEN, type View, YES } from "./automaton.ts";
import { characterClass } from "./characters.ts";

/** One way in which the text from `start` could still become a match. */
export interface Thread {
  readonly rule: Rule;
  readonly start: number;
  readonly state: State;
}

/** What became of some threads at one character. */
export interface Step {
  /** Those that read it, in order of priority. */
  readonly survivors: Thread[];
  /** The first whose match ends before it. */
  matched: Thread | undefined;
  /** Where the first that needs more text began. If there is one, the step must be taken again. */
  waiting: number | undefined;
}

/** A view whose first character is at `offset` in the whole text. */
export interface Window extends View {
  offset: number;
}

const SECOND_HALF = characterClass(".", "s");

let clock = 0;
let stepMark = 0;

/** Moves `threads` over the character at `position`, and then starts a thread there for each of `starting`. */
export function step(threads: readonly Thread[], starting: readonly Rule[], window: Window, position: number): Step {
  const result: Step = { survivors: [], matched: undefined, waiting: undefined };
  stepMark = ++clock;
  for (const thread of threads) {
    const outcome = follow(thread.rule, thread.start, thread.state, window, position, result.survivors);
    if (outcome === "open") continue;
    if (outcome === "waiting") {
      result.waiting = thread.start;
      return result;
    }
    // Every later thread overlaps this match and has a lower priority.
    result.matched = thread;
    break;
  }
  for (const rule of starting) {
    if (follow(rule, position, rule.entry, window, position, result.survivors) === "waiting") {
      result.waiting = position;
      break;
    }
  }
  return result;
}

/** Walks the paths from `from` in the order that a RegExp would try them, as far as the next character. */
function follow(
  rule: Rule,
  start: number,
  from: State,
  window: Window,
  position: number,
  survivors: Thread[],
): "open" | "matched" | "waiting" {
  // Threads that meet in a state share a future, so only the first goes on: this is what makes the scan linear.
  // Under a checksum their futures differ by what they have read, and each keeps a mark of its own.
  const mark = rule.verify ? ++clock : stepMark;
  const at = position - window.offset;
  let untried: State[] | undefined;
  for (let state: State | undefined = from; state; ) {
    let next: State | undefined;
    if (state.kind === "accept") {
      if (rule.verify?.(window.text.slice(start - window.offset, at)) ?? true) return "matched";
    } else if (state.visited !== mark) {
      state.visited = mark;
      if (state.kind === "read") {
        const length = take(state.set, window, at, false);
        if (length === UNSEEN) return "waiting";
        if (length > 0) survivors.push({ rule, start, state: length > 1 ? read(SECOND_HALF, state.next) : state.next });
      } else if (state.kind === "fork") {
        untried ??= [];
        untried.push(state.second);
        next = state.first;
      } else if (state.kind === "look") {
        const answer = holds(state.look, window, at);
        if (answer === MAYBE) return "waiting";
        if (answer === YES) next = state.next;
      }
    }
    state = next ?? untried?.pop();
  }
  return "open";
}
