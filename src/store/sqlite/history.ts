import type { PageQuery } from "../../schema/requests.ts";
import type { Page } from "../../schema/runs.ts";
import { above, toPage } from "../pages.ts";
import { escapeText, type RecordRow, readItem, readJson, readRecord } from "../rows.ts";
import type { History, KeptItem, StoredItem, Summary } from "../store.ts";
import type { Connection } from "./connection.ts";
import { type LatestRun, readStates, type ThreadColumns } from "./threads.ts";

const IS_CURRENT = "tenant = ?1 AND thread = ?2 AND replaced_by IS NULL";
const CURRENT_ITEMS = `runs INDEXED BY runs_by_thread CROSS JOIN items ON items.run = runs.seq WHERE ${IS_CURRENT}`;

export function insertItem(db: Connection, run: number, { item, hidden }: StoredItem): void {
  db.run("INSERT INTO items (run, hidden, item) VALUES (?, ?, ?)", run, Number(hidden), JSON.stringify(item));
}

export function saveSummary(db: Connection, run: number, summary: Summary): void {
  db.run(
    `INSERT OR REPLACE INTO summaries
    SELECT seq, tenant, thread, ifnull((SELECT seq FROM runs WHERE id = ?), 0), ? FROM runs WHERE seq = ?`,
    escapeText(summary.runId),
    JSON.stringify(summary),
    run,
  );
}

/** Marks the run `runId` and every later one as replaced, and gives what is left. Null if it is not a current run. */
export function rewind(db: Connection, latest: LatestRun, runId: string, by: string): ThreadColumns | null {
  const { tenant, thread, titleRun } = latest;
  const first = db.value<number>(
    `SELECT seq FROM runs WHERE ${IS_CURRENT} AND id = ?3`,
    tenant,
    thread,
    escapeText(runId),
  );
  if (first === null) return null;
  db.run(`UPDATE runs SET replaced_by = ?3 WHERE ${IS_CURRENT} AND seq >= ?4`, tenant, thread, escapeText(by), first);
  db.run("DELETE FROM summaries WHERE tenant = ? AND thread = ? AND run >= ?", tenant, thread, first);
  return titleRun !== null && titleRun >= first ? { ...latest, title: null, titleRun: null } : latest;
}

export function history(db: Connection, { tenant, thread }: LatestRun, summarised: boolean): History {
  const summaries =
    "SELECT first_run AS first, summary FROM summaries WHERE tenant = ? AND thread = ? ORDER BY run DESC LIMIT 1";
  const found = summarised ? db.get<{ first: number; summary: string }>(summaries, tenant, thread) : undefined;
  const items = db.all<{ item: string }>(
    `SELECT item FROM ${CURRENT_ITEMS} AND runs.seq >= ?3 ORDER BY runs.seq, items.seq`,
    tenant,
    thread,
    found?.first ?? 0,
  );
  const last = db.get<RecordRow>(
    `SELECT record FROM runs WHERE ${IS_CURRENT} ORDER BY seq DESC LIMIT 1`,
    tenant,
    thread,
  );
  return {
    summary: found ? readJson(found.summary) : null,
    items: items.map(readItem),
    carry: last ? readRecord(last).carry : {},
    states: readStates(db, { tenant, thread }),
  };
}

export function listItems(db: Connection, { tenant, thread }: LatestRun, query: PageQuery): Page<KeptItem> {
  const rows = db.all<{ seq: number; size: number }>(
    `SELECT items.seq, octet_length(item) AS size FROM ${CURRENT_ITEMS} AND NOT hidden AND items.seq > ?3
      AND runs.seq >= ifnull((SELECT run FROM items JOIN runs ON runs.seq = run
        WHERE items.seq = ?3 AND tenant = ?1 AND thread = ?2), 0)
    ORDER BY runs.seq, items.seq LIMIT ?4`,
    tenant,
    thread,
    above(query),
    query.limit + 1,
  );
  return readPage(db, rows, query);
}

export function listRunItems(db: Connection, run: number, query: PageQuery): Page<KeptItem> {
  const rows = db.all<{ seq: number; size: number }>(
    "SELECT seq, octet_length(item) AS size FROM items WHERE run = ? AND seq > ? AND NOT hidden ORDER BY seq LIMIT ?",
    run,
    above(query),
    query.limit + 1,
  );
  return readPage(db, rows, query);
}

function readPage(db: Connection, rows: { seq: number; size: number }[], query: PageQuery): Page<KeptItem> {
  const read = ({ seq }: { seq: number }) =>
    readItem(db.get("SELECT item FROM items WHERE seq = ?", seq) as { item: string });
  return toPage(rows, query, read, ({ size }) => size);
}

export function itemsOfRun(db: Connection, run: number): KeptItem[] {
  return db
    .all<{ item: string }>("SELECT item FROM items WHERE run = ? AND NOT hidden ORDER BY seq", run)
    .map(readItem);
}
