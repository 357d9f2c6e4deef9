import { execFileSync } from "node:child_process";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { calcPrice, findProvider, waitForUpdate } from "@pydantic/genai-prices";
import { anthropic, demoModel, fallback, fromAiSdk, openaiCompatible, openaiResponses } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { loadPriceList, withCost } from "../../src/models/prices.ts";
import { serve } from "../support/app.ts";
import { completion, message, outputMessage, PATHS, response, startProvider } from "../support/provider.ts";
import { startUpstream } from "../support/upstream.ts";
import { startWorker } from "../support/workerd.ts";

const REPLIES = {
  chat: completion({ content: "Hi." }),
  responses: response([outputMessage("Hi.")]),
  messages: message([{ type: "text", text: "Hi." }]),
};

/** Its usage is 2,360 tokens in, of which 2,048 were cached and for Messages 300 written, and 70 out. */
async function provider(more: object = {}) {
  const mock = await startProvider(({ protocol }) => ({
    ...REPLIES[protocol],
    usage: { ...REPLIES[protocol].usage, ...more },
  }));
  onTestFinished(mock.close);
  return { baseUrl: mock.baseUrl, apiKey: "made-up" };
}

const viaSdk = ({ baseUrl, model, price }) =>
  fromAiSdk(createOpenAICompatible({ name: "proxy", baseURL: baseUrl, includeUsage: true })(model), { price });

const price = { input: 10, output: 100, cachedInput: 1, cacheWrite: 20 };
const byok = { cost: 0.01, is_byok: true, cost_details: { upstream_inference_cost: 0.2 } };

test.each([
  ["the list, over chat completions", openaiCompatible, { model: "gpt-4o" }, {}, 0.00404],
  ["the list, over Responses", openaiResponses, { model: "gpt-4o-2024-08-06" }, {}, 0.00404],
  ["the list, over Messages", anthropic, { model: "claude-sonnet-4-5" }, {}, 0.0028254],
  ["the list, through the AI SDK", viaSdk, { model: "gpt-4o" }, {}, 0.00404],
  ["the list, for a name with its maker's", openaiCompatible, { model: "openai/gpt-4o" }, {}, 0.00404],
  ["a price, before the list", anthropic, { model: "claude-sonnet-4-5", price }, {}, 0.015168],
  ["a price with no cache rates", anthropic, { model: "own", price: { input: 1, output: 2 } }, {}, 0.0025],
  ["a price, through the AI SDK", viaSdk, { model: "own", price }, {}, 0.012168],
  ["a price of nothing", openaiCompatible, { model: "gpt-4o", price: { input: 0, output: 0 } }, {}, 0],
  ["the provider's figure, before a price", openaiCompatible, { model: "gpt-4o", price }, { cost: 0.25 }, 0.25],
  ["the figure, over Responses", openaiResponses, { model: "own" }, { cost: 0.25 }, 0.25],
  ["the figure, over Messages", anthropic, { model: "own" }, { cost: 0.25 }, 0.25],
  ["the figure, through the AI SDK", viaSdk, { model: "own" }, { cost: 0.25 }, 0.25],
  ["OpenRouter's fee and the bill behind it", openaiCompatible, { model: "own" }, byok, 0.21],
  ["Perplexity's figure", openaiCompatible, { model: "own" }, { cost: { total_cost: 0.25 } }, 0.25],
  ["xAI's figure", openaiCompatible, { model: "own" }, { cost_in_usd_ticks: 25e8 }, 0.25],
  ["the list, if the figure is nonsense", openaiCompatible, { model: "gpt-4o" }, { cost: -1 }, 0.00404],
  ["a billionth of a dollar at least", anthropic, { model: "own", price: { input: 1e-9, output: 0 } }, {}, 1e-9],
  ["a million dollars at most", anthropic, { model: "own", price: { input: 1e308, output: 0 } }, {}, 1e6],
  ["nothing, if the list's price is not for tokens", openaiCompatible, { model: "mistral-ocr-latest" }, {}, undefined],
  ["nothing, for an unknown name", openaiCompatible, { model: "own" }, {}, undefined],
  ["nothing, for a tag of Ollama's", openaiCompatible, { model: "deepseek-r1:8b" }, {}, undefined],
])("a call is priced by %s", async (_, make, options, said, cost) => {
  const server = await serve({ agents: { main: { model: make({ ...(await provider(said)), ...options }) } } });
  const { frames } = await server.stream();
  const rows = (await server.get("/v1/usage")).data;
  expect([...frames.flatMap(({ usage }) => usage ?? []), ...rows].map((one) => one.cost)).toEqual([cost, cost, cost]);
  expect(rows[0].cacheWriteTokens).toBe(make === anthropic ? 300 : 0);
});

