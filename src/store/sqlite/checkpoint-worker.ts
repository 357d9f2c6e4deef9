// The worker thread of checkpoints.ts. For each message it copies the write-ahead log into the main file, and answers.
import { statSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { parentPort, workerData } from "node:worker_threads";
import { COPYING, IDLE, REQUESTED, type WorkerData } from "./checkpoints.ts";

const { path, inode, sync, shared } = workerData as WorkerData;
const state = new Int32Array(shared);

/** Holds no connection between copies, so the server's is always the last to close. */
function copy(): void {
  // Opening the path would otherwise make a new file, or apply the log to another database.
  if (statSync(path).ino !== inode) return;
  const db = new DatabaseSync(path);
  try {
    db.exec(`PRAGMA checkpoint_fullfsync = ${sync === "full"}; PRAGMA wal_checkpoint(PASSIVE)`);
  } finally {
    db.close();
  }
}

parentPort?.on("message", () => {
  if (Atomics.compareExchange(state, 0, REQUESTED, COPYING) === REQUESTED) {
    try {
      copy();
    } catch {
      // The server meets the same failure at its own checkpoint.
    }
    Atomics.store(state, 0, IDLE);
    Atomics.notify(state, 0);
  }
  parentPort?.postMessage(null);
});
