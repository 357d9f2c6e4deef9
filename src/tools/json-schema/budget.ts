/** Takes steps from what one check may use, and throws `TooCostly` when none are left. A step is some nanoseconds. */
export type Spend = (steps: number) => void;

export class TooCostly extends Error {}

const BASE_STEPS = 4_000_000;
const STEPS_PER_CHARACTER = 30;
const MAX_STEPS = 16_000_000;

/** For a value whose JSON has this length. */
export function budget(length: number): Spend {
  let left = Math.min(BASE_STEPS + STEPS_PER_CHARACTER * length, MAX_STEPS);
  return (steps) => {
    left -= steps;
    if (left < 0) throw new TooCostly();
  };
}
