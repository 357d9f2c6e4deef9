import { wrongField } from "../../schema/errors.ts";
import type { MessageFile } from "../../schema/files.ts";
import type { Json } from "../../schema/json.ts";
import type { MessageToolCall } from "../../schema/messages.ts";
import { type InputMessage, MOST_FILES, type PastCall, ToolName } from "../../schema/requests.ts";

/** One entry of the history that a client holds, in no protocol's words. `path` says where the request had it. */
export type Entry = { path: string } & (
  | { role: "system"; text: string }
  | { role: "user"; text: string; files?: MessageFile[] }
  | { role: "assistant"; text: string; calls?: MessageToolCall[] }
  | ({ role: "tool"; callId: string; files?: MessageFile[] } & ({ output: Json } | { error: string }))
);

/** A message of a run's input, and where the request had it. */
export interface Placed {
  message: InputMessage;
  path: string;
}

/**
 * Puts each result with its call, and leaves out system entries and empty ones. Like the providers, it refuses a call
 * with no result and a result with no call. The same history always gives the same messages, whatever follows it.
 */
export function foldHistory(entries: readonly Entry[]): Placed[] {
  const placed: Placed[] = [];
  const open = new Map<string, { call: PastCall; path: string }>();
  /** The assistant's message, until a user's or a result follows it. Some protocols send its calls as entries apart. */
  let reply: InputMessage | undefined;

  for (const entry of entries) {
    const { path } = entry;
    const files = ("files" in entry && entry.files) || [];
    if (files.length > MOST_FILES) throw wrongField(path, `A message may have ${MOST_FILES} files at most`);
    if (entry.role === "user") {
      const { text: content } = entry;
      if (content === "" && files.length === 0) continue;
      placed.push({ path, message: { role: "user", content, ...(files.length > 0 && { files }) } });
      reply = undefined;
    } else if (entry.role === "assistant") {
      const { text, calls = [] } = entry;
      if (text === "" && calls.length === 0) continue;
      if (reply && (text === "" || reply.toolCalls)) {
        if (text !== "") reply.content += reply.content === "" ? text : `\n${text}`;
      } else {
        reply = { role: "assistant", content: text };
        placed.push({ path, message: reply });
      }
      for (const { callId, name, input } of calls) {
        // No filter sees a tool's name, so it must not be able to hold any text.
        const named = ToolName.safeParse(name);
        if (named.error) throw wrongField(path, named.error.issues[0]?.message ?? "");
        if (open.has(callId)) throw noResult(path, callId);
        const call = { callId, name, input };
        open.set(callId, { call, path });
        reply.toolCalls ??= [];
        reply.toolCalls.push(call);
      }
    } else if (entry.role === "tool") {
      const { call } = open.get(entry.callId) ?? {};
      if (!call) throw wrongField(path, `No call with the id ${quote(entry.callId)} waits for this result`);
      Object.assign(call, "error" in entry ? { error: entry.error } : { output: entry.output });
      if (files.length > 0) call.files = files;
      open.delete(entry.callId);
      reply = undefined;
    }
  }
  for (const [callId, { path }] of open) throw noResult(path, callId);
  return placed;
}

const quote = (id: string) => JSON.stringify(id.slice(0, 80));

const noResult = (path: string, callId: string) => wrongField(path, `The call ${quote(callId)} has no result`);

/** What a stored thread does not have yet: the last user message, and any results that come just before or after it. */
export function newPart(history: readonly Placed[]): Placed[] {
  const last = history.at(-1);
  if (last?.message.toolCalls) return [withoutText(last)];
  const index = history.findLastIndex(({ message }) => message.role === "user");
  const before = history[index - 1];
  const question = history.slice(index, index + 1);
  return before?.message.toolCalls ? [withoutText(before), ...question] : question;
}

/** The thread already has what was said beside these calls. */
const withoutText = ({ path, message }: Placed): Placed => ({ path, message: { ...message, content: "" } });
