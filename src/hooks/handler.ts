import type { AuditAction } from "../schema/audit.ts";
import type { HookTrace } from "../schema/trace.ts";
import type { Awaitable } from "../util/async.ts";
import { isPromise } from "../util/async.ts";
import type { Link } from "./chain.ts";
import { isEnforced, isExitPoint } from "./chain.ts";
import type { HookFault } from "./errors.ts";
import { HookFailure } from "./errors.ts";
import { type Backlog, copyOnWrite } from "./trial.ts";
import type { Hook, HookContext, Point, RunContext, Secrets, ToolCall } from "./types.ts";

const DEFAULT_TIMEOUT_MS = 30_000;

/** Reading the clock costs more than most hooks do. The first calls are all timed, then one in this many. */
const SAMPLE = 64;

/**
 * A hook may change every delta, and a write to the audit log for each would cost a stream a tenth more. So above 8, a count
 * is due only at each power of two. A match of a rule is always due.
 */
const isDue = (count: number): boolean => count <= 8 || (count & (count - 1)) === 0;

/** These record what has already happened, so a run that has been aborted still waits for them. */
const DRAINED_POINTS: ReadonlySet<Point> = new Set(["afterTool", "onPause", "onError", "afterRun"]);

/** What every hook's `ctx` is made from, and a tool's. */
export type RunFacts = RunContext & Pick<HookContext, "from" | "resumed">;

/** Holds one hook's state, so that all of its contexts have the same object even after the hook replaces it. */
export interface StateHolder {
  state: Record<string, unknown>;
}

/** What a hook has decided. Its rewrites and suppressions are only counted, in its trace. */
export interface Ruling {
  action: Extract<AuditAction, "block" | "ask" | "respond" | "retry">;
  /** Unfiltered. */
  reason?: string;
  call?: Pick<ToolCall, "callId" | "name">;
}

/** What a handler needs from its run. */
export interface HandlerHost {
  readonly context: RunFacts;
  readonly abort: {
    /** Each is called when the run is aborted, with the error to give up with. */
    readonly waiting: Set<(reason: unknown) => void>;
    /** Each is called only when the server can wait no longer. */
    readonly draining: Set<(reason: unknown) => void>;
    fail(error: unknown): void;
  };
  readonly threadState: { of(handler: Handler): StateHolder; save(): Awaitable<void> };
  readonly secrets: Secrets;
  readonly sentTexts: HookContext["sentTexts"];
  readonly hasTranscript: boolean;
  readonly keys: Pick<HookContext, "deriveKey">;
  stateOf(hook: string): StateHolder;
  backlogOf(hook: Hook): Backlog;
  /** Asks for the counts in the traces to be stored with the next commit. */
  countIsDue(): void;
  decided(handler: Handler, ruling: Ruling): void;
  failed(handler: Handler, failure: HookFailure): void;
}

/** One timer for any number of waits for a hook, each of which may take its `timeoutMs`. */
export interface Watchdog {
  start(): void;
  stop(): void;
  /** False if it was closed already. */
  close(): boolean;
}

/** One hook at one point in one run. It times every call into the hook, and turns a throw into a failure. */
export class Handler {
  readonly hook: Hook;
  readonly point: Point;
  readonly isEnforced: boolean;
  readonly ctx: HookContext;
  readonly trace: HookTrace;
  readonly #host: HandlerHost;
  #stateHolder: StateHolder | undefined;
  /** How many waits on the hook's behalf are under way, since when, and when the last of them ended. */
  #suspensions = 0;
  #suspendedAt = 0;
  #resumedAt = 0;

  constructor({ hook, point }: Link, trace: HookTrace, host: HandlerHost) {
    this.hook = hook;
    this.point = point;
    this.isEnforced = isEnforced(hook);
    this.trace = trace;
    this.#host = host;
    this.ctx = new Context(this, host);
  }

  get hasTranscript(): boolean {
    return this.#host.hasTranscript;
  }

  get timeoutMs(): number {
    return this.hook.timeoutMs ?? DEFAULT_TIMEOUT_MS;
  }

  /** For a hook that is not enforced. */
  get backlog(): Backlog {
    return this.#host.backlogOf(this.hook);
  }

  get stateHolder(): StateHolder {
    this.#stateHolder ??= this.#host.stateOf(this.hook.name);
    return this.#stateHolder;
  }

