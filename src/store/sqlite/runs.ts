import type { RunQuery } from "../../schema/requests.ts";
import type { Page, RunSummary } from "../../schema/runs.ts";
import { RunStatus } from "../../schema/terms.ts";
import type { Bytes } from "../../util/encoding.ts";
import { CLOCK_STEP_MS, type ClockSteps, hasDates, PAGE_SIZE, type RunRange, toPage } from "../pages.ts";
import {
  approvalsOf,
  decidersOf,
  escapeOrNull,
  escapeText,
  type RecordRow,
  readRecord,
  readSampledState,
  recordColumns,
  unescapeOrNull,
} from "../rows.ts";
import type { Readable } from "../rules.ts";
import {
  type Checkpoint,
  type RunRecord,
  SAMPLE,
  type SealedSample,
  type StoredBlob,
  type WaitingApprovals,
} from "../store.ts";
import type { Connection } from "./connection.ts";
import type { ThreadColumns } from "./threads.ts";

export interface RunRow extends RecordRow {
  seq: number;
}

const SELECT_WITHOUT_SEAL = "SELECT seq, record, replaced_by AS replacedBy FROM runs";
const SELECT_RUN = `SELECT seq, record, replaced_by AS replacedBy, state AS sealed
  FROM runs LEFT JOIN sealed_states ON run = seq`;

/** Notes that the clock has stepped back since the last run, if it has. `latest` is no earlier than that run's time. */
export function noteClockStep(db: Connection, seq: number, createdAt: number, latest: number): void {
  if (latest <= createdAt + CLOCK_STEP_MS) return;
  const sql = `INSERT INTO clock_steps SELECT ?1, created_at, ?2 FROM runs
    WHERE seq = (SELECT max(seq) FROM runs) AND created_at > ?2 + ${CLOCK_STEP_MS}`;
  db.run(sql, seq, createdAt);
}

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

/** Gives the thread of the run `?1` the title `?2`, unless that is null or the thread has a title. */
const OFFER_TITLE = "title = ifnull(title, ?2), title_run = iif(title IS NULL AND ?2 NOT NULL, seq, title_run)";
const UPDATE_RECORD = `UPDATE runs SET ${OFFER_TITLE}, record = ?3 WHERE seq = ?1`;
const UPDATE_STATUS = `UPDATE runs SET ${OFFER_TITLE}, record = ?3, status = ?4, ended_at = ?5, expires_at = ?6
  WHERE seq = ?1`;

/** Gives the run's thread this title, unless it has one. */
export function offerTitle(db: Connection, seq: number, title: string): void {
  db.run("UPDATE runs SET title = ?, title_run = seq WHERE seq = ? AND title IS NULL", escapeText(title), seq);
}

/**
 * Writes a record, and offers a title in the same statement. For a run that has ever paused, it also writes the sealed
 * state and the rows for approvers.
 */
