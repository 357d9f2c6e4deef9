import type { Pacer } from "../../hooks/pace.ts";
import type { HookContext } from "../../hooks/types.ts";
import { isHighSurrogate, isLowSurrogate } from "../../util/encoding.ts";
import type { Match } from "../redact/detector.ts";
import type { Detect, Values } from "./settings.ts";

// Calls to the functions that the user gave `mask()`. No error quotes what they returned, since it may hold a value.

/** A wide result has many texts. One at a time would be slow, and all at once would swamp the user's service. */
const DETECTS_AT_ONCE = 8;
const LONGEST_RULE = 64;

export async function askValues(valuesOf: Values, ctx: HookContext): Promise<string[]> {
  const values = await valuesOf(ctx);
  if (!Array.isArray(values) || values.some((value) => typeof (value ?? "") !== "string")) {
    throw new TypeError("mask(): values must return an array of strings");
  }
  return values.map((value) => value ?? "");
}

/** Gives what `detect` finds in each of `texts`. After one failure it asks no more. */
export async function askDetect(
  detect: Detect,
  texts: readonly string[],
  ctx: HookContext,
  pace: Pacer,
): Promise<Map<string, Match[]>> {
  const found = new Map<string, Match[]>();
  let next = 0;
  async function work(): Promise<void> {
    try {
      for (let text = texts[next++]; text !== undefined; text = texts[next++]) {
        ctx.signal.throwIfAborted();
        found.set(text, toMatches(await detect(text, ctx), text));
        await pace();
      }
    } finally {
      next = texts.length;
    }
  }
  await Promise.all(texts.slice(0, DETECTS_AT_ONCE).map(work));
  return found;
}

function toMatches(returned: unknown, text: string): Match[] {
  if (!Array.isArray(returned)) throw new TypeError("mask(): detect must return an array of { start, end, rule }");
  return returned.flatMap((one): Match[] => {
    const { start, end, rule } = one ?? {};
    if (typeof rule !== "string" || rule === "" || rule.length > LONGEST_RULE) {
      throw new TypeError(`mask(): detect must give each match a rule of 1 to ${LONGEST_RULE} characters`);
    }
    if (!Number.isInteger(start) || !Number.isInteger(end) || start < 0 || end < start || end > text.length) {
      throw new RangeError("mask(): detect must give whole numbers with 0 <= start <= end <= text.length");
    }
    // Half of a surrogate pair is not text, and providers refuse it.
    const splits = (at: number) =>
      Number(isHighSurrogate(text.charCodeAt(at - 1)) && isLowSurrogate(text.charCodeAt(at)));
    return start === end ? [] : [{ rule, start: start - splits(start), end: end + splits(end) }];
  });
}
