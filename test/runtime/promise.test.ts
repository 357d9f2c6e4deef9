import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { agentTool, HookError, redact, tool } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel } from "hookline/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { bytesIn, scratch, serve, serveScript } from "../support/app.ts";
import { ROOT } from "../support/cli.ts";
import { calling, callThenAnswer, spyTool } from "../support/tools.ts";

const KEY = `ghp_${"a1B2c3D4e5F6".repeat(3)}`;
const ask = { name: "ask", beforeTool: () => ({ ask: "sure?" }) };
const throwing = (thrown: unknown) => () => {
  throw thrown;
};

/** A model that yields these events one at a time, and then answers "ok" to whatever follows. */
const saying = (...events: object[]) => ({
  name: "saying",
  async *stream({ messages }) {
    for (const event of messages.length > 1 ? [{ type: "text", text: "ok" }] : events) yield [event];
    yield [{ type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 } }];
  },
});

test("only the entrance calls a model", () => {
  const src = join(ROOT, "src");
  const callers = readdirSync(src, { recursive: true })
    .filter((file) => file.endsWith(".ts") && !/^(models|console|client)\//.test(file))
    .filter((file) => /(?<!client)\.stream\(|model\.embed\b/.test(readFileSync(join(src, file), "utf8")));
  expect(callers.sort()).toEqual(["runtime/entrance/embedding.ts", "runtime/entrance/entrance.ts"]);
});

describe("the context", () => {
  test.each(["stream", "run"])("is the same and current at every point of a %s", async (how) => {
    const seen = new Map();
    const see =
      (point: string) =>
      (...args) =>
        void seen.set(point, [args.at(-1).metadata.role, args.at(-1).model]);
    const points = ["transformContext", "beforeTool", "afterTool", "afterAnswer", "afterRun", "onText", "onEvent"];
    const hooks = [
      {
        name: "see",
        eventModes: ["stream", "blocking"],
        ...Object.fromEntries(points.map((point) => [point, see(point)])),
      },
      {
        name: "demote",
        beforeInbound: (request) => ({ request: { ...request, metadata: { role: "customer" } } }),
        beforeRun: () => ({ model: "other" }),
      },
    ];
    const other = { ...scriptedModel(callThenAnswer("act")), name: "other" };
    const server = await serveScript([], { hooks, models: { other }, tools: { act: spyTool(see("tool")) } });
    await server[how]({ metadata: { role: "staff" } });
    expect(Object.fromEntries(seen)).toEqual(
      Object.fromEntries([...points, "tool"].map((point) => [point, ["customer", "other"]])),
    );
  });

  test("is current for the filter of a later beforeInbound's block", async () => {
    const hooks = [
      { name: "demote", beforeInbound: (request) => ({ request: { ...request, metadata: { role: "customer" } } }) },
      {
        name: "no",
        beforeInbound: () => ({ block: "staff only" }),
        onText: ({ metadata }) => ({ push: () => metadata.role, flush: () => "" }),
      },
    ];
    const { body } = await (await serveScript([], { hooks })).run({ metadata: { role: "staff" } });
    expect(body.error.message).toBe("customer");
  });
});

test.each([
  ["", []],
  [", when the result must first pass a filter", [redact()]],
])("no tool starts after a halt%s", async (_, filters) => {
  const [first, second] = [spyTool(), spyTool()];
  const hooks = [
    ...filters,
    { name: "no", match: "first", beforeTool: () => ({ block: "no" }) },
    { name: "bad", events: ["tool.result"], onEvent: throwing(new Error()) },
  ];
  const server = await serveScript([calling(["first", "second"])], { tools: { first, second }, hooks });
  expect((await server.stream()).terminal.code).toBe("run_event_hook_error");
  expect(second.run).not.toHaveBeenCalled();
});

test("transformContext sees every model call, and is told what it is for", async () => {
  const purposes = [];
  const hide = {
    name: "hide",
    transformContext(messages, { purpose, from }) {
      purposes.push(from ? "sub-agent" : purpose);
      return JSON.parse(JSON.stringify(messages).replaceAll("ann@example.com", "[hidden]"));
    },
  };
  const helper = { model: scriptedModel(["fine"]), internal: true };
  const tools = { help: agentTool({ agent: "helper", description: "Help" }) };
  const script = [calling("help", { input: "mail ann@example.com" }), "the gist", "done"];
  const server = await serveScript(
    script,
    { tools, compaction: { maxTokens: 20, keepLast: 1 } },
    { hooks: [hide], agents: { helper } },
  );
  await server.run({ input: "I am ann@example.com" });
  expect(purposes).toEqual(["step", "sub-agent", "compaction", "step"]);
  expect(server.model.requests[1].messages[0].content).toBe("user: I am [hidden]");
  expect(JSON.stringify([server.model.requests, helper.model.requests])).not.toContain("ann@");
});

describe("text beside a call that pauses a blocking run", () => {
  async function pauseWith(afterAnswer) {
    const folder = scratch();
    const start = () =>
      serveScript(
        [{ text: "DRAFT words", ...calling("act") }],
        { tools: { act: spyTool() }, maxSteps: 1, hooks: [ask, { name: "judge", afterAnswer }] },
        { store: sqliteStore(`${folder}/db`) },
      );
    const before = await start();
    const { body: paused } = await before.run({ threadId: "t" });
    const shown = [paused, await before.get(`/v1/runs/${paused.id}`), await before.get("/v1/threads/t/items")];
    expect(paused.status).toBe("paused");
    expect(JSON.stringify(shown) + bytesIn(folder)).not.toContain("DRAFT");
    await before.close();
    return { server: await start(), paused, folder };
  }

  test("is never shown or stored if afterAnswer blocks it", async () => {
    const { server, paused, folder } = await pauseWith(({ output }) => ({ block: `${output.length} characters` }));
    const { body } = await server.decide(paused.id, paused.approvals[0].approvalId);
    expect(body).toMatchObject({ status: "blocked", reason: "11 characters" });
    expect(JSON.stringify(body) + bytesIn(folder)).not.toContain("DRAFT");
  });

  test("is stored in its place if afterAnswer accepts it", async () => {
    const { server, paused } = await pauseWith(() => {});
    await server.decide(paused.id, paused.approvals[0].approvalId);
    const { output, items } = await server.get(`/v1/runs/${paused.id}`);
    expect([output, ...items.map((item) => item.text ?? item.type)]).toEqual([
      "DRAFT words",
      "hi",
      "DRAFT words",
      "tool_call",
      "tool_result",
    ]);
  });

  test("is dropped if the run is cancelled", async () => {
    const { server, paused, folder } = await pauseWith(() => {});
    const { body } = await server.post(`/v1/runs/${paused.id}/cancel`);
    expect(JSON.stringify(body) + bytesIn(folder)).not.toContain("DRAFT");
  });
});

describe("a tool's input", () => {
  test.each([[Infinity], [NaN], [-0], [undefined], [[1, undefined]], [10n ** 30n], [new Date(5)], [new Map([[1, 2]])]])(
    "of %o is the same after an approval, and so is a default that was drawn beside it",
    async (value) => {
      let draws = 0;
      const input = z.object({ n: z.string().transform(() => value), id: z.number().default(() => ++draws) });
      const act = tool({ description: "", input, run: vi.fn(() => "ok") });
      const server = await serveScript(callThenAnswer("act", { n: "x" }), { tools: { act }, hooks: [ask] });
      const { body } = await server.run();
      const id = draws;
      await server.decide(body.id, body.approvals[0].approvalId);
      expect(act.run.mock.calls[0][0]).toStrictEqual({ n: value, id });
    },
  );

  test.each(["12345678901234567891", "1e999"])("with the number %s is refused rather than changed", async (number) => {
    const act = spyTool();
    const server = await serveScript([{ calls: [{ name: "act", arguments: `{"id":${number}}` }] }, "ok"], {
      tools: { act },
    });
    expect((await server.stream()).of("tool.result")[0]).toMatchObject({
      status: "error",
      output: expect.stringContaining("as a string"),
    });
    expect(act.run).not.toHaveBeenCalled();
  });

  test("keeps a long number in a string, and one that a double holds exactly", async () => {
    const act = spyTool();
    const calls = [{ name: "act", arguments: '{"a":"12345678901234567891","b":9007199254740992}' }];
    await (await serveScript([{ calls }, "ok"], { tools: { act } })).run();
    expect(act.run.mock.calls[0][0]).toEqual({ a: "12345678901234567891", b: 2 ** 53 });
  });

  test("that a hook rewrites to Infinity fails the run rather than become null", async () => {
    const hooks = [{ name: "h", transformToolInput: () => ({ input: { n: Infinity } }) }];
    const { terminal } = await (await serveScript([calling("act")], { tools: { act: spyTool() }, hooks })).stream();
    expect(terminal.message).toContain('wrong value at the key "input"');
  });
});

describe("a secret", () => {
  async function everythingOf(agent: object, hooks: object[], log = {}) {
    const folder = scratch();
    const server = await serve({ agents: { main: agent }, hooks, log, store: sqliteStore(`${folder}/db`) });
    const { raw, text, runId, of } = await server.stream();
    const reasoning = of("reasoning.delta")
      .map((delta) => delta.text)
      .join("");
    const run = await server.get(`/v1/runs/${runId}`);
    return {
      text,
      reasoning,
      run,
      logs: server.logs,
      all: JSON.stringify([raw, text, reasoning, run, server.logs]) + bytesIn(folder),
    };
  }

  test.each([
    ["function", `(function ${KEY}() { throw new Error("x") })()`],
    ["class", `throw new (class ${KEY} extends Error {})()`],
    ["file", `throw new Error("x")\n//# sourceURL=/${KEY}.js`],
  ])("in the name of a %s that throws is not logged", async (_, code) => {
    const run = spyTool(({ code }) => new Function(code)());
    const { all, logs } = await everythingOf(
      { model: scriptedModel(callThenAnswer("run", { code })), tools: { run } },
      [redact()],
    );
    expect(logs[0].error.stack.length).toBeGreaterThan(0);
    expect(all).not.toContain(KEY.slice(4, 16));
  });

  test("across the place where a provider's error is cut is filtered first", async () => {
    const model = scriptedModel([{ error: `${"x ".repeat(976)}correct horse battery staple ${"y ".repeat(99)}` }]);
    const { all, run } = await everythingOf({ model }, [redact({ values: ["correct horse battery staple"] })], {
      messages: true,
    });
    expect(run.error.message).toMatch(/\[REDACTED].* …$/);
    expect(all).not.toMatch(/correct|horse/);
  });

  test.each([
    ["a tool", (bomb) => ({ model: scriptedModel(callThenAnswer("act")), tools: { act: spyTool(bomb) } })],
    ["a hook", (bomb) => ({ model: scriptedModel(["ok"]), hooks: [{ name: "h", afterAnswer: bomb }] })],
    ["a model", (bomb) => ({ model: { name: "m", stream: bomb } })],
  ])("in an object that %s throws is filtered before it is escaped", async (_, agent) => {
    const exact = {
      name: "exact",
      onText: () => ({ push: (text) => text.replaceAll('p"ss\\word', "[GONE]"), flush: () => "" }),
    };
    const { all } = await everythingOf(agent(throwing({ password: 'p"ss\\word' })), [exact], { messages: true });
    expect(all).toContain("[GONE]");
    expect(all).not.toMatch(/ss\\+word/);
  });

  const halves = (type: string, between: object[]) => [
    { type, text: `It is ${KEY.slice(0, 20)}` },
    ...between,
    { type, text: `${KEY.slice(20)} then.` },
  ];

  test.each([
    ["reasoning", [{ type: "reasoning", text: "hm" }]],
    ["long reasoning", [{ type: "reasoning", text: "hm ".repeat(500) }]],
    ["a call", [{ type: "call", name: "act" }]],
  ])("that %s interrupts is caught", async (_, between) => {
    const agent = { model: saying(...halves("text", between)), tools: { act: spyTool() }, maxSteps: 1 };
    const { text, reasoning, run, all } = await everythingOf(agent, [redact()]);
    expect([text, run.output]).toEqual(["It is [REDACTED] then.", "It is [REDACTED] then."]);
    expect(reasoning).toBe(between[0].text ?? "");
    expect(all).not.toContain(KEY.slice(4, 16));
  });

  test("in reasoning that a little text interrupts is caught", async () => {
    const { text, reasoning } = await everythingOf(
      { model: saying(...halves("reasoning", [{ type: "text", text: "Hi." }])) },
      [redact()],
    );
    expect([reasoning, text]).toEqual(["It is [REDACTED] then.", "Hi."]);
  });
});

test.each([
  ["rejects", async () => Promise.reject(new Error("private"))],
  ["throws", throwing(new Error("private"))],
])("a log.write that %s costs one note on stderr", async (_, write) => {
  const stderr = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => stderr.mockRestore());
  const server = await serveScript(() => "ok", {}, { log: { write } });
  for (const _ of [1, 2, 3]) expect((await server.run()).body.output).toBe("ok");
  expect(stderr.mock.calls).toEqual([[expect.stringMatching(/^hookline: log.write failed \(Error\)/)]]);
});

describe.each([
  ["undefined", () => undefined],
  ["a symbol", () => Symbol("odd")],
  ["a revoked proxy", () => (({ proxy, revoke }) => revoke() ?? proxy)(Proxy.revocable({}, {}))],
  [
    "an error whose getters throw",
    () =>
      Object.defineProperties(
        new Error(),
        Object.fromEntries(["stack", "message", "name"].map((key) => [key, { get: throwing(1) }])),
      ),
  ],
  ["a HookError with no text", () => Object.defineProperty(new HookError(), "message", { value: Object.create(null) })],
])("%s, thrown", (_, make) => {
  const places = {
    "by a hook": (bomb) => ({ hooks: [{ name: "h", afterAnswer: bomb }] }),
    "by a filter": (bomb) => ({ hooks: [{ name: "h", onText: () => ({ push: bomb, flush: () => "" }) }] }),
    "by a model": (bomb) => ({ model: { name: "m", stream: bomb } }),
    "by a getter of an event": (bomb) => ({
      hooks: [
        {
          name: "h",
          events: ["text.delta"],
          onEvent: (event) => Object.defineProperty({ ...event }, "text", { get: bomb }),
        },
      ],
    }),
  };

  test.each(Object.keys(places))("%s, gives one error frame and frees the thread", async (place) => {
    const agents = { fine: { model: scriptedModel(["ok"]) } };
    const server = await serveScript(["ok"], places[place](throwing(make())), { agents, log: { messages: true } });
    const { types } = await server.stream({ agent: "main", threadId: "t" });
    expect(types.filter((type) => type === "error" || type === "done")).toEqual(["error"]);
    expect((await server.run({ agent: "fine", threadId: "t" })).body.status).toBe("completed");
  });

  test("by a tool, is that call's error", async () => {
    const server = await serveScript(
      callThenAnswer("act"),
      { tools: { act: spyTool(throwing(make())) } },
      { log: { messages: true } },
    );
    const { of, terminal } = await server.stream();
    expect([of("tool.result")[0].status, terminal.status]).toEqual(["error", "completed"]);
  });
});

test.each([
  [{ beforeTool: () => new Promise(() => {}) }, "it timed out after 20 ms"],
  [{ beforeTool: throwing(new Error("private")) }, "it threw"],
  [{ beforeTool: () => "no" }, "it returned a wrong value"],
  [{ beforeTool: () => ({ blok: "no" }) }, 'it returned a wrong value at the key "blok"'],
  [{ beforeTool: () => ({ block: 1 }) }, 'it returned a wrong value at the key "block"'],
  [{ beforeTool: () => ({ [KEY]: 1 }) }, "it returned a wrong value"],
  [{ beforeRun: () => ({ settings: { seed: "x" } }) }, 'it returned a wrong value at the key "settings.seed"'],
  [{ transformContext: () => [{ role: "user" }] }, 'it returned a wrong value at the key "[0].content"'],
  [{ onEvent: (event) => ({ ...event, runId: "other" }) }, 'it returned a wrong value at the key "runId"'],
])("a hook's failure says how it failed, in the frame and on the run: %#", async (points, how) => {
  const server = await serveScript([calling("act")], {
    tools: { act: spyTool() },
    hooks: [{ name: "h", timeoutMs: 20, ...points }],
  });
  const { terminal, runId } = await server.stream();
  expect(terminal.message).toBe(`${terminal.label}: hook "h" failed: ${how}`);
  expect((await server.get(`/v1/runs/${runId}`)).error.message).toBe(terminal.message);
});

test("a matcher that fits no tool is warned of at startup, unless callers bring tools", async () => {
  const agent = { tools: { echo: spyTool() }, hooks: [{ name: "guard", match: [/^Echo/, /^ec/], beforeTool() {} }] };
  const { logs } = await serveScript([], agent);
  expect(logs).toMatchObject([{ level: "warn", msg: expect.stringMatching(/"guard".*\/\^Echo\/ fits no tool.*echo/) }]);
  const gateway = { accepts: ["tools"], hooks: [{ name: "guard", match: ["theirs", /^Echo/], beforeTool() {} }] };
  expect((await serveScript([], gateway)).logs).toEqual([]);
});
