import { closeSync, fdatasync, openSync, statSync } from "node:fs";
import type { Connection } from "./connection.ts";
import { type Copier, createCopier } from "./copier.ts";
import { openLog } from "./log.ts";

/*
 * A checkpoint on the server's thread holds up every stream while it waits for the disk. So another thread copies the
 * log while commits go on. SQLite starts the log again only once all of it is copied, so the server still takes the
 * last few pages itself.
 */

const DUE_PAGES = 2500;
const COMMITS_PER_LOOK = 16;
/** When SQLite makes a checkpoint by itself: if the other thread falls behind, and if there can be none. */
const BEHIND_PAGES = 4000;
const ALONE_PAGES = 1500;
/** Cutting the log back is slow, so it is done only after a commit of unusual size, such as a migration. */
const LOG_BYTES = 32 * 2 ** 20;

export interface Checkpoints {
  beforeCommit(): void;
  emptyLog(): boolean;
  /** To be called after the connection has closed: closing the main file drops every lock that this process has on it. */
  close(): void;
}

export function startCheckpoints(db: Connection, path: string, sync: "normal" | "full"): Checkpoints {
  db.exec(`PRAGMA wal_autocheckpoint = ${BEHIND_PAGES}; PRAGMA journal_size_limit = ${LOG_BYTES}`);
  const inode = statSync(path).ino;
  const log = openLog(`${path}-wal`);
  let state: "idle" | "busy" | "off" = "idle";
  let commits = 0;
  let copier: Copier | undefined;
  let file: number | undefined;
  const isOff = () => state === "off";

  async function checkpoint(): Promise<void> {
    copier ??= createCopier({ path, inode, sync });
    file ??= openSync(path, "r+");
    // The second pass takes what was committed during the first.
    for (let pass = 0; pass < 2 && !isOff(); pass++) {
      await copier.copy();
      // SQLite syncs the main file only in the pass that reaches the end of the log, which would leave it all to ours.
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

  function goOnAlone(): void {
    if (!isOff()) db.exec(`PRAGMA wal_autocheckpoint = ${ALONE_PAGES}`);
    state = "off";
  }

  return {
    beforeCommit() {
      log.syncSoon();
      if (state !== "idle" || ++commits % COMMITS_PER_LOOK !== 0 || !log.isPast(DUE_PAGES)) return;
      state = "busy";
      checkpoint().catch(goOnAlone);
    },
    emptyLog() {
      copier?.settle();
      return db.value("PRAGMA wal_checkpoint(TRUNCATE)") === 0;
    },
    close() {
      state = "off";
      copier?.close();
      log.close();
      if (file !== undefined) closeSync(file);
    },
  };
}
