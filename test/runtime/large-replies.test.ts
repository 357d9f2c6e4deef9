import { fallback, fromAiSdk, memoryStore, openaiCompatible, openaiResponses } from "hookline";
import { describe, expect, test, vi } from "vitest";
import { serve, serveScript } from "../support/app.ts";
import { calling, spyTool } from "../support/tools.ts";
import { chunk, frame } from "../support/upstream.ts";

const FINISH = { type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 } };
const COUNT = 10_000;

/** The most times that `act` called `work` in one turn of the event loop. */
async function mostInOneTurn(act: (work: () => undefined) => Promise<unknown>) {
  let [count, most] = [0, 0];
  let timer = setImmediate(function tick() {
    count = 0;
    timer = setImmediate(tick);
  });
  await act(() => {
    most = Math.max(most, ++count);
  }).finally(() => clearImmediate(timer));
  expect(most).toBeGreaterThan(0);
  return most;
}

const modelOf = (stream) => ({ name: "own", stream });
const runOn = async (model, agent = {}, config = {}) =>
  (await (await serve({ ...config, agents: { main: { model, ...agent } } })).run()).body;
const answering = (body: string) => ({
  model: "mock",
  fetch: async () => new Response(new TextEncoder().encode(body)),
});

describe("other requests get a turn", () => {
  const spinning = (work) =>
    modelOf(async function* () {
      for (let i = 0; i < COUNT; i++) yield work() ?? [];
      yield [FINISH];
    });
  const spinningSdk = (work) => {
    let left = COUNT;
    const next = () => work() ?? (left-- > 0 ? { type: "raw" } : { type: "finish", finishReason: "stop" });
    const stream = new ReadableStream({ pull: (controller) => controller.enqueue(next()) });
    return fromAiSdk({ specificationVersion: "v2", modelId: "own", doStream: async () => ({ stream }) });
  };

  test.each([
    ["a model", spinning],
    ["a fallback's model", (work) => fallback([spinning(work)])],
    ["an AI SDK model", spinningSdk],
  ])("while %s never waits", async (_, make) => {
    const most = await mostInOneTurn(async (work) => expect((await runOn(make(work))).status).toBe("completed"));
    expect(most).toBeLessThan(COUNT / 2);
  });

  test("within one batch, whose deltas all arrive in order", async () => {
    const texts = Array.from({ length: COUNT }, (_, i) => `${i} `);
    const model = modelOf(async function* () {
      yield [...texts.map((text) => ({ type: "text", text })), FINISH];
    });
    const most = await mostInOneTurn(async (work) => {
      // Nothing passes the filter until its end, so it is not the exit that gives way.
      let held = "";
      const push = (text) => {
        held += work() ?? text;
        return "";
      };
      const hold = {
        name: "hold",
        onText: ({ channel }) => (channel === "text" ? { push, flush: () => held } : undefined),
      };
      expect((await runOn(model, { hooks: [hold] })).output).toBe(texts.join(""));
    });
    expect(most).toBeLessThan(COUNT / 2);
  });

  test("within one read that has no output", async () => {
    const idle = `data: {"idle":"${"x".repeat(200)}"}\n\n`;
    const model = openaiCompatible(answering(idle.repeat(COUNT) + frame(chunk({ content: "Hi" }, "stop"))));
    const { parse } = JSON;
    const most = await mostInOneTurn(async (work) => {
      const spy = vi.spyOn(JSON, "parse").mockImplementation((text) => work() ?? parse(text));
      expect((await runOn(model).finally(() => spy.mockRestore())).output).toBe("Hi");
    });
    expect(most).toBeLessThan(COUNT / 2);
  });

  test("while a tool emits to nobody", async () => {
    const most = await mostInOneTurn(async (work) => {
      const act = spyTool(async (_, ctx) => {
        for (let i = 0; i < COUNT; i++) await ctx.emit("tick", work());
      });
      await (await serveScript([calling("act"), "Done."], { tools: { act } })).run();
    });
    expect(most).toBeLessThan(COUNT / 2);
  });

  test.each(["beforeTool", "run", "afterTool"])("among many calls, at %s, which still run side by side", async (at) => {
    const CALLS = 40;
    const most = await mostInOneTurn(async (work) => {
      const slow = (here: string) => {
        if (here === at) for (const end = performance.now() + 3 + (work() ?? 0); performance.now() < end; );
      };
      const all = Promise.withResolvers<void>();
      const act = spyTool(() => {
        slow("run");
        if (act.run.mock.calls.length === CALLS) all.resolve();
        return all.promise;
      });
      const hooks = [{ name: "slow", beforeTool: () => slow("beforeTool"), afterTool: () => slow("afterTool") }];
      const server = await serveScript([calling(Array(CALLS).fill("act")), "Done."], { tools: { act }, hooks });
      expect((await server.run()).body.output).toBe("Done.");
    });
    expect(most).toBeLessThan(CALLS / 2);
  });
});

test("a burst of events is committed in a few parts, in order", async () => {
  const store = memoryStore();
  const { write } = store;
  const sizes: number[] = [];
  store.write = async (id, epoch, change) => {
    sizes.push(change.frames?.lines.length ?? 0);
    await new Promise(setImmediate);
    return write.call(store, id, epoch, change);
  };
  const act = spyTool((_, ctx) => {
    for (let i = 0; i < COUNT; i++) void ctx.emit("tick", i);
  });
  const { frames } = await (await serveScript([calling("act"), "Done."], { tools: { act } }, { store })).stream();
  expect(frames.flatMap(({ type, data }) => (type === "custom" ? data : []))).toEqual([...Array(COUNT).keys()]);
  expect(sizes.length).toBeLessThan(50);
  expect(Math.max(...sizes)).toBeLessThan(COUNT / 2);
});

test("reasoning that interrupts the answer counts towards stepOutputBytes as a call does", async () => {
  const alternating = (times: number) =>
    modelOf(async function* () {
      for (let i = 0; i < times; i++) yield ["reasoning", "text"].map((type) => ({ type, text: "a" }));
      yield [FINISH];
    });
  const limits = { stepOutputBytes: 1000 };
  expect((await runOn(alternating(4), {}, { limits })).output).toBe("aaaa");
  expect((await runOn(alternating(5), {}, { limits })).error.message).toContain("stepOutputBytes");
});

test("a Responses delta that names no item goes to the latest of its kind", async () => {
  const added = (type: string) => ({ type: "response.output_item.added", item: { type } });
  const delta = (delta: string) => ({ type: "response.output_text.delta", delta });
  const done = {
    type: "response.output_item.done",
    output_index: 2,
    item: { type: "message", content: [{ text: "bc" }] },
  };
  const frames = [
    added("message"),
    delta("a"),
    { ...added("message"), output_index: 2 },
    added("reasoning"),
    delta("b"),
    done,
  ];
  const model = openaiResponses(answering([...frames, { type: "response.completed" }].map(frame).join("")));
  expect((await runOn(model)).output).toBe("abc");
});
