import type { Context } from "hono";
import type { Batch, Feed } from "../runtime/readers/feed.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { isDelta, isTerminal } from "../schema/events.ts";
import { isWorkerd } from "../util/workerd.ts";
import type { Env } from "./env.ts";

/** Well inside the 10 s after which Bun, and some proxies, drop a silent connection. */
const PING_MS = 5000;

/** How long the head of a response waits for the first frames, so that it need not be sent in packets of its own. */
const HEAD_WAIT_MS = 20;

/**
 * A long batch is written in slices of this length. So no encoded copy of all of it is held, and a slow client shows
 * progress rather than looking idle.
 */
const SLICE = 65_536;

/**
 * A long stored frame is sent in parts of this length, and is read from the store again for each. So a follower never
 * holds more than one part.
 */
const PART = 4 * SLICE;

const HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no",
};

const utf8 = new TextEncoder();

/** Encodes a batch of published frames in one protocol. It may give `""`. */
export type Encoder = (batch: Batch) => string;

/** The encoder for hookline's own protocol. It sends the JSON exactly as it was stored. */
export const encodeFrames: Encoder = ({ first, frames, lines }) => {
  const pieces: unknown[] = new Array(4 * lines.length + 1);
  let type: string | undefined;
  let fields = "";
  for (let i = 0; i < lines.length; i++) {
    if (frames[i]?.type !== type) {
      type = frames[i]?.type;
      fields = `\nevent: ${type}\ndata: `;
    }
    pieces[4 * i] = i > 0 ? "\n\nid: " : "id: ";
    pieces[4 * i + 1] = first + i;
    pieces[4 * i + 2] = fields;
    pieces[4 * i + 3] = lines[i];
  }
  pieces[4 * lines.length] = lines.length > 0 ? "\n\n" : "";
  return pieces.join("");
};

interface StreamOptions {
  encode: Encoder;
  headers: Record<string, string>;
  /** Start with a ping. Some servers hold the headers until the first bytes, and the first frame may be long in coming. */
  pingFirst?: boolean;
}

/** Answers with a feed as server-sent events. One that is over by the time the head is due needs no stream. */
export async function streamFeed(
  c: Context<Env>,
  runtime: Runtime,
  feed: Feed,
  options: StreamOptions,
): Promise<Response> {
  const init = { headers: { ...HEADERS, ...options.headers } };
  const reading = feed.next();
  const first = options.pingFirst ? undefined : await within(HEAD_WAIT_MS, reading);
  if (first && isShortEnding(first)) {
    feed.close();
    return new Response(options.encode(first), init);
  }
  const response = new Response(bodyOf(c, runtime, feed, reading, options), init);
  // A client that left while the run was starting will neither read the body nor cancel it.
  if (c.req.raw.signal.aborted || c.req.method === "HEAD") {
    void response.body?.cancel();
    return new Response(null, response);
  }
  return isWorkerd ? new Response(nativeBody(runtime, response.body as ReadableStream), init) : response;
}

const LOCK_WAIT_MS = 2000;

declare const IdentityTransformStream: new () => TransformStream<Uint8Array, Uint8Array>;

/**
 * Some builds of workerd forget to cancel a stream of JavaScript's own when its client leaves, so it is given a native one.
 * workerd locks a body as soon as it has it, unless the client has left already: then it neither reads nor cancels it.
 */
function nativeBody({ worker }: Runtime, body: ReadableStream<Uint8Array>): ReadableStream<Uint8Array> {
  const { readable, writable } = new IdentityTransformStream();
  const timer = setTimeout(() => readable.locked || void readable.cancel(), LOCK_WAIT_MS);
  const done = () => clearTimeout(timer);
  const piping = body.pipeTo(writable).then(done, done);
  worker?.holdStream(piping);
  return readable;
}

function isShortEnding({ frames, lines, again }: Batch): boolean {
  return !again && isTerminal(frames.at(-1)) && lines.reduce((sum, line) => sum + line.length, 0) <= SLICE;
}

/** What `pending` gives, or undefined if that takes longer than `ms`. It must never reject. */
function within<T>(ms: number, pending: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms);
    pending.then((value) => {
      clearTimeout(timer);
      resolve(value);
    });
  });
}

/**
 * Each batch is one write, and the next is requested only when the client has room for it. A client that reads nothing
 * for `limits.readerIdleMs` is disconnected. `reading` is the first read of the feed, which is already under way.
 */
function bodyOf(
  c: Context<Env>,
  runtime: Runtime,
  feed: Feed,
  reading: Promise<Batch | null> | undefined,
  { encode, pingFirst }: StreamOptions,
): ReadableStream<Uint8Array> {
  const { metrics } = runtime;
  const idleMs = runtime.limits.readerIdleMs;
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
  // One timer serves the pings and the idle limit, so that a write need not touch it.
  const tick = () => {
    const unread = controller.desiredSize !== 1;
    const quietMs = Date.now() - lastWrite;
    if (unread && quietMs >= idleMs) {
      finish();
      controller.close();
      // Only Bun can be told to close a connection, and it does so only after some seconds.
      return c.env?.timeout?.(c.req.raw, 1);
    }
    // A ping must not land between the slices of a frame.
    if (!unread && unsent === "" && !long && quietMs >= PING_MS) write(": ping\n\n");
    const dueMs = lastWrite + (unread ? idleMs : PING_MS) - Date.now();
    timer = setTimeout(tick, Math.max(1, Math.min(dueMs, idleMs, PING_MS)));
  };

  return new ReadableStream<Uint8Array>({
    start(given) {
      controller = given;
      metrics.openStreams++;
      timer = setTimeout(tick, Math.min(idleMs, PING_MS));
      if (pingFirst) write(": ping\n\n");
    },
    async pull() {
      while (unsent === "" && !ending) {
        const batch = await (long ? long.again() : (reading ?? feed.next()));
        reading = undefined;
        if (!open) return;
        const { again = batch?.again, from = 0 } = long ?? {};
        const part = batch && again && encodePart(batch, from, encode);
        long = part?.next && again ? { again, from: part.next } : undefined;
        // A part is written directly, not through `unsent`, because a substring keeps its whole string in memory.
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
}

/**
 * Encodes one part of a long frame. hookline's own protocol splits the frame's JSON. Any other splits the text of a
 * delta, and gives undefined for other frames, which are sent whole.
 */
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
  const head = from === 0 ? `id: ${first}\nevent: ${frame.type}\ndata: ` : "";
  return { text: head + text + (next ? "" : "\n\n"), next };
}

/** Where to end a slice: at `limit`, or one unit later if that would split a surrogate pair. */
function sliceEnd(text: string, limit: number): number {
  if (text.length <= limit) return text.length;
  return (text.codePointAt(limit - 1) ?? 0) > 0xffff ? limit + 1 : limit;
}
