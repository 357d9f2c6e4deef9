import { eventLine } from "../../hooks/event-chain.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import type { HookEvent } from "../../hooks/types.ts";
import { isDelta, type RunEvent, type TerminalFrame } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { Item } from "../../schema/runs.ts";
import type { Span } from "../../schema/trace.ts";
import type { Change, RunRecord, Store, StoredBlob, Summary } from "../../store/store.ts";
import type { Awaitable } from "../../util/async.ts";
import type { Pipe } from "../readers/feed.ts";
import type { Halt } from "../run/halt.ts";
import type { Draft } from "../run/state.ts";
import { filterInput, type InputTurn } from "./input.ts";
import { Journal, type Progress } from "./journal.ts";
import { Screen } from "./screen.ts";
import { Timeline } from "./timeline.ts";
import { Transcript } from "./transcript.ts";

export interface ExitOptions {
  store: Store;
  record: RunRecord;
  hooks: RunHooks;
  halt: Halt;
  toolResultBytes: number;
  /** Leads to the request that drives the run, if that reads its frames. */
  pipe: Pipe | undefined;
  /** What a run that is being resumed had before it paused. */
  earlier?: { items: readonly Item[]; draft: Draft | null; pausedAt: number | null };
}

/**
 * The only way out of a run: through the screen, into the transcript and the journal, and from there to the reader.
 * The rest of the run publishes, flushes, and accepts or discards a draft. What is committed when is decided here.
 */
export class Exit {
  readonly #hooks: RunHooks;
  readonly #signal: AbortSignal;
  readonly #runId: string;
  readonly #framed: boolean;
  readonly #screen: Screen;
  readonly #transcript: Transcript;
  readonly #timeline: Timeline;
  readonly #journal: Journal;
  #pacer: Pipe | undefined;

