import * as z from "zod";
import type { Json } from "../../schema/json.ts";

const count = z.number().nonnegative().refine(Number.isInteger, "Must be an integer");
const names = z.array(z.string());
const TypeName = z.enum(["null", "boolean", "object", "array", "number", "integer", "string"]);
export type TypeName = z.infer<typeof TypeName>;

/** The keywords whose values are data. Unknown keywords are annotations, as the standard has it. */
export const DATA_KEYWORDS = {
  type: z.preprocess((type) => [type].flat(), z.array(TypeName).min(1).max(TypeName.options.length)),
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
  dependentRequired: z.record(z.string(), names),
  $id: z.string().max(2048),
  $anchor: z.string(),
  $dynamicAnchor: z.string(),
  $ref: z.string(),
  $dynamicRef: z.string(),
  $recursiveRef: z.string(),
};

export const SCHEMA_KEYWORDS = [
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
export const LIST_KEYWORDS = ["allOf", "anyOf", "oneOf", "prefixItems"] as const;
export const MAP_KEYWORDS = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"] as const;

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
};
