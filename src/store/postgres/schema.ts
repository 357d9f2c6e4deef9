import { ConfigError } from "../../schema/errors.ts";
import type { Sql } from "./pool.ts";

/** "hkln" in ASCII. */
const MIGRATION_LOCK = 0x686b6c6e;

/** Add to the end, and never edit one that was released. docs/stores.md describes the columns. */
const MIGRATIONS = [
  `CREATE TABLE hookline_instances (id text PRIMARY KEY, renewed_at timestamptz NOT NULL, lease interval NOT NULL);

  CREATE SEQUENCE hookline_run_seq;
  CREATE TABLE hookline_threads (
    seq bigint PRIMARY KEY,
    tenant text NOT NULL,
    id text NOT NULL,
    parent text,
    latest_run bigint NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    UNIQUE (tenant, id)
  );
  CREATE INDEX ON hookline_threads (tenant, latest_run) WHERE parent IS NULL;
  CREATE INDEX ON hookline_threads (tenant, parent) WHERE parent IS NOT NULL;
  CREATE INDEX ON hookline_threads (updated_at);

  CREATE TABLE hookline_runs (
    seq bigint PRIMARY KEY,
    id text NOT NULL UNIQUE,
    thread bigint NOT NULL REFERENCES hookline_threads ON DELETE CASCADE,
    tenant text NOT NULL,
    agent text NOT NULL,
    status text NOT NULL,
    idempotency_key text,
    epoch integer NOT NULL,
    writer text NOT NULL,
    cancel_requested boolean NOT NULL DEFAULT false,
    ended_at bigint,
    expires_at bigint,
    record text NOT NULL
  );
  CREATE UNIQUE INDEX ON hookline_runs (thread) WHERE status IN ('running', 'paused');
  CREATE UNIQUE INDEX ON hookline_runs (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL;
  CREATE INDEX ON hookline_runs (thread, seq);
  CREATE INDEX ON hookline_runs (tenant, status, seq);
  CREATE INDEX ON hookline_runs (tenant, agent, status, seq);
  CREATE INDEX ON hookline_runs (writer, cancel_requested) WHERE status = 'running';
  CREATE INDEX ON hookline_runs (expires_at) WHERE expires_at IS NOT NULL;

  CREATE TABLE hookline_items (
    run bigint REFERENCES hookline_runs ON DELETE CASCADE,
    seq bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    hidden boolean NOT NULL,
    item text NOT NULL,
    PRIMARY KEY (run, seq)
  );
  CREATE TABLE hookline_frames (
    run bigint REFERENCES hookline_runs ON DELETE CASCADE,
    first integer,
    last integer NOT NULL,
    lines text NOT NULL,
    PRIMARY KEY (run, first)
  );`,
];

/** Instances that start together take turns, and all but the first find nothing to do. */
export async function migrate(sql: Sql): Promise<void> {
  await sql.begin(async (tx) => {
    await tx.unsafe(`SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(${MIGRATION_LOCK})`);
    const [found] = await tx`SELECT to_regclass('hookline_migrations') IS NOT NULL AS exists`;
    if (!found?.exists) await tx`CREATE TABLE hookline_migrations (version integer PRIMARY KEY)`;
    const [applied] = await tx`SELECT max(version) AS version FROM hookline_migrations`;
    let version: number = applied?.version ?? 0;
    if (version > MIGRATIONS.length) {
      throw new ConfigError(
        `the database was written by a newer hookline (schema version ${version}; this one reads up to ${MIGRATIONS.length})`,
      );
    }
    for (const migration of MIGRATIONS.slice(version)) {
      await tx.unsafe(`${migration} INSERT INTO hookline_migrations VALUES (${++version})`);
    }
  });
}
