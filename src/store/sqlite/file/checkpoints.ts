import { closeSync, fdatasync, openSync, readSync, statSync } from "node:fs";
import process from "node:process";
import { Mutex } from "../../../util/async.ts";
import type { Connection } from "../connection.ts";
import type { Statement, Sync } from "./connection.ts";

/*
 * A checkpoint on the server's thread holds up every stream while it waits for the disk. So another thread copies the
 * log while commits go on. SQLite starts the log again only once all of it is copied, so the server still copies the
 * last few pages itself. That thread also commits any write that is huge, since a value cannot be written in slices.
 */

const DUE_PAGES = 2500;
/** A large write has no need to be quick, so it has the log copied sooner. */
const DUE_AFTER_LARGE_PAGES = 1000;
const COMMITS_PER_CHECK = 16;
/** SQLite makes a checkpoint by itself at these sizes: when the worker falls behind, and when it cannot run. */
const WORKER_BEHIND_PAGES = 4000;
const NO_WORKER_PAGES = 1500;
/** Cutting the log back is slow, so it is done only after a commit of unusual size, such as a migration. */
const LOG_BYTES = 32 * 2 ** 20;

export interface Checkpoints {
  beforeCommit(): void;
  /**
   * Runs large writes one at a time, and has the log copied after each if that is due. So they cannot outrun the
   * worker, and SQLite makes no checkpoint of its own in the middle of one.
   */
  large<T>(write: () => Promise<T>): Promise<T>;
  /**
   * Within `large`: starts the worker, and gives a function that has it commit statements, or null if it cannot run.
   * That must be called in this turn of the event loop, and nothing may use the database until it has settled.
   */
  offThread(): Promise<((statements: Statement[]) => Promise<void>) | null>;
  /** Copies the log into the main file and empties it. False if an outside reader is still using it. */
  emptyLog(): boolean;
  /**
   * To be called after the connection has closed: closing the main file drops every lock that this process has on it.
   */
  close(): void;
}

export function startCheckpoints(db: Connection, path: string, sync: Sync): Checkpoints {
  db.exec(`PRAGMA wal_autocheckpoint = ${WORKER_BEHIND_PAGES}; PRAGMA journal_size_limit = ${LOG_BYTES}`);
  const inode = statSync(path).ino;
  const log = openLog(`${path}-wal`);
  let state: "idle" | "busy" | "off" = "idle";
  let commits = 0;
  let worker: CheckpointWorker | undefined;
  let file: number | undefined;
  let copying: Promise<void> | undefined;
  const largeWrites = new Mutex();
  const isOff = () => state === "off";
  const checkpointAt = (pages: number) => isOff() || db.exec(`PRAGMA wal_autocheckpoint = ${pages}`);

  async function checkpoint(): Promise<void> {
    worker ??= createWorker({ path, inode, sync });
    file ??= openSync(path, "r+");
    // The second pass takes what was committed during the first.
    for (let pass = 0; pass < 2 && !isOff(); pass++) {
      // The server meets any failure of the copy at its own checkpoint.
      await worker.work();
      // SQLite syncs the main file only in the pass that reaches the end of the log, which is on the server's thread.
      if (!isOff()) await new Promise((resolve) => fdatasync(file as number, resolve));
    }
    if (isOff()) return;
    state = "idle";
    try {
      db.exec("PRAGMA wal_checkpoint(PASSIVE)");
    } catch {
      // The log keeps what was committed. If the cause lasts, a commit reports it.
    }
  }

  function fallBackToSqlite(): void {
    checkpointAt(NO_WORKER_PAGES);
    state = "off";
  }

  function copyIfPast(pages: number): void {
    if (state !== "idle" || (pages > 0 && !log.isPast(pages))) return;
    state = "busy";
    copying = checkpoint().catch(fallBackToSqlite);
  }

  async function writeLarge<T>(write: () => Promise<T>): Promise<T> {
    checkpointAt(0);
    try {
      const result = await write();
      copyIfPast(DUE_AFTER_LARGE_PAGES);
      if (state === "busy") await untilCopied();
      return result;
    } finally {
      checkpointAt(WORKER_BEHIND_PAGES);
    }
  }

  /** The timer also keeps the process alive, which the thread does not. */
  function untilCopied(): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, MAX_WAIT_MS);
      void copying?.then(resolve).then(() => clearTimeout(timer));
    });
  }

  return {
    beforeCommit() {
      log.syncSoon();
      if (++commits % COMMITS_PER_CHECK === 0) copyIfPast(DUE_PAGES);
    },
    large: async (write) => largeWrites.take(() => writeLarge(write)),
    async offThread() {
      copyIfPast(0);
      if (state === "busy") await untilCopied();
      const thread = worker;
      if (state !== "idle" || !thread) return null;
      return async (statements) => {
        // As in `untilCopied`, a timer keeps the process alive.
        const alive = setInterval(() => {}, MAX_WAIT_MS);
        const failure = await thread.work(statements).finally(() => clearInterval(alive));
        if (failure !== null) throw new Error(failure);
      };
    },
    emptyLog() {
      worker?.waitUntilIdle();
      return db.value("PRAGMA wal_checkpoint(TRUNCATE)") === 0;
    },
    close() {
      state = "off";
      worker?.close();
      log.close();
      if (file !== undefined) closeSync(file);
    },
  };
}

