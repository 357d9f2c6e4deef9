import type { Thread } from "../../schema/runs.ts";
import { hasEnded } from "../../schema/terms.ts";
import type { Bytes } from "../../util/encoding.ts";
import type { History, KeptItem, RunRecord, StoredItem, StoredThreadState, Summary } from "../store.ts";

export interface KeptRun {
  seq: number;
  record: RunRecord;
  thread: KeptThread;
  lines: string[];
  items: (StoredItem & { seq: number })[];
  /** By digest. */
  blobs?: Map<string, KeptBlob>;
  summary?: Summary;
  /** Measured when it ends, without its blobs. */
  bytes: number;
}

export interface KeptBlob {
  key: string;
  bytes: Bytes;
  /** How many runs wrote it. */
  runs: number;
}

export interface KeptThread {
  tenant: string;
  id: string;
  owner: string | null;
  parentId: string | null;
  createdAt: string;
  /** `seq` is that of the run that gave it, or 0 if it was set for good. */
  title: { text: string; seq: number } | null;
  /** Oldest first. */
  runs: KeptRun[];
  /** By hook. */
  states?: Map<string, StoredThreadState>;
}

export const isCurrent = ({ record }: KeptRun): boolean => record.run.replacedBy === undefined;

export const shownItems = (run: KeptRun): KeptRun["items"] => run.items.filter(({ hidden }) => !hidden);

export function unfinishedRun({ runs }: KeptThread): RunRecord | undefined {
  const record = runs.at(-1)?.record;
  return record && !hasEnded(record.run.status) ? record : undefined;
}

export function describeThread({ id, title, owner, createdAt, runs }: KeptThread): Thread {
  const updatedAt = runs.at(-1)?.record.run.createdAt ?? createdAt;
  return { id, title: title?.text ?? null, user: owner, createdAt, updatedAt };
}

/** Marks the run `runId` and every later one as replaced. False if it is not a current run of the thread. */
export function rewind(thread: KeptThread, runId: string, replacedBy: string): boolean {
  const index = thread.runs.findLastIndex((run) => run.record.run.id === runId && isCurrent(run));
  if (index < 0) return false;
  for (const run of thread.runs.slice(index).filter(isCurrent)) {
    run.record = { ...run.record, run: { ...run.record.run, replacedBy } };
    if (thread.title?.seq === run.seq) thread.title = null;
  }
  return true;
}

/** Walks back from the latest run, so with a summary it never visits the runs that the summary stands for. */
export function historyOf({ runs, states }: KeptThread, summarised: boolean): History {
  const needed: KeptRun[] = [];
  let summary: Summary | null = null;
  for (let i = runs.length - 1; i >= 0; i--) {
    const run = runs[i] as KeptRun;
    if (!isCurrent(run)) continue;
    needed.push(run);
    if (summarised) summary ??= run.summary ?? null;
    if (summary?.runId === run.record.run.id) break;
  }
  const carry = needed[0]?.record.carry ?? {};
  const items: KeptItem[] = [];
  for (const run of needed.reverse()) for (const { item } of run.items) items.push(item);
  return { summary, items, carry, states: states ? [...states.values()] : [] };
}
