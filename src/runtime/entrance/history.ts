import type { ModelMessage } from "../../models/model.ts";
import type { FileInfo, MessageFile } from "../../schema/files.ts";
import { isPastCallId, readFileId } from "../../schema/ids.ts";
import { isRecord, type Json, sameJson } from "../../schema/json.ts";
import type { Message } from "../../schema/messages.ts";
import { writtenBy } from "../../schema/parts.ts";
import type { Item } from "../../schema/runs.ts";
import { type History, type Store, StoreError } from "../../store/store.ts";
import { withSniffedType } from "../../util/file-type.ts";
import { spend } from "../../util/large-json.ts";
import { toBase64InSteps } from "../../util/large-text.ts";
import { createPacer, inSlices, isStepDue, mapEach } from "../../util/pace.ts";
import type { CallResult, Turn } from "../run/state.ts";
import { expandChunks } from "../threads/chunks.ts";

export const NO_RESULT = "This call has no recorded result. It may or may not have run.";
const SUMMARY_LEAD = "A summary of the conversation so far:\n\n";

type Blobs = Pick<Store, "blob">;
type ResultItem = Extract<Item, { type: "tool_result" }>;
type ChatMessage = Exclude<Message, { role: "tool" }>;

export function messagesOf(turns: readonly Turn[]): ModelMessage[] {
  // `flatMap` costs several times as much.
  const messages: ModelMessage[] = [];
  for (const turn of turns) for (const message of turn.messages) messages.push(message);
  return messages;
}

export function summaryTurn(text: string, through: Turn["through"]): Turn {
  return {
    summary: true,
    through,
    messages: [writtenBy<Message>("model", { role: "user", content: SUMMARY_LEAD + text })],
  };
}

export function summaryText({ messages: [message] }: Turn): string {
  return (message as ChatMessage).content.slice(SUMMARY_LEAD.length);
}

const EDIT_NOTE = "A person changed this call's arguments when asked to approve it.";
const SHORT_EDIT_CHARS = 4096;

/**
 * A result as the model gets it, which says so if a person edited the call. A string stays a string and an object keeps
 * its fields, so a guard finds them where it looks. Long arguments come last, where a cut takes them before the result.
 */
export function withEdit(output: Json, editedInput: Json | undefined): Json {
  if (editedInput === undefined) return output;
  const isLong = spend(SHORT_EDIT_CHARS, editedInput, 1) < 0;
  if (typeof output === "string") {
    const parts = [`Edited arguments: ${JSON.stringify(editedInput)}`, `Result: ${output}`];
    return [EDIT_NOTE, ...(isLong ? parts.reverse() : parts)].join("\n");
  }
  const fields =
    isRecord(output) && !("editNote" in output || "editedArguments" in output) ? output : { result: output };
  const edit = { editedArguments: editedInput };
  return { editNote: EDIT_NOTE, ...(isLong ? { ...fields, ...edit } : { ...edit, ...fields }) };
}

/** A stored result as the model gets it. A call that has none gets an error. */
export function storedResult(item: Omit<ResultItem, "id" | "runId" | "createdAt"> | undefined): CallResult {
  return item
    ? { status: item.status, output: withEdit(item.output, item.editedInput) }
    : { status: "error", output: NO_RESULT };
}

/** What a thread's earlier runs left: its latest summary, and the turns after that. */
export async function loadHistory(store: Blobs, { summary, items: kept }: History, read = toTurns): Promise<Turn[]> {
  const items = await expandChunks(store, kept);
  if (!summary) return read(store, items);
  const { text, ...through } = summary;
  const rest = items.slice(items.findIndex(({ id }) => id === through.itemId) + 1);
  return [summaryTurn(text, through), ...(await read(store, rest))];
}

/**
 * Turns stored items back into what a model can be sent, and repairs them: a call with no result gets an error,
 * and a result with no call is left out. Otherwise one crash or suppressed event would spoil a thread for good.
 */
