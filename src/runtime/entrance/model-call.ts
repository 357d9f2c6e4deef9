import { type Model, ModelError, type ModelEvent, type ModelRequest } from "../../models/model.ts";
import { messageOf } from "../process/log.ts";
import type { LiveRun } from "../run/live-run.ts";

export type Finish = Extract<ModelEvent, { type: "finish" }>;

/**
 * Calls a model and hands over each batch, asking for the next only when `onBatch` has finished.
 * Whatever goes wrong on the model's side is thrown as a `ModelError`.
 */
export async function callModel(
  run: LiveRun,
  model: Model,
  request: Omit<ModelRequest, "signal" | "maxFrameBytes">,
  onBatch: (batch: readonly ModelEvent[], last: boolean) => Promise<void> | undefined,
): Promise<Finish> {
  const { signal } = run;
  const { limits, metrics } = run.services;
  signal.throwIfAborted();
  const began = performance.now();
  const reader = new ModelReader(run, () =>
    model.stream({ ...request, signal, maxFrameBytes: limits.modelFrameBytes }),
  );
  let bytes = 0;
  try {
    for (let first = true; ; first = false) {
      const batch = await reader.next();
      if (first) metrics.firstToken((performance.now() - began) / 1000);
      for (const event of batch) bytes += sizeOf(event);
      if (bytes > limits.stepOutputBytes) {
        throw new ModelError(`the model's output passed stepOutputBytes (${limits.stepOutputBytes})`);
      }
      const last = batch.at(-1);
      await onBatch(batch, last?.type === "finish");
      if (last?.type !== "finish") continue;
      run.addUsage(last.usage);
      metrics.inputTokens += last.usage.inputTokens;
      metrics.outputTokens += last.usage.outputTokens;
      return last;
    }
  } finally {
    reader.close();
  }
}

/** Reads a model's batches, and gives up at once if the run stops or the model falls silent, whatever the model does. */
class ModelReader {
  readonly #run: LiveRun;
  readonly #open: () => AsyncIterable<ModelEvent[]>;
  #batches: AsyncIterator<ModelEvent[]> | undefined;
  #reject: ((reason: unknown) => void) | undefined;
  #waitingSince = 0;
  #timer: ReturnType<typeof setTimeout>;

  constructor(run: LiveRun, open: () => AsyncIterable<ModelEvent[]>) {
    this.#run = run;
    this.#open = open;
    this.#timer = setTimeout(this.#checkSilence, run.services.limits.modelIdleMs);
    run.waiting.add(this.#abandon);
  }

  next(): Promise<ModelEvent[]> {
    return new Promise((resolve, reject) => {
      const fail = (error: unknown) => reject(error instanceof ModelError ? error : unexpected(error));
      this.#run.signal.throwIfAborted();
      this.#reject = reject;
      this.#waitingSince = Date.now();
      try {
        this.#batches ??= this.#open()[Symbol.asyncIterator]();
        this.#batches.next().then(({ done, value }) => {
          this.#reject = undefined;
          if (done) reject(new ModelError("the model's stream ended without a finish"));
          else resolve(value);
        }, fail);
      } catch (error) {
        fail(error);
      }
    });
  }

  close(): void {
    clearTimeout(this.#timer);
    this.#run.waiting.delete(this.#abandon);
    this.#batches?.return?.().catch(() => {});
  }

  readonly #abandon = (reason: unknown): void => this.#reject?.(reason);

  /** One timer serves the whole call. Time spent waiting for a slow client is not the model's silence. */
  readonly #checkSilence = (): void => {
    const { modelIdleMs } = this.#run.services.limits;
    const left = this.#reject ? this.#waitingSince + modelIdleMs - Date.now() : modelIdleMs;
    if (left > 0) this.#timer = setTimeout(this.#checkSilence, left);
    else this.#abandon(new ModelError(`the model was silent for modelIdleMs (${modelIdleMs} ms)`));
  };
}

function unexpected(error: unknown): ModelError {
  return Object.assign(new ModelError("the model call failed", messageOf(error)), { cause: error });
}

/** What a call costs in memory even with no name or arguments. */
const CALL_BYTES = 256;

/** Bytes as UTF-8. */
function sizeOf(event: ModelEvent): number {
  if (event.type === "finish") return 0;
  if (event.type === "call") return CALL_BYTES + event.name.length;
  const { text } = event;
  let bytes = text.length;
  for (let i = 0; i < text.length; i++) {
    const unit = text.charCodeAt(i);
    if (unit > 0x7f) bytes += unit < 0x800 || (unit & 0xf800) === 0xd800 ? 1 : 2;
  }
  return bytes;
}
