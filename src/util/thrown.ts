import { type Json, toJson } from "../schema/json.ts";

// Users' code can throw anything, such as a revoked proxy or an object whose getters throw. The functions in this file
// inspect such a value and never throw themselves.

export function isInstance<T>(thrown: unknown, type: abstract new (...args: never[]) => T): thrown is T {
  try {
    return thrown instanceof type;
  } catch {
    return false;
  }
}

export function isAbortError(thrown: unknown): boolean {
  try {
    return thrown instanceof Error && thrown.name === "AbortError";
  } catch {
    return false;
  }
}

/** The message of a thrown value, or its JSON if it is an object with no message. It has not passed the filters. */
export function thrownAsJson(thrown: unknown): Json {
  try {
    if (typeof thrown !== "object" || thrown === null) return String(thrown);
    return "message" in thrown ? String(thrown.message) : toJson(thrown);
  } catch {
    return "something that cannot be shown was thrown";
  }
}

/** `thrownAsJson` as text. JSON escapes are undone, because a filter would not recognise an escaped secret. */
export function messageOf(thrown: unknown): string {
  const content = thrownAsJson(thrown);
  if (typeof content === "string") return content;
  return JSON.stringify(content).replace(/\\(?:u....|.)/g, (escaped) => JSON.parse(`"${escaped}"`));
}

/** Matches a stack frame that points into a file or into the runtime. */
const FRAME = /^\s+at (?:.* \()?(?:async )?(?:\/|[A-Za-z]:\\|[a-z]+:).*:\d+(?::\d+)?\)?$/;

/**
 * The class and stack frames of a thrown value, without its message. If a model wrote the code that threw, it may have
 * chosen the names in both.
 */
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
    return { class: String(thrown.constructor.name), stack };
  } catch {
    return { class: typeof thrown, stack: [] };
  }
}
