import { type Awaitable, isPromise } from "./awaitable.ts";

/** Runs work one piece at a time, in order. With nothing ahead of it and nothing to wait for, a piece costs no promise. */
export class Mutex {
  readonly #waiting: (() => void)[] = [];
  #busy = false;

  take<T>(work: () => Awaitable<T>): Awaitable<T> {
    if (this.#busy) return new Promise<void>((resolve) => this.#waiting.push(resolve)).then(() => this.#run(work));
    this.#busy = true;
    return this.#run(work);
  }

  #run<T>(work: () => Awaitable<T>): Awaitable<T> {
    let pending = false;
    try {
      const result = work();
      if (isPromise(result)) {
        pending = true;
        result.then(this.#next, this.#next);
      }
      return result;
    } finally {
      if (!pending) this.#next();
    }
  }

  readonly #next = (): void => {
    const wake = this.#waiting.shift();
    if (wake) wake();
    else this.#busy = false;
  };
}
