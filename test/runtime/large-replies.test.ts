import { fallback, fromAiSdk, memoryStore, openaiCompatible, openaiResponses, ToolFailure } from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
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

test("calls that end while thread state is being saved share the next save", async () => {
  let saves = 0;
  const count = {
    name: "count",
    afterTool(_call, _result, { threadState }) {
      threadState.calls = (threadState.calls ?? 0) + 1;
      threadState.spy = { toJSON: () => void saves++ };
    },
  };
  const { run } = await testRun({ tools: { act: spyTool() }, hooks: [count] }, [
    calling(Array(16).fill("act")),
    "Done.",
  ]);
  expect(run.status).toBe("completed");
  expect(saves).toBeGreaterThan(0);
  expect(saves).toBeLessThan(10);
});

test("reasoning that interrupts the answer over a thousand times counts towards stepOutputBytes as a call does", async () => {
  const alternating = (times: number) =>
    modelOf(async function* () {
      for (let i = 0; i < times; i++) yield ["reasoning", "text"].map((type) => ({ type, text: "a" }));
      yield [FINISH];
    });
  const limits = { stepOutputBytes: 2100 };
  expect((await runOn(alternating(1001), {}, { limits })).output).toHaveLength(1001);
  expect((await runOn(alternating(1002), {}, { limits })).error.message).toContain("stepOutputBytes");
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

describe("large JSON", () => {
  const ROWS = Array.from({ length: 20_000 }, (_, id) => ({ id, name: `row "${id}"` }));
  const eventOf = ({ events }, type: string) => events.find((event) => event.type === type);
  const returning = (run, agent = {}) => testRun({ tools: { act: spyTool(run) }, ...agent }, [calling("act"), "Done."]);

  /** The most JSON that the engine was given to parse, or wrote, at once. */
  async function longestPiece(act: () => Promise<unknown>) {
    const { parse, stringify } = JSON;
    let longest = 0;
    const noted = (text) => {
      longest = Math.max(longest, text?.length ?? 0);
      return text;
    };
    Object.assign(JSON, { parse: (text) => parse(noted(text)), stringify: (...args) => noted(stringify(...args)) });
    await act().finally(() => Object.assign(JSON, { parse, stringify }));
    return longest;
  }

  test.each([
    ["returns", (output) => output],
    ["fails with", (output) => Promise.reject(new ToolFailure("No", output))],
  ])("that a tool %s is read in pieces, and cut where its whole text would be", async (_, give) => {
    const output = { rows: ROWS, text: "é".repeat(2 ** 22) };
    const limits = { toolResultBytes: 50_000 };
    const seen = [];
    const hooks = [{ name: "see", afterTool: (_, result) => void seen.push(result.output) }];
    const agent = { tools: { act: spyTool(() => give(output)) }, hooks };
    const server = await serveScript([calling("act"), "Done."], agent, { limits });
    let items;
    expect(await longestPiece(async () => ({ items } = (await server.run()).body))).toBeLessThan(100_000);
    const marker = "\n[truncated: cut to 50000 bytes]";
    expect(items.at(-2).output).toBe(JSON.stringify(output).slice(0, 50_000 - marker.length) + marker);
    expect(seen).toEqual([output]);
  });

  test("of a result is what JSON.stringify would make of it", async () => {
    const odd = [undefined, Number.NaN, new Date(0), () => 1, new Map(), Object("a"), { toJSON: () => 1, rows: ROWS }];
    const keyed = { ...JSON.parse('{ "__proto__": 1 }'), ...odd };
    const output = { ...keyed, list: [...odd, ...ROWS.slice(0, 3000), ...odd], gone: { toJSON() {}, rows: ROWS } };
    const result = eventOf(await returning(() => output), "tool.result");
    expect(result.output).toStrictEqual(JSON.parse(JSON.stringify(output)));
  });

  test("of a result is an error if it has a cycle or nests too deep", async () => {
    const cyclic = { rows: ROWS, all: [] };
    cyclic.all.push(cyclic);
    expect(eventOf(await returning(() => cyclic), "tool.result").status).toBe("error");
    const deep = [...ROWS, JSON.parse(`${"[".repeat(64)}${"]".repeat(64)}`)];
    expect(eventOf(await returning(() => deep), "tool.result").output).toBe("The result nests deeper than 64.");
  });

  test("of a call is parsed in pieces, and can be rewritten by onEvent", async () => {
    const act = spyTool(({ rows }) => rows.length);
    const trim = (event) => (event.type === "tool.call" ? { ...event, input: { rows: [] } } : undefined);
    const hooks = [
      { name: "see", eventModes: ["blocking"], onEvent() {} },
      { name: "trim", eventModes: ["blocking"], onEvent: trim },
    ];
    const calls = [{ name: "act", arguments: JSON.stringify({ rows: ROWS }) }];
    const server = await serveScript([{ calls }, "Done."], { tools: { act }, hooks });
    let items;
    expect(await longestPiece(async () => ({ items } = (await server.run()).body))).toBeLessThan(100_000);
    expect(act.run.mock.calls[0][0]).toEqual({ rows: ROWS });
    expect(items.slice(1, 3)).toMatchObject([{ input: { rows: [] } }, { output: ROWS.length }]);
  });

  test.each([
    ["not exact", "9007199254740993"],
    ["not exact", "1e999"],
    ["nested deeper than 64", "[".repeat(100)],
    ["not JSON", "01"],
  ])("of a call is still found to be %s at its end", async (problem, last) => {
    const calls = [{ name: "act", arguments: `{"a":[${"1,".repeat(40_000)}${last}]}` }];
    const result = await testRun({ tools: { act: spyTool() } }, [{ calls }, "Done."]);
    expect(eventOf(result, "tool.result").output).toContain(problem);
  });

  test("of a typed answer is published whole", async () => {
    const server = await serveScript([JSON.stringify({ rows: ROWS })], { output: z.object({ rows: z.any() }) });
    const { frames } = await server.stream();
    expect(frames.find(({ type }) => type === "run.complete").object).toEqual({ rows: ROWS });
  });

  test("of a frame is parsed in pieces, and the frames after it keep their order", async () => {
    const frames = [
      chunk({ content: "a" }),
      { ...chunk({ content: "b" }), rows: ROWS },
      chunk({ content: "c" }, "stop"),
    ];
    const model = openaiCompatible(answering(frames.map(frame).join("")));
    expect(await longestPiece(async () => expect((await runOn(model)).output).toBe("abc"))).toBeLessThan(100_000);
  });

  test("fails the call past a million values, in a frame, a reply's calls or an answer", async () => {
    const half = `[${"0,".repeat(500_000)}0]`;
    const calls = [0, 1].map(() => ({ name: "act", arguments: half }));
    const runs = [
      await runOn(openaiCompatible(answering(`data: {"a":${half},"b":${half}}\n\n`))),
      (await (await serveScript([{ calls }])).run()).body,
      (await (await serveScript([`[${half},${half}]`], { output: z.any() })).run()).body,
    ];
    for (const { error } of runs) {
      expect(error).toMatchObject({
        code: "model_error",
        message: expect.stringContaining("more than 1000000 values"),
      });
    }
  });

  test("of a long text is whole in the events in which Responses repeats it", async () => {
    const text = 'a "word"\n'.repeat(10_000);
    const server = await serveScript([{ reasoning: text.toUpperCase(), text: text.match(/.{1,5000}/gs) }]);
    const response = await server.request("POST", "/v1/responses", { model: "main", input: "hi", stream: true });
    const events = (await response.text()).match(/(?<=^data: ).*/gm).map((line) => JSON.parse(line));
    expect(events.find(({ type }) => type === "response.output_text.done").text).toBe(text);
    expect(events.at(-1).response.output).toMatchObject([
      { summary: [{ text: text.toUpperCase() }] },
      { content: [{ text }] },
    ]);
  });
});
