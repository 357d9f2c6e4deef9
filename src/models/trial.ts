import { unfinished } from "./failures.ts";
import { type CallMonitor, ModelError, type ModelEvent, type ModelRequest } from "./model.ts";

/**
 * One model's try at a call that others could take. Until its first output the trial times the silence itself, ahead
 * of the runtime, so that silence ends the try and not the run.
 */
export class Trial {
  /** The model is given these in place of the request's own. */
  readonly fields: Pick<ModelRequest, "signal" | "monitor">;
  readonly #request: ModelRequest;
  readonly #control = new AbortController();
  #timer: ReturnType<typeof setTimeout> | undefined;
  #timing = true;
  #excuses = 0;

  constructor(request: ModelRequest) {
    const { signal, monitor } = request;
    signal.throwIfAborted();
    signal.addEventListener("abort", this.#follow);
    this.#request = request;
    this.fields = { signal: this.#control.signal, ...(monitor && { monitor: this.#within(monitor) }) };
  }

  /** Rejects when the trial is aborted, even if the model takes no notice. */
  async firstOutput(batches: AsyncIterator<ModelEvent[]>): Promise<IteratorResult<ModelEvent[]>> {
    const { signal } = this.#control;
    const aborted = new Promise<never>((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    try {
      for (;;) {
        this.#restart();
        const next = await Promise.race([batches.next(), aborted]);
        if (next.done) throw unfinished();
        if (next.value.length > 0) return next;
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
    this.#request.signal.removeEventListener("abort", this.#follow);
  }

  readonly #follow = (): void => this.abort(this.#request.signal.reason);

  #restart(): void {
    clearTimeout(this.#timer);
    const { monitor } = this.#request;
    monitor?.alive();
    if (!monitor || !this.#timing || this.#excuses > 0) return;
    const { idleMs } = monitor;
    const giveUp = (): void => this.abort(new ModelError(`the model was silent for modelIdleMs (${idleMs} ms)`));
    // A sign of life halfway puts the runtime's deadline after this one.
    this.#timer = setTimeout(() => {
      monitor.alive();
      this.#timer = setTimeout(giveUp, idleMs / 2);
    }, idleMs / 2);
  }

  #within(outer: CallMonitor): CallMonitor {
    const count = (change: number): void => {
      this.#excuses += change;
      this.#restart();
    };
    return {
      idleMs: outer.idleMs,
      using: (model) => outer.using(model),
      warn: (message) => outer.warn(message),
      alive: () => this.#restart(),
      excuse: (pending) => {
        count(1);
        return outer.excuse(pending).finally(() => count(-1));
      },
    };
  }
}
