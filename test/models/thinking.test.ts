// What Claude is asked for: thinking, and its cache.

import { type AgentConfig, anthropic } from "hookline";
import { describe, expect, test } from "vitest";
import { serve as serveApp } from "../support/app.ts";
import type { Recorded } from "../support/upstream.ts";
import { ADAPTERS, refusal, strictProvider } from "./strict.ts";
import { anthropicMessage, block, collect, serve, TOOL } from "./support.ts";

const GENERATIONS = {
  "claude-haiku-4-5": { kinds: ["enabled"], hasEffort: false },
  "claude-opus-4-5-20251101": { kinds: ["enabled"], hasEffort: true },
  "claude-sonnet-4-6": { kinds: ["enabled", "adaptive"], hasEffort: true },
  "claude-opus-5": { kinds: ["adaptive"], hasEffort: true },
};
type Generation = keyof typeof GENERATIONS;

function* faults(body: Recorded["body"], { kinds, hasEffort }: (typeof GENERATIONS)[Generation]): Generator<string> {
  const { thinking, max_tokens, temperature = 1, top_p = 1, top_k } = body;
  const effort = body.output_config?.effort;
  if (effort && !hasEffort) yield "This model does not support the effort parameter.";
  if (effort && !/^(low|medium|high|max)$/.test(effort)) yield `This model does not support effort level '${effort}'.`;
  if (max_tokens === 0 && (body.stream || thinking?.type === "enabled")) yield "This request implies output.";
  if (!thinking) return;
  if (thinking.type === "adaptive" && !kinds.includes("adaptive"))
    yield "adaptive thinking is not supported on this model";
  if (!kinds.includes(thinking.type)) yield '"thinking.type.enabled" is not supported for this model.';
  if (thinking.budget_tokens < 1024 || thinking.budget_tokens >= max_tokens) yield "The budget is out of range.";
  if (temperature !== 1 || top_p < 0.95 || top_k) yield "Sampling is out of range.";
  if (/any|tool/.test(body.tool_choice?.type)) yield "Thinking may not be enabled when tool_choice forces tool use.";
  if (thinking.type === "enabled" && body.messages.at(-2)?.content[0].type === "tool_use")
    yield "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`.";
}

async function claude(generation: Generation, name: string = generation, body?: Record<string, unknown>) {
  const { baseUrl, requests } = await serve((request) => {
    const [fault] = faults(request.body, GENERATIONS[generation]);
    if (fault) return refusal(fault);
    if (request.body.stream) return [{ frames: anthropicMessage("end_turn", block.text("ok")) }, { end: true }];
    const usage = { input_tokens: 3, cache_creation_input_tokens: 2000, output_tokens: 0 };
    return { status: 200, body: { type: "message", content: [], stop_reason: "max_tokens", usage } };
  });
  return { model: anthropic({ baseUrl, model: name, body }), requests, last: () => requests.at(-1)!.body };
}

const budget = (budget_tokens: number) => ({ type: "enabled", budget_tokens });
const ADAPTIVE = { type: "adaptive" };
const messages = [{ role: "user", content: "hi" }];
const accepts: AgentConfig["accepts"] = ["settings", "instructions", "output"];

describe.each(["its name", "refusals"])("told by %s", (source) => {
  test.each([
    ["claude-haiku-4-5", { reasoningEffort: "medium" }, budget(8192), undefined],
    ["claude-haiku-4-5", { reasoningEffort: "high", maxOutputTokens: 6000 }, budget(3000), undefined],
    ["claude-haiku-4-5", { reasoningEffort: "high", maxOutputTokens: 1024 }, undefined, undefined],
    ["claude-haiku-4-5", { reasoningEffort: "none" }, undefined, undefined],
    ["claude-haiku-4-5", { reasoningBudget: 5000, maxOutputTokens: 5001 }, budget(5000), undefined],
    ["claude-haiku-4-5", { reasoningBudget: 40_000 }, budget(40_000), undefined],
    ["claude-opus-4-5-20251101", { reasoningEffort: "low" }, budget(2048), "low"],
    ["claude-sonnet-4-6", { reasoningEffort: "minimal" }, ADAPTIVE, "low"],
    ["claude-sonnet-4-6", { reasoningEffort: "high", reasoningBudget: 0 }, undefined, "high"],
    ["claude-opus-5", { reasoningBudget: 5000 }, ADAPTIVE, "medium"],
  ] as const)("%s with %j thinks as it can", async (generation, settings, thinking, effort) => {
    const { model, requests, last } = await claude(generation, source === "its name" ? generation : "m");
    expect((await collect(model, { settings })).text).toBe("ok");
    expect([last().thinking, last().output_config?.effort]).toEqual([thinking, effort]);
    const before = source === "its name" ? 1 : requests.length;
    await collect(model, { settings });
    expect(requests).toHaveLength(before + 1);
  });
});

