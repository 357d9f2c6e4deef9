import type { Batches, CallFacts, Read } from "../../hooks/around-model.ts";
import { decide } from "../../hooks/dispatch.ts";
import { abortedByHook } from "../../hooks/errors.ts";
import { copiesForHook, restoreParts, rewriteMessage } from "../../hooks/messages.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import type { ModelCallContext } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { CallMonitor, Model, ModelEvent, ModelInUse, ModelMessage, ModelRequest } from "../../models/model.ts";
import { ModelError, silentFor, stalledFor } from "../../models/model.ts";
import { calledBy, loadPriceList, missingPrice, needsPriceList, withCost } from "../../models/prices.ts";
import type { Usage } from "../../schema/usage.ts";
import { addUsage, isCost, NO_USAGE, USAGE_PARTS, usageSince } from "../../schema/usage.ts";
import type { Awaitable } from "../../util/async.ts";
import { andThen, isPromise, lazy } from "../../util/async.ts";
import { inSlices, mapInSteps, nextTurn, type Steps, StreamPace } from "../../util/pace.ts";
import { isInstance, messageOf } from "../../util/thrown.ts";
import type { Limits } from "../config/config.ts";
import { cutGuardedResult } from "../cut.ts";
import type { NativeCall } from "../passthrough/request.ts";
import { withTakenFiles } from "../run/input.ts";
import type { ActiveRun } from "../run/run.ts";
import type { NativePlan } from "../run/state.ts";
import { estimateTokens, schemaTokens } from "./tokens.ts";

export type Finish = Extract<ModelEvent, { type: "finish" }>;

export interface ModelCall {
  purpose: ModelCallContext["purpose"];
  model: Model;
  request: Pick<ModelRequest, "instructions" | "tools" | "toolChoice" | "settings" | "output" | "embeddingFields">;
  messages: readonly ModelMessage[];
  /** The caller's own request, if the model is to be sent that. */
  native?: NativePlan;
  /** Cuts or rearranges the messages. It comes after the hooks, which would not know a secret that was cut in two. */
  shape?(messages: readonly ModelMessage[]): Steps<readonly ModelMessage[]>;
  /** The model is about to be sent this many messages, which with the instructions are about this many tokens. */
  onSend?(messages: number, estimatedTokens: number): unknown;
  /** The provider has counted `usage` for a request whose input, schemas included, was estimated at `estimatedTokens`. */
  onUsage?(usage: Usage, estimatedTokens: number): void;
  /** Gets the reply as the hooks leave it. The next batch is read only when it has finished. */
  onBatch(batch: readonly ModelEvent[], last: boolean): Awaitable<void>;
}

const wrapping = lazy(() => import("../../hooks/around-model.ts"));
const passthrough = lazy(() => import("../passthrough/request.ts"));

/** A larger batch is passed on as several. */
const MAX_BATCH_EVENTS = 2048;

/** A model may think for many minutes while its provider only pings, so by default it gets half an hour. */
const stallMsOf = ({ modelStallMs, modelIdleMs }: Limits): number => modelStallMs ?? 6 * modelIdleMs;

/**
 * The only way in to a model: `transformContext`, then `aroundModel`, then the provider. The usage that it gives is that
 * of every request that was really sent, whatever a hook says it was.
 */
