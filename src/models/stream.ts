import { FrameTooLarge, sseParser } from "../util/sse.ts";
import type { Decoder, Emit } from "./decoder.ts";
import type { Endpoint } from "./endpoint.ts";
import { describe, describeBody, publishable, unfinished } from "./failures.ts";
import { ModelError, type ModelEvent, type ModelRequest } from "./model.ts";
import { statusError, TransientError, waitToRetry } from "./retry.ts";
import type { Reply } from "./transport/transport.ts";

const MOST_ERROR_BYTES = 64 * 1024;
/** How long to wait for the rest of a body that no longer decides anything. */
const LINGER_MS = 1000;
/** The runtime limits only what it is shown. This limits what may arrive, beyond one frame, with nothing to show. */
const MOST_SILENT_BYTES = 64 * 1024 * 1024;

/** One model call over HTTP and SSE, retries included. It is the only generator between the socket and the runtime. */
export async function* streamCall(
  endpoint: Endpoint,
  body: string,
  { signal, maxFrameBytes }: ModelRequest,
  createDecoder: (emit: Emit) => Decoder,
): AsyncGenerator<ModelEvent[], void> {
  for (let tries = 1; ; tries++) {
    let batch: ModelEvent[] = [];
    let reply: Reply | undefined;
    let yielded = false;
    let framed = false;
    let ended = false;
    let failure: ModelError;
    const decoder = createDecoder((event) => batch.push(event));
    const parse = sseParser((data, event) => {
      framed = true;
      if (!ended && data !== "") ended = decoder.frame(data, event);
    }, maxFrameBytes);

    try {
      signal.throwIfAborted();
      reply = await endpoint.post(body, signal);
      if (reply.status < 200 || reply.status > 299) {
        throw statusError(reply.status, reply.header, describeBody(await readRest(reply)));
      }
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
        if (!framed && silentBytes < MOST_ERROR_BYTES) unframed.push(bytes);
        silentBytes = batch.length > 0 ? 0 : silentBytes + bytes.length;
        if (silentBytes > maxFrameBytes + MOST_SILENT_BYTES)
          throw new ModelError("the provider sent too much that is not output");
        if (ended || batch.length === 0) continue;
        yielded = true;
        yield batch;
        batch = [];
      }
      // Judged by the body, since some servers stream under the wrong content type.
      if (!framed && !reply.header("content-type")?.includes("event-stream")) {
        throw new ModelError(
          "the provider's answer is not an event stream",
          describeStray(await new Blob(unframed as BlobPart[]).text()),
        );
      }
      if (!decoder.complete()) throw unfinished();
      decoder.finish();
      if (ended) {
        // Only a body that was read to its end leaves its connection fit for the next call.
        void readRest(reply);
        reply = undefined;
      }
      yield batch;
      return;
    } catch (error) {
      signal.throwIfAborted();
      failure = asModelError(error, reply !== undefined);
    } finally {
      reply?.close();
    }

    if (batch.length > 0) yield batch;
    else if (!yielded && (await waitToRetry(failure, tries, signal))) continue;
    throw publishable(failure, endpoint.secrets);
  }
}

function asModelError(error: unknown, connected: boolean): ModelError {
  if (error instanceof ModelError) return error;
  if (error instanceof FrameTooLarge) return new ModelError("the provider sent a frame larger than modelFrameBytes");
  return connected
    ? new ModelError("the provider's stream could not be read", describe(error))
    : new TransientError("the provider could not be reached", describe(error));
}

/** An error's words, but never an answer that came whole or as JSON lines: an error is no way out for output. */
function describeStray(body: string): string {
  return /"(choices|content)"\s*:|\}\r?\n\{/.test(body) ? "" : describeBody(body);
}

/** What is left of a body, within limits of size and time. Closes the reply, and never rejects. */
async function readRest(reply: Reply): Promise<string> {
  const timer = setTimeout(reply.close, LINGER_MS);
  let decoder: TextDecoder | undefined;
  let text = "";
  try {
    while (text.length < MOST_ERROR_BYTES) {
      const value = await reply.read();
      if (!value) break;
      decoder ??= new TextDecoder();
      text += decoder.decode(value.subarray(0, MOST_ERROR_BYTES), { stream: true });
    }
  } catch {
    // The status has already said what matters.
  }
  clearTimeout(timer);
  reply.close();
  return text;
}
