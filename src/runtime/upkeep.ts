import { Interrupted } from "./halts.ts";
import { messageOf } from "./log.ts";
import { expirePaused } from "./paused.ts";
import { recover } from "./recovery.ts";
import type { Services } from "./services.ts";

const SWEEP_MS = 500;

/** How long followers get to read the last frames of the runs that a shutdown ended. */
const LAST_READ_MS = 1000;

/** The work that no request asks for: ending dead runs, expiring approvals, retention, and the shutdown. */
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

  /** Refuses new runs, gives those that are running `drainMs` to finish, and interrupts the rest. */
  async shutDown(drainMs: number, starting: () => number): Promise<void> {
    const services = this.#services;
    const { live, watches, agents, store } = services;
    services.closing = true;
    clearTimeout(this.#timer);
    await this.#sweep;

    const idle = () => live.size + starting() === 0;
    await until(idle, drainMs);
    await until(() => {
      for (const { run } of live.values()) run.stop(new Interrupted("the server shut down"));
      return idle();
    }, Number.POSITIVE_INFINITY);
    if (services.unsettled.size > 0) await recover(services).catch(() => {});
    for (const watch of watches) watch.stop();
    await until(() => watches.size === 0, LAST_READ_MS);

    const tools = new Set([...agents.values()].flatMap((agent) => [...agent.tools.values()]));
    await Promise.allSettled([...tools].map(async (tool) => tool.close?.()));
    await store.close();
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

async function until(done: () => boolean, ms: number): Promise<void> {
  const deadline = Date.now() + ms;
  while (!done() && Date.now() < deadline) await new Promise((resolve) => setTimeout(resolve, 10));
}
