import type { Handler } from "../../hooks/handler.ts";
import { filterJson, filterString } from "../../hooks/text-filters.ts";
import { type FileInfo, fileKind, type MessageFile } from "../../schema/files.ts";
import { itemId } from "../../schema/ids.ts";
import type { Message, MessageToolCall } from "../../schema/messages.ts";
import { givenParts } from "../../schema/parts.ts";
import type { Item } from "../../schema/runs.ts";
import type { Change, KeptItem, StoredBlob } from "../../store/store.ts";
import { titleOf } from "../../store/title.ts";
import { hexDigest } from "../../util/digest.ts";
import { decodeInSteps } from "../../util/encoding.ts";
import { encodeInSteps, fromBase64InSteps } from "../../util/large-text.ts";
import { createPacer, inSlices, isStepDue } from "../../util/pace.ts";
import { chunkSizes, type ItemBody, itemFrom, makeChunk } from "../threads/chunks.ts";

/** One turn of a caller's input, as far as it may be stored: a message, and the results of its calls. */
export type InputTurn = readonly Message[];

/** A caller's messages as the text filters leave them: the items of each turn, and what the store is to be given. */
export async function filterInput(
  filters: readonly Handler[],
  runId: string,
  turns: readonly InputTurn[],
): Promise<{ items: Item[][]; change: Change }> {
  const { bodies, ends, blobs } = await filterTurns(filters, turns);
  const createdAt = new Date().toISOString();
  const items: Item[] = [];
  const kept: KeptItem[] = [];
  const nextHead = () => ({ id: itemId(runId, `in${items.length + 1}`), runId, createdAt });
  for (const size of chunkSizes(bodies)) {
    const made = await makeChunk(nextHead(), bodies.slice(items.length, items.length + size));
    blobs.set(made.blob.digest, made.blob);
    kept.push(made.chunk);
    for (const item of made.items) items.push(item);
  }
  for (const body of bodies.slice(items.length)) {
    const item = itemFrom(nextHead(), body);
    kept.push(item);
    items.push(item);
  }

  return {
    items: ends.map((end, i) => items.slice(ends[i - 1] ?? 0, end)),
    change: {
      items: kept.map((item) => ({ item, hidden: false })),
      blobs: blobs.size > 0 ? [...blobs.values()] : undefined,
      title: titleOf(items),
    },
  };
}

/** The items that some turns may be stored as, where each turn's end among them, and the bytes of their files. */
export async function filterTurns(
  filters: readonly Handler[],
  turns: readonly InputTurn[],
): Promise<{ bodies: ItemBody[]; ends: number[]; blobs: Map<string, StoredBlob> }> {
  const blobs = new Map<string, StoredBlob>();
  const bodies: ItemBody[] = [];
  const ends: number[] = [];
  const pace = createPacer();
  for (const messages of turns) {
    for (const message of messages) {
      const turn = isStepDue() && pace();
      if (turn) await turn;
      const shown = filters.length > 0 ? await filterMessage(filters, message) : message;
      if (shown.role === "tool") {
        const { callId, name, status, output } = shown;
        bodies.push({ type: "tool_result", callId, name, status, output });
        continue;
      }
      const { role, content: text, files = [], toolCalls = [] } = shown;
      const body: ItemBody = { type: "message", role, text };
      const author = otherAuthor(message);
      if (files.length > 0) body.files = await keepFiles(filters, files, blobs);
      if (author) body.author = author;
      if (body.files || !isOnlyCalls(message)) bodies.push(body);
      for (const call of toolCalls) bodies.push({ type: "tool_call", ...call });
    }
    ends.push(bodies.length);
  }
  return { bodies, ends, blobs };
}

function isOnlyCalls(message: Message): boolean {
  return message.role !== "tool" && message.content === "" && Boolean(message.toolCalls?.length);
}

/** Filters all of a message but its files. */
async function filterMessage(filters: readonly Handler[], message: Message): Promise<Message> {
  if (message.role === "tool") return { ...message, output: await filterJson(filters, "toolOutput", message.output) };
  const content = await filterString(filters, "input", message.content);
  const toolCalls: MessageToolCall[] = [];
  for (const call of message.toolCalls ?? []) {
    toolCalls.push({ ...call, input: await filterJson(filters, "toolInput", call.input) });
  }
  return { ...message, content, toolCalls };
}

/** Filters the files, adds their bytes to `blobs`, and gives what an item says of them. */
async function keepFiles(
  filters: readonly Handler[],
  files: readonly MessageFile[],
  blobs: Map<string, StoredBlob>,
): Promise<FileInfo[]> {
  const kept: FileInfo[] = [];
  for (const { mediaType, name, data } of files) {
    let bytes = await inSlices(fromBase64InSteps(data));
    if (fileKind(mediaType) === "text") {
      const text = await filterString(filters, "input", await inSlices(decodeInSteps(bytes)));
      bytes = await inSlices(encodeInSteps(text));
    }
    const digest = await hexDigest(bytes);
    blobs.set(digest, { digest, bytes });
    const shownName = name ? await filterString(filters, "input", name) : null;
    kept.push({ id: digest, mediaType, name: shownName, bytes: bytes.length });
  }
  return kept;
}

/** Who wrote a message, where its role does not say. The thread's later runs must not take it for a person's words. */
function otherAuthor(message: Message): "hook" | "model" | undefined {
  const author = givenParts(message)?.[0]?.author;
  return author === "hook" || (author === "model" && message.role === "user") ? author : undefined;
}
