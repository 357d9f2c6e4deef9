import { format, ucs2length } from "@cfworker/json-schema";
import { isRecord, type Json, type JsonObject, nestsDeeper } from "../schema/json.ts";
import { canonicalJson } from "../util/digest.ts";
import { formatPath, type Mistake } from "../util/mistakes.ts";
import { matcher } from "./json-schema/pattern.ts";
import type { Schema, TypeName } from "./json-schema/read.ts";
import { readSchema } from "./json-schema/read.ts";

// Validators on npm generate code, or run patterns on the backtracking engine, and none can be stopped midway. These
// schemas come from callers, so hookline evaluates them itself, on a budget.

type Validate = (value: Json) => Mistake[];

const MAX_LENGTH = 256 * 1024;
const MAX_DEPTH = 64;
const MAX_CACHED_LENGTH = 2 * 1024 * 1024;

/** Validators by their schema's JSON, least recently used first. An app sends the same schemas with every request. */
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

type Key = string | number;

/** One schema being applied to one value. */
interface Visit {
  /** Whether errors are reported. A branch that is only being tried stops at its first error. */
  reports: boolean;
  /** The keys that a subschema has evaluated. They are tracked only if an `unevaluated…` keyword needs them. */
  covered: Set<Key> | undefined;
  valid: boolean;
}

const MAX_MISTAKES = 20;
const MAX_VALUE_DEPTH = 128;
const MAX_NESTED_VISITS = 640;
const VISIT_STEPS = 16;

/** A value that cannot be checked within the budget is not valid. */
function check(root: Schema, value: Json): Mistake[] {
  if (nestsDeeper(value, MAX_VALUE_DEPTH)) {
    return [{ path: "", message: `must not nest more than ${MAX_VALUE_DEPTH} levels deep` }];
  }
  const checker = new Checker(JSON.stringify(value).length);
  try {
    checker.validate(root, value, true);
    return checker.mistakes;
  } catch (error) {
    if (!(error instanceof BudgetExceeded)) throw error;
    return [{ path: "", message: "takes too much work to check against this schema" }];
  }
}

class Checker implements Meter {
  readonly mistakes: Mistake[] = [];
  readonly spend: Meter["spend"];
  readonly #matchers = new Map<string, (text: string) => boolean>();
  readonly #path: Key[] = [];
  #depth = 0;

  constructor(length: number) {
    this.spend = budget(length);
  }

  readonly matches = (pattern: string, text: string): boolean => {
    const test = this.#matchers.get(pattern) ?? matcher(pattern, this.spend);
    this.#matchers.set(pattern, test);
    return test(text);
  };

  /** Tells whether the value is valid. If it is, the keys that the schema covered are added to `outer`. */
  validate(schema: Schema, value: Json, reports: boolean, outer?: Set<Key>): boolean {
    this.spend(VISIT_STEPS);
    if (++this.#depth > MAX_NESTED_VISITS) throw new BudgetExceeded();
    const needsCovered = outer ?? schema.unevaluatedProperties ?? schema.unevaluatedItems;
    const visit: Visit = { reports, covered: needsCovered && new Set(), valid: true };

    this.#fail(visit, firstError(schema, value, this));
    if (visit.valid) this.#combinations(schema, value, visit);
    if (this.#shouldContinue(visit)) {
      if (Array.isArray(value)) this.#items(schema, value, visit);
      else if (isRecord(value)) this.#properties(schema, value, visit);
    }
    if (outer && visit.covered && (visit.valid || reports)) {
      this.spend(4 * visit.covered.size);
      for (const key of visit.covered) outer.add(key);
    }
    this.#depth--;
    return visit.valid;
  }

  #shouldContinue({ valid, reports }: Visit): boolean {
    return valid || (reports && this.mistakes.length < MAX_MISTAKES);
  }

  #fail(visit: Visit, message: string | undefined): void {
    if (message === undefined) return;
    visit.valid = false;
    if (this.#shouldContinue(visit)) this.mistakes.push({ path: formatPath(this.#path), message });
  }

  #apply(schema: Schema | undefined, value: Json, visit: Visit): void {
    if (schema && this.#shouldContinue(visit) && !this.validate(schema, value, visit.reports, visit.covered))
      visit.valid = false;
  }

  #child(schema: Schema | undefined, key: Key, value: Json, visit: Visit): void {
    if (!schema || !this.#shouldContinue(visit)) return;
    this.#path.push(key);
    if (!this.validate(schema, value, visit.reports)) visit.valid = false;
    this.#path.pop();
    visit.covered?.add(key);
  }

