import { setTimeout as sleep } from "node:timers/promises";
import { agentTool, HookError, ModelError, mask, partsOf, redact } from "hookline";
import { scriptedModel, testRun } from "hookline/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { serve, serveScript } from "../support/app.ts";
import { aborted, calling, PATIENT, spyTool, stallingModel } from "../support/tools.ts";

const TOKEN = `ghp_${"Zq7Xw2Kp9Lm4Vb8Nc3Rt6Hy1Jd5Fg0SaQe8U"}`;
const finish = { type: "finish", reason: "stop", usage: { inputTokens: 500, outputTokens: 500 } };
const around = (aroundModel, more = {}) => ({ name: "around", aroundModel, ...more });

/** Adds its name to the instructions on the way in, and to the text on the way out. */
const signing = (name: string, more = {}) => ({
  name,
  ...more,
  async *aroundModel(request, next) {
    for await (const batch of next({ ...request, instructions: `${request.instructions} ${name}` })) {
      yield batch.map((event) => (event.type === "text" ? { ...event, text: `${event.text} ${name}` } : event));
    }
  },
});

/** Answers in the model's place if anything inside it fails. */
const rescue = around(async function* (request, next) {
  try {
    yield* next(request);
  } catch {
    yield [{ type: "text", text: "Fine" }, finish];
  }
});

describe.each(["stream", "blocking"])("in a %s run", (mode) => {
  test("the first hook is outermost, and innermost ones lie inside all others", async () => {
    const hooks = [signing("x", { innermost: true }), signing("a"), signing("y", { innermost: true }), signing("b")];
    const { requests, run } = await testRun({ instructions: "Go", hooks }, ["Hi"], { mode });
    expect([requests[0].instructions, run.output]).toEqual(["Go a b x y", "Hi y x b a"]);
  });

  test("a hook's own answer passes the filters, runs its calls, and spends no tokens", async () => {
    const act = spyTool();
    const hook = around(async function* ({ messages }) {
      if (messages.length > 1) yield [{ type: "text", text: `key ${TOKEN}` }, finish];
      else yield [{ type: "call", name: "act" }, { type: "arguments", index: 0, text: '{"a":1}' }, finish];
    });
    const { requests, run } = await testRun({ hooks: [hook, redact()], tools: { act } }, [], { mode });
    expect(run).toMatchObject({ output: "key [REDACTED]", usage: { inputTokens: 0, outputTokens: 0 }, model: null });
    expect([requests, act.run.mock.calls[0][0]]).toEqual([[], { a: 1 }]);
  });

  test("a hook that returns a block ends the run, and what the filters held is dropped", async () => {
    const hook = around(async function* () {
      yield [{ type: "text", text: `So ${TOKEN.slice(0, 20)}` }];
      return { block: "Not today" };
    });
    const result = await testRun({ hooks: [signing("outer", { innermost: true }), hook, redact()] }, [], { mode });
    expect(result.run).toMatchObject({ status: "blocked", reason: "Not today" });
    expect(JSON.stringify(result)).not.toContain("ghp_");
  });
});

test("it comes after transformContext, and mask sees what it adds whatever their order", async () => {
  const add = { name: "add", transformContext: (messages) => [{ role: "user", content: "first" }, ...messages] };
  const hook = around((request, next) =>
    next({ ...request, instructions: `${request.messages[0].content} ada@example.com` }),
  );
  const { requests } = await testRun({ hooks: [mask(), hook, add] }, ["Hi"]);
  expect(requests[0].instructions).toMatch(/^first <EMAIL_\w+>$/);
});

test("returning nothing changes nothing, and an edit in place counts for one call only", async () => {
  const edit = around((request, next) => {
    request.messages[0].content += "!";
    request.tools[0].description += "!";
    return next(request);
  });
  const idle = { name: "idle", aroundModel: (request) => void request.messages.pop() };
  const { requests } = await testRun({ hooks: [idle, edit], tools: { act: spyTool() } }, [calling("act"), "Done."]);
  expect(requests.map(({ messages, tools }) => [messages[0].content, messages.length, tools[0].description])).toEqual([
    ["hello!", 1, "For tests!"],
    ["hello!", 3, "For tests!"],
  ]);
});

