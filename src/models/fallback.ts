import { unfinished } from "../dialects/errors.ts";
import { ConfigError } from "../schema/errors.ts";
import { isRecord, type Json } from "../schema/json.ts";
import { givenParts, withParts } from "../schema/parts.ts";
import { unlessAborted } from "../util/async.ts";
import { nextTurn, StreamPace } from "../util/pace.ts";
import { isFailureOfKey } from "./api-key.ts";
import {
  type CallMonitor,
  type Model,
  ModelError,
  type ModelEvent,
  type ModelMessage,
  type ModelRequest,
  silentFor,
  stalledFor,
} from "./model.ts";
import { calledBy } from "./prices.ts";

/**
 * One model made of several. A call that fails or stays silent before any output goes to the next, and a model that
 * was down is tried last for a while.
 */
export function fallback(models: readonly Model[]): Model {
  if (!Array.isArray(models) || models.length === 0)
    throw new ConfigError("fallback(): expected a list of at least one model");
  const wrong = models.findIndex((model) => typeof model?.stream !== "function" || typeof model.name !== "string");
  if (wrong >= 0) throw new ConfigError(`fallback()[${wrong}]: expected a model, such as openaiResponses({ … })`);

  const choices = (models as readonly Model[]).map((model, index) => ({
    model,
    key: `${index} ${model.name}`,
    downUntil: 0,
  }));
  const first = models[0] as Model;
  const { name, provider, protocol, unusedSettings } = first;
  return {
    name,
    ...(provider && { provider }),
    ...(protocol && { protocol }),
    delegates: [...models],
    unusedSettings,
    refusedSettings: (settings) => first.refusedSettings?.(settings) ?? [],
    takesFile: (mediaType) => choices.some(({ model }) => model.takesFile?.(mediaType) ?? true),
    // Two models' vectors cannot be compared, so no other stands in for the first.
    ...(first.embed && { embed: first.embed.bind(first) }),
    stream: (request) => streamFirst(choices, request),
  };
}

interface Choice {
  model: Model;
  /** Marks the state that this model made. */
  key: string;
  downUntil: number;
}

const DOWN_MS = 30_000;
/** Rather than wait longer than this to try a model again, the call goes to the next. */
const MAX_RETRY_WAIT_MS = 2000;

async function* streamFirst(choices: readonly Choice[], request: ModelRequest): AsyncGenerator<ModelEvent[], void> {
  const failures: unknown[] = [];
  const order = inOrder(choices, request.messages);
  for (const choice of order) {
    const { model, key } = choice;
    const last = choice === order.at(-1);
    const attempt = new Attempt(request, model);
    let batches: AsyncIterator<ModelEvent[]> | undefined;
    let begun = false;
    try {
      request.monitor?.using(model);
      const messages = request.messages.map((message) => withOwnState(message, key));
      const impatient = !last && { maxRetryWaitMs: MAX_RETRY_WAIT_MS };
      batches = model.stream({ ...request, ...impatient, ...attempt.fields, messages })[Symbol.asyncIterator]();
      let next = await attempt.firstOutput(batches);
      begun = true;
      choice.downUntil = 0;
      for (; !next.done; next = await batches.next()) yield withMarkedState(next.value, key);
      return;
    } catch (error) {
      request.signal.throwIfAborted();
      // A model that refuses this one request, or this one caller, is not down.
      if (!kindOf(error) && !isFailureOfKey(error)) choice.downUntil = Date.now() + DOWN_MS;
      if (begun) throw error;
      failures.push(error);
      const what = error instanceof ModelError ? error.summary : "the model call failed";
      if (!last) request.monitor?.warn(`${what}, so the next model is tried`);
      attempt.abort(error);
    } finally {
      attempt.end();
      batches?.return?.().catch(() => {});
    }
  }
  // A failure that the runtime can answer by sending less comes before one that it cannot.
  throw failures.find((error) => kindOf(error) === "overflow") ?? failures.find(kindOf) ?? failures.at(-1);
}

const kindOf = (error: unknown): ModelError["kind"] => (error instanceof ModelError ? error.kind : undefined);

