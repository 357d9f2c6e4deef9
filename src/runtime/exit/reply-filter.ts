import type { Handler } from "../../hooks/handler.ts";
import { flushText, mayHoldText, openPipeline, type Pipeline, pushText } from "../../hooks/text-filters.ts";
import { type DeltaEvent, type EventOf, isDelta, type RunEvent } from "../../schema/events.ts";
import { type Awaitable, isPromise } from "../../util/async.ts";

/** How many characters of the answer wait to see whether held reasoning goes on, before that is flushed. */
export const LOOKAHEAD = 32;

export type ReplyEvent = DeltaEvent | EventOf<"tool.start">;

export type Pass = (event: RunEvent) => Awaitable<RunEvent | null>;

interface OpenBlock extends Pick<DeltaEvent, "type" | "id"> {
  pipeline: Pipeline;
}

/**
 * Passes the text and reasoning of a model's reply through the text filters.
 *
 * A client joins the deltas of a channel whatever came between them, so each channel keeps its filters for the whole
 * reply. While they hold text back, whatever interrupts it waits, so that the held text still comes out in its place.
 */
export class ReplyFilter {
  readonly #filters: readonly Handler[];
  readonly #pass: Pass;
  /** Each channel's latest block. */
  readonly #blocks = new Map<DeltaEvent["type"], OpenBlock>();
  #current: OpenBlock | undefined;
  #deferred: ReplyEvent[] = [];
  #deferredLength = 0;

  constructor(filters: readonly Handler[], pass: Pass) {
    this.#filters = filters;
    this.#pass = pass;
  }

  get isOpen(): boolean {
    return this.#blocks.size > 0;
  }

  take(event: ReplyEvent): Awaitable<RunEvent | null> {
    const block = this.#current;
    if (!isDelta(event) || block?.id !== event.id || this.#deferred.length > 0) return this.#turn(event);
    // Nearly every delta goes on with its block, and comes out as it went in.
    const released = block.pipeline.length === 0 ? event.text : pushText(block.pipeline, event.text);
    return released === event.text && released !== "" ? this.#pass(event) : this.#releaseWhenReady(block, released);
  }

  /** The reply is over: lets out all that is held or waiting. */
  async end(): Promise<void> {
    while (this.#current) await this.#flush(this.#current);
    for (const block of [...this.#blocks.values()]) await this.#flush(block);
  }

  /** What the filters hold when a run aborts may be the start of a secret, so it is dropped rather than flushed. */
  drop(): void {
    this.#blocks.clear();
    this.#current = undefined;
    this.#deferred = [];
  }

  #push(block: OpenBlock, text: string): Awaitable<RunEvent | null> {
    return this.#releaseWhenReady(block, pushText(block.pipeline, text));
  }

  #releaseWhenReady(block: OpenBlock, released: Awaitable<string>): Awaitable<RunEvent | null> {
    return isPromise(released) ? released.then((out) => this.#release(block, out)) : this.#release(block, released);
  }

  #release({ type, id }: OpenBlock, text: string): Awaitable<RunEvent | null> {
    return text === "" ? null : this.#pass({ type, id, text });
  }

  /** The model has turned to another channel or to a call, or back again. */
  async #turn(event: ReplyEvent): Promise<null> {
    const held = this.#current && mayHoldText(this.#current.pipeline) ? this.#current : undefined;
    if (!held) await this.#begin(event);
    else if (event.type === held.type) {
      await this.#push(held, (event as DeltaEvent).text);
      if (!mayHoldText(held.pipeline)) await this.#takeDeferred();
    } else {
      this.#deferred.push(event);
      this.#deferredLength += isDelta(event) ? event.text.length : LOOKAHEAD;
      // Reasoning is nearly always over when the answer begins, and the answer must not wait long to find out.
      if (held.type === "reasoning.delta" && this.#deferredLength >= LOOKAHEAD) await this.#flush(held);
    }
    return null;
  }

  async #begin(event: ReplyEvent): Promise<void> {
    this.#current = undefined;
    if (!isDelta(event)) return void (await this.#pass(event));
    const { type, id, text } = event;
    const channel = type === "text.delta" ? "text" : "reasoning";
    const pipeline = this.#blocks.get(type)?.pipeline ?? (await openPipeline(this.#filters, channel));
    this.#current = { type, id, pipeline };
    this.#blocks.set(type, this.#current);
    await this.#push(this.#current, text);
  }

  async #flush(block: OpenBlock): Promise<void> {
    // Text from a block that has already ended needs an id of its own.
    const id = block === this.#current ? block.id : `${block.id}f`;
    this.#blocks.delete(block.type);
    this.#current = undefined;
    await this.#release({ ...block, id }, await flushText(block.pipeline));
    await this.#takeDeferred();
  }

  async #takeDeferred(): Promise<void> {
    this.#deferredLength = 0;
    for (const event of this.#deferred.splice(0)) await this.take(event);
  }
}