test("each next is counted, in the step, the run and the ledger, even one that is given up", async () => {
  const usage = { inputTokens: 10, outputTokens: 3 };
  const hook = around(async function* (request, next) {
    for await (const _ of next(request)) break;
    for await (const _ of next(request));
    yield* next(request);
  });
  const server = await serveScript(() => ({ text: "abcd", usage }), { hooks: [hook] });
  const { of, text } = await server.stream();
  const [{ usage: spent }] = of("step.end");
  expect([text, server.model.requests.length]).toEqual(["abcd", 3]);
  expect(spent).toMatchObject({ outputTokens: 7, estimated: true });
  expect(spent.inputTokens).toBeGreaterThan(20);
  expect(of("run.complete")[0].usage).toEqual(spent);
  expect((await server.get("/v1/usage")).data).toMatchObject([{ runs: 1, inputTokens: spent.inputTokens }]);
});

test("two replies in a row are one: a secret across them is caught, and their calls stay apart", async () => {
  const act = spyTool();
  const twice = around(async function* (request, next) {
    yield* next(request);
    if (request.messages.length === 1) yield* next(request);
  });
  const halves = [TOKEN.slice(0, 20), TOKEN.slice(20)];
  expect((await testRun({ hooks: [twice, redact()] }, halves)).text).toBe("[REDACTED]");
  await testRun({ hooks: [twice], tools: { act } }, [calling("act", { n: 1 }), calling("act", { n: 2 }), "Done."]);
  expect(act.run.mock.calls.map(([input]) => input)).toEqual([{ n: 1 }, { n: 2 }]);
});

test("a hook can answer a model's failure by calling again", async () => {
  const retry = around(async function* (request, next) {
    try {
      yield* next(request);
    } catch (error) {
      if (error instanceof ModelError) yield* next(request);
    }
  });
  expect((await testRun({ hooks: [retry] }, [{ error: "busy" }, "Hi"])).run.output).toBe("Hi");
});

test("it wraps a summary's call and a sub-agent's, and ctx says which", async () => {
  const seen = [];
  const hook = around((_request, _next, { agent, purpose }) => void seen.push(`${agent} ${purpose}`));
  const compaction = { maxTokens: 100, keepLast: 1, model: scriptedModel(() => "Summary") };
  const tools = { ask: agentTool({ agent: "helper", description: "" }) };
  const script = ["Noted", calling("ask", { input: "Look" }), "Done."];
  const agents = { helper: { model: scriptedModel(["Found"]) } };
  const server = await serveScript(script, { hooks: [hook], compaction, tools }, { agents });
  await server.run({ agent: "main", threadId: "t" });
  await server.run({ agent: "main", threadId: "t", input: "word ".repeat(200) });
  expect(new Set(seen)).toEqual(new Set(["main step", "main compaction", "helper step"]));
});

