import type { PageQuery, ThreadQuery } from "../../schema/requests.ts";
import type { Page, Thread } from "../../schema/runs.ts";
import { noHistory } from "../common.ts";
import { above, allPages, below, HISTORY_PAGE, toPage } from "../pages.ts";
import { escapeText, readItem, readJson, readRecord, readThread, readThreadState, type ThreadRow } from "../rows.ts";
import type { ThreadRef } from "../rules.ts";
import type { History, KeptItem, StoredThreadState } from "../store.ts";
import { beforeDeadline, type Lease, writeInTime } from "./lease.ts";
import type { Pool, Value } from "./pool.ts";
import { parameters, runsOfThread, toKey, untilPageFull } from "./sql.ts";

const COLUMNS = "last_run AS seq, id AS thread, owner_name AS owner, created_at AS created, updated_at AS updated";
const TITLE = "(SELECT title FROM hookline_titles WHERE thread = threads.seq) AS title";

/** The thread that a `ThreadRef` names. It takes the three values of `threadIn`. */
export const THE_THREAD =
  "hookline_threads AS threads WHERE tenant_key = $1 AND id = $2 AND ($3::text IS NULL OR owner_key = $3)";

export function threadIn({ tenant, id, owner }: ThreadRef): Value[] {
  return [toKey(tenant), escapeText(id), owner === undefined ? null : toKey(owner)];
}

export async function findThread(pool: Pool, ref: ThreadRef): Promise<Thread | null> {
  const [row] = await pool.query<ThreadRow>(`SELECT ${COLUMNS}, ${TITLE} FROM ${THE_THREAD}`, ...threadIn(ref));
  return row ? readThread(row) : null;
}

export async function renameThread(pool: Pool, ref: ThreadRef, title: string): Promise<Thread | null> {
  const [row] = await pool.query<ThreadRow>(
    `WITH thread AS (SELECT * FROM ${THE_THREAD} FOR NO KEY UPDATE), renamed AS (
      INSERT INTO hookline_titles SELECT seq, NULL, $4 FROM thread ON CONFLICT (thread) DO UPDATE SET run = NULL, title = $4
    )
    SELECT ${COLUMNS}, $4 AS title FROM thread`,
    ...threadIn(ref),
    escapeText(title),
  );
  return row ? readThread(row) : null;
}

export async function listThreads(pool: Pool, tenant: string, query: ThreadQuery): Promise<Page<Thread>> {
  const { values, bind } = parameters();
  const filters = [`tenant_key = ${bind(toKey(tenant))}`, `last_run < ${bind(below(query))}`];
  if (query.user !== undefined) filters.push(`owner_key = ${bind(toKey(query.user))}`);
  const rows = await pool.query<ThreadRow>(
    `SELECT ${COLUMNS}, ${TITLE} FROM hookline_threads AS threads
    WHERE ${filters.join(" AND ")} AND parent IS NULL AND id IS NOT NULL
    ORDER BY last_run DESC LIMIT ${bind(query.limit + 1)}`,
    ...values,
  );
  return toPage(rows, query, readThread);
}

export async function listItems(pool: Pool, ref: ThreadRef, query: PageQuery): Promise<Page<KeptItem> | null> {
  const [thread] = await pool.query<{ seq: number; last_run: number }>(
    `SELECT seq, last_run FROM ${THE_THREAD}`,
    ...threadIn(ref),
  );
  return thread ? pageOfItems(pool, SHOWN_ITEMS, thread.seq, thread.last_run + 1, query) : null;
}

/** Up to `$3` items of a thread after the item `item`, from its current runs between `run` and `before`. */
const itemsAfter = (thread: string, before: string, run: string, item: string, where = "true") =>
  `SELECT seq, ${untilPageFull("item", "seq")} FROM (
    SELECT items.* FROM (
      SELECT seq FROM hookline_runs WHERE ${runsOfThread(thread, `${run} - 1`, before)} AND replaced_by_id IS NULL
      ORDER BY thread, seq
    ) AS runs, LATERAL (
      SELECT seq, item FROM hookline_items WHERE run >= runs.seq AND run <= runs.seq AND seq > ${item} AND ${where}
      ORDER BY run, seq LIMIT $3
    ) AS items LIMIT $3
  ) AS page ORDER BY seq`;

