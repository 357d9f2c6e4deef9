import type { Auth } from "../hooks/types.ts";
import type { AuditEntry, AuditQuery } from "../schema/audit.ts";
import { Refusal } from "../schema/errors.ts";
import type { RunEvent } from "../schema/events.ts";
import { newCallId } from "../schema/ids.ts";
import type { PageQuery, RunQuery, RunRequest, ThreadQuery, UsageQuery } from "../schema/requests.ts";
import type { Item, Page, Run, RunSummary, Thread, UsageRow } from "../schema/runs.ts";
import { isConfined, owns, type Scope } from "../schema/scope.ts";
import type { Protocol } from "../schema/terms.ts";
import { hasEnded } from "../schema/terms.ts";
import type { Trace } from "../schema/trace.ts";
import { memoryStore } from "../store/memory/store.ts";
import { type RunRecord, SKIP_SEAL, StoreError } from "../store/store.ts";
import { lazy } from "../util/async.ts";
import { describeThrown, isInstance, messageOf } from "../util/thrown.ts";
import { TransientMap } from "../util/transient-map.ts";
import { keepAlive } from "../util/workerd.ts";
import { RefusalQuota } from "./audit/refusals.ts";
import { Reviews } from "./calls/review.ts";
import { type AgentDescription, type Agents, buildAgents, describeAgent, findAgent } from "./config/agents.ts";
import type { CheckedConfig, Limits } from "./config/config.ts";
import type { Answerer } from "./control.ts";
import type { EmbeddingHandle, EmbeddingJob } from "./entrance/embedding.ts";
import type { WaitAnswer } from "./pause/answers.ts";
import { Admission } from "./process/admission.ts";
import { Budgets, requirePrices } from "./process/budgets.ts";
import { createLog, type Log } from "./process/log.ts";
import { Metrics } from "./process/metrics.ts";
import { afterEarlierLoad, checkSecret } from "./process/startup.ts";
import { recover, Sweeper, shutDown } from "./process/sweeper.ts";
import type { WorkerHost } from "./process/worker.ts";
import type { Feed } from "./readers/feed.ts";
import { follow, type RunHandle, readOwnRun, readRun, requireEventLog, withItems } from "./readers/follow.ts";
import { FramePages } from "./readers/frame-pages.ts";
import { type Starter, start } from "./requests.ts";
import { CANCEL_REASON, Cancelled } from "./run/abort.ts";
import type { ActiveRun } from "./run/run.ts";
import { storedTrace } from "./run/span-pages.ts";
import { createRun } from "./run/start.ts";
import type { RunHints } from "./run/state.ts";
import { Sealer } from "./seal.ts";
import type { Services } from "./services.ts";
import {
  fileReader,
  itemGroups,
  madeItems,
  runJson,
  type StoredFile,
  sealedText,
  threadItems,
} from "./threads/items.ts";

const control = lazy(() => import("./control.ts"));
const offers = lazy(() => import("./join/offer.ts"));
const replay = lazy(() => import("./readers/replay.ts"));
const storedEvents = lazy(() => import("./passthrough/stored-events.ts"));

/** What a run leaves for the requests that follow it. */
export interface Kept {
  /** Its latest `Starter.keep`. It is raw, so no response may have it. */
  text?: string;
  /** Under passthrough, the first place that each of its requests left free, by the last call that the request answered. */
  places: Record<string, number>;
}

/**
 * All that a server can do, with no HTTP in it. Every method takes its caller, and what that caller may not see does
 * not exist. What the runtime will not do, it refuses by throwing a `Refusal`.
 */
export interface Runtime {
  /** Those that have routes. */
  readonly agents: readonly AgentDescription[];
  /** Those that only other agents run. */
  readonly internalAgents: readonly AgentDescription[];
  /** Both kinds, with their hooks and tools. */
  readonly builtAgents: Agents;
  readonly limits: Limits;
  readonly metrics: Metrics;
  readonly log: Log;
  readonly closing: boolean;
  /** Whether it has work in hand that no request may be waiting for. */
  readonly isBusy: boolean;
  /** Only on workerd, with the memory store. */
  readonly worker: WorkerHost | undefined;

