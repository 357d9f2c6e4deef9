import type { State } from "./automaton.ts";
import { type Thread, UNSET } from "./step.ts";

/** A state of the DFA: all that a Pike machine would know here, but for the positions in its registers. */
export interface Node {
  readonly key: string;
  readonly threads: readonly Thread[];
  readonly leads: readonly State[];
  /** Stands for the character before. It is empty at the start of a text. */
  readonly previous: string;
  /** How many registers are in use. Their positions ascend. */
  readonly registers: number;
  /** The thread whose replacement would begin first. */
  readonly oldest: Thread | undefined;
  /** Where its row of the table begins, as long as `era` is the DFA's. */
  row: number;
  era: number;
}

/** Drops the registers that no thread uses, so that states which differ only in their positions are one. */
export function renumber(threads: Thread[], now: number): { threads: Thread[]; moves: number[] } {
  const numbers: number[] = new Array(now + 1).fill(UNSET);
  for (const { start, open, close } of threads) {
    numbers[start] = 0;
    if (open !== UNSET) numbers[open] = 0;
    if (close !== UNSET) numbers[close] = 0;
  }
  const moves: number[] = [];
  for (let i = 0; i <= now; i++) if (numbers[i] === 0) numbers[i] = moves.push(i) - 1;
  const to = (register: number) => (register === UNSET ? UNSET : (numbers[register] as number));
  return {
    moves,
    threads: threads.map(({ rule, state, start, open, close }) => ({
      rule,
      state,
      start: to(start),
      open: to(open),
      close: to(close),
    })),
  };
}

export function createNode(threads: Thread[], leads: State[], previous: string, registers: number): Node {
  let key = `${previous}:`;
  for (const { id } of leads.sort((a, b) => a.id - b.id)) key += `${id},`;
  let oldest: Thread | undefined;
  for (const thread of threads) {
    const { rule, state, start, open, close } = thread;
    key += `;${rule.entry.id},${state.id},${start},${open},${close}`;
    if (open !== UNSET && (!oldest || open < oldest.open)) oldest = thread;
  }
  return { key, threads, leads, previous, registers, oldest, row: 0, era: 0 };
}
