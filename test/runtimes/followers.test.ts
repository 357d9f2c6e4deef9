// Each engine has its own idea of what a suspended function still refers to, so memory is weighed on both.

import { expect, test } from "vitest";
import { scratch } from "../support/app.ts";
import { COMMANDS, ROOT, RUNTIMES, runCli } from "../support/cli.ts";

const FOLLOWERS = 48;

/** Every follower begins at an answer of 2 MiB of its own, takes three parts of it, and stalls. */
const SCRIPT = `
import { createApp } from "./src/index.ts";
import { sqliteStore } from "./src/sqlite.ts";
import { scriptedModel } from "./src/testing.ts";

const MiB = 2 ** 20;
async function heldMiB() {
  if (globalThis.Bun) return Bun.gc(true), (await import("bun:" + "jsc")).heapStats().heapSize / MiB;
  return gc(), (process.memoryUsage().heapUsed + process.memoryUsage().external) / MiB;
}

const store = sqliteStore(process.env.DB);
const hooks = [{ name: "short", events: ["output.ready", "run.complete"], onEvent: () => null }];
const model = scriptedModel(() => "x".repeat(2 * MiB));
const app = await createApp({ store, hooks, agents: { main: { model } }, log: { write() {} } });
const request = (path, init) => app.fetch(new Request("http://localhost" + path, init));
async function storeAnswer() {
  const response = await request("/v1/runs/stream", { method: "POST", body: '{"input":"hi"}' });
  const id = /id: (\\d+)\\nevent: text.delta/.exec(await response.text())[1];
  return "/v1/runs/" + response.headers.get("x-run-id") + "/events?after=" + (id - 1);
}
const paths = [];
while (paths.length < ${FOLLOWERS}) paths.push(await storeAnswer());

const before = await heldMiB();
const { frames } = store;
let reads = 0;
let queued;
store.frames = (runId, after) => {
  if (++reads === paths.length) setImmediate(() => (queued = heldMiB()));
  return frames.call(store, runId, after);
};
async function stall(path) {
  const reader = (await request(path)).body.getReader();
  for (let size = 0; size < 0.75 * MiB; ) size += (await reader.read()).value.length;
  return reader;
}
const readers = await Promise.all(paths.map(stall));
console.log(JSON.stringify({ queued: (await queued) - before, stalled: (await heldMiB()) - before, reads }));
await Promise.all(readers.map((reader) => reader.cancel()));
await app.close();
`;

test.each(RUNTIMES)("on %s, followers hold no long frame while they queue or stall", async (runtime) => {
  const env = { DB: `${scratch()}/db`, HOOKLINE_SECRET: crypto.randomUUID(), DENO_V8_FLAGS: "--expose-gc" };
  const command = [COMMANDS[runtime][0], runtime === "bun" ? "--eval" : "eval"];
  const { stdout, stderr } = await runCli([SCRIPT], { command, cwd: ROOT, env });
  expect(stderr).toBe("");
  const { queued, stalled, reads } = JSON.parse(stdout);
  // The server keeps 32 MiB of frames, which is 64 once they are parsed. All of them would be 96, and then 192.
  expect(queued).toBeLessThan(64);
  expect(stalled).toBeLessThan(128);
  // A frame is read before its follower's turn and in it, and not again for the parts that are taken at once.
  expect(reads).toBeLessThanOrEqual(2 * FOLLOWERS);
});
