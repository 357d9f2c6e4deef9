import type { DoneFrame, RunEvent } from "../schema/events.ts";
import type { Run } from "../schema/runs.ts";
import { connectionError, HooklineError, requireSuccess } from "./error.ts";
import { type Http, runPath } from "./http.ts";
import { createLink, type Position, type Reconnect, type Source } from "./link.ts";

/** A run's events, and last of all `done`. A newer server may send types that are not listed here. */
export type StreamEvent = RunEvent | DoneFrame;

/** Sends nothing until it is iterated, and can be iterated once. It ends after `done`, or else it throws. */
export interface RunStream extends AsyncIterable<StreamEvent> {
  /** Known by the first event. */
  readonly runId: string | undefined;
  readonly threadId: string | undefined;
  /** The id of the latest event, to give to `events` as `after`. */
  readonly lastEventId: number | undefined;
  /** How the run ended or paused, once it has. */
  readonly status: DoneFrame["status"] | undefined;
}

export function createStream(http: Http, reconnect: Reconnect, source: Source): RunStream {
  const at: Position & { status: RunStream["status"] } = {
    runId: source.runId,
    threadId: undefined,
    lastEventId: source.after,
    status: undefined,
  };

  async function* read(): AsyncGenerator<StreamEvent> {
    const { signal = new AbortController().signal } = source;
    signal.throwIfAborted();
    const link = createLink(http, reconnect, source, at, signal);
    try {
      for await (const frames of link.frames()) {
        for (const { id, frame } of frames) {
          signal.throwIfAborted();
          if (frame.type === "error") throw new HooklineError(frame);
          at.lastEventId = id;
          if (frame.type === "done") {
            if (frame.status === "cancelled" && source.cancelledBy === "server" && link.wasCut()) {
              throw connectionError("the stream was cut, which cancelled the run", { runId: at.runId });
            }
            at.status = frame.status;
          }
          yield frame;
          if (at.status) return;
        }
      }
      // The run ended before the place that was asked for, so only its record can say how.
      const run = requireSuccess(await http.json<Run>(runPath(at.runId ?? ""), { signal }));
      at.status = run.status as DoneFrame["status"];
    } finally {
      const parting = link.leave();
      // An abort is answered at once. After `break`, the thread is free by the time that the next statement runs.
      if (!signal.aborted) await parting;
    }
  }

  const events = read();
  return Object.assign(at, { [Symbol.asyncIterator]: () => events });
}
