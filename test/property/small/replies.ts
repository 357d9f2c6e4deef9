// Draws a provider's reply in each protocol, and has the request that it answers.

import * as mock from "../../support/provider.ts";
import type { Drawing } from "./wire-json.ts";

type Json = mock.Json;

const parameters = { type: "object" };
const hello = [{ role: "user", content: "Hi" }];

export const QUESTIONS: Record<mock.Protocol, Json> = {
  messages: { model: "m", max_tokens: 99, messages: hello, tools: [{ name: "find", input_schema: parameters }] },
  chat: { model: "m", messages: hello, tools: [{ type: "function", function: { name: "find", parameters } }] },
  responses: {
    model: "m",
    store: false,
    input: hello,
    tools: [{ type: "function", name: "find", parameters }, { type: "custom", name: "exec" }, { type: "apply_patch" }],
  },
};

function messages(d: Drawing): Json {
  const { object, text, words, list, id } = d;
  const citation = () =>
    object({ type: "web_search_result_location", cited_text: text(), encrypted_index: d.opaque() });
  const said = () => object({ type: "text", text: words() }, { citations: list(2, citation, 1) });
  const block = () =>
    d.oneOf(
      said,
      said,
      () => object({ type: "thinking", thinking: text(), signature: d.opaque() }),
      () => object({ type: "redacted_thinking", data: d.opaque() }),
      () =>
        object({ type: "tool_use", id: id("toolu"), name: "find", input: d.data() }, { caller: { type: "direct" } }),
      () => object({ type: "server_tool_use", id: id("srvtoolu"), name: "web_search", input: d.data() }),
      () => object({ type: "web_search_tool_result", content: [{ title: text(), encrypted_content: d.opaque() }] }),
      () => object({ type: "new_block" }, { text: text(), content: d.value() }),
    );
  const content = list(5, block, 1);
  const stop = d.pick([
    { stop_reason: "stop_sequence", stop_sequence: words() },
    { stop_reason: "refusal", stop_details: { type: "refusal", explanation: text() } },
    ...["end_turn", "max_tokens", "pause_turn", "new_reason"].map((stop_reason) => ({ stop_reason })),
  ]);
  const hasCalls = content.some(({ type }) => type === "tool_use");
  return mock.message(content, object(hasCalls ? {} : stop, { model: "m-2030" }));
}

function chat(d: Drawing): Json {
  const { object, text, words, list, id } = d;
  const extra_content = { google: { thought_signature: d.opaque() } };
  const call = () =>
    object({ id: id("call"), type: "function", function: { name: "find", arguments: d.json() } }, { extra_content });
  const said = d.oneOf(
    () => ({ content: words() }),
    () => ({ refusal: words() }),
    () => ({ content: d.pick([null, words()]), tool_calls: list(3, call, 1) }),
  );
  const annotations = [{ type: "url_citation", url_citation: object({ title: text() }) }];
  const ending = said.tool_calls ? {} : { finish_reason: d.pick(["stop", "length", "content_filter", "new_reason"]) };
  return mock.completion(
    object(said, { [d.pick(["reasoning", "reasoning_content"])]: words(), annotations }),
    object(ending, { model: "m-2030", system_fingerprint: words(), service_tier: "flex" }),
  );
}

function responses(d: Drawing): Json {
  const { object, text, words, list, id } = d;
  const item = (type: string, fields: Json, optional = {}) => object({ type, id: id("item"), ...fields }, optional);
  const call = (type: string, fields: Json) => item(type, { call_id: id("call"), status: "completed", ...fields });
  const part = () =>
    d.chance(0.8)
      ? object({ type: "output_text", text: text(), annotations: list(2, () => object({ title: text() })) })
      : object({ type: "refusal", refusal: words() });
  const message = () =>
    item("message", { role: "assistant", status: "completed", content: list(2, part, 1) }, { phase: "commentary" });
  const thoughts = (type: string) => list(2, () => object({ type, text: text() }));
  const output = () =>
    d.oneOf(
      message,
      message,
      () =>
        item(
          "reasoning",
          { summary: thoughts("summary_text") },
          { content: thoughts("reasoning_text"), encrypted_content: d.opaque() },
        ),
      () => call("function_call", { name: "find", arguments: d.json() }),
      () => call("custom_tool_call", { name: "exec", input: text() }),
      () => call("apply_patch_call", { operation: { type: "create_file", diff: text() } }),
      () => item("web_search_call", { status: "completed", action: { type: "search", query: text() } }),
      () => item("mcp_call", { name: "ask", arguments: d.json(), output: text() }),
      () => item("new_item", {}, { content: d.value() }),
    );
  const items = list(5, output, 1);
  const isCut = d.chance(0.2) && !items.some(({ call_id }) => call_id);
  const cut = { status: "incomplete", incomplete_details: { reason: d.pick(["max_output_tokens", "content_filter"]) } };
  return mock.response(items, object(isCut ? cut : {}, { model: "m-2030", service_tier: "flex" }));
}

export const REPLIES: Record<mock.Protocol, (drawing: Drawing) => Json> = { messages, chat, responses };
