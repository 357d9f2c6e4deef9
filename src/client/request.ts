import type { MessageFile } from "../schema/files.ts";
import type { Json, JsonObject } from "../schema/json.ts";
import type { InputMessage, RunRequest } from "../schema/requests.ts";
import { toBase64 } from "../util/encoding.ts";
import { type Schema, toJsonSchema } from "./schema.ts";

export type ClientMessage = Omit<InputMessage, "files"> & { files?: (MessageFile | Blob)[] };

/** A run request in which a file may be a `File` or `Blob`, and the answer's schema may be zod's. */
export type ClientRequest<T = Json> = Omit<RunRequest, "input" | "output"> & {
  input: string | ClientMessage[];
  output?: { schema: Schema<T> | JsonObject };
};

export async function toRunRequest({ input, output, ...rest }: ClientRequest<unknown>): Promise<RunRequest> {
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