/** What the thread is doing. It is in shared memory, so that the server can wait for it without yielding. */
export const IDLE = 0;
export const REQUESTED = 1;
export const WORKING = 2;

/** The thread holds some megabytes, so it ends when it has not been needed for this long. */
const IDLE_MS = 30_000;
const MAX_WAIT_MS = 10_000;

export interface WorkerData {
  path: string;
  inode: number;
  sync: Sync;
  shared: SharedArrayBuffer;
  statements?: Statement[];
}

/** Runs checkpoints on a thread of their own, which starts when it is first needed. */
interface CheckpointWorker {
  /**
   * Commits the statements, or with none copies the log into the main file, and gives why that failed. One call at a time.
   * Rejects if the thread cannot run, as when a bundler has left out its file.
   */
  work(statements?: Statement[]): Promise<string | null>;
  /** Blocks until the thread has closed the database. Work that has not begun is cancelled. */
  waitUntilIdle(): void;
  close(): void;
}

function createWorker(file: Omit<WorkerData, "shared">): CheckpointWorker {
  const shared = new SharedArrayBuffer(4);
  const state = new Int32Array(shared);
  let worker: Thread | undefined;
  let timer: ReturnType<typeof setTimeout> | undefined;
  let waiting: PromiseWithResolvers<string | null> | undefined;

  function waitUntilIdle(): void {
    if (Atomics.compareExchange(state, 0, REQUESTED, IDLE) === WORKING) Atomics.wait(state, 0, WORKING, MAX_WAIT_MS);
  }

  function close(): void {
    clearTimeout(timer);
    waitUntilIdle();
    void worker?.terminate();
    worker = undefined;
    waiting?.resolve("the store is closed");
  }

  return {
    async work(statements) {
      clearTimeout(timer);
      worker ??= startThread(
        (failure) => waiting?.resolve(failure),
        (error) => waiting?.reject(error),
      );
      waiting = Promise.withResolvers();
      Atomics.store(state, 0, REQUESTED);
      worker.postMessage({ ...file, shared, statements });
      const failure = await waiting.promise;
      timer = setTimeout(close, IDLE_MS).unref();
      return failure;
    },
    waitUntilIdle,
    close,
  };
}

interface Thread {
  postMessage(data: WorkerData): void;
  terminate(): unknown;
}

/** On Bun a web worker starts with a quarter of the CPU that one from `node:worker_threads` takes. */
function startThread(onDone: (failure: string | null) => void, onError: (error: unknown) => void): Thread {
  const script = new URL(`./checkpoint-worker${import.meta.url.endsWith(".ts") ? ".ts" : ".js"}`, import.meta.url);
  if ("Bun" in globalThis) {
    const onmessage = ({ data }: MessageEvent<string | null>) => onDone(data);
    return Object.assign(new Worker(script, { ref: false } as WorkerOptions), { onmessage, onerror: onError });
  }
  const thread = new (process.getBuiltinModule("node:worker_threads").Worker)(script);
  thread.on("message", onDone).on("error", onError).unref();
  return thread;
}

const SYNC_DELAY_MS = 100;

/** From "The WAL File Format" in SQLite's documentation. */
const HEADER_BYTES = 32;
const FRAME_HEADER_BYTES = 24;
const PAGE_SIZE_AT = 8;
const HEADER_SALT_AT = 16;
const FRAME_SALT_AT = 8;

/** The write-ahead log as a file. SQLite takes no lock on it, so it is safe to open a second time. */
interface Log {
  /** Syncs the log in the background, which limits what a power cut loses and how long a checkpoint waits. */
  syncSoon(): void;
  /** Whether it holds more than this many pages. Its size does not tell, since SQLite writes over it from the start. */
  isPast(pages: number): boolean;
  close(): void;
}

export function openLog(path: string): Log {
  const log = openSync(path, "r+");
  const header = new DataView(new ArrayBuffer(HEADER_BYTES));
  const frame = new DataView(new ArrayBuffer(FRAME_HEADER_BYTES));
  const read = (view: DataView, at: number) => readSync(log, view, 0, view.byteLength, at) === view.byteLength;
  let state: "idle" | "due" | "syncing" | "closed" = "idle";
  let timer: ReturnType<typeof setTimeout> | undefined;

  function sync(): void {
    state = "syncing";
    // A failure is left for SQLite to meet, at the checkpoint.
    fdatasync(log, () => {
      if (state === "closed") closeSync(log);
      else state = "idle";
    });
  }

  return {
    syncSoon() {
      if (state !== "idle") return;
      state = "due";
      timer = setTimeout(sync, SYNC_DELAY_MS).unref();
    },
    isPast(pages) {
      if (!read(header, 0)) return false;
      const at = HEADER_BYTES + pages * (FRAME_HEADER_BYTES + header.getUint32(PAGE_SIZE_AT));
      // The salt changes each time the log starts again.
      return read(frame, at) && frame.getBigUint64(FRAME_SALT_AT) === header.getBigUint64(HEADER_SALT_AT);
    },
    close() {
      clearTimeout(timer);
      if (state === "idle" || state === "due") closeSync(log);
      state = "closed";
    },
  };
}
