import type { PageQuery, ThreadQuery } from "../../schema/requests.ts";
import type { Page, Thread } from "../../schema/runs.ts";
import { hasEnded, type RunStatus } from "../../schema/terms.ts";
import { above, below, HISTORY_PAGE, SLICE, toPage } from "../pages.ts";
import { HUGE, type ItemRow, ROW_SIZE } from "../parts.ts";
import {
  escapeOrNull,
  escapeText,
  type RecordRow,
  readItem,
  readJson,
  readRecord,
  readThread,
  readThreadState,
  type ThreadRow,
  unescapeText,
} from "../rows.ts";
import type { ThreadRef } from "../rules.ts";
import type { History, KeptItem, StoredThreadState, Summary } from "../store.ts";
import type { Connection } from "./connection.ts";

/** What each run of a thread takes over from the one before. The text here is escaped. */
export interface ThreadColumns {
  parentThread: string | null;
  owner: string | null;
  title: string | null;
  /** The `seq` of the run that gave the title, or null if the thread was renamed. */
  titleRun: number | null;
}

/** A thread has no row of its own: its latest run stands for it. */
export interface LatestRun extends ThreadColumns {
  seq: number;
  id: string;
  tenant: string;
  thread: string;
  status: RunStatus;
}

/** What tells one thread from another, escaped. */
export type ThreadKey = Pick<LatestRun, "tenant" | "thread">;

const SELECT_LATEST = `SELECT seq, id, tenant, thread, parent_thread AS parentThread, status, owner, title,
  title_run AS titleRun FROM runs`;

const SELECT_THREAD = `SELECT seq, thread, title, owner, created_at AS updated,
  (SELECT created_at FROM runs WHERE tenant = last.tenant AND thread = last.thread ORDER BY seq LIMIT 1) AS created
  FROM runs AS last`;

export function findThread(db: Connection, { tenant, id, owner }: ThreadRef): LatestRun | undefined {
  const sql = `${SELECT_LATEST} WHERE tenant = ? AND thread = ? ORDER BY seq DESC LIMIT 1`;
  const thread = db.get<LatestRun>(sql, escapeText(tenant), escapeText(id));
  return owner === undefined || thread?.owner === escapeText(owner) ? thread : undefined;
}

export function unfinishedRun({ id, status }: LatestRun): string | undefined {
  return hasEnded(status) ? undefined : unescapeText(id);
}

/** Some of the threads that a user owns. */
export function threadsOf(db: Connection, tenant: string, owner: string, limit: number): LatestRun[] {
  const sql = `${SELECT_LATEST} INDEXED BY latest_by_owner WHERE latest AND tenant = ? AND owner = ? LIMIT ?`;
  return db.all(sql, escapeText(tenant), escapeText(owner), limit);
}

/** A slice of the threads of a thread's sub-agents, any with an unfinished run first. */
export function subThreads(db: Connection, { tenant, thread }: ThreadKey): LatestRun[] {
  const sql = `${SELECT_LATEST} INDEXED BY latest_runs WHERE latest AND tenant = ? AND parent_thread = ?
    ORDER BY status IN ('running', 'paused') DESC LIMIT ${SLICE}`;
  return db.all(sql, tenant, thread);
}

export function describeThread(db: Connection, { seq }: LatestRun): Thread {
  return readThread(db.get(`${SELECT_THREAD} WHERE seq = ?`, seq) as ThreadRow);
}

export function listThreads(db: Connection, tenant: string, query: ThreadQuery): Page<Thread> {
  const source = query.user === undefined ? "latest_runs WHERE ?1 IS NULL" : "latest_by_owner WHERE owner = ?1";
  const rows = db.all<ThreadRow>(
    `${SELECT_THREAD} INDEXED BY ${source} AND latest AND tenant = ?2 AND parent_thread IS NULL AND seq < ?3
    ORDER BY seq DESC LIMIT ?4`,
    escapeOrNull(query.user),
    escapeText(tenant),
    below(query),
    query.limit + 1,
  );
  return toPage(rows, query, readThread);
}

export function rename(db: Connection, thread: LatestRun, title: string): Thread {
  db.run("UPDATE runs SET title = ?, title_run = NULL WHERE seq = ?", escapeText(title), thread.seq);
  return describeThread(db, thread);
}

export function readStates(db: Connection, { tenant, thread }: ThreadKey): StoredThreadState[] {
  const sql = "SELECT hook, state FROM thread_states WHERE tenant = ? AND thread = ?";
  return db.all<StoredThreadState>(sql, tenant, thread).map(readThreadState);
}

export function saveState(db: Connection, { tenant, thread }: ThreadKey, { hook, state }: StoredThreadState): void {
  const sql = "INSERT INTO thread_states VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET state = excluded.state";
  db.run(sql, tenant, thread, escapeText(hook), state);
}

export function removeStates(db: Connection, { tenant, thread }: ThreadKey): void {
  db.run("DELETE FROM thread_states WHERE tenant = ? AND thread = ?", tenant, thread);
}

const IS_CURRENT = "tenant = ?1 AND thread = ?2 AND replaced_by IS NULL";

/** A long item's JSON is null here, and is read only if the page has room for it. */
interface ItemHead {
  seq: number;
  size: number;
  item: string | null;
}

const ITEM_HEAD = "items.seq, octet_length(item) AS size, CASE WHEN octet_length(item) < 2048 THEN item END AS item";

