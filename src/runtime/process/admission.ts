import type { Auth } from "../../hooks/types.ts";
import { Refusal } from "../../schema/errors.ts";
import { type Awaitable, andThen } from "../../util/async.ts";
import type { Limits } from "../config/config.ts";
import { type Allowance, allowanceOf, BUDGET_NAMES, type BudgetName, type Budgets } from "./budgets.ts";
import type { Log } from "./log.ts";

const MINUTE_MS = 60_000;

export const shuttingDown = (): Refusal =>
  new Refusal("overloaded", "the server is shutting down", { retryAfter: 1, shuttingDown: true });
export const clientLeft = (): Refusal => new Refusal("invalid_request", "the client left before the run began");

/** What comes of starting something. A run keeps its slot until it has `stopped`. */
type Started = object | null;

/** A parent's own slot, which it lends to one sub-agent at a time, and the sub-agents that wait for a slot. */
export class ParentSlot {
  taken = false;
  readonly waiting: (() => void)[] = [];
}

/** Decides what may run: `activeRuns` and `runsPerMinute` for this process, and the daily budgets for all of them. */
export class Admission {
  readonly #limits: Limits;
  readonly #budgets: Budgets;
  readonly #log: Log;
  /** Each refuses a request that waits for a budget's function. */
  readonly #waiting = new Set<(refusal: Refusal) => void>();
  /** When each tenant's runs of the last minute began, oldest first. The tenant that was seen last comes last. */
  readonly #recent = new Map<string, number[]>();
  #active = 0;
  #background = 0;
  /** Set when the server begins to shut down. */
  closing = false;
  /** The shutdown has ended or handed over every run, so nothing is left to wait for. */
  drained = false;

  constructor(limits: Limits, budgets: Budgets, log: Log) {
    this.#limits = limits;
    this.#budgets = budgets;
    this.#log = log;
  }

  /** How many slots are taken, by runs and by requests whose runs are not live yet. */
  get active(): number {
    return this.#active;
  }

