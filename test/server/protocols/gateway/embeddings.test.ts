import { join } from "node:path";
import { createOpenAI } from "@ai-sdk/openai";
import { OpenAIEmbeddings } from "@langchain/openai";
import { embedMany } from "ai";
import { anthropic, type Config, fallback, type Hook, mask, openaiCompatible, openaiResponses, redact } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { RateLimitError } from "openai6";
import { describe, expect, test, vi } from "vitest";
import { serve as serveUpstream } from "../../../models/support.ts";
import { bytesIn, scratch, serve, serveScript } from "../../../support/app.ts";
import type { Recorded, Reply } from "../../../support/upstream.ts";
import { openaiClient } from "../clients.ts";

const MODEL = "text-embedding-3-small";
const TOKEN = `ghp_${"a1B2c3D4e5F6".repeat(3)}`;

/** A text's vector is its length and a half. Each costs 3 tokens. */
function embeddings({ path, body }: Recorded): Reply {
  if (path !== "/v1/embeddings" || body.model !== MODEL) return { status: 404 };
  const data = [body.input].flat().map((text, index) => {
    const vector = [text.length, 0.5];
    const base64 = Buffer.from(Float32Array.from(vector).buffer).toString("base64");
    return { object: "embedding", index, embedding: body.encoding_format === "base64" ? base64 : vector };
  });
  return { status: 200, body: { data, usage: { prompt_tokens: 3 * data.length } } };
}

async function serveEmbedder(config: Partial<Config> = {}, reply = embeddings, options: object = {}) {
  const upstream = await serveUpstream(reply);
  const make = (model: string) =>
    openaiCompatible({ model, baseUrl: upstream.baseUrl, apiKey: "servers-key", ...options });
  const models = { "*": (name, { protocol }) => (protocol === "embeddings" ? make(name) : undefined) };
  const agents = { main: { model: make("chat"), models, accepts: ["model", "passthrough"] } };
  const server = await serve({ agents, ...config });
  const embed = (body: object = {}, headers = {}) =>
    server.post("/v1/embeddings", { model: MODEL, input: "hi", ...body }, headers);
  return { ...server, upstream, embed };
}

const answering = (body: unknown) => () => ({ status: 200, body });

