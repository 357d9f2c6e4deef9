import type { Context } from "hono";
import type { MessageItem, NamedCall } from "../../dialects/encoder.ts";
import { type ParsedRequest, readAt } from "../../dialects/parser.ts";
import { isDecision, type WaitAnswer } from "../../runtime/pause/answers.ts";
import type { RunHandle } from "../../runtime/readers/follow.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal } from "../../schema/errors.ts";
import { isJoinedItem, readWireCallId, runOfApproval, wireCallId } from "../../schema/ids.ts";
import { ThreadId } from "../../schema/requests.ts";
import type { Run, RunSummary } from "../../schema/runs.ts";
import type { Scope } from "../../schema/scope.ts";
import { fingerprint } from "../../util/digest.ts";
import { createPacer } from "../../util/pace.ts";
import type { Env } from "../env.ts";
import { allowSilence } from "../respond.ts";
import { type ProtocolRequest, threadOf } from "./request.ts";

// What the routes of `useChat` and of AG-UI have in common: a chat's thread, answers to a pause, and edits.

/** A request, as far as it has been read before it is known to be a question or an answer. */
export interface Chat {
  c: Context<Env>;
  runtime: Runtime;
  incoming: ProtocolRequest;
  threadId: string | undefined;
  parsed: ParsedRequest;
}

/** The stored thread that a request is for: that of the header, or else the client's own if the agent accepts that. */
export function chatThread(
  c: Context<Env>,
  incoming: ProtocolRequest,
  field: string,
  chatId: unknown,
): string | undefined {
  const named = threadOf(c);
  if (named !== undefined || chatId === undefined || chatId === null || !incoming.takes("thread", field)) return named;
  return readAt(field, ThreadId, chatId);
}

// A client's history can say anything, so an answer is only an id with a verdict or a result. The rest is what the run
// saved. Each id names its run, since a chat client sends back nothing else that does.

/** Answers as a client sent them: a result has its call's shown id. */
type SentAnswers = readonly WaitAnswer[];

const idOf = (answer: WaitAnswer) => (isDecision(answer) ? answer.approvalId : answer.callId);

/** The run that these answers are for, if it is the caller's, this agent's and on the thread that the request names. */
export async function answeredRun({ c, runtime, incoming, threadId }: Chat, answers: SentAnswers): Promise<Run> {
  if (new Set(answers.map(idOf)).size < answers.length)
    throw new Refusal("invalid_request", "a call is answered twice");
  const named = answers.find(isDecision)?.approvalId;
  const runId = named === undefined ? readWireCallId(answers.map(idOf).at(-1) ?? "")?.runId : runOfApproval(named);
  const run = await runtime.answeredRun(c.var.auth, runId ?? "", answers);
  // An approver may read another user's run, but has no part in their chat.
  if (threadId !== undefined) await runtime.thread(c.var.auth, threadId);
  if (run.agent === incoming.agent.name && run.threadId === (threadId ?? run.threadId)) return run;
  throw new Refusal("not_found", "no such run");
}

/**
 * A client goes on sending its answers, so those that the run has already had are passed over, as long as one is new.
 * One that the run never asked for refuses them all.
 */
export async function takeAnswers({ c, runtime }: Chat, run: Run, sent: SentAnswers): Promise<RunHandle> {
  const give = (answers: readonly WaitAnswer[]) =>
    runtime.answer(run.id, answers, { auth: c.var.auth, streamed: true });
  const answers = sent.map((answer) => {
    const named = isDecision(answer) ? undefined : readWireCallId(answer.callId);
    return named?.runId === run.id ? { ...answer, callId: named.callId } : answer;
  });
  const waiting = new Set([
    ...run.approvals.map((one) => one.approvalId),
    ...run.toolRequests.map((one) => one.callId),
  ]);
  const ended = endedCalls(run);
  const fresh = answers.filter((answer) => waiting.has(idOf(answer)));
  const isDoubtful = (id: string) => !waiting.has(id) && !(fresh.length > 0 && ended.has(id));
  // The runtime refuses an answer to what does not wait, and changes nothing. The refusal's code says if it ever
  // waited.
  const pace = createPacer();
  for (const stale of answers.filter((answer) => isDoubtful(idOf(answer)))) {
    await pace();
    await give([stale]).catch((error) => {
      if (fresh.length === 0 || !(error instanceof Refusal) || error.code !== "already_decided") throw error;
    });
  }
  allowSilence(c);
  return give(fresh);
}

