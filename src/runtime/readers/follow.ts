import { Refusal } from "../../schema/errors.ts";
import { type Frame, isTerminal, type RunEvent } from "../../schema/events.ts";
import type { Run, RunSummary } from "../../schema/runs.ts";
import { owns, type Scope } from "../../schema/scope.ts";
import { hasEnded } from "../../schema/terms.ts";
import { type RunRecord, SKIP_SEAL, type Store, StoreError } from "../../store/store.ts";
import { sleep } from "../../util/async.ts";
import { createPacer } from "../../util/pace.ts";
import { failureOf } from "../run/abort.ts";
import type { ActiveRun } from "../run/run.ts";
import type { Services } from "../services.ts";
import { runItems } from "../threads/items.ts";
import { type Batch, type Feed, singleFrame } from "./feed.ts";
import { type FramePages, isLong, parse } from "./frame-pages.ts";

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
  /** The request's input has joined a run that another request started. */
  readonly isJoined?: boolean;
  /** The run outlives its process. */
  readonly isResumable?: boolean;
  /** Only for the request that drives the run. */
  readonly driven?: DrivenRun;
}

export interface DrivenRun {
  /** The calls whose results the run has been given, the latest last. */
  readonly answered: readonly string[];
  /** Under passthrough and with no stream: the events that have been published, and not taken back. */
  events(): readonly RunEvent[];
  hasRunTools(): boolean;
}

/** The handle of the request that set the run going: it sets the pace, and by leaving it may cancel. */
export function driverHandle(run: ActiveRun): RunHandle {
  return new Driver(run);
}

class Driver implements RunHandle, DrivenRun {
  readonly run: RunSummary;
  readonly isResumable: boolean;
  readonly #active: ActiveRun;
  /** Set once the run has been handed over. */
  #follower: RunHandle | undefined;
  #hasLeft = false;

  constructor(active: ActiveRun) {
    this.run = active.record.run;
    this.isResumable = Boolean(active.record.resume);
    this.#active = active;
  }

