import type { HookContext, Matcher } from "../../hooks/types.ts";
import type { Awaitable } from "../../util/async.ts";
import type { Detector } from "../redact/detector.ts";

// These are the user's own functions, so what they give is checked before it is used.
export type Detect = (text: string, ctx: HookContext) => Awaitable<unknown>;
export type Values = (ctx: HookContext) => Awaitable<unknown>;

/** The options of `mask()`, checked. */
export interface MaskSettings {
  /** Has the presets, the patterns and the values that were listed. */
  detector: Detector;
  valuesOf: Values | undefined;
  detect?: Detect;
  restoreFor?: Matcher;
  files: "block" | "pass";
}
