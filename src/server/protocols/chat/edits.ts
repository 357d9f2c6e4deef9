import type { Runtime } from "../../../runtime/runtime.ts";
import { ThreadId } from "../../../schema/requests.ts";
import type { RunSummary } from "../../../schema/runs.ts";
import type { Scope } from "../../../schema/scope.ts";
import { fingerprint } from "../../../util/digest.ts";

const PAGE_SIZE = 100;

/** A thread's runs that are not replaced, newest first. */
export async function* currentRuns(runtime: Runtime, scope: Scope, threadId: string): AsyncGenerator<RunSummary, void> {
  for (let cursor: string | undefined; ; ) {
    const { data, nextCursor } = await runtime.runs(scope, { threadId, limit: PAGE_SIZE, cursor });
    yield* data.filter(({ replacedBy }) => replacedBy === undefined);
    if (nextCursor === null) return;
    cursor = nextCursor;
  }
}

/** A message's id as its run keeps it. No filter sees it, so like a thread's id it may not be free text. */
export async function keptMessageId(id: string | undefined): Promise<string | undefined> {
  return id === undefined || ThreadId.safeParse(id).success ? id : fingerprint(id);
}

/** The run that made a message, if the server gave the message its id. */
export function runOfMessage(id = ""): string {
  return id.startsWith("item_") ? `run_${id.split("_")[1]}` : id;
}

/** Where a question that is asked again stands in its thread. */
export interface Place {
  /** The run that answered it, or that stands where its answer would. */
  run: RunSummary;
  /** That run was started by this very message. */
  isExact: boolean;
}

/**
 * `ids` are those of the client's messages, up to and including the question. A question that was refused has no run,
 * so its place is after the last message that has one. If the thread knows none of them, it has no place.
 */
export async function findPlace(
  runs: AsyncIterable<RunSummary>,
  ids: readonly (string | undefined)[],
): Promise<Place | undefined> {
  const question = await keptMessageId(ids.at(-1));
  const earlier = new Set(ids.slice(0, -1).map(runOfMessage));
  let later: RunSummary | undefined;
  for await (const run of runs) {
    const isExact = question !== undefined && (run.messageId === question || run.id === runOfMessage(question));
    if (isExact) return { run, isExact };
    if (earlier.has(run.id) || (run.messageId && earlier.has(run.messageId))) return later && { run: later, isExact };
    later = run;
  }
  return undefined;
}

/** Whether a run's last question, as it was published, is this text. */
export async function wasAsked(runtime: Runtime, scope: Scope, runId: string, text: string): Promise<boolean> {
  const { items } = await runtime.run(scope, runId);
  const question = items.findLast((item) => item.type === "message" && item.role === "user");
  return question?.type === "message" && question.text === text;
}
