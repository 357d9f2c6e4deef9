import type { Json, JsonObject } from "../schema/json.ts";
import { type Awaitable, isPromise } from "../util/awaitable.ts";
import type { Pacer } from "./pace.ts";
import { labelElements, labelOfEntry } from "./redact/labels.ts";

/** `key` is what the text stands under, and `label` what a detector should take that to be. A key has neither. */
export type Rewrite = (text: string, key?: string, label?: string) => Awaitable<string>;

/** A generator, because it stops only when there is a promise to wait for, where an async function stops at every call. */
type Walk<T> = Generator<PromiseLike<unknown>, T, unknown>;

/** Rewrites every string, key and number, one at a time and in order. A number that is changed becomes a string. */
export async function mapJson(root: Json, rewrite: Rewrite, pace: Pacer): Promise<Json> {
  function* walk(value: Json, key?: string, label?: string): Walk<Json> {
    let mapped = value;
    if (typeof value === "string" || typeof value === "number") {
      const text = String(value);
      const pending = rewrite(text, key, label);
      const rewritten = isPromise(pending) ? ((yield pending) as string) : pending;
      if (rewritten !== text) mapped = rewritten;
    } else if (Array.isArray(value)) mapped = yield* walkArray(value, key, label);
    else if (typeof value === "object" && value !== null) mapped = yield* walkObject(value);
    const turn = pace();
    if (turn) yield turn;
    return mapped;
  }

  function* walkArray(array: Json[], key?: string, label?: string): Walk<Json[]> {
    const labelOf = labelElements(label);
    const mapped: Json[] = [];
    for (const element of array) mapped.push(yield* walk(element, key, labelOf(element)));
    return mapped;
  }

  function* walkObject(object: JsonObject): Walk<JsonObject> {
    const mapped: JsonObject = {};
    let count = 0;
    for (const key of Object.keys(object)) {
      const rewritten = (yield* walk(key)) as string;
      // Two keys may be rewritten to the same text, and neither value should be lost.
      let free = rewritten;
      for (let n = ++count; Object.hasOwn(mapped, free); n++) free = `${rewritten} (${n})`;
      define(mapped, free, yield* walk(object[key] as Json, key, labelOfEntry(object, key)));
    }
    return mapped;
  }

  const steps = walk(root);
  let step = steps.next();
  while (!step.done) step = steps.next(await step.value);
  return step.value;
}

/** Assigning to `__proto__` would set the prototype. */
function define(object: JsonObject, key: string, value: Json): void {
  if (key !== "__proto__") object[key] = value;
  else Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
}
