import * as z from "zod";

/** The longest delay that `setTimeout` honours. Beyond it, a timer fires at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const TimeoutMs = z.number().positive().max(LONGEST_TIMER_MS);
