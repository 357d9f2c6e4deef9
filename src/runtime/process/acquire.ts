import { type RunRecord, StoreError } from "../../store/store.ts";
import { failureOf, Interrupted } from "../run/abort.ts";
import type { PendingRecovery, Services } from "../services.ts";

// Becoming a run's writer, on a store that may do what it was asked and still say that it failed.

/** Creates or claims a run. If the store fails it may have done so all the same, and then nobody would drive the run. */
export async function acquireRun<T>(services: Services, record: RunRecord, attempt: () => Promise<T>): Promise<T> {
  try {
    return await attempt();
  } catch (error) {
    const failure = failureOf(new StoreError());
    services.pendingRecovery.set(record.run.id, {
      tenant: record.tenant,
      epoch: record.epoch,
      failure,
      origin: "uncertain",
    });
    throw error;
  }
}

/** For a run that this instance has taken from a writer that is gone. */
export function adoption({ tenant, epoch }: RunRecord): PendingRecovery {
  const failure = failureOf(new Interrupted("the server stopped in the middle of the run"));
  return { tenant, epoch, failure, origin: "adopted" };
}

/**
 * The store may have committed a pause and said that it had not. The client and the hooks are then told that the run
 * failed, and until `recover` has made that so, nothing here may claim it. `claim` is the record as it would be claimed.
 */
export async function requireRecovered({ live, pendingRecovery }: Services, claim: RunRecord): Promise<void> {
  const pausing = live.get(claim.run.id);
  if (pausing?.record.epoch === claim.epoch - 1) await pausing.stopped;
  if (pendingRecovery.get(claim.run.id)?.origin === "lost") throw new StoreError("a failed run is still to be ended");
}
