import type { JsonObject } from "../../schema/json.ts";
import { isSchema, mapSchema, withNote } from "./subschemas.ts";
import type { FitSchema } from "./tool-schema.ts";
import { wrap } from "./wrapper.ts";

/** The part of JSON Schema that a provider can enforce as it samples. */
export interface StrictRules {
  /** The constraints that it knows. */
  constraints: readonly string[];
  formats: readonly string[];
  optionalProperties: boolean;
}

const FORMATS = ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

export const OPENAI_STRICT: StrictRules = {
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
