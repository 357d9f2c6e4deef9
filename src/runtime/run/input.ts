import { rewriteMessage, withPartsOf } from "../../hooks/messages.ts";
import type { Model, ModelMessage } from "../../models/model.ts";
import { Refusal, wrongField } from "../../schema/errors.ts";
import { fileKind, type MessageFile } from "../../schema/files.ts";
import { jsonText } from "../../schema/json.ts";
import { givenParts, withParts } from "../../schema/parts.ts";
import type { Input, InputMessage, PastCall, Returned } from "../../schema/requests.ts";
import { decodeInSteps, decoderFor } from "../../util/encoding.ts";
import { sniffType } from "../../util/file-type.ts";
import { jsonTextInSteps } from "../../util/large-json.ts";
import { base64ToTextInSteps, fromBase64InSteps, textToBase64InSteps, toBase64InSteps } from "../../util/large-text.ts";
import { isStepDue, mapEach, type Steps } from "../../util/pace.ts";
import type { Agent } from "../config/agents.ts";
import { notAccepted } from "./plan.ts";

/** What browsers call a file whose extension they do not know, and on Windows a CSV. It may well be text. */
const VAGUE_TYPES = ["application/octet-stream", "application/vnd.ms-excel"];

/** Some protocols put no limit on a media type. No real one is nearly as long as this. */
const MAX_TYPE_LENGTH = 1024;

export interface InputRules {
  agent: Agent;
  /** The model that must take the files, if that is known yet. */
  model?: Model;
  /** The client resends its history, and cannot take back a file in it. So only its newest messages' files are refused. */
  resent?: boolean;
}

/** A caller's input as hooks will see it: files checked and text files in UTF-8, and no call to an agent's own tool. */
export function* readInput(input: readonly InputMessage[], rules: InputRules): Steps<InputMessage[]> {
  const lastQuestion = input.findLastIndex(({ role }) => role === "user");
  const read = [...input];
  for (const [i, message] of input.entries()) {
    if (!message.files && !message.toolCalls) continue;
    const isNew = i === lastQuestion || i === input.length - 1;
    read[i] = yield* readMessage(message, `input[${i}]`, rules, rules.resent === true && !isNew);
    if (isStepDue()) yield;
  }
  return read;
}

/** The tools whose calls `readInput` leaves out. */
export function omittedTools({ tools }: Agent, input: Input): { type: "tool"; name: string }[] {
  if (typeof input === "string" || tools.size === 0) return [];
  const names = new Set<string>();
  for (const { toolCalls = [] } of input) for (const { name } of toolCalls) if (tools.has(name)) names.add(name);
  return Array.from(names, (name) => ({ type: "tool", name }));
}

function* readMessage(message: InputMessage, path: string, rules: InputRules, isOld: boolean): Steps<InputMessage> {
  const { role, content } = message;
  if (role === "user" && message.toolCalls?.length) throw wrongField(path, "Only an assistant's message has toolCalls");
  if (role !== "user" && message.files?.length) throw wrongField(path, "Only a user's message has files");
  // Anyone can write a history, so only the server's own record says what the agent's tools did.
  const toolCalls: PastCall[] = [];
  for (const [i, call] of (message.toolCalls ?? []).entries()) {
    if (!rules.agent.tools.has(call.name))
      toolCalls.push(yield* readResult(call, `${path}.toolCalls[${i}]`, rules.agent, isOld));
    if (isStepDue()) yield;
  }
  const isUnchanged = !message.files && message.toolCalls?.every((call, i) => call === toolCalls[i]);
  if (isUnchanged && toolCalls.length > 0) return message;
  const { files, notes } = yield* readFiles(message.files, path, rules, isOld);
  const checked = {
    role,
    content: asLines(content, notes),
    ...(files.length > 0 && { files }),
    ...(toolCalls.length > 0 && { toolCalls }),
  };
  return withPartsOf(message, checked);
}

/**
 * A result with its files checked. A text file joins the output, where `afterTool` and the filters look for text.
 * The model's limits refuse nothing here: it reads a note in place of a file that it cannot take.
 */
export function* readResult<T extends Returned>(result: T, path: string, agent: Agent, isOld: boolean): Steps<T> {
  if (!result.files) return result;
  const { files, notes } = yield* readFiles(result.files, path, { agent }, isOld);
  const { text = [], media } = Object.groupBy(files, (file) =>
    fileKind(file.mediaType) === "text" ? "text" : "media",
  );
  const added = [...(yield* mapEach(text, ({ data }) => base64ToTextInSteps(data))), ...notes];
  const key = result.error === undefined ? "output" : "error";
  const joined = added.length > 0 && { [key]: asLines(yield* jsonTextInSteps(result[key] ?? ""), added) };
  return withParts({ ...result, files: media, ...joined }, givenParts(result));
}

