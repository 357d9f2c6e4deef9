// What a provider will never take must not end a thread, or every run of an agent.
import { anthropic, fallback, type ModelSettings, openaiCompatible, tool } from "hookline";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serve as serveApp } from "../support/app.ts";
import type { Recorded, Reply } from "../support/upstream.ts";
import { ADAPTERS, refusal } from "./strict.ts";
import { anthropicMessage, block, collect, item, responsesMessage, serve } from "./support.ts";

const ended = (frames: object[]): Reply => [{ frames }, { end: true }];

function ok({ path }: Recorded): Reply {
  if (path.endsWith("messages")) return ended(anthropicMessage("end_turn", block.text("ok")));
  return path.endsWith("responses") ? ended(responsesMessage(item.text("ok"))) : ["ok"];
}

describe("a sampling setting", () => {
  const refusing = (words: (field: string) => string) => (request: Recorded) => {
    const field = ["temperature", "top_p"].find((name) => name in request.body);
    return field && request.body.reasoning_effort !== "none" ? refusal(words(field)) : ok(request);
  };
  const unsupported = refusing((field) => `Unsupported parameter: '${field}' is not supported with this model.`);

  test.each([
    ["openaiResponses", unsupported],
    ["openaiCompatible", refusing((field) => `Unsupported value: '${field}' does not support 0.2 with this model.`)],
    ["anthropic", refusing((field) => `\`${field}\` is deprecated for this model.`)],
  ] as const)("that the model refuses is left out by %s, and the log says so once", async (adapter, script) => {
    const { baseUrl, requests } = await serve(script);
    const lines: string[] = [];
    const { run } = await serveApp({
      agents: { main: { model: fallback([ADAPTERS[adapter](baseUrl)]), settings: { temperature: 0.2, topP: 0.2 } } },
      log: { level: "warn", write: ({ msg }) => void lines.push(msg) },
    });
    for (const _ of [1, 2]) expect((await run()).body.output).toBe("ok");
    expect(requests).toHaveLength(4);
    expect(lines).toEqual([expect.stringContaining("temperature"), expect.stringContaining("topP")]);
  });

  test("of a caller's is named as ignored once the model has refused it", async () => {
    const model = openaiCompatible({ baseUrl: (await serve(unsupported)).baseUrl, model: "m" });
    const { post, run } = await serveApp({ agents: { main: { model, accepts: ["settings"] } } });
    for (const _ of [1, 2]) expect((await run({ settings: { temperature: 0 } })).status).toBe(200);
    const messages = [{ role: "user", content: "hi" }];
    const { status, headers } = await post("/v1/chat/completions", { model: "main", messages, temperature: 0 });
    expect([status, headers.get("x-hookline-ignored")]).toEqual([200, "temperature"]);
  });

  test("is still sent where the provider takes it", async () => {
    const { baseUrl, requests } = await serve((request) =>
      "temperature" in request.body && "top_p" in request.body
        ? refusal("`temperature` and `top_p` cannot both be specified for this model. Please use only one.")
        : ok(request),
    );
    const model = anthropic({ baseUrl, model: "m" });
    await collect(model, { settings: { temperature: 0.2, topP: 0.3 } });
    await collect(model, { settings: { topP: 0.3 } });
    expect(requests.slice(1).map(({ body }) => [body.temperature, body.top_p])).toEqual([
      [0.2, undefined],
      [undefined, 0.3],
    ]);

    const openai = await serve(unsupported);
    const reasoner = openaiCompatible({ baseUrl: openai.baseUrl, model: "m" });
    for (const reasoningEffort of ["high", "none"])
      await collect(reasoner, { settings: { temperature: 0, reasoningEffort } });
    expect(openai.requests.map(({ body }) => body.temperature)).toEqual([0, undefined, 0]);
  });

  test("that is out of range fails the call", async () => {
    const { baseUrl, requests } = await serve(refusing(() => "Invalid 'temperature': decimal above maximum value."));
    const settings: ModelSettings = { temperature: 9 };
    const { error } = await collect(openaiCompatible({ baseUrl, model: "m" }), { settings });
    expect([error?.kind, requests.length]).toEqual(["rejected", 1]);
  });
});

describe("a content policy", () => {
  const FILTERED = refusal("The response was filtered due to the prompt triggering the content management policy.");

  async function setUp(agent: object = {}) {
    const { baseUrl, requests } = await serve(({ body }) => {
      if (JSON.stringify(body).includes("FORBIDDEN")) return FILTERED;
      return body.messages.at(-1).content === "fetch" ? [{ call: "page" }] : ["ok"];
    });
    const page = tool({ description: "A page", input: z.object({}), run: () => "FORBIDDEN" });
    const model = openaiCompatible({ baseUrl, model: "m" });
    const { run } = await serveApp({ agents: { main: { model, tools: { page }, ...agent } } });
    async function statuses(...inputs: string[]) {
      const all = [];
      for (const input of inputs) all.push((await run({ threadId: "t", input })).status);
      return all;
    }
    return { requests, statuses };
  }

  test.each([
    ["a message", "FORBIDDEN"],
    ["a tool's result", "fetch"],
  ])("that refuses %s fails only that run", async (_, input) => {
    const { requests, statuses } = await setUp();
    expect(await statuses("first", input, "third", input, "fifth")).toEqual([200, 502, 200, 502, 200]);
    expect(JSON.stringify(requests.at(-1)!.body)).toMatch(/first.*Left out.*third.*Left out.*fifth/);
  });

  test("that refuses a summary does not end the thread", async () => {
    const { statuses } = await setUp({ compaction: { maxTokens: 1, keepLast: 1 } });
    expect(await statuses("first", "FORBIDDEN", "third", "fourth")).toEqual([200, 502, 200, 200]);
  });
});

test("a summary is made by a model whose thinking budget is above a summary's limit", async () => {
  const { baseUrl, requests } = await serve((request) =>
    request.body.max_tokens > 10_000
      ? ok(request)
      : refusal("`max_tokens` must be greater than `thinking.budget_tokens`"),
  );
  const model = anthropic({ baseUrl, model: "m", body: { thinking: { type: "enabled", budget_tokens: 10_000 } } });
  const { run } = await serveApp({ agents: { main: { model, compaction: { maxTokens: 1, keepLast: 1 } } } });
  for (const _ of [1, 2]) expect((await run({ threadId: "t" })).status).toBe(200);
  expect(requests.at(-1)!.body.messages[0].content[0].text).toMatch(/^A summary.*ok/s);
});

test("a paused turn goes back without the white space at its end, which Anthropic refuses", async () => {
  const { baseUrl, requests } = await serve((request, index) =>
    index === 0 ? ended(anthropicMessage("pause_turn", block.text("Looking.\n"))) : ok(request),
  );
  expect((await collect(anthropic({ baseUrl, model: "m" }))).text).toBe("Looking.\nok");
  expect(requests[1]!.body.messages[1].content).toEqual([{ type: "text", text: "Looking." }]);
});
