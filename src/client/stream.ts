import type { DoneFrame, Frame, RunEvent } from "../schema/events.ts";
import type { Json } from "../schema/json.ts";
import { unlessAborted } from "../util/async.ts";
import { sseParser } from "../util/sse.ts";
import type { RunOptions } from "./client.ts";
import {
  badResponse,
  connectionError,
  HooklineError,
  type Http,
  mayHaveBeenTaken,
  type Post,
  requireSuccess,
  runPath,
} from "./http.ts";
import { parseObject } from "./request.ts";
import { backOff, type Contact, hasAttemptsLeft, isTransient, readRun } from "./retry.ts";
import { nextAnswer, type ToolHandlers } from "./tools.ts";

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
  /** Whether the input joined a run that another request started. Known by the first event. */
  readonly joined: boolean;
  /** The id of the latest event, to give to `events` as `after`. */
  readonly lastEventId: number | undefined;
  /** How the run ended or paused, once it has. */
  readonly status: DoneFrame["status"] | undefined;
}

export function createStream<T>(
  http: Http,
  { signal = new AbortController().signal, schema, tools, onApproval }: RunOptions<T>,
  source: Source,
): RunStream<T> {
  const position: Position = {
    runId: source.runId,
    threadId: undefined,
    joined: false,
    lastEventId: source.after,
    status: undefined,
  };
  const currentRun = () => readRun(http, position.runId ?? "", signal);

  /** The request that answers a pause, if the handlers have an answer. */
  async function answerPause(): Promise<Post | undefined> {
    return tools || onApproval ? nextAnswer(await currentRun(), { tools, onApproval, signal }) : undefined;
  }

  async function* read(): AsyncGenerator<StreamEvent<T>> {
    signal.throwIfAborted();
    const frameReader = createFrameReader(http, { ...source, tools }, position, signal);
    try {
      for await (const frames of frameReader.frames()) {
        for (const { id, frame } of frames) {
          signal.throwIfAborted();
          if (frame.type === "error") throw new HooklineError(frame);
          position.lastEventId = id;
          if (frame.type === "done") {
            const isCancelledByCut = source.cancelledBy === "server" && !position.joined && frameReader.wasCut();
            if (frame.status === "cancelled" && isCancelledByCut) {
              throw connectionError("the stream was cut, which cancelled the run", { runId: position.runId });
            }
            const next = frame.status === "paused" && (await answerPause());
            if (next) {
              frameReader.resumeWith(next);
              break;
            }
            position.status = frame.status;
          }
          if (schema && "object" in frame) {
            yield { ...frame, object: await parseObject(schema, frame.object, { runId: position.runId }) };
          } else yield frame as StreamEvent<T>;
          if (position.status) return;
        }
      }
      // The run had ended before the requested position, so its status is read from its record.
      position.status = requireSuccess(await currentRun()).status as DoneFrame["status"];
    } finally {
      const closing = frameReader.close(position.status !== undefined);
      // An abort throws at once. A `break` waits for the cancel, so that the thread is free for the next statement.
      if (!signal.aborted) await closing;
    }
  }

  const events = read();
  return Object.assign(position, { [Symbol.asyncIterator]: () => events });
}

/** How a stream begins, and what happens to the run when the stream is left. */
interface Source {
  /** The request that starts or resumes the run. It must be safe to repeat. Without one, the run is only followed. */
  start?: Post;
  runId?: string;
  after?: number;
  /** Used when a reconnection must replay from the first frame. It is true of the frames that belong to this stream. */
  startsAt?: (numbered: NumberedFrame) => boolean;
  /** Who cancels the run when this stream is left. */
  cancelledBy?: "client" | "server";
  /** The request may join a run rather than start one. */
  mayJoin?: boolean;
  /** The stream answers a pause for one of these tools itself, and goes on. */
  tools?: ToolHandlers;
}

/** What a stream shows its caller of where it is. The stream and its reader both update it. */
type Position = { -readonly [Key in keyof RunStream & string]: RunStream[Key] };

/** Reads one stream's frames, reconnecting as often as it takes. */
interface FrameReader {
  /** The frames after the position, which the caller advances. It ends only if the server says that none are left. */
  frames(): AsyncGenerator<NumberedFrame[], undefined>;
  /** Resumes a paused run with this request, whose response gives the next frames. */
  resumeWith(request: Post): void;
  wasCut(): boolean;
  /** Closes the connection, and cancels an incomplete run if that is the client's job. Never rejects. */
  close(complete: boolean): Promise<void>;
}

/** A connection that lasts this long resets the count of failures, even if it brought no event. */
const STABLE_MS = 10_000;
/** The longest that cancelling a run may take, after its stream has been left. */
const CANCEL_TIMEOUT_MS = 5000;

