// A message is an ordered list of parts. Its plain fields (`content`, `files`, `toolCalls`, `output`) are derived from
// them, and are all that a hook or a model needs to know of. Where the two disagree, a hook has changed the plain
// fields, and they win.

import type { MessageFile } from "./files.ts";
import { type Json, type JsonObject, sameJson, spacingOf, withSpacing } from "./json.ts";
import type { MessageToolCall } from "./messages.ts";
import type { ToolStatus } from "./terms.ts";

/** Who wrote a part. A summary and a sub-agent's task are the model's words, though they are sent as a user's. */
export type Author = "person" | "model" | "hook" | { tool: string };

/** What a caller or a provider said beyond a part's content, such as a signature or a cache mark. */
export interface NativeFields {
  /** The wire format that the fields belong to. No other is sent them. */
  dialect: string;
  /** The part's block, without its content. */
  fields: JsonObject;
  /** On the first part of a message on the wire: that message's own fields. Its `content` is emptied: `""` or `[]`. */
  message?: JsonObject;
  /** The JSON text that a call's input was read from, if writing the input again would give other text. */
  inputText?: string;
  /** On signed thinking: the fingerprint of the request that it answered. */
  prefix?: string;
  /** Where in `fields` the part's text stood, if that is not simply under `text`. Its lines are shared among them. */
  slots?: Slot[];
  /** Where a format has items beside its messages: whether this is in a message, if its type does not say. */
  isContent?: boolean;
  /** Under passthrough: the part's place among all those of its request. */
  at?: number;
}

export type Slot = { path: (string | number)[]; lines: number };

/** The place of a system prompt that is a field of the request, and so comes before its messages. */
export const LEADING = -1;

export type Part = { author: Author; native?: NativeFields } & (
  | { type: "text"; text: string }
  | { type: "reasoning"; text: string }
  | { type: "file"; file: MessageFile }
  | { type: "call"; call: MessageToolCall }
  | { type: "result"; status: ToolStatus; output: Json }
  /** A block that hookline does not read, such as signed thinking. All of it is in `native`. */
  | { type: "opaque" }
);

export type PartOf<Type extends Part["type"]> = Extract<Part, { type: Type }>;

/** The plain fields of a message of any role, in a run's input or in a model's request. */
export interface PlainFields {
  role: "user" | "assistant" | "tool";
  content?: string;
  reasoning?: string;
  files?: readonly MessageFile[];
  toolCalls?: readonly MessageToolCall[];
  name?: string;
  status?: ToolStatus;
  output?: Json;
}

/**
 * Gives an object its parts. They are not enumerable, so a copy of the message does not have them, and text that a hook
 * has removed cannot travel on inside the copy.
 */
export function withParts<T extends object>(message: T, parts: readonly Part[] | undefined): T {
  return parts ? Object.defineProperty(message, "parts", { value: parts, configurable: true }) : message;
}

/** The parts that an object was given, which may be out of date. A message with nothing to add to its fields has none. */
export function givenParts(message: object): readonly Part[] | undefined {
  return (message as { parts?: readonly Part[] }).parts;
}

/** A message's parts in order, each with its author. */
export function partsOf(message: PlainFields): Part[] {
  return updateParts(givenParts(message) ?? [], message);
}

/** The same message, with every part written by `author`. */
export function writtenBy<T extends PlainFields>(author: Author, message: T): T {
  const parts = partsOf(message).map((part) => ({ ...part, author }));
  return withParts({ ...message }, parts);
}

export function partsOfType<Type extends Part["type"]>(parts: readonly Part[], type: Type): PartOf<Type>[] {
  return parts.filter((part): part is PartOf<Type> => part.type === type);
}

/** The `content` of a message with these parts. */
export function contentOf(parts: readonly Part[]): string {
  const [first] = parts;
  if (parts.length === 1 && first?.type === "text") return first.text;
  return partsOfType(parts, "text")
    .map(({ text }) => text)
    .join("\n");
}

