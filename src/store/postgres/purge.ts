import { SLICE } from "../pages.ts";
import type { Pool } from "./pool.ts";
import { list, toList } from "./sql.ts";

/* A deleted thread has lost its id, so nothing finds it. This removes its rows, in statements of bounded cost. */

/** Rows in one statement. Postgres keeps a long value as further rows of about `ROW_BYTES` each. */
const ROWS = 5000;
const ROW_BYTES = 2000;

/** One statement's worth of the rows that the runs or threads `$1` have in a table. */
const sliceOf = (table: string, bytes: string, owner = "run", returning = owner) =>
  `weighed AS MATERIALIZED (
    SELECT ctid, sum(weight) OVER (ROWS UNBOUNDED PRECEDING) AS total, weight FROM (
      SELECT ctid, 1 + ${bytes} / ${ROW_BYTES} AS weight FROM ${table} WHERE ${owner} = ANY (${list("$1")}) LIMIT ${ROWS}
    ) AS found
  ), deleted AS (
    DELETE FROM ${table} WHERE ctid = ANY (array(SELECT ctid FROM weighed WHERE total - weight < ${ROWS}))
    RETURNING ${returning}
  )`;
/** Gives a row if there may be more. */
const IS_FULL = `SELECT FROM weighed WHERE total >= ${ROWS} LIMIT 1`;

const STEPS = [
  `WITH ${sliceOf("hookline_frames", "pg_column_size(lines)")} ${IS_FULL}`,
  `WITH ${sliceOf("hookline_items", "pg_column_size(item)")} ${IS_FULL}`,
  `WITH ${sliceOf("hookline_run_blobs", "(SELECT pg_column_size(bytes) FROM hookline_blobs WHERE id = blob)", "run", "blob")},
  locked AS MATERIALIZED (
    SELECT blobs.id, blobs.runs - links AS remaining
    FROM (SELECT blob, count(*) AS links FROM deleted GROUP BY blob ORDER BY blob) AS released,
      LATERAL (SELECT id, runs FROM hookline_blobs WHERE id = blob FOR UPDATE) AS blobs
  ), unused AS (
    DELETE FROM hookline_blobs WHERE id = ANY (array(SELECT id FROM locked WHERE remaining = 0))
  ), shared AS (
    UPDATE hookline_blobs AS blobs SET runs = remaining FROM locked
    WHERE blobs.id = locked.id AND blobs.id = ANY (array(SELECT id FROM locked WHERE remaining > 0))
  ) ${IS_FULL}`,
];

const STATES = `WITH ${sliceOf("hookline_thread_states", "pg_column_size(state)", "thread")} ${IS_FULL}`;

/** Removes some of what up to `SLICE` deleted threads hold. Resolves true when they are gone. */
export async function purgeSlice(pool: Pool, threads: readonly { seq: number }[]): Promise<boolean> {
  const some = toList(threads);
  const runs = await pool.query<{ seq: number }>(
    `SELECT seq FROM hookline_runs WHERE thread = ANY (${list("$1")}) LIMIT ${SLICE + 1}`,
    some,
  );
  for (const step of STEPS) if ((await pool.query(step, toList(runs))).length > 0) return false;
  await pool.query(`DELETE FROM hookline_runs WHERE seq = ANY (${list("$1")})`, toList(runs));
  if (runs.length > SLICE || (await pool.query(STATES, some)).length > 0) return false;
  await pool.query(`DELETE FROM hookline_threads WHERE seq = ANY (${list("$1")})`, some);
  return true;
}

export async function purge(pool: Pool, threads: readonly { seq: number }[]): Promise<void> {
  for (let start = 0; start < threads.length; ) {
    if (await purgeSlice(pool, threads.slice(start, start + SLICE))) start += SLICE;
  }
}
