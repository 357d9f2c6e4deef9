import { ConfigError } from "../../schema/errors.ts";
import { describeError, toStoreError } from "../common.ts";
import { HUGE, LARGE, PART_SIZE, takeGroup } from "../parts.ts";
import { StoreError } from "../store.ts";
import { isLocked, LOCK_RETRY_MS, LOCK_WAIT_MS, type Statement, whenUnlocked } from "./connection.ts";
import { createFile, loadSecret, openFile, reopenFile, vanished } from "./file.ts";
import type { AfterCommit } from "./frames.ts";
import { addToLedger } from "./ledger.ts";
import { isFull } from "./reserve.ts";
import { stampVersion } from "./schema.ts";
import { type Session, startSession } from "./session.ts";

/** Looking for the file costs system calls, so a stream's small commits do it only this often. */
const CHECK_MS = 100;
/** A disk that was full may have room for a page and still none for a run, so the probe then writes this much. */
const PROBE_BYTES = 256 * 1024;
const PROBE = `INSERT INTO journal VALUES (0, hex(zeroblob(${PROBE_BYTES / 2}))); DELETE FROM journal WHERE seq = 0`;
const SCRUB_RETRY_MS = 1000;

/** Gives access to the session. It waits for locks, notices when the file is gone, and reopens it when it is back. */
export interface Database {
  secret: string;
  /** Does `work` now, outside the group commit. */
  use<T>(work: (session: Session) => T): Promise<T>;
  /**
   * Does `work`, which writes about `size` bytes, in a group commit. It may be retried, so it changes memory only in the
   * function it returns.
   */
  commit<T>(work: (session: Session) => AfterCommit<T>, size?: number): Promise<T>;
  /** Does `work`, which deletes, outside the group commit and even on a full disk. */
  remove<T>(work: (session: Session) => T): Promise<T>;
  /**
   * For a deletion that an unfinished run holds back. A full disk may be why that run cannot be ended, so this gives up
   * the reserve if writing needs it.
   */
  makeRoom(): Promise<void>;
  /** Resolves if a commit would succeed. */
  probe(): Promise<void>;
  /** Makes the next use or commit look for the file first. */
  checkSoon(): void;
  /** Clears deleted rows from the write-ahead log, now or as soon as outside readers allow. */
  scrub(): void;
  close(): Promise<void>;
}

export async function openDatabase(givenPath: string, sync: "normal" | "full"): Promise<Database> {
  let opened: Session | undefined;
  try {
    const path = createFile(givenPath);
    opened = await whenUnlocked(() => startSession(openFile(path, sync)));
    return manage(opened, loadSecret(path), (previous) => startSession(reopenFile(path, sync), previous));
  } catch (error) {
    opened?.close();
    throw error instanceof ConfigError ? error : new ConfigError(`cannot open ${givenPath}: ${describeError(error)}`);
  }
}

