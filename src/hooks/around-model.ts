import type * as z from "zod";
import type { ModelEvent, ModelMessage, ModelRequest } from "../models/model.ts";
import { isRecord, sameJson } from "../schema/json.ts";
import { Message } from "../schema/messages.ts";
import { type Awaitable, andThen, isPromise } from "../util/async.ts";
import { copyInSteps, sameInSteps } from "../util/large-json.ts";
import { inSlicesIfLong, type Steps } from "../util/pace.ts";
import { safeParseInSteps } from "../util/validate.ts";
import { parseVerdict } from "./dispatch.ts";
import { abortedByHook, CallBlocked, HookFailure } from "./errors.ts";
import type { Handler, Watchdog } from "./handler.ts";
import { HookReply } from "./hook-reply.ts";
import { copiesForHook, restoreParts } from "./messages.ts";
import { Recording } from "./trial.ts";
import type { BatchMapper, ModelCallContext, ModelReply, NextModelCall } from "./types.ts";
import * as verdicts from "./verdicts.ts";

/** One model call's reply. Its last batch ends with the only `finish` event. */
export type Batches = AsyncIterator<ModelEvent[], void>;

export type Read = IteratorResult<ModelEvent[], void>;

const DONE: Read = { done: true, value: undefined };

type Send = (request: ModelRequest) => Batches;

/** What a hook's `ctx` says of one model call. */
export type CallFacts = Pick<ModelCallContext, "purpose" | "unseen">;

/** Nests `aroundModel` hooks about `send`, the first outermost. */
export function aroundModel(handlers: readonly Handler[], facts: CallFacts, send: Send): Send {
  return handlers.reduceRight(
    (inner: Send, handler) => (request) =>
      handler.isEnforced ? new HookStream(handler, facts, request, inner) : onTrial(handler, facts, request, inner),
    send,
  );
}

/** A hook may ask again until it likes the reply. A recording never changes or waits, so that would hang the process. */
export const MAX_PLAYS = 10;

/** The model gets the request as it is, once. A hook that is not enforced is played a recording of the reply. */
function onTrial(handler: Handler, facts: CallFacts, request: ModelRequest, inner: Send): Batches {
  const recording = new Recording();
  const batches = inner(request);
  handler.backlog.add(handler, async () => {
    let plays = 0;
    const stream: HookStream = new HookStream(handler, facts, request, () => {
      if (++plays <= MAX_PLAYS) return recording.play();
      handler.fail(`called next() more than ${MAX_PLAYS} times for one reply`);
      close(stream);
      // The hook is left waiting, since it might catch an error and go on.
      return { next: () => new Promise(() => {}) };
    });
    try {
      while (!(await stream.next()).done);
    } catch (error) {
      // A block, or a failure of the model's, is no reason to skip the hook's later work. An abort is.
      if (error instanceof HookFailure || error === handler.ctx.signal.reason) throw error;
    }
  });
  return {
    async next() {
      try {
        const read = await batches.next();
        if (read.value) recording.add(read.value);
        return read;
      } catch (error) {
        recording.end(error);
        throw error;
      }
    },
    async return() {
      recording.end(abortedByHook());
      close(batches);
      return DONE;
    },
  };
}

/**
 * One hook's reply to a request. Whatever the hook does, what comes out is a well-formed reply or an error. Every batch
 * passes here, so it is written with callbacks: as a generator it doubled the cost of a delta under `mask`.
 */
class HookStream implements Batches {
  readonly #handler: Handler;
  readonly #ctx: ModelCallContext;
  readonly #request: ModelRequest;
  readonly #inner: Send;
  readonly #reply: HookReply;
  readonly #calls: InnerCall[] = [];
  /** The request for the hook. The time that it takes to make is not the hook's. */
  #copy: ModelRequest | Promise<ModelRequest> | undefined;
  #watchdog: Watchdog | undefined;
  #own: HookIterator | undefined;
  /** Once the hook has returned nothing, the inner reply is read directly. */
  #passing: Batches | undefined;
  /** Once the hook has returned `next(request).map(mapper)`, each batch is mapped as it passes, with no iterator between. */
  #mapping: Mapping | undefined;
  #batchesMapped = 0;
  #earlierRewrites = 0;
  #read: PromiseWithResolvers<Read> | undefined;
  /** Set when the reply is over, with the error that ended it, if any. */
  #end: { error?: unknown } | undefined;

