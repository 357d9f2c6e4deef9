import { useEffect, useState } from "preact/hooks";
import type { Client } from "../client/client.ts";
import { HooklineError } from "../client/http.ts";
import type { NumberedFrame } from "../client/stream.ts";
import type { Frame } from "../schema/events.ts";
import type { Run } from "../schema/runs.ts";
import { sleep } from "../util/async.ts";
import { takeTurn } from "./connections.ts";
import { addFrame, type Entries } from "./entries.ts";
import { isOpen } from "./format.ts";
import { codeOf, isMissing, useLoad } from "./load.ts";
import { useSession } from "./session.ts";

/** Both grow in place. */
interface Log {
  frames: NumberedFrame[];
  entries: Entries;
}

export interface LiveRun {
  run: Run;
  /** Only for a run whose events are being read. */
  log: Log | undefined;
  /** Why it is no longer up to date. */
  error: Error | undefined;
  reload(): void;
}

const POLL_MS = 1000;

/**
 * Keeps a run up to date. Its record is polled, so its status is right whatever becomes of its stream.
 * Its events are read if it is unfinished, or if `replay` asks for them anyway. A paused run holds no connection.
 */
export function useLiveRun(initial: Run, replay: boolean): LiveRun {
  const { client } = useSession();
  const record = useLoad((signal) => client.getRun(initial.id, { signal }), initial.id, {
    initial,
    everyMs: POLL_MS,
    isFinal: (run) => !isOpen(run),
  });
  const { value: run = initial, reload } = record;
  const [error, setError] = useState<Error>();
  const [, setDraws] = useState(0);
  const [log] = useState<Log | undefined>(() =>
    initial.mode === "stream" && (replay || isOpen(initial)) ? { frames: [], entries: new Map() } : undefined,
  );
  const pause = run.status === "paused" && [...run.approvals, ...run.toolRequests].map(({ callId }) => callId).join();

  useEffect(() => {
    if (!log) return;
    const { frames, entries } = log;
    const controller = new AbortController();
    let drawn = true;

    async function read(signal: AbortSignal): Promise<void> {
      // Asked for again, the frame of a pause comes at once if the pause still holds, and is left out if it is over.
      const from = stopOf(frames) === "pause" ? frames.at(-2) : frames.at(-1);
      for await (const numbered of readFrames(client, initial.id, from?.id ?? 0, signal)) {
        if (stopOf(frames) === "pause") frames.pop();
        frames.push(numbered);
        addFrame(entries, numbered.frame);
        // However many deltas come, the page is drawn once for each frame of the screen.
        if (drawn) requestAnimationFrame(draw);
        drawn = false;
        if (stopOf(frames) || numbered.frame.type === "step.start") reload();
      }
    }

    function draw(): void {
      drawn = true;
      setError(undefined);
      setDraws((draws) => draws + 1);
    }

    async function follow(signal: AbortSignal): Promise<void> {
      while (stopOf(frames) !== "end") {
        try {
          const caughtUp = await takeTurn(signal, read);
          // If the record has yet to show this pause, it may be over before the record does.
          if (caughtUp && (pause !== false || stopOf(frames) !== "pause")) return;
        } catch (thrown) {
          if (signal.aborted || isMissing(thrown)) return;
          // An outage is the record's to report, since a quiet stream could never say that it was over.
          if (codeOf(thrown) !== "connection_error") setError(thrown as Error);
        }
        await sleep(POLL_MS, signal);
      }
    }

    follow(controller.signal).catch(() => {});
    return () => controller.abort();
  }, [client, pause]);

  return { run, log, error: record.error ?? error, reload };
}

function stopOf(frames: readonly NumberedFrame[]): "pause" | "end" | undefined {
  const frame = frames.at(-1)?.frame;
  if (frame?.type === "done") return frame.status === "paused" ? "pause" : "end";
  return frame?.type === "error" ? "end" : undefined;
}

/** A run's frames up to its next pause or its end. Here its failure is one more frame to show, and so is not thrown. */
async function* readFrames(
  client: Client,
  runId: string,
  after: number,
  signal: AbortSignal,
): AsyncGenerator<NumberedFrame> {
  const stream = client.events(runId, { after, signal });
  try {
    for await (const frame of stream) yield { id: stream.lastEventId ?? after, frame };
  } catch (error) {
    if (!(error instanceof HooklineError) || error.label === undefined) throw error;
    // That may be a failure to read the frames, rather than one of them.
    if (error.code === "store_error" && !(await client.getRun(runId, { signal })).error) throw error;
    const { code, label, hook, message } = error;
    const frame = { type: "error", runId, code, label, hook, message } as Frame;
    yield { id: (stream.lastEventId ?? after) + 1, frame };
  }
}
