import { wrongField } from "../schema/errors.ts";
import { fileKind, type MessageFile } from "../schema/files.ts";
import { copy, isEmpty, isRecord, type JsonObject, jsonText, setKey } from "../schema/json.ts";
import {
  type Author,
  countLines,
  type NativeFields,
  type Part,
  type PartOf,
  partsOfType,
  type Slot,
  splitAtLines,
} from "../schema/parts.ts";
import type { ToolStatus } from "../schema/terms.ts";
import { isCost, type Usage } from "../schema/usage.ts";
import { stringifyInSteps } from "../util/large-json.ts";
import { encodeInSteps, STEP_LENGTH, slicesOf, toBase64InSteps } from "../util/large-text.ts";
import { isStepDue, mapEach, type Steps } from "../util/pace.ts";

// What every wire format needs in both directions: reading loose JSON, keeping what a part's block and message said
// beyond its content, and files in `data:` URLs.

/** A JSON object as it is on the wire, such as a frame or a block of a message. */
export type Fields = Record<string, unknown>;

const NO_FIELDS: Fields = Object.freeze({});

// Frames are too many for a schema. These read a field of any type as the one that it should have.
export const asFields = (value: unknown): Fields => (isRecord(value) ? value : NO_FIELDS);
export const asList = (value: unknown): Fields[] => (Array.isArray(value) ? value.map(asFields) : []);
export const asText = (value: unknown): string => (typeof value === "string" ? value : "");
export const asCount = (value: unknown, fallback = 0): number =>
  typeof value === "number" && value >= 0 && value <= 2 ** 40 ? Math.round(value) : fallback;

/** A count that the provider did not report stays absent. */
export function usageOf(
  inputTokens: number,
  outputTokens: number,
  { cached, written, reasoning }: Record<"cached" | "written" | "reasoning", unknown>,
  cost?: number,
): Usage {
  const usage: Usage = { inputTokens, outputTokens };
  if (typeof cached === "number") usage.cachedInputTokens = Math.min(asCount(cached), inputTokens);
  if (typeof written === "number")
    usage.cacheWriteTokens = Math.min(asCount(written), inputTokens - (usage.cachedInputTokens ?? 0));
  if (typeof reasoning === "number") usage.reasoningTokens = Math.min(asCount(reasoning), outputTokens);
  if (cost !== undefined) usage.cost = cost;
  return usage;
}

/** What a provider says in its usage that the call cost, in dollars. */
export function statedCost(counts: Fields): number | undefined {
  // OpenRouter and LiteLLM give a number, Perplexity an object, DeepInfra an estimate, and xAI ticks.
  const { cost, estimated_cost: estimate, cost_in_usd_ticks: ticks } = counts;
  const stated = isRecord(cost) ? cost.total_cost : (cost ?? estimate ?? (typeof ticks === "number" && ticks / 1e10));
  if (!isCost(stated)) return undefined;
  if (counts.is_byok !== true) return stated;
  // With the customer's own key, OpenRouter's figure is only its fee.
  const upstream = asFields(counts.cost_details).upstream_inference_cost;
  return isCost(upstream) ? stated + upstream : undefined;
}

/** An escaped backslash, or half a surrogate pair: `JSON.stringify` escapes only the halves that stand alone. */
const ESCAPE = /\\(?:\\|ud[89a-f][\da-f]{2})/g;

/** JSON with U+FFFD in place of each lone surrogate, which providers' parsers refuse. */
export function wellFormedJson(value: unknown): string {
  const json = JSON.stringify(value);
  return isWellFormed(value) ? json : json.replace(ESCAPE, (found) => (found === "\\\\" ? found : "\uFFFD"));
}

/** Whether a value is sure to have no lone surrogate. The engine can tell that of most strings without reading them. */
function isWellFormed(value: unknown): boolean {
  if (typeof value === "string") return value.isWellFormed();
  if (typeof value !== "object" || value === null) return true;
  if (Array.isArray(value)) return value.every(isWellFormed);
  if ("toJSON" in value) return false;
  for (const key in value) if (!key.isWellFormed() || !isWellFormed((value as Fields)[key])) return false;
  return true;
}

