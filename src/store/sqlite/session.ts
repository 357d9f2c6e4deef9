import type { Scope } from "../../schema/scope.ts";
import { addSpend } from "../ledger.ts";
import type { Part } from "../parts.ts";
import { escapeOrNull, escapeText, readRecord, unescapeOrNull } from "../rows.ts";
import { type Conflict, conflictOf, type Inserted } from "../rules.ts";
import type { AuditRecord, CreateOptions, RunRecord, Spend, StoredBlob, StoredThreadState } from "../store.ts";
import { addAudit } from "./audit.ts";
import type { Connection } from "./connection.ts";
import { type AfterCommit, type FrameLog, openFrameLog } from "./frames.ts";
import { addToLedger } from "./ledger.ts";
import {
  findByKey,
  findRun,
  findSeq,
  insertCheckpoint,
  insertRun,
  noteClockStep,
  offerTitle,
  type RunRow,
  recordAt,
  saveBlob,
  updateRun,
} from "./runs.ts";
import {
  findThread,
  insertItem,
  rewind,
  saveState,
  saveSummary,
  type ThreadColumns,
  type ThreadKey,
  unfinishedRun,
} from "./threads.ts";

/** An open database, and what is known about it in memory. That stays true because no other server can write to it. */
export interface Session {
  db: Connection;
  frames: FrameLog;
  /** The running runs that this server writes, by id. */
  writing: Map<string, { seq: number; epoch: number; owner: string | null }>;
  /** The running runs that nobody writes: their epochs, by id. */
  orphans: Map<string, number>;
  /** The last `seq` given to a run. It is counted here because SQLite would give a deleted run's number to the next. */
  lastSeq: number;
  /** The last run was created no later than this. */
  latestTime: number;
  /** What the commit that is being made adds to the ledger. */
  spends: Map<string, Spend>;
  /**
   * Where retention looks, by `seq`: no thread's latest run is before `from`, and an unfinished pass resumes at `next`.
   */
  pruning: { from: number; next: number | null };
  /** The `seq` of the latest run of each thread that a request is deleting. */
  deleting: Set<number>;
}

/** With `previous`, the session of a file that vanished, this server goes on writing the runs that are still there. */
export function startSession(db: Connection, previous?: Session): Session {
  const session: Session = {
    db,
    frames: openFrameLog(db),
    writing: new Map(),
    orphans: new Map(),
    lastSeq: db.value<number>("SELECT max(seq) FROM runs") ?? 0,
    latestTime: db.value<number>("SELECT created_at FROM runs ORDER BY seq DESC LIMIT 1") ?? 0,
    spends: new Map(),
    pruning: { from: 0, next: null },
    deleting: new Set(),
  };
  for (const row of db.all<RunRow>("SELECT seq, record FROM runs WHERE status = 'running'")) {
    const record = readRecord(row);
    if (previous?.writing.get(record.run.id)?.epoch === record.epoch) own(session, row.seq, record);
    else session.orphans.set(record.run.id, record.epoch);
  }
  return session;
}

/** One commit: what `work` writes, and what that adds to the journal and the ledger. */
export function transact<T>(session: Session, work: (session: Session) => T): T {
  const { db, frames, spends } = session;
  frames.trimJournal();
  return frames.transaction(() => {
    if (spends.size > 0) spends.clear();
    const result = work(session);
    if (spends.size > 0) addToLedger(db, spends.values());
    return result;
  });
}

/** Notes that this server writes the run, if it is running. */
function own({ writing }: Session, seq: number, { run, epoch, owner }: RunRecord): void {
  if (run.status === "running") writing.set(run.id, { seq, epoch, owner });
}

