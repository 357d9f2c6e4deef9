import { DatabaseSync } from "node:sqlite";
import { memoryStore } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { describe, expect, test, vi } from "vitest";
import { scratch, serve, serveScript } from "../support/app.ts";
import { openStream, readStream, summarise } from "../support/frames.ts";
import { calling, PATIENT, spyTool, stallingModel } from "../support/tools.ts";

const stores = { memory: memoryStore, sqlite: () => sqliteStore(`${scratch()}/db`) };

describe.each(Object.entries(stores))("/events on the %s store", (_, store) => {
  test("replays from any frame, byte for byte, without running the hooks again", async () => {
    const onEvent = vi.fn();
    const script = [{ text: ["a\n", "\0\ud83d"], ...calling("act") }, ["b", "c"]];
    const server = await serveScript(
      script,
      { tools: { act: spyTool() }, hooks: [{ name: "count", onEvent }] },
      { store: store() },
    );
    const { raw, runId, ids } = await server.stream();
    const calls = onEvent.mock.calls.length;
    const blocks = raw.split(/(?<=\n\n)/);
    const path = `/v1/runs/${runId}/events`;
    for (const after of [0, ...ids.slice(0, -1)]) {
      expect(
        await (await server.request("GET", `${path}?after=0`, undefined, { "last-event-id": `${after}` })).text(),
      ).toBe(blocks.slice(after).join(""));
    }
    expect(blocks).toHaveLength(17);
    expect((await server.request("GET", `${path}?after=${ids.at(-1)}`)).status).toBe(204);
    expect((await server.request("GET", `${path}?after=-1`)).status).toBe(400);
    expect(onEvent).toHaveBeenCalledTimes(calls);
  });

  test("follows a run that its client left with onDisconnect: continue", async () => {
    const { model, release } = stallingModel();
    const server = await serve({ agents: { main: { model } }, store: store() });
    const first = await server.open({ onDisconnect: "continue" });
    await first.until("text.delta");
    first.leave();
    const follow = async (after: number) =>
      openStream(await server.request("GET", `/v1/runs/${first.runId}/events?after=${after}`));
    const [second, beyond] = [await follow(first.soFar().ids.at(-1)), await follow(999)];
    release();
    const rest = await second.rest();
    expect([first.soFar().text + rest.text, rest.terminal.status]).toEqual(["Hello", "completed"]);
    expect((await beyond.rest()).frames).toEqual([rest.terminal]);
  });

  test("serves a follower that is not reading without slowing the run or another follower", async () => {
    const gate = Promise.withResolvers<void>();
    const deltas = Array.from({ length: 3000 }, (_, i) => `${i} ${"x".repeat(1000)}`);
    const server = await serveScript(() => gate.promise.then(() => ({ reasoning: deltas })), {}, { store: store() });
    const { id } = (await server.run({ background: true })).body;
    const stalled = await server.app.fetch(new Request(`http://localhost/v1/runs/${id}/events`));
    const following = server.events(id);
    gate.resolve();
    const { frames, of } = await following;
    expect(of("reasoning.delta").map(({ text }) => text)).toEqual(deltas);
    const pages = await Array.fromAsync(stalled.body, (chunk) => Buffer.from(chunk).toString());
    expect(summarise(stalled, pages.join("")).frames).toEqual(frames);
    expect(Math.max(...pages.map(({ length }) => length))).toBeLessThan(1_500_000);
  });
});

test("a follower that leaves does not cancel the run", async () => {
  const { model, release, stalled } = stallingModel();
  const server = await serve({ agents: { main: { model } } });
  const owner = await server.open();
  await stalled;
  await (await server.app.fetch(new Request(`http://localhost/v1/runs/${owner.runId}/events`))).body.cancel();
  release();
  expect((await owner.rest()).terminal.status).toBe("completed");
});

test("a client that stops reading stops the model, and a cancel still gets through", async () => {
  let pulled = 0;
  const stream = async function* () {
    for (;;) yield [{ type: "text", text: `${pulled++}` }];
  };
  const server = await serve({ agents: { main: { model: { name: "endless", stream } } } });
  const response = await server.app.fetch(
    new Request("http://localhost/v1/runs/stream", { method: "POST", body: '{"input":"hi"}' }),
  );
  expect((await server.post(`/v1/runs/${response.headers.get("x-run-id")}/cancel`)).body.status).toBe("cancelled");
  expect(pulled).toBeLessThan(5);
  expect((await readStream(response)).terminal.status).toBe("cancelled");
});

test("a background run answers 202 at once, and is a stream run", async () => {
  const { model, release } = stallingModel();
  const hooks = [{ name: "shout", events: ["text.delta"], onEvent: (e) => ({ ...e, text: e.text.toUpperCase() }) }];
  const server = await serve({ agents: { main: { model, hooks, modes: ["stream"] } } });
  const { status, body } = await server.run({ background: true });
  expect([status, body.status, body.mode, body.items]).toEqual([202, "running", "stream", []]);
  release();
  expect((await server.events(body.id)).text).toBe("HELLO");
  expect(await server.run()).toMatchObject({ status: 409, body: { error: { code: "mode_not_allowed" } } });
});