  #combinations(schema: Schema, value: Json, visit: Visit): void {
    const { allOf, anyOf, oneOf, not } = schema;
    const passes = (branch: Schema): boolean => this.validate(branch, value, false, visit.covered);
    for (const part of allOf ?? []) {
      if (!this.#shouldContinue(visit)) return;
      this.#apply(part, value, visit);
    }
    // Every branch that passes adds to the covered keys, so all are tried if those keys are being tracked.
    if (anyOf && !(visit.covered ? anyOf.filter(passes).length > 0 : anyOf.some(passes))) {
      this.#noBranch("anyOf", anyOf, value, visit);
    }
    if (oneOf) {
      const { length } = oneOf.filter(passes);
      if (length === 0) this.#noBranch("oneOf", oneOf, value, visit);
      if (length > 1) this.#fail(visit, "must match only one of the schemas in oneOf");
    }
    if (not && this.validate(not, value, false)) this.#fail(visit, "must not match the schema in not");
    if (schema.if) this.#apply(passes(schema.if) ? schema.then : schema.else, value, visit);
  }

  /** Reports that no branch passed. If only one branch has the value's type, its errors are the most useful to give. */
  #noBranch(keyword: string, branches: Schema[], value: Json, visit: Visit): void {
    const candidates = visit.reports
      ? branches.filter(({ type }) => type?.some((one) => hasType(value, one)) ?? true)
      : [];
    if (candidates.length === 1) this.#apply(candidates[0], value, visit);
    else this.#fail(visit, `must match one of the schemas in ${keyword}`);
  }

  #items(schema: Schema, items: Json[], visit: Visit): void {
    const { contains, minContains = 1, maxContains } = schema;
    this.spend(items.length);
    let contained = 0;
    for (const [i, item] of items.entries()) {
      this.#child(schema.prefixItems?.[i] ?? schema.items, i, item, visit);
      if (contains && this.validate(contains, item, false)) {
        contained++;
        visit.covered?.add(i);
      }
      if (!visit.covered?.has(i)) this.#child(schema.unevaluatedItems, i, item, visit);
    }
    if (contains) this.#fail(visit, countError(contained, "items that match contains", minContains, maxContains));
  }

  #properties(schema: Schema, object: JsonObject, visit: Visit): void {
    const { propertyNames, patternProperties = [] } = schema;
    const entries = Object.entries(object);
    this.spend(8 * entries.length);
    for (const [key] of entries) this.#apply(schema.dependentSchemas?.get(key), object, visit);
    for (const [key, value] of entries) {
      if (!this.#shouldContinue(visit)) return;
      if (propertyNames && !this.validate(propertyNames, key, false)) {
        this.#fail(visit, "must have only keys that match propertyNames");
      }
      const declared = schema.properties?.get(key);
      const parts = declared ? [declared] : [];
      for (const [pattern, part] of patternProperties) if (this.matches(pattern, key)) parts.push(part);
      for (const part of parts) this.#child(part, key, value, visit);
      if (parts.length === 0) this.#child(schema.additionalProperties, key, value, visit);
      if (!visit.covered?.has(key)) this.#child(schema.unevaluatedProperties, key, value, visit);
    }
  }
}

/** What a keyword uses to do costly work within the budget. */
interface Meter {
  spend: Spend;
  matches(pattern: string, text: string): boolean;
}

/** The standard's formats. The library's own `url` is left out, as it backtracks without bound. */
const FORMATS = new Map(Object.entries(format).filter(([name]) => name !== "url" && name !== "regex"));
const MAX_CHOICES_SHOWN = 20;

function hasType(value: Json, type: TypeName): boolean {
  if (type === "integer") return Number.isInteger(value);
  return type === (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);
}

/** Checks the keywords that have no subschemas, and gives the first error. */
function firstError(schema: Schema, value: Json, meter: Meter): string | undefined {
  if (schema.never) return "is not allowed";
  if (schema.type?.some((type) => hasType(value, type)) === false) return `must be ${schema.type.join(" or ")}`;
  const missed = schema.choices?.find((choices) => !choices.has(canonical(value, meter)));
  if (missed) {
    if (missed.size > MAX_CHOICES_SHOWN) return `must be one of the ${missed.size} values that the schema lists`;
    const message = `must be ${missed.size === 1 ? "" : "one of "}${[...missed].join(", ")}`;
    meter.spend(missed.size + (message.length >> 4));
    return message;
  }
  if (typeof value === "number") return numberError(schema, value, meter);
  if (typeof value === "string") return stringError(schema, value, meter);
  if (Array.isArray(value)) return arrayError(schema, value, meter);
  return isRecord(value) ? objectError(schema, value, meter) : undefined;
}

