// `createApp` in a plain Worker, where timers, I/O and promises belong to the request that made them.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, type TestContext, test } from "vitest";
import { openStream } from "../support/frames.ts";
import { PATIENT } from "../support/tools.ts";
import { chunk, type Step, startUpstream } from "../support/upstream.ts";
import { startWorker, type WorkerOptions } from "../support/workerd.ts";

const source = `
import { DurableObject, env } from "cloudflare:workers";
import { Hono } from "hono";
import { agentTool, createApp, mask, openaiCompatible, tool } from "hookline";
import * as z from "zod";

const now = Date.now;
let frozenAt;
let skipped = 0;
Date.now = () => (frozenAt ?? now()) + skipped;

const HELD = { method: "POST", body: JSON.stringify({ messages: [{ content: "held" }] }) };
const heard = [];
const hear = (point) => async (_, ctx) => {
  await scheduler.wait(20);
  heard.push(point + " " + ctx.runId);
};
const model = (more) => openaiCompatible({ baseUrl: env.UPSTREAM, model: "mock", ...more });
const create = () =>
  createApp({
    agents: {
      main: {
        model: model({ maxConcurrent: 1 }),
        resume: true,
        tools: {
          pay: tool({ description: "Pays", input: z.object({}), run: () => scheduler.wait(20).then(() => "paid") }),
          later: tool({ description: "Waits", input: z.object({}), run: () => fetch(env.UPSTREAM, HELD).then((r) => r.text()).then(() => "drip") }),
          delegate: agentTool({ agent: "helper", description: "Helps" }),
        },
      },
      helper: { model: model(), internal: true },
    },
    hooks: [
      mask(),
      { name: "slow", beforeInbound: ({ metadata }) => (metadata?.slow ? fetch(env.UPSTREAM, HELD).then((r) => r.text()).then(() => {}) : undefined) },
      { name: "ask", beforeTool: ({ name }) => (name === "delegate" ? undefined : { ask: "Sure?", wait: name === "pay" }) },
      { name: "hear", onPause: hear("onPause"), afterRun: hear("afterRun") },
    ],
    limits: { approvalMs: 600_000, retentionMs: 3_600_000 },
  });

let app = env.SHAPE === "wrapped" || env.SHAPE === "object" ? undefined : await create();
const outer = env.SHAPE === "mounted" && new Hono().route("/", app.app);

export class Host extends DurableObject {
  app = create();
  async fetch(request) {
    return (await this.app).fetch(request, env, this.ctx);
  }
}

export default {
  async fetch(request, env, ctx) {
    const { pathname, searchParams } = new URL(request.url);
    request.signal.addEventListener("abort", () => heard.push("left"));
    if (pathname === "/heard") return Response.json(heard);
    if (pathname === "/freeze") return Response.json((frozenAt = now()));
    if (pathname === "/skip") return Response.json((skipped += Number(searchParams.get("ms"))));
    if (pathname === "/close") return Response.json(await app.close().then(() => "closed"));
    if (env.SHAPE === "object") return env.HOST.getByName("one").fetch(request);
    if (env.SHAPE === "wrapped") return (app ??= await create()).fetch(request, env);
    return (outer || app).fetch(request, env, ctx);
  },
};`;

