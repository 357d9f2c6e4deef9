import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { bytesIn } from "../test/support/app.ts";
import type { Defer } from "../test/support/clean-ups.ts";
import { project, spawnCli, startCli } from "../test/support/cli.ts";
import { startNginx } from "../test/support/nginx.ts";
import { freePort } from "../test/support/ports.ts";
import type { Random } from "../test/support/random.ts";
import { dumpPostgres } from "../test/support/stores.ts";
import type { LedgerEntry } from "./plan.ts";

export const AUTH = { authorization: "Bearer stress" };

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

export interface Settings {
  /** The database's URL. */
  postgres?: string;
  leaseMs?: number;
  resume?: boolean;
  /** How long the model takes over each piece of a reply. */
  batchMs?: number;
  /** A provider's base URL, for two more agents that queue for it: `jobs`, which has `resume`, and `plain`. */
  provider?: string;
  /** Every request goes through nginx. */
  proxied?: boolean;
}

/** A run that has not ended this long after the servers were last disturbed is stuck. */
export const PATIENCE_MS = 60_000;
const DRAIN_SECONDS = "0.5";

/** The real CLI: one instance on a SQLite file, or two on a Postgres database. */
export async function startCluster(defer: Defer, settings: Settings = {}) {
  const { postgres, proxied, resume = false } = settings;
  const cwd = project(defer);
  const config = JSON.stringify(join(import.meta.dirname, "config.ts"));
  writeFileSync(join(cwd, "hookline.config.ts"), `export { default } from ${config};`);
  writeFileSync(join(cwd, "ledger"), "");
  const options = {
    cwd,
    onTestFinished: defer,
    env: { STRESS: JSON.stringify(settings), HOOKLINE_SECRET: crypto.randomUUID() + crypto.randomUUID() },
  };
  /** Only those that are up. A dead instance's port is never asked again, since it may be anyone's by then. */
  const instances: (Awaited<ReturnType<typeof startCli>> | undefined)[] = [];
  /** The last output of each instance that ended without being told to. */
  const crashes: string[] = [];

  const slots = postgres ? [0, 1] : [0];
  const ports = proxied ? await Promise.all(slots.map(freePort)) : [];

  /** The clients' deadlines. How long a server takes to start is not held against their runs. */
  const deadlines = new Set<NodeJS.Timeout>();

  async function start(slot: number) {
    for (const deadline of deadlines) deadline.refresh();
    const instance = await startCli({ ...options, port: ports[slot], args: ["--drain", DRAIN_SECONDS] });
    instances[slot] = instance;
    for (const deadline of deadlines) deadline.refresh();
    void instance.exited.then((how) => {
      if (instances[slot] !== instance) return;
      instances[slot] = undefined;
      crashes.push(`exit ${how}: ${instance.output().slice(-1000)}`);
    });
  }

  await Promise.all(slots.map(start));
  const proxy = proxied && (await startNginx(ports, defer));
  const up = () => instances.filter((instance) => instance !== undefined);

  return {
    slots,
    crashes,
    resume,
    proxied,
    ledger: (): LedgerEntry[] =>
      readFileSync(join(cwd, "ledger"), "utf8")
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line)),
    /** All that is at rest, as text. */
    dump: async () => (postgres ? dumpPostgres(postgres) : bytesIn(join(cwd, ".hookline"))),

    /** A signal that aborts after `PATIENCE_MS`, unless `end` is called first. */
    patience() {
      const controller = new AbortController();
      const deadline = setTimeout(() => controller.abort(), PATIENCE_MS);
      deadlines.add(deadline);
      const end = () => deadlines.delete(deadline) && clearTimeout(deadline);
      return { signal: controller.signal, end };
    },

    /** Asks any instance that is up. Rejects if there is none. */
    async fetch(path: string, init?: RequestInit) {
      const instance = up()[Math.floor(Math.random() * up().length)];
      if (!instance) throw new Error("no instance is up");
      return fetch((proxy || instance.url) + path, { ...init, headers: { ...AUTH, ...init?.headers } });
    },

    /** `kill -9`, and a new process. With `again`, one is killed on the way too, while it starts and recovers. */
    async replace(slot: number, again?: Random) {
      const instance = instances[slot];
      instances[slot] = undefined;
      await instance?.kill();
      if (again) {
        const starting = spawnCli(["serve", "--port", "0"], options);
        await sleep(again.below(400));
        await starting.kill();
      }
      await start(slot);
    },

    /** SIGTERM, and a new process once the old one has left. */
    async restart(slot: number) {
      const instance = instances[slot];
      instances[slot] = undefined;
      const how = await instance?.kill("SIGTERM");
      if (how !== 0) crashes.push(`exit ${how} at SIGTERM: ${instance?.output().slice(-1000)}`);
      await start(slot);
    },

    /** Waits until none of the runs that are running now still is. */
    async outlastRuns() {
      const running = async (): Promise<string[]> => {
        const { data } = await (await this.fetch("/v1/runs?status=running&limit=1000")).json();
        return data.map(({ id }: { id: string }) => id);
      };
      const deadline = Date.now() + PATIENCE_MS;
      for (let left = await running(); left.length > 0; await sleep(100)) {
        if (Date.now() > deadline) throw new Error(`these runs never ended: ${left.join(", ")}`);
        left = (await running()).filter((id) => left.includes(id));
      }
    },

    /** Ends an instance behind the cluster's back, as a crash would. */
    crash: () => up()[0]?.kill(),
  };
}
