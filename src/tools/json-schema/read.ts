import * as z from "zod";
import { isRecord, type Json } from "../../schema/json.ts";
import { formatPath } from "../../util/mistakes.ts";
import type { Steps } from "../../util/pace.ts";
import { canonical, Meter } from "./meter.ts";
import { checkPattern } from "./pattern.ts";

const count = z.number().nonnegative().refine(Number.isInteger, "Must be an integer");
const TypeName = z.enum(["null", "boolean", "object", "array", "number", "integer", "string"]);
export type TypeName = z.infer<typeof TypeName>;

/** zod would describe every wrong item of a long list, but only one is reported. So it is given only the first. */
function listOf<Item>(item: z.ZodType<Item>, list: z.ZodType<Item[]> = z.array(item)): z.ZodType<Item[]> {
  return z.preprocess((given) => {
    const wrong = Array.isArray(given) ? given.findIndex((one) => !item.safeParse(one).success) : -1;
    return wrong < 0 ? given : [(given as unknown[])[wrong]];
  }, list);
}

const names = listOf(z.string());
const namesByName = z.preprocess(
  (given) => {
    const wrong = isRecord(given) ? Object.values(given).find((list) => !names.safeParse(list).success) : undefined;
    return wrong === undefined ? given : { wrong };
  },
  z.record(z.string(), names),
);

/** The keywords whose values are data. Unknown keywords are annotations, as the standard has it. */
const DATA_KEYWORDS = {
  type: z.preprocess((type) => [type].flat(), listOf(TypeName, z.array(TypeName).min(1).max(TypeName.options.length))),
  enum: z.array(z.custom<Json>()),
  const: z.custom<Json>(),
  multipleOf: z.number().positive(),
  minimum: z.number(),
  maximum: z.number(),
  // The booleans are draft-04's and OpenAPI 3.0's, which some generators still write.
  exclusiveMinimum: z.union([z.number(), z.boolean()]),
  exclusiveMaximum: z.union([z.number(), z.boolean()]),
  nullable: z.boolean(),
  minLength: count,
  maxLength: count,
  pattern: z.string(),
  format: z.string(),
  minItems: count,
  maxItems: count,
  uniqueItems: z.boolean(),
  minContains: count,
  maxContains: count,
  minProperties: count,
  maxProperties: count,
  required: names,
  dependentRequired: namesByName,
  $id: z.string().max(2048),
  $anchor: z.string(),
  $dynamicAnchor: z.string(),
  $ref: z.string(),
  $dynamicRef: z.string(),
  $recursiveRef: z.string(),
};

const SCHEMA_KEYWORDS = [
  "not",
  "if",
  "then",
  "else",
  "items",
  "contains",
  "unevaluatedItems",
  "propertyNames",
  "additionalProperties",
  "unevaluatedProperties",
] as const;
const LIST_KEYWORDS = ["allOf", "anyOf", "oneOf", "prefixItems"] as const;
const MAP_KEYWORDS = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"] as const;

/** A schema that has been read: in 2020-12's keywords, and with each reference resolved into `allOf`. */
export type Schema = { [Key in keyof typeof DATA_KEYWORDS]?: z.infer<(typeof DATA_KEYWORDS)[Key]> } & {
  [Key in (typeof SCHEMA_KEYWORDS)[number]]?: Schema;
} & { [Key in (typeof LIST_KEYWORDS)[number]]?: Schema[] } & {
  [Key in (typeof MAP_KEYWORDS)[number]]?: Map<string, Schema>;
} & {
  /** The schema `false`. */
  never?: true;
  /** The canonical JSON of each value in `enum`, and of `const`. */
  choices?: Set<string>[];
  /** A reference points to it, so there may be many paths to it. */
  shared?: true;
  /** Its `pattern`, or one of its `patternProperties`, cannot be run and has been left out. */
  unrun?: { pattern?: true; patternProperties?: true };
};

export interface ReadOptions {
  /** False takes `format` for an annotation, as the standard does by default. */
  formats?: boolean;
  /** With this, a pattern that cannot be run is left unchecked, and is not a mistake in the schema. */
  skipPatterns?: boolean;
}

type Path = readonly (string | number)[];
type Source = Record<string, unknown>;

