import type { Frame, TerminalFrame } from "../../schema/events.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { hasStoredAnswer } from "../../schema/terms.ts";
import type { Change, Checkpoint, RunRecord, Spend, Store, StoredBlob } from "../../store/store.ts";
import type { Awaitable } from "../../util/async.ts";
import { Mutex } from "../../util/async.ts";
import type { RunAudit } from "../audit/run-audit.ts";
import { type Batch, type Pipe, singleFrame } from "../readers/feed.ts";
import { asStoreFailure, Superseded } from "../run/abort.ts";
import type { Transcript } from "./transcript.ts";

export interface JournalOptions {
  store: Store;
  record: RunRecord;
  transcript: Transcript;
  audit: RunAudit;
  pipe: Pipe | undefined;
  checkpoints: Checkpointing | undefined;
  onBreak(cause: Error): void;
}

/** What a resumable run adds to its commits. */
export interface Checkpointing {
  /** The run is in the middle of a change, which no commit may cut. */
  readonly isChanging: boolean;
  take(): DueCheckpoint;
}

export interface DueCheckpoint {
  progress?: Progress;
  /** It is called once the commits before it have been made. */
  seal?(): Promise<Checkpoint | undefined>;
}

/** Where a run stands, and what it has spent since it last said so. */
export interface Progress {
  record: RunRecord;
  spends: Spend[];
  /** What the record refers to, and is not stored yet. */
  blobs?: StoredBlob[];
}

/** Why nothing more can be committed. */
export interface Breakage {
  cause: Error;
  /** The writes with spends, from the one that failed on. That one may have been committed, and only its answer lost. */
  unwritten: Progress[];
}

const NOTHING: DueCheckpoint = {};

/**
 * How long a run's first events wait for others to share their commit. A hook, a cache or a model nearby may answer
 * within this time, and the whole run is then one commit and one packet. The wait ends at any other commit, such as
 * the one that follows each batch of deltas.
 */
const OPENING_MS = 10;

/** Commits a run's frames and items, in order, and only then hands the frames to its reader. */
export class Journal {
  readonly #options: JournalOptions;
  #pending: Batch;
  #committed: number;
  readonly #writes = new Mutex();
  /** All who ask for a commit while a write is under way share the one that follows it. */
  #nextCommit: Promise<void> | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #delayMs = OPENING_MS;
  #held = false;
  #attached: Change | undefined;
  #progress: (() => Progress) | undefined;
  #broken: Breakage | undefined;

  constructor(options: JournalOptions) {
    this.#options = options;
    this.#committed = options.record.lastFrame;
    this.#pending = { first: this.#committed + 1, frames: [], lines: [] };
  }

  get broken(): Breakage | undefined {
    return this.#broken;
  }

  /** The id of the last frame that was added, and of the last that was committed. */
  get lastFrame(): number {
    return this.#pending.first + this.#pending.lines.length - 1;
  }

  get committed(): number {
    return this.#committed;
  }

  add(frame: Frame, line: string): void {
    this.#pending.frames.push(frame);
    this.#pending.lines.push(line);
  }

  /** Adds to the next commit. Any items go before those of the transcript. */
  attach(change: Change): void {
    const earlier = this.#attached?.blobs;
    this.#attached = { ...this.#attached, ...change, ...(earlier && { blobs: earlier.concat(change.blobs ?? []) }) };
  }

  /** Commits what is waiting. A failure is reported to `onBreak`, never thrown. */
  commit(): Awaitable<void> {
    if (this.#isHeld) return undefined;
    if (!this.#writes.isBusy) return this.#enqueue();
    this.#nextCommit ??= Promise.resolve(this.#writes.take(() => {})).then(() => {
      this.#nextCommit = undefined;
      return this.#isHeld ? undefined : this.#enqueue();
    });
    return this.#nextCommit;
  }

