import { isClientTool } from "../../dialects/encoder.ts";
import {
  answeredIn,
  authorOf,
  callsMessage,
  FOLLOWED,
  resultMessage,
  type SentMessage,
  textMessage,
} from "../../dialects/history.ts";
import { requestedPart } from "../../dialects/openai/wire.ts";
import { OUTPUT_BLOCK, REFUSAL_BLOCK, readOutputItemId, runOfResponse } from "../../dialects/responses/encoder.ts";
import { parseResponses, type Reference, type ResponsesRequest } from "../../dialects/responses/parser.ts";
import { RESPONSES } from "../../dialects/responses/wire.ts";
import { textParts } from "../../dialects/wire.ts";
import { Refusal, wrongField } from "../../schema/errors.ts";
import type { ToolRequest } from "../../schema/events.ts";
import type { FileInfo, MessageFile } from "../../schema/files.ts";
import { callersId, itemId, wireCallId } from "../../schema/ids.ts";
import { jsonText } from "../../schema/json.ts";
import { type Part, partsOfType } from "../../schema/parts.ts";
import { ToolName } from "../../schema/requests.ts";
import type { Item, RunSummary } from "../../schema/runs.ts";
import { toBase64InSteps } from "../../util/large-text.ts";
import { createPacer, inSlices, isStepDue } from "../../util/pace.ts";
import { currentRuns, isForOutcome } from "./chats.ts";
import { readInherited, withInherited } from "./inherited.ts";
import type { StartRequest } from "./request.ts";
import { type Access, ownRun, withProvidersItems } from "./stored-items.ts";

// A Responses request may name what is stored in place of sending it: `previous_response_id` and `item_reference`.

interface Following<T> extends Access {
  /** What the request itself holds. */
  sent: readonly SentMessage[];
  /** Whether its text may be stored, as it would be on the thread that it follows. */
  keepsText: boolean;
  /** `copied` is the run whose thread the history is a copy of, if it is one. */
  open(start: StartRequest, copied?: RunSummary): Promise<T>;
}

/**
 * Calls `open` with the request, its history made whole from what it names. Stored history comes with the threads that
 * it was copied from, since their hooks may have to remember something about it, such as which values are secret.
 */
export async function continueFrom<T>(
  access: Access,
  request: ResponsesRequest,
  open: (start: StartRequest) => Promise<T>,
): Promise<T> {
  const { previous_response_id: previous } = request;
  const { body, runs, paths } = await withProvidersItems(access, request);
  const earlier = await readInherited(access, body);
  const addedTools = earlier.added.map(({ tools }) => tools);
  const { history: given, ...options } = await inSlices(parseResponses(body, access.incoming, addedTools));
  const resolved = await resolveReferences(access, given);
  const named = [...runs, ...resolved.named];
  const { history: sent, keep } = await inSlices(withInherited(access, earlier, resolved.messages, body));
  function openWith(start: StartRequest, copied?: RunSummary): Promise<T> {
    const sources = [...named, ...(copied ? [copied] : [])].sort((a, b) => b.createdAt.localeCompare(a.createdAt));
    const threadIds = [...new Set(sources.map(({ threadId }) => threadId))];
    const isOwn = (one: SentMessage | Reference): one is SentMessage =>
      one.role !== "reference" && !paths.has(one.path);
    return open({
      ...options,
      ...start,
      keep,
      ownMessages: previous || named.length > 0 ? given.filter(isOwn) : undefined,
      branchOf: threadIds.length > 0 ? threadIds : undefined,
      places: earlier.places,
      follows: copied?.id,
    });
  }
  const keepsText = request.store !== false || access.runtime.storesAll(access.incoming.agent.name);
  return previous ? follow(previous, { ...access, sent, keepsText, open: openWith }) : openWith({ history: sent });
}

