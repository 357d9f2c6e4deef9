import { format, ucs2length } from "@cfworker/json-schema";
import { isRecord, type Json, type JsonObject } from "../../schema/json.ts";
import { formatPath, MAX_MISTAKES, type Mistake } from "../../util/mistakes.ts";
import type { Steps } from "../../util/pace.ts";
import { BudgetExceeded, canonical, Meter, measure } from "./meter.ts";
import { type Matcher, matcher } from "./pattern.ts";
import type { Schema, TypeName } from "./read.ts";

type Key = string | number;

/** One part of the value. */
interface Place {
  readonly value: Json;
  /** An object's keys, once they have been listed. */
  keys?: string[];
  /** How each schema that references share has fared here. It is applied once, however many paths lead to it. */
  visits?: Map<Schema, Visit>;
}

/** One schema being applied to one place. */
interface Visit {
  /** Whether errors are reported. A branch that is only being tried stops at its first error. */
  reports: boolean;
  /** The keys that a subschema has evaluated. They are tracked only if an `unevaluated…` keyword needs them. */
  covered: Set<Key> | undefined;
  valid: boolean;
  /** Its verdict rests on a pattern that could not be run. */
  guessed?: boolean;
}

const MAX_VALUE_DEPTH = 128;
const MAX_NESTED_VISITS = 640;

const VISIT_COST = 16;
const BASE_BUDGET = 4_000_000;
const BUDGET_PER_CHARACTER = 30;
const MAX_BUDGET = 16_000_000;
/** Once the checks that share a tally have spent this much, each has only the small base. */
const MAX_TALLY = 250 * BASE_BUDGET;
const SMALL_BASE_BUDGET = 10_000;

/** A key or a part of the schema that is longer is left out of a message. To cut it might cut a secret in two. */
const MAX_QUOTED_LENGTH = 2000;

/** What some checks have spent together. */
export interface Tally {
  spent: number;
}

/** A value that cannot be checked within the budget is not valid. */
export function* check(root: Schema, value: Json, tally: Tally = { spent: 0 }): Steps<Mistake[]> {
  const length = yield* measure(value, MAX_VALUE_DEPTH);
  if (length === undefined) return [{ path: "", message: `must not nest more than ${MAX_VALUE_DEPTH} levels deep` }];
  const base = tally.spent < MAX_TALLY ? BASE_BUDGET : SMALL_BASE_BUDGET;
  const meter = new Meter(Math.min(base + BUDGET_PER_CHARACTER * length, MAX_BUDGET));
  const checker = new Checker(meter);
  try {
    yield* checker.validate(root, { value }, true);
    return checker.mistakes;
  } catch (error) {
    if (!(error instanceof BudgetExceeded)) throw error;
    return [{ path: "", message: error.message || "takes too much work to check against this schema" }];
  } finally {
    tally.spent += meter.spent;
  }
}

class Checker {
  readonly mistakes: Mistake[] = [];
  readonly #meter: Meter;
  readonly #matchers = new Map<string, Matcher>();
  readonly #path: Key[] = [];
  #depth = 0;
  /**
   * How often a value has been assumed to match a pattern that could not be run. A subschema that passed by such a guess
   * must not make the value invalid, as it otherwise would under `not`.
   */
  #guesses = 0;

  constructor(meter: Meter) {
    this.#meter = meter;
  }

  /** Tells whether the value is valid. If it is, the keys that the schema covered are added to `outer`. */
  *validate(schema: Schema, place: Place, reports: boolean, outer?: Set<Key>): Steps<boolean> {
    const meter = this.#meter;
    meter.spend(VISIT_COST);
    if (meter.isDue()) yield;
    let visit = schema.shared && place.visits?.get(schema);
    // An earlier visit may have gathered neither the errors nor the keys that this one is asked for.
    if (!visit || (visit.valid ? outer && !visit.covered : reports)) {
      if (++this.#depth > MAX_NESTED_VISITS) throw new BudgetExceeded();
      const { value } = place;
      const needsCovered = outer ?? schema.unevaluatedProperties ?? schema.unevaluatedItems;
      visit = { reports, covered: needsCovered && new Set(), valid: true };
      const guesses = this.#guesses;
      if (schema.unrun?.pattern && typeof value === "string") this.#guesses++;

      // Most schemas need no work that can pause, and a generator costs more than they do.
      const isCostly = schema.choices || schema.uniqueItems || schema.pattern !== undefined;
      this.#fail(
        visit,
        typeError(schema, value) ??
          (isCostly ? yield* this.#costlyError(schema, place) : valueError(schema, place, meter)),
      );
      if (visit.valid && (schema.allOf || schema.anyOf || schema.oneOf || schema.not || schema.if)) {
        yield* this.#combinations(schema, place, visit);
      }
      if (this.#shouldContinue(visit)) {
        if (Array.isArray(value)) yield* this.#items(schema, value, visit);
        else if (isRecord(value)) yield* this.#properties(schema, place, visit);
      }
      this.#depth--;
      if (schema.shared) {
        visit.guessed = this.#guesses > guesses;
        place.visits ??= new Map();
        place.visits.set(schema, visit);
      }
    } else if (visit.guessed) this.#guesses++;
    if (outer && visit.covered && (visit.valid || reports)) {
      meter.spend(4 * visit.covered.size);
      for (const key of visit.covered) outer.add(key);
    }
    return visit.valid;
  }

  #shouldContinue({ valid, reports }: Visit): boolean {
    return valid || (reports && this.mistakes.length < MAX_MISTAKES);
  }

