import type { HookTrace } from "../schema/trace.ts";
import type { HookContext } from "./types.ts";

/** Where a context has its hook's trace. It is for hookline's own hooks: a trace must never hold a user's text. */
export const TRACE: unique symbol = Symbol.for("hookline.trace");

/** Counts a match of `rule` in the run's trace. */
export function countMatch(ctx: HookContext, rule: string): void {
  const trace = (ctx as { [TRACE]?: HookTrace })[TRACE];
  if (!trace) return;
  trace.matches ??= {};
  trace.matches[rule] = (trace.matches[rule] ?? 0) + 1;
}