/** Gives null, and must be called again, while the thread is being deleted in slices. */
export function create(
  session: Session,
  scope: Scope,
  given: RunRecord,
  options: CreateOptions,
): AfterCommit<Conflict | Inserted | null> {
  const { db } = session;
  const { tenant, idempotency, run } = given;
  const latest = options.newThread ? undefined : findThread(db, { tenant, id: run.threadId, owner: undefined });
  const owner = latest ? unescapeOrNull(latest.owner) : given.owner;
  const replaced = run.replaces === undefined ? undefined : findRun(db, tenant, run.replaces, true);
  const conflict = conflictOf(scope, given, {
    first: idempotency && findByKey(db, tenant, idempotency.key),
    thread: latest && { owner, unfinished: unfinishedRun(latest) },
    replaced: replaced && readRecord(replaced),
  });
  if (latest && session.deleting.has(latest.seq) && conflict?.outcome !== "foreign") return () => null;
  if (conflict) return () => conflict;

  if (latest) db.run("UPDATE runs SET latest = 0, title = NULL, title_run = NULL WHERE seq = ?", latest.seq);

  const seq = ++session.lastSeq;
  const record = owner === given.owner ? given : { ...given, owner };
  const createdAt = Date.parse(run.createdAt);
  noteClockStep(db, seq, createdAt, session.latestTime);
  session.latestTime = Math.max(session.latestTime, createdAt);
  insertRun(db, seq, record, latest ?? newThread(owner, options));
  if (options.checkpoint) insertCheckpoint(db, seq, { position: 0, sealed: options.checkpoint });
  if (options.audit) addAudit(db, options.audit);
  return () => {
    own(session, seq, record);
    session.frames.begin(seq);
    return { outcome: "created", owner, isFirst: !latest };
  };
}

function newThread(owner: string | null, { parentThreadId }: CreateOptions): ThreadColumns {
  return { parentThread: escapeOrNull(parentThreadId), owner: escapeOrNull(owner), title: null, titleRun: null };
}

export function write(session: Session, runId: string, epoch: number, change: Part): AfterCommit<boolean> {
  const { db, frames, writing } = session;
  const run = writing.get(runId);
  if (run?.epoch !== epoch) return () => false;

  const { items, blobs, summary, title, spends, record, checkpoint, audit } = change;
  const isLast = record !== undefined && record.run.status !== "running";
  const appended = frames.append(run.seq, change.frames, isLast);
  if (change.rewind) rewind(db, run.seq, change.rewind);
  if (items) for (const item of items) insertItem(db, run.seq, item);
  if (blobs) for (const blob of blobs) saveBlob(db, run.seq, blob);
  if (summary) saveSummary(db, run.seq, summary);
  if (spends) for (const spend of spends) addSpend(session.spends, spend);
  if (checkpoint) insertCheckpoint(db, run.seq, checkpoint);
  if (audit) addAudit(db, audit);
  if (record) updateRun(db, run.seq, { ...record, epoch, owner: run.owner }, title);
  else if (title !== undefined) offerTitle(db, run.seq, title);
  return () => {
    appended();
    if (isLast) writing.delete(runId);
    return true;
  };
}

export function claim(
  session: Session,
  record: RunRecord,
  checkpoint: string | undefined,
  blobs: readonly StoredBlob[],
  audit: readonly AuditRecord[],
): AfterCommit<boolean> {
  const row = findRun(session.db, record.tenant, record.run.id, true);
  const stored = row && readRecord(row);
  if (!row || stored?.run.status !== "paused" || stored.epoch !== record.epoch - 1) return () => false;
  const claimed = { ...record, owner: stored.owner };
  updateRun(session.db, row.seq, claimed);
  for (const blob of blobs) saveBlob(session.db, row.seq, blob);
  addAudit(session.db, audit);
  if (checkpoint) insertCheckpoint(session.db, row.seq, { position: 0, sealed: checkpoint });
  return () => {
    own(session, row.seq, claimed);
    return true;
  };
}

/** Reads the run's row, because `writing` does not yet show what was done earlier in the same commit. */
export function saveStates(
  { db, deleting }: Session,
  runId: string,
  epoch: number,
  states: readonly StoredThreadState[],
): AfterCommit<boolean> {
  const sql = "SELECT seq, tenant, thread, record FROM runs WHERE id = ? AND latest";
  const row = db.get<RunRow & ThreadKey>(sql, escapeText(runId));
  if (!row || deleting.has(row.seq) || readRecord(row).epoch !== epoch) return () => false;
  for (const state of states) saveState(db, row, state);
  return () => true;
}

/** Raises the epoch of a run that is still running at `epoch`, and makes this server its writer. */
export function takeOver(session: Session, runId: string, epoch: number): AfterCommit<RunRecord | null> {
  const seq = findSeq(session.db, runId);
  const stored = seq === null ? null : recordAt(session.db, seq);
  if (seq === null || stored?.epoch !== epoch || stored.run.status !== "running") return () => null;
  const record = { ...stored, epoch: epoch + 1 };
  updateRun(session.db, seq, record);
  return () => {
    session.orphans.delete(runId);
    own(session, seq, record);
    return record;
  };
}
