import { invalidEvent, passEvent } from "../../hooks/event-chain.ts";
import type { Handler } from "../../hooks/handler.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import { filterJson, filterString } from "../../hooks/text-filters.ts";
import type { HookEvent } from "../../hooks/types.ts";
import { isDelta, type NativeEvent, type RunEvent } from "../../schema/events.ts";
import { type Json, parseJson, sameJson } from "../../schema/json.ts";
import { type Awaitable, andThen, isPromise, lazy, Mutex } from "../../util/async.ts";
import { stringifyInSteps } from "../../util/large-json.ts";
import { inSlices } from "../../util/pace.ts";
import { cutResult } from "../cut.ts";
import type { BlockFilter } from "../passthrough/blocks.ts";
import type { RunCore } from "../run/run.ts";
import { ReplyFilter } from "./reply-filter.ts";
import { endsBlock } from "./transcript.ts";

const passthrough = lazy(() => import("../passthrough/reply.ts"));
const blocks = lazy(() => import("../passthrough/blocks.ts"));

export interface FilterChainOptions {
  core: RunCore;
  /**
   * Hears of every event that reached `onEvent`, with what was left of it: null if it was suppressed. The next event
   * waits for any promise that it gives.
   */
  onPassed(raw: RunEvent, passed: HookEvent | null): Promise<void> | undefined;
  /** A hook has returned a promise. What has already passed should not wait for it. */
  onWait(): void;
}

/** Passes events through the text filters and then `onEvent`, one at a time, whoever publishes them. */
export class FilterChain {
  readonly #options: FilterChainOptions;
  readonly #hooks: RunHooks;
  readonly #filters: readonly Handler[];
  #reply: ReplyFilter | BlockFilter | undefined;
  #hasBlocks = false;
  readonly #mutex = new Mutex();
  #shut = false;