  readonly feed = (): Feed => this.#attend().pipe as Feed;
  readonly result = (): Promise<Run> => (this.#attend().checkpointer ? this.#resultAnywhere() : this.#active.stopped);
  readonly leave = (): void => {
    this.#hasLeft = true;
    (this.#follower ?? this.#active).leave();
  };

  async #resultAnywhere(): Promise<Run> {
    const { stopped, services, record } = this.#active;
    const run = await stopped;
    if (run.status !== "running" || this.#hasLeft) return run;
    this.#follower = followerHandle(services, record, 0);
    return this.#follower.result();
  }

  get driven(): DrivenRun {
    return this;
  }

  get answered(): readonly string[] {
    return this.#active.record.decided;
  }

  events(): readonly RunEvent[] {
    return this.#active.exit.events ?? [];
  }

  hasRunTools(): boolean {
    return this.#active.state.hasRunTools === true;
  }

  #attend(): ActiveRun {
    this.#active.services.worker?.attend(this.#active);
    return this.#active;
  }
}

/** The handle of a request that follows the run through the store. */
export function followerHandle(services: Services, record: RunRecord, after: number): RunHandle {
  const { tenant, run } = record;
  let watch: Watch | undefined;
  return {
    run,
    isResumable: Boolean(record.resume),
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

export async function readRun(
  { store }: Services,
  scope: Scope,
  runId: string,
  how?: typeof SKIP_SEAL,
): Promise<RunRecord> {
  const record = await store.run(scope, runId, how);
  if (!record) throw new Refusal("not_found", "no such run");
  return record;
}

/** For changing a run, which an approver who may read it may not. */
export async function readOwnRun(services: Services, scope: Scope, runId: string): Promise<RunRecord> {
  const record = await readRun(services, scope, runId);
  if (!owns(scope, record.owner)) throw new Refusal("not_found", "no such run");
  return record;
}

/**
 * Waits until the run ends or pauses, on whichever instance, or until the watch is stopped or `isEnough`. Gives its
 * latest record.
 */
export async function whenStopped(
  services: Services,
  tenant: string,
  watch: Watch,
  isEnough?: () => boolean,
): Promise<RunRecord> {
  try {
    for (;;) {
      const record = await watch.read(() => readRun(services, { tenant }, watch.runId));
      if (record.run.status !== "running" || watch.stopped || isEnough?.()) return record;
      await watch.changed();
    }
  } finally {
    watch.close();
  }
}

export function noTranscript(): Refusal {
  return new Refusal("no_event_log", 'this run\'s text was not stored, since its agent has transcript: "on-request"');
}

export function requireEventLog({ run }: RunRecord): void {
  if (run.transcript === false) throw noTranscript();
  if (run.mode === "stream") return;
  throw new Refusal("no_event_log", "this is a blocking run, which has no event log; read the run instead");
}

/** The frames that a run has stored after `after`, a page at a time. */
export async function* storedFrames(store: Store, runId: string, after: number): AsyncGenerator<Frame[], void> {
  const pace = createPacer();
  for (let page = await store.frames(runId, after); page.lines.length > 0; await pace()) {
    yield parse(page).frames;
    page = await store.frames(runId, page.first + page.lines.length - 1);
  }
}

/**
 * A run's stored frames after `from`, a page at a time, and then its new ones. It costs the run nothing. It is no
 * generator, since V8 would keep each page in one for as long as the client took to read it.
 */
export function follow(services: Services, { tenant, run }: RunRecord, from: number): Feed {
  const { store, framePages } = services;
  const runId = run.id;
  const watch = new Watch(services, runId);
  const readRecord = () => watch.read(() => store.run({ tenant }, runId, SKIP_SEAL));
  const storeError: Frame = { type: "error", runId, ...failureOf(new StoreError()) };
  let after = from;
  // If there are no frames at first or after a wait, the record is read to see why. Straight after a page it is not.
  let expecting = true;
  let isOver = false;

  function end(last: Batch | null): Batch | null {
    isOver = true;
    watch.close();
    return last;
  }

  async function read(): Promise<Batch | null> {
    while (!isOver) {
      const page = await watch.read(() => framePages.read(watch, after));
      if (page.lines.length > 0) {
        const { batch, last, ends } = await upToTerminal(page, readRecord);
        if (batch.lines.some(isLong)) batch.again = rereader(framePages, watch, batch.first);
        after = last;
        expecting = false;
        if (ends) return end(batch);
        if (batch.lines.length > 0) return batch;
        continue;
      }

      const record: RunRecord | null | undefined = expecting ? await readRecord() : undefined;
      if (record === null) return end(singleFrame(after + 1, { type: "done", runId, status: "cancelled" }));
      // A paused run may go on as a blocking one, and then no more frames will come.
      if (record?.run.mode === "blocking") break;
      expecting = !record || !hasEnded(record.run.status);
      // Either the end has just been written, or the reader asked from beyond it. It gets its terminal frame.
      if (record && !expecting) after = Math.min(after, record.lastFrame - 1);
      else if (watch.lost) return end(singleFrame(after + 1, storeError));
      else if (watch.stopped) break;
      else await watch.changed();
    }
    return end(null);
  }

  // It repeats the last id, so that a reader who comes back asks for the frame that it has yet to see.
  const fail = () => end(watch.stopped ? null : singleFrame(after, storeError));
  return { next: () => read().catch(fail), close: () => watch.close() };
}

function rereader(framePages: FramePages, watch: Watch, id: number): Batch["again"] {
  return async () => {
    const page = await watch.read(() => framePages.readAgain(watch, id - 1)).catch(() => null);
    return page?.lines.length ? page : null;
  };
}

/** A page as far as its first terminal frame. That ends the stream, unless it is a pause that is over and so is skipped. */
async function upToTerminal(
  { first, frames, lines }: Batch,
  readRecord: () => Promise<RunRecord | null>,
): Promise<{ batch: Batch; last: number; ends: boolean }> {
  const at = frames.findIndex(isTerminal);
  const terminal = frames[at];
  if (!terminal) return { batch: { first, frames, lines }, last: first + lines.length - 1, ends: false };

  const last = first + at;
  let ends = true;
  if (terminal.type === "done" && terminal.status === "paused") {
    const record = await readRecord();
    ends = record?.run.status === "paused" && record.lastFrame === last;
  }
  const count = ends ? at + 1 : at;
  return { batch: { first, frames: frames.slice(0, count), lines: lines.slice(0, count) }, last, ends };
}

const RETRY_MS = 250;

/** Long enough for a database to restart or fail over. */
const PATIENCE_MS = 60_000;

/** Waits for changes to a run. One that comes while nobody is waiting is remembered, so none is missed. */
export class Watch {
  readonly runId: string;
  readonly #services: Services;
  readonly #unwatch: () => void;
  #changed = false;
  #wake: (() => void) | undefined;
  /** Set when the reader has left, or the server is closing. */
  stopped: boolean;

  constructor(services: Services, runId: string) {
    this.runId = runId;
    this.#services = services;
    this.stopped = services.admission.drained;
    this.#unwatch = services.store.watch(runId, () => this.notify());
    services.watches.add(this);
  }

  /** Whether the store failed while this process drove the run. Its end is then known here before it is stored. */
  get lost(): boolean {
    return this.#services.pendingRecovery.get(this.runId)?.origin === "lost";
  }

  async changed(): Promise<void> {
    if (!this.#changed && !this.stopped) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    this.#changed = false;
  }

  /** Reads from the store, waiting out a short outage. */
  async read<T>(attempt: () => Promise<T>): Promise<T> {
    const deadline = Date.now() + PATIENCE_MS;
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        if (!(error instanceof StoreError) || this.stopped || this.lost || Date.now() > deadline) throw error;
        await sleep(RETRY_MS);
      }
    }
  }

  notify(): void {
    this.#changed = true;
    this.#wake?.();
  }

  stop(): void {
    this.stopped = true;
    this.notify();
  }

  close(): void {
    this.stop();
    if (this.#services.watches.delete(this)) this.#unwatch();
  }
}
