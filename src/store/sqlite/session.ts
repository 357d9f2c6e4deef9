import { owns, type Scope } from "../../schema/scope.ts";
import { hasEnded } from "../../schema/terms.ts";
import { addSpend } from "../ledger.ts";
import type { Part } from "../parts.ts";
import { escapeOrNull, escapeText, readRecord, unescapeOrNull, unescapeText } from "../rows.ts";
import type { CreateOptions, Creation, RunRecord, Spend, StoredThreadState } from "../store.ts";
import type { DatabaseFile } from "./file.ts";
import { type AfterCommit, type FrameLog, openFrameLog } from "./frames.ts";
import {
  findByKey,
  findRun,
  findSeq,
  insertCheckpoint,
  insertRun,
  type RunRow,
  recordAt,
  runningRuns,
  saveBlob,
  updateRun,
} from "./runs.ts";
import {
  findThread,
  insertItem,
  type LatestRun,
  offerTitle,
  rewind,
  saveState,
  saveSummary,
  type ThreadColumns,
  type ThreadKey,
} from "./threads.ts";

/** An open file, and what is known about it in memory. That stays true because no other server can write to it. */
export interface Session extends DatabaseFile {
  frames: FrameLog;
  /** The running runs that this server writes, by id. */
  writing: Map<string, { seq: number; epoch: number; owner: string | null }>;
  /** The running runs that nobody writes. */
  orphans: { seq: number; record: RunRecord }[];
  /** The last `seq` given to a run. It is counted here because SQLite would give a deleted run's number to the next. */
  lastSeq: number;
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
export function startSession(file: DatabaseFile, previous?: Session): Session {
  try {
    const lastSeq = file.db.value<number>("SELECT max(seq) FROM runs") ?? 0;
    const frames = openFrameLog(file.db);
    const session: Session = {
      ...file,
      frames,
      writing: new Map(),
      orphans: [],
      lastSeq,
      spends: new Map(),
      pruning: { from: 0, next: null },
      deleting: new Set(),
    };
    for (const row of runningRuns(file.db)) {
      const record = readRecord(row);
      if (previous?.writing.get(record.run.id)?.epoch === record.epoch) own(session, row.seq, record);
      else session.orphans.push({ seq: row.seq, record });
    }
    return session;
  } catch (error) {
    file.close();
    throw error;
  }
}

function own({ writing }: Session, seq: number, { run, epoch, owner }: RunRecord): void {
  if (run.status === "running") writing.set(run.id, { seq, epoch, owner });
}

/** A new run whose history is still to be read. `previous` is the run before it, if its thread had one. */
interface Inserted {
  outcome: "created";
  owner: string | null;
  previous: LatestRun | undefined;
}

/** Gives null, and must be called again, while the thread is being deleted in slices. */
export function create(
  session: Session,
  scope: Scope,
  given: RunRecord,
  options: CreateOptions,
): AfterCommit<Exclude<Creation, { outcome: "created" }> | Inserted | null> {
  const { db } = session;
  const { tenant, idempotency, run } = given;
  const first = idempotency && findByKey(db, tenant, idempotency.key);
  const latest = options.newThread ? undefined : findThread(db, tenant, run.threadId);
  const owner = latest ? unescapeOrNull(latest.owner) : given.owner;
  if ((latest && !owns(scope, owner)) || (first && !owns(scope, first.owner))) return () => ({ outcome: "foreign" });
  if (latest && session.deleting.has(latest.seq)) return () => null;
  if (first) return () => ({ outcome: "repeated", record: first });
  if (latest && !hasEnded(latest.status)) return () => ({ outcome: "busy", runId: unescapeText(latest.id) });

  const thread =
    options.replace === undefined
      ? (latest ?? newThread(owner, options))
      : latest && rewind(db, latest, options.replace, run.id);
  if (!thread) return () => ({ outcome: "irreplaceable" });
  if (latest) db.run("UPDATE runs SET latest = 0, title = NULL, title_run = NULL WHERE seq = ?", latest.seq);

  const seq = ++session.lastSeq;
  const record = owner === given.owner ? given : { ...given, owner };
  insertRun(db, seq, record, thread);
  if (options.checkpoint) insertCheckpoint(db, seq, { position: 0, sealed: options.checkpoint });
  return () => {
    own(session, seq, record);
    session.frames.begin(seq);
    return { outcome: "created", owner, previous: latest };
  };
}

function newThread(owner: string | null, { parentThreadId }: CreateOptions): ThreadColumns {
  return { parentThread: escapeOrNull(parentThreadId), owner: escapeOrNull(owner), title: null, titleRun: null };
}

/** Null if it is refused. */
export function write(session: Session, runId: string, epoch: number, change: Part): AfterCommit | null {
  const { db, frames, writing } = session;
  const run = writing.get(runId);
  if (run?.epoch !== epoch) return null;

  const { items, blobs, summary, title, spends, record, checkpoint } = change;
  const isLast = record !== undefined && record.run.status !== "running";
  const appended = frames.append(run.seq, change.frames, isLast);
  if (items) for (const item of items) insertItem(db, run.seq, item);
  if (blobs) for (const blob of blobs) saveBlob(db, run.seq, blob);
  if (summary) saveSummary(db, run.seq, summary);
  if (title !== undefined) offerTitle(db, run.seq, title);
  if (spends) for (const spend of spends) addSpend(session.spends, spend);
  if (checkpoint) insertCheckpoint(db, run.seq, checkpoint);
  if (record) updateRun(db, run.seq, { ...record, epoch, owner: run.owner });
  if (!isLast) return appended;
  return () => {
    appended();
    writing.delete(runId);
  };
}

/** Null if it is refused. */
export function claim(session: Session, record: RunRecord, checkpoint: string | undefined): AfterCommit | null {
  const row = findRun(session.db, record.tenant, record.run.id, true);
  if (!row) return null;
  const stored = readRecord(row);
  if (stored.run.status !== "paused" || stored.epoch !== record.epoch - 1) return null;
  const claimed = { ...record, owner: stored.owner };
  updateRun(session.db, row.seq, claimed);
  if (checkpoint) insertCheckpoint(session.db, row.seq, { position: 0, sealed: checkpoint });
  return () => own(session, row.seq, claimed);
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

export function adopt(session: Session): AfterCommit<RunRecord[]> {
  const adopted = session.orphans.map(({ seq, record }) => ({ seq, record: { ...record, epoch: record.epoch + 1 } }));
  for (const { seq, record } of adopted) updateRun(session.db, seq, record);
  return () => {
    session.orphans = [];
    for (const { seq, record } of adopted) own(session, seq, record);
    return adopted.map(({ record }) => record);
  };
}

export function takeOver(session: Session, runId: string, epoch: number): AfterCommit<RunRecord | null> {
  const seq = findSeq(session.db, runId);
  const stored = seq === null ? null : recordAt(session.db, seq);
  if (seq === null || stored?.epoch !== epoch || stored.run.status !== "running") return () => null;
  const record = { ...stored, epoch: epoch + 1 };
  updateRun(session.db, seq, record);
  return () => {
    session.orphans = session.orphans.filter((orphan) => orphan.seq !== seq);
    own(session, seq, record);
    return record;
  };
}
