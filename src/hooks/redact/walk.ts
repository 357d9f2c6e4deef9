// The hot loop, on its own and over typed arrays alone, so that the engine compiles it to a few instructions.

/** A cell of the table that is positive is a row, shifted left by this, plus the register that takes the position. */
export const ROW_SHIFT = 8;
export const REGISTER_MASK = 255;

/** The registers during a walk, as indexes in its text. Streams can share them, because a walk never yields. */
const scratch = new Int32Array(REGISTER_MASK + 1);

/** Where the last walk stopped. */
export const walked: { row: number } = { row: 0 };

/** Follows `table` from `row` until `stop` or a cell that is not positive, and gives the index that it reached. */
export function walk(
  table: Int32Array,
  columns: Uint16Array,
  from: number,
  text: string,
  start: number,
  stop: number,
): number {
  const registers = scratch;
  let row = from;
  let i = start;
  for (; i < stop; i++) {
    const cell = table[row + (columns[text.charCodeAt(i)] as number)] as number;
    if (cell <= 0) break;
    registers[cell & 255] = i;
    row = cell >> 8;
  }
  walked.row = row;
  return i;
}

export function load(registers: readonly number[], count: number, base: number): void {
  for (let i = 0; i < count && i <= REGISTER_MASK; i++) scratch[i] = (registers[i] as number) - base;
}

export function store(registers: number[], count: number, base: number): void {
  for (let i = 0; i < count; i++) registers[i] = (scratch[i] as number) + base;
}