function countError(count: number, unit: string, min = 0, max = Infinity): string | undefined {
  if (count < min) return `must have at least ${min} ${unit}`;
  return count > max ? `must have at most ${max} ${unit}` : undefined;
}

function canonical(value: Json, { spend }: Meter): string {
  const isScalar = typeof value !== "object";
  const text = isScalar ? JSON.stringify(value) : canonicalJson(value);
  spend(text.length * (isScalar ? 1 : 8));
  return text;
}

function numberError(schema: Schema, value: number, { spend }: Meter): string | undefined {
  const { minimum = -Infinity, maximum = Infinity, multipleOf } = schema;
  const above = schema.exclusiveMinimum === true ? minimum : schema.exclusiveMinimum;
  const below = schema.exclusiveMaximum === true ? maximum : schema.exclusiveMaximum;
  if (value < minimum) return `must be at least ${minimum}`;
  if (value > maximum) return `must be at most ${maximum}`;
  if (typeof above === "number" && value <= above) return `must be more than ${above}`;
  if (typeof below === "number" && value >= below) return `must be less than ${below}`;
  if (multipleOf === undefined) return undefined;
  spend(100);
  return isMultiple(value, multipleOf) ? undefined : `must be a multiple of ${multipleOf}`;
}

/** Divides in decimal, as the numbers were written. In binary, 19.99 is not a multiple of 0.01. */
function isMultiple(value: number, divisor: number): boolean {
  if (!Number.isFinite(value)) return false;
  const [a, b] = [decimal(value), decimal(divisor)];
  const least = Math.min(a.exponent, b.exponent);
  return (a.digits * 10n ** BigInt(a.exponent - least)) % (b.digits * 10n ** BigInt(b.exponent - least)) === 0n;
}

function decimal(value: number): { digits: bigint; exponent: number } {
  const [mantissa = "", exponent] = Math.abs(value).toExponential().split("e");
  const digits = mantissa.replace(".", "");
  return { digits: BigInt(digits), exponent: Number(exponent) - digits.length + 1 };
}

function stringError(schema: Schema, value: string, { spend, matches }: Meter): string | undefined {
  const { minLength, maxLength, pattern } = schema;
  if (minLength !== undefined || maxLength !== undefined) {
    spend(value.length);
    const error = countError(ucs2length(value), "characters", minLength, maxLength);
    if (error) return error;
  }
  // If there is both a pattern and a format, only the pattern is checked. zod writes both, and its pattern may allow
  // what the format does not, such as a time with no offset.
  if (pattern !== undefined) return matches(pattern, value) ? undefined : `must match the pattern ${pattern}`;
  const hasFormat = FORMATS.get(schema.format ?? "");
  if (!hasFormat) return undefined;
  spend(50 + 4 * value.length);
  return hasFormat(value) ? undefined : `must have the format ${schema.format}`;
}

function arrayError(schema: Schema, value: Json[], meter: Meter): string | undefined {
  const error = countError(value.length, "items", schema.minItems, schema.maxItems);
  if (error || !schema.uniqueItems) return error;
  meter.spend(10 * value.length);
  const distinct = new Set(value.map((item) => canonical(item, meter)));
  return distinct.size < value.length ? "must not have the same item twice" : undefined;
}

function objectError(schema: Schema, value: JsonObject, { spend }: Meter): string | undefined {
  const { minProperties, maxProperties, dependentRequired = {} } = schema;
  const keys = Object.keys(value);
  spend(4 * keys.length);
  const dependents = keys.flatMap((key) => (Object.hasOwn(dependentRequired, key) && dependentRequired[key]) || []);
  const required = [...(schema.required ?? []), ...dependents];
  spend(4 * required.length);
  const missing = required.filter((key) => !Object.hasOwn(value, key)).join('", "');
  spend(missing.length >> 4);
  if (required.some((key) => !Object.hasOwn(value, key))) return `must have "${missing}"`;
  return countError(keys.length, "properties", minProperties, maxProperties);
}

/** Charges steps to one check's budget, and throws `BudgetExceeded` once it is spent. A step is a few nanoseconds. */
export type Spend = (steps: number) => void;

class BudgetExceeded extends Error {}

const BASE_STEPS = 4_000_000;
const STEPS_PER_CHARACTER = 30;
const MAX_STEPS = 16_000_000;

/** The budget for checking a value whose JSON has this length. */
function budget(length: number): Spend {
  let left = Math.min(BASE_STEPS + STEPS_PER_CHARACTER * length, MAX_STEPS);
  return (steps) => {
    left -= steps;
    if (left < 0) throw new BudgetExceeded();
  };
}
