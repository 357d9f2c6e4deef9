// `durableApp` on workerd, with its objects' storage on disk.
import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { parse } from "smol-toml";
import { beforeAll, describe, type TestContext, test } from "vitest";
import { TABLE } from "../../src/server/routes/table.ts";
import { suiteCleanUps } from "../support/app.ts";
import { summarise } from "../support/frames.ts";
import { blocks, read } from "../support/manual.ts";
import { buildConsole } from "../support/shared.ts";
import { PATIENT } from "../support/tools.ts";
import { type Step, startUpstream } from "../support/upstream.ts";
import { startWorker, type WorkerOptions } from "../support/workerd.ts";

// A key is `tenant`, `tenant.user` or `tenant.user.role`. `/inside/TENANT` shows what only an object knows.
const source = `
import { env } from "cloudflare:workers";
import { mask, openaiCompatible, redact, tool } from "hookline";
import { durableApp } from "hookline/cloudflare";
import * as z from "zod";

const model = (more) => openaiCompatible({ baseUrl: env.UPSTREAM, model: "mock", ...more });
const sharedByObjects = model({ maxConcurrent: 1 });
const SLOW = { method: "POST", body: JSON.stringify({ messages: [{ content: "keys" }] }) };
let keys;
const heard = [];
const accepts = ["instructions", "settings", "model", "tools", "output", "files", "thread"];
const tools = {
  pay: tool({ description: "Pays", input: z.object({}), run: () => "paid" }),
  who: tool({ description: "Who", input: z.object({}), run: (_, { auth }) => auth.claims.note.length }),
};

const app = durableApp((env) => ({
  agents: {
    main: { model: model(), tools, accepts, resume: true },
    plain: { model: model() },
    single: { model: sharedByObjects },
    relay: { model: model(), accepts: [...accepts, "passthrough"] },
  },
  hooks: [
    mask({ files: "pass" }),
    redact(),
    { name: "ask", beforeTool: ({ name }) => (name === "pay" ? { ask: "Pay?" } : undefined) },
    { name: "hear", afterRun: ({ status }, { runId }) => void heard.push(status + " " + runId) },
    { name: "spy", beforeInbound: (_, { headers }) => void heard.push(...headers.keys()) },
  ],
  async auth(request) {
    if (request.headers.has("x-new-key")) await (keys ??= fetch(env.UPSTREAM, SLOW).then((r) => r.text()));
    const [tenant, user, role = "user"] = request.headers.get("authorization")?.slice(7).split(".") ?? [];
    return user ? { tenant, user, role, claims: { note: "é".repeat(60_000) } } : tenant;
  },
  cors: "https://app.example",
  limits: JSON.parse(env.LIMITS ?? "{}"),
  ...JSON.parse(env.MORE ?? "{}"),
}));

export class Hookline extends app.object {
  rings = 0;
  constructor(state, env) {
    super(state, env);
    this.storage = state.storage;
  }
  alarm() {
    this.rings++;
    return super.alarm();
  }
  async fetch(request) {
    if (!request.url.includes("/inside/")) return super.fetch(request);
    const runs = this.storage.sql.exec("SELECT tenant, status FROM runs").toArray();
    return Response.json({ alarm: await this.storage.getAlarm(), rings: this.rings, runs });
  }
}

export default {
  fetch(request, env, ctx) {
    const [, first, tenant] = new URL(request.url).pathname.split("/");
    if (first === "heard") return Response.json(heard);
    return first === "inside" ? env.HOOKLINE.getByName(tenant).fetch(request) : app.fetch(request, env, ctx);
  },
};`;

const SECRET = { HOOKLINE_SECRET: "a secret that is only for these tests" };
const objects = { HOOKLINE: "Hookline" };
const wrangler = parse(read("examples/cloudflare/wrangler.toml"));
const compatibility = {
  compatibilityDate: wrangler.compatibility_date,
  compatibilityFlags: wrangler.compatibility_flags,
};