  /** Whether the model that a request on this route names speaks the route's protocol itself. */
  speaks(agent: string, model: string | undefined, protocol: Protocol): boolean;
  /** Whether the agent stores the text of a run that nobody will go on from. */
  storesAll(agent: string): boolean;
  start(request: RunRequest, starter: Starter): Promise<RunHandle>;
  embed(job: EmbeddingJob, starter: Pick<Starter, "auth" | "headers" | "signal">): Promise<EmbeddingHandle>;
  /** Gives a paused run decisions, results, or both. */
  answer(runId: string, answers: readonly WaitAnswer[], answerer: Answerer): Promise<RunHandle>;
  /** The run that these answers are for. If the caller cannot read it, the refusal is that of `answer`. */
  answeredRun(auth: Auth, runId: string, answers: readonly WaitAnswer[]): Promise<Run>;
  cancel(scope: Scope, runId: string): Promise<Run>;
  /** Null if the run has ended and has nothing after that frame. */
  follow(scope: Scope, runId: string, after: number): Promise<Followed | null>;
  /** Follows a run from its start, without the replies that were cut. It is for an encoder: the frames have no ids. */
  replay(scope: Scope, runId: string): Promise<Pick<RunHandle, "run" | "feed">>;
  run(scope: Scope, runId: string): Promise<Run>;
  /** The same as JSON, in pieces that are read as they are asked for. */
  runJson(scope: Scope, runId: string): Promise<RunFacts & { json: AsyncGenerator<string, void> }>;
  /** The run without its items. */
  summary(scope: Scope, runId: string): Promise<RunSummary>;
  /** Whether the run has gone on after losing its process or its store. */
  wasResumed(scope: Scope, runId: string): Promise<boolean>;
  /** A run's items without the long history that it may have been sent. */
  madeItems(scope: Scope, runId: string): Promise<Item[]>;
  kept(scope: Scope, runId: string): Promise<Kept>;
  /** Under passthrough, the published events of each of a run's stored responses. */
  responses(scope: Scope, runId: string): Promise<RunEvent[][]>;
  /** The caller's own run that has such a response with this item of its provider's. */
  runWithItem(auth: Auth, id: string): Promise<string | undefined>;
  trace(scope: Scope, runId: string): Promise<Trace>;
  runs(scope: Scope, query: RunQuery): Promise<Page<RunSummary>>;

  thread(scope: Scope, threadId: string): Promise<Thread>;
  threads(scope: Scope, query: ThreadQuery): Promise<Page<Thread>>;
  items(scope: Scope, threadId: string, query: PageQuery): Promise<Page<Item>>;
  file(scope: Scope, fileId: string): Promise<StoredFile>;
  /** The same for a request that reads many. */
  fileReader(scope: Scope): (fileId: string) => Promise<StoredFile>;
  renameThread(scope: Scope, threadId: string, title: string): Promise<Thread>;
  deleteThread(scope: Scope, threadId: string): Promise<void>;

  /** Only for admins. */
  audit(scope: Scope, query: AuditQuery): Promise<Page<AuditEntry>>;
  usage(scope: Scope, query: UsageQuery): Promise<UsageRow[]>;
  /** JSON lines, in pieces. */
  exportUser(scope: Scope, user: string): AsyncGenerator<string, void>;
  eraseUser(scope: Scope, user: string): Promise<void>;

  /** Does a slice of the work that no request asks for, and says whether more is due. Never rejects. */
  sweep(): Promise<boolean>;
  /** Rejects unless the store can be written. */
  probe(): Promise<void>;
  /** What a client may be told of anything thrown. If that hides something, it is logged. */
  refusal(error: unknown): Refusal;
  close(drainMs: number): Promise<void>;
}

export type RunFacts = Pick<RunHandle, "run" | "isResumable" | "isJoined">;

export interface Followed extends RunFacts {
  feed: Feed;
  /** There is nothing to read yet. */
  idle: boolean;
}

/**
 * Opens the store, and resumes or ends the runs that the last process left running. Unless it `sweepsItself`, it
 * sets no timer for its sweeps, and the caller must call `sweep`.
 */
export function createRuntime(config: CheckedConfig, { sweepsItself = true } = {}): Promise<Runtime> {
  const file = config.store?.file;
  const open = () => openRuntime(config, sweepsItself);
  return file !== undefined && globalThis.process.execArgv.includes("--hot") ? afterEarlierLoad(file, open) : open();
}

