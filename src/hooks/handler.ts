import type { HookTrace } from "../schema/trace.ts";
import { isPromise } from "../util/async.ts";
import type { Link } from "./chain.ts";
import { Context } from "./context.ts";
import { HookFailure, type HookFault } from "./errors.ts";
import type { ChainPoint } from "./points.ts";
import type { Hook, HookContext } from "./types.ts";

const DEFAULT_TIMEOUT_MS = 30_000;

/** Reading the clock costs more than most hooks do. The first calls are all timed, then one in this many. */
const SAMPLE = 64;

/** These record what has already happened, so a run that is stopping waits for them. */
const OUTLAST_A_HALT: ReadonlySet<ChainPoint> = new Set(["afterTool", "onPause", "onError", "afterRun"]);

/** What a handler needs from its run. */
export interface Supervisor {
  /** Each is called if the run halts, with the error to give up with. */
  readonly waiting: Set<(reason: unknown) => void>;
  /** Each is called only if the server can wait no longer. */
  readonly lingering: Set<(reason: unknown) => void>;
  failed(failure: HookFailure): void;
}

/** One hook at one point in one run. Every call into a user's hook goes through `call`. */
export class Handler {
  readonly hook: Hook;
  readonly point: ChainPoint;
  readonly ctx: HookContext;
  readonly trace: HookTrace;
  readonly #supervisor: Supervisor;
  #excused = false;
  #restartTimeout: (() => void) | undefined;

  constructor({ hook, point }: Link, ctx: HookContext, trace: HookTrace, supervisor: Supervisor) {
    this.hook = hook;
    this.point = point;
    this.ctx = ctx;
    this.trace = trace;
    this.#supervisor = supervisor;
  }

  /**
   * Calls `method` on `self`, and stays synchronous unless it returns a promise. A throw, a rejection or a timeout
   * becomes a `HookFailure`. The arguments are spelt out because a rest array would be allocated for every delta.
   */
  call(self: unknown, method: unknown, a?: unknown, b?: unknown, c?: unknown): unknown {
    const calls = ++this.trace.calls;
    const weight = calls <= SAMPLE ? 1 : calls % SAMPLE === 0 ? SAMPLE : 0;
    const began = weight && performance.now();
    try {
      const fn = method as (...args: unknown[]) => unknown;
      // With exactly the arguments given, so that a hook may take `ctx` to be the last of them.
      const result = c ? fn.call(self, a, b, c) : b ? fn.call(self, a, b) : a ? fn.call(self, a) : fn.call(self);
      if (weight) this.trace.ms += (performance.now() - began) * weight;
      return isPromise(result) ? this.#wait(result) : result;
    } catch (thrown) {
      throw this.fail("threw", thrown);
    }
  }

  /** `ctx` with more fields, and still the same `state`. */
  contextWith<Extra extends object>(extra: Extra): HookContext & Extra {
    return Object.assign(new Context(this.ctx, this.ctx), extra);
  }

  /** Does work on the hook's behalf without counting it as the hook's time. */
  async excuse<T>(work: () => Promise<T>): Promise<T> {
    const began = performance.now();
    this.#excused = true;
    try {
      return await work();
    } finally {
      this.#excused = false;
      this.trace.ms -= performance.now() - began;
      this.#restartTimeout?.();
    }
  }

  /** Reports a failure, and gives the error to throw. */
  fail(what: string, cause?: unknown): HookFailure {
    return this.#report({ what, cause });
  }

  /** Reports a wrong return value. It names the key and never the value, which may be raw text. */
  nonsense(key?: string): HookFailure {
    return this.#report({ what: "returned a wrong value", key });
  }

  #report(fault: HookFault): HookFailure {
    const failure = new HookFailure(this.hook.name, this.point, fault);
    this.trace.failures++;
    this.trace.failure = fault.what;
    this.#supervisor.failed(failure);
    return failure;
  }

  #wait(pending: PromiseLike<unknown>): Promise<unknown> {
    const waiting = OUTLAST_A_HALT.has(this.point) ? this.#supervisor.lingering : this.#supervisor.waiting;
    const { timeoutMs = DEFAULT_TIMEOUT_MS } = this.hook;
    const began = performance.now();
    return new Promise((resolve, reject) => {
      let open = true;
      let timer: ReturnType<typeof setTimeout> | undefined;
      const settle = (finish: () => void) => {
        if (!open) return;
        open = false;
        clearTimeout(timer);
        waiting.delete(abandon);
        this.trace.ms += performance.now() - began;
        finish();
      };
      const abandon = (reason: unknown) => settle(() => reject(reason));
      const expire = () => this.#excused || settle(() => reject(this.fail(`timed out after ${timeoutMs} ms`)));
      this.#restartTimeout = () => {
        clearTimeout(timer);
        if (open) timer = setTimeout(expire, timeoutMs);
      };
      this.#restartTimeout();
      waiting.add(abandon);
      Promise.resolve(pending).then(
        (value) => settle(() => resolve(value)),
        (thrown) => settle(() => reject(this.fail("threw", thrown))),
      );
    });
  }
}
