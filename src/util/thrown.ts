import { type Json, toJson } from "../schema/json.ts";

// Users' code can throw anything, such as a revoked proxy or an object whose getters throw. None of these throws.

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

/** What something thrown says: its message, or if it is an object with none, itself as JSON. It is raw. */
export function contentOf(thrown: unknown): Json {
  try {
    if (typeof thrown !== "object" || thrown === null) return String(thrown);
    return "message" in thrown ? String(thrown.message) : toJson(thrown);
  } catch {
    return "something that cannot be shown was thrown";
  }
}

/** `contentOf` as text. Strings are not escaped, since a filter would not know a secret that had been. */
export function messageOf(thrown: unknown): string {
  const content = contentOf(thrown);
  if (typeof content === "string") return content;
  return JSON.stringify(content).replace(/\\(?:u....|.)/g, (escaped) => JSON.parse(`"${escaped}"`));
}

/** A place in a file or in the runtime. */
const FRAME = /^\s+at (?:.* \()?(?:async )?(?:\/|[A-Za-z]:\\|[a-z]+:).*:\d+(?::\d+)?\)?$/;

/** The class and stack frames of anything thrown, without its message. Code that a model wrote can name both. */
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
