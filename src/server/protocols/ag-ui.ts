import type { Context } from "hono";
import { agUiEncoder } from "../../dialects/ag-ui/encoder.ts";
import { type AgUiRequest, decisionOf, readAgUiHistory, resultsOf } from "../../dialects/ag-ui/parser.ts";
import { dataFrames } from "../../dialects/encoder.ts";
import { OPTION_NAMES, readOptions, readUiTools, textsOf } from "../../dialects/ui/parser.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { type ErrorCode, Refusal } from "../../schema/errors.ts";
import { isRecord } from "../../schema/json.ts";
import type { ClientResult } from "../../schema/requests.ts";
import { inSlices } from "../../util/pace.ts";
import type { Env } from "../env.ts";
import {
  answeredRun,
  type Chat,
  chatThread,
  currentRuns,
  findPlace,
  keptMessageId,
  nameLateResults,
  openCalls,
  takeAnswers,
  wasAsked,
} from "./chats.ts";
import { requireAgent } from "./models.ts";
import { ProtocolRequest, streamEncoded } from "./request.ts";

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
  if (!request.resume?.length && results.length === 0) return ask(chat, request);
  if (threadId !== undefined && incoming.accepts("thread")) await runtime.thread(c.var.auth, threadId);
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
  const { c, runtime, incoming, threadId } = chat;
  const entries = request.resume ?? [];
  const answers = [...entries.map(decisionOf), ...results];
  const run = await answeredRun(chat, answers);
  const isDismissed = entries.every(({ status }) => status === "cancelled") && request.messages.at(-1)?.role === "user";
  const isSuperseded = threadId !== undefined && incoming.accepts("thread");
  if (isDismissed && (run.approvals.length === 0 || isSuperseded)) return undefined;

  const answered = new Set(entries.map(({ interruptId }) => interruptId));
  if (entries.length > 0 && run.approvals.some(({ approvalId }) => !answered.has(approvalId))) {
    throw new Refusal("invalid_request", "resume: Must answer every interrupt that waits");
  }
  const roles = request.messages.map(({ role }) => role);
  if (roles.at(-1) === "user" && roles.includes("assistant")) incoming.ignore("messages");
  const handle = await takeAnswers(chat, run, answers);
  const open = openCalls(run);
  const encoder = agUiEncoder({ run: handle.run, agent: incoming.agent, request, open });
  return streamEncoded(c, runtime, handle, {
    encoder,
    awaited: open.map(({ callId }) => callId),
    headers: incoming.headers,
  });
}

function resumeError(error: unknown): Response {
  if (!(error instanceof Refusal) || !BAD_RESUME.includes(error.code)) throw error;
  const event = dataFrames({ type: "RUN_ERROR", code: error.code, message: error.message });
  return new Response(event, { headers: { "content-type": "text/event-stream" } });
}

async function ask(chat: Chat, request: AgUiRequest): Promise<Response> {
  const { c, runtime, incoming, threadId, parsed } = chat;
  const history = [...parsed.history, ...(await readAgUiHistory(incoming, request.messages, threadId !== undefined))];
  await nameLateResults(
    chat,
    request.messages.flatMap((one) => (one.role === "tool" && one.toolCallId) || []),
  );
  const isKept = threadId !== undefined && incoming.accepts("thread");
  const replace = isKept ? await runToReplace(chat, threadId, request) : undefined;
  const question = request.messages.findLast(({ role }) => role === "user");
  const more = isKept ? { messageId: await keptMessageId(question?.id), supersede: true } : {};
  const handle = await incoming.start({ ...parsed, history, threadId, replace }, true, more);
  const encoder = agUiEncoder({ run: handle.run, agent: incoming.agent, request });
  return streamEncoded(c, runtime, handle, { encoder, headers: incoming.headers });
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
  const text = textsOf(question.content, `messages[${messages.length - 1}]`).join("\n");
  const isInHistory = messages.some(({ role }) => role === "assistant") && ids.indexOf(question.id) === ids.length - 1;
  return isInHistory || (await wasAsked(runtime, c.var.auth, place.run.id, text)) ? place.run.id : undefined;
}