/** Replaces each reference with the item that it names, as that was published. `named` are the runs of those items. */
async function resolveReferences(
  access: Access,
  history: readonly (SentMessage | Reference)[],
): Promise<{ messages: SentMessage[]; named: RunSummary[] }> {
  const named: RunSummary[] = [];
  const itemsByRun = new Map<string, Map<string, Item>>();
  const seen = new Set<string>();

  async function resolve({ path, id }: Reference): Promise<SentMessage | undefined> {
    const { prefix, runId, local = "" } = readOutputItemId(id) ?? {};
    // Reasoning is for its own provider alone, and `withProvidersItems` has found all that there is for that.
    const isReasoning = prefix === "rs" || (id.startsWith("rs_") && !access.incoming.isNative);
    if (isReasoning || local === REFUSAL_BLOCK) return undefined;
    // Otherwise a small request could name one long answer thousands of times.
    if (seen.has(id)) throw wrongField(path, "This item is already in the input");
    seen.add(id);
    const run = await ownRun(access, runId);
    if (!run) throw wrongField(path, "No such item", "not_found");
    named.push(run);
    if (local === OUTPUT_BLOCK) return textMessage(path, "assistant", run.output);

    const items =
      itemsByRun.get(run.id) ??
      new Map((await access.runtime.madeItems(access.auth, run.id)).map((item) => [item.id, item]));
    itemsByRun.set(run.id, items);
    const item = items.get(itemId(run.id, prefix === "fc" ? `c${local}` : local));
    if (item?.type === "message") return textMessage(path, "assistant", item.text);
    if (item?.type !== "tool_call") throw wrongField(path, "No such item", "not_found");
    const { name, input } = run.toolRequests.find(({ callId }) => callId === local) ?? item;
    return callsMessage(path, [{ callId: wireCallId(run.id, local), name, input }]);
  }

  const messages: SentMessage[] = [];
  const pace = createPacer();
  for (const one of history) {
    if (one.role === "reference") await pace();
    const resolved = one.role === "reference" ? await resolve(one) : one;
    if (resolved) messages.push(resolved);
  }
  return { messages, named };
}

/** The runs that a request is about to follow on their own thread. The store cannot tell yet that they are taken. */
const followed = new Set<string | undefined>();

/**
 * Responses form a tree, and a thread is a line. So the first request to follow a response goes on with its thread,
 * and any other is a branch: a fresh thread that begins with a copy of the history.
 */
async function follow<T>(responseId: string, following: Following<T>): Promise<T> {
  const runId = runOfResponse(responseId);
  const isFirst = following.keepsText && !followed.has(runId);
  if (isFirst) followed.add(runId);
  try {
    const run = await ownRun(following, runId);
    if (!run) throw missing();
    const answered = await callsAnswered(run, following);
    const exchange = isFirst ? await extend(run, answered, following) : undefined;
    if (exchange) return exchange;
    const history = [...(await historyBefore(run, answered, following)), ...following.sent];
    return await following.open({ history }, run);
  } finally {
    if (isFirst) followed.delete(runId);
  }
}

const missing = () => wrongField(FOLLOWED, "No such response", "not_found");

/** The calls of a run that a request has results for, by their ids in the run. Each has its provider's fields, if it has any. */
type Answered = ReadonlyMap<string, ToolRequest["native"]>;

async function callsAnswered(
  run: RunSummary,
  { runtime, auth, incoming, sent }: Following<unknown>,
): Promise<Answered> {
  const answered = new Map<string, ToolRequest["native"]>();
  for (const callId of answeredIn(sent, run.id)) answered.set(callId, undefined);
  if (!incoming.isPassthrough) return answered;
  const left = new Set(sent.flatMap((message) => (message.role === "tool" ? message.callId : [])));
  function find(calls: readonly ToolRequest[]): void {
    for (const call of calls) if (left.delete(callersId(run.id, call))) answered.set(call.callId, call.native);
  }
  find(run.toolRequests);
  const events = left.size > 0 ? (await runtime.responses(auth, run.id)).flat() : [];
  find(events.filter((event) => event.type === "tool.request").reverse());
  return answered;
}

/** Calls as their caller was given them. */
function givenCalls(runId: string, calls: readonly ToolRequest[]): SentMessage {
  const parts = calls.map((call) => {
    const callId = callersId(runId, call);
    return requestedPart(RESPONSES, { ...call, callId }, { call_id: callId });
  });
  return { path: FOLLOWED, role: "assistant", parts };
}

/** Adds the request to the run's own thread, unless another request has followed that response. */
async function extend<T>(
  run: RunSummary,
  answered: Answered,
  { runtime, auth, sent, open }: Following<T>,
): Promise<T | undefined> {
  const { id, threadId, toolRequests } = run;
  const waiting = new Set(toolRequests.map(({ callId }) => callId));
  if ([...answered.keys()].some((callId) => !waiting.has(callId))) return undefined;
  const outcomeRuns = await outcomeRunsAfter(run, { runtime, auth });
  if (!outcomeRuns) return undefined;

  const repeated = callsIn(sent);
  const calls = toolRequests.filter((call) => !repeated.has(callersId(id, call)));
  const history = [givenCalls(id, calls), ...sent];
  return open({ threadId, allNew: true, history }).catch((error) => {
    // A run that is still unfinished, and whose calls are not being answered, has no end to branch from.
    const isOvertaken = error instanceof Refusal && error.code === "thread_busy";
    // Nor may a branch leave behind an outcome that is being read.
    const busy = isOvertaken ? error.details?.runId : undefined;
    if (isOvertaken && !outcomeRuns.has(busy) && (busy !== id || waiting.size > 0)) return undefined;
    throw error;
  });
}