describe("Idempotency-Key", () => {
  const key = { "idempotency-key": "once" };

  test("gives every repeat the first run, however they race", async () => {
    const { model, release } = stallingModel();
    const stream = vi.fn(model.stream);
    const server = await serve({ agents: { main: { model: { ...model, stream } } }, store: stores.sqlite() });
    const streams = await Promise.all(
      [1, 2, 3].map(() => server.open({ threadId: "t", metadata: { a: 1, b: 2 } }, key)),
    );
    const blocking = server.post("/v1/runs", { metadata: { b: 2, a: 1 }, threadId: "t", input: "hi" }, key);
    release();
    const raws = await Promise.all(streams.map(async (each) => (await each.rest()).raw));
    expect(new Set(raws).size).toBe(1);
    expect((await blocking).body).toMatchObject({ id: streams[0].runId, output: "Hello" });
    expect(stream).toHaveBeenCalledOnce();
  });

  test("refuses another body, and a blocking run as a stream", async () => {
    const server = await serveScript(["ok"]);
    const { body } = await server.run({}, key);
    expect((await server.run({}, key)).body).toEqual(body);
    expect(await server.run({ input: "other" }, key)).toMatchObject({
      status: 422,
      body: { error: { code: "idempotency_mismatch" } },
    });
    const noLog = { code: "no_event_log" };
    expect(await server.post("/v1/runs/stream", { input: "hi" }, key)).toMatchObject({
      status: 409,
      body: { error: noLog },
    });
    expect(await server.get(`/v1/runs/${body.id}/events`)).toMatchObject({ error: noLog });
  });
});

test("a locked store ends a run with store_error, and when it returns the run is on record and its thread free", async () => {
  const path = `${scratch()}/db`;
  const { model, release } = stallingModel();
  const afterRun = vi.fn();
  const server = await serve({
    agents: { main: { model, hooks: [{ name: "end", afterRun }] } },
    store: sqliteStore(path),
  });
  const stream = await server.open({ threadId: "t" });
  await stream.until("text.delta");
  const follower = openStream(await server.request("GET", `/v1/runs/${stream.runId}/events`));
  const other = new DatabaseSync(path);
  other.exec("BEGIN IMMEDIATE");
  release();
  const seen = await stream.rest();
  expect([seen.text, seen.terminal]).toMatchObject([
    "Hel",
    { type: "error", code: "store_error", label: "store error" },
  ]);
  expect(await server.run()).toMatchObject({ status: 503, body: { error: { code: "store_error" } } });
  expect((await follower.rest()).frames).toEqual(seen.frames);
  other.close();

  await expect.poll(async () => (await server.get(`/v1/runs/${seen.runId}`)).status, PATIENT).toBe("failed");
  expect(await server.events(seen.runId)).toMatchObject({ frames: seen.frames, ids: seen.ids });
  expect(await server.get(`/v1/runs/${seen.runId}`)).toMatchObject({
    status: "failed",
    output: "Hel",
    items: [{ text: "hi" }, { text: "Hel" }],
  });
  expect(afterRun.mock.calls.map(([{ status }]) => status)).toEqual(["failed"]);
  expect((await server.run({ threadId: "t" })).body.status).toBe("completed");
});

test("a pause that was committed though its answer was lost is ended, as the client was told", async () => {
  const real = memoryStore();
  const write = async (runId, epoch, change) => {
    const written = await real.write(runId, epoch, change);
    return change.record?.run.status === "paused" ? Promise.reject(new Error("connection reset")) : written;
  };
  const hooks = [{ name: "careful", beforeTool: () => ({ ask: "?" }) }];
  const server = await serveScript(
    [calling("act")],
    { tools: { act: spyTool() }, hooks },
    { store: { ...real, write } },
  );
  const { terminal, runId } = await server.stream();
  expect(terminal.code).toBe("store_error");
  await expect.poll(() => server.get(`/v1/runs/${runId}`), PATIENT).toMatchObject({ status: "failed", approvals: [] });
});

test("close lets runs finish while it drains, refuses new ones, and interrupts the rest", async () => {
  const [quick, slow] = [stallingModel(), stallingModel()];
  const tool = { ...spyTool(), close: vi.fn() };
  const server = await serve({
    agents: { quick: { model: quick.model, tools: { tool } }, slow: { model: slow.model, tools: { tool } } },
  });
  const streams = [await server.open({ agent: "quick" }), await server.open({ agent: "slow" })];
  const follower = server.events(streams[1].runId);
  await expect
    .poll(async () => (await server.request("GET", "/metrics")).text(), PATIENT)
    .toContain("hookline_open_streams 3");
  const closed = server.app.close({ drainMs: 500 });
  quick.release();
  expect([(await server.run({ agent: "quick" })).status, (await server.request("GET", "/healthz")).status]).toEqual([
    503, 503,
  ]);
  await closed;
  const ends = await Promise.all([...streams.map((stream) => stream.rest()), follower]);
  expect(ends.map(({ terminal }) => terminal.status ?? terminal.code)).toEqual([
    "completed",
    "interrupted",
    "interrupted",
  ]);
  expect(tool.close).toHaveBeenCalledOnce();
});
