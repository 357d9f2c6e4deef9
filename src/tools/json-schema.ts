import { type Json, type JsonObject, nestsDeeper } from "../schema/json.ts";
import type { Mistake } from "../util/mistakes.ts";
import { check } from "./json-schema/check.ts";
import { readSchema } from "./json-schema/read.ts";

// Validators on npm generate code, or run patterns on the backtracking engine, and none can be stopped midway. These
// schemas come from callers, so hookline evaluates them itself, on a budget.

type Validate = (value: Json) => Mistake[];

const MAX_LENGTH = 256 * 1024;
const MAX_DEPTH = 64;
const MAX_CACHED_LENGTH = 2 * 1024 * 1024;

/** By the schema's JSON, least recently used first. An app sends the same schemas with every request. */
const cache = new Map<string, Validate>();
let cachedLength = 0;

/**
 * Makes a validator for a JSON Schema, 2020-12 or draft-07. Its messages never quote the value.
 * Throws if the schema is invalid or past a limit.
 */
export function compileSchema(schema: JsonObject): (value: Json) => Mistake[] {
  if (nestsDeeper(schema, MAX_DEPTH)) throw new Error(`The schema nests more than ${MAX_DEPTH} levels deep`);
  const text = JSON.stringify(schema);
  if (text.length > MAX_LENGTH) throw new Error(`The schema is longer than ${MAX_LENGTH} characters`);

  const validate = cache.get(text) ?? compile(text);
  if (!cache.delete(text)) cachedLength += text.length;
  cache.set(text, validate);
  for (const oldest of cache.keys()) {
    if (cachedLength <= MAX_CACHED_LENGTH) break;
    cache.delete(oldest);
    cachedLength -= oldest.length;
  }
  return validate;
}

function compile(text: string): Validate {
  const root = readSchema(JSON.parse(text));
  return (value) => check(root, value);
}
