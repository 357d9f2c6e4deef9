import { StoreError } from "../../store/store.ts";
import { sleep } from "../../util/async.ts";
import type { Services } from "../services.ts";

const RETRY_MS = 250;

/** Long enough for a database to restart or fail over. */
const PATIENCE_MS = 60_000;

/** Waits for changes to a run. One that comes while nobody is waiting is remembered, so none is missed. */
export class Watch {
  readonly runId: string;
  readonly #services: Services;
  readonly #unwatch: () => void;
  #changed = false;
  #wake: (() => void) | undefined;
  /** Set when the reader has left, or the server is closing. */
  stopped = false;

  constructor(services: Services, runId: string) {
    this.runId = runId;
    this.#services = services;
    this.#unwatch = services.store.watch(runId, () => this.notify());
    services.watches.add(this);
  }

  /** The store failed under this very run, in this process, so its end is known here before it can be read. */
  get lost(): boolean {
    return this.#services.unsettled.get(this.runId)?.origin === "lost";
  }

  async changed(): Promise<void> {
    if (!this.#changed && !this.stopped) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    this.#changed = false;
  }

  /** Reads from the store, waiting out a short outage. */
  async read<T>(attempt: () => Promise<T>): Promise<T> {
    const deadline = Date.now() + PATIENCE_MS;
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        if (!(error instanceof StoreError) || this.stopped || this.lost || Date.now() > deadline) throw error;
        await sleep(RETRY_MS);
      }
    }
  }

  notify(): void {
    this.#changed = true;
    this.#wake?.();
  }

  stop(): void {
    this.stopped = true;
    this.notify();
  }

  close(): void {
    this.stop();
    if (this.#services.watches.delete(this)) this.#unwatch();
  }
}
