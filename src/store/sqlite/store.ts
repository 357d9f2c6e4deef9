import { resolve } from "node:path";
import * as z from "zod";
import { mayReadRun, owns } from "../../schema/scope.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { nextTurn } from "../../util/pace.ts";
import { serverFiles } from "../../util/server-files.ts";
import { createWatchers, noHistory } from "../common.ts";
import { dayOf, erasedName } from "../ledger.ts";
import { sizeOf } from "../pages.ts";
import { writeInParts } from "../parts.ts";
import { readRecord } from "../rows.ts";
import { type History, type Store, StoreError } from "../store.ts";
import { type Database, openDatabase } from "./database.ts";
import { deleteSlice, eraseSlice, pruneSlice } from "./deletion.ts";
import type { AfterCommit } from "./frames.ts";
import { eraseFromLedger, forgetErased, hasErased, spentByTenant, spentByUser, usage } from "./ledger.ts";
import {
  expiredRuns,
  findByKey,
  findRun,
  findSeq,
  findWaiting,
  findWithBlob,
  listRuns,
  readBlob,
  readCheckpoints,
  sizeOfSeal,
} from "./runs.ts";
import { adopt, claim, create, type Session, saveStates, takeOver, write } from "./session.ts";
import {
  describeThread,
  history,
  listItems,
  listRunItems,
  listThreads,
  ownThread,
  readHistoryPage,
  readStates,
  rename,
  sizeOfRewind,
  type ThreadUpTo,
  threadBefore,
} from "./threads.ts";

export interface SqliteStoreOptions {
  /** `"full"` waits for the disk at every commit, so that a power cut loses nothing. The default is `"normal"`. */
  sync?: "normal" | "full";
}

const Options = z.strictObject({ sync: z.enum(["normal", "full"]).default("normal") });

