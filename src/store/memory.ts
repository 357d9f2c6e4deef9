import * as z from "zod";
import type { UsageQuery } from "../schema/requests.ts";
import type { UsageRow } from "../schema/runs.ts";
import { mayReadRun, owns, type Scope } from "../schema/scope.ts";
import { parseOptions } from "../util/mistakes.ts";
import { inSlices, isStepDue, type Steps } from "../util/pace.ts";
import { createWatchers, noHistory, randomSecret, secretFromEnvironment } from "./common.ts";
import { addCounts, addSpend, byKey, dayOf, userToRead } from "./ledger.ts";
import {
  describeThread,
  historyOf,
  isCurrent,
  MemoryData,
  type MemoryRun,
  type MemoryThread,
  rewind,
  shownItems,
  unfinishedRun,
} from "./memory-data.ts";
import { above, below, pageOfLines, toPage } from "./pages.ts";
import { type Part, writeInParts } from "./parts.ts";
import type { RunRecord, Spend, Store } from "./store.ts";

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
  const watchers = createWatchers();
  const data = new MemoryData(parseOptions(Options, options, "memoryStore()"), watchers.notify);
  const { runs, paused } = data;
  const ledger = createLedger();
  /** Runs that were running when the store was closed. */
  const orphans = new Set<MemoryRun>();
  let sequence = 0;
  let secret: string | undefined;
  let onCancel: ((runId: string) => void) | undefined;

  const mayRead = (scope: Scope, { tenant, owner, run }: RunRecord) =>
    tenant === scope.tenant && mayReadRun(scope, owner, run);
  const newestRuns = (tenant: string, before: number) =>
    [...runs.values()].filter(({ seq, record }) => record.tenant === tenant && seq < before).reverse();

  function ownThread(scope: Scope, threadId: string): MemoryThread | undefined {
    const thread = data.thread(scope.tenant, threadId);
    return thread && owns(scope, thread.owner) ? thread : undefined;
  }

  function deleteThreads(roots: MemoryThread[]): { outcome: "deleted" } | { outcome: "busy"; runId: string } {
    const family = data.withSubThreads(roots);
    const busy = family.map(unfinishedRun).find(Boolean);
    if (busy) return { outcome: "busy", runId: busy.run.id };
    for (const thread of family) data.removeThread(thread);
    return { outcome: "deleted" };
  }

  async function write(runId: string, epoch: number, part: Part): Promise<boolean> {
    const { frames, items, blobs, summary, title, spends, record, checkpoint } = part;
    const run = runs.get(runId);
    if (run?.record.epoch !== epoch || run.record.run.status !== "running" || orphans.has(run)) return false;
    if (frames) for (const line of frames.lines) run.lines.push(line);
    if (items) {
      for (const { item, hidden, json } of items) {
        run.items.push({ item, hidden, seq: ++sequence });
        run.bytes += json.length;
      }
    }
    if (blobs) for (const blob of blobs) data.addBlob(run, blob);
    if (summary) run.summary = summary;
    if (title !== undefined) run.thread.title ??= { text: title, seq: run.seq };
    spends?.forEach(ledger.add);
    if (checkpoint) addCheckpoint(run, checkpoint.sealed);
    if (record) data.replaceRecord(run, { ...record, epoch });
    watchers.notify(runId);
    return true;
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

    async create(scope, record, { parentThreadId: parentId = null, replace, summarised = false, checkpoint } = {}) {
      const { tenant, idempotency } = record;
      const { id, threadId, createdAt } = record.run;
      const first = idempotency && data.runByKey(tenant, idempotency.key);
      const known = data.thread(tenant, threadId);
      if ([known, first?.thread].some((thread) => thread && !owns(scope, thread.owner))) return { outcome: "foreign" };
      if (first) return { outcome: "repeated", record: first.record };

      const thread = known ?? { tenant, id: threadId, owner: record.owner, parentId, createdAt, title: null, runs: [] };
      const busy = unfinishedRun(thread);
      if (busy) return { outcome: "busy", runId: busy.run.id };
      if (replace !== undefined && !rewind(thread, replace, id)) return { outcome: "irreplaceable" };

      const { owner } = thread;
      const history = historyOf(thread, summarised);
      const run: MemoryRun = { seq: ++sequence, record: { ...record, owner }, thread, lines: [], items: [], bytes: 0 };
      data.add(run);
      if (checkpoint) addCheckpoint(run, checkpoint);
      return { outcome: "created", owner, history };
    },

    write: (runId, epoch, change) => writeInParts(change, (part) => write(runId, epoch, part)),

    async claim(record, checkpoint) {
      const run = runs.get(record.run.id);
      if (!run || !paused.has(run) || run.record.epoch !== record.epoch - 1) return false;
      data.replaceRecord(run, record);
      if (checkpoint) addCheckpoint(run, checkpoint);
      watchers.notify(record.run.id);
      return true;
    },

    async adopt() {
      const adopted = [...orphans];
      orphans.clear();
      for (const run of adopted) run.record = { ...run.record, epoch: run.record.epoch + 1 };
      return adopted.map(({ record }) => record);
    },

    async takeOver(runId, epoch) {
      const run = runs.get(runId);
      if (run?.record.epoch !== epoch || run.record.run.status !== "running") return null;
      orphans.delete(run);
      run.record = { ...run.record, epoch: epoch + 1 };
      return run.record;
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
      const record = data.runByKey(scope.tenant, key)?.record;
      return record && owns(scope, record.owner) ? record : null;
    },

    async waiting(tenant, waitKey) {
      const found = [...paused].findLast(({ record }) => record.waitKey === waitKey && record.tenant === tenant);
      return found?.record.run.id ?? null;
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
    checkpoints: async (runId, from) => pageOfLines(runs.get(runId)?.checkpoints ?? [], from),
    async history(runId, summarised) {
      const run = runs.get(runId);
      return run ? historyOf(run.thread, summarised) : noHistory();
    },

    async runItemPage(runId, query) {
      const run = runs.get(runId);
      return toPage(shownItems(run ? [run] : [], above(query)), query, ({ item }) => item);
    },
    blob: async (runId, digest) => runs.get(runId)?.blobs?.get(digest)?.bytes ?? null,
    runWithBlob: async (tenant, owner, digest) => data.runWithBlob(tenant, owner, digest),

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
      const current = ownThread(scope, threadId)?.runs.filter(isCurrent);
      return current ? toPage(shownItems(current, above(query)), query, ({ item }) => item) : null;
    },

    threadStates: async (scope, threadId) => [...(ownThread(scope, threadId)?.states?.values() ?? [])],

    async saveThreadStates(runId, epoch, states) {
      const run = runs.get(runId);
      if (run?.record.epoch !== epoch || run.thread.runs.at(-1) !== run) return false;
      data.saveStates(run.thread, states);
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

    // Deleting from memory is cheap and the store is bounded, so one slice deletes everything.
    async eraseUser(tenant, user) {
      const erasure = deleteThreads(
        data.threads().filter((thread) => thread.tenant === tenant && thread.owner === user),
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
        else if (status !== "running" && Date.parse(endedAt ?? createdAt) < time) data.removeThread(thread);
      }
      return { more: false, paused: waiting };
    },

    usage: async (scope, query) => inSlices(ledger.usage(scope, query)),
    spent: async (tenant, user, day) => ({
      tenant: ledger.spent(tenant, undefined, day),
      user: user === undefined ? 0 : ledger.spent(tenant, user, day),
    }),
  };
}

