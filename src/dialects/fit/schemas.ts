import { isRecord, type Json, type JsonObject } from "../../schema/json.ts";

// Rewrites a tool's or an answer's JSON Schema into the form that providers accept.

interface FitSchema {
  schema: JsonObject;
  wrapped: boolean;
}

/** What one object may hold, and must. */
interface Shape {
  properties: Map<string, Json[]>;
  required: string[];
}

/** Anthropic or OpenAI refuses each of these at the root. */
const NOT_AT_ROOT = ["$ref", "anyOf", "oneOf", "allOf", "not", "enum", "const"];
/** References can make a small schema unfold into a vast one. Past this many nodes, it is wrapped instead. */
const MAX_BRANCHES = 500;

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

/** Rewrites what older drafts said differently, and what OpenAI will not have left out. */
function modernise({ $schema: _, ...node }: JsonObject): JsonObject {
  if (Array.isArray(node.items)) {
    node.prefixItems = node.items;
    node.items = node.additionalItems ?? {};
    delete node.additionalItems;
  }
  if ([node.type].flat().includes("array") && !isSchema(node.items)) {
    if (node.items === false) node.maxItems ??= Array.isArray(node.prefixItems) ? node.prefixItems.length : 0;
    node.items = {};
  }
  if (node.required !== undefined && !Array.isArray(node.required)) delete node.required;
  for (const [flag, bound] of [
    ["exclusiveMinimum", "minimum"],
    ["exclusiveMaximum", "maximum"],
  ] as const) {
    if (node[flag] === true && node[bound] !== undefined) node[flag] = node[bound];
    else if (typeof node[flag] === "boolean") delete node[flag];
  }
  return node;
}

function fitRoot(root: JsonObject): FitSchema {
  const shape = shapeOf(root, root, { left: MAX_BRANCHES });
  // Flattening would leave a reference into one of the branches pointing at nothing.
  if (!shape || /"\$ref":"#\/(any|one|all)Of\//.test(JSON.stringify(root)))
    return { schema: wrap(root), wrapped: true };

  const rest = Object.fromEntries(Object.entries(root).filter(([keyword]) => !NOT_AT_ROOT.includes(keyword)));
  const properties = [...shape.properties].map(([name, options]) => [
    name,
    options.length > 1 ? { anyOf: options } : options[0],
  ]);
  const schema = {
    ...rest,
    type: "object",
    properties: Object.fromEntries(properties),
    ...(shape.required.length > 0 && { required: shape.required }),
  };
  const union = root.anyOf ?? root.oneOf;
  return { schema: union ? withNote(schema, `Must fit one of: ${JSON.stringify(union)}`) : schema, wrapped: false };
}

/** Undefined if the schema allows no object. */
function shapeOf(node: Json | undefined, root: JsonObject, budget: { left: number }): Shape | undefined {
  if (node === true) return { properties: new Map(), required: [] };
  if (!isSchema(node) || budget.left-- <= 0) return undefined;
  const values = node.const === undefined ? node.enum : [node.const];
  if (Array.isArray(values) || ![node.type ?? "object"].flat().includes("object")) return undefined;

  const own = Object.entries(isSchema(node.properties) ? node.properties : {});
  const parts: (Shape | undefined)[] = [
    { properties: new Map(own.map(([name, schema]) => [name, [schema]])), required: (node.required ?? []) as string[] },
  ];
  const shapesOf = (list: Json[]) => list.map((branch) => shapeOf(branch, root, budget));
  if (node.$ref) parts.push(shapeOf(resolve(root, node.$ref) ?? true, root, budget));
  if (Array.isArray(node.allOf)) parts.push(...shapesOf(node.allOf));
  for (const union of [node.anyOf, node.oneOf]) {
    if (!Array.isArray(union)) continue;
    const branches = shapesOf(union).filter((shape) => shape !== undefined);
    const common = branches[0]?.required.filter((name) => branches.every(({ required }) => required.includes(name)));
    parts.push(common && merge(branches, common));
  }
  if (budget.left < 0 || !parts.every((part) => part !== undefined)) return undefined;
  return merge(
    parts,
    parts.flatMap(({ required }) => required),
  );
}

function merge(shapes: Shape[], required: string[]): Shape {
  const byText = new Map<string, Map<string, Json>>();
  for (const [name, options] of shapes.flatMap(({ properties }) => [...properties])) {
    const known = byText.get(name) ?? new Map<string, Json>();
    for (const option of options) known.set(JSON.stringify(option), option);
    byText.set(name, known);
  }
  return {
    properties: new Map([...byText].map(([name, options]) => [name, [...options.values()]])),
    required: [...new Set(required)],
  };
}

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
  let expressible = true;
  const strict = mapSchema(schema, ({ oneOf, $id: _id, $schema: _schema, ...node }) => {
    if (oneOf) node.anyOf ??= oneOf;
    const types = [node.type].flat();
    if (INEXPRESSIBLE.some((keyword) => keyword in node)) expressible = false;
    if (!node.type && !node.anyOf && !node.$ref && !node.enum && node.const === undefined) expressible = false;
    if (types.includes("array") && !isSchema(node.items)) expressible = false;
    if (types.includes("object")) {
      const names = Object.keys(isSchema(node.properties) ? node.properties : {});
      const required = new Set(Array.isArray(node.required) ? node.required : []);
      const listed = names.filter((name) => required.has(name)).length;
      const open = node.additionalProperties ?? !node.properties;
      if (open || listed < required.size || (listed < names.length && !rules.optionalProperties)) expressible = false;
      Object.assign(node, { properties: node.properties ?? {}, required: [...required], additionalProperties: false });
    }
    // Nothing but definitions may stand beside a reference.
    if (node.$ref && !node.$defs && !node.definitions) return { $ref: node.$ref };

    const known = ([keyword, value]: [string, unknown]): boolean =>
      keyword === "format"
        ? rules.formats.includes(value as string)
        : STRUCTURE.has(keyword) || rules.constraints.includes(keyword);
    const kept = Object.fromEntries(Object.entries(node).filter(known));
    const unknown = Object.entries(node).filter((entry) => !known(entry));
    return unknown.length > 0 ? withNote(kept, JSON.stringify(Object.fromEntries(unknown))) : kept;
  });
  return expressible ? strict : undefined;
}