export async function toTurns(store: Blobs, items: readonly Item[]): Promise<Turn[]> {
  const pace = createPacer();
  const results = new Map<string, ResultItem>();
  for (const item of items) {
    if (item.type === "tool_result") results.set(callKey(item), item);
    if (isStepDue()) await pace();
  }
  const turns: Turn[] = [];
  /** The assistant's turn that the next call would belong to, and the reasoning that led to it. */
  let open: { runId: string; message: ChatMessage; turn: Turn } | undefined;
  let reasoning = { runId: "", text: "" };

  const begin = (runId: string, message: ChatMessage) => {
    const turn = { messages: [message] };
    turns.push(turn);
    return { runId, message, turn };
  };

  for (const item of items) {
    if (isStepDue()) await pace();
    const { runId } = item;
    if (reasoning.runId !== runId || item.type === "tool_result") reasoning = { runId, text: "" };
    if (item.type === "reasoning") {
      reasoning.text += item.text;
      continue;
    }
    if (item.type === "tool_result") open = undefined;
    else if (item.type === "tool_call") {
      const { callId, name, input } = item;
      if (open?.runId !== runId) open = begin(runId, { role: "assistant", content: "" });
      if (reasoning.text !== "") open.message.reasoning = reasoning.text;
      open.message.toolCalls ??= [];
      open.message.toolCalls.push({ callId, name, input });
      open.turn.messages.push({ role: "tool", callId, name, ...storedResult(results.get(callKey(item))) });
    } else if (item.text !== "" || item.files) {
      const files = item.files && (await loadFiles(store, item.files));
      const message = { role: item.role, content: item.text, ...(files && { files }) };
      const begun = begin(runId, item.author ? writtenBy(item.author, message) : message);
      open = item.role === "assistant" ? begun : undefined;
    }
    const last = turns.at(-1);
    if (last) last.through = { runId, itemId: item.id };
  }
  return turns;
}

/** The ids of the calls that have a result. An input that brings one of the others is answering it. */
export function answeredCallIds(turns: readonly Turn[]): Set<string> {
  const results = messagesOf(turns).filter((message) => message.role === "tool");
  return new Set(results.filter(({ output }) => output !== NO_RESULT).map(({ callId }) => callId));
}

/**
 * A client may answer a paused run's calls and ask something new in one request. That run is cancelled without its
 * results, and the next begins with the same calls and theirs. The model should read each call once, with its result.
 */
export function withoutRepeatedCalls(turns: readonly Turn[]): Turn[] {
  return turns.flatMap((turn, i) => {
    const repeated = (turns[i + 1]?.messages[0] as ChatMessage | undefined)?.toolCalls ?? [];
    if (repeated.length === 0) return turn;
    // A call that was numbered has lost its id, and is known only by its name.
    const known = new Set(repeated.map(({ callId, name }) => (isPastCallId(callId) ? name : callId)));
    const [message, ...results] = turn.messages as [ChatMessage, ...Exclude<Message, ChatMessage>[]];
    const kept = results.filter(
      ({ callId, name, output }) => output !== NO_RESULT || !(known.has(callId) || known.has(name)),
    );
    if (kept.length === results.length) return turn;
    const { toolCalls = [], reasoning: _, ...said } = message;
    if (kept.length === 0) return said.content === "" ? [] : { ...turn, messages: [said] };
    const ids = new Set(kept.map(({ callId }) => callId));
    return {
      ...turn,
      messages: [{ ...message, toolCalls: toolCalls.filter(({ callId }) => ids.has(callId)) }, ...kept],
    };
  });
}

/**
 * Under passthrough a client sends a request again when the provider has refused it, and the thread keeps each attempt.
 * Gives the `earlier` turns without a question that ended its run and that the next run asks again.
 */
export function withoutRetries(earlier: readonly Turn[], own: readonly Turn[]): Turn[] {
  const all = [...earlier, ...own];
  const left: Turn[] = [];
  for (const [i, turn] of earlier.entries()) {
    let next = i + 1;
    const question = all[next]?.through?.runId === turn.through?.runId ? undefined : questionIn(turn);
    // A request may have results before its question.
    while (question && (all[next]?.messages[0] as ChatMessage | undefined)?.toolCalls) next++;
    const last = left.at(-1);
    if (!question || !sameJson(question, questionIn(all[next]))) left.push(turn);
    // Sealed turns are matched with items by counting, so the one before stands for this one's too.
    else if (last?.published)
      left[left.length - 1] = { ...last, published: last.published.concat(turn.published ?? []) };
  }
  return left;
}

/** The files of a user's turn, and its text as it was published, which is all that a failed run has left of it. */
function questionIn(turn: Turn | undefined): string[] | undefined {
  const message = turn?.messages[0];
  if (turn?.summary || message?.role !== "user") return undefined;
  const item = turn?.published?.[0];
  return [item?.type === "message" ? item.text : message.content, ...(message.files ?? []).map(({ data }) => data)];
}

async function loadFiles(store: Blobs, files: readonly FileInfo[]): Promise<MessageFile[]> {
  const ids = files.map(({ id }) => readFileId(id));
  const blobs = await Promise.all(ids.map(({ runId, digest }) => store.blob(runId, digest)));
  return inSlices(
    mapEach(files, function* ({ mediaType, name }, i) {
      const bytes = blobs[i];
      if (!bytes) throw new StoreError("a thread's file is no longer stored");
      // Earlier releases stored a file under the type that it was sent with.
      return withSniffedType({ mediaType, ...(name !== null && { name }), data: yield* toBase64InSteps(bytes) });
    }),
  );
}

function callKey({ runId, callId }: { runId: string; callId: string }): string {
  return `${runId} ${callId}`;
}
