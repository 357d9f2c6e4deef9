import { cleanUps, type Defer } from "../../test/support/clean-ups.ts";
import { inParallel } from "../../test/support/parallel.ts";
import type { TestPostgres } from "../../test/support/postgres.ts";
import { printCheck } from "../report.ts";
import { largeThread, pausedList, stalledFollowers } from "./reads.ts";
import type { Scenario } from "./rig.ts";
import { expiredApprovals, hungAfterRun, idleReaders, manySubAgents } from "./runs.ts";
import { fullDisk, pgBouncer, retention } from "./stores.ts";

const SCENARIOS: Record<string, Scenario> = {
  "Followers who do not read": stalledFollowers,
  "A large thread": largeThread,
  "Paused runs with large contexts": pausedList,
  "Approvals that expired while the server was down": expiredApprovals,
  "Many sub-agents": manySubAgents,
  "Clients who never read": idleReaders,
  "A hung afterRun": hungAfterRun,
  "Retention on Postgres": retention,
  PgBouncer: pgBouncer,
  "A full SQLite disk": fullDisk,
};

/** Overloads real servers in each of these ways, and prints each figure beside its bound. */
export async function applyLoad(short: boolean, postgres: TestPostgres | undefined, atEnd: Defer) {
  // Each has its own servers. At the small size most of its time goes on one thread, or on waiting for a timer.
  await inParallel(short ? 3 : 1, Object.entries(SCENARIOS), async ([name, scenario]) => {
    const began = performance.now();
    const { defer, cleanUp } = cleanUps();
    atEnd(cleanUp);
    const bounds = await scenario({ short, postgres, defer });
    await cleanUp();

    const seconds = Math.round((performance.now() - began) / 1000);
    console.log(`\n${name} (${bounds ? `${seconds} s` : "skipped"})`);
    for (const [what, measured, most] of bounds ?? []) {
      const holds = measured <= most;
      printCheck(name, holds, measured, `${what.padEnd(52)} ${holds ? "at most" : "IS MORE THAN"} ${most}`);
    }
  });
}
