// The worker thread of checkpoints.ts. For each message it copies the write-ahead log into the main file, or commits the
// statements that it is given. It answers with null, or with why it failed.
import { statSync } from "node:fs";
import process from "node:process";
import { describeError } from "../../common.ts";
import type { Connection } from "../connection.ts";
import { IDLE, REQUESTED, WORKING, type WorkerData } from "./checkpoints.ts";
import { connect, LOCK_WAIT_MS, type Statement, type Sync } from "./connection.ts";

type Port = Pick<MessagePort, "addEventListener" | "postMessage">;
const port = ("Bun" in globalThis ? globalThis : process.getBuiltinModule("node:worker_threads").parentPort) as Port;

/** Holds no connection between messages, so the server's is always the last to close. */
function work({ path, inode, sync, statements }: WorkerData): void {
  // Opening the path would otherwise make a new file, or apply the log to another database.
  if (statSync(path).ino !== inode) throw new Error("the database file was deleted or replaced");
  const db = connect(path);
  try {
    db.exec(`PRAGMA fullfsync = ${sync === "full"}`);
    if (statements) commit(db, statements, sync);
    else db.exec("PRAGMA wal_checkpoint(PASSIVE)");
  } finally {
    db.close();
  }
}

function commit(db: Connection, statements: Statement[], sync: Sync): void {
  db.exec(`PRAGMA busy_timeout = ${LOCK_WAIT_MS}; PRAGMA synchronous = ${sync}; PRAGMA secure_delete = ON;
    PRAGMA wal_autocheckpoint = 0`);
  db.transaction(() => {
    for (const [sql, values] of statements) db.run(sql, ...values);
  });
}

port.addEventListener("message", ({ data }: MessageEvent<WorkerData>) => {
  const state = new Int32Array(data.shared);
  let failure: string | null = "the work was cancelled";
  if (Atomics.compareExchange(state, 0, REQUESTED, WORKING) === REQUESTED) {
    try {
      work(data);
      failure = null;
    } catch (error) {
      failure = describeError(error);
    }
    Atomics.store(state, 0, IDLE);
    Atomics.notify(state, 0);
  }
  port.postMessage(failure);
});
