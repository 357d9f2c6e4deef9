import type { Limits } from "../runtime/config/config.ts";
import { Refusal } from "../schema/errors.ts";
import { type Json, nestsDeeper } from "../schema/json.ts";
import { decodeInSteps, decoderFor } from "../util/encoding.ts";
import { parseInSteps } from "../util/large-json.ts";
import { atOnce, inSlices, nextTurn, type Steps } from "../util/pace.ts";

/** JSON of up to this many bytes is parsed in one piece, which at worst takes some 20 ms. */
const ONE_PIECE_BYTES = 256 * 1024;

/** What fits in the default `bodyBytes`. The room beyond that is for files, and as tiny values it would take gigabytes. */
const MAX_VALUES = 2 ** 21;

/** Reads a body of at most `maxBytes` as JSON, whatever its content type says. */
export async function readJsonBody(
  request: Request,
  maxBytes: number,
  { bodyBytes, jsonDepth }: Limits,
): Promise<{ json: Json; bytes: number }> {
  const bytes = await readBytes(request, maxBytes);
  const isSmall = bytes.length <= ONE_PIECE_BYTES;
  const text = isSmall ? atOnce(decode(bytes)) : await inSlices(decode(bytes));
  let json: Json;
  try {
    if (isSmall) {
      json = JSON.parse(text);
      if (nestsDeeper(json, jsonDepth)) throw tooDeep(jsonDepth);
    } else json = await parseLarge(text, Math.max(MAX_VALUES, bodyBytes / 2), jsonDepth);
  } catch (error) {
    if (error instanceof Refusal) throw error;
    if (text.trim() === "") throw invalid("the body is empty; send a JSON object");
    throw invalid(`the body is not valid JSON (${(error as Error).message.slice(0, 120)})`);
  }
  return { json, bytes: bytes.length };
}

export function requireWithin(bytes: number, limit: number): void {
  if (bytes > limit) throw new Refusal("too_large", `the body is larger than ${limit} bytes`);
}

async function parseLarge(text: string, maxValues: number, maxDepth: number): Promise<Json> {
  let total = 0;
  function measure(values: number, depth: number): void {
    total += values;
    if (depth > maxDepth) throw tooDeep(maxDepth);
    if (total > maxValues) throw invalid(`the body has more than ${maxValues} JSON values`);
  }
  await nextTurn();
  return inSlices(parseInSteps(text, { measure }));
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

function* decode(bytes: Uint8Array): Steps<string> {
  try {
    return yield* decodeInSteps(bytes, decoderFor(bytes));
  } catch {
    throw invalid("the body is not valid UTF-8");
  }
}

const invalid = (message: string): Refusal => new Refusal("invalid_request", message);

const tooDeep = (maxDepth: number): Refusal => invalid(`the body nests deeper than ${maxDepth} levels`);
