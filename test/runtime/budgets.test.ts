import { anthropic, fallback, fromAiSdk, mask, openaiCompatible, openaiResponses } from "hookline";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { serveGateway, user, WIRES } from "../server/protocols/gateway/support.ts";
import { serve, serveScript } from "../support/app.ts";
import { onEveryStore } from "../support/stores.ts";
import { calling, callThenAnswer, PATIENT, spyTool } from "../support/tools.ts";
import { chunk, type Script, startUpstream } from "../support/upstream.ts";

const budgetOf = (tenant: unknown) => ({ limits: { tokensPerDay: { tenant } } });

async function provider(script: Script) {
  const upstream = await startUpstream(script);
  onTestFinished(upstream.close);
  return { ...upstream, options: { baseUrl: upstream.baseUrl, model: "mock" } };
}

test("a budget's function that gives no number fails the request, and is named to the caller and the log", async () => {
  const server = await serveScript(
    ["ok"],
    {},
    budgetOf(() => Number.NaN),
  );
  const message = "limits.tokensPerDay gave something that is not a number of tokens";
  expect(await server.run()).toMatchObject({ status: 500, body: { error: { code: "internal_error", message } } });
  expect(server.logs).toMatchObject([{ msg: message }]);
});

describe("a budget's function that never settles", () => {
  async function serveHung(admissionMs: number) {
    const tenant = vi.fn((auth) => (auth.tenant === "hung" ? new Promise(() => {}) : 100));
    const limits = { activeRuns: 1, admissionMs, tokensPerDay: { tenant } };
    const server = await serveScript(() => "ok", {}, { auth: { apiKeys: { hung: "hung", well: "well" } }, limits });
    return { ...server, asked: () => expect.poll(() => tenant.mock.calls.length, PATIENT).toBe(1) };
  }

  test("is given up at admissionMs", async () => {
    const { status, body } = await (await serveHung(1)).as("hung").run();
    expect([status, body.error.message]).toEqual([503, "limits.tokensPerDay did not answer within admissionMs (1 ms)"]);
  });

  test("holds no slot, and is given up when the server closes", async () => {
    const server = await serveHung(600_000);
    const waiting = server.as("hung").run();
    await server.asked();
    expect((await server.as("well").run()).status).toBe(200);
    await server.app.close();
    expect((await waiting).status).toBe(503);
  });

  test("is given up when its caller leaves", async () => {
    const server = await serveHung(600_000);
    const client = new AbortController();
    const init = { method: "POST", body: '{"input":"hi"}', headers: { "x-api-key": "hung" }, signal: client.signal };
    const waiting = server.app.fetch(new Request(`${server.url}/v1/runs`, init));
    await server.asked();
    client.abort();
    expect((await (await waiting).json()).error.message).toMatch(/client left/);
  });
});