function createFrameReader(http: Http, source: Source, position: Position, signal: AbortSignal): FrameReader {
  let { start } = source;
  let resuming = false;
  let mustCancel = source.cancelledBy === "client";
  let cut = false;
  let connection = new AbortController();
  let pending: Promise<Response> | undefined;
  let closing: Promise<void> | undefined;

  const reconnect = () => http.reconnectFor(position.runId);

  async function connect(): Promise<Response> {
    connection = new AbortController();
    const { path, options } = start ?? { path: runPath(position.runId ?? "", "/events"), options: {} };
    const headers = {
      ...options.headers,
      accept: "text/event-stream",
      "last-event-id": position.lastEventId?.toString(),
    };
    const giveUp = () => connection.abort(connectionError("the server does not answer", { runId: position.runId }));
    // A request that starts a run has no timeout, because it waits for hooks, however long they take.
    const timer = start ? undefined : setTimeout(giveUp, reconnect().idleMs);
    const sent = http.send(path, { ...options, headers, signal: connection.signal });
    const response = await sent.finally(() => clearTimeout(timer));
    // If a proxy hides the header, the run may be another's, and so must not be cancelled.
    if (source.mayJoin && !position.runId) position.joined = response.headers.get("x-hookline-joined") !== "false";
    position.runId ??= response.headers.get("x-run-id") ?? undefined;
    position.threadId ??= response.headers.get("x-thread-id") ?? undefined;
    if (position.runId) start = undefined;
    return response;
  }

  function isNew(numbered: NumberedFrame, replay: boolean): boolean {
    // A terminal frame is always new, because one that reports a failed store has no id of its own and repeats one.
    if (numbered.frame.type === "done" || numbered.frame.type === "error") return true;
    if (position.lastEventId !== undefined) return numbered.id > position.lastEventId;
    return !replay || (source.startsAt?.(numbered) ?? true);
  }

  /** Whether the run has ended or waits for someone else. From then on, leaving the stream does not cancel it. */
  function endsOrWaits(frame: Frame): boolean {
    if (frame.type === "tool.request") return !Object.hasOwn(source.tools ?? {}, frame.name);
    if (frame.type === "done") return frame.status !== "paused" || !source.tools;
    return frame.type === "approval.request" || frame.type === "error";
  }

  async function wasTaken(): Promise<boolean> {
    return start?.isRecordedIn?.(await readRun(http, position.runId ?? "", signal)) ?? true;
  }

  async function* frames(): AsyncGenerator<NumberedFrame[], undefined> {
    let contact: Contact = position.runId || http.hasSucceeded() ? "known" : "none";
    for (let failures = 0; ; failures++) {
      const replay = !start;
      let cause: HooklineError | undefined;
      try {
        pending = connect();
        const response = await unlessAborted(pending, signal);
        if (response.status === 204) return;
        contact = "working";
        const since = Date.now();
        for await (const read of readFrames(response, connection.signal, reconnect().idleMs)) {
          const fresh = read.filter((numbered) => isNew(numbered, replay));
          if (fresh.length > 0 || Date.now() - since >= STABLE_MS) failures = 0;
          if (fresh.some(({ frame }) => endsOrWaits(frame))) mustCancel = false;
          yield fresh;
          if (resuming) break;
        }
      } catch (error) {
        signal.throwIfAborted();
        if (!(error instanceof HooklineError)) throw error;
        // The connection was cut after the server had taken the decision or result, so the run only needs following.
        if (cut && mayHaveBeenTaken(error) && (await wasTaken())) start = undefined;
        else if (!isTransient(error, contact)) throw error;
        cause = error;
      }

      signal.throwIfAborted();
      cut = !resuming;
      if (resuming) {
        resuming = false;
        // Answering a pause is no failure, so the next connection starts from none.
        failures = -1;
        continue;
      }
      if (!hasAttemptsLeft(reconnect(), failures, contact)) {
        // The run is left to go on, so that the caller can pick it up again.
        mustCancel = false;
        throw contact === "working"
          ? connectionError("the stream was cut before the run ended", { runId: position.runId, cause })
          : cause;
      }
      await backOff(reconnect(), failures, signal);
    }
  }

  async function disconnect(): Promise<void> {
    signal.removeEventListener("abort", onAbort);
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(), CANCEL_TIMEOUT_MS);
    // A run cannot be cancelled without its id, so a request that is still pending is given time to bring it.
    if (mustCancel && pending && !position.runId) await unlessAborted(pending, deadline.signal).catch(() => {});
    connection.abort();
    if (mustCancel && position.runId && !position.joined) {
      await http.text(runPath(position.runId, "/cancel"), { method: "POST", signal: deadline.signal }).catch(() => {});
    }
    clearTimeout(timer);
  }

  function close(complete: boolean): Promise<void> {
    if (complete) mustCancel = false;
    closing ??= disconnect();
    return closing;
  }

  function resumeWith(request: Post): void {
    start = request;
    resuming = true;
  }

  const onAbort = () => close(false);
  signal.addEventListener("abort", onAbort);
  return { frames, resumeWith, wasCut: () => cut, close };
}

export interface NumberedFrame {
  id: number;
  frame: Frame;
}

/**
 * Yields the frames of one response, a network read at a time. It ends without an error if the connection breaks, is
 * silent for `idleMs` or is aborted, because only a terminal frame tells whether a stream is complete.
 */
async function* readFrames(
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