/** The model answers "held" only after `release`. It answers a tool's result with that result. */
async function setUp(
  onTestFinished: NonNullable<WorkerOptions["onTestFinished"]>,
  more: Record<string, string> = {},
  options = {},
) {
  const gate = Promise.withResolvers<void>();
  const replies: Record<string, Step[]> = {
    held: ["Hel. ", { stall: gate.promise }, "lo"],
    drip: Array.from({ length: 2000 }, () => ["drip. ", { stall: 10 }]).flat(),
    slow: ["Hel", { stall: 30 }, "lo"],
    keys: [{ stall: gate.promise }, "keys"],
    pay: [{ call: "pay" }],
    who: [{ call: "who" }],
    pick: [{ call: "pick" }],
  };
  const upstream = await startUpstream(({ path, body }) => {
    if (path.endsWith("embeddings")) return { status: 200, body: { data: [{ index: 0, embedding: [1] }] } };
    const { role, content } = body.messages.at(-1);
    return role === "tool" ? [content] : (replies[content] ?? ["Hello"]);
  });
  onTestFinished(upstream.close);
  const env = { ...SECRET, UPSTREAM: upstream.baseUrl, ...more };
  return {
    upstream,
    env,
    release: gate.resolve,
    worker: await startWorker({ source, env, objects, onTestFinished, ...options }),
  };
}

beforeAll(buildConsole);

