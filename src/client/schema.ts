import type { Json, JsonObject } from "../schema/json.ts";
import type { Run } from "../schema/runs.ts";
import type { Awaitable } from "../util/async.ts";
import { HooklineError } from "./error.ts";

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

/** What the client uses of a Standard Schema, such as zod's. The schema does the work, so nothing is imported. */
export interface Schema<T> {
  readonly "~standard": {
    validate(value: unknown): Awaitable<{ readonly value: T; issues?: undefined } | { issues: readonly Issue[] }>;
    readonly types?: { readonly output: T } | undefined;
    readonly jsonSchema?: { input(options: { target: "draft-2020-12" }): Record<string, unknown> };
  };
}

export type TypedRun<T> = Omit<Run, "object"> & { object?: T };

export function isSchema<T>(given: Schema<T> | JsonObject | undefined): given is Schema<T> {
  return typeof (given as Schema<T> | undefined)?.["~standard"]?.validate === "function";
}

export function toJsonSchema(given: Schema<unknown> | JsonObject): JsonObject {
  // A JSON Schema that zod made carries the schema that it came from, unlisted, and may have been changed since.
  if (!isSchema(given) || "$schema" in given) return given as JsonObject;
  const { jsonSchema } = given["~standard"];
  if (!jsonSchema)
    throw new TypeError("output.schema must be a JSON Schema, or a schema that can give one, as zod's can");
  return jsonSchema.input({ target: "draft-2020-12" }) as JsonObject;
}

/** The server checked the answer before its hooks, which may since have put `[REDACTED]` where a number was. */
export async function parseObject<T>(
  schema: Schema<T>,
  object: Json | undefined,
  facts: { runId?: string; run?: Run },
): Promise<T> {
  const result = await schema["~standard"].validate(object);
  if (!result.issues) return result.value;
  const issues = result.issues.map(({ message, path = [] }) =>
    [["object", ...path.map((part) => String(typeof part === "object" ? part.key : part))].join("."), message].join(
      ": ",
    ),
  );
  const message = `the answer does not fit the schema: ${issues.join("; ")}`;
  throw new HooklineError({ code: "invalid_output", message, ...facts });
}

export async function typedRun<T>(run: Run, schema: Schema<T> | undefined): Promise<TypedRun<T>> {
  if (!schema || run.status !== "completed") return run as TypedRun<T>;
  return { ...run, object: await parseObject(schema, run.object, { runId: run.id, run }) };
}
