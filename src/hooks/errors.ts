import { ModelError } from "../models/model.ts";
import type { Point } from "./types.ts";

/** Throw this from a hook to tell the client why the run failed. Anything else that a hook throws stays private. */
export class HookError extends Error {
  override readonly name = "HookError";
}

export interface HookFault {
  /** Completes "the hook …" in hookline's own words, so it is safe to show and to log. */
  what: string;
  /** What the hook threw, which is private. */
  cause?: unknown;
  /** Where its return value was wrong. The hook chose that text, so it is shown only after the text filters. */
  key?: string;
  isTimeout?: boolean;
}

/** A hook threw, timed out or returned a wrong value. */
export class HookFailure extends Error {
  readonly hook: string;
  readonly point: Point;
  readonly what: string;
  readonly key: string | undefined;
  readonly isTimeout: boolean;

  constructor(hook: string, point: Point, { what, cause, key, isTimeout = false }: HookFault) {
    super(`hook "${hook}" (${point}) ${what}`, { cause });
    this.hook = hook;
    this.point = point;
    this.what = what;
    this.key = key;
    this.isTimeout = isTimeout;
  }
}

/** An `aroundModel` hook has blocked a model call. The message is its reason. */
export class CallBlocked extends Error {}

export const abortedByHook = (): ModelError => new ModelError("a hook aborted the model call");