export function updateRun(db: Connection, seq: number, record: RunRecord, title?: string): void {
  const { status, endedAt, expiresAt, record: json, sealed } = recordColumns(record);
  const mayHavePaused = record.epoch > 1;
  if (status === "running" && !mayHavePaused) {
    // Naming a column rewrites the indexes that it is in, even if its value stays.
    db.run(UPDATE_RECORD, seq, escapeOrNull(title), json);
    return;
  }
  db.run(UPDATE_STATUS, seq, escapeOrNull(title), json, status, endedAt, expiresAt);

  if (mayHavePaused) removePauseRows(db, seq);
  if (record.resume && status !== "running") db.run("DELETE FROM checkpoints WHERE run = ?", seq);
  if (sealed !== null) {
    const { count, since } = approvalsOf(record);
    const pause = "INSERT INTO sealed_states VALUES (?, ?, ?, ?, ?)";
    db.run(pause, seq, sealed, record.waitKey ?? null, count, since);
  }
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

export function insertCheckpoint(db: Connection, run: number, { position, sealed }: Checkpoint): void {
  db.run("INSERT INTO checkpoints VALUES (?, ?, ?)", run, position, sealed);
}

export function readCheckpoints(db: Connection, run: number, from: number): string[] {
  const page: string[] = [];
  for (let size = 0; size < PAGE_SIZE; ) {
    const sql = "SELECT sealed FROM checkpoints WHERE run = ? AND position = ?";
    const sealed = db.value<string>(sql, run, from + page.length);
    if (sealed === null) break;
    page.push(sealed);
    size += sealed.length;
  }
  return page;
}

export function findRun(db: Connection, tenant: string, runId: string, skipSeal = false): RunRow | undefined {
  const select = skipSeal ? SELECT_WITHOUT_SEAL : SELECT_RUN;
  return db.get(`${select} WHERE id = ? AND tenant = ?`, escapeText(runId), escapeText(tenant));
}

/** How many bytes of sealed state a run has. They are not read for this. */
export function sizeOfSeal(db: Connection, runId: string): number {
  const sql = "SELECT octet_length(state) FROM runs JOIN sealed_states ON run = seq WHERE id = ?";
  return db.value(sql, escapeText(runId)) ?? 0;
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

export function findWaiting(db: Connection, tenant: string, waitKey: string): string | null {
  const sql = `SELECT id FROM sealed_states CROSS JOIN runs ON seq = run WHERE wait_key = ? AND tenant = ?
    ORDER BY run DESC LIMIT 1`;
  return unescapeOrNull(db.value(sql, waitKey, escapeText(tenant)));
}

export function waitingApprovals(db: Connection): WaitingApprovals {
  const sql = `SELECT ifnull(sum(approvals), 0) AS count, min(asked_at) AS since
    FROM sealed_states INDEXED BY sealed_states_by_age WHERE asked_at IS NOT NULL`;
  return { ...(db.get<WaitingApprovals>(sql) as WaitingApprovals) };
}

export function expiredRuns(db: Connection, now: number, most: number): RunRecord[] {
  const sql = `SELECT seq, ifnull(octet_length(state), 0) AS size FROM runs LEFT JOIN sealed_states ON run = seq
    WHERE expires_at <= ? ORDER BY expires_at LIMIT ?`;
  return toPage(db.all<RunRow>(sql, now, most), { limit: most }, ({ seq }) => recordAt(db, seq)).data;
}

export function sealedSample(db: Connection): SealedSample {
  const states = db.all<SealedSample["states"][number]>(
    `SELECT tenant, thread AS threadId, hook, state FROM thread_states ORDER BY rowid DESC LIMIT ${SAMPLE.rows}`,
  );
  const blobs = db.all<StoredBlob>(
    `SELECT digest, bytes FROM blobs WHERE id > (SELECT max(id) FROM blobs) - ${SAMPLE.blobs}
      AND CASE WHEN length(bytes) <= ${SAMPLE.bytes} THEN substr(bytes, 1, 3) = CAST('v1.' AS BLOB) END
    ORDER BY id DESC LIMIT ${SAMPLE.rows}`,
  );
  const checkpoints = db.all<SealedSample["checkpoints"][number]>(
    `SELECT id AS runId, sealed FROM runs INDEXED BY runs_by_status CROSS JOIN checkpoints ON run = seq
    WHERE status = 'running' AND position = 0 AND octet_length(sealed) <= ${SAMPLE.bytes} LIMIT ${SAMPLE.rows}`,
  );
  const paused = expiredRuns(db, Number.MAX_SAFE_INTEGER, SAMPLE.rows);
  return { paused, states: states.map(readSampledState), blobs, checkpoints };
}

/**
 * An index on status (?1), tenant (?2), a person (?3) and agent, which ends in a run's `seq`. There are few statuses
 * and agents, so reading a page for each pair lets one index serve every filter, at a cost that does not grow.
 */
interface Index {
  from: string;
  where: string;
  seq: string;
}

const OF_TENANT: Index = { from: "runs INDEXED BY runs_by_status", where: "?3 IS NULL", seq: "seq" };
const OF_OWNER: Index = { from: "runs INDEXED BY runs_by_owner", where: "owner = ?3", seq: "seq" };
/** A guest is a user who started a run on a thread that is not theirs, as an admin may. */
const OF_GUEST: Index = { from: "runs INDEXED BY runs_by_guest", where: "user = ?3 AND user IS NOT owner", seq: "seq" };
const OF_APPROVER: Index = { from: "reviews INDEXED BY reviews_by_approver", where: "approver IS ?3", seq: "run" };

/** With `owner`, the person is the user whom the query asks for, and the rows are filtered by their owner instead. */
type Source = [index: Index, person: string | null, owner?: string];

export function runUpTo(db: Connection, seq: number): { seq: number; at: number } | undefined {
  return db.get("SELECT seq, created_at AS at FROM runs WHERE seq <= ? ORDER BY seq DESC LIMIT 1", seq);
}

export function clockSteps(db: Connection, from: number, to: number): ClockSteps | undefined {
  const sql = `SELECT min(run) FILTER (WHERE from_ms > ?) AS first, max(run) FILTER (WHERE to_ms <= ?) AS last
    FROM clock_steps`;
  return db.get(sql, from, to);
}

export function listRuns(db: Connection, readable: Readable, query: RunQuery, range: RunRange): Page<RunSummary> {
  const found =
    query.threadId === undefined
      ? sourcesOf(readable, query).flatMap((source) => seqsIn(db, readable.tenant, source, query, range))
      : seqsOfThread(db, readable, query, range);
  const newest = [...new Set(found.map(({ seq }) => seq))].sort((a, b) => b - a).map((seq) => ({ seq }));
  const sql = `${SELECT_WITHOUT_SEAL} WHERE seq = ?`;
  return toPage(newest, query, ({ seq }) => readRecord(db.get(sql, seq) as RecordRow).run);
}

/** The indexes that together hold the readable runs. */
function sourcesOf({ all, owner, awaitsApproval, decider }: Readable, { user }: RunQuery): Source[] {
  if (all) return user === undefined ? [[OF_TENANT, null]] : [OF_OWNER, OF_GUEST].map((index) => [index, user]);
  const sources: Source[] = [];
  if (owner !== undefined)
    sources.push(user === undefined || user === owner ? [OF_OWNER, owner] : [OF_GUEST, user, owner]);
  if (awaitsApproval) sources.push([OF_APPROVER, null]);
  if (decider !== undefined) sources.push([OF_APPROVER, decider]);
  return sources;
}

function seqsIn(
  db: Connection,
  tenant: string,
  [index, person, owner]: Source,
  query: RunQuery,
  range: RunRange,
): { seq: number }[] {
  const rows = `${index.from} WHERE status = ?1 AND tenant = ?2 AND ${index.where}`;
  const ofRun = (column: string) => (index === OF_APPROVER ? `(SELECT ${column} FROM runs WHERE seq = run)` : column);
  const user = ofRun(owner === undefined ? "user" : "owner");
  const page = `SELECT ${index.seq} AS seq FROM ${rows} AND agent = ?4 AND (?5 IS NULL OR ${user} = ?5)
    AND ${index.seq} > ?6 AND ${index.seq} < ?7 AND (?8 IS NULL OR ${ofRun("created_at")} BETWEEN ?8 AND ?9)
    ORDER BY 1 DESC LIMIT ?10`;
  // With no dates, the index alone answers.
  const bounds = [range.after, range.before, hasDates(query) ? range.first : null, range.last];
  // Skips from one agent to the next in the index, where `DISTINCT` could read all of it.
  const agents = `WITH RECURSIVE agents (name) AS (
      SELECT (SELECT agent FROM ${rows} ORDER BY agent LIMIT 1)
      UNION ALL
      SELECT (SELECT agent FROM ${rows} AND agent > name ORDER BY agent LIMIT 1) FROM agents WHERE name NOT NULL
    ) SELECT name FROM agents WHERE name NOT NULL`;

  return (query.status ? [query.status] : RunStatus.options).flatMap((status) => {
    const key = [status, escapeText(tenant), escapeOrNull(person)];
    const names =
      query.agent === undefined ? db.all<{ name: string }>(agents, ...key) : [{ name: escapeText(query.agent) }];
    return names.flatMap(({ name }) =>
      db.all(page, ...key, name, escapeOrNull(owner ?? query.user), ...bounds, query.limit + 1),
    );
  });
}

function seqsOfThread(db: Connection, readable: Readable, query: RunQuery, range: RunRange): { seq: number }[] {
  return db.all(
    `SELECT seq FROM runs INDEXED BY runs_by_thread
    WHERE tenant = ?1 AND thread = ?2 AND agent = ifnull(?3, agent) AND status = ifnull(?4, status)
      AND (?5 IS NULL OR user = ?5) AND seq < ?6
      AND (?7 OR owner = ?8 OR EXISTS (SELECT 1 FROM reviews WHERE run = seq AND (?9 AND approver IS NULL OR approver = ?10)))
      AND seq > ?11 AND created_at BETWEEN ?12 AND ?13
    ORDER BY seq DESC LIMIT ?14`,
    escapeText(readable.tenant),
    escapeText(query.threadId ?? ""),
    escapeOrNull(query.agent),
    query.status ?? null,
    escapeOrNull(query.user),
    range.before,
    Number(readable.all),
    escapeOrNull(readable.owner),
    Number(readable.awaitsApproval),
    escapeOrNull(readable.decider),
    range.after,
    range.first,
    range.last,
    query.limit + 1,
  );
}

export function saveBlob(db: Connection, run: number, blob: StoredBlob): void {
  const digest = escapeText(blob.digest);
  const known = `SELECT blobs.id FROM runs CROSS JOIN blobs ON blobs.tenant = runs.tenant AND blobs.owner IS runs.owner
    WHERE seq = ?1 AND digest = ?2`;
  if (db.value(known, run, digest) === null) {
    // A driver may bind no bytes as NULL.
    const insert = `INSERT INTO blobs (tenant, owner, digest, bytes)
      SELECT tenant, owner, ?2, ifnull(?3, x'') FROM runs WHERE seq = ?1 AND NOT EXISTS (${known})`;
    db.run(insert, run, digest, blob.bytes);
  }
  db.run(`INSERT OR IGNORE INTO run_blobs VALUES (?1, ?2, (${known}))`, run, digest);
}

export function readBlob(db: Connection, run: number, digest: string): Bytes | null {
  const sql = "SELECT bytes FROM run_blobs JOIN blobs ON id = blob WHERE run = ? AND run_blobs.digest = ?";
  return db.value(sql, run, escapeText(digest));
}

export function findWithBlob(db: Connection, tenant: string, owner: string | null, digest: string): string | null {
  const sql = `SELECT runs.id FROM blobs CROSS JOIN run_blobs ON blob = blobs.id CROSS JOIN runs ON seq = run
    WHERE blobs.tenant = ? AND blobs.owner IS ? AND blobs.digest = ? ORDER BY run DESC LIMIT 1`;
  return unescapeOrNull(db.value(sql, escapeText(tenant), escapeOrNull(owner), escapeText(digest)));
}

/** Also deletes the blob, unless another run wrote it. */
export function releaseBlob(db: Connection, run: number, digest: string): void {
  const [link] = db.all<{ blob: number }>(
    "DELETE FROM run_blobs WHERE run = ? AND digest = ? RETURNING blob",
    run,
    digest,
  );
  db.run("DELETE FROM blobs WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM run_blobs WHERE blob = ?1)", link?.blob ?? 0);
}