function addCheckpoint(run: MemoryRun, sealed: string): void {
  run.checkpoints ??= [];
  run.checkpoints.push(sealed);
}

const nameOf = (tenant: string, user: string | undefined): string => JSON.stringify([tenant, user]);

/** Callers may choose the names of models. A tenant's tokens for any more than these in a day are kept under no name. */
const MAX_MODELS_A_DAY = 1000;

/** The usage ledger. It is outside the store's limits, and outlives threads. */
function createLedger() {
  const entries = new Map<string, Spend>();
  /** Tokens by day, and then by `nameOf`. */
  const days = new Map<string, Map<string, number>>();
  /** The names of models, by day and tenant. */
  const models = new Map<string, Set<string | null>>();
  let erasures = 0;

  return {
    add(spend: Spend): void {
      const key = `${spend.day} ${spend.tenant}`;
      const named = models.get(key) ?? new Set();
      if (named.size < MAX_MODELS_A_DAY) models.set(key, named.add(spend.model));
      addSpend(entries, named.has(spend.model) ? spend : { ...spend, model: null });
      const tokens = days.get(spend.day) ?? new Map<string, number>();
      days.set(spend.day, tokens);
      for (const user of spend.user === null ? [undefined] : [undefined, spend.user]) {
        const name = nameOf(spend.tenant, user);
        tokens.set(name, (tokens.get(name) ?? 0) + spend.inputTokens + spend.outputTokens);
      }
    },

    *usage(scope: Scope, query: UsageQuery): Steps<UsageRow[]> {
      const only = userToRead(scope, query);
      if (only === null) return [];
      const rows = new Map<string | null, UsageRow>();
      const erased = erasures;
      for (const entry of entries.values()) {
        if (isStepDue()) yield;
        // An erasure moves counts between entries, so some would be added twice.
        if (erasures !== erased) return yield* this.usage(scope, query);
        const { tenant, user, day } = entry;
        if (tenant !== scope.tenant || (only !== undefined && user !== only)) continue;
        if (day < (query.from ?? day) || day > (query.to ?? day)) continue;
        const key = entry[query.by];
        const row = rows.get(key);
        if (row) addCounts(row, entry);
        else {
          const { tenant, user, agent, model, day, ...counts } = entry;
          rows.set(key, { key, ...counts });
        }
      }
      return [...rows.values()].sort(byKey);
    },

    /** One user's tokens, or with no user the tenant's. */
    spent: (tenant: string, user: string | undefined, day: string): number =>
      days.get(day)?.get(nameOf(tenant, user)) ?? 0,

    /** Takes the user's name off their entries. What `spent` answers for `today` stays. */
    erase(tenant: string, user: string, today: string): void {
      erasures++;
      for (const [key, entry] of entries) {
        if (entry.tenant !== tenant || entry.user !== user) continue;
        entries.delete(key);
        addSpend(entries, { ...entry, user: null });
      }
      for (const [day, tokens] of days) if (day !== today) tokens.delete(nameOf(tenant, user));
    },
  };
}
