// The API's fixed vocabulary. It stands apart from the schemas that are built on it because a server needs it to start,
// and needs them only to describe itself: each one that is built costs startup time and memory.

import * as z from "zod";

export const Mode = z.enum(["stream", "blocking"]);
export type Mode = z.infer<typeof Mode>;

export const RunStatus = z.enum(["running", "paused", "completed", "blocked", "cancelled", "failed"]);
export type RunStatus = z.infer<typeof RunStatus>;

export function hasEnded(status: RunStatus): boolean {
  return status !== "running" && status !== "paused";
}

export const ToolStatus = z.enum(["ok", "error", "blocked", "denied"]);
export type ToolStatus = z.infer<typeof ToolStatus>;
