import type { ModelEvent, ModelMessage, ModelRequest } from "../models/model.ts";
import { ModelError } from "../models/model.ts";
import { copy, isRecord, sameJson } from "../schema/json.ts";
import { Message } from "../schema/messages.ts";
import { isInstance } from "../util/thrown.ts";
import { parseVerdict } from "./dispatch.ts";
import type { Handler } from "./handler.ts";
import { copyForHook, restoreParts } from "./messages.ts";
import type { ModelCallContext, NextModelCall } from "./types.ts";
import * as verdicts from "./verdicts.ts";

/** An `aroundModel` hook will not let this call be made. The message is its reason. */
export class CallBlocked extends Error {}

/** One model call's reply. Its last batch ends with the only `finish` event. */
export type Batches = AsyncIterator<ModelEvent[], void>;

type Send = (request: ModelRequest) => Batches;

/** Nests `aroundModel` hooks about `send`, the first outermost. */
export function aroundModel(handlers: readonly Handler[], purpose: ModelCallContext["purpose"], send: Send): Send {
  return handlers.reduceRight(
    (inner: Send, handler) => (request) => throughHook(handler, purpose, request, inner),
    send,
  );
}

/** One hook's reply to a request. Whatever the hook does, what comes out is a well-formed reply or an error. */
async function* throughHook(
  handler: Handler,
  purpose: ModelCallContext["purpose"],
  request: ModelRequest,
  inner: Send,
): AsyncGenerator<ModelEvent[], void> {
  const { signal } = handler.ctx;
  const opened: Batches[] = [];
  const innerErrors = new Set<unknown>();
  let own: AsyncIterator<unknown, unknown> | undefined;
  let isOver = false;

  const next: NextModelCall = (changed) => {
    if (isOver) throw handler.fail("called next() too late");
    const batches = inner(checkRequest(handler, request, changed));
    opened.push(batches);
    const iterator: Batches = {
      next: () =>
        handler
          .suspendTimeout(() => batches.next())
          .catch((error) => {
            innerErrors.add(error);
            throw error;
          }),
      async return() {
        close(batches);
        return { done: true, value: undefined };
      },
    };
    return Object.assign(iterator, { [Symbol.asyncIterator]: () => iterator });
  };
  const isForeign = (thrown: unknown) => innerErrors.has(thrown) || isInstance(thrown, ModelError);

  try {
    signal.throwIfAborted();
    const ctx = handler.contextWith({ purpose });
    const start = async () => handler.hook.aroundModel?.(copyRequest(request), next, ctx);
    handler.trace.calls++;
    const started: unknown = (await handler.wait(start(), isForeign)) ?? next(request);
    if (typeof (started as Partial<AsyncIterable<unknown>>)[Symbol.asyncIterator] !== "function")
      throw handler.invalid();
    own = (started as AsyncIterable<unknown>)[Symbol.asyncIterator]();

    const reply = new HookReply(handler);
    for (;;) {
      signal.throwIfAborted();
      const { done, value } = await handler.wait(own.next(), isForeign);
      if (!done) {
        const batch = reply.push(value);
        if (batch) yield batch;
        continue;
      }
      const verdict = parseVerdict(handler, verdicts.aroundModel, value);
      if (verdict || opened.length === 0) handler.trace.decisions++;
      if (verdict) throw new CallBlocked(verdict.block);
      return yield reply.end();
    }
  } finally {
    isOver = true;
    for (const iterator of [own, ...opened]) close(iterator);
  }
}

/** A generator that is busy ends only at its next `yield`, so nothing waits for this. */
function close(iterator: AsyncIterator<unknown, unknown> | undefined): void {
  Promise.resolve(iterator?.return?.()).catch(() => {});
}

/** The hook's own copy, so that an edit in place counts only if it is passed to `next`. */
function copyRequest({ messages, ...rest }: ModelRequest): ModelRequest {
  return { ...copy(rest), messages: messages.map(copyForHook) };
}

/** What a hook passed to `next`. Whatever it left alone is the original again, which writers may have cached. */
function checkRequest(handler: Handler, given: ModelRequest, changed: unknown): ModelRequest {
  if (changed === given) return given;
  const {
    signal = given.signal,
    maxFrameBytes = given.maxFrameBytes,
    ...request
  } = parseVerdict(handler, verdicts.modelRequest, changed);
  const messages = restoreParts<ModelMessage>(given.messages, request.messages, (message, i) => {
    const { data, error } = Message.safeParse(message);
    if (data) return data;
    throw handler.invalid(verdicts.wrongKey(error.issues, ["messages", i]));
  });
  const isSame = messages.length === given.messages.length && messages.every((one, i) => one === given.messages[i]);
  const tools = sameJson(given.tools, request.tools) ? given.tools : request.tools;
  const hasSameRest = (["instructions", "settings", "toolChoice", "output"] as const).every((key) =>
    sameJson(given[key], request[key]),
  );
  if (!isSame || !hasSameRest || tools !== given.tools) handler.trace.rewrites++;
  return { ...request, messages, tools, signal, maxFrameBytes };
}

/**
 * Makes one reply of all that a hook yields. A batch with a `finish` is held until the hook has ended, because the hook
 * may still have work to do, or another reply to add. Then the last `finish` counts, and the calls are numbered on.
 */
class HookReply {
  readonly #handler: Handler;
  #held: ModelEvent[] = [];
  #finish: Extract<ModelEvent, { type: "finish" }> | undefined;
  #replies = 0;
  #calls = 0;
  /** How many calls the replies that have finished made. */
  #earlierCalls = 0;

  constructor(handler: Handler) {
    this.#handler = handler;
  }

  /** Gives what may go on now. */
  push(batch: unknown): ModelEvent[] | undefined {
    if (!Array.isArray(batch) || !batch.every(isModelEvent)) throw this.#handler.invalid();
    const events = this.#held;
    const replies = this.#replies;
    for (const event of batch) {
      if (event.type === "finish") {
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
    if (!this.#finish) throw this.#handler.fail("ended its reply without a finish event");
    return [...this.#held, this.#finish];
  }
}

function isModelEvent(event: unknown): event is ModelEvent {
  if (!isRecord(event)) return false;
  if (event.type === "finish") return typeof event.reason === "string";
  if (event.type === "call") return typeof event.name === "string";
  if (event.type === "arguments") return typeof event.text === "string" && Number.isInteger(event.index);
  return (event.type === "text" || event.type === "reasoning") && typeof event.text === "string";
}
