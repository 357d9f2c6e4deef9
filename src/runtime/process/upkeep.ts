import { messageOf } from "../../util/thrown.ts";
import { cancelPaused, expirePaused } from "../pause/resuming.ts";
import type { Services } from "../services.ts";
import { recover } from "./recovery.ts";

const SWEEP_MS = 500;
/** With work left over, the next sweep comes as soon as requests have had a turn. */
const BUSY_SWEEP_MS = 10;
const MOST_EXPIRED = 200;

/** The work that no request asks for: ending dead runs, expiring waits, and retention. Each sweep does a slice of it. */
export class Upkeep {
  readonly #services: Services;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #failing = false;
  isSweeping = false;

  constructor(services: Services) {
    this.#services = services;
  }

  /** Starts the sweeps, if they have not started. They never keep the process alive. */
  start(afterMs = SWEEP_MS): void {
    if (this.#timer !== undefined || this.#services.admission.closing) return;
    this.#timer = setTimeout(() => {
      this.isSweeping = true;
      void this.#sweepOnce().then((more) => {
        this.isSweeping = false;
        this.#timer = undefined;
        this.start(more ? BUSY_SWEEP_MS : SWEEP_MS);
      });
    }, afterMs);
    (this.#timer as { unref?(): void }).unref?.();
  }

  /** A sweep that is under way goes on. No other starts once the server is closing. */
  stop(): void {
    clearTimeout(this.#timer);
  }

  /** Says whether work is left. Each job is tried whatever became of the others: on a full disk, retention makes room. */
  async #sweepOnce(): Promise<boolean> {
    const services = this.#services;
    let more = false;
    let failure: string | undefined;
    for (const job of [recover, expire, prune]) {
      try {
        more = (await job(services)) === true || more;
      } catch (error) {
        failure ??= messageOf(error);
      }
    }
    if (failure !== undefined && !this.#failing) services.log("error", "the store is failing", { reason: failure });
    if (failure === undefined && this.#failing) services.log("info", "the store is back");
    this.#failing = failure !== undefined;
    return more;
  }
}

/** A run whose approvals expire goes on and calls its model, so it needs a place like any other. */
async function expire(services: Services): Promise<boolean> {
  const { store, admission } = services;
  const due = await store.expired(Date.now(), Math.max(1, Math.min(admission.spare, MOST_EXPIRED)));
  const admitted = admission.closing ? [] : due.slice(0, Math.max(0, admission.spare));
  await Promise.all(admitted.map((record) => admission.admitSpare(() => expirePaused(services, record))));
  return due.length > 0;
}

/** A paused run is cancelled before its thread is deleted, so that `afterRun` hears of it. */
async function prune(services: Services): Promise<boolean> {
  const { store, limits } = services;
  if (limits.retentionMs === undefined) return false;
  const { more, paused } = await store.prune(Date.now() - limits.retentionMs);
  await Promise.all(
    paused.map(async (record) => {
      const driven = await cancelPaused(services, record, "the thread was past retentionMs");
      // The cancel has made the thread look new. Hooks may take their time, and the sweep does not wait for them.
      void driven?.stopped
        .then(() => store.deleteThread({ tenant: record.tenant }, record.run.threadId))
        .catch(() => {});
    }),
  );
  return more || paused.length > 0;
}
