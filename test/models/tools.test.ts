// Tools and calls, on providers that each have their own rules for them.

import { fallback, mask, openaiCompatible } from "hookline";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serve as serveApp } from "../support/app.ts";
import { spyTool } from "../support/tools.ts";
import type { Recorded, Reply } from "../support/upstream.ts";
import { ADAPTERS, refusal, strictProvider } from "./strict.ts";
import { collect, serve, TOOL } from "./support.ts";

const messages = [{ role: "user", content: "hi" }];
const toolsOf = (body: Recorded["body"]) => body.tools.map((tool) => tool.function ?? tool);

describe.each(["openaiCompatible", "openaiResponses", "anthropic"] as const)("%s", (adapter) => {
  test("takes names of 128 characters, shortened where the provider has 64", async () => {
    const [first, second] = ["a", "b"].map((last) => last.padStart(128, "x")) as [string, string];
    const { baseUrl, requests, last } = await strictProvider((body, index) =>
      index === 0 ? { call: toolsOf(body)[1].name, json: "{}" } : { text: "ok" },
    );
    const tools = { [first]: spyTool(), [second]: spyTool() };
    const { run } = await serveApp({
      agents: { main: { model: ADAPTERS[adapter](baseUrl), tools, accepts: ["tools"] } },
    });
    const { items } = (await run({ toolChoice: { name: second } })).body;
    expect(items).toContainEqual(expect.objectContaining({ type: "tool_result", name: second, status: "ok" }));
    const { name } = toolsOf(last())[1];
    expect(name).toHaveLength(adapter === "anthropic" ? 128 : 64);
    expect(JSON.stringify(requests[0]!.body.tool_choice)).toContain(name);
    expect(JSON.stringify(last().messages ?? last().input)).toContain(name);
    expect((await run({ tools: [{ name: `${first}x` }] })).status).toBe(400);
  });

  test("is told which of a caller's tools are strict", async () => {
    const { baseUrl, requests } = await strictProvider();
    const model = ADAPTERS[adapter](baseUrl);
    const { post } = await serveApp({ agents: { main: { model, accepts: ["tools"] } }, hooks: [mask()] });
    const schema = { type: "object", properties: {}, required: [], additionalProperties: false };
    const tools = [{ name: "a", strict: true }, { name: "b" }];
    await post("/v1/messages", { messages, tools: tools.map((tool) => ({ ...tool, input_schema: schema })) });
    await post("/v1/responses", { input: "hi", tools: tools.map((tool) => ({ ...tool, type: "function" })) });
    await post("/v1/chat/completions", {
      messages,
      tools: tools.map((tool) => ({ type: "function", function: tool })),
    });
    const sent = requests.map(({ body }) => toolsOf(body).map(({ strict }) => strict === true));
    expect(sent).toEqual(Array(3).fill([true, false]));
  });

  test("sends a strict tool again as a plain one if its schema cannot be enforced", async () => {
    const { baseUrl, requests } = await serve([refusal("Invalid schema for function 't': 'required' is missing")]);
    await collect(ADAPTERS[adapter](baseUrl), { tools: [{ ...TOOL, strict: true }] });
    expect(requests.map(({ body }) => toolsOf(body)[0].strict === true)).toEqual([true, false]);
  });
});

test("Gemini gets a stand-in for the signature of another model's call, and its own back", async () => {
  const signed = { google: { thought_signature: "real" } };
  const call = (index: number) => ({ index, id: `c${index}`, function: { name: "t", arguments: "{}" } });
  const callsIn = ({ messages }: Recorded["body"]) => messages.map(({ tool_calls }) => tool_calls).filter(Boolean);
  const other = await serve([[{ call: "t" }], refusal("Gone", 404)]);
  const gemini = await serve(({ body }): Reply => {
    const steps = callsIn(body);
    if (steps.some(([first]) => !first.extra_content?.google.thought_signature))
      return refusal("Function call is missing a thought_signature in functionCall parts.");
    return steps.length === 1 ? [{ delta: { tool_calls: [{ ...call(0), extra_content: signed }, call(1)] } }] : ["ok"];
  });
  const model = fallback([other, gemini].map(({ baseUrl }) => openaiCompatible({ baseUrl, model: "m" })));
  const { run } = await serveApp({ agents: { main: { model, tools: { t: spyTool() } } } });
  expect((await run()).body.output).toBe("ok");
  expect(gemini.requests).toHaveLength(3);
  const sent = callsIn(gemini.requests[2]!.body).flat();
  expect(sent.map(({ extra_content }) => extra_content?.google.thought_signature)).toEqual([
    "skip_thought_signature_validator",
    "real",
    undefined,
  ]);
});

describe("vLLM", () => {
  test.each([
    ['{"n":7}', [false, false]],
    ["It is seven.", [false, false, true]],
  ])("with outputWithTools: false calls its tool, and is held to the schema only if %j fails", async (said, held) => {
    const { baseUrl, requests } = await serve(({ body }): Reply => {
      const hasResult = body.messages.some(({ role }) => role === "tool");
      if (body.response_format) return [hasResult ? '{"n":7}' : '{"n":0}'];
      return hasResult ? [said] : [{ call: "t" }];
    });
    const model = openaiCompatible({ baseUrl, model: "m", outputWithTools: false });
    const main = { model, tools: { t: spyTool() }, output: z.object({ n: z.number() }) };
    const { run } = await serveApp({ agents: { main }, hooks: [mask()] });
    expect((await run()).body.object).toEqual({ n: 7 });
    expect(requests.map(({ body }) => "response_format" in body)).toEqual(held);
    expect(requests.map(({ body }) => !body.tools)).toEqual(held);
    expect(requests[0]!.body.messages[0].content).toContain("JSON Schema");
  });

  test.each([
    [37, "ok"],
    [4000, "overflow"],
  ])("refuses a limit beyond its window, with %d tokens of input: %s", async (input, outcome) => {
    const tooLarge = `'max_tokens' or 'max_completion_tokens' is too large: 8192. This model's maximum context length is 4096 tokens and your request has ${input} input tokens (8192 > 4096 - ${input}).`;
    const { baseUrl, requests } = await serve(({ body }) =>
      (body.max_tokens ?? body.max_completion_tokens) > 4096 - input ? refusal(tooLarge) : ["ok"],
    );
    const model = ADAPTERS.openaiCompatible(baseUrl);
    const { text, error } = await collect(model, { settings: { maxOutputTokens: 8192 } });
    expect(error?.kind ?? text).toBe(outcome);
    await collect(model, { settings: { maxOutputTokens: 50 } });
    expect(requests.at(-1)!.body.max_tokens).toBe(50);
  });
});
