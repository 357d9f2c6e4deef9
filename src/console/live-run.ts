import { useEffect, useState } from "preact/hooks";
import type { Client } from "../client/client.ts";
import { HooklineError } from "../client/http.ts";
import type { NumberedFrame } from "../client/stream.ts";
import type { Frame } from "../schema/events.ts";
import type { Run } from "../schema/runs.ts";
import { sleep } from "../util/async.ts";
import { addFrame, type ReplyEntries } from "./entries.ts";
import { isOpen } from "./format.ts";
import { codeOf, isMissing, useLoad, useRedraw } from "./load.ts";
import { useSession } from "./session.ts";

export interface LoggedFrame extends NumberedFrame {
  /** It is a delta of a block that a resume discarded. */
  discarded?: boolean;
}

/** The frames read so far, and the entries made from them. Both are appended to in place. */
interface FrameLog {
  frames: LoggedFrame[];
  entries: ReplyEntries;
}

export interface LiveRun {
  run: Run;
  /** Only for a run whose events are being read. */
  log: FrameLog | undefined;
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
  const redraw = useRedraw();
  const [log] = useState<FrameLog | undefined>(() =>
    initial.mode === "stream" && (replay || isOpen(initial)) ? { frames: [], entries: new Map() } : undefined,
  );
  // It differs from one pause to the next, so that reading starts again after each.
  const pause = run.status === "paused" && [...run.approvals, ...run.toolRequests].map(({ callId }) => callId).join();

  useEffect(() => {
    if (!log) return;
    const { frames, entries } = log;
    const controller = new AbortController();
    let drawn = true;

    async function read(signal: AbortSignal): Promise<void> {
      // After a pause, reading starts before its `done` frame. The server sends that frame again at once if the run is
      // still paused, and leaves it out if the run has gone on.
      const from = stopOf(frames) === "pause" ? frames.at(-2) : frames.at(-1);
      for await (const numbered of readFrames(client, initial.id, from?.id ?? 0, signal)) {
        if (stopOf(frames) === "pause") frames.pop();
        frames.push(numbered);
        addFrame(entries, numbered.frame);
        if (numbered.frame.type === "run.resumed") markDiscarded(frames, numbered.frame.discarded);
        // However many deltas arrive, the page is drawn at most once for each animation frame.
        if (drawn) requestAnimationFrame(draw);
        drawn = false;
        if (stopOf(frames) || numbered.frame.type === "step.start") reload();
      }
    }

    function draw(): void {
      drawn = true;
      setError(undefined);
      redraw();
    }

    async function follow(signal: AbortSignal): Promise<void> {
      while (stopOf(frames) !== "end") {
        try {
          const caughtUp = await withConnection(signal, read);
          // If the stream has reached a pause that the polled record does not show yet, keep reading. The pause may be
          // over before the record shows it, and then nothing would restart this effect.
          if (caughtUp && (pause !== false || stopOf(frames) !== "pause")) return;
        } catch (thrown) {
          if (signal.aborted || isMissing(thrown)) return;
          // A connection error is reported by the polled record instead, because a quiet stream would never clear it.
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

function markDiscarded(frames: readonly LoggedFrame[], blocks: readonly string[]): void {
  for (const logged of frames) {
    if ("text" in logged.frame && "id" in logged.frame && blocks.includes(logged.frame.id)) logged.discarded = true;
  }
}

/** Whether the frames that have been read stop at a pause, or at the run's end. */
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
    // A store error may mean that the frames could not be read, rather than that the run failed.
    if (error.code === "store_error" && !(await client.getRun(runId, { signal })).error) throw error;
    const { code, label, hook, message } = error;
    const frame = { type: "error", runId, code, label, hook, message } as Frame;
    yield { id: (stream.lastEventId ?? after) + 1, frame };
  }
}

// Over HTTP/1.1 a browser opens six connections to a server, for all of its tabs together. Once those are held, every
// request waits. So only two streams stay open, and the others take turns at a third connection.

const OPEN_STREAMS = 2;
const TURN_MS = 400;

/**
 * Calls `read` on a connection of its own if one is free, and otherwise for one short turn on the shared one. Resolves
 * with whether `read` finished.
 */
async function withConnection(signal: AbortSignal, read: (signal: AbortSignal) => Promise<void>): Promise<boolean> {
  const readAll = () => read(signal).then(() => true);
  function readBriefly(): Promise<boolean> {
    const turn = AbortSignal.timeout(TURN_MS);
    return read(AbortSignal.any([signal, turn])).then(
      () => true,
      (error) => (error === turn.reason ? false : Promise.reject(error)),
    );
  }

  // A page served over plain HTTP has no locks.
  const { locks } = navigator;
  if (!locks) return document.hasFocus() ? readAll() : readBriefly();
  for (let i = 0; i < OPEN_STREAMS; i++) {
    if (await locks.request(`hookline stream ${i}`, { ifAvailable: true }, (lock) => lock && readAll())) return true;
  }
  return locks.request("hookline turn", { signal }, readBriefly);
}
