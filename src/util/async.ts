export type Awaitable<T> = T | PromiseLike<T>;

export function isPromise<T>(value: Awaitable<T>): value is PromiseLike<T> {
  return typeof (value as { then?: unknown } | null | undefined)?.then === "function";
}

/** Like `then`, but a value that is already there is passed on at once, and costs no promise. */
export function andThen<T, U>(value: Awaitable<T>, next: (value: T) => Awaitable<U>): Awaitable<U> {
  return isPromise(value) ? value.then(next) : next(value);
}

/** Loads a module when it is first asked for, so that a server which never needs it does not pay for it at startup. */
export function lazy<Module>(load: () => Promise<Module>): () => Promise<Module> {
  let loading: Promise<Module> | undefined;
  return () => (loading ??= load());
}

/** Rejects with the signal's reason as soon as it is aborted. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", stop);
      resolve();
    }, ms);
    function stop(): void {
      clearTimeout(timer);
      reject(signal?.reason);
    }
    signal?.addEventListener("abort", stop, { once: true });
  });
}

interface Waiter {
  wake(): void;
  next: Waiter | undefined;
}

/** Runs tasks one at a time, in order. A synchronous task with nothing ahead of it costs no promise. */
export class Mutex {
  /** The tasks that wait, as a linked list, which costs nothing while it is empty. */
  #first: Waiter | undefined;
  #last: Waiter | undefined;
  #busy = false;

  get isBusy(): boolean {
    return this.#busy;
  }

  take<T>(work: () => Awaitable<T>): Awaitable<T> {
    if (this.#busy) return this.#wait(work);
    this.#busy = true;
    return this.#run(work);
  }

  #wait<T>(work: () => Awaitable<T>): Promise<T> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const waiter: Waiter = { wake: resolve, next: undefined };
    if (this.#last) this.#last.next = waiter;
    else this.#first = waiter;
    this.#last = waiter;
    return promise.then(() => this.#run(work));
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
    const waiter = this.#first;
    this.#busy = waiter !== undefined;
    this.#first = waiter?.next;
    if (!this.#first) this.#last = undefined;
    waiter?.wake();
  };
}

/** Rejects with the signal's reason as soon as it is aborted, without waiting for what is pending. */
export function unlessAborted<T>(pending: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    pending.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
