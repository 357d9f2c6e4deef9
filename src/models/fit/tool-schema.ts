import type { Json, JsonObject } from "../../schema/json.ts";
import { isSchema, mapSchema, resolve, withNote } from "./subschemas.ts";
import { wrap } from "./wrapper.ts";

export interface FitSchema {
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
const MOST_BRANCHES = 500;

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
  const shape = shapeOf(root, root, { left: MOST_BRANCHES });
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
