import { SLICE } from "../pages.ts";
import type { ThreadRef } from "../rules.ts";
import type { Deletion, Erasure, RunRecord } from "../store.ts";
import { REMOVE_REASONS } from "./audit.ts";
import { dropErasedCounters } from "./ledger.ts";
import { dropOldMail } from "./notices.ts";
import type { Pool, Value } from "./pool.ts";
import { list, pageOfRuns, type RunRow, readRun, toKey, toList } from "./sql.ts";
import { THE_THREAD, threadIn } from "./threads.ts";

/*
 * A deletion has two steps. Marking clears a thread's id, so that at once nothing finds it. Purging then removes its
 * rows, in statements of bounded cost.
 */

/** If an instance stops in the middle of a deletion, any other takes that up within this time. */
const SWEEP_MS = 60_000;
const MARK_DELETED = "UPDATE hookline_threads SET id = NULL, parent = NULL, owner_name = NULL";

type Threads = { seq: number }[];

/**
 * Marks some threads of the tenant `$1` and their sub-agents' as deleted, or gives the unfinished run that is in the
 * way.
 */
async function markFamilies(pool: Pool, roots: string, ...values: Value[]): Promise<Threads | string> {
  const rows = await pool.query<{ seq: number; run: string | null; unfinished: boolean }>(
    `WITH RECURSIVE family AS (
      (SELECT seq, id FROM ${roots})
      UNION SELECT child.* FROM family,
        LATERAL (SELECT seq, id FROM hookline_threads WHERE tenant_key = $1 AND parent = family.id OFFSET 0) AS child
    ), locked AS MATERIALIZED (
      SELECT seq, last_run FROM hookline_threads WHERE seq = ANY (array(SELECT seq FROM family)) AND id IS NOT NULL
      ORDER BY seq FOR NO KEY UPDATE
    ), found AS MATERIALIZED (
      SELECT seq, id AS run, coalesce(status IN ('running', 'paused'), true) AS unfinished FROM locked
      LEFT JOIN LATERAL (SELECT id, status FROM hookline_runs WHERE seq = last_run OFFSET 0) AS runs ON true
    ), marked AS (
      ${MARK_DELETED} WHERE seq = ANY (array(SELECT seq FROM found)) AND NOT EXISTS (SELECT FROM found WHERE unfinished)
    )
    SELECT * FROM found ORDER BY seq`,
    ...values,
  );
  const blocker = rows.find(({ unfinished }) => unfinished);
  if (!blocker) return rows;
  // A run without an id was created while the statement waited for its lock, too late for it to see.
  return blocker.run ?? markFamilies(pool, roots, ...values);
}

function marked(pool: Pool, where = "true", ...values: Value[]): Promise<Threads> {
  return pool.query(`SELECT seq FROM hookline_threads WHERE id IS NULL AND ${where} LIMIT ${SLICE}`, ...values);
}

export async function deleteThread(pool: Pool, ref: ThreadRef): Promise<Deletion> {
  const threads = await markFamilies(pool, THE_THREAD, ...threadIn(ref));
  if (typeof threads === "string") return { outcome: "busy", runId: threads };
  await purge(pool, threads);
  return { outcome: threads.length > 0 ? "deleted" : "missing" };
}

export async function deleteThreadsOf(pool: Pool, tenant: string, user: string): Promise<Erasure> {
  const keys = [toKey(tenant), toKey(user)];
  const isOwned = "tenant_key = $1 AND owner_key = $2";
  let threads = await marked(pool, isOwned, ...keys);
  if (threads.length === 0) {
    // Newest first, since that is where an unfinished run is likely to be.
    const roots = `hookline_threads WHERE ${isOwned} AND id IS NOT NULL ORDER BY last_run DESC LIMIT ${SLICE}`;
    const found = await markFamilies(pool, roots, ...keys);
    if (typeof found === "string") return { outcome: "busy", runId: found };
    threads = found.slice(0, SLICE);
  }
  if (!(await purgeSlice(pool, threads))) return { outcome: "more" };
  const [left] = await pool.query(
    `SELECT FROM hookline_threads WHERE ${isOwned} AND id IS NULL
    UNION ALL SELECT FROM hookline_threads WHERE ${isOwned} AND id IS NOT NULL LIMIT 1`,
    ...keys,
  );
  return { outcome: left ? "more" : "deleted" };
}

