import { expirePaused } from "../pause/resuming.ts";
import type { Services } from "../services.ts";
import { messageOf } from "./log.ts";
import { recover } from "./recovery.ts";

const SWEEP_MS = 500;

/** The work that no request asks for: ending dead runs, expiring approvals, and retention. */
export class Upkeep {
  readonly #services: Services;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #sweep: Promise<void> | undefined;
  #failing = false;

  constructor(services: Services) {
    this.#services = services;
  }

  /** Starts the sweeps, if they have not started. They never keep the process alive. */
  start(): void {
    if (this.#timer !== undefined || this.#services.closing) return;
    this.#timer = setTimeout(() => {
      this.#sweep = this.#sweepOnce().then(() => {
        this.#timer = undefined;
        this.start();
      });
    }, SWEEP_MS);
    (this.#timer as { unref?(): void }).unref?.();
  }

  /** Waits for a sweep that is under way. No other starts once the server is closing. */
  async stop(): Promise<void> {
    clearTimeout(this.#timer);
    await this.#sweep;
  }

  async #sweepOnce(): Promise<void> {
    const services = this.#services;
    const { store, limits, log } = services;
    try {
      await recover(services);
      await Promise.all((await store.expired(Date.now())).map((record) => expirePaused(services, record)));
      if (limits.retentionMs !== undefined) await store.prune(Date.now() - limits.retentionMs);
      if (this.#failing) log("info", "the store is back");
      this.#failing = false;
    } catch (error) {
      if (!this.#failing) log("error", "the store is failing", { reason: messageOf(error) });
      this.#failing = true;
    }
  }
}
