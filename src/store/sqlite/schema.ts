import { ConfigError } from "../../schema/errors.ts";
import type { Connection } from "./connection.ts";

/** "hkln" in ASCII. */
const APPLICATION_ID = 0x686b6c6e;

/**
 * A file's `user_version` is how many of these it has had. Add to the end, and never edit one that was released.
 * Each index is another page to write for every run, so there are few. docs/stores.md describes the columns.
 */
const MIGRATIONS = [
  `CREATE TABLE runs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    thread TEXT NOT NULL,
    parent_thread TEXT,
    latest INTEGER NOT NULL,
    agent TEXT NOT NULL,
    status TEXT NOT NULL,
    idempotency_key TEXT,
    created_at INTEGER NOT NULL,
    ended_at INTEGER,
    expires_at INTEGER,
    record TEXT NOT NULL
  ) STRICT;
  CREATE INDEX runs_by_thread ON runs (tenant, thread);
  CREATE INDEX runs_by_status ON runs (status, tenant, agent);
  CREATE INDEX latest_runs ON runs (tenant, parent_thread) WHERE latest;
  CREATE UNIQUE INDEX runs_by_key ON runs (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL;
  CREATE INDEX runs_by_expiry ON runs (expires_at) WHERE expires_at IS NOT NULL;

  CREATE TABLE items (seq INTEGER PRIMARY KEY, run INTEGER NOT NULL, hidden INTEGER NOT NULL, item TEXT NOT NULL) STRICT;
  CREATE INDEX items_by_run ON items (run);

  CREATE TABLE frames (position INTEGER PRIMARY KEY, lines TEXT NOT NULL) STRICT;
  CREATE TABLE journal (seq INTEGER PRIMARY KEY, entries TEXT NOT NULL) STRICT;`,
];

/** The schema version, 0 for an empty database. Throws if the file is another program's, or a later release's. */
export function readVersion(db: Connection, path: string): number {
  const id = db.value<number>("PRAGMA application_id");
  const version = db.value<number>("PRAGMA user_version") ?? 0;
  const isEmpty = id === 0 && version === 0 && db.value("SELECT count(*) FROM sqlite_schema") === 0;
  if (id !== APPLICATION_ID && !isEmpty) throw new ConfigError(`${path} is not a hookline database`);
  if (version > MIGRATIONS.length) {
    throw new ConfigError(
      `${path} was written by a newer hookline (schema version ${version}; this one reads up to ${MIGRATIONS.length})`,
    );
  }
  return version;
}

export function migrate(db: Connection, path: string): void {
  const pending = MIGRATIONS.slice(readVersion(db, path));
  if (pending.length === 0) return;
  db.transaction(() => {
    for (const migration of pending) db.exec(migration);
    db.exec(`PRAGMA application_id = ${APPLICATION_ID}; PRAGMA user_version = ${MIGRATIONS.length}`);
  });
}
