import { closeSync, openSync, rmSync, statfsSync, statSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { describeError } from "../failures.ts";

/*
 * Deleting rows is a write like any other, and the log that it goes to cannot be reused until the main file has had
 * room to take it in. So a full disk could never be cleared, were it not for a file that is kept only to be given up.
 */

const RESERVE_BYTES = 16 * 2 ** 20;
const STARTUP_BYTES = 2 ** 20;
const CHUNK_BYTES = 64 * 1024;

const sizeOfFile = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

/** Goes by the message, as `isLocked` does. A quota shows as an I/O error. */
export function isFull(error: unknown): boolean {
  return /disk is full|disk I\/O error|ENOSPC|EDQUOT/.test(describeError(error));
}

/** How many bytes may still be written beside the database at `path`. */
export function freeBytes(path: string): number {
  try {
    const { bavail, bsize } = statfsSync(dirname(path));
    return bavail * bsize;
  } catch {
    return Number.POSITIVE_INFINITY;
  }
}

/** Makes the reserve if there is none. It never takes more than half of the room that is left. */
export function takeReserve(path: string): void {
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

/** Gives how many bytes that freed. */
export function releaseReserve(path: string): number {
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
