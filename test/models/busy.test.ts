import { createServer } from "node:http";
import { gzipSync } from "node:zlib";
import { anthropic, fallback, type Model, ModelError, openaiCompatible, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { serve as serveApp } from "../support/app.ts";
import { ROOT, startCli } from "../support/cli.ts";
import { chunk, frame, type Reply, type Script, type Step } from "../support/upstream.ts";
import { ADAPTERS, refusal, strictProvider } from "./strict.ts";
import { anthropicMessage, block, collect, serve } from "./support.ts";

const until = (check: () => void) => vi.waitFor(check, { timeout: 20_000, interval: 5 });
const watch = (idleMs = 60_000) => ({ idleMs, alive: vi.fn(), using: vi.fn(), excuse: vi.fn((pending) => pending) });
const DOWN: Reply = { status: 503, headers: { "retry-after": "0" } };

async function provider(name: string, script: Script, maxConcurrent?: number) {
  const upstream = await serve(script);
  return { ...upstream, model: openaiCompatible({ baseUrl: upstream.baseUrl, model: name, maxConcurrent }) };
}

describe("maxConcurrent", () => {
  test("200 calls pass a provider that allows 20", async () => {
    const busy = await provider(
      "m",
      () => (busy.stats.active > 20 ? refusal("Too many") : ["a", { stall: 1 }, "b"]),
      20,
    );
    const results = await Promise.all(Array.from({ length: 200 }, () => collect(busy.model)));
    expect(results.filter(({ text }) => text === "ab")).toHaveLength(200);
  });

  test("calls wait in order, excused; one that is cancelled or fails gives up its place", async () => {
    const gate = Promise.withResolvers<void>();
    const { model, requests } = await provider("m", [[{ stall: gate.promise }], refusal("No"), ["ok"]], 1);
    const [monitor, leaver] = [watch(), new AbortController()];
    const calls = ["a", "b", "c", "d"].map((content) =>
      collect(model, {
        messages: [{ role: "user", content }],
        monitor,
        ...(content === "b" && { signal: leaver.signal }),
      }),
    );
    await until(() => expect(requests).toHaveLength(1));
    leaver.abort(new Error("enough"));
    expect((await calls[1])?.error).toBe(leaver.signal.reason);
    gate.resolve();
    expect((await calls[3])?.text).toBe("ok");
    expect(requests.map(({ body }) => body.messages[0].content)).toEqual(["a", "c", "d"]);
    expect(monitor.excuse).toHaveBeenCalledTimes(4);
  });
});

describe("fallback", () => {
  test("goes to the next model, names it on the run, and skips the one that is down for a while", async () => {
    const [a, b] = [await provider("a", [DOWN, DOWN, DOWN, ["back"]]), await provider("b", [["ok"]])];
    const model = fallback([a.model, b.model]);
    const { run, logs } = await serveApp({ agents: { main: { model } } });
    for (const _ of [1, 2]) expect((await run()).body).toMatchObject({ output: "ok", model: "b" });
    expect(logs.filter(({ level }) => level === "warn")).toMatchObject([
      { model: "a", msg: expect.stringMatching(/^the provider answered 5\d\d, so the next model is tried$/) },
    ]);
    expect(a.requests).toHaveLength(3);
    const now = vi.spyOn(Date, "now").mockReturnValue(Date.now() + 31_000);
    onTestFinished(() => now.mockRestore());
    expect((await collect(model)).text).toBe("back");
  });

  test("does not wait out a long Retry-After while another model could answer", async () => {
    const a = await provider("a", [{ status: 429, headers: { "retry-after": "59" } }]);
    expect((await collect(fallback([a.model, scriptedModel(["ok"])]))).text).toBe("ok");
  });

  test("a failure after output is final", async () => {
    const next = scriptedModel(["ok"]);
    const { text, error } = await collect(fallback([scriptedModel([{ text: "a", error: "boom" }]), next]));
    expect([text, error?.message, next.requests]).toEqual(["a", expect.stringContaining("boom"), []]);
  });

  test("leaves a silent model, even one that ignores its signal, and closes its connection", async () => {
    const silent = await provider("silent", [[{ stall: Infinity }]]);
    const deaf: Model = {
      name: "deaf",
      stream: () => ({ [Symbol.asyncIterator]: () => ({ next: () => new Promise(() => {}) }) }),
    };
    const model = fallback([fallback([deaf]), silent.model, scriptedModel(["ok"])]);
    const { run } = await serveApp({ agents: { main: { model } }, limits: { modelIdleMs: 200 } });
    expect((await run()).body).toMatchObject({ output: "ok", model: "scripted" });
    await until(() => expect(silent.stats.active).toBe(0));
  });

  test("an overflow outlives a later failure, and does not mark its model down", async () => {
    const [a, b] = [
      await provider("a", [refusal("prompt is too long"), ["a"]]),
      await provider("b", [DOWN, DOWN, DOWN, ["b"]]),
    ];
    const model = fallback([a.model, b.model]);
    expect((await collect(model)).error?.kind).toBe("overflow");
    expect((await collect(model)).text).toBe("a");
  });

  test("a cancel tries no other model", async () => {
    const [a, next, control] = [
      await provider("a", [[{ stall: Infinity }]]),
      scriptedModel(["ok"]),
      new AbortController(),
    ];
    const result = collect(fallback([a.model, next]), { signal: control.signal });
    await until(() => expect(a.requests).toHaveLength(1));
    control.abort(new Error("enough"));
    expect([(await result).error, next.requests]).toEqual([control.signal.reason, []]);
    await until(() => expect(a.stats.aborted).toBe(1));
  });

  test("each provider gets its own state, and never another's", async () => {
    const thinks = (signature: string): Step[] => [
      { frames: anthropicMessage("tool_use", block.thinking("hm", signature), block.call("t", "{}")) },
      { end: true },
    ];
    const [a, b] = [
      await serve([thinks("of-a"), DOWN]),
      await serve([thinks("of-b"), [{ frames: anthropicMessage("end_turn") }, { end: true }]]),
    ];
    const model = fallback([a, b].map(({ baseUrl }) => anthropic({ baseUrl, model: "same" })));
    const t = tool({ description: "A tool", input: z.object({}), run: () => "done" });
    const { run } = await serveApp({ agents: { main: { model, tools: { t } } } });
    expect((await run()).body.status).toBe("completed");
    expect([a, b].map(({ requests }) => JSON.stringify(requests.at(-1)).match(/of-./g))).toEqual([["of-a"], ["of-b"]]);
  });

  test("a file goes to a model that takes it", async () => {
    const model = fallback([{ ...scriptedModel(["blind"]), takesFile: () => false }, scriptedModel(["seen"])]);
    const files = [{ mediaType: "image/png", data: "AAAA" }];
    expect((await collect(model, { messages: [{ role: "user", content: "", files }] })).text).toBe("seen");
  });

  test.each([[[]], [["gpt"]], [undefined]])("%j stops startup", (models) => {
    expect(() => fallback(models as never)).toThrow(/^fallback\(\).*expected a/);
  });
});

describe.each(["anthropic", "fromAiSdk(anthropic)"] as const)("%s", (adapter) => {
  const ok: Step[] = [{ frames: anthropicMessage("end_turn", block.text("ok")) }, { end: true }];
  const overloaded = { type: "error", error: { type: "overloaded_error", message: "Overloaded" } };

  test.each<[string, Reply]>([
    ["an overload inside the stream", [{ frames: [anthropicMessage("")[0], overloaded] }, { end: true }]],
    ["a 408", { status: 408, headers: { "retry-after": "0" } }],
    ["a 400 that says to retry", { status: 400, headers: { "retry-after": "0", "x-should-retry": "true" } }],
  ])("%s is retried", async (_, reply) => {
    const { baseUrl } = await serve([reply, ok]);
    expect(await collect(ADAPTERS[adapter](baseUrl))).toMatchObject({ text: "ok", error: undefined });
  });

  test("a ping is a sign of life", async () => {
    const [begun, pinged, monitor] = [Promise.withResolvers<void>(), Promise.withResolvers<void>(), watch()];
    const frames = anthropicMessage("end_turn", block.text("ok"));
    const { baseUrl } = await serve([
      [
        { frames: frames.slice(0, 3) },
        { stall: begun.promise },
        { frames: [{ type: "ping" }] },
        { stall: pinged.promise },
        { frames: frames.slice(3) },
        { end: true },
      ],
    ]);
    const request = { instructions: "", messages: [], tools: [], settings: {}, maxFrameBytes: 1e6, monitor };
    for await (const _ of ADAPTERS[adapter](baseUrl).stream({ ...request, signal: new AbortController().signal })) {
      monitor.alive.mockImplementation(() => pinged.resolve());
      begun.resolve();
    }
    expect(monitor.alive).toHaveBeenCalled();
  });
});

describe("a provider's error", () => {
  const errorOf = async (status: number, body: unknown) =>
    (await collect((await provider("m", [{ status, body, headers: { "retry-after": "0" } }])).model))
      .error as ModelError;

  test.each<[number, string, string | undefined]>([
    [
      400,
      "This model's maximum context length is 128000 tokens. However, your messages resulted in 130000 tokens.",
      "overflow",
    ],
    [400, "Your input exceeds the context window of this model.", "overflow"],
    [400, "prompt is too long: 210000 tokens > 200000 maximum", "overflow"],
    [400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", "overflow"],
    [400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", "overflow"],
    [400, "Please reduce the length of the messages or completion.", "overflow"],
    [500, "Context size has been exceeded.", "overflow"],
    [429, "Too many tokens: the maximum context length per minute", undefined],
    [500, "image input is not supported", "rejected"],
    [404, "No endpoints found that support image input", "rejected"],
    [413, "Request too large", "rejected"],
    [401, "Wrong key", undefined],
  ])("%i %s is of the kind %s", async (status, message, kind) => {
    const error = await errorOf(status, { error: { message } });
    expect([error instanceof ModelError, error.kind]).toEqual([true, kind]);
  });

  const phrase = 'p"ss\\word é';
  test.each([
    ["long", { error: { message: `${"word ".repeat(40_000)}${phrase}` } }],
    [
      "OpenRouter's",
      {
        error: {
          message: "Provider returned error",
          metadata: { raw: JSON.stringify({ error: { message: phrase } }) },
        },
      },
    ],
    ["of no known shape", { fault: { why: [phrase] } }],
  ])("that is %s is whole and decoded, for the filters to read", async (_, body) => {
    expect((await errorOf(401, body)).message.endsWith(phrase)).toBe(true);
  });

  test("that is too long, or cut off, is left out and not quoted in part", async () => {
    expect((await errorOf(401, "word ".repeat(500_000))).message).toBe(
      "the provider answered 401: (its message was too long to keep)",
    );
    const body = new ReadableStream({
      start: (out) => out.enqueue(Buffer.from("half a pass")),
      pull: (out) => out.error(new Error("cut")),
    });
    const fetch = async () => new Response(body, { status: 401 });
    const { error } = await collect(openaiCompatible({ baseUrl: "http://127.0.0.1:1", model: "m", fetch }));
    expect(error?.message).toBe("the provider answered 401");
  });
});

test("a gzipped stream is read on Deno", async () => {
  const body = gzipSync([chunk({ content: "ok" }, "stop"), "[DONE]"].map(frame).join(""));
  const upstream = createServer((_, res) => res.writeHead(200, { "content-encoding": "gzip" }).end(body));
  await new Promise<void>((resolve) => upstream.listen(0, "127.0.0.1", resolve));
  onTestFinished(() => void upstream.close());
  const config = `import { openaiCompatible } from "${ROOT}src/index.ts";
    export default { agents: { main: { model: openaiCompatible({ baseUrl: "http://127.0.0.1:${upstream.address().port}", model: "m" }) } } };`;
  expect((await (await startCli({ runtime: "deno", config })).stream()).text).toBe("ok");
});

test("the starter picks the provider whose key is set", async () => {
  const { baseUrl, requests } = await strictProvider();
  async function starter(env: Record<string, string>) {
    for (const name of [
      "HOOKLINE_MODEL",
      "OPENAI_API_KEY",
      "OPENAI_BASE_URL",
      "ANTHROPIC_API_KEY",
      "ANTHROPIC_BASE_URL",
    ])
      vi.stubEnv(name, env[name]);
    vi.resetModules();
    return (await import("../../hookline.config.ts")).default.agents.assistant;
  }
  onTestFinished(() => void vi.unstubAllEnvs());
  await collect((await starter({ HOOKLINE_MODEL: "m", OPENAI_BASE_URL: baseUrl })).model);
  await collect(
    (await starter({ HOOKLINE_MODEL: "m", ANTHROPIC_API_KEY: "k", ANTHROPIC_BASE_URL: baseUrl.replace("/v1", "") }))
      .model,
  );
  expect(requests.map(({ path }) => path)).toEqual(["/v1/chat/completions", "/v1/messages"]);
  expect(await starter({ OPENAI_API_KEY: "k" })).toMatchObject({
    model: { name: "demo" },
    compaction: { maxTokens: 24_000 },
  });

  // OpenAI's own URL is not called, so the choice is read from the factory that was used.
  vi.doMock("../../src/models/native.ts", async (original) => ({
    ...(await original<object>()),
    openaiResponses: () => ({ name: "responses" }),
  }));
  expect((await starter({ HOOKLINE_MODEL: "m", OPENAI_API_KEY: "k" })).model.name).toBe("responses");
});
