import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Limits } from "hookline";
import type { Defer } from "../../test/support/clean-ups.ts";
import { project, startCli } from "../../test/support/cli.ts";
import { peakRssMb } from "../../test/support/memory.ts";
import type { TestPostgres } from "../../test/support/postgres.ts";

/** What a scenario is given. All that it defers is done when it ends. */
export interface Rig {
  short: boolean;
  defer: Defer;
  postgres: TestPostgres | undefined;
}

/** A figure, and the most that it may be. */
export type Bound = [what: string, measured: number, most: number];

/** Gives nothing if it is skipped, as when this machine lacks what it needs. */
export type Scenario = (rig: Rig) => Promise<Bound[] | undefined>;

export type Server = Awaited<ReturnType<ReturnType<typeof site>>>;

/** A folder with the startup module, and so with one SQLite file. Gives the means to start a server there. */
export function site({ defer }: Rig, database = "") {
  const cwd = project(defer);
  const config = JSON.stringify(join(import.meta.dirname, "config.ts"));
  writeFileSync(join(cwd, "hookline.config.ts"), `export { default } from ${config};`);
  const HOOKLINE_SECRET = crypto.randomUUID() + crypto.randomUUID();

  return async (limits: Partial<Limits> = {}, args: string[] = []) => {
    const env = {
      HOOKLINE_SECRET,
      // Bun lets garbage grow with the machine's memory, so it is told of 1 GiB, as in a container.
      BUN_JSC_forceRAMSize: `${2 ** 30}`,
      STRESS_POSTGRES: database,
      STRESS_LIMITS: JSON.stringify(limits),
    };
    const server = await startCli({ cwd, env, args, onTestFinished: defer });
    return {
      ...server,
      /** The process's heap without garbage, and the most model calls that it has had at once. */
      gauge: async (): Promise<{ heldMb: number; mostCalls: number }> =>
        JSON.parse((await server.run({ agent: "gauge" })).body.output),
      /** Sends a request, and reads no more than the start of its answer. */
      async stall(method: string, path: string, body = ""): Promise<void> {
        const { hostname, port, host } = new URL(server.url);
        const socket = connect(Number(port), hostname).on("error", () => {});
        defer(() => socket.destroy());
        socket.write(`${method} ${path} HTTP/1.1\r\nhost: ${host}\r\ncontent-length: ${body.length}\r\n\r\n${body}`);
        await once(socket, "data");
        socket.pause();
      },
      count: async (query: string): Promise<number> => (await server.get(`/v1/runs?limit=1000&${query}`)).data.length,
    };
  };
}

/** How far the work raises the peak memory of a server that has made one run, in MB. */
export async function growth(server: Server, work: () => Promise<unknown>): Promise<number> {
  await server.gauge();
  const before = peakRssMb(server.pid);
  await work();
  return Math.round(peakRssMb(server.pid) - before);
}

/** Waits for a count to fall to 0, for as long as it keeps falling. Gives what is left. */
export async function leftOf(count: () => Promise<number>): Promise<number> {
  let left = await count();
  for (let deadline = Date.now() + 60_000; left > 0 && Date.now() < deadline; ) {
    await sleep(200);
    const before = left;
    left = await count();
    if (left < before) deadline = Date.now() + 60_000;
  }
  return left;
}

export const times = <T>(count: number, work: (i: number) => Promise<T>): Promise<T[]> =>
  Promise.all(Array.from({ length: count }, (_, i) => work(i)));
