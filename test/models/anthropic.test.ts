import { expect, test } from "vitest";
import { anthropic } from "../../src/models/native.ts";
import { AWKWARD_HISTORY, anthropicMessage, block, collect, serve, TOOL } from "./support.ts";

async function setUp(frames: object[], body?: Record<string, unknown>) {
  const { baseUrl, requests } = await serve([[{ frames }, { end: true }]]);
  return { model: anthropic({ baseUrl, model: "claude", apiKey: "k", body }), requests };
}

const text = (text: string) => ({ type: "text", text });
const use = (id: string, input: object) => ({ type: "tool_use", id, name: "t", input });

test("the request has alternating turns, no empty block, and room for thinking", async () => {
  const thinking = { type: "enabled", budget_tokens: 10_000 };
  const { model, requests } = await setUp(anthropicMessage("end_turn"), { thinking });
  await collect(model, {
    instructions: "Be brief.",
    messages: AWKWARD_HISTORY,
    tools: [TOOL],
    settings: { topK: 3, seed: 1 },
  });
  expect(requests[0]).toMatchObject({
    path: "/v1/messages",
    headers: { "x-api-key": "k", "anthropic-version": "2023-06-01" },
  });
  expect(requests[0]!.body).toEqual({
    model: "claude",
    stream: true,
    system: [{ type: "text", text: "Be brief.", cache_control: { type: "ephemeral" } }],
    max_tokens: 32_000,
    cache_control: { type: "ephemeral" },
    top_k: 3,
    thinking,
    tools: [{ name: "t", description: "A tool", input_schema: TOOL.parameters }],
    messages: [
      { role: "user", content: [text("(empty)")] },
      { role: "assistant", content: [text("Welcome")] },
      { role: "user", content: [text("a")] },
      { role: "assistant", content: [use("c1", { invalid_arguments: '{"cut' }), use("c2", { n: 1 })] },
      {
        role: "user",
        content: [
          { type: "tool_result", tool_use_id: "c1", content: "Denied: no", is_error: true },
          { type: "tool_result", tool_use_id: "c2", content: '{"n":2}' },
          text("b"),
        ],
      },
    ],
  });
});

test.each([
  ["end_turn", "stop"],
  ["max_tokens", "length"],
  ["model_context_window_exceeded", "length"],
  ["refusal", "content_filter"],
  ["novel", "other"],
])("%s finishes with %s, and cached input is counted", async (stated, reason) => {
  const { model } = await setUp([{ type: "ping" }, { type: "novel" }, ...anthropicMessage(stated, block.text("a"))]);
  expect((await collect(model)).finish).toEqual({
    type: "finish",
    reason,
    usage: { inputTokens: 125, outputTokens: 9, cachedInputTokens: 20, cacheWriteTokens: 100 },
  });
});

test("an error after the 200 fails the call, and is not retried", async () => {
  const { model, requests } = await setUp([{ type: "error", error: { type: "billing_error", message: "No credit" } }]);
  expect((await collect(model)).error?.message).toBe("the provider reported an error: No credit");
  expect(requests).toHaveLength(1);
});

test("thinking and the provider's own tools go back in place, around the message's text and calls", async () => {
  const search = { type: "server_tool_use", id: "srv", name: "web_search", input: {} };
  const { model, requests } = await setUp(
    anthropicMessage(
      "tool_use",
      block.thinking("hm", "s1"),
      block.text("One."),
      [search, { type: "input_json_delta", partial_json: '{"q":1}' }],
      block.redacted("opaque"),
      block.thinking("", "s2"),
      block.text("Two."),
      block.call("t", '{"n":1}'),
    ),
  );
  const first = await collect(model);
  expect(first).toMatchObject({ text: "One.Two.", reasoning: "hm", calls: [["t", '{"n":1}']] });
  const state = JSON.parse(JSON.stringify(first.finish?.state));
  for (const content of [first.text, "Rewritten"]) {
    const toolCalls = [{ callId: "c1", name: "t", input: { n: 2 } }];
    await collect(model, {
      messages: [
        { role: "user", content: "hi" },
        { role: "assistant", content, toolCalls, state },
      ],
    });
  }

  const opening = { type: "thinking", thinking: "hm", signature: "s1" };
  const middle = [
    { ...search, input: { q: 1 } },
    { type: "redacted_thinking", data: "opaque" },
    { type: "thinking", thinking: "", signature: "s2" },
  ];
  expect(requests[1]!.body.messages[1].content).toEqual([
    opening,
    text("One."),
    ...middle,
    text("Two."),
    use("c1", { n: 2 }),
  ]);
  // The later thinking was signed over the text that a hook has changed.
  expect(requests[2]!.body.messages[1].content).toEqual([opening, text("Rewritten"), middle[0], use("c1", { n: 2 })]);
});
