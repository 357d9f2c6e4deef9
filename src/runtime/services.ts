import type { Failure } from "../schema/events.ts";
import type { Run } from "../schema/runs.ts";
import type { Store } from "../store/store.ts";
import type { Roster } from "./config/agents.ts";
import type { Limits } from "./config/config.ts";
import type { Sealer } from "./pause/seal.ts";
import type { Log } from "./process/log.ts";
import type { Metrics } from "./process/metrics.ts";
import type { Watch } from "./readers/watch.ts";
import type { LiveRun } from "./run/live-run.ts";

/** What all the runs of one server share. */
export interface Services extends Roster {
  readonly store: Store;
  readonly limits: Limits;
  readonly sealer: Sealer;
  readonly metrics: Metrics;
  readonly log: Log;
  readonly logMessages: boolean;
  /** The runs that this process is driving, by id. */
  readonly live: Map<string, Driven>;
  /** The requests that are waiting for a run to change. */
  readonly watches: Set<Watch>;
  /** Runs that the store may still think are running here, by id. They are ended there as soon as it answers. */
  readonly unsettled: Map<string, Unsettled>;
  /** Set when the server begins to shut down. */
  closing: boolean;
}

export interface Driven {
  readonly run: LiveRun;
  /** Resolves when the run ends or pauses. Never rejects. */
  readonly stopped: Promise<Run>;
}

export interface Unsettled {
  readonly tenant: string;
  epoch: number;
  readonly failure: Failure;
  /** The store failed under it here; the store failed as it was being created or claimed; or its process died. */
  readonly origin: "lost" | "uncertain" | "adopted";
}
