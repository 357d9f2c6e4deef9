import { inThisContext, keepAlive, type Relay } from "../../util/workerd.ts";
import { OutOfTime } from "../run/abort.ts";
import type { ActiveRun } from "../run/run.ts";
import type { Log } from "./log.ts";

/**
 * Cloudflare stops a request's work 30 s after its client has gone, with no warning. A run that it stopped would keep its
 * thread and its slots for good, so a run is interrupted before then, and its hooks get a while to hear of that.
 */
const UNATTENDED_MS = 20_000;
const LAST_HOOKS_MS = 4000;
const TOO_LONG = `a plain Worker can keep a run going for only ${UNATTENDED_MS / 1000} s without its client; use hookline/cloudflare`;

const SWEEP_MS = 500;

/** What goes wrong without each of these compatibility flags. */
const FLAGS = {
  enable_request_signal: "a blocking run is not told when its client leaves",
  handle_cross_request_promise_resolution: "one request cannot cancel, follow or wait for another's run",
};

/**
 * Lets runs share a server on workerd, where each belongs to the context of the request that set it going. The server
 * has no context of its own, so it sweeps as a request arrives and while a stream is open. Only those have the time for
 * the runs that a sweep sets going.
 */
export class WorkerHost {
  readonly #log: Log;
  readonly #sweep: () => void;
  /** When each run was left with no request that waits for it. */
  readonly #unattended = new WeakMap<ActiveRun, number>();
  readonly #relays = new WeakMap<ActiveRun, Relay>();
  #sweptAt = 0;
  /** Until this is known, the server may be inside a Durable Object, whose work has no time limit. */
  isPlain = false;

  constructor(log: Log, sweep: () => void) {
    this.#log = log;
    this.#sweep = sweep;
  }

  /** Keeps the current request alive until its stream has ended. */
  holdStream(pending: PromiseLike<unknown>): void {
    keepAlive?.(pending, this.#sweepIfDue);
  }

  /** Sees a request through to its response, even if its client leaves. `isPlain` says that it has a context of its own. */
  serve(isPlain: boolean, handle: () => Promise<void>): Promise<void> {
    if (isPlain && !this.isPlain) {
      this.isPlain = true;
      for (const [flag, fault] of Object.entries(FLAGS))
        if (!hasFlag(flag)) this.#log("warn", `without the compatibility flag ${flag}, ${fault}`);
    }
    this.#sweepIfDue();
    const responding = handle();
    keepAlive?.(responding);
    return responding;
  }

  /** Keeps the current request alive for a run that it has set going, and has other requests' stops done in it. */
  host(run: ActiveRun): void {
    const { abort } = run;
    const stop = abort.stop.bind(abort);
    const relay = inThisContext();
    this.#relays.set(run, relay);
    abort.stop = (cause) => relay(() => stop(cause));
    // A sub-agent is stopped with its parent.
    if (run.depth === 0) this.leave(run);
    keepAlive?.(run.stopped, () => {
      const since = this.isPlain ? this.#unattended.get(run) : undefined;
      const overdueMs = since === undefined ? -1 : Date.now() - since - UNATTENDED_MS;
      if (overdueMs >= 0) stop(new OutOfTime(TOO_LONG));
      if (overdueMs >= LAST_HOOKS_MS) abort.abandon(new OutOfTime(TOO_LONG));
    });
  }

  /** Has `action`, which acts on a run from outside, done in that run's context. */
  within(run: ActiveRun, action: () => void): void {
    this.#relays.get(run)?.(action);
  }

  /** The request that set the run going waits for it. */
  attend(run: ActiveRun): void {
    this.#unattended.delete(run);
  }

  leave(run: ActiveRun): void {
    if (!this.#unattended.has(run)) this.#unattended.set(run, Date.now());
  }

  /** A run that `starter` has set going shares its context, and so has only the time that is left of that. */
  shareTime(run: ActiveRun, starter: ActiveRun): void {
    const since = this.#unattended.get(starter);
    if (since !== undefined) this.#unattended.set(run, since);
  }

  readonly #sweepIfDue = (): void => {
    if (Date.now() - this.#sweptAt < SWEEP_MS) return;
    this.#sweptAt = Date.now();
    this.#sweep();
  };
}

function hasFlag(flag: string): boolean {
  const { Cloudflare } = globalThis as { Cloudflare?: { compatibilityFlags: Record<string, boolean> } };
  return Cloudflare?.compatibilityFlags[flag] === true;
}
