import type { StopReason } from "../../schema/events.ts";
import type { Waits } from "../calls/calls.ts";

/** How a run stops when nothing has gone wrong. */
export type Outcome =
  | { status: "completed"; stopReason: StopReason }
  | { status: "blocked"; stopReason: "blocked"; reason: string }
  | { status: "paused"; stopReason: null; waits: Waits };

export const completed = (stopReason: StopReason): Outcome => ({ status: "completed", stopReason });
export const blocked = (reason: string): Outcome => ({ status: "blocked", stopReason: "blocked", reason });
