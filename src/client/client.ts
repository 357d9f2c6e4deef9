import type { AuditEntry, AuditQuery } from "../schema/audit.ts";
import type { Frame } from "../schema/events.ts";
import type { FileInfo } from "../schema/files.ts";
import type { Json } from "../schema/json.ts";
import type { ClientResult, Decision, PageQuery, RunQuery, ThreadQuery, UsageQuery } from "../schema/requests.ts";
import type { AgentInfo, Item, Me, Page, Run, RunSummary, Thread, UsageRow } from "../schema/runs.ts";
import type { Trace } from "../schema/trace.ts";
import {
  badResponse,
  connectionError,
  createHttp,
  HooklineError,
  type Http,
  type HttpOptions,
  mayHaveBeenTaken,
  type Post,
  pathTo,
  post,
  postDecision,
  postResults,
  type Reconnect,
  type RequestOptions,
  requireSuccess,
  runPath,
} from "./http.ts";
import { type CallOutcome, listPending, outcomeOfCall } from "./pending.ts";
import { type ClientRequest, isSchema, type Schema, type TypedRun, toRunRequest, typedRun } from "./request.ts";
import { pollRun, readRun, retry } from "./retry.ts";
import { createStream, type NumberedFrame, type RunStream } from "./stream.ts";
import { type ApprovalHandler, nextAnswer, type ToolHandlers } from "./tools.ts";

export interface Abortable {
  signal?: AbortSignal;
}

export interface RunOptions<T> extends Abortable {
  /** Checks and types `object`, and is not sent: for an agent that has an `output` of its own. */
  schema?: Schema<T>;
  /** When the run pauses for one of these client tools, it is run, and the run goes on. */
  tools?: ToolHandlers;
  /** When the run pauses for approval, this is asked about each call, and the run goes on. */
  onApproval?: ApprovalHandler;
}

interface StartOptions<T> extends RunOptions<T> {
  /** Repeating a request with the same key gives the first run again. */
  idempotencyKey?: string;
}

/** hookline's own API. Whatever goes wrong, it throws a `HooklineError`. */
export interface Client {
  /** Runs until the run ends or pauses, or answers at once for `background: true`. Throws if the run fails. */
  run<T = Json>(request: ClientRequest<T>, options?: StartOptions<T>): Promise<TypedRun<T>>;
  /**
   * Starts a run and gives its events, across any cuts in the connection.
   * Leaving by `break` or an abort cancels the run, unless the request says `onDisconnect: "continue"`.
   * A run that the request has joined is given from its first event, and is never cancelled.
   */
  stream<T = Json>(request: ClientRequest<T>, options?: StartOptions<T>): RunStream<T>;
  /** Replays a run's events from the start, or from `after`, and then follows it. Leaving does nothing to the run. */
  events<T = Json>(runId: string, options?: RunOptions<T> & { after?: number }): RunStream<T>;
  /** Polls a run, and gives it when it ends or pauses. Throws if the run fails. */
  wait<T = Json>(runId: string, options?: RunOptions<T>): Promise<TypedRun<T>>;

  /** Decides an approval, and gives the run when it next ends or pauses. Throws if the run fails. */
  decide<T = Json>(
    runId: string,
    approvalId: string,
    decision: Decision,
    options?: RunOptions<T>,
  ): Promise<TypedRun<T>>;
  /** Decides an approval, and gives the events that follow. */
  decideStream<T = Json>(runId: string, approvalId: string, decision: Decision, options?: RunOptions<T>): RunStream<T>;
  /** Answers calls to client tools, and gives the run when it next ends or pauses. Throws if the run fails. */
  sendResults<T = Json>(runId: string, results: ClientResult[], options?: RunOptions<T>): Promise<TypedRun<T>>;
  /** Answers calls to client tools, and gives the events that follow. */
  sendResultsStream<T = Json>(runId: string, results: ClientResult[], options?: RunOptions<T>): RunStream<T>;

  /** The runs of a thread's calls that did not wait and still await approval, oldest first. Decide them as any other. */
  listPending(threadId: string, options?: Abortable): Promise<Run[]>;
  /** Polls the run of such a call until it has ended, whoever decides it, and finds the run that its outcome joined. */
  waitForOutcome(pendingRunId: string, options?: Abortable): Promise<CallOutcome>;

  cancel(runId: string, options?: Abortable): Promise<Run>;
  getRun(runId: string, options?: Abortable): Promise<Run>;
  getTrace(runId: string, options?: Abortable): Promise<Trace>;
  listRuns(query?: Partial<RunQuery>, options?: Abortable): Promise<Page<RunSummary>>;

  getThread(threadId: string, options?: Abortable): Promise<Thread>;
  listThreads(query?: Partial<ThreadQuery>, options?: Abortable): Promise<Page<Thread>>;
  listItems(threadId: string, query?: Partial<PageQuery>, options?: Abortable): Promise<Page<Item>>;
  renameThread(threadId: string, title: string, options?: Abortable): Promise<Thread>;
  deleteThread(threadId: string, options?: Abortable): Promise<void>;
  getFile(fileId: string, options?: Abortable): Promise<Blob>;

