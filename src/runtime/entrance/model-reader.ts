import { type CallMonitor, ModelError, type ModelEvent } from "../../models/model.ts";
import { isInstance, messageOf } from "../../util/thrown.ts";
import type { Limits } from "../config/limits.ts";
import type { Halt } from "../run/halt.ts";

type Open = (watch: Omit<CallMonitor, "using" | "warn">) => AsyncIterable<ModelEvent[]>;

/**
 * Reads a model's batches, and gives up at once if the run halts or the model falls silent, whatever the model does.
 * Whatever goes wrong on the model's side is a `ModelError`.
 */
export class ModelReader {
  readonly #halt: Halt;
  readonly #limits: Limits;
  readonly #open: Open;
  #batches: AsyncIterator<ModelEvent[]> | undefined;
  #reject: ((reason: unknown) => void) | undefined;
  #silentSince = 0;
  #excuses = 0;
  #timer: ReturnType<typeof setTimeout>;
  #bytes = 0;

  constructor(halt: Halt, limits: Limits, open: Open) {
    this.#halt = halt;
    this.#limits = limits;
    this.#open = open;
    this.#timer = setTimeout(this.#checkSilence, limits.modelIdleMs);
    halt.waiting.add(this.#abandon);
  }

  /** How much the model has said so far, as UTF-8. */
  get bytes(): number {
    return this.#bytes;
  }

  /** Whether the call is still waiting for its turn, and so has not reached the provider. */
  get isQueued(): boolean {
    return this.#excuses > 0 && this.#bytes === 0;
  }

  next(): Promise<ModelEvent[]> {
    return new Promise((resolve, reject) => {
      const fail = (error: unknown) => reject(isInstance(error, ModelError) ? error : unexpected(error));
      this.#halt.signal.throwIfAborted();
      this.#reject = reject;
      this.#alive();
      try {
        const watch = { idleMs: this.#limits.modelIdleMs, alive: this.#alive, excuse: this.#excuse };
        this.#batches ??= this.#open(watch)[Symbol.asyncIterator]();
        this.#batches.next().then((result) => {
          this.#reject = undefined;
          try {
            resolve(this.#measure(result));
          } catch (error) {
            fail(error);
          }
        }, fail);
      } catch (error) {
        fail(error);
      }
    });
  }

  close(): void {
    clearTimeout(this.#timer);
    this.#halt.waiting.delete(this.#abandon);
    this.#batches?.return?.().catch(() => {});
  }

  #measure({ done, value }: IteratorResult<ModelEvent[]>): ModelEvent[] {
    if (done) throw new ModelError("the model's stream ended without a finish");
    for (const event of value) this.#bytes += sizeOf(event);
    const { stepOutputBytes } = this.#limits;
    if (this.#bytes <= stepOutputBytes) return value;
    throw new ModelError(`the model's output passed stepOutputBytes (${stepOutputBytes})`);
  }

  readonly #abandon = (reason: unknown): void => this.#reject?.(reason);

  readonly #alive = (): void => {
    this.#silentSince = Date.now();
  };

  readonly #excuse = async <T>(pending: Promise<T>): Promise<T> => {
    this.#excuses++;
    try {
      return await pending;
    } finally {
      // A wait that a halt cut short never ended, as far as `isQueued` is concerned.
      if (!this.#halt.signal.aborted) this.#excuses--;
      this.#alive();
    }
  };

  /** One timer serves the whole call. Time spent waiting for a slow client is not the model's silence. */
  readonly #checkSilence = (): void => {
    const { modelIdleMs } = this.#limits;
    const left = this.#reject && this.#excuses === 0 ? this.#silentSince + modelIdleMs - Date.now() : modelIdleMs;
    if (left > 0) this.#timer = setTimeout(this.#checkSilence, left);
    else this.#abandon(new ModelError(`the model was silent for modelIdleMs (${modelIdleMs} ms)`));
  };
}

function unexpected(error: unknown): ModelError {
  return Object.assign(new ModelError("the model call failed", messageOf(error)), { cause: error });
}

const isCount = (tokens: number) => Number.isFinite(tokens) && tokens >= 0 && tokens <= Number.MAX_SAFE_INTEGER;

/** What a call costs in memory even with no name or arguments. */
const CALL_BYTES = 256;

/** Bytes as UTF-8. A model of the user's own may yield anything, so this also throws on what is not an event. */
function sizeOf(event: ModelEvent): number {
  if (event.type === "finish") {
    const { inputTokens, outputTokens, cachedInputTokens, reasoningTokens } = event.usage;
    if ([inputTokens, outputTokens, cachedInputTokens ?? 0, reasoningTokens ?? 0].every(isCount)) return 0;
    throw new ModelError("the model's usage is not a count of tokens");
  }
  if (event.type === "call") return CALL_BYTES + event.name.length;
  const { text } = event;
  if (typeof text !== "string") throw new ModelError("the model gave text that is not a string");
  let bytes = text.length;
  for (let i = 0; i < text.length; i++) {
    const unit = text.charCodeAt(i);
    if (unit > 0x7f) bytes += unit < 0x800 || (unit & 0xf800) === 0xd800 ? 1 : 2;
  }
  return bytes;
}
