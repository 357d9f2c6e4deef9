import { describe, publishable, statusError } from "../dialects/errors.ts";
import { asFields, statedCost } from "../dialects/wire.ts";
import type { Json } from "../schema/json.ts";
import { toBase64 } from "../util/encoding.ts";
import { parseInSteps, stringifyInSteps } from "../util/large-json.ts";
import { slicesOf } from "../util/large-text.ts";
import { inSlices, mapEach, type Steps } from "../util/pace.ts";
import { failedWithKey } from "./api-key.ts";
import { type EmbeddingRequest, type Embeddings, ModelError } from "./model.ts";
import { withTimeoutSuspended } from "./retry.ts";
import { type Endpoint, readRest, secretsOf } from "./stream.ts";
import type { HttpResponse } from "./transport/response.ts";

// One call to OpenAI's embeddings route. It is not tried again: the caller is told, and its own client decides.

/** An answer may have this much for each input, beyond `modelFrameBytes`: 4,096 numbers, each on a line of its own. */
const MAX_VECTOR_BYTES = 128 * 1024;

export async function embedAt(
  endpoint: Endpoint,
  own: Record<string, unknown>,
  request: EmbeddingRequest,
): Promise<Embeddings> {
  const { input, fields, signal } = request;
  const key = await endpoint.keyFor?.(request);
  const secrets = secretsOf(endpoint, key);
  const release = endpoint.limiter && (await withTimeoutSuspended(request, endpoint.limiter.acquire(signal)));
  let response: HttpResponse | undefined;
  try {
    const sent: Record<string, unknown> = { ...fields, ...own, input };
    const body = await inSlices(stringifyInSteps(sent), signal);
    response = await endpoint.post(body, signal, { accept: "application/json", ...key?.headers });
    if (response.status < 200 || response.status > 299) {
      const refused = statusError(response, await readRest(response));
      throw failedWithKey(publishable(refused, secrets), key, response.status);
    }
    const text = await readAll(response, request);
    return await inSlices(readEmbeddings(text, sent.encoding_format === "base64"), signal);
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof ModelError) throw error;
    // A parser's message quotes the body.
    if (error instanceof SyntaxError) throw notEmbeddings();
    const summary = response ? "the connection to the provider broke" : "the provider could not be reached";
    throw publishable(new ModelError(summary, describe(error)), secrets);
  } finally {
    response?.close();
    release?.();
  }
}

const notEmbeddings = () => new ModelError("the provider's answer is not a list of vectors");

async function readAll(response: HttpResponse, { input, maxFrameBytes, monitor }: EmbeddingRequest): Promise<string> {
  let room = maxFrameBytes + MAX_VECTOR_BYTES * [input].flat().length;
  const decoder = new TextDecoder();
  let text = "";
  for (let bytes = await response.read(); bytes; bytes = await response.read()) {
    room -= bytes.length;
    if (room < 0) throw new ModelError("the provider's answer is larger than modelFrameBytes allows");
    text += decoder.decode(bytes, { stream: true });
    monitor?.alive();
  }
  return text;
}

const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

/** Takes only numbers from the answer, since none of it passes the text filters. */
function* readEmbeddings(text: string, inBase64: boolean): Steps<Embeddings> {
  const { data, usage } = asFields(yield* parseInSteps(text));
  if (!Array.isArray(data)) throw notEmbeddings();
  const vectors = yield* mapEach(data as Json[], function* (entry, at) {
    const { index = at, embedding } = asFields(entry);
    if (!isCount(index)) throw notEmbeddings();
    yield;
    return { index, embedding: yield* readVector(embedding, inBase64) };
  });
  const { prompt_tokens, total_tokens } = asFields(usage);
  return { vectors, inputTokens: [prompt_tokens, total_tokens].find(isCount) ?? 0, cost: statedCost(asFields(usage)) };
}

function* readVector(vector: unknown, inBase64: boolean): Steps<number[] | string> {
  if (Array.isArray(vector) && vector.length <= MAX_VECTOR_BYTES && vector.every(Number.isFinite)) {
    // Some servers ignore `encoding_format`, and OpenAI's client would decode their numbers as base64.
    return inBase64 ? toBase64(new Uint8Array(Float32Array.from(vector).buffer)) : vector;
  }
  if (typeof vector !== "string" || !inBase64) throw notEmbeddings();
  const digits = vector.replace(/(?<!=)={1,2}$/, "");
  for (const slice of slicesOf(digits)) {
    if (/[^A-Za-z\d+/]/.test(slice)) throw notEmbeddings();
    yield;
  }
  // Each number has four bytes.
  if (Math.floor((digits.length * 3) / 4) % 4 !== 0) throw notEmbeddings();
  return vector;
}
