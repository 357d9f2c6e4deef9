import { type Change, StoreError } from "../store.ts";
import { type Encoded, encodeChange, joinChanges, writeStatement } from "./changes.ts";
import type { Lease } from "./lease.ts";
import { extraMs, type Pool, Refusal } from "./pool.ts";
import { changeNotices } from "./signals.ts";

/** In bytes, roughly: a group takes no more writes once it holds this much. */
const GROUP_SIZE = 4 * 1024 * 1024;
const LARGE = 256 * 1024;
const QUERY_CANCELED = "57014";

interface Job extends Encoded {
  runId: string;
  resolve(written: boolean): void;
  reject(error: unknown): void;
}

export type Write = (runId: string, epoch: number, change: Change) => Promise<boolean>;

/** Large writes have a lane of their own, so that a file does not hold up every stream. */
export function groupWrites(pool: Pool, commits: Pool, lease: Lease): Write {
  const small = openLane(commits, lease, lease.instance);
  const large = openLane(pool, lease, `${lease.instance} large`);
  return (runId, epoch, change) =>
    new Promise((resolve, reject) => {
      const encoded = encodeChange(runId, epoch, change);
      (encoded.size < LARGE ? small : large)({ ...encoded, runId, resolve, reject });
    });
}

/**
 * One statement at a time, for all the writes that gathered while the last was under way. A lane adds only to the
 * ledger's rows of its own `shard`, so it never waits there for another lane or instance.
 */
function openLane(pool: Pool, lease: Lease, shard: string): (job: Job) => void {
  const waiting: Job[] = [];
  let isDraining = false;

  async function drain(): Promise<void> {
    while (waiting.length > 0) {
      let count = 0;
      for (let size = 0; count < waiting.length && size < GROUP_SIZE; count++) size += waiting[count]?.size ?? 0;
      await commit(waiting.splice(0, count));
    }
    isDraining = false;
  }

  async function commit(group: Job[]): Promise<void> {
    try {
      const runIds = group.map(({ runId }) => runId);
      const { json, bytes } = joinChanges(group);
      const size = json.length + bytes.length;
      const [result] = await pool.queryLarge<{ ok: boolean; written: string[] }>(
        size,
        writeStatement(group.reduce((parts, job) => parts | job.parts, 0)),
        json,
        lease.instance,
        lease.deadline() + extraMs(size),
        JSON.stringify(changeNotices(lease.instance, runIds)),
        shard,
        bytes,
      );
      if (!result?.ok) throw new StoreError("a write reached Postgres too late");
      const written = new Set(result.written);
      for (const job of group) job.resolve(written.has(job.runId));
    } catch (error) {
      // One by one, so that only the write at fault fails.
      const isOneAtFault = error instanceof Refusal && error.code !== QUERY_CANCELED && group.length > 1;
      if (isOneAtFault) await Promise.all(group.map((job) => commit([job])));
      else for (const job of group) job.reject(error);
    }
  }

  return (job) => {
    waiting.push(job);
    if (!isDraining) setImmediate(drain);
    isDraining = true;
  };
}
