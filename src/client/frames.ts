import type { Frame } from "../schema/events.ts";
import { sseParser } from "../util/sse.ts";
import { badResponse } from "./error.ts";

export interface NumberedFrame {
  id: number;
  frame: Frame;
}

/**
 * The frames of one response, a read at a time. It just ends if the connection breaks, falls silent for `idleMs` or is
 * aborted: only a terminal frame says that a stream is whole, so how the bytes stopped is of no interest.
 */
export async function* readFrames(
  response: Response,
  signal: AbortSignal,
  idleMs: number,
): AsyncGenerator<NumberedFrame[], undefined> {
  const reader = response.body?.getReader();
  const release = () => void reader?.cancel().catch(() => {});
  let frames: NumberedFrame[] = [];
  const parse = sseParser((data, _, id) => {
    try {
      frames.push({ id: Number(id), frame: JSON.parse(data) });
    } catch {
      throw badResponse(response, "JSON in each frame");
    }
  });

  signal.addEventListener("abort", release);
  try {
    if (!reader || !response.headers.get("content-type")?.startsWith("text/event-stream")) {
      throw badResponse(response, "a stream of events");
    }
    while (!signal.aborted) {
      const timer = setTimeout(release, idleMs);
      const read = await reader.read().catch(() => undefined);
      clearTimeout(timer);
      if (!read || read.done) return;
      parse(read.value);
      yield frames;
      frames = [];
    }
  } finally {
    signal.removeEventListener("abort", release);
    release();
  }
}