describe.concurrent("one Worker", () => {
  const onTestFinished = suiteCleanUps();
  let worker: Awaited<ReturnType<typeof setUp>>["worker"];
  beforeAll(async () => {
    ({ worker } = await setUp(onTestFinished, {}, compatibility));
  });

  test("serves every route", async ({ expect }) => {
    const unserved = new Set(TABLE.flatMap(({ routes }) => routes).map(({ method, path }) => `${method} ${path}`));
    async function call(route: string, values: string[] = [], body?: object) {
      const [method, path] = route.split(" ");
      const url = path.replace(/:\w+/g, () => values.shift());
      const response = await worker.as("routes.ann.admin").request(method.toUpperCase(), url, body);
      const text = await response.text();
      expect(response.ok, `${route}: ${response.status} ${text.slice(0, 300)}`).toBe(true);
      unserved.delete(route);
      return response.headers.get("content-type")?.startsWith("application/json") ? JSON.parse(text) : text;
    }
    const start = (input: unknown, more?: object) => call("post /v1/runs", [], { agent: "main", input, ...more });

    const bytes = Buffer.concat([Buffer.from("89504e470d0a1a0a", "hex"), Buffer.alloc(2_500_000, 7)]);
    const files = [{ mediaType: "image/png", data: bytes.toString("base64") }];
    const run = await start([{ role: "user", content: "Look", files }]);
    const file = await worker.as("routes").request("GET", `/v1/files/${run.items[0].files[0].id}`);
    expect(Buffer.from(await file.arrayBuffer()).equals(bytes)).toBe(true);
    unserved.delete("get /v1/files/:id");
    for (const route of ["get /v1/runs/:id", "get /v1/runs/:id/trace"]) await call(route, [run.id]);
    for (const route of ["get /v1/threads/:id", "get /v1/threads/:id/items"]) await call(route, [run.threadId]);
    expect((await call("patch /v1/threads/:id", [run.threadId], { title: "Mine" })).title).toBe("Mine");
    await call("delete /v1/threads/:id", [run.threadId]);

    const stream = await call("post /v1/runs/stream", [], { agent: "main", input: "hi" });
    expect(await call("get /v1/runs/:id/events", [/run_\w+/.exec(stream)[0]])).toBe(stream);
    const [asking, unwanted] = [await start("pay"), await start("pay")];
    const approval = [asking.id, asking.approvals[0].approvalId];
    expect((await call("post /v1/runs/:id/approvals/:approvalId", approval, { decision: "approve" })).output).toBe(
      "paid",
    );
    expect((await call("post /v1/runs/:id/cancel", [unwanted.id])).status).toBe("cancelled");
    const picking = await start("pick", { tools: [{ name: "pick", parameters: { type: "object" } }] });
    const results = [{ callId: picking.toolRequests[0].callId, output: "red" }];
    expect((await call("post /v1/runs/:id/results", [picking.id], { results })).output).toBe("red");

    const messages = [{ id: "m", role: "user", content: "hi", parts: [{ type: "text", text: "hi" }] }];
    const chat = { model: "main", max_tokens: 9, messages: [{ role: "user", content: "hi" }] };
    const answers = [
      await call("post /v1/chat/completions", [], { ...chat, model: "relay", stream: true }),
      await call("post /v1/messages", [], chat),
      await call("post /v1/responses", [], { model: "main", input: "hi" }),
      await call("post /v1/ag-ui/:agent", ["main"], { threadId: "ag", runId: "r", messages }),
      await call("post /v1/ai-sdk/:agent", ["main"], { id: "chat", messages }),
      await call("get /v1/ai-sdk/:agent/:chatId/messages", ["main", "chat"]),
      await call("get /v1/users/:user/export", ["ann"]),
    ];
    for (const answer of answers) expect(JSON.stringify(answer)).toContain("Hello");
    await call("post /v1/messages/count_tokens", [], chat);
    await call("post /v1/embeddings", [], { model: "relay", input: "hi" });
    for (const method of ["get", "delete"]) await call(`${method} /v1/ai-sdk/:agent/:chatId/stream`, ["main", "chat"]);
    await call("get /v1/models/:id", ["main"]);
    expect(await call("get /metrics")).toContain('hookline_runs_total{status="cancelled"} 1');
    for (const route of [...unserved].filter((route) => /^get [^:]*$/.test(route))) await call(route);

    await call("delete /v1/users/:user", ["ann"]);
    const { runs, alarm } = await worker.get("/inside/routes");
    expect([runs, alarm]).toEqual([[], expect.any(Number)]);
    expect([...unserved]).toEqual([]);
  });

  test("takes the tenant and the identity from auth, and from nothing that a client sends", async ({ expect }) => {
    const forged = { "x-hookline-identity": encodeURIComponent('{"tenant":"one","canApprove":true}') };
    const { body } = await worker.as("one.ann").run({ agent: "main", input: "who" });
    expect(body.output).toBe("60000");
    await worker.as("two.bob").run({ agent: "main" }, forged);
    expect((await worker.request("GET", `/v1/runs/${body.id}`, undefined, forged)).status).toBe(401);
    expect((await worker.as("two").request("GET", `/v1/runs/${body.id}`, undefined, forged)).status).toBe(404);
    expect((await worker.as("one.bob").request("GET", `/v1/runs/${body.id}`, undefined, forged)).status).toBe(404);
    for (const tenant of ["one", "two"])
      expect((await worker.get(`/inside/${tenant}`)).runs).toEqual([{ tenant, status: "completed" }]);
    const heard = await worker.get("/heard");
    expect([heard.includes("authorization"), heard.includes("x-hookline-identity")]).toEqual([true, false]);
  });

  test("answers browsers and mistakes as a server does", async ({ expect }) => {
    const origin = "https://app.example";
    const preflight = await worker.request("OPTIONS", "/v1/runs", undefined, { origin });
    const { response } = await worker.as("web").stream({ agent: "main", input: "slow" }, { origin });
    for (const { headers } of [preflight, response]) expect(headers.get("access-control-allow-origin")).toBe(origin);
    expect(response.headers.get("vary")).toBe("Origin");
    expect(await worker.post("/v1/messages", {})).toMatchObject({ status: 401, body: { type: "error" } });
    for (const path of ["/nothing", "/v1/nothing"])
      expect((await worker.as("web").get(path)).error.code).toBe("not_found");
    const tooLarge = await worker.as("web").run({ agent: "plain", input: "x".repeat(5 * 2 ** 20) });
    expect(tooLarge.body.error.code).toBe("too_large");
  });

  test("cancels a stream or a blocking run whose client leaves, unless it is to continue", async ({ expect }) => {
    const client = worker.as("leaving");
    const statuses = async () => (await client.get("/v1/runs")).data.map(({ status }) => status);
    const streams = [await client.open({ agent: "main", input: "drip" })];
    streams.push(await client.open({ agent: "main", input: "drip", onDisconnect: "continue" }));
    const leaving = new AbortController();
    client.request("POST", "/v1/runs", { agent: "main", input: "held" }, {}, leaving.signal).catch(() => {});
    await expect.poll(statuses, PATIENT).toHaveLength(3);
    for (const stream of streams) stream.leave();
    leaving.abort();
    await expect.poll(statuses, PATIENT).toEqual(["cancelled", "running", "cancelled"]);
    expect((await client.post(`/v1/runs/${streams[1].runId}/cancel`)).body.status).toBe("cancelled");
    expect(worker.output()).not.toContain('"level":"error"');
  });

  test("lets the objects of one isolate share a model and its queue", async ({ expect }) => {
    const runs = [..."abcabc"].map((tenant) => worker.as(tenant).stream({ agent: "single", input: "slow" }));
    expect((await Promise.all(runs)).map(({ text }) => text)).toEqual(Array(6).fill("Hello"));
    expect(worker.output()).not.toMatch(/different (request|Durable Object)|had hung/);
  });

  test("rings its alarm while a run goes on, and has none once it is idle", async ({ expect }) => {
    const client = worker.as("alarms");
    const inside = () => worker.get("/inside/alarms");
    await client.get("/v1/runs");
    expect((await inside()).alarm).toBeNull();
    const { body } = await client.run({ agent: "plain", input: "held", background: true });
    await expect.poll(inside, PATIENT).toSatisfy(({ rings, alarm }) => rings > 0 && alarm !== null);
    await client.post(`/v1/runs/${body.id}/cancel`);
    const { rings } = await inside();
    await expect.poll(inside, PATIENT).toMatchObject({ alarm: null });
    expect((await inside()).rings).toBeLessThanOrEqual(rings + 1);
  });
});

