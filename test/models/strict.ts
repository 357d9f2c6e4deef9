// Mock providers that refuse what the real ones do, and the four adapters in front of them.

import { createAnthropic as createOlderAnthropic } from "@ai-sdk/anthropic";
import { createAnthropic } from "ai-sdk-anthropic4";
import { createOpenAI } from "ai-sdk-openai4";
import { anthropic, fromAiSdk, openaiCompatible, openaiResponses } from "hookline";
import type { Recorded, Reply } from "../support/upstream.ts";
import { anthropicMessage, block, item, responsesMessage, serve } from "./support.ts";

type Body = Recorded["body"];
export type Said = { text: string } | { call: string; json: string };

export const refusal = (message: string, status = 400): Reply => ({ status, body: { error: { message } } });

function* nodes(value: Body): Generator<Body> {
  yield value;
  if (typeof value === "object" && value) for (const child of Object.entries(value).flat()) yield* nodes(child);
}

function* commonFaults(body: Body, schemas: Body[]): Generator<string> {
  for (const node of nodes(body)) {
    if (typeof node === "string" && !node.isWellFormed()) yield "no low surrogate in string";
    if (typeof node?.arguments === "string") yield* commonFaults(JSON.parse(node.arguments), []);
  }
  for (const schema of schemas) {
    if (schema.type !== "object" || !schema.properties) yield "the schema must be of type object, with properties";
    if (["anyOf", "oneOf", "allOf", "enum", "not"].some((keyword) => keyword in schema))
      yield "a union at the top level";
    for (const node of nodes(schema)) {
      if (node?.type === "array" && (!node.items || Array.isArray(node.items))) yield "array schema missing items";
      if (
        node?.$ref &&
        !node.$ref
          .split("/")
          .slice(1)
          .reduce((at: Body, key: string) => at?.[key], schema)
      )
        yield "a dangling reference";
    }
  }
  if (!body?.tools && (body?.tool_choice || body?.parallel_tool_calls !== undefined)) yield "only allowed with tools";
}

function* strictFaults(schema: Body, allRequired: boolean): Generator<string> {
  yield* commonFaults({}, [schema]);
  for (const node of nodes(schema)) {
    if (node?.oneOf) yield "oneOf is not permitted";
    if (!allRequired && node?.minimum !== undefined) yield "minimum is not supported";
    if (node?.type !== "object") continue;
    if (node.additionalProperties !== false) yield "additionalProperties must be false";
    if (allRequired && node.required.length !== Object.keys(node.properties).length) yield "every key must be required";
  }
}

/** `calls` and `results` are the ids in order. */
function* pairFaults(calls: string[], results: string[]): Generator<string> {
  if (String(calls.toSorted()) !== String(results.toSorted())) yield "each call needs one result";
  if (new Set(calls).size < calls.length || calls.some((id) => !/^[\w-]{1,40}$/.test(id))) yield "a bad call id";
}

/** The rules of OpenAI and of Mistral's template together. */
function* chatFaults(body: Body): Generator<string> {
  yield* commonFaults(body, body.tools?.map((tool: Body) => tool.function.parameters) ?? []);
  const format = body.response_format?.json_schema;
  if (format?.strict) yield* strictFaults(format.schema, true);
  const roles = body.messages.map(({ role }: Body) => role[0]).join("");
  if (!/^[sd]?u(a(t+|u))*a?$/.test(roles)) yield `Unexpected order: ${roles}`;
  const calls = body.messages.flatMap((message: Body) => message.tool_calls ?? []);
  if (calls.some((call: Body) => !/^[\w-]+$/.test(call.function.name))) yield "a bad name";
  if (body.messages.some(({ role, content }: Body) => role === "tool" && typeof content !== "string"))
    yield "an image in a result";
  yield* pairFaults(
    calls.map(({ id }: Body) => id),
    body.messages.flatMap((message: Body) => message.tool_call_id ?? []),
  );
}

function* messagesFaults(body: Body): Generator<string> {
  yield* commonFaults(body, body.tools?.map((tool: Body) => tool.input_schema) ?? []);
  if (body.output_config?.format) yield* strictFaults(body.output_config.format.schema, false);
  const messages = body.messages.map(({ role, content }: Body) => ({
    role,
    content: typeof content === "string" ? [{ type: "text", text: content }] : content,
  }));
  for (const [i, { role, content }] of messages.entries()) {
    if (role !== (i % 2 ? "assistant" : "user")) yield "the order of turns is wrong";
    if (content.length === 0 || content.some(({ text }: Body) => text?.trim() === "")) yield "empty content";
    const calls = content.filter(({ type }: Body) => type === "tool_use").map(({ id }: Body) => id);
    const results = messages[i + 1]?.content.flatMap((part: Body) => part.tool_use_id ?? []) ?? [];
    yield* pairFaults(calls, results);
  }
}

function* responsesFaults(body: Body): Generator<string> {
  yield* commonFaults(body, body.tools?.map((tool: Body) => tool.parameters) ?? []);
  if (body.text?.format?.strict) yield* strictFaults(body.text.format.schema, true);
  const ids = (type: string) => body.input.filter((item: Body) => item.type === type).map((item: Body) => item.call_id);
  yield* pairFaults(ids("function_call"), ids("function_call_output"));
  if (body.store === false && body.input.some((item: Body) => item.id && !item.encrypted_content))
    yield "Item not found";
}

const pieces = (text: string) => text.match(/.{1,3}/gs) ?? [];

const PROTOCOLS = {
  "/v1/chat/completions": {
    faults: chatFaults,
    reply: (said: Said): Reply => ("text" in said ? pieces(said.text) : [{ call: said.call, input: said.json }]),
  },
  "/v1/messages": {
    faults: messagesFaults,
    reply: (said: Said): Reply => [
      {
        frames:
          "text" in said
            ? anthropicMessage("end_turn", block.text(said.text))
            : anthropicMessage("tool_use", block.call(said.call, said.json)),
      },
      { end: true },
    ],
  },
  "/v1/responses": {
    faults: responsesFaults,
    reply: (said: Said): Reply => [
      { frames: responsesMessage("text" in said ? item.text(said.text) : item.call(said.call, said.json)) },
      { end: true },
    ],
  },
};

/** Speaks all three protocols. `faults` lists what it refused. */
export async function strictProvider(say: (body: Body, index: number) => Said = () => ({ text: "ok" })) {
  const faults: string[] = [];
  const upstream = await serve(({ path, body }, index) => {
    const protocol = PROTOCOLS[path as keyof typeof PROTOCOLS];
    const [fault] = protocol.faults(body);
    if (fault) faults.push(fault);
    return fault ? refusal(fault) : protocol.reply(say(body, index));
  });
  return { ...upstream, faults, last: () => upstream.requests.at(-1)!.body };
}

export const ADAPTERS = {
  openaiCompatible: (baseUrl: string) => openaiCompatible({ baseUrl, model: "m" }),
  openaiResponses: (baseUrl: string) => openaiResponses({ baseUrl, model: "m" }),
  anthropic: (baseUrl: string) => anthropic({ baseUrl, model: "m" }),
  "fromAiSdk(anthropic)": (baseURL: string) => fromAiSdk(createAnthropic({ baseURL, apiKey: "k" })("claude-sonnet-5")),
  "fromAiSdk(anthropic), v3": (baseURL: string) =>
    fromAiSdk(createOlderAnthropic({ baseURL, apiKey: "k" })("claude-sonnet-5")),
  "fromAiSdk(openai)": (baseURL: string) => fromAiSdk(createOpenAI({ baseURL, apiKey: "k" }).chat("gpt-5.2")),
};