  me(options?: Abortable): Promise<Me>;
  usage(query?: Partial<UsageQuery>, options?: Abortable): Promise<{ data: UsageRow[] }>;
  /** For admins: what hooks and approvers did, newest first. */
  listAudit(query?: Partial<AuditQuery>, options?: Abortable): Promise<Page<AuditEntry>>;
  /** Sends nothing until it is iterated. */
  exportUser(user: string, options?: Abortable): AsyncIterable<ExportLine>;
  eraseUser(user: string, options?: Abortable): Promise<void>;

  /** With `internal`, also those that only other agents run. */
  listAgents(options?: Abortable & { internal?: boolean }): Promise<Page<AgentInfo>>;
  /** In the Prometheus text format. */
  metrics(options?: Abortable): Promise<string>;
  health(options?: Abortable): Promise<{ status: "ok" }>;
  /** Throws while the store cannot be written. */
  ready(options?: Abortable): Promise<{ status: "ok" }>;
}

export interface ClientOptions extends HttpOptions {
  reconnect?: Partial<Reconnect>;
}

export function createClient(options: ClientOptions): Client {
  const http = createHttp(options, options.reconnect ?? {});
  const get = <T>(path: string, { signal }: Abortable = {}, query?: RequestOptions["query"]) =>
    http.json<T>(path, { query, signal });
  const remove = async (path: string, { signal }: Abortable = {}) =>
    void (await http.text(path, { method: "DELETE", signal }));

  const client: Client = {
    ...runMethods(http),
    listPending: (threadId, options) => listPending(client, threadId, options),
    async waitForOutcome(runId, { signal } = {}) {
      return outcomeOfCall(client, await pollRun(http, runId, ({ endedAt }) => endedAt !== null, signal), { signal });
    },
    cancel: (runId, { signal } = {}) => http.json(runPath(runId, "/cancel"), { method: "POST", signal }),
    getRun: (runId, options) => get(runPath(runId), options),
    getTrace: (runId, options) => get(runPath(runId, "/trace"), options),
    listRuns: (query, options) => get("v1/runs", options, query),

    getThread: (threadId, options) => get(pathTo("threads", threadId), options),
    listThreads: (query, options) => get("v1/threads", options, query),
    listItems: (threadId, query, options) => get(pathTo("threads", threadId, "/items"), options, query),
    renameThread: (threadId, title, { signal } = {}) =>
      http.json(pathTo("threads", threadId), { method: "PATCH", body: { title }, signal }),
    deleteThread: (threadId, options) => remove(pathTo("threads", threadId), options),
    getFile: (fileId, { signal } = {}) => http.blob(pathTo("files", fileId), { signal }),

    me: (options) => get("v1/me", options),
    usage: (query, options) => get("v1/usage", options, query),
    listAudit: (query, options) => get("v1/audit", options, query),
    exportUser: (user, { signal } = {}) => readExport(http, pathTo("users", user, "/export"), signal),
    eraseUser: (user, options) => remove(pathTo("users", user), options),

    listAgents: (options) => get("v1/agents", options, { internal: options?.internal ? "true" : undefined }),
    metrics: ({ signal } = {}) => http.text("metrics", { signal }),
    health: (options) => get("healthz", options),
    ready: (options) => get("readyz", options),
  };
  return client;
}

type RunMethods = Pick<
  Client,
  "run" | "stream" | "events" | "wait" | "decide" | "decideStream" | "sendResults" | "sendResultsStream"
>;

