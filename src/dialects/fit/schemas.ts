import { isRecord, type Json, type JsonObject } from "../../schema/json.ts";

// Rewrites a tool's or an answer's JSON Schema into the form that providers accept.

interface FitSchema {
  schema: JsonObject;
  wrapped: boolean;
}

/** What one object may hold, and must. */
interface Shape {
  /** The `properties` of each subschema that applies to it. */
  sources: ReadonlySet<JsonObject>;
  required: ReadonlySet<Json>;
}

const ANY_OBJECT: Shape = { sources: new Set(), required: new Set() };

/** Anthropic or OpenAI refuses each of these at the root. */
const NOT_AT_ROOT = ["$ref", "anyOf", "oneOf", "allOf", "not", "enum", "const"];
/**
 * References can make a small schema unfold into a vast one. It is wrapped instead if it unfolds into more nodes than
 * this, has more required names to merge, or would grow by more than this factor.
 */
const MAX_BRANCHES = 500;
const MAX_MERGED_NAMES = 100_000;
const MAX_GROWTH = 4;

const cache = new WeakMap<JsonObject, FitSchema>();

/**
 * A tool's schema as every provider takes it: JSON Schema 2020-12, with a plain object at the root. It may allow more
 * than the tool does, since the runtime checks each call against the tool's own.
 */
export function fitToolSchema(parameters: JsonObject): FitSchema {
  const fit = cache.get(parameters) ?? fitRoot(mapSchema(parameters, modernise));
  cache.set(parameters, fit);
  return fit;
}

const EXCLUSIVE_BOUNDS = [
  ["exclusiveMinimum", "minimum"],
  ["exclusiveMaximum", "maximum"],
] as const;

const allows = (type: Json | undefined, name: string): boolean =>
  Array.isArray(type) ? type.includes(name) : type === name;

/** Rewrites what older drafts said differently, and what OpenAI will not have left out. */
function modernise(node: JsonObject): JsonObject {
  if ("$schema" in node) delete node.$schema;
  if (Array.isArray(node.items)) {
    node.prefixItems = node.items;
    node.items = node.additionalItems ?? {};
    delete node.additionalItems;
  }
  if (allows(node.type, "array") && !isSchema(node.items)) {
    if (node.items === false) node.maxItems ??= Array.isArray(node.prefixItems) ? node.prefixItems.length : 0;
    node.items = {};
  }
  if (node.required !== undefined && !Array.isArray(node.required)) delete node.required;
  for (const [flag, bound] of EXCLUSIVE_BOUNDS) {
    if (node[flag] === true && node[bound] !== undefined) node[flag] = node[bound];
    else if (typeof node[flag] === "boolean") delete node[flag];
  }
  return node;
}

