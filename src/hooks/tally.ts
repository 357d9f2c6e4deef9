import type { HookContext } from "./types.ts";

/** The key of a context method that is for hookline's own hooks: a trace must never hold a user's text. */
export const COUNT_MATCH: unique symbol = Symbol.for("hookline.countMatch");

/** Counts a match of `rule` in the run's trace. */
export function countMatch(ctx: HookContext, rule: string): void {
  (ctx as { [COUNT_MATCH]?: (rule: string) => void })[COUNT_MATCH]?.(rule);
}