/** The methods that start or resume a run, or follow one until it ends or pauses. */
function runMethods(http: Http): RunMethods {
  const send = ({ path, options }: Post, signal?: AbortSignal) => http.json<Run>(path, { ...options, signal });

  const whenStopped = (runId: string, signal?: AbortSignal) =>
    pollRun(http, runId, ({ status }) => status !== "running", signal);

  /** A server that is shutting down answers while the run is still running. The run is then polled until it stops. */
  const pollIfRunning = (run: Run, signal?: AbortSignal) =>
    run.status === "running" ? whenStopped(run.id, signal) : run;

  /** Sends a decision or results, and gives the run when it next ends or pauses. */
  async function answer(runId: string, request: Post, signal?: AbortSignal): Promise<Run> {
    async function attempt(isRepeat: boolean): Promise<Run | HooklineError> {
      try {
        return await send(request, signal);
      } catch (error) {
        if (isRepeat && error instanceof HooklineError && mayHaveBeenTaken(error)) return error;
        throw error;
      }
    }
    const answered = await retry(http.reconnectFor(runId), "known", signal, attempt);
    if (!(answered instanceof HooklineError)) return pollIfRunning(answered, signal);

    // An earlier attempt may have been taken before its connection was cut.
    if (request.isRecordedIn?.(await readRun(http, runId, signal)) === false) throw answered;
    const run = await whenStopped(runId, signal);
    if (request.isRecordedIn || run.status !== "cancelled") return run;
    throw connectionError("the request was cut, and the run was cancelled", { runId });
  }

  /** Answers each pause that the handlers can answer, and gives the run once it has ended or waits for something else. */
  async function finish<T>(first: Run, options: RunOptions<T>): Promise<TypedRun<T>> {
    for (let run = first; ; ) {
      const next = await nextAnswer(requireSuccess(run), options);
      if (!next) return typedRun(run, options.schema);
      run = await answer(run.id, next, options.signal);
    }
  }

  return {
    async run(request, options = {}) {
      const { signal, idempotencyKey } = options;
      // Any other run ends with its request, so there would be nothing to come back for.
      const outlivesRequest = request.background || request.onDisconnect === "continue";
      const key = idempotencyKey ?? (outlivesRequest ? randomKey() : undefined);
      const create = post("v1/runs", () => toRunRequest(request), key);
      const start = () => send(create, signal);
      const contact = http.hasSucceeded() ? "known" : "none";
      const run = await (outlivesRequest ? retry(http.reconnectFor(), contact, signal, start) : start());
      return finish(request.background ? run : await pollIfRunning(run, signal), withSchema(request, options));
    },

    // The server cannot tell a lost connection from a client that left on purpose. So by default it is told to continue
    // the run, and the client cancels the run itself when the stream is left.
    stream({ onDisconnect, ...request }, options = {}) {
      const body = () => toRunRequest({ ...request, onDisconnect: onDisconnect ?? "continue" });
      const outlivesStream = onDisconnect === "continue" || request.background;
      return createStream(http, withSchema(request, options), {
        start: post("v1/runs/stream", body, options.idempotencyKey ?? randomKey()),
        mayJoin: request.ifBusy === "join",
        cancelledBy: outlivesStream ? undefined : onDisconnect ? "server" : "client",
      });
    },

    events: (runId, options = {}) => createStream(http, options, { runId, after: options.after }),

    wait: async (runId, options = {}) => finish(await whenStopped(runId, options.signal), options),

    decide: async (runId, approvalId, decision, options = {}) =>
      finish(await answer(runId, postDecision(runId, approvalId, decision), options.signal), options),

    decideStream: (runId, approvalId, decision, options = {}) =>
      createStream(http, options, {
        start: postDecision(runId, approvalId, decision),
        runId,
        startsAt: afterPause((frame) => frame.type === "approval.request" && frame.approvalId === approvalId),
      }),

    sendResults: async (runId, results, options = {}) =>
      finish(await answer(runId, postResults(runId, results), options.signal), options),

    sendResultsStream: (runId, results, options = {}) =>
      createStream(http, options, {
        start: postResults(runId, results),
        runId,
        startsAt: afterPause((frame) => frame.type === "tool.request" && frame.callId === results[0]?.callId),
      }),
  };
}

function withSchema<T>(
  { output }: ClientRequest<T>,
  { schema, tools, onApproval, signal }: RunOptions<T>,
): RunOptions<T> {
  const sent = output?.schema;
  return { tools, onApproval, signal, schema: schema ?? (isSchema(sent) ? sent : undefined) };
}

/**
 * Finds where a replay passes the pause whose request `isWait` matches. A replay leaves out the `done` frame of a pause
 * that is over, so that place is the first gap in the ids after the request.
 */
function afterPause(isWait: (frame: Frame) => boolean): (numbered: NumberedFrame) => boolean {
  let lastBefore: number | undefined;
  return ({ id, frame }) => {
    if (lastBefore !== undefined && id > lastBefore + 1) return true;
    if (lastBefore !== undefined || isWait(frame)) lastBefore = id;
    return false;
  };
}

/** `crypto.randomUUID` is missing from pages that are served over plain HTTP. */
export function randomKey(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(36)).join("-");
}

export type ExportLine =
  | { type: "thread"; thread: Thread }
  | { type: "run"; run: Run }
  | { type: "file"; file: FileInfo & { data: string } }
  | { type: "usage"; usage: UsageRow };

/** Yields each line of an export as it is read. Throws if the export is cut short. */
async function* readExport(http: Http, path: string, signal?: AbortSignal): AsyncGenerator<ExportLine, void> {
  const response = await http.send(path, { signal });
  const reader = response.body?.getReader();
  const decoder = new TextDecoder();
  const cut = (cause?: unknown): never => {
    signal?.throwIfAborted();
    throw connectionError("the export was cut short", { cause });
  };
  let unfinished = "";
  try {
    if (!response.headers.get("content-type")?.includes("ndjson")) throw badResponse(response, "JSON lines");
    for (let read = await reader?.read().catch(cut); read?.value; read = await reader?.read().catch(cut)) {
      const lines = decoder.decode(read.value, { stream: true }).split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) yield parseLine(line, response);
    }
    if (unfinished) cut();
  } finally {
    void reader?.cancel().catch(() => {});
  }
}

function parseLine(text: string, response: Response): ExportLine {
  let line: ExportLine | { type: "error"; error: { code: string; message: string } };
  try {
    line = JSON.parse(text);
  } catch {
    throw badResponse(response, "JSON lines");
  }
  if (line.type === "error") throw new HooklineError(line.error);
  return line;
}
