import { eventLine } from "../../hooks/event-chain.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import type { HookEvent } from "../../hooks/types.ts";
import { type EventOf, isDelta, type RunEvent, type TerminalFrame } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { Item } from "../../schema/runs.ts";
import type { Span } from "../../schema/trace.ts";
import type { RunRecord, StoredBlob, Summary } from "../../store/store.ts";
import { type Awaitable, andThen } from "../../util/async.ts";
import { nextTurn, StreamPace } from "../../util/pace.ts";
import type { RunAudit } from "../audit/run-audit.ts";
import type { Pipe } from "../readers/feed.ts";
import type { RunCore } from "../run/run.ts";
import type { Draft, TranscriptEntry } from "../run/state.ts";
import { FilterChain } from "./filter-chain.ts";
import { type Breakage, type Checkpointing, Journal, type Progress } from "./journal.ts";
import { filterInput, type InputTurn } from "./stored-input.ts";
import { Transcript } from "./transcript.ts";

export interface ExitOptions {
  /** Leads to the request that drives the run. */
  pipe: Pipe | undefined;
  /** What a resumed run has stored, and the answer that it had begun. */
  items?: readonly Item[];
  answer?: string;
  checkpoints: Checkpointing | undefined;
}

/**
 * The only way out of a run: through the filter chain, into the transcript and the journal, and from there to the reader.
 * The rest of the run publishes, flushes, and accepts or discards a draft. What is committed when is decided here.
 */
export class Exit {
  /** Under passthrough, a response is encoded from events if it is no stream, and again if its items are named. They are kept here. */
  readonly events: RunEvent[] | undefined;
  #acceptedEvents = 0;
  readonly #hooks: RunHooks;
  readonly #audit: RunAudit;
  readonly #signal: AbortSignal;
  readonly #runId: string;
  readonly #replaces: string | undefined;
  readonly #framed: boolean;
  readonly #filters: FilterChain;
  readonly #transcript: Transcript;
  readonly #timeline: Timeline;
  readonly #journal: Journal;
  readonly #pace = new StreamPace();
  #pacer: Pipe | undefined;

