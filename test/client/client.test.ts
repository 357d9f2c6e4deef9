import { execFileSync } from "node:child_process";
import { gzipSync } from "node:zlib";
import { Hono } from "hono";
import { createApp, demoModel } from "hookline";
import { createClient, HooklineError } from "hookline/client";
import { expect, onTestFinished, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { collect, guardedPay, textOf } from "./support.ts";

const PAY = { calls: [{ name: "pay", input: { amount: 5 } }] };

test("streams a run, and says how it ended", async () => {
  const server = await serveScript([["Hel", "lo"]]);
  const stream = createClient({ baseUrl: server.url }).stream({ input: "hi", threadId: "t" });
  const events = await collect(stream);
  const stored = await server.events(stream.runId!);
  expect(textOf(events)).toBe("Hello");
  expect(events).toEqual(stored.frames);
  expect(stream).toMatchObject({ threadId: "t", status: "completed", lastEventId: stored.ids.at(-1) });
});

test("a blocked run ends without throwing, and says so", async () => {
  const server = await serveScript([], { hooks: [{ name: "no", beforeRun: () => ({ block: "not today" }) }] });
  const events = await collect(createClient({ baseUrl: server.url }).stream({ input: "hi" }));
  expect(events.at(-1)).toMatchObject({ type: "done", status: "blocked" });
});

test("covers the other routes", async () => {
  const server = await serveScript(() => "ok", { hooks: [{ name: "seen", beforeRun() {} }] });
  const client = createClient({ baseUrl: `${server.url}/` });
  const first = await client.run({ input: "one", threadId: "a:b" }, { idempotencyKey: "k" });
  expect((await client.run({ input: "one", threadId: "a:b" }, { idempotencyKey: "k" })).id).toBe(first.id);
  const second = await client.run({ input: "two", background: true });
  expect(textOf(await collect(client.events(second.id)))).toBe("ok");

  expect(await client.getRun(first.id)).toEqual(first);
  expect((await client.cancel(first.id)).status).toBe("completed");
  expect((await client.getTrace(first.id)).hooks).toMatchObject([{ name: "seen", calls: 1 }]);
  const page = await client.listRuns({ limit: 1, agent: undefined });
  expect(page.data).toMatchObject([{ id: second.id }]);
  expect((await client.listRuns({ cursor: page.nextCursor! })).data).toMatchObject([{ id: first.id }]);
  expect((await client.listItems("a:b")).data).toMatchObject([{ text: "one" }, { text: "ok" }]);
  await client.deleteThread("a:b");
  expect((await client.listThreads()).data).toMatchObject([{ id: second.threadId }]);
  expect((await client.listAgents()).data).toMatchObject([{ name: "main" }]);
  expect(await client.metrics()).toContain("# TYPE");
  expect(await client.health()).toEqual({ status: "ok" });
  await expect(client.getRun("../agents")).rejects.toMatchObject({ code: "not_found" });
});

test("decides approvals, as a stream or not", async () => {
  const { agent, paid } = guardedPay();
  const client = createClient({ baseUrl: (await serveScript([PAY, "paid", PAY, "denied"], agent)).url });
  const stream = client.stream({ input: "pay" });
  const { approvalId } = (await collect(stream)).find((event) => event.type === "approval.request")!;
  expect(stream.status).toBe("paused");
  const approve = () => collect(client.decideStream(stream.runId!, approvalId, { decision: "approve" }));
  expect(textOf(await approve())).toBe("paid");
  await expect(approve()).rejects.toMatchObject({ code: "already_decided", status: 409 });

  const run = await client.run({ input: "pay" });
  expect((await client.decide(run.id, run.approvals[0]!.approvalId, { decision: "deny" })).output).toBe("denied");
  expect(paid).toEqual([5]);
});

test("an error frame throws, after the events that had passed", async () => {
  const onEvent = (event) => {
    if (event.text === "b") throw new Error("private");
  };
  const client = createClient({ baseUrl: (await serveScript([["a", "b"]], { hooks: [{ name: "x", onEvent }] })).url });
  const stream = client.stream({ input: "hi" });
  const events = [];
  const error = await collect(stream, events).catch((thrown) => thrown);
  const failure = { code: "run_event_hook_error", label: "run event hook error", hook: "x", runId: stream.runId };
  expect(error).toBeInstanceOf(HooklineError);
  expect(error).toMatchObject(failure);
  expect([textOf(events), stream.status]).toEqual(["a", undefined]);
  await expect(collect(client.events(stream.runId!, { after: 1000 }))).rejects.toMatchObject(failure);
});

test("a blocking run that fails throws, with the run", async () => {
  const client = createClient({ baseUrl: (await serveScript([{ error: "down" }])).url });
  const error = await client.run({ input: "hi" }).catch((thrown) => thrown);
  expect(error).toMatchObject({ code: "model_error", label: "model error", status: 502, runId: error.run.id });
});

test("sends the key and headers, and throws a refusal", async () => {
  const hooks = [{ name: "team", beforeInbound: (_, ctx) => ({ block: `no ${ctx.headers.get("x-team")}` }) }];
  const { url: baseUrl } = await serveScript([], { hooks }, { auth: { apiKeys: { k: "acme" } } });
  await expect(createClient({ baseUrl }).listRuns()).rejects.toMatchObject({ code: "unauthorized", status: 401 });
  const client = createClient({ baseUrl, apiKey: "k", headers: async () => ({ "x-team": "red" }) });
  const refusal = { code: "inbound_blocked", status: 403, message: "no red" };
  await expect(collect(client.stream({ input: "hi" }))).rejects.toMatchObject(refusal);
});

test("works through an app's own fetch, under a prefix", async () => {
  const { app, close } = await createApp({
    agents: { a: { model: demoModel({ delayMs: 0 }) } },
    log: { level: "warn" },
  });
  onTestFinished(() => close());
  const client = createClient({ baseUrl: "http://localhost/ai", fetch: new Hono().route("/ai", app).fetch });
  expect(textOf(await collect(client.stream({ input: "marco" })))).toContain("marco");
});

test("passes on events that it does not know, and refuses what is not hookline", async () => {
  const answering = (body: string, type: string, status = 200) =>
    createClient({
      baseUrl: "http://localhost",
      fetch: () => new Response(body, { status, headers: { "content-type": type, "x-run-id": "r" } }),
    });
  const frames = 'id: 1\r\ndata: {"type":"new"}\r\n\r\nid: 2\r\ndata: {"type":"done","status":"completed"}\r\n\r\n';
  const events = await collect(answering(frames, "text/event-stream").events("r"));
  expect(events.map(({ type }) => type)).toEqual(["new", "done"]);

  const bad = { code: "bad_response" };
  await expect(collect(answering("<html>", "text/html").events("r"))).rejects.toMatchObject(bad);
  await expect(collect(answering("data: {\n\n", "text/event-stream").events("r"))).rejects.toMatchObject(bad);
  await expect(answering("<html>", "text/html").listRuns()).rejects.toMatchObject(bad);
  await expect(answering("<html>", "text/html", 502).listRuns()).rejects.toMatchObject({ ...bad, status: 502 });
  expect(() => createClient({ baseUrl: "localhost:8787" })).toThrow(/baseUrl must be an http/);
});

test("bundles small, with no dependency", () => {
  const bundle = execFileSync(process.execPath, ["build", "--minify", "src/client.ts"]);
  expect(bundle.toString()).toContain("last-event-id");
  expect(gzipSync(bundle).length).toBeLessThan(7000);
});