/** Keeps runs in one SQLite file, for one server at a time. `path` may be `:memory:`. */
export function sqliteStore(path: string, options: SqliteStoreOptions = {}): Store {
  parseOptions(z.string().min(1), path, "sqliteStore()", "path");
  const { sync } = parseOptions(Options, options, "sqliteStore()");
  // A sandbox hides the file even if it is never opened here, and looks again once opening has made its key and log.
  const hideFile = () => serverFiles().push(resolve(path));
  hideFile();
  const watchers = createWatchers();
  let database: Database | undefined;
  let onCancel: ((runId: string) => void) | undefined;

  const notOpen = () => Promise.reject(new StoreError("the store is not open"));
  const use: Database["use"] = (work) => database?.use(work) ?? notOpen();
  const commit: Database["commit"] = (work, size) => database?.commit(work, size) ?? notOpen();
  const remove: Database["remove"] = (work) => database?.remove(work) ?? notOpen();
  const secret = async () => database?.secret ?? notOpen();

  /** Commits a change that may be refused, and tells the run's watchers if it was not. */
  const change = (runId: string, size: number, work: (session: Session) => AfterCommit | null) =>
    commit((session) => {
      const afterCommit = work(session);
      return () => {
        if (!afterCommit) return false;
        afterCommit();
        watchers.notify(runId);
        return true;
      };
    }, size);

  const seqOf = ({ db, writing }: Session, runId: string) => writing.get(runId)?.seq ?? findSeq(db, runId);

  /** The earlier runs cannot change while the new one is unfinished, so they need not be read in its commit. */
  async function readHistory(previous: ThreadUpTo, summarised: boolean): Promise<History> {
    const read = await use(({ db }) => history(db, previous, summarised));
    while (read.next) {
      const from = read.next;
      await nextTurn();
      read.next = await use(({ db }) => readHistoryPage(db, from, read.history.items));
    }
    return read.history;
  }

  return {
    kind: "sqlite",

    async open(listener) {
      database = await openDatabase(path, sync);
      hideFile();
      onCancel = listener;
    },
    close: async () => database?.close(),
    secret,
    probe: () => database?.probe() ?? notOpen(),

    async create(scope, record, options = {}) {
      database?.checkSoon();
      const { replace, summarised = false } = options;
      const { tenant, run } = record;
      let size = options.checkpoint?.length ?? 0;
      if (replace !== undefined) size += await use(({ db }) => sizeOfRewind(db, tenant, run.threadId, replace));
      for (;;) {
        const creation = await commit((session) => create(session, scope, record, options), size);
        if (!creation) continue;
        if (creation.outcome !== "created") return creation;
        const { outcome, owner, previous } = creation;
        if (previous) return { outcome, owner, history: await readHistory(previous, summarised) };
        return { outcome, owner, history: noHistory() };
      }
    },
    write(runId, epoch, changes) {
      if (changes.record) database?.checkSoon();
      return writeInParts(changes, (part, size) =>
        change(runId, size, (session) => write(session, runId, epoch, part)),
      );
    },
    async claim(record, checkpoint) {
      database?.checkSoon();
      // The seal that goes is overwritten, which is as much work as writing it.
      const size =
        (await use(({ db }) => sizeOfSeal(db, record.run.id))) + ((record.sealed ?? checkpoint)?.length ?? 0);
      return change(record.run.id, size, (session) => claim(session, record, checkpoint));
    },
    adopt: () => use((session) => (session.orphans.length > 0 ? session.db.transaction(() => adopt(session))() : [])),
    takeOver: (runId, epoch) => use((session) => session.db.transaction(() => takeOver(session, runId, epoch))()),

    async requestCancel(runId) {
      if (await use(({ writing }) => writing.has(runId))) onCancel?.(runId);
    },
    watch: watchers.add,

    run: (scope, runId, options) =>
      use(({ db }) => {
        const row = findRun(db, scope.tenant, runId, options?.skipSeal);
        const record = row && readRecord(row);
        return record && mayReadRun(scope, record.owner, record.run) ? record : null;
      }),
    runByKey: (scope, key) =>
      use(({ db }) => {
        const record = findByKey(db, scope.tenant, key);
        return record && owns(scope, record.owner) ? record : null;
      }),
    waiting: (tenant, waitKey) => use(({ db }) => findWaiting(db, tenant, waitKey)),
    runs: (scope, query) => use(({ db }) => listRuns(db, scope, query)),
    async expired(now, most) {
      // This method is called regularly even without retention, so it also drops the usage of erased users once their
      // day is over. If that fails, the next call tries again.
      await use(({ db }) => forgetErased(db, dayOf(now))).catch(() => {});
      return use(({ db }) => expiredRuns(db, now, most));
    },
    // No run has the number 0, so an unknown one has no frames and no items.
    frames: (runId, after) => use((session) => session.frames.read(seqOf(session, runId) ?? 0, after)),
    checkpoints: (runId, from) => use((session) => readCheckpoints(session.db, seqOf(session, runId) ?? 0, from)),
    async history(runId, summarised) {
      const thread = await use(({ db }) => threadBefore(db, runId));
      return thread ? readHistory(thread, summarised) : noHistory();
    },
    runItemPage: (runId, query) => use((session) => listRunItems(session.db, seqOf(session, runId) ?? 0, query)),
    blob: (runId, digest) => use((session) => readBlob(session.db, seqOf(session, runId) ?? 0, digest)),
    runWithBlob: (tenant, owner, digest) => use(({ db }) => findWithBlob(db, tenant, owner, digest)),

    thread: (scope, threadId) =>
      use(({ db }) => {
        const thread = ownThread(db, scope, threadId);
        return thread ? describeThread(db, thread) : null;
      }),
    threads: (scope, query) => use(({ db }) => listThreads(db, scope, query)),
    threadItems: (scope, threadId, query) =>
      use(({ db }) => {
        const thread = ownThread(db, scope, threadId);
        return thread ? listItems(db, thread, query) : null;
      }),
    threadStates: (scope, threadId) =>
      use(({ db }) => {
        const thread = ownThread(db, scope, threadId);
        return thread ? readStates(db, thread) : [];
      }),
    saveThreadStates(runId, epoch, states) {
      database?.checkSoon();
      return commit((session) => saveStates(session, runId, epoch, states), sizeOf(states.map(({ state }) => state)));
    },
    renameThread: (scope, threadId, title) =>
      commit(({ db }) => {
        const thread = ownThread(db, scope, threadId);
        const renamed = thread ? rename(db, thread, title) : null;
        return () => renamed;
      }),

    async deleteThread(scope, threadId) {
      let held: { session: Session; seq: number } | undefined;
      try {
        for (;;) {
          const deletion = await remove((session) => {
            const thread = ownThread(session.db, scope, threadId);
            if (held && thread?.seq !== held.seq) return { outcome: "deleted" } as const;
            if (!thread) return { outcome: "missing" } as const;
            const slice = deleteSlice(session, thread);
            if (slice.outcome === "more") {
              held = { session, seq: thread.seq };
              session.deleting.add(thread.seq);
            }
            return slice;
          });
          if (deletion.outcome === "busy") await database?.makeRoom();
          if (deletion.outcome === "missing" || deletion.outcome === "busy") return deletion;
          database?.scrub();
          if (deletion.outcome === "deleted") return deletion;
          await nextTurn();
        }
      } finally {
        held?.session.deleting.delete(held.seq);
      }
    },

    async eraseUser(tenant, user) {
      const today = dayOf(Date.now());
      const name = await erasedName(await secret(), tenant, user, today);
      const erasure = await remove((session) => {
        const { db } = session;
        const erasure = eraseSlice(session, tenant, user);
        if (erasure.outcome === "deleted") db.transaction(() => eraseFromLedger(db, tenant, user, today, name));
        return erasure;
      });
      if (erasure.outcome === "busy") await database?.makeRoom();
      else database?.scrub();
      if (erasure.outcome === "more") await nextTurn();
      return erasure;
    },

    async prune(time) {
      const { more, paused, deleted } = await remove((session) => pruneSlice(session, time));
      if (deleted) database?.scrub();
      if (more) await nextTurn();
      return { more, paused };
    },

    usage: async (scope, query) => use((session) => usage(session, scope, query)),
    async spent(tenant, user, day) {
      const read = ({ db }: Session, name?: string) => ({
        tenant: spentByTenant(db, tenant, day),
        user: user === undefined ? 0 : spentByUser(db, tenant, user, day, name),
      });
      if (user === undefined) return use(read);
      const plain = await use((session) => (hasErased(session.db, day) ? null : read(session)));
      if (plain) return plain;
      const name = await erasedName(await secret(), tenant, user, day);
      return use((session) => read(session, name));
    },
  };
}
