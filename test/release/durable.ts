import { join } from "node:path";
import { startWorker, type WorkerOptions } from "../support/workerd.ts";
import { SECRET } from "./module.ts";

const source = `import { durableApp } from "hookline/cloudflare";
import { releaseModule } from ${JSON.stringify(join(import.meta.dirname, "module.ts"))};

const app = durableApp(() => {
  const { agents, ...config } = releaseModule(undefined);
  return { ...config, agents: { main: { ...agents.main, accepts: ["files"] } } };
});
export const Hookline = app.object;
export default { fetch: app.fetch };`;

/** Serves `releaseModule` from Durable Objects. `folder` has their databases, each under a name that its tenant decides. */
export async function startDurable(onTestFinished?: WorkerOptions["onTestFinished"]) {
  const env = { HOOKLINE_SECRET: SECRET };
  const worker = await startWorker({ source, env, objects: { HOOKLINE: "Hookline" }, onTestFinished });
  return { ...worker, folder: join(worker.disk, "Hookline") };
}

/** Over a mebibyte, so that a Durable Object keeps it in pieces. It repeats, so that the fixture compresses well. */
export const LARGE = "語 😀 ".repeat(120_000);

export async function fillDurable(server) {
  const files = [{ mediaType: "text/plain", name: "a.txt", data: Buffer.from(LARGE).toString("base64") }];
  await server.run({ threadId: "large", input: [{ role: "user", content: LARGE, files }] });
  return { paused: (await server.run({ input: "pay", metadata: { who: "ops" } })).body };
}
