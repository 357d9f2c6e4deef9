import type { Metrics } from "../runtime/process/metrics.ts";
import type { Batch, Feed } from "../runtime/readers/feed.ts";
import { isTerminal } from "../schema/events.ts";

/** Well inside the 10 s after which Bun, and some proxies, drop a silent connection. */
const PING_MS = 5000;

/** A long batch is written in slices, so that a reader holds no second copy of it, and a slow one is seen to be reading. */
const SLICE = 65_536;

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
  /** A client that takes nothing for this long has left, and `disconnect` is called. */
  idleMs: number;
  disconnect(): void;
  /** Begin with a ping, because some servers send no headers before the first bytes, and those may be long in coming. */
  greet?: boolean;
}

/** One write for each batch, and the next batch is asked for only when the client has room for it. */
export function streamResponse({ feed, encode, headers, metrics, idleMs, disconnect, greet }: StreamOptions): Response {
  let controller: ReadableStreamDefaultController<Uint8Array>;
  let open = true;
  let unsent = "";
  let ending = false;
  let lastWrite = Date.now();
  let timer: ReturnType<typeof setTimeout> | undefined;

  const finish = () => {
    if (!open) return;
    open = false;
    unsent = "";
    clearTimeout(timer);
    metrics.openStreams--;
    feed.close();
  };
  const write = (text: string) => {
    lastWrite = Date.now();
    controller.enqueue(utf8.encode(text));
  };
  // One timer serves both pings and the idle limit, so that a write need not touch it.
  const tick = () => {
    const untaken = controller.desiredSize !== 1;
    const quietMs = Date.now() - lastWrite;
    if (untaken && quietMs >= idleMs) {
      finish();
      controller.close();
      return disconnect();
    }
    // A ping must not land between the slices of a frame.
    if (!untaken && unsent === "" && quietMs >= PING_MS) write(": ping\n\n");
    const dueMs = lastWrite + (untaken ? idleMs : PING_MS) - Date.now();
    timer = setTimeout(tick, Math.max(1, Math.min(dueMs, idleMs, PING_MS)));
  };

  const body = new ReadableStream<Uint8Array>({
    start(given) {
      controller = given;
      metrics.openStreams++;
      timer = setTimeout(tick, Math.min(idleMs, PING_MS));
      if (greet) write(": ping\n\n");
    },
    async pull() {
      while (unsent === "" && !ending) {
        const batch = await feed.next();
        if (!open) return;
        unsent = batch ? encode(batch) : "";
        ending = !batch || isTerminal(batch.frames.at(-1));
      }
      const end = sliceEnd(unsent);
      const slice = unsent.slice(0, end);
      unsent = unsent.slice(end);
      if (slice !== "") write(slice);
      // Closing at once lets the end of the response share a packet with the terminal frame.
      if (open && ending && unsent === "") {
        finish();
        controller.close();
      }
    },
    cancel: finish,
  });
  return new Response(body, { headers: { ...HEADERS, ...headers } });
}

/** Never between the halves of a surrogate pair. */
function sliceEnd(text: string): number {
  if (text.length <= SLICE) return text.length;
  return (text.codePointAt(SLICE - 1) ?? 0) > 0xffff ? SLICE + 1 : SLICE;
}