export async function callModel(run: ActiveRun, call: ModelCall): Promise<Finish> {
  const { hooks, abort, services } = run;
  abort.signal.throwIfAborted();
  const facts: CallFacts = { purpose: call.purpose, unseen: run.state.plan.unseen ?? [] };
  let messages = withTakenFiles(call.messages, call.model);
  if (hooks.has("transformContext")) messages = await transformContext(hooks, messages, facts);
  const native = call.native && (await (await passthrough()).NativeCall.open(run, call.native, messages));

  const sent: ModelStream[] = [];
  let isOver = false;
  const send = (request: ModelRequest) => {
    // A hook that was left behind may still get this far, and nothing would count its request.
    if (isOver) throw abortedByHook();
    const stream = new ModelStream(run, call, request, native);
    sent.push(stream);
    return stream;
  };
  const request: ModelRequest = {
    ...call.request,
    messages,
    signal: abort.signal,
    maxFrameBytes: services.limits.modelFrameBytes,
  };
  if (native) request.extras = native.extras;
  const isWrapped = hooks.has("aroundModel");
  const open = isWrapped ? (await wrapping()).aroundModel(hooks.at("aroundModel"), facts, send) : send;
  const batches = open(request);
  const size = isWrapped ? new OutputSize(services.limits) : undefined;

  const pace = new StreamPace();
  let finish: Finish | undefined;
  try {
    while (!finish) {
      const batch = (await batches.next()).value as ModelEvent[];
      // A batch that every hook has let by is the model's own, which has been measured.
      if (size && batch !== sent[0]?.lastBatch) size.add(batch);
      const last = batch.at(-1);
      if (last?.type === "finish") finish = last;
      for (let at = 0; at === 0 || at < batch.length; at += MAX_BATCH_EVENTS) {
        const part = batch.length > MAX_BATCH_EVENTS ? batch.slice(at, at + MAX_BATCH_EVENTS) : batch;
        const taking = call.onBatch(part, finish !== undefined && at + part.length === batch.length);
        if (taking) await taking;
        // A model in this process may never wait for anything.
        if (pace.isDueAfter(part.length || 1)) await nextTurn();
      }
    }
  } finally {
    isOver = true;
    if (isWrapped) batches.return?.();
    for (const stream of sent) stream.close();
  }
  let usage = NO_USAGE;
  for (const stream of sent) usage = addUsage(usage, stream.usage);
  return { ...finish, usage };
}

async function transformContext(
  hooks: RunHooks,
  messages: readonly ModelMessage[],
  facts: CallFacts,
): Promise<readonly ModelMessage[]> {
  const { value } = await decide(hooks.at("transformContext"), messages, {
    verdict: verdicts.transformContext,
    args: (given, handler) => andThen(inSlices(copiesForHook(given)), (copies) => [copies, handler.contextWith(facts)]),
    apply: (returned, given) => andThen(inSlices(restoreParts<ModelMessage>(given, returned)), (value) => ({ value })),
  });
  return value;
}

/**
 * One request to a model. It gives up at once if the run is aborted or the model falls silent, whatever the model does,
 * and counts what was spent. Whatever goes wrong on the model's side is a `ModelError`.
 */
class ModelStream implements Batches {
  /** What has been counted for this request. It is whole once the request is over. */
  usage: Usage = NO_USAGE;
  lastBatch: ModelEvent[] | undefined;
  readonly #run: ActiveRun;
  readonly #call: ModelCall;
  readonly #request: ModelRequest;
  readonly #native: NativeCall | undefined;
  readonly #size: OutputSize;
  /** Only under `aroundModel`, where a hook may give up a request while the run goes on. */
  readonly #controller: AbortController | undefined;
  #opening: Promise<void> | undefined;
  #batches: AsyncIterator<ModelEvent[]> | undefined;
  /** These settle the read that is under way. */
  #resolve: ((read: Read) => void) | undefined;
  #reject: ((reason: unknown) => void) | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #isClosed = false;
  #model: ModelInUse;
  /** Only while the price list is loading for a model that was named once the call had begun. */
  #loading: Promise<void> | undefined;
  /** What the model has reported as spent before its finish, and how much of the output came with that. */
  #earlier = { usage: NO_USAGE, bytes: 0 };
  #estimatedTokens = 0;
  #schemaTokens = 0;
  /** Zero once the first batch has come. */
  #sentAt = 0;
  #silentSince = 0;
  #stalledSince = 0;
  /** The last batch was empty, which is no more than a sign of life. */
  #wasEmpty = false;
  /** How many waits are under way that do not count as silence, such as for a turn under `maxConcurrent`. */
  #suspensions = 0;

  constructor(run: ActiveRun, call: ModelCall, request: ModelRequest, native: NativeCall | undefined) {
    this.#native = native;
    this.#run = run;
    this.#call = call;
    this.#request = request;
    this.#size = new OutputSize(run.services.limits);
    this.#controller = run.hooks.has("aroundModel") ? new AbortController() : undefined;
    this.#model = call.model;
  }

