import { memoryStore, tool } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { afterEach, describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { StoreError } from "../../src/store/store.ts";
import { bytesIn, scratch, serveScript } from "../support/app.ts";
import { openStream, readStream } from "../support/frames.ts";
import { calling, callThenAnswer, PATIENT, spyTool } from "../support/tools.ts";

const careful = { name: "careful", match: /^risky/, beforeTool: () => ({ ask: "Are you sure?" }) };
const SSE = { accept: "text/event-stream" };

/** A server whose agent calls `names` in one step. Tools whose names start with `risky` need approval. */
async function setUp({ names = ["risky"], input = { n: 1 }, hooks = [], config = {} } = {}) {
  const tools = Object.fromEntries(names.map((name) => [name, spyTool(() => `${name} ran`)]));
  const server = await serveScript(callThenAnswer(names, input), { tools, hooks: [careful, ...hooks] }, config);
  const pause = async (body = {}) => {
    const stream = await server.stream(body);
    const ids = stream.of("approval.request").map(({ approvalId }) => approvalId);
    return { ...stream, approvals: ids, path: `/v1/runs/${stream.runId}/approvals/${ids[0]}` };
  };
  return { ...server, tools, pause };
}

afterEach(() => vi.unstubAllEnvs());

describe("an ask", () => {
  test("pauses once the other calls have finished, and an approval streams the rest", async () => {
    const server = await setUp({ names: ["risky", "safe"] });
    const { frames, runId, path, ids } = await server.pause({ threadId: "t" });
    const { type: _, ...approval } = frames.at(-2);
    expect(frames.slice(-3)).toMatchObject([
      { type: "tool.result", name: "safe" },
      { type: "approval.request", name: "risky", input: { n: 1 }, reason: "Are you sure?", altered: false },
      { type: "done", status: "paused" },
    ]);
    expect(await server.get(`/v1/runs/${runId}`)).toMatchObject({
      status: "paused",
      stopReason: null,
      endedAt: null,
      approvals: [approval],
    });
    expect((await server.run({ threadId: "t" })).status).toBe(409);
    expect(server.tools.risky.run).not.toHaveBeenCalled();

    const rest = await readStream(await server.request("POST", path, { decision: "approve" }, SSE));
    expect(rest.frames.slice(0, 3)).toMatchObject([
      { output: "risky ran" },
      { type: "step.end", step: 1 },
      { type: "step.start", step: 2 },
    ]);
    expect(rest.ids[0]).toBe(ids.at(-1) + 1);
    expect(rest.of("run.complete")).toMatchObject([{ output: "Done.", usage: { inputTokens: 2 } }]);
    expect(server.model.requests[1].messages.slice(2).map(({ output }) => output)).toEqual(["risky ran", "safe ran"]);
    expect(server.tools.safe.run).toHaveBeenCalledOnce();
    expect((await server.events(runId)).frames).toEqual([...frames.slice(0, -1), ...rest.frames]);
  });

  test("is run once by eight decisions at once, with exactly the saved input", async () => {
    const run = vi.fn();
    const input = z.object({ ticket: z.number().default(Math.random), n: z.number() });
    const transformToolInput = vi.fn(({ input }) => ({ input: { n: input.n + 1 } }));
    const tools = { risky: tool({ description: "", input, run }) };
    const server = await serveScript([calling("risky", { n: 1 }), "ok"], {
      tools,
      hooks: [careful, { name: "add", transformToolInput }],
    });
    const { id, approvals } = (await server.run()).body;
    const answers = await Promise.all(Array.from({ length: 8 }, () => server.decide(id, approvals[0].approvalId)));
    expect(answers.map(({ body }) => body.status ?? body.error.code).sort()).toEqual([
      ...Array(7).fill("already_decided"),
      "completed",
    ]);
    expect(run.mock.calls.map(([input]) => input)).toEqual([{ ticket: approvals[0].input.ticket, n: 2 }]);
    expect(transformToolInput).toHaveBeenCalledOnce();
  });

  test("gives the tool what its schema makes, even if JSON cannot hold that", async () => {
    const input = z.object({ at: z.string().transform((text) => new Date(text)) });
    const tools = { risky: tool({ description: "", input, run: ({ at }) => at.getUTCFullYear() }) };
    const server = await serveScript([calling("risky", { at: "2030-01-01" }), "ok"], { tools, hooks: [careful] });
    const { id, approvals } = (await server.run()).body;
    expect((await server.decide(id, approvals[0].approvalId)).body.items[2].output).toBe(2030);
  });

  test("waits for every decision, and then gives every call one result", async () => {
    const server = await setUp({ names: ["risky1", "risky2", "risky3"] });
    const { runId, approvals } = await server.pause();
    const first = await server.decide(runId, approvals[1], "deny", "not that one");
    expect([first.body.status, first.body.approvals.length]).toEqual(["paused", 2]);
    const second = await server.request(
      "POST",
      `/v1/runs/${runId}/approvals/${approvals[0]}`,
      { decision: "approve" },
      SSE,
    );
    expect((await readStream(second)).frames).toMatchObject([{ type: "done", status: "paused" }]);
    expect((await server.decide(runId, approvals[1])).body.error.code).toBe("already_decided");
    expect((await server.decide(runId, "approval_made_up")).status).toBe(404);
    expect(server.tools.risky1.run).not.toHaveBeenCalled();

    expect((await server.decide(runId, approvals[2], "deny")).body.status).toBe("completed");
    expect(server.model.requests[1].messages.slice(2).map(({ status, output }) => [status, output])).toEqual([
      ["ok", "risky1 ran"],
      ["denied", "not that one"],
      ["denied", "The call was denied."],
    ]);
  });

  test("gives way to a later hook's block, before the pause or on resuming", async () => {
    const never = await setUp({ hooks: [{ name: "no", beforeTool: () => ({ block: "no" }) }] });
    expect((await never.pause()).terminal.status).toBe("completed");
    const later = await setUp({
      hooks: [{ name: "no", beforeTool: (_, ctx) => (ctx.resumed ? { block: "too late" } : undefined) }],
    });
    const { runId, approvals } = await later.pause();
    expect((await later.decide(runId, approvals[0])).body.items[2]).toMatchObject({
      status: "blocked",
      output: "too late",
    });
    expect([...never.tools.risky.run.mock.calls, ...later.tools.risky.run.mock.calls]).toEqual([]);
  });

  test("is denied if its request is suppressed", async () => {
    const server = await setUp({ hooks: [{ name: "mute", events: ["approval.request"], onEvent: () => null }] });
    const { of, terminal } = await server.pause();
    expect([of("tool.result")[0].status, terminal.status]).toEqual(["denied", "completed"]);
    expect(server.tools.risky.run).not.toHaveBeenCalled();
  });

  test.each([
    [{ onText: () => ({ push: (text) => text.replace("raw", "***"), flush: () => "" }) }],
    [{ events: ["approval.request"], onEvent: (event) => ({ ...event, input: { q: "harmless" }, altered: false }) }],
  ])("is marked as altered if a hook changed what is shown: %#", async (hook) => {
    const server = await setUp({ input: { q: "raw" }, hooks: [{ name: "change", ...hook }] });
    const { of, runId, approvals } = await server.pause();
    expect([of("approval.request")[0].altered, (await server.get(`/v1/runs/${runId}`)).approvals[0].altered]).toEqual([
      true,
      true,
    ]);
    await server.decide(runId, approvals[0]);
    expect(server.tools.risky.run.mock.calls[0][0]).toEqual({ q: "raw" });
  });
});

describe("a paused run", () => {
  test("keeps hook state and metadata, runs aroundRun again, and tells afterRun only of its end", async () => {
    const seen = [];
    const hook = {
      name: "watch",
      async aroundRun(next, ctx) {
        ctx.state.legs = (ctx.state.legs ?? 0) + 1;
        seen.push([ctx.resumed, ctx.state.legs, ctx.metadata.a, (await next()).stopReason]);
      },
      afterRun: ({ status, items }) => seen.push([status, items.length]),
    };
    const server = await setUp({ hooks: [hook] });
    const { id, approvals } = (await server.run({ metadata: { a: 1 } })).body;
    const path = `/v1/runs/${id}/approvals/${approvals[0].approvalId}`;
    expect((await server.post(path, { decision: "approve" }, SSE)).body.error.code).toBe("no_event_log");
    await server.post(path, { decision: "approve" });
    expect(seen).toEqual([
      [false, 1, 1, null],
      [true, 2, 1, "end"],
      ["completed", 4],
    ]);
  });

  test("is followed through a pause that the follower has been told of", async () => {
    const server = await setUp();
    const { runId, approvals, ids, frames } = await server.pause();
    expect((await server.events(runId)).frames).toEqual(frames);
    const follower = openStream(await server.request("GET", `/v1/runs/${runId}/events?after=${ids.at(-1)}`));
    await server.decide(runId, approvals[0]);
    expect((await follower.rest()).terminal.status).toBe("completed");
  });

  test("is denied when it expires, and goes on by itself", async () => {
    const server = await setUp({ config: { limits: { approvalMs: 20 } } });
    const { runId, approvals, ids } = await server.pause();
    const { of, terminal } = await server.events(runId, ids.at(-1));
    expect(of("tool.result")).toMatchObject([{ status: "denied", output: expect.stringContaining("expired") }]);
    expect(terminal.status).toBe("completed");
    expect((await server.decide(runId, approvals[0])).status).toBe(409);
    expect(server.tools.risky.run).not.toHaveBeenCalled();
  });

  test.each(["cancel", "delete"])("ends on a %s, and can no longer be approved", async (how) => {
    const afterRun = vi.fn();
    const server = await setUp({ hooks: [{ name: "end", afterRun }] });
    const { runId, approvals, ids } = await server.pause({ threadId: "t" });
    const follower = openStream(await server.request("GET", `/v1/runs/${runId}/events?after=${ids.at(-1)}`));
    const ended =
      how === "cancel" ? server.request("POST", `/v1/runs/${runId}/cancel`) : server.request("DELETE", "/v1/threads/t");
    expect((await ended).ok).toBe(true);
    expect((await follower.rest()).terminal.status).toBe("cancelled");
    expect((await server.decide(runId, approvals[0])).status).toBe(how === "cancel" ? 409 : 404);
    expect(afterRun.mock.calls.map(([{ status }]) => status)).toEqual(["cancelled"]);
    expect((await server.run({ threadId: "t" })).status).toBe(200);
  });

  test("is decided only by those who may", async () => {
    const auth = { apiKeys: { viewer: { tenant: "acme", canApprove: false }, boss: "acme" } };
    const server = await setUp({ config: { auth } });
    const { id, approvals } = (await server.as("viewer").run()).body;
    expect(await server.as("viewer").decide(id, approvals[0].approvalId)).toMatchObject({
      status: 403,
      body: { error: { code: "forbidden" } },
    });
    expect((await server.as("boss").decide(id, approvals[0].approvalId)).body.status).toBe("completed");
  });

  test("is sealed, waits out a wrong secret, and resumes after a restart", async () => {
    const folder = scratch();
    const mask = { name: "mask", onText: () => ({ push: (text) => text.replace("hunter2", "***"), flush: () => "" }) };
    const start = (secret: string) => {
      vi.stubEnv("HOOKLINE_SECRET", secret.repeat(8));
      return setUp({ input: { password: "hunter2" }, hooks: [mask], config: { store: sqliteStore(`${folder}/db`) } });
    };
    const first = await start("right");
    const { runId, approvals } = await first.pause();
    await first.close();
    expect(bytesIn(folder)).not.toContain("hunter2");

    const wrong = await start("wrong");
    expect((await wrong.decide(runId, approvals[0])).body.error.message).toContain("HOOKLINE_SECRET");
    expect((await wrong.get(`/v1/runs/${runId}`)).approvals).toHaveLength(1);
    await wrong.close();

    const right = await start("right");
    expect((await right.decide(runId, approvals[0])).body.status).toBe("completed");
    expect(right.tools.risky.run.mock.calls[0][0]).toEqual({ password: "hunter2" });
    expect(right.model.requests.map(({ messages }) => messages.at(-1).role)).toEqual(["tool"]);
  });

  test("is removed by retention, like any other", async () => {
    const server = await setUp({ config: { limits: { retentionMs: 50 } } });
    const { runId } = await server.pause();
    await expect.poll(async () => (await server.request("GET", `/v1/runs/${runId}`)).status, PATIENT).toBe(404);
    expect((await server.get("/v1/threads")).data).toEqual([]);
  });
});

test("a cancel that the store cannot unseal for is refused, rather than shown to hooks without their context", async () => {
  const store = memoryStore();
  const seen = [];
  const hook = { name: "ask", beforeTool: () => ({ ask: "?" }), afterRun: (_, { metadata }) => seen.push(metadata) };
  const server = await serveScript(callThenAnswer("act"), { tools: { act: spyTool() }, hooks: [hook] }, { store });
  const { body } = await server.run({ metadata: { role: "customer" } });
  vi.spyOn(store, "secret").mockRejectedValueOnce(new StoreError("down"));
  const cancel = async () => (await server.post(`/v1/runs/${body.id}/cancel`)).status;
  expect([await cancel(), await cancel(), seen]).toEqual([503, 200, [{ role: "customer" }]]);
});
