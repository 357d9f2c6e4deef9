import type { DoneFrame, RunEvent } from "../schema/events.ts";
import type { Json } from "../schema/json.ts";
import type { Run } from "../schema/runs.ts";
import type { RunOptions } from "./api.ts";
import { connectionError, HooklineError, requireSuccess } from "./error.ts";
import { type Http, type Post, postResults, runPath } from "./http.ts";
import { createLink, type Position, type Reconnect, type Source } from "./link.ts";
import { parseObject } from "./schema.ts";
import { runTools } from "./tools.ts";

type Typed<Event, T> = Event extends { type: "output.ready" | "run.complete" }
  ? Omit<Event, "object"> & { object?: T }
  : Event;

/** A run's events, and last of all `done`. A newer server may send types that are not listed here. */
export type StreamEvent<T = Json> = Typed<RunEvent, T> | DoneFrame;

/** Sends nothing until it is iterated, and can be iterated once. It ends after `done`, or else it throws. */
export interface RunStream<T = Json> extends AsyncIterable<StreamEvent<T>> {
  /** Known by the first event. */
  readonly runId: string | undefined;
  readonly threadId: string | undefined;
  /** The id of the latest event, to give to `events` as `after`. */
  readonly lastEventId: number | undefined;
  /** How the run ended or paused, once it has. */
  readonly status: DoneFrame["status"] | undefined;
}

export function createStream<T>(
  http: Http,
  reconnect: Reconnect,
  { signal = new AbortController().signal, schema, tools }: RunOptions<T>,
  source: Source,
): RunStream<T> {
  const at: Position & { status: RunStream["status"] } = {
    runId: source.runId,
    threadId: undefined,
    lastEventId: source.after,
    status: undefined,
  };
  const readRun = () => http.json<Run>(runPath(at.runId ?? ""), { signal });

  /** At a pause, runs the tools that have handlers. Gives the request that answers them, unless there were none. */
  async function answerTools(runId: string): Promise<Post | undefined> {
    const results = tools ? await runTools(tools, (await readRun()).toolRequests, signal) : [];
    return results.length > 0 ? postResults(runId, results) : undefined;
  }

  async function* read(): AsyncGenerator<StreamEvent<T>> {
    signal.throwIfAborted();
    const link = createLink(http, reconnect, { ...source, tools }, at, signal);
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
            const next = frame.status === "paused" && (await answerTools(frame.runId));
            if (next) {
              link.goOn(next);
              break;
            }
            at.status = frame.status;
          }
          if (schema && "object" in frame) {
            yield { ...frame, object: await parseObject(schema, frame.object, { runId: at.runId }) };
          } else yield frame as StreamEvent<T>;
          if (at.status) return;
        }
      }
      // The run ended before the place that was asked for, so only its record can say how.
      at.status = requireSuccess(await readRun()).status as DoneFrame["status"];
    } finally {
      const parting = link.leave(at.status !== undefined);
      // An abort is answered at once. After `break`, the thread is free by the time that the next statement runs.
      if (!signal.aborted) await parting;
    }
  }

  const events = read();
  return Object.assign(at, { [Symbol.asyncIterator]: () => events });
}