/** The models that can read the newest message's files, with those that are down last. */
function inOrder(choices: readonly Choice[], messages: readonly ModelMessage[]): Choice[] {
  const files = messages.findLast(({ role }) => role === "user")?.files ?? [];
  const able = choices.filter(({ model }) => files.every(({ mediaType }) => model.takesFile?.(mediaType) ?? true));
  const now = Date.now();
  return [...(able.length > 0 ? able : choices)].sort((a, b) => Number(a.downUntil > now) - Number(b.downUntil > now));
}

/** Marks a reply's state with the model that made it, since no other could read it. */
function withMarkedState(batch: ModelEvent[], key: string): ModelEvent[] {
  const last = batch.at(-1);
  if (last?.type !== "finish" || last.state === undefined) return batch;
  return [...batch.slice(0, -1), { ...last, state: { madeBy: key, own: last.state } }];
}

/** Unwraps a state that this model made, and removes any other's. */
function withOwnState(given: ModelMessage, key: string): ModelMessage {
  if (given.state === undefined) return given;
  const { state, ...message } = given;
  const own = isRecord(state) && state.madeBy === key ? { ...message, state: state.own as Json } : message;
  return withParts(own, givenParts(given));
}

/**
 * One model's attempt at a call that others could take. Until its first output the attempt times the silence itself,
 * ahead of the runtime, so that silence ends the attempt and not the run.
 */
class Attempt {
  /** The model is given these in place of the request's own. */
  readonly fields: Pick<ModelRequest, "signal" | "monitor">;
  readonly #request: ModelRequest;
  readonly #control = new AbortController();
  #timer: ReturnType<typeof setTimeout> | undefined;
  #timing = true;
  #suspensions = 0;
  #stalledSince = Date.now();

  constructor(request: ModelRequest, model: Model) {
    const { signal, monitor } = request;
    signal.throwIfAborted();
    signal.addEventListener("abort", this.#onAbort);
    this.#request = request;
    this.fields = { signal: this.#control.signal, ...(monitor && { monitor: this.#monitorFor(monitor, model) }) };
  }

  /** Rejects when the attempt is aborted, even if the model takes no notice. */
  async firstOutput(batches: AsyncIterator<ModelEvent[]>): Promise<IteratorResult<ModelEvent[]>> {
    const { signal } = this.#control;
    const pace = new StreamPace();
    try {
      for (;;) {
        this.#restartTimer();
        const next = await unlessAborted(Promise.resolve(batches.next()), signal);
        if (next.done) throw unfinished();
        if (next.value.length > 0) return next;
        if (pace.isDueAfter(1)) await nextTurn();
      }
    } finally {
      this.#timing = false;
      clearTimeout(this.#timer);
    }
  }

  abort(reason: unknown): void {
    this.#control.abort(reason);
  }

  end(): void {
    this.#request.signal.removeEventListener("abort", this.#onAbort);
  }

  readonly #onAbort = (): void => this.abort(this.#request.signal.reason);

  #restartTimer(isProgress = false): void {
    clearTimeout(this.#timer);
    const { monitor } = this.#request;
    monitor?.alive(isProgress || this.#timing);
    if (!monitor || !this.#timing || this.#suspensions > 0) return;
    if (isProgress) this.#stalledSince = Date.now();
    const { idleMs, stallMs = Infinity } = monitor;
    const left = Math.min(idleMs, this.#stalledSince + stallMs - Date.now());
    const giveUp = (): void => this.abort(left === idleMs ? silentFor(idleMs) : stalledFor(stallMs));
    if (left <= 0) giveUp();
    else {
      // The runtime is told of progress halfway, so that its own deadlines come after this one.
      this.#timer = setTimeout(() => {
        monitor.alive(true);
        this.#timer = setTimeout(giveUp, left / 2);
      }, left / 2);
    }
  }

  #monitorFor(outer: CallMonitor, model: Model): CallMonitor {
    const suspend = (change: number): void => {
      this.#suspensions += change;
      this.#restartTimer(true);
    };
    return {
      idleMs: outer.idleMs,
      stallMs: outer.stallMs,
      using: (inner) => outer.using(calledBy(model, inner)),
      spent: (usage) => outer.spent?.(usage),
      warn: (message) => outer.warn(message),
      alive: (isProgress) => this.#restartTimer(isProgress),
      excuse: (pending) => {
        suspend(1);
        return outer.excuse(pending).finally(() => suspend(-1));
      },
    };
  }
}
