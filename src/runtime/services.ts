import type { Failure } from "../schema/events.ts";
import type { Run } from "../schema/runs.ts";
import type { Trace } from "../schema/trace.ts";
import type { Usage } from "../schema/usage.ts";
import type { RunRecord, Spend, Store } from "../store/store.ts";
import type { Reviews } from "./calls/past-calls.ts";
import type { Roster } from "./config/agents.ts";
import type { Limits } from "./config/limits.ts";
import type { Sealer } from "./pause/seal.ts";
import type { Admission } from "./process/admission.ts";
import type { Log } from "./process/log.ts";
import type { Metrics } from "./process/metrics.ts";
import type { Feed } from "./readers/feed.ts";
import type { FramePages } from "./readers/frame-pages.ts";
import type { Halt } from "./run/halt.ts";

/** What all the runs of one server share. */
export interface Services extends Roster {
  readonly store: Store;
  readonly limits: Limits;
  readonly sealer: Sealer;
  readonly admission: Admission;
  readonly reviews: Reviews;
  readonly framePages: FramePages;
  readonly metrics: Metrics;
  readonly log: Log;
  readonly logMessages: boolean;
  /** The runs that this process is driving, by id. */
  readonly live: Map<string, Driven>;
  /** The runs that it is not driving, but whose hooks it is waiting for: `beforeInbound`, or an observer. */
  readonly observed: Set<Halt>;
  /** The requests that are waiting for a run to change. */
  readonly watches: Set<{ readonly runId: string; notify(): void; stop(): void }>;
  /** Runs that the store may still think are running here, by id. They are ended there as soon as it answers. */
  readonly unsettled: Map<string, Unsettled>;
}

/** A run that this process is driving, as the rest of the process sees it. */
export interface Driven {
  /** As it was when this process created or claimed it. */
  readonly record: RunRecord;
  readonly halt: Pick<Halt, "stop" | "abandon">;
  /** Its frames, if the request that set it going reads them. */
  readonly feed: Feed | undefined;
  /** Resolves when the run ends or pauses. Never rejects. */
  readonly stopped: Promise<Run>;
  /** The request that set it going has gone. */
  leave(): void;
  trace(): Trace;
}

export interface Unsettled {
  readonly tenant: string;
  epoch: number;
  readonly failure: Failure;
  /** The store failed under it here; the store failed as it was being created or claimed; or its process died. */
  readonly origin: "lost" | "uncertain" | "adopted";
  /** For a lost run: what it used in all, and what of that the ledger may not have. */
  readonly owed?: { usage: Usage; spends: Spend[] };
}
