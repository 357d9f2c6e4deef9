// npm run bench -- [job ... | all] [--servers a,b] [--rounds 3]
// Every sample gets a fresh server, the servers take turns, and each table shows medians.
import { spawnSync } from "node:child_process";
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import type { Sample } from "./jobs.ts";

// Bun reads this only from the real environment, and would queue the load generator's requests after 256.
if (!process.env.BUN_CONFIG_MAX_HTTP_REQUESTS) {
  const env = { ...process.env, BUN_CONFIG_MAX_HTTP_REQUESTS: "8192" };
  process.exit(spawnSync(process.execPath, process.argv.slice(1), { env, stdio: "inherit" }).status ?? 1);
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { servers: { type: "string" }, rounds: { type: "string" } },
});
const { JOBS } = await import("./jobs.ts");
const named = positionals.length > 0 ? positionals : ["burst", "short", "paced", "turn", "agent", "cold"];
const jobs = named.includes("all") ? Object.keys(JOBS) : named;
const unknown = jobs.find((name) => !JOBS[name]);
if (unknown) {
  console.error(`no job "${unknown}"; the jobs are ${Object.keys(JOBS).join(", ")} and all`);
  process.exit(1);
}

const show = (value: number) => (value >= 100 ? value.toFixed(0) : String(Number(value.toPrecision(3))));

console.log(`Bun ${Bun.version}, ${cpus().length} cores of ${cpus()[0]?.model}`);
for (const name of jobs) {
  const job = JOBS[name]!;
  const samples = new Map((values.servers?.split(",") ?? job.servers).map((server) => [server, [] as Sample[]]));
  for (let round = 0; round < Number(values.rounds ?? job.rounds ?? 3); round++) {
    // Every other round goes backwards, so that a machine that drifts favours no server.
    const order = round % 2 ? [...samples].reverse() : samples;
    for (const [server, taken] of order) taken.push(await job.sample(server));
  }

  const columns = Object.keys([...samples.values()][0]![0]!);
  console.log(`\n| ${name} | ${columns.join(" | ")} |\n|${"---|".repeat(columns.length + 1)}`);
  for (const [server, taken] of samples) {
    const cells = columns.map((column) => {
      const sorted = taken.map((sample) => sample[column]!).sort((a, b) => a - b);
      const range = sorted.length > 1 ? ` (${show(sorted[0]!)}–${show(sorted.at(-1)!)})` : "";
      return show(sorted[sorted.length >> 1]!) + range;
    });
    console.log(`| ${server} | ${cells.join(" | ")} |`);
  }
}
process.exit(0);
