import type { ModelRequest, ToolSpec } from "../../models/model.ts";
import { fileKind, type MessageFile } from "../../schema/files.ts";
import type { Message } from "../../schema/messages.ts";
import { jsonTextInSteps, stringifyInSteps } from "../../util/large-json.ts";
import { base64ToTextInSteps, STEP_LENGTH, slicesOf } from "../../util/large-text.ts";
import { isStepDue, mapEach, type Steps } from "../../util/pace.ts";

const FRAMING_TOKENS = 4;
/** About what providers charge for a large image, or for a page of a PDF. */
const PAGE_TOKENS = 1600;
const PAGE_BASE64 = 100_000;

/** A quarter for an ASCII character, a half for Greek, Cyrillic, Hebrew or Arabic, and one for the rest. */
export function tokensOfUnit(unit: number): number {
  return unit < 0x80 ? 0.25 : unit < 0x800 ? 0.5 : 1;
}

const encoder = new TextEncoder();
const scratch = new Uint8Array(4096);

function textTokens(text: string): number {
  let tokens = 0;
  for (let at = 0; at < text.length; ) {
    // Only ASCII takes one byte a character. The encoder is far faster than a loop.
    const { read, written } = encoder.encodeInto(text.slice(at, at + scratch.length), scratch);
    if (read === written) tokens += read / 4;
    else for (let i = at; i < at + read; i++) tokens += tokensOfUnit(text.charCodeAt(i));
    at += read;
  }
  return tokens;
}

/** `textTokens` for a text of any length. */
export function* tokensIn(text: string): Steps<number> {
  if (text.length <= STEP_LENGTH) return textTokens(text);
  let tokens = 0;
  for (const slice of slicesOf(text)) {
    tokens += textTokens(slice);
    yield;
  }
  return tokens;
}

function* fileTokens({ mediaType, data }: MessageFile): Steps<number> {
  const kind = fileKind(mediaType);
  if (kind === "text") return yield* tokensIn(yield* base64ToTextInSteps(data));
  return kind === "pdf" ? PAGE_TOKENS * Math.ceil(data.length / PAGE_BASE64) : PAGE_TOKENS;
}

/** A message is read once, however many steps send it. Whatever changes a message makes a new one. */
const tokensByMessage = new WeakMap<Message, number>();

export function* estimateTokens(instructions: string, messages: readonly Message[]): Steps<number> {
  let tokens = instructions.length <= STEP_LENGTH ? textTokens(instructions) : yield* tokensIn(instructions);
  for (const message of messages) {
    let own = tokensByMessage.get(message);
    if (own === undefined) {
      own = FRAMING_TOKENS;
      if (message.files) for (const count of yield* mapEach(message.files, fileTokens)) own += count;
      if (message.role !== "tool" && message.toolCalls)
        own += yield* tokensIn((yield* stringifyInSteps(message.toolCalls)) + (message.reasoning ?? ""));
      const text = message.role === "tool" ? yield* jsonTextInSteps(message.output) : message.content;
      own += text.length <= STEP_LENGTH ? textTokens(text) : yield* tokensIn(text);
      tokensByMessage.set(message, own);
      if (isStepDue()) yield;
    }
    tokens += own;
  }
  return Math.ceil(tokens);
}

/** A tool is counted once, however many steps offer it. */
const tokensByTool = new WeakMap<ToolSpec, number>();

/** What a request holds besides its instructions and messages: the JSON of `[tools, output]`. */
export function* schemaTokens({ tools, output }: Pick<ModelRequest, "tools" | "output">): Steps<number> {
  if (tools.length === 0 && !output) return 0;
  const commas = Math.max(tools.length - 1, 0) * textTokens(",");
  let tokens = commas + (yield* tokensIn(yield* stringifyInSteps([[], output])));
  for (const tool of tools) {
    const own = tokensByTool.get(tool) ?? (yield* tokensIn(yield* stringifyInSteps(tool)));
    tokensByTool.set(tool, own);
    tokens += own;
    if (isStepDue()) yield;
  }
  return Math.ceil(tokens);
}

/** One call's input, as estimated here and as its provider counted it. */
export type Calibration = { estimated: number; reported: number };
