// Makes what all test files share, in vitest's own process. They ask for it over loopback, through shared.ts.
// Nothing is made until a test asks, so a file that needs none of it does not wait for it.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { TestProject } from "vitest/node";
import type { TestPostgres } from "./postgres.ts";

export default function setup(project: TestProject) {
  let postgres: Promise<TestPostgres> | undefined;
  let built: Promise<unknown> | undefined;

  function started() {
    postgres ??= import("./postgres.ts").then(({ startPostgres }) => startPostgres());
    return postgres;
  }
  const jobs = {
    freshDatabase: async () => (await started()).freshDatabase(),
    migratedDatabase: async () => (await started()).migratedDatabase(),
    async buildConsole() {
      built ??= promisify(execFile)(process.execPath, ["scripts/build-console.ts"], { cwd: project.config.root });
      await built;
      return "";
    },
  };

  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    idleTimeout: 0,
    async fetch({ url }) {
      try {
        return new Response(await jobs[new URL(url).pathname.slice(1)]());
      } catch (error) {
        return new Response(String(error), { status: 500 });
      }
    },
  });
  project.provide("sharedUrl", server.url.href);

  return async () => {
    await server.stop(true);
    // A Postgres that did not start has already failed the tests that asked for it.
    await (await postgres?.catch(() => undefined))?.close();
  };
}
