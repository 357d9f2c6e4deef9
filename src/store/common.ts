import { toHex } from "../util/encoding.ts";
import { type History, StoreError } from "./store.ts";

/* What every store needs beside its data: watchers of runs, a secret, and one kind of error. */

export interface Watchers {
  /** Returns a function that removes the watcher. */
  add(runId: string, onChange: () => void): () => void;
  notify(runId: string): void;
  runIds(): string[];
}

/** Who follows which run in this process. */
export function createWatchers(): Watchers {
  const byRun = new Map<string, Set<{ onChange: () => void }>>();
  return {
    add(runId, onChange) {
      const watchers = byRun.get(runId) ?? new Set();
      const watcher = { onChange };
      byRun.set(runId, watchers.add(watcher));
      return () => {
        if (watchers.delete(watcher) && watchers.size === 0) byRun.delete(runId);
      };
    },
    notify(runId) {
      const watchers = byRun.get(runId);
      // Deferred, so that a watcher cannot run, or throw, in the middle of a store's bookkeeping.
      if (watchers) for (const { onChange } of watchers) queueMicrotask(onChange);
    },
    runIds: () => [...byRun.keys()],
  };
}

/** What the first run of a thread has. */
export const noHistory = (): History => ({ summary: null, items: [], carry: {}, states: [] });

/** The variable, if it is set and this program may read it. */
export function secretFromEnvironment(name = "HOOKLINE_SECRET"): string | undefined {
  try {
    return globalThis.process.env[name] || undefined;
  } catch {
    return undefined;
  }
}

/** 256 random bits, in hexadecimal. */
export function randomSecret(): string {
  return toHex(crypto.getRandomValues(new Uint8Array(32)));
}

export function describeError(error: unknown): string {
  // A failure to connect to several addresses has no message of its own.
  if (error instanceof AggregateError) return error.errors.map(describeError).join("; ");
  return error instanceof Error ? error.message : String(error);
}

export function toStoreError(error: unknown): StoreError {
  return error instanceof StoreError ? error : new StoreError(describeError(error));
}
