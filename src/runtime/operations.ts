import type { Auth } from "../hooks/types.ts";
import { Refusal } from "../schema/errors.ts";
import type { RunRequest } from "../schema/requests.ts";
import type { Run } from "../schema/runs.ts";
import { hasEnded } from "../schema/terms.ts";
import type { RunRecord } from "../store/store.ts";
import { findAgent } from "./config/agents.ts";
import { type ApprovalDecision, cancelPaused, decidePaused, expirePaused } from "./pause/resuming.ts";
import type { Admission } from "./process/admission.ts";
import { readRun, requireEventLog, whenStopped } from "./readers/follow.ts";
import { driverHandle, onlookerHandle, type RunHandle, withItems } from "./readers/handle.ts";
import { Watch } from "./readers/watch.ts";
import { Cancelled } from "./run/failures.ts";
import { fingerprint, requireSameRequest } from "./run/idempotency.ts";
import { createRun, threadBusy } from "./run/start.ts";
import type { Services } from "./services.ts";

// What a request can do to a run. Each is scoped to the caller's tenant, and throws a `Refusal` if it may not.

export interface Caller {
  auth: Auth;
  /** Whether the caller wants frames rather than the finished run. */
  streamed: boolean;
}

export interface Starter extends Caller {
  headers: Headers;
  idempotencyKey?: string;
}

export const CANCEL_REASON = "cancelled by request";

export async function start(
  services: Services,
  admission: Admission,
  body: RunRequest,
  caller: Starter,
): Promise<RunHandle> {
  const { auth, headers, streamed, idempotencyKey: key } = caller;
  const agent = findAgent(services.agents, body.agent);
  const idempotency =
    key === undefined ? null : { key, fingerprint: await fingerprint({ ...body, agent: agent.name }) };
  const request: RunRequest = { ...body, agent: agent.name, ...(body.background && { onDisconnect: "continue" }) };
  const mode = streamed || body.background ? "stream" : "blocking";

  const started =
    (key !== undefined && (await services.store.runByKey(auth.tenant, key))) ||
    (await admission.admit(() => {
      admission.count(auth.tenant);
      return createRun(services, { agent, request, auth, headers, mode, streamed, idempotency });
    }));
  if ("stopped" in started) return driverHandle(started);
  requireSameRequest(started, idempotency);
  return onlookerHandle(services, started, 0);
}

/** Takes all of the decisions or none. */
export async function decideApprovals(
  services: Services,
  admission: Admission,
  runId: string,
  decisions: readonly ApprovalDecision[],
  { auth, streamed }: Caller,
): Promise<RunHandle> {
  for (;;) {
    const record = await readRun(services, auth.tenant, runId);
    if (!auth.canApprove) throw new Refusal("forbidden", "these credentials may not decide approvals");
    if (streamed) requireEventLog(record);
    for (const { approvalId } of decisions) requireWaiting(record, approvalId);
    if (Date.now() >= (record.expiresAt ?? 0)) {
      await expirePaused(services, record);
      continue;
    }
    const next = await admission.admit(() => decidePaused(services, record, decisions, streamed));
    if (next) return "stopped" in next ? driverHandle(next) : onlookerHandle(services, next, next.lastFrame - 1);
  }
}

function requireWaiting({ run, decided }: RunRecord, approvalId: string): void {
  if (run.approvals.some((approval) => approval.approvalId === approvalId)) return;
  if (!decided.includes(approvalId)) throw new Refusal("not_found", "no such approval");
  throw new Refusal("already_decided", `the approval no longer waits; the run is ${run.status}`);
}

/** Gives the run once it has ended. It may be paused, driven here or driven elsewhere, and may change between those. */
export async function cancel(services: Services, tenant: string, runId: string): Promise<Run> {
  for (;;) {
    const record = await readRun(services, tenant, runId);
    if (hasEnded(record.run.status)) return withItems(services, record);
    const driven =
      record.run.status === "paused" ? await cancelPaused(services, record, CANCEL_REASON) : services.live.get(runId);
    if (driven) {
      driven.run.stop(new Cancelled(CANCEL_REASON));
      const run = await driven.stopped;
      if (hasEnded(run.status)) return run;
    } else if (record.run.status === "running") {
      await services.store.requestCancel(runId);
      const latest = await whenStopped(services, tenant, new Watch(services, runId));
      if (latest.run.status === "running") return withItems(services, latest);
    }
  }
}

/** A paused run is cancelled first, so that its hooks and followers hear of its end. A running one is refused. */
export async function deleteThread(services: Services, tenant: string, threadId: string): Promise<void> {
  for (;;) {
    const deletion = await services.store.deleteThread(tenant, threadId);
    if (deletion.outcome === "deleted") return;
    if (deletion.outcome === "missing") throw new Refusal("not_found", "no such thread");
    const record = await readRun(services, tenant, deletion.runId);
    if (record.run.status === "running") throw threadBusy(deletion.runId);
    if (record.run.status === "paused") await (await cancelPaused(services, record, "the thread was deleted"))?.stopped;
  }
}
