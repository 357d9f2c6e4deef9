import { sleep } from "../../util/async.ts";
import { messageOf } from "../../util/thrown.ts";
import { cancelPaused, expirePaused } from "../pause/resume.ts";
import { Interrupted } from "../run/abort.ts";
import type { Services } from "../services.ts";
import { recover } from "./recovery.ts";

const SWEEP_MS = 500;
/** With work left over, the next sweep comes as soon as requests have had a turn. */
const BUSY_SWEEP_MS = 10;
const MAX_EXPIRED = 200;

/** The work that no request asks for: ending dead runs, expiring waits, and retention. Each sweep does a slice of it. */
export class Sweeper {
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

/** A run whose approvals expire goes on and calls its model, so it needs a slot like any other. */
async function expire(services: Services): Promise<boolean> {
  const { store, admission } = services;
  const due = await store.expired(Date.now(), Math.max(1, Math.min(admission.backgroundSlots, MAX_EXPIRED)));
  const admitted = admission.closing ? [] : due.slice(0, Math.max(0, admission.backgroundSlots));
  await Promise.all(admitted.map((record) => admission.admitBackground(() => expirePaused(services, record))));
  return due.length > 0;
}

/** A paused run is cancelled before its thread is deleted, so that `afterRun` hears of it. */
async function prune(services: Services): Promise<boolean> {
  const { store, limits } = services;
  if (limits.retentionMs === undefined) return false;
  const { more, paused } = await store.prune(Date.now() - limits.retentionMs);
  await Promise.all(
    paused.map(async (record) => {
      const active = await cancelPaused(services, record, "the thread was past retentionMs");
      // The cancel has made the thread look new. Hooks may take their time, and the sweep does not wait for them.
      void active?.stopped
        .then(() => store.deleteThread({ tenant: record.tenant }, record.run.threadId))
        .catch(() => {});
    }),
  );
  return more || paused.length > 0;
}

/** How long hooks get to record the end of the runs that the shutdown interrupts. */
const LAST_HOOKS_MS = 1500;
/** How long followers get to read the last frames of those runs. */
const LAST_READ_MS = 1000;
/** How long tools get to close. */
const TOOL_CLOSE_MS = 5000;

/** Refuses new runs, gives those that are running `drainMs` to finish, interrupts the rest, and lets go of everything. */
export async function shutDown(services: Services, sweeper: Sweeper, drainMs: number): Promise<void> {
  const { live, detached, watches, agents, store, admission } = services;
  const deadline = Date.now() + drainMs;
  admission.closing = true;
  sweeper.stop();

  const cause = new Interrupted("the server shut down");
  const isQuiet = () => live.size + detached.size === 0 && !sweeper.isSweeping;
  const idle = () => isQuiet() && admission.active === 0;
  await until(idle, deadline - Date.now());
  // This is repeated, because a request that was already let in may yet start its run, and one hook may follow another.
  const patience = Date.now() + LAST_HOOKS_MS;
  await until(() => {
    for (const { abort } of live.values()) abort.stop(cause);
    if (Date.now() < patience) return idle();
    for (const abort of [...detached, ...Array.from(live.values(), (active) => active.abort)]) abort.abandon(cause);
    // A request that still has no run is not waited for, since its budget function or another instance may never answer.
    return isQuiet();
  }, Number.POSITIVE_INFINITY);
  if (services.pendingRecovery.size > 0) await recover(services).catch(() => {});
  for (const watch of watches) watch.stop();
  await until(() => watches.size === 0, LAST_READ_MS);

  const open = new Set([...agents.values()].flatMap((agent) => [...agent.tools.values()]));
  const closing = Promise.allSettled(Array.from(open, async (tool) => tool.close?.()));
  const patient = new AbortController();
  await Promise.race([closing, sleep(TOOL_CLOSE_MS, patient.signal).catch(() => {})]);
  patient.abort();
  await store.close();
}

async function until(done: () => boolean, ms: number): Promise<void> {
  const deadline = Date.now() + ms;
  while (!done() && Date.now() < deadline) await sleep(10);
}
