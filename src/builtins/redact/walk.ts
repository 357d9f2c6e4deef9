// The hot loop, on its own and over typed arrays alone, so that the engine compiles it to a few instructions.

/** A cell of the table that is positive is a row, shifted left by this, plus the register that takes the position. */
export const ROW_SHIFT = 8;
export const REGISTER_MASK = 255;

/**
 * The register that each step of a walk wrote. Noting it here is faster than writing it, since the processor knows the
 * address in advance. Streams can share it, because a walk never yields.
 */
const trail = new Uint8Array(8192);

/** Where the last walk stopped. */
export const walked: { row: number } = { row: 0 };

/** Follows `table` from the row `from`, at most to `stop` or a cell that is not positive. Gives the number of steps. */
export function walk(
  table: Int32Array,
  columns: Uint16Array,
  from: number,
  text: string,
  start: number,
  stop: number,
): number {
  const notes = trail;
  const most = Math.min(stop - start, notes.length);
  let row = from;
  let steps = 0;
  for (; steps < most; steps++) {
    const cell = table[row + (columns[text.charCodeAt(start + steps)] as number)] as number;
    if (cell <= 0) break;
    notes[steps] = cell;
    row = cell >> ROW_SHIFT;
  }
  walked.row = row;
  return steps;
}

/** Brings the first `count` registers up to date after a walk from `position`. Each was last written before the next. */
export function replay(registers: number[], count: number, position: number, steps: number): void {
  while (registers.length < count) registers.push(0);
  for (let step = steps - 1, register = count - 1; step >= 0 && register >= 0; step--) {
    if (trail[step] === register) registers[register--] = position + step;
  }
}
