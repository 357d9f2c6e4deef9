import type { Connection } from "./connection.ts";
import { freeBytes, isFull, releaseReserve, takeReserve } from "./reserve.ts";

/** With this much room, making the reserve can wait until the server has started. */
const AMPLE_BYTES = 2 ** 30;
const DELAY_MS = 1000;
/** What a tight file may still grow by, which is enough to end the runs that the full disk cut short. */
const SLACK_PAGES = 64;
const MOST_PAGES = 0xfffffffe;

/**
 * Keeps room for deleting. Once the reserve has been given up, the file is tight: it reuses the pages that deletion
 * frees but does not grow, so that the room is still there the next time. That ends when the disk has room again.
 */
export interface Room {
  isTight(): boolean;
  /** To be called before each commit. */
  review(): void;
  /** Runs a deletion. If the disk is too full for it, makes room and runs it again. */
  forDeleting<T>(work: () => T): T;
  close(): void;
}

/** `released` is how much of the reserve had to go for the file to be opened. */
export function keepRoom(db: Connection, path: string, released: number, emptyLog: () => void): Room {
  let owed = released;
  let cap = MOST_PAGES;
  let timer: ReturnType<typeof setTimeout> | undefined;
  const limitTo = (pages: number) => db.exec(`PRAGMA max_page_count = ${pages}`);
  const tightCap = () => (db.value<number>("PRAGMA page_count") ?? 0) + SLACK_PAGES;

  if (owed > 0) {
    cap = tightCap();
    limitTo(cap);
  } else if (freeBytes(path) < AMPLE_BYTES) takeReserve(path);
  else timer = setTimeout(takeReserve, DELAY_MS, path).unref();

  return {
    isTight: () => owed > 0,
    review() {
      if (owed === 0 || freeBytes(path) < 2 * owed) return;
      takeReserve(path);
      owed = 0;
      cap = MOST_PAGES;
      limitTo(cap);
    },
    forDeleting(work) {
      try {
        return work();
      } catch (error) {
        if (!isFull(error)) throw error;
      }
      owed += releaseReserve(path);
      if (owed > 0 && cap === MOST_PAGES) cap = tightCap();
      limitTo(MOST_PAGES);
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
