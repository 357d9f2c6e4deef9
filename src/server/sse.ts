import type { Metrics } from "../runtime/process/metrics.ts";
import type { Batch, Feed } from "../runtime/readers/feed.ts";
import { isTerminal } from "../schema/events.ts";

/** Well inside the 10 s after which Bun, and some proxies, drop a silent connection. */
const PING_MS = 5000;

const HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no",
};

const utf8 = new TextEncoder();

/** Writes frames in one protocol. It sees only what has been published, and may give `""`. */
export type Encoder = (batch: Batch) => string;

/** hookline's own protocol. The JSON is the very text that was stored. */
export const encodeFrames: Encoder = ({ first, frames, lines }) => {
  let text = "";
  for (let i = 0; i < lines.length; i++) text += `id: ${first + i}\nevent: ${frames[i]?.type}\ndata: ${lines[i]}\n\n`;
  return text;
};

export interface StreamOptions {
  feed: Feed;
  encode: Encoder;
  headers: Record<string, string>;
  metrics: Metrics;
  /** Begin with a ping, because some servers send no headers before the first bytes, and those may be long in coming. */
  greet?: boolean;
}

/** One write for each batch, and the next batch is asked for only when the client has room for it. */
export function streamResponse({ feed, encode, headers, metrics, greet }: StreamOptions): Response {
  let open = true;
  let lastWrite = Date.now();
  let timer: ReturnType<typeof setTimeout> | undefined;
  const finish = () => {
    if (!open) return;
    open = false;
    clearTimeout(timer);
    metrics.openStreams--;
    feed.close();
  };
  const write = (controller: ReadableStreamDefaultController<Uint8Array>, text: string) => {
    lastWrite = Date.now();
    controller.enqueue(utf8.encode(text));
  };

  const body = new ReadableStream<Uint8Array>({
    start(controller) {
      metrics.openStreams++;
      const ping = () => {
        if (Date.now() - lastWrite >= PING_MS) {
          // A client that is not reading needs no ping.
          if (controller.desiredSize === 1) write(controller, ": ping\n\n");
          else lastWrite = Date.now();
        }
        timer = setTimeout(ping, lastWrite + PING_MS - Date.now());
      };
      timer = setTimeout(ping, PING_MS);
      if (greet) write(controller, ": ping\n\n");
    },
    async pull(controller) {
      for (;;) {
        const batch = await feed.next();
        if (!open) return;
        const text = batch ? encode(batch) : "";
        if (text !== "") write(controller, text);
        // Closing at once lets the end of the response share a packet with the terminal frame.
        if (!batch || isTerminal(batch.frames.at(-1))) {
          finish();
          return controller.close();
        }
        if (text !== "") return;
      }
    },
    cancel: finish,
  });
  return new Response(body, { headers: { ...HEADERS, ...headers } });
}
