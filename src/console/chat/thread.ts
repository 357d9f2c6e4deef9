import { useRef } from "preact/hooks";
import type { Run, Thread } from "../../schema/runs.ts";
import { type Loaded, unlessMissing, useLoad } from "../load.ts";
import { readPages, useSession } from "../session.ts";

export interface History {
  /** Undefined before its first run. */
  thread: Thread | undefined;
  /** Oldest first, and each as it was when it was first seen. Those that an edit replaced are left out. */
  runs: Run[];
}

const POLL_MS = 2000;

/** A thread, with whatever other tabs and clients add to it. */
export function useThread(threadId: string): Loaded<History> {
  const { client } = useSession();
  const known = useRef<Run[]>([]);

  async function readRuns(signal: AbortSignal): Promise<Run[]> {
    const listed = await readPages((page) => client.listRuns({ ...page, threadId }, { signal }));
    const runs = listed.filter(({ replacedBy }) => !replacedBy).reverse();
    const byId = new Map(known.current.map((run) => [run.id, run]));
    if (byId.size > 0) return Promise.all(runs.map(({ id }) => byId.get(id) ?? client.getRun(id, { signal })));
    const items = await readPages((page) => client.listItems(threadId, page, { signal }));
    const byRun = Map.groupBy(items, (item) => item.runId);
    return runs.map((run) => ({ ...run, items: byRun.get(run.id) ?? [] }));
  }

  async function load(signal: AbortSignal): Promise<History> {
    const [latest] = (await client.listRuns({ threadId, limit: 1 }, { signal })).data;
    const thread = latest && (await client.getThread(threadId, { signal }).catch(unlessMissing));
    if (!thread) known.current = [];
    else if (latest.id !== known.current.at(-1)?.id) known.current = await readRuns(signal);
    return { thread, runs: known.current };
  }

  return useLoad(load, threadId, { everyMs: POLL_MS });
}
