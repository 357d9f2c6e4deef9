import { sleep } from "../../util/async.ts";
import { Interrupted } from "../run/failures.ts";
import type { Services } from "../services.ts";
import { recover } from "./recovery.ts";
import type { Upkeep } from "./upkeep.ts";

/** How long hooks get to record the end of the runs that the shutdown interrupts. */
const LAST_HOOKS_MS = 1500;
/** How long followers get to read the last frames of those runs. */
const LAST_READ_MS = 1000;
/** How long tools get to close. */
const TOOL_CLOSE_MS = 5000;

/** Refuses new runs, gives those that are running `drainMs` to finish, interrupts the rest, and lets go of everything. */
export async function shutDown(services: Services, upkeep: Upkeep, drainMs: number): Promise<void> {
  const { live, observed, watches, agents, store, admission } = services;
  const deadline = Date.now() + drainMs;
  admission.closing = true;
  upkeep.stop();

  const cause = new Interrupted("the server shut down");
  const isQuiet = () => live.size + observed.size === 0 && !upkeep.isSweeping;
  const idle = () => isQuiet() && admission.active === 0;
  await until(idle, deadline - Date.now());
  // Again and again, because a request that was already let in may yet start its run, and one hook may follow another.
  const patience = Date.now() + LAST_HOOKS_MS;
  await until(() => {
    for (const { halt } of live.values()) halt.stop(cause);
    if (Date.now() < patience) return idle();
    for (const halt of [...observed, ...Array.from(live.values(), (driven) => driven.halt)]) halt.abandon(cause);
    // A request that still has no run may be waiting for a budget function, or for another instance, and for ever.
    return isQuiet();
  }, Number.POSITIVE_INFINITY);
  if (services.unsettled.size > 0) await recover(services).catch(() => {});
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
