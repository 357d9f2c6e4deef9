import { FrameTooLarge, sseParser } from "../util/sse.ts";
import type { Endpoint } from "./endpoint.ts";
import {
  describe,
  describeBody,
  MOST_ERROR_CHARS,
  publishable,
  TOO_LONG,
  TransientError,
  unfinished,
} from "./failures.ts";
import { ModelError, type ModelEvent, type ModelRequest } from "./model.ts";
import type { Protocol } from "./protocol.ts";
import { QuirkFinder } from "./quirks.ts";
import { excused, statusError, waitToRetry } from "./retry.ts";
import type { Reply } from "./transport/reply.ts";

/**
 * How long to wait for an error's body, or the rest of a finished stream: a second, counted in ticks. A process that is
 * held up loses only one tick, and so does not give up on a body that has already arrived.
 */
const LINGER_TICKS = 10;
const TICK_MS = 100;
/** The runtime limits only what it is shown. This limits what may arrive, beyond one frame, with nothing to show. */
const MOST_SILENT_BYTES = 64 * 1024 * 1024;

/** One model call over HTTP and SSE, retries included. It is the only generator between the socket and the runtime. */
export async function* streamCall(
  endpoint: Endpoint,
  loading: Promise<Protocol>,
  request: ModelRequest,
): AsyncGenerator<ModelEvent[], void> {
  const { signal, maxFrameBytes, monitor } = request;
  const protocol = await loading;
  let release = endpoint.limiter && (await excused(request, endpoint.limiter.acquire(signal)));
  try {
    const quirks = new QuirkFinder(protocol, endpoint.refused, request);
    let body = quirks.body();
    for (let failures = 0; ; ) {
      let batch: ModelEvent[] = [];
      let reply: Reply | undefined;
      let yielded = false;
      let framed = false;
      let ended = false;
      let failure: ModelError;
      const decoder = quirks.decoder((event) => batch.push(event));
      const parse = sseParser((data, event) => {
        framed = true;
        if (!ended && data !== "") ended = decoder.frame(data, event);
      }, maxFrameBytes);

      try {
        signal.throwIfAborted();
        reply = await endpoint.post(body, signal);
        if (reply.status < 200 || reply.status > 299)
          throw statusError(reply.status, reply.header, await readRest(reply));
        const unframed: Uint8Array[] = [];
        let silentBytes = 0;
        while (!ended) {
          let bytes: Uint8Array | undefined;
          try {
            bytes = await reply.read();
          } catch (error) {
            if (!decoder.complete()) throw new TransientError("the connection to the provider broke", describe(error));
          }
          signal.throwIfAborted();
          if (!bytes) break;
          parse(bytes);
          silentBytes = batch.length > 0 ? 0 : silentBytes + bytes.length;
          if (!framed && silentBytes <= MOST_ERROR_CHARS) unframed.push(bytes);
          if (silentBytes > maxFrameBytes + MOST_SILENT_BYTES)
            throw new ModelError("the provider sent too much that is not output");
          if (batch.length === 0) monitor?.alive();
          if (ended || batch.length === 0) continue;
          yielded = true;
          yield batch;
          batch = [];
        }
        // Judged by the body, since some servers stream under the wrong content type.
        if (!framed && !reply.header("content-type")?.includes("event-stream"))
          throw await notAStream(silentBytes > MOST_ERROR_CHARS ? [TOO_LONG] : unframed);
        if (!decoder.complete()) throw unfinished();
        quirks.confirm();
        const over = decoder.finish();
        // Only a body that was read to its end leaves its connection fit for the next call, and frees the provider.
        const drained = ended ? readRest(reply) : Promise.resolve(reply.close());
        reply = undefined;
        if (over) {
          void drained.then(release);
          release = undefined;
        }
        if (batch.length > 0) yield batch;
        if (over) return;
        await drained;
        body = quirks.body();
        continue;
      } catch (error) {
        signal.throwIfAborted();
        failure = asModelError(error, reply !== undefined);
      } finally {
        reply?.close();
      }

      if (batch.length > 0) yield batch;
      else if (!yielded) {
        const rewritten = quirks.rewrite(body, failure);
        body = rewritten ?? body;
        if (rewritten || (await waitToRetry(failure, ++failures, request))) continue;
      }
      throw publishable(failure, endpoint.secrets);
    }
  } finally {
    release?.();
  }
}

function asModelError(error: unknown, connected: boolean): ModelError {
  if (error instanceof ModelError) return error;
  if (error instanceof FrameTooLarge) return new ModelError("the provider sent a frame larger than modelFrameBytes");
  return connected
    ? new ModelError("the provider's stream could not be read", describe(error))
    : new TransientError("the provider could not be reached", describe(error));
}

/** Quotes an error's words, but never an answer that came whole or as JSON lines: an error is no way out for output. */
async function notAStream(reads: (Uint8Array | string)[]): Promise<ModelError> {
  const body = await new Blob(reads as BlobPart[]).text();
  const words = /"(choices|content|output)"\s*:|\}\r?\n\{/.test(body) ? "" : describeBody(body);
  return new ModelError("the provider's answer is not an event stream", words);
}

/** What is left of a body, if all of it comes within limits of size and time. Closes the reply, and never rejects. */
async function readRest(reply: Reply): Promise<string> {
  let ticks = 0;
  const timer = setInterval(() => {
    if (++ticks === LINGER_TICKS) reply.close();
  }, TICK_MS);
  let decoder: TextDecoder | undefined;
  let text = "";
  try {
    for (let bytes = await reply.read(); bytes; bytes = await reply.read()) {
      decoder ??= new TextDecoder();
      text += decoder.decode(bytes, { stream: true });
      if (text.length > MOST_ERROR_CHARS) return TOO_LONG;
    }
    return ticks >= LINGER_TICKS ? "" : text;
  } catch {
    // The status has already said what matters.
    return "";
  } finally {
    clearInterval(timer);
    reply.close();
  }
}
