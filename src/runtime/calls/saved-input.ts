// A call that waited, or was cut short, must get the input that it would have had otherwise. A tool's schema can make
// what JSON cannot hold, such as Infinity or a Date, and it can draw a default that would differ a second time. So what
// JSON can hold is saved as it was parsed, and only the rest is taken from a second parse. That parse is by the tool as
// it is now, and so also shows whether the saved input still fits.

import { isPlain, isRecord, type Json, type JsonObject, setKey } from "../../schema/json.ts";
import type { AnyTool } from "../../tools/tool.ts";
import { copyInSteps } from "../../util/large-json.ts";
import { isStepDue, type Steps } from "../../util/pace.ts";
import { type Parsed, parseWith } from "../loop/reply.ts";
import type { RunCore } from "../run/run.ts";
import type { SavedInput } from "../run/state.ts";

/** Parses arguments with a tool's schema, which has as long for that as the tool has to run. */
export function parseInput({ abort, services }: RunCore, tool: AnyTool, source: Json): Promise<Parsed<unknown>> {
  return parseWith(tool.input, source, abort, tool.timeoutMs ?? services.limits.toolMs);
}

/** `source` is what the tool's schema made `input` from. */
export function* saveInput(input: unknown, source: Json): Steps<SavedInput> {
  return isJson(input)
    ? { input: yield* copyInSteps(input as Json), given: source }
    : { input: source, source, parsed: encode(input) };
}

/** What to parse again, the best first. Formats 1 and 2 kept only the parsed input, which a schema may not take back. */
export function sourcesOf({ input, given, source }: SavedInput, originalInput: Json): Json[] {
  if (source !== undefined) return [source];
  return given === undefined ? [input, originalInput] : [given];
}

/** The input to run, given what the tool's schema makes of `source` now. Format 1 saved nothing but a `source`. */
export function* restoreInput(saved: SavedInput, source: Json, reparsed: unknown): Steps<Parsed<unknown>> {
  const decoded = saved.parsed === undefined ? reparsed : decode(saved.parsed as JsonObject, reparsed);
  const input = saved.source === undefined ? yield* copyInSteps(saved.input) : decoded;
  const problem = yield* reconcile(input, reparsed, source, "");
  return problem ? { problem } : { value: input };
}

/**
 * Gives `input` the defaults that the schema has gained. Says what is wrong if the schema would now leave out one of its
 * fields, make another type of it, or read a field that it used to leave out.
 */
function* reconcile(input: unknown, reparsed: unknown, source: unknown, path: string): Steps<string | undefined> {
  if (kindOf(input) !== kindOf(reparsed)) return `${path || "it"} is no longer read as it was`;
  if (!isPlain(input) || !isPlain(reparsed) || !isPlain(source)) return undefined;
  for (const key of keysOfEither(input, reparsed)) {
    const [old, now, given] = [input, reparsed, source].map((one) => (Object.hasOwn(one, key) ? one[key] : undefined));
    if (old === undefined && given === undefined && !Array.isArray(input)) setKey(input, key, now);
    else {
      const problem = yield* reconcile(old, now, given, path ? `${path}.${key}` : String(key));
      if (problem) return problem;
    }
    if (isStepDue()) yield;
  }
  return undefined;
}

/** The indexes of a list are counted, since listing those of a long one would hold up other requests. */
function keysOfEither(a: object, b: object): Iterable<string | number> {
  if (Array.isArray(a) && Array.isArray(b)) return (a.length > b.length ? a : b).keys();
  return new Set([...Object.keys(a), ...Object.keys(b)]);
}

const kindOf = (value: unknown): string => Object.prototype.toString.call(value);

function isJson(value: unknown): boolean {
  if (typeof value === "number") return Number.isFinite(value) && !Object.is(value, -0);
  if (typeof value !== "object" || value === null) return ["string", "boolean", "object"].includes(typeof value);
  if (Array.isArray(value)) return value.findIndex((item) => !isJson(item)) < 0;
  if (!isPlain(value)) return false;
  for (const key in value) if (!isJson(value[key])) return false;
  return true;
}

/** Wraps a value in JSON that names its type. One that JSON cannot stand for, such as a Map, is `{}`, and is parsed again. */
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