  constructor({ store, record, hooks, halt, toolResultBytes, pipe, earlier }: ExitOptions) {
    const { id, mode, output, createdAt } = record.run;
    const withhold = mode === "blocking" && (hooks.has("afterAnswer") || hooks.has("aroundRun"));
    const transcript = new Transcript(id, { ...earlier, answer: output, withhold });
    const journal = new Journal({ store, record, transcript, pipe, onBreak: (cause) => halt.fail(cause) });
    this.#hooks = hooks;
    this.#signal = halt.signal;
    this.#runId = id;
    this.#framed = mode === "stream";
    this.#transcript = transcript;
    this.#timeline = new Timeline(Date.parse(createdAt), record.trace.spans, earlier?.pausedAt ?? null);
    this.#journal = journal;
    this.#pacer = pipe;
    this.#screen = new Screen({
      hooks,
      signal: halt.signal,
      toolResultBytes,
      onScreened: (raw, passed) => this.#record(raw, passed),
      onWait: () => journal.commitSoon(),
    });
    halt.waiting.add(() => this.stopPacing());
  }

  /** Gives the last event as published, or null if it was suppressed. Throws if the run has halted. */
  publish<Event extends RunEvent>(events: readonly Event[]): Awaitable<Event | null> {
    return this.#screen.pass(() => events, this.#signal);
  }

  /** For what may still be said once the run has halted. Gives null if it was not published, and never rejects. */
  async publishLate<Event extends RunEvent>(event: Event, stale?: () => boolean): Promise<Event | null> {
    try {
      return await this.#screen.pass(() => (stale?.() ? [] : [event]));
    } catch {
      return null;
    }
  }

  /**
   * Publishes something that the run will pause for, and gives it as a client will see it, if one will.
   * From then on frames wait for the pause to be stored: nobody may hear of a wait before it can be answered.
   */
  async publishWait<Event extends RunEvent>(event: Event): Promise<Event | null> {
    const wasHeld = this.#journal.hold(true);
    const shown: (Event & { hidden?: boolean }) | null = await this.publish([event]);
    if (shown && !shown.hidden) return shown;
    this.#journal.hold(wasHeld);
    return null;
  }

  /** Publishes a typed answer, whole. */
  publishJson(id: string, value: Json): Promise<void> {
    return this.#screen.passJson(id, value);
  }

  /** Stores the caller's messages as the text filters leave them, and gives the items of each. */
  async publishInput(messages: readonly InputTurn[]): Promise<Item[][]> {
    const { items, change } = await filterInput(this.#hooks.at("onText"), this.#runId, messages);
    this.#transcript.addStored(items.flat());
    this.#journal.attach(change);
    return items;
  }

  /** Stores a summary of the thread with the next commit. Its text must have passed the filters. */
  keepSummary(summary: Summary): void {
    this.#journal.attach({ summary });
  }

  /** Stores a blob with the next commit. No filter has seen it, so it must be sealed. */
  keepSealed(blob: StoredBlob): void {
    this.#journal.attach({ blobs: [blob] });
  }

  /** The model's reply, or a hook's answer, is over. After this, `answer` is whole. */
  async endReply(): Promise<void> {
    await this.#screen.endReply();
    this.#transcript.endBlock();
    this.#journal.commitSoon();
  }

  /** Commits what has been published, and waits until the reader has taken it. */
  async flush(): Promise<void> {
    await this.#journal.commit();
    const drained = this.#pacer?.drained();
    if (drained) await drained;
  }

  /** Commits the run's progress too. That proves that the store is taking its writes, and that it is still ours. */
  checkpoint(progress: Progress): Awaitable<void> {
    return this.#journal.checkpoint(progress);
  }

  /** The run is ending, and no longer waits for its reader. */
  stopPacing(): void {
    this.#pacer?.release();
    this.#pacer = undefined;
  }

  /** The text published since the last draft was accepted or discarded. */
  get answer(): string {
    return this.#transcript.answer;
  }

  /** Lets all that is published be stored, and begins a new answer. */
  acceptDraft(): void {
    this.#transcript.accept();
  }

  /** Begins the answer afresh. Says whether the old one was being withheld, and so is gone. */
  discardDraft(): boolean {
    return this.#transcript.discard();
  }

  /** For a run that has halted: gives as much of its answer as may be shown. */
  abandonDraft(): string {
    return this.#transcript.abandon();
  }

  /** What is being withheld, for a pause to keep under its seal. Null if this run withholds nothing. */
  get draft(): Draft | null {
    return this.#transcript.draft;
  }

  /** Every item so far, those that are hidden or withheld too. */
  get published(): Transcript["entries"] {
    return this.#transcript.entries;
  }

  /** The items that a client may be shown. */
  items(): Item[] {
    return this.#transcript.visibleItems();
  }

  spans(): Span[] {
    return this.#timeline.spans();
  }

  noteSubAgent(callId: string, runId: string): void {
    this.#timeline.link(callId, runId);
  }

  /** Waits for the events that are still passing the hooks. */
  drain(): Awaitable<void> {
    return this.#screen.drain();
  }

  /** Commits the terminal frame with the run's record. Nothing is published after it. */
  finish(terminal: TerminalFrame, progress: Progress): Awaitable<void> {
    this.#screen.shut();
    return this.#journal.finish(terminal, progress);
  }

  /** Why nothing more can be committed, and what the ledger is still owed, if that is so. */
  get broken(): { cause: Error; spends: NonNullable<Change["spends"]> } | undefined {
    return this.#journal.broken;
  }

  /** The one frame that is sent without being committed: it says that nothing can be. */
  sendUncommitted(terminal: TerminalFrame): void {
    this.#journal.sendUncommitted(terminal);
  }

  #record(raw: RunEvent, event: HookEvent | null): void {
    const shown = event?.hidden ? null : event;
    if (shown && this.#framed) this.#journal.add(shown, eventLine(this.#hooks, shown));
    if (event) this.#transcript.add(event, !shown);
    // Deltas are committed by the loop's flush, a batch at a time.
    if (isDelta(raw)) return;
    this.#timeline.add(raw, shown);
    this.#journal.commitSoon();
  }
}