function fitRoot(root: JsonObject): FitSchema {
  const shape = rootShape(root);
  const text = JSON.stringify(root);
  const properties = shape && mergeProperties(shape.sources, MAX_GROWTH * text.length);
  // Flattening would leave a reference into one of the branches pointing at nothing.
  if (!properties || /"\$ref":"#\/(any|one|all)Of\//.test(text)) return { schema: wrap(root), wrapped: true };

  const schema: JsonObject = { ...root, type: "object", properties };
  for (const keyword of NOT_AT_ROOT) if (keyword in schema) delete schema[keyword];
  if (shape.required.size > 0) schema.required = [...shape.required];
  const union = root.anyOf ?? root.oneOf;
  return { schema: union ? withNote(schema, `Must fit one of: ${JSON.stringify(union)}`) : schema, wrapped: false };
}

/** Undefined if the schema allows no object, or unfolds too far. */
function rootShape(root: JsonObject): Shape | undefined {
  /** Each node is read once. `branches` is how many nodes it unfolds into. */
  const known = new Map<JsonObject, { shape?: Shape; branches: number }>();
  let branches = 0;
  let mergedNames = 0;
  const isTooLarge = () => branches > MAX_BRANCHES || mergedNames > MAX_MERGED_NAMES;

  function shapeOf(node: Json | undefined): Shape | undefined {
    if (node === true) return ANY_OBJECT;
    if (!isSchema(node) || isTooLarge()) return undefined;
    const seen = known.get(node);
    if (seen) {
      branches += seen.branches;
      return seen.shape;
    }
    // A node that is met again while it is being read would unfold for ever.
    known.set(node, { branches: Infinity });
    const before = branches++;
    const shape = read(node);
    known.set(node, { shape, branches: branches - before });
    return shape;
  }

  function read(node: JsonObject): Shape | undefined {
    const values = node.const === undefined ? node.enum : [node.const];
    if (Array.isArray(values) || !allows(node.type ?? "object", "object")) return undefined;
    const sources = new Set(isSchema(node.properties) ? [node.properties] : []);
    const parts: (Shape | undefined)[] = [{ sources, required: new Set(asList(node.required)) }];
    if (node.$ref) parts.push(shapeOf(resolve(root, node.$ref) ?? true));
    for (const part of asList(node.allOf)) parts.push(shapeOf(part));
    for (const union of [node.anyOf, node.oneOf]) {
      if (!Array.isArray(union)) continue;
      const options = union.map(shapeOf).filter((shape) => shape !== undefined);
      parts.push(options.length > 0 ? merge(options, "any") : undefined);
    }
    return parts.every((part) => part !== undefined) ? merge(parts, "all") : undefined;
  }

  /** The shape of an object that fits all of these, or any of them. */
  function merge(shapes: Shape[], fitting: "all" | "any"): Shape | undefined {
    const distinct = [...new Set(shapes)];
    const sources = new Set(distinct.flatMap((shape) => [...shape.sources]));
    const sets = [...new Set(distinct.map((shape) => shape.required))].filter(
      ({ size }) => size > 0 || fitting === "any",
    );
    const [first = ANY_OBJECT.required] = sets;
    if (sets.length < 2) return { sources, required: first };
    for (const { size } of sets) mergedNames += size;
    if (isTooLarge()) return undefined;
    const names =
      fitting === "all"
        ? sets.flatMap((set) => [...set])
        : [...first].filter((name) => sets.every((set) => set.has(name)));
    return { sources, required: new Set(names) };
  }

  const shape = shapeOf(root);
  return isTooLarge() ? undefined : shape;
}

/** A name with several different schemas may fit any of them. Undefined if the schemas are longer than `maxLength`. */
function mergeProperties(sources: Shape["sources"], maxLength: number): JsonObject | undefined {
  if (sources.size < 2) return [...sources][0] ?? {};
  const byName = new Map<string, Map<string, Json>>();
  let length = 0;
  for (const source of sources) {
    for (const [name, schema] of Object.entries(source)) {
      const text = JSON.stringify(schema);
      length += text.length;
      if (length > maxLength) return undefined;
      byName.set(name, (byName.get(name) ?? new Map()).set(text, schema));
    }
  }
  return Object.fromEntries(
    Array.from(byName, ([name, byText]) => {
      const options = [...byText.values()];
      return [name, options.length > 1 ? { anyOf: options } : (options[0] as Json)];
    }),
  );
}

const asList = (value: Json | undefined): Json[] => (Array.isArray(value) ? value : []);

/** The part of JSON Schema that a provider can enforce as it samples. */
interface StrictRules {
  /** The constraints that it knows. */
  constraints: readonly string[];
  formats: readonly string[];
  optionalProperties: boolean;
}

const FORMATS = ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

const OPENAI_STRICT: StrictRules = {
  constraints:
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern minItems maxItems".split(
      " ",
    ),
  formats: FORMATS,
  optionalProperties: false,
};
export const ANTHROPIC_STRICT: StrictRules = {
  constraints: [],
  formats: [...FORMATS, "uri"],
  optionalProperties: true,
};

const STRUCTURE = new Set(
  "type properties required additionalProperties items anyOf enum const $ref $defs definitions title description".split(
    " ",
  ),
);
/** Leaving one of these out would forbid answers that the schema allows. */
const INEXPRESSIBLE = ["allOf", "patternProperties", "prefixItems", "if", "dependentSchemas"];

/** The schema with an object at its root. */
export function fitOutputSchema({ $schema: _, ...schema }: JsonObject): FitSchema {
  const plain = schema.type === "object" && !schema.anyOf && !schema.oneOf && !schema.allOf;
  return plain ? { schema, wrapped: false } : { schema: wrap(schema), wrapped: true };
}

/**
 * The schema in the form that a provider enforces: objects closed, and other constraints said in words. Undefined if
 * it has no such form, as a map with free keys has none.
 */
export function strictSchema(schema: JsonObject, rules: StrictRules): JsonObject | undefined {
  if (!isExpressible(schema, rules)) return undefined;
  const isKnown = (keyword: string, value: Json): boolean =>
    keyword === "format"
      ? rules.formats.includes(value as string)
      : STRUCTURE.has(keyword) || rules.constraints.includes(keyword);

  function rewrite({ oneOf, $id: _id, $schema: _schema, ...node }: JsonObject): JsonObject {
    // Nothing but definitions may stand beside a reference.
    if (node.$ref && !node.$defs && !node.definitions) return { $ref: node.$ref };
    if (oneOf) node.anyOf ??= oneOf;
    if (allows(node.type, "object")) {
      const required = [...new Set(asList(node.required))];
      Object.assign(node, { properties: node.properties ?? {}, required, additionalProperties: false });
    }
    // A note quotes its keywords as they were written. Notes within notes would double their escapes at each level.
    const entries = Object.entries(node);
    const unknown = entries.filter((entry) => !isKnown(...entry));
    if (unknown.length === 0) return mapChildren(node, rewrite);
    const kept = mapChildren(Object.fromEntries(entries.filter((entry) => isKnown(...entry))), rewrite);
    return withNote(kept, JSON.stringify(Object.fromEntries(unknown)));
  }
  return rewrite(schema);
}

