import { toStoreError } from "../failures.ts";
import { isLocked, LOCK_RETRY_MS, LOCK_WAIT_MS } from "./connection.ts";
import type { AfterCommit } from "./frames.ts";

/** Does `work` in the next commit. It may be tried more than once, so it leaves changes to memory to its result. */
export type Commit<Context> = <T>(work: (context: Context) => AfterCommit<T>) => Promise<T>;

interface Job<Context> {
  work(context: Context): AfterCommit<unknown>;
  resolve(result: unknown): void;
  reject(error: unknown): void;
  /** Set when it first meets a lock. */
  deadline?: number;
}

/** One transaction at the end of an event-loop turn serves everything that waits. */
export function groupCommits<Context>(transaction: <T>(work: (context: Context) => T) => T): Commit<Context> {
  let waiting: Job<Context>[] = [];

  function flush(): void {
    const group = waiting;
    waiting = [];
    commit(group);
  }

  function commit(group: Job<Context>[]): void {
    let finishes: AfterCommit<unknown>[];
    try {
      finishes = transaction((context) => group.map((job) => job.work(context)));
    } catch (error) {
      if (isLocked(error)) for (const job of group) retry(job, error);
      // One by one, so that only the job at fault fails.
      else if (group.length > 1) for (const job of group) commit([job]);
      else group[0]?.reject(toStoreError(error));
      return;
    }
    for (let i = 0; i < group.length; i++) group[i]?.resolve(finishes[i]?.());
  }

  function retry(job: Job<Context>, error: unknown): void {
    job.deadline ??= performance.now() + LOCK_WAIT_MS;
    if (performance.now() > job.deadline) job.reject(toStoreError(error));
    else if (waiting.push(job) === 1) setTimeout(flush, LOCK_RETRY_MS);
  }

  return (work) =>
    new Promise((resolve, reject) => {
      if (waiting.push({ work, resolve, reject }) === 1) setImmediate(flush);
    });
}
