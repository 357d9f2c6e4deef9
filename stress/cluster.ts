import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { project, spawnCli, startCli } from "../test/support/cli.ts";
import type { Random } from "../test/support/random.ts";

export const AUTH = { authorization: "Bearer stress" };

export type Defer = (cleanUp: () => unknown) => void;
export type Cluster = Awaited<ReturnType<typeof startCluster>>;

/** The real CLI: one instance on a SQLite file, or two on a Postgres database. */
export async function startCluster(defer: Defer, postgres?: string) {
  const cwd = project(defer);
  const config = JSON.stringify(join(import.meta.dirname, "config.ts"));
  writeFileSync(join(cwd, "hookline.config.ts"), `export { default } from ${config};`);
  writeFileSync(join(cwd, "ledger"), "");
  const options = {
    cwd,
    onTestFinished: defer,
    env: { STRESS_POSTGRES: postgres ?? "", HOOKLINE_SECRET: crypto.randomUUID() + crypto.randomUUID() },
  };
  /** Only those that are up. A dead instance's port is never asked again, since it may be anyone's by then. */
  const instances: (Awaited<ReturnType<typeof startCli>> | undefined)[] = [];
  /** The last output of each instance that ended without being told to. */
  const crashes: string[] = [];

  async function start(slot: number) {
    const instance = await startCli(options);
    instances[slot] = instance;
    void instance.exited.then((how) => {
      if (instances[slot] !== instance) return;
      instances[slot] = undefined;
      crashes.push(`exit ${how}: ${instance.output().slice(-1000)}`);
    });
  }

  const slots = postgres ? [0, 1] : [0];
  await Promise.all(slots.map(start));
  const up = () => instances.filter((instance) => instance !== undefined);

  return {
    slots,
    crashes,
    /** A key for each time that a tool began. */
    ledger: () => readFileSync(join(cwd, "ledger"), "utf8").split("\n").slice(0, -1),

    /** Asks any instance that is up. Rejects if there is none. */
    async fetch(path: string, init?: RequestInit) {
      const instance = up()[Math.floor(Math.random() * up().length)];
      if (!instance) throw new Error("no instance is up");
      return fetch(instance.url + path, { ...init, headers: { ...AUTH, ...init?.headers } });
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

    /** Ends an instance behind the cluster's back, as a crash would. */
    crash: () => up()[0]?.kill(),
  };
}
