import * as z from "zod";
import { timeRange } from "../../schema/requests.ts";
import type { Thread } from "../../schema/runs.ts";
import { hasEnded } from "../../schema/terms.ts";
import type { Bytes } from "../../util/encoding.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { inSlices } from "../../util/pace.ts";
import { noHistory, randomSecret, secretFromEnvironment, type Watchers } from "../common.ts";
import { above, below, hasDates, pageOfLines, sizeOf, toPage } from "../pages.ts";
import { approvalsOf } from "../rows.ts";
import { conflictOf, createStore, familyOf, isReadable, type ThreadRef } from "../rules.ts";
import type {
  History,
  KeptItem,
  RunRecord,
  Store,
  StoredBlob,
  StoredItem,
  StoredThreadState,
  Summary,
} from "../store.ts";
import { MemoryAudit } from "./audit.ts";
import { MemoryLedger } from "./ledger.ts";

export interface MemoryStoreOptions {
  /** How many ended runs are kept. The default is 5,000. */
  maxRuns?: number;
  /**
   * How much is kept of them, of files and of thread state, counting a character of their JSON as a byte.
   * The default is 64 MiB.
   */
  maxBytes?: number;
}

const Options = z.lazy(() =>
  z.strictObject({
    maxRuns: z.int().min(1).default(5000),
    maxBytes: z
      .int()
      .min(1)
      .default(64 * 2 ** 20),
  }),
);

