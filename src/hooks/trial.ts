// A hook with `enforce: false` is on trial. Where text streams past it, it works on copies, at its own pace.

import type { ModelEvent } from "../models/model.ts";
import { copy, type JsonObject, sameJson } from "../schema/json.ts";
import { type Awaitable, isPromise, Mutex } from "../util/async.ts";
import { isHeavy } from "../util/large-json.ts";
import { HookFailure } from "./errors.ts";
import type { Handler } from "./handler.ts";
import type { Hook } from "./types.ts";

/** The calls still to be made into one hook on trial, in order. They wait only behind a call that returned a promise. */
export class Backlog {
  readonly #mutex = new Mutex();
  #current: Handler | undefined;
  /** Once the hook has timed out, or was cut off by an abort, the rest is skipped: each piece could take as long again. */
  #isStopped = false;

  get isBusy(): boolean {
    return this.#mutex.isBusy && !this.#isStopped;
  }

  /** Never throws. A failure of the hook's has been reported by its handler. */
  add(handler: Handler, work: () => unknown, onFailure?: () => void): void {
    if (this.#isStopped) return;
    const fail = (error: unknown) => {
      this.#isStopped ||= !(error instanceof HookFailure) || error.isTimeout;
      onFailure?.();
    };
    this.#mutex.take(() => {
      if (this.#isStopped) return undefined;
      this.#current = handler;
      try {
        const result = work();
        return isPromise(result) ? result.then(undefined, fail) : undefined;
      } catch (error) {
        return fail(error);
      }
    });
  }

  /** Waits for the work so far, for no longer than one call into the hook may take. Never rejects. */
  catchUp(): Awaitable<void> {
    if (!this.isBusy) return undefined;
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        if (!this.#isStopped) this.#current?.timedOut();
        this.#isStopped = true;
        resolve();
      }, this.#current?.timeoutMs);
      this.#mutex.take(() => resolve(clearTimeout(timer)));
    });
  }
}

const metadataCopies = new WeakMap<JsonObject, Map<Hook, { original: JsonObject; own: JsonObject }>>();

/**
 * A hook's own copy of a run's metadata. It is made again if another hook or a tool has changed the metadata in place,
 * unless that is too large to compare at every read.
 */
export function ownMetadata(hook: Hook, metadata: JsonObject): JsonObject {
  const copies = metadataCopies.get(metadata) ?? new Map();
  metadataCopies.set(metadata, copies);
  const made = copies.get(hook);
  if (made && (made.original === metadata || sameJson(made.original, metadata))) return made.own;
  const own = copy(metadata);
  copies.set(hook, { original: isHeavy(metadata) ? metadata : copy(metadata), own });
  return own;
}

/** A copy of a model's reply, made as it passes. The `next` of a hook on trial reads this, however often it is called. */
export class Recording {
  readonly #batches: ModelEvent[][] = [];
  #end: { error: unknown } | undefined;
  #changed = Promise.withResolvers<void>();

  add(batch: ModelEvent[]): void {
    this.#batches.push(copy(batch));
    this.#wake();
  }

  /** Unless the reply has finished, its readers get `error` after the last batch. */
  end(error: unknown): void {
    this.#end ??= { error };
    this.#wake();
  }

  async *play(): AsyncGenerator<ModelEvent[], void> {
    for (let i = 0; this.#batches[i - 1]?.at(-1)?.type !== "finish"; i++) {
      while (i === this.#batches.length) {
        if (this.#end) throw this.#end.error;
        await this.#changed.promise;
      }
      yield copy(this.#batches[i] as ModelEvent[]);
    }
  }

  #wake(): void {
    this.#changed.resolve();
    this.#changed = Promise.withResolvers();
  }
}