describe("a model that gives no count", () => {
  const text = "word".repeat(200);
  const input = "what".repeat(100);
  const estimate = { inputTokens: 104, outputTokens: 200, estimated: true };
  const own = (usage: unknown) => ({
    name: "own",
    async *stream() {
      yield [
        { type: "text", text },
        { type: "finish", reason: "stop", usage },
      ];
    },
  });
  const over = (make, frames: object[]) => async () => make((await provider([[{ frames }, { end: true }]])).options);
  const chat = (usage?: object) => over(openaiCompatible, [{ ...chunk({ content: text }, "stop"), usage }]);
  const parts = [
    { type: "text-delta", id: "1", delta: text },
    { type: "finish", finishReason: "stop", usage: {} },
  ];
  const doStream = async () => ({ stream: new ReadableStream({ start: (c) => parts.map((one) => c.enqueue(one)) }) });

  test.each([
    ["chat completions", chat(), estimate],
    ["zeros", chat({ prompt_tokens: 0, completion_tokens: 0, total_tokens: 0 }), estimate],
    ["only the input", chat({ prompt_tokens: 7 }), { ...estimate, inputTokens: 7 }],
    ["only the output", chat({ completion_tokens: 7 }), { ...estimate, outputTokens: 7 }],
    [
      "the output and a total",
      chat({ completion_tokens: 7, total_tokens: 107 }),
      { inputTokens: 100, outputTokens: 7 },
    ],
    [
      "Responses",
      over(openaiResponses, [
        { type: "response.output_text.delta", output_index: 0, delta: text },
        { type: "response.completed", response: { status: "completed" } },
      ]),
      estimate,
    ],
    [
      "Messages",
      over(anthropic, [
        { type: "content_block_start", index: 0, content_block: { type: "text", text } },
        { type: "message_delta", delta: { stop_reason: "end_turn" } },
        { type: "message_stop" },
      ]),
      estimate,
    ],
    ["the AI SDK", () => fromAiSdk({ specificationVersion: "v2", modelId: "sdk", doStream }), estimate],
    ["a user's own", () => own(undefined), estimate],
    ["a user's own, in a fallback", () => fallback([own({ outputTokens: 7 })]), { ...estimate, outputTokens: 7 }],
  ])("is counted: %s", async (_, model, usage) => {
    const seen = [];
    async function* aroundModel(request, next) {
      for await (const batch of next(request)) {
        seen.push(...batch);
        yield batch;
      }
    }
    const main = { model: await model(), hooks: [{ name: "watch", aroundModel }] };
    const server = await serve({ agents: { main }, ...budgetOf(100) });
    const { frames } = await server.stream({ input });
    const shown = [seen.at(-1), ...frames, ...(await server.get("/v1/runs")).data].flatMap((one) => one.usage ?? []);
    expect(shown).toEqual([usage, usage, usage, usage]);
    const { inputTokens, outputTokens, estimated } = usage;
    const estimatedTokens = estimated ? inputTokens + outputTokens : 0;
    expect((await server.get("/v1/usage")).data).toMatchObject([{ inputTokens, outputTokens, estimatedTokens }]);
    expect((await server.run()).status).toBe(429);
  });

  test("may truly have written nothing", async () => {
    const usage = { inputTokens: 5, outputTokens: 0 };
    expect((await (await serveScript([{ usage }])).run()).body.usage).toEqual(usage);
  });
});

describe("a run that waits for its turn", () => {
  /** Takes one call at a time, and answers none until `open`. Each costs 19 tokens. */
  async function queue() {
    const gate = Promise.withResolvers<void>();
    const upstream = await provider([[{ stall: gate.promise }, "ok"]]);
    return {
      ...upstream,
      open: gate.resolve,
      model: () => openaiCompatible({ ...upstream.options, maxConcurrent: 1 }),
    };
  }
  const list = async (server, status: string) => (await server.get(`/v1/runs?status=${status}`)).data;
  const count = (server, status: string) => expect.poll(async () => (await list(server, status)).length, PATIENT);

  onEveryStore((database, kind) => {
    test("is checked then, against calls that are not committed yet too", async () => {
      const { model, open, requests } = await queue();
      const ended = Promise.withResolvers<void>();
      const hooks = [
        mask(),
        { name: "slow", afterRun: ({ status }) => (status === "failed" ? undefined : ended.promise) },
      ];
      const main = { model: fallback([model(), model()]), hooks };
      const server = await serve({ agents: { main }, store: (await database()).open(), ...budgetOf(38) });
      for (let i = 0; i < 10; i++) await server.run({ background: true });
      open();
      await count(server, "failed").toBe(8);
      ended.resolve();
      await count(server, "completed").toBe(2);
      expect(requests).toHaveLength(2);
      for (const { error, usage } of await list(server, "failed"))
        expect([error.code, usage]).toEqual(["over_budget", { inputTokens: 0, outputTokens: 0 }]);
    });

    test.runIf(kind === "postgres")("is checked against what another instance has spent", async () => {
      const { open: store } = await database();
      const { model, open, requests } = await queue();
      const server = await serve({ agents: { main: { model: model() } }, store: store(), ...budgetOf(100) });
      for (let i = 0; i < 3; i++) await server.run({ background: true });
      await expect.poll(() => requests.length, PATIENT).toBe(1);
      await (await serveScript([{ usage: { inputTokens: 100, outputTokens: 0 } }], {}, { store: store() })).run();
      open();
      await count(server, "failed").toBe(2);
    });
  });

  test("fails with over_budget on every route, and leaves its turn to others", async () => {
    const { model, open, requests } = await queue();
    const auth = (request) => request.headers.get("x-tenant") ?? "acme";
    const server = await serve({ agents: { main: { model: model() } }, auth, ...budgetOf(1) });
    await server.run({ background: true });
    await expect.poll(() => requests.length, PATIENT).toBe(1);
    const post = (path: string, body: object) => server.request("POST", path, body);
    const wires = (stream: boolean) =>
      Object.values(WIRES).map(({ path, body }) => post(path, { ...body([user("hi")]), tools: undefined, stream }));
    const whole = [post("/v1/runs", { input: "hi" }), ...wires(false)];
    const streamed = [post("/v1/runs/stream", { input: "hi" }), ...wires(true)];
    streamed.push(
      post("/v1/ai-sdk/main", {
        id: "a",
        messages: [{ id: "m", role: "user", parts: [{ type: "text", text: "hi" }] }],
      }),
      post("/v1/ag-ui/main", { threadId: "b", runId: "r", messages: [{ id: "m", role: "user", content: "hi" }] }),
    );
    await count(server, "running").toBe(11);
    open();
    for (const response of await Promise.all(whole))
      expect([response.status, Number(response.headers.get("retry-after")) > 0]).toEqual([429, true]);
    for (const response of await Promise.all([...whole, ...streamed]))
      expect(await response.text()).toContain("over budget: the tenant's 1 tokens for this UTC day are spent");
    expect((await server.run({}, { "x-tenant": "other" })).status).toBe(200);
    expect(requests).toHaveLength(2);
  });

  test("in a user's own queue is aborted through its signal, and can give its turn back", async () => {
    const turn = Promise.withResolvers<string>();
    const seen = Promise.withResolvers();
    const script = async ({ messages, monitor, signal }) => {
      if (messages[0].content === "wait") seen.resolve([await monitor.excuse(turn.promise), signal.aborted]);
      return "ok";
    };
    const server = await serveScript(script, {}, budgetOf(1));
    const waiting = server.run({ input: "wait" });
    await expect.poll(() => server.model.requests.length, PATIENT).toBe(1);
    await server.run();
    turn.resolve("turn");
    expect([(await waiting).status, await seen.promise]).toEqual([429, ["turn", true]]);
  });

  test("is checked after a wait in a hook too", async () => {
    const gate = Promise.withResolvers<void>();
    const hooks = [{ name: "queue", beforeRun: (_, { metadata }) => (metadata.wait ? gate.promise : undefined) }];
    const server = await serveScript(() => "ok", { hooks }, budgetOf(1));
    await server.run({ background: true, metadata: { wait: true } });
    await server.run();
    gate.resolve();
    await count(server, "failed").toBe(1);
  });

  test("finishes once it is under way", async () => {
    const { options } = await provider([[{ call: "act" }], ["done"]]);
    const main = { model: openaiCompatible({ ...options, maxConcurrent: 1 }), tools: { act: spyTool() } };
    expect((await (await serve({ agents: { main }, ...budgetOf(1) })).run()).body.output).toBe("done");
  });
});

