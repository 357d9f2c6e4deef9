import type { Decision, PageQuery, RunQuery, RunRequest } from "../schema/requests.ts";
import type { AgentInfo, Item, Page, Run, RunSummary, Thread } from "../schema/runs.ts";
import type { Trace } from "../schema/trace.ts";
import { requireSuccess } from "./error.ts";
import type { NumberedFrame } from "./frames.ts";
import { type Call, createHttp, type HttpOptions, runPath } from "./http.ts";
import type { Reconnect } from "./link.ts";
import { createStream, type RunStream } from "./stream.ts";

export interface ClientOptions extends HttpOptions {
  reconnect?: Partial<Reconnect>;
}

interface Abortable {
  signal?: AbortSignal;
}

interface StartOptions extends Abortable {
  /** Repeating a request with the same key gives the first run again. */
  idempotencyKey?: string;
}

/** hookline's own API. Whatever goes wrong, it throws a `HooklineError`. */
export interface Client {
  /** Runs until the run ends or pauses, or answers at once for `background: true`. Throws if the run fails. */
  run(request: RunRequest, options?: StartOptions): Promise<Run>;
  /**
   * Starts a run and gives its events, across any cuts in the connection.
   * Leaving by `break` or an abort cancels the run, unless the request says `onDisconnect: "continue"`.
   */
  stream(request: RunRequest, options?: StartOptions): RunStream;
  /** Replays a run's events from the start, or from `after`, and then follows it. Leaving does nothing to the run. */
  events(runId: string, options?: Abortable & { after?: number }): RunStream;
  /** Decides an approval, and gives the run when it next ends or pauses. Throws if the run fails. */
  decide(runId: string, approvalId: string, decision: Decision, options?: Abortable): Promise<Run>;
  /** Decides an approval, and gives the events that follow. */
  decideStream(runId: string, approvalId: string, decision: Decision, options?: Abortable): RunStream;
  cancel(runId: string, options?: Abortable): Promise<Run>;
  getRun(runId: string, options?: Abortable): Promise<Run>;
  getTrace(runId: string, options?: Abortable): Promise<Trace>;
  listRuns(query?: Partial<RunQuery>, options?: Abortable): Promise<Page<RunSummary>>;
  listThreads(query?: Partial<PageQuery>, options?: Abortable): Promise<Page<Thread>>;
  listItems(threadId: string, query?: Partial<PageQuery>, options?: Abortable): Promise<Page<Item>>;
  deleteThread(threadId: string, options?: Abortable): Promise<void>;
  listAgents(options?: Abortable): Promise<Page<AgentInfo>>;
  /** In the Prometheus text format. */
  metrics(options?: Abortable): Promise<string>;
  health(options?: Abortable): Promise<{ status: "ok" }>;
}

export function createClient(options: ClientOptions): Client {
  const http = createHttp(options);
  const { attempts = 6, delayMs = 250, idleMs = 30_000 } = options.reconnect ?? {};
  const reconnect = { attempts, delayMs, idleMs };
  const post = (body: object, idempotencyKey?: string): Call => ({
    method: "POST",
    body,
    headers: { "idempotency-key": idempotencyKey },
  });
  const get = <T>(path: string, { signal }: Abortable = {}, query?: Call["query"]) =>
    http.json<T>(path, { query, signal });

  return {
    run: (request, { signal, idempotencyKey } = {}) =>
      http.json<Run>("v1/runs", { ...post(request, idempotencyKey), signal }).then(requireSuccess),

    // The server cannot tell a cut from a goodbye. So it is told to go on, and a goodbye is said with a cancel.
    stream: ({ onDisconnect, ...request }, { signal, idempotencyKey = randomKey() } = {}) =>
      createStream(http, reconnect, {
        opening: {
          path: "v1/runs/stream",
          call: post({ ...request, onDisconnect: onDisconnect ?? "continue" }, idempotencyKey),
        },
        cancelledBy: onDisconnect === "continue" || request.background ? undefined : onDisconnect ? "server" : "client",
        signal,
      }),

    events: (runId, { after, signal } = {}) => createStream(http, reconnect, { runId, after, signal }),

    decide: (runId, approvalId, decision, { signal } = {}) =>
      http.json<Run>(approvalPath(runId, approvalId), { ...post(decision), signal }).then(requireSuccess),

    decideStream: (runId, approvalId, decision, { signal } = {}) =>
      createStream(http, reconnect, {
        opening: { path: approvalPath(runId, approvalId), call: post(decision) },
        runId,
        begins: afterPause(approvalId),
        signal,
      }),

    cancel: (runId, { signal } = {}) => http.json(runPath(runId, "/cancel"), { method: "POST", signal }),
    getRun: (runId, options) => get(runPath(runId), options),
    getTrace: (runId, options) => get(runPath(runId, "/trace"), options),
    listRuns: (query, options) => get("v1/runs", options, query),
    listThreads: (query, options) => get("v1/threads", options, query),
    listItems: (threadId, query, options) => get(`${threadPath(threadId)}/items`, options, query),
    async deleteThread(threadId, { signal } = {}) {
      await http.text(threadPath(threadId), { method: "DELETE", signal });
    },
    listAgents: (options) => get("v1/agents", options),
    metrics: ({ signal } = {}) => http.text("metrics", { signal }),
    health: (options) => get("healthz", options),
  };
}

function approvalPath(runId: string, approvalId: string): string {
  return runPath(runId, `/approvals/${encodeURIComponent(approvalId)}`);
}

function threadPath(threadId: string): string {
  return `v1/threads/${encodeURIComponent(threadId)}`;
}

/** A replay leaves out the frame of a pause that is over, so the first gap in the ids after an approval marks its end. */
function afterPause(approvalId: string): (numbered: NumberedFrame) => boolean {
  let lastBefore: number | undefined;
  return ({ id, frame }) => {
    if (lastBefore !== undefined && id > lastBefore + 1) return true;
    if (lastBefore !== undefined || (frame.type === "approval.request" && frame.approvalId === approvalId)) {
      lastBefore = id;
    }
    return false;
  };
}

/** `crypto.randomUUID` is missing from pages that are served over plain HTTP. */
function randomKey(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(36)).join("-");
}
