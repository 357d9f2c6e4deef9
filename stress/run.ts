// npm run stress [-- --short] [--seed N] [--only sqlite|postgres|load|large|properties]
// npm run stress -- --only large [--case REGEXP] [--deno]
//
// The seed fixes what each client and the killer choose. Where a kill lands also depends on the machine's timing.

import { parseArgs } from "node:util";
import { skipPostgres, startPostgres, type TestPostgres } from "../test/support/postgres.ts";
import { sendBadRequests } from "./bad-requests.ts";
import { type Defer, startCluster } from "./cluster.ts";
import { killUnderLoad } from "./kills.ts";
import { sendLargeInput } from "./large/large.ts";
import { applyLoad } from "./load/load.ts";
import { checkProperties } from "./properties.ts";
import { report } from "./report.ts";

const PARTS = ["sqlite", "postgres", "load", "large", "properties"] as const;
const FULL = { kills: 100, clients: 50, requests: 10_000, cases: 600, minutes: 30 };
const SHORT = { kills: 5, clients: 20, requests: 1000, cases: 8, minutes: 6 };

const { values: flags } = parseArgs({
  options: {
    short: { type: "boolean" },
    seed: { type: "string", default: "1" },
    only: { type: "string" },
    case: { type: "string" },
    deno: { type: "boolean" },
  },
});
const parts = PARTS.filter((part) => part === (flags.only ?? part));
if (!/^\d+$/.test(flags.seed) || parts.length === 0) {
  console.error("Usage: npm run stress -- [--short] [--seed INTEGER] [--only sqlite|postgres|load|large|properties]");
  process.exit(2);
}
const seed = Number(flags.seed);
const { kills, clients, requests, cases, minutes } = flags.short ? SHORT : FULL;

const cleanUps: (() => unknown)[] = [];
const defer: Defer = (cleanUp) => void cleanUps.push(cleanUp);

async function stress(postgres?: TestPostgres): Promise<boolean> {
  const cluster = await startCluster(defer, await postgres?.freshDatabase());
  const name = postgres ? "Postgres, two instances" : "SQLite";
  const killed = await killUnderLoad(cluster, seed, kills, clients);
  const survived = report(`${name}: ${kills} kills under ${clients} clients`, killed.summary, killed.results);
  const spoilt = await sendBadRequests(cluster, seed, requests);
  return report(`${name}: ${requests} bad requests`, spoilt.summary, spoilt.results) && survived;
}

async function stressAll(): Promise<boolean> {
  const postgres = skipPostgres || flags.only === "sqlite" ? undefined : await startPostgres();
  if (postgres) defer(postgres.close);
  const run = {
    sqlite: () => stress(),
    postgres: () => !postgres || stress(postgres),
    load: () => applyLoad(flags.short === true, postgres, cleanUps),
    large: () => sendLargeInput({ ...flags, seed }, postgres, defer),
    properties: () => checkProperties(seed, cases, postgres),
  };
  let passed = true;
  for (const part of parts) passed = (await run[part]()) && passed;
  return passed;
}

const stopped = new Promise<never>((_, reject) => {
  setTimeout(() => reject(new Error(`still running after ${minutes} minutes`)), minutes * 60_000);
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => reject(new Error(`stopped by ${signal}`)));
});
const passed = await Promise.race([stressAll(), stopped]).catch((error) => void console.error(error));
for (let cleanUp = cleanUps.pop(); cleanUp; cleanUp = cleanUps.pop()) await cleanUp();
console.log(`\n${passed ? "Passed" : "FAILED"} with seed ${seed}, in ${Math.round(performance.now() / 1000)} s.`);
process.exit(passed ? 0 : 1);
