/** With this much unread, reading stops, and TCP holds the provider back. */
const MAX_UNREAD_BYTES = 64 * 1024;

export interface BodyReader {
  read(): Promise<{ value?: Uint8Array | undefined }>;
  cancel(): Promise<void>;
}

/**
 * For the body of Deno's `fetch`, which gives one HTTP chunk a read however many have come. A server that falls behind
 * would still commit and write each delta by itself, and never catch up. This reads on meanwhile and joins what comes.
 */
export function readAhead(body: ReadableStream<Uint8Array>): BodyReader | undefined {
  const reader = ownBufferReader(body);
  if (!reader) return undefined;
  let buffer = new ArrayBuffer(MAX_UNREAD_BYTES);
  let unread: Uint8Array[] = [];
  let unreadBytes = 0;
  let state: "paused" | "reading" | "ended" | { error: unknown } = "paused";
  let wake: (() => void) | undefined;

  const fill = async () => {
    state = "reading";
    try {
      while (state === "reading") {
        const { value, done } = await reader.read(new Uint8Array(buffer));
        if (done) state = "ended";
        else {
          // A small read is copied out, so that the buffer can be used again.
          const isSmall = value.length < MAX_UNREAD_BYTES / 2;
          unread.push(isSmall ? value.slice() : value);
          buffer = isSmall ? value.buffer : new ArrayBuffer(MAX_UNREAD_BYTES);
          unreadBytes += value.length;
          if (unreadBytes >= MAX_UNREAD_BYTES) state = "paused";
        }
        wake?.();
      }
    } catch (error) {
      state = { error };
      wake?.();
    }
  };

  return {
    /** What came before a failure is given before it. */
    async read() {
      if (state === "paused" && unreadBytes === 0) void fill();
      while (state === "reading" && unreadBytes === 0) {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      }
      if (unreadBytes === 0 && typeof state === "object") throw state.error;
      const value = unread.length > 1 ? join(unread, unreadBytes) : unread[0];
      unread = [];
      unreadBytes = 0;
      return { value };
    },
    cancel: () => reader.cancel(),
  };
}

/**
 * The default reader makes a new 64 KiB buffer for every read. A `fetch` that a program has wrapped may allow no other.
 */
function ownBufferReader(body: ReadableStream<Uint8Array>): ReadableStreamBYOBReader | undefined {
  try {
    return body.getReader({ mode: "byob" });
  } catch {
    return undefined;
  }
}

function join(pieces: readonly Uint8Array[], length: number): Uint8Array {
  const joined = new Uint8Array(length);
  let at = 0;
  for (const piece of pieces) {
    joined.set(piece, at);
    at += piece.length;
  }
  return joined;
}
