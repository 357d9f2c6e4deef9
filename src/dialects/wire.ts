import { wrongField } from "../schema/errors.ts";
import { fileKind, type MessageFile } from "../schema/files.ts";
import { isRecord, type Json, type JsonObject, jsonText } from "../schema/json.ts";
import {
  type Author,
  contentOf,
  countLines,
  type NativeFields,
  type Part,
  partsOfType,
  splitAtLines,
} from "../schema/parts.ts";
import type { ToolStatus } from "../schema/terms.ts";
import type { Usage } from "../schema/usage.ts";
import { stringifyInSteps } from "../util/large-json.ts";
import { encodeInSteps, STEP_LENGTH, slicesOf, toBase64InSteps } from "../util/large-text.ts";
import type { Steps } from "../util/pace.ts";
import { mapEach } from "../util/pace.ts";

// What every wire format needs in both directions: reading loose JSON, keeping what a part's block and message said
// beyond its content, and files in `data:` URLs.

/** A JSON object as it is on the wire, such as a frame or a block of a message. */
export type Fields = Record<string, unknown>;

const NO_FIELDS: Fields = Object.freeze({});

// Frames are too many for a schema. These read a field of any type as the one that it should have.
export const asFields = (value: unknown): Fields => (isRecord(value) ? value : NO_FIELDS);
export const asText = (value: unknown): string => (typeof value === "string" ? value : "");
export const asCount = (value: unknown, fallback = 0): number =>
  typeof value === "number" && value >= 0 && value <= 2 ** 40 ? Math.round(value) : fallback;

/** A count that the provider did not report stays absent. */
export function usageOf(
  inputTokens: number,
  outputTokens: number,
  { cached, written, reasoning }: Record<"cached" | "written" | "reasoning", unknown>,
): Usage {
  const usage: Usage = { inputTokens, outputTokens };
  if (typeof cached === "number") usage.cachedInputTokens = Math.min(asCount(cached), inputTokens);
  if (typeof written === "number")
    usage.cacheWriteTokens = Math.min(asCount(written), inputTokens - (usage.cachedInputTokens ?? 0));
  if (typeof reasoning === "number") usage.reasoningTokens = Math.min(asCount(reasoning), outputTokens);
  return usage;
}

/** An escaped backslash, or half a surrogate pair: `JSON.stringify` escapes only the halves that stand alone. */
const ESCAPE = /\\(?:\\|ud[89a-f][\da-f]{2})/g;

/** JSON with U+FFFD in place of each lone surrogate, which providers' parsers refuse. */
export function wellFormedJson(value: unknown): string {
  const json = JSON.stringify(value);
  return json.includes("\\ud") ? json.replace(ESCAPE, (found) => (found === "\\\\" ? found : "\uFFFD")) : json;
}

export const wellFormedInSteps = (value: unknown): Steps<string> => stringifyInSteps(value, { write: wellFormedJson });

export const nativeOf = (dialect: string, fields: Fields = {}): NativeFields => ({
  dialect,
  fields: fields as JsonObject,
});

/** The parts of content that was sent as a string. */
export const textParts = (text: string, author: Author): Part[] =>
  text === "" ? [] : [{ type: "text", author, text }];

/** Notes a wire message's own fields on its first part. One that is only a role and a string has nothing to note. */
export function withMessageFields(dialect: string, parts: Part[], sent: Fields): Part[] {
  const [first] = parts;
  const { content } = sent;
  const isString = typeof content === "string";
  if (!first || (isString && content !== "" && Object.keys(sent).length === 2)) return parts;
  const message = (isString || Array.isArray(content) ? { ...sent, content: isString ? "" : [] } : sent) as JsonObject;
  return parts.with(0, { ...first, native: { ...(first.native ?? nativeOf(dialect)), message } });
}

/**
 * The fields of the wire message that this part begins, if it is known to begin one. With `bareText`, a text that has
 * no native fields is a message whose content is a string, which is how a caller must have sent it.
 */
export function messageBegunBy({ type, native }: Part, bareText: boolean): JsonObject | undefined {
  return native?.message ?? (bareText && !native && type === "text" ? { content: "" } : undefined);
}

/** A message's content: a string if it is one text and `form` is not a list, and otherwise its blocks. */
export function contentAs(form: unknown, blocks: Fields[]): string | Fields[] {
  const text = blocks.length === 1 ? blocks[0]?.text : undefined;
  return typeof text === "string" && !Array.isArray(form) ? text : blocks;
}

