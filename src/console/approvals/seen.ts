import { useState } from "preact/hooks";
import type { Approval } from "../../schema/events.ts";
import type { RunSummary } from "../../schema/runs.ts";

export interface Seen {
  approval: Approval;
  /** As it was when the approval last waited. */
  run: RunSummary;
}

/** Every approval that these runs have had while the view was open, in the order that they came. So no card moves. */
export function useSeenApprovals(runs: readonly RunSummary[]): Seen[] {
  const [seen] = useState(() => new Map<string, Seen>());
  for (const run of runs) for (const approval of run.approvals) seen.set(approval.approvalId, { approval, run });
  return [...seen.values()];
}
