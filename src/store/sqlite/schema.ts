import { ConfigError } from "../../schema/errors.ts";
import { backfill, backfillMasks } from "./backfill.ts";
import type { Connection } from "./connection.ts";

/** "hkln" in ASCII. */
const APPLICATION_ID = 0x686b6c6e;

const COUNTS = `runs INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    estimated_tokens INTEGER NOT NULL`;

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

  `ALTER TABLE runs ADD COLUMN owner TEXT;
  ALTER TABLE runs ADD COLUMN user TEXT;
  ALTER TABLE runs ADD COLUMN replaced_by TEXT;
  ALTER TABLE runs ADD COLUMN title TEXT;
  ALTER TABLE runs ADD COLUMN title_run INTEGER;
  CREATE INDEX runs_by_owner ON runs (status, tenant, owner, agent) WHERE owner IS NOT NULL;
  CREATE INDEX runs_by_guest ON runs (status, tenant, user, agent) WHERE user IS NOT owner;
  CREATE INDEX latest_by_owner ON runs (tenant, owner, parent_thread) WHERE latest AND owner IS NOT NULL;

  CREATE TABLE sealed_states (run INTEGER PRIMARY KEY, state TEXT NOT NULL) STRICT;
  CREATE TABLE reviews (
    run INTEGER NOT NULL, status TEXT NOT NULL, tenant TEXT NOT NULL, approver TEXT, agent TEXT NOT NULL
  ) STRICT;
  CREATE INDEX reviews_by_run ON reviews (run);
  CREATE INDEX reviews_by_approver ON reviews (status, tenant, approver, agent, run);

  CREATE TABLE summaries (
    run INTEGER PRIMARY KEY, tenant TEXT NOT NULL, thread TEXT NOT NULL, first_run INTEGER NOT NULL, summary TEXT NOT NULL
  ) STRICT;
  CREATE INDEX summaries_by_thread ON summaries (tenant, thread);

  CREATE TABLE blobs (
    id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, owner TEXT, digest TEXT NOT NULL, bytes BLOB NOT NULL
  ) STRICT;
  CREATE INDEX blobs_by_digest ON blobs (tenant, owner, digest);
  CREATE TABLE run_blobs (
    run INTEGER NOT NULL, digest TEXT NOT NULL, blob INTEGER NOT NULL, PRIMARY KEY (run, digest)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX run_blobs_by_blob ON run_blobs (blob);

  CREATE TABLE usage (
    tenant TEXT NOT NULL, day TEXT NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
    ${COUNTS},
    PRIMARY KEY (tenant, day, agent, model)
  ) STRICT, WITHOUT ROWID;
  CREATE TABLE user_usage (
    tenant TEXT NOT NULL, user TEXT NOT NULL, day TEXT NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
    ${COUNTS},
    PRIMARY KEY (tenant, user, day, agent, model)
  ) STRICT, WITHOUT ROWID;
  CREATE TABLE erased_usage (
    day TEXT NOT NULL, name TEXT NOT NULL, tokens INTEGER NOT NULL, PRIMARY KEY (day, name)
  ) STRICT, WITHOUT ROWID;`,

  `CREATE TABLE thread_states (
    tenant TEXT NOT NULL, thread TEXT NOT NULL, hook TEXT NOT NULL, state TEXT NOT NULL
  ) STRICT;
  CREATE UNIQUE INDEX states_by_thread ON thread_states (tenant, thread, hook);`,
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

/** All of it is one transaction, so a process that is killed midway leaves the file as it was. */
export function migrate(db: Connection, path: string): void {
  const version = readVersion(db, path);
  if (version === MIGRATIONS.length) return;
  db.transaction(() => {
    for (const migration of MIGRATIONS.slice(version)) db.exec(migration);
    if (version === 1) backfill(db);
    if (version === 2) backfillMasks(db);
    db.exec(`PRAGMA application_id = ${APPLICATION_ID}`);
    stampVersion(db);
  });
}

export function stampVersion(db: Connection): void {
  db.exec(`PRAGMA user_version = ${MIGRATIONS.length}`);
}