test.concurrent("after a kill and a new secret, the alarm alone resumes a run, and no frame is lost", async (context) => {
  const { expect } = context;
  const { worker, upstream, release, env } = await setUp(context.onTestFinished);
  const client = worker.as("acme");
  const paused = await client.run({ agent: "main", input: "pay" });
  const stream = await client.open({ agent: "plain", input: "drip" });
  const job = await client.open({ agent: "main", input: "held", background: true });
  await Promise.all([stream.until("text.delta"), job.until("text.delta")]);

  await worker.restart({ env: { ...env, HOOKLINE_SECRET: "another", HOOKLINE_SECRET_PREVIOUS: env.HOOKLINE_SECRET } });
  release();
  await expect.poll(() => upstream.stats.completed, PATIENT).toBe(2);
  const { raw, types, terminal } = await client.events(job.runId);
  expect(raw.startsWith(job.soFar().raw)).toBe(true);
  expect([types.includes("run.resumed"), terminal.status]).toEqual([true, "completed"]);
  expect((await client.get(`/v1/runs/${job.runId}`)).output).toBe("Hel. lo");

  const cut = await client.events(stream.runId);
  expect([cut.raw.startsWith(stream.soFar().raw), cut.terminal.code]).toEqual([true, "interrupted"]);
  expect((await client.decide(paused.body.id, paused.body.approvals[0].approvalId)).body.output).toBe("paid");
});

test.concurrent("requests share auth's fetch of its keys, as jwtAuth's do, though the first leaves", async (context) => {
  const { expect } = context;
  const { worker, upstream, release } = await setUp(context.onTestFinished);
  const ask = (signal?: AbortSignal) =>
    worker.as("acme").request("GET", "/v1/me", undefined, { "x-new-key": "1" }, signal);
  const leaving = new AbortController();
  ask(leaving.signal).catch(() => {});
  await expect.poll(() => upstream.requests.length, PATIENT).toBe(1);
  leaving.abort();
  const waiting = ask();
  await worker.get("/healthz");
  release();
  expect([(await waiting).status, (await ask()).status]).toEqual([200, 200]);
});

