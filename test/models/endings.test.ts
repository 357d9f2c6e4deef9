// How a reply ends, and which of it is the answer.

import { anthropic, mask, openaiCompatible, openaiResponses } from "hookline";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { anthropicClient } from "../server/protocols/clients.ts";
import { serve as serveApp } from "../support/app.ts";
import { spyTool } from "../support/tools.ts";
import { chunk, type Reply } from "../support/upstream.ts";
import { ADAPTERS } from "./strict.ts";
import { anthropicMessage, block, collect, item, responsesMessage, serve } from "./support.ts";

const ended = (frames: object[]): Reply => [{ frames }, { end: true }];
const output = z.object({ n: z.number() });
const messages = [{ role: "user" as const, content: "hi" }];

describe("commentary", () => {
  test.each([
    ["plain", undefined],
    ["typed", output],
  ])("before a %s answer is reasoning, and goes back as it was after a pause", async (_, output) => {
    const { baseUrl, requests } = await serve([
      ended(
        responsesMessage(item.reasoning("Hm.", "sealed"), item.text("Looking.", "commentary"), item.call("t", "{}")),
      ),
      ended(responsesMessage(item.text("Found it.", "commentary"), item.text('{"n":1}', "final_answer"))),
    ]);
    const { run, decide } = await serveApp({
      agents: { main: { model: openaiResponses({ baseUrl, model: "m" }), tools: { t: spyTool() }, output } },
      hooks: [{ name: "ask", beforeTool: () => ({ ask: "Sure?" }) }, mask()],
    });
    const paused = (await run()).body;
    const { body } = await decide(paused.id, paused.approvals[0].approvalId);
    expect(body).toMatchObject({ status: "completed", output: '{"n":1}' });
    const thoughts = body.items.filter(({ type }) => type === "reasoning").map(({ text }) => text);
    expect(thoughts).toEqual(["Hm.\n\nLooking.", "Found it."]);
    expect(requests).toHaveLength(2);
    expect(requests[1]!.body.input.slice(1, 4)).toMatchObject([
      { type: "reasoning" },
      { type: "message", role: "assistant", phase: "commentary", content: [{ type: "output_text", text: "Looking." }] },
      { type: "function_call" },
    ]);
  });

  test("is known by its last frame, from a server that sends no deltas", async () => {
    const frames = responsesMessage(item.text("Looking.", "commentary").slice(0, 1), item.text("Done."));
    const { baseUrl } = await serve([ended(frames.with(1, { ...frames[1], item: { type: "message", id: "item_0" } }))]);
    expect(await collect(ADAPTERS.openaiResponses(baseUrl))).toMatchObject({ reasoning: "Looking.", text: "Done." });
  });
});

const refused = { type: "message", role: "assistant", content: [{ type: "refusal", refusal: "No." }] };

describe.each([
  ["openaiCompatible", [{ delta: { refusal: "No." } }]],
  ["openaiResponses", ended(responsesMessage([refused, { type: "response.refusal.delta", delta: "No." }]))],
  ["openaiResponses", ended(responsesMessage([refused]))],
  ["anthropic", ended(anthropicMessage("refusal", block.text("No.")))],
] as const)("a refusal through %s", (adapter, reply) => {
  test("stops the run, and is not retried under typed output", async () => {
    const { baseUrl, requests } = await serve([reply as Reply]);
    const model = ADAPTERS[adapter](baseUrl);
    const { run, post } = await serveApp({ agents: { plain: { model }, typed: { model, output } } });
    expect((await run({ agent: "plain" })).body).toMatchObject({ stopReason: "content_filter", output: "No." });
    const { error } = (await run({ agent: "typed" })).body;
    expect(error).toMatchObject({ code: "invalid_output", message: expect.stringContaining("refused") });
    const { choices } = (await post("/v1/chat/completions", { model: "typed", messages })).body;
    expect(choices).toMatchObject([{ finish_reason: "content_filter", message: { refusal: expect.any(String) } }]);
    expect(requests).toHaveLength(3);
  });
});

