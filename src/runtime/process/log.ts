import type { Json } from "../../schema/json.ts";

export const LOG_LEVELS = ["info", "warn", "error", "silent"] as const;

export interface LogOptions {
  /** Also log what errors say, after the text filters. By default the log has only their class and stack frames. */
  messages?: boolean;
  /** The least that is logged. The default is `info`. */
  level?: (typeof LOG_LEVELS)[number];
  /** Takes each entry. The default prints JSON lines. */
  write?(entry: LogEntry): void;
}

export interface LogEntry extends LogFields {
  time: string;
  level: "info" | "warn" | "error";
  msg: string;
}

export type LogFields = Record<string, Json | undefined>;

export type Log = (level: LogEntry["level"], msg: string, fields?: LogFields) => void;

export function createLog({ level: least = "info", write = printJson }: LogOptions = {}): Log {
  return (level, msg, fields) => {
    if (LOG_LEVELS.indexOf(level) < LOG_LEVELS.indexOf(least)) return;
    try {
      write({ time: new Date().toISOString(), level, msg, ...fields });
    } catch {
      // A broken log must not end a run, and there is nowhere left to say so.
    }
  };
}

function printJson(entry: LogEntry): void {
  console.log(JSON.stringify(entry));
}

/** A place in a file or in the runtime. */
const FRAME = /^\s+at (?:.* \()?(?:async )?(?:\/|[A-Za-z]:\\|[a-z]+:).*:\d+(?::\d+)?\)?$/;

/** What may be logged of anything thrown: its class and stack frames, and none of its text. */
export function describeThrown(thrown: unknown): { class: string; stack: string[] } {
  try {
    if (!(thrown instanceof Error)) return { class: typeof thrown, stack: [] };
    // A stack begins with the message and may end with a cause, and either may have lines that look like frames.
    const said = new Set(String(thrown.message).split("\n"));
    const lines = String(thrown.stack)
      .split("\n")
      .slice(1)
      .filter((line) => !said.has(line));
    const end = lines.findIndex((line) => !/^\s+at /.test(line));
    const stack = lines
      .slice(0, end < 0 ? undefined : end)
      .filter((line) => FRAME.test(line))
      .map((line) => line.trim());
    return { class: thrown.constructor.name, stack };
  } catch {
    return { class: typeof thrown, stack: [] };
  }
}

/** The raw text of anything thrown. It goes out only through the text filters. */
export function messageOf(thrown: unknown): string {
  try {
    if (typeof thrown !== "object" || thrown === null) return String(thrown);
    return "message" in thrown ? String(thrown.message) : JSON.stringify(thrown);
  } catch {
    return "something that cannot be shown was thrown";
  }
}
