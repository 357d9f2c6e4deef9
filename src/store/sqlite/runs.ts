import { decidersOf, escapeOrNull, escapeText, type RecordRow, readRecord, recordColumns } from "../rows.ts";
import type { RunRecord } from "../store.ts";
import type { Connection } from "./connection.ts";
import type { ThreadColumns } from "./threads.ts";

export interface RunRow extends RecordRow {
  seq: number;
}

const SELECT_RUN = `SELECT seq, record, replaced_by AS replacedBy, state AS sealed
  FROM runs LEFT JOIN sealed_states ON run = seq`;

export function insertRun(db: Connection, seq: number, record: RunRecord, thread: ThreadColumns): void {
  const { run, tenant, idempotency } = record;
  db.run(
    `INSERT INTO runs (seq, id, tenant, thread, parent_thread, latest, agent, status, idempotency_key, created_at,
      record, owner, user, title, title_run)
    VALUES (?, ?, ?, ?, ?, 1, ?, 'running', ?, ?, ?, ?, ?, ?, ?)`,
    seq,
    escapeText(run.id),
    escapeText(tenant),
    escapeText(run.threadId),
    thread.parentThread,
    escapeText(run.agent),
    idempotency && escapeText(idempotency.key),
    Date.parse(run.createdAt),
    JSON.stringify(record),
    thread.owner,
    escapeOrNull(run.user),
    thread.title,
    thread.titleRun,
  );
}

/** Writes a record, and the rows beside it that a run has once it has paused. */
export function updateRun(db: Connection, seq: number, record: RunRecord): void {
  const { status, endedAt, expiresAt, record: json, sealed } = recordColumns(record);
  const hasPausedBefore = record.epoch > 1;
  if (status === "running" && !hasPausedBefore) {
    // Naming a column rewrites the indexes that it is in, even if its value stays.
    db.run("UPDATE runs SET record = ? WHERE seq = ?", json, seq);
    return;
  }
  const sql = "UPDATE runs SET status = ?, ended_at = ?, expires_at = ?, record = ? WHERE seq = ?";
  db.run(sql, status, endedAt, expiresAt, json, seq);

  if (hasPausedBefore) removePauseRows(db, seq);
  if (sealed !== null) db.run("INSERT OR REPLACE INTO sealed_states VALUES (?, ?)", seq, sealed);
  const { run, tenant } = record;
  for (const approver of run.approvals.length > 0 ? [null, ...decidersOf(run)] : decidersOf(run)) {
    const review = "INSERT INTO reviews VALUES (?, ?, ?, ?, ?)";
    db.run(review, seq, status, escapeText(tenant), escapeOrNull(approver), escapeText(run.agent));
  }
}

export function removePauseRows(db: Connection, seq: number): void {
  db.run("DELETE FROM sealed_states WHERE run = ?", seq);
  db.run("DELETE FROM reviews WHERE run = ?", seq);
}

export function findRun(db: Connection, tenant: string, runId: string): RunRow | undefined {
  return db.get(`${SELECT_RUN} WHERE id = ? AND tenant = ?`, escapeText(runId), escapeText(tenant));
}

export function recordAt(db: Connection, seq: number): RunRecord {
  return readRecord(db.get(`${SELECT_RUN} WHERE seq = ?`, seq) as RunRow);
}

export function findSeq(db: Connection, runId: string): number | null {
  return db.value("SELECT seq FROM runs WHERE id = ?", escapeText(runId));
}

export function findByKey(db: Connection, tenant: string, key: string): RunRecord | null {
  const row = db.get<RunRow>(
    `${SELECT_RUN} WHERE tenant = ? AND idempotency_key = ?`,
    escapeText(tenant),
    escapeText(key),
  );
  return row ? readRecord(row) : null;
}

export function runningRuns(db: Connection): RunRow[] {
  return db.all(`${SELECT_RUN} WHERE status = 'running'`);
}

export function expiredRuns(db: Connection, now: number, most: number): RunRecord[] {
  return db.all<RunRow>(`${SELECT_RUN} WHERE expires_at <= ? ORDER BY expires_at LIMIT ?`, now, most).map(readRecord);
}
