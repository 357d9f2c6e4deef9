import type { Decoder } from "../dialects/decoder.ts";
import {
  describe,
  describeBody,
  MAX_ERROR_CHARS,
  publishable,
  statusError,
  TOO_LONG,
  TransientError,
  unfinished,
} from "../dialects/errors.ts";
import type { Adapter } from "../dialects/writer.ts";
import { isRecord, type Json } from "../schema/json.ts";
import { isPromise } from "../util/async.ts";
import { parseInSteps } from "../util/large-json.ts";
import { inSlices, nextTurn, StreamPace } from "../util/pace.ts";
import { FrameTooLarge, sseParser } from "../util/sse.ts";
import { keepAlive } from "../util/workerd.ts";
import { type CallKey, failedWithKey, type KeySource } from "./api-key.ts";
import { ModelError, type ModelEvent, type ModelRequest, type NativeRequest, valueCounter } from "./model.ts";
import { QuirkFinder, type RefusedSettings } from "./quirks.ts";
import { type Limiter, waitToRetry, withTimeoutSuspended } from "./retry.ts";
import type { HttpResponse, Post } from "./transport/response.ts";

export interface Endpoint {
  url: URL;
  headers: Readonly<Record<string, string>>;
  post: Post;
  limiter: Limiter | undefined;
  refused: RefusedSettings;
  /** Credentials, which no error message may repeat. */
  secrets: string[];
  /** Only where `apiKey` is a function. */
  keyFor?: KeySource;
}

/** The credentials of one call: the endpoint's, and the key for its caller. */
export function secretsOf({ secrets }: Endpoint, key: CallKey | undefined): string[] {
  return key ? [key.key, ...secrets] : secrets;
}

/**
 * How long to wait for an error's body, or the rest of a finished stream: a second, counted in ticks. A process that is
 * held up loses only one tick, and so does not give up on a body that has already arrived.
 */
const DRAIN_TICKS = 10;
const TICK_MS = 100;
/**
 * The runtime's limits count only output. This limits the bytes that may arrive, beyond one frame, with no output in
 * them.
 */
const MAX_SILENT_BYTES = 64 * 1024 * 1024;
/** A longer read, such as a whole body from a custom `fetch`, is taken as several. */
const MAX_READ_BYTES = 256 * 1024;
const BLANK_LINE = new TextEncoder().encode("\n\n");

/** One model call over HTTP and SSE, retries included. It is the only generator between the socket and the runtime. */
export async function* streamCall(
  endpoint: Endpoint,
  loading: Promise<Adapter>,
  request: ModelRequest,
): AsyncGenerator<ModelEvent[], void> {
  const { signal, maxFrameBytes, monitor } = request;
  const adapter = await loading;
  const key = endpoint.keyFor && (await endpoint.keyFor(request));
  const headers = request.native ? { ...callersHeaders(endpoint, request.native), ...key?.headers } : key?.headers;
  let release = endpoint.limiter && (await withTimeoutSuspended(request, endpoint.limiter.acquire(signal)));
  try {
    const quirks = new QuirkFinder(adapter, endpoint.refused, request);
    const writing = inSlices(quirks.body(), signal);
    let body = isPromise(writing) ? await writing : writing;
    for (let failures = 0; ; ) {
      let batch: ModelEvent[] = [];
      let response: HttpResponse | undefined;
      let yielded = false;
      let framed = false;
      let ended = false;
      let isBodyOver = false;
      let failure: ModelError;
      const decoder = quirks.decoder((event) => batch.push(event));
      /** A frame that is too long to parse in one piece, and those that follow it in its read; or one left open. */
      const deferred: [data: string, event: string][] = [];
      const parse = sseParser((data, event) => {
        framed = true;
        if (isBodyOver || data.length > MAX_READ_BYTES || deferred.length > 0) deferred.push([data, event]);
        else if (!ended && data !== "") ended = decoder.frame(data, event);
      }, maxFrameBytes);

      try {
        signal.throwIfAborted();
        response = await endpoint.post(body, signal, headers);
        if (response.status < 200 || response.status > 299) throw statusError(response, await readRest(response));
        const unframed: Uint8Array[] = [];
        let silentBytes = 0;
        const pace = new StreamPace();
        let unread: Uint8Array | undefined;
        while (!ended) {
          let bytes: Uint8Array | undefined;
          try {
            bytes = unread ?? (await response.read());
          } catch (error) {
            if (!decoder.complete()) throw new TransientError("the connection to the provider broke", describe(error));
          }
          unread = bytes && bytes.length > MAX_READ_BYTES ? bytes.subarray(MAX_READ_BYTES) : undefined;
          if (unread) bytes = bytes?.subarray(0, MAX_READ_BYTES);
          if (pace.isDueAfter(1, bytes?.length)) await nextTurn();
          signal.throwIfAborted();
          if (!bytes) {
            // Some servers end their last frame with no blank line, and the providers' own SDKs take it.
            isBodyOver = true;
            parse(BLANK_LINE);
            if (deferred[0] && (await isWhole(deferred[0][0], signal))) await decodeLong(decoder, deferred, signal);
            break;
          }
          parse(bytes);
          if (deferred.length > 0) ended ||= await decodeLong(decoder, deferred.splice(0), signal);
          silentBytes = batch.length > 0 ? 0 : silentBytes + bytes.length;
          if (!framed && silentBytes <= MAX_ERROR_CHARS) unframed.push(bytes);
          if (silentBytes > maxFrameBytes + MAX_SILENT_BYTES)
            throw new ModelError("the provider sent too much that is not output");
          if (batch.length === 0) monitor?.alive();
          if (ended || batch.length === 0) continue;
          yielded = true;
          yield batch;
          batch = [];
        }
        if (!framed && decoder.whole) decoder.whole(await new Blob(unframed as BlobPart[]).text());
        // Judged by the body, since some servers stream under the wrong content type.
        if (!framed && !decoder.complete() && !response.header("content-type")?.includes("event-stream"))
          throw await notAStream(silentBytes > MAX_ERROR_CHARS ? [TOO_LONG] : unframed);
        if (!decoder.complete()) throw unfinished();
        quirks.confirm();
        const over = decoder.finish();
        // Only a body that was read to its end leaves its connection fit for the next call, and frees the provider.
        const drained = ended && !response.isComplete ? readRest(response) : Promise.resolve(response.close());
        response = undefined;
        if (over) {
          void drained.then(release);
          keepAlive?.(drained);
          release = undefined;
        }
        if (batch.length > 0) yield batch;
        if (over) return;
        if (decoder.usage) monitor?.spent?.(decoder.usage());
        await withTimeoutSuspended<unknown>(request, drained);
        body = await inSlices(quirks.body(), signal);
        continue;
      } catch (error) {
        signal.throwIfAborted();
        failure = asModelError(error, response !== undefined);
      } finally {
        response?.close();
      }

      if (batch.length > 0) yield batch;
      else if (!yielded) {
        const rewritten = await inSlices(quirks.rewrite(body, failure), signal);
        body = rewritten ?? body;
        if (rewritten || (await waitToRetry(failure, ++failures, request))) continue;
      }
      throw failedWithKey(publishable(failure, secretsOf(endpoint, key)), key, response?.status);
    }
  } finally {
    release?.();
  }
}

