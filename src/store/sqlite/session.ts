import { hasEnded } from "../../schema/terms.ts";
import { escapeText, readRecord, unescapeText } from "../rows.ts";
import type { Change, Creation, RunRecord } from "../store.ts";
import type { DatabaseFile } from "./file.ts";
import { type AfterCommit, type FrameLog, openFrameLog } from "./frames.ts";
import { findByKey, findRun, insertRun, runningRuns, updateRun } from "./runs.ts";
import { findThread, history } from "./threads.ts";

/** An open file, and what is known about it in memory. That stays true because no other server can write to it. */
export interface Session extends DatabaseFile {
  frames: FrameLog;
  /** The running runs that this server writes, by id. */
  writing: Map<string, { seq: number; epoch: number }>;
  /** The running runs that nobody writes. */
  orphans: { seq: number; record: RunRecord }[];
  /** Counted here because SQLite would give a deleted run's number to the next. */
  lastSeq: number;
  /** No thread's latest run is older than this `seq`. */
  pruneFrom: number;
}

/** With `previous`, the session of a file that vanished, this server goes on writing the runs that are still there. */
export function startSession(file: DatabaseFile, previous?: Session): Session {
  try {
    const lastSeq = file.db.value<number>("SELECT max(seq) FROM runs") ?? 0;
    const frames = openFrameLog(file.db);
    const session: Session = { ...file, frames, writing: new Map(), orphans: [], lastSeq, pruneFrom: 0 };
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

function own({ writing }: Session, seq: number, { run, epoch }: RunRecord): void {
  if (run.status === "running") writing.set(run.id, { seq, epoch });
}

export function create(
  session: Session,
  record: RunRecord,
  parentThreadId: string | null,
  newThread: boolean,
): AfterCommit<Creation> {
  const { db } = session;
  const first = record.idempotency && findByKey(db, record.tenant, record.idempotency.key);
  if (first) return () => ({ outcome: "repeated", record: first });

  const latest = newThread ? undefined : findThread(db, record.tenant, record.run.threadId);
  if (latest && !hasEnded(latest.status)) return () => ({ outcome: "busy", runId: unescapeText(latest.id) });
  if (latest) db.run("UPDATE runs SET latest = 0 WHERE seq = ?", latest.seq);

  const seq = ++session.lastSeq;
  const earlier = latest ? history(db, latest) : [];
  insertRun(db, seq, record, latest ? latest.parentThread : parentThreadId && escapeText(parentThreadId));
  return () => {
    own(session, seq, record);
    session.frames.begin(seq);
    return { outcome: "created", history: earlier };
  };
}

/** Null if it is refused. */
export function write(session: Session, runId: string, epoch: number, change: Change): AfterCommit | null {
  const { db, frames, writing } = session;
  const run = writing.get(runId);
  if (run?.epoch !== epoch) return null;

  const { items = [], record } = change;
  const isLast = record !== undefined && record.run.status !== "running";
  const appended = frames.append(run.seq, change.frames, isLast);
  for (const { item, hidden } of items) {
    db.run("INSERT INTO items (run, hidden, item) VALUES (?, ?, ?)", run.seq, Number(hidden), JSON.stringify(item));
  }
  if (record) updateRun(db, run.seq, { ...record, epoch });
  if (!isLast) return appended;
  return () => {
    appended();
    writing.delete(runId);
  };
}

/** Null if it is refused. */
export function claim(session: Session, record: RunRecord): AfterCommit | null {
  const row = findRun(session.db, record.tenant, record.run.id);
  if (!row) return null;
  const stored = readRecord(row);
  if (stored.run.status !== "paused" || stored.epoch !== record.epoch - 1) return null;
  updateRun(session.db, row.seq, record);
  return () => own(session, row.seq, record);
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
