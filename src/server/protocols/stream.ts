import type { Context } from "hono";
import { RunEncoder, type StreamEncoder } from "../../dialects/encoder.ts";
import { type Feed, singleFrame } from "../../runtime/readers/feed.ts";
import type { RunHandle } from "../../runtime/readers/follow.ts";
import { failureOf } from "../../runtime/run/abort.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { DoneFrame } from "../../schema/events.ts";
import type { Env } from "../env.ts";
import { streamRun } from "../respond.ts";

// The one way from a run to a stream in a protocol.

interface EncodedStream {
  encoder: StreamEncoder;
  /** Calls from an earlier response, whose results the client expects in this one. */
  awaited?: readonly string[];
  headers?: Record<string, string>;
  /** Awaited before the encoder is told that the run has stopped without failing. */
  beforeDone?(status: DoneFrame["status"]): Promise<void>;
}

export function streamEncoded(
  c: Context<Env>,
  runtime: Runtime,
  handle: Pick<RunHandle, "run" | "feed">,
  { encoder, awaited, headers, beforeDone }: EncodedStream,
): Promise<Response> {
  const runEncoder = new RunEncoder(encoder, awaited);
  const feed = () => terminated(handle.feed(), handle.run.id, runEncoder, beforeDone);
  return streamRun(c, runtime, { ...handle, feed }, ({ frames }) => runEncoder.encode(frames), headers);
}

/**
 * The feed of a run that goes on elsewhere just ends when the server closes, so that hookline's own clients come back
 * for the rest. These clients would take that for a success.
 */
function terminated(feed: Feed, runId: string, encoder: RunEncoder, beforeDone: EncodedStream["beforeDone"]): Feed {
  const failed = (cause: Error) => singleFrame(0, { type: "error", runId, ...failureOf(cause) });
  return {
    async next() {
      if (encoder.isCutOff) return null;
      const batch = await feed.next();
      if (!batch) {
        encoder.cutOff("the server is closing");
        return { first: 0, frames: [], lines: [] };
      }
      const last = batch.frames.at(-1);
      if (!beforeDone || last?.type !== "done") return batch;
      return beforeDone(last.status).then(() => batch, failed);
    },
    close: () => feed.close(),
  };
}
