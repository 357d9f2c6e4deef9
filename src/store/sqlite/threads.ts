import type { PageQuery } from "../../schema/requests.ts";
import type { Item, Page, Thread } from "../../schema/runs.ts";
import type { RunStatus } from "../../schema/terms.ts";
import { above, below, SLICE, toPage } from "../pages.ts";
import { escapeText, readItem, readThread, type ThreadRow } from "../rows.ts";
import type { Connection } from "./connection.ts";

/** A thread has no row of its own: its latest run stands for it. The text here is escaped. */
export interface LatestRun {
  seq: number;
  id: string;
  tenant: string;
  thread: string;
  parentThread: string | null;
  status: RunStatus;
  createdAt: number;
  endedAt: number | null;
}

const SELECT_LATEST = `SELECT seq, id, tenant, thread, parent_thread AS parentThread, status,
  created_at AS createdAt, ended_at AS endedAt FROM runs`;

const SELECT_ITEMS = `SELECT items.seq, item FROM runs CROSS JOIN items ON items.run = runs.seq
  WHERE tenant = ?1 AND thread = ?2`;

export function findThread(db: Connection, tenant: string, threadId: string): LatestRun | undefined {
  return db.get(
    `${SELECT_LATEST} WHERE tenant = ? AND thread = ? ORDER BY seq DESC LIMIT 1`,
    escapeText(tenant),
    escapeText(threadId),
  );
}

export function withSubThreads(db: Connection, root: LatestRun): LatestRun[] {
  const family = new Map([[root.seq, root]]);
  for (const { tenant, thread } of family.values()) {
    const children = db.all<LatestRun>(
      `${SELECT_LATEST} WHERE latest AND tenant = ? AND parent_thread = ?`,
      tenant,
      thread,
    );
    for (const child of children) family.set(child.seq, child);
  }
  return [...family.values()];
}

/** A slice of the threads of all tenants, by the age of their latest run. */
export function oldestThreads(db: Connection, fromSeq: number, limit = SLICE): LatestRun[] {
  return db.all(`${SELECT_LATEST} NOT INDEXED WHERE seq >= ? AND latest ORDER BY seq LIMIT ?`, fromSeq, limit);
}

/** Gives the `seq` of each run that was removed. */
export function removeRunsAndItems(db: Connection, { tenant, thread }: LatestRun): number[] {
  const runs = db.all<{ seq: number }>(
    "DELETE FROM runs WHERE tenant = ? AND thread = ? RETURNING seq",
    tenant,
    thread,
  );
  for (const { seq } of runs) db.run("DELETE FROM items WHERE run = ?", seq);
  return runs.map(({ seq }) => seq);
}

export function listThreads(db: Connection, tenant: string, query: PageQuery): Page<Thread> {
  const rows = db.all<ThreadRow>(
    `SELECT seq, thread, created_at AS updated,
      (SELECT created_at FROM runs WHERE tenant = last.tenant AND thread = last.thread ORDER BY seq LIMIT 1) AS created
    FROM runs AS last WHERE latest AND tenant = ? AND parent_thread IS NULL AND seq < ? ORDER BY seq DESC LIMIT ?`,
    escapeText(tenant),
    below(query),
    query.limit + 1,
  );
  return toPage(rows, query, readThread);
}

export function history(db: Connection, { tenant, thread }: LatestRun): Item[] {
  return db.all<{ item: string }>(`${SELECT_ITEMS} ORDER BY runs.seq, items.seq`, tenant, thread).map(readItem);
}

export function listItems(db: Connection, { tenant, thread }: LatestRun, query: PageQuery): Page<Item> {
  const rows = db.all<{ seq: number; item: string }>(
    `${SELECT_ITEMS} AND NOT hidden AND items.seq > ?3
      AND runs.seq >= ifnull((SELECT run FROM items JOIN runs ON runs.seq = run
        WHERE items.seq = ?3 AND tenant = ?1 AND thread = ?2), 0)
    ORDER BY runs.seq, items.seq LIMIT ?4`,
    tenant,
    thread,
    above(query),
    query.limit + 1,
  );
  return toPage(rows, query, readItem);
}

export function itemsOfRun(db: Connection, run: number): Item[] {
  return db
    .all<{ item: string }>("SELECT item FROM items WHERE run = ? AND NOT hidden ORDER BY seq", run)
    .map(readItem);
}
