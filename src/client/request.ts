import type { MessageFile } from "../schema/files.ts";
import type { Json, JsonObject } from "../schema/json.ts";
import type { InputMessage, RunRequest } from "../schema/requests.ts";
import type { Run } from "../schema/runs.ts";
import type { Awaitable } from "../util/async.ts";
import { toBase64 } from "../util/encoding.ts";
import { HooklineError } from "./http.ts";

export type ClientMessage = Omit<InputMessage, "files"> & { files?: (MessageFile | Blob)[] };

/** A run request in which a file may be a `File` or `Blob`, and the answer's schema may be zod's. */
export type ClientRequest<T = Json> = Omit<RunRequest, "input" | "output"> & {
  input: string | ClientMessage[];
  output?: { schema: Schema<T> | JsonObject };
};

export async function toRunRequest({ input, output, ...rest }: ClientRequest<unknown>): Promise<RunRequest> {
  // As JSON, a zod schema is its internals, which the server would take for a schema that allows anything.
  const wrong = rest.tools?.find(({ parameters }) => isValidator(parameters));
  if (wrong) throw new TypeError(`the parameters of "${wrong.name}" must be a JSON Schema, as z.toJSONSchema() gives`);
  return {
    ...rest,
    input: Array.isArray(input) ? await Promise.all(input.map(toMessage)) : input,
    output: output && { ...output, schema: toJsonSchema(output.schema) },
  };
}

async function toMessage({ files, ...message }: ClientMessage): Promise<InputMessage> {
  return { ...message, files: files && (await Promise.all(files.map(toFile))) };
}

async function toFile(file: MessageFile | Blob): Promise<MessageFile> {
  if (!("arrayBuffer" in file)) return file;
  return {
    // A browser gives no type for an extension that it does not know. The server then sees whether it is text.
    mediaType: file.type || "application/octet-stream",
    name: (file as File).name?.split("/").at(-1),
    data: toBase64(new Uint8Array(await file.arrayBuffer())),
  };
}

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

/** The part of a Standard Schema, such as zod's, that the client uses. The client imports no validator of its own. */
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

/**
 * A JSON Schema that zod made also has a hidden `~standard` property. It is sent as it is, because it may have been
 * edited since it was made.
 */
function isValidator(given: Schema<unknown> | JsonObject | undefined): given is Schema<unknown> {
  return isSchema(given) && !("$schema" in given);
}

function toJsonSchema(given: Schema<unknown> | JsonObject): JsonObject {
  if (!isValidator(given)) return given;
  const { jsonSchema } = given["~standard"];
  if (!jsonSchema)
    throw new TypeError("output.schema must be a JSON Schema, or a schema that can give one, as zod's can");
  return jsonSchema.input({ target: "draft-2020-12" }) as JsonObject;
}

/**
 * Validates the answer again. The server did so before its hooks, which may have put `[REDACTED]` where a number was.
 */
export async function parseObject<T>(
  schema: Schema<T>,
  object: Json | undefined,
  facts: { runId?: string; run?: Run },
): Promise<T> {
  const result = await schema["~standard"].validate(object);
  if (!result.issues) return result.value;
  const issues = result.issues.map(({ message, path = [] }) => {
    const keys = path.map((part) => String(typeof part === "object" ? part.key : part));
    return `${["object", ...keys].join(".")}: ${message}`;
  });
  const message = `the answer does not fit the schema: ${issues.join("; ")}`;
  throw new HooklineError({ code: "invalid_output", message, ...facts });
}

export async function typedRun<T>(run: Run, schema: Schema<T> | undefined): Promise<TypedRun<T>> {
  if (!schema || run.status !== "completed") return run as TypedRun<T>;
  return { ...run, object: await parseObject(schema, run.object, { runId: run.id, run }) };
}
