// Drives real coding agents straight against a mock provider and through hookline, and compares the two runs.

import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { homedir, networkInterfaces, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { CLIENTS, type Client, PACKAGES } from "./clients.ts";
import { drive, type Run } from "./drive.ts";
import { judge } from "./verdict.ts";

const HELP = `Usage: npm run check:agents -- [options]

  --only NAMES    Some of ${Object.keys(CLIENTS).join(", ")}, with commas between them; pi is both
  --module FILE   Serve this in place of what \`hookline init --gateway\` writes. It may import only hookline
  --cache DIR     Where the clients are installed (1.5 GB; default ~/.cache/hookline/agents)
  --record DIR    Keep each request to the provider, and hookline's log
  --all           Print every fault, not only the first of each kind`;

/** Set for the copy of this script that runs inside the namespace. */
const ISOLATED = "HOOKLINE_AGENTS_ISOLATED";

function fail(message: string): never {
  console.error(message);
  process.exit(2);
}

function readOptions() {
  const [text, flag] = [{ type: "string" }, { type: "boolean" }] as const;
  try {
    return parseArgs({ options: { only: text, module: text, cache: text, record: text, all: flag, help: flag } })
      .values;
  } catch (error) {
    return fail(`${(error as Error).message}\n\n${HELP}`);
  }
}

function choose(only: string | undefined): [string, Client][] {
  const all = Object.entries(CLIENTS);
  const named = (word: string) => all.filter(([name]) => name === word || name.startsWith(`${word}-`));
  return (
    only?.split(",").flatMap((word) => (named(word).length ? named(word) : fail(`No client is named "${word}".`))) ??
    all
  );
}

function install(cache: string): void {
  const specs = Object.entries(PACKAGES).map(([name, version]) => `${name}@${version}`);
  // It is written last, so an install that was cut short is done again.
  const receipt = join(cache, "installed.txt");
  if (existsSync(receipt) && readFileSync(receipt, "utf8") === specs.join("\n")) return;
  console.log(`Installing the clients in ${cache}`);
  mkdirSync(cache, { recursive: true });
  const args = ["install", "--prefix", cache, "--save-exact", "--no-audit", "--no-fund", ...specs];
  if (spawnSync("npm", args, { cwd: cache, stdio: "inherit" }).status !== 0) fail("The clients were not installed.");
  writeFileSync(receipt, specs.join("\n"));
}

/** Runs this script again where there is no network but loopback, so that no client can call home. */
function isolate(): number {
  const unshare = [process.getuid?.() === 0 ? "-n" : "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"];
  const env = { ...process.env, [ISOLATED]: "1" };
  const { status, error } = spawnSync("unshare", [...unshare, ...process.argv], { env, stdio: "inherit" });
  return error ? fail(`This check needs Linux, with unshare and ip: ${error.message}`) : (status ?? 1);
}

function record(folder: string, { requests, log }: Run): void {
  mkdirSync(folder, { recursive: true });
  for (const [index, { text, ...request }] of requests.entries()) {
    writeFileSync(join(folder, `${String(index).padStart(2, "0")}.json`), JSON.stringify(request, null, 2));
  }
  if (log) writeFileSync(join(folder, "hookline.log"), log);
}

async function check(clients: [string, Client][], cache: string): Promise<number> {
  const addresses = Object.values(networkInterfaces()).flat();
  if (addresses.some((address) => !address?.internal)) fail("There is a network besides loopback here.");
  const folders = {
    bin: join(cache, "node_modules/.bin"),
    // Codex does not set itself up in a home under the temporary folder.
    home: mkdtempSync(join(cache, "home-")),
    // A client reads instructions from every folder above its project, so that is kept away from the user's own.
    scratch: mkdtempSync(join(tmpdir(), "hookline-agents-")),
  };
  const table: Record<string, Record<string, string>> = {};
  try {
    for (const [name, client] of clients) {
      const direct = await drive(client, folders);
      const through = await drive(client, folders, { module: options.module });
      if (options.record) record(join(options.record, name, "direct"), direct);
      if (options.record) record(join(options.record, name, "through"), through);

      const { faults, alsoMasked } = judge(direct, through);
      console.log(`${name}: ${direct.requests.length} requests direct, ${through.requests.length} through hookline`);
      if (alsoMasked.length) console.log(`  also masked: ${alsoMasked.join(", ")}`);
      const kinds = Object.entries(faults);
      for (const [kind, found] of kinds) {
        for (const fault of options.all ? found : found.slice(0, 1)) console.log(`  ${kind}: ${fault}`);
      }
      table[name] = Object.fromEntries(kinds.map(([kind, found]) => [kind, found.length ? "FAILED" : "ok"]));
    }
  } finally {
    for (const folder of [folders.home, folders.scratch]) rmSync(folder, { recursive: true, force: true });
  }
  console.table(table);
  return Object.values(table).flatMap(Object.values).includes("FAILED") ? 1 : 0;
}

const options = readOptions();
if (options.help) {
  console.log(HELP);
  process.exit(0);
}
if (options.module && !existsSync(options.module)) fail(`There is no file ${options.module}.`);
const clients = choose(options.only);
const cache = resolve(
  options.cache ?? join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "hookline/agents"),
);

if (process.env[ISOLATED]) process.exit(await check(clients, cache));
install(cache);
process.exit(isolate());