describe.each(Object.entries(WIRES))("a client's tool loop over %s", (_, wire) => {
  const send = (server, history: object[]) => wire.send(server.url, wire.body(history, ["find"]), false);
  const answering = (history, { echo, calls }) => [...history, ...echo, wire.result(calls[0].id, "found")];
  const hi = [user("hi")];

  test.each([
    ["over_budget", budgetOf(1)],
    ["rate_limited", { limits: { runsPerMinute: 1 } }],
  ])("finishes while new runs are %s, and so is a history that only looks like it", async (code, config) => {
    const server = await serveGateway(callThenAnswer("find"), {}, config);
    const reply = await send(server, hi);
    const real = answering(hi, reply);
    const expectRefused = async (history: object[]) => {
      const { status, body } = await server.post(wire.path, wire.body(history, ["find"]));
      expect([status, JSON.stringify(body)]).toEqual([429, expect.stringContaining(code)]);
    };
    await expectRefused(answering([user("another question")], reply));
    await expectRefused([...real, user("and another")]);
    expect((await send(server, real)).text).toBe("Done.");
    await expectRefused(real);
    expect(server.model.requests).toHaveLength(2);
  });

  test.each([
    [1, 3],
    [1000, 8],
  ])("that never ends, with a budget of %i and maxSteps 2, gets %i calls in 8 requests", async (budget, calls) => {
    const server = await serveGateway(() => calling("find"), { maxSteps: 2 }, budgetOf(budget));
    for (let history = hi, i = 0; i < 8; i++) {
      const reply = await send(server, history);
      if (reply.calls.length === 0) break;
      history = answering(history, reply);
    }
    expect(server.model.requests).toHaveLength(calls);
    expect((await server.get("/v1/runs")).data).toMatchObject([{ stopReason: calls < 8 ? "max_steps" : null }]);
  });
});