test("a level that the model lacks fails its own call only", async () => {
  const { model, last } = await claude("claude-opus-5");
  expect((await collect(model, { settings: { reasoningEffort: "extreme" } })).error?.kind).toBe("rejected");
  await collect(model, { settings: { reasoningEffort: "high" } });
  expect(last()).toMatchObject({ thinking: ADAPTIVE, output_config: { effort: "high" } });
});

test("the model's own `thinking` stands", async () => {
  const { model, last } = await claude("claude-sonnet-4-6", "m", { thinking: undefined });
  await collect(model, { settings: { reasoningEffort: "high", temperature: 0 } });
  expect([last().thinking, last().output_config, last().temperature]).toEqual([undefined, { effort: "high" }, 0]);
});

test.each(["claude-haiku-4-5", "claude-sonnet-4-6"] as const)("%s is forced to call unless it thinks", async (name) => {
  const { model, last } = await claude(name);
  const forced = { tools: [TOOL], toolChoice: "required" } as const;
  await collect(model, { ...forced, settings: { reasoningEffort: "low" } });
  expect(last()).toMatchObject({ thinking: {}, system: [{ text: expect.stringContaining("must call") }] });
  await collect(model, forced);
  expect(last().tool_choice).toEqual({ type: "any" });
});

test("a turn that began without thinking goes on without it", async () => {
  const { model, requests } = await claude("claude-haiku-4-5");
  const result = { role: "tool", callId: "c", name: "t", status: "ok", output: "done" } as const;
  expect((await collect(model, { messages: [result], settings: { reasoningEffort: "low" } })).text).toBe("ok");
  expect(requests.map(({ body }) => body.thinking)).toEqual([budget(2048), undefined]);
});

test("a gateway's caller turns thinking on, and learns that its temperature cannot be had", async () => {
  const { model, requests, last } = await claude("claude-haiku-4-5");
  const { post } = await serveApp({ agents: { main: { model, accepts } } });
  const body = { messages, max_tokens: 4096, thinking: budget(3000), temperature: 0 };
  await post("/v1/messages", body);
  expect((await post("/v1/messages", body)).headers.get("x-hookline-ignored")).toBe("temperature");
  expect(last().thinking).toEqual(budget(3000));
  await post("/v1/responses", { input: "hi", reasoning: { effort: "low" } });
  expect(last().thinking).toEqual(budget(2048));
  await post("/v1/messages", { ...body, thinking: { type: "disabled" }, output_config: { effort: "low" } });
  expect([last().thinking, last().temperature, requests.length]).toEqual([undefined, 0, 4]);
});

describe("the cache", () => {
  const hour = { type: "ephemeral", ttl: "1h" };
  test.each([
    [undefined, [{ type: "text", text: "Be brief.", cache_control: { type: "ephemeral" } }]],
    [{ cache_control: hour }, [{ type: "text", text: "Be brief.", cache_control: hour }]],
    [{ cache_control: undefined }, "Be brief."],
  ])("with the body %j, the system prompt has the request's mark", async (body, system) => {
    const { model, last } = await claude("claude-opus-5", "m", body);
    await collect(model, { instructions: "Be brief." });
    expect(last().system).toEqual(system);
  });

  test("is warmed by max_tokens: 0, which cannot stream", async () => {
    const { model, requests, last } = await claude("claude-haiku-4-5", "m", { thinking: budget(2000) });
    const { post } = await serveApp({
      agents: { main: { model, accepts, settings: { maxOutputTokens: 5000 } } },
      hooks: [{ name: "copy", aroundModel: (request, next) => next({ ...request }) }],
    });
    const warm = { messages, system: "Be brief.", max_tokens: 0 };
    expect((await post("/v1/messages", warm)).body).toMatchObject({
      content: [],
      stop_reason: "max_tokens",
      usage: { input_tokens: 3, cache_creation_input_tokens: 2000, output_tokens: 0 },
    });
    const format = { type: "json_schema", schema: { type: "object" } };
    expect((await post("/v1/messages", { ...warm, output_config: { format } })).status).toBe(400);
    expect([last().max_tokens, requests.length]).toEqual([0, 1]);
  });

  test.each([
    ["openaiCompatible", { max_tokens: 1, reasoning_effort: "medium" }],
    ["openaiResponses", { max_output_tokens: 16, reasoning: { effort: "medium" } }],
  ] as const)("%s gets the nearest that it has to no tokens, and to a budget", async (adapter, sent) => {
    const { baseUrl, last } = await strictProvider();
    await collect(ADAPTERS[adapter](baseUrl), { settings: { maxOutputTokens: 0, reasoningBudget: 5000 } });
    expect(last()).toMatchObject(sent);
  });
});