test.each([{ openrouter: { usage: { cost: 0.25 } } }, { gateway: { cost: "0.25" } }])(
  "the AI SDK's metadata gives a figure: %j",
  async (providerMetadata) => {
    const finish = { type: "finish", finishReason: "stop", usage: {}, providerMetadata };
    const doStream = async () => ({ stream: new ReadableStream({ start: (stream) => stream.enqueue(finish) }) });
    const model = fromAiSdk({ specificationVersion: "v2", modelId: "own", doStream });
    expect((await (await serve({ agents: { main: { model } } })).run()).body.usage.cost).toBe(0.25);
  },
);

test("under passthrough, the caller gets the provider's usage and no cost of ours", async () => {
  const model = openaiCompatible({ ...(await provider()), model: "gpt-4o" });
  const server = await serve({
    agents: { main: { model, accepts: ["passthrough", "instructions", "settings", "tools"] } },
  });
  const { body } = await server.post(PATHS.chat, { model: "main", messages: [{ role: "user", content: "Hi." }] });
  expect(body.usage).toEqual(REPLIES.chat.usage);
  expect((await server.get("/v1/usage")).data[0].cost).toBe(0.00404);
});

describe("a turn that the provider pauses", () => {
  /** Each request costs $0.36. As one of 240,000 tokens, two would be in the dearer tier. */
  async function pausing(limits = {}) {
    const reply = { ...REPLIES.messages, usage: { input_tokens: 119_000, output_tokens: 200 } };
    const answer = vi.fn(() => reply).mockReturnValueOnce({ ...reply, stop_reason: "pause_turn" });
    const mock = await startProvider(answer);
    onTestFinished(mock.close);
    const model = fallback([anthropic({ baseUrl: mock.baseUrl, apiKey: "made-up", model: "claude-sonnet-4-5" })]);
    const server = await serve({ agents: { main: { model } }, limits });
    return { body: (await server.run()).body, answer, rows: (await server.get("/v1/usage")).data };
  }

  test("has each request priced by itself", async () => {
    const { body, rows } = await pausing();
    const total = { inputTokens: 238_000, outputTokens: 400, cost: 0.72 };
    expect([body.usage, ...rows]).toMatchObject([total, { ...total, runs: 1 }]);
  });

  test("is stopped between its requests by costPerDay, and keeps what it spent", async () => {
    const { body, answer } = await pausing({ costPerDay: { tenant: 0.3 } });
    expect([body.error?.code, answer.mock.calls.length]).toEqual(["over_budget", 1]);
    expect(body.run.usage).toEqual({ inputTokens: 119_000, outputTokens: 200, cost: 0.36 });
  });
});

test("an embedding has the price of a fallback's first model, or the provider's figure", async () => {
  const answer = (cost?: number) => ({
    status: 200,
    body: { data: [{ embedding: [1] }], usage: { prompt_tokens: 1000, cost } },
  });
  const upstream = await startUpstream([answer(), answer(0.5)]);
  onTestFinished(upstream.close);
  const model = fallback([
    openaiCompatible({ baseUrl: upstream.baseUrl, model: "text-embedding-3-small" }),
    demoModel({ price }),
  ]);
  const server = await serve({
    agents: { main: { model, accepts: ["passthrough"] } },
    limits: { costPerDay: { tenant: 0.5 } },
  });
  const embed = async () => (await server.post("/v1/embeddings", { model: "main", input: "a" })).status;
  expect([await embed(), await embed(), await embed()]).toEqual([200, 200, 429]);
  expect((await server.get("/v1/usage")).data[0].cost).toBe(0.50002);
});

