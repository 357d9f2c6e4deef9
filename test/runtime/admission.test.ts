import { setTimeout as sleep } from "node:timers/promises";
import { agentTool, memoryStore } from "hookline";
import { scriptedModel } from "hookline/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";
import { PEOPLE } from "../support/people.ts";
import { onEveryStore } from "../support/stores.ts";
import { calling, callThenAnswer, PATIENT, spyTool } from "../support/tools.ts";

const ask = { name: "ask", beforeTool: () => ({ ask: "?" }) };

/** Counts how many calls of `work` are under way at once. */
function crowd() {
  const count = { now: 0, most: 0, done: 0 };
  const join = async (pending: Promise<unknown> = sleep(2)) => {
    count.most = Math.max(count.most, ++count.now);
    await pending;
    count.now--;
    count.done++;
    return "ok";
  };
  return { count, join };
}

test("approvals that expired while the server was down take at most half of activeRuns", async () => {
  const store = memoryStore();
  const agent = { tools: { act: spyTool() }, hooks: [ask] };
  const clock = vi.spyOn(Date, "now").mockReturnValue(Date.now() - 2 * 24 * 3600_000);
  const before = await serveScript(() => calling("act"), agent, { store });
  for (let i = 0; i < 40; i++) await before.run();
  clock.mockRestore();
  await before.close();

  const { count, join } = crowd();
  const gate = Promise.withResolvers<void>();
  const script = ({ messages }) => (messages.length > 1 ? join(gate.promise) : "hello");
  const server = await serveScript(script, agent, { store, limits: { activeRuns: 6 } });
  await server.run();
  await expect.poll(() => count.now, PATIENT).toBe(3);
  expect((await server.run()).body.output).toBe("hello");
  gate.resolve();
  await expect.poll(() => count.done, PATIENT).toBe(40);
  expect(count.most).toBe(3);
});

test.each([
  [1, 1],
  [8, 5],
])("with activeRuns %i, 30 sub-agents that each have their own run %i at a time", async (activeRuns, most) => {
  const { count, join } = crowd();
  const via = (agent: string) => ({ [agent]: agentTool({ agent, description: "Help" }) });
  const agents = {
    middle: { model: scriptedModel(callThenAnswer("leaf", { input: "go" })), tools: via("leaf"), internal: true },
    leaf: { model: scriptedModel(() => join()), internal: true },
  };
  const script = callThenAnswer(Array(30).fill("middle"), { input: "go" });
  const { body } = await (
    await serveScript(script, { tools: via("middle") }, { agents, limits: { activeRuns } })
  ).run();
  expect(body.items.filter(({ status }) => status === "ok")).toHaveLength(30);
  expect(count.most).toBeLessThanOrEqual(most);
});

test.each(["afterRun", "onPause", "beforeInbound"])("closing does not wait out a hung %s", async (point) => {
  const reached = Promise.withResolvers<void>();
  const hang = { name: "hang", timeoutMs: 600_000, [point]: () => new Promise(() => reached.resolve()) };
  const server = await serveScript([point === "onPause" ? calling("act") : "ok"], {
    tools: { act: spyTool() },
    hooks: [ask, hang],
  });
  const answered = server.run();
  await reached.promise;
  await server.app.close();
  expect((await answered).status).toBe(point === "beforeInbound" ? 503 : 200);
});

test("a client that leaves during beforeInbound starts no run", async () => {
  const reached = Promise.withResolvers<AbortSignal>();
  const hooks = [{ name: "slow", beforeInbound: (_, { signal }) => new Promise(() => reached.resolve(signal)) }];
  const server = await serveScript([], { hooks });
  const client = new AbortController();
  server
    .request("POST", "/v1/runs/stream", { input: "hi", onDisconnect: "continue" }, {}, client.signal)
    .catch(() => {});
  const signal = await reached.promise;
  client.abort();
  await expect.poll(() => signal.aborted, PATIENT).toBe(true);
  expect((await server.get("/v1/runs")).data).toEqual([]);
});