function isExpressible(node: JsonObject, rules: StrictRules): boolean {
  if (INEXPRESSIBLE.some((keyword) => keyword in node)) return false;
  if (!node.type && !node.anyOf && !node.oneOf && !node.$ref && !node.enum && node.const === undefined) return false;
  if (allows(node.type, "array") && !isSchema(node.items)) return false;
  if (allows(node.type, "object")) {
    const names = Object.keys(isSchema(node.properties) ? node.properties : {});
    const required = new Set(asList(node.required));
    const listed = names.filter((name) => required.has(name)).length;
    const open = node.additionalProperties ?? !node.properties;
    if (open || listed < required.size || (listed < names.length && !rules.optionalProperties)) return false;
  }
  let expressible = true;
  mapChildren(node, (child) => {
    expressible &&= isExpressible(child, rules);
    return child;
  });
  return expressible;
}

/** OpenAI's form of the request. A schema that cannot be enforced still guides the model. */
export function openaiFormat(schema: JsonObject): { name: string; schema: JsonObject; strict: boolean } {
  const strict = strictSchema(schema, OPENAI_STRICT);
  return { name: "output", schema: strict ?? schema, strict: strict !== undefined };
}

/** Providers want an object at a schema's root. Any other value travels as this property of one. */
export const WRAPPER_KEY = "wrapped_value";

function wrap(schema: JsonObject): JsonObject {
  let selfReferring = false;
  const {
    $defs,
    definitions,
    $id: _,
    ...inner
  } = mapSchema(schema, (node) => {
    if (typeof node.$ref !== "string" || !/^#($|\/(?!\$defs\/|definitions\/))/.test(node.$ref)) return node;
    selfReferring = true;
    return { ...node, $ref: `#/$defs/${WRAPPER_KEY}${node.$ref.slice(1)}` };
  });
  const defs = selfReferring ? { ...($defs as JsonObject), [WRAPPER_KEY]: inner } : $defs;
  return {
    type: "object",
    properties: { [WRAPPER_KEY]: selfReferring ? { $ref: `#/$defs/${WRAPPER_KEY}` } : inner },
    required: [WRAPPER_KEY],
    additionalProperties: false,
    ...(defs && { $defs: defs }),
    ...(definitions && { definitions }),
  };
}

const BY_NAME = new Set(["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"]);
const ONE_OR_MANY = new Set(
  "items prefixItems additionalItems contains additionalProperties propertyNames anyOf oneOf allOf not if then else".split(
    " ",
  ),
);

export const isSchema = (value: unknown): value is JsonObject => isRecord(value);

/** Rewrites a JSON Schema from its leaves up. `change` is given a copy of each node, which it may alter. */
function mapSchema(schema: JsonObject, change: (node: JsonObject) => JsonObject): JsonObject {
  const rewrite = (node: JsonObject): JsonObject => change(mapChildren(node, rewrite));
  return rewrite(schema);
}

/** A copy of a node, with its own subschemas rewritten. Data, such as an `enum` or a `default`, is not taken for one. */
function mapChildren(schema: JsonObject, rewrite: (child: JsonObject) => JsonObject): JsonObject {
  const visit = (value: Json): Json =>
    Array.isArray(value) ? value.map(visit) : isSchema(value) ? rewrite(value) : value;
  const node = { ...schema };
  for (const keyword in schema) {
    const value = schema[keyword] as Json;
    if (ONE_OR_MANY.has(keyword)) node[keyword] = visit(value);
    else if (BY_NAME.has(keyword) && isSchema(value))
      node[keyword] = Object.fromEntries(Object.entries(value).map(([name, child]) => [name, visit(child)]));
  }
  return node;
}

/** What a `$ref` within `root` points at. */
export function resolve(root: JsonObject, ref: Json | undefined): JsonObject | undefined {
  if (typeof ref !== "string" || !/^#(\/|$)/.test(ref)) return undefined;
  let node: unknown = root;
  for (const step of ref.split("/").slice(1)) {
    const key = step.replaceAll("~1", "/").replaceAll("~0", "~");
    node = typeof node === "object" && node && Object.hasOwn(node, key) ? (node as JsonObject)[key] : undefined;
    if (node === undefined) break;
  }
  return isSchema(node) ? node : undefined;
}

/** Adds a sentence to a schema's description: the place for a rule that the provider has no keyword for. */
function withNote(node: JsonObject, note: string): JsonObject {
  return { ...node, description: typeof node.description === "string" ? `${node.description}\n${note}` : note };
}