describe("failures", () => {
  const yielding = (...batches) =>
    async function* () {
      yield* batches;
    };

  test.each([
    ["throws at once", () => JSON.parse("raw"), "it threw"],
    ["throws a HookError", () => Promise.reject(new HookError("no credit")), "no credit"],
    ["throws a ModelError of its own", () => Promise.reject(new ModelError("raw")), "it threw"],
    [
      "gives an iterator that throws",
      () => ({ [Symbol.asyncIterator]: () => ({ next: () => JSON.parse("raw") }) }),
      "it threw",
    ],
    ["returns no stream", () => "raw", "it returned a wrong value"],
    ["yields an event with no batch", yielding({ type: "text", text: "raw" }), "it returned a wrong value"],
    ["yields an unknown event", yielding([{ type: "raw" }]), "it returned a wrong value"],
    ["ends with no finish", yielding([{ type: "text", text: "" }]), "it ended its reply without a finish event"],
    ["hangs", () => new Promise(() => {}), "it timed out after 200 ms"],
    ["forgets to return", (request, next) => void next(request), "it did not return what next() gave"],
    ["forgets to await", (_, next) => next(Promise.reject(new Error("raw"))), "it passed a promise to next()"],
    [
      "returns where it should yield",
      async function* (request, next) {
        yield [];
        return next(request);
      },
      "which must yield* it",
    ],
    ["misspells a field", (request, next) => next({ ...request, instruction: "raw" }), 'at the key "instruction"'],
    [
      "sends a wrong message",
      (request, next) => next({ ...request, messages: [{ role: "user" }] }),
      "messages[0].content",
    ],
  ])("a hook that %s ends the stream with one labelled frame", async (_, aroundModel, why) => {
    const server = await serveScript(["Hi"], { hooks: [signing("outer"), around(aroundModel, { timeoutMs: 200 })] });
    const { terminal, raw, runId } = await server.stream();
    expect(terminal).toMatchObject({ code: "hook_error", label: "around model hook error", hook: "around" });
    expect(terminal.message).toContain(why);
    expect([raw.includes("raw"), server.model.requests]).toEqual([false, []]);
    const { hooks } = await server.get(`/v1/runs/${runId}/trace`);
    expect(hooks.filter(({ failures }) => failures > 0)).toMatchObject([{ name: "around", point: "aroundModel" }]);
  });

  test("a ModelError that a hook lets through stays one", async () => {
    const { run } = await testRun({ hooks: [signing("a"), signing("b")] }, [{ text: "Hi", error: "down" }]);
    expect(run.error).toMatchObject({ code: "model_error" });
  });

  test("an outer hook cannot rescue the run from an inner one's failure", async () => {
    const { run, text } = await testRun({ hooks: [rescue, { name: "bad", aroundModel: () => 1 }] }, []);
    expect([run.error.hook, text]).toEqual(["bad", ""]);
  });

  test.each([
    ["maps the reply", (request, next) => next(request).map((batch) => batch)],
    ["returns nothing", () => {}],
  ])("a run that fails as a hook that %s opens its call leaves no rejection unhandled", async (_, aroundModel) => {
    const onUnhandled = vi.fn();
    process.on("unhandledRejection", onUnhandled);
    onTestFinished(() => void process.off("unhandledRejection", onUnhandled));
    let isOpening = false;
    const opening = around((request, next) => {
      isOpening = true;
      return aroundModel(request, next);
    });
    function onEvent() {
      if (isOpening) throw new Error("no");
    }
    const hooks = [signing("outer"), opening, { name: "failing", events: ["context.info"], onEvent }];
    // Now and then the call gives other requests a turn first, and the run then fails only after it has opened.
    for (let i = 0; i < 10; i++) {
      isOpening = false;
      expect((await testRun({ hooks }, ["Hi"])).run.error.hook).toBe("failing");
    }
    await sleep(0);
    expect(onUnhandled).not.toHaveBeenCalled();
  });

  test("time spent waiting for the model does not count towards the timeout", async () => {
    const { run } = await testRun({ hooks: [signing("a", { timeoutMs: 300 })] }, () => sleep(700).then(() => "Hi"));
    expect(run.output).toBe("Hi a");
  });

  test("what a hook yields is held to stepOutputBytes", async () => {
    const endless = around(async function* () {
      for (;;) yield [{ type: "text", text: "x".repeat(100) }];
    });
    const server = await serveScript([], { hooks: [endless] }, { limits: { stepOutputBytes: 1000 } });
    expect((await server.stream()).terminal.message).toContain("stepOutputBytes");
  });
});

test.each([0, 30])("a wrong request fails at the first read, if a step of its check takes %d ms", async (ms) => {
  const seen = [];
  const hook = around(async function* (request, next) {
    const wrong = { ...request, messages: [...Array(100).fill(request.messages[0]), { role: "user" }] };
    let now = performance.now();
    const clock = vi.spyOn(performance, "now").mockImplementation(() => (now += ms));
    const reply = next(wrong);
    clock.mockRestore();
    await sleep(5);
    seen.push(request.signal.aborted);
    yield* reply;
  });
  const { run } = await testRun({ hooks: [hook] }, []);
  expect([seen, run.error.message]).toEqual([[false], expect.stringContaining("messages[100].content")]);
});