  next(): Promise<Read> {
    if (this.#batches || this.#isClosed) return this.#read();
    this.#opening ??= this.#open();
    return this.#opening.then(() => this.#read());
  }

  async return(): Promise<Read> {
    this.close();
    return { done: true, value: undefined };
  }

  /** Ends the request, if it has not ended, and counts it. A read that is under way rejects with `reason`. */
  close(reported?: Usage, reason?: unknown): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    if (!this.#batches) return;
    const { abort } = this.#run;
    clearTimeout(this.#timer);
    abort.waiting.delete(this.#giveUp);
    if (this.#controller) this.#request.signal.removeEventListener("abort", this.#onHookAbort);

    // A provider charges for a call that was cut short, but not for one that it refused or never got.
    const wasGivenUp = reason === undefined || abort.signal.aborted || this.#request.signal.aborted;
    const { usage: earlier, bytes } = this.#earlier;
    if (reported) this.#count(earlier === NO_USAGE ? reported : usageSince(reported, earlier));
    else if (this.#size.bytes > bytes || (wasGivenUp && this.#suspensions === 0)) this.#count(NO_USAGE);
    if (!reported) this.#controller?.abort();
    this.#reject?.(reason ?? new ModelError("the model call was given up"));
    this.#batches.return?.().catch(() => {});
  }

  async #open(): Promise<void> {
    const { hooks, abort, log, services } = this.#run;
    const { limits } = services;
    const { purpose, model, onSend } = this.#call;
    const { signal } = this.#request;
    const fitting = inSlices(this.#fit());
    const fitted = isPromise(fitting) ? await fitting : fitting;
    await onSend?.(fitted.messages.length, this.#estimatedTokens);
    if (this.#run.core.threadState.isUsed) await this.#run.saveThreadState();
    this.#requirePrice();
    if (needsPriceList(model)) await loadPriceList();
    if (this.#run.hasBudget) await this.#run.checkBudget();
    abort.signal.throwIfAborted();
    if (signal.aborted) throw abortedByHook();
    if (this.#isClosed) return;

    const monitor: CallMonitor = {
      idleMs: limits.modelIdleMs,
      stallMs: stallMsOf(limits),
      alive: this.#alive,
      excuse: (pending) => this.#suspendTimeout(pending),
      using: (used) => {
        this.#model = calledBy(model, used);
        this.#earlier.usage = NO_USAGE;
        this.#requirePrice();
        if (needsPriceList(this.#model)) this.#loading = loadPriceList().catch(this.#fail);
        if (purpose === "step") hooks.update({ model: used.name, provider: used.provider });
      },
      spent: (given) => {
        if (this.#isClosed) return;
        const usage = readCounts(given);
        this.#count(usage);
        this.#earlier = { usage: addUsage(this.#earlier.usage, usage), bytes: this.#size.bytes };
      },
      warn: (message) => log.write("warn", message, { model: this.#model.name }),
    };
    this.#sentAt = performance.now();
    try {
      const caller = () => this.#run.state.auth;
      const request = { ...fitted, signal: this.#controller?.signal ?? signal, monitor, caller };
      const { plan, hasRunTools } = this.#run.state;
      if (plan.native && !hasRunTools) request.relaysRefusals = true;
      this.#batches = model.stream(request)[Symbol.asyncIterator]();
    } catch (error) {
      throw asModelError(error);
    }
    this.#timer = setTimeout(this.#checkSilence, Math.min(limits.modelIdleMs, stallMsOf(limits)));
    abort.waiting.add(this.#giveUp);
    if (signal !== abort.signal) signal.addEventListener("abort", this.#onHookAbort);
  }

  /** A call with no price would count for nothing against `costPerDay`. */
  #requirePrice(): void {
    const missing = this.#run.services.limits.costPerDay && missingPrice(this.#model);
    if (missing) throw new ModelError(missing);
  }

  /** Gives the request as the model is to have it, and estimates its size. */
  *#fit(): Steps<ModelRequest> {
    const { hooks, services } = this.#run;
    let { messages } = this.#request;
    if (hooks.guardsModel)
      messages = yield* mapInSteps(messages, (one) => cutToLimit(one, services.limits.toolResultBytes));
    if (this.#call.shape) messages = yield* this.#call.shape(messages);
    this.#estimatedTokens = yield* estimateTokens(this.#request.instructions, messages);
    const { tools, output } = this.#request;
    if (tools.length > 0 || output) this.#schemaTokens = yield* schemaTokens(this.#request);
    const request = { ...this.#request, messages };
    return this.#native ? yield* this.#native.apply(request) : request;
  }

  #read(): Promise<Read> {
    return new Promise((resolve, reject) => {
      this.#run.abort.signal.throwIfAborted();
      if (this.#request.signal.aborted) throw abortedByHook();
      if (this.#isClosed || !this.#batches) return resolve({ done: true, value: undefined });
      this.#resolve = resolve;
      this.#reject = reject;
      this.#alive(!this.#wasEmpty);
      try {
        this.#batches.next().then(this.#onResult, this.#fail);
      } catch (error) {
        this.#fail(error);
      }
    });
  }

  readonly #onResult = (result: IteratorResult<ModelEvent[]>): void => {
    if (this.#loading) {
      this.#loading.then(() => this.#onResult(result));
      this.#loading = undefined;
      return;
    }
    try {
      if (this.#isClosed) return;
      this.lastBatch = this.#accept(result);
      this.#resolve?.({ done: false, value: this.lastBatch });
    } catch (error) {
      this.#fail(error);
    }
  };

  readonly #fail = (error: unknown): void => this.#giveUp(asModelError(error));

  #accept({ done, value: batch }: IteratorResult<ModelEvent[]>): ModelEvent[] {
    if (done) throw new ModelError("the model's stream ended without a finish");
    this.#size.add(batch);
    this.#wasEmpty = batch.length === 0;
    const last = batch.at(-1);
    const reported = last?.type === "finish" ? readCounts(last.usage) : undefined;
    if (this.#sentAt) {
      this.#run.services.metrics.firstToken((performance.now() - this.#sentAt) / 1000);
      if (this.#run.allowance) this.#run.allowance.tokensPerDay = undefined;
    }
    this.#sentAt = 0;
    this.#reject = undefined;
    if (!reported) return batch;
    this.close(reported);
    this.#call.onUsage?.(reported, this.#inputTokens());
    return batch.with(-1, { ...(last as Finish), usage: { ...reported, ...this.usage } });
  }

  /** A count of zero for text that was sent, or that came, means that the provider did not count it. */
  #withEstimates(usage: Usage): Usage {
    const bytes = this.#size.bytes - this.#earlier.bytes;
    if (usage.inputTokens > 0 && (usage.outputTokens > 0 || bytes === 0)) return usage;
    return {
      ...usage,
      inputTokens:
        usage.inputTokens ||
        Math.max(this.#inputTokens(), (usage.cachedInputTokens ?? 0) + (usage.cacheWriteTokens ?? 0)),
      outputTokens: usage.outputTokens || Math.max(Math.ceil(bytes / 4), usage.reasoningTokens ?? 0),
      estimated: true,
    };
  }

  #inputTokens(): number {
    return this.#estimatedTokens + this.#schemaTokens;
  }

  #count(reported: Usage): void {
    const { meter, services, state } = this.#run;
    const usage = withCost(this.#withEstimates(reported), this.#model);
    this.usage = addUsage(this.usage, usage);
    if (this.#call.purpose === "compaction") meter.addSummary(this.#model.name, usage);
    else meter.addStep(this.#model.name, usage);
    services.budgets.spend(state.auth, usage);
    services.metrics.modelCalled(usage);
  }

  /** The wait may have been for a turn, and the calls that went first may have spent the budget. */
  async #suspendTimeout<T>(pending: Promise<T>): Promise<T> {
    this.#suspensions++;
    try {
      const result = await (this.#run.checkpointer?.whileQueued(pending) ?? pending);
      // The call that gave up its turn is counted a moment later, so the check waits for the event loop.
      if (this.#run.hasBudget) await nextTurn().then(() => this.#run.checkBudget());
      return result;
    } finally {
      this.#suspensions--;
      this.#alive(true);
    }
  }

  readonly #giveUp = (reason: unknown): void => this.close(undefined, reason);

  readonly #onHookAbort = (): void => this.#giveUp(abortedByHook());

  readonly #alive = (isProgress = false): void => {
    this.#silentSince = Date.now();
    if (isProgress) this.#stalledSince = this.#silentSince;
  };

  /** One timer serves the whole call. Time spent waiting for a slow client is not the model's silence. */
  readonly #checkSilence = (): void => {
    const { limits } = this.#run.services;
    const [idleMs, stallMs] = [limits.modelIdleMs, stallMsOf(limits)];
    const isWaiting = this.#reject && this.#suspensions === 0;
    const idleLeft = isWaiting ? this.#silentSince + idleMs - Date.now() : idleMs;
    const stallLeft = isWaiting ? this.#stalledSince + stallMs - Date.now() : stallMs;
    const left = Math.min(idleLeft, stallLeft);
    if (left > 0) this.#timer = setTimeout(this.#checkSilence, left);
    else this.#giveUp(idleLeft <= stallLeft ? silentFor(idleMs) : stalledFor(stallMs));
  };
}

/** A result is kept longer than `toolResultBytes` until the hooks have seen it, and is cut to that limit here. */
function cutToLimit(message: ModelMessage, maxBytes: number): ModelMessage {
  if (message.role !== "tool") return message;
  const output = cutGuardedResult(message.output, maxBytes);
  return output === message.output ? message : rewriteMessage(message, { output });
}

function asModelError(error: unknown): ModelError {
  if (isInstance(error, ModelError)) return error;
  return Object.assign(new ModelError("the model call failed", messageOf(error)), { cause: error });
}

const COUNTS = ["inputTokens", "outputTokens", ...USAGE_PARTS] as const;

/** A model of the user's own may leave out a count, or all of them. A cost that covers only part of the call is dropped. */
function readCounts(given: Partial<Usage> | undefined): Usage {
  const { cost, unpricedTokens, ...rest } = given ?? {};
  const usage: Usage = { ...rest, inputTokens: rest.inputTokens ?? 0, outputTokens: rest.outputTokens ?? 0 };
  if (isCost(cost) && !unpricedTokens) usage.cost = cost;
  for (const name of COUNTS) {
    const tokens = usage[name] ?? 0;
    const isCount = Number.isFinite(tokens) && tokens >= 0 && tokens <= Number.MAX_SAFE_INTEGER;
    if (!isCount) throw new ModelError("the model's usage is not a count of tokens");
  }
  return usage;
}

/** What an item costs in memory even with no text: a call, or reasoning that interrupts the answer. */
const ITEM_BYTES = 256;
/** So many interruptions of the answer cost next to nothing, and are not counted. */
const FREE_INTERRUPTIONS = 1000;

/** Measures a reply as UTF-8, and holds it to `stepOutputBytes`. */
class OutputSize {
  bytes = 0;
  readonly #limit: number;
  /** They count against the limit, but are no output to estimate tokens from. */
  #interruptions = 0;
  #nativeBytes = 0;
  #isInText = false;

  constructor({ stepOutputBytes }: Limits) {
    this.#limit = stepOutputBytes;
  }

  /** A model of the user's own may yield anything, so this also throws on what is not an event. */
  add(batch: readonly ModelEvent[]): void {
    for (const event of batch) {
      if (event.type === "call") this.bytes += ITEM_BYTES + event.name.length;
      else if (event.type === "native") this.#nativeBytes += ITEM_BYTES + JSON.stringify(event.fields).length;
      else if (event.type !== "finish") this.bytes += utf8Length(event.text);
      if ((event.type !== "text" && event.type !== "reasoning") || event.text === "") continue;
      if (this.#isInText && event.type === "reasoning") this.#interruptions++;
      this.#isInText = event.type === "text";
    }
    const interruptions = ITEM_BYTES * Math.max(this.#interruptions - FREE_INTERRUPTIONS, 0);
    if (this.bytes + this.#nativeBytes + interruptions <= this.#limit) return;
    throw new ModelError(`the model's output passed stepOutputBytes (${this.#limit})`);
  }
}

function utf8Length(text: unknown): number {
  if (typeof text !== "string") throw new ModelError("the model gave text that is not a string");
  let bytes = text.length;
  for (let i = 0; i < text.length; i++) {
    const unit = text.charCodeAt(i);
    if (unit > 0x7f) bytes += unit < 0x800 || (unit & 0xf800) === 0xd800 ? 1 : 2;
  }
  return bytes;
}
