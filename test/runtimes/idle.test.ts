import { request } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { RUNTIMES, startCli } from "../support/cli.ts";
import { startUpstream } from "../support/upstream.ts";

const config = `
import { openaiCompatible } from "hookline";
export default {
  agents: { main: { model: openaiCompatible({ baseUrl: process.env.UPSTREAM, model: "mock" }) } },
  limits: { readerIdleMs: 300 },
};`;

test.each(RUNTIMES)("%s: a client that takes nothing has left", { timeout: 60_000 }, async (runtime) => {
  const upstream = await startUpstream([[{ endless: "x".repeat(10_000) }]]);
  onTestFinished(upstream.close);
  const server = await startCli({ runtime, config, db: ":memory:", env: { UPSTREAM: upstream.baseUrl } });
  const client = request(`${server.url}/v1/runs/stream`, { method: "POST" }, (response) =>
    response.on("error", () => {}),
  );
  onTestFinished(() => void client.destroy());
  client.on("error", () => {}).end('{"input":"hi"}');
  const statuses = async () => (await server.get("/v1/runs")).data.map(({ status }) => status);
  await vi.waitFor(async () => expect(await statuses()).toEqual(["cancelled"]), { timeout: 12_000 });
  await vi.waitFor(() => expect(upstream.stats.aborted).toBe(1), { timeout: 30_000 });
  expect(server.stderr()).toBe("");
});