async function openRuntime(config: CheckedConfig, sweepsItself: boolean): Promise<Runtime> {
  const services = createServices(config);
  const { store, limits, metrics, log, admission, live } = services;
  if (limits.costPerDay) await requirePrices(services.agents);
  const sweeper = new Sweeper(services, sweepsItself);
  for (const warning of services.warnings) log("warn", warning);
  if (keepAlive && store.kind === "memory") {
    const { WorkerHost } = await import("./process/worker.ts");
    services.worker = new WorkerHost(log, () => void sweeper.sweep());
  }

  function onCancel(runId: string): void {
    live.get(runId)?.abort.stop(new Cancelled(CANCEL_REASON));
    const pending = services.pendingRecovery.get(runId);
    if (pending?.waitsUntil) pending.waitsUntil = 0;
  }

  await store.open(onCancel, {
    onLapse() {
      for (const { checkpointer } of live.values()) checkpointer?.verify();
    },
    // The sender goes on sending until it has an answer, so a failure loses nothing.
    onMessage: (runId, sealed) =>
      void offers()
        .then(({ receiveMail }) => receiveMail(services, runId, sealed))
        .catch(() => {}),
  });
  for (const step of [checkSecret, recover]) {
    await step(services).catch(async (error) => {
      // On a full disk the server must still start, so that room can be made. The sweeps will try to recover again.
      if (error instanceof StoreError) return;
      await store.close();
      throw error;
    });
  }
  // An empty memory store needs no sweep before its first run, and some platforms allow no timer at startup.
  if (store.kind !== "memory" || live.size > 0) sweeper.start();

  const described = [...services.agents.values()].map(describeAgent);
  const toShow = (scope: Scope, runId: string) => readRun(services, scope, runId, SKIP_SEAL);
  let closed: Promise<void> | undefined;
  return {
    agents: described.filter(({ internal }) => !internal),
    internalAgents: described.filter(({ internal }) => internal),
    builtAgents: services.agents,
    limits,
    metrics,
    log,
    worker: services.worker,
    get closing() {
      return admission.closing;
    },
    get isBusy() {
      return sweeper.isBusy || live.size + services.detached.size + services.pendingRecovery.size > 0;
    },

    storesAll: (name) => findAgent(services.agents, name).transcript !== "on-request",
    speaks(name, model, protocol) {
      const agent = findAgent(services.agents, name);
      return (model === undefined ? agent.model : agent.models.require(model, protocol)).protocol === protocol;
    },
    start(request, starter) {
      sweeper.start();
      return start(services, request, starter);
    },
    async embed(job, starter) {
      sweeper.start();
      return (await import("./entrance/embedding.ts")).embed(services, job, starter);
    },
    async answer(runId, answers, answerer) {
      sweeper.start();
      return (await control()).answer(services, runId, answers, answerer);
    },
    answeredRun: async (auth, runId, answers) =>
      withItems(services, await (await control()).readAnswered(services, auth, runId, answers)),
    async cancel(scope, runId) {
      sweeper.start();
      return (await control()).cancel(services, scope, runId);
    },
    async follow(scope, runId, after) {
      const record = await toShow(scope, runId);
      requireEventLog(record);
      const { run, lastFrame } = record;
      if (hasEnded(run.status) && after >= lastFrame) return null;
      const idle = after >= lastFrame && (await store.frames(runId, after)).lines.length === 0;
      return { run, isResumable: Boolean(record.resume), idle, feed: follow(services, record, after) };
    },
    replay: async (scope, runId) => (await replay()).replayHandle(services, await toShow(scope, runId)),
    run: async (scope, runId) => withItems(services, await toShow(scope, runId)),
    async runJson(scope, runId) {
      const { run, resume } = await toShow(scope, runId);
      return { run, isResumable: Boolean(resume), json: runJson(run, itemGroups(store, runId)) };
    },
    summary: async (scope, runId) => (await toShow(scope, runId)).run,
    wasResumed: async (scope, runId) => Boolean((await toShow(scope, runId)).resume?.attempt),
    async madeItems(scope, runId) {
      await toShow(scope, runId);
      return madeItems(store, runId);
    },
    kept: async (scope, runId) => readKept(services, await readOwnRun(services, scope, runId)),
    responses: async (scope, runId) =>
      (await storedEvents()).readResponses(services, await readOwnRun(services, scope, runId)),
    runWithItem: async (auth, id) => (await storedEvents()).runWithItem(services, auth, id),
    async trace(scope, runId) {
      const record = await toShow(scope, runId);
      return live.get(runId)?.trace() ?? storedTrace(services.store, record);
    },
    runs: (scope, query) => store.runs(scope, query),

    thread: async (scope, threadId) => found(await store.thread(scope, threadId)),
    threads: (scope, query) => store.threads(scope, query),
    items: (scope, threadId, query) => threadItems(store, scope, threadId, query),
    file: (scope, fileId) => fileReader(store, scope)(fileId),
    fileReader: (scope) => fileReader(store, scope),
    renameThread: async (scope, threadId, title) => found(await store.renameThread(scope, threadId, title)),
    deleteThread: async (scope, threadId) => (await control()).deleteThread(services, scope, threadId),

    async audit(scope, query) {
      if (isConfined(scope)) throw new Refusal("forbidden", "only an admin may read the audit log");
      return store.audit(scope.tenant, query);
    },
    usage: (scope, query) => store.usage(scope, query),
    async *exportUser(scope, user) {
      requireUser(scope, user);
      yield* (await import("./threads/export.ts")).exportUser(store, scope.tenant, user);
    },
    async eraseUser(scope, user) {
      requireUser(scope, user);
      return (await control()).eraseUser(services, scope.tenant, user);
    },

    sweep: () => sweeper.sweep(),
    probe: () => store.probe(),
    refusal: (error) => refusalOf(error, services),
    close(drainMs) {
      closed ??= shutDown(services, sweeper, drainMs);
      return closed;
    },
  };
}