  constructor(handler: Handler, facts: CallFacts, request: ModelRequest, inner: Send) {
    this.#handler = handler;
    // A run's model calls come one after another, so they can share the context that follows a fallback's model.
    this.#ctx = Object.assign(handler.ctx, handler.view(facts));
    this.#request = request;
    this.#inner = inner;
    this.#reply = new HookReply(handler);
  }

  next(): Promise<Read> {
    if (this.#passing) return this.#passing.next();
    if (this.#ctx.signal.aborted) this.#close(this.#ctx.signal.reason);
    if (this.#end) return this.#end.error === undefined ? Promise.resolve(DONE) : Promise.reject(this.#end.error);
    if (this.#mapping) return this.#mapping.batches.next().then(this.#map, this.#failMapped);
    this.#read = Promise.withResolvers();
    const { promise } = this.#read;
    this.#pull();
    return promise;
  }

  async return(): Promise<Read> {
    close(this.#passing);
    this.#close(this.#read && abortedByHook());
    return DONE;
  }

  /** Calls the hook, or asks it for its next batch. */
  #pull(): void {
    this.#copy ??= inSlicesIfLong(copyRequest(this.#request), this.#ctx.signal);
    if (this.#copy instanceof Promise) {
      this.#copy.then((copy) => this.#onCopied(copy), this.#close);
      return;
    }
    this.#watchdog ??= this.#handler.watch(this.#close);
    this.#watchdog.start();
    try {
      Promise.resolve(this.#own ? this.#own.next() : this.#callHook()).then(this.#onResult, this.#onThrow);
    } catch (thrown) {
      this.#onThrow(thrown);
    }
  }

  #onCopied(copy: ModelRequest): void {
    this.#copy = copy;
    if (!this.#end) this.#pull();
  }

  #callHook(): unknown {
    const { hook, trace } = this.#handler;
    trace.calls++;
    this.#earlierRewrites = trace.rewrites;
    return hook.aroundModel?.(this.#copy as ModelRequest, this.#next, this.#ctx);
  }

  readonly #next: NextModelCall = (changed) => {
    if (this.#end) throw abortedByHook();
    const opened = inSlicesIfLong(this.#open(changed), this.#ctx.signal);
    const batches = opened instanceof Promise ? whenReady(opened) : opened;
    const call = new InnerCall(this.#handler, this.#reply, batches, this.#close);
    this.#calls.push(call);
    return call;
  };

  /** A wrong request fails the hook when its reply is read, so it makes no difference how long the check takes. */
  *#open(changed: unknown): Steps<Batches> {
    if (isPromise(changed)) {
      changed.then(undefined, () => {});
      return { next: () => Promise.reject(this.#handler.fail("passed a promise to next(), and must await it first")) };
    }
    let request: ModelRequest;
    try {
      request = yield* checkRequest(this.#handler, this.#request, changed);
    } catch (error) {
      const key = error instanceof WrongRequest ? error.key : undefined;
      return { next: () => Promise.reject(this.#handler.invalid(key)) };
    }
    return this.#inner(request);
  }

  readonly #onResult = (result: unknown): void => {
    if (this.#end) return;
    this.#watchdog?.stop();
    try {
      if (this.#own) this.#take(result as IteratorResult<unknown, unknown>);
      else this.#begin(result);
    } catch (error) {
      if (error instanceof HookFailure) this.#close(error);
      else this.#onThrow(error);
    }
  };

  /** An error that the hook only lets through is not its failure. */
  readonly #onThrow = (thrown: unknown): void => {
    if (this.#end) return;
    const { signal } = this.#request;
    if (thrown !== undefined && this.#calls.some(({ error }) => error === thrown)) this.#close(thrown);
    else
      this.#close(signal.aborted && thrown === signal.reason ? abortedByHook() : this.#handler.fail("threw", thrown));
  };

  #begin(returned: unknown): void {
    this.#own = iteratorOf(returned);
    this.#mapping = this.#calls.find(({ mapping }) => mapping && mapping.stream === returned)?.mapping;
    if (this.#mapping) {
      this.#watchdog?.close();
      this.#forward(this.next());
    } else if (this.#own) this.#pull();
    else if (returned !== undefined) this.#finish(returned);
    // The model would be sent the original request, though the hook had made another.
    else if (this.#calls.some(({ wasRead }) => !wasRead)) throw this.#handler.fail("did not return what next() gave");
    else {
      this.#passing = this.#inner(this.#request);
      this.#forward(this.#passing.next());
      this.#close();
    }
  }

  #take({ done, value }: IteratorResult<unknown, unknown>): void {
    const batch = done ? undefined : this.#reply.push(value);
    if (batch) this.#give({ done: false, value: batch });
    else if (done) this.#finish(value);
    else this.#pull();
  }

  readonly #map = ({ value }: Read): Awaitable<Read> => {
    if (this.#end || !value) return this.#failMapped(abortedByHook());
    this.#reply.given(value);
    const take = value.at(-1)?.type === "finish" ? this.#takeLastMapped : this.#takeMapped;
    return andThen(this.#handler.invoke(++this.#batchesMapped, undefined, this.#mapping?.mapper, value), take);
  };

  /** If the reply was ended while this read was under way, that is the cause. */
  readonly #failMapped = (error: unknown): never => {
    this.#close(error);
    throw this.#end?.error ?? error;
  };

  readonly #takeMapped = (batch: unknown): Read => ({ done: false, value: this.#reply.push(batch) ?? [] });

  readonly #takeLastMapped = (batch: unknown): Read => {
    const value = [...(this.#reply.push(batch) ?? []), ...this.#lastBatch()];
    this.#close();
    return { done: false, value };
  };

  #finish(returned: unknown): void {
    if (returned instanceof InnerCall)
      throw this.#handler.fail("returned next() from a generator, which must yield* it");
    const verdict = parseVerdict(this.#handler, verdicts.aroundModel, returned);
    if (verdict) this.#handler.decided({ action: "block", reason: verdict.block });
    else this.#give({ done: false, value: this.#lastBatch() });
    this.#close(verdict && new CallBlocked(verdict.block));
  }

  /** Ends the reply, and reports what the hook made of it. A call whose request and reply both changed is one rewrite. */
  #lastBatch(): ModelEvent[] {
    const batch = this.#reply.end();
    const { trace } = this.#handler;
    if (this.#calls.length === 0) this.#handler.decided({ action: "respond" });
    else if (trace.rewrites === this.#earlierRewrites && this.#reply.isRewritten) this.#handler.rewrote();
    return batch;
  }

  #give(read: Read): void {
    this.#read?.resolve(read);
    this.#read = undefined;
  }

  /**
   * Starting `read` may have failed the run, and rejected `#read`. To resolve that with `read` would then do nothing, and
   * leave a rejection of `read` unhandled.
   */
  #forward(read: Promise<Read>): void {
    const { resolve, reject } = this.#read as PromiseWithResolvers<Read>;
    this.#read = undefined;
    read.then(resolve, reject);
  }

  readonly #close = (error?: unknown): void => {
    if (this.#end) return;
    this.#end = { error };
    this.#watchdog?.close();
    this.#read?.reject(error);
    for (const iterator of [this.#own, ...this.#calls]) close(iterator);
  };
}

type HookIterator = AsyncIterator<unknown, unknown> | Iterator<unknown, unknown>;

function iteratorOf(stream: unknown): HookIterator | undefined {
  if (typeof stream !== "object" || stream === null) return undefined;
  const iterable = stream as Partial<AsyncIterable<unknown> & Iterable<unknown>>;
  return iterable[Symbol.asyncIterator]?.() ?? iterable[Symbol.iterator]?.();
}

/** A generator that is busy ends only at its next `yield`, so nothing waits for this. */
function close(iterator: { return?(): unknown } | undefined): void {
  (async () => iterator?.return?.())().catch(() => {});
}

/** A reply that is to be mapped, and the `stream` that stands for it in the hook's hands. */
interface Mapping {
  batches: Batches;
  mapper: BatchMapper;
  stream: AsyncIterable<ModelEvent[]>;
}

/** What `next` gives a hook. Reads are queued as a generator's are, but `return` ends the call at once. */
class InnerCall implements ModelReply, AsyncIterator<ModelEvent[], void> {
  /** What it failed with, if it has. */
  error: unknown;
  /** Set by `map`, until the hook reads the reply itself. */
  mapping: Mapping | undefined;
  wasRead = false;
  readonly #handler: Handler;
  readonly #reply: HookReply;
  readonly #batches: Batches;
  readonly #onBlocked: (blocked: CallBlocked) => void;
  /** The reads that have not settled, oldest first. */
  readonly #reads: Promise<Read>[] = [];
  /** Whether the model has begun a tool call, and not yet finished its reply. */
  #isInCall = false;

  /** `onBlocked` hears of an inner hook's block before the hook does, which therefore cannot undo it. */
  constructor(handler: Handler, reply: HookReply, batches: Batches, onBlocked: (blocked: CallBlocked) => void) {
    this.#handler = handler;
    this.#reply = reply;
    this.#batches = batches;
    this.#onBlocked = onBlocked;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  map(mapper: BatchMapper): AsyncIterable<ModelEvent[]> {
    const stream = mapBatches(this, mapper);
    if (!this.wasRead) this.mapping = { batches: this.#batches, mapper, stream };
    return stream;
  }

  next(): Promise<Read> {
    this.wasRead = true;
    this.mapping = undefined;
    this.#handler.suspend();
    const ahead = this.#reads.at(-1);
    const read = (ahead ? ahead.then(this.#ask, () => DONE) : this.#ask()).then(this.#onRead, this.#onError);
    this.#reads.push(read);
    return read;
  }

  async return(): Promise<Read> {
    if (this.#isInCall) this.#reply.breakOff();
    this.#isInCall = false;
    close(this.#batches);
    return DONE;
  }

  readonly #ask = (): Promise<Read> => this.#batches.next();

  readonly #onRead = (read: Read): Read => {
    this.#reads.shift();
    this.#handler.resume();
    this.#reply.given(read.value ?? []);
    for (const { type } of read.value ?? []) if (type === "call" || type === "finish") this.#isInCall = type === "call";
    return read;
  };

  readonly #onError = (error: unknown): never => {
    // The hook may have stopped waiting for this read, and its rejection must not end the process.
    this.#reads.shift()?.catch(() => {});
    this.#handler.resume();
    this.error ??= error;
    if (error instanceof CallBlocked) this.#onBlocked(error);
    void this.return();
    throw error;
  };
}

async function* mapBatches(reply: ModelReply, mapper: BatchMapper): AsyncIterable<ModelEvent[]> {
  for await (const batch of reply) yield mapper(batch);
}

/** The reply to a long request, which is sent once it has been checked. */
function whenReady(pending: Promise<Batches>): Batches {
  pending.catch(() => {});
  return {
    next: () => pending.then((batches) => batches.next()),
    return: () => pending.then(close, () => {}).then(() => DONE),
  };
}

/** The hook's own copy, so that an edit in place counts only if it is passed to `next`. */
function* copyRequest({ messages, signal, ...rest }: ModelRequest): Steps<ModelRequest> {
  return { ...(yield* copyInSteps(rest)), signal, messages: yield* copiesForHook(messages) };
}

class WrongRequest {
  readonly key: string | undefined;

  constructor(...mistakes: Parameters<typeof verdicts.wrongKey>) {
    this.key = verdicts.wrongKey(...mistakes);
  }
}

/** Besides the messages and the tools, a change to one of these counts as a rewrite. */
const REWRITABLE = ["instructions", "settings", "toolChoice", "output", "embeddingFields", "extras"] as const;

/** Validates what a hook passed to `next`. What it left unchanged is the original again, so that caches still hit. */
function* checkRequest(handler: Handler, given: ModelRequest, changed: unknown): Steps<ModelRequest> {
  if (changed === given) return given;
  const list = isRecord(changed) && Array.isArray(changed.messages) ? (changed.messages as ModelMessage[]) : undefined;
  const parsed = yield* list
    ? parseRest(given, changed as ModelRequest)
    : safeParseInSteps(verdicts.modelRequest, changed);
  if (!parsed.success || !list) throw new WrongRequest(parsed.error?.issues ?? []);
  const { signal = given.signal, maxFrameBytes = given.maxFrameBytes, ...request } = parsed.data;
  if (given.extras) request.extras ??= given.extras;
  if (request.extras?.texts.length !== given.extras?.texts.length) throw new WrongRequest([], ["extras"]);
  if (given.embeddingFields) request.embeddingFields ??= given.embeddingFields;
  const stray = list.findIndex((message) => !isRecord(message));
  if (stray >= 0) throw new WrongRequest([], ["messages", stray]);
  function check(message: ModelMessage, i: number): ModelMessage {
    // A valid message stays valid with another text, which is all that most hooks change.
    const facing = given.messages[i];
    const reworded = facing && withTextOf(facing, message);
    if (reworded && sameJson(reworded, message)) return reworded;
    const { data, error } = Message.safeParse(message);
    if (data) return data;
    throw new WrongRequest(error.issues, ["messages", i]);
  }
  const messages = yield* restoreParts<ModelMessage>(given.messages, list, { check, keepsState: true });
  const isSame = messages.length === given.messages.length && messages.every((one, i) => one === given.messages[i]);
  const tools = (yield* sameInSteps(given.tools, request.tools)) ? given.tools : request.tools;
  const fieldsOf = (one: Partial<ModelRequest>) => REWRITABLE.map((field) => one[field]);
  const hasSameRest = yield* sameInSteps(fieldsOf(given), fieldsOf(request));
  if (!isSame || !hasSameRest || tools !== given.tools) handler.rewrote();
  return { ...request, messages, tools, signal, maxFrameBytes };
}

type ParsedRequest = z.ZodSafeParseResult<z.output<typeof verdicts.modelRequest>>;

/** Validates all of a request but its messages. Most hooks leave that as it was, and comparing is cheaper. */
function* parseRest(given: ModelRequest, changed: ModelRequest): Steps<ParsedRequest> {
  const restOf = (request: ModelRequest) => ({ ...request, messages: null, signal: null });
  const isSame = changed.signal === given.signal && (yield* sameInSteps(restOf(given), restOf(changed)));
  if (isSame) return { success: true, data: given } as ParsedRequest;
  return yield* safeParseInSteps(verdicts.modelRequest, { ...changed, messages: [] });
}

/** `message` with the text of `other`. Undefined if that has no text, or if `message` has calls, which need validating. */
function withTextOf(message: ModelMessage, other: ModelMessage): ModelMessage | undefined {
  if (message.role === "tool") {
    return other.role === "tool" && typeof other.output === "string" ? { ...message, output: other.output } : undefined;
  }
  const isText = !message.toolCalls && other.role !== "tool" && typeof other.content === "string";
  return isText ? { ...message, content: other.content } : undefined;
}
