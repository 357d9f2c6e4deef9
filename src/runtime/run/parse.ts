import type * as z from "zod";
import { copy, type Json, nestsDeeper, parseJson } from "../../schema/json.ts";
import { formatMistakes, listMistakes } from "../../util/mistakes.ts";
import { messageOf } from "../../util/thrown.ts";
import type { Halt } from "./halt.ts";

// Reading the JSON that a model writes: a call's arguments, or a typed answer.

export type Parsed<T> = { value: T } | { problem: string };

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const MAYBE_INEXACT = /\d{16}|[eE][+-]?\d{3}/;

/** A problem completes "the text is …". */
export function readJson(text: string, depth: number): Parsed<Json> {
  const value = parseJson(text);
  if (value === undefined) return { problem: "not JSON" };
  if (nestsDeeper(value, depth)) return { problem: `nested deeper than ${depth}` };
  const numbers = MAYBE_INEXACT.test(text) ? (text.match(STRING_OR_NUMBER) ?? []) : [];
  if (numbers.some(isInexact)) return { problem: "not exact: a number is too large to keep, so send it as a string" };
  return { value };
}

/** `JSON.parse` would round this integer, or make it Infinity, and say nothing. */
function isInexact(token: string): boolean {
  if (token.startsWith('"')) return false;
  const number = Number(token);
  return !Number.isFinite(number) || (/^-?\d+$/.test(token) && BigInt(token) !== BigInt(number));
}

/** A schema may have async checks, which are the user's own code: they get `timeoutMs`, and are not waited for after a halt. */
export async function parseWith(
  schema: z.ZodType,
  value: Json,
  halt: Halt,
  timeoutMs: number,
): Promise<Parsed<unknown>> {
  const { promise: givenUp, reject } = Promise.withResolvers<never>();
  const timer = setTimeout(reject, timeoutMs, "checking it timed out.");
  halt.waiting.add(reject);
  try {
    const parsed = await Promise.race([schema.safeParseAsync(copy(value)), givenUp]);
    return parsed.success ? { value: parsed.data } : { problem: formatMistakes(listMistakes(parsed.error.issues)) };
  } catch (thrown) {
    halt.signal.throwIfAborted();
    return { problem: messageOf(thrown) };
  } finally {
    clearTimeout(timer);
    halt.waiting.delete(reject);
  }
}
