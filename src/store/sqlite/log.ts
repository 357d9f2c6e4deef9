import { closeSync, fdatasync, openSync, readSync } from "node:fs";

const SYNC_DELAY_MS = 100;

/** From "The WAL File Format" in SQLite's documentation. */
const HEADER_BYTES = 32;
const FRAME_HEADER_BYTES = 24;
const PAGE_SIZE_AT = 8;
const HEADER_SALT_AT = 16;
const FRAME_SALT_AT = 8;

/** The write-ahead log as a file. SQLite takes no lock on it, so it is safe to open a second time. */
export interface Log {
  /** Sends it to the disk from another thread, which bounds what a power cut loses and what a checkpoint waits for. */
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
