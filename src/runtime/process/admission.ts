import { Refusal } from "../../schema/errors.ts";
import type { Services } from "../services.ts";

const MINUTE_MS = 60_000;

/** Holds `activeRuns` and `runsPerMinute`. Both are counted for this process alone. */
export class Admission {
  readonly #services: Services;
  /** When each tenant's runs of the last minute began, oldest first. The tenant that was seen last comes last. */
  readonly #recent = new Map<string, number[]>();
  #starting = 0;

  constructor(services: Services) {
    this.#services = services;
  }

  /** Requests that have been let in, and whose runs are not live yet. */
  get starting(): number {
    return this.#starting;
  }

  /** Keeps a place among the active runs while `start` gets one going. */
  async admit<T>(start: () => Promise<T>): Promise<T> {
    const { live, limits, closing } = this.#services;
    if (closing) throw new Refusal("overloaded", "the server is shutting down", { retryAfter: 1 });
    if (live.size + this.#starting >= limits.activeRuns) {
      throw new Refusal("overloaded", `the server is at its limit of ${limits.activeRuns} active runs`, {
        retryAfter: 1,
      });
    }
    this.#starting++;
    try {
      return await start();
    } finally {
      this.#starting--;
    }
  }

  /** Counts a new run against its tenant's rate. */
  count(tenant: string): void {
    const { runsPerMinute } = this.#services.limits;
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