  /**
   * Calls `method` on `self`, and stays synchronous unless it returns a promise. A throw, a rejection or a timeout
   * becomes a `HookFailure`. The arguments are spelt out because a rest array would be allocated for every delta.
   */
  call(self: unknown, method: unknown, a?: unknown, b?: unknown, c?: unknown): unknown {
    return this.invoke(++this.trace.calls, self, method, a, b, c);
  }

  /** `call` for the `nth` piece of a call that has been counted already. */
  invoke(nth: number, self: unknown, method: unknown, a?: unknown, b?: unknown, c?: unknown): unknown {
    const weight = nth <= SAMPLE ? 1 : nth % SAMPLE === 0 ? SAMPLE : 0;
    const began = weight && performance.now();
    try {
      const fn = method as (...args: unknown[]) => unknown;
      // It passes exactly the arguments given, so that a hook may take `ctx` to be the last of them.
      const result = c ? fn.call(self, a, b, c) : b ? fn.call(self, a, b) : a ? fn.call(self, a) : fn.call(self);
      if (weight) this.trace.ms += (performance.now() - began) * weight;
      // Looking for `then` on a string is slow, and a text filter gives one for every delta.
      return typeof result !== "string" && isPromise(result) ? this.#wait(result) : result;
    } catch (thrown) {
      throw this.fail("threw", thrown);
    }
  }

  /** Times the hook's work until it is closed. `giveUp` is called if the hook times out or the run is aborted. */
  watch(giveUp: (reason: unknown) => void): Watchdog {
    const waiting = this.#host.abort[DRAINED_POINTS.has(this.point) ? "draining" : "waiting"];
    const { timeoutMs } = this;
    /** When the hook was last asked for something, or 0 while nothing is asked of it. */
    let since = 0;
    const check = () => {
      const isIdle = since === 0 || this.#suspensions > 0;
      const left = isIdle ? timeoutMs : Math.max(since, this.#resumedAt) + timeoutMs - performance.now();
      if (left > 0) timer = setTimeout(check, left);
      else giveUp(this.timedOut());
    };
    const stop = () => {
      if (since > 0) this.trace.ms += performance.now() - since;
      since = 0;
    };
    let timer = setTimeout(check, timeoutMs);
    waiting.add(giveUp);
    return {
      start() {
        since = performance.now();
      },
      stop,
      close() {
        stop();
        clearTimeout(timer);
        return waiting.delete(giveUp);
      },
    };
  }

  /** Work on the hook's behalf begins. It is not counted as the hook's time, and the timeout starts again after it. */
  suspend(): void {
    if (this.#suspensions++ === 0) this.#suspendedAt = performance.now();
  }

  resume(): void {
    this.#resumedAt = performance.now();
    if (--this.#suspensions === 0) this.trace.ms -= this.#resumedAt - this.#suspendedAt;
  }

  /** Does `work` between `suspend` and `resume`. */
  async suspendTimeout<T>(work: () => PromiseLike<T>): Promise<T> {
    this.suspend();
    try {
      return await work();
    } finally {
      this.resume();
    }
  }

  /** Data that the run shares, as this hook is to have it. One that is not enforced cannot change it for the others. */
  view<T>(shared: T): T {
    return this.isEnforced ? shared : copyOnWrite(this.hook, shared);
  }

  /** A `ctx` with more fields, and the same `state`. */
  contextWith<Extra extends object>(extra: Extra): HookContext & Extra {
    return Object.assign(new Context(this, this.#host), this.view(extra));
  }

  rewrote(): void {
    if (isDue(++this.trace.rewrites)) this.#host.countIsDue();
  }

  suppressed(): void {
    if (isDue(++this.trace.suppressions)) this.#host.countIsDue();
  }

  /** Reports a decision, for the trace and the audit log. */
  decided(ruling: Ruling): void {
    this.trace.decisions++;
    this.#host.decided(this, ruling);
  }

  /** Reports a failure, and gives the error to throw. */
  fail(what: string, cause?: unknown): HookFailure {
    return this.#report({ what, cause });
  }

  timedOut(): HookFailure {
    return this.#report({ what: `timed out after ${this.timeoutMs} ms`, isTimeout: true });
  }

  /** Reports a wrong return value. It names the key and never the value, which may be raw text. */
  invalid(key?: string): HookFailure {
    return this.#report({ what: "returned a wrong value", key });
  }

  #wait(pending: PromiseLike<unknown>): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const watchdog = this.watch((reason) => watchdog.close() && reject(reason));
      watchdog.start();
      Promise.resolve(pending).then(
        (value) => watchdog.close() && resolve(value),
        (thrown) => watchdog.close() && reject(this.fail("threw", thrown)),
      );
    });
  }

  #report(fault: HookFault): HookFailure {
    const failure = new HookFailure(this.hook.name, this.point, fault);
    this.trace.failures++;
    this.trace.failure = fault.what;
    this.#host.failed(this, failure);
    return failure;
  }
}

const NO_THREAD_STATE: StateHolder = Object.freeze({ state: Object.freeze({}) });

/**
 * A hook's `ctx`. One is made for each string that `onText` filters, so it is a class, and what few hooks use is made
 * only when it is read.
 */
class Context implements HookContext {
  readonly agent: HookContext["agent"];
  readonly model: HookContext["model"];
  readonly provider: HookContext["provider"];
  readonly mode: HookContext["mode"];
  readonly runId: HookContext["runId"];
  readonly threadId: HookContext["threadId"];
  readonly auth: HookContext["auth"];
  readonly metadata: HookContext["metadata"];
  readonly signal: HookContext["signal"];
  readonly from: HookContext["from"];
  readonly resumed: HookContext["resumed"];
  readonly replayed = false;
  readonly emit: HookContext["emit"];
  readonly sentTexts: HookContext["sentTexts"];
  readonly #handler: Handler;
  readonly #host: HandlerHost;