/** Keeps runs until the process ends. Past its limits it forgets the threads that have been idle the longest. */
export function memoryStore(options: MemoryStoreOptions = {}): Store {
  const auditLog = new MemoryAudit();
  const data = new MemoryData(parseOptions(Options, options, "memoryStore()"), {
    run: (runId) => watchers?.notify(runId),
    thread: ({ tenant, id }) => auditLog.removeReasons(tenant, id),
  });
  const { runs, paused } = data;
  const ledger = new MemoryLedger();
  /** Runs that were running when the store was closed. */
  const orphans = new Set<MemoryRun>();
  let sequence = 0;
  let secret: string | undefined;
  let onCancel: ((runId: string) => void) | undefined;
  let watchers: Watchers | undefined;

  const runOf = (tenant: string, id: string) => (runs.get(id)?.record.tenant === tenant ? runs.get(id) : undefined);
  const newestRuns = (tenant: string, before: number) =>
    [...runs.values()].filter(({ seq, record }) => record.tenant === tenant && seq < before).reverse();

  function deleteThreads(roots: MemoryThread[]): { outcome: "deleted" } | { outcome: "busy"; runId: string } {
    const all = data.threads().filter(({ tenant, parentId }) => parentId && tenant === roots[0]?.tenant);
    const byParent = Map.groupBy(all, ({ parentId }) => parentId);
    const family = familyOf(roots, {
      keyOf: ({ id }) => id,
      unfinishedRun,
      subThreads: ({ id }) => byParent.get(id) ?? [],
    });
    if (!Array.isArray(family)) return family;
    for (const thread of family) data.removeThread(thread);
    return { outcome: "deleted" };
  }

  function takeOver(run: MemoryRun): RunRecord {
    orphans.delete(run);
    run.record = { ...run.record, epoch: run.record.epoch + 1 };
    return run.record;
  }

  function runningAt(runId: string, epoch: number): MemoryRun | undefined {
    const run = runs.get(runId);
    return run?.record.epoch === epoch && run.record.run.status === "running" ? run : undefined;
  }

  return createStore({
    kind: "memory",

    async open(...listeners) {
      [onCancel, watchers] = listeners;
    },
    async close() {
      for (const run of runs.values()) if (run.record.run.status === "running") orphans.add(run);
    },
    async secret() {
      secret ??= secretFromEnvironment() ?? randomSecret();
      return secret;
    },
    // Its secret cannot change while it has records, so there is nothing to check.
    sealedSample: async () => ({ paused: [], states: [], blobs: [], checkpoints: [] }),
    async probe() {},

    async create(scope, record, { parentThreadId: parentId = null, checkpoint, audit = [] }) {
      const { tenant, idempotency } = record;
      const { threadId, createdAt, replaces } = record.run;
      const known = data.thread({ tenant, id: threadId, owner: undefined });
      const conflict = conflictOf(scope, record, {
        first: idempotency && data.runByKey(tenant, idempotency.key)?.record,
        thread: known && { owner: known.owner, unfinished: unfinishedRun(known) },
        replaced: replaces === undefined ? undefined : runOf(tenant, replaces)?.record,
      });
      if (conflict) return conflict;

      const thread = known ?? { tenant, id: threadId, owner: record.owner, parentId, createdAt, title: null, runs: [] };
      const { owner } = thread;
      const run: MemoryRun = { seq: ++sequence, record: { ...record, owner }, thread, lines: [], items: [], bytes: 0 };
      data.add(run);
      if (checkpoint) addCheckpoint(run, checkpoint);
      auditLog.add(audit);
      return { outcome: "created", owner, isFirst: !known };
    },

    async write(runId, epoch, { rewind, frames, items, blobs, summary, title, spends, record, checkpoint, audit }) {
      const run = runningAt(runId, epoch);
      if (!run || orphans.has(run)) return false;
      // If the run that it names has been evicted, so have all before that.
      if (rewind) markReplaced(run, runs.get(rewind)?.seq ?? 0);
      if (frames) for (const line of frames.lines) run.lines.push(line);
      for (const { item, hidden, json } of items ?? []) {
        run.items.push({ item, hidden, seq: ++sequence });
        run.bytes += json.length;
      }
      if (blobs) for (const blob of blobs) data.addBlob(run, blob);
      if (summary) run.summary = summary;
      if (title !== undefined) run.thread.title ??= { text: title, seq: run.seq };
      if (spends) for (const spend of spends) ledger.add(spend);
      if (audit) auditLog.add(audit);
      if (checkpoint) addCheckpoint(run, checkpoint.sealed);
      if (record) data.replaceRecord(run, { ...record, epoch });
      return true;
    },

    async claim(record, checkpoint, blobs = [], audit = []) {
      const run = runs.get(record.run.id);
      if (!run || !paused.has(run) || run.record.epoch !== record.epoch - 1) return false;
      for (const blob of blobs) data.addBlob(run, blob);
      auditLog.add(audit);
      data.replaceRecord(run, record);
      if (checkpoint) addCheckpoint(run, checkpoint);
      return true;
    },

    adopt: async () => [...orphans].map(takeOver),
    async takeOver(runId, epoch) {
      const run = runningAt(runId, epoch);
      return run ? takeOver(run) : null;
    },

    async requestCancel(runId) {
      if (runs.get(runId)?.record.run.status === "running") onCancel?.(runId);
    },

    run: async (tenant, runId) => runOf(tenant, runId)?.record ?? null,
    runByKey: async (tenant, key) => data.runByKey(tenant, key)?.record ?? null,
    async waiting(tenant, waitKey) {
      const found = [...paused].findLast(({ record }) => record.waitKey === waitKey && record.tenant === tenant);
      return found?.record.run.id ?? null;
    },

    async runs(readable, query) {
      const filters = (["threadId", "agent", "status", "user"] as const).filter((key) => query[key] !== undefined);
      const found = newestRuns(readable.tenant, below(query)).filter(
        ({ record }) => isReadable(readable, record) && filters.every((key) => record.run[key] === query[key]),
      );
      const [first, last] = timeRange(query);
      const isInRange = ({ record: { run } }: MemoryRun) =>
        Date.parse(run.createdAt) >= first && Date.parse(run.createdAt) <= last;
      return toPage(hasDates(query) ? found.filter(isInRange) : found, query, ({ record }) => record.run);
    },

    async waitingApprovals() {
      let [count, since] = [0, Number.POSITIVE_INFINITY];
      for (const { record } of paused) {
        const own = approvalsOf(record);
        count += own.count;
        since = Math.min(since, own.since ?? since);
      }
      return { count, since: count > 0 ? since : null };
    },
    async expired(now, most) {
      const records = Array.from(paused, ({ record }) => record);
      return records.filter(({ expiresAt }) => expiresAt !== null && expiresAt <= now).slice(0, most);
    },
    frames: async (runId, after) => ({ first: after + 1, lines: pageOfLines(runs.get(runId)?.lines ?? [], after) }),
    checkpoints: async (runId, from) => pageOfLines(runs.get(runId)?.checkpoints ?? [], from),
    async historyBefore(runId, summarised) {
      const run = runs.get(runId);
      return run ? historyBefore(run, summarised) : noHistory();
    },

    async runItemPage(runId, query) {
      const run = runs.get(runId);
      return toPage(shownItems(run ? [run] : [], above(query)), query, ({ item }) => item);
    },
    blob: async (runId, digest) => runs.get(runId)?.blobs?.get(digest)?.bytes ?? null,
    runWithBlob: async (tenant, owner, digest) => data.runWithBlob(tenant, owner, digest),

    async thread(ref) {
      const thread = data.thread(ref);
      return thread ? describeThread(thread) : null;
    },

    async threads(tenant, query) {
      const latest = newestRuns(tenant, below(query)).filter((run) => {
        const { parentId, owner, runs } = run.thread;
        return parentId === null && runs.at(-1) === run && owner === (query.user ?? owner);
      });
      return toPage(latest, query, ({ thread }) => describeThread(thread));
    },

    async threadItems(ref, query) {
      const current = data.thread(ref)?.runs.filter(isCurrent);
      return current ? toPage(shownItems(current, above(query)), query, ({ item }) => item) : null;
    },

    threadStates: async (ref) => [...(data.thread(ref)?.states?.values() ?? [])],

    async saveThreadStates(runId, epoch, states) {
      const run = runs.get(runId);
      if (run?.record.epoch !== epoch || run.thread.runs.at(-1) !== run) return false;
      data.saveStates(run.thread, states);
      return true;
    },

    async renameThread(ref, text) {
      const thread = data.thread(ref);
      if (!thread) return null;
      thread.title = { text, seq: 0 };
      return describeThread(thread);
    },

    async deleteThread(ref) {
      const thread = data.thread(ref);
      return thread ? deleteThreads([thread]) : { outcome: "missing" };
    },

    // Deleting from memory is cheap and the store is bounded, so one slice deletes everything.
    deleteThreadsOf: async (tenant, user) =>
      deleteThreads(data.threads().filter((thread) => thread.tenant === tenant && thread.owner === user)),

    async prune(time) {
      const waiting: RunRecord[] = [];
      for (const { thread, record } of runs.values()) {
        const { createdAt, endedAt, status } = record.run;
        if (Date.parse(createdAt) >= time) break;
        if (thread.runs.at(-1)?.record !== record) continue;
        if (status === "paused") waiting.push(record);
        else if (status !== "running" && Date.parse(endedAt ?? createdAt) < time) data.removeThread(thread);
      }
      return { more: false, paused: waiting };
    },

    addAudit: async (records) => auditLog.add(records),
    audit: async (tenant, query) => auditLog.page(tenant, query),
    async pruneAudit(time) {
      auditLog.prune(time);
      return false;
    },
    async anonymiseAudit(tenant, user) {
      auditLog.anonymise(tenant, user);
      return false;
    },

    usage: async (tenant, query) => inSlices(ledger.usage(tenant, query)),
    spent: async (tenant, day, unit, user) => ({
      tenant: ledger.spent(tenant, undefined, day, unit),
      user: user ? ledger.spent(tenant, user.name, day, unit) : 0,
    }),
    forgetUser: async (tenant, user, today) => ledger.erase(tenant, user, today),
  });
}

