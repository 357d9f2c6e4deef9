import { hasEnded } from "../../schema/terms.ts";
import { sizeOf } from "../pages.ts";
import type { RunRecord, StoredBlob, StoredThreadState } from "../store.ts";
import type { KeptBlob, KeptRun, KeptThread } from "./threads.ts";

export interface Bounds {
  maxRuns: number;
  maxBytes: number;
}

const scoped = (tenant: string, name: string): string => `${tenant.length}:${tenant}${name}`;

const sizeOfState = ({ hook, state }: StoredThreadState): number => hook.length + state.length;

/** All that a memory store holds. Past its bounds it forgets the threads that have been idle the longest. */
export class Shelf {
  /** By id, oldest first. */
  readonly runs: Map<string, KeptRun> = new Map();
  readonly paused: Set<KeptRun> = new Set();
  readonly #runsByKey = new Map<string, KeptRun>();
  readonly #threads = new Map<string, KeptThread>();
  readonly #blobs = new Map<string, KeptBlob>();
  /** Threads with no unfinished run, the longest idle first. */
  readonly #idle = new Set<KeptThread>();
  readonly #bounds: Bounds;
  readonly #onForget: (runId: string) => void;
  #endedRuns = 0;
  #bytes = 0;

  constructor(bounds: Bounds, onForget: (runId: string) => void) {
    this.#bounds = bounds;
    this.#onForget = onForget;
  }

  runByKey(tenant: string, key: string): KeptRun | undefined {
    return this.#runsByKey.get(scoped(tenant, key));
  }

  thread(tenant: string, id: string): KeptThread | undefined {
    return this.#threads.get(scoped(tenant, id));
  }

  threads(): KeptThread[] {
    return [...this.#threads.values()];
  }

  /** `roots`, which are of one tenant, and the threads of their sub-agents. */
  withSubThreads(roots: KeptThread[]): KeptThread[] {
    const subThreads = this.threads().filter(({ tenant, parentId }) => parentId && tenant === roots[0]?.tenant);
    const byParent = Map.groupBy(subThreads, ({ parentId }) => parentId);
    const family = new Set(roots);
    for (const thread of family) for (const child of byParent.get(thread.id) ?? []) family.add(child);
    return [...family];
  }

  add(run: KeptRun): void {
    const { thread, record } = run;
    thread.runs.push(run);
    this.#threads.set(scoped(thread.tenant, thread.id), thread);
    this.#idle.delete(thread);
    this.runs.set(record.run.id, run);
    if (record.idempotency) this.#runsByKey.set(scoped(record.tenant, record.idempotency.key), run);
  }

  addBlob(run: KeptRun, { digest, bytes }: StoredBlob): void {
    run.blobs ??= new Map();
    if (run.blobs.has(digest)) return;
    const key = JSON.stringify([run.thread.tenant, run.thread.owner, digest]);
    const blob = this.#blobs.get(key) ?? { key, bytes, runs: 0 };
    if (blob.runs++ === 0) this.#bytes += bytes.length;
    this.#blobs.set(key, blob);
    run.blobs.set(digest, blob);
  }

  saveStates(thread: KeptThread, states: readonly StoredThreadState[]): void {
    thread.states ??= new Map();
    for (const state of states) {
      const old = thread.states.get(state.hook);
      this.#bytes += sizeOfState(state) - (old ? sizeOfState(old) : 0);
      thread.states.set(state.hook, state);
    }
    this.#makeRoom(thread);
  }

  replaceRecord(run: KeptRun, record: RunRecord): void {
    const { owner } = run.thread;
    run.record = record.owner === owner ? record : { ...record, owner };
    if (record.run.status === "paused") this.paused.add(run);
    else this.paused.delete(run);
    if (!hasEnded(record.run.status)) return;

    run.bytes = sizeOf(run.lines) + JSON.stringify([record, run.items, run.summary]).length;
    this.#endedRuns++;
    this.#bytes += run.bytes;
    this.#makeRoom(run.thread);
    this.#idle.add(run.thread);
  }

  /** Its runs must all have ended. */
  forget(thread: KeptThread): void {
    for (const run of thread.runs) this.#forgetRun(run);
    for (const state of thread.states?.values() ?? []) this.#bytes -= sizeOfState(state);
    this.#threads.delete(scoped(thread.tenant, thread.id));
    this.#idle.delete(thread);
  }

  /** Other threads go first, and whole. Then `current` loses its oldest runs, but never its latest. */
  #makeRoom(current: KeptThread): void {
    const isFull = () => this.#endedRuns > this.#bounds.maxRuns || this.#bytes > this.#bounds.maxBytes;
    for (const thread of this.#idle) {
      if (!isFull()) return;
      if (thread !== current) this.forget(thread);
    }
    while (isFull() && current.runs.length > 1) this.#forgetRun(current.runs.shift() as KeptRun);
  }

  #forgetRun({ record: { run, tenant, idempotency }, blobs, bytes }: KeptRun): void {
    this.runs.delete(run.id);
    if (idempotency) this.#runsByKey.delete(scoped(tenant, idempotency.key));
    this.#endedRuns--;
    this.#bytes -= bytes;
    for (const blob of blobs?.values() ?? []) {
      if (--blob.runs > 0) continue;
      this.#blobs.delete(blob.key);
      this.#bytes -= blob.bytes.length;
    }
    this.#onForget(run.id);
  }
}
