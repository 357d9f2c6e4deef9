import { hasEnded } from "../../schema/terms.ts";
import { unescapeText } from "../rows.ts";
import type { Deletion } from "../store.ts";
import type { Session } from "./session.ts";
import { findThread, type LatestRun, oldestThreads, removeRunsAndItems, withSubThreads } from "./threads.ts";

export function deleteThread(session: Session, tenant: string, threadId: string): Deletion {
  const thread = findThread(session.db, tenant, threadId);
  if (!thread) return { outcome: "missing" };
  const family = withSubThreads(session.db, thread);
  const busy = family.find(({ status }) => !hasEnded(status));
  if (busy) return { outcome: "busy", runId: unescapeText(busy.id) };
  erase(session, family);
  return { outcome: "deleted" };
}

/** Where pruning starts, or null if even the oldest thread is too young. */
export function firstToPrune(session: Session, time: number): number | null {
  const [oldest] = oldestThreads(session.db, session.pruneFrom, 1);
  session.pruneFrom = oldest?.seq ?? session.pruneFrom;
  return oldest && oldest.createdAt < time ? oldest.seq : null;
}

/** Gives the latest runs of the threads that it deleted, and where the next slice starts if there is one. */
export function pruneSlice(session: Session, time: number, from: number): { runIds: string[]; next: number | null } {
  const old = oldestThreads(session.db, from).filter(({ createdAt }) => createdAt < time);
  const stale = old.filter(({ status, endedAt }) => status !== "running" && (endedAt ?? 0) < time);
  if (stale.length > 0) erase(session, stale);
  const last = old.at(-1);
  return { runIds: stale.map(({ id }) => unescapeText(id)), next: last ? last.seq + 1 : null };
}

/** Has a transaction of its own: the journal cannot be emptied in a commit that also adds to it. */
function erase({ db, frames }: Session, threads: LatestRun[]): void {
  const afterCommit = db.transaction(() => {
    const runs = threads.flatMap((thread) => removeRunsAndItems(db, thread));
    runs.forEach(frames.remove);
    return runs.some(frames.mentions) ? frames.emptyJournal() : null;
  });
  afterCommit?.();
}
