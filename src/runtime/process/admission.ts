import type { Auth } from "../../hooks/types.ts";
import { Refusal } from "../../schema/errors.ts";
import { dayOf } from "../../store/ledger.ts";
import type { Store } from "../../store/store.ts";
import { type Awaitable, andThen } from "../../util/async.ts";
import type { Budget, Limits } from "../config/config.ts";

const MINUTE_MS = 60_000;
const DAY_MS = 24 * 60 * MINUTE_MS;

/** What comes of starting something. A run keeps its slot until it has `stopped`. */
type Started = object | null;

/** A parent's own slot, which it lends to one sub-agent at a time, and the sub-agents that wait for a slot. */
export class ParentSlot {
  taken = false;
  readonly waiting: (() => void)[] = [];
}

/** Decides what may run: `activeRuns` and `runsPerMinute` for this process, and `tokensPerDay` for all of them. */
export class Admission {
  readonly #limits: Limits;
  readonly #store: Store;
  /** When each tenant's runs of the last minute began, oldest first. The tenant that was seen last comes last. */
  readonly #recent = new Map<string, number[]>();
  #active = 0;
  #background = 0;
  /** Set when the server begins to shut down. */
  closing = false;

  constructor(limits: Limits, store: Store) {
    this.#limits = limits;
    this.#store = store;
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
    const { activeRuns } = this.#limits;
    if (this.closing) throw new Refusal("overloaded", "the server is shutting down", { retryAfter: 1 });
    if (this.#active >= activeRuns) {
      throw new Refusal("overloaded", `the server is at its limit of ${activeRuns} active runs`, { retryAfter: 1 });
    }
    this.#active++;
    return hold(start, () => this.#active--);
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

  /** Refuses a caller who is past a day's tokens, and counts a new run against its tenant's rate. */
  charge(auth: Auth): Awaitable<void> {
    const { tokensPerDay } = this.#limits;
    return andThen(tokensPerDay && this.#requireBudget(auth, tokensPerDay), () => this.#count(auth.tenant));
  }

  async #requireBudget(auth: Auth, budgets: NonNullable<Limits["tokensPerDay"]>): Promise<void> {
    const tenant = await limitOf(budgets.tenant, auth);
    const user = auth.user === undefined ? undefined : await limitOf(budgets.user, auth);
    if (tenant === undefined && user === undefined) return;
    const now = Date.now();
    const spent = await this.#store.spent(auth.tenant, auth.user, dayOf(now));
    for (const [scope, limit] of [
      ["user", user],
      ["tenant", tenant],
    ] as const) {
      if (limit === undefined || spent[scope] < limit) continue;
      const retryAfter = Math.ceil((DAY_MS - (now % DAY_MS)) / 1000);
      throw new Refusal("over_budget", `the ${scope}'s ${limit} tokens for this UTC day are spent`, {
        scope,
        retryAfter,
      });
    }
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

/** A function that gives a wrong value, such as NaN, must not mean that there is no limit. */
async function limitOf(budget: Budget | undefined, auth: Auth): Promise<number | undefined> {
  const limit = typeof budget === "function" ? await budget(auth) : budget;
  if (limit === undefined || limit === null || limit >= 0) return limit ?? undefined;
  throw new TypeError("limits.tokensPerDay gave something that is not a number of tokens");
}
