// What an `aroundModel` hook yields: whether it is a well-formed reply, and whether it differs from the model's.

import type { ModelEvent } from "../models/model.ts";
import { isRecord } from "../schema/json.ts";
import type { Handler } from "./handler.ts";

/**
 * Makes one reply of all that a hook yields. A batch with a `finish` is held until the hook has ended, because the hook
 * may still have work to do, or another reply to add. The last `finish` is the one that counts, and each reply's calls
 * are numbered after those of the earlier replies.
 */
export class HookReply {
  readonly #handler: Handler;
  readonly #given = new Wording();
  readonly #made = new Wording();
  #held: ModelEvent[] = [];
  #finish: Extract<ModelEvent, { type: "finish" }> | undefined;
  #replies = 0;
  #calls = 0;
  /** How many calls the replies that have finished made. */
  #earlierCalls = 0;
  /** A call that has gone out may be half written, and cannot be taken back. It must not run, so nothing may follow. */
  #isBroken = false;

  constructor(handler: Handler) {
    this.#handler = handler;
  }

  /** Whether the hook has said anything other than what it was given. */
  get isRewritten(): boolean {
    return !this.#made.equals(this.#given);
  }

  /** Notes a batch that the hook is about to be given. */
  given(batch: readonly ModelEvent[]): void {
    for (const event of batch) this.#given.add(event);
  }

  /** A reply that the hook was reading has ended in the middle of its calls. */
  breakOff(): void {
    this.#isBroken ||= this.#calls > this.#earlierCalls;
  }

  /** Gives what may go on now. */
  push(batch: unknown): ModelEvent[] | undefined {
    if (!Array.isArray(batch)) throw this.#handler.invalid();
    const events = this.#held;
    const replies = this.#replies;
    for (const event of batch) {
      if (!isModelEvent(event)) throw this.#handler.invalid();
      if (this.#isBroken) throw this.#handler.fail("went on after a reply that broke off in a tool call");
      this.#made.add(event);
      if (event.type === "finish") {
        if (event.reason === "length" || event.reason === "content_filter") this.breakOff();
        // A provider's state stands for one reply, so it is wrong for several that are joined.
        this.#finish = this.#replies++ === 0 ? event : { ...event, state: undefined };
        this.#earlierCalls = this.#calls;
      } else {
        if (event.type === "call") this.#calls++;
        const isRenumbered = event.type === "arguments" && this.#earlierCalls > 0;
        events.push(isRenumbered ? { ...event, index: event.index + this.#earlierCalls } : event);
      }
    }
    if (this.#replies > replies) return undefined;
    this.#held = [];
    return events;
  }

  end(): ModelEvent[] {
    if (!this.#finish || this.#calls > this.#earlierCalls)
      throw this.#handler.fail("ended its reply without a finish event");
    return [...this.#held, this.#finish];
  }
}

/** What a reply says, by channel or by call, however it is cut. Nothing reads the text until the end, so adding is cheap. */
class Wording {
  readonly #texts = new Map<string | number, string>();

  add(event: ModelEvent): void {
    const text = event.type === "call" ? event.name : "text" in event && event.text;
    const channel = event.type === "arguments" ? event.index : event.type;
    if (text) this.#texts.set(channel, (this.#texts.get(channel) ?? "") + text);
  }

  equals(other: Wording): boolean {
    const texts = other.#texts;
    return this.#texts.size === texts.size && [...this.#texts].every(([channel, text]) => text === texts.get(channel));
  }
}

const NATIVE = /^(?:start|end) (?:reply|item|text|reasoning|call)$/;

function isModelEvent(event: unknown): event is ModelEvent {
  if (!isRecord(event)) return false;
  if (event.type === "finish") return typeof event.reason === "string";
  if (event.type === "call") return typeof event.name === "string";
  if (event.type === "native") return isRecord(event.fields) && NATIVE.test(`${event.edge} ${event.of}`);
  if (event.type === "arguments") return typeof event.text === "string" && Number.isInteger(event.index);
  return (event.type === "text" || event.type === "reasoning") && typeof event.text === "string";
}
