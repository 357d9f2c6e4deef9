import { fileForm } from "../../schema/files.ts";
import { type Json, type JsonObject, setKey } from "../../schema/json.ts";
import { isStepDue, type Steps } from "../../util/pace.ts";

// Native fields are JSON that hookline passes on without knowing what it means. This sorts the strings in them, in the same
// way for both directions, so that all but the protocol's own words reach the hooks.

/**
 * - `text`: anything that is not known to be one of the others.
 * - `input`: the same, in what a model wrote for a tool that its provider runs.
 * - `id`: it must come back as it was given, and is still short enough to read.
 * - `token`: a signature, or encrypted content.
 * - `bytes`: those of a file.
 * - `link`: a file's URL or id, which can be read like any text. So can a `data:` URL that is not in base64.
 */
export type FieldKind = "text" | "input" | "id" | "token" | "bytes" | "link";

export interface FieldVisitor {
  /** `label` is the key that the text stands under. Keys, and numbers that may be data, are visited as text too. */
  visit(text: string, kind: FieldKind, label?: string): string;
  /** Whether to leave out the object or the list under `key`, in a `parent` that stands under `outer`. */
  skips?(key: string, parent: JsonObject, outer: string | undefined): boolean;
  /** Hears of each object with a signature once it has been mapped, and gives what takes its place. Null removes it. */
  signed?(block: JsonObject, mapped: JsonObject): JsonObject | null;
}

/** No credential or address looks like this, and the protocols' keys and constants all do. */
const WORD = /^[a-z][a-z_./-]{0,63}(?:\d{1,2}[a-z_]{0,32})?$|^\d{1,2}[hm]$/;
const CONSTANT =
  /^(?:type|role|status|phase|object|effort|summary|mode|ttl|detail|display|include|format|execution|namespace|truncation|verbosity|(?:\w+_)?(?:reason|tier)|tool_name|media_type)$/;
const ID = /^(?:\w+_)?id$/;
const TOKEN = /^thought_signature$|^encrypted_\w+$/;
/** Any other signature may be a person's, so it is opaque only if it looks it. */
const SIGNATURE = /^(?:\w+_)?signature$/;
const OPAQUE = /^[\w+/=.:-]+$/;
/** Under these, keys too are someone's data. */
const INPUT = /^(?:input|arguments|code|query|queries)$/;
/** A shorter number is no card or telephone number. */
const LONG_NUMBER = 1e8;
const COUNT = /^(?:seed|created|\w+_at|\w*tokens)$/;

type Place = "protocol" | "input" | "metadata";

/** Gives the same object if nothing changes, and null if `signed` removes all of it. */
export function mapFields(fields: JsonObject, visitor: FieldVisitor): Steps<JsonObject | null> {
  return mapObject(fields, visitor, "protocol", undefined);
}

function* mapObject(object: JsonObject, visitor: FieldVisitor, place: Place, outer?: string): Steps<JsonObject | null> {
  const mapped: JsonObject = {};
  let isChanged = false;
  for (const key in object) {
    const value = object[key] as Json;
    const isProtocol = place === "protocol";
    const name = isProtocol && WORD.test(key) ? key : visitor.visit(key, textIn(place));
    let next = value;
    if (typeof value !== "object") next = mapScalar(value, visitor, place, key, object, outer);
    else if (value && !(isProtocol && visitor.skips?.(key, object, outer))) {
      next = yield* mapValue(value, visitor, isProtocol ? placeUnder(key) : place, key, object);
    }
    isChanged ||= next !== value || name !== key;
    setKey(mapped, name, next);
    if (isStepDue()) yield;
  }
  const result = isChanged ? mapped : object;
  const isSigned = place === "protocol" && typeof object.signature === "string" && object.signature !== "";
  return isSigned && visitor.signed ? visitor.signed(object, result) : result;
}

function* mapValue(value: Json, visitor: FieldVisitor, place: Place, key: string, parent: JsonObject): Steps<Json> {
  if (typeof value !== "object") return mapScalar(value, visitor, place, key, parent);
  if (!Array.isArray(value)) return value && (yield* mapObject(value, visitor, place, key));
  const mapped: Json[] = [];
  for (const item of value) {
    const next = yield* mapValue(item, visitor, place, key, parent);
    if (next !== null || item === null) mapped.push(next);
    if (isStepDue()) yield;
  }
  return mapped.length === value.length && mapped.every((item, i) => item === value[i]) ? value : mapped;
}

function mapScalar(
  value: string | number | boolean,
  visitor: FieldVisitor,
  place: Place,
  key: string,
  parent: JsonObject,
  outer?: string,
): Json {
  if (typeof value === "boolean" || value === "") return value;
  const isProtocol = place === "protocol";
  if (typeof value === "number" && isProtocol && (Math.abs(value) < LONG_NUMBER || COUNT.test(key))) return value;
  const text = String(value);
  const kind = isProtocol ? kindOf(text, key, parent, outer) : textIn(place);
  const visited = kind ? visitor.visit(text, kind, key) : text;
  return visited === text ? value : visited;
}

const textIn = (place: Place): FieldKind => (place === "input" ? "input" : "text");

const placeUnder = (key: string): Place => (INPUT.test(key) ? "input" : key === "metadata" ? "metadata" : "protocol");

export const isReasoning = ({ type }: JsonObject): boolean =>
  typeof type === "string" && /thinking|reasoning/.test(type);

/** Undefined for one of the protocol's own words. */
function kindOf(text: string, key: string, parent: JsonObject, outer: string | undefined): FieldKind | undefined {
  const { type } = parent;
  if ((CONSTANT.test(key) || (key === "name" && "input" in parent)) && WORD.test(text)) return undefined;
  const form = fileForm(text, key, parent, outer);
  if (form) return form;
  if (ID.test(key)) return "id";
  if (TOKEN.test(key) || (key === "signature" && isReasoning(parent))) return "token";
  if (SIGNATURE.test(key) && OPAQUE.test(text)) return "token";
  if (key === "data" && (type === "redacted_thinking" || type === "reasoning.encrypted")) return "token";
  return INPUT.test(key) ? "input" : "text";
}

/** A text is judged by its label too, so the two together are what is looked up. */
export const textKey = (text: string, label = ""): string => `${label}\n${text}`;
