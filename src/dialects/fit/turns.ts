import type { ModelMessage } from "../../models/model.ts";
import { fileKind, type MessageFile } from "../../schema/files.ts";
import { isRecord, type Json } from "../../schema/json.ts";
import type { Message, MessageToolCall } from "../../schema/messages.ts";
import { base64ToTextInSteps, STEP_LENGTH } from "../../util/large-text.ts";
import { atOnce, isStepDue, mapEach, mapInSteps, type Steps } from "../../util/pace.ts";
import { wellFormedInSteps } from "../wire.ts";
import { WRAPPER_KEY } from "./schemas.ts";

// Makes any history into one that every provider takes. The fingerprints of signed thinking in paused runs cover the
// JSON of these turns, so their keys and the order of those keys must not change.

export type TakesFile = (mediaType: string) => boolean;

export type ToolMessage = Extract<Message, { role: "tool" }>;
export type TextMessage = Exclude<ModelMessage, { role: "tool" }>;

export interface TurnRules {
  takesFile: TakesFile;
  /**
   * The protocol lets a result hold images, and a user's message follow a result. Without this, an assistant's message
   * is put after the results, and their images come in the user's message after that.
   */
  richResults?: boolean;
  /** The longest name that a tool may have. The default is 64. */
  maxToolName?: number;
}

/** A result whose `output` is the text that the model reads, its status included. */
type ResultTurn = ToolMessage & { output: string; state?: Json };
/** Its `files` are images and PDFs only. */
export type FitTurn = TextMessage | ResultTurn;

const STATUS_PREFIX = { ok: "", error: "Error: ", blocked: "Blocked: ", denied: "Denied: " };
const EMPTY = "(empty)";
const NO_REPLY = "(no reply)";
/** What OpenAI and Anthropic both allow. */
const CALL_ID = /^[\w-]{1,40}$/;

/**
 * Any history as one that the strictest chat template takes: the user speaks first, roles alternate, no turn is empty,
 * and each call is followed by one result. `wrapped` names the tools whose input the model sees wrapped.
 */
export function* fitTurns(
  messages: readonly ModelMessage[],
  rules: TurnRules,
  wrapped: ReadonlySet<string>,
): Steps<FitTurn[]> {
  const turns: FitTurn[] = [];
  const usedIds = new Set<string>();
  /** The last assistant turn's calls that have no result yet, by the id that they came with. */
  const unanswered = new Map<string, MessageToolCall[]>();
  let heldFiles: MessageFile[] = [];
  /** The files of the last turn that was made of several messages. It is added to, and not copied for each. */
  let mergedFiles: MessageFile[] = [];

  function add(message: TextMessage): void {
    const last = turns.at(-1);
    if (last?.role === message.role) {
      if (last.files !== mergedFiles) mergedFiles = [...(last.files ?? [])];
      for (const file of message.files ?? []) mergedFiles.push(file);
      turns[turns.length - 1] = { ...message, content: join([last.content, message.content]), files: mergedFiles };
      return;
    }
    if (!last && message.role === "assistant") turns.push({ role: "user", content: "" });
    if (last?.role === "tool" && message.role === "user" && !rules.richResults)
      turns.push({ role: "assistant", content: NO_REPLY });
    turns.push(message);
  }

  function fitCall({ callId, name, input }: MessageToolCall): MessageToolCall {
    const id =
      CALL_ID.test(callId) && !usedIds.has(callId) ? callId : `call_${atOnce(shortHash(callId))}_${usedIds.size}`;
    usedIds.add(id);
    const call = {
      callId: id,
      name: fitToolName(name.replace(/[^\w-]/g, "_"), rules) || "unnamed",
      input: fitInput(input, wrapped.has(name)),
    };
    if (!unanswered.get(callId)?.push(call)) unanswered.set(callId, [call]);
    return call;
  }

  function answer({ callId, name }: MessageToolCall, { status, output }: TextResult, media: MessageFile[]): void {
    if (!rules.richResults) heldFiles.push(...media);
    turns.push({
      role: "tool",
      callId,
      name,
      status,
      output,
      files: rules.richResults ? media : [],
    });
  }

  function endResults(): void {
    for (const calls of unanswered.values()) for (const call of calls) answer(call, UNANSWERED, []);
    unanswered.clear();
    if (heldFiles.length > 0) add({ role: "user", content: RESULT_FILES, files: heldFiles });
    heldFiles = [];
  }

  for (const message of messages) {
    if (isStepDue()) yield;
    if (message.role === "tool") {
      const { callId, name } = message;
      if (!unanswered.get(callId)?.length) {
        // Its call was trimmed away. A stand-in keeps the tool's words from being taken for the user's.
        endResults();
        add({ role: "assistant", content: "", toolCalls: [fitCall({ callId, name, input: {} })] });
      }
      const { texts, media } = message.files?.length
        ? yield* sortFiles(message.files, rules.takesFile)
        : { texts: [], media: [] };
      const output = join([yield* resultText(message), ...texts]);
      answer(unanswered.get(callId)?.shift() as MessageToolCall, { status: message.status, output }, media);
    } else if (message.role === "user") {
      if (unanswered.size > 0) endResults();
      const { texts, media } = message.files
        ? yield* sortFiles(message.files, rules.takesFile)
        : { texts: [], media: [] };
      add({ role: "user", content: join([message.content, ...texts]), files: media });
    } else if (message.content.trim() || message.toolCalls?.length) {
      if (unanswered.size > 0) endResults();
      add({ ...message, toolCalls: message.toolCalls?.length ? yield* mapInSteps(message.toolCalls, fitCall) : [] });
    }
  }
  if (unanswered.size > 0) endResults();
  if (turns.length === 0) turns.push({ role: "user", content: "" });
  return turns.map((turn) =>
    turn.role === "user" && !turn.content.trim() && !turn.files?.length ? { ...turn, content: EMPTY } : turn,
  );
}

