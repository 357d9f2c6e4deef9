import { passEvent, spoiled } from "../../hooks/event-chain.ts";
import type { Handler } from "../../hooks/handler.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import { filterJson } from "../../hooks/text-filters.ts";
import type { HookEvent } from "../../hooks/types.ts";
import { isDelta, type RunEvent } from "../../schema/events.ts";
import { type Json, parseJson } from "../../schema/json.ts";
import { type Awaitable, isPromise, Mutex } from "../../util/async.ts";
import { cutEvent, filterEvent, reconcile } from "./filter-event.ts";
import { ReplyFilter } from "./reply-filter.ts";
import { endsBlock } from "./transcript.ts";

export interface ScreenOptions {
  hooks: RunHooks;
  signal: AbortSignal;
  toolResultBytes: number;
  /** Hears of every event that reached `onEvent`, with what was left of it: null if it was suppressed. */
  onScreened(raw: RunEvent, passed: HookEvent | null): void;
  /** A hook has returned a promise. What has already passed should not wait for it. */
  onWait(): void;
}

/** Passes events through the text filters and then `onEvent`, one at a time, whoever publishes them. */
export class Screen {
  readonly #options: ScreenOptions;
  readonly #filters: readonly Handler[];
  readonly #reply: ReplyFilter | undefined;
  readonly #mutex = new Mutex();
  #shut = false;

  constructor(options: ScreenOptions) {
    this.#options = options;
    this.#filters = options.hooks.at("onText");
    if (this.#filters.length > 0) this.#reply = new ReplyFilter(this.#filters, (event) => this.#pass(event));
  }

  /** Gives the last event as published, or null if it was suppressed. Throws if `signal` is or becomes aborted. */
  pass<Event extends RunEvent>(events: () => readonly Event[], signal?: AbortSignal): Awaitable<Event | null> {
    return this.#mutex.take(() => this.#passAll(events(), signal));
  }

  /** Passes a typed answer as one delta. The filters see its strings decoded, so what comes out is still JSON. */
  async passJson(id: string, value: Json): Promise<void> {
    await this.#mutex.take(async () => {
      await this.#endReply();
      const text = JSON.stringify(this.#reply ? await filterJson(this.#filters, "text", value) : value);
      const { hooks, signal } = this.#options;
      signal.throwIfAborted();
      const raw = { type: "text.delta", id, text } as const;
      const passed = (await passEvent(hooks, { ...raw })) as typeof raw | null;
      if (passed && parseJson(passed.text) === undefined) throw spoiled(hooks, raw, "text");
      this.#report(raw, passed);
    });
  }

  /** Lets out what the filters hold of a reply, and waits for all that was handed in before. */
  endReply(): Awaitable<void> {
    return this.#mutex.take(() => this.#endReply());
  }

  /** Waits for all that has been handed in so far. */
  drain(): Awaitable<void> {
    return this.#mutex.take(() => {});
  }

  shut(): void {
    this.#shut = true;
  }

  /** Nothing passes once the run is over, or one of the screen's own hooks has failed. */
  get #isShut(): boolean {
    const { hooks } = this.#options;
    return this.#shut || hooks.hasFailed("onText") || hooks.hasFailed("onEvent");
  }

  /** A plain loop, which turns async only where a hook returns a promise. */
  #passAll<Event extends RunEvent>(events: readonly Event[], signal?: AbortSignal): Awaitable<Event | null> {
    signal?.throwIfAborted();
    let last: Awaitable<RunEvent | null> = null;
    for (let i = 0; i < events.length && !this.#isShut; i++) {
      last = this.#filter(events[i] as Event);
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
    for (let i = from, last: Awaitable<RunEvent | null> = pending; ; last = this.#filter(events[i++] as Event)) {
      if (isPromise(last)) {
        this.#options.onWait();
        last = await last;
        signal?.throwIfAborted();
      }
      if (i === events.length || this.#isShut) return last as Event | null;
    }
  }

  #filter(event: RunEvent): Awaitable<RunEvent | null> {
    if (!this.#reply) return this.#pass(event);
    return isDelta(event) || event.type === "tool.start" ? this.#reply.take(event) : this.#filterWhole(event);
  }

  async #filterWhole(event: RunEvent): Promise<RunEvent | null> {
    if (endsBlock(event)) await this.#endReply();
    return this.#pass(await filterEvent(this.#filters, event), event);
  }

  #endReply(): Awaitable<void> {
    if (!this.#reply?.isOpen) return undefined;
    return this.#options.signal.aborted ? this.#reply.drop() : this.#reply.end();
  }

  #pass(event: RunEvent, raw: RunEvent = event): Awaitable<RunEvent | null> {
    if (this.#isShut) return null;
    const passed = passEvent(this.#options.hooks, cutEvent(event, this.#options.toolResultBytes));
    return isPromise(passed) ? passed.then((left) => this.#report(raw, left)) : this.#report(raw, passed);
  }

  #report(raw: RunEvent, passed: HookEvent | null): RunEvent | null {
    if (this.#isShut) return null;
    const event = passed && (isDelta(passed) ? passed : reconcile(this.#options.hooks, passed, raw));
    this.#options.onScreened(raw, event);
    return event;
  }
}
