import { wrongField } from "../schema/errors.ts";
import type { MessageFile } from "../schema/files.ts";
import { readWireCallId } from "../schema/ids.ts";
import { type Json, jsonText } from "../schema/json.ts";
import type { MessageToolCall } from "../schema/messages.ts";
import {
  type Author,
  contentOf,
  givenParts,
  LEADING,
  type Part,
  type PartOf,
  partsOfType,
  withParts,
} from "../schema/parts.ts";
import { type InputMessage, MAX_FILES, type PastCall, ToolName } from "../schema/requests.ts";
import type { Item } from "../schema/runs.ts";
import { isStepDue, mapInSteps, type Steps } from "../util/pace.ts";
import { nativeOf, SOME_TOOL, textParts } from "./wire.ts";

// From the messages of a request, each a list of parts, to a run's input.

/** A message of the history that a client holds, in no dialect. `path` says where the request had it. */
export type SentMessage = { path: string; parts: Part[] } & (
  | { role: "system" | "user" | "assistant" }
  /** Its parts are a result, and then any files. */
  | { role: "tool"; callId: string }
);

/** A message of a run's input, and where the request had it. */
export interface LocatedMessage {
  message: InputMessage;
  path: string;
}

export const MAX_MESSAGES = 10_000;

export const authorOf = (role: string): Author =>
  role === "assistant" ? "model" : role === "tool" ? SOME_TOOL : "person";

export function textMessage(path: string, role: "system" | "user" | "assistant", text: string): SentMessage {
  return { path, role, parts: textParts(text, authorOf(role)) };
}

export function callsMessage(path: string, calls: readonly MessageToolCall[]): SentMessage {
  return { path, role: "assistant", parts: calls.map((call) => ({ type: "call", author: "model", call })) };
}

export type CallOutcome = { output: Json } | { error: string };

export function resultMessage(path: string, callId: string, outcome: CallOutcome): SentMessage {
  const [status, output] = "error" in outcome ? (["error", outcome.error] as const) : (["ok", outcome.output] as const);
  return { path, role: "tool", callId, parts: [{ type: "result", author: SOME_TOOL, status, output }] };
}

export const systemTexts = (history: readonly SentMessage[]): string[] =>
  history.flatMap(({ role, parts }) => (role === "system" && !isOpaque(parts) ? contentOf(parts) : []));

const isOpaque = (parts: readonly Part[]): boolean => parts.length > 0 && parts.every(({ type }) => type === "opaque");

/** The path of a message that a request does not hold, but follows. */
export const FOLLOWED = "previous_response_id";

/**
 * Numbers a request's own parts, so that a writer can put each back in its place. Gives those of the system messages, and
 * the first place that is left.
 */
export function* placeParts(
  history: readonly SentMessage[],
  dialect: string,
  from = 0,
): Steps<{ system: Part[]; places: number }> {
  const system: Part[] = [];
  let places = from;
  for (const { role, path, parts } of history) {
    const isLeading = path === "system" || path === "instructions";
    for (const part of parts) {
      if (role === "system") system.push(part);
      if (path === FOLLOWED) continue;
      part.native ??= {
        ...nativeOf(dialect),
        ...(part === parts[0] && part.type === "text" && { message: { content: "" } }),
      };
      part.native.at = isLeading ? LEADING : places++;
      if (isStepDue()) yield;
    }
  }
  return { system, places };
}

/** The fields of a message or a block that every protocol has a counterpart for, or that only tie it to its provider. */
const TRANSLATED =
  /^(?:type|role|status|content|output|is_error|(?:call_|tool_call_|tool_use_)?id|source|image_url|detail|file(?:name|_data|_url)?|function|custom|input)$/;

/** The other fields that say something, which a provider of another protocol is not sent. */
export function* untranslatedIn(history: readonly SentMessage[]): Steps<Set<string>> {
  const names = new Set<string>();
  for (const { parts } of history) {
    for (const { type, native } of parts) {
      // A block of a kind that has no counterpart is named as a whole.
      const isWhole = type === "opaque" && native?.fields.type !== undefined;
      for (const [key, value] of Object.entries({ ...native?.message, ...(!isWhole && native?.fields) })) {
        const isEmpty = value === null || value === "" || (Array.isArray(value) && value.length === 0);
        if (!isEmpty && !TRANSLATED.test(key)) names.add(key);
        if (isStepDue()) yield;
      }
    }
  }
  return names;
}

/** Whether it has text or a file. */
export const hasContent = ({ parts }: SentMessage): boolean =>
  hasText(parts) || parts.some(({ type }) => type === "file");

/** The same as `contentOf(parts) !== ""`, without making that string. */
function hasText(parts: readonly Part[]): boolean {
  const texts = partsOfType(parts, "text");
  return texts.length > 1 || Boolean(texts[0]?.text);
}

/** A message of the input while it is gathered. */
interface Draft {
  path: string;
  role: InputMessage["role"];
  parts: Part[];
  calls: PastCall[];
}

/**
 * Puts each result with its call, and leaves out system messages and empty ones. Like the providers, it refuses a call
 * with no result and a result with no call. The same history always gives the same messages, whatever follows it.
 * With `isExact`, no message but a system one is left out, however little it has that a hook would read.
 */
