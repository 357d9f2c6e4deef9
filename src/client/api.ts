import type { Json } from "../schema/json.ts";
import type { ClientResult, Decision, PageQuery, RunQuery, ThreadQuery, UsageQuery } from "../schema/requests.ts";
import type { AgentInfo, Item, Me, Page, Run, RunSummary, Thread, UsageRow } from "../schema/runs.ts";
import type { Trace } from "../schema/trace.ts";
import type { ExportLine } from "./export.ts";
import type { ClientRequest } from "./request.ts";
import type { Schema, TypedRun } from "./schema.ts";
import type { RunStream } from "./stream.ts";
import type { ToolHandlers } from "./tools.ts";

export interface Abortable {
  signal?: AbortSignal;
}

export interface RunOptions<T> extends Abortable {
  /** Checks and types `object`, and is not sent: for an agent that has an `output` of its own. */
  schema?: Schema<T>;
  /** When the run pauses for one of these client tools, it is run, and the run goes on. */
  tools?: ToolHandlers;
}

export interface StartOptions<T> extends RunOptions<T> {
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
   */
  stream<T = Json>(request: ClientRequest<T>, options?: StartOptions<T>): RunStream<T>;
  /** Replays a run's events from the start, or from `after`, and then follows it. Leaving does nothing to the run. */
  events<T = Json>(runId: string, options?: RunOptions<T> & { after?: number }): RunStream<T>;
  /** Gives a background run when it ends or pauses, by asking for it now and then. Throws if the run fails. */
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
