import type { Context } from "hono";
import { type Feed, singleFrame } from "../../runtime/readers/feed.ts";
import type { RunHandle } from "../../runtime/readers/handle.ts";
import { failureOf, Interrupted } from "../../runtime/run/failures.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { DoneFrame } from "../../schema/events.ts";
import type { Env } from "../env.ts";
import { streamRun } from "../respond.ts";
import { Narrator, type Voice } from "./narrator.ts";

export const DONE = "data: [DONE]\n\n";

/** Unnamed frames, one for each value. */
export function data(...values: object[]): string {
  let text = "";
  for (const value of values) text += `data: ${JSON.stringify(value)}\n\n`;
  return text;
}

interface Narration {
  voice: Voice;
  /** Calls from an earlier response, whose results the client expects in this one. */
  awaited?: readonly string[];
  headers?: Record<string, string>;
  /** Awaited before the voice hears that the run has stopped without failing. */
  beforeDone?(status: DoneFrame["status"]): Promise<void>;
}

export function narrateRun(
  c: Context<Env>,
  runtime: Runtime,
  handle: Pick<RunHandle, "run" | "feed">,
  { voice, awaited = [], headers, beforeDone }: Narration,
): Response {
  const narrator = new Narrator(voice, awaited);
  const feed = () => terminated(handle.feed(), handle.run.id, beforeDone);
  return streamRun(c, runtime, { ...handle, feed }, ({ frames }) => narrator.tell(frames), headers);
}

/**
 * A replay is cut off when the server closes, so that hookline's own clients come back for the rest.
 * These clients cannot, and would take a stream that just ends for a success.
 */
function terminated(feed: Feed, runId: string, beforeDone: Narration["beforeDone"]): Feed {
  const closing = { type: "error", runId, ...failureOf(new Interrupted("the server is closing")) } as const;
  return {
    async next() {
      const batch = (await feed.next()) ?? singleFrame(0, closing);
      const last = batch.frames.at(-1);
      if (beforeDone && last?.type === "done") await beforeDone(last.status);
      return batch;
    },
    close: () => feed.close(),
  };
}
