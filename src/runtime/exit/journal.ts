import type { Frame, TerminalFrame } from "../../schema/events.ts";
import { type Change, type RunRecord, type Store, StoreError } from "../../store/store.ts";
import type { Awaitable } from "../../util/awaitable.ts";
import { Mutex } from "../../util/mutex.ts";
import { messageOf } from "../process/log.ts";
import { type Batch, type Pipe, singleFrame } from "../readers/feed.ts";
import { Superseded } from "../run/failures.ts";
import type { Transcript } from "./transcript.ts";

export interface JournalOptions {
  store: Store;
  record: RunRecord;
  transcript: Transcript;
  pipe: Pipe | undefined;
  onBreak(cause: Error): void;
}

/** Commits a run's frames and items, in order, and only then hands the frames to its reader. */
export class Journal {
  readonly #options: JournalOptions;
  #pending: Batch;
  #committed: number;
  readonly #writes = new Mutex();
  #timer: ReturnType<typeof setTimeout> | undefined;
  #held = false;
  #broken: Error | undefined;

  constructor(options: JournalOptions) {
    this.#options = options;
    this.#committed = options.record.lastFrame;
    this.#pending = { first: this.#committed + 1, frames: [], lines: [] };
  }

  /** Why nothing more can be committed, if that is so. */
  get broken(): Error | undefined {
    return this.#broken;
  }

  add(frame: Frame, line: string): void {
    this.#pending.frames.push(frame);
    this.#pending.lines.push(line);
  }

  /** Commits what is waiting. A failure is reported to `onBreak`, never thrown. */
  commit(): Awaitable<void> {
    return this.#held ? undefined : this.#enqueue({}, false);
  }

  /** For frames that nobody is waiting on: those that follow at once will share their commit. */
  commitSoon(): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.commit();
    });
  }

  /** Commits even if nothing is waiting, which proves that the run is still this instance's. */
  confirm(): Awaitable<void> {
    return this.#enqueue({}, true);
  }

  /** While held, frames wait for `finish`: an approval must not be announced before it can be decided. */
  hold(held: boolean): void {
    this.#held = held;
    if (!held) this.commitSoon();
  }

  /** Commits the terminal frame together with the run's record. */
  finish(terminal: TerminalFrame, record: Omit<RunRecord, "lastFrame">): Awaitable<void> {
    if (record.run.mode === "stream") this.add(terminal, JSON.stringify(terminal));
    this.#options.transcript.accept();
    const lastFrame = this.#pending.first + this.#pending.lines.length - 1;
    return this.#enqueue({ record: { ...record, lastFrame } }, true);
  }

  /** The one frame that is sent without being committed: it says that nothing can be. */
  sendUncommitted(terminal: TerminalFrame): void {
    this.#options.pipe?.send(singleFrame(this.#committed + 1, terminal));
  }

  #enqueue(change: Change, always: boolean): Awaitable<void> {
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    this.#timer = undefined;
    const batch = this.#pending;
    if (batch.lines.length > 0) {
      change.frames = { first: batch.first, lines: batch.lines };
      this.#pending = { first: batch.first + batch.lines.length, frames: [], lines: [] };
    }
    change.items = this.#options.transcript.take();
    const due = always || change.frames || change.items;
    return this.#writes.take(() => (due ? this.#write(change, batch) : undefined));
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
    if (!change.frames) return;
    this.#committed += batch.lines.length;
    pipe?.send(batch);
  }
}
