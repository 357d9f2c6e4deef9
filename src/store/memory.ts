import * as z from "zod";
import { mayReadRun, owns, type Scope } from "../schema/scope.ts";
import { parseOptions } from "../util/mistakes.ts";
import { dayOf } from "./ledger.ts";
import { createLedger } from "./memory/ledger.ts";
import { Shelf } from "./memory/shelf.ts";
import {
  describeThread,
  historyOf,
  isCurrent,
  type KeptRun,
  type KeptThread,
  rewind,
  shownItems,
  unfinishedRun,
} from "./memory/threads.ts";
import { above, below, pageOfLines, toPage } from "./pages.ts";
import { randomSecret, secretFromEnvironment } from "./secret.ts";
import type { RunRecord, Store } from "./store.ts";
import { createWatchers } from "./watchers.ts";

export interface MemoryStoreOptions {
  /** How many ended runs are kept. The default is 5,000. */
  maxRuns?: number;
  /** How much is kept of them, of files and of thread state, counting a character of their JSON as a byte. The default is 64 MiB. */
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

/** Keeps runs until the process ends. Past its bounds it forgets the threads that have been idle the longest. */
export function memoryStore(options: MemoryStoreOptions = {}): Store {
  const watchers = createWatchers();
  const shelf = new Shelf(parseOptions(Options, options, "memoryStore()"), watchers.notify);
  const { runs, paused } = shelf;
  const ledger = createLedger();
  /** Runs that were running when the store was closed. */
  const orphans = new Set<KeptRun>();
  let sequence = 0;
  let secret: string | undefined;
  let onCancel: ((runId: string) => void) | undefined;

  const mayRead = (scope: Scope, { tenant, owner, run }: RunRecord) =>
    tenant === scope.tenant && mayReadRun(scope, owner, run);
  const newestRuns = (tenant: string, before: number) =>
    [...runs.values()].filter(({ seq, record }) => record.tenant === tenant && seq < before).reverse();

  function ownThread(scope: Scope, threadId: string): KeptThread | undefined {
    const thread = shelf.thread(scope.tenant, threadId);
    return thread && owns(scope, thread.owner) ? thread : undefined;
  }

  function deleteThreads(roots: KeptThread[]): { outcome: "deleted" } | { outcome: "busy"; runId: string } {
    const family = shelf.withSubThreads(roots);
    const busy = family.map(unfinishedRun).find(Boolean);
    if (busy) return { outcome: "busy", runId: busy.run.id };
    for (const thread of family) shelf.forget(thread);
    return { outcome: "deleted" };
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
      secret ??= secretFromEnvironment() ?? randomSecret();
      return secret;
    },
    async probe() {},

    async create(scope, record, { parentThreadId: parentId = null, replace, summarised = false } = {}) {
      const { tenant, idempotency } = record;
      const { id, threadId, createdAt } = record.run;
      const first = idempotency && shelf.runByKey(tenant, idempotency.key);
      const known = shelf.thread(tenant, threadId);
      if ([known, first?.thread].some((thread) => thread && !owns(scope, thread.owner))) return { outcome: "foreign" };
      if (first) return { outcome: "repeated", record: first.record };

      const thread = known ?? { tenant, id: threadId, owner: record.owner, parentId, createdAt, title: null, runs: [] };
      const busy = unfinishedRun(thread);
      if (busy) return { outcome: "busy", runId: busy.run.id };
      if (replace !== undefined && !rewind(thread, replace, id)) return { outcome: "irreplaceable" };

      const { owner } = thread;
      const history = historyOf(thread, summarised);
      shelf.add({ seq: ++sequence, record: { ...record, owner }, thread, lines: [], items: [], bytes: 0 });
      return { outcome: "created", owner, history };
    },

    async write(runId, epoch, { frames, items, blobs, summary, title, spends, record }) {
      const run = runs.get(runId);
      if (run?.record.epoch !== epoch || run.record.run.status !== "running" || orphans.has(run)) return false;
      if (frames) for (const line of frames.lines) run.lines.push(line);
      if (items) for (const item of items) run.items.push({ ...item, seq: ++sequence });
      if (blobs) for (const blob of blobs) shelf.addBlob(run, blob);
      if (summary) run.summary = summary;
      if (title !== undefined) run.thread.title ??= { text: title, seq: run.seq };
      spends?.forEach(ledger.add);
      if (record) shelf.replaceRecord(run, { ...record, epoch });
      watchers.notify(runId);
      return true;
    },

    async claim(record) {
      const run = runs.get(record.run.id);
      if (!run || !paused.has(run) || run.record.epoch !== record.epoch - 1) return false;
      shelf.replaceRecord(run, record);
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

    async run(scope, runId) {
      const record = runs.get(runId)?.record;
      return record && mayRead(scope, record) ? record : null;
    },
    async runByKey(scope, key) {
      const record = shelf.runByKey(scope.tenant, key)?.record;
      return record && owns(scope, record.owner) ? record : null;
    },

    async runs(scope, query) {
      const filters = (["threadId", "agent", "status", "user"] as const).filter((key) => query[key] !== undefined);
      const found = newestRuns(scope.tenant, below(query)).filter(
        ({ record }) => mayRead(scope, record) && filters.every((key) => record.run[key] === query[key]),
      );
      return toPage(found, query, ({ record }) => record.run);
    },

    async expired(now, most) {
      const records = Array.from(paused, ({ record }) => record);
      return records.filter(({ expiresAt }) => expiresAt !== null && expiresAt <= now).slice(0, most);
    },
    frames: async (runId, after) => ({ first: after + 1, lines: pageOfLines(runs.get(runId)?.lines ?? [], after) }),

    async runItems(runId) {
      const run = runs.get(runId);
      return run ? shownItems(run).map(({ item }) => item) : [];
    },
    async runItemPage(runId, query) {
      const run = runs.get(runId);
      const rest = run ? shownItems(run).filter(({ seq }) => seq > above(query)) : [];
      return toPage(rest, query, ({ item }) => item);
    },
    blob: async (runId, digest) => runs.get(runId)?.blobs?.get(digest)?.bytes ?? null,

    async thread(scope, threadId) {
      const thread = ownThread(scope, threadId);
      return thread ? describeThread(thread) : null;
    },

    async threads(scope, query) {
      const latest = newestRuns(scope.tenant, below(query)).filter((run) => {
        const { parentId, owner, runs } = run.thread;
        return parentId === null && runs.at(-1) === run && owns(scope, owner) && owner === (query.user ?? owner);
      });
      return toPage(latest, query, ({ thread }) => describeThread(thread));
    },

    async threadItems(scope, threadId, query) {
      const items = ownThread(scope, threadId)?.runs.filter(isCurrent).flatMap(shownItems);
      const rest = items?.filter(({ seq }) => seq > above(query));
      return rest ? toPage(rest, query, ({ item }) => item) : null;
    },

    threadStates: async (scope, threadId) => [...(ownThread(scope, threadId)?.states?.values() ?? [])],

    async saveThreadStates(runId, epoch, states) {
      const run = runs.get(runId);
      if (run?.record.epoch !== epoch || run.thread.runs.at(-1) !== run) return false;
      shelf.saveStates(run.thread, states);
      return true;
    },

    async renameThread(scope, threadId, text) {
      const thread = ownThread(scope, threadId);
      if (!thread) return null;
      thread.title = { text, seq: 0 };
      return describeThread(thread);
    },

    async deleteThread(scope, threadId) {
      const thread = ownThread(scope, threadId);
      return thread ? deleteThreads([thread]) : { outcome: "missing" };
    },

    // Forgetting is cheap and the store is bounded, so here one slice is all of it.
    async eraseUser(tenant, user) {
      const erasure = deleteThreads(
        shelf.threads().filter((thread) => thread.tenant === tenant && thread.owner === user),
      );
      if (erasure.outcome === "deleted") ledger.erase(tenant, user, dayOf(Date.now()));
      return erasure;
    },

    async prune(time) {
      const waiting: RunRecord[] = [];
      for (const { thread, record } of runs.values()) {
        const { createdAt, endedAt, status } = record.run;
        if (Date.parse(createdAt) >= time) break;
        if (thread.runs.at(-1)?.record !== record) continue;
        if (status === "paused") waiting.push(record);
        else if (status !== "running" && Date.parse(endedAt ?? createdAt) < time) shelf.forget(thread);
      }
      return { more: false, paused: waiting };
    },

    usage: async (scope, query) => ledger.usage(scope, query),
    spent: async (tenant, user, day) => ({
      tenant: ledger.spent(tenant, undefined, day),
      user: user === undefined ? 0 : ledger.spent(tenant, user, day),
    }),
  };
}
