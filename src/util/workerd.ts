// On workerd, timers, I/O and promises belong to the request that made them, and stop when it is over. Only inside a
// Durable Object do all requests share one context.

export const isWorkerd: boolean = globalThis.navigator?.userAgent === "Cloudflare-Workers";

const TICK_MS = 500;

/**
 * Keeps the current request's context alive until `pending` settles, and calls `onTick` in it meanwhile. It is undefined
 * until `enableKeepAlive`, so `keepAlive?.(…)` costs other platforms nothing.
 */
export let keepAlive: ((pending: PromiseLike<unknown>, onTick?: () => void) => void) | undefined;

export async function enableKeepAlive(): Promise<void> {
  // No bundler may fail on this name when it builds for another platform. esbuild and Bun pass over an import in a `try`,
  // and Vite over a sum. Each writes it out as one string, which is the only form that Miniflare takes.
  try {
    const workers: WorkerContext = await import(/* webpackIgnore: true */ /* @vite-ignore */ "cloudflare:" + "workers");
    keepAlive = (pending, onTick) => holdRequest(workers, pending, onTick);
  } catch (cause) {
    throw new Error("this Worker's bundle must leave cloudflare:workers external", { cause });
  }
}

export interface WorkerContext {
  waitUntil(pending: PromiseLike<unknown>): void;
}

/** `keepAlive` for a caller that has the request's context. */
export function holdRequest(context: WorkerContext, pending: PromiseLike<unknown>, onTick = (): void => {}): void {
  // Without a timer of its own, a request that waits for another is taken to have hung, and is cancelled.
  const timer = setInterval(onTick, TICK_MS);
  const stop = () => clearInterval(timer);
  context.waitUntil(pending.then(stop, stop));
}

export type Relay = (action: () => void) => void;

/** Gives a function that any request may call to have an action done in the current request's context. */
export function inThisContext(): Relay {
  const queue: (() => void)[] = [];
  let wake: () => void;
  // workerd runs what follows a promise in the context that made it.
  const listen = () =>
    void new Promise<void>((resolve) => {
      wake = resolve;
    }).then(() => {
      listen();
      for (const action of queue.splice(0)) action();
    });
  listen();
  return (action) => {
    queue.push(action);
    wake();
  };
}
