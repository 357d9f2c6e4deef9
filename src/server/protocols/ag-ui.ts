import type { Context } from "hono";
import { agUiEncoder } from "../../dialects/ag-ui/encoder.ts";
import { type AgUiRequest, decisionOf, readAgUiHistory, resultsOf } from "../../dialects/ag-ui/parser.ts";
import { dataFrames, type NamedCall } from "../../dialects/encoder.ts";
import { OPTION_NAMES, readOptions, readUiTools, textsOf } from "../../dialects/ui/parser.ts";
import { isDecision, type WaitAnswer } from "../../runtime/pause/answers.ts";
import type { RunHandle } from "../../runtime/readers/follow.ts";
import type { Starter } from "../../runtime/requests.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { type ErrorCode, Refusal } from "../../schema/errors.ts";
import { isJoinedItem, wireCallId } from "../../schema/ids.ts";
import { isRecord } from "../../schema/json.ts";
import type { ClientResult } from "../../schema/requests.ts";
import type { Run, RunSummary } from "../../schema/runs.ts";
import { fingerprint } from "../../util/digest.ts";
import { inSlices } from "../../util/pace.ts";
import type { Env } from "../env.ts";
import { allowSilence } from "../respond.ts";
import {
  answeredRun,
  type Chat,
  chatThread,
  currentRuns,
  findPlace,
  keptMessageId,
  nameLateResults,
  openCalls,
  runOfMessage,
  saidBeforeJoin,
  takeAnswers,
  unlessMissing,
  wasAsked,
} from "./chats.ts";
import { requireAgent } from "./models.ts";
import { ProtocolRequest, type StartRequest } from "./request.ts";
import { streamEncoded } from "./stream.ts";

// AG-UI. An approval is an interrupt, and its answer comes in the `resume` of the client's next run.
// A client tool's result comes as a message.

/** The protocol answers a resume that does not fit with an event, rather than a status. */
const BAD_RESUME: readonly ErrorCode[] = ["invalid_request", "not_found", "already_decided"];

export async function runAgent(
  c: Context<Env>,
  runtime: Runtime,
  name: string,
  request: AgUiRequest,
): Promise<Response> {
  const agent = requireAgent(runtime, name);
  const incoming = new ProtocolRequest(c, runtime, agent, { lenient: true });
  const tools = await inSlices(readUiTools(incoming, request.tools));
  const threadId = chatThread(c, incoming, "threadId", request.threadId);
  const { state, context, forwardedProps } = request;
  const props = isRecord(forwardedProps) ? forwardedProps : {};
  if (isUsed(state)) incoming.ignore("state");
  if (isUsed(context)) incoming.ignore("context");
  if (isUsed(forwardedProps, OPTION_NAMES)) incoming.ignore("forwardedProps");
  const chat = { c, runtime, incoming, threadId, parsed: { ...(await inSlices(readOptions(incoming, props))), tools } };

  const results = await inSlices(resultsOf(request.messages));
  if (!request.resume?.length && results.length === 0) return (await reconnect(chat, request)) ?? ask(chat, request);
  if (isKept(chat)) await runtime.thread(c.var.auth, chat.threadId);
  return (await answer(chat, request, results).catch(resumeError)) ?? ask(chat, request);
}

/** Clients send `{}` and `[]` for what they do not use. */
function isUsed(value: unknown, except: readonly string[] = []): boolean {
  if (typeof value !== "object") return value !== undefined;
  if (Array.isArray(value)) return value.length > 0;
  return Object.keys(value ?? {}).some((key) => !except.includes(key));
}

/** Gives nothing if the client is only dismissing interrupts, as it must before a new message. */
async function answer(chat: Chat, request: AgUiRequest, results: readonly ClientResult[]) {
  const { incoming } = chat;
  const entries = request.resume ?? [];
  const answers = [...entries.map(decisionOf), ...results];
  const run = await answeredRun(chat, answers);
  const isDismissed = entries.every(({ status }) => status === "cancelled") && request.messages.at(-1)?.role === "user";
  if (isDismissed && (run.approvals.length === 0 || isKept(chat))) return undefined;

  // A client whose response was cut sends its answers again.
  const isRepeat = incoming.agent.resume && hasTaken(run, answers);
  const answered = new Set(entries.map(({ interruptId }) => interruptId));
  if (!isRepeat && entries.length > 0 && run.approvals.some(({ approvalId }) => !answered.has(approvalId))) {
    throw new Refusal("invalid_request", "resume: Must answer every interrupt that waits");
  }
  const roles = request.messages.map(({ role }) => role);
  if (roles.at(-1) === "user" && roles.includes("assistant")) incoming.ignore("messages");
  if (isRepeat) return replay(chat, request, run.id);
  return respond(chat, request, await takeAnswers(chat, run, answers), { open: openCalls(run) });
}

/** Whether a run has these same decisions already, and no longer waits for any of these results. */
function hasTaken({ id, decisions, items, toolRequests }: Run, answers: readonly WaitAnswer[]): boolean {
  const verdicts = new Map(decisions.map(({ approvalId, decision }) => [approvalId, decision]));
  const calls = new Set(items.flatMap((item) => ("callId" in item ? wireCallId(id, item.callId) : [])));
  for (const { callId } of toolRequests) calls.delete(wireCallId(id, callId));
  return answers.every((one) =>
    isDecision(one) ? verdicts.get(one.approvalId) === one.decision : calls.has(one.callId),
  );
}

