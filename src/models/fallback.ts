import { ConfigError } from "../schema/errors.ts";
import { isRecord, type Json } from "../schema/json.ts";
import { type Model, ModelError, type ModelEvent, type ModelMessage, type ModelRequest } from "./model.ts";
import { Trial } from "./trial.ts";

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
  const { name, provider, unusedSettings } = first;
  return {
    name,
    ...(provider && { provider }),
    unusedSettings,
    refusedSettings: (settings) => first.refusedSettings?.(settings) ?? [],
    takesFile: (mediaType) => choices.some(({ model }) => model.takesFile?.(mediaType) ?? true),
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
const LONGEST_RETRY_WAIT_MS = 2000;

async function* streamFirst(choices: readonly Choice[], request: ModelRequest): AsyncGenerator<ModelEvent[], void> {
  const failures: unknown[] = [];
  const order = inOrder(choices, request.messages);
  for (const choice of order) {
    const { model, key } = choice;
    const last = choice === order.at(-1);
    const trial = new Trial(request);
    let batches: AsyncIterator<ModelEvent[]> | undefined;
    let begun = false;
    try {
      request.monitor?.using(model);
      const messages = request.messages.map((message) => withOwnState(message, key));
      const impatient = !last && { maxRetryWaitMs: LONGEST_RETRY_WAIT_MS };
      batches = model.stream({ ...request, ...impatient, ...trial.fields, messages })[Symbol.asyncIterator]();
      let next = await trial.firstOutput(batches);
      begun = true;
      choice.downUntil = 0;
      for (; !next.done; next = await batches.next()) yield marked(next.value, key);
      return;
    } catch (error) {
      request.signal.throwIfAborted();
      // A model that refuses this one request is not down.
      if (!kindOf(error)) choice.downUntil = Date.now() + DOWN_MS;
      if (begun) throw error;
      failures.push(error);
      trial.abort(error);
    } finally {
      trial.end();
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

function marked(batch: ModelEvent[], key: string): ModelEvent[] {
  const last = batch.at(-1);
  if (last?.type !== "finish" || last.state === undefined) return batch;
  return [...batch.slice(0, -1), { ...last, state: { madeBy: key, own: last.state } }];
}

function withOwnState(given: ModelMessage, key: string): ModelMessage {
  if (given.state === undefined) return given;
  const { state, ...message } = given;
  return isRecord(state) && state.madeBy === key ? { ...message, state: state.own as Json } : message;
}