/** A mapped reply that is returned takes a shorter path than one that is read, and must behave the same. */
describe.each([
  ["returned", (mapper, more?) => around((request, next) => next(request).map(mapper), more)],
  [
    "read by a generator",
    (mapper, more?) =>
      around(async function* (request, next) {
        yield* next(request).map(mapper);
      }, more),
  ],
])("a mapped reply that is %s", (_, mapping) => {
  const shout = (batch) => batch.map((event) => (event.type === "text" ? { ...event, text: `${event.text}!` } : event));

  test.each([
    ["plain", shout],
    ["async", async (batch) => shout(batch)],
  ])("has each batch changed by a mapper that is %s, and counts as one call", async (_, mapper) => {
    const server = await serveScript([["a", "b", "c"]], { hooks: [signing("outer"), mapping(mapper)] });
    const { body } = await server.run();
    expect(body.output).toBe("a! outerb! outerc! outer");
    const { hooks } = await server.get(`/v1/runs/${body.id}/trace`);
    expect(hooks).toContainEqual(expect.objectContaining({ name: "around", calls: 1, failures: 0 }));
  });

  test.each([
    ["throws", () => JSON.parse("raw"), "it threw"],
    ["gives no batch", () => "raw", "it returned a wrong value"],
    ["drops the finish", () => [], "it ended its reply without a finish event"],
    ["hangs", () => new Promise(() => {}), "it timed out after 200 ms"],
  ])("fails the run if its mapper %s", async (_, mapper, why) => {
    const { run, text } = await testRun({ hooks: [mapping(mapper, { timeoutMs: 200 })] }, [["raw", "raw"]]);
    expect([run.error, text]).toMatchObject([{ hook: "around", message: expect.stringContaining(why) }, ""]);
  });

  test("may have its last batch changed in place", async () => {
    const sign = (batch) => {
      if (batch.at(-1).type === "finish") batch.push({ type: "text", text: "!" });
      return batch;
    };
    expect((await testRun({ hooks: [mapping(sign)] }, ["Hi"])).run.output).toBe("Hi!");
  });

  test("may be dropped by an outer hook before its request is sent", async () => {
    const impatient = around(async function* (request, next) {
      const batches = next(request)[Symbol.asyncIterator]();
      const read = batches.next().catch(() => {});
      await Promise.resolve();
      await batches.return();
      await read;
      yield [{ type: "text", text: "Mine" }, finish];
    });
    const { run } = await testRun({ hooks: [impatient, mapping(shout, { name: "inner" })] }, ["Hi"]);
    expect([run.error, run.output]).toEqual([null, "Mine"]);
  });

  test("lets a model's failure and an inner block through", async () => {
    const failed = await testRun({ hooks: [mapping(shout)] }, [{ text: "Hi", error: "down" }]);
    const blocked = await testRun(
      { hooks: [mapping(shout), { name: "no", aroundModel: () => ({ block: "No" }) }] },
      [],
    );
    expect([failed.run.error.code, blocked.run.status]).toEqual(["model_error", "blocked"]);
  });

  test("is aborted by a cancel", async () => {
    const { model, stalled } = stallingModel();
    const server = await serve({ agents: { main: { model, hooks: [mapping(shout)] } } });
    const { body } = await server.run({ background: true });
    const signal = await stalled;
    expect((await server.post(`/v1/runs/${body.id}/cancel`)).body).toMatchObject({
      status: "cancelled",
      output: "Hel!",
    });
    await aborted(signal);
  });
});

