// The API's errors are written for programmers. This is the one place that words them for whoever uses the page.

import { HooklineError } from "../client/http.ts";
import type { Mistake } from "../util/mistakes.ts";
import { bytes, count, duration } from "./format.ts";

/** Whether the server as a whole is failing, so that every request would say the same. */
export function isOutage(error: Error): boolean {
  return error instanceof HooklineError && (error.code === "connection_error" || (error.status ?? 0) >= 500);
}

/** `fileNames` are those of the message that was refused. */
export function describeError(error: Error, fileNames: readonly (string | null)[] = []): string {
  if (!(error instanceof HooklineError)) return error.message;
  const { fields, retryAfter } = (error.details ?? {}) as { fields?: Mistake[]; retryAfter?: number };
  if (fields) return fields.map((mistake) => describeMistake(mistake, fileNames)).join(" ");
  const wait = retryAfter && retryAfter > 1 ? ` Try again in ${duration(retryAfter * 1000)}.` : "";
  return describeCode(error) + wait;
}

function describeCode({ code, message, status }: HooklineError): string {
  switch (code) {
    case "connection_error":
      return `There is ${message}. The server or your connection may be down.`;
    case "bad_response":
      return `Something other than hookline answered, with HTTP ${status}. The server may be down.`;
    case "store_error":
      return "The server cannot reach its database.";
    case "not_found":
      if (message.startsWith("replace:")) return "That turn has been replaced or deleted since.";
      return message.startsWith("no such")
        ? `There is ${message}. It may have been deleted, or not be yours to see.`
        : sentence(message);
    case "too_large": {
      const limit = /(\d+) bytes/.exec(message)?.[1];
      const detail = ` The limit is ${bytes(Number(limit))}, and a file counts a third more than its size.`;
      return `That is too large to send.${limit ? detail : ""}`;
    }
    case "thread_busy":
      return "Another run is still going in this conversation.";
    case "inbound_blocked":
      return `The message was blocked: ${message}`;
    default:
      return sentence(message);
  }
}

const FIELDS: Record<string, string> = {
  input: "The message",
  output: "The schema",
  results: "The result",
  threadId: "The conversation's id",
  from: "The first day",
  to: "The last day",
};

function describeMistake({ path, message }: Mistake, fileNames: readonly (string | null)[]): string {
  const subject = nameField(path, fileNames);
  const [, most, unit] = /^Too big.*<=(\d+) (characters|items)/.exec(message) ?? [];
  if (most) return `${subject} may have at most ${count(Number(most))} ${unit}.`;
  if (/^Too small.*>=1 (characters|items)/.test(message)) return `${subject} cannot be empty.`;
  if (message.startsWith("Must ")) return sentence(`${subject} m${message.slice(1)}`);
  // What follows a semicolon is advice on how to write the request.
  return `${subject} was refused. ${sentence(message.replace(/; (add|name) .*/, ""))}`;
}

function nameField(path: string, fileNames: readonly (string | null)[]): string {
  const [isFiles, index] = /\.files(?:\[(\d+)\])?/.exec(path) ?? [];
  if (index) return fileNames[Number(index)] ? `The file "${fileNames[Number(index)]}"` : "A file";
  if (isFiles) return "The list of files";
  const field = /^\w+/.exec(path)?.[0] ?? "request";
  return Object.hasOwn(FIELDS, field) ? `${FIELDS[field]}` : `The ${field}`;
}

function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}
