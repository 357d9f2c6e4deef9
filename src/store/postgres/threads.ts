import type { PageQuery } from "../../schema/requests.ts";
import type { Item, Page, Thread } from "../../schema/runs.ts";
import { above, below, SLICE, toPage } from "../pages.ts";
import { escapeText, readItem, readThread, type ThreadRow } from "../rows.ts";
import type { Deletion } from "../store.ts";
import { type Pool, toKey } from "./pool.ts";

type ItemRow = { seq: number; item: string };

const SELECT_ITEMS = "SELECT items.seq, item FROM hookline_runs AS runs JOIN hookline_items AS items ON run = runs.seq";

export async function history(pool: Pool, thread: number): Promise<Item[]> {
  return (await pool.query<ItemRow>(`${SELECT_ITEMS} WHERE thread = $1 ORDER BY runs.seq, items.seq`, thread)).map(
    readItem,
  );
}

export async function listThreads(pool: Pool, tenant: string, query: PageQuery): Promise<Page<Thread>> {
  const rows = await pool.query<ThreadRow>(
    `SELECT latest_run AS seq, id AS thread, created_at AS created, updated_at AS updated FROM hookline_threads
    WHERE tenant = $1 AND parent IS NULL AND latest_run < $2 ORDER BY latest_run DESC LIMIT $3`,
    toKey(tenant),
    below(query),
    query.limit + 1,
  );
  return toPage(rows, query, readThread);
}

export async function listItems(
  pool: Pool,
  tenant: string,
  threadId: string,
  query: PageQuery,
): Promise<Page<Item> | null> {
  const [thread] = await pool.query<{ seq: number }>(
    "SELECT seq FROM hookline_threads WHERE tenant = $1 AND id = $2",
    toKey(tenant),
    escapeText(threadId),
  );
  if (!thread) return null;
  const rows = await pool.query<ItemRow>(
    `${SELECT_ITEMS} WHERE thread = $1 AND NOT hidden AND items.seq > $2 AND runs.seq >= coalesce(
      (SELECT run FROM hookline_items AS at JOIN hookline_runs AS of ON of.seq = run WHERE at.seq = $2 AND thread = $1), 0)
    ORDER BY runs.seq, items.seq LIMIT $3`,
    thread.seq,
    above(query),
    query.limit + 1,
  );
  return toPage(rows, query, readItem);
}

export async function deleteThread(pool: Pool, tenant: string, threadId: string): Promise<Deletion> {
  const [result] = await pool.query<{ found: boolean; blockers: (string | null)[] }>(
    `WITH RECURSIVE family AS (
      SELECT seq, id FROM hookline_threads WHERE tenant = $1 AND id = $2
      UNION SELECT child.seq, child.id FROM family JOIN hookline_threads AS child ON tenant = $1 AND parent = family.id
    ), locked AS MATERIALIZED (
      SELECT seq, latest_run FROM hookline_threads WHERE seq = ANY (array(SELECT seq FROM family)) ORDER BY seq FOR UPDATE
    ), blockers AS (
      SELECT id FROM locked LEFT JOIN hookline_runs AS runs ON runs.seq = latest_run
      WHERE id IS NULL OR status IN ('running', 'paused') ORDER BY locked.seq
    ), deleted AS (
      DELETE FROM hookline_threads WHERE seq = ANY (array(SELECT seq FROM locked)) AND NOT EXISTS (SELECT FROM blockers)
    )
    SELECT EXISTS (SELECT FROM locked) AS found, to_json(array(SELECT id FROM blockers)) AS blockers`,
    toKey(tenant),
    escapeText(threadId),
  );
  if (!result?.found) return { outcome: "missing" };
  const [runId] = result.blockers;
  // A run without an id was created while the statement waited for its lock, too late for it to see.
  if (runId === null) return deleteThread(pool, tenant, threadId);
  return runId === undefined ? { outcome: "deleted" } : { outcome: "busy", runId };
}

export async function prune(pool: Pool, time: number): Promise<void> {
  for (let deleted = SLICE; deleted === SLICE; ) {
    const rows = await pool.query(
      `DELETE FROM hookline_threads WHERE seq = ANY (array(
        SELECT threads.seq FROM hookline_threads AS threads JOIN hookline_runs AS runs ON runs.seq = latest_run
        WHERE updated_at < $1 AND status <> 'running' AND coalesce(ended_at, 0) < $1
        ORDER BY updated_at LIMIT ${SLICE} FOR UPDATE SKIP LOCKED
      )) RETURNING seq`,
      Math.ceil(time),
    );
    deleted = rows.length;
  }
}
