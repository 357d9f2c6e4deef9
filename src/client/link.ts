import type { Frame } from "../schema/events.ts";
import { sleep } from "../util/async.ts";
import { unlessAborted } from "./abort.ts";
import { connectionError, HooklineError } from "./error.ts";
import { type NumberedFrame, readFrames } from "./frames.ts";
import { type Http, type Post, runPath } from "./http.ts";
import type { ToolHandlers } from "./tools.ts";

export interface Reconnect {
  /** How many times in a row to try again with nothing to show for it. The default is 6. */
  attempts: number;
  /** The first wait, which doubles up to 20 times itself. The default is 250. */
  delayMs: number;
  /** A connection that is silent for this long is taken as cut. The server pings every 5 s. The default is 30,000. */
  idleMs: number;
}

/** How one kind of stream begins, and what leaving it means. */
export interface Source {
  /** The request that sets the run going. It must be safe to repeat. With none, the run is only followed. */
  opening?: Post;
  runId?: string;
  after?: number;
  /** With no `after`: tells, frame by frame, when a replay from the start has reached the place to begin. */
  begins?: (numbered: NumberedFrame) => boolean;
  /** Who cancels the run when this stream is left. */
  cancelledBy?: "client" | "server";
  /** A pause for one of these is a part of the stream, not its end. */
  tools?: ToolHandlers;
}

export interface Position {
  runId: string | undefined;
  threadId: string | undefined;
  lastEventId: number | undefined;
}

/** One stream, over as many connections as it takes. */
export interface Link {
  /** The frames after the position, which their reader advances. It ends only if the server says that none are left. */
  frames(): AsyncGenerator<NumberedFrame[], undefined>;
  /** After a pause: the next frames are those that this request brings. */
  goOn(request: Post): void;
  wasCut(): boolean;
  /** Releases the connection. Unless the stream was `whole`, cancels the run if that falls to the client. Never rejects. */
  leave(whole: boolean): Promise<void>;
}

/** A server that has never answered is more likely the wrong address than a passing fault. */
const FIRST_ATTEMPTS = 2;
const LONGEST_DELAY_FACTOR = 20;
/** A connection that lasts this long was sound, even if the run had nothing to say. */
const SOUND_MS = 10_000;
/** The longest that cancelling a run may take, after its stream has been left. */
const PARTING_MS = 5000;

export function createLink(http: Http, reconnect: Reconnect, source: Source, at: Position, signal: AbortSignal): Link {
  let { opening } = source;
  let resuming = false;
  let owned = source.cancelledBy === "client";
  let cut = false;
  let connection = new AbortController();
  let answer: Promise<Response> | undefined;
  let parting: Promise<void> | undefined;

  async function connect(): Promise<Response> {
    connection = new AbortController();
    const { path, call } = opening ?? { path: runPath(at.runId ?? "", "/events"), call: {} };
    const headers = { ...call.headers, accept: "text/event-stream", "last-event-id": at.lastEventId?.toString() };
    const giveUp = () => connection.abort(connectionError("the server does not answer", { runId: at.runId }));
    // An opening request waits on hooks, for as long as they take.
    const timer = opening ? undefined : setTimeout(giveUp, reconnect.idleMs);
    const sent = http.send(path, { ...call, headers, signal: connection.signal });
    const response = await sent.finally(() => clearTimeout(timer));
    at.runId ??= response.headers.get("x-run-id") ?? undefined;
    at.threadId ??= response.headers.get("x-thread-id") ?? undefined;
    if (at.runId) opening = undefined;
    return response;
  }

  function isNew(numbered: NumberedFrame, replay: boolean): boolean {
    // A terminal frame may repeat an id: one that reports a broken store has none of its own.
    if (numbered.frame.type === "done" || numbered.frame.type === "error") return true;
    if (at.lastEventId !== undefined) return numbered.id > at.lastEventId;
    return !replay || (source.begins?.(numbered) ?? true);
  }

  /** Whether the run has ended, or waits for someone else. Leaving then does nothing to it. */
  function isStop(frame: Frame): boolean {
    if (frame.type === "tool.request") return !Object.hasOwn(source.tools ?? {}, frame.name);
    if (frame.type === "done") return frame.status !== "paused" || !source.tools;
    return frame.type === "approval.request" || frame.type === "error";
  }

  async function* frames(): AsyncGenerator<NumberedFrame[], undefined> {
    let reached = false;
    for (let failures = 0; ; failures++) {
      const replay = !opening;
      let cause: HooklineError | undefined;
      try {
        answer = connect();
        const response = await unlessAborted(answer, signal);
        if (response.status === 204) return;
        reached = true;
        const since = Date.now();
        for await (const read of readFrames(response, connection.signal, reconnect.idleMs)) {
          const fresh = read.filter((numbered) => isNew(numbered, replay));
          if (fresh.length > 0 || Date.now() - since >= SOUND_MS) failures = 0;
          if (fresh.some(({ frame }) => isStop(frame))) owned = false;
          yield fresh;
          if (resuming) break;
        }
      } catch (error) {
        signal.throwIfAborted();
        if (!(error instanceof HooklineError)) throw error;
        // The decision or result whose answer was lost did arrive.
        if (cut && error.code === "already_decided") opening = undefined;
        else if (!isPassing(error, reached)) throw error;
        cause = error;
      }

      signal.throwIfAborted();
      cut = !resuming;
      if (resuming) {
        resuming = false;
        failures = -1;
        continue;
      }
      if (failures >= Math.min(reconnect.attempts, reached ? Infinity : FIRST_ATTEMPTS)) {
        // The run is left to go on, so that the caller can pick it up again.
        owned = false;
        throw reached ? connectionError("the stream was cut before the run ended", { runId: at.runId, cause }) : cause;
      }
      const jitter = 0.75 + Math.random() / 2;
      await sleep(reconnect.delayMs * Math.min(2 ** failures, LONGEST_DELAY_FACTOR) * jitter, signal);
    }
  }

  async function part(): Promise<void> {
    signal.removeEventListener("abort", onAbort);
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(), PARTING_MS);
    // A run whose id has yet to arrive could never be cancelled, so its request is given a moment more.
    if (owned && answer && !at.runId) await unlessAborted(answer, deadline.signal).catch(() => {});
    connection.abort();
    if (owned && at.runId) {
      await http.text(runPath(at.runId, "/cancel"), { method: "POST", signal: deadline.signal }).catch(() => {});
    }
    clearTimeout(timer);
  }

  function leave(whole: boolean): Promise<void> {
    if (whole) owned = false;
    parting ??= part();
    return parting;
  }

  function goOn(request: Post): void {
    opening = request;
    resuming = true;
  }

  const onAbort = () => leave(false);
  signal.addEventListener("abort", onAbort);
  return { frames, goOn, wasCut: () => cut, leave };
}

/** A refusal of the first request is the caller's to judge. Later ones may come from a server that is restarting. */
function isPassing({ code, status = 0 }: HooklineError, reached: boolean): boolean {
  return code === "connection_error" || (reached && (status >= 500 || status === 429));
}