onEveryStore((database) => {
  test("retention tells afterRun of a paused run before it deletes its thread", async () => {
    const afterRun = vi.fn();
    const config = { store: (await database()).open(), limits: { retentionMs: 1 } };
    const server = await serveScript(
      [calling("act")],
      { tools: { act: spyTool() }, hooks: [{ ...ask, afterRun }] },
      config,
    );
    await server.run();
    await expect.poll(async () => (await server.get("/v1/threads")).data, PATIENT).toEqual([]);
    expect(afterRun.mock.calls.map(([{ status }]) => status)).toEqual(["cancelled"]);
  });
});

/** An `afterRun` that waits until it is released, unless the run is bob's, and counts the runs that are in it. */
function hungAfterRun() {
  const { count, join } = crowd();
  const gate = Promise.withResolvers<void>();
  const afterRun = async (_, { auth }) => void (auth.user === "bob" || (await join(gate.promise)));
  return { count, release: gate.resolve, hook: { name: "hung", afterRun } };
}

onEveryStore((database) => {
  test("erasure cancels a user's runs side by side, and none that they began in another's thread", async () => {
    const { count, release, hook } = hungAfterRun();
    const agent = { tools: { act: spyTool() }, hooks: [ask, hook] };
    const server = await serveScript(() => calling("act"), agent, { auth: PEOPLE, store: (await database()).open() });
    const [root, bob] = ["root", "bob"].map(server.as);
    const { body: earlier } = await bob.run({ threadId: "bobs" });
    await bob.post(`/v1/runs/${earlier.id}/cancel`);
    const { body: guest } = await root.run({ threadId: "bobs" });
    await Promise.all(Array.from({ length: 5 }, () => root.run()));

    const erased = root.request("DELETE", "/v1/users/root");
    await expect.poll(() => count.now, PATIENT).toBe(5);
    release();
    expect((await erased).status).toBe(204);
    expect((await root.get("/v1/runs?status=paused")).data.map(({ id }) => id)).toEqual([guest.id]);
  });
});

test("an erasure succeeds when another has deleted the run that it was about to cancel", async () => {
  const store = memoryStore();
  const agent = { tools: { act: spyTool() }, hooks: [ask] };
  const ann = (await serveScript(() => calling("act"), agent, { auth: PEOPLE, store })).as("ann");
  await ann.run();
  const erase = async () => (await ann.request("DELETE", "/v1/users/ann")).status;
  let other: number | undefined;
  vi.spyOn(store, "runs").mockImplementationOnce(async () => {
    other = await erase();
    return { data: [], nextCursor: null };
  });
  expect([await erase(), other]).toEqual([204, 204]);
});

test.each([
  ["erasure", 64],
  ["retention", 35],
])("under a hung afterRun, %s ends %i of 70 paused runs at once", async (way, most) => {
  const { count, release, hook } = hungAfterRun();
  const limits = { activeRuns: 70, retentionMs: 3600_000 };
  const agent = { tools: { act: spyTool() }, hooks: [ask, hook] };
  const ann = (await serveScript(() => calling("act"), agent, { auth: PEOPLE, limits })).as("ann");
  await Promise.all(Array.from({ length: 70 }, () => ann.run()));
  if (way === "erasure") void ann.request("DELETE", "/v1/users/ann").catch(() => {});
  else passTime(2 * 3600_000);
  await expect.poll(() => count.now, PATIENT).toBe(most);
  release();
  await expect.poll(async () => (await ann.get("/v1/threads")).data, PATIENT).toEqual([]);
  expect(count).toEqual({ now: 0, most, done: 70 });
});

test("a filter that hangs on one expiry holds up no later one", async () => {
  const reached = Promise.withResolvers<void>();
  const filter = (ctx) => ({
    push: (text) => (ctx.metadata.hang && /expired/.test(text) ? new Promise(() => reached.resolve()) : text),
    flush: () => "",
  });
  const hooks = [ask, { name: "filter", timeoutMs: 600_000, onText: filter }];
  const server = await serveScript(
    callThenAnswer("act"),
    { tools: { act: spyTool() }, hooks },
    { limits: { approvalMs: 1 } },
  );
  await server.run({ metadata: { hang: true } });
  await reached.promise;
  const { body } = await server.run();
  await expect.poll(async () => (await server.get(`/v1/runs/${body.id}`)).status, PATIENT).toBe("completed");
});

function passTime(ms: number) {
  const now = Date.now;
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now() + ms);
  onTestFinished(() => clock.mockRestore());
}