const MAX_SUBSCHEMAS = 10_000;
const SUBSCHEMA_COST = 500;
const MAX_CHAIN = 128;
const MAX_URI_LENGTH = 2048;
/** The base URI of a schema that has no `$id`. Nothing is ever fetched from it. */
const ROOT_URI = "schema://hookline/";

const SHAPES = new Map<string, z.ZodType>(Object.entries(DATA_KEYWORDS));

function invalid(path: Path, message: string): Error {
  return new Error(`The schema is not valid${path.length > 0 ? ` at ${formatPath(path)}` : ""}: ${message}`);
}

/** Checks a schema's keywords, and resolves its references. */
export function* readSchema(document: unknown, { formats = true, skipPatterns }: ReadOptions = {}): Steps<Schema> {
  const meter = new Meter();
  const known = new Map<unknown, Schema>();
  const paths = new Map<Schema, Path>();
  /** What `$id` and the anchors name, by URI. */
  const named = new Map<string, unknown>([[ROOT_URI, document]]);
  const references: { from: Schema; keyword: string; to: string; base: string; path: Path }[] = [];
  /** The patterns met so far, and whether each can be run. */
  const patterns = new Map<string, boolean>();

  function* read(source: unknown, outerBase: string, path: Path): Steps<Schema> {
    meter.spend(SUBSCHEMA_COST);
    if (meter.isDue()) yield;
    if (typeof source === "boolean") return source ? {} : { never: true };
    if (!isRecord(source)) throw invalid(path, "Must be an object or a boolean");
    const seen = known.get(source);
    if (seen) return seen;
    if (known.size >= MAX_SUBSCHEMAS) throw new Error(`The schema has more than ${MAX_SUBSCHEMAS} subschemas`);

    const keywords = modernize(source);
    const schema = yield* readData(keywords, path, meter);
    known.set(source, schema);
    paths.set(schema, path);

    const [base, fragment] = schema.$id === undefined ? [outerBase] : locate(schema.$id, outerBase, [...path, "$id"]);
    if (base !== outerBase) named.set(base, source);
    for (const anchor of [fragment, schema.$anchor, schema.$dynamicAnchor]) {
      if (anchor) named.set(`${base}#${anchor}`, source);
    }
    for (const keyword of ["$ref", "$dynamicRef", "$recursiveRef"] as const) {
      const to = schema[keyword];
      if (to !== undefined) references.push({ from: schema, keyword, to, base, path: [...path, keyword] });
    }

    const child = (value: unknown, ...keys: Path): Steps<Schema> => read(value, base, [...path, ...keys]);
    for (const key of SCHEMA_KEYWORDS) if (keywords[key] !== undefined) schema[key] = yield* child(keywords[key], key);
    for (const key of LIST_KEYWORDS) {
      const list = keywords[key];
      if (list === undefined) continue;
      if (!Array.isArray(list)) throw invalid([...path, key], "Must be an array of schemas");
      schema[key] = [];
      for (const [i, value] of list.entries()) schema[key].push(yield* child(value, key, i));
    }
    for (const key of MAP_KEYWORDS) {
      const map = keywords[key];
      if (map === undefined) continue;
      if (!isRecord(map)) throw invalid([...path, key], "Must be an object of schemas");
      schema[key] = new Map();
      for (const name of Object.keys(map)) schema[key].set(name, yield* child(map[name], key, name));
    }

    if (!formats) schema.format = undefined;
    if (schema.pattern !== undefined && !(yield* canRun(schema.pattern, [...path, "pattern"]))) {
      // A format beside a pattern is never checked, since the pattern may allow more.
      Object.assign(schema, { pattern: undefined, format: undefined, unrun: { pattern: true } });
    }
    for (const pattern of schema.patternProperties?.keys() ?? []) {
      if (yield* canRun(pattern, [...path, "patternProperties"])) continue;
      schema.patternProperties?.delete(pattern);
      schema.unrun = { ...schema.unrun, patternProperties: true };
    }
    return schema;
  }

  function* canRun(pattern: string, path: Path): Steps<boolean> {
    if (!patterns.has(pattern)) {
      yield;
      try {
        checkPattern(pattern);
        patterns.set(pattern, true);
      } catch (error) {
        const reason = error instanceof RangeError ? "nests too deep" : (error as Error).message;
        if (!skipPatterns) throw invalid(path, `The pattern ${reason}`);
        patterns.set(pattern, false);
      }
    }
    return patterns.get(pattern) === true;
  }

  const root = yield* read(document, ROOT_URI, []);
  // The list grows during the loop, because a reference may point to a subschema that has not been read yet.
  for (const { from, keyword, to, base, path } of references) {
    const [uri, fragment] = locate(to, base, path);
    const isPointer = fragment === "" || fragment.startsWith("/");
    let target = isPointer ? follow(named.get(uri), fragment) : named.get(`${uri}#${fragment}`);
    if (target === undefined) throw invalid(path, "Refers to nothing in this schema, and no schema is ever fetched");
    // A dynamic reference prefers the outermost schema with its anchor. Only the root is considered for that.
    if (keyword === "$dynamicRef" && known.get(target)?.$dynamicAnchor === fragment) {
      const outermost = named.get(`${locate(root.$id ?? "", ROOT_URI, [])[0]}#${fragment}`);
      if (known.get(outermost)?.$dynamicAnchor === fragment) target = outermost;
    }
    const schema = yield* read(target, uri, [to]);
    schema.shared = true;
    from.allOf ??= [];
    from.allOf.push(schema);
  }
  yield;
  refuseLoops(paths);
  return root;
}

