import type { Context } from "hono";
import { isDecision } from "../../../runtime/pause/answers.ts";
import { readWireCallId } from "../../../runtime/run/ids.ts";
import type { Runtime } from "../../../runtime/runtime.ts";
import { wrongField } from "../../../schema/errors.ts";
import { readRunBody } from "../../body.ts";
import type { Env } from "../../env.ts";
import { requireAgent } from "../conversation.ts";
import { Intake } from "../intake.ts";
import { narrateRun } from "../stream.ts";
import { fileReader } from "./ai-sdk-files.ts";
import { answersOf, readHistory, type SentMessage, UiChatRequest, type UiPart } from "./ai-sdk-request.ts";
import { type Chunk, partVoice, UI_HEADERS } from "./ai-sdk-voice.ts";
import { answeredRun, nameLateResults, openCalls, shownCallId, takeAnswers } from "./answers.ts";
import { currentRuns, findPlace, keptMessageId, runOfMessage, wasAsked } from "./edits.ts";
import { type Chat, chatThread, readOptions, readTools, textsOf } from "./request.ts";

/** What `useChat` posts: a new message, an edit, or answers to what a paused run waits for. */
export async function chat(c: Context<Env>, runtime: Runtime, name: string): Promise<Response> {
  const agent = requireAgent(runtime, name);
  const request = await readRunBody(c.req.raw, UiChatRequest, runtime, () => name);
  const intake = new Intake(c, runtime, agent, { lenient: true });
  const tools = readTools(intake, request.tools);
  const threadId = chatThread(c, intake, "id", request.id);
  const chat = { c, runtime, intake, threadId, asked: { ...readOptions(intake, request), tools } };

  const open = openMessage(request);
  const hasWaited = open?.parts.some(({ approval, toolCallId = "" }) => approval || readWireCallId(toolCallId));
  return open && hasWaited ? answer(chat, open) : ask(chat, request, open);
}

/** The assistant's message that the page will add the response to. An approval may be answered in any of them. */
function openMessage({ messages, trigger, messageId }: UiChatRequest): SentMessage | undefined {
  if (trigger === "regenerate-message") return undefined;
  const open = messages.find(({ id }) => id !== undefined && id === messageId) ?? messages.at(-1);
  return open?.role === "assistant" ? open : undefined;
}

async function answer(chat: Chat, { id: messageId, parts }: SentMessage): Promise<Response> {
  const { c, runtime, intake, threadId } = chat;
  const { agent } = intake;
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
  const voice = partVoice({ run: handle.run, agent, messageId, held, keepsResults: threadId === undefined });
  const awaited = held.map(({ callId }) => callId);
  return narrateRun(c, runtime, handle, { voice, awaited, headers: { ...UI_HEADERS, ...intake.headers } });
}

function ownResult({ state, toolCallId = "", output = null, errorText }: UiPart): Chunk | undefined {
  if (!readWireCallId(toolCallId)) return undefined;
  if (state === "output-available") return { type: "tool-output-available", toolCallId, output };
  return state === "output-error" ? { type: "tool-output-error", toolCallId, errorText: errorText ?? "" } : undefined;
}

async function ask(chat: Chat, request: UiChatRequest, open: SentMessage | undefined): Promise<Response> {
  const { c, runtime, intake, threadId, asked } = chat;
  const { messages } = request;
  const question = messages.findLast(({ role }) => role === "user");
  const replace = await runToReplace(chat, request);
  const answers = messages.flatMap(({ parts }) => parts.flatMap(answersOf));
  if (answers.some(isDecision)) intake.ignore("approval");
  await nameLateResults(
    chat,
    answers.flatMap((answer) => (isDecision(answer) ? [] : answer.callId)),
  );

  // A run that was given several messages loses them all when it is replaced, so those before the question go again.
  const isUsed = (message: SentMessage) =>
    threadId === undefined || message === question || (message.id !== replace && runOfMessage(message.id) === replace);
  const history = await readHistory(intake, messages, { isUsed, readFile: fileReader(c, runtime) });
  const isKept = threadId !== undefined && intake.accepts("thread");
  const handle = await intake.start(
    {
      ...asked,
      history: [...asked.history, ...history],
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
  const voice = partVoice({ run: handle.run, agent: intake.agent, messageId: open?.id });
  return narrateRun(c, runtime, handle, { voice, headers: { ...UI_HEADERS, ...intake.headers } });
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
  const ids = messages.slice(0, index + 1).map(({ id }) => id);
  const place = await findPlace(runs(), ids);
  if (place || !isRegenerated) return place?.run.id;
  // The page has its history from somewhere else, and under ids of its own.
  const { value: latest } = await runs().next();
  const text = textsOf(question.parts, `messages[${index}]`).join("\n");
  return latest && (await wasAsked(runtime, c.var.auth, latest.id, text)) ? latest.id : undefined;
}