/** What a model reads in place of a file that it is not sent. */
export function fileNote({ mediaType, name }: Pick<MessageFile, "mediaType" | "name">): string {
  return `[A file was left out: ${name ? `${name}, ` : ""}${mediaType}]`;
}

/** The message with a note in place of each unwanted file. */
export function withoutFiles(message: ModelMessage, isUnwanted: (file: MessageFile) => boolean): ModelMessage {
  const notes = (message.files ?? []).filter(isUnwanted).map(fileNote);
  if (notes.length === 0) return message;
  const files = message.files?.filter((file) => !isUnwanted(file));
  return message.role === "tool"
    ? rewriteMessage(message, { files, output: asLines(jsonText(message.output), notes) })
    : rewriteMessage(message, { files, content: asLines(message.content, notes) });
}

/** A thread may hold files that another model took, and a tool may return an image to a model that takes none. */
export function withTakenFiles(
  messages: readonly ModelMessage[],
  model: Pick<Model, "takesFile">,
): readonly ModelMessage[] {
  if (!model.takesFile || !messages.some(({ files }) => files)) return messages;
  return messages.map((message) => withoutFiles(message, ({ mediaType }) => !model.takesFile?.(mediaType)));
}

const asLines = (first: string, more: readonly string[]) => [first, ...more].filter(Boolean).join("\n");

/** An old file that cannot be taken becomes a note. */
function* readFiles(sent: readonly MessageFile[] | undefined, path: string, rules: InputRules, isOld: boolean) {
  const files: MessageFile[] = [];
  const notes: string[] = [];
  for (const [i, file] of (sent ?? []).entries()) {
    if (isStepDue()) yield;
    try {
      files.push(yield* readFile(file, `${path}.files[${i}]`, rules));
    } catch (error) {
      if (!isOld || !(error instanceof Refusal)) throw error;
      notes.push(fileNote(file));
    }
  }
  return { files, notes };
}

function* readFile(file: MessageFile, path: string, { agent, model }: InputRules): Steps<MessageFile> {
  if (!agent.accepts.includes("files")) throw notAccepted(agent.name, path, "files");
  const [given = "", ...parameters] = file.mediaType
    .slice(0, MAX_TYPE_LENGTH)
    .toLowerCase()
    .split(";")
    .map((one) => one.trim());
  const charset = parameters.map((one) => /^charset="?([\w-]+)/.exec(one)?.[1]).find(Boolean);
  const bytes = yield* decodeData(file.data, path);
  const type = given === "image/jpg" ? "image/jpeg" : given;
  const sniffed = sniffType(bytes);
  // A text may begin as a GIF or a PDF does, and must still pass the filters. A real image has NUL bytes.
  const mayBeText = (fileKind(type) === "text" || VAGUE_TYPES.includes(type)) && !(sniffed && bytes.includes(0));
  const text = mayBeText ? yield* readText(bytes, charset) : undefined;
  const mediaType = text === undefined ? (sniffed ?? type) : fileKind(type) === "text" ? type : "text/plain";

  const kind = /^[\w.+-]+\/[\w.+-]+$/.test(mediaType) ? fileKind(mediaType) : undefined;
  if (!kind) throw wrongField(path, `A file must be an image, a PDF or text, and this is ${mediaType}`, "unsupported");
  if (kind === "text" && text === undefined) {
    throw wrongField(path, "This is not UTF-8 or UTF-16 text; name its charset in mediaType");
  }
  if (kind !== "text" && bytes.length === 0) throw wrongField(path, "The file is empty");
  if (model?.takesFile?.(mediaType) === false) {
    throw wrongField(path, `The model "${model.name}" cannot take a file of type ${mediaType}`, "unsupported");
  }
  return { ...file, mediaType, data: yield* text === undefined ? toBase64InSteps(bytes) : textToBase64InSteps(text) };
}

function* decodeData(data: string, path: string): Steps<Uint8Array> {
  try {
    const bare = data.startsWith("data:") ? data.slice(data.indexOf(";base64,") + ";base64,".length) : data;
    return yield* fromBase64InSteps(bare, (slice) => slice.replaceAll("-", "+").replaceAll("_", "/"));
  } catch {
    throw wrongField(`${path}.data`, "Must be base64; the server fetches no URL");
  }
}

/** Undefined unless the bytes are text. With NULs between its letters, a secret would get past every filter. */
function* readText(bytes: Uint8Array, charset: string | undefined): Steps<string | undefined> {
  // Only UTF-16 text has NUL bytes, and where the first one lies gives the byte order.
  const nul = bytes.indexOf(0);
  const encoding = nul < 0 ? charset : nul % 2 === 1 ? "utf-16le" : "utf-16be";
  try {
    const text = yield* decodeInSteps(bytes, decoderFor(bytes, encoding));
    return text.includes("\0") ? undefined : text;
  } catch {
    return undefined;
  }
}