export async function prune(pool: Pool, time: number): Promise<{ more: boolean; paused: RunRecord[] }> {
  const unpurged = await marked(pool);
  const threads =
    unpurged.length > 0
      ? unpurged
      : await pool.query<{ seq: number }>(
          `${MARK_DELETED} WHERE seq = ANY (array(
            SELECT seq FROM hookline_threads WHERE updated_at < $1 AND id IS NOT NULL AND (
              SELECT status NOT IN ('running', 'paused') AND coalesce(ended_at, 0) < $1 FROM hookline_runs WHERE seq = last_run
            ) ORDER BY updated_at LIMIT ${SLICE} FOR NO KEY UPDATE SKIP LOCKED
          )) RETURNING seq`,
          Math.ceil(time),
        );
  const isPurged = threads.length === 0 || (await purgeSlice(pool, threads));
  const paused = await pool.query<RunRow>(
    pageOfRuns(`status = 'paused' AND updated_at < $1 LIMIT ${SLICE}`),
    Math.ceil(time),
  );
  return { more: !isPurged || unpurged.length > 0 || threads.length === SLICE, paused: paused.map(readRun) };
}

/**
 * Finishes the deletions that were cut short, and drops unread mail, and erased users' counters once their day is over.
 * Returns a function that stops it.
 */
export function startSweeper(pool: Pool): () => void {
  let isSweeping = false;
  async function sweep(): Promise<void> {
    if (isSweeping) return;
    isSweeping = true;
    try {
      await dropErasedCounters(pool);
      await dropOldMail(pool);
      for (let threads = await marked(pool); threads.length > 0; threads = await marked(pool))
        await purge(pool, threads);
    } catch {
      // The next sweep goes on from there.
    }
    isSweeping = false;
  }
  void sweep();
  const timer = setInterval(sweep, SWEEP_MS);
  return () => clearInterval(timer);
}

/** Rows in one statement. Postgres keeps a long value as further rows of about `ROW_BYTES` each. */
const ROWS = 5000;
const ROW_BYTES = 2000;

/** One statement's worth of the rows that the runs or threads `$1` have in a table. */
const sliceOf = (table: string, bytes: string, key = "run", returning = key) =>
  `sized AS MATERIALIZED (
    SELECT ctid, sum(weight) OVER (ROWS UNBOUNDED PRECEDING) AS total, weight FROM (
      SELECT ctid, 1 + ${bytes} / ${ROW_BYTES} AS weight FROM ${table} WHERE ${key} = ANY (${list("$1")}) LIMIT ${ROWS}
    ) AS found
  ), deleted AS (
    DELETE FROM ${table} WHERE ctid = ANY (array(SELECT ctid FROM sized WHERE total - weight < ${ROWS}))
    RETURNING ${returning}
  )`;
/** Gives a row if there may be more. */
const IS_FULL = `SELECT FROM sized WHERE total >= ${ROWS} LIMIT 1`;

const PURGE_RUNS = [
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

const PURGE_STATES = `WITH ${sliceOf("hookline_thread_states", "pg_column_size(state)", "thread")} ${IS_FULL}`;

/** Removes some of what up to `SLICE` deleted threads hold. Resolves true when they are gone. */
async function purgeSlice(pool: Pool, threads: Threads): Promise<boolean> {
  const some = toList(threads);
  const runs = await pool.query<{ seq: number }>(
    `SELECT seq FROM hookline_runs WHERE thread = ANY (${list("$1")}) LIMIT ${SLICE + 1}`,
    some,
  );
  for (const step of PURGE_RUNS) if ((await pool.query(step, toList(runs))).length > 0) return false;
  await pool.query(`DELETE FROM hookline_runs WHERE seq = ANY (${list("$1")})`, toList(runs));
  if (runs.length > SLICE) return false;
  for (const step of [PURGE_STATES, REMOVE_REASONS]) if ((await pool.query(step, some)).length > 0) return false;
  await pool.query(`DELETE FROM hookline_threads WHERE seq = ANY (${list("$1")})`, some);
  return true;
}

async function purge(pool: Pool, threads: Threads): Promise<void> {
  for (let start = 0; start < threads.length; ) {
    if (await purgeSlice(pool, threads.slice(start, start + SLICE))) start += SLICE;
  }
}
