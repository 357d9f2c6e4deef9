import process from "node:process";
import type { Worker } from "node:worker_threads";

/** What the thread is doing. It is in shared memory, so that the server can wait for it without yielding. */
export const IDLE = 0;
export const ASKED = 1;
export const COPYING = 2;

/** The thread holds some megabytes, so it ends when it has not been needed for this long. */
const IDLE_MS = 30_000;
const SETTLE_MS = 10_000;

export interface CopierData {
  path: string;
  inode: number;
  sync: "normal" | "full";
  shared: SharedArrayBuffer;
}

/** Runs checkpoints on a thread of their own, which starts when it is first needed. */
export interface Copier {
  /** One at a time. Rejects if the thread cannot run, as when a bundler has left out its file. */
  copy(): Promise<void>;
  /** Returns once the thread has let go of the database. A copy that has not begun is called off. */
  settle(): void;
  close(): void;
}

export function createCopier(file: Omit<CopierData, "shared">): Copier {
  const shared = new SharedArrayBuffer(4);
  const state = new Int32Array(shared);
  let worker: Worker | undefined;
  let timer: ReturnType<typeof setTimeout> | undefined;
  let waiting: PromiseWithResolvers<void> | undefined;

  function start(): Worker {
    const { Worker } = process.getBuiltinModule("node:worker_threads");
    const script = new URL(`./copier-thread${import.meta.url.endsWith(".ts") ? ".ts" : ".js"}`, import.meta.url);
    const started = new Worker(script, { workerData: { ...file, shared } satisfies CopierData });
    started.on("message", () => waiting?.resolve());
    started.on("error", (error) => waiting?.reject(error));
    started.unref();
    return started;
  }

  function settle(): void {
    if (Atomics.compareExchange(state, 0, ASKED, IDLE) === COPYING) Atomics.wait(state, 0, COPYING, SETTLE_MS);
  }

  function close(): void {
    clearTimeout(timer);
    settle();
    void worker?.terminate();
    worker = undefined;
    waiting?.resolve();
  }

  return {
    async copy() {
      clearTimeout(timer);
      timer = setTimeout(close, IDLE_MS).unref();
      worker ??= start();
      waiting = Promise.withResolvers();
      Atomics.store(state, 0, ASKED);
      worker.postMessage(null);
      await waiting.promise;
    },
    settle,
    close,
  };
}
