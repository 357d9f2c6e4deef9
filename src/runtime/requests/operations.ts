import type { Auth } from "../../hooks/types.ts";
import { Refusal } from "../../schema/errors.ts";
import type { Run } from "../../schema/runs.ts";
import { owns, type Scope } from "../../schema/scope.ts";
import { hasEnded } from "../../schema/terms.ts";
import { sleep } from "../../util/async.ts";
import { requireAnswerable, type WaitAnswer } from "../pause/answers.ts";
import { answerPaused, cancelPaused, expirePaused } from "../pause/resuming.ts";
import { readOwnRun, readRun, requireEventLog, whenStopped } from "../readers/follow.ts";
import { driverHandle, onlookerHandle, type RunHandle, withItems } from "../readers/handle.ts";
import { Watch } from "../readers/watch.ts";
import { Cancelled } from "../run/failures.ts";
import { threadBusy } from "../run/start.ts";
import type { Services } from "../services.ts";

// What a request can do to a run or a thread that exists. Each throws a `Refusal` if its caller may not.

export interface Answerer {
  auth: Auth;
  /** Whether the caller wants frames rather than the run at its next end or pause. */
  streamed: boolean;
}

export const CANCEL_REASON = "cancelled by request";

/** Takes all of the answers or none. */
export async function answer(
  services: Services,
  runId: string,
  answers: readonly WaitAnswer[],
  { auth, streamed }: Answerer,
): Promise<RunHandle> {
  for (;;) {
    const record = await readRun(services, auth, runId);
    requireAnswerable(record, answers, auth);
    if (streamed) requireEventLog(record);
    if (Date.now() >= (record.expiresAt ?? 0)) {
      await services.admission.admit(() => expirePaused(services, record));
      continue;
    }
    const answering = { answers, by: auth.user ?? null, streamed };
    const next = await services.admission.admit(() => answerPaused(services, record, answering));
    if (next) return "stopped" in next ? driverHandle(next) : onlookerHandle(services, next, next.lastFrame - 1);
  }
}

/** Gives the run once it has ended. It may be paused, driven here or driven elsewhere, and may change between those. */
export async function cancel(services: Services, scope: Scope, runId: string): Promise<Run> {
  for (;;) {
    const record = await readOwnRun(services, scope, runId);
    if (hasEnded(record.run.status)) return withItems(services, record);
    const driven =
      record.run.status === "paused" ? await cancelPaused(services, record, CANCEL_REASON) : services.live.get(runId);
    if (driven) {
      driven.halt.stop(new Cancelled(CANCEL_REASON));
      const run = await driven.stopped;
      if (hasEnded(run.status)) return run;
    } else if (record.run.status === "running") {
      await services.store.requestCancel(runId);
      const latest = await whenStopped(services, scope.tenant, new Watch(services, runId));
      if (latest.run.status === "running") return withItems(services, latest);
    }
  }
}

/** A paused run is cancelled first, so that its hooks and followers hear of its end. A running one is refused. */
export async function deleteThread(services: Services, scope: Scope, threadId: string): Promise<void> {
  for (;;) {
    const deletion = await services.store.deleteThread(scope, threadId);
    if (deletion.outcome === "deleted") return;
    if (deletion.outcome === "missing") throw new Refusal("not_found", "no such thread");
    const record = await readRun(services, scope, deletion.runId);
    if (record.run.status === "running") throw threadBusy(deletion.runId);
    if (record.run.status === "paused") await (await cancelPaused(services, record, "the thread was deleted"))?.stopped;
  }
}

/** Only a user and an admin may know that the user exists. */
export function requireUser(scope: Scope, user: string): void {
  if (!owns(scope, user)) throw new Refusal("not_found", "no such user");
}

/** Deletes a user's threads a slice at a time, cancelling any run that is unfinished. If it is cut off, it can be repeated. */
export async function eraseUser(services: Services, scope: Scope, user: string): Promise<void> {
  requireUser(scope, user);
  const { tenant } = scope;
  for (; ; await sleep(0)) {
    if (services.admission.closing) throw new Refusal("overloaded", "the server is shutting down", { retryAfter: 1 });
    const erasure = await services.store.eraseUser(tenant, user);
    if (erasure.outcome === "deleted") return services.log("info", "user erased", { tenant });
    if (erasure.outcome === "busy") await cancel(services, { tenant }, erasure.runId);
  }
}
