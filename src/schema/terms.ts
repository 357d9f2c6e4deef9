// The API's fixed vocabulary, which a server needs in order to start. It is apart from the schemas that are built on it,
// since most of those are needed only for the OpenAPI document. Building a schema costs startup time and memory, so any
// that every server imports, but that a plain run does not use, is `z.lazy`.

import * as z from "zod";
import type { RunSummary } from "./runs.ts";

export const Mode = z.enum(["stream", "blocking"]);
export type Mode = z.infer<typeof Mode>;

export const RunStatus = z.enum(["running", "paused", "completed", "blocked", "cancelled", "failed"]);
export type RunStatus = z.infer<typeof RunStatus>;

export function hasEnded(status: RunStatus): boolean {
  return status !== "running" && status !== "paused";
}

/** A run with no transcript still keeps its calls and its answer once it has asked for approval, or nobody could get them. */
export function hasStoredAnswer({ transcript, approvals, decisions }: RunSummary): boolean {
  return transcript !== false || approvals.length + decisions.length > 0;
}

/** What a caller may see and decide. docs/guides/users.md has the table. */
export const Role = z.enum(["user", "approver", "admin"]);
export type Role = z.infer<typeof Role>;

/** What an agent may let its callers send. */
export const Acceptable = z.enum([
  "instructions",
  "settings",
  "model",
  "tools",
  "output",
  "files",
  "thread",
  "passthrough",
  "hostedTools",
]);
export type Acceptable = z.infer<typeof Acceptable>;

/** The providers' wire formats, which the gateway serves and the built-in models speak. */
export type Protocol = "chat" | "responses" | "messages";

/** Which of the gateway's routes a request came by. */
export type RouteProtocol = Protocol | "embeddings";

export const ToolStatus = z.enum(["ok", "error", "blocked", "denied"]);
export type ToolStatus = z.infer<typeof ToolStatus>;
