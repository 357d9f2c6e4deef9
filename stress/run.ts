// npm run stress [-- --short] [--seed N] [--only PART]
// npm run stress -- --only large [--case REGEXP] [--deno]
//
// The seed fixes what each client and the killer choose. Where a kill lands also depends on the machine's timing.

import { inspect, parseArgs } from "node:util";
import { cleanUps } from "../test/support/clean-ups.ts";
import { skipNginx } from "../test/support/nginx.ts";
import { skipPostgres, startPostgres, type TestPostgres } from "../test/support/postgres.ts";
import { sendBadRequests } from "./bad-requests.ts";
import { startCluster } from "./cluster.ts";
import { kills, rollingRestarts, underLoad } from "./kills.ts";
import { sendLargeInput } from "./large/large.ts";
import { applyLoad } from "./load/load.ts";
import { checkProperties } from "./properties.ts";
import { killWithQueue } from "./queue.ts";
import { failures, report } from "./report.ts";

const KILLING = ["sqlite", "postgres"] as const;
const RESUMING = ["sqlite-resume", "postgres-resume", "rolling", "queue"] as const;
const PARTS = [...KILLING, ...RESUMING, "load", "large", "properties"] as const;
const FULL = {
  kills: 100,
  resumedKills: 100,
  clients: 50,
  rounds: 5,
  streams: 200,
  jobs: 200,
  requests: 10_000,
  cases: 600,
  minutes: 45,
};
const SHORT = {
  kills: 4,
  resumedKills: 2,
  clients: 20,
  rounds: 1,
  streams: 20,
  jobs: 40,
  requests: 1000,
  cases: 1,
  minutes: 6,
};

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
  console.error(`Usage: npm run stress -- [--short] [--seed INTEGER] [--only ${PARTS.join("|")}]`);
  process.exit(2);
}
const seed = Number(flags.seed);
const size = flags.short ? SHORT : FULL;
const { clients, requests, cases, minutes } = size;

/** What a part starts is stopped before the next group of parts begins, but they all share one Postgres. */
const { defer, cleanUp } = cleanUps();
const atExit = cleanUps();

const nameOf = (postgres?: TestPostgres) => (postgres ? "Postgres, two instances" : "SQLite");

async function stress(postgres?: TestPostgres): Promise<void> {
  const cluster = await startCluster(defer, { postgres: await postgres?.freshDatabase() });
  const name = nameOf(postgres);
  const killed = await underLoad(cluster, seed, clients, kills(cluster, seed, size.kills));
  report(`${name}: ${size.kills} kills under ${clients} clients`, killed.summary, killed.results);
  const spoilt = await sendBadRequests(cluster, seed, requests);
  report(`${name}: ${requests} bad requests`, spoilt.summary, spoilt.results);
}

async function stressResuming(postgres?: TestPostgres): Promise<void> {
  const cluster = await startCluster(defer, { postgres: await postgres?.freshDatabase(), resume: true });
  const { summary, results } = await underLoad(cluster, seed, clients, kills(cluster, seed, size.resumedKills));
  report(`${nameOf(postgres)}, with resume: ${size.resumedKills} kills under ${clients} clients`, summary, results);
}

async function deploy(postgres: TestPostgres): Promise<void> {
  // Runs outlast the drain, and one that waited for the lease would count as stuck.
  const settings = {
    postgres: await postgres.freshDatabase(),
    resume: true,
    proxied: true,
    batchMs: 60,
    leaseMs: 600_000,
  };
  const cluster = await startCluster(defer, settings);
  const { summary, results } = await underLoad(cluster, seed, size.streams, rollingRestarts(cluster, size.rounds));
  report(`Behind nginx: ${size.rounds} × a rolling restart, under ${size.streams} streams`, summary, results);
}

async function queue(): Promise<void> {
  const { summary, results } = await killWithQueue(defer, size.jobs);
  report(`SQLite: one kill with ${size.jobs} jobs under maxConcurrent`, summary, results);
}

async function stressAll(): Promise<void> {
  const postgres =
    skipPostgres || ["sqlite", "sqlite-resume", "queue"].includes(flags.only ?? "") ? undefined : await startPostgres();
  if (postgres) atExit.defer(postgres.close);
  const run = {
    sqlite: () => stress(),
    postgres: () => postgres && stress(postgres),
    "sqlite-resume": () => stressResuming(),
    "postgres-resume": () => postgres && stressResuming(postgres),
    rolling: () => postgres && !skipNginx && deploy(postgres),
    queue,
    load: () => applyLoad(flags.short === true, postgres, defer),
    large: () => sendLargeInput({ ...flags, seed }, postgres, defer),
    properties: () => checkProperties(seed, cases, postgres),
  };
  // At the small size one of these parts cannot keep two cores busy, so they go side by side.
  const groupOf = (part: string) => [KILLING, RESUMING].find((group) => group.some((one) => one === part)) ?? part;
  const groups = Map.groupBy(parts, (part) => (flags.short ? groupOf(part) : part));
  for (const group of groups.values()) {
    await Promise.all(group.map((part) => run[part]()));
    await cleanUp();
  }
}

// The properties run their servers in this process. An unhandled rejection would end a program that embeds one.
process.on("unhandledRejection", (error) => failures.push(`Unhandled rejection: ${inspect(error)}`));
const stopped = new Promise<never>((_, reject) => {
  setTimeout(() => reject(new Error(`still running after ${minutes} minutes`)), minutes * 60_000);
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => reject(new Error(`stopped by ${signal}`)));
});
await Promise.race([stressAll(), stopped]).catch((error) => failures.push(inspect(error)));
for (const failure of failures) console.log(`\n${failure}`);
const passed = failures.length === 0;
await cleanUp();
await atExit.cleanUp();
// After a failure or a signal, the parts that were still running may have started more meanwhile.
await cleanUp();
console.log(`\n${passed ? "Passed" : "FAILED"} with seed ${seed}, in ${Math.round(performance.now() / 1000)} s.`);
process.exit(passed ? 0 : 1);