/** The last message picks the model's reply. That to "held" ends only after `release`. */
async function setUp({ expect, onTestFinished }: TestContext, shape: string, options?: Partial<WorkerOptions>) {
  const gate = Promise.withResolvers<void>();
  const replies: Record<string, Step[]> = {
    held: ["Hel", { stall: gate.promise }, "lo"],
    drip: Array.from({ length: 2000 }, () => ["drip. ", { stall: 10 }]).flat(),
    long: ["word ".repeat(300_000)],
    lingering: ["Hello", { frames: [chunk({}, "stop"), "[DONE]"] }, { stall: 200 }, { end: true }],
    pay: [{ call: "pay" }],
    later: [{ call: "later" }],
    delegate: [{ call: "delegate", input: { input: "held" } }],
  };
  const upstream = await startUpstream(({ body }) => replies[body.messages.at(-1).content] ?? ["Hello"]);
  onTestFinished(upstream.close);
  const env = { UPSTREAM: upstream.baseUrl, SHAPE: shape };
  const worker = await startWorker({ source, env, objects: { HOST: "Host" }, onTestFinished, ...options });
  const statusOf = async (id: string) => (await worker.get(`/v1/runs/${id}`)).status;
  return {
    ...worker,
    upstream,
    release: gate.resolve,
    statusOf,
    reaches: (id: string, status: string) => expect.poll(() => statusOf(id), PATIENT).toBe(status),
    called: (times: number) => expect.poll(() => upstream.requests.length, PATIENT).toBe(times),
    hears: (entry: string) => expect.poll(() => worker.get("/heard"), PATIENT).toContain(entry),
    follow: async (id: string, after = 0) =>
      openStream(await worker.request("GET", `/v1/runs/${id}/events?after=${after}`)),
    /** Nothing was left waiting, and workerd saw nothing cross between requests. */
    async isClean() {
      const metrics = async () => (await worker.request("GET", "/metrics")).text();
      await expect.poll(metrics, PATIENT).toMatch(/^hookline_active_runs 0$[\s\S]*^hookline_open_streams 0$/m);
      expect(worker.output()).not.toMatch(/different request|had hung/);
    },
  };
}

test("its bundle imports no computed name, which Miniflare would refuse", async (context) => {
  const bundle = readFileSync(join((await setUp(context, "given")).disk, "../worker.js"), "utf8");
  const imported = Array.from(bundle.matchAll(/\bimport\((?:\s|\/\*.*?\*\/)*([^)]*)\)/g), ([, name]) => name.trim());
  context.expect(imported).toEqual(['"cloudflare:workers"']);
});

test("keys that are bound, and cannot be read, leave no server open", async ({ expect, onTestFinished }) => {
  const plain = `
    import { createApp, demoModel } from "hookline";
    export default { fetch: (await createApp({ agents: { main: { model: demoModel() } } })).fetch };`;
  const env = { HOOKLINE_API_KEYS: "k:acme" };
  const worker = await startWorker({ source: plain, env, compatibilityDate: "2026-04-01", onTestFinished });
  expect((await worker.get("/v1/me")).error.message).toContain("HOOKLINE_API_KEYS is bound");
});

test("a read of frames that two followers share goes on when the one who began it leaves", async (context) => {
  // A read outlasts the first ping, by which time workerd has noticed that a client has left.
  const slow = `
    import { createApp, memoryStore } from "hookline";
    import { scriptedModel } from "hookline/testing";
    const store = memoryStore();
    const { frames } = store;
    store.frames = (...args) => scheduler.wait(6000).then(() => frames(...args));
    const app = await createApp({ store, agents: { main: { model: scriptedModel(["Hello"]) } } });
    export default { fetch: (request, env, ctx) => app.fetch(request, env, ctx) };`;
  const worker = await startWorker({ source: slow, onTestFinished: context.onTestFinished });
  const { runId } = await worker.stream();
  const leaving = new AbortController();
  await worker.request("GET", `/v1/runs/${runId}/events`, undefined, {}, leaving.signal);
  const staying = openStream(await worker.request("GET", `/v1/runs/${runId}/events`));
  leaving.abort();
  context.expect((await staying.rest()).text).toBe("Hello");
});