export const wellFormedInSteps = (value: unknown): Steps<string> => stringifyInSteps(value, { write: wellFormedJson });

export const nativeOf = (dialect: string, fields: Fields = {}): NativeFields => ({
  dialect,
  fields: fields as JsonObject,
});

/** The parts of content that was sent as a string. */
export const textParts = (text: string, author: Author): Part[] =>
  text === "" ? [] : [{ type: "text", author, text }];

/**
 * Notes a wire message's own fields on its first part. Unless it must be kept `isExact`, one that is only a role and a string
 * has nothing to note, and one that is empty has no parts.
 */
export function withMessageFields(dialect: string, parts: Part[], sent: Fields, isExact: boolean): Part[] {
  const { content } = sent;
  const isString = typeof content === "string";
  if (!isExact && (parts.length === 0 || (isString && content !== "" && Object.keys(sent).length === 2))) return parts;
  const [first = { type: "opaque", author: "person", native: { ...nativeOf(dialect), isContent: true } }, ...rest] =
    parts;
  const message = (isString || Array.isArray(content) ? { ...sent, content: isString ? "" : [] } : sent) as JsonObject;
  return [{ ...first, native: { ...(first.native ?? nativeOf(dialect)), message } }, ...rest];
}

/** A part with no block: it stands for an empty message, or its block has been removed. */
export function isBlank({ type, native }: Part): boolean {
  return type === "opaque" && isEmpty(native?.fields);
}

/** A message's content: a string if it is one text and `form` is not a list, and otherwise its blocks. */
export function contentAs(form: unknown, blocks: Fields[]): string | Fields[] {
  const text = blocks.length === 1 ? blocks[0]?.text : undefined;
  return typeof text === "string" && !Array.isArray(form) ? text : blocks;
}

/** The keys under which a block has words for the model to read. */
const PROSE = /^(?:text|content|output|stdout|stderr)$/;

/** Takes the prose out of a block, whatever its shape, so that it can be in a message's `content` or a result's `output`. */
function* liftText(block: Fields): Steps<{ fields: Fields; slots: Slot[]; text: string }> {
  const slots: Slot[] = [];
  const texts: string[] = [];
  return { fields: (yield* lift(block, [], slots, texts)) as Fields, slots, text: texts.join("\n") };
}

function* lift(value: unknown, path: Slot["path"], slots: Slot[], texts: string[]): Steps<unknown> {
  if (Array.isArray(value)) return yield* mapEach(value, (item, i) => lift(item, [...path, i], slots, texts));
  if (!isRecord(value)) return value;
  const fields: Fields = {};
  for (const key in value) {
    const child = value[key];
    const isProse = typeof child === "string" && (PROSE.test(key) || (key === "data" && value.type === "text"));
    if (isProse) {
      slots.push({ path: [...path, key], lines: yield* linesIn(child) });
      texts.push(child);
    }
    // Tool definitions are no one's words, and a key that a mask may rewrite cannot be a step of a path.
    const isOpened = typeof child === "object" && /^[a-z][a-z_]*$/.test(key) && (key !== "tools" || path.length > 0);
    setKey(fields, key, isProse ? "" : isOpened ? yield* lift(child, [...path, key], slots, texts) : child);
    if (isStepDue()) yield;
  }
  return fields;
}

function* linesIn(text: string): Steps<number> {
  let lines = 1;
  for (const slice of slicesOf(text)) {
    lines += countLines(slice) - 1;
    if (text.length > STEP_LENGTH) yield;
  }
  return lines;
}

/**
 * The inverse of `liftText`. If the text has gained lines, the last slot has them. If it has lost some, the last slot has all of
 * it: that is the block to keep, since a cache mark stands at the end of what it covers.
 */
function withText(fields: Fields, slots: readonly Slot[], text: string): Fields {
  const filled = copy(fields);
  const counts = slots.map(({ lines }) => lines);
  const rest = counts.length > 1 ? countLines(text) - counts.slice(0, -1).reduce((sum, count) => sum + count) : 0;
  const pieces = rest > 0 ? splitAtLines(text, counts.with(-1, rest)) : undefined;
  for (const [i, { path }] of slots.entries()) {
    const parent = path.slice(0, -1).reduce<unknown>((value, key) => (value as Fields | undefined)?.[key], filled);
    if (isRecord(parent)) parent[path.at(-1) as string] = pieces?.[i] ?? (i === slots.length - 1 ? text : "");
  }
  return filled;
}