const CURSOR_RUN =
  "coalesce((SELECT run FROM hookline_items WHERE seq = $4 AND (SELECT thread = $1 FROM hookline_runs WHERE seq = run)), 0)";
const SHOWN_ITEMS = itemsAfter("$1", "$2", CURSOR_RUN, "$4", "NOT hidden");
const MORE_HISTORY = itemsAfter("$1", "$2", CURSOR_RUN, "$4");

async function pageOfItems(pool: Pool, text: string, thread: number, before: number, query: PageQuery) {
  const rows = await pool.query<{ seq: number; item: string }>(text, thread, before, query.limit + 1, above(query));
  return toPage(rows, query, readItem);
}

const [THREAD, NEXT] = ["(SELECT thread FROM next)", "(SELECT seq FROM next)"];
const HISTORY = `
  WITH next AS MATERIALIZED (SELECT thread, seq FROM hookline_runs WHERE id = $1), summary AS (
    SELECT since, summary FROM hookline_summaries
    WHERE thread >= ${THREAD} AND thread <= ${THREAD} AND run < ${NEXT} AND $2::integer = 1
    ORDER BY thread DESC, run DESC LIMIT 1
  )
  SELECT 'summary' AS kind, NULL AS hook, 0 AS seq, 0 AS size, summary AS item FROM summary
  UNION ALL SELECT 'thread', NULL, thread, 0, NULL FROM next
  UNION ALL SELECT 'next', NULL, seq, 0, NULL FROM next
  UNION ALL SELECT 'state', hook, 0, 0, state FROM hookline_thread_states WHERE thread = ${THREAD}
  UNION ALL (
    SELECT 'record', NULL, 0, 0, record FROM hookline_runs AS runs
    WHERE ${runsOfThread(THREAD, "0", NEXT)} AND replaced_by_id IS NULL
      AND (SELECT true FROM hookline_items WHERE run >= runs.seq AND run <= runs.seq ORDER BY run, seq LIMIT 1)
    ORDER BY thread DESC, seq DESC LIMIT 1
  )
  UNION ALL SELECT 'item', NULL, *
  FROM (${itemsAfter(THREAD, NEXT, "coalesce((SELECT since FROM summary), 0)", "0")}) AS items
  ORDER BY seq`;

/** One statement reads all of it, but for any further pages of items. */
export async function historyBefore(pool: Pool, runId: string, summarised: boolean): Promise<History> {
  type Kind = "thread" | "next" | "summary" | "state" | "record" | "item";
  type Row = { kind: Kind; hook: string; seq: number; item: string };
  const rows = await pool.query<Row>(HISTORY, toKey(runId), Number(summarised), HISTORY_PAGE.limit + 1);
  const {
    thread: [thread] = [],
    next: [next] = [],
    summary: [summary] = [],
    record: [newest] = [],
    state = [],
    item = [],
  } = Object.groupBy(rows, ({ kind }) => kind);
  if (!thread || !next) return noHistory();
  const more = (query: PageQuery) => pageOfItems(pool, MORE_HISTORY, thread.seq, next.seq, query);
  return {
    summary: summary ? readJson(summary.item) : null,
    items: await allPages(toPage(item, HISTORY_PAGE, readItem), more),
    carry: newest ? readRecord({ record: newest.item }).carry : {},
    states: state.map(({ hook, item }) => readThreadState({ hook, state: item })),
  };
}

export async function readStates(pool: Pool, ref: ThreadRef): Promise<StoredThreadState[]> {
  const text = `SELECT hook, state FROM hookline_thread_states WHERE thread = (SELECT seq FROM ${THE_THREAD})`;
  return (await pool.query<StoredThreadState>(text, ...threadIn(ref))).map(readThreadState);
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