  constructor(core: RunCore, record: RunRecord, { pipe, items, answer = record.run.output, checkpoints }: ExitOptions) {
    const { services, hooks, abort, state, audit } = core;
    const { store } = services;
    if (state.plan.native && (!pipe || state.plan.native.stored)) this.events = [];
    const { id, mode, createdAt } = record.run;
    const withhold = mode === "blocking" && (hooks.enforces("afterAnswer") || hooks.enforces("aroundRun"));
    const transcript = new Transcript(id, { items, draft: state.draft, answer, withhold });
    if (checkpoints) transcript.settle();
    const journal = new Journal({
      store,
      record,
      transcript,
      audit,
      pipe,
      checkpoints,
      onBreak: (cause) => abort.fail(cause),
    });
    this.#hooks = hooks;
    this.#audit = audit;
    this.#signal = abort.signal;
    this.#runId = id;
    this.#replaces = record.run.replaces;
    this.#framed = mode === "stream";
    this.#transcript = transcript;
    this.#timeline = new Timeline(Date.parse(createdAt), record.trace.spans, state.pausedAt);
    this.#journal = journal;
    this.#pacer = pipe;
    this.#filters = new FilterChain({
      core,
      onPassed: (raw, passed) => this.#record(raw, passed),
      onWait: () => journal.commitSoon(),
    });
    abort.waiting.add(() => this.stopPacing());
  }

  /** Gives the last event as published, or null if it was suppressed. Throws if the run has aborted. */
  publish<Event extends RunEvent>(events: readonly Event[]): Awaitable<Event | null> {
    return this.#filters.pass(events, this.#signal);
  }

  /** Like `publish`, but it does not throw once the event is published. The caller records that, and then checks for an abort. */
  publishOne<Event extends RunEvent>(event: Event): Awaitable<Event | null> {
    return this.#filters.passOne(event, this.#signal);
  }

  /** For what may still be said once the run has aborted. Gives null if it was not published, and never rejects. */
  async publishLate<Event extends RunEvent>(event: Event, stale?: () => boolean): Promise<Event | null> {
    try {
      return await this.#filters.pass([event], undefined, stale);
    } catch {
      return null;
    }
  }

  /**
   * Publishes something that the run will pause for, as `publishOne` does, and gives it as a client will see it, if one will.
   * From then on frames wait for the pause to be stored: nobody may hear of a wait before it can be answered.
   */
  async publishWait<Event extends RunEvent>(event: Event): Promise<Event | null> {
    const wasHeld = this.#journal.hold(true);
    const shown: (Event & { hidden?: boolean }) | null = await this.publishOne(event);
    if (shown && !shown.hidden) return shown;
    this.#journal.hold(wasHeld);
    return null;
  }

  /** A reader must learn which blocks are void, so if there are any, the event goes out even if a hook fails at it. */
  async publishResumed(event: EventOf<"run.resumed">): Promise<void> {
    const shown = await this.publishLate(event);
    if (!shown && event.discarded.length > 0) await this.#add(event, event, JSON.stringify(event));
  }

  /** Publishes a typed answer, whole. */
  publishJson(id: string, value: Json): Promise<void> {
    return this.#filters.passJson(id, value);
  }

  /**
   * Stores the caller's messages as the text filters leave them, and gives the items of each. An edit rewinds its thread
   * in that same commit, so one that ends sooner leaves the thread as it was.
   */
  async publishInput(messages: readonly InputTurn[]): Promise<Item[][]> {
    const { items, change } = await filterInput(this.#hooks.at("onText"), this.#runId, messages);
    this.#transcript.addStored(items.flat());
    this.#journal.attach({ ...change, rewind: this.#replaces });
    return items;
  }

  /** Stores input that has joined the run, and has passed the filters. Any draft must have been accepted or discarded. */
  addInput(entries: readonly TranscriptEntry[]): void {
    this.#transcript.addInput(entries);
  }

  /** Stores a summary of the thread with the next commit. Its text must have passed the filters. */
  keepSummary(summary: Summary): void {
    this.#journal.attach({ summary });
  }

  /** Stores blobs with the next commit. They must be sealed, or have passed the filters. */
  keepBlobs(blobs: StoredBlob[]): void {
    this.#journal.attach({ blobs });
  }

  /** The model's reply, or a hook's answer, is over. After this, `answer` is whole. */
  endReply(): Awaitable<void> {
    return andThen(this.#filters.endReply(), () => {
      this.#transcript.endBlock();
      this.#journal.commitSoon();
    });
  }

  /** A hook has blocked the reply midway. What the filters hold may be the start of a secret, so it is not let out. */
  dropReply(): Awaitable<void> {
    return this.#filters.dropReply();
  }

  /** Commits what has been published, and waits until the reader has taken it. */
  flush(): Awaitable<void> {
    return andThen(this.#journal.commit(), this.#drained);
  }

  readonly #drained = (): Promise<void> | undefined => this.#pacer?.drained();

  /** Commits the run's progress too. That proves that the store is taking its writes, and that it is still ours. */
  commitProgress(progress: Progress): Awaitable<void> {
    return this.#journal.commitProgress(progress);
  }

  commitProgressSoon(progress: () => Progress): void {
    this.#journal.commitProgressSoon(progress);
  }

  /** Commits what has been published, whether or not the reader keeps up. */
  commit(): Awaitable<void> {
    return this.#journal.commit();
  }

  commitSoon(): void {
    this.#journal.commitSoon();
  }

  /** For a checkpoint: lets the items so far be stored with the next commit, and says how far the run has published. */
  settle(): { answer: string; draft: Draft | null; lastFrame: number } {
    this.#transcript.settle();
    this.#journal.commitSoon();
    return { answer: this.answer, draft: this.draft, lastFrame: this.#journal.lastFrame };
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
    this.#acceptedEvents = this.events?.length ?? 0;
  }

  /** Begins the answer afresh. Says whether the old one was being withheld, and so is gone. */
  discardDraft(): boolean {
    const isGone = this.#transcript.discard();
    if (isGone) this.events?.splice(this.#acceptedEvents);
    return isGone;
  }

  /** For a run that has aborted: gives as much of its answer as may be shown. */
  abandonDraft(): string {
    return this.#transcript.abandon();
  }

  /** What is being withheld, for a pause to keep under its seal. Null if this run withholds nothing. */
  get draft(): Draft | null {
    return this.#transcript.draft;
  }

  /** Every item so far, those that are hidden or withheld too. */
  get published(): readonly TranscriptEntry[] {
    return this.#transcript.entries;
  }

  /** The items that were published since this was last asked. */
  newItems(): Item[] {
    return this.#transcript.newItems();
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
    return this.#filters.drain();
  }

  /** Commits the terminal frame with the run's record. Nothing is published after it. */
  finish(terminal: TerminalFrame, progress: Progress): Awaitable<void> {
    this.#filters.shut();
    this.#transcript.settle();
    return this.#journal.finish(terminal, progress);
  }

  /** Stops publishing with no terminal frame, since the run goes on elsewhere. Gives the id of its last committed frame. */
  async handOver(progress: () => Progress): Promise<number> {
    this.#filters.shut();
    await this.#journal.handOver(progress);
    return this.#journal.committed;
  }

  /** Set once nothing more can be committed. */
  get broken(): Breakage | undefined {
    return this.#journal.broken;
  }

  /** The one frame that is sent without being committed: it says that nothing can be. */
  sendUncommitted(terminal: TerminalFrame): void {
    this.#journal.sendUncommitted(terminal);
  }

  #record(raw: RunEvent, event: HookEvent | null): Promise<void> | undefined {
    const line = event && !event.hidden && this.#framed ? eventLine(this.#hooks, event) : "";
    return typeof line === "string" ? this.#add(raw, event, line) : this.#addLater(raw, event, line);
  }

  async #addLater(raw: RunEvent, event: HookEvent | null, line: Promise<string>): Promise<void> {
    await this.#add(raw, event, await line);
  }

  /** `line` is empty if the event gets no frame. */
  #add(raw: RunEvent, event: HookEvent | null, line: string): Promise<void> | undefined {
    const shown = event?.hidden ? null : event;
    if (shown && line) this.#journal.add(shown, line);
    if (shown) this.events?.push(shown);
    if (event) this.#transcript.add(event, !shown);
    // Deltas are committed by the loop's flush, a batch at a time.
    if (!isDelta(raw)) {
      this.#timeline.add(raw, shown);
      this.#audit.published(raw, shown);
      this.#journal.commitSoon();
    }
    return this.#pace.isDueAfter(1, line.length) ? this.#giveWay() : undefined;
  }

  /** However much is published at once, it is committed in parts, and other requests get a turn on each side of one. */
  async #giveWay(): Promise<void> {
    await nextTurn();
    await this.#journal.commit();
    await nextTurn();
  }
}

