import { type Hook, memoryStore, redact, tool } from "hookline";
import { checkChunking, testRun } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";

const shout: Hook = {
  name: "shout",
  onEvent: (e) => (e.type === "text.delta" ? { ...e, text: e.text.toUpperCase() } : e),
};
const order = () => tool({ description: "", input: z.object({ id: z.string() }), run: vi.fn(({ id }) => `#${id}`) });
const CALL = [{ calls: [{ name: "order", input: { id: "7" } }] }, ["It ", "shipped."]];

describe("testRun", () => {
  test("runs a module that has a budget in dollars, and spends none of it", async () => {
    const config = {
      agents: { main: { model: { name: "real", stream: vi.fn() } } },
      limits: { costPerDay: { tenant: 1 } },
    };
    expect((await testRun(config, [["Hi."]])).run).toMatchObject({ output: "Hi.", usage: { cost: 0 } });
  });

  test("runs the real hooks and tools, and none of the models, store or log", async () => {
    const [stream, open, write, close] = [vi.fn(), vi.fn(), vi.fn(), vi.fn()];
    const config = {
      agents: { main: { model: { name: "real", stream }, tools: { order: { ...order(), close } } } },
      hooks: [shout],
      store: { ...memoryStore(), open },
      log: { write },
    };
    const result = await testRun(async () => config, CALL, { input: "where is 7?" });
    expect(result.text).toBe("IT SHIPPED.");
    expect(result.events.at(-1)).toMatchObject({ type: "run.complete" });
    expect(result.terminal).toEqual({ type: "done", runId: result.run.id, status: "completed" });
    expect(result.items).toMatchObject([
      { text: "where is 7?" },
      { name: "order" },
      { output: "#7" },
      { text: "IT SHIPPED." },
    ]);
    expect(result.requests).toHaveLength(2);
    expect(result.logs).toMatchObject([{ msg: "run completed" }]);
    for (const real of [stream, open, write, close]) expect(real).not.toHaveBeenCalled();
  });

  test("a blocking run has no frames, and skips onEvent", async () => {
    const result = await testRun({ hooks: [shout] }, ["hi"], { mode: "blocking" });
    expect(result).toMatchObject({ events: [], terminal: null, run: { output: "hi" } });
  });

  test("a failed run is a result, and a refused request rejects", async () => {
    const failed = await testRun({ hooks: [{ name: "bad", onEvent: () => Promise.reject("no") }] }, ["hi"]);
    expect(failed.terminal).toMatchObject({ type: "error", code: "run_event_hook_error", hook: "bad" });
    const door: Hook = {
      name: "door",
      beforeInbound: (_, { auth, headers, metadata }) => ({
        block: `${auth.tenant} ${headers.get("x-a")} ${metadata.b}`,
      }),
    };
    const refused = testRun({ hooks: [door] }, [], { tenant: "acme", headers: { "x-a": "1" }, metadata: { b: 2 } });
    await expect(refused).rejects.toMatchObject({ code: "inbound_blocked", message: "acme 1 2" });
  });

  test.for([
    [undefined, "paused", 0],
    [() => true, "completed", 1],
    [() => false, "completed", 0],
  ] as const)("decides approvals with approve = %s", async ([approve, status, calls]) => {
    const tools = { order: order() };
    const hooks = [{ name: "ask", beforeTool: () => ({ ask: "sure?" }) }];
    const { terminal } = await testRun({ hooks, tools }, CALL, { approve });
    expect(terminal).toMatchObject({ status });
    expect(tools.order.run).toHaveBeenCalledTimes(calls);
  });
});

describe("checkChunking", () => {
  const perDelta: Hook = {
    name: "naive",
    onText: () => ({ push: (text) => text.replace("cat", "***"), flush: () => "" }),
  };

  test("passes an exact filter on every cut", async () => {
    const result = await checkChunking([redact({ values: ["cat"] })], "a cat 🐈");
    expect(result).toEqual({ ok: true, expected: "a [REDACTED] 🐈", tried: 8 });
  });

  test.for(["text", "reasoning"] as const)("reports the first cut of %s that differs", async (channel) => {
    const result = await checkChunking([perDelta], "a cat", { channel });
    expect(result).toEqual({ ok: false, expected: "a ***", deltas: ["a c", "at"], actual: "a cat" });
  });

  test("finds a filter that remembers only one delta", async () => {
    const onText = () => {
      let last = "";
      const push = (text: string) => {
        const [out, next] = (last + text).includes("cat") ? [(last + text).replace("cat", "***"), ""] : [last, text];
        last = next;
        return out;
      };
      return { push, flush: () => last };
    };
    expect(await checkChunking([{ name: "pair", onText }], "a cat")).toMatchObject({ ok: false, deltas: [..."a cat"] });
  });

  test("does not pass hooks that let nothing be compared", async () => {
    const broken: Hook = { name: "broken", onText: () => Promise.reject(new Error()) };
    await expect(checkChunking([broken], "a cat")).rejects.toThrow(/nothing to compare.*"broken"/);
    const cached: Hook = { name: "cached", beforeRun: () => ({ respond: "hi" }) };
    await expect(checkChunking([cached], "a cat")).rejects.toThrow(/in the model's place/);
  });
});

test("testRun has a user, an approver and a client", async () => {
  const locate = tool({ description: "Where the user is", input: z.object({}) });
  const seen = [];
  const hook = {
    name: "h",
    beforeTool: () => ({ ask: "?" }),
    afterTool: (call, _, { auth }) => void seen.push(auth, call.approval.by),
  };
  const { run } = await testRun({ tools: { locate }, hooks: [hook] }, [{ calls: [{ name: "locate" }] }, "ok"], {
    user: "ann",
    role: "user",
    claims: { plan: "gold" },
    approve: () => true,
    approver: "sam",
    runTool: ({ name }) => `${name}: Paris`,
  });
  expect(seen).toEqual([
    { tenant: "default", user: "ann", role: "user", claims: { plan: "gold" }, canApprove: false },
    "sam",
  ]);
  expect(run.items[2]).toMatchObject({ status: "ok", output: "locate: Paris" });
});

test("a mistake that would make a test pass is refused", async () => {
  const agent = { tools: { order: order() }, hooks: [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }) }] };
  for (const denial of ["deny", { decision: "deny" }])
    await expect(testRun(agent, CALL, { approve: () => denial })).rejects.toThrow("true or false");
  await expect(checkChunking([shout], "a cat", { channel: "text.delta" })).rejects.toThrow("channel must be");
});
