import type { Context } from "hono";
import {
  aiSdkEncoder,
  type Chunk,
  type ClientFeature,
  type EncoderOptions,
  isKnownTo,
  UI_HEADERS,
  type UiMessage,
} from "../../dialects/ai-sdk/encoder.ts";
import {
  answersOf,
  type FileReader,
  type PostedMessage,
  readUiHistory,
  type UiChatRequest,
  type UiPart,
} from "../../dialects/ai-sdk/parser.ts";
import { inputAsUiMessages, PendingCalls, replyAsUiMessages } from "../../dialects/ai-sdk/stored.ts";
import { type StreamEncoder, shownCallId } from "../../dialects/encoder.ts";
import { readOptions, readUiTools, textsOf } from "../../dialects/ui/parser.ts";
import { inlineFile } from "../../dialects/wire.ts";
import { isDecision } from "../../runtime/pause/answers.ts";
import { shuttingDown } from "../../runtime/process/admission.ts";
import type { Feed } from "../../runtime/readers/feed.ts";
import { notAccepted } from "../../runtime/run/plan.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal, wrongField } from "../../schema/errors.ts";
import { type Frame, isTerminal } from "../../schema/events.ts";
import { isJoinedItem, readWireCallId } from "../../schema/ids.ts";
import type { Item, Run, RunSummary } from "../../schema/runs.ts";
import type { Scope } from "../../schema/scope.ts";
import { hasEnded } from "../../schema/terms.ts";
import { toBase64InSteps } from "../../util/large-text.ts";
import { createPacer, inSlices } from "../../util/pace.ts";
import type { Env } from "../env.ts";
import { allowSilence, streamedBody } from "../respond.ts";
import {
  answeredRun,
  type Chat,
  chatThread,
  currentRuns,
  findPlace,
  isForOutcome,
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
import { ProtocolRequest, threadOf } from "./request.ts";
import { streamEncoded } from "./stream.ts";

// The routes for the AI SDK's `useChat`.

/** What `useChat` posts: a new message, an edit, or answers to what a paused run waits for. */
export async function chat(c: Context<Env>, runtime: Runtime, name: string, request: UiChatRequest): Promise<Response> {
  const agent = requireAgent(runtime, name);
  const incoming = new ProtocolRequest(c, runtime, agent, { lenient: true });
  const tools = await inSlices(readUiTools(incoming, request.tools));
  const threadId = chatThread(c, incoming, "id", request.id);
  const chat = {
    c,
    runtime,
    incoming,
    threadId,
    parsed: { ...(await inSlices(readOptions(incoming, request))), tools },
  };

  const open = openMessage(request);
  const hasWaited = open?.parts.some(({ approval, toolCallId = "" }) => approval || readWireCallId(toolCallId));
  return open && hasWaited ? answer(chat, open) : ask(chat, request, open);
}

/**
 * Chromium lets no page set `user-agent`, so the version of `ai` has a header of its own too, and a browser that names
 * none is taken for an older one.
 */
function clientHas(c: Context<Env>, feature: ClientFeature): boolean {
  const userAgent = c.req.header("user-agent") ?? "";
  const version = c.req.header("x-ai-sdk-version") || /\bai-sdk\/(\d\S*)/.exec(userAgent)?.[1];
  return version ? isKnownTo(feature, version) : !userAgent.startsWith("Mozilla/");
}

function encoderFor(c: Context<Env>, options: Omit<EncoderOptions, "urlOf">): StreamEncoder {
  const takesReason = clientHas(c, "takesNewFields");
  return aiSdkEncoder({ ...options, takesReason, urlOf: (file) => fileUrl(c, file) });
}

/** The assistant's message that the page will add the response to. An approval may be answered in any of them. */
function openMessage({ messages, trigger, messageId }: UiChatRequest): PostedMessage | undefined {
  if (trigger === "regenerate-message") return undefined;
  const open = messages.find(({ id }) => id !== undefined && id === messageId) ?? messages.at(-1);
  return open?.role === "assistant" ? open : undefined;
}

async function answer(chat: Chat, { id: messageId, parts }: PostedMessage): Promise<Response> {
  const { c, runtime, incoming, threadId } = chat;
  const { agent } = incoming;
  const answers = parts.flatMap(answersOf);
  if (answers.length === 0) {
    throw wrongField("messages", "The last message must be the user's, or answer an approval or a call");
  }
  const run = await answeredRun(chat, answers);
  const handle = await takeAnswers(chat, run, answers);

  const partsById = new Map(parts.map((part) => [part.toolCallId, part]));
  const held = openCalls(run).flatMap((call) => {
    const part = partsById.get(shownCallId(agent, run.id, call));
    return part ? [{ ...call, isDenied: part.approval?.approved === false, result: ownResult(part) }] : [];
  });
  const encoder = encoderFor(c, { run: handle.run, agent, messageId, held, keepsResults: threadId === undefined });
  const awaited = held.map(({ callId }) => callId);
  return streamEncoded(c, runtime, handle, { encoder, awaited, headers: { ...UI_HEADERS, ...incoming.headers } });
}

function ownResult({ state, toolCallId = "", output = null, errorText }: UiPart): Chunk | undefined {
  if (!readWireCallId(toolCallId)) return undefined;
  if (state === "output-available") return { type: "tool-output-available", toolCallId, output };
  return state === "output-error" ? { type: "tool-output-error", toolCallId, errorText: errorText ?? "" } : undefined;
}

async function ask(chat: Chat, request: UiChatRequest, open: PostedMessage | undefined): Promise<Response> {
  const { c, runtime, incoming, threadId, parsed } = chat;
  const { messages } = request;
  const question = messages.findLast(({ role }) => role === "user");
  const replace = await runToReplace(chat, request);
  const answers = messages.flatMap(({ parts }) => parts.flatMap(answersOf));
  if (answers.some(isDecision)) incoming.ignore("approval");
  await nameLateResults(
    chat,
    answers.flatMap((answer) => (isDecision(answer) ? [] : answer.callId)),
  );

  // A run that was given several messages loses them all when it is replaced, so those before the question go again.
  const again = await saidBeforeJoin(chat, messages, replace);
  const isUsed = (message: PostedMessage) =>
    threadId === undefined ||
    message === question ||
    again.has(message) ||
    (message.id !== replace && runOfMessage(message.id) === replace);
  const history = await readUiHistory(incoming, messages, { isUsed, readFile: fileReader(c, runtime) });
  const isKept = threadId !== undefined && incoming.accepts("thread");
  const handle = await incoming.start(
    {
      ...parsed,
      history: [...parsed.history, ...history],
      allNew: true,
      threadId,
      replace,
      ...(isKept && { onDisconnect: "continue" }),
    },
    true,
    {
      messageId: threadId === undefined ? undefined : await keptMessageId(question?.id),
      supersede: isKept || replace !== undefined,
    },
  );
  const encoder = encoderFor(c, { run: handle.run, agent: incoming.agent, messageId: open?.id });
  return streamEncoded(c, runtime, handle, { encoder, headers: { ...UI_HEADERS, ...incoming.headers } });
}

/** For an edit or a regeneration on a stored thread. A new message replaces nothing, whatever the page has not seen. */
async function runToReplace({ c, runtime, threadId }: Chat, request: UiChatRequest): Promise<string | undefined> {
  const { messages, trigger, messageId } = request;
  const index = messages.findLastIndex(({ role }) => role === "user");
  const question = messages[index];
  const isRegenerated = trigger === "regenerate-message";
  const isEdited = typeof messageId === "string" && messageId === question?.id;
  if (threadId === undefined || !question || !(isRegenerated || isEdited)) return undefined;

  const runs = () => currentRuns(runtime, c.var.auth, threadId);
  // A page that regenerates the reply to an outcome still has the reply to the question, which it means to keep.
  const { value: latest } = await runs().next();
  if (isRegenerated && latest && index < messages.length - 1 && isForOutcome(await runtime.run(c.var.auth, latest.id)))
    throw wrongField("trigger", "The reply to a call's outcome cannot be regenerated, since it has no question");
  const ids = messages.slice(0, index + 1).map(({ id }) => id);
  const place = await findPlace(runs(), ids);
  if (place || !isRegenerated) return place?.run.id;
  // The page has its history from somewhere else, and under ids of its own.
  const text = textsOf(question.parts, `messages[${index}]`).join("\n");
  return latest && (await wasAsked(runtime, c.var.auth, latest.id, text)) ? latest.id : undefined;
}

// What a page asks of a chat that the server keeps.

/** The chat's history, as `UIMessage[]`. */
export async function readStoredChat(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const { auth } = c.var;
  const thread = await runtime.thread(auth, threadIdOf(c, runtime));
  allowSilence(c);
  const newestFirst: string[] = [];
  const ids = new Set<string>();
  const pace = createPacer();
  let newest = "";
  const pending = new PendingCalls(async (runId) => {
    const call = await runtime.run(auth, runId).catch(unlessMissing);
    if (!call) return undefined;
    // The outcome of a call that has completed is with the run that the thread had then, which may not have shown it yet.
    const isFinal = call.status === "completed" ? (call.endedAt ?? "") < newest : hasEnded(call.status);
    return isFinal ? call : undefined;
  });
  for await (const { id, createdAt } of currentRuns(runtime, auth, thread.id)) {
    newest ||= createdAt;
    const messages = await messagesOf(runtime, auth, await runtime.run(auth, id), (file) => fileUrl(c, file));
    for (const message of messages.reverse()) {
      // A page can send two messages with one id, but cannot hold them.
      if (ids.has(message.id)) message.id = `${id.replace("run_", "item_")}_in`;
      ids.add(message.id);
      await pending.settle(message);
      newestFirst.push(JSON.stringify(message));
      await pace();
    }
    await pace();
    if (c.req.raw.signal.aborted) throw new Refusal("invalid_request", "the client left");
  }
  const headers = { "content-type": "application/json", "cache-control": "no-store", "x-thread-id": thread.id };
  return new Response(await streamedBody(jsonArray(newestFirst), runtime), { headers });
}

const PIECE_LENGTH = 2 ** 20;

/** The JSON of an array in pieces, from that of its entries, last first. It empties `reversed`. */
async function* jsonArray(reversed: string[]): AsyncGenerator<string, void> {
  const pace = createPacer();
  let text = `[${reversed.pop() ?? ""}`;
  while (reversed.length > 0) {
    if (text.length >= PIECE_LENGTH) {
      yield text;
      text = "";
      await pace();
    }
    text += `,${reversed.pop()}`;
  }
  yield `${text}]`;
}

/** Replays the chat's run from its start, if that is running, waits for the page to run a call, or may have been cut. */
export async function resumeStream(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const latest = await latestRun(c, runtime);
  const isWanted =
    latest?.mode === "stream" &&
    (latest.status === "running" || latest.toolRequests.length > 0 || (await mendsCutReply(c, runtime, latest)));
  if (!isWanted) return c.body(null, 204, { "cache-control": "no-store" });
  allowSilence(c);
  const handle = await runtime.replay(c.var.auth, latest.id);
  const { run } = handle;
  const encoder = encoderFor(c, { run, agent: runtime.agents.find(({ name }) => name === run.agent) });
  return streamEncoded(c, runtime, handle, { encoder, headers: UI_HEADERS });
}

/**
 * Whether to replay a run that has stopped. A page may still have the reply that was cut when the run lost its process.
 * No request tells that page from one that has just loaded, so a run is replayed only if that leaves the latter as it is.
 */
async function mendsCutReply(c: Context<Env>, runtime: Runtime, run: RunSummary): Promise<boolean> {
  const { auth } = c.var;
  const { id, status, decisions } = run;
  // Any other ending would put the page in its error state, and no chunk can say what was decided.
  if ((status !== "completed" && status !== "paused") || decisions.length > 0) return false;
  if (!clientHas(c, "replacesOnReplay") || !(await runtime.wasResumed(auth, id))) return false;
  // Loading splits an ended reply where a message joined it, and settles the calls that did not wait.
  const isReshaped = (item: Item) =>
    item.type === "message" ? hasEnded(status) && isJoinedItem(item) : "pendingRunId" in item;
  return !(await runtime.run(auth, id)).items.some(isReshaped);
}

/** `stop()` only leaves, as a reload does. This cancels. */
export async function stopStream(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const latest = await latestRun(c, runtime);
  allowSilence(c);
  if (latest && !hasEnded(latest.status)) await runtime.cancel(c.var.auth, latest.id);
  return c.body(null, 204);
}

function threadIdOf(c: Context<Env>, runtime: Runtime): string {
  const agent = requireAgent(runtime, c.req.param("agent") ?? "");
  if (!agent.accepts?.includes("thread")) throw notAccepted(agent.name, "chatId", "thread");
  return threadOf(c) ?? c.req.param("chatId") ?? "";
}

/** A page asks before its first message too, so a chat that does not exist yet is only idle. Another user's is 404. */
async function latestRun(c: Context<Env>, runtime: Runtime): Promise<RunSummary | undefined> {
  const { auth } = c.var;
  const threadId = threadIdOf(c, runtime);
  const [latest] = (await runtime.runs({ tenant: auth.tenant }, { threadId, limit: 1 })).data;
  if (latest) await runtime.thread(auth, threadId);
  return latest;
}

/**
 * A run's input, and then its reply unless it is still running: that is for `…/stream` to send.
 * A run that was stopped before its input had passed the hooks is no part of the conversation.
 */
async function messagesOf(
  runtime: Runtime,
  scope: Scope,
  run: Run,
  urlOf: (fileId: string) => string,
): Promise<UiMessage[]> {
  const input = await inSlices(inputAsUiMessages(run, urlOf));
  if (run.status === "running" || (input.length === 0 && !run.items.some(isJoinedItem))) return input;
  const agent = runtime.agents.find(({ name }) => name === run.agent);
  const feed = run.mode === "stream" ? (await runtime.follow(scope, run.id, 0))?.feed : undefined;
  return [...input, ...(await replyAsUiMessages({ run, agent, urlOf }, feed && framesIn(feed)))];
}

async function* framesIn(feed: Feed): AsyncGenerator<readonly Frame[], void> {
  try {
    for (let isOver = false; !isOver; ) {
      const batch = await feed.next();
      if (!batch) throw shuttingDown();
      yield batch.frames;
      isOver = isTerminal(batch.frames.at(-1));
    }
  } finally {
    feed.close();
  }
}

// A loaded history refers to its files rather than holding them, since the page sends all of it with every message.

/** It keeps any prefix that the app is mounted under. */
function fileUrl(c: Context<Env>, id: string): string {
  return `${c.req.path.slice(0, c.req.path.indexOf("/v1/ai-sdk/"))}/v1/files/${id}`;
}

/** Reads a request's file parts. One that has a `fileUrl` is read from the store, as the caller. Nothing is fetched. */
function fileReader(c: Context<Env>, runtime: Runtime): FileReader {
  const { fileBodyBytes } = runtime.limits;
  const readFile = runtime.fileReader(c.var.auth);
  let loaded = 0;
  return async ({ url = "", filename, mediaType }, path) => {
    const id = url.startsWith("data:") ? undefined : /\/v1\/files\/(file_\w+)$/.exec(url.slice(-200))?.[1];
    if (id === undefined) return inSlices(inlineFile(url, path, { name: filename, mediaType }));
    if (loaded <= fileBodyBytes) {
      const { data, name, mediaType } = await readFile(id);
      loaded += data.length;
      if (loaded <= fileBodyBytes)
        return { mediaType, ...(name !== null && { name }), data: await inSlices(toBase64InSteps(data)) };
    }
    throw new Refusal("too_large", `the request's files are larger than ${fileBodyBytes} bytes`);
  };
}