  constructor(handler: Handler, host: HandlerHost) {
    const run = host.context;
    this.agent = run.agent;
    this.model = run.model;
    this.provider = run.provider;
    this.mode = run.mode;
    this.runId = run.runId;
    this.threadId = run.threadId;
    this.auth = run.auth;
    this.metadata = handler.view(run.metadata);
    this.signal = run.signal;
    this.from = run.from;
    this.resumed = run.resumed;
    this.emit = isExitPoint(handler.point) ? refuseEmit : handler.isEnforced ? run.emit : async () => {};
    this.sentTexts = host.sentTexts;
    this.#handler = handler;
    this.#host = host;
  }

  get state(): HookContext["state"] {
    return this.#handler.stateHolder.state;
  }

  set state(state: HookContext["state"]) {
    this.#handler.stateHolder.state = state;
  }

  get threadState(): HookContext["threadState"] {
    return this.#threadStateHolder().state;
  }

  set threadState(state: HookContext["threadState"]) {
    this.#threadStateHolder().state = state;
  }

  get saveThreadState(): HookContext["saveThreadState"] {
    const { threadState, abort } = this.#host;
    return () =>
      this.#handler
        .suspendTimeout(async () => threadState.save())
        .catch((error) => {
          // The store has failed rather than the hook, and the hook must not go on as if its state were stored.
          abort.fail(error);
          throw error;
        });
  }

  get secrets(): HookContext["secrets"] {
    const { secrets } = this.#host;
    return this.#handler.isEnforced ? secrets : readOnly(this.#handler.view(secrets.list));
  }

  get deriveKey(): HookContext["deriveKey"] {
    return this.#host.keys.deriveKey;
  }

  get countMatch(): HookContext["countMatch"] {
    const { trace } = this.#handler;
    return (rule) => {
      trace.matches ??= {};
      increment(trace.matches, rule);
      this.#host.countIsDue();
    };
  }

  get countRestoration(): HookContext["countRestoration"] {
    const { trace } = this.#handler;
    return (tool) => {
      trace.restorations ??= {};
      increment(trace.restorations, tool);
    };
  }

  /** In `beforeInbound` nobody has checked yet that the caller may use the thread. */
  #threadStateHolder(): StateHolder {
    return this.#handler.point === "beforeInbound" ? NO_THREAD_STATE : this.#host.threadState.of(this.#handler);
  }
}

const views = new WeakMap<Secrets["list"], Secrets>();

/** What a hook that is not enforced adds must not change what other hooks do. Like the list, this is one object for a run. */
function readOnly(list: Secrets["list"]): Secrets {
  const view = views.get(list) ?? { list, add() {} };
  views.set(list, view);
  return view;
}

function increment(counts: Record<string, number>, name: string): void {
  counts[name] = (Object.hasOwn(counts, name) ? (counts[name] as number) : 0) + 1;
}

function refuseEmit(): never {
  throw new TypeError("ctx.emit cannot be used in onEvent or onText");
}