/**
 * The protocol has no request for reconnecting: a client just runs again. Its history then ends in a part of the run's
 * reply, or in a question that the thread is still answering. Gives nothing for any other request.
 */
async function reconnect(chat: Chat, request: AgUiRequest): Promise<Response | undefined> {
  const { c, runtime, incoming, threadId } = chat;
  const { auth } = c.var;
  const { messages } = request;
  const last = messages.at(-1);
  if (!incoming.agent.resume || !last) return undefined;

  let run: RunSummary | undefined;
  if (last.role !== "user") run = await runtime.summary(auth, runOfMessage(last.id)).catch(unlessMissing);
  else if (isKept(chat)) {
    const [latest] = (await runtime.runs(auth, { threadId, limit: 1 })).data;
    const hasJoined = isJoinedItem(last) && runOfMessage(last.id) === latest?.id;
    const isAnswering =
      latest?.status === "running" && (hasJoined || latest.messageId === (await keptMessageId(last.id)));
    if (isAnswering && (await wasAsked(runtime, auth, latest.id, lastText(messages)))) run = latest;
  }
  if (run?.agent !== incoming.agent.name || run.threadId !== (threadId ?? run.threadId)) return undefined;
  // An approver may read another user's run, but has no part in their chat.
  await runtime.thread(auth, run.threadId);
  return replay(chat, request, run.id);
}

async function replay(chat: Chat, request: AgUiRequest, runId: string): Promise<Response> {
  allowSilence(chat.c);
  return respond(chat, request, await chat.runtime.replay(chat.c.var.auth, runId), { isReplay: true });
}

async function respond(
  { c, runtime, incoming }: Chat,
  request: AgUiRequest,
  handle: Pick<RunHandle, "run" | "feed">,
  { open = [], isReplay }: { open?: readonly NamedCall[]; isReplay?: boolean },
): Promise<Response> {
  // The checked copy of the body lacks the fields that are not read here, and a snapshot must not lose them.
  const { messages: sent } = await c.req.json<AgUiRequest>();
  const encoder = agUiEncoder({ run: handle.run, agent: incoming.agent, request, sent, open, isReplay });
  const awaited = open.map(({ callId }) => callId);
  return streamEncoded(c, runtime, handle, { encoder, awaited, headers: incoming.headers });
}

function isKept(chat: Chat): chat is Chat & { threadId: string } {
  return chat.threadId !== undefined && chat.incoming.accepts("thread");
}

function lastText(messages: AgUiRequest["messages"]): string {
  const last = messages.at(-1);
  return last?.role === "user" ? textsOf(last.content, `messages[${messages.length - 1}]`).join("\n") : "";
}

function resumeError(error: unknown): Response {
  if (!(error instanceof Refusal) || !BAD_RESUME.includes(error.code)) throw error;
  const { code, message, details } = error;
  const event = dataFrames({ type: "RUN_ERROR", code, message, metadata: details?.outcome ? details : undefined });
  return new Response(event, { headers: { "content-type": "text/event-stream" } });
}

async function ask(chat: Chat, request: AgUiRequest): Promise<Response> {
  const { c, incoming, threadId, parsed } = chat;
  const replace = isKept(chat) ? await runToReplace(chat, chat.threadId, request) : undefined;
  const again = await saidBeforeJoin(chat, request.messages, replace);
  const history = [
    ...parsed.history,
    ...(await readAgUiHistory(incoming, request.messages, threadId !== undefined, again)),
  ];
  await nameLateResults(
    chat,
    request.messages.flatMap((one) => (one.role === "tool" && one.toolCallId) || []),
  );
  const asked: StartRequest = { ...parsed, history, threadId, allNew: again.size > 0 };
  const more: Partial<Starter> = {};
  if (isKept(chat)) {
    const question = request.messages.findLast(({ role }) => role === "user");
    asked.replace = replace;
    more.messageId = await keptMessageId(question?.id);
    more.supersede = true;
    if (incoming.agent.resume) {
      asked.onDisconnect = "continue";
      // A client that saw nothing of its run, and finds it ended, is told from one that regenerates only by its `runId`.
      const { runId } = request;
      if (runId !== undefined && c.req.header("idempotency-key") === undefined)
        more.idempotencyKey = await fingerprint({ threadId, runId, question });
    }
  }
  const handle = await incoming.start(asked, true, more);
  return respond(chat, request, handle, { isReplay: !handle.driven });
}

/**
 * The protocol has no word for an edit: the history just ends in a message that the thread has already answered.
 * A client that sends one message at a time may use one id for all, so alone it must have the same text too.
 */
async function runToReplace({ c, runtime }: Chat, threadId: string, { messages }: AgUiRequest) {
  const question = messages.at(-1);
  if (question?.role !== "user") return undefined;
  const ids = messages.map(({ id }) => id);
  const place = await findPlace(currentRuns(runtime, c.var.auth, threadId), ids);
  if (!place?.isExact) return undefined;
  const text = lastText(messages);
  const isInHistory = messages.some(({ role }) => role === "assistant") && ids.indexOf(question.id) === ids.length - 1;
  return isInHistory || (await wasAsked(runtime, c.var.auth, place.run.id, text)) ? place.run.id : undefined;
}
