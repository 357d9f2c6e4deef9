import type { Json } from "../../schema/json.ts";
import { isPromise } from "../../util/async.ts";
import { describeThrown } from "../../util/thrown.ts";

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
  const failed = (thrown: unknown) => noteFailure(write, thrown);
  return (level, msg, fields) => {
    if (LOG_LEVELS.indexOf(level) < LOG_LEVELS.indexOf(least)) return;
    try {
      const written: unknown = write({ time: new Date().toISOString(), level, msg, ...fields });
      if (isPromise(written)) written.then(undefined, failed);
    } catch (thrown) {
      failed(thrown);
    }
  };
}

function printJson(entry: LogEntry): void {
  console.log(JSON.stringify(entry));
}

const noted = new WeakSet<object>();

/** A broken log must not end a run, and cannot be logged. Standard error hears of it once. */
function noteFailure(write: object, thrown: unknown): void {
  if (noted.has(write)) return;
  noted.add(write);
  console.error(`hookline: log.write failed (${describeThrown(thrown).class}); entries that it fails on are lost`);
}
