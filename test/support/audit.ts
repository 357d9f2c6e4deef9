import type { Run } from "hookline";
import type { AuditEntry } from "hookline/client";

/**
 * Where a stream run's audit entries say something other than its frames and decisions. It takes each ask to be one hook's,
 * and `redact` to be the only source of `[REDACTED]`.
 */
export function disagreements(run: Run, frames: Record<string, unknown>[], all: AuditEntry[]): string[] {
  const entries = all.filter(({ runId, enforced }) => runId === run.id && enforced);
  const logged = (action: string, holds = (_: AuditEntry): unknown => true) =>
    entries.filter((entry) => entry.action === action && holds(entry));
  const shown = (type: string, status?: string) =>
    frames.filter((frame) => frame.type === type && (!status || frame.status === status));
  // An ask about a sub-agent's call is logged at once. Only the denial shows it, and the run may stop before that.
  const isOpen = ({ id }: AuditEntry) => !shown("tool.result").some(({ callId }) => id.endsWith(`${callId}`));
  const isSubAgent = run.agent === "helper";
  const asks = logged("ask", (entry) => !(isSubAgent && run.error && isOpen(entry))).length;
  const shownAsks = shown("approval.request").length + (isSubAgent ? shown("tool.result", "denied").length : 0);
  // A run that is aborted and lives to record that logs the verdicts which it had no time to publish.
  const mayHaveMore = run.status === "cancelled" || (run.error && !run.error.message.includes("server stopped"));
  const pairs: [string, number, number][] = [
    ["asks", asks, shownAsks],
    ["blocked calls", logged("block", ({ tool }) => tool).length, shown("tool.result", "blocked").length],
    [
      "blocked runs",
      logged("block", ({ point }) => point === "afterAnswer").length,
      shown("run.complete", "blocked").length,
    ],
    ["decisions", logged("approve").length + logged("deny").length, run.decisions.length],
  ];
  const isRedacted = JSON.stringify(frames).includes("[REDACTED]");
  const rewrites = logged("rewrite", ({ hook }) => hook === "redact").length;
  return [
    ...pairs.flatMap(([what, inLog, inRun]) =>
      inLog === inRun || (mayHaveMore && inLog > inRun) ? [] : `${inLog} ${what} in the log, and ${inRun} in the run`,
    ),
    ...(rewrites > 1 || (isRedacted && rewrites === 0) ? [`${rewrites} entries for redact`] : []),
  ];
}