/** A new message cancels a stored thread's paused run, so any results that come with it are too late. */
export async function nameLateResults(
  { c, runtime, incoming, threadId }: Chat,
  callIds: readonly string[],
): Promise<void> {
  const sent = new Set(callIds.filter(readWireCallId));
  if (threadId === undefined || sent.size === 0) return;
  const [latest] = (await runtime.runs(c.var.auth, { threadId, limit: 1 })).data;
  if (latest?.toolRequests.some(({ callId }) => sent.has(wireCallId(latest.id, callId)))) incoming.ignore("tool_calls");
}

function endedCalls({ items }: Run): Set<string> {
  return new Set(items.flatMap((item) => (item.type === "tool_result" ? [item.callId] : [])));
}

/** A paused run's calls whose results are still to come, whether or not they have been answered. */
export function openCalls(run: Run): NamedCall[] {
  const ended = endedCalls(run);
  const calls = [...run.items.filter((item) => item.type === "tool_call"), ...run.approvals, ...run.toolRequests];
  const names = new Map(calls.map(({ callId, name }) => [callId, name]));
  return [...names].flatMap(([callId, name]) => (ended.has(callId) ? [] : [{ callId, name }]));
}

/** For `catch`: gives undefined for what is not found, and throws any other error again. */
export function unlessMissing(error: unknown): undefined {
  if (!(error instanceof Refusal) || error.code !== "not_found") throw error;
}

const PAGE_SIZE = 100;

/**
 * A thread's runs that are not replaced, newest first. An edit whose input was not stored has replaced nothing, so it
 * does not stand for its message, and counts only if other input has joined it.
 */
export async function* currentRuns(
  runtime: Runtime,
  scope: Scope,
  threadId: string,
  limit: number = PAGE_SIZE,
): AsyncGenerator<RunSummary, void> {
  for (let cursor: string | undefined; ; ) {
    const { data, nextCursor } = await runtime.runs(scope, { threadId, limit, cursor });
    for (const [i, run] of data.entries()) {
      if (run.replacedBy !== undefined) continue;
      // An edit that has taken effect has replaced the run before it. One page shows both as they were at one time.
      const earlier =
        run.replaces && (data[i + 1] ?? (await runtime.summary(scope, run.replaces).catch(unlessMissing)));
      if (!earlier || earlier.replacedBy !== undefined) yield run;
      else if (isJoinedItem((await runtime.run(scope, run.id)).items[0] ?? {})) yield { ...run, messageId: undefined };
    }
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
  return id.startsWith("item_") ? `run_${id.split("_", 2)[1]}` : id;
}

/** Where a question that is asked again stands in its thread. */
interface Place {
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

/**
 * A question that joined a run is replaced with the whole of that run. These are the run's messages from before the
 * question, which the page still shows, and so must go to the new run too.
 */
export async function saidBeforeJoin<Message extends { id?: string; role: string }>(
  { c, runtime }: Chat,
  messages: readonly Message[],
  replace: string | undefined,
): Promise<Set<Message>> {
  const places = messages.flatMap(({ role }, i) => (role === "user" ? [i] : []));
  const question = messages[places.at(-1) ?? 0];
  if (replace === undefined || !isJoinedItem(question ?? {})) return new Set();
  // They are counted, since after one edit the page's ids are those of a run that is gone.
  const stored = questionsOf(await runtime.run(c.var.auth, replace));
  const earlier = stored.findLastIndex((item) => item.id === question?.id || !isJoinedItem(item));
  return new Set(messages.slice(places.at(-1 - Math.max(earlier, 0)) ?? 0, places.at(-1)));
}

function questionsOf({ items }: Run): MessageItem[] {
  return items.flatMap((item) => (item.type === "message" && item.role === "user" ? [item] : []));
}

/** Whether this text, as it was published, is the last question that a run began with, or one that joined it. */
export async function wasAsked(runtime: Runtime, scope: Scope, runId: string, text: string): Promise<boolean> {
  const questions = questionsOf(await runtime.run(scope, runId));
  const own = questions.findLast((item) => !isJoinedItem(item));
  return [own, ...questions.filter(isJoinedItem)].some((question) => question?.text === text);
}

/** Whether no request has a part in this run: it was started for the model to read the outcome of a call. */
export function isForOutcome(run: Run): boolean {
  return isJoinedItem(run.items[0] ?? {}) && questionsOf(run).length === 0;
}
