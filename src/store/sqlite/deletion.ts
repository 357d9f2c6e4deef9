import type { RunStatus } from "../../schema/terms.ts";
import { PAGE_SIZE, SLICE, SLICE_ROWS } from "../pages.ts";
import { escapeText, unescapeText } from "../rows.ts";
import { familyOf } from "../rules.ts";
import type { Deletion, Erasure, RunRecord } from "../store.ts";
import { removeReasons } from "./audit.ts";
import type { Sized } from "./frames.ts";
import { recordAt, releaseBlob, removePauseRows } from "./runs.ts";
import type { Session } from "./session.ts";
import { type LatestRun, removeStates, subThreads, type ThreadKey, threadsOf, unfinishedRun } from "./threads.ts";

// A deletion is made in slices, so that other requests get turns. A slice has about `SLICE_ROWS` rows.

/** Deletes one slice of a user's threads. It gives `deleted` only if it found none. */
export function eraseSlice(session: Session, tenant: string, user: string): Erasure {
  const busy = session.db.value<string>(
    "SELECT id FROM runs INDEXED BY runs_by_owner WHERE status IN ('running', 'paused') AND tenant = ? AND owner = ?",
    escapeText(tenant),
    escapeText(user),
  );
  if (busy !== null) return { outcome: "busy", runId: unescapeText(busy) };
  const threads = threadsOf(session.db, tenant, user, SLICE);
  if (threads.length === 0) return { outcome: "deleted" };
  const erasure = deleteFamilies(session, threads);
  return erasure.outcome === "busy" ? erasure : { outcome: "more" };
}

/** Deletes one slice of some threads and of their sub-agents' threads. */
export function deleteFamilies(session: Session, roots: LatestRun[]): Erasure {
  const leaves: LatestRun[] = [];
  const parents: LatestRun[] = [];
  let isWhole = true;
  const family = familyOf(roots, {
    keyOf: ({ seq }) => seq,
    unfinishedRun,
    subThreads(thread) {
      const children = subThreads(session.db, thread);
      (children.length === 0 ? leaves : parents).push(thread);
      isWhole &&= children.length < SLICE;
      return children;
    },
  });
  if (!Array.isArray(family)) return family;
  // A parent goes after its sub-agents' threads, since they are found through it.
  const threads = isWhole ? [...leaves, ...parents.reverse()] : leaves;
  return { outcome: deleteThreads(session, threads) === family.length ? "deleted" : "more" };
}

/** What became of one slice of any deletion. */
export type Removal = Deletion | Erasure;

interface OldRun extends ThreadKey {
  seq: number;
  latest: number;
  status: RunStatus;
  createdAt: number;
  endedAt: number | null;
}

/** Continues a pass over the runs that were created before `time`, oldest first. */
export function pruneSlice(session: Session, time: number): Removal & { more: boolean; paused: RunRecord[] } {
  const { db, pruning } = session;
  const stale: OldRun[] = [];
  const paused: RunRecord[] = [];
  let next = pruning.next ?? pruning.from;
  let more = true;
  let sealedSize = 0;
  for (let rows = 0; rows < SLICE_ROWS && sealedSize < PAGE_SIZE && stale.length + paused.length < SLICE; rows++) {
    const run = db.get<OldRun>(
      `SELECT seq, tenant, thread, latest, status, created_at AS createdAt, ended_at AS endedAt
      FROM runs WHERE seq >= ? ORDER BY seq LIMIT 1`,
      next,
    );
    more = run !== undefined && run.createdAt < time;
    if (!run || !more) break;
    if (next === pruning.from) pruning.from = run.latest ? run.seq : run.seq + 1;
    next = run.seq + 1;
    if (!run.latest) continue;
    if (run.status === "paused") {
      const record = recordAt(db, run.seq);
      paused.push(record);
      sealedSize += record.sealed?.length ?? 0;
    } else if (run.status !== "running" && (run.endedAt ?? 0) < time) stale.push(run);
  }

  const left = stale.length > 0 ? stale[deleteThreads(session, stale)] : undefined;
  pruning.next = left?.seq ?? (more ? next : null);
  return { more: pruning.next !== null, paused, outcome: stale.length > 0 ? "deleted" : "missing" };
}

/**
 * Deletes threads in order until the slice is full, and returns how many are wholly gone. A thread loses its oldest
 * runs first, so what is left is still a thread. This has a transaction of its own: the journal cannot be emptied in a
 * commit that also adds to it.
 */
function deleteThreads(session: Session, threads: ThreadKey[]): number {
  const { db, frames } = session;
  // Each page that is freed is overwritten, so it counts as a row does.
  const cost = () => (db.value<number>("SELECT total_changes()") ?? 0) + (db.freePages?.() ?? 0);
  const removed: number[] = [];
  let whole = 0;
  const afterCommit = db.transaction(() => {
    const limit = cost() + SLICE_ROWS;
    for (let thread = threads[0]; thread && cost() < limit; thread = threads[whole]) {
      if (removeReasons(db, thread) === SLICE) continue;
      const sql = "SELECT seq, latest FROM runs WHERE tenant = ? AND thread = ? ORDER BY seq LIMIT 1";
      const run = db.get<{ seq: number; latest: number }>(sql, thread.tenant, thread.thread);
      if (run) removed.push(run.seq);
      if (run && !removeRun(session, run.seq)) break;
      if (run && !run.latest) continue;
      // In the same commit as the last run, so that no later thread with this id finds them.
      removeStates(db, thread);
      whole++;
    }
    return removed.some(frames.mayBeInJournal) ? frames.emptyJournal() : null;
  });
  afterCommit?.();
  return whole;
}

const PAGE_BYTES = 4096;

/**
 * Removes a run, or a slice of it if it holds more than that, and says whether it is gone. Its items go before the
 * blobs that they refer to, and its last frame goes with the run itself, so what is left can still be read.
 */
function removeRun({ db, frames }: Session, seq: number): boolean {
  let room = SLICE_ROWS;
  function removeEach<Key>(rows: Sized<Key>[], remove: (key: Key) => void): boolean {
    for (const { key, size } of rows) {
      if (room <= 0) return false;
      remove(key);
      room -= 1 + Math.floor(size / PAGE_BYTES);
    }
    return true;
  }
  const most = SLICE_ROWS + 1;
  const items = "SELECT seq AS key, octet_length(item) AS size FROM items WHERE run = ? LIMIT ?";
  const blobs = `SELECT run_blobs.digest AS key, length(bytes) AS size FROM run_blobs JOIN blobs ON id = blob
    WHERE run = ? LIMIT ?`;
  const isEmpty =
    removeEach<number>(db.all(items, seq, most), (key) => db.run("DELETE FROM items WHERE seq = ?", key)) &&
    removeEach<string>(db.all(blobs, seq, most), (digest) => releaseBlob(db, seq, digest)) &&
    removeEach(frames.rows(seq, most + 1).slice(0, -1), (last) => frames.remove(seq, last));
  if (!isEmpty) return false;
  frames.remove(seq);
  db.run("DELETE FROM runs WHERE seq = ?", seq);
  db.run("DELETE FROM summaries WHERE run = ?", seq);
  removePauseRows(db, seq);
  return true;
}
