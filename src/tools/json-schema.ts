import type { Json, JsonObject } from "../schema/json.ts";
import type { Mistake } from "../util/mistakes.ts";
import { atOnce, inSlices, type Steps } from "../util/pace.ts";
import { check, type Tally } from "./json-schema/check.ts";
import { measure } from "./json-schema/meter.ts";
import { type ReadOptions, readSchema } from "./json-schema/read.ts";

// Validators on npm generate code, or run patterns on the backtracking engine, and none can be stopped midway. These
// schemas come from callers, so hookline evaluates them itself, on a budget and in slices.

/** Finds a value's mistakes. The messages never quote the value. */
export interface Validator {
  /** Checks that share a `tally` have a limit together, besides their own. */
  check(value: Json, tally?: Tally): Promise<Mistake[]>;
  /** For code that cannot wait. It keeps the event loop until it is done. */
  checkAtOnce(value: Json): Mistake[];
}

const MAX_LENGTH = 256 * 1024;
const MAX_DEPTH = 64;
const MAX_CACHED_LENGTH = 2 * 1024 * 1024;

/** Validators by their options and schema, least recently used first. An app sends the same schemas with every request. */
const cache = new Map<string, Validator>();
let cachedLength = 0;

/** Makes a validator for a JSON Schema, 2020-12 or draft-07. Rejects if the schema is invalid or past a limit. */
export async function compileSchema(schema: JsonObject, options: ReadOptions = {}): Promise<Validator> {
  return inSlices(compile(schema, options));
}

function* compile(schema: JsonObject, options: ReadOptions): Steps<Validator> {
  const length = yield* measure(schema, MAX_DEPTH);
  if (length === undefined) throw new Error(`The schema nests more than ${MAX_DEPTH} levels deep`);
  const text = length > MAX_LENGTH ? undefined : JSON.stringify(schema);
  if (!text || text.length > MAX_LENGTH) throw new Error(`The schema is longer than ${MAX_LENGTH} characters`);

  const key = JSON.stringify(options) + text;
  const validator = cache.get(key) ?? (yield* read(text, options));
  if (!cache.delete(key)) cachedLength += key.length;
  cache.set(key, validator);
  for (const oldest of cache.keys()) {
    if (cachedLength <= MAX_CACHED_LENGTH) break;
    cache.delete(oldest);
    cachedLength -= oldest.length;
  }
  return validator;
}

function* read(text: string, options: ReadOptions): Steps<Validator> {
  const root = yield* readSchema(JSON.parse(text), options);
  return {
    check: async (value, tally) => inSlices(check(root, value, tally)),
    checkAtOnce: (value) => atOnce(check(root, value)),
  };
}