/**
 * Times the steps and calls that clients were shown. Of a suppressed event it keeps only the time at which a span ended.
 * A span is replaced, never changed.
 */
class Timeline {
  readonly #origin: number;
  readonly #spans: Span[] = [];
  /** Where each span is, by its step or its call's id. */
  readonly #indexes = new Map<number | string, number>();

  /** For a resumed run, the time since `pausedAt` counts as waiting rather than work in each unfinished span. */
  constructor(origin: number, spans: readonly Span[], pausedAt: number | null) {
    this.#origin = origin;
    for (const span of spans) {
      const waited = span.ms === null && pausedAt !== null;
      this.#begin(waited ? { ...span, waitedMs: (span.waitedMs ?? 0) + Date.now() - pausedAt } : span);
    }
  }

  /** `shown` is the event as published, or null if a hook suppressed or hid it. */
  add(raw: RunEvent, shown: RunEvent | null): void {
    if (shown?.type === "step.start") {
      this.#begin({ type: "step", step: shown.step, startMs: this.#now(), ms: null, usage: null });
    } else if (shown?.type === "tool.call") {
      const { callId, name } = shown;
      this.#begin({ type: "tool", callId, name, startMs: this.#now(), ms: null, status: null });
    } else if (raw.type === "step.end") {
      this.#end(raw.step, { usage: shown?.type === raw.type ? shown.usage : null });
    } else if (raw.type === "tool.result") {
      this.#end(raw.callId, { status: shown?.type === raw.type ? shown.status : null });
    }
  }

  /** Notes the run of the sub-agent that a call started. */
  link(callId: string, runId: string): void {
    const span = this.#find(callId);
    if (span?.type === "tool") this.#begin({ ...span, runId });
  }

  spans(): Span[] {
    return this.#spans.slice();
  }

  #begin(span: Span): void {
    const key = span.type === "step" ? span.step : span.callId;
    const index = this.#indexes.get(key) ?? this.#spans.length;
    this.#indexes.set(key, index);
    this.#spans[index] = span;
  }

  #find(key: number | string): Span | undefined {
    return this.#spans[this.#indexes.get(key) ?? this.#spans.length];
  }

  #end(key: number | string, outcome: object): void {
    const span = this.#find(key);
    if (span) this.#begin({ ...span, ...outcome, ms: Math.max(0, this.#now() - span.startMs - (span.waitedMs ?? 0)) });
  }

  #now(): number {
    return Date.now() - this.#origin;
  }
}
