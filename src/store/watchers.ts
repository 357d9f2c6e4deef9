export interface Watchers {
  /** Returns the undo. */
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
