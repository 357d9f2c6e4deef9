import { memoryStore } from "hookline";
import { describe, expect, test, vi } from "vitest";
import { StoreError } from "../../src/store/store.ts";
import { serve, serveScript } from "../support/app.ts";
import { onEveryStore } from "../support/stores.ts";
import { callThenAnswer, PATIENT, spyTool } from "../support/tools.ts";

const ask = { name: "ask", beforeTool: () => ({ ask: "?" }) };
const never = () => new Promise<never>(() => {});

/** A model of the user's own, whose every call ends like this. */
const finishing = (finish: object) => ({
  name: "own",
  stream: vi.fn(async function* () {
    yield [
      { type: "text", text: "ok" },
      { type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 }, ...finish },
    ];
  }),
});

describe("a model's finish", () => {
  test.each(["end_turn", undefined])("with the reason %s ends the run, and is not published", async (reason) => {
    const model = finishing({ reason });
    const stream = await (await serve({ agents: { main: { model } } })).stream();
    expect(stream.of("step.end")).toMatchObject([{ finishReason: "other" }]);
    expect(stream.terminal.status).toBe("completed");
  });

  test.each([{ inputTokens: "1" }, { outputTokens: Number.POSITIVE_INFINITY }, { reasoningTokens: Number.NaN }])(
    "with the usage %o fails the run, and spoils no ledger",
    async (wrong) => {
      const model = finishing({ usage: { inputTokens: 1, outputTokens: 1, ...wrong } });
      const server = await serve({ agents: { main: { model } } });
      expect((await server.stream()).terminal.code).toBe("model_error");
      const [row] = (await server.get("/v1/usage")).data;
      expect([row.inputTokens, row.outputTokens].every(Number.isInteger)).toBe(true);
    },
  );

  onEveryStore((database) => {
    test("with fractions of tokens is counted in whole ones", async () => {
      const model = finishing({ usage: { inputTokens: 2.75, outputTokens: 0.25 } });
      const server = await serve({ agents: { main: { model } }, store: (await database()).open() });
      expect((await server.run()).body.status).toBe("completed");
      expect((await server.get("/v1/usage")).data).toMatchObject([{ inputTokens: 3, outputTokens: 0 }]);
    });
  });
});

test("a run whose claim the store made but did not confirm is ended, and afterRun hears of it", async () => {
  const store = memoryStore();
  const [act, afterRun] = [spyTool(), vi.fn()];
  const agent = { tools: { act }, hooks: [ask, { name: "audit", afterRun }] };
  const before = await serveScript(callThenAnswer("act"), agent, { store });
  const { id, approvals } = (await before.run()).body;
  await before.close();

  // This server has started no run of its own.
  const claim = (record) => store.claim(record).then(() => Promise.reject(new StoreError("lost")));
  const server = await serveScript(callThenAnswer("act"), agent, { store: { ...store, claim } });
  expect((await server.decide(id, approvals[0].approvalId)).status).toBe(503);
  await expect.poll(() => afterRun.mock.calls.map(([{ status }]) => status), PATIENT).toEqual(["failed"]);
  expect(act.run).not.toHaveBeenCalled();
});

test("a run that was reported failed cannot be approved, even if the store did commit its pause", async () => {
  const store = memoryStore();
  const act = spyTool();
  const write = async (runId, epoch, change) => {
    const written = await store.write(runId, epoch, change);
    if (change.record?.run.status === "paused") throw new StoreError("lost");
    return written;
  };
  // Until the decision has been tried, no sweep gets as far as the run.
  const adopt = vi.fn(() => Promise.reject(new StoreError("away")));
  const agent = { tools: { act }, hooks: [ask] };
  const server = await serveScript(callThenAnswer("act"), agent, { store: { ...store, write, adopt } });
  const { runId, terminal } = await server.stream();
  expect(terminal.code).toBe("store_error");
  const read = () => server.get(`/v1/runs/${runId}`);
  expect((await server.decide(runId, (await read()).approvals[0].approvalId)).status).toBe(503);

  adopt.mockImplementation(store.adopt);
  await expect.poll(async () => (await read()).status, PATIENT).toBe("failed");
  expect(act.run).not.toHaveBeenCalled();
});

describe("a shutdown does not wait for", () => {
  test("a budget function that never answers", async () => {
    const tenant = vi.fn(never);
    const server = await serveScript(["ok"], {}, { limits: { tokensPerDay: { tenant } } });
    server.run().catch(() => {});
    await expect.poll(() => tenant.mock.calls.length, PATIENT).toBe(1);
    await expect(server.app.close()).resolves.toBeUndefined();
  });

  test.each(["decided", "expired"])("a filter that hangs on the reason of an approval that is %s", async (how) => {
    const store = memoryStore();
    const push = vi.fn(never);
    let isPaused = false;
    const hang = { name: "hang", timeoutMs: 600_000, onText: () => (isPaused ? { push, flush: () => "" } : undefined) };
    const agent = { tools: { act: spyTool() }, hooks: [ask, hang, { name: "note", onPause: () => (isPaused = true) }] };
    const limits = how === "expired" ? { approvalMs: 1 } : {};
    const server = await serveScript(callThenAnswer("act"), agent, { store, limits });
    const { id, approvals } = (await server.run()).body;
    const decision = how === "decided" && server.decide(id, approvals[0].approvalId, "deny", "No.");
    await expect.poll(() => push.mock.calls.length, PATIENT).toBe(1);

    await server.app.close();
    if (decision) expect((await decision).status).toBe(503);
    expect((await store.run({ tenant: "default" }, id))?.run.status).toBe("paused");
  });
});
