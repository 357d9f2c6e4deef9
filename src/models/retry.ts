import { TransientError } from "../dialects/errors.ts";
import { sleep } from "../util/async.ts";
import type { ModelRequest } from "./model.ts";

// The waits of a model call: for another try, and for a turn under `maxConcurrent`.

const RETRIES = 2;
const FIRST_WAIT_MS = 250;
/** A provider that asks for more than this is not tried again: the caller is better off knowing now. */
const MAX_WAIT_MS = 60_000;

/** For a call that has failed `failures` times with no output: waits until the next try, or says that there is none. */
export async function waitToRetry(error: unknown, failures: number, request: ModelRequest): Promise<boolean> {
  if (!(error instanceof TransientError) || failures > RETRIES || (error.refusal && request.relaysRefusals))
    return false;
  const ms = error.waitMs ?? FIRST_WAIT_MS * failures * (1 + Math.random());
  if (ms > (request.maxRetryWaitMs ?? MAX_WAIT_MS)) return false;
  await withTimeoutSuspended(request, sleep(Math.max(0, ms), request.signal));
  return true;
}

/** Waits for `pending` without the time counting as the model's silence. */
export function withTimeoutSuspended<T>({ monitor }: Pick<ModelRequest, "monitor">, pending: Promise<T>): Promise<T> {
  return monitor ? monitor.excuse(pending) : pending;
}

type Release = () => void;

/** Lets at most `most` calls run at once. The rest wait in order of arrival. */
export class Limiter {
  #free: number;
  readonly #waiting = new Set<() => void>();

  constructor(most: number) {
    this.#free = most;
  }

  /** Resolves at this call's turn, or rejects once `signal` is aborted. An abort also ends the turn. */
  acquire(signal: AbortSignal): Promise<Release> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      let holding = false;
      const release = (): void => {
        signal.removeEventListener("abort", release);
        if (this.#waiting.delete(start)) reject(signal.reason);
        if (holding) this.#pass();
        holding = false;
      };
      const start = (): void => {
        holding = true;
        resolve(release);
      };
      signal.addEventListener("abort", release);
      if (this.#free === 0) this.#waiting.add(start);
      else {
        this.#free--;
        start();
      }
    });
  }

  #pass(): void {
    const [next] = this.#waiting;
    if (!next) this.#free++;
    else if (this.#waiting.delete(next)) next();
  }
}