describe.concurrent.for(["given", "wrapped", "mounted", "object"])("an app that is %s", (shape) => {
  test("cancels a run whose client leaves, and frees its thread and its model", async (context) => {
    const worker = await setUp(context, shape);
    const stream = await worker.open({ input: "drip", threadId: "t" });
    await stream.until("text.delta");
    stream.leave();
    await worker.reaches(stream.runId, "cancelled");
    await worker.hears(`afterRun ${stream.runId}`);
    // A model's turn lasts until its body ends, which here is after the run's response.
    for (const input of ["lingering", "hi"])
      context.expect((await worker.run({ input, threadId: "t" })).body.output).toBe("Hello");
    await worker.isClean();
  });

  test("queues background runs, and lets other requests follow, repeat and cancel them", async (context) => {
    const { expect } = context;
    const worker = await setUp(context, shape);
    const first = await worker.run({ input: "held", background: true });
    await worker.called(1);
    const second = await worker.run({ input: "held", background: true });
    const key = { "idempotency-key": "k" };
    const twins = Promise.all([worker.run({}, key), worker.run({}, key)]);
    const follower = await worker.follow(second.body.id);
    await expect.poll(async () => (await worker.get("/v1/runs")).data.length, PATIENT).toBe(3);

    expect(await worker.post(`/v1/runs/${first.body.id}/cancel`)).toMatchObject({ body: { status: "cancelled" } });
    await expect.poll(() => worker.upstream.stats.aborted, PATIENT).toBe(1);
    worker.release();
    expect((await follower.rest()).text).toBe("Hello");
    expect((await twins).map(({ body }) => body.output)).toEqual(["Hello", "Hello"]);
    await worker.isClean();
  });
});

