import { sleep } from "../../util/sleep.ts";
import { Interrupted } from "../run/failures.ts";
import type { Services } from "../services.ts";
import type { Admission } from "./admission.ts";
import { recover } from "./recovery.ts";
import type { Upkeep } from "./upkeep.ts";

/** How long followers get to read the last frames of the runs that the shutdown ended. */
const LAST_READ_MS = 1000;

/** Refuses new runs, gives those that are running `drainMs` to finish, interrupts the rest, and lets go of everything. */
export async function shutDown(
  services: Services,
  admission: Admission,
  upkeep: Upkeep,
  drainMs: number,
): Promise<void> {
  const { live, watches, agents, store } = services;
  services.closing = true;
  await upkeep.stop();

  const idle = () => live.size + admission.starting === 0;
  await until(idle, drainMs);
  // Again and again, because a request that was already let in may yet start its run.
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

async function until(done: () => boolean, ms: number): Promise<void> {
  const deadline = Date.now() + ms;
  while (!done() && Date.now() < deadline) await sleep(10);
}