  /** Commits after a moment, so that the frames which follow at once share the commit. */
  commitSoon(): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.commit();
    }, this.#delayMs);
  }

  /** While held, frames wait for `finish`. Says whether they were held before. */
  hold(held: boolean): boolean {
    const was = this.#held;
    this.#held = held;
    if (!held) this.commitSoon();
    return was;
  }

  /** Commits what is waiting together with the run's record. */
  commitProgress(progress: Progress): Awaitable<void> {
    return this.#enqueue({ progress });
  }

  /** Has the next commit take the run's record too, as it is by then. */
  commitProgressSoon(progress: () => Progress): void {
    this.#progress = progress;
    this.commitSoon();
  }

  /** The last commits of a run that another process will go on with. A change that was cut short is left out. */
  async handOver(progress: () => Progress): Promise<void> {
    await this.commit();
    this.#held = true;
    // The next process logs only what it adds to the trace in this record, so the log must have all of that.
    await this.#writes.take(() =>
      this.#write({ ...progress(), audit: this.#options.audit.takeCounts() }, this.#pending),
    );
  }

  /** Nothing is committed after this. */
  finish(terminal: TerminalFrame, progress: Progress): Awaitable<void> {
    if (progress.record.run.mode === "stream") this.add(terminal, JSON.stringify(terminal));
    this.#held = true;
    return this.commitProgress(progress);
  }

  sendUncommitted(terminal: TerminalFrame): void {
    this.#options.pipe?.send(singleFrame(this.#committed + 1, terminal));
  }

  get #hasTranscript(): boolean {
    return this.#options.record.run.transcript !== false;
  }

  get #isHeld(): boolean {
    return this.#held || this.#options.checkpoints?.isChanging === true;
  }

  #enqueue(extra = this.#options.checkpoints?.take()): Awaitable<void> {
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#delayMs = 0;
    const batch = this.#pending;
    const items = this.#options.transcript.take();
    const { progress = this.#progress?.(), seal } = extra ?? NOTHING;
    this.#progress = undefined;
    if (progress?.blobs) this.attach({ blobs: progress.blobs });
    const due = (this.#attached ?? progress ?? seal ?? items) !== undefined || batch.lines.length > 0;
    const change = this.#attached ?? {};
    this.#attached = undefined;
    if (progress) change.record = { ...progress.record, lastFrame: this.lastFrame };
    if (progress?.spends.length) change.spends = progress.spends;
    if (batch.lines.length > 0) {
      change.frames = { first: batch.first, lines: batch.lines };
      this.#pending = { first: batch.first + batch.lines.length, frames: [], lines: [] };
    }
    if (items) change.items = change.items ? [...change.items, ...items] : items;
    const audit = this.#options.audit.take(progress ? "record" : due && this.#hasTranscript ? "frames" : "none");
    if (audit) change.audit = audit;
    return this.#writes.take(() => (due || audit ? this.#write(change, batch, seal) : undefined));
  }

  async #write(change: Change, batch: Batch, seal?: DueCheckpoint["seal"]): Promise<void> {
    const { store, record, pipe, audit, onBreak } = this.#options;
    if (!this.#broken) {
      try {
        if (seal) change.checkpoint = await seal();
        const stored = this.#hasTranscript ? change : withoutText(change);
        if (stored && !(await store.write(record.run.id, record.epoch, stored))) throw new Superseded();
        if (change.audit) audit.committed(change.audit);
        if (!change.frames) return;
        this.#committed += batch.lines.length;
        return pipe?.send(batch);
      } catch (error) {
        const cause = asStoreFailure(error);
        this.#broken = { cause, unwritten: [] };
        onBreak(cause);
      }
    }
    if (change.record && change.spends) this.#broken.unwritten.push({ record: change.record, spends: change.spends });
  }
}

/** What is stored of a change to a run that keeps no transcript, if anything is. */
function withoutText({ record, spends, audit }: Change): Change | undefined {
  if (!record) return audit && { audit };
  return {
    record: { ...record, lastFrame: 0, run: hasStoredAnswer(record.run) ? record.run : emptied(record.run) },
    spends,
    audit,
  };
}

function emptied({ object: _, stopSequence: __, error, toolRequests, ...run }: RunSummary): RunSummary {
  return {
    ...run,
    output: "",
    toolRequests: toolRequests.map(({ callId, name, native }) => ({
      callId,
      name,
      input: null,
      ...(native && { native }),
    })),
    // After hookline's own words, a model's error quotes its provider.
    error: error?.code === "model_error" ? { ...error, message: error.message.split(": ", 1)[0] as string } : error,
  };
}