test("a wrong price is named where it is given", async () => {
  const wrong = { input: "3", output: 15 };
  const own = { ...demoModel({ delayMs: 0 }), price: wrong };
  expect(() => anthropic({ model: "m", price: wrong })).toThrow(
    "anthropic().price.input: Must be a number of US dollars",
  );
  expect(() => scriptedModel([], { price: { ...price, cached: 1 } })).toThrow('unknown key "cached"');
  expect(() => demoModel({ price: { input: -1, output: 1 } })).toThrow("price.input");

  // A model that was written before there were prices may have such a field, and must keep working.
  const server = await serve({
    agents: { a: { model: demoModel(), models: { b: fallback([own]) } }, b: { model: own } },
  });
  expect(server.logs).toMatchObject([
    { level: "warn", msg: expect.stringContaining('"demo" has a price that is not') },
  ]);
  const { status, usage } = (await server.run({ agent: "b" })).body;
  expect([status, usage.cost]).toEqual(["completed", undefined]);
});

describe("the price list", () => {
  const usage = {
    inputTokens: 300_000,
    outputTokens: 900,
    cachedInputTokens: 50,
    cacheWriteTokens: 70,
    reasoningTokens: 9,
  };
  const counts = {
    input_tokens: 300_000,
    output_tokens: 900,
    cache_read_tokens: 50,
    cache_write_tokens: 70,
    output_reasoning_tokens: 9,
  };

  test("prices every entry as the library does, and by its name alone wherever the library can", async () => {
    await loadPriceList();
    const warn = vi.spyOn(console, "warn");
    onTestFinished(() => warn.mockRestore());
    const wrong: string[] = [];
    let priced = 0;
    for (const { id: provider, models } of (await waitForUpdate()) ?? []) {
      for (const { id: name } of models) {
        const listed = calcPrice(counts, name, { providerId: provider });
        const isPriced = listed !== null && "input_mtok" in listed.model_price;
        if (!isPriced) continue;
        priced++;
        const { cost = Number.NaN } = withCost(usage, { name, provider });
        if (!(Math.abs(cost - listed.total_price) < 1e-9)) wrong.push(`${provider} ${name}`);
        const isByName = !name.includes(":") && findProvider({ modelId: name })?.id === provider;
        if (isByName && withCost(usage, { name, apiUrl: "http://127.0.0.1/v1" }).cost !== cost) wrong.push(name);
      }
    }
    expect(wrong).toEqual([]);
    expect(priced).toBeGreaterThan(500);
    expect(warn).not.toHaveBeenCalled();
  });

  test("is loaded in workerd, even for a model that is named only once the call has begun", async () => {
    const source = `import { createApp } from "hookline";
      const model = {
        name: "router",
        async *stream({ monitor }) {
          monitor.using({ name: "gpt-4o" });
          yield [{ type: "finish", reason: "stop", usage: { inputTokens: 1000, outputTokens: 100 } }];
        },
      };
      let app;
      export default { fetch: async (...args) => (await (app ??= createApp({ agents: { main: { model } } }))).fetch(...args) };`;
    expect((await (await startWorker({ source })).run()).body.usage.cost).toBe(0.0035);
  });

  test("is loaded for costPerDay only if a model has no price of its own", () => {
    const source = `import { createApp, demoModel } from "./src/index.ts";
      import { needsPriceList } from "./src/models/prices.ts";
      const listed = { ...demoModel(), name: "gpt-4o" };
      for (const model of [demoModel({ price: { input: 1, output: 1 } }), listed]) {
        await createApp({ agents: { main: { model } }, limits: { costPerDay: { tenant: 1 } }, log: { write() {} } });
        console.log(needsPriceList(listed) ? "not loaded" : "loaded");
      }
      process.exit();`;
    expect(execFileSync("bun", ["-e", source], { encoding: "utf8" })).toBe("not loaded\nloaded\n");
  });

  test("has tiers for a call, and a known host's own prices", async () => {
    await loadPriceList();
    const costOf = (model, inputTokens: number) => withCost({ inputTokens, outputTokens: 1000 }, model).cost;
    const gemini = { name: "gemini-2.5-pro", provider: "gcp.gemini" };
    expect([costOf(gemini, 200_000), costOf(gemini, 200_001)]).toEqual([0.26, 0.5150025]);
    // These models are only looked up, and never called.
    const atGroq = (model: string) => openaiCompatible({ baseUrl: "https://api.groq.com/openai/v1", model });
    expect(costOf(atGroq("llama-3.3-70b-versatile"), 1000)).toBeGreaterThan(0);
    expect(costOf(atGroq("gpt-4o"), 1000)).toBeUndefined();
  });
});