  constructor(options: FilterChainOptions) {
    this.#options = options;
    this.#hooks = options.core.hooks;
    this.#filters = this.#hooks.at("onText");
    if (this.#filters.length > 0) this.#reply = new ReplyFilter(this.#filters, (event) => this.#pass(event));
  }

  /**
   * Gives the last event as published, or null if it was suppressed. Throws if `signal` is or becomes aborted. The events
   * are dropped if they are `stale` by the time their turn comes.
   */
  pass<Event extends RunEvent>(
    events: readonly Event[],
    signal?: AbortSignal,
    stale?: () => boolean,
  ): Awaitable<Event | null> {
    return this.#mutex.take(() => (stale?.() ? null : this.#passAll(events, signal)));
  }

  /** As `pass`, but an event that has been published is always given, even if `signal` has aborted since. */
  passOne<Event extends RunEvent>(event: Event, signal: AbortSignal): Awaitable<Event | null> {
    return this.#mutex.take(() => {
      signal.throwIfAborted();
      return andThen(this.#passAll([event]), (shown) => {
        // If a failed hook has shut the chain, the event was dropped rather than suppressed.
        if (!shown && this.#isShut) signal.throwIfAborted();
        return shown;
      });
    });
  }

  /** Passes a typed answer as one delta. The filters see its strings decoded, so what comes out is still JSON. */
  async passJson(id: string, value: Json): Promise<void> {
    await this.#mutex.take(async () => {
      await this.#endReply();
      const text = await inSlices(stringifyInSteps(await filterJson(this.#filters, "text", value)));
      const { hooks, abort } = this.#options.core;
      abort.signal.throwIfAborted();
      const raw = { type: "text.delta", id, text } as const;
      const passed = (await passEvent(hooks, { ...raw })) as typeof raw | null;
      if (passed && passed.text !== text && parseJson(passed.text) === undefined)
        throw invalidEvent(hooks, raw, "text");
      await this.#report(raw, passed);
    });
  }

  /** Lets out what the filters hold of a reply, and waits for all that was handed in before. */
  endReply(): Awaitable<void> {
    return this.#mutex.take(() => this.#endReply());
  }

  /** Forgets what the filters hold of a reply. */
  dropReply(): Awaitable<void> {
    return this.#mutex.take(() => this.#reply?.drop());
  }

  /** Waits for all that has been handed in so far. */
  drain(): Awaitable<void> {
    return this.#mutex.take(() => {});
  }

  shut(): void {
    this.#shut = true;
  }

  /** Nothing passes once the run is over, or one of the chain's own hooks has failed. */
  get #isShut(): boolean {
    return this.#shut || this.#hooks.hasExitFailed;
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
    if (isDelta(event)) return this.#reply ? this.#reply.take(event) : this.#pass(event);
    return this.#filterOther(event);
  }

  #filterOther(event: RunEvent): Awaitable<RunEvent | null> {
    if (event.type === "native.start" || event.type === "native.end") return this.#filterNative(event);
    if (event.type === "tool.delta")
      return this.#hasBlocks ? (this.#reply as BlockFilter).take(event) : this.#pass(event);
    if (!this.#reply)
      return event.type === "tool.result" ? this.#filterWhole(event) : this.#pass(cutError(event), event);
    return event.type === "tool.start" ? this.#reply.take(event) : this.#filterWhole(event);
  }

  /** From its first native event on, a run's replies keep their blocks. */
  async #filterNative(event: NativeEvent): Promise<RunEvent | null> {
    if (!this.#hasBlocks) {
      await this.#endReply();
      this.#reply = new (await blocks()).BlockFilter(this.#options.core, (passed) => this.#pass(passed));
      this.#hasBlocks = true;
    }
    return (this.#reply as BlockFilter).take(event);
  }

  async #filterWhole(event: RunEvent): Promise<RunEvent | null> {
    if (endsBlock(event)) await this.#endReply();
    const { core } = this.#options;
    const filtered = await filterEvent(core, event);
    if (filtered.type !== "tool.result") return this.#pass(cutError(filtered), event);
    // The thread's later runs send the model what is stored, so a mask must still be able to read it.
    return this.#pass(
      { ...filtered, output: await cutResult(core.hooks, filtered.output, core.services.limits.toolResultBytes) },
      event,
    );
  }

  #endReply(): Awaitable<void> {
    if (!this.#reply?.isOpen) return undefined;
    return this.#options.core.abort.signal.aborted ? this.#reply.drop() : this.#reply.end();
  }

  #pass(event: RunEvent, raw: RunEvent = event): Awaitable<RunEvent | null> {
    if (this.#isShut) return null;
    const passed = passEvent(this.#hooks, event);
    return isPromise(passed) ? this.#reportLater(raw, passed) : this.#report(raw, passed);
  }

  #report(raw: RunEvent, passed: HookEvent | null): Awaitable<RunEvent | null> {
    if (this.#isShut) return null;
    let event = passed && (isDelta(passed) ? passed : reconcile(this.#hooks, passed, raw));
    // Like an id, it ties frames to one another, so no hook may change it. Without it, a cut reply would seem to stand.
    if (raw.type === "run.resumed") event = raw;
    const recording = this.#options.onPassed(raw, event);
    return recording ? after(recording, event) : event;
  }

  async #reportLater(raw: RunEvent, passed: PromiseLike<HookEvent | null>): Promise<RunEvent | null> {
    return this.#report(raw, await passed);
  }
}

/** A closure in its caller would cost an allocation for every delta, even where it is never made. */
const after = <T>(pending: Promise<void>, value: T): Promise<T> => pending.then(() => value);

/**
 * Filters every field of an event that a model, a tool or a hook supplied. Deltas are filtered as they stream,
 * `output` and `object` are made of them, and joined input was filtered before it was taken. The switch has no `default`,
 * so a new type of event cannot be added without a decision here.
 */
async function filterEvent(core: RunCore, event: RunEvent): Promise<RunEvent> {
  const filters = core.hooks.at("onText");
  const notice = (text: string) => filterString(filters, "notice", text);
  switch (event.type) {
    case "tool.call":
      return { ...event, input: await filterJson(filters, "toolInput", event.input) };
    case "tool.request":
      return {
        ...event,
        input: await filterJson(filters, "toolInput", event.input),
        ...(event.native && { native: await (await passthrough()).filterFields(core, event.native) }),
      };
    case "tool.result":
      return {
        ...event,
        output: await filterJson(filters, "toolOutput", event.output),
        ...(event.editedInput !== undefined && {
          editedInput: await filterJson(filters, "toolInput", event.editedInput),
        }),
      };
    case "approval.request":
      return {
        ...event,
        input: await filterJson(filters, "toolInput", event.input),
        reason: await notice(event.reason),
        ...(event.rememberAs && { rememberAs: await notice(event.rememberAs) }),
      };
    case "custom":
      return {
        ...event,
        name: await filterString(filters, "custom", event.name),
        data: await filterJson(filters, "custom", event.data),
      };
    case "run.error":
      return {
        ...event,
        message: await notice(event.message),
        ...(event.refusal && { refusal: await (await passthrough()).filterRefusal(filters, event.refusal) }),
      };
    case "run.complete":
      return event.reason === undefined ? event : { ...event, reason: await notice(event.reason) };
    case "text.delta":
    case "reasoning.delta":
    case "tool.delta":
    case "native.start":
    case "native.end":
      throw new TypeError(`${event.type} cannot be filtered whole`);
    case "run.start":
    case "run.resumed":
    case "run.cancelled":
    case "input.joined":
    case "step.start":
    case "step.end":
    case "context.info":
    case "context.compacted":
    case "context.repaired":
    case "tool.start":
    case "output.ready":
      return event;
  }
}

/** Sets the fields of an event that follow from its others, once the hooks have had their say. */
function reconcile(hooks: RunHooks, passed: HookEvent, raw: RunEvent): HookEvent {
  if (passed.type === "approval.request") {
    // The approver is told if what they see is not what will run. A hook can set that flag, but not clear it.
    const { name, input, by } = raw as typeof passed;
    const { by: _, ...shown } = passed;
    return {
      ...shown,
      altered: shown.altered || shown.name !== name || !sameJson(input, shown.input),
      ...(by && { by }),
    };
  }
  if (passed.type !== "output.ready" && passed.type !== "run.complete") return passed;
  const before = raw as typeof passed;
  if (before.object === undefined || passed === raw) return passed;
  // `object` is parsed from `output` again, so that a hook which rewrites only the text leaves no copy of the original.
  const onlyObject = passed.output === before.output && !sameJson(before.object, passed.object ?? before.object);
  const output = onlyObject ? JSON.stringify(passed.object) : passed.output;
  const object = parseJson(output);
  if (object === undefined) throw invalidEvent(hooks, passed, "output");
  return { ...passed, output, object };
}

const MAX_ERROR_CHARS = 2000;

/** Comes after the filters, which would not recognise a secret that had been cut in two. */
function cutError(event: RunEvent): RunEvent {
  if (event.type !== "run.error" || event.message.length <= MAX_ERROR_CHARS) return event;
  return { ...event, message: `${event.message.slice(0, MAX_ERROR_CHARS).toWellFormed()} …` };
}