/** Rewrites draft-07's tuples and dependencies with the keywords of 2020-12. */
function modernize(source: Source): Source {
  const keywords = { ...source };
  if (Array.isArray(source.items))
    Object.assign(keywords, { prefixItems: source.items, items: source.additionalItems });
  if (isRecord(source.dependencies)) {
    const entries = Object.entries(source.dependencies);
    keywords.dependentRequired ??= Object.fromEntries(entries.filter(([, value]) => Array.isArray(value)));
    keywords.dependentSchemas ??= Object.fromEntries(entries.filter(([, value]) => !Array.isArray(value)));
  }
  return keywords;
}

function* readData(keywords: Source, path: Path, meter: Meter): Steps<Schema> {
  const data: Source = {};
  for (const [key, value] of Object.entries(keywords)) {
    const result = SHAPES.get(key)?.safeParse(value);
    if (result?.error) throw invalid([...path, key], result.error.issues[0]?.message ?? "Invalid input");
    if (result) data[key] = result.data;
  }
  const schema: Schema = data;
  if (schema.nullable) schema.type?.push("null");
  const lists = [schema.enum, schema.const === undefined ? undefined : [schema.const]].filter((list) => !!list);
  for (const list of lists) {
    const texts = new Set<string>();
    for (const value of list) texts.add(yield* canonical(value, meter));
    schema.choices = [...(schema.choices ?? []), texts];
  }
  return schema;
}

function locate(reference: string, base: string, path: Path): [uri: string, fragment: string] {
  try {
    const [address = "", fragment = ""] = reference.split("#");
    const uri = address === "" ? base : new URL(address, base).href;
    if (uri.length <= MAX_URI_LENGTH) return [uri, decodeURIComponent(fragment)];
  } catch {}
  throw invalid(path, `Must be a URI reference of at most ${MAX_URI_LENGTH} characters`);
}

function follow(source: unknown, pointer: string): unknown {
  let part = source;
  for (const token of pointer.split("/").slice(1)) {
    const key = token.replaceAll("~1", "/").replaceAll("~0", "~");
    part = typeof part === "object" && part !== null && Object.hasOwn(part, key) ? (part as Source)[key] : undefined;
  }
  return part;
}

/**
 * Refuses a schema that refers to itself for the same value, since checking it would never finish. It may refer to
 * itself for a part of the value.
 */
function refuseLoops(paths: Map<Schema, Path>): void {
  const cleared = new Set<Schema>();
  const chain = new Set<Schema>();
  function visit(schema: Schema | undefined): void {
    if (!schema || cleared.has(schema)) return;
    const path = paths.get(schema) ?? [];
    if (chain.has(schema)) throw invalid(path, "Has a circular $ref");
    if (chain.size >= MAX_CHAIN) throw invalid(path, `Ends a chain of more than ${MAX_CHAIN} references`);
    chain.add(schema);
    const { allOf, anyOf, oneOf, dependentSchemas } = schema;
    for (const list of [allOf, anyOf, oneOf, dependentSchemas?.values()]) for (const next of list ?? []) visit(next);
    for (const next of [schema.not, schema.if, schema.then, schema.else]) visit(next);
    chain.delete(schema);
    cleared.add(schema);
  }
  for (const schema of paths.keys()) visit(schema);
}
