import { isHighSurrogate, isLowSurrogate } from "../../util/encoding.ts";
import type { State } from "./automaton.ts";
import { type CharacterSet, has } from "./characters.ts";

/** Sorts code units into classes that no rule tells apart, each as it is first met. */
export class Alphabet {
  readonly #literals = new Set<number>();
  readonly #sets = new Set<CharacterSet>();
  readonly #firsts = new Map<string | number, number>();

  add(set: CharacterSet): void {
    if (set.pattern) this.#sets.add(set);
    else this.#literals.add(set.code);
  }

  /** The unit that stands for the class of `unit`. */
  representative(unit: number): number {
    if (this.#literals.has(unit)) return unit;
    let signature = isHighSurrogate(unit) ? "h" : isLowSurrogate(unit) ? "l" : "";
    for (const set of this.#sets) signature += has(set, unit) ? "1" : "0";
    if (!this.#firsts.has(signature)) this.#firsts.set(signature, unit);
    return this.#firsts.get(signature) ?? unit;
  }
}

/** The classes of the character being read, and the far fewer that lookbehinds need of the one before. */
export function alphabetsOf(entries: readonly State[]): { current: Alphabet; previous: Alphabet } {
  const [current, previous] = [new Alphabet(), new Alphabet()];
  const seen = new Set<State>();
  function walk(from: State, behind: boolean): void {
    const todo = [from];
    for (let state = todo.pop(); state; state = todo.pop()) {
      if (seen.has(state)) continue;
      seen.add(state);
      if (state.kind === "fork") todo.push(state.first, state.second);
      else if ("next" in state) todo.push(state.next);
      if (state.kind === "look") walk(state.look.entry, behind || state.look.behind);
      if (state.kind !== "read") continue;
      current.add(state.set);
      if (behind) previous.add(state.set);
    }
  }
  for (const entry of entries) walk(entry, false);
  return { current, previous };
}
