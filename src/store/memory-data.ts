import type { Thread } from "../schema/runs.ts";
import { hasEnded } from "../schema/terms.ts";
import type { Bytes } from "../util/encoding.ts";
import { sizeOf } from "./pages.ts";
import type { History, KeptItem, RunRecord, StoredBlob, StoredItem, StoredThreadState, Summary } from "./store.ts";

export interface MemoryRun {
  seq: number;
  record: RunRecord;
  thread: MemoryThread;
  lines: string[];
  items: (StoredItem & { seq: number })[];
  /** By digest. */
  blobs?: Map<string, MemoryBlob>;
  summary?: Summary;
  checkpoints?: string[];
  /** Without its blobs. Until it ends, this counts only its items. */
  bytes: number;
}

interface MemoryBlob {
  key: string;
  bytes: Bytes;
  /** The ids of the runs that wrote it, in that order. */
  runs: Set<string>;
}

const blobKey = (tenant: string, owner: string | null, digest: string) => JSON.stringify([tenant, owner, digest]);

export interface MemoryThread {
  tenant: string;
  id: string;
  owner: string | null;
  parentId: string | null;
  createdAt: string;
  /** `seq` is that of the run that gave it, or 0 if the thread was renamed. */
  title: { text: string; seq: number } | null;
  /** Oldest first. */
  runs: MemoryRun[];
  /** By hook. */
  states?: Map<string, StoredThreadState>;
}

interface Limits {
  maxRuns: number;
  maxBytes: number;
}

const scoped = (tenant: string, name: string): string => `${tenant.length}:${tenant}${name}`;

const sizeOfState = ({ hook, state }: StoredThreadState): number => hook.length + state.length;

/** A memory store's runs, threads and blobs. Past its limits it evicts the threads that have been idle the longest. */
export class MemoryData {
  /** By id, oldest first. */
  readonly runs: Map<string, MemoryRun> = new Map();
  readonly paused: Set<MemoryRun> = new Set();
  readonly #runsByKey = new Map<string, MemoryRun>();
  readonly #threads = new Map<string, MemoryThread>();
  readonly #blobs = new Map<string, MemoryBlob>();
  /** Threads with no unfinished run, the longest idle first. */
  readonly #idle = new Set<MemoryThread>();
  readonly #limits: Limits;
  readonly #onRemove: (runId: string) => void;
  #endedRuns = 0;
  #bytes = 0;

  constructor(limits: Limits, onRemove: (runId: string) => void) {
    this.#limits = limits;
    this.#onRemove = onRemove;
  }

  runByKey(tenant: string, key: string): MemoryRun | undefined {
    return this.#runsByKey.get(scoped(tenant, key));
  }

  thread(tenant: string, id: string): MemoryThread | undefined {
    return this.#threads.get(scoped(tenant, id));
  }

