import type { Failure } from "../schema/events.ts";
import type { Usage } from "../schema/usage.ts";
import type { RunRecord, Store } from "../store/store.ts";
import type { TransientMap } from "../util/transient-map.ts";
import type { RefusalQuota } from "./audit/refusals.ts";
import type { Reviews } from "./calls/review.ts";
import type { Roster } from "./config/agents.ts";
import type { Limits } from "./config/config.ts";
import type { Progress } from "./exit/journal.ts";
import type { Admission } from "./process/admission.ts";
import type { Budgets } from "./process/budgets.ts";
import type { Log } from "./process/log.ts";
import type { Metrics } from "./process/metrics.ts";
import type { WorkerHost } from "./process/worker.ts";
import type { FramePages } from "./readers/frame-pages.ts";
import type { AbortScope } from "./run/abort.ts";
import type { ActiveRun } from "./run/run.ts";
import type { Parent, Start } from "./run/start.ts";
import type { CallResult, PendingApproval, StepCall } from "./run/state.ts";
import type { ThreadState } from "./run/thread-state.ts";
import type { Sealer } from "./seal.ts";

/** What all the runs of one server share. */
export interface Services extends Roster {
  readonly store: Store;
  readonly limits: Limits;
  readonly sealer: Sealer;
  readonly admission: Admission;
  readonly budgets: Budgets;
  readonly refusals: RefusalQuota;
  readonly reviews: Reviews;
  readonly framePages: FramePages;
  readonly metrics: Metrics;
  readonly log: Log;
  readonly logMessages: boolean;
  /** The runs that this process is driving, by id. */
  readonly live: TransientMap<string, ActiveRun>;
  /** The runs that it is not driving, but whose hooks it is waiting for: `beforeInbound`, or an observer. */
  readonly detached: Set<AbortScope>;
  /** The thread states of paused runs whose `onPause` may still change them, by run id. A resume here takes one over. */
  readonly pausing: Map<string, ThreadState>;
  /** The requests that are waiting for a run to change. */
  readonly watches: Set<{ readonly runId: string; notify(): void; stop(): void }>;
  /** Runs that the store may still think are running here, by id. They are resumed or ended as soon as it answers. */
  readonly pendingRecovery: Map<string, PendingRecovery>;
  /** Only on workerd, with the memory store. */
  worker: WorkerHost | undefined;
  /** Names a call that a model has begun. */
  newCallId(): string;
  /** How a tool call starts a sub-agent. */
  createRun(start: Start): Promise<ActiveRun>;
  /** How a call that does not wait gets a run of its own. Gives what the model is told meanwhile. */
  defer(run: ActiveRun, call: StepCall, approval: PendingApproval): Promise<CallResult>;
  /** How a run that has aborted cancels the calls that it had deferred, but whose results it had not published. */
  withdraw(run: ActiveRun): Promise<void>;
  /** How a resumed call finds the sub-agent that it had started: going on here, ended, or null if it was never created. */
  rejoin(runId: string, parent: Parent): Promise<ActiveRun | RunRecord | null>;
}

export interface PendingRecovery {
  readonly tenant: string;
  epoch: number;
  readonly failure: Failure;
  /**
   * `lost`: the store failed while this process drove the run. `uncertain`: it failed as the run was being created or
   * claimed. `adopted`: the run's process died. `left`: this process stopped driving a resumable run.
   */
  readonly origin: "lost" | "uncertain" | "adopted" | "left";
  /** For a run that this server's secrets do not open: when it stops waiting for a server that can, and fails. */
  waitsUntil?: number;
  /** For a run that was lost or left: what it used in all, and the writes whose spends the ledger may not have. */
  readonly unrecorded?: { usage: Usage; writes: Progress[]; subAgents?: string[] };
}