interface MemoryRun {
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

interface MemoryThread {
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

const scoped = (tenant: string, name: string): string => `${tenant.length}:${tenant}${name}`;

const sizeOfState = ({ hook, state }: StoredThreadState): number => hook.length + state.length;

interface RemovalListener {
  run(runId: string): void;
  thread(thread: MemoryThread): void;
}

/** A memory store's runs, threads and blobs. Past its limits it evicts the threads that have been idle the longest. */
class MemoryData {
  /** By id, oldest first. */
  readonly runs: Map<string, MemoryRun> = new Map();
  readonly paused: Set<MemoryRun> = new Set();
  readonly #runsByKey = new Map<string, MemoryRun>();
  readonly #threads = new Map<string, MemoryThread>();
  readonly #blobs = new Map<string, MemoryBlob>();
  /** Threads with no unfinished run, the longest idle first. */
  readonly #idle = new Set<MemoryThread>();
  readonly #limits: Required<MemoryStoreOptions>;
  readonly #onRemove: RemovalListener;
  #endedRuns = 0;
  #bytes = 0;

  constructor(limits: Required<MemoryStoreOptions>, onRemove: RemovalListener) {
    this.#limits = limits;
    this.#onRemove = onRemove;
  }

  runByKey(tenant: string, key: string): MemoryRun | undefined {
    return this.#runsByKey.get(scoped(tenant, key));
  }