describe("POST /v1/embeddings", () => {
  test("gives OpenAI's SDK, the AI SDK and LangChain the provider's vectors, and counts the tokens", async () => {
    const { url, get } = await serveEmbedder();
    const values = ["a", "abc"];
    const vectors = [
      [1, 0.5],
      [3, 0.5],
    ];
    const { data, usage, model } = await openaiClient(url).embeddings.create({ model: MODEL, input: values });
    expect([data.map(({ embedding }) => embedding), usage.total_tokens, model]).toEqual([vectors, 6, MODEL]);
    const baseURL = `${url}/v1`;
    const many = await embedMany({ model: createOpenAI({ baseURL, apiKey: "k" }).embedding(MODEL), values });
    expect([many.embeddings, many.usage.tokens]).toEqual([vectors, 6]);
    const chain = new OpenAIEmbeddings({ model: MODEL, apiKey: "k", configuration: { baseURL } });
    expect([await chain.embedDocuments(values), await chain.embedQuery("a")]).toEqual([vectors, vectors[0]]);
    expect((await get("/v1/usage?by=model")).data).toMatchObject([{ key: MODEL, runs: 4, inputTokens: 21 }]);
  });

  test("sends the caller's own JSON if no hook changes it", async () => {
    const { embed, upstream } = await serveEmbedder({ hooks: [mask(), redact()] });
    const body = { model: MODEL, input: "hi", dimensions: 2, encoding_format: "float", later: { on: [1, "x"] } };
    const { status, headers } = await embed(body, { "x-thread-id": "t" });
    expect([status, headers.get("x-hookline-ignored")]).toEqual([200, "x-thread-id"]);
    expect(upstream.requests[0].body).toEqual(body);
    expect(upstream.requests[0].headers.authorization).toBe("Bearer servers-key");
  });

  test("shows each input to the hooks as a user's message, masks the other fields, and stores no text", async () => {
    const seen = [];
    const adding = (messages, word) => messages.map((one) => ({ ...one, content: `${one.content} ${word}` }));
    const hook: Hook = {
      name: "mark",
      beforeInbound(request, { purpose }) {
        seen.push([purpose, request.input]);
        return { request: { ...request, input: adding(request.input, "in") } };
      },
      transformContext: (messages, { purpose }) => adding(messages, purpose),
      aroundModel: ({ embeddingFields: _, ...request }, next) => next(request),
    };
    const folder = scratch();
    const store = sqliteStore(join(folder, "db"));
    const { embed, upstream, logs, get } = await serveEmbedder({ store, hooks: [hook, mask()] });
    const input = ["PRIVATE ann@corp.example", `PRIVATE ${TOKEN}`];
    const { headers } = await embed({ input, user: "ann@corp.example" });

    expect(seen).toEqual([["embedding", input.map((content) => ({ role: "user", content }))]]);
    const { input: sent, user } = upstream.requests[0].body;
    expect(user).toMatch(/^<EMAIL_\w+>$/);
    expect(sent).toEqual([`PRIVATE ${user} in embedding`, expect.stringMatching(/^PRIVATE <\w+> in embedding$/)]);
    expect(await get(`/v1/runs/${headers.get("x-run-id")}`)).toMatchObject({ status: "completed", items: [] });
    expect(bytesIn(folder) + JSON.stringify(logs)).not.toMatch(/PRIVATE|ann@corp|ghp_/);
  });

  test.each([
    [{ beforeInbound: () => ({ block: "no" }) }, 403, "no"],
    [{ aroundModel: () => ({ block: "not this" }) }, 403, "not this"],
    [{ transformContext: (messages) => messages.slice(1) }, 502, "one user message for each input"],
    [{ aroundModel: () => [[{ type: "finish", reason: "stop" }]] }, 502, "a hook answered in place of the model"],
    [{ transformContext: () => Promise.reject(new Error("x")) }, 500, "transform context hook error"],
  ])("sends nothing that a hook stops (%#)", async (points, status, words) => {
    const { embed, upstream } = await serveEmbedder({ hooks: [{ name: "stop", ...points }] });
    const answer = await embed({ input: ["a", "b"] });
    expect([answer.status, answer.body.error.message]).toEqual([status, expect.stringContaining(words)]);
    expect(upstream.requests).toEqual([]);
  });

  test("refuses tokens, and what is not text", async () => {
    const { embed, upstream } = await serveEmbedder();
    for (const input of [
      [1, 2],
      [[1], [2]],
    ])
      expect((await embed({ input })).body.error.message).toContain("no hook can read tokens");
    for (const input of [undefined, null, [], ["a", 1], { text: "a" }, Array(2049).fill("a")])
      expect(await embed({ input })).toMatchObject({ status: 400, body: { error: { param: "input" } } });
    expect(upstream.requests).toEqual([]);
  });

  test("needs passthrough, and a model that can embed", async () => {
    const { baseUrl } = await serveUpstream(embeddings);
    const options = { model: MODEL, baseUrl };
    const ask = async (agent: object) => {
      const { post } = await serveScript([], { accepts: ["passthrough"], ...agent });
      const { status, body } = await post("/v1/embeddings", { input: "hi" });
      return `${status} ${body.error?.message}`;
    };
    expect(await ask({ model: openaiResponses(options), accepts: [] })).toMatch(/^400 .*add "passthrough"/);
    expect(await ask({ model: anthropic(options) })).toMatch(/^400 .*makes no embeddings/);
    expect(await ask({ model: fallback([openaiResponses(options), anthropic(options)]), modes: ["stream"] })).toMatch(
      /^200/,
    );
  });

  test("is held to the budget and the rate", async () => {
    for (const [limits, code] of [
      [{ tokensPerDay: { tenant: 3 } }, "over_budget"],
      [{ runsPerMinute: 1 }, "rate_limited"],
    ]) {
      const { embed } = await serveEmbedder({ limits });
      expect((await embed()).status).toBe(200);
      expect(await embed()).toMatchObject({ status: 429, body: { error: { code } } });
    }
  });

  test("relays a provider's refusal through the filters, and stores none of it", async () => {
    const error = { message: `PRIVATE ${TOKEN} servers-key`, type: "tokens", code: "rate_limit_exceeded" };
    const headers = { "retry-after": "90", "x-ratelimit-reset-tokens": "1m30s", "x-ratelimit-note": TOKEN };
    const folder = scratch();
    const config = { store: sqliteStore(join(folder, "db")), hooks: [redact()], log: { messages: true } };
    const { url, upstream, logs } = await serveEmbedder(config, () => ({ status: 429, headers, body: { error } }));
    const { embeddings } = openaiClient(url, {}, { maxRetries: 0 });
    const thrown = await embeddings.create({ model: MODEL, input: "hi" }).catch((error) => error);
    expect(thrown).toBeInstanceOf(RateLimitError);
    expect(thrown.error).toMatchObject({ ...error, message: "PRIVATE [REDACTED] [REDACTED]" });
    expect(Object.keys(headers).map((name) => thrown.headers.get(name))).toEqual(["90", "1m30s", null]);
    expect(upstream.requests).toHaveLength(1);
    expect(bytesIn(folder) + JSON.stringify(logs)).not.toContain("PRIVATE");
  });

  test("relays a 401 only for the caller's own key", async () => {
    const auth = () => ({ tenant: "t", claims: { key: "callers-key", header: "Bearer other-key" } });
    const statusWith = async (apiKey) =>
      (await (await serveEmbedder({ auth }, () => ({ status: 401 }), { apiKey })).embed()).status;
    expect([await statusWith("servers-key"), await statusWith(({ auth }) => auth.claims.key)]).toEqual([502, 401]);
    expect(await statusWith(({ auth }) => auth.claims.header.slice("Bearer ".length))).toBe(401);
  });

  test("keeps a key from apiKey out of the error of a connection", async () => {
    const fetch = (_, { headers }) => Promise.reject(new Error(`sent ${new Headers(headers).get("authorization")}`));
    const { embed } = await serveEmbedder({}, embeddings, { apiKey: () => "tenants-key", fetch });
    expect((await embed()).body.error.message).toContain("sent Bearer [REDACTED]");
  });

  test("lets nothing but numbers back", async () => {
    const extra = { model: "SECRET", object: "SECRET", usage: { prompt_tokens: "SECRET" } };
    const numbers = await serveEmbedder({}, answering({ ...extra, data: [{ ...extra, embedding: [1, 0.5] }] }));
    const { body } = await numbers.embed();
    expect([body.data, body.usage.total_tokens > 0]).toEqual([
      [{ object: "embedding", index: 0, embedding: [1, 0.5] }],
      true,
    ]);
    expect(JSON.stringify(body)).not.toContain("SECRET");
    // The SDK asks for base64, which this provider ignores.
    const { data } = await openaiClient(numbers.url).embeddings.create({ model: MODEL, input: "hi" });
    expect(data[0].embedding).toEqual([1, 0.5]);

    const entries = [{ embedding: ["SECRET"] }, { embedding: "a SECRET here" }, { embedding: "SECRET12" }];
    const bodies = [...entries, { index: "SECRET", embedding: [1] }].map((entry) => ({ data: [entry] }));
    for (const sent of [...bodies, "SECRET", { data: "SECRET" }]) {
      const answer = await (await serveEmbedder({}, answering(sent))).embed({ encoding_format: "base64" });
      expect([answer.status, JSON.stringify(answer.body)]).toEqual([502, expect.not.stringContaining("SECRET")]);
    }
  });

  test("gives up on a silent provider, and when the caller leaves", async () => {
    const silent = () => [{ stall: Infinity }];
    const impatient = await serveEmbedder({ limits: { modelIdleMs: 50 } }, silent);
    expect((await impatient.embed()).body.error.message).toContain("silent for modelIdleMs");

    const { request, upstream } = await serveEmbedder({}, silent);
    const left = new AbortController();
    const asking = request("POST", "/v1/embeddings", { model: MODEL, input: "hi" }, {}, left.signal).catch(() => {});
    await vi.waitFor(() => expect(upstream.stats.active).toBe(1), 10_000);
    left.abort();
    await asking;
    await vi.waitFor(() => expect(upstream.stats.aborted).toBe(1), 10_000);
  });
});
