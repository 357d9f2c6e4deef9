import { labelElements, labelOfEntry } from "../builtins/redact/labels.ts";
import type { Json, JsonObject } from "../schema/json.ts";
import { type Awaitable, isPromise } from "../util/async.ts";
import type { Pacer } from "./pace.ts";

/** `key` is what the text stands under, and `label` what a detector should take that to be. A key has neither. */
export type Rewrite = (text: string, key?: string, label?: string) => Awaitable<string>;

/** A generator, because it stops only when there is a promise to wait for, where an async function stops at every call. */
type Walk<T> = Generator<PromiseLike<unknown>, T, Json>;

/** Rewrites every string, key and number, one at a time and in order. A number that is changed becomes a string. */
export async function mapJson(root: Json, rewrite: Rewrite, pace: Pacer): Promise<Json> {
  /** A scalar is rewritten with no generator of its own, since most values are scalars. */
  function scalar(value: Json, key?: string, label?: string): Awaitable<Json> {
    if (value === null || typeof value === "boolean") return value;
    const text = String(value);
    const rewritten = rewrite(text, key, label);
    if (typeof rewritten === "string") return rewritten === text ? value : rewritten;
    return rewritten.then((out) => (out === text ? value : out));
  }

  function* walkArray(array: Json[], key?: string, label?: string): Walk<Json[]> {
    const labelOf = labelElements(label);
    const mapped: Json[] = [];
    for (const element of array) {
      const child = isContainer(element)
        ? yield* walk(element, key, labelOf(element))
        : scalar(element, key, labelOf(element));
      mapped.push(isPromise(child) ? yield child : child);
      const turn = pace();
      if (turn) yield turn;
    }
    return mapped;
  }

  function* walkObject(object: JsonObject, outer?: string): Walk<JsonObject> {
    const mapped: JsonObject = {};
    let count = 0;
    for (const key of Object.keys(object)) {
      const pending = rewrite(key);
      const rewritten = typeof pending === "string" ? pending : ((yield pending) as string);
      // Two keys may be rewritten to the same text, and neither value should be lost.
      let free = rewritten;
      for (let n = ++count; Object.hasOwn(mapped, free); n++) free = `${rewritten} (${n})`;
      const value = object[key] as Json;
      const label = labelOfEntry(object, key, outer);
      const child = isContainer(value) ? yield* walk(value, key, label) : scalar(value, key, label);
      define(mapped, free, isPromise(child) ? yield child : child);
      const turn = pace();
      if (turn) yield turn;
    }
    return mapped;
  }

  function walk(value: Json[] | JsonObject, key?: string, label?: string): Walk<Json> {
    return Array.isArray(value) ? walkArray(value, key, label) : walkObject(value, label);
  }

  if (typeof root === "string") {
    const rewritten = await rewrite(root, undefined, labelElements(undefined)(root));
    await pace();
    return rewritten;
  }
  const steps = walkArray([root]);
  let step = steps.next();
  while (!step.done) step = steps.next((await step.value) as Json);
  return step.value[0] as Json;
}

function isContainer(value: Json): value is Json[] | JsonObject {
  return typeof value === "object" && value !== null;
}

/** Assigning to `__proto__` would set the prototype. */
function define(object: JsonObject, key: string, value: Json): void {
  if (key !== "__proto__") object[key] = value;
  else Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
}
