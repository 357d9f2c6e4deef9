import type { Approval, Failure, StopReason, ToolRequest } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { Usage } from "../../schema/usage.ts";

/** Why there is no answer. `message` always begins with `label`. */
export interface Problem {
  code: string;
  label: string;
  hook?: string;
  message: string;
}

/** How a response ends. What only a suppressed event would have said is missing. */
export type Ending = { usage: Usage | undefined } & (
  | { status: "completed"; stopReason: StopReason; object: Json | undefined }
  | { status: "paused"; approvals: Approval[]; toolRequests: ToolRequest[] }
  | { status: "blocked" | "cancelled" | "failed"; problem: Problem }
);

export function failed({ code, label, hook }: Failure, message: string): Problem {
  return { code, label, hook, message: message.startsWith(label) ? message : `${label}: ${message}` };
}

export function stopped(status: "blocked" | "cancelled", reason?: string): Problem {
  const label = `run ${status}`;
  return { code: status, label, message: reason ? `${label}: ${reason}` : label };
}
