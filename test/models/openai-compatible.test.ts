import { describe, expect, test } from "vitest";
import { type OpenAICompatibleOptions, openaiCompatible } from "../../src/models/native.ts";
import { ConfigError } from "../../src/schema/errors.ts";
import { chunk, type Step, USAGE } from "../support/upstream.ts";
import { AWKWARD_HISTORY, collect, replay, serve, TOOL } from "./support.ts";

async function answer(...steps: Step[]) {
  const { baseUrl } = await serve([steps]);
  return collect(openaiCompatible({ baseUrl, model: "m" }));
}

const piece = (index?: number, id?: string, name?: string, input?: unknown): Step => ({
  delta: { tool_calls: [{ index, id, function: { name, arguments: input } }] },
});
const none = undefined;

describe("the request", () => {
  test("carries the key, headers, settings, tools and extra fields", async () => {
    const { baseUrl, requests } = await serve([["ok"]]);
    const body = { temperature: 1, user: "u", stream: false, stream_options: undefined, tools: [{ type: "web" }] };
    const headers = { "X-Title": "app", unset: undefined };
    const model = openaiCompatible({ baseUrl: `${baseUrl}/?v=1`, model: "m", apiKey: "k\n", headers, body });
    await collect(model, {
      instructions: "Be brief.",
      tools: [TOOL],
      settings: { temperature: 0, maxOutputTokens: 9 },
    });
    expect(requests[0]).toMatchObject({
      path: "/v1/chat/completions?v=1",
      headers: { authorization: "Bearer k", "x-title": "app" },
    });
    expect(requests[0]!.body).toEqual({
      model: "m",
      stream: true,
      messages: [
        { role: "system", content: "Be brief." },
        { role: "user", content: "hi" },
      ],
      temperature: 0,
      max_tokens: 9,
      user: "u",
      tools: [{ type: "web" }, { type: "function", function: TOOL }],
    });
  });

  test("goes to OpenAI, with no key, when variables are unset", async () => {
    const sent: [string, RequestInit][] = [];
    const fetch = (url: string, init: RequestInit) => replay([])().finally(() => sent.push([url, init]));
    await collect(openaiCompatible({ baseUrl: undefined, apiKey: "", model: "m", fetch }), {
      settings: { maxOutputTokens: 9 },
    });
    const [url, { headers, body }] = sent[0]!;
    expect(url).toBe("https://api.openai.com/v1/chat/completions");
    expect(headers).not.toHaveProperty("authorization");
    expect(JSON.parse(body as string)).toMatchObject({
      max_completion_tokens: 9,
      stream_options: { include_usage: true },
    });
  });

  test("makes an awkward history acceptable", async () => {
    const { baseUrl, requests } = await serve([["ok"]]);
    await collect(openaiCompatible({ baseUrl, model: "m" }), { messages: AWKWARD_HISTORY });
    const call = (id: string, input: object) => ({
      id,
      type: "function",
      function: { name: "t", arguments: JSON.stringify(input) },
    });
    expect(requests[0]!.body.messages).toEqual([
      { role: "user", content: "(empty)" },
      { role: "assistant", content: "Welcome" },
      { role: "user", content: "a" },
      {
        role: "assistant",
        content: null,
        tool_calls: [call("c1", { invalid_arguments: '{"cut' }), call("c2", { n: 1 })],
      },
      { role: "tool", tool_call_id: "c1", content: "Denied: no" },
      { role: "tool", tool_call_id: "c2", content: '{"n":2}' },
      { role: "assistant", content: "(no reply)" },
      { role: "user", content: "b" },
    ]);
  });

  test("returns the reasoning and signatures of a turn that called tools", async () => {
    const detail = { type: "reasoning.text", index: 0 };
    const encrypted = { type: "reasoning.encrypted", data: "x" };
    const extra_content = { google: { thought_signature: "sig" } };
    const { baseUrl, requests } = await serve([
      [
        { delta: { reasoning_content: "a", reasoning_details: [{ ...detail, text: "a" }] } },
        { delta: { reasoning_content: "b", reasoning_details: [{ ...detail, text: "b", signature: "s" }, encrypted] } },
        {
          delta: {
            tool_calls: [
              { id: "1", function: { name: "t" }, extra_content },
              { id: "2", function: { name: "t" } },
            ],
          },
        },
      ],
    ]);
    const model = openaiCompatible({ baseUrl, model: "m" });
    const state = JSON.parse(JSON.stringify((await collect(model)).finish?.state));
    await collect(model, { messages: [{ ...AWKWARD_HISTORY[4]!, state }] });
    const [, sent] = requests[1]!.body.messages;
    expect(sent.reasoning_content).toBe("ab");
    expect(sent.reasoning_details).toEqual([{ ...detail, text: "ab", signature: "s" }, encrypted]);
    expect(sent.tool_calls.map((call: { extra_content?: object }) => call.extra_content)).toEqual([
      extra_content,
      none,
    ]);
  });

  test.each([
    [{ model: undefined }, "openaiCompatible().model"],
    [{ baseURL: "x" }, 'did you mean "baseUrl"'],
    [{ baseUrl: "localhost:11434/v1" }, "http:// or https://"],
    [{ apiKey: "a\nb" }, "on one line"],
  ])("the options %j stop startup", (options, message) => {
    const create = () => openaiCompatible({ model: "m", ...options } as OpenAICompatibleOptions);
    expect(create).toThrow(ConfigError);
    expect(create).toThrow(message);
  });
});

