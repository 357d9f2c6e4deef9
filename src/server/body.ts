import type { Limits } from "../runtime/config/config.ts";
import { Refusal } from "../schema/errors.ts";
import { type Json, nestsDeeper } from "../schema/json.ts";
import { decodeInSteps, decoderFor, decodeText } from "../util/encoding.ts";
import { parseInSteps } from "../util/large-json.ts";
import { inSlices, nextTurn } from "../util/pace.ts";

/** JSON of up to this many bytes is parsed in one piece, which at worst takes some 20 ms. */
const ONE_PIECE_BYTES = 256 * 1024;

/**
 * As many values as fit in the default `bodyBytes`. A larger body is allowed for its files, and would take gigabytes of
 * memory if it were all tiny values.
 */
const MAX_VALUES = 2 ** 21;

/** More keys than fit in the default `bodyBytes`. The engine lists them in one piece, which takes some 50 ms for so many. */
const MAX_KEYS = 600_000;

/** Reads a body of at most `maxBytes` as JSON, whatever its content type says. */
export async function readJsonBody(
  request: Request,
  maxBytes: number,
  limits: Limits,
): Promise<{ json: Json; bytes: number }> {
  const bytes = await readBytes(request, maxBytes);
  const isLarge = bytes.length > ONE_PIECE_BYTES;
  let text: string | undefined;
  try {
    text = isLarge ? await inSlices(decodeInSteps(bytes, decoderFor(bytes))) : decodeText(bytes);
    return { json: isLarge ? await parseLarge(text, limits) : parseSmall(text, limits), bytes: bytes.length };
  } catch (error) {
    if (error instanceof Refusal) throw error;
    if (text === undefined) throw invalid("the body is not valid UTF-8");
    if (text.trim() === "") throw invalid("the body is empty; send a JSON object");
    throw invalid(`the body is not valid JSON (${(error as Error).message.slice(0, 120)})`);
  }
}

export function requireWithin(bytes: number, limit: number): void {
  if (bytes > limit) throw new Refusal("too_large", `the body is larger than ${limit} bytes`);
}

/** The most keys that one object of a request may have. Whatever fits in `bodyBytes` is within it. */
export const maxKeys = ({ bodyBytes }: Limits): number => Math.max(MAX_KEYS, Math.floor(bodyBytes / 7));

function parseSmall(text: string, { jsonDepth }: Limits): Json {
  const json = JSON.parse(text);
  if (nestsDeeper(json, jsonDepth)) throw tooDeep(jsonDepth);
  return json;
}

async function parseLarge(text: string, limits: Limits): Promise<Json> {
  const maxValues = Math.max(MAX_VALUES, limits.bodyBytes / 2);
  let total = 0;
  function measure(values: number, depth: number, width: number): void {
    total += values;
    if (depth > limits.jsonDepth) throw tooDeep(limits.jsonDepth);
    if (total > maxValues) throw invalid(`the body has more than ${maxValues} JSON values`);
    if (width > maxKeys(limits)) throw invalid(`an object in the body has more than ${maxKeys(limits)} keys`);
  }
  await nextTurn();
  return inSlices(parseInSteps(text, { measure }));
}

async function readBytes(request: Request, limit: number): Promise<Uint8Array> {
  const length = request.headers.get("content-length");
  const within = (bytes: number) => requireWithin(bytes, limit);
  within(Number(length));
  try {
    if (request.bodyUsed) throw new Refusal("internal_error", "the body was read before hookline, as by a middleware");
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

const invalid = (message: string): Refusal => new Refusal("invalid_request", message);

const tooDeep = (maxDepth: number): Refusal => invalid(`the body nests deeper than ${maxDepth} levels`);
