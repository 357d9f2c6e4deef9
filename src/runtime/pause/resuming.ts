import { Refusal } from "../../schema/errors.ts";
import type { Decision } from "../../schema/requests.ts";
import type { RunRecord } from "../../store/store.ts";
import { agentOrStandIn } from "../config/agents.ts";
import type { Outcome } from "../loop/loop.ts";
import { resumed, takeHold } from "../process/recovery.ts";
import { Cancelled } from "../run/failures.ts";
import { drive, proceed } from "../run/lifecycle.ts";
import { LiveRun } from "../run/live-run.ts";
import { initialState, type RunState } from "../run/state.ts";
import type { Driven, Services } from "../services.ts";

// Nobody drives a paused run. Each change to one is a compare-and-swap on its record, so among any number of
// requests on any number of instances exactly one takes it up. These give null if another got there first.

export interface ApprovalDecision extends Decision {
  approvalId: string;
}

/** Records decisions. Gives the run if that was the last of them, or its new record if others still wait. */
export async function decidePaused(
  services: Services,
  record: RunRecord,
  decisions: readonly ApprovalDecision[],
  streamed: boolean,
): Promise<Driven | RunRecord | null> {
  const { id, agent } = record.run;
  if (!services.agents.has(agent)) throw new Refusal("not_found", `the run's agent, "${agent}", is no longer served`);
  const state = await unseal(services, record);
  const byId = new Map(decisions.map(({ approvalId, ...decision }) => [approvalId, decision]));
  for (const { approval } of state.openStep?.calls ?? [])
    if (approval) approval.decision ??= byId.get(approval.approvalId);

  const approvals = record.run.approvals.filter(({ approvalId }) => !byId.has(approvalId));
  if (approvals.length === 0) return takeUp(services, record, state, streamed, proceed);
  const next: RunRecord = {
    ...record,
    run: { ...record.run, approvals },
    epoch: record.epoch + 1,
    decided: [...record.decided, ...byId.keys()],
    // A denial's reason has not passed the hooks, so decisions are kept under the seal.
    sealed: await services.sealer.seal(id, JSON.stringify(state)),
  };
  return (await services.store.claim(next)) ? next : null;
}

/** Denies whatever still waits. A run that cannot go on is cancelled instead, so that its thread is freed. */
export async function expirePaused(services: Services, record: RunRecord): Promise<void> {
  const reason = "The approval expired before anyone decided.";
  const decisions = record.run.approvals.map(({ approvalId }) => ({ approvalId, decision: "deny" as const, reason }));
  try {
    await decidePaused(services, record, decisions, false);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    await cancelPaused(services, record, `the approval expired, and ${error.message}`);
  }
}

/** Works without the right secret too: the hooks then hear of the cancel without their state. */
export async function cancelPaused(services: Services, record: RunRecord, reason: string): Promise<Driven | null> {
  const state = await unseal(services, record).catch(() => initialState({ tenant: record.tenant, canApprove: true }));
  return takeUp(services, record, state, false, () => Promise.reject(new Cancelled(reason)));
}

async function takeUp(
  services: Services,
  paused: RunRecord,
  state: RunState,
  streamed: boolean,
  body: (run: LiveRun) => Promise<Outcome>,
): Promise<Driven | null> {
  const record = resumed(paused);
  const items = await services.store.runItems(record.run.id);
  if (!(await takeHold(services, record, () => services.store.claim(record)))) return null;
  const agent = agentOrStandIn(services, record.run.agent);
  const run = new LiveRun(services, { agent, record, state, items, streamed });
  return drive(run, () => body(run));
}

async function unseal({ sealer }: Services, { run, sealed }: RunRecord): Promise<RunState> {
  return JSON.parse(await sealer.unseal(run.id, sealed ?? ""));
}