export function createServices(config: CheckedConfig): Services {
  const { store = memoryStore(), limits } = config;
  const live: Services["live"] = new TransientMap();
  const log = createLog(config.log);
  const budgets = new Budgets(store);
  const services: Services = {
    ...buildAgents(config),
    store,
    limits,
    sealer: new Sealer(store),
    admission: new Admission(limits, budgets, log),
    budgets,
    refusals: new RefusalQuota(),
    reviews: new Reviews(),
    framePages: new FramePages(store),
    metrics: new Metrics(() => live.size, store),
    log,
    logMessages: config.log?.messages === true,
    live,
    detached: new Set(),
    pausing: new Map(),
    watches: new Set(),
    pendingRecovery: new Map(),
    worker: undefined,
    newCallId,
    // A sub-agent has no idempotency key, and joins nothing.
    createRun: (start) => createRun(services, start) as Promise<ActiveRun>,
    defer: async (run, call, approval) => (await import("./join/deferred.ts")).defer(run, call, approval),
    withdraw: async (run) => (await import("./pause/paused.ts")).withdraw(run),
    rejoin: async (runId, parent) => (await import("./process/recovery.ts")).rejoin(services, runId, parent),
  };
  return services;
}

async function readKept(services: Services, { run, carry }: RunRecord): Promise<Kept> {
  const { kept, places = {} }: RunHints = carry;
  return { text: kept && (await sealedText(services, run.id, kept)), places };
}

/** Only a user and an admin may know that the user exists. */
function requireUser(scope: Scope, user: string): void {
  if (!owns(scope, user)) throw new Refusal("not_found", "no such user");
}

function found(thread: Thread | null): Thread {
  if (!thread) throw new Refusal("not_found", "no such thread");
  return thread;
}

/** `Runtime.refusal`. */
export function refusalOf(error: unknown, { log, logMessages }: Pick<Services, "log" | "logMessages">): Refusal {
  if (isInstance(error, Refusal)) {
    // A function of the startup module threw it, before anything of a model's or a tool's could be in it.
    const { cause } = error;
    if (cause !== undefined)
      log("warn", error.message, {
        error: { ...describeThrown(cause), ...(logMessages && { message: messageOf(cause) }) },
      });
    return error;
  }
  if (isInstance(error, StoreError)) {
    log("error", "the store failed", { reason: error.message });
    return new Refusal("store_error", "store error: the store failed", { retryAfter: 1 });
  }
  log("error", "a request failed", { error: describeThrown(error) });
  return new Refusal("internal_error", "the server failed; its log has more");
}
