import type { PageQuery, ThreadQuery } from "../../schema/requests.ts";
import type { Page, Thread } from "../../schema/runs.ts";
import type { Scope } from "../../schema/scope.ts";
import { above, below } from "../pages.ts";
import { escapeText, readItem, readThread, readThreadState, type ThreadRow } from "../rows.ts";
import type { KeptItem, StoredThreadState } from "../store.ts";
import { beforeDeadline, type Lease, writeInTime } from "./lease.ts";
import type { Pool, Value } from "./pool.ts";
import { confinedTo, parameters, runsOfThread, toBoundedPage, toKey, untilPageFull } from "./sql.ts";

const COLUMNS = "last_run AS seq, id AS thread, owner_name AS owner, created_at AS created, updated_at AS updated";
const TITLE = "(SELECT title FROM hookline_titles WHERE thread = threads.seq) AS title";

/** One thread, if it is in a scope. It takes the three values of `threadIn`. */
export const THE_THREAD =
  "hookline_threads AS threads WHERE tenant_key = $1 AND id = $2 AND ($3::text IS NULL OR owner_key = $3)";

export function threadIn(scope: Scope, threadId: string): Value[] {
  return [toKey(scope.tenant), escapeText(threadId), confinedTo(scope)];
}

export async function findThread(pool: Pool, scope: Scope, threadId: string): Promise<Thread | null> {
  const [row] = await pool.query<ThreadRow>(
    `SELECT ${COLUMNS}, ${TITLE} FROM ${THE_THREAD}`,
    ...threadIn(scope, threadId),
  );
  return row ? readThread(row) : null;
}

export async function renameThread(pool: Pool, scope: Scope, threadId: string, title: string): Promise<Thread | null> {
  const [row] = await pool.query<ThreadRow>(
    `WITH thread AS (SELECT * FROM ${THE_THREAD} FOR NO KEY UPDATE), renamed AS (
      INSERT INTO hookline_titles SELECT seq, NULL, $4 FROM thread ON CONFLICT (thread) DO UPDATE SET run = NULL, title = $4
    )
    SELECT ${COLUMNS}, $4 AS title FROM thread`,
    ...threadIn(scope, threadId),
    escapeText(title),
  );
  return row ? readThread(row) : null;
}

export async function listThreads(pool: Pool, scope: Scope, query: ThreadQuery): Promise<Page<Thread>> {
  const { values, bind } = parameters();
  const filters = [`tenant_key = ${bind(toKey(scope.tenant))}`, `last_run < ${bind(below(query))}`];
  for (const key of [confinedTo(scope), query.user === undefined ? null : toKey(query.user)]) {
    if (key !== null) filters.push(`owner_key = ${bind(key)}`);
  }
  const rows = await pool.query<ThreadRow & { room: string | null }>(
    `SELECT *, left(${untilPageFull("concat(thread, owner, title)", "seq DESC")}, 0) AS room FROM (
      SELECT ${COLUMNS}, ${TITLE} FROM hookline_threads AS threads
      WHERE ${filters.join(" AND ")} AND parent IS NULL AND id IS NOT NULL
      ORDER BY last_run DESC LIMIT ${bind(query.limit + 1)}
    ) AS page ORDER BY seq DESC`,
    ...values,
  );
  return toBoundedPage(rows, "room", query, readThread);
}

export async function listItems(
  pool: Pool,
  scope: Scope,
  threadId: string,
  query: PageQuery,
): Promise<Page<KeptItem> | null> {
  const [thread] = await pool.query<{ seq: number; last_run: number }>(
    `SELECT seq, last_run FROM ${THE_THREAD}`,
    ...threadIn(scope, threadId),
  );
  if (!thread) return null;
  const cursorRun =
    "coalesce((SELECT run FROM hookline_items WHERE seq = $3 AND (SELECT thread = $1 FROM hookline_runs WHERE seq = run)), 0)";
  const rows = await pool.query<{ seq: number; item: string }>(
    `SELECT seq, ${untilPageFull("item", "seq")} AS item FROM (
      SELECT items.* FROM (
        SELECT seq FROM hookline_runs WHERE ${runsOfThread("$1", `${cursorRun} - 1`, "$2")} AND replaced_by_id IS NULL
        ORDER BY thread, seq
      ) AS runs, LATERAL (
        SELECT seq, item FROM hookline_items WHERE run >= runs.seq AND run <= runs.seq AND seq > $3 AND NOT hidden
        ORDER BY run, seq LIMIT $4
      ) AS items LIMIT $4
    ) AS page ORDER BY seq`,
    thread.seq,
    thread.last_run + 1,
    above(query),
    query.limit + 1,
  );
  return toBoundedPage(rows, "item", query, readItem);
}

export async function readStates(pool: Pool, scope: Scope, threadId: string): Promise<StoredThreadState[]> {
  const text = `SELECT hook, state FROM hookline_thread_states WHERE thread = (SELECT seq FROM ${THE_THREAD})`;
  return (await pool.query<StoredThreadState>(text, ...threadIn(scope, threadId))).map(readThreadState);
}

/**
 * It locks the thread and then the run, in the order that `create` does. So a new run, a claim or a deletion either
 * waits and then sees these states, or came first and makes this statement write nothing.
 */
const SAVE_STATES = `
  WITH thread AS MATERIALIZED (
    SELECT seq, last_run FROM hookline_threads
    WHERE seq = (SELECT thread FROM hookline_runs WHERE id = $1)
      AND (last_run, id IS NULL) IS NOT DISTINCT FROM ((SELECT seq FROM hookline_runs WHERE id = $1), false)
    FOR SHARE
  ), run AS MATERIALIZED (
    SELECT thread FROM hookline_runs WHERE seq = (SELECT last_run FROM thread) AND epoch = $2 FOR SHARE
  ), clock AS MATERIALIZED (
    SELECT ${beforeDeadline("$4")} AS ok, count(*) > 0 AS found FROM run
  ), saved AS (
    INSERT INTO hookline_thread_states
    SELECT thread, given.* FROM run, clock, json_to_recordset($3::text::json) AS given (hook_key text, hook text, state text)
    WHERE ok ORDER BY hook_key
    ON CONFLICT (thread, hook_key) DO UPDATE SET state = excluded.state
  )
  SELECT ok, found FROM clock`;

export async function saveStates(
  pool: Pool,
  lease: Lease,
  runId: string,
  epoch: number,
  states: readonly StoredThreadState[],
): Promise<boolean> {
  // One statement cannot change a row twice, so of two states for a hook only the last is sent.
  const rows = new Map(
    states.map(({ hook, state }) => [hook, { hook_key: toKey(hook), hook: escapeText(hook), state }]),
  );
  const json = JSON.stringify([...rows.values()]);
  const result = await writeInTime(lease, json.length, (deadline) =>
    pool.queryLarge<{ ok: boolean; found: boolean }>(json.length, SAVE_STATES, toKey(runId), epoch, json, deadline),
  );
  return result.found;
}
