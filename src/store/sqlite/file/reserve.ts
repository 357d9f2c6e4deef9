import { closeSync, openSync, rmSync, statfsSync, statSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { describeError } from "../../common.ts";
import type { Connection } from "../connection.ts";

/*
 * Deleting rows needs disk space like any other write: it goes to the log, which cannot be reused until the main file
 * has taken it in. So that a full disk can be cleared, a reserve file holds some space until it is needed.
 */

const RESERVE_BYTES = 16 * 2 ** 20;
const STARTUP_BYTES = 2 ** 20;
const CHUNK_BYTES = 64 * 1024;

/** With this much room, making the reserve can wait until the server has started. */
const AMPLE_BYTES = 2 ** 30;
const DELAY_MS = 1000;
/** How much the file may still grow once space is low: enough to end the runs that the full disk cut short. */
const SLACK_PAGES = 64;
const MAX_PAGES = 0xfffffffe;

/**
 * Once the reserve has been released, space is low: the database reuses the pages that deletion frees but does not
 * grow, so the released space is still free for the next deletion. That ends when the disk has room again.
 */
export interface Reserve {
  isLowOnSpace(): boolean;
  /** Makes the reserve again if the disk has room for twice its size. Call it before each commit. */
  restoreIfRoom(): void;
  /** Runs a deletion. If the disk is too full for it, makes room and runs it again. */
  withRoomToDelete<T>(work: () => T): T;
  close(): void;
}

/** `released` is how much of the reserve had to go for the file to be opened. */
export function keepReserve(db: Connection, path: string, released: number, emptyLog: () => void): Reserve {
  let releasedBytes = released;
  let cap = MAX_PAGES;
  let timer: ReturnType<typeof setTimeout> | undefined;
  const limitTo = (pages: number) => db.exec(`PRAGMA max_page_count = ${pages}`);
  const lowSpaceCap = () => (db.value<number>("PRAGMA page_count") ?? 0) + SLACK_PAGES;

  if (releasedBytes > 0) {
    cap = lowSpaceCap();
    limitTo(cap);
  } else if (freeBytes(path) < AMPLE_BYTES) takeReserve(path);
  else timer = setTimeout(takeReserve, DELAY_MS, path).unref();

  return {
    isLowOnSpace: () => releasedBytes > 0,
    restoreIfRoom() {
      if (releasedBytes === 0 || freeBytes(path) < 2 * releasedBytes) return;
      takeReserve(path);
      releasedBytes = 0;
      cap = MAX_PAGES;
      limitTo(cap);
    },
    withRoomToDelete(work) {
      try {
        return work();
      } catch (error) {
        if (!isFull(error)) throw error;
      }
      releasedBytes += releaseReserve(path);
      if (releasedBytes > 0 && cap === MAX_PAGES) cap = lowSpaceCap();
      limitTo(MAX_PAGES);
      try {
        emptyLog();
        return work();
      } finally {
        limitTo(cap);
      }
    },
    close: () => clearTimeout(timer),
  };
}

const sizeOfFile = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

/** Goes by the message, as `isLocked` does. A quota shows as an I/O error. */
export function isFull(error: unknown): boolean {
  return /disk is full|disk I\/O error|ENOSPC|EDQUOT/.test(describeError(error));
}

/** How many bytes may still be written beside the database at `path`. */
function freeBytes(path: string): number {
  try {
    const { bavail, bsize } = statfsSync(dirname(path));
    return bavail * bsize;
  } catch {
    return Number.POSITIVE_INFINITY;
  }
}

/** Makes the reserve if there is none. It never takes more than half of the room that is left. */
function takeReserve(path: string): void {
  // Random, so that a file system that compresses cannot save the room.
  const chunk = crypto.getRandomValues(new Uint8Array(CHUNK_BYTES));
  const size = Math.min(RESERVE_BYTES, freeBytes(path) / 2);
  let file: number | undefined;
  try {
    if (size >= CHUNK_BYTES) file = openSync(`${path}-reserve`, "wx", 0o600);
    if (file !== undefined) for (let written = 0; written < size; ) written += writeSync(file, chunk);
  } catch {
    // There is one already, or less room than was said. The store works without it.
  } finally {
    if (file !== undefined) closeSync(file);
  }
}

/** Deletes the reserve, and returns how many bytes that freed. */
function releaseReserve(path: string): number {
  const size = sizeOfFile(`${path}-reserve`);
  rmSync(`${path}-reserve`, { force: true });
  return size;
}

/** Gives up the reserve if starting needs it, and gives how many bytes that freed. */
export function makeRoomToStart(path: string): number {
  // After a crash, the log is copied into the main file, and then used again to empty the journal.
  const needed = STARTUP_BYTES + 2 * sizeOfFile(`${path}-wal`);
  return freeBytes(path) < needed ? releaseReserve(path) : 0;
}