/** A block of a kind that hookline does not know. What a person or a tool says in it is text like any other. */
export function* otherPart(dialect: string, block: Fields, author: Author): Steps<Part> {
  const { fields, slots, text } = author === "model" ? { fields: block, slots: [], text: "" } : yield* liftText(block);
  const native = { ...nativeOf(dialect, fields), isContent: true };
  return slots.length > 0
    ? { type: "text", author, text, native: { ...native, slots } }
    : { type: "opaque", author, native };
}

/** The block of a text part, under a format's usual `type` for one. */
export function textBlock({ text, native }: PartOf<"text">, type: string): Fields {
  if (native?.slots) return withText(native.fields, native.slots, text);
  return native?.fields.type === "refusal" ? { ...native.fields, refusal: text } : { type, text, ...native?.fields };
}

/**
 * A result's parts: its texts as one output, and then its files. Its content is under `key`, and `inner` has a part for each
 * block of that. In the fields that are kept, null stands for each file.
 */
export function* resultParts(
  dialect: string,
  block: Fields,
  key: string,
  inner: readonly Part[],
  status: ToolStatus = "ok",
): Steps<Part[]> {
  const content = block[key];
  const result = { type: "result", author: SOME_TOOL, status } as const;
  if (typeof content === "string")
    return [{ ...result, output: content, native: nativeOf(dialect, { ...block, [key]: "" }) }];
  const blocks = Array.isArray(content) ? content.map((one, i) => (inner[i]?.type === "file" ? null : one)) : content;
  const { fields, slots, text } = yield* liftText(content === undefined ? {} : { [key]: blocks });
  return [
    { ...result, output: text, native: { ...nativeOf(dialect, { ...block, ...fields }), slots } },
    ...partsOfType(inner, "file"),
  ];
}

/** The author of a result until `foldHistory` has found its call. */
export const SOME_TOOL: Author = { tool: "" };

/** Whether a result can be written in the shape that it came in. One that a hook has withheld keeps none of its blocks. */
export function keepsShape({ status, output, native }: PartOf<"result">, key: string): boolean {
  const content = native?.fields[key];
  const hasRoom = output === "" || Array.isArray(content) || Boolean(native?.slots?.length);
  return native?.slots !== undefined && hasRoom && (status === "ok" || status === "error");
}

/** The inverse of `resultParts`. Content that has no shape of its own is a string, unless there are files. */
export function resultFields(result: PartOf<"result">, key: string, textType: string, files: Fields[]): Fields {
  const { fields = {}, slots = [] } = result.native ?? {};
  const text = jsonText(result.output);
  const hasShape = keepsShape(result, key);
  if (!hasShape && files.length === 0) return { ...fields, [key]: text };
  const added = text.trim() ? [{ type: textType, text }] : [];
  if (!hasShape) return { ...fields, [key]: [...added, ...files] };
  const filled = withText(fields, slots, text);
  const content = filled[key];
  if (!Array.isArray(content)) return filled;
  const left = files.toReversed();
  // Providers refuse a block whose text a hook has taken away.
  const hasLostLines = slots.length > 1 && countLines(text) < slots.reduce((sum, { lines }) => sum + lines, 0);
  const isLost = (block: Fields) => hasLostLines && block.type === textType && block.text === "";
  const blocks = content.flatMap((block) =>
    block === null ? (left.pop() ?? []) : isLost(asFields(block)) ? [] : block,
  );
  return { ...filled, [key]: [...blocks, ...(slots.length === 0 ? added : []), ...left.reverse()] };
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

/** One message on the wire, or a run of items, as a writer is given it. A tool's has its result first, and then any files. */
export type Entry = { parts: readonly Part[] } & (
  | { role: "system" | "user" | "assistant" }
  | { role: "tool"; callId: string }
);