  #fail(visit: Visit, message: string | undefined): void {
    if (message === undefined) return;
    visit.valid = false;
    if (!this.#shouldContinue(visit)) return;
    const path = this.#path.map((key) => (String(key).length > MAX_QUOTED_LENGTH ? "…" : key));
    this.mistakes.push({ path: formatPath(path), message });
  }

  *#apply(schema: Schema | undefined, place: Place, visit: Visit): Steps<void> {
    if (!schema || !this.#shouldContinue(visit)) return;
    if (!(yield* this.validate(schema, place, visit.reports, visit.covered))) visit.valid = false;
  }

  *#child(schema: Schema, key: Key, value: Json, visit: Visit): Steps<void> {
    if (!this.#shouldContinue(visit)) return;
    this.#path.push(key);
    if (!(yield* this.validate(schema, { value }, visit.reports))) visit.valid = false;
    this.#path.pop();
    visit.covered?.add(key);
  }

  *#combinations(schema: Schema, place: Place, visit: Visit): Steps<void> {
    const { allOf = [], anyOf, oneOf, not } = schema;
    for (const part of allOf) {
      if (!this.#shouldContinue(visit)) return;
      if (!(yield* this.validate(part, place, visit.reports, visit.covered))) visit.valid = false;
    }
    // Every branch that passes adds to the covered keys, so all are tried if those keys are being tracked.
    if (anyOf && (yield* this.#countPassing(anyOf, place, visit, visit.covered ? Infinity : 1)) === 0) {
      yield* this.#noBranch("anyOf", anyOf, place, visit);
    }
    if (oneOf) {
      const guesses = this.#guesses;
      const passing = yield* this.#countPassing(oneOf, place, visit, Infinity);
      if (passing === 0) yield* this.#noBranch("oneOf", oneOf, place, visit);
      if (passing > 1 && this.#guesses === guesses) this.#fail(visit, "must match only one of the schemas in oneOf");
    }
    if (not && (yield* this.#holds(not, place))) this.#fail(visit, "must not match the schema in not");
    if (schema.if) {
      const holds = yield* this.#holds(schema.if, place, visit.covered);
      if (holds !== undefined) yield* this.#apply(holds ? schema.then : schema.else, place, visit);
    }
  }

  /** Whether the value fits the schema. Undefined if it passed only by a guess. */
  *#holds(schema: Schema, place: Place, covered?: Set<Key>): Steps<boolean | undefined> {
    const guesses = this.#guesses;
    const passes = yield* this.validate(schema, place, false, covered);
    return passes && this.#guesses > guesses ? undefined : passes;
  }

  *#countPassing(branches: Schema[], place: Place, visit: Visit, enough: number): Steps<number> {
    let passing = 0;
    for (const branch of branches) {
      if ((yield* this.validate(branch, place, false, visit.covered)) && ++passing === enough) break;
    }
    return passing;
  }

  /** Reports that no branch passed. If only one branch has the value's type, its errors are the most useful to give. */
  *#noBranch(keyword: string, branches: Schema[], place: Place, visit: Visit): Steps<void> {
    const candidates = visit.reports ? branches.filter((branch) => hasType(place.value, branch)) : [];
    if (candidates.length === 1) yield* this.#apply(candidates[0], place, visit);
    else this.#fail(visit, `must match one of the schemas in ${keyword}`);
  }

  *#items(schema: Schema, items: Json[], visit: Visit): Steps<void> {
    const { contains, minContains = 1, maxContains, unevaluatedItems } = schema;
    this.#meter.spend(items.length);
    const guesses = this.#guesses;
    let contained = 0;
    for (let i = 0; i < items.length; i++) {
      const value = items[i] as Json;
      const declared = schema.prefixItems?.[i] ?? schema.items;
      if (!contains && !((declared || unevaluatedItems) && this.#shouldContinue(visit))) return;
      if (declared) yield* this.#child(declared, i, value, visit);
      if (contains && (yield* this.validate(contains, { value }, false))) {
        contained++;
        visit.covered?.add(i);
      }
      if (unevaluatedItems && !visit.covered?.has(i)) yield* this.#child(unevaluatedItems, i, value, visit);
    }
    const most = this.#guesses === guesses ? maxContains : undefined;
    if (contains) this.#fail(visit, countError(contained, "items that match contains", minContains, most));
  }

  *#properties(schema: Schema, place: Place, visit: Visit): Steps<void> {
    const { properties, patternProperties, additionalProperties, unevaluatedProperties } = schema;
    const { propertyNames, dependentSchemas } = schema;
    const forValues = properties ?? patternProperties ?? additionalProperties ?? unevaluatedProperties;
    if (!forValues && !propertyNames && !dependentSchemas) return;
    const meter = this.#meter;
    const keys = keysOf(place, meter);
    if (dependentSchemas) {
      for (const key of keys.filter((key) => dependentSchemas.has(key))) {
        yield* this.#apply(dependentSchemas.get(key), place, visit);
      }
    }
    for (const key of keys) {
      if (!this.#shouldContinue(visit)) return;
      meter.spend(4);
      if (meter.isDue()) yield;
      if (propertyNames && !(yield* this.validate(propertyNames, { value: key }, false))) {
        this.#fail(visit, "must have only keys that match propertyNames");
      }
      const value = (place.value as JsonObject)[key] as Json;
      const declared = properties?.get(key);
      const parts = declared ? [declared] : [];
      for (const [pattern, part] of patternProperties ?? []) if (yield* this.#matches(pattern, key)) parts.push(part);
      if (schema.unrun?.patternProperties) {
        this.#guesses++;
        visit.covered?.add(key);
      } else if (parts.length === 0 && additionalProperties) parts.push(additionalProperties);
      for (const part of parts) yield* this.#child(part, key, value, visit);
      if (unevaluatedProperties && !visit.covered?.has(key))
        yield* this.#child(unevaluatedProperties, key, value, visit);
    }
  }

  #matches(pattern: string, text: string): Steps<boolean> {
    const test = this.#matchers.get(pattern) ?? matcher(pattern, this.#meter);
    this.#matchers.set(pattern, test);
    return test(text);
  }

  /** Like `valueError`, but it also checks the keywords that may have to pause: `enum`, `const`, `uniqueItems` and `pattern`. */
  *#costlyError(schema: Schema, place: Place): Steps<string | undefined> {
    const { value } = place;
    const { choices, pattern } = schema;
    const meter = this.#meter;
    if (choices) {
      const text = yield* canonical(value, meter);
      const missed = choices.find((texts) => !texts.has(text));
      if (missed) return choiceError(missed, meter);
    }
    const error = valueError(schema, place, meter);
    if (error) return error;
    if (Array.isArray(value) && schema.uniqueItems) return yield* repeatError(value, meter);
    if (typeof value !== "string" || pattern === undefined || (yield* this.#matches(pattern, value))) return undefined;
    return `must match the pattern ${pattern.length > MAX_QUOTED_LENGTH ? "that the schema gives" : pattern}`;
  }
}

/** The standard's formats. The library's own `url` is left out, as it backtracks without bound. */
const FORMATS = new Map(Object.entries(format).filter(([name]) => name !== "url" && name !== "regex"));
/** A format is checked by the native engine, which cannot pause. */
const MAX_FORMAT_LENGTH = 512 * 1024;
/** The one kind of URI that is often longer. Its data is valid in any URI, so only what comes before it is checked. */
const DATA_URI = /^(data:\w[^,{]{0,256},)[\w+/=]*$/;
const MAX_CHOICES_SHOWN = 20;

function hasType(value: Json, { type }: Schema): boolean {
  if (!type) return true;
  const own = value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
  return type.includes(own as TypeName) || (Number.isInteger(value) && type.includes("integer"));
}

function typeError(schema: Schema, value: Json): string | undefined {
  if (schema.never) return "is not allowed";
  return hasType(value, schema) ? undefined : `must be ${schema.type?.join(" or ")}`;
}

/** Checks the keywords for the value's type that have no subschemas, and gives the first error. */
function valueError(schema: Schema, place: Place, meter: Meter): string | undefined {
  const { value } = place;
  if (typeof value === "number") return numberError(schema, value, meter);
  if (typeof value === "string") return lengthError(schema, value, meter) ?? formatError(schema, value, meter);
  if (Array.isArray(value)) return countError(value.length, "items", schema.minItems, schema.maxItems);
  return isRecord(value) ? objectError(schema, place, meter) : undefined;
}

function keysOf(place: Place, meter: Meter): string[] {
  place.keys ??= Object.keys(place.value as JsonObject);
  meter.spend(4 * place.keys.length);
  return place.keys;
}

function countError(count: number, unit: string, min = 0, max = Infinity): string | undefined {
  if (count < min) return `must have at least ${min} ${unit}`;
  return count > max ? `must have at most ${max} ${unit}` : undefined;
}

function choiceError(texts: Set<string>, meter: Meter): string {
  const shown = texts.size > MAX_CHOICES_SHOWN ? undefined : [...texts];
  if (!shown || shown.reduce((length, text) => length + text.length, 0) > MAX_QUOTED_LENGTH) {
    return `must be ${texts.size === 1 ? "the value" : `one of the ${texts.size} values`} that the schema lists`;
  }
  const message = `must be ${texts.size === 1 ? "" : "one of "}${shown.join(", ")}`;
  meter.spend(texts.size + (message.length >> 4));
  return message;
}

function numberError(schema: Schema, value: number, meter: Meter): string | undefined {
  const { minimum = -Infinity, maximum = Infinity, multipleOf } = schema;
  const above = schema.exclusiveMinimum === true ? minimum : schema.exclusiveMinimum;
  const below = schema.exclusiveMaximum === true ? maximum : schema.exclusiveMaximum;
  if (value < minimum) return `must be at least ${minimum}`;
  if (value > maximum) return `must be at most ${maximum}`;
  if (typeof above === "number" && value <= above) return `must be more than ${above}`;
  if (typeof below === "number" && value >= below) return `must be less than ${below}`;
  if (multipleOf === undefined) return undefined;
  meter.spend(100);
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

function lengthError({ minLength, maxLength }: Schema, value: string, meter: Meter): string | undefined {
  if (minLength === undefined && maxLength === undefined) return undefined;
  meter.spend(value.length);
  return countError(ucs2length(value), "characters", minLength, maxLength);
}

function formatError({ format: name = "", pattern }: Schema, value: string, meter: Meter): string | undefined {
  const hasFormat = FORMATS.get(name);
  // If there is both a pattern and a format, only the pattern is checked. zod writes both, and its pattern may allow
  // what the format does not, such as a time with no offset.
  if (!hasFormat || pattern !== undefined) return undefined;
  meter.spend(50 + 4 * value.length);
  const text = (name.startsWith("uri") && DATA_URI.exec(value)?.[1]) || value;
  if (text.length <= MAX_FORMAT_LENGTH) return hasFormat(text) ? undefined : `must have the format ${name}`;
  // Only a pointer, or a URI with no white space, can be this long. Any other text may yet fit another branch.
  if (name.includes("pointer") || (name.startsWith("uri") && !/[ \n]/.test(text))) {
    throw new BudgetExceeded(
      `must not have a string with a format that is longer than ${MAX_FORMAT_LENGTH} characters`,
    );
  }
  return `must have the format ${name}`;
}

function* repeatError(items: Json[], meter: Meter): Steps<string | undefined> {
  const distinct = new Set<string>();
  for (const item of items) {
    meter.spend(10);
    const text = yield* canonical(item, meter);
    if (distinct.has(text)) return "must not have the same item twice";
    distinct.add(text);
  }
  return undefined;
}

function objectError(schema: Schema, place: Place, meter: Meter): string | undefined {
  const { required = [], dependentRequired, minProperties, maxProperties } = schema;
  let names = required;
  if (dependentRequired) {
    const demanding = keysOf(place, meter).filter((key) => Object.hasOwn(dependentRequired, key));
    names = [...required, ...demanding.flatMap((key) => dependentRequired[key] ?? [])];
  }
  meter.spend(4 * names.length);
  const missing = names.filter((name) => !Object.hasOwn(place.value as JsonObject, name));
  if (missing.length > 0) return missingError(missing);
  if (minProperties === undefined && maxProperties === undefined) return undefined;
  return countError(keysOf(place, meter).length, "properties", minProperties, maxProperties);
}

function missingError(names: string[]): string {
  let length = 0;
  const shown = names.findIndex((name) => {
    length += name.length + 4;
    return length > MAX_QUOTED_LENGTH;
  });
  if (shown < 0) return `must have "${names.join('", "')}"`;
  if (shown === 0) return "must have every property that the schema requires";
  return `must have "${names.slice(0, shown).join('", "')}" and ${names.length - shown} more`;
}
