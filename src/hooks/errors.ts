import type { Point } from "./types.ts";

/** Throw this from a hook to tell the client why the run failed. Anything else that a hook throws stays private. */
export class HookError extends Error {
  override readonly name = "HookError";
}

/** A hook threw, timed out or returned nonsense. `cause` is what it threw, and is private. */
export class HookFailure extends Error {
  readonly hook: string;
  readonly point: Point;

  /** `what` completes "the hook …" in hookline's own words, so the message is safe to log. */
  constructor(hook: string, point: Point, what: string, cause?: unknown) {
    super(`hook "${hook}" (${point}) ${what}`, { cause });
    this.hook = hook;
    this.point = point;
  }
}
