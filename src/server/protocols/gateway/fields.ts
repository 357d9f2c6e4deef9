import * as z from "zod";
import { type Refusal, wrongField } from "../../../schema/errors.ts";
import { type Json, JsonObject, sameJson } from "../../../schema/json.ts";
import type { ModelSettings } from "../../../schema/messages.ts";
import { SUGGEST } from "../../../util/mistakes.ts";
import { invalidFields } from "../../body.ts";
import type { Asked, Intake } from "../intake.ts";

// What becomes of each field of a request. The table in docs/gateway.md says the same in words.

/** What a field asks of the run. */
type Demand = Pick<Asked, "settings" | "output" | "tools" | "toolChoice">;

interface Rule {
  /** Values that ask for nothing, such as `n: 1`. */
  idle?: readonly Json[];
}

export type Field = Rule &
  (
    | { fate: "honoured"; word: "settings" | "output" | "tools"; schema: z.ZodType<Demand> }
    /** It does not change the answer, so it is only named. */
    | { fate: "ignored" }
    | { fate: "refused"; why: string }
    /** An object, whose keys are fields of their own. */
    | { fate: "nested"; fields: Fields }
  );

export type Fields = Readonly<Record<string, Field>>;

export function honoured<T>(
  word: "settings" | "output" | "tools",
  schema: z.ZodType<T>,
  demand: (value: T) => Demand,
  ...idle: Json[]
): Field {
  return { fate: "honoured", word, schema: schema.transform(demand), idle };
}

export function setting<Key extends keyof ModelSettings>(key: Key, schema: z.ZodType<ModelSettings[Key]>): Field {
  return honoured("settings", schema, (value) => ({ settings: { [key]: value } }));
}

export const ignored = (...idle: Json[]): Field => ({ fate: "ignored", idle });

export const refused = (why: string, ...idle: Json[]): Field => ({ fate: "refused", why, idle });

export const nested = (fields: Fields): Field => ({ fate: "nested", fields });

export const unsupported = (path: string, why: string): Refusal => wrongField(path, why, "unsupported");

/** Checks one part of a request, which stands at `path`. */
export function readAt<T>(path: string, schema: z.ZodType<T>, value: unknown): T {
  const parsed = schema.safeParse(value, SUGGEST);
  if (parsed.success) return parsed.data;
  throw invalidFields(parsed.error.issues.map((issue) => ({ ...issue, path: [path, ...issue.path] })));
}

/** Settles every field of `body` but those in `own`, which the reader takes itself. A null counts as not sent. */
export function readFields(intake: Intake, body: object, fields: Fields, own: object = {}, base = ""): Demand {
  let demand: Demand = {};
  for (const [key, value] of Object.entries(body)) {
    if (value === null || Object.hasOwn(own, key)) continue;
    const field = Object.hasOwn(fields, key) ? fields[key] : undefined;
    const more = readField(intake, base + key.slice(0, 64), field, value);
    if (more)
      demand = { ...demand, ...more, ...(more.settings && { settings: { ...demand.settings, ...more.settings } }) };
  }
  return demand;
}

function readField(intake: Intake, name: string, field: Field | undefined, value: Json): Demand | undefined {
  if (field?.idle?.some((idle) => sameJson(idle, value))) return undefined;
  switch (field?.fate) {
    case "honoured": {
      const demand = intake.takes(field.word, name) ? readAt(name, field.schema, value) : undefined;
      for (const key of Object.keys(demand?.settings ?? {})) intake.settingNames.set(key, name);
      return demand;
    }
    case "nested":
      return readFields(intake, readAt(name, JsonObject, value), field.fields, {}, `${name}.`);
    case "ignored":
      intake.ignore(name);
      return undefined;
    case "refused":
      // On a lenient route, an agent that takes no settings ignores even those that cannot be had.
      if (!intake.isLenient || intake.accepts("settings")) throw unsupported(name, field.why);
      intake.ignore(name);
      return undefined;
    default:
      if (!intake.isLenient) throw unsupported(name, "This field is not known");
      intake.logOnce("info", "a request had a field that is not known, which was ignored");
      return undefined;
  }
}

/** For the OpenAPI document: the fields that are honoured, each with what the agent must accept. */
export function shapeOf(fields: Fields): z.ZodRawShape {
  const entries = Object.entries(fields).flatMap(([name, field]): [string, z.ZodType][] => {
    if (field.fate === "nested") return [[name, z.looseObject(shapeOf(field.fields)).nullish()]];
    if (field.fate !== "honoured") return [];
    return [[name, field.schema.nullish().describe(`If the agent accepts \`${field.word}\`.`)]];
  });
  return Object.fromEntries(entries);
}

export const MOST_TOOLS = 512;

export const Effort = z.string().max(32);
export const Tokens = z.int().positive();

/** Anything with a `type`, by which its reader then knows how to check it. */
export const Typed = z.looseObject({ type: z.string() });
export type Typed = z.infer<typeof Typed>;

export const Content = z.union([z.string(), z.array(Typed)], "Must be a string, or an array of parts");
export type Content = z.infer<typeof Content>;

export const TextPart = z.object({ text: z.string("A text part must have text") });

export const NO_FILES_HERE = "Only a user's message or a tool's result may have files";

export const unknownType = (path: string, what: string, type: string): Refusal =>
  unsupported(path, `${what} of type ${JSON.stringify(type.slice(0, 64))} is not supported`);
