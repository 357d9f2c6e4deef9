import type { Frame, TerminalFrame } from "../schema/events.ts";
import type { RunSummary } from "../schema/runs.ts";
import { type Change, type RunRecord, type Store, StoreError } from "../store/store.ts";
import { type Batch, type Pipe, singleFrame } from "./feed.ts";
import { Superseded } from "./halts.ts";
import { messageOf } from "./log.ts";
import type { Transcript } from "./transcript.ts";

export interface JournalOptions {
  store: Store;
  record: RunRecord;
  transcript: Transcript;
  pipe: Pipe | undefined;
  /** Store items only once `accept` is called. */
  withhold: boolean;
  onBreak(cause: Error): void;
}

/** Commits a run's frames and items, in order, and only then hands the frames to its reader. */
export class Journal {
  readonly #options: JournalOptions;
  #pending: Batch;
  #committed: number;
  #storedItems: number;
  #acceptedItems: number;
  #writes: Promise<void> = Promise.resolve();
  #timer: ReturnType<typeof setTimeout> | undefined;
  #held = false;
  #broken: Error | undefined;
  #recorded: RunSummary | undefined;

  constructor(options: JournalOptions) {
    this.#options = options;
    this.#committed = options.record.lastFrame;
    this.#pending = { first: this.#committed + 1, frames: [], lines: [] };
    this.#storedItems = this.#acceptedItems = options.transcript.entries.length;
  }

  /** Why nothing more can be committed, if that is so. */
  get broken(): Error | undefined {
    return this.#broken;
  }

  /** The run as the store has it, once `finish` has been committed. */
  get recorded(): RunSummary | undefined {
    return this.#recorded;
  }

  add(frame: Frame, line: string): void {
    this.#pending.frames.push(frame);
    this.#pending.lines.push(line);
  }

  /** Commits what is waiting. A failure is reported to `onBreak`, never thrown. */
  commit(): Promise<void> {
    return this.#held ? this.#writes : this.#enqueue({}, false);
  }

  /** For frames that nobody is waiting on: those that follow at once will share their commit. */
  commitSoon(): void {
    this.#timer ??= setTimeout(() => this.commit(), 0);
  }

  /** Commits even if nothing is waiting, which proves that the run is still this instance's. */
  confirm(): Promise<void> {
    return this.#enqueue({}, true);
  }

  /** While held, frames wait for `finish`: an approval must not be announced before it can be decided. */
  hold(held: boolean): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#held = held;
  }

  /** Lets the items so far be stored. */
  accept(): void {
    this.#acceptedItems = this.#options.transcript.entries.length;
  }

  /** Starts the answer afresh. Says whether the last one was being withheld, and so has been forgotten. */
  reject(): boolean {
    const { transcript, withhold } = this.#options;
    if (withhold) transcript.retract(this.#acceptedItems);
    else transcript.beginAnswer();
    return withhold;
  }

  /** For a run that has stopped early: gives as much of its answer as may be shown. */
  abandon(): string {
    const { transcript, withhold } = this.#options;
    if (withhold) this.reject();
    transcript.endBlock();
    return transcript.answer;
  }

  /** Commits the terminal frame together with the run's record. */
  finish(terminal: TerminalFrame, record: Omit<RunRecord, "lastFrame">): Promise<void> {
    if (record.run.mode === "stream") this.add(terminal, JSON.stringify(terminal));
    this.accept();
    const lastFrame = this.#pending.first + this.#pending.lines.length - 1;
    return this.#enqueue({ record: { ...record, lastFrame } }, true);
  }

  /** The one frame that is sent without being committed: it says that nothing can be. */
  sendUncommitted(terminal: TerminalFrame): void {
    this.#options.pipe?.send(singleFrame(this.#committed + 1, terminal));
  }

  #enqueue(change: Change, always: boolean): Promise<void> {
    const { transcript, withhold } = this.#options;
    this.hold(false);
    if (!withhold) this.accept();
    const batch = this.#pending;
    if (batch.lines.length > 0) {
      change.frames = { first: batch.first, lines: batch.lines };
      this.#pending = { first: batch.first + batch.lines.length, frames: [], lines: [] };
    }
    if (this.#acceptedItems > this.#storedItems) {
      change.items = transcript.entries.slice(this.#storedItems, this.#acceptedItems);
      this.#storedItems = this.#acceptedItems;
    }
    if (always || change.frames || change.items) this.#writes = this.#writes.then(() => this.#write(change, batch));
    return this.#writes;
  }

  async #write(change: Change, batch: Batch): Promise<void> {
    if (this.#broken) return;
    const { store, record, pipe, onBreak } = this.#options;
    try {
      if (!(await store.write(record.run.id, record.epoch, change))) this.#broken = new Superseded();
    } catch (error) {
      this.#broken = error instanceof StoreError ? error : new StoreError(messageOf(error));
    }
    if (this.#broken) return onBreak(this.#broken);
    this.#recorded = change.record?.run ?? this.#recorded;
    if (!change.frames) return;
    this.#committed += batch.lines.length;
    pipe?.send(batch);
  }
}
