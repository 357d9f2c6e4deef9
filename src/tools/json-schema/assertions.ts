import { format, ucs2length } from "@cfworker/json-schema";
import { isRecord, type Json, type JsonObject } from "../../schema/json.ts";
import { canonicalJson } from "../../util/digest.ts";
import type { Spend } from "./budget.ts";
import type { Schema, TypeName } from "./keywords.ts";

export interface Meter {
  spend: Spend;
  matches(pattern: string, text: string): boolean;
}

/** The standard's formats. The library's own `url` is left out, as it backtracks without bound. */
const FORMATS = new Map(Object.entries(format).filter(([name]) => name !== "url" && name !== "regex"));
const MOST_CHOICES_SHOWN = 20;

export function hasType(value: Json, type: TypeName): boolean {
  if (type === "integer") return Number.isInteger(value);
  return type === (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);
}

/** The first fault that the keywords without subschemas find. */
export function firstFault(schema: Schema, value: Json, meter: Meter): string | undefined {
  if (schema.never) return "is not allowed";
  if (schema.type?.some((type) => hasType(value, type)) === false) return `must be ${schema.type.join(" or ")}`;
  const missed = schema.choices?.find((choices) => !choices.has(canonical(value, meter)));
  if (missed) {
    if (missed.size > MOST_CHOICES_SHOWN) return `must be one of the ${missed.size} values that the schema lists`;
    const message = `must be ${missed.size === 1 ? "" : "one of "}${[...missed].join(", ")}`;
    meter.spend(missed.size + (message.length >> 4));
    return message;
  }
  if (typeof value === "number") return numberFault(schema, value, meter);
  if (typeof value === "string") return stringFault(schema, value, meter);
  if (Array.isArray(value)) return arrayFault(schema, value, meter);
  return isRecord(value) ? objectFault(schema, value, meter) : undefined;
}

export function countFault(count: number, unit: string, min = 0, max = Infinity): string | undefined {
  if (count < min) return `must have at least ${min} ${unit}`;
  return count > max ? `must have at most ${max} ${unit}` : undefined;
}

function canonical(value: Json, { spend }: Meter): string {
  const isScalar = typeof value !== "object";
  const text = isScalar ? JSON.stringify(value) : canonicalJson(value);
  spend(text.length * (isScalar ? 1 : 8));
  return text;
}

function numberFault(schema: Schema, value: number, { spend }: Meter): string | undefined {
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

/** In decimal, as the numbers were written: in binary, 19.99 is no multiple of 0.01. */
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

function stringFault(schema: Schema, value: string, { spend, matches }: Meter): string | undefined {
  const { minLength, maxLength, pattern } = schema;
  if (minLength !== undefined || maxLength !== undefined) {
    spend(value.length);
    const fault = countFault(ucs2length(value), "characters", minLength, maxLength);
    if (fault) return fault;
  }
  // A pattern beside a format is the more exact of the two: zod writes both, for a time with no offset too.
  if (pattern !== undefined) return matches(pattern, value) ? undefined : `must match the pattern ${pattern}`;
  const hasFormat = FORMATS.get(schema.format ?? "");
  if (!hasFormat) return undefined;
  spend(50 + 4 * value.length);
  return hasFormat(value) ? undefined : `must have the format ${schema.format}`;
}

function arrayFault(schema: Schema, value: Json[], meter: Meter): string | undefined {
  const fault = countFault(value.length, "items", schema.minItems, schema.maxItems);
  if (fault || !schema.uniqueItems) return fault;
  meter.spend(10 * value.length);
  const distinct = new Set(value.map((item) => canonical(item, meter)));
  return distinct.size < value.length ? "must not have the same item twice" : undefined;
}

function objectFault(schema: Schema, value: JsonObject, { spend }: Meter): string | undefined {
  const { minProperties, maxProperties, dependentRequired = {} } = schema;
  const keys = Object.keys(value);
  spend(4 * keys.length);
  const dependents = keys.flatMap((key) => (Object.hasOwn(dependentRequired, key) && dependentRequired[key]) || []);
  const required = [...(schema.required ?? []), ...dependents];
  spend(4 * required.length);
  const missing = required.filter((key) => !Object.hasOwn(value, key)).join('", "');
  spend(missing.length >> 4);
  if (required.some((key) => !Object.hasOwn(value, key))) return `must have "${missing}"`;
  return countFault(keys.length, "properties", minProperties, maxProperties);
}
