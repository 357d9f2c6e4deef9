// Other tests trust the mock provider, so it is held to the official SDKs here.

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai6";
import { expect, onTestFinished, test } from "vitest";
import * as mock from "./provider.ts";

const ask = { role: "user", content: "Hi" } as const;

async function serving(reply: mock.Json) {
  const provider = await mock.startProvider(() => reply);
  onTestFinished(provider.close);
  const options = { apiKey: "made-up", maxRetries: 0 };
  return {
    anthropic: new Anthropic({ ...options, baseURL: provider.origin }),
    openai: new OpenAI({ ...options, baseURL: provider.baseUrl }),
  };
}

test("a streamed Message adds up, and is taken back only as it was given", async () => {
  const [thought, call] = [mock.thinking("Let me look."), mock.toolUse("cat", { path: "a.txt" })];
  const citations = [{ type: "web_search_result_location", url: "https://example.com", cited_text: "So" }];
  const search = mock.toolUse("web_search", { query: "q" }, { type: "server_tool_use" });
  const whole = mock.message([thought, search, { type: "text", text: "It is 🙂 so.", citations }, call]);
  const { anthropic } = await serving(whole);
  const send = (...rest: mock.Json[]) =>
    anthropic.messages.stream({ model: "m", max_tokens: 9, messages: [ask, ...rest] }).finalMessage();
  const said = (...content: mock.Json[]) => ({ role: "assistant", content });
  const result = { role: "user", content: [{ type: "tool_result", tool_use_id: call.id }] };

  expect(await send(said(thought, call), result)).toMatchObject(whole);
  await expect(send(said({ ...thought, thinking: "Other." }, call), result)).rejects.toThrow("Invalid `signature`");
  await expect(send(said(thought, call), ask)).rejects.toThrow("without `tool_result`");
});

test("a streamed Response adds up, and is taken back only as it was given", async () => {
  const [thought, call] = [mock.reasoning("Let me look."), mock.functionCall("cat", { path: "a.txt" })];
  const whole = mock.response([thought, call, mock.outputMessage("Reading it.", { phase: "commentary" })]);
  const { openai } = await serving(whole);
  const stream = (...rest: mock.Json[]) => openai.responses.stream({ model: "m", store: false, input: [ask, ...rest] });
  const send = (...rest: mock.Json[]) => stream(...rest).finalResponse();
  const result = { type: "function_call_output", call_id: call.call_id, output: "" };

  let text = "";
  const streamed = stream(thought, call, result).on("response.output_text.delta", ({ delta }) => (text += delta));
  expect(await streamed.finalResponse()).toMatchObject(whole);
  expect(text).toBe("Reading it.");
  await expect(send({ ...thought, id: "rs_other" })).rejects.toThrow("could not be verified");
  await expect(send(call, result)).rejects.toThrow("required 'reasoning' item");
  await expect(send(thought, call)).rejects.toThrow("No tool output");
});

test("a streamed ChatCompletion adds up, and a call needs its result", async () => {
  const whole = mock.completion({ content: "Reading it.", tool_calls: [mock.toolCall("cat", { path: "a.txt" })] });
  const { openai } = await serving(whole);
  const send = (...rest: mock.Json[]) =>
    openai.chat.completions
      .stream({ model: "m", messages: [ask, ...rest], stream_options: { include_usage: true } })
      .finalChatCompletion();

  expect(await send()).toMatchObject(whole);
  await expect(send(whole.choices[0].message, ask)).rejects.toThrow("did not have response messages");
});
