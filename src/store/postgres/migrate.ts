import postgres from "postgres";
import { ConfigError } from "../../schema/errors.ts";
import { backfill, backfillMasks } from "./backfill.ts";
import { connect } from "./connection.ts";
import { FORMAT_1, FORMAT_2, FORMAT_3 } from "./schema.ts";

/** "hkln" in ASCII. */
const MIGRATION_LOCK = 0x686b6c6e;
const DEADLOCK = "40P01";

/** `found` is the format that the database had before any of them. */
const MIGRATIONS: ((tx: postgres.TransactionSql, found: number) => Promise<unknown>)[] = [
  (tx) => tx.unsafe(FORMAT_1),
  (tx) => tx.unsafe(FORMAT_2).then(() => backfill(tx)),
  (tx, found) => tx.unsafe(FORMAT_3).then(() => (found === 2 ? backfillMasks(tx) : undefined)),
];

/** All in one transaction. Instances that start together take turns, and all but the first find nothing to do. */
export async function migrate(url: string): Promise<void> {
  const sql = connect(url);
  try {
    await sql.begin("ISOLATION LEVEL READ COMMITTED", applyMigrations);
  } catch (error) {
    // An instance of the older release may have been taking the same locks in the other order.
    if (!(error instanceof postgres.PostgresError && error.code === DEADLOCK)) throw error;
    await migrate(url);
  } finally {
    await sql.end({ timeout: 0 });
  }
}

async function applyMigrations(tx: postgres.TransactionSql): Promise<void> {
  await tx.unsafe(
    `SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '30s';
    SELECT pg_advisory_xact_lock(${MIGRATION_LOCK})`,
  );
  const [found] = await tx`SELECT to_regclass('hookline_migrations') IS NOT NULL AS exists`;
  if (!found?.exists) await tx`CREATE TABLE hookline_migrations (version integer PRIMARY KEY)`;
  const [applied] = await tx`SELECT max(version) AS version FROM hookline_migrations`;
  const version: number = applied?.version ?? 0;
  if (version > MIGRATIONS.length) {
    throw new ConfigError(
      `the database was written by a newer hookline (schema version ${version}; this one reads up to ${MIGRATIONS.length})`,
    );
  }
  for (const [index, migration] of MIGRATIONS.slice(version).entries()) {
    await migration(tx, version);
    await tx`INSERT INTO hookline_migrations VALUES (${version + index + 1})`;
  }
}