  thread({ tenant, id, owner }: ThreadRef): MemoryThread | undefined {
    const thread = this.#threads.get(scoped(tenant, id));
    return owner === undefined || thread?.owner === owner ? thread : undefined;
  }

  threads(): MemoryThread[] {
    return [...this.#threads.values()];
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
    this.#onRemove.thread(thread);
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
    this.#onRemove.run(run.id);
  }
}

const isCurrent = ({ record }: MemoryRun): boolean => record.run.replacedBy === undefined;

/** The items after the item `after` that routes show. It finds the first by halving, so a page costs only its length. */
function* shownItems(runs: readonly MemoryRun[], after: number): Generator<MemoryRun["items"][number]> {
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

/** The id of a thread's unfinished run. */
function unfinishedRun({ runs }: MemoryThread): string | undefined {
  const run = runs.at(-1)?.record.run;
  return run && !hasEnded(run.status) ? run.id : undefined;
}

function describeThread({ id, title, owner, createdAt, runs }: MemoryThread): Thread {
  const updatedAt = runs.at(-1)?.record.run.createdAt ?? createdAt;
  return { id, title: title?.text ?? null, user: owner, createdAt, updatedAt };
}

/** Marks the runs from the `seq` `first` up to `by` as replaced. */
function markReplaced(by: MemoryRun, first: number): void {
  const { thread } = by;
  for (const run of thread.runs.filter((run) => run.seq >= first && run !== by && isCurrent(run))) {
    run.record = { ...run.record, run: { ...run.record.run, replacedBy: by.record.run.id } };
    if (thread.title?.seq === run.seq) thread.title = null;
  }
}

/** It walks back from `next`, so it never visits the runs that a summary stands for. */
function historyBefore(next: MemoryRun, summarised: boolean): History {
  const { runs, states } = next.thread;
  const needed: MemoryRun[] = [];
  let summary: Summary | null = null;
  for (let i = runs.lastIndexOf(next) - 1; i >= 0; i--) {
    const run = runs[i] as MemoryRun;
    if (!isCurrent(run)) continue;
    needed.push(run);
    if (summarised) summary ??= run.summary ?? null;
    if (summary?.runId === run.record.run.id) break;
  }
  const carry = needed.find(({ items }) => items.length > 0)?.record.carry ?? {};
  const items: KeptItem[] = [];
  for (const run of needed.reverse()) for (const { item } of run.items) items.push(item);
  return { summary, items, carry, states: states ? [...states.values()] : [] };
}

function addCheckpoint(run: MemoryRun, sealed: string): void {
  run.checkpoints ??= [];
  run.checkpoints.push(sealed);
}
