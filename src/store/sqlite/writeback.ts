import { closeSync, fdatasync, openSync } from "node:fs";

const DELAY_MS = 100;

export interface Writeback {
  /** Says that there has been a commit. */
  soon(): void;
  close(): void;
}

/**
 * Sends the write-ahead log to the disk from another thread. A checkpoint must wait until it is there, with every stream
 * held up, and this leaves it little to wait for. SQLite takes no lock on the log, so it is safe to open a second time.
 */
export function startWriteback(logPath: string): Writeback {
  const log = openSync(logPath, "r+");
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
    soon() {
      if (state !== "idle") return;
      state = "due";
      timer = setTimeout(sync, DELAY_MS).unref();
    },
    close() {
      clearTimeout(timer);
      if (state === "idle" || state === "due") closeSync(log);
      state = "closed";
    },
  };
}
