import type { Context } from "hono";
import type * as z from "zod";
import type { Limits } from "../runtime/config/config.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { Refusal } from "../schema/errors.ts";
import { nestsDeeper } from "../schema/json.ts";
import type { Awaitable } from "../util/async.ts";
import { decodeText } from "../util/encoding.ts";
import { validate, validateBody } from "../util/validate.ts";

/** Reads a body as JSON, whatever its content type says, and checks it against `schema`. */
export async function readBody<T>(request: Request, schema: z.ZodType<T>, limits: Limits): Promise<T> {
  return parseBody(await readBytes(request, limits.bodyBytes), schema, limits);
}

/** Reads a body that starts a run. It may be as large as `fileBodyBytes` if its agent accepts files. */
export async function readRunBody<T>(
  request: Request,
  schema: z.ZodType<T>,
  { agents, limits }: Pick<Runtime, "agents" | "limits">,
  agentOf: (body: T) => string | undefined,
): Promise<T> {
  const acceptingFiles = agents.filter(({ accepts }) => accepts.includes("files"));
  const bytes = await readBytes(request, acceptingFiles.length > 0 ? limits.fileBodyBytes : limits.bodyBytes);
  const body = await parseBody(bytes, schema, limits);
  const name = agentOf(body);
  const agent = agents.find((one) => one.name === name);
  if (agent && !acceptingFiles.includes(agent)) requireWithin(bytes.length, limits.bodyBytes);
  return body;
}

export function readQuery<T>(c: Context, schema: z.ZodType<T>): T {
  return validate(schema, c.req.query());
}

function parseBody<T>(bytes: Uint8Array, schema: z.ZodType<T>, { jsonDepth }: Limits): Awaitable<T> {
  const json = parseJson(decode(bytes));
  if (nestsDeeper(json, jsonDepth)) throw invalid(`the body nests deeper than ${jsonDepth} levels`);
  return validateBody(schema, json);
}

function requireWithin(bytes: number, limit: number): void {
  if (bytes > limit) throw new Refusal("too_large", `the body is larger than ${limit} bytes`);
}

async function readBytes(request: Request, limit: number): Promise<Uint8Array> {
  const length = request.headers.get("content-length");
  const within = (bytes: number) => requireWithin(bytes, limit);
  within(Number(length));
  try {
    // With a Content-Length the platform has already bounded the body, and reading it in one call is much cheaper.
    if (length !== null && !request.headers.has("transfer-encoding")) {
      const bytes = new Uint8Array(await request.arrayBuffer());
      within(bytes.length);
      return bytes;
    }
    const chunks: Uint8Array<ArrayBuffer>[] = [];
    let size = 0;
    for await (const chunk of request.body?.values({ preventCancel: true }) ?? []) {
      size += chunk.length;
      within(size);
      chunks.push(chunk);
    }
    return new Uint8Array(await new Blob(chunks).arrayBuffer());
  } catch (error) {
    throw error instanceof Refusal ? error : invalid("the body could not be read to its end");
  }
}

function decode(bytes: Uint8Array): string {
  try {
    return decodeText(bytes);
  } catch {
    throw invalid("the body is not valid UTF-8");
  }
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    if (text.trim() === "") throw invalid("the body is empty; send a JSON object");
    throw invalid(`the body is not valid JSON (${(error as Error).message.slice(0, 120)})`);
  }
}

function invalid(message: string): Refusal {
  return new Refusal("invalid_request", message);
}
