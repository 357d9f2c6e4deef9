import { useEffect, useState } from "preact/hooks";
import type { Client } from "../client/api.ts";
import { HooklineError } from "../client/error.ts";
import type { NumberedFrame } from "../client/frames.ts";
import type { Frame } from "../schema/events.ts";
import type { Run } from "../schema/runs.ts";
import { sleep } from "../util/sleep.ts";
import { addFrame, type Entries } from "./entries.ts";
import { isOpen } from "./format.ts";
import { useSession } from "./session.ts";

export interface LiveRun {
  run: Run;
  /** Only for a run whose events are being read. Both grow in place. */
  log: { frames: NumberedFrame[]; entries: Entries } | undefined;
  /** Why it is no longer up to date. */
  error: Error | undefined;
  /** Reads the run again, and takes up its events from where they broke off. */
  reload(): void;
}

const POLL_MS = 1000;

/** Keeps a run up to date. Its events are read if it is unfinished, or if `replay` asks for them anyway. */
export function useLiveRun(initial: Run, replay: boolean): LiveRun {
  const { client } = useSession();
  const [run, setRun] = useState(initial);
  const [error, setError] = useState<Error>();
  const [round, setRound] = useState(0);
  const [, setDrawnFrames] = useState(0);
  const [log] = useState<LiveRun["log"]>(() =>
    initial.mode === "stream" && (replay || isOpen(initial)) ? { frames: [], entries: new Map() } : undefined,
  );

  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    const refresh = async () => {
      const latest = await client.getRun(initial.id, { signal });
      setRun(latest);
      return latest;
    };

    async function follow({ frames, entries }: NonNullable<LiveRun["log"]>): Promise<void> {
      let drawn = true;
      let resumed = round > 0;
      const draw = () => {
        drawn = true;
        setDrawnFrames(frames.length);
      };
      if (resumed) await refresh();
      for await (const numbered of throughPauses(client, initial.id, frames.at(-1)?.id, signal)) {
        const { frame } = numbered;
        frames.push(numbered);
        addFrame(entries, frame);
        // However many deltas come, the page is drawn once for each frame of the screen.
        if (drawn) requestAnimationFrame(draw);
        drawn = false;
        // The record changes when the input is stored, at a pause, after one, and at the end.
        if (resumed || frames.length === 1 || frame.type === "step.start" || frame.type === "done") {
          if (isOpen(initial)) await refresh();
        }
        resumed = frame.type === "done";
      }
      if (isOpen(initial)) await refresh();
    }

    async function poll(): Promise<void> {
      while (isOpen(await refresh())) await sleep(POLL_MS);
    }

    setError(undefined);
    if (log || isOpen(initial)) (log ? follow(log) : poll()).catch((thrown) => signal.aborted || setError(thrown));
    return () => controller.abort();
  }, [client, round]);

  return { run, log, error, reload: () => setRound((last) => last + 1) };
}

/** Every frame of a run, to its very end. Here a run's failure is one more frame to show, and so is not thrown. */
async function* throughPauses(
  client: Client,
  runId: string,
  from: number | undefined,
  signal: AbortSignal,
): AsyncGenerator<NumberedFrame> {
  let id = from ?? 0;
  try {
    for (;;) {
      const stream = client.events(runId, { after: id, signal });
      for await (const frame of stream) {
        id = stream.lastEventId ?? id;
        yield { id, frame };
      }
      if (stream.status !== "paused") return;
    }
  } catch (error) {
    if (!(error instanceof HooklineError) || error.label === undefined) throw error;
    // That may be a failure to read the frames, rather than one of them.
    if (error.code === "store_error") throw error;
    const { code, label, hook, message, run } = error;
    // With the run attached, it came from the record: the frame itself had been read before.
    if (!run) yield { id: id + 1, frame: { type: "error", runId, code, label, hook, message } as Frame };
  }
}
