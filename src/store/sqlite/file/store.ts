import { resolve } from "node:path";
import * as z from "zod";
import { ConfigError } from "../../../schema/errors.ts";
import { parseOptions } from "../../../util/mistakes.ts";
import { serverFiles } from "../../../util/server-files.ts";
import { describeError, randomSecret, secretFromEnvironment, toStoreError } from "../../common.ts";
import { HUGE, LARGE, PART_SIZE, takeGroup } from "../../parts.ts";
import { createStore } from "../../rules.ts";
import { type Store, StoreError } from "../../store.ts";
import { type Database, directDatabase, sqliteBackend } from "../backend.ts";
import type { AfterCommit } from "../frames.ts";
import { migrate } from "../schema.ts";
import { type Session, startSession, transact } from "../session.ts";
import {
  connect,
  isLocked,
  LOCK_RETRY_MS,
  LOCK_WAIT_MS,
  type Statement,
  type Sync,
  whenUnlocked,
} from "./connection.ts";
import { createFile, type DatabaseFile, loadSecret, openFile, reopenFile, STAMP, vanished } from "./file.ts";
import { isFull } from "./reserve.ts";

/**
 * Looking for the file costs system calls, so a stream's small commits do it only this often. A file that has been
 * removed or replaced is therefore used for at most this long.
 */
const CHECK_MS = 100;
/** A disk that was full may have room for a page and still none for a run, so the probe then writes this much. */
const PROBE_BYTES = 256 * 1024;
const PROBE = `INSERT INTO journal VALUES (0, hex(zeroblob(${PROBE_BYTES / 2}))); DELETE FROM journal WHERE seq = 0`;
const SCRUB_RETRY_MS = 1000;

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
  const store = createStore(sqliteBackend(() => openDatabase(path, sync).finally(hideFile)));
  return path === ":memory:" ? store : { ...store, file: resolve(path) };
}

async function openDatabase(givenPath: string, sync: Sync): Promise<Database> {
  if (givenPath === ":memory:") {
    const db = connect(givenPath);
    migrate(db, 0, STAMP);
    return directDatabase(startSession(db), secretFromEnvironment() ?? randomSecret());
  }
  let opened: DatabaseFile | undefined;
  try {
    const path = createFile(givenPath);
    opened = await whenUnlocked(() => openFile(path, sync));
    return fileDatabase(opened, loadSecret(path), (previous) => reopenFile(path, sync, previous));
  } catch (error) {
    opened?.close();
    throw error instanceof ConfigError ? error : new ConfigError(`cannot open ${givenPath}: ${describeError(error)}`);
  }
}

/** A file's commit path. It groups commits, waits for locks, notices when the file is gone, and reopens it when it is back. */
function fileDatabase(first: DatabaseFile, secret: string, reopen: (previous: Session) => DatabaseFile): Database {
  let file = first;
  let state: "open" | "vanished" | "closed" = "open";
  let nextCheck = 0;
  let wasFull = false;
  let scrubTimer: ReturnType<typeof setTimeout> | undefined;

  function current(): Session {
    if (state === "closed") throw new StoreError("the store is closed");
    if (state === "vanished") {
      file = reopen(file.session);
      state = "open";
    }
    const now = performance.now();
    if (now < nextCheck) return file.session;
    nextCheck = now + CHECK_MS;
    if (file.isInPlace()) return file.session;
    state = "vanished";
    file.close();
    throw vanished();
  }

  /** With `statements`, nothing is written: they are what would have been. */
  function transaction<T>(work: (session: Session) => T, statements?: Statement[]): T {
    try {
      const session = current();
      if (!statements) {
        file.beforeCommit();
        return transact(session, work);
      }
      // Trimming updates the session at once, so its statements must be run here rather than recorded.
      session.frames.trimJournal();
      return file.db.record(statements, () => transact(session, work));
    } catch (error) {
      wasFull ||= isFull(error);
      throw error;
    }
  }

  /** Set while the worker commits. All else waits, because what the session knows may be behind the file. */
  let held: Promise<void> | undefined;
  const commit = groupCommits(transaction, () => held);

  async function commitOffThread<T>(work: (session: Session) => AfterCommit<T>, size: number): Promise<T> {
    const send = await file.offThread();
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

  /** Works even on a full disk. */
  const withRoom: Database["use"] = (work) =>
    file.large(() => {
      nextCheck = 0;
      return use((session) => file.withRoomToDelete(() => work(session)));
    });

  async function probe(): Promise<void> {
    nextCheck = 0;
    await commit(({ db }) => {
      db.exec(STAMP);
      if (wasFull) db.exec(PROBE);
      return () => {
        wasFull = false;
      };
    });
  }

  /** Clears deleted rows from the write-ahead log, now or as soon as outside readers allow. */
  function scrub(): void {
    clearTimeout(scrubTimer);
    try {
      if (state !== "open" || (!held && file.emptyLog())) return;
    } catch {
      // The deletion itself is committed, so it has not failed.
    }
    scrubTimer = setTimeout(scrub, SCRUB_RETRY_MS);
  }

  return {
    secret,
    use,
    async remove(work) {
      const removal = await withRoom(work);
      if (removal.outcome === "deleted" || removal.outcome === "more") scrub();
      // A full disk may be why the run that is in the way cannot be ended, so the reserve goes if writing needs it.
      else if (removal.outcome === "busy" && wasFull) await withRoom(({ db }) => db.transaction(() => db.exec(PROBE)));
      return removal;
    },
    probe,
    commit: (work, size = 0) =>
      size < LARGE ? commit(work, size) : file.large(() => (size < HUGE ? commit : commitOffThread)(work, size)),
    checkSoon() {
      nextCheck = 0;
    },
    async close() {
      // Commits are in order, so this waits for the rest.
      await file.large(() => commit(() => () => {})).catch(() => {});
      clearTimeout(scrubTimer);
      if (state === "open") {
        try {
          file.db.transaction(file.session.frames.emptyJournal);
        } catch {
          // The next start empties the journal.
        }
        file.close();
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
