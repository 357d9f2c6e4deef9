// Calls that a run does not wait for. Each awaits approval in a run of its own, which is not listed among its thread's.

import type { Page, Run } from "../schema/runs.ts";
import type { Abortable, Client } from "./client.ts";

/** How a call that did not wait has ended. */
export interface CallOutcome {
  /** The call's own run, with its `decisions`, and its result in `items`. It is `cancelled` if the call was withdrawn. */
  call: Run;
  /** The run in which the model reads the outcome, which may be unfinished. There is none if the thread was not told. */
  reply: Run | undefined;
}

/** Every entry of a list, a page at a time. */
export async function* entries<T>(read: (cursor: string | undefined) => Promise<Page<T>>): AsyncGenerator<T, void> {
  for (let cursor: string | undefined; ; ) {
    const { data, nextCursor } = await read(cursor);
    yield* data;
    if (nextCursor === null) return;
    cursor = nextCursor;
  }
}

export async function listPending(client: Client, threadId: string, options?: Abortable): Promise<Run[]> {
  const runIds = new Set<string>();
  for await (const item of entries((cursor) => client.listItems(threadId, { limit: 1000, cursor }, options))) {
    if (item.type !== "tool_result") continue;
    if (item.pendingRunId) runIds.add(item.pendingRunId);
    if (item.outcomeOf) runIds.delete(item.outcomeOf);
  }
  const runs: Run[] = [];
  for (const runId of runIds) runs.push(await client.getRun(runId, options));
  return runs.filter(({ status }) => status === "paused");
}

/** Finds the run that was given an ended call's outcome. A call completes only once some run has taken that. */
export async function outcomeOfCall(client: Client, call: Run, options: Abortable): Promise<CallOutcome> {
  if (call.parentRunId === null) throw new TypeError(`${call.id} is not the run of a call; pass a pendingRunId`);
  if (call.status !== "completed") return { call, reply: undefined };
  const { threadId } = await client.getRun(call.parentRunId, options);
  let unfinished: Run | undefined;
  for await (const { id } of entries((cursor) => client.listRuns({ threadId, cursor }, options))) {
    const run = await client.getRun(id, options);
    if (run.items.some((item) => item.type === "tool_result" && item.outcomeOf === call.id))
      return { call, reply: run };
    if (run.endedAt === null) unfinished = run;
    if (id === call.parentRunId) break;
  }
  // An outcome is in no run's items until the step that reads it.
  return { call, reply: unfinished };
}
