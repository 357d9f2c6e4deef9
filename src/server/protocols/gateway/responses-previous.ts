import { wireCallId } from "../../../runtime/run/ids.ts";
import { Refusal, wrongField } from "../../../schema/errors.ts";
import type { FileInfo, MessageFile } from "../../../schema/files.ts";
import { jsonText } from "../../../schema/json.ts";
import { ToolName } from "../../../schema/requests.ts";
import type { Item, RunSummary } from "../../../schema/runs.ts";
import { toBase64 } from "../../../util/encoding.ts";
import { isClientTool } from "../conversation.ts";
import type { Entry } from "../history.ts";
import type { Asked, Intake } from "../intake.ts";
import { answeredIn, type Exchange } from "./exchange.ts";
import { runOfResponse } from "./responses-ids.ts";
import { type Access, ownRun } from "./responses-references.ts";

// Responses form a tree, and a thread is a line. So the first request to follow a response goes on with its thread,
// and any other is a branch: a fresh thread that begins with a copy of the history.

const path = "previous_response_id";

export interface Following extends Access {
  intake: Intake;
  /** What the request itself holds. */
  sent: readonly Entry[];
  open(placed: Pick<Asked, "history" | "threadId" | "allNew">): Promise<Exchange>;
}

/** Runs that a request is about to follow on their thread. Until it has, the store still shows them as the last. */
const followed = new Set<string | undefined>();

export async function follow(responseId: string, following: Following): Promise<Exchange> {
  const runId = runOfResponse(responseId);
  const isFirst = !followed.has(runId);
  followed.add(runId);
  try {
    const run = await ownRun(following, runId);
    if (!run) throw missing();
    const exchange = isFirst ? await extend(run, following) : undefined;
    return (
      exchange ?? (await following.open({ history: [...(await historyBefore(run, following)), ...following.sent] }))
    );
  } finally {
    if (isFirst) followed.delete(runId);
  }
}

const missing = () => wrongField(path, "No such response", "not_found");

/** Adds the request to the run's own thread, unless something else has followed that response. */
async function extend(run: RunSummary, { runtime, auth, sent, open }: Following): Promise<Exchange | undefined> {
  const { id, threadId, toolRequests } = run;
  const waiting = new Set(toolRequests.map(({ callId }) => callId));
  if ([...answeredIn(sent, id)].some((callId) => !waiting.has(callId))) return undefined;
  const [latest] = (await runtime.runs(auth, { threadId, limit: 1 })).data;
  if (latest?.id !== id) return undefined;

  const repeated = callsIn(sent);
  const calls = toolRequests
    .map((call) => ({ ...call, callId: wireCallId(id, call.callId) }))
    .filter(({ callId }) => !repeated.has(callId));
  const history: Entry[] = [{ path, role: "assistant", text: "", calls }, ...sent];
  return open({ threadId, allNew: true, history }).catch((error) => {
    // A run that is still unfinished, and whose calls are not being answered, has no end to branch from.
    const isOvertaken = error instanceof Refusal && error.code === "thread_busy";
    if (isOvertaken && (error.details?.runId !== id || waiting.size > 0)) return undefined;
    throw error;
  });
}

/** Some clients send the calls again with their results. */
function callsIn(sent: readonly Entry[]): Set<string> {
  const calls = sent.flatMap((entry) => (entry.role === "assistant" && entry.calls) || []);
  return new Set(calls.map(({ callId }) => callId));
}

/**
 * The run's thread as far as the calls that the request answers, or else to the end of the run.
 * As in any history that starts a run, the agent's own calls are left out.
 */
async function historyBefore(run: RunSummary, following: Following): Promise<Entry[]> {
  const { sent, intake } = following;
  const answered = answeredIn(sent, run.id);
  const isLast = (item: Item) => answered.size === 0 || (item.type === "tool_call" && answered.has(item.callId));
  const thread = await threadThrough(run, following);
  const items = thread.slice(0, thread.findLastIndex((item) => item.runId === run.id && isLast(item)) + 1);
  if (items.length === 0) throw missing();

  const idOf = ({ runId, callId }: { runId: string; callId: string }) => wireCallId(runId, callId);
  const closed = new Set(items.flatMap((item) => (item.type === "tool_result" ? idOf(item) : [])));
  for (const callId of answered) closed.add(wireCallId(run.id, callId));
  for (const callId of callsIn(sent)) closed.delete(callId);
  const isCallers = (name: string) => isClientTool(intake.agent, name) && ToolName.safeParse(name).success;

  const entries: Entry[] = [];
  const kept = new Set<string>();
  for (const item of items) {
    if (item.type === "message") {
      const files = await Promise.all((item.files ?? []).map((file) => loadFile(file, following)));
      entries.push({ path, role: item.role, text: item.text, files });
    } else if (item.type === "tool_call" && isCallers(item.name) && closed.has(idOf(item))) {
      kept.add(idOf(item));
      const calls = [{ callId: idOf(item), name: item.name, input: item.input }];
      entries.push({ path, role: "assistant", text: "", calls });
    } else if (item.type === "tool_result" && kept.has(idOf(item))) {
      const outcome = item.status === "ok" ? { output: item.output } : { error: jsonText(item.output) };
      entries.push({ path, role: "tool", callId: idOf(item), ...outcome });
    }
  }
  return entries;
}

/** A thread's items, up to the page that has this run's last one. */
async function threadThrough({ id, threadId }: RunSummary, { runtime, auth }: Access): Promise<Item[]> {
  const items: Item[] = [];
  let isReached = false;
  for (let cursor: string | undefined; ; ) {
    const { data, nextCursor } = await runtime.items(auth, threadId, { limit: 1000, cursor });
    items.push(...data);
    isReached ||= data.some(({ runId }) => runId === id);
    if (nextCursor === null || (isReached && items.at(-1)?.runId !== id)) return items;
    cursor = nextCursor;
  }
}

async function loadFile({ id }: FileInfo, { runtime, auth }: Access): Promise<MessageFile> {
  const { mediaType, name, data } = await runtime.file(auth, id);
  return { mediaType, ...(name !== null && { name }), data: toBase64(data) };
}