describe.concurrent("a plain Worker", () => {
  test("cancels a stream whose client left unseen before it began", async (context) => {
    const worker = await setUp(context, "given", { compatibilityDate: "2025-09-01" });
    const leaving = new AbortController();
    const body = { input: "drip", metadata: { slow: true } };
    const left = worker.request("POST", "/v1/runs/stream", body, {}, leaving.signal).catch(() => {});
    await worker.called(1);
    leaving.abort();
    await left;
    await worker.get("/healthz");
    worker.release();
    await context.expect.poll(() => worker.get("/v1/runs"), PATIENT).toMatchObject({ data: [{ status: "cancelled" }] });
    await worker.isClean();
  });

  test("keeps a run going that should outlive its client, with its sub-agent", async (context) => {
    const worker = await setUp(context, "given");
    const stream = await worker.open({ input: "delegate", onDisconnect: "continue" });
    await worker.called(2);
    stream.leave();
    await worker.get("/healthz");
    worker.release();
    await worker.reaches(stream.runId, "completed");
    await worker.isClean();
  });

  test("lets one request's input join another's run", async (context) => {
    const worker = await setUp(context, "given");
    const stream = await worker.open({ input: "held", threadId: "t" });
    await worker.called(1);
    const joined = await worker.run({ input: "more", threadId: "t", ifBusy: "join", background: true });
    context.expect(joined.body.id).toBe(stream.runId);
    worker.release();
    context.expect((await stream.rest()).types).toContain("input.joined");
    context.expect(worker.upstream.requests[1].body.messages.at(-1).content).toBe("more");
    await worker.isClean();
  });

  test("cancels a stream and its sub-agent from another request, and closes from one", async (context) => {
    const { expect } = context;
    const worker = await setUp(context, "given");
    const stream = await worker.open({ input: "delegate" });
    await worker.called(2);
    expect((await worker.post(`/v1/runs/${stream.runId}/cancel`)).status).toBe(200);
    expect((await stream.rest()).terminal.status).toBe("cancelled");
    await expect.poll(() => worker.upstream.stats.aborted, PATIENT).toBe(1);
    await worker.isClean();

    const last = await worker.open({ input: "held" });
    await worker.called(3);
    expect(await worker.get("/close")).toBe("closed");
    expect((await last.rest()).terminal.code).toBe("interrupted");
  });

  test("pauses, tells onPause, goes on at a decision or an expiry, and forgets old threads", async (context) => {
    const { expect } = context;
    const worker = await setUp(context, "given");
    const [decided, expired] = [(await worker.run({ input: "pay" })).body, await worker.stream({ input: "pay" })];
    await worker.hears(`onPause ${expired.runId}`);
    expect((await worker.decide(decided.id, decided.approvals[0].approvalId)).body.output).toBe("Hello");

    const follower = await worker.follow(expired.runId, expired.ids.at(-1));
    await worker.get("/skip?ms=600000");
    expect((await follower.rest()).of("tool.result")).toMatchObject([{ status: "denied" }]);
    await worker.isClean();

    await worker.get("/skip?ms=3700000");
    await expect.poll(async () => (await worker.get("/v1/threads")).data, PATIENT).toEqual([]);
  });

  test("replays a long answer to many followers, though some leave", async (context) => {
    const worker = await setUp(context, "given");
    const { runId, text } = await worker.stream({ input: "long" });
    const leaveAtOnce = async () => (await worker.request("GET", `/v1/runs/${runId}/events`)).body?.cancel();
    await Promise.all([leaveAtOnce(), leaveAtOnce()]);
    for (const replay of await Promise.all([worker.events(runId), worker.events(runId)]))
      context.expect(replay.text === text).toBe(true);
    await worker.isClean();
  });

  test("ends a run that nobody waits for before the platform would, and says why", async (context) => {
    const { expect } = context;
    const worker = await setUp(context, "given");
    const attended = await worker.open({ input: "held" });
    await worker.called(1);
    const { body } = await worker.run({ background: true });
    await worker.get("/skip?ms=21000");
    await worker.reaches(body.id, "failed");
    const { error } = await worker.get(`/v1/runs/${body.id}`);
    expect(error).toMatchObject({ code: "interrupted", message: expect.stringContaining("hookline/cloudflare") });
    worker.release();
    expect((await attended.rest()).text).toBe("Hello");
    expect((await worker.run()).body.output).toBe("Hello");
  });

  test("gives the run that reads a late outcome only the time that its decision has left", async (context) => {
    const options = { compatibilityDate: "2026-04-01", compatibilityFlags: ["enable_request_signal"] };
    const worker = await setUp(context, "given", options);
    // Only the skips count towards the limit, and the new run sees just one of them.
    await worker.get("/freeze");
    await worker.run({ input: "later", threadId: "t" });
    const [{ id, approvals }] = (await worker.get("/v1/runs?status=paused")).data;
    const leaving = new AbortController();
    const path = `/v1/runs/${id}/approvals/${approvals[0].approvalId}`;
    worker.request("POST", path, { decision: "approve" }, {}, leaving.signal).catch(() => {});
    await worker.called(3);
    leaving.abort();
    await worker.hears("left");
    await worker.get("/skip?ms=10000");
    worker.release();
    await worker.called(4);
    await worker.get("/skip?ms=10000");
    await context.expect
      .poll(async () => (await worker.get("/v1/runs?threadId=t")).data[0].error?.code, PATIENT)
      .toBe("interrupted");
  });

  test("names the flag without which it cannot see a client leave, and still finishes that run", async (context) => {
    const { expect } = context;
    const worker = await setUp(context, "given", { compatibilityDate: "2025-09-01" });
    const leaving = new AbortController();
    const left = worker.request("POST", "/v1/runs", { input: "held" }, {}, leaving.signal).catch(() => {});
    await worker.called(1);
    leaving.abort();
    await left;
    const [{ id }] = (await worker.get("/v1/runs")).data;
    worker.release();
    await worker.reaches(id, "completed");
    expect(worker.output().match(/enable_request_signal/g)).toHaveLength(1);
  });
});

test.concurrent("a Durable Object does not end a run that nobody waits for", async (context) => {
  const worker = await setUp(context, "object");
  const old = await worker.run();
  const { body } = await worker.run({ input: "held", background: true });
  await worker.get("/skip?ms=3700000");
  await context.expect
    .poll(async () => (await worker.request("GET", `/v1/runs/${old.body.id}`)).status, PATIENT)
    .toBe(404);
  // The limit would be enforced at the run's next tick.
  await Bun.sleep(600);
  const follower = await worker.follow(body.id);
  worker.release();
  context.expect((await follower.rest()).terminal.status).toBe("completed");
});
