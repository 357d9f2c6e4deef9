import type { ThreadQuery } from "../../schema/requests.ts";
import type { Page, Thread } from "../../schema/runs.ts";
import { owns, type Scope } from "../../schema/scope.ts";
import type { RunStatus } from "../../schema/terms.ts";
import { userToRead } from "../ledger.ts";
import { below, toPage } from "../pages.ts";
import { escapeOrNull, escapeText, readThread, readThreadState, type ThreadRow, unescapeOrNull } from "../rows.ts";
import type { StoredThreadState } from "../store.ts";
import type { Connection } from "./connection.ts";

/** What each run of a thread takes over from the one before. The text here is escaped. */
export interface ThreadColumns {
  parentThread: string | null;
  owner: string | null;
  title: string | null;
  /** The `seq` of the run that gave the title, or null if it was set for good. */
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

export function findThread(db: Connection, tenant: string, threadId: string): LatestRun | undefined {
  const sql = `${SELECT_LATEST} WHERE tenant = ? AND thread = ? ORDER BY seq DESC LIMIT 1`;
  return db.get(sql, escapeText(tenant), escapeText(threadId));
}

export function ownThread(db: Connection, scope: Scope, threadId: string): LatestRun | undefined {
  const thread = findThread(db, scope.tenant, threadId);
  return thread && owns(scope, unescapeOrNull(thread.owner)) ? thread : undefined;
}

/** Some of the threads that a user owns. */
export function threadsOf(db: Connection, tenant: string, owner: string, limit: number): LatestRun[] {
  const sql = `${SELECT_LATEST} INDEXED BY latest_by_owner WHERE latest AND tenant = ? AND owner = ? LIMIT ?`;
  return db.all(sql, escapeText(tenant), escapeText(owner), limit);
}

/** A parent comes before its sub-agents' threads. */
export function withSubThreads(db: Connection, root: LatestRun): LatestRun[] {
  const family = new Map([[root.seq, root]]);
  for (const { tenant, thread } of family.values()) {
    const sql = `${SELECT_LATEST} INDEXED BY latest_runs WHERE latest AND tenant = ? AND parent_thread = ?`;
    for (const child of db.all<LatestRun>(sql, tenant, thread)) family.set(child.seq, child);
  }
  return [...family.values()];
}

export function describeThread(db: Connection, { seq }: LatestRun): Thread {
  return readThread(db.get(`${SELECT_THREAD} WHERE seq = ?`, seq) as ThreadRow);
}

export function listThreads(db: Connection, scope: Scope, query: ThreadQuery): Page<Thread> {
  const owner = userToRead(scope, query);
  if (owner === null) return { data: [], nextCursor: null };
  const source = owner === undefined ? "latest_runs WHERE ?1 IS NULL" : "latest_by_owner WHERE owner = ?1";
  const rows = db.all<ThreadRow>(
    `${SELECT_THREAD} INDEXED BY ${source} AND latest AND tenant = ?2 AND parent_thread IS NULL AND seq < ?3
    ORDER BY seq DESC LIMIT ?4`,
    escapeOrNull(owner),
    escapeText(scope.tenant),
    below(query),
    query.limit + 1,
  );
  return toPage(rows, query, readThread);
}

export function offerTitle(db: Connection, run: number, title: string): void {
  db.run("UPDATE runs SET title = ?, title_run = seq WHERE seq = ? AND title IS NULL", escapeText(title), run);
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