/** A header that lists beta features has the model's own as well as the caller's. */
function callersHeaders({ headers: own }: Endpoint, { headers }: NativeRequest): Record<string, string> {
  const merged = (name: string, value: string) =>
    name.endsWith("-beta") && own[name] ? `${own[name]},${value}` : value;
  return Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, merged(name, value)]));
}

/** Gives true at the protocol's last frame. */
async function decodeLong(
  decoder: Decoder,
  frames: readonly [string, string][],
  signal: AbortSignal,
): Promise<boolean> {
  for (const [data, event] of frames) {
    // The decoder knows what to make of a frame that is not JSON.
    const parsed = data.length > MAX_READ_BYTES ? await parseData(data, signal) : undefined;
    if (data !== "" && decoder.frame(data, event, parsed)) return true;
  }
  return false;
}

/** Tells a frame that lacks only its blank line from one that was cut short. */
async function isWhole(data: string, signal: AbortSignal): Promise<boolean> {
  return data.startsWith("[DONE]") || isRecord(await parseData(data, signal));
}

/** Parses a frame's data in slices. Gives undefined if it is not JSON. */
async function parseData(data: string, signal: AbortSignal): Promise<Json | undefined> {
  try {
    return await inSlices(parseInSteps(data, { measure: valueCounter("a frame") }), signal);
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
}

function asModelError(error: unknown, connected: boolean): ModelError {
  if (error instanceof ModelError) return error;
  if (error instanceof FrameTooLarge) return new ModelError("the provider sent a frame larger than modelFrameBytes");
  return connected
    ? new ModelError("the provider's stream could not be read", describe(error))
    : new TransientError("the provider could not be reached", describe(error));
}

/**
 * Quotes the body if it is an error. An answer that came whole or as JSON lines is not quoted, since it has passed no
 * hook.
 */
async function notAStream(reads: (Uint8Array | string)[]): Promise<ModelError> {
  const body = await new Blob(reads as BlobPart[]).text();
  const words = /"(choices|content|output)"\s*:|\}\r?\n\{/.test(body) ? "" : describeBody(body);
  return new ModelError("the provider's answer is not an event stream", words);
}

/**
 * What is left of a body, if all of it comes within limits of size and time. Closes the response, and never rejects.
 */
export async function readRest(response: HttpResponse): Promise<string> {
  let ticks = 0;
  const timer = setInterval(() => {
    if (++ticks === DRAIN_TICKS) response.close();
  }, TICK_MS);
  let decoder: TextDecoder | undefined;
  let text = "";
  try {
    for (let bytes = await response.read(); bytes; bytes = await response.read()) {
      decoder ??= new TextDecoder();
      text += decoder.decode(bytes, { stream: true });
      if (text.length > MAX_ERROR_CHARS) return TOO_LONG;
    }
    return ticks >= DRAIN_TICKS ? "" : text;
  } catch {
    // The status has already said what matters.
    return "";
  } finally {
    clearInterval(timer);
    response.close();
  }
}