describe("a block", () => {
  test("may be returned with no generator, and no outer hook can undo it", async () => {
    const { run, text } = await testRun(
      { hooks: [rescue, { name: "quota", aroundModel: () => ({ block: "Spent" }) }] },
      [],
    );
    expect([run.status, run.reason, text]).toEqual(["blocked", "Spent", ""]);
  });

  test.each([
    ["the reply", 2],
    ["every request", 1],
  ])("of %s is not taken for a block of an old image", async (what, requests) => {
    const guard = around(async function* (request, next) {
      if (request.messages.length === 1) return yield* next(request);
      if (what === "the reply") for await (const _ of next(request));
      return { block: "No" };
    });
    const server = await serveScript(() => "Hi", { accepts: ["files"], hooks: [guard] });
    const files = [{ mediaType: "image/png", data: "AA==" }];
    await server.run({ threadId: "t", input: [{ role: "user", content: "See", files }] });
    const { terminal, types } = await server.stream({ threadId: "t" });
    expect([terminal.status, server.model.requests.length]).toEqual(["blocked", requests]);
    expect(types).not.toContain("context.repaired");
  });

  test("from a check that runs beside the call keeps a slower hook's request from being sent", async () => {
    const [begun, blocked, tried] = [Promise.withResolvers(), Promise.withResolvers(), Promise.withResolvers()];
    const check = around(async (request, next) => {
      next(request)[Symbol.asyncIterator]().next();
      await begun.promise;
      return { block: "No" };
    });
    const slow = {
      name: "slow",
      async *aroundModel(request, next) {
        begun.resolve();
        await blocked.promise;
        try {
          yield* next(request);
        } finally {
          tried.resolve();
        }
      },
    };
    const server = await serveScript(["Hi"], { hooks: [check, slow] });
    expect((await server.run()).body.status).toBe("blocked");
    blocked.resolve();
    await tried.promise;
    expect(server.model.requests).toEqual([]);
  });
});

test.each([{ error: "down" }, { finishReason: "length" }])(
  "a call from a reply that broke off never runs, whatever follows it: %j",
  async (ending) => {
    const [remove, read] = [spyTool(), spyTool()];
    const again = around(async function* (request, next) {
      try {
        yield* next(request);
      } catch {}
      yield* next(request);
    });
    const script = [{ calls: [{ name: "remove", arguments: [] }], ...ending }, calling("read", { path: "/" }), "Done."];
    const { run } = await testRun({ hooks: [again], tools: { remove, read } }, script);
    expect([run.error.hook, remove.run.mock.calls]).toEqual(["around", []]);
  },
);

test("a hook may read ahead of what it yields, or give its batches as a list", async () => {
  const ahead = around(async function* (request, next) {
    const batches = next(request)[Symbol.asyncIterator]();
    for (const read of Array.from({ length: 5 }, () => batches.next())) {
      const { done, value } = await read;
      if (!done) yield value;
    }
  });
  expect((await testRun({ hooks: [ahead] }, [["a", "b"]])).text).toBe("ab");
  expect((await testRun({ hooks: [around(() => [[{ type: "text", text: "c" }, finish]])] }, [])).text).toBe("c");
});

describe("a model call that is under way", () => {
  test("is aborted by a cancel, and the hook's finally runs", async () => {
    const { model, stalled } = stallingModel();
    const ended = vi.fn();
    const hook = around(async function* (request, next) {
      try {
        yield* next(request);
      } finally {
        ended();
      }
    });
    const server = await serve({ agents: { main: { model, hooks: [hook] } } });
    const { body } = await server.run({ background: true });
    const signal = await stalled;
    expect((await server.post(`/v1/runs/${body.id}/cancel`)).body).toMatchObject({
      status: "cancelled",
      output: "Hel",
    });
    await aborted(signal);
    await expect.poll(() => ended.mock.calls.length, PATIENT).toBe(1);
  });

  test.each(["its own signal", "ending first"])("is aborted by a hook, through %s", async (how) => {
    const { model, stalled } = stallingModel([]);
    const hook = around(async function* (request, next) {
      const controller = new AbortController();
      const read = next({ ...request, signal: controller.signal })
        [Symbol.asyncIterator]()
        .next()
        .catch((error) => error);
      await stalled;
      if (how === "its own signal") {
        controller.abort();
        expect(await read).toBeInstanceOf(ModelError);
      }
      yield [{ type: "text", text: "Mine" }, finish];
    });
    const server = await serve({ agents: { main: { model, hooks: [hook] } } });
    expect((await server.run()).body).toMatchObject({ output: "Mine", usage: { estimated: true } });
    expect((await stalled).aborted).toBe(true);
  });
});