export function* foldHistory(history: readonly SentMessage[], isExact = false): Steps<LocatedMessage[]> {
  const drafts: Draft[] = [];
  const open = new Map<string, { call: PastCall; path: string }>();
  /** The assistant's message that further calls join, since some dialects send each call by itself. */
  let reply: Draft | undefined;
  /** Opaque parts that came by themselves, such as a reasoning item. They belong to what the assistant says next. */
  let leading: Part[] = [];

  /** Gives its calls, which are yet to be added. */
  function addReply({ path, parts }: SentMessage): PartOf<"call">[] {
    const calls = partsOfType(parts, "call");
    const withText = hasText(parts);
    for (const part of parts) if (withText || isExact || part.type !== "text") leading.push(part);
    if (!withText && calls.length === 0) return calls;
    if (!reply || (withText && reply.calls.length === 0)) {
      reply = { path, role: "assistant", parts: [], calls: [] };
      drafts.push(reply);
    }
    for (const part of leading.splice(0)) reply.parts.push(part);
    return calls;
  }

  function addCall(path: string, { callId, name, input }: MessageToolCall): void {
    // No filter sees a tool's name, so it must not be able to hold any text.
    const named = ToolName.safeParse(name);
    if (named.error) throw wrongField(path, named.error.issues[0]?.message ?? "");
    if (open.has(callId)) throw noResult(path, callId);
    const call = { callId, name, input };
    open.set(callId, { call, path });
    reply?.calls.push(call);
  }

  function endReply(path: string): void {
    if (isExact && leading.length > 0) {
      if (reply) reply.parts = reply.parts.concat(leading);
      else drafts.push({ path, role: "assistant", parts: leading, calls: [] });
    }
    reply = undefined;
    leading = [];
  }

  for (const message of history) {
    if (isStepDue()) yield;
    const { path, parts } = message;
    if (parts.length > MAX_FILES && filesIn(parts).length > MAX_FILES)
      throw wrongField(path, `A message may have ${MAX_FILES} files at most`);
    if (message.role === "assistant") {
      for (const { call } of addReply(message)) {
        if (isStepDue()) yield;
        addCall(path, call);
      }
      continue;
    }
    if (message.role === "system" || (message.role === "user" && !isExact && !hasContent(message))) continue;
    endReply(path);
    if (message.role === "tool") {
      const { call } = open.get(message.callId) ?? {};
      if (!call) throw wrongField(path, `No call with the id ${quote(message.callId)} waits for this result`);
      addResult(call, parts);
      open.delete(message.callId);
    } else drafts.push({ path, role: "user", parts, calls: [] });
  }
  endReply(history.at(-1)?.path ?? "");
  for (const [callId, { path }] of open) throw noResult(path, callId);
  return yield* mapInSteps(drafts, (draft) => ({ path: draft.path, message: inputMessage(draft) }));
}

const quote = (id: string) => JSON.stringify(id.slice(0, 80));

const noResult = (path: string, callId: string) => wrongField(path, `The call ${quote(callId)} has no result`);

const filesIn = (parts: readonly Part[]): MessageFile[] => partsOfType(parts, "file").map(({ file }) => file);

/** Derives a message's plain fields from its parts. One plain text says no more than `content`, so it is not kept. */
function inputMessage({ role, parts, calls }: Draft): InputMessage {
  const [first] = parts;
  if (parts.length === 1 && first?.type === "text" && !first.native && first.author === authorOf(role))
    return { role, content: first.text };
  const files = filesIn(parts);
  const more = { ...(files.length > 0 && { files }), ...(calls.length > 0 && { toolCalls: calls }) };
  return withParts({ role, content: contentOf(parts), ...more }, parts);
}

/** Derives a call's outcome from the parts of its result, and names their author. */
function addResult(call: PastCall, parts: readonly Part[]): void {
  const { status, output } = parts[0] as PartOf<"result">;
  if (status === "ok") call.output = output;
  else call.error = jsonText(output);
  const files = filesIn(parts);
  if (files.length > 0) call.files = files;
  const author = { tool: call.name };
  withParts(
    call,
    parts.map((part) => ({ ...part, author })),
  );
}

/** What a stored thread does not have yet: the last user message, and any results that come just before or after it. */
export function newMessages(history: readonly LocatedMessage[]): LocatedMessage[] {
  const last = history.at(-1);
  if (last?.message.toolCalls) return [withoutText(last)];
  const index = history.findLastIndex(({ message }) => message.role === "user");
  const before = history[index - 1];
  const question = history.slice(index, index + 1);
  return before?.message.toolCalls ? [withoutText(before), ...question] : question;
}

/** The thread already has what was said beside these calls. */
function withoutText({ path, message }: LocatedMessage): LocatedMessage {
  return { path, message: withParts({ ...message, content: "" }, partsOfType(givenParts(message) ?? [], "call")) };
}

/** Whether a stored item is part of its run's input. Every other item was made by the run, whatever its id. */
export const isInputItem = ({ id }: Item): boolean => /_in\d+(_\d+)?$/.test(id);

/** The calls of this run that a request has results for. */
export function answeredIn(sent: readonly SentMessage[], runId: string): Set<string> {
  const calls = sent.flatMap((message) => (message.role === "tool" && readWireCallId(message.callId)) || []);
  return new Set(calls.filter((call) => call.runId === runId).map(({ callId }) => callId));
}
