import { isAbortError } from "../../util/thrown.ts";
import { asCause, Cancelled } from "./failures.ts";

type GiveUp = (reason: unknown) => void;

/** Stops a run early. Whatever goes wrong, wherever, comes here, and everything that the run waits for hears of it. */
export class Halt {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;
  /** The model, tools, hooks and reader that the run is waiting for. Each is called when it halts. */
  readonly waiting = new Set<GiveUp>();
  /** Hooks that record what has happened. A halt waits for them, and only `abandon` does not. */
  readonly lingering = new Set<GiveUp>();
  #cause: Error | undefined;
  #ending = false;

  /** Why the run halted, if it has. */
  get cause(): Error | undefined {
    return this.#cause;
  }

  /** The first failure names the run's end, even after a cancel. */
  fail(thrown: unknown): void {
    const cause = asCause(thrown);
    if (!this.#cause || (this.#cause instanceof Cancelled && !followsFromAbort(cause))) this.#cause = cause;
    if (this.signal.aborted) return;
    this.#controller.abort();
    for (const giveUp of this.waiting) giveUp(this.signal.reason);
  }

  /** Halts the run from outside, unless it has already announced how it ended. */
  stop(cause: Error): void {
    if (!this.#ending && !this.#cause) this.fail(cause);
  }

  /** From here on, only a failure changes how the run ends. */
  ignoreStops(): void {
    this.#ending = true;
  }

  /** Stops waiting for every hook, because the server is closing. */
  abandon(cause: Error): void {
    for (const giveUp of [...this.waiting, ...this.lingering]) giveUp(cause);
  }
}

/** Code that hands `ctx.signal` to `fetch` rejects once the run has halted. That is no failure of its own. */
export function followsFromAbort({ cause }: Error): boolean {
  return isAbortError(cause);
}