/** A name that is too long keeps its start, and ends in a fingerprint that tells it from others with that start. */
export function fitToolName(name: string, { maxToolName = 64 }: TurnRules): string {
  if (name.length <= maxToolName) return name;
  const ending = `_${atOnce(shortHash(name))}`;
  return name.slice(0, maxToolName - ending.length) + ending;
}

/** Providers refuse a call whose input is not an object, even though their own model wrote it. */
export function fitInput(input: Json, isWrapped: boolean): Json {
  return isWrapped ? { [WRAPPER_KEY]: input } : isRecord(input) ? input : { invalid_arguments: input };
}

/** What a model reads of a result, its status included. */
export function* resultText({ status, output }: Pick<ToolMessage, "status" | "output">): Steps<string> {
  return STATUS_PREFIX[status] + (typeof output === "string" ? output : yield* wellFormedInSteps(output));
}

type TextResult = Pick<ResultTurn, "status" | "output">;

export const NO_RESULT: TextResult = { status: "error", output: "this call has no result" };
const UNANSWERED: TextResult = { ...NO_RESULT, output: STATUS_PREFIX.error + NO_RESULT.output };

export const RESULT_FILES = "The tools returned these files.";

function join(texts: string[]): string {
  return texts.reduce((all, text) => (all && text ? `${all}\n\n${text}` : all || text));
}

/**
 * Sorts a message's files into text to add to it, and images and PDFs to attach. A file that this model cannot take,
 * which an earlier model or a tool left in the thread, becomes a note.
 */
export function* sortFiles(
  files: readonly MessageFile[],
  takes: TakesFile,
): Steps<{ texts: string[]; media: MessageFile[] }> {
  const texts: string[] = [];
  const media: MessageFile[] = [];
  for (const file of files) {
    if (isStepDue()) yield;
    const tag = `<file${file.name ? ` name=${JSON.stringify(file.name)}` : ""} type="${file.mediaType}">`;
    if (fileKind(file.mediaType) === "text") texts.push(`${tag}\n${yield* base64ToTextInSteps(file.data)}\n</file>`);
    else if (takes(file.mediaType)) media.push(file);
    else texts.push(`${tag}(left out: this model cannot read files of this type)</file>`);
  }
  return { texts, media };
}

/** How a chat template that knows only a user and an assistant, such as Gemma's, refuses a tool's result. */
export const NO_TOOL_ROLE: RegExp = /roles must alternate/i;

/** Calls and results as words in the assistant's and the user's turns. */
export function* withoutToolRole(turns: readonly FitTurn[]): Steps<FitTurn[]> {
  const asWords = yield* mapEach(turns, function* (turn): Steps<TextMessage> {
    const { files = [] } = turn;
    if (turn.role === "tool")
      return { role: "user", content: `<tool_result name="${turn.name}">\n${turn.output}\n</tool_result>`, files };
    const calls = yield* mapEach(turn.toolCalls ?? [], function* ({ name, input }) {
      return `(called ${name} with ${yield* wellFormedInSteps(input)})`;
    });
    return { role: turn.role, content: [turn.content, ...calls].filter(Boolean).join("\n"), files };
  });
  return yield* fitTurns(asWords, { takesFile: () => true }, new Set());
}

/** Ten letters and digits that tell one text from another. It notices a change, but does not resist forgery. */
export function* shortHash(text: string): Steps<string> {
  let a = 0x811c9dc5;
  let b = text.length;
  for (let i = 0; i < text.length; i++) {
    if (i > 0 && i % STEP_LENGTH === 0) yield;
    a = Math.imul(a ^ text.charCodeAt(i), 0x01000193);
    b = Math.imul(b ^ (b >>> 15) ^ a, 0x5bd1e995);
  }
  return [a, b].map((half) => (half >>> 0).toString(36).padStart(5, "0").slice(-5)).join("");
}
