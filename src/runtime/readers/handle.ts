import type { Run, RunSummary } from "../../schema/runs.ts";
import type { RunRecord } from "../../store/store.ts";
import type { Driven, Services } from "../services.ts";
import { runItems } from "../threads/items.ts";
import type { Feed } from "./feed.ts";
import { follow, requireEventLog, whenStopped } from "./follow.ts";
import { Watch } from "./watch.ts";

/** What a request gets for starting a run or answering its wait. It then reads either the feed or the result. */
export interface RunHandle {
  /** The run when the handle was made. */
  readonly run: RunSummary;
  /** Its frames from where this request came in. Only if a stream was asked for. */
  feed(): Feed;
  /** The run when it next ends or pauses. */
  result(): Promise<Run>;
  /** The client has gone while waiting for the result. */
  leave(): void;
}

/** The handle of the request that set the run going: it sets the pace, and by leaving it may cancel. */
export function driverHandle({ record, feed, stopped, leave }: Driven): RunHandle {
  return { run: record.run, feed: () => feed as Feed, result: () => stopped, leave };
}

/** The handle of a request that only looks on, through the store. */
export function onlookerHandle(services: Services, record: RunRecord, after: number): RunHandle {
  const { tenant, run } = record;
  let watch: Watch | undefined;
  return {
    run,
    feed() {
      requireEventLog(record);
      return follow(services, record, after);
    },
    async result() {
      if (run.status !== "running") return withItems(services, record);
      watch = new Watch(services, run.id);
      return withItems(services, await whenStopped(services, tenant, watch));
    },
    leave: () => watch?.stop(),
  };
}

export async function withItems({ store }: Services, { run }: RunRecord): Promise<Run> {
  return { ...run, items: await runItems(store, run.id) };
}