  /** The slots left for expired approvals and for sub-agents. They get half, so that they cannot shut users out. */
  get backgroundSlots(): number {
    const { activeRuns } = this.#limits;
    return Math.min(activeRuns - this.#active, Math.ceil(activeRuns / 2) - this.#background);
  }

  /** Keeps a slot for the run that `start` gets going, or refuses the request. */
  admit<T extends Started>(start: () => Awaitable<T>): Promise<T> {
    this.#requireSlot();
    return this.admitAgain(start);
  }

  /** Keeps a slot for a run that was let in before it lost its process. It is not refused, even past `activeRuns`. */
  admitAgain<T extends Started>(start: () => Awaitable<T>): Promise<T> {
    this.#active++;
    return hold(start, () => this.#active--);
  }

  /** `admit` for a new run, which must also be within its caller's budget and its tenant's rate. */
  admitNew<T extends Started>(
    auth: Auth,
    signal: AbortSignal | undefined,
    start: (allowance?: Allowance) => Awaitable<T>,
  ): Awaitable<T> {
    // No slot is held while the budget is asked for, so a function that hangs costs other callers nothing.
    const { tokensPerDay, costPerDay } = this.#limits;
    return andThen((tokensPerDay ?? costPerDay) && this.#requireBudget(auth, signal), (allowance) =>
      this.admit(() => {
        this.#count(auth.tenant);
        return start(allowance);
      }),
    );
  }

  /** Takes one of the slots that are set aside for background work. */
  admitBackground<T extends Started>(start: () => Promise<T>, onRelease?: () => void): Promise<T> {
    this.#active++;
    this.#background++;
    return hold(start, () => {
      this.#active--;
      this.#background--;
      onRelease?.();
    });
  }

  /** Waits for a slot for a sub-agent. Its parent lends its own as soon as that is free, so they cannot deadlock. */
  async admitSubAgent<T extends Started>(slot: ParentSlot, signal: AbortSignal, start: () => Promise<T>): Promise<T> {
    const wakeNext = () => slot.waiting.shift()?.();
    while (slot.taken && this.backgroundSlots <= 0 && !signal.aborted)
      await new Promise<void>((wake) => slot.waiting.push(wake));
    if (signal.aborted) wakeNext();
    signal.throwIfAborted();
    if (slot.taken) return this.admitBackground(start, wakeNext);
    slot.taken = true;
    return hold(start, () => {
      slot.taken = false;
      wakeNext();
    });
  }

  /** What one of the daily budgets gives a caller. */
  allowance(auth: Auth, signal: AbortSignal | undefined, name: BudgetName): Promise<Allowance> {
    const pending = allowanceOf(auth, this.#limits, name);
    const mayHang = Object.values(this.#limits[name] ?? {}).some((budget) => typeof budget === "function");
    return mayHang ? this.#waitFor(pending, signal, name) : pending;
  }

  /** Refuses the requests that still wait for their allowance. */
  dismissWaiting(): void {
    for (const refuse of this.#waiting) refuse(shuttingDown());
  }

  /** Waits until `admissionMs` is up, the client leaves or the server closes. */
  #waitFor<T>(pending: Promise<T>, signal: AbortSignal | undefined, name: BudgetName): Promise<T> {
    const { admissionMs } = this.#limits;
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    const leave = () => reject(clientLeft());
    const timer = setTimeout(() => {
      const message = `limits.${name} did not answer within admissionMs (${admissionMs} ms)`;
      this.#log("error", message);
      reject(new Refusal("overloaded", message, { retryAfter: 1 }));
    }, admissionMs);
    pending.then(resolve, reject);
    if (signal?.aborted) leave();
    signal?.addEventListener("abort", leave);
    this.#waiting.add(reject);
    return promise.finally(() => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", leave);
      this.#waiting.delete(reject);
    });
  }

  #requireSlot(): void {
    const { activeRuns } = this.#limits;
    if (this.closing) throw shuttingDown();
    if (this.#active < activeRuns) return;
    throw new Refusal("overloaded", `the server is at its limit of ${activeRuns} active runs`, { retryAfter: 1 });
  }

  async #requireBudget(auth: Auth, signal: AbortSignal | undefined): Promise<Allowance> {
    this.#requireSlot();
    const names = BUDGET_NAMES.filter((name) => this.#limits[name]);
    const parts = await Promise.all(names.map((name) => this.allowance(auth, signal, name)));
    const allowance: Allowance = Object.assign({}, ...parts);
    const refusal = await this.#budgets.refusal(allowance);
    if (refusal) throw refusal;
    return allowance;
  }

  #count(tenant: string): void {
    const { runsPerMinute } = this.#limits;
    if (runsPerMinute === undefined) return;
    const now = Date.now();
    const expired = (time: number | undefined) => time !== undefined && time <= now - MINUTE_MS;
    for (const [idle, times] of this.#recent) {
      if (!expired(times.at(-1))) break;
      this.#recent.delete(idle);
    }
    const times = this.#recent.get(tenant) ?? [];
    while (expired(times[0])) times.shift();
    if (times.length >= runsPerMinute) {
      const retryAfter = Math.ceil(((times[0] ?? now) + MINUTE_MS - now) / 1000);
      throw new Refusal("rate_limited", `the limit is ${runsPerMinute} runs a minute`, { retryAfter });
    }
    times.push(now);
    this.#recent.delete(tenant);
    this.#recent.set(tenant, times);
  }
}

/** Calls `release` when the run that `start` gives has stopped, or at once if it gives none. */
async function hold<T extends Started>(start: () => Awaitable<T>, release: () => void): Promise<T> {
  let stopped: Promise<unknown> | undefined;
  try {
    const started = await start();
    stopped = (started as { stopped?: Promise<unknown> } | null)?.stopped;
    return started;
  } finally {
    if (stopped) void stopped.then(release);
    else release();
  }
}
