import { fork } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Defer } from "../../test/support/clean-ups.ts";
import { type CliOptions, startCli } from "../../test/support/cli.ts";
import type { TestPostgres } from "../../test/support/postgres.ts";
import { report } from "../report.ts";
import { BODIES, FILES, SCHEMAS } from "./inputs.ts";
import { HANGS, MASKS, REPLIES, RESULTS, THREADS } from "./outputs.ts";
import { calls, type Provider, startProvider } from "./provider.ts";
import { type Case, refused, startTrial } from "./trial.ts";
import type { Watched } from "./watcher.ts";

const KINDS = { BODIES, SCHEMAS, FILES, REPLIES, RESULTS, MASKS, THREADS, HANGS };
const CASES = Object.entries(KINDS).flatMap(([kind, cases]) =>
  Object.entries(cases).map(([name, play]) => ({ name: `${kind.toLowerCase()}: ${name}`, play })),
);

const MOST_WAIT_MS = 250;
/** For the whole process, which goes from case to case with the garbage of those before. */
const CAP_MB = 1024;

interface LargeOptions {
  short?: boolean;
  seed: number;
  deno?: boolean;
  /** A regular expression. Only the cases whose names match are run, and in every setup. */
  case?: string;
}

interface Setup {
  database: string;
  masks: boolean;
  provider: Provider;
  runtime: CliOptions["runtime"];
  defer: Defer;
}

type Outcome = Watched & { mistake: string | undefined };

async function startWatched({ database, masks, provider, runtime, defer }: Setup) {
  const server = await startCli({
    runtime,
    config: `export { default } from ${JSON.stringify(join(import.meta.dirname, "config.ts"))};`,
    env: {
      HOOKLINE_SECRET: "large ".repeat(8),
      // An engine lets garbage grow with the machine's memory, so it is told of the cap, as in a container.
      BUN_JSC_forceRAMSize: `${CAP_MB * 2 ** 20}`,
      DENO_V8_FLAGS: `--max-old-space-size=${CAP_MB / 2}`,
      STRESS_POSTGRES: database,
      STRESS_MASKS: masks ? "on" : "",
      STRESS_PROVIDER: provider.url,
    },
    onTestFinished: defer,
  });
  const watcher = fork(join(import.meta.dirname, "watcher.ts"), [server.url, `${server.pid}`, `${CAP_MB}`]);
  defer(() => watcher.kill());
  async function watched(capMb?: number): Promise<Watched> {
    watcher.send({ capMb });
    return (await once(watcher, "message"))[0];
  }
  await watched();

  let isUp = true;
  void server.exited.then(() => (isUp = false));
  return {
    isUp: () => isUp,
    async play(play: Case): Promise<Outcome> {
      const mistake = await play(startTrial(server, provider, masks)).then(() => undefined, String);
      const outcome = { ...(await watched()), mistake };
      if (outcome.peakMb > CAP_MB) await server.exited;
      return outcome;
    },
    /** Lowers the cap, so that the server is killed under the other tenant's streams. */
    async starve(): Promise<Watched> {
      await watched(1);
      await Promise.race([server.exited, sleep(10_000)]);
      await sleep(100);
      return watched();
    },
  };
}

async function playAll(title: string, cases: typeof CASES, setup: Setup): Promise<void> {
  console.log(`\n${title}\n  seconds  held ms  wall ms  peak MB`);
  const outcomes: (Outcome & { name: string })[] = [];
  let server = await startWatched(setup);
  for (const { name, play } of cases) {
    // What else slows a shared machine, such as its disk, seldom strikes twice, and a stall of the server's own does.
    // So a case whose only fault is a slow probe has a second try.
    for (const isLastTry of [false, true]) {
      const began = performance.now();
      const outcome = await server.play(play);
      const { heldMs, wallMs, peakMb, mistake, failures } = outcome;
      const figures = [((performance.now() - began) / 1000).toFixed(1), heldMs, wallMs, peakMb];
      console.log(`${figures.map((figure) => `${figure}`.padStart(9)).join("")}  ${name}`);
      if (!server.isUp()) server = await startWatched(setup);
      if (heldMs >= MOST_WAIT_MS && !mistake && failures.length === 0 && !isLastTry) continue;
      outcomes.push({ ...outcome, name });
      break;
    }
  }

  const planted = await server.play(async (t) => refused(await t.run({}, calls("stall", {})), 400, "a limit"));
  const starved = await server.starve();
  const check = (check: string, canFail: boolean, fault: (outcome: Outcome) => string | false | undefined) => ({
    check,
    canFail,
    findings: outcomes.filter(fault).map((outcome) => `${outcome.name}: ${fault(outcome)}`),
  });
  const streams = outcomes.reduce((sum, { streams }) => sum + streams, 0);
  report(title, `${cases.length} cases, beside ${streams} streams of another tenant`, [
    check("wrong answers", planted.mistake !== undefined, ({ mistake }) => mistake),
    check(
      `cases that held /healthz for ${MOST_WAIT_MS} ms`,
      planted.heldMs >= MOST_WAIT_MS,
      ({ heldMs }) => heldMs >= MOST_WAIT_MS && `${heldMs} ms`,
    ),
    check(`cases that took over ${CAP_MB} MB`, !server.isUp(), ({ peakMb }) => peakMb > CAP_MB && `${peakMb} MB`),
    check("cases in which another run failed", starved.failures.length > 0, ({ failures }) => failures[0]),
  ]);
}

/**
 * Sends large and awkward input to real servers in four setups: on each store, with and without masks. To save time,
 * a case meets only two of them, which differ in both, and the next seed gives it the other two. One that is marked
 * with "!" meets all four, and a short run has only those, in the one that the seed picks.
 */
export async function sendLargeInput(options: LargeOptions, postgres: TestPostgres | undefined, defer: Defer) {
  const { short, seed, case: match } = options;
  const runtime = options.deno ? "deno" : "bun";
  if (!existsSync("/proc/self/schedstat")) {
    console.log("\nLarge input (skipped: it needs Linux's /proc)");
    return;
  }
  const matching = match ? CASES.filter(({ name }) => new RegExp(match).test(name)) : undefined;
  if (matching?.length === 0) throw new Error(`no case's name matches ${match}`);
  const provider = startProvider();
  defer(provider.stop);
  const stores = postgres ? [undefined, postgres] : [undefined];
  for (const store of short && !match ? [stores[Math.floor(seed / 2) % stores.length]] : stores) {
    for (const masks of [false, true]) {
      const hasTurn = (i: number) => (seed + i + Number(masks) + Number(store !== undefined)) % 2 === 0;
      const cases =
        matching ??
        CASES.filter(({ name }, i) => (short ? name.endsWith("!") && hasTurn(0) : name.endsWith("!") || hasTurn(i)));
      if (cases.length === 0) continue;
      const title = `Large input on ${store ? "Postgres" : "SQLite"}${masks ? ", with mask and redact" : ""}`;
      const database = (await store?.migratedDatabase()) ?? "";
      await playAll(title, cases, { database, masks, provider, runtime, defer });
    }
  }
}
