import { createAnthropic } from "@ai-sdk/anthropic";
import { anthropic, fallback, fromAiSdk, mask, openaiCompatible, openaiResponses } from "hookline";
import { describe, expect, test } from "vitest";
import { WIRES } from "../server/protocols/gateway/support.ts";
import { serve as serveApp } from "../support/app.ts";
import { spyTool } from "../support/tools.ts";
import { anthropicMessage, block, item, responsesMessage, serve } from "./support.ts";

// A message has parts and a reply has state, and both hold text. None of it may outlive what a hook does to the fields.

const OLD = "swordfish";

/** Each gives a reply that thinks, says `text`, and calls `act` if it has `input`. */
const replies = {
  chat: (thought: string, text: string, input?: string) => [
    { reasoning: thought },
    text,
    ...(input ? [{ call: "act", input }] : []),
  ],
  messages(thought: string, text: string, input?: string) {
    const blocks = [block.thinking(thought, "signed"), block.text(text), ...(input ? [block.call("act", input)] : [])];
    return [{ frames: anthropicMessage(input ? "tool_use" : "end_turn", ...blocks) }, { end: true }];
  },
  responses(thought: string, text: string, input?: string) {
    const items = [item.reasoning(thought, "signed"), item.text(text), ...(input ? [item.call("act", input)] : [])];
    return [{ frames: responsesMessage(...items) }, { end: true }];
  },
};

const mark = { cache_control: { type: "ephemeral" }, note: OLD };
const spaced = `{ "word": "${OLD}" }`;
const text = (type: string) => [1, 2].map((n) => ({ type, text: `${OLD} ${n}`, ...mark }));
const file = { filename: OLD, file_data: `data:text/plain;base64,${btoa(OLD)}` };

/** A history in each protocol, with the word in every place that has room for it. */
const HISTORIES = {
  "chat completions": [
    { role: "user", name: OLD, content: [...text("text"), { type: "file", file }] },
    {
      role: "assistant",
      content: OLD,
      reasoning_content: OLD,
      tool_calls: [{ id: "c", type: "function", function: { name: "find", arguments: spaced } }],
    },
    { role: "tool", tool_call_id: "c", content: text("text") },
  ],
  Responses: [
    { role: "user", content: [...text("input_text"), { type: "input_file", ...file }] },
    { type: "reasoning", summary: [{ type: "summary_text", text: OLD }] },
    { type: "function_call", call_id: "c", name: "find", arguments: spaced },
    { type: "function_call_output", call_id: "c", output: text("input_text") },
  ],
  Messages: [
    {
      role: "user",
      content: [...text("text"), { type: "document", source: { type: "text", media_type: "text/plain", data: OLD } }],
    },
    {
      role: "assistant",
      content: [
        { type: "thinking", thinking: OLD, signature: "s" },
        { type: "tool_use", id: "c", name: "find", input: { word: OLD } },
      ],
    },
    { role: "user", content: [{ type: "tool_result", tool_use_id: "c", content: text("text") }] },
  ],
};

const at = {
  transformContext: (change) => ({ name: "change", transformContext: change }),
  aroundModel: (change) => ({
    name: "change",
    aroundModel: (request, next) => next({ ...request, messages: change(request.messages) }),
  }),
};

/** It edits the messages in place, so that each still has the parts that it came with. */
function scrub(messages) {
  for (const message of messages) {
    delete message.files;
    Object.assign(message, JSON.parse(JSON.stringify(message).replaceAll(OLD, "trout")));
  }
  return messages;
}

const replaceReplies = (messages) =>
  messages.map((message) => (message.role === "assistant" ? { role: "assistant", content: "[removed]" } : message));

describe.each([
  ["openaiCompatible", replies.chat, (baseUrl) => openaiCompatible({ baseUrl, model: "m" })],
  ["openaiResponses", replies.responses, (baseUrl) => openaiResponses({ baseUrl, model: "m" })],
  ["anthropic", replies.messages, (baseUrl) => anthropic({ baseUrl, model: "m" })],
  ["fallback", replies.messages, (baseUrl) => fallback([anthropic({ baseUrl, model: "m" })])],
  [
    "fromAiSdk",
    replies.messages,
    (baseURL) => fromAiSdk(createAnthropic({ baseURL, apiKey: "k" })("claude-sonnet-4-5")),
  ],
])("%s", (_, reply, create) => {
  async function serveWith(hooks: object[], first: object[]) {
    const { baseUrl, requests } = await serve(({ body }) =>
      /removed|acted/.test(JSON.stringify(body)) ? reply("Hm", "Done.") : first,
    );
    const agent = {
      model: create(baseUrl),
      hooks,
      tools: { act: spyTool(() => "acted") },
      accepts: ["tools", "files"],
    };
    return { server: await serveApp({ agents: { main: agent } }), requests };
  }

  test.each([
    ["transformContext", at.transformContext(scrub)],
    ["aroundModel", at.aroundModel(scrub)],
    ["mask", mask({ values: [OLD] })],
  ])("is not sent what %s took out, from any protocol", async (_, hook) => {
    const { server, requests } = await serveWith([hook], reply("Hm", `So, ${OLD}.`, spaced));
    for (const [name, history] of Object.entries(HISTORIES)) {
      const { path, body } = WIRES[name];
      expect((await server.post(path, body(history, ["find"]))).status, name).toBe(200);
    }
    expect(requests).toHaveLength(6);
    expect(JSON.stringify(requests)).not.toMatch(new RegExp(`${OLD}|${btoa(OLD)}`));
  });

  test.each(Object.keys(at))("is not sent the thinking of a reply that %s replaced", async (point) => {
    const { server, requests } = await serveWith([at[point](replaceReplies)], reply(OLD, OLD, spaced));
    await server.run();
    expect(JSON.stringify(requests[1].body)).toContain("[removed]");
    expect(JSON.stringify(requests[1].body)).not.toContain(OLD);
  });

  test("is not sent the thinking of a rejected answer whose text transformContext replaced", async () => {
    const judge = {
      name: "judge",
      afterAnswer: (answer) => (JSON.stringify(answer).includes("Done.") ? undefined : { retry: "Again" }),
    };
    const { server, requests } = await serveWith([judge, at.transformContext(replaceReplies)], reply(OLD, OLD));
    await server.run();
    expect(JSON.stringify(requests[1].body)).toContain("[removed]");
    expect(JSON.stringify(requests[1].body)).not.toContain(OLD);
  });
});
