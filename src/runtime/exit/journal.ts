import type { Frame, TerminalFrame } from "../../schema/events.ts";
import { hasStoredAnswer, type RunSummary } from "../../schema/runs.ts";
import type { Change, RunRecord, Spend, Store } from "../../store/store.ts";
import type { Awaitable } from "../../util/async.ts";
import { Mutex } from "../../util/async.ts";
import { type Batch, type Pipe, singleFrame } from "../readers/feed.ts";
import { asStoreFailure, Superseded } from "../run/abort.ts";
import type { Transcript } from "./transcript.ts";

export interface JournalOptions {
  store: Store;
  record: RunRecord;
  transcript: Transcript;
  pipe: Pipe | undefined;
  onBreak(cause: Error): void;
}

/** Where a run stands, and what it has spent since it last said so. */
export interface Progress {
  record: RunRecord;
  spends: Spend[];
}

/** Commits a run's frames and items, in order, and only then hands the frames to its reader. */
export class Journal {
  readonly #options: JournalOptions;
  #pending: Batch;
  #committed: number;
  readonly #writes = new Mutex();
  /** All who ask for a commit while a write is under way share the one that follows it. */
  #nextCommit: Promise<void> | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #held = false;
  #attached: Change | undefined;
  #broken: { cause: Error; spends: Spend[] } | undefined;

  constructor(options: JournalOptions) {
    this.#options = options;
    this.#committed = options.record.lastFrame;
    this.#pending = { first: this.#committed + 1, frames: [], lines: [] };
  }

  /** Why nothing more can be committed, and what the ledger has not been given, if that is so. */
  get broken(): { cause: Error; spends: Spend[] } | undefined {
    return this.#broken;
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
    if (this.#held) return undefined;
    if (!this.#writes.isBusy) return this.#enqueue();
    this.#nextCommit ??= Promise.resolve(this.#writes.take(() => {})).then(() => {
      this.#nextCommit = undefined;
      return this.#held ? undefined : this.#enqueue();
    });
    return this.#nextCommit;
  }

  /** Commits in the next turn of the event loop, so that the frames which follow at once share the commit. */
  commitSoon(): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.commit();
    });
  }

  /** While held, frames wait for a checkpoint or for `finish`. Says whether they were held before. */
  hold(held: boolean): boolean {
    const was = this.#held;
    this.#held = held;
    if (!held) this.commitSoon();
    return was;
  }

  /** Commits what is waiting together with the run's record. */
  checkpoint({ record, spends }: Progress): Awaitable<void> {
    const lastFrame = this.#pending.first + this.#pending.lines.length - 1;
    this.#attached ??= {};
    this.#attached.record = { ...record, lastFrame };
    if (spends.length > 0) this.#attached.spends = spends;
    return this.#enqueue();
  }

  finish(terminal: TerminalFrame, progress: Progress): Awaitable<void> {
    if (progress.record.run.mode === "stream") this.add(terminal, JSON.stringify(terminal));
    return this.checkpoint(progress);
  }

  sendUncommitted(terminal: TerminalFrame): void {
    this.#options.pipe?.send(singleFrame(this.#committed + 1, terminal));
  }

  #enqueue(): Awaitable<void> {
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    this.#timer = undefined;
    const batch = this.#pending;
    const items = this.#options.transcript.take();
    const due = this.#attached !== undefined || batch.lines.length > 0 || items.length > 0;
    const change = this.#attached ?? {};
    this.#attached = undefined;
    if (batch.lines.length > 0) {
      change.frames = { first: batch.first, lines: batch.lines };
      this.#pending = { first: batch.first + batch.lines.length, frames: [], lines: [] };
    }
    if (items.length > 0) change.items = change.items ? [...change.items, ...items] : items;
    return this.#writes.take(() => (due ? this.#write(change, batch) : undefined));
  }

  async #write(change: Change, batch: Batch): Promise<void> {
    const { store, record, pipe, onBreak } = this.#options;
    if (!this.#broken) {
      try {
        const stored = record.run.transcript === false ? withoutText(change) : change;
        if (stored && !(await store.write(record.run.id, record.epoch, stored))) throw new Superseded();
        if (!change.frames) return;
        this.#committed += batch.lines.length;
        return pipe?.send(batch);
      } catch (error) {
        const cause = asStoreFailure(error);
        this.#broken = { cause, spends: [] };
        onBreak(cause);
      }
    }
    this.#broken.spends.push(...(change.spends ?? []));
  }
}

/** What is stored of a change to a run that keeps no transcript, if anything is. */
function withoutText({ record, spends }: Change): Change | undefined {
  if (!record) return undefined;
  return {
    record: { ...record, lastFrame: 0, run: hasStoredAnswer(record.run) ? record.run : emptied(record.run) },
    spends,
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
