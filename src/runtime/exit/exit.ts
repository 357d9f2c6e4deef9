import { eventLine, passEvent } from "../../hooks/event-chain.ts";
import { flushText, openPipeline, type Pipeline, pushText } from "../../hooks/text-filters.ts";
import type { HookEvent } from "../../hooks/types.ts";
import { type DeltaEvent, isDelta, type RunEvent } from "../../schema/events.ts";
import { type Awaitable, isPromise } from "../../util/awaitable.ts";
import { Mutex } from "../../util/mutex.ts";
import type { LiveRun } from "../run/live-run.ts";
import { cutResult, filterEvent, markAltered } from "./filter-event.ts";
import { endsBlock } from "./transcript.ts";

interface Block extends Pick<DeltaEvent, "type" | "id"> {
  pipeline: Pipeline;
}

/**
 * The only way out of a run: text filters, then `onEvent`, then the transcript and the journal.
 * The loop, tools and hooks may all publish at once; each waits its turn.
 */
export class Exit {
  readonly #run: LiveRun;
  readonly #filtered: boolean;
  readonly #mutex = new Mutex();
  #block: Block | undefined;
  #shut = false;

  constructor(run: LiveRun) {
    this.#run = run;
    this.#filtered = run.filters.length > 0;
  }

  /** Gives the last event as published, or null if it was suppressed. Throws if the run has stopped. */
  publish<Event extends RunEvent>(events: readonly Event[]): Awaitable<Event | null> {
    return this.#mutex.take(() => this.#passAll(events, this.#run.signal));
  }

  /** For what may still be said once the run has stopped. Gives null if it was not published, and never rejects. */
  async publishLate<Event extends RunEvent>(event: Event, stale?: () => boolean): Promise<Event | null> {
    try {
      return await this.#mutex.take(() => this.#passAll(stale?.() ? [] : [event]));
    } catch {
      return null;
    }
  }

  /** Flushes the filters of the open block, so that the transcript's answer is whole. */
  endBlock(): Awaitable<void> {
    return this.#mutex.take(() => this.#block && this.#endBlock());
  }

  /** Waits for all that has been handed in so far. */
  settle(): Awaitable<void> {
    return this.#mutex.take(() => {});
  }

  /** From now on nothing passes: the run is over, or one of the exit's own hooks has failed. */
  shut(): void {
    this.#shut = true;
  }

  /** A plain loop, which turns async only where a hook returns a promise. */
  #passAll<Event extends RunEvent>(events: readonly Event[], signal?: AbortSignal): Awaitable<Event | null> {
    signal?.throwIfAborted();
    let last: Awaitable<RunEvent | null> = null;
    for (let i = 0; i < events.length && !this.#shut; i++) {
      last = this.#admit(events[i] as Event);
      if (isPromise(last)) return this.#passRest(last, events, i + 1, signal);
    }
    return last as Event | null;
  }

  async #passRest<Event extends RunEvent>(
    pending: PromiseLike<RunEvent | null>,
    events: readonly Event[],
    from: number,
    signal?: AbortSignal,
  ): Promise<Event | null> {
    for (let i = from, last: Awaitable<RunEvent | null> = pending; ; last = this.#admit(events[i++] as Event)) {
      if (isPromise(last)) {
        // A slow hook must not keep back what has already passed.
        this.#run.journal.commitSoon();
        last = await last;
        signal?.throwIfAborted();
      }
      if (i === events.length || this.#shut) return last as Event | null;
    }
  }

  #admit(event: RunEvent): Awaitable<RunEvent | null> {
    return this.#filtered ? this.#filter(event) : this.#pass(event);
  }

  #filter(event: RunEvent): Awaitable<RunEvent | null> {
    if (!isDelta(event)) return this.#filterWhole(event);
    const block = this.#block;
    if (block?.id !== event.id) return this.#beginBlock(event);
    const text = pushText(block.pipeline, event.text);
    return isPromise(text) ? text.then((released) => this.#release(block, released)) : this.#release(block, text);
  }

  async #filterWhole(event: RunEvent): Promise<RunEvent | null> {
    if (endsBlock(event)) await this.#endBlock();
    return this.#pass(await filterEvent(this.#run.filters, event), event);
  }

  async #beginBlock(event: DeltaEvent): Promise<RunEvent | null> {
    await this.#endBlock();
    const pipeline = await openPipeline(this.#run.filters, event.type === "text.delta" ? "text" : "reasoning");
    this.#block = { type: event.type, id: event.id, pipeline };
    return this.#filter(event);
  }

  /** What the filters hold when a run stops may be the start of a secret, so it is dropped rather than flushed. */
  async #endBlock(): Promise<void> {
    const block = this.#block;
    this.#block = undefined;
    if (block && !this.#run.signal.aborted) await this.#release(block, await flushText(block.pipeline));
  }

  #release({ type, id }: Block, text: string): Awaitable<RunEvent | null> {
    return text === "" ? null : this.#pass({ type, id, text });
  }

  #pass(event: RunEvent, raw: RunEvent = event): Awaitable<RunEvent | null> {
    const passed = passEvent(this.#run.hooks, cutResult(event, this.#run.services.limits.toolResultBytes));
    return isPromise(passed)
      ? passed.then((left) => left && this.#record(left, raw))
      : passed && this.#record(passed, raw);
  }

  #record(passed: HookEvent, raw: RunEvent): RunEvent | null {
    if (this.#shut) return null;
    const { hooks, transcript, timeline, journal, mode } = this.#run;
    const event = passed.type === "approval.request" ? markAltered(passed, raw) : passed;
    const hidden = passed.hidden === true;
    if (mode === "stream" && !hidden) journal.add(event, eventLine(hooks, event));
    if (!hidden) timeline.add(event);
    transcript.add(event, hidden);
    // Deltas are committed by the loop, a batch at a time.
    if (!isDelta(event)) journal.commitSoon();
    return event;
  }
}
