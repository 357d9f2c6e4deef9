import type { RunQuery } from "../../schema/requests.ts";
import type { Page, RunSummary } from "../../schema/runs.ts";
import { RunStatus } from "../../schema/terms.ts";
import { below, SLICE, toPage } from "../pages.ts";
import { escapeText, readRecord, recordColumns } from "../rows.ts";
import type { RunRecord } from "../store.ts";
import type { Connection } from "./connection.ts";

export interface RunRow {
  seq: number;
  record: string;
}

/** `parentThread` is already escaped. */
export function insertRun(db: Connection, seq: number, record: RunRecord, parentThread: string | null): void {
  const { run, tenant, idempotency } = record;
  db.run(
    `INSERT INTO runs (seq, id, tenant, thread, parent_thread, latest, agent, status, idempotency_key, created_at, record)
    VALUES (?, ?, ?, ?, ?, 1, ?, 'running', ?, ?, ?)`,
    seq,
    escapeText(run.id),
    escapeText(tenant),
    escapeText(run.threadId),
    parentThread,
    escapeText(run.agent),
    idempotency && escapeText(idempotency.key),
    Date.parse(run.createdAt),
    JSON.stringify(record),
  );
}

export function updateRun(db: Connection, seq: number, record: RunRecord): void {
  const { status, endedAt, expiresAt, record: json } = recordColumns(record);
  db.run(
    "UPDATE runs SET status = ?, ended_at = ?, expires_at = ?, record = ? WHERE seq = ?",
    status,
    endedAt,
    expiresAt,
    json,
    seq,
  );
}

export function findRun(db: Connection, tenant: string, runId: string): RunRow | undefined {
  return db.get("SELECT seq, record FROM runs WHERE id = ? AND tenant = ?", escapeText(runId), escapeText(tenant));
}

export function findSeq(db: Connection, runId: string): number | null {
  return db.value("SELECT seq FROM runs WHERE id = ?", escapeText(runId));
}

export function findByKey(db: Connection, tenant: string, key: string): RunRecord | null {
  const row = db.get<RunRow>(
    "SELECT record FROM runs WHERE tenant = ? AND idempotency_key = ?",
    escapeText(tenant),
    escapeText(key),
  );
  return row ? readRecord(row) : null;
}

export function runningRuns(db: Connection): RunRow[] {
  return db.all("SELECT seq, record FROM runs WHERE status = 'running'");
}

export function expiredRuns(db: Connection, now: number): RunRecord[] {
  return db
    .all<RunRow>(`SELECT record FROM runs WHERE expires_at <= ? ORDER BY expires_at LIMIT ${SLICE}`, now)
    .map(readRecord);
}

export function listRuns(db: Connection, tenant: string, query: RunQuery): Page<RunSummary> {
  const seqs = query.threadId === undefined ? seqsOfTenant(db, tenant, query) : seqsOfThread(db, tenant, query);
  const rows = db.all<RunRow>(
    "SELECT seq, record FROM runs WHERE seq IN (SELECT value FROM json_each(?) ORDER BY 1 DESC LIMIT ?) ORDER BY 1 DESC",
    JSON.stringify(seqs.map(({ seq }) => seq)),
    query.limit + 1,
  );
  return toPage(rows, query, (row) => readRecord(row).run);
}

function seqsOfThread(db: Connection, tenant: string, query: RunQuery): { seq: number }[] {
  return db.all(
    `SELECT seq FROM runs INDEXED BY runs_by_thread
    WHERE tenant = ? AND thread = ? AND agent = ifnull(?, agent) AND status = ifnull(?, status) AND seq < ?
    ORDER BY seq DESC LIMIT ?`,
    escapeText(tenant),
    escapeText(query.threadId ?? ""),
    query.agent === undefined ? null : escapeText(query.agent),
    query.status ?? null,
    below(query),
    query.limit + 1,
  );
}

/** A page for each status and agent that the query allows. There are few of either, so one index serves every filter. */
function seqsOfTenant(db: Connection, tenant: string, query: RunQuery): { seq: number }[] {
  return (query.status ? [query.status] : RunStatus.options).flatMap((status) =>
    (query.agent === undefined ? agentsWith(db, status, tenant) : [escapeText(query.agent)]).flatMap((agent) =>
      db.all<{ seq: number }>(
        "SELECT seq FROM runs WHERE status = ? AND tenant = ? AND agent = ? AND seq < ? ORDER BY seq DESC LIMIT ?",
        status,
        escapeText(tenant),
        agent,
        below(query),
        query.limit + 1,
      ),
    ),
  );
}

/** Skips from one agent to the next in the index, where `DISTINCT` could read all of it. */
function agentsWith(db: Connection, status: RunStatus, tenant: string): string[] {
  const rows = db.all<{ name: string }>(
    `WITH RECURSIVE agents (name) AS (
      SELECT min(agent) FROM runs WHERE status = ?1 AND tenant = ?2
      UNION ALL
      SELECT (SELECT min(agent) FROM runs WHERE status = ?1 AND tenant = ?2 AND agent > name) FROM agents WHERE name NOT NULL
    ) SELECT name FROM agents WHERE name NOT NULL`,
    status,
    escapeText(tenant),
  );
  return rows.map(({ name }) => name);
}
