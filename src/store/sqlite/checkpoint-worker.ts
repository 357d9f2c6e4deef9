// The worker thread of checkpoints.ts. For each message it copies the write-ahead log into the main file, and answers.
import { statSync } from "node:fs";
import process from "node:process";
import { DatabaseSync } from "node:sqlite";
import { COPYING, IDLE, REQUESTED, type WorkerData } from "./checkpoints.ts";

type Port = Pick<MessagePort, "addEventListener" | "postMessage">;
const port = ("Bun" in globalThis ? globalThis : process.getBuiltinModule("node:worker_threads").parentPort) as Port;

/** Holds no connection between copies, so the server's is always the last to close. */
function copy({ path, inode, sync }: WorkerData): void {
  // Opening the path would otherwise make a new file, or apply the log to another database.
  if (statSync(path).ino !== inode) return;
  const db = new DatabaseSync(path);
  try {
    db.exec(`PRAGMA checkpoint_fullfsync = ${sync === "full"}; PRAGMA wal_checkpoint(PASSIVE)`);
  } finally {
    db.close();
  }
}

port.addEventListener("message", ({ data }: MessageEvent<WorkerData>) => {
  const state = new Int32Array(data.shared);
  if (Atomics.compareExchange(state, 0, REQUESTED, COPYING) === REQUESTED) {
    try {
      copy(data);
    } catch {
      // The server meets the same failure at its own checkpoint.
    }
    Atomics.store(state, 0, IDLE);
    Atomics.notify(state, 0);
  }
  port.postMessage(null);
});