function manage(first: Session, secret: string, reopen: (previous: Session) => Session): Database {
  let session = first;
  let state: "open" | "vanished" | "closed" = "open";
  let nextCheck = 0;
  let wasFull = false;
  let scrubTimer: ReturnType<typeof setTimeout> | undefined;

  function current(): Session {
    if (state === "closed") throw new StoreError("the store is closed");
    if (state === "vanished") {
      session = reopen(session);
      state = "open";
    }
    const now = performance.now();
    if (now < nextCheck) return session;
    nextCheck = now + CHECK_MS;
    if (session.isInPlace()) return session;
    state = "vanished";
    session.close();
    throw vanished();
  }

  /** With `statements`, nothing is written: they are what would have been. */
  function transaction<T>(work: (session: Session) => T, statements?: Statement[]): T {
    try {
      const { db, frames, spends, beforeCommit } = current();
      if (!statements) beforeCommit();
      frames.trimJournal();
      const write = () => {
        if (spends.size > 0) spends.clear();
        const result = work(session);
        if (spends.size > 0) addToLedger(db, spends.values());
        return result;
      };
      return statements ? db.record(statements, () => frames.transaction(write)) : frames.transaction(write);
    } catch (error) {
      wasFull ||= isFull(error);
      throw error;
    }
  }

  /** Set while the worker commits. All else waits, because what the session knows may be behind the file. */
  let held: Promise<void> | undefined;
  const commit = groupCommits(transaction, () => held);

  async function commitOffThread<T>(work: (session: Session) => AfterCommit<T>, size: number): Promise<T> {
    const send = await session.offThread();
    if (!send) return commit(work, size);
    const { promise, resolve } = Promise.withResolvers<void>();
    held = promise;
    try {
      const statements: Statement[] = [];
      const afterCommit = await whenUnlocked(() => {
        statements.length = 0;
        return transaction(work, statements);
      });
      await send(statements);
      return afterCommit();
    } catch (error) {
      wasFull ||= isFull(error);
      throw toStoreError(error);
    } finally {
      held = undefined;
      resolve();
    }
  }

  const use: Database["use"] = (work) =>
    held?.then(() => use(work)) ??
    whenUnlocked(() => work(current())).catch((error) => Promise.reject(toStoreError(error)));

  const remove: Database["remove"] = (work) =>
    session.large(() => {
      nextCheck = 0;
      return use((session) => session.withRoomToDelete(() => work(session)));
    });

  async function probe(): Promise<void> {
    nextCheck = 0;
    await commit(({ db }) => {
      stampVersion(db);
      if (wasFull) db.exec(PROBE);
      return () => {
        wasFull = false;
      };
    });
  }

  function scrub(): void {
    clearTimeout(scrubTimer);
    try {
      if (state !== "open" || (!held && session.emptyLog())) return;
    } catch {
      // The deletion itself is committed, so it has not failed.
    }
    scrubTimer = setTimeout(scrub, SCRUB_RETRY_MS);
  }

  return {
    secret,
    use,
    remove,
    async makeRoom() {
      if (wasFull) await remove(({ db }) => db.transaction(() => db.exec(PROBE)));
    },
    probe,
    commit: (work, size = 0) =>
      size < LARGE ? commit(work, size) : session.large(() => (size < HUGE ? commit : commitOffThread)(work, size)),
    checkSoon() {
      nextCheck = 0;
    },
    scrub,
    async close() {
      // Commits are in order, so this waits for the rest.
      await session.large(() => commit(() => () => {})).catch(() => {});
      clearTimeout(scrubTimer);
      if (state === "open") {
        try {
          session.db.transaction(session.frames.emptyJournal);
        } catch {
          // The next start empties the journal.
        }
        session.close();
      }
      state = "closed";
    },
  };
}

interface PendingCommit {
  work(session: Session): AfterCommit<unknown>;
  size: number;
  resolve(result: unknown): void;
  reject(error: unknown): void;
  /** Set when it first meets a lock. */
  deadline?: number;
}

/** Commits the pending work in one transaction at the end of the event loop's turn, or as much as fits in each turn. */
function groupCommits(
  transaction: <T>(work: (session: Session) => T) => T,
  held: () => Promise<void> | undefined,
): Database["commit"] {
  const waiting: PendingCommit[] = [];

  function flush(): void {
    if (held()?.then(flush)) return;
    const group = takeGroup(waiting, 2 * PART_SIZE);
    if (waiting.length > 0) setImmediate(flush);
    commit(group);
  }

  function commit(group: PendingCommit[]): void {
    let finishes: AfterCommit<unknown>[];
    try {
      finishes = transaction((session) => group.map((pending) => pending.work(session)));
    } catch (error) {
      if (isLocked(error)) for (const pending of group) retry(pending, error);
      // They are retried one by one, so that only the one at fault fails.
      else if (group.length > 1) for (const pending of group) commit([pending]);
      else group[0]?.reject(toStoreError(error));
      return;
    }
    for (let i = 0; i < group.length; i++) group[i]?.resolve(finishes[i]?.());
  }

  function retry(pending: PendingCommit, error: unknown): void {
    pending.deadline ??= performance.now() + LOCK_WAIT_MS;
    if (performance.now() > pending.deadline) pending.reject(toStoreError(error));
    else if (waiting.push(pending) === 1) setTimeout(flush, LOCK_RETRY_MS);
  }

  return (work, size = 0) =>
    new Promise((resolve, reject) => {
      if (waiting.push({ work, size, resolve, reject }) === 1) setImmediate(flush);
    });
}
