import * as z from "zod";
import type { Item } from "../schema/runs.ts";
import { hasEnded } from "../schema/terms.ts";
import { parseOptions } from "../util/mistakes.ts";
import { above, below, pageOfLines, SLICE, sizeOf, toPage } from "./pages.ts";
import { randomSecret } from "./secret.ts";
import type { RunRecord, Store, StoredItem } from "./store.ts";
import { createWatchers } from "./watchers.ts";

export interface MemoryStoreOptions {
  /** How many ended runs are kept. The default is 5,000. */
  maxRuns?: number;
  /** How much of them is kept, counting a character of their JSON as a byte. The default is 64 MiB. */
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

interface KeptRun {
  seq: number;
  record: RunRecord;
  thread: KeptThread;
  lines: string[];
  items: (StoredItem & { seq: number })[];
  /** Measured when it ends. */
  bytes: number;
}

interface KeptThread {
  tenant: string;
  id: string;
  parentId: string | null;
  createdAt: string;
  /** Oldest first. */
  runs: KeptRun[];
}

const scoped = (tenant: string, name: string): string => `${tenant.length}:${tenant}${name}`;
const shownItems = (run: KeptRun): KeptRun["items"] => run.items.filter(({ hidden }) => !hidden);

/** Keeps runs until the process ends. Past its bounds it forgets the threads that have been idle the longest. */
export function memoryStore(options: MemoryStoreOptions = {}): Store {
  const { maxRuns, maxBytes } = parseOptions(Options, options, "memoryStore()");
  const runs = new Map<string, KeptRun>();
  const runsByKey = new Map<string, KeptRun>();
  const threads = new Map<string, KeptThread>();
  /** Threads with no unfinished run, the longest idle first. */
  const idle = new Set<KeptThread>();
  const paused = new Set<KeptRun>();
  /** Runs that were running when the store was closed. */
  const orphans = new Set<KeptRun>();
  const ended = { runs: 0, bytes: 0 };
  const watchers = createWatchers();
  let sequence = 0;
  let secret: string | undefined;
  let onCancel: ((runId: string) => void) | undefined;

  const isFull = () => ended.runs > maxRuns || ended.bytes > maxBytes;
  const unfinishedRun = (thread: KeptThread) => (idle.has(thread) ? undefined : thread.runs.at(-1));
  const newestRuns = (tenant: string, before: number) =>
    [...runs.values()].filter(({ seq, record }) => record.tenant === tenant && seq < before).reverse();

  function replaceRecord(run: KeptRun, record: RunRecord): void {
    run.record = record;
    if (record.run.status === "paused") paused.add(run);
    else paused.delete(run);
    if (!hasEnded(record.run.status)) return;

    run.bytes = sizeOf(run.lines) + JSON.stringify([record, run.items]).length;
    ended.runs++;
    ended.bytes += run.bytes;
    makeRoom(run.thread);
    idle.add(run.thread);
  }

  /** Other threads go first, and whole. Then `current` loses its oldest runs, but never the one that just ended. */
  function makeRoom(current: KeptThread): void {
    for (const thread of idle) {
      if (!isFull()) return;
      forgetThread(thread);
    }
    while (isFull() && current.runs.length > 1) current.runs.splice(0, 1).forEach(forgetRun);
  }

  function forgetRun(run: KeptRun): void {
    const { run: summary, tenant, idempotency } = run.record;
    runs.delete(summary.id);
    paused.delete(run);
    if (idempotency) runsByKey.delete(scoped(tenant, idempotency.key));
    if (hasEnded(summary.status)) ended.runs--;
    ended.bytes -= run.bytes;
    watchers.notify(summary.id);
  }

  function forgetThread(thread: KeptThread): void {
    thread.runs.forEach(forgetRun);
    threads.delete(scoped(thread.tenant, thread.id));
    idle.delete(thread);
  }

  function withSubThreads(root: KeptThread): KeptThread[] {
    const subThreads = [...threads.values()].filter(({ tenant, parentId }) => parentId && tenant === root.tenant);
    const byParent = Map.groupBy(subThreads, ({ parentId }) => parentId);
    const family = new Set([root]);
    for (const thread of family) for (const child of byParent.get(thread.id) ?? []) family.add(child);
    return [...family];
  }

  return {
    kind: "memory",

    async open(listener) {
      onCancel = listener;
    },
    async close() {
      for (const run of runs.values()) if (run.record.run.status === "running") orphans.add(run);
    },
    async secret() {
      secret ??= randomSecret();
      return secret;
    },

    async create(record, parentId) {
      const { tenant, idempotency } = record;
      const { id, threadId, createdAt } = record.run;
      const first = idempotency && runsByKey.get(scoped(tenant, idempotency.key));
      if (first) return { outcome: "repeated", record: first.record };

      const thread = threads.get(scoped(tenant, threadId)) ?? { tenant, id: threadId, parentId, createdAt, runs: [] };
      const busy = unfinishedRun(thread);
      if (busy) return { outcome: "busy", runId: busy.record.run.id };

      const history: Item[] = [];
      for (const earlier of thread.runs) for (const { item } of earlier.items) history.push(item);
      const run: KeptRun = { seq: ++sequence, record, thread, lines: [], items: [], bytes: 0 };
      thread.runs.push(run);
      threads.set(scoped(tenant, threadId), thread);
      idle.delete(thread);
      runs.set(id, run);
      if (idempotency) runsByKey.set(scoped(tenant, idempotency.key), run);
      return { outcome: "created", history };
    },

    async write(runId, epoch, { frames, items, record }) {
      const run = runs.get(runId);
      if (run?.record.epoch !== epoch || run.record.run.status !== "running" || orphans.has(run)) return false;
      if (frames) for (const line of frames.lines) run.lines.push(line);
      if (items) for (const item of items) run.items.push({ ...item, seq: ++sequence });
      if (record) replaceRecord(run, { ...record, epoch });
      watchers.notify(runId);
      return true;
    },

    async claim(record) {
      const run = runs.get(record.run.id);
      if (!run || !paused.has(run) || run.record.epoch !== record.epoch - 1) return false;
      replaceRecord(run, record);
      watchers.notify(record.run.id);
      return true;
    },

    async adopt() {
      const adopted = [...orphans];
      orphans.clear();
      for (const run of adopted) run.record = { ...run.record, epoch: run.record.epoch + 1 };
      return adopted.map(({ record }) => record);
    },

    async requestCancel(runId) {
      if (runs.get(runId)?.record.run.status === "running") onCancel?.(runId);
    },
    watch: watchers.add,

    async run(tenant, runId) {
      const record = runs.get(runId)?.record;
      return record?.tenant === tenant ? record : null;
    },
    runByKey: async (tenant, key) => runsByKey.get(scoped(tenant, key))?.record ?? null,

    async runs(tenant, query) {
      const filters = (["threadId", "agent", "status"] as const).filter((key) => query[key] !== undefined);
      const found = newestRuns(tenant, below(query)).filter(({ record }) =>
        filters.every((key) => record.run[key] === query[key]),
      );
      return toPage(found, query, ({ record }) => record.run);
    },

    async expired(now) {
      const records = Array.from(paused, ({ record }) => record);
      return records.filter(({ expiresAt }) => expiresAt !== null && expiresAt <= now).slice(0, SLICE);
    },
    frames: async (runId, after) => ({ first: after + 1, lines: pageOfLines(runs.get(runId)?.lines ?? [], after) }),

    async runItems(runId) {
      const run = runs.get(runId);
      return run ? shownItems(run).map(({ item }) => item) : [];
    },

    async threads(tenant, query) {
      const latest = newestRuns(tenant, below(query)).filter(
        (run) => run.thread.parentId === null && run.thread.runs.at(-1) === run,
      );
      return toPage(latest, query, ({ thread: { id, createdAt }, record }) => ({
        id,
        createdAt,
        updatedAt: record.run.createdAt,
      }));
    },

    async threadItems(tenant, threadId, query) {
      const items = threads.get(scoped(tenant, threadId))?.runs.flatMap(shownItems);
      const rest = items?.filter(({ seq }) => seq > above(query));
      return rest ? toPage(rest, query, ({ item }) => item) : null;
    },

    async deleteThread(tenant, threadId) {
      const thread = threads.get(scoped(tenant, threadId));
      if (!thread) return { outcome: "missing" };
      const family = withSubThreads(thread);
      const busy = family.map(unfinishedRun).find(Boolean);
      if (busy) return { outcome: "busy", runId: busy.record.run.id };
      family.forEach(forgetThread);
      return { outcome: "deleted" };
    },

    async prune(time) {
      for (const { thread, record } of runs.values()) {
        const { createdAt, endedAt, status } = record.run;
        if (Date.parse(createdAt) >= time) return;
        const isLatest = thread.runs.at(-1)?.record === record;
        if (isLatest && status !== "running" && Date.parse(endedAt ?? createdAt) < time) forgetThread(thread);
      }
    },
  };
}
