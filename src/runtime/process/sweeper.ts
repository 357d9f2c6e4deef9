import type { RunRecord } from "../../store/store.ts";
import { lazy, sleep } from "../../util/async.ts";
import { createPacer } from "../../util/pace.ts";
import { messageOf } from "../../util/thrown.ts";
import { keepAlive } from "../../util/workerd.ts";
import { Interrupted } from "../run/abort.ts";
import type { Services } from "../services.ts";
import { adoption } from "./acquire.ts";

const pausedRuns = lazy(() => import("../pause/paused.ts"));
const recovery = lazy(() => import("./recovery.ts"));

const SWEEP_MS = 500;
/** With work left over, the next sweep comes as soon as requests have had a turn. */
const BUSY_SWEEP_MS = 10;
/** The most paused runs that the sweeps are resuming or cancelling at once. */
const MAX_CLAIMING = 200;

/** The work that no request asks for: resuming or ending dead runs, expiring waits, and retention. Each sweep does a slice of it. */
export class Sweeper {
  readonly #services: Services;
  readonly #hasTimer: boolean;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #failing = false;
  #isSweeping = false;
  /** The paused runs whose claims are under way. A hook can delay a claim, so no sweep waits for one. */
  readonly #claiming = new Set<string>();
  /** The first failure since the last sweep ended. */
  #failure: string | undefined;

  constructor(services: Services, hasTimer: boolean) {
    this.#hasTimer = hasTimer;
    this.#services = services;
  }

  get isBusy(): boolean {
    return this.#isSweeping || this.#claiming.size > 0;
  }