/**
 * A result's parts: its texts as one output, and then its files. `inner` was read from `content`. If that is a list, an
 * outline of it is added to `fields` under `key`: each text block with its number of lines in place of its text, and
 * null for each file.
 */
export function* resultParts(
  dialect: string,
  fields: Fields,
  key: string,
  content: unknown,
  inner: Part[],
  status: ToolStatus = "ok",
): Steps<Part[]> {
  if (Array.isArray(content)) fields[key] = yield* mapEach(inner, outline);
  const native = nativeOf(dialect, fields);
  return [
    { type: "result", author: SOME_TOOL, status, output: contentOf(inner), native },
    ...partsOfType(inner, "file"),
  ];
}

function* outline(part: Part): Steps<Fields | null> {
  if (part.type !== "text") return null;
  let lines = 1;
  for (const slice of slicesOf(part.text)) {
    lines += countLines(slice) - 1;
    if (part.text.length > STEP_LENGTH) yield;
  }
  return { ...part.native?.fields, text: lines };
}

/** The author of a result until `foldHistory` has found its call. */
export const SOME_TOOL: Author = { tool: "" };

/** The inverse of `resultParts`. Without an outline, the content is a string unless there are files. */
export function resultContent(
  outline: Json | undefined,
  output: Json,
  textType: string,
  files: Fields[],
): string | Fields[] {
  const text = jsonText(output);
  if (!Array.isArray(outline) && files.length === 0) return text;
  const entries = Array.isArray(outline) ? outline : [];
  const textBlocks = entries.filter((entry) => entry !== null).map(asFields);
  const counts = textBlocks.map((block) => asCount(block.text));
  const pieces = counts.length === 1 ? [text] : splitAtLines(text, counts);
  // The last block is the one to keep, since a cache mark stands at the end of what it covers.
  if (!pieces) return [...(text.trim() ? [{ type: textType, ...textBlocks.at(-1), text }] : []), ...files];
  const left = [...files];
  let piece = 0;
  const blocks = entries.flatMap((entry): Fields[] =>
    entry === null ? left.splice(0, 1) : [{ ...asFields(entry), text: pieces[piece++] }],
  );
  return [...blocks, ...left];
}

export const isPdf = (file: MessageFile): boolean => fileKind(file.mediaType) === "pdf";

export const dataUrl = ({ mediaType, data }: MessageFile): string => `data:${mediaType};base64,${data}`;

/** OpenAI refuses a PDF with no name. */
export const pdfName = (file: MessageFile): string => file.name || "document.pdf";

const DATA_URL = /^data:([^,]{0,255}?)(;base64)?,/i;

/** The file in a `data:` URL. Any other URL is refused. `mediaType` is for a URL that names no type of its own. */
export function* inlineFile(
  url: string,
  path: string,
  { name, mediaType }: { name?: string | null; mediaType?: string | null } = {},
): Steps<MessageFile> {
  const [head, type, base64] = DATA_URL.exec(url) ?? [];
  if (!head) throw wrongField(path, "The server fetches no URL; send the file itself, as a data: URL", "unsupported");
  const body = url.slice(head.length);
  const isVague = !type || type.startsWith(";") || type === "application/octet-stream";
  return {
    mediaType: (isVague && mediaType) || (type?.startsWith(";") ? `text/plain${type}` : type) || "text/plain",
    ...(name && { name: name.slice(0, 255) }),
    data: base64 ? body : yield* toBase64InSteps(yield* percentDecode(body)),
  };
}

const PERCENT = 0x25;

/** NaN for a byte that is no such digit. */
const hexDigit = (byte = 0): number => Number.parseInt(String.fromCharCode(byte), 16);

/** To bytes, since `decodeURIComponent` throws on what is not UTF-8, and on a `%` that escapes nothing. */
function* percentDecode(text: string): Steps<Uint8Array> {
  const bytes = yield* encodeInSteps(text);
  let length = 0;
  for (let i = 0; i < bytes.length; i++) {
    const escaped = bytes[i] === PERCENT ? hexDigit(bytes[i + 1]) * 16 + hexDigit(bytes[i + 2]) : Number.NaN;
    bytes[length++] = escaped >= 0 ? escaped : (bytes[i] as number);
    if (escaped >= 0) i += 2;
    if (length % STEP_LENGTH === 0) yield;
  }
  return bytes.subarray(0, length);
}
