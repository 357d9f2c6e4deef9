import type { RunRecord, Store } from "../store.ts";
import type { Watchers } from "../watchers.ts";
import { adoptFromDead, adoptStrays, claim } from "./claims.ts";
import { create } from "./create.ts";
import type { Lease } from "./lease.ts";
import { type Pool, QUERY_MS } from "./pool.ts";
import { saveStates } from "./threads.ts";
import { groupWrites } from "./writes.ts";

export interface Writer extends Pick<Store, "create" | "write" | "claim" | "adopt" | "saveThreadStates"> {
  /** Resolves when what is under way has finished. */
  drain(): Promise<unknown>;
}

/** Remembers which runs its caller knows to be its own, so that `adopt` can hand over those that it does not. */
export function createWriter(pool: Pool, commits: Pool, lease: Lease, watchers: Watchers): Writer {
  const write = groupWrites(pool, commits, lease);
  /** Epochs, by run id. */
  const writing = new Map<string, number>();
  const underWay = new Map<Promise<unknown>, string | null>();
  let strayUntil = 0;
  let isAdopting = false;

  function own({ run, epoch }: RunRecord): void {
    if (run.status === "running") writing.set(run.id, epoch);
  }

  function track<T>(runId: string | null, work: Promise<T>): Promise<T> {
    underWay.set(work, runId);
    return work.finally(() => underWay.delete(work));
  }

  async function acquire<T>(work: () => Promise<T>): Promise<T> {
    await lease.refresh();
    try {
      return await work();
    } catch (error) {
      strayUntil = performance.now() + QUERY_MS;
      throw error;
    }
  }

  async function adopt(): Promise<RunRecord[]> {
    if (strayUntil > 0) {
      const isLastLook = performance.now() > strayUntil;
      const until = strayUntil;
      const isKnown = (runId: string) => writing.has(runId) || [...underWay.values()].includes(runId);
      const strays = await adoptStrays(pool, lease, isKnown);
      if (strays.length > 0) return strays;
      if (isLastLook && strayUntil === until) strayUntil = 0;
    }
    return lease.isSettled() ? adoptFromDead(pool, lease) : [];
  }

  return {
    create: (scope, record, options) =>
      track(
        record.run.id,
        acquire(async () => {
          const creation = await create(pool, lease, scope, record, options);
          if (creation.outcome === "created") own(record);
          return creation;
        }),
      ),

    claim: (record) =>
      track(
        record.run.id,
        acquire(async () => {
          if (!(await claim(pool, lease, record))) return false;
          own(record);
          watchers.notify(record.run.id);
          return true;
        }),
      ),

    async write(runId, epoch, change) {
      const written = await track(runId, write(runId, epoch, change));
      const hasStopped = change.record !== undefined && change.record.run.status !== "running";
      if ((!written || hasStopped) && writing.get(runId) === epoch) writing.delete(runId);
      if (written) watchers.notify(runId);
      return written;
    },

    async adopt() {
      // One at a time, or the runs that one is taking would look like strays to the other.
      if (isAdopting) return [];
      isAdopting = true;
      try {
        const records = await track(null, acquire(adopt));
        records.forEach(own);
        return records;
      } finally {
        isAdopting = false;
      }
    },

    saveThreadStates: (runId, epoch, states) => track(null, saveStates(pool, lease, runId, epoch, states)),

    drain: () => Promise.allSettled(underWay.keys()),
  };
}
