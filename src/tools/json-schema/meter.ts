import type { Json } from "../../schema/json.ts";
import type { Steps } from "../../util/pace.ts";

// Whoever brings a schema or a value chooses how much work it is. So that work is counted, and can pause.

export class BudgetExceeded extends Error {}

const SLICE_COST = 20_000;

/** Counts the cost of some work, in units of a few nanoseconds. */
export class Meter {
  spent = 0;
  readonly #budget: number;
  #pausedAt = 0;

  constructor(budget = Infinity) {
    this.#budget = budget;
  }

  /** Throws `BudgetExceeded` once the budget is spent. Work is charged before it is done, where that can be. */
  spend(cost: number): void {
    this.spent += cost;
    if (this.spent > this.#budget) throw new BudgetExceeded();
  }

  /** Whether the work should yield now. */
  isDue(): boolean {
    if (this.spent - this.#pausedAt < SLICE_COST) return false;
    this.#pausedAt = this.spent;
    return true;
  }
}

/** The length of a value's JSON, short of its escapes. Undefined if arrays and objects nest more than `depth` deep. */
export function* measure(value: Json, depth: number, meter: Meter = new Meter()): Steps<number | undefined> {
  if (!isContainer(value)) return scalarLength(value);
  if (depth === 0) return undefined;
  const keys = Array.isArray(value) ? undefined : Object.keys(value);
  const count = (keys ?? (value as Json[])).length;
  let length = Math.max(count + 1, 2);
  for (let i = 0; i < count; i++) {
    const key = keys?.[i];
    const child = (value as Record<string, Json>)[key ?? i] as Json;
    const inner = isContainer(child) ? yield* measure(child, depth - 1, meter) : scalarLength(child);
    if (inner === undefined) return undefined;
    length += inner + (key === undefined ? 0 : key.length + 3);
    meter.spend(8);
    if (meter.isDue()) yield;
  }
  return length;
}

const isContainer = (value: Json): value is Extract<Json, object> => typeof value === "object" && value !== null;

const scalarLength = (value: Json): number => (typeof value === "string" ? value.length + 2 : String(value).length);

/** JSON with sorted keys, so that equal values have equal texts. */
export function* canonical(value: Json, meter: Meter): Steps<string> {
  if (meter.isDue()) yield;
  if (!isContainer(value)) {
    meter.spend(scalarLength(value));
    return JSON.stringify(value);
  }
  const parts: string[] = [];
  if (Array.isArray(value)) {
    meter.spend(8 + 8 * value.length);
    for (const item of value) parts.push(yield* canonical(item, meter));
  } else {
    const keys = Object.keys(value);
    meter.spend(8 + 32 * keys.length);
    for (const key of keys.sort()) parts.push(`${JSON.stringify(key)}:${yield* canonical(value[key] as Json, meter)}`);
  }
  const text = parts.join();
  meter.spend(text.length >> 4);
  return Array.isArray(value) ? `[${text}]` : `{${text}}`;
}