/** OpenAI's form of the request. A schema that cannot be enforced still guides the model. */
export function openaiFormat(schema: JsonObject): { name: string; schema: JsonObject; strict: boolean } {
  const strict = strictSchema(schema, OPENAI_STRICT);
  return { name: "output", schema: strict ?? schema, strict: strict !== undefined };
}

/** Providers want an object at a schema's root. Any other value travels as this property of one. */
export const WRAPPER_KEY = "wrapped_value";

export function wrap(schema: JsonObject): JsonObject {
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

/** Rewrites a JSON Schema from its leaves up. Data, such as an `enum` or a `default`, is not taken for a schema. */
function mapSchema(schema: JsonObject, change: (node: JsonObject) => JsonObject): JsonObject {
  const visit = (value: Json): Json =>
    Array.isArray(value) ? value.map(visit) : isSchema(value) ? mapSchema(value, change) : value;
  const node = { ...schema };
  for (const [keyword, value] of Object.entries(schema)) {
    if (ONE_OR_MANY.has(keyword)) node[keyword] = visit(value);
    else if (BY_NAME.has(keyword) && isSchema(value))
      node[keyword] = Object.fromEntries(Object.entries(value).map(([name, child]) => [name, visit(child)]));
  }
  return change(node);
}

/** What a `$ref` within `root` points at. */
export function resolve(root: JsonObject, ref: Json | undefined): JsonObject | undefined {
  if (typeof ref !== "string" || !/^#(\/|$)/.test(ref)) return undefined;
  let node: unknown = root;
  for (const step of ref.split("/").slice(1)) {
    const key = step.replaceAll("~1", "/").replaceAll("~0", "~");
    node = typeof node === "object" && node && Object.hasOwn(node, key) ? (node as JsonObject)[key] : undefined;
  }
  return isSchema(node) ? node : undefined;
}

/** Adds a sentence to a schema's description: the place for a rule that the provider has no keyword for. */
function withNote(node: JsonObject, note: string): JsonObject {
  return { ...node, description: typeof node.description === "string" ? `${node.description}\n${note}` : note };
}