/**
 * The ids of the runs that follow this one in its thread. Undefined unless the server started each of them itself, for
 * the model to read the outcome of a call: the caller has had no response from such a run, so cannot follow it.
 */
async function outcomeRunsAfter(
  { id, threadId }: RunSummary,
  { runtime, auth }: Pick<Access, "runtime" | "auth">,
): Promise<Set<unknown> | undefined> {
  const later = new Set<unknown>();
  for await (const run of currentRuns(runtime, auth, threadId, 1)) {
    if (run.id === id) return later;
    if (!isForOutcome(await runtime.run(auth, run.id))) break;
    later.add(run.id);
  }
  return undefined;
}

/** Some clients send the calls again with their results. */
function callsIn(sent: readonly SentMessage[]): Set<string> {
  const calls = sent.flatMap(({ parts }) => partsOfType(parts, "call"));
  return new Set(calls.map(({ call }) => call.callId));
}

/**
 * The run's thread as far as the calls that the request answers, or else to the end of the run.
 * As in any history that starts a run, the agent's own calls are left out.
 */
async function historyBefore(
  run: RunSummary,
  answered: Answered,
  following: Following<unknown>,
): Promise<SentMessage[]> {
  const { sent, incoming } = following;
  const isLast = (item: Item) => answered.size === 0 || (item.type === "tool_call" && answered.has(item.callId));
  const thread = await threadThrough(run, following);
  const items = thread.slice(0, thread.findLastIndex((item) => item.runId === run.id && isLast(item)) + 1);
  if (items.length === 0) throw missing();

  const idOf = ({ runId, callId }: { runId: string; callId: string }) =>
    callersId(runId, { callId, native: answered.get(callId) });
  const closed = new Set(items.flatMap((item) => (item.type === "tool_result" ? idOf(item) : [])));
  for (const callId of answered.keys()) closed.add(idOf({ runId: run.id, callId }));
  for (const callId of callsIn(sent)) closed.delete(callId);
  const isCallers = (name: string) => isClientTool(incoming.agent, name) && ToolName.safeParse(name).success;

  const messages: SentMessage[] = [];
  const kept = new Set<string>();
  const pace = createPacer();
  for (const item of items) {
    if (isStepDue()) await pace();
    if (item.type === "message") {
      const files = await Promise.all((item.files ?? []).map((file) => loadFile(file, following)));
      const author = item.author ?? authorOf(item.role);
      const parts = [...textParts(item.text, author), ...files.map((file): Part => ({ type: "file", author, file }))];
      messages.push({ path: FOLLOWED, role: item.role, parts });
    } else if (item.type === "tool_call" && isCallers(item.name) && closed.has(idOf(item))) {
      kept.add(idOf(item));
      const { runId, callId, name, input } = item;
      messages.push(givenCalls(runId, [{ callId, name, input, native: answered.get(callId) }]));
    } else if (item.type === "tool_result" && kept.has(idOf(item))) {
      const outcome = item.status === "ok" ? { output: item.output } : { error: jsonText(item.output) };
      messages.push(resultMessage(FOLLOWED, idOf(item), outcome));
    } else if (item.type === "tool_result" && !item.pendingRunId && (item.status === "ok" || item.status === "error")) {
      incoming.noteUnseen("tool", item.name);
    }
  }
  return messages;
}

/** A thread's items, up to the page that has this run's last one. */
async function threadThrough({ id, threadId }: RunSummary, { runtime, auth }: Access): Promise<Item[]> {
  const items: Item[] = [];
  let isReached = false;
  const pace = createPacer();
  for (let cursor: string | undefined; ; ) {
    const { data, nextCursor } = await runtime.items(auth, threadId, { limit: 1000, cursor });
    await pace();
    items.push(...data);
    isReached ||= data.some(({ runId }) => runId === id);
    if (nextCursor === null || (isReached && items.at(-1)?.runId !== id)) return items;
    cursor = nextCursor;
  }
}

async function loadFile({ id }: FileInfo, { runtime, auth }: Access): Promise<MessageFile> {
  const { mediaType, name, data } = await runtime.file(auth, id);
  return { mediaType, ...(name !== null && { name }), data: await inSlices(toBase64InSteps(data)) };
}
