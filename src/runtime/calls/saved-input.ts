import { isPlain, isRecord, type Json, type JsonObject, toJson } from "../../schema/json.ts";
import type { SavedInput } from "../run/state.ts";

// An approved call must get what a free one would have. A tool's schema can make what JSON cannot hold, such as
// Infinity or a Date, and it can draw a default that would differ a second time. So what JSON can hold is saved as it
// was parsed, and only the rest is taken from a second parse.

/** `source` is what the tool's schema made `input` from. */
export function saveInput(input: unknown, source: Json): SavedInput {
  return isJson(input) ? { input: toJson(input) } : { input: source, source, parsed: encode(input) };
}

/** `reparsed` is `source`, parsed again. Format 1 saved nothing else. */
export function restoreInput({ parsed }: SavedInput, reparsed: unknown): unknown {
  return parsed === undefined ? reparsed : decode(parsed as JsonObject, reparsed);
}

function isJson(value: unknown): boolean {
  if (typeof value === "number") return Number.isFinite(value) && !Object.is(value, -0);
  if (typeof value !== "object" || value === null) return ["string", "boolean", "object"].includes(typeof value);
  return isPlain(value) && (Array.isArray(value) ? [...value] : Object.values(value)).every(isJson);
}

function encode(value: unknown): JsonObject {
  if (isJson(value)) return { json: value as Json };
  if (typeof value === "number") return { number: Object.is(value, -0) ? "-0" : String(value) };
  if (typeof value === "bigint") return { bigint: String(value) };
  if (value instanceof Date) return { date: String(value.getTime()) };
  if (!isPlain(value)) return {};
  if (Array.isArray(value)) return { array: Array.from(value, encode) };
  return { entries: Object.entries(value).map(([key, child]) => [key, encode(child)]) };
}

function decode(saved: JsonObject, reparsed: unknown): unknown {
  const { json, number, bigint, date, array, entries } = saved;
  const child = (key: string | number) =>
    isRecord(reparsed) || Array.isArray(reparsed) ? (reparsed as Record<string, unknown>)[key] : undefined;
  if (json !== undefined) return json;
  if (number) return Number(number);
  if (bigint) return BigInt(bigint as string);
  if (date) return new Date(Number(date));
  if (array) return (array as JsonObject[]).map((item, i) => decode(item, child(i)));
  if (!entries) return reparsed;
  return Object.fromEntries((entries as [string, JsonObject][]).map(([key, item]) => [key, decode(item, child(key))]));
}