describe("tool calls", () => {
  const [A, B] = ['{"n":1}', '{"n":2}'];
  const two = [
    ["a", A],
    ["b", B],
  ];
  const twice = [
    ["a", A],
    ["a", B],
  ];
  test.each<[string, Step[], string[][]]>([
    [
      "interleaved",
      [
        piece(0, "x", "a", '{"n"'),
        piece(1, "y", "b", '{"n"'),
        piece(0, none, none, ":1}"),
        piece(1, none, none, ":2}"),
      ],
      two,
    ],
    ["with no index", [piece(none, "x", "a"), piece(none, none, none, A), piece(none, "y", "b", B)], two],
    ["all at index 0", [piece(0, "x", "a", A), piece(0, "y", "a", B)], twice],
    ["with no id", [piece(0, none, "a", A), piece(0, none, "b", B)], two],
    ["to one tool with no id", [piece(0, none, "a", A), piece(0, none, "a"), piece(0, none, none, B)], twice],
    ["sharing an id", [piece(0, "x", "a", A), piece(1, "x", "b", B)], two],
    ["from index 1", [piece(1, "x", "a"), piece(1, none, none, A)], [["a", A]]],
    ["with blank ids and names", [piece(0, "x", "a", ""), piece(0, "", "", A), piece(0, " ", "", "")], [["a", A]]],
    ["repeating id and name", [piece(0, "x", "a", '{"n"'), piece(0, "x", "a", ":1}")], [["a", A]]],
    ["repeating the name", [piece(0, "x", "a", '{"n"'), piece(0, "", "a", ":1}"), piece(0, "", "a", "")], [["a", A]]],
    ["with a new id on each piece", [piece(0, "x", "a", '{"n"'), piece(0, "y", none, ":1}")], [["a", A]]],
    ["named late", [piece(0, "x", none, '{"n"'), piece(0, none, "a", ":1}")], [["a", A]]],
    ["with no arguments", [piece(0, "x", "a")], [["a", ""]]],
    ["with an object for arguments", [piece(0, "x", "a", { n: 1 })], [["a", A]]],
    [
      "in the old form",
      [{ delta: { function_call: { name: "a" } } }, { delta: { function_call: { arguments: A } } }],
      [["a", A]],
    ],
  ])("%s", async (_, steps, calls) => {
    expect(await answer(...steps, { finish: "stop" })).toMatchObject({ calls, finish: { reason: "tool_calls" } });
  });
});

describe("the stream", () => {
  test("gives one event for each delta that is not empty", async () => {
    const { events } = await answer(
      { frames: [{ choices: [] }, { choices: null }, {}] },
      { raw: ": OPENROUTER PROCESSING\n\ndata:\n\n" },
      { delta: { reasoning: "a", reasoning_content: "" } },
      { delta: { reasoning: "b", reasoning_content: "b" } },
      "",
      "c",
      { delta: { refusal: "d" } },
    );
    expect(events).toEqual([
      { type: "reasoning", text: "a" },
      { type: "reasoning", text: "b" },
      { type: "text", text: "c" },
      { type: "text", text: "d" },
      { type: "finish", reason: "content_filter", usage: USAGE },
    ]);
  });

  test.each<[Step[], string]>([
    [[{ finish: "tool_calls" }], "stop"],
    [[{ call: "a", input: "{" }, { finish: "length" }], "length"],
    [[{ frames: [chunk({}, "length")] }], "length"],
    [[{ finish: "content_filter" }], "content_filter"],
    [[{ finish: "novel" }], "other"],
    [[{ frames: ["[DONE]", "junk"] }, { stall: Infinity }], "stop"],
    [[{ frames: [chunk({}, "stop")] }, { end: true }], "stop"],
    [[{ frames: [chunk({}, "stop")] }, { cut: true }], "stop"],
  ])("ending in %j finishes with %s", async (steps, reason) => {
    expect(await answer("a", ...steps)).toMatchObject({ finish: { reason }, error: undefined });
  });

  test.each([
    [{ error: { message: "boom" } }, "boom"],
    [{ error: "boom", choices: [] }, "boom"],
    [{ object: "error", message: "boom" }, "boom"],
    [{ type: "error", message: "boom" }, "boom"],
    [chunk({}, "error"), 'finish reason is "error"'],
    ['{"choices":[{"delta":{"content":"half', "not a JSON object"],
  ])("the frame %j fails, after what came before it in the same read", async (bad, message) => {
    const { events, error } = await answer({ frames: [chunk({ content: "a" }), bad, chunk({ content: "b" })] });
    expect(events).toEqual([{ type: "text", text: "a" }]);
    expect(error?.message).toContain(message);
    expect(error?.message).not.toContain("half");
  });
});
