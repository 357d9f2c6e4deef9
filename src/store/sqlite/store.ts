import { setImmediate as nextTurn } from "node:timers/promises";
import * as z from "zod";
import { parseOptions } from "../../util/mistakes.ts";
import { readRecord } from "../rows.ts";
import { type Store, StoreError } from "../store.ts";
import { createWatchers } from "../watchers.ts";
import { type Database, openDatabase } from "./database.ts";
import { deleteThread, firstToPrune, pruneSlice } from "./erase.ts";
import type { AfterCommit } from "./frames.ts";
import { expiredRuns, findByKey, findRun, findSeq, listRuns } from "./runs.ts";
import { adopt, claim, create, type Session, write } from "./session.ts";
import { findThread, itemsOfRun, listItems, listThreads } from "./threads.ts";

export interface SqliteStoreOptions {
  /** `"full"` waits for the disk at every commit, so that a power cut loses nothing. The default is `"normal"`. */
  sync?: "normal" | "full";
}

const Options = z.strictObject({ sync: z.enum(["normal", "full"]).default("normal") });

/** Keeps runs in one SQLite file, for one server at a time. `path` may be `:memory:`. */
export function sqliteStore(path: string, options: SqliteStoreOptions = {}): Store {
  parseOptions(z.string().min(1), path, "sqliteStore()", "path");
  const { sync } = parseOptions(Options, options, "sqliteStore()");
  const watchers = createWatchers();
  let database: Database | undefined;
  let onCancel: ((runId: string) => void) | undefined;

  const notOpen = () => Promise.reject(new StoreError("the store is not open"));
  const use: Database["use"] = (work) => database?.use(work) ?? notOpen();
  const commit: Database["commit"] = (work) => database?.commit(work) ?? notOpen();

  /** Commits a change that may be refused, and tells the run's watchers if it was not. */
  const change = (runId: string, work: (session: Session) => AfterCommit | null) =>
    commit((session) => {
      const afterCommit = work(session);
      return () => {
        if (!afterCommit) return false;
        afterCommit();
        watchers.notify(runId);
        return true;
      };
    });

  const seqOf = ({ db, writing }: Session, runId: string) => writing.get(runId)?.seq ?? findSeq(db, runId);

  return {
    kind: "sqlite",

    async open(listener) {
      database = await openDatabase(path, sync);
      onCancel = listener;
    },
    close: async () => database?.close(),
    secret: async () => database?.secret ?? notOpen(),

    create(record, parentThreadId, newThread = false) {
      database?.checkSoon();
      return commit((session) => create(session, record, parentThreadId, newThread));
    },
    write(runId, epoch, changes) {
      if (changes.record) database?.checkSoon();
      return change(runId, (session) => write(session, runId, epoch, changes));
    },
    claim(record) {
      database?.checkSoon();
      return change(record.run.id, (session) => claim(session, record));
    },
    adopt: () => use((session) => (session.orphans.length > 0 ? session.db.transaction(() => adopt(session))() : [])),

    async requestCancel(runId) {
      if (await use(({ writing }) => writing.has(runId))) onCancel?.(runId);
    },
    watch: watchers.add,

    run: (tenant, runId) =>
      use(({ db }) => {
        const row = findRun(db, tenant, runId);
        return row ? readRecord(row) : null;
      }),
    runByKey: (tenant, key) => use(({ db }) => findByKey(db, tenant, key)),
    runs: (tenant, query) => use(({ db }) => listRuns(db, tenant, query)),
    expired: (now) => use(({ db }) => expiredRuns(db, now)),
    // No run has the number 0, so an unknown one has no frames and no items.
    frames: (runId, after) => use((session) => session.frames.read(seqOf(session, runId) ?? 0, after)),
    runItems: (runId) => use((session) => itemsOfRun(session.db, seqOf(session, runId) ?? 0)),

    threads: (tenant, query) => use(({ db }) => listThreads(db, tenant, query)),
    threadItems: (tenant, threadId, query) =>
      use(({ db }) => {
        const thread = findThread(db, tenant, threadId);
        return thread ? listItems(db, thread, query) : null;
      }),

    async deleteThread(tenant, threadId) {
      database?.checkSoon();
      const deletion = await use((session) => deleteThread(session, tenant, threadId));
      if (deletion.outcome === "deleted") database?.scrub();
      return deletion;
    },

    async prune(time) {
      let deleted = 0;
      let next = await use((session) => firstToPrune(session, time));
      while (next !== null) {
        const from = next;
        const slice = await use((session) => pruneSlice(session, time, from));
        slice.runIds.forEach(watchers.notify);
        deleted += slice.runIds.length;
        next = slice.next;
        await nextTurn();
      }
      if (deleted > 0) database?.scrub();
    },
  };
}
