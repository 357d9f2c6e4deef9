import { Refusal } from "../schema/errors.ts";
import type { PageQuery, RunQuery, RunRequest } from "../schema/requests.ts";
import type { AgentInfo, Item, Page, Run, RunSummary, Thread } from "../schema/runs.ts";
import { hasEnded } from "../schema/terms.ts";
import type { Trace } from "../schema/trace.ts";
import { memoryStore } from "../store/memory.ts";
import { StoreError } from "../store/store.ts";
import { buildAgents, describeAgent } from "./config/agents.ts";
import type { CheckedConfig, Limits } from "./config/config.ts";
import {
  CANCEL_REASON,
  type Caller,
  cancel,
  decideApprovals,
  deleteThread,
  type Starter,
  start,
} from "./operations.ts";
import type { ApprovalDecision } from "./pause/resuming.ts";
import { createSealer } from "./pause/seal.ts";
import { Admission } from "./process/admission.ts";
import { createLog, describeThrown } from "./process/log.ts";
import { Metrics } from "./process/metrics.ts";
import { recover } from "./process/recovery.ts";
import { shutDown } from "./process/shutdown.ts";
import { Upkeep } from "./process/upkeep.ts";
import type { Feed } from "./readers/feed.ts";
import { follow, readRun, requireEventLog } from "./readers/follow.ts";
import { type RunHandle, withItems } from "./readers/handle.ts";
import { Cancelled } from "./run/failures.ts";
import type { Services } from "./services.ts";

/** All that a server can do, with no HTTP in it. What it will not do, it refuses by throwing a `Refusal`. */
export interface Runtime {
  /** Those that have routes. */
  readonly agents: readonly AgentInfo[];
  readonly limits: Limits;
  readonly metrics: Metrics;
  readonly closing: boolean;

  start(request: RunRequest, caller: Starter): Promise<RunHandle>;
  decide(runId: string, decisions: readonly ApprovalDecision[], caller: Caller): Promise<RunHandle>;
  cancel(tenant: string, runId: string): Promise<Run>;
  /** Null if the run has ended and has nothing after that frame. */
  follow(tenant: string, runId: string, after: number): Promise<Followed | null>;
  run(tenant: string, runId: string): Promise<Run>;
  trace(tenant: string, runId: string): Promise<Trace>;
  runs(tenant: string, query: RunQuery): Promise<Page<RunSummary>>;
  threads(tenant: string, query: PageQuery): Promise<Page<Thread>>;
  items(tenant: string, threadId: string, query: PageQuery): Promise<Page<Item>>;
  deleteThread(tenant: string, threadId: string): Promise<void>;

  /** What a client may be told of anything thrown. If that hides something, it is logged. */
  refusal(error: unknown): Refusal;
  close(drainMs: number): Promise<void>;
}

export interface Followed {
  run: RunSummary;
  feed: Feed;
  /** There is nothing to read yet. */
  idle: boolean;
}

/** Opens the store, and ends the runs that the last process left running. */
export async function createRuntime(config: CheckedConfig): Promise<Runtime> {
  const { store = memoryStore(), limits } = config;
  const services: Services = {
    ...buildAgents(config),
    store,
    limits,
    sealer: createSealer(() => store.secret()),
    metrics: new Metrics(() => services.live.size),
    log: createLog(config.log),
    logMessages: config.log?.messages === true,
    live: new Map(),
    watches: new Set(),
    unsettled: new Map(),
    closing: false,
  };
  const admission = new Admission(services);
  const upkeep = new Upkeep(services);

  await store.open((runId) => services.live.get(runId)?.run.stop(new Cancelled(CANCEL_REASON)));
  await recover(services).catch(async (error) => {
    await store.close();
    throw error;
  });
  // An empty memory store needs no upkeep before its first run, and some platforms allow no timer at startup.
  if (store.kind !== "memory") upkeep.start();

  let closed: Promise<void> | undefined;
  return {
    agents: [...services.agents.values()].filter((agent) => !agent.internal).map(describeAgent),
    limits,
    metrics: services.metrics,
    get closing() {
      return services.closing;
    },

    start(request, caller) {
      upkeep.start();
      return start(services, admission, request, caller);
    },
    decide: (runId, decisions, caller) => decideApprovals(services, admission, runId, decisions, caller),
    cancel: (tenant, runId) => cancel(services, tenant, runId),
    async follow(tenant, runId, after) {
      const record = await readRun(services, tenant, runId);
      requireEventLog(record);
      const { run, lastFrame } = record;
      if (hasEnded(run.status) && after >= lastFrame) return null;
      const idle = after >= lastFrame && (await store.frames(runId, after)).lines.length === 0;
      return { run, idle, feed: follow(services, record, after) };
    },
    run: async (tenant, runId) => withItems(services, await readRun(services, tenant, runId)),
    async trace(tenant, runId) {
      const { trace } = await readRun(services, tenant, runId);
      return services.live.get(runId)?.run.trace() ?? trace;
    },
    runs: (tenant, query) => store.runs(tenant, query),
    threads: (tenant, query) => store.threads(tenant, query),
    async items(tenant, threadId, query) {
      const page = await store.threadItems(tenant, threadId, query);
      if (!page) throw new Refusal("not_found", "no such thread");
      return page;
    },
    deleteThread: (tenant, threadId) => deleteThread(services, tenant, threadId),

    refusal(error) {
      if (error instanceof Refusal) return error;
      if (error instanceof StoreError) {
        services.log("error", "the store failed", { reason: error.message });
        return new Refusal("store_error", "store error: the store failed", { retryAfter: 1 });
      }
      services.log("error", "a request failed", { error: describeThrown(error) });
      return new Refusal("internal_error", "the server failed; its log has more");
    },
    close(drainMs) {
      closed ??= shutDown(services, admission, upkeep, drainMs);
      return closed;
    },
  };
}
