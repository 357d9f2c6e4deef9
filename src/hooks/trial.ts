// A hook with `enforce: false` is on trial. Where text streams past it, it works on copies, at its own pace.

import type { ModelEvent } from "../models/model.ts";
import { copy, isPlain } from "../schema/json.ts";
import { type Awaitable, isPromise, Mutex } from "../util/async.ts";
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

/** By hook, its view of each object. */
const views = new WeakMap<Hook, WeakMap<object, unknown>>();

/**
 * A hook's view of plain data that the run shares, which keeps that hook's changes to itself. An object is copied, one
 * level deep, only when the hook changes it, and until then the view follows it. So large data costs nothing to show.
 */
export function copyOnWrite<T>(hook: Hook, shared: T): T {
  if (!isPlain(shared) || Object.isFrozen(shared)) return shared;
  const known = views.get(hook) ?? new WeakMap();
  views.set(hook, known);
  if (!known.has(shared)) known.set(shared, viewOf(hook, shared));
  return known.get(shared) as T;
}

function viewOf(hook: Hook, shared: object): object {
  const view = (child: unknown) => copyOnWrite(hook, child);
  /** It holds views of the shared children, and whatever the hook has put in it, so nothing in it is wrapped again. */
  let own: object | undefined;
  const writable = () =>
    (own ??= Array.isArray(shared)
      ? shared.map(view)
      : Object.fromEntries(Object.entries(shared).map(([key, child]) => [key, view(child)])));
  const get = (key: PropertyKey) => (own ? Reflect.get(own, key) : view(Reflect.get(shared, key)));
  return new Proxy(shared, {
    get: (_, key) => get(key),
    has: (_, key) => Reflect.has(own ?? shared, key),
    ownKeys: () => Reflect.ownKeys(own ?? shared),
    getOwnPropertyDescriptor(_, key) {
      const found = Reflect.getOwnPropertyDescriptor(own ?? shared, key);
      return found && "value" in found ? { ...found, value: get(key) } : found;
    },
    set: (_, key, value) => Reflect.set(writable(), key, value),
    defineProperty: (_, key, descriptor) => Reflect.defineProperty(writable(), key, descriptor),
    deleteProperty: (_, key) => Reflect.deleteProperty(writable(), key),
    preventExtensions: () => false,
  });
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
