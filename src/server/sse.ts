import type { Metrics } from "../runtime/process/metrics.ts";
import type { Batch, Feed } from "../runtime/readers/feed.ts";
import { type Frame, isDelta, isTerminal } from "../schema/events.ts";

/** Well inside the 10 s after which Bun, and some proxies, drop a silent connection. */
const PING_MS = 5000;

/** A long batch is written in slices, so that a reader holds no second copy of it, and a slow one is seen to be reading. */
const SLICE = 65_536;

/** A long stored frame is read again for each part of this length, and so a follower holds no more of it than that. */
const PART = 4 * SLICE;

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
  for (let i = 0; i < lines.length; i++) text += `${headOf(first + i, frames[i])}${lines[i]}\n\n`;
  return text;
};

const headOf = (id: number, frame: Frame | undefined) => `id: ${id}\nevent: ${frame?.type}\ndata: `;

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
  /** A long frame that is being written in parts, and where the next begins. */
  let long: { again: NonNullable<Batch["again"]>; from: number } | undefined;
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
    if (!untaken && unsent === "" && !long && quietMs >= PING_MS) write(": ping\n\n");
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
        const batch = await (long ? long.again() : feed.next());
        if (!open) return;
        const { again = batch?.again, from = 0 } = long ?? {};
        const part = batch && again && encodePart(batch, from, encode);
        long = part?.next && again ? { again, from: part.next } : undefined;
        // Not by way of `unsent`: a substring keeps all of its string in memory.
        if (part?.text) return write(part.text);
        if (part) continue;
        unsent = batch ? encode(batch) : "";
        ending = !batch || isTerminal(batch.frames.at(-1));
      }
      const end = sliceEnd(unsent, SLICE);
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

/** One part of a long frame: of its JSON in hookline's own protocol, and in any other of its text, if it is a delta. */
function encodePart(batch: Batch, from: number, encode: Encoder): { text: string; next?: number } | undefined {
  const { first, frames, lines } = batch;
  const [frame] = frames;
  if (!frame || isTerminal(frame)) return undefined;
  const isOwn = encode === encodeFrames;
  const whole = isOwn ? lines[0] : isDelta(frame) ? frame.text : undefined;
  if (whole === undefined) return undefined;

  const end = sliceEnd(whole, from + PART);
  const text = whole.slice(from, end);
  const next = end < whole.length ? end : undefined;
  if (!isOwn) return { text: encode({ ...batch, frames: [{ ...frame, text } as typeof frame] }), next };
  return { text: (from === 0 ? headOf(first, frame) : "") + text + (next ? "" : "\n\n"), next };
}

/** At `most`, but never between the halves of a surrogate pair. */
function sliceEnd(text: string, most: number): number {
  if (text.length <= most) return text.length;
  return (text.codePointAt(most - 1) ?? 0) > 0xffff ? most + 1 : most;
}
