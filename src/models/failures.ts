import { isRecord } from "../schema/json.ts";
import { ModelError } from "./model.ts";

const MOST_MESSAGE_CHARS = 2000;
/** A placeholder key such as `x` is hidden only where it is a whole word, or no message would stay readable. */
const SHORTEST_REAL_KEY = 8;

/** The words in an error, in any of the shapes that providers and runtimes give one. */
export function describe(error: unknown, depth = 0): string {
  if (typeof error === "string") return error;
  if (depth > 4) return "";
  if (Array.isArray(error)) return describe(error[0], depth + 1);
  if (error instanceof Error) return [error.message, describe(error.cause, depth + 1)].filter(Boolean).join(": ");
  if (!isRecord(error)) return "";
  return describe(error.error || error.message || error.detail || error.msg || error.type || error.code, depth + 1);
}

export function describeBody(body: string): string {
  try {
    return describe(JSON.parse(body)) || body;
  } catch {
    return body;
  }
}

export function reportedError(error: unknown): ModelError {
  return new ModelError("the provider reported an error", describe(error));
}

export function unfinished(): ModelError {
  return new ModelError("the provider's stream ended without a finish");
}

/** The same failure, fit to publish: short, and with none of `secrets` in it. */
export function publishable(error: ModelError, secrets: readonly string[]): ModelError {
  let text = error.message.slice(error.summary.length + ": ".length).trim();
  for (const secret of secrets) {
    const word =
      secret.length < SHORTEST_REAL_KEY && new RegExp(`(?<!\\w)${secret.replace(/\W/g, "\\$&")}(?!\\w)`, "g");
    text = text.replaceAll(word || secret, "[REDACTED]");
  }
  if (text.length <= MOST_MESSAGE_CHARS) return new ModelError(error.summary, text);
  // The text filters have yet to see this, and would not know half a key: so the cut falls between words.
  const end = Math.max(0, text.lastIndexOf(" ", MOST_MESSAGE_CHARS));
  return new ModelError(error.summary, `${text.slice(0, end)} …`.trim());
}