export function insertItem(db: Connection, run: number, { json, hidden }: ItemRow): void {
  db.run("INSERT INTO items (run, hidden, item) VALUES (?, ?, ?)", run, Number(hidden), json);
}

export function saveSummary(db: Connection, run: number, summary: Summary): void {
  db.run(
    `INSERT INTO summaries
    SELECT seq, tenant, thread, ifnull((SELECT seq FROM runs WHERE id = ?), 0), ? FROM runs WHERE seq = ?
    ON CONFLICT DO UPDATE SET first_run = excluded.first_run, summary = excluded.summary`,
    escapeText(summary.runId),
    JSON.stringify(summary),
    run,
  );
}

/** The runs that the run `?1` rewinds past, from the one whose id is `?2`. */
const REWOUND = `(tenant, thread) = (SELECT tenant, thread FROM runs WHERE seq = ?1) AND replaced_by IS NULL
  AND seq >= (SELECT seq FROM runs WHERE id = ?2) AND seq < ?1`;

/** About how many bytes `rewind` would write, since marking a run rewrites its row. It stops counting at `HUGE`. */
export function sizeOfRewind(db: Connection, run: number, firstId: string): number {
  const sql = `SELECT total(size) FROM (
    SELECT ${ROW_SIZE} + octet_length(record) AS size FROM runs WHERE ${REWOUND} LIMIT ${HUGE / ROW_SIZE}
  )`;
  return db.value(sql, run, escapeText(firstId)) ?? 0;
}

export function rewind(db: Connection, run: number, firstId: string): void {
  const rewound = `(SELECT seq FROM runs WHERE ${REWOUND})`;
  for (const sql of [
    `DELETE FROM summaries WHERE run IN ${rewound}`,
    `UPDATE runs SET title = NULL, title_run = NULL WHERE seq = ?1 AND title_run IN ${rewound}`,
    `UPDATE runs SET replaced_by = (SELECT id FROM runs WHERE seq = ?1) WHERE ${REWOUND}`,
  ])
    db.run(sql, run, escapeText(firstId));
}

/** A thread, as far as the run `seq`. */
type ThreadUpTo = ThreadKey & { seq: number };

/** The thread of a run, as far as the run before it. */
export function threadBefore(db: Connection, runId: string): ThreadUpTo | undefined {
  return db.get("SELECT tenant, thread, seq - 1 AS seq FROM runs WHERE id = ?", escapeText(runId));
}

/** What a run and those before it left, with the first page of their items. */
export function history(
  db: Connection,
  upTo: ThreadUpTo,
  summarised: boolean,
): Omit<History, "items"> & { page: Page<KeptItem> } {
  const { tenant, thread, seq: last } = upTo;
  const summaries = `SELECT first_run AS first, summary FROM summaries WHERE tenant = ? AND thread = ? AND run <= ?
    ORDER BY run DESC LIMIT 1`;
  const found = summarised ? db.get<{ first: number; summary: string }>(summaries, tenant, thread, last) : undefined;
  const newest = db.get<RecordRow>(
    `SELECT record FROM runs WHERE ${IS_CURRENT} AND seq <= ?3 AND EXISTS (SELECT 1 FROM items WHERE run = runs.seq)
    ORDER BY seq DESC LIMIT 1`,
    tenant,
    thread,
    last,
  );
  return {
    summary: found ? readJson(found.summary) : null,
    page: listItems(db, upTo, HISTORY_PAGE, true, found?.first),
    carry: newest ? readRecord(newest).carry : {},
    states: readStates(db, { tenant, thread }),
  };
}

/** A page of the items of a thread's current runs. With no cursor it begins at the run `from`. */
export function listItems(
  db: Connection,
  upTo: ThreadUpTo,
  query: PageQuery,
  withHidden = false,
  from = 0,
): Page<KeptItem> {
  const rows = db.all<ItemHead>(
    `SELECT ${ITEM_HEAD} FROM runs INDEXED BY runs_by_thread CROSS JOIN items ON items.run = runs.seq
    WHERE ${IS_CURRENT} AND items.seq > ?3 AND (?4 OR NOT hidden) AND runs.seq BETWEEN ifnull((
      SELECT run FROM items JOIN runs ON runs.seq = run WHERE items.seq = ?3 AND tenant = ?1 AND thread = ?2
    ), ?5) AND ?6
    ORDER BY runs.seq, items.seq LIMIT ?7`,
    upTo.tenant,
    upTo.thread,
    above(query),
    Number(withHidden),
    from,
    upTo.seq,
    query.limit + 1,
  );
  return readPage(db, rows, query);
}

export function listRunItems(db: Connection, run: number, query: PageQuery): Page<KeptItem> {
  const rows = db.all<ItemHead>(
    `SELECT ${ITEM_HEAD} FROM items WHERE run = ? AND seq > ? AND NOT hidden ORDER BY seq LIMIT ?`,
    run,
    above(query),
    query.limit + 1,
  );
  return readPage(db, rows, query);
}

function readPage(db: Connection, rows: ItemHead[], query: PageQuery): Page<KeptItem> {
  const read = ({ seq, item }: ItemHead) =>
    readItem(item === null ? (db.get("SELECT item FROM items WHERE seq = ?", seq) as { item: string }) : { item });
  return toPage(rows, query, read);
}
