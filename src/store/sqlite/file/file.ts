import { existsSync, mkdirSync, readFileSync, realpathSync, renameSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { ConfigError } from "../../../schema/errors.ts";
import { randomSecret, secretFromEnvironment } from "../../common.ts";
import { StoreError } from "../../store.ts";
import { migrate, requireKnown, VERSION } from "../schema.ts";
import { type Session, startSession } from "../session.ts";
import { type Checkpoints, startCheckpoints } from "./checkpoints.ts";
import { connect, type FileConnection, isLocked, type Sync } from "./connection.ts";
import { keepReserve, makeRoomToStart, type Reserve } from "./reserve.ts";

/** "hkln" in ASCII. */
const APPLICATION_ID = 0x686b6c6e;
const PRIVATE = 0o600;

/** A migrated database that no other server can open. */
export interface DatabaseFile extends Pick<Checkpoints, "beforeCommit" | "large" | "offThread" | "emptyLog" | "close"> {
  db: FileConnection;
  session: Session;
  /** False once the file has been deleted or replaced, which SQLite does not notice: it writes on to the old one. */
  isInPlace(): boolean;
  withRoomToDelete: Reserve["withRoomToDelete"];
}

/** Makes the file if there is none, and gives its real path, which is the same through every symlink. */
export function createFile(path: string): string {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  touch(path);
  if (!statSync(path).isFile()) throw new ConfigError(`${path} is not a file`);
  return realpathSync(path);
}

/** Never opens a file that exists: closing it again would drop every lock that this process holds on it. */
function touch(path: string): void {
  if (!existsSync(path)) writeFileSync(path, "", { flag: "a", mode: PRIVATE });
}

export function openFile(path: string, sync: Sync, previous?: Session): DatabaseFile {
  // Even reading needs disk space, because SQLite creates the log's index.
  const released = makeRoomToStart(path);
  inspect(path);
  const lock = takeLock(path);
  let db: FileConnection | undefined;
  try {
    db = connect(path);
    db.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = ${sync}; PRAGMA secure_delete = ON`);
    // On macOS a plain fsync leaves the data in the drive's cache.
    if (sync === "full") db.exec("PRAGMA fullfsync = ON");
    migrate(db, readVersion(db, path), STAMP);
    // The checkpoint puts the application id and version in the main file, so it is recognised without its log.
    db.exec("PRAGMA wal_checkpoint(PASSIVE)");
    const session = startSession({ ...db, snapshot: () => snapshot(path) }, previous);
    return { db, session, ...watchFile(db, path, sync, lock, released) };
  } catch (error) {
    db?.close();
    lock.close();
    throw error;
  }
}

/** Opens a file that had vanished. An empty file is refused, because it may be a copy that has only just begun. */
export function reopenFile(path: string, sync: Sync, previous?: Session): DatabaseFile {
  if (!statSync(path, { throwIfNoEntry: false })?.size) throw vanished();
  return openFile(path, sync, previous);
}

export function vanished(): StoreError {
  return new StoreError("the database file was deleted or replaced");
}

/** The schema version, 0 for an empty database. Throws if the file is another program's, or a later release's. */
function readVersion(db: FileConnection, path: string): number {
  const id = db.value<number>("PRAGMA application_id");
  const version = db.value<number>("PRAGMA user_version") ?? 0;
  const isEmpty = id === 0 && version === 0 && db.value("SELECT count(*) FROM sqlite_schema") === 0;
  if (id !== APPLICATION_ID && !isEmpty) throw new ConfigError(`${path} is not a hookline database`);
  return requireKnown(version, path);
}

export const STAMP: string = `PRAGMA application_id = ${APPLICATION_ID}; PRAGMA user_version = ${VERSION}`;

/** Refuses a foreign or newer file without changing it or leaving anything beside it. */
function inspect(path: string): void {
  // A writable connection would merge a log that it found; a read-only one would leave behind a log that it made.
  const db = connect(path, existsSync(`${path}-wal`) || existsSync(`${path}-journal`));
  try {
    readVersion(db, path);
  } finally {
    db.close();
  }
}

/** The lock is a transaction left open on a second file. It ends with the process, and blocks no outside reader. */
function takeLock(path: string): FileConnection {
  touch(`${path}-lock`);
  const lock = connect(`${path}-lock`);
  try {
    lock.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    return lock;
  } catch (error) {
    lock.close();
    if (!isLocked(error)) throw error;
    throw new ConfigError(`${path} is in use by another hookline server. To run several, use Postgres`);
  }
}

function snapshot(path: string): FileConnection {
  const reader = connect(path, true);
  reader.exec("BEGIN");
  return reader;
}

function watchFile(
  db: FileConnection,
  path: string,
  sync: Sync,
  lock: FileConnection,
  released: number,
): Omit<DatabaseFile, "db" | "session"> {
  const inodes = [path, `${path}-wal`].map((name) => ({ name, inode: statSync(name).ino }));
  const checkpoints = startCheckpoints(db, path, sync);
  const { emptyLog } = checkpoints;
  const reserve = keepReserve(db, path, released, emptyLog);
  return {
    beforeCommit() {
      reserve.restoreIfRoom();
      // The space that the reserve freed is kept for deletions, so the log must not grow into it.
      if (reserve.isLowOnSpace()) emptyLog();
      checkpoints.beforeCommit();
    },
    large: checkpoints.large,
    // Only the server's own connection keeps the file from growing into the reserve.
    offThread: async () => (reserve.isLowOnSpace() ? null : checkpoints.offThread()),
    emptyLog,
    withRoomToDelete: reserve.withRoomToDelete,
    isInPlace: () => inodes.every(({ name, inode }) => statSync(name, { throwIfNoEntry: false })?.ino === inode),
    close() {
      reserve.close();
      try {
        // SQLite leaves the log of a file that has moved, and would later apply it to whatever took the file's place.
        emptyLog();
      } catch {
        // What was committed is safe in the log.
      }
      db.close();
      checkpoints.close();
      lock.close();
    },
  };
}

export function loadSecret(path: string): string {
  const given = secretFromEnvironment();
  if (given) return given;

  const keyPath = `${path}.key`;
  if (!existsSync(keyPath)) {
    writeFileSync(`${keyPath}.new`, `${randomSecret()}\n`, { mode: PRIVATE, flush: true });
    renameSync(`${keyPath}.new`, keyPath);
  }
  const secret = readFileSync(keyPath, "utf8").trim();
  if (!secret) throw new ConfigError(`${keyPath} is empty. Restore it, or delete it to have a new key made`);
  return secret;
}