  /** Starts the sweeps, if they have not started. They never keep the process alive. */
  start(afterMs = SWEEP_MS): void {
    if (!this.#hasTimer || this.#services.worker?.isPlain) return;
    if (this.#timer !== undefined || this.#services.admission.closing) return;
    this.#timer = setTimeout(() => {
      void this.sweep().then((more) => {
        this.#timer = undefined;
        this.start(more ? BUSY_SWEEP_MS : SWEEP_MS);
      });
    }, afterMs);
    (this.#timer as { unref?(): void }).unref?.();
  }

  /** Sweeps now, unless a sweep is under way or the server is closing. Says whether work is left. Never rejects. */
  async sweep(): Promise<boolean> {
    if (this.#isSweeping || this.#services.admission.closing) return false;
    this.#isSweeping = true;
    const sweeping = this.#sweepOnce();
    keepAlive?.(sweeping);
    const more = await sweeping;
    this.#isSweeping = false;
    return more;
  }

  /** A sweep that is under way goes on. No other starts once the server is closing. */
  stop(): void {
    clearTimeout(this.#timer);
  }

  /** Says whether work is left. Each job is tried whatever became of the others: on a full disk, retention makes room. */
  async #sweepOnce(): Promise<boolean> {
    const services = this.#services;
    let more = false;
    for (const job of [() => recover(services), () => this.#expire(), () => this.#prune(), () => this.#pruneAudit()]) {
      more = (await job().catch(this.#fail)) === true || more;
    }
    const failure = this.#failure;
    this.#failure = undefined;
    if (failure !== undefined && !this.#failing) services.log("error", "the store is failing", { reason: failure });
    if (failure === undefined && this.#failing) services.log("info", "the store is back");
    this.#failing = failure !== undefined;
    return more;
  }

  readonly #fail = (error: unknown): void => {
    this.#failure ??= messageOf(error);
  };

  async #expire(): Promise<boolean> {
    const services = this.#services;
    const due = await services.store.expired(Date.now(), this.#claiming.size + Math.max(1, this.#room));
    return this.#take(due, async (record) => (await pausedRuns()).expirePaused(services, record));
  }

  /** A paused run is cancelled before its thread is deleted, so that `afterRun` hears of it. */
  async #prune(): Promise<boolean> {
    const services = this.#services;
    const { store, limits } = services;
    if (limits.retentionMs === undefined) return false;
    const { more, paused } = await store.prune(Date.now() - limits.retentionMs);
    const hasPaused = await this.#take(paused, async (record) => {
      const active = await (await pausedRuns()).cancelPaused(services, record, "the thread was past retentionMs");
      // The cancel has made the thread look new.
      void active?.stopped
        .then(() => store.deleteThread({ tenant: record.tenant }, record.run.threadId))
        .catch(() => {});
      return active;
    });
    return more || hasPaused;
  }

  async #pruneAudit(): Promise<boolean> {
    const { store, limits } = this.#services;
    return limits.auditMs !== undefined && store.pruneAudit(Date.now() - limits.auditMs);
  }

  get #room(): number {
    const { closing, backgroundSlots } = this.#services.admission;
    return closing ? 0 : Math.min(backgroundSlots, MAX_CLAIMING - this.#claiming.size);
  }

  /** Each of these runs goes on to its hooks, and perhaps its model, so it needs a slot. Says whether any was new. */
  async #take(paused: readonly RunRecord[], resume: (record: RunRecord) => Promise<object | null>): Promise<boolean> {
    const fresh = paused.filter(({ run }) => !this.#claiming.has(run.id));
    const pace = createPacer();
    for (const record of fresh) {
      if (this.#room <= 0) break;
      const { id } = record.run;
      this.#claiming.add(id);
      const taking = this.#services.admission
        .admitBackground(() => resume(record))
        .catch(this.#fail)
        .finally(() => this.#claiming.delete(id));
      keepAlive?.(taking);
      await pace();
    }
    // A claim that keeps failing is tried again at the usual pace.
    return fresh.length > 0 && !this.#failing && this.#failure === undefined;
  }
}

/** Adopts the runs that have lost their process, and resumes or ends them and those that have lost their store. */
export async function recover(services: Services): Promise<void> {
  const { store, pendingRecovery } = services;
  for (let adopted = await store.adopt(); adopted.length > 0; adopted = await store.adopt()) {
    for (const record of adopted) pendingRecovery.set(record.run.id, adoption(record));
  }
  if (pendingRecovery.size > 0) await (await recovery()).settlePending(services);
}

/** How long hooks get to record the end of the runs that the shutdown interrupts. */
const LAST_HOOKS_MS = 1500;
/** How long followers get to read the last frames of those runs. */
const LAST_READ_MS = 1000;
/** How long tools get to close. */
const TOOL_CLOSE_MS = 5000;

/** Refuses new runs, gives those that are running `drainMs` to finish, interrupts or hands over the rest, and lets go of everything. */
export async function shutDown(services: Services, sweeper: Sweeper, drainMs: number): Promise<void> {
  const { live, detached, watches, agents, store, admission } = services;
  const deadline = Date.now() + drainMs;
  admission.closing = true;
  sweeper.stop();

  const cause = new Interrupted("the server shut down");
  const isQuiet = () => live.size + detached.size === 0 && !sweeper.isBusy;
  const idle = () => isQuiet() && admission.active === 0;
  await until(idle, deadline - Date.now());
  admission.dismissWaiting();
  // This is repeated, because a request that was already let in may yet start its run, and one hook may follow another.
  const hooksDeadline = Date.now() + LAST_HOOKS_MS;
  await until(() => {
    for (const { abort } of live.values()) abort.stop(cause);
    if (Date.now() < hooksDeadline) return idle();
    for (const abort of [...detached, ...Array.from(live.values(), (active) => active.abort)]) abort.abandon(cause);
    // A request that still has no run is not waited for, since another instance may never answer.
    return isQuiet();
  }, Number.POSITIVE_INFINITY);
  admission.drained = true;
  if (services.pendingRecovery.size > 0) await recover(services).catch(() => {});
  for (const watch of watches) watch.stop();
  await until(() => watches.size === 0, LAST_READ_MS);

  const open = new Set([...agents.values()].flatMap((agent) => [...agent.tools.values()]));
  const closing = Promise.allSettled(Array.from(open, async (tool) => tool.close?.()));
  const timeout = new AbortController();
  await Promise.race([closing, sleep(TOOL_CLOSE_MS, timeout.signal).catch(() => {})]);
  timeout.abort();
  await store.close();
}

async function until(done: () => boolean, ms: number): Promise<void> {
  const deadline = Date.now() + ms;
  while (!done() && Date.now() < deadline) await sleep(10);
}