  threads(): MemoryThread[] {
    return [...this.#threads.values()];
  }

  /** `roots`, which are of one tenant, and the threads of their sub-agents. */
  withSubThreads(roots: MemoryThread[]): MemoryThread[] {
    const subThreads = this.threads().filter(({ tenant, parentId }) => parentId && tenant === roots[0]?.tenant);
    const byParent = Map.groupBy(subThreads, ({ parentId }) => parentId);
    const family = new Set(roots);
    for (const thread of family) for (const child of byParent.get(thread.id) ?? []) family.add(child);
    return [...family];
  }

  add(run: MemoryRun): void {
    const { thread, record } = run;
    thread.runs.push(run);
    this.#threads.set(scoped(thread.tenant, thread.id), thread);
    this.#idle.delete(thread);
    this.runs.set(record.run.id, run);
    if (record.idempotency) this.#runsByKey.set(scoped(record.tenant, record.idempotency.key), run);
  }

  addBlob(run: MemoryRun, { digest, bytes }: StoredBlob): void {
    run.blobs ??= new Map();
    if (run.blobs.has(digest)) return;
    const key = blobKey(run.thread.tenant, run.thread.owner, digest);
    const blob = this.#blobs.get(key) ?? { key, bytes, runs: new Set() };
    if (blob.runs.size === 0) this.#bytes += bytes.length;
    blob.runs.add(run.record.run.id);
    this.#blobs.set(key, blob);
    run.blobs.set(digest, blob);
  }

  runWithBlob(tenant: string, owner: string | null, digest: string): string | null {
    return [...(this.#blobs.get(blobKey(tenant, owner, digest))?.runs ?? [])].at(-1) ?? null;
  }

  saveStates(thread: MemoryThread, states: readonly StoredThreadState[]): void {
    thread.states ??= new Map();
    for (const state of states) {
      const old = thread.states.get(state.hook);
      this.#bytes += sizeOfState(state) - (old ? sizeOfState(old) : 0);
      thread.states.set(state.hook, state);
    }
    this.#evict(thread);
  }

  replaceRecord(run: MemoryRun, record: RunRecord): void {
    const { owner } = run.thread;
    run.record = record.owner === owner ? record : { ...record, owner };
    if (record.run.status === "paused") this.paused.add(run);
    else this.paused.delete(run);
    if (record.run.status !== "running") run.checkpoints = undefined;
    if (!hasEnded(record.run.status)) return;

    run.bytes += sizeOf(run.lines) + JSON.stringify([record, run.summary]).length;
    this.#endedRuns++;
    this.#bytes += run.bytes;
    this.#evict(run.thread);
    this.#idle.add(run.thread);
  }

  /** The thread's runs must all have ended. */
  removeThread(thread: MemoryThread): void {
    for (const run of thread.runs) this.#removeRun(run);
    for (const state of thread.states?.values() ?? []) this.#bytes -= sizeOfState(state);
    this.#threads.delete(scoped(thread.tenant, thread.id));
    this.#idle.delete(thread);
  }

  /** Evicts other idle threads whole. If that is not enough, `current` loses its oldest runs, but never its latest. */
  #evict(current: MemoryThread): void {
    const isFull = () => this.#endedRuns > this.#limits.maxRuns || this.#bytes > this.#limits.maxBytes;
    for (const thread of this.#idle) {
      if (!isFull()) return;
      if (thread !== current) this.removeThread(thread);
    }
    while (isFull() && current.runs.length > 1) this.#removeRun(current.runs.shift() as MemoryRun);
  }

  #removeRun({ record: { run, tenant, idempotency }, blobs, bytes }: MemoryRun): void {
    this.runs.delete(run.id);
    if (idempotency) this.#runsByKey.delete(scoped(tenant, idempotency.key));
    this.#endedRuns--;
    this.#bytes -= bytes;
    for (const blob of blobs?.values() ?? []) {
      blob.runs.delete(run.id);
      if (blob.runs.size > 0) continue;
      this.#blobs.delete(blob.key);
      this.#bytes -= blob.bytes.length;
    }
    this.#onRemove(run.id);
  }
}

export const isCurrent = ({ record }: MemoryRun): boolean => record.run.replacedBy === undefined;

/** The items after the item `after` that routes show. It finds the first by halving, so a page costs only its length. */
export function* shownItems(runs: readonly MemoryRun[], after: number): Generator<MemoryRun["items"][number]> {
  for (const { items } of runs) {
    let start = 0;
    for (let end = items.length; start < end; ) {
      const middle = (start + end) >> 1;
      if ((items[middle]?.seq ?? 0) > after) end = middle;
      else start = middle + 1;
    }
    for (let item = items[start]; item; item = items[++start]) if (!item.hidden) yield item;
  }
}

export function unfinishedRun({ runs }: MemoryThread): RunRecord | undefined {
  const record = runs.at(-1)?.record;
  return record && !hasEnded(record.run.status) ? record : undefined;
}

export function describeThread({ id, title, owner, createdAt, runs }: MemoryThread): Thread {
  const updatedAt = runs.at(-1)?.record.run.createdAt ?? createdAt;
  return { id, title: title?.text ?? null, user: owner, createdAt, updatedAt };
}

/** Marks the run `runId` and every later one as replaced. False if it is not a current run of the thread. */
export function rewind(thread: MemoryThread, runId: string, replacedBy: string): boolean {
  const index = thread.runs.findLastIndex((run) => run.record.run.id === runId && isCurrent(run));
  if (index < 0) return false;
  for (const run of thread.runs.slice(index).filter(isCurrent)) {
    run.record = { ...run.record, run: { ...run.record.run, replacedBy } };
    if (thread.title?.seq === run.seq) thread.title = null;
  }
  return true;
}

/** What the ended runs left. It walks back from the latest, so it never visits the runs that a summary stands for. */
export function historyOf({ runs, states }: MemoryThread, summarised: boolean): History {
  const needed: MemoryRun[] = [];
  let summary: Summary | null = null;
  for (let i = runs.length - 1; i >= 0; i--) {
    const run = runs[i] as MemoryRun;
    if (!isCurrent(run) || !hasEnded(run.record.run.status)) continue;
    needed.push(run);
    if (summarised) summary ??= run.summary ?? null;
    if (summary?.runId === run.record.run.id) break;
  }
  const carry = needed[0]?.record.carry ?? {};
  const items: KeptItem[] = [];
  for (const run of needed.reverse()) for (const { item } of run.items) items.push(item);
  return { summary, items, carry, states: states ? [...states.values()] : [] };
}
