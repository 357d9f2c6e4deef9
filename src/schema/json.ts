import * as z from "zod";

export type Json = string | number | boolean | null | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

/** For values that came out of `JSON.parse`, and so need no walking. */
export const Json = z.unknown().refine((value) => value !== undefined, "Required") as z.ZodType<Json, Json>;

export const JsonObject = z.record(z.string(), z.unknown()) as z.ZodType<JsonObject, JsonObject>;

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The value as it would arrive over the wire. Throws on a cycle or a BigInt; `undefined` becomes `null`. */
export function toJson(value: unknown): Json {
  return typeof value === "string" ? value : JSON.parse(JSON.stringify(value) ?? "null");
}

/** Undefined if the text is not JSON. The parser's own error would quote a fragment, too little for a filter to know. */
export function parseJson(text: string): Json | undefined {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

const UNESCAPED = /^[ !#-[\]-\ud7ff\ue000-\uffff]*$/;

/** Whether JSON would write this text just as it is. Any surrogate makes it false, even one of a pair. */
export const needsNoEscapes = (text: string): boolean => UNESCAPED.test(text);

/** A string as it is, anything else as JSON: how a value is shown to a model or a person. */
export function jsonText(value: Json): string {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** Whether arrays and objects nest more than `limit` deep. Never recurses further than that. */
export function nestsDeeper(value: unknown, limit: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  if (limit === 0) return true;
  if (Array.isArray(value)) return value.some((child) => nestsDeeper(child, limit - 1));
  // On Bun, `Object.values` takes many times as long over small objects.
  for (const key in value) if (nestsDeeper((value as JsonObject)[key], limit - 1)) return true;
  return false;
}

/** Sets a key of any name. Assigning to `__proto__` would set the prototype. */
export function setKey(object: Record<string, unknown>, key: string | number, value: unknown): void {
  if (key !== "__proto__") object[key] = value;
  else Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
}

/** Copies plain objects and arrays all the way down, passing each copy to `finish`. Class instances are shared. */
export function copy<T>(value: T, finish?: (copied: object) => unknown): T {
  if (!isPlain(value)) return value;
  let copied: object;
  if (Array.isArray(value)) copied = value.map((child) => copy(child, finish));
  else {
    const fields = { ...value } as Record<string, unknown>;
    for (const key in fields) if (typeof fields[key] === "object") fields[key] = copy(fields[key], finish);
    copied = fields;
  }
  finish?.(copied);
  return copied as T;
}

/** Whether `value` is the same plain data as `json`. It allocates nothing, and goes no deeper than `json` does. */
export function sameJson(json: unknown, value: unknown): boolean {
  if (typeof json !== "object" || json === null) return json === value;
  if (!isPlain(value) || Array.isArray(json) !== Array.isArray(value)) return false;
  if (json === value) return true;
  // `for…in` would make a string of each index.
  if (Array.isArray(json)) return json.length === value.length && json.every((child, i) => sameJson(child, value[i]));
  let keys = 0;
  for (const _ in value) keys++;
  for (const key in json) {
    const child = (json as Record<string, unknown>)[key];
    if (keys-- === 0 || (child !== value[key] && !sameJson(child, value[key]))) return false;
  }
  return keys === 0;
}

export function isEmpty(object: object = {}): boolean {
  for (const _ in object) return false;
  return true;
}

export function isPlain(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  return Array.isArray(value) || (Object.getPrototypeOf(value) ?? Object.prototype) === Object.prototype;
}

const TOKEN = /(\s*)("[^"\\]*(?:\\.[^"\\]*)*"|[^\s"{}[\]:,]+|\S)/g;
/** Longer JSON is not worth spelling as it was. */
const MAX_SPACED = 65_536;

/** The white space before each token of JSON text, between commas. It says nothing of the values. Undefined if there is none. */
export function spacingOf(json: string): string | undefined {
  const spacing = json.length > MAX_SPACED ? "" : json.trim().replace(TOKEN, "$1,");
  return /\s/.test(spacing) ? spacing : undefined;
}

/** JSON text with that white space, if it has as many tokens as the text that it was taken from. */
export function withSpacing(json: string, spacing: string | undefined): string {
  if (!spacing || json.length > 2 * MAX_SPACED) return json;
  const gaps = spacing.split(",");
  let count = 0;
  const spaced = json.replace(TOKEN, (token) => (gaps[count++] ?? "") + token);
  return count === gaps.length - 1 ? spaced : json;
}
