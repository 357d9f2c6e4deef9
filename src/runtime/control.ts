import type { Auth } from "../hooks/types.ts";
import { Refusal } from "../schema/errors.ts";
import type { Run } from "../schema/runs.ts";
import type { Scope } from "../schema/scope.ts";
import { hasEnded } from "../schema/terms.ts";
import { type RunRecord, SKIP_SEAL } from "../store/store.ts";
import { sleep } from "../util/async.ts";
import { forEachConcurrently } from "../util/pace.ts";
import { hasWaited, isDecision, isOwnRun, requireAnswerable, tooLate, type WaitAnswer } from "./pause/answers.ts";
import { answerPaused, cancelPaused, expirePaused } from "./pause/paused.ts";
import { shuttingDown } from "./process/admission.ts";
import {
  driverHandle,
  followerHandle,
  type RunHandle,
  readOwnRun,
  readRun,
  requireEventLog,
  Watch,
  whenStopped,
  withItems,
} from "./readers/follow.ts";
import { CANCEL_REASON, Cancelled } from "./run/abort.ts";
import { ActiveRun } from "./run/run.ts";
import { threadBusy } from "./run/start.ts";
import type { Services } from "./services.ts";

// What a request can do to a run that exists: answer it, cancel it, or delete it with its thread or its user.

export interface Answerer {
  auth: Auth;
  /** Whether the caller wants frames rather than the run at its next end or pause. */
  streamed: boolean;
}

/** Takes all of the answers or none. */
export async function answer(
  services: Services,
  runId: string,
  answers: readonly WaitAnswer[],
  { auth, streamed }: Answerer,
): Promise<RunHandle> {
  for (;;) {
    const record = await readAnswered(services, auth, runId, answers);
    requireAnswerable(record, answers, auth);
    if (streamed) requireEventLog(record);
    if (Date.now() >= (record.expiresAt ?? 0)) {
      await services.admission.admit(() => expirePaused(services, record));
      continue;
    }
    const answering = { answers, by: auth.user ?? null, isSelf: isOwnRun(auth, record), streamed };
    const next = await services.admission.admit(() => answerPaused(services, record, answering));
    if (next)
      return next instanceof ActiveRun ? driverHandle(next) : followerHandle(services, next, next.lastFrame - 1);
  }
}

/**
 * Reads the run that these answers are for. An approver can no longer read a run once it stops waiting, but is still
 * told what became of an approval that it names.
 */
export async function readAnswered(
  { store }: Services,
  auth: Auth,
  runId: string,
  answers: readonly WaitAnswer[],
): Promise<RunRecord> {
  const readable = await store.run(auth, runId);
  if (readable) return readable;
  const record = auth.role === "approver" && (await store.run({ tenant: auth.tenant }, runId, SKIP_SEAL));
  const late = record && answers.filter(isDecision).find(({ approvalId }) => hasWaited(record, approvalId));
  throw late ? tooLate(record, late.approvalId) : new Refusal("not_found", "no such run");
}

/** Gives the run once it has ended. It may be paused, driven here or driven elsewhere, and may change between those. */
export async function cancel(services: Services, scope: Scope, runId: string): Promise<Run> {
  for (;;) {
    const record = await readOwnRun(services, scope, runId);
    if (hasEnded(record.run.status)) return withItems(services, record);
    const active =
      record.run.status === "paused" ? await beginCancel(services, record, CANCEL_REASON) : services.live.get(runId);
    if (active) {
      active.abort.stop(new Cancelled(CANCEL_REASON));
      const run = await active.stopped;
      if (hasEnded(run.status)) return run;
    } else if (record.run.status === "running") {
      await services.store.requestCancel(runId);
      // If the run has lost its process, nobody hears the request. This process may be the one that takes the run up.
      const isHere = () => services.live.has(runId);
      const latest = await whenStopped(services, scope.tenant, new Watch(services, runId), isHere);
      if (latest.run.status !== "running" || isHere()) continue;
      // This server is closing, and the run's next process may never hear of the request.
      if (latest.resume) throw shuttingDown();
      return withItems(services, latest);
    }
  }
}

/**
 * Holds a slot until the paused run is live, so that a shutdown does not close the store in between. It frees the slot
 * then, or erasing a user who has many paused runs would shut other callers out.
 */
async function beginCancel(services: Services, paused: RunRecord, reason: string): Promise<ActiveRun | null> {
  if (services.admission.drained) throw shuttingDown();
  let active: ActiveRun | null = null;
  await services.admission.admitAgain(async () => {
    active = await cancelPaused(services, paused, reason);
    return null;
  });
  return active;
}

/** A paused run is cancelled first, so that its hooks and followers hear of its end. A running one is refused. */
export async function deleteThread(services: Services, scope: Scope, threadId: string): Promise<void> {
  for (;;) {
    const deletion = await services.store.deleteThread(scope, threadId);
    if (deletion.outcome === "deleted") return;
    if (deletion.outcome === "missing") throw new Refusal("not_found", "no such thread");
    const record = await readRun(services, scope, deletion.runId);
    if (record.run.status === "running") throw threadBusy(deletion.runId);
    if (record.run.status === "paused") await (await beginCancel(services, record, "the thread was deleted"))?.stopped;
  }
}

/** Deletes a user's threads a slice at a time, cancelling any run that is unfinished. If it is cut off, it can be repeated. */
export async function eraseUser(services: Services, tenant: string, user: string): Promise<void> {
  for (; ; await sleep(0)) {
    if (services.admission.closing) throw shuttingDown();
    const erasure = await services.store.eraseUser(tenant, user);
    if (erasure.outcome === "deleted") return services.log("info", "user erased", { tenant });
    if (erasure.outcome === "busy") await cancelOwned(services, tenant, user, erasure.runId);
  }
}

/** Cancels `busyRunId` and the other unfinished runs in a user's threads side by side, since each waits for its hooks. */
async function cancelOwned(services: Services, tenant: string, user: string, busyRunId: string): Promise<void> {
  const { store, admission } = services;
  const runIds = new Set([busyRunId]);
  for (const status of ["running", "paused"] as const) {
    const { data } = await store.runs({ tenant }, { user, status, limit: 1000 });
    // Oldest first, so that no parent goes on without its sub-agent.
    for (const { id } of data.toReversed()) runIds.add(id);
  }
  await forEachConcurrently(runIds, async (runId) => {
    // The lists also have what the user started in other people's threads.
    const isOwned = runId === busyRunId || (await store.run({ tenant }, runId, SKIP_SEAL))?.owner === user;
    if (!isOwned || admission.closing) return;
    await cancel(services, { tenant }, runId).catch((error) => {
      // Another request may have deleted it meanwhile.
      if (!(error instanceof Refusal && error.code === "not_found")) throw error;
    });
  });
}