describe("a message's parts", () => {
  const authors = (messages) => messages.map((message) => partsOf(message).map(({ author }) => author));

  test("say who wrote it, after a summary, a retry, a pause and another hook's changes", async () => {
    const seen = [];
    const hooks = [
      { name: "add", transformContext: (messages) => [...messages, { role: "user", content: "A note" }] },
      { name: "ask", beforeTool: () => ({ ask: "Sure?" }) },
      { name: "again", afterAnswer: ({ output }) => (output === "Draft" ? { retry: "Again" } : undefined) },
      mask(),
      around(({ messages }) => void seen.push(authors(messages)), { innermost: true }),
    ];
    const compaction = { maxTokens: 600, keepLast: 6, model: scriptedModel(() => "They are ada@example.com") };
    const script = [...Array(4).fill("Noted"), "Draft", calling("act"), "Done."];
    const server = await serveScript(script, { hooks, compaction, tools: { act: spyTool() } });
    for (const input of ["word ".repeat(440), "a", "b", "c"]) await server.run({ threadId: "t", input });
    const { body } = await server.run({ threadId: "t", input: `bob@example.com ${"word ".repeat(60)}` });
    await server.decide(body.id, body.approvals[0].approvalId);
    await expect.poll(() => server.model.requests.length, PATIENT).toBe(7);
    expect(server.model.requests[6].messages[0].content).toMatch(/summary[\s\S]*<EMAIL_/);
    expect(seen.at(-1)[0]).toEqual(["model"]);
    expect(seen.at(-1).slice(-6).flat()).toEqual(["person", "model", "hook", "model", { tool: "act" }, "hook"]);
  });

  test("still say so in the thread's later runs", async () => {
    const seen = [];
    const add = { name: "add", beforeRun: ({ input }) => ({ input: [{ role: "user", content: "A page" }, ...input] }) };
    const server = await serveScript(() => "Hi", {
      hooks: [add, around(({ messages }) => void seen.push(authors(messages)))],
    });
    for (const _ of [1, 2]) await server.run({ threadId: "t" });
    expect(seen[1].flat()).toEqual(["hook", "person", "model", "hook", "person"]);
  });

  test("say that a sub-agent's task is the model's", async () => {
    const seen = [];
    const helper = {
      model: scriptedModel(["Found"]),
      hooks: [around(({ messages }) => void seen.push(authors(messages)))],
    };
    const tools = { ask: agentTool({ agent: "helper", description: "" }) };
    const server = await serveScript([calling("ask", { input: "Look" }), "Done."], { tools }, { agents: { helper } });
    await server.run({ agent: "main" });
    expect(seen).toEqual([[["model"]]]);
  });

  test("are not among the fields that a hook sees, nor is the provider's state, which still goes back", async () => {
    const [seen, sent] = [[], []];
    const model = {
      name: "stateful",
      async *stream({ messages }) {
        sent.push(messages);
        yield [...(messages.length > 1 ? [] : [{ type: "call", name: "act" }]), { ...finish, state: "signed" }];
      },
    };
    const rebuild = around((request, next) => {
      seen.push(request.messages);
      return next({ ...request, messages: request.messages.map((message) => ({ content: "x", ...message })) });
    });
    await (await serve({ agents: { main: { model, hooks: [rebuild], tools: { act: spyTool() } } } })).run();
    expect(Object.keys(seen[1][1])).toEqual(["role", "content", "toolCalls"]);
    expect(sent[1][1].state).toBe("signed");
  });
});

test("typed output is checked as the hook leaves it", async () => {
  const hook = around(async function* (request) {
    yield [{ type: "text", text: request.messages.length > 1 ? '{"n":1}' : '{"n":"one"}' }, finish];
  });
  expect((await testRun({ hooks: [hook], output: z.object({ n: z.number() }) }, [])).run.object).toEqual({ n: 1 });
});
