import { isRecord, type Json, type JsonObject } from "../../schema/json.ts";

const BY_NAME = new Set(["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"]);
const ONE_OR_MANY = new Set(
  "items prefixItems additionalItems contains additionalProperties propertyNames anyOf oneOf allOf not if then else".split(
    " ",
  ),
);

export const isSchema = (value: unknown): value is JsonObject => isRecord(value);

/** Rewrites a JSON Schema from its leaves up. Data, such as an `enum` or a `default`, is not taken for a schema. */
export function mapSchema(schema: JsonObject, change: (node: JsonObject) => JsonObject): JsonObject {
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
export function withNote(node: JsonObject, note: string): JsonObject {
  return { ...node, description: typeof node.description === "string" ? `${node.description}\n${note}` : note };
}