/** Brings parts into line with a message's plain fields. Each change is made in place, and the rest keep their order. */
export function updateParts(parts: readonly Part[], message: PlainFields): Part[] {
  if (isUpToDate(parts, message)) return [...parts];
  const {
    role,
    content = "",
    reasoning,
    files = [],
    toolCalls = [],
    name = "",
    status = "ok",
    output = null,
  } = message;
  const author = parts[0]?.author ?? (role === "tool" ? { tool: name } : role === "user" ? "person" : "model");
  const texts = partsOfType(parts, "text").map(({ text }) => text);
  const fresh: Part[] = reasoning ? [{ type: "reasoning", author, text: reasoning }] : [];
  if (role === "tool") fresh.push({ type: "result", author, status, output });
  for (const text of splitLike(content, texts)) fresh.push({ type: "text", author, text });
  for (const file of files) fresh.push({ type: "file", author, file });
  for (const call of toolCalls) fresh.push({ type: "call", author, call });
  if (parts.length === 0) return fresh;

  // Each old part takes the content of the next fresh one of its type. Those that are left over are new.
  const next: Partial<Record<Part["type"], number>> = {};
  for (let i = fresh.length - 1; i >= 0; i--) next[(fresh[i] as Part).type] = i;
  const updated: Part[] = [];
  for (const part of parts) {
    const at = next[part.type] ?? fresh.length;
    if (part.type === "opaque") updated.push(part);
    else if (fresh[at]?.type === part.type) {
      updated.push(replaceContent(part, fresh[at]));
      next[part.type] = at + 1;
    }
  }
  const added = fresh.filter(({ type }, i) => i >= (next[type] as number));
  if (added.length === 0) return updated;
  const leads = ({ type }: Part) => type === "reasoning" || type === "text";
  const firstCall = updated.findIndex(({ type }) => type === "call");
  const at = firstCall < 0 ? updated.length : firstCall;
  return [...updated.slice(0, at), ...added.filter(leads), ...updated.slice(at), ...added.filter((one) => !leads(one))];
}

/** A quick test for the usual message of a history: a result, or at most one text and some calls, all as they were. */
function isUpToDate(parts: readonly Part[], message: PlainFields): boolean {
  const { role, content = "", toolCalls } = message;
  if (message.reasoning || message.files) return false;
  let texts = 0;
  let calls = 0;
  let results = 0;
  for (const part of parts) {
    if (part.type === "text" && part.text === content) texts++;
    else if (part.type === "call" && part.call && part.call === toolCalls?.[calls]) calls++;
    else if (part.type === "result" && part.status === message.status && part.output === message.output) results++;
    else if (part.type !== "opaque") return false;
  }
  return texts === Number(content !== "") && calls === (toolCalls?.length ?? 0) && results === Number(role === "tool");
}

function replaceContent(old: Part, next: Part): Part {
  if (old.type === "text" && next.type === "text" && old.text === next.text) return old;
  const part = { ...old, ...next, author: old.author };
  // A part that was read from a sealed state has no content yet.
  if (old.native?.inputText === undefined || old.type !== "call" || next.type !== "call" || !old.call) return part;
  // The text of the old input must not outlive it, since a hook may have taken something out.
  if (sameJson(old.call.input, next.call.input)) return part;
  const { inputText, ...native } = old.native;
  const spacing = native.at !== undefined && typeof next.call.input === "object" && spacingOf(inputText);
  if (!spacing) return { ...part, native };
  return { ...part, native: { ...native, inputText: withSpacing(JSON.stringify(next.call.input), spacing) } };
}

/** Splits `content` where `texts` were joined. It stays whole if more than one text and the number of lines changed. */
function splitLike(content: string, texts: readonly string[]): readonly string[] {
  if (texts.length < 2) return content === "" && texts[0] !== "" ? [] : [content];
  if (content === texts.join("\n")) return texts;
  return splitAroundChange(content, texts) ?? splitAtLines(content, texts.map(countLines)) ?? [content];
}

/** Splits `content` around the one text that has changed. Undefined if more than one has. */
function splitAroundChange(content: string, texts: readonly string[]): string[] | undefined {
  let start = 0;
  let changed = 0;
  for (const text of texts.slice(0, -1)) {
    if (!content.startsWith(`${text}\n`, start)) break;
    start += text.length + 1;
    changed++;
  }
  const rest = content.slice(start);
  const after = ["", ...texts.slice(changed + 1)].join("\n");
  return rest.endsWith(after) ? texts.with(changed, rest.slice(0, rest.length - after.length)) : undefined;
}

export function countLines(text: string): number {
  let lines = 1;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) lines++;
  return lines;
}

/** Cuts text into pieces with these numbers of lines. Undefined if they do not add up to its own. */
export function splitAtLines(text: string, counts: readonly number[]): string[] | undefined {
  if (counts.reduce((sum, count) => sum + count, 0) !== countLines(text)) return undefined;
  let next = 0;
  return counts.map((count) => {
    const start = next;
    for (let line = 0; line < count; line++) next = text.indexOf("\n", next) + 1 || text.length + 1;
    return text.slice(start, Math.max(start, next - 1));
  });
}