test.concurrent("the alarm alone expires a wait, and then applies retention", async ({ expect, onTestFinished }) => {
  const limits = JSON.stringify({ approvalMs: 100, retentionMs: 2500 });
  const { worker } = await setUp(onTestFinished, { LIMITS: limits });
  const { body } = await worker.as("acme").run({ agent: "main", input: "pay" });
  await expect.poll(() => worker.get("/heard"), PATIENT).toContain(`completed ${body.id}`);
  await expect.poll(() => worker.get("/inside/acme"), PATIENT).toMatchObject({ runs: [], alarm: null });
});

test.concurrent("names what is wrong with a deployment", async ({ expect, onTestFinished }) => {
  let { worker, env } = await setUp(onTestFinished, { HOOKLINE_SECRET: "" });
  const message = async () => (await worker.as("acme").get("/v1/runs")).error.message;
  expect(await message()).toContain("HOOKLINE_SECRET is not set");
  worker = await worker.restart({ env: { ...env, ...SECRET }, objects: { OTHER: "Hookline" } });
  expect(await message()).toContain("env.HOOKLINE is not a Durable Object binding");
  worker = await worker.restart({ env: { ...env, ...SECRET, MORE: '{"agnets":{}}' }, objects });
  expect(await message()).toContain("its log says why");
  await expect.poll(worker.output, PATIENT).toContain("did you mean");
});

describe.concurrent("the example", () => {
  const [{ name, class_name }] = wrangler.durable_objects.bindings;
  const start = (source: string, env: object, { onTestFinished }: TestContext) =>
    startWorker({
      source: source.replace("demoModel()", "demoModel({ delayMs: 0 })"),
      env: { ...SECRET, ...env },
      objects: wrangler.migrations[0].new_sqlite_classes.includes(class_name) ? { [name]: class_name } : {},
      ...compatibility,
      onTestFinished,
    });

  test("answers the README's curl, and keeps the key off its disk", async (context) => {
    const { expect } = context;
    const worker = await start(read(`examples/cloudflare/${wrangler.main}`), {}, context);
    async function curl(which: RegExp) {
      const command = blocks("README.md", "sh").find((command) => which.test(command));
      const { stdout } = await promisify(execFile)("sh", ["-c", command.replace("localhost:8787", worker.url)]);
      return summarise(new Response(), stdout).text;
    }
    expect(await curl(/^curl.*hello/)).toContain("You said: hello");
    expect(await curl(/^curl.*my key/)).toContain("You said: my key is [REDACTED]");
    expect((await worker.request("GET", "/v1/runs", undefined, { host: "public.example" })).status).toBe(403);

    // Miniflare refuses a bundle that imports a computed name.
    expect(/\bimport\(/.exec(readFileSync(join(worker.disk, "../worker.js"), "utf8"))?.[0]).toBeUndefined();

    await worker.kill();
    const files = readdirSync(worker.disk, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
    const disk = files.map(({ parentPath, name }) => readFileSync(join(parentPath, name), "latin1")).join();
    expect([disk.includes("my key is [REDACTED]"), disk.includes("a1B2a1B2")]).toEqual([true, false]);
    expect((await (await worker.restart()).get("/v1/runs")).data).toHaveLength(2);
  });

  test("as the manual has it, takes its keys from env", async (context) => {
    const worker = await start(blocks("docs/guides/cloudflare.md", "ts")[0], { HOOKLINE_API_KEYS: "k:acme" }, context);
    context.expect((await worker.run()).status).toBe(401);
    context.expect((await worker.as("k").run()).body.output).toContain("You said: hi");
    context.expect((await worker.as("k").get("/v1/me")).tenant).toBe("acme");
  });
});
