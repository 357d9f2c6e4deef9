import { expect, onTestFinished, test } from "vitest";
import { startUpstream } from "./upstream.ts";
import { startWorker } from "./workerd.ts";

const source = `
import { DurableObject } from "cloudflare:workers";
import { redact } from "hookline";

export class Counter extends DurableObject {
  add() {
    this.ctx.storage.sql.exec("CREATE TABLE IF NOT EXISTS hits (n INTEGER PRIMARY KEY)");
    return this.ctx.storage.sql.exec("INSERT INTO hits VALUES (NULL) RETURNING n").one().n;
  }
}

export default {
  async fetch(request, env) {
    const { status } = await fetch(env.UPSTREAM);
    return Response.json({ hits: await env.COUNTER.getByName("a").add(), word: env.WORD, hook: redact().name, status });
  },
};`;

test("a Worker has hookline, its bindings and loopback, and its Durable Objects outlast a kill", async () => {
  const upstream = await startUpstream([{ status: 418 }]);
  onTestFinished(upstream.close);
  const env = { UPSTREAM: upstream.baseUrl, WORD: 'a "é"\n' };
  const first = await startWorker({ source, env, objects: { COUNTER: "Counter" } });
  expect(await first.get("/")).toEqual({ hits: 1, word: env.WORD, hook: "redact", status: 418 });

  const second = await first.restart({ env: { ...env, WORD: "b" } });
  expect(second.url).toBe(first.url);
  expect(await second.get("/")).toMatchObject({ hits: 2, word: "b" });
});
