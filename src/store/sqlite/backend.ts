import { nextTurn } from "../../util/pace.ts";
import { noHistory, toStoreError } from "../common.ts";
import { dayOf } from "../ledger.ts";
import { allPages, rangeOf, sizeOf } from "../pages.ts";
import { readRecord } from "../rows.ts";
import type { Backend, ThreadRef } from "../rules.ts";
import { StoreError } from "../store.ts";
import { addAudit, anonymiseAudit, listAudit, pruneAudit } from "./audit.ts";
import type { Connection } from "./connection.ts";
import { deleteFamilies, eraseSlice, pruneSlice, type Removal } from "./deletion.ts";
import type { AfterCommit } from "./frames.ts";
import { eraseFromLedger, forgetErased, hasErased, spentByTenant, spentByUser, usage } from "./ledger.ts";
import {
  clockSteps,
  expiredRuns,
  findByKey,
  findRun,
  findSeq,
  findWaiting,
  findWithBlob,
  listRuns,
  readBlob,
  readCheckpoints,
  runUpTo,
  sealedSample,
  sizeOfSeal,
  waitingApprovals,
} from "./runs.ts";
import { claim, create, type Session, saveStates, takeOver, transact, write } from "./session.ts";
import {
  describeThread,
  findThread,
  history,
  type LatestRun,
  listItems,
  listRunItems,
  listThreads,
  readStates,
  rename,
  sizeOfRewind,
  threadBefore,
} from "./threads.ts";

/** A commit path: how work reaches an open session. Each method rejects with a `StoreError`. */
export interface Database {
  secret: string;
  /** Does `work` now, outside any shared commit. */
  use<T>(work: (session: Session) => T): Promise<T>;
  /**
   * Commits `work`, which writes about `size` bytes. It may be retried, so it changes memory only in the function it
   * returns.
   */
  commit<T>(work: (session: Session) => AfterCommit<T>, size?: number): Promise<T>;
  /** Does `work`, which deletes in transactions of its own. */
  remove<T extends Removal>(work: (session: Session) => T): Promise<T>;
  /** Resolves if a commit would succeed. */
  probe(): Promise<void>;
  /** Makes the next use or commit first check that the database is still in its place. */
  checkSoon?(): void;
  close(): Promise<void>;
}

/** Commits each piece of work at once, for a database that has no file to wait for. */
export function directDatabase(session: Session, secret: string): Database {
  async function use<T>(work: (session: Session) => T): Promise<T> {
    try {
      return work(session);
    } catch (error) {
      throw toStoreError(error);
    }
  }
  return {
    secret,
    use,
    commit: (work) => use(() => transact(session, work)()),
    remove: use,
    probe: () => use(({ db }) => db.exec("INSERT INTO journal VALUES (0, ''); DELETE FROM journal WHERE seq = 0")),
    close: async () => session.db.close(),
  };
}