test.each([
  ["content_filter: RECITATION", "content_filter"],
  ["content_filter: PROHIBITED_CONTENT", "content_filter"],
  ["SAFETY", "content_filter"],
  ["function_call_filter: MALFORMED_FUNCTION_CALL", "the provider reported an error"],
  ["MALFORMED_FUNCTION_CALL", "the provider reported an error"],
])("Gemini's %s is not a whole answer", async (stated, outcome) => {
  const { baseUrl } = await serve([["Half", { finish: stated }]]);
  const { finish, error } = await collect(ADAPTERS.openaiCompatible(baseUrl));
  expect(finish?.reason ?? error?.summary).toBe(outcome);
});

describe("a stop sequence", () => {
  const stoppedBy = (stop_sequence: string) =>
    ended(
      anthropicMessage("stop_sequence", block.text("One")).map((frame) =>
        frame.type === "message_delta" ? { ...frame, delta: { ...frame.delta, stop_sequence } } : frame,
      ),
    );
  const ask = { model: "main", max_tokens: 9, messages, stop_sequences: ["END", "ada@example.com"] };

  test.each([false, true])("reaches a Messages client unmasked, as do cache writes (stream: %s)", async (stream) => {
    const { baseUrl, requests } = await serve(({ body }) => stoppedBy(body.stop_sequences[1]));
    const model = anthropic({ baseUrl, model: "m" });
    const { url } = await serveApp({ agents: { main: { model, accepts: ["settings"] } }, hooks: [mask()] });
    const client = anthropicClient(url).messages;
    expect(await (stream ? client.stream(ask).finalMessage() : client.create(ask))).toMatchObject({
      stop_reason: "stop_sequence",
      stop_sequence: "ada@example.com",
      usage: { input_tokens: 5, cache_read_input_tokens: 20, cache_creation_input_tokens: 100 },
    });
    expect(JSON.stringify(requests)).not.toContain("ada@");
  });

  test("is read through the AI SDK, as are cache writes", async () => {
    const { baseUrl } = await serve([stoppedBy("END")]);
    const { finish } = await collect(ADAPTERS["fromAiSdk(anthropic)"](baseUrl));
    expect(finish).toMatchObject({ stopSequence: "END", usage: { inputTokens: 125, cacheWriteTokens: 100 } });
  });

  test("that nobody asked for is not published", async () => {
    const { baseUrl } = await serve([stoppedBy("a secret")]);
    const model = anthropic({ baseUrl, model: "m" });
    const { post, get } = await serveApp({ agents: { main: { model, accepts: ["settings"] } } });
    const { body, headers } = await post("/v1/messages", ask);
    expect(body).toMatchObject({ stop_reason: "end_turn", stop_sequence: null });
    expect(JSON.stringify(await get(`/v1/runs/${headers.get("request-id")}`))).not.toContain("a secret");
  });

  test("is read from vLLM, and is on the run", async () => {
    const last = { choices: [{ delta: {}, finish_reason: "stop", stop_reason: "END" }] };
    const { baseUrl } = await serve([ended([chunk({ content: "One" }), last])]);
    const model = openaiCompatible({ baseUrl, model: "m" });
    const { run, get } = await serveApp({ agents: { main: { model, settings: { stopSequences: ["END"] } } } });
    expect(await get(`/v1/runs/${(await run()).body.id}`)).toMatchObject({ stopReason: "end", stopSequence: "END" });
  });
});

test("cache writes add up over a run, and a gateway response has only its own", async () => {
  const details = { cached_tokens: 2, cache_write_tokens: 5 };
  const usage = { prompt_tokens: 12, completion_tokens: 1, prompt_tokens_details: details };
  const call = { index: 0, id: "c", function: { name: "t", arguments: "{}" } };
  const { baseUrl } = await serve([
    ended([chunk({ tool_calls: [call] }, "tool_calls"), { usage }]),
    ended([chunk({ content: "ok" }, "stop"), { usage }]),
  ]);
  const model = openaiCompatible({ baseUrl, model: "m" });
  const { post, get } = await serveApp({ agents: { main: { model, accepts: ["tools"] } } });
  const tools = [{ type: "function", function: { name: "t" } }];
  const [{ message }] = (await post("/v1/chat/completions", { messages, tools })).body.choices;
  const result = { role: "tool", tool_call_id: message.tool_calls[0].id, content: "done" };
  const { body, headers } = await post("/v1/chat/completions", { messages: [...messages, message, result], tools });
  expect(body.usage.prompt_tokens_details).toEqual(details);
  expect((await get(`/v1/runs/${headers.get("x-request-id")}`)).usage.cacheWriteTokens).toBe(10);
});