/** SQLite's queries, on whichever database `open` gives. */
export function sqliteBackend(open: () => Promise<Database>): Backend {
  let database: Database | undefined;
  let onCancel: ((runId: string) => void) | undefined;

  const notOpen = () => Promise.reject(new StoreError("the store is not open"));
  const use: Database["use"] = (work) => database?.use(work) ?? notOpen();
  const commit: Database["commit"] = (work, size) => database?.commit(work, size) ?? notOpen();
  const remove: Database["remove"] = (work) => database?.remove(work) ?? notOpen();

  const seqOf = ({ db, writing }: Session, runId: string) => writing.get(runId)?.seq ?? findSeq(db, runId);

  function inThread<T>(db: Connection, ref: ThreadRef, work: (db: Connection, thread: LatestRun) => T): T | null {
    const thread = findThread(db, ref);
    return thread ? work(db, thread) : null;
  }

  /** Changes one slice of the audit log, and says whether there was one. */
  async function changeAudit(change: (db: Connection) => number): Promise<boolean> {
    const { outcome } = await remove(({ db }): Removal => ({ outcome: change(db) > 0 ? "deleted" : "missing" }));
    return outcome === "deleted";
  }

  return {
    kind: "sqlite",

    async open(listener) {
      database = await open();
      onCancel = listener;
    },
    close: async () => database?.close(),
    secret: async () => database?.secret ?? notOpen(),
    sealedSample: () => use(({ db }) => sealedSample(db)),
    probe: () => database?.probe() ?? notOpen(),

    async create(scope, record, options) {
      database?.checkSoon?.();
      for (; ; await nextTurn()) {
        const creation = await commit((session) => create(session, scope, record, options), options.checkpoint?.length);
        if (creation) return creation;
      }
    },
    write(runId, epoch, part, size) {
      const { record, rewind } = part;
      if (record) database?.checkSoon?.();
      const commitWith = (more: number) => commit((session) => write(session, runId, epoch, part), size + more);
      if (!rewind) return commitWith(0);
      return use((session) => sizeOfRewind(session.db, seqOf(session, runId) ?? 0, rewind)).then(commitWith);
    },
    async claim(record, checkpoint, blobs = [], audit = []) {
      database?.checkSoon?.();
      // Deleting the old sealed state overwrites it, which is as much work as writing it.
      const size =
        (await use(({ db }) => sizeOfSeal(db, record.run.id))) + ((record.sealed ?? checkpoint)?.length ?? 0);
      return commit(
        (session) => claim(session, record, checkpoint, blobs, audit),
        blobs.reduce((sum, { bytes }) => sum + bytes.length, size),
      );
    },
    adopt: () =>
      use((session) => {
        const takeAll = () => Array.from(session.orphans, ([runId, epoch]) => takeOver(session, runId, epoch));
        return session.db.transaction(takeAll).flatMap((afterCommit) => afterCommit() ?? []);
      }),
    takeOver: (runId, epoch) => use((session) => session.db.transaction(() => takeOver(session, runId, epoch))()),

    async requestCancel(runId) {
      if (await use(({ writing }) => writing.has(runId))) onCancel?.(runId);
    },

    async run(tenant, runId, skipSeal) {
      const row = await use(({ db }) => findRun(db, tenant, runId, skipSeal));
      return row ? readRecord(row) : null;
    },
    runByKey: (tenant, key) => use(({ db }) => findByKey(db, tenant, key)),
    waiting: (tenant, waitKey) => use(({ db }) => findWaiting(db, tenant, waitKey)),
    async runs(readable, query) {
      const range = await rangeOf(query, {
        upTo: (seq) => use(({ db }) => runUpTo(db, seq)),
        steps: (from, to) => use(({ db }) => clockSteps(db, from, to)),
      });
      return use(({ db }) => listRuns(db, readable, query, range));
    },
    waitingApprovals: () => use(({ db }) => waitingApprovals(db)),
    async expired(now, most) {
      // This method is called regularly even without retention, so it also drops the usage of erased users once their
      // day is over. If that fails, the next call tries again.
      await use(({ db }) => forgetErased(db, dayOf(now))).catch(() => {});
      return use(({ db }) => expiredRuns(db, now, most));
    },
    // No run has the number 0, so an unknown one has no frames and no items.
    frames: (runId, after) => use((session) => session.frames.read(seqOf(session, runId) ?? 0, after)),
    checkpoints: (runId, from) => use((session) => readCheckpoints(session.db, seqOf(session, runId) ?? 0, from)),
    async historyBefore(runId, summarised) {
      const upTo = await use(({ db }) => threadBefore(db, runId));
      if (!upTo) return noHistory();
      const { page, ...rest } = await use(({ db }) => history(db, upTo, summarised));
      return { ...rest, items: await allPages(page, (query) => use(({ db }) => listItems(db, upTo, query, true))) };
    },
    runItemPage: (runId, query) => use((session) => listRunItems(session.db, seqOf(session, runId) ?? 0, query)),
    blob: (runId, digest) => use((session) => readBlob(session.db, seqOf(session, runId) ?? 0, digest)),
    runWithBlob: (tenant, owner, digest) => use(({ db }) => findWithBlob(db, tenant, owner, digest)),

    thread: (ref) => use(({ db }) => inThread(db, ref, describeThread)),
    threads: (tenant, query) => use(({ db }) => listThreads(db, tenant, query)),
    threadItems: (ref, query) => use(({ db }) => inThread(db, ref, (db, thread) => listItems(db, thread, query))),
    threadStates: (ref) => use(({ db }) => inThread(db, ref, readStates) ?? []),
    saveThreadStates(runId, epoch, states) {
      database?.checkSoon?.();
      return commit((session) => saveStates(session, runId, epoch, states), sizeOf(states.map(({ state }) => state)));
    },
    renameThread: (ref, title) =>
      commit(({ db }) => {
        const renamed = inThread(db, ref, (db, thread) => rename(db, thread, title));
        return () => renamed;
      }),

    async deleteThread(ref) {
      let held: { session: Session; seq: number } | undefined;
      try {
        for (;;) {
          const deletion = await remove((session) => {
            const thread = findThread(session.db, ref);
            if (held && thread?.seq !== held.seq) return { outcome: "deleted" } as const;
            if (!thread) return { outcome: "missing" } as const;
            const slice = deleteFamilies(session, [thread]);
            if (slice.outcome === "more") {
              held = { session, seq: thread.seq };
              session.deleting.add(thread.seq);
            }
            return slice;
          });
          if (deletion.outcome !== "more") return deletion;
          await nextTurn();
        }
      } finally {
        held?.session.deleting.delete(held.seq);
      }
    },

    async deleteThreadsOf(tenant, user) {
      const erasure = await remove((session) => eraseSlice(session, tenant, user));
      if (erasure.outcome === "more") await nextTurn();
      return erasure;
    },

    async prune(time) {
      const { more, paused } = await remove((session) => pruneSlice(session, time));
      if (more) await nextTurn();
      return { more, paused };
    },

    addAudit: (records) =>
      commit(({ db }) => {
        addAudit(db, records);
        return () => {};
      }),
    audit: (tenant, query) => use(({ db }) => listAudit(db, tenant, query)),
    pruneAudit: (time) => changeAudit((db) => pruneAudit(db, time)),
    anonymiseAudit: (tenant, user) => changeAudit((db) => anonymiseAudit(db, tenant, user)),

    usage: async (tenant, query) => use(({ db }) => usage(db, tenant, query)),
    async spent(tenant, day, unit, user) {
      const read = ({ db }: Session, alias?: string) => ({
        tenant: spentByTenant(db, tenant, day, unit),
        user: user ? spentByUser(db, tenant, user.name, day, unit, alias) : 0,
      });
      const plain = await use((session) => (user && hasErased(session.db, day) ? null : read(session)));
      if (plain) return plain;
      const alias = await user?.alias();
      return use((session) => read(session, alias));
    },
    async forgetUser(tenant, user, today, alias) {
      await remove(({ db }) => {
        db.transaction(() => eraseFromLedger(db, tenant, user, today, alias));
        return { outcome: "deleted" };
      });
    },
  };
}
