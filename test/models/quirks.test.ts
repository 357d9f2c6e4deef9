import { createHash } from "node:crypto";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { anthropic, fromAiSdk, type ModelRequest, openaiCompatible, openaiResponses, tool } from "hookline";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serve as serveApp } from "../support/app.ts";
import type { Recorded, Reply, Step } from "../support/upstream.ts";
import { ADAPTERS, refusal } from "./strict.ts";
import { anthropicMessage, block, collect, item, replay, responsesMessage, serve, TOOL } from "./support.ts";

const t = tool({ description: "A tool", input: z.object({}), run: () => "done" });
const ended = (frames: object[]): Step[] => [{ frames }, { end: true }];
const withCalls = ({ body }: Recorded) => body.messages.filter((message) => message.tool_calls);

/** Thinks in `field` and calls a tool; after a result, answers. */
const thinker = (request: Recorded, field: string): Reply =>
  request.body.messages.at(-1).role === "tool" ? ["ok"] : [{ delta: { [field]: "hm" } }, { call: "t" }];

const deepseek = (request: Recorded): Reply =>
  withCalls(request).every((message) => typeof message.reasoning_content === "string")
    ? thinker(request, "reasoning_content")
    : refusal("The `reasoning_content` in the thinking mode must be passed back to the API.");

function mistral(request: Recorded): Reply {
  const [message] = withCalls(request);
  const extra = ["reasoning", "reasoning_content"].find((field) => message && field in message);
  const detail = [
    { type: "extra_forbidden", loc: ["body", "messages", 1, extra], msg: "Extra inputs are not permitted" },
  ];
  if (extra) return { status: 422, body: { object: "error", message: { detail } } };
  const id = message?.tool_calls[0].id;
  return !id || /^[a-z\d]{9}$/i.test(id)
    ? ["ok"]
    : refusal(`Tool call id was ${id} but must be a-z, A-Z, 0-9, with a length of 9.`);
}

describe("reasoning, at a URL that says nothing of the provider", () => {
  async function setUp(script: (request: Recorded) => Reply) {
    const { baseUrl, requests } = await serve(script);
    const current = { model: openaiCompatible({ baseUrl, model: "m" }) };
    const model = { name: "m", stream: (request: ModelRequest) => current.model.stream(request) };
    const { run } = await serveApp({ agents: { main: { model, tools: { t } } } });
    const turn = async () => expect((await run({ threadId: "a" })).body).toMatchObject({ output: "ok" });
    return { requests, turn, forget: () => (current.model = openaiCompatible({ baseUrl, model: "m" })) };
  }

  test("DeepSeek gets it back in later runs, and after a restart at the cost of one refusal", async () => {
    const { requests, turn, forget } = await setUp(deepseek);
    await turn();
    await turn();
    expect(requests).toHaveLength(4);
    forget();
    await turn();
    await turn();
    expect(requests).toHaveLength(9);
    expect(withCalls(requests[8]!).map((message) => message.reasoning_content)).toEqual(["hm", "hm", "hm", "hm"]);
  });

  test("DeepSeek behind an AI SDK package gets it back too", async () => {
    const { baseUrl: baseURL, requests } = await serve(deepseek);
    const model = fromAiSdk(createOpenAICompatible({ baseURL, name: "mock" })("m"));
    const { run } = await serveApp({ agents: { main: { model, tools: { t } } } });
    for (const _ of [1, 2]) expect((await run({ threadId: "a" })).body.output).toBe("ok");
    expect(withCalls(requests.at(-1)!).map((message) => message.reasoning_content)).toEqual(["hm", "hm"]);
  });

  test("vLLM gets it back under its own name", async () => {
    const { requests, turn } = await setUp((request) => thinker(request, "reasoning"));
    await turn();
    await turn();
    expect(withCalls(requests[3]!).map((message) => [message.reasoning, message.reasoning_content])).toEqual([
      ["hm", undefined],
      ["hm", undefined],
    ]);
  });

  test("a proxy that moves from DeepSeek to Mistral and back keeps the thread alive", async () => {
    let behind = deepseek;
    const { requests, turn } = await setUp((request) => behind(request));
    await turn();
    behind = mistral;
    await turn();
    const before = requests.length;
    await turn();
    expect(requests).toHaveLength(before + 1);
    behind = deepseek;
    await turn();
  });
});

test.each([
  ["a.services.ai.azure.com", "max_completion_tokens", "azure.ai.openai"],
  ["a.cognitiveservices.azure.com", "max_completion_tokens", "azure.ai.openai"],
  ["api.x.ai", "max_tokens", "x_ai"],
  ["notopenai.com", "max_tokens", "openai"],
])("%s is sent %s, and is named %s", async (host, field, provider) => {
  let sent = "";
  const fetch = (_: string, { body }: RequestInit) => replay([])().finally(() => (sent = body as string));
  const model = openaiCompatible({ baseUrl: `https://${host}/v1`, model: "m", fetch });
  await collect(model, { settings: { maxOutputTokens: 9 } });
  expect([JSON.parse(sent)[field], model.provider]).toEqual([9, provider]);
});

const OK = {
  openaiCompatible: ["ok"],
  anthropic: ended(anthropicMessage("end_turn", block.text("ok"))),
  openaiResponses: ended(responsesMessage(item.text("ok"))),
};
const output = { schema: { type: "object", properties: {} } };

test.each<[keyof typeof OK, string, (body: Recorded["body"]) => unknown, Partial<ModelRequest>, number]>([
  [
    "openaiCompatible",
    "'max_tokens' is not supported. Use 'max_completion_tokens'",
    (body) => body.max_tokens,
    { settings: { maxOutputTokens: 9 } },
    3,
  ],
  ["openaiCompatible", "Unknown parameter: stream_options", (body) => body.stream_options, {}, 3],
  [
    "openaiCompatible",
    "This response_format type is unavailable now",
    (body) => !JSON.stringify(body.messages).includes("JSON Schema"),
    { output },
    4,
  ],
  ["openaiResponses", "Encrypted content is not supported with this model.", (body) => body.include, {}, 3],
  ["anthropic", "cache_control: Extra inputs are not permitted", (body) => body.cache_control, {}, 3],
  ["anthropic", "max_tokens: 32000 > 8192, which is the maximum allowed", (body) => body.max_tokens > 8192, {}, 3],
  [
    "anthropic",
    'tool_choice: type "tool" and "any" are not supported for this model.',
    (body) => !body.system?.[0].text.includes("must call"),
    { tools: [TOOL], toolChoice: "required" },
    3,
  ],
  [
    "anthropic",
    "This model does not support assistant message prefill.",
    (body) => body.messages.at(-1).role !== "user",
    { messages: [{ role: "assistant", content: "a" }] },
    3,
  ],
])("%s writes the request again after: %s", async (adapter, message, refuses, fields, total) => {
  const { baseUrl, requests } = await serve(({ body }) => (refuses(body) ? refusal(message) : OK[adapter]));
  const model = ADAPTERS[adapter](baseUrl);
  expect([(await collect(model, fields)).text, (await collect(model, fields)).text, requests.length]).toEqual([
    "ok",
    "ok",
    total,
  ]);
});

test("a rewrite that the provider refuses too is not remembered", async () => {
  const { baseUrl, requests } = await serve([refusal("cache_control"), refusal("cache_control"), OK.anthropic]);
  const model = ADAPTERS.anthropic(baseUrl);
  expect((await collect(model)).error?.kind).toBe("rejected");
  await collect(model);
  expect(requests.map(({ body }) => "cache_control" in body)).toEqual([true, false, true]);
});

test("prompt caching can be turned off", async () => {
  const { baseUrl, requests } = await serve([OK.anthropic]);
  await collect(anthropic({ baseUrl, model: "m", body: { cache_control: undefined } }));
  expect(JSON.stringify(requests[0]!.body)).not.toContain("cache_control");
});

describe.each(["anthropic", "fromAiSdk(anthropic)"] as const)(
  "%s keeps signed thinking while its prefix holds",
  (adapter) => {
    const sign = ({ system, tools, messages }: Recorded["body"], end: number) => {
      const said = messages.slice(0, end).map(({ content }) => content.filter(({ type }) => type !== "thinking"));
      return `${end} ${createHash("sha256")
        .update(JSON.stringify([system, tools, said]))
        .digest("hex")}`;
    };
    const A: Partial<ModelRequest> = {};

    test.each<[string, Partial<ModelRequest>[], number[][]]>([
      ["nothing changes", [A, A, A], [[], [1], [1, 3]]],
      ["the instructions change", [A, { instructions: "B" }, { instructions: "B" }], [[], [], [3]]],
      ["the tools change", [A, A, { tools: [{ ...TOOL, description: "New" }] }], [[], [1], []]],
      ["the first message is replaced", [A, A, { messages: [{ role: "user", content: "A summary" }] }], [[], [1], []]],
      ["a change is undone, which would leave a gap", [A, { instructions: "B" }, A, A], [[], [], [1], [5]]],
    ])("when %s", async (_, steps, expected) => {
      const kept: number[][] = [];
      const { baseUrl } = await serve(({ body }) => {
        const thoughts = body.messages.flatMap(({ content }, i) =>
          content.filter(({ signature }) => signature).map(({ signature }) => [i, signature]),
        );
        kept.push(thoughts.map(([i]) => i));
        if (thoughts.some(([i, signature]) => signature !== sign(body, i))) return refusal("It belongs elsewhere");
        return ended(
          anthropicMessage("tool_use", block.thinking("hm", sign(body, body.messages.length)), block.call("t", "{}")),
        );
      });
      const model = ADAPTERS[adapter](baseUrl);
      const later: ModelRequest["messages"][number][] = [];
      for (const [i, { messages = [{ role: "user", content: "hi" } as const], ...fields }] of steps.entries()) {
        const { finish, error } = await collect(model, { tools: [TOOL], ...fields, messages: [...messages, ...later] });
        expect(error).toBeUndefined();
        later.push(
          {
            role: "assistant",
            content: "",
            toolCalls: [{ callId: `c${i}`, name: "t", input: {} }],
            state: finish?.state,
          },
          { role: "tool", callId: `c${i}`, name: "t", status: "ok", output: "done" },
        );
      }
      expect(kept).toEqual(expected);
    });
  },
);

describe("Anthropic's stop reasons", () => {
  test("pause_turn goes on within the call, with what was said so far", async () => {
    const search = { type: "server_tool_use", id: "srv", name: "web_search", input: {} };
    const { baseUrl, requests } = await serve([
      ended(anthropicMessage("pause_turn", block.text("One."), [search])),
      OK.anthropic,
    ]);
    expect(await collect(ADAPTERS.anthropic(baseUrl))).toMatchObject({
      text: "One.ok",
      finish: { reason: "stop", usage: { inputTokens: 250, outputTokens: 18 } },
    });
    expect(requests[1]!.body.messages[1]).toEqual({
      role: "assistant",
      content: [{ type: "text", text: "One." }, search],
    });
  });

  test("endless pauses end the call", async () => {
    const { baseUrl } = await serve([ended(anthropicMessage("pause_turn", block.text("a")))]);
    expect((await collect(ADAPTERS.anthropic(baseUrl))).error?.message).toContain("paused its turn");
  });

  test.each(["anthropic", "fromAiSdk(anthropic)"] as const)(
    "schema_enforcement_failed runs no tool (%s)",
    async (adapter) => {
      const { baseUrl } = await serve([ended(anthropicMessage("schema_enforcement_failed", block.call("t", "{}")))]);
      const { stream } = await serveApp({ agents: { main: { model: ADAPTERS[adapter](baseUrl), tools: { t } } } });
      const { frames, terminal } = await stream();
      expect(JSON.stringify(frames)).not.toContain('"done"');
      expect(terminal).toMatchObject({
        code: "model_error",
        message: expect.stringContaining("schema_enforcement_failed"),
      });
    },
  );
});

describe("openaiResponses", () => {
  test("stores nothing, and hands encrypted reasoning back within the run only", async () => {
    const first = responsesMessage(
      item.reasoning("hm", "sealed"),
      item.reasoning("bare"),
      item.text("So.", "commentary"),
      item.call("t", "{}"),
    );
    const { baseUrl, requests } = await serve([ended(first), OK.openaiResponses]);
    const model = openaiResponses({ baseUrl, model: "m", body: { include: ["other"] } });
    const { stream, get } = await serveApp({ agents: { main: { model, tools: { t } } } });
    const { frames, terminal } = await stream({ threadId: "a" });
    await stream({ threadId: "a" });
    expect((await get(`/v1/runs/${terminal.runId}`)).usage).toEqual({
      inputTokens: 24,
      outputTokens: 14,
      cachedInputTokens: 8,
    });
    expect(requests[1]!.body).toMatchObject({
      store: false,
      include: ["other", "reasoning.encrypted_content"],
      tools: [{ type: "function", name: "t", strict: false }],
      input: [
        { role: "user" },
        { type: "reasoning", encrypted_content: "sealed" },
        { role: "assistant", phase: "commentary" },
        { type: "function_call" },
        { type: "function_call_output", output: "done" },
      ],
    });
    expect(JSON.stringify([frames, requests[2]])).not.toContain("sealed");
  });

  test.each([
    [{ type: "response.incomplete", response: { incomplete_details: { reason: "max_output_tokens" } } }, "length"],
    [{ type: "response.incomplete", response: { incomplete_details: { reason: "content_filter" } } }, "content_filter"],
    [{ type: "response.failed", response: { error: { code: "context_length_exceeded", message: "No." } } }, "overflow"],
    [{ type: "error", code: "context_length_exceeded", message: "No." }, "overflow"],
  ])("ending in %j is %s", async (last, outcome) => {
    const { baseUrl } = await serve([ended([...responsesMessage(item.call("t", "{")).slice(0, -1), last])]);
    const { finish, error } = await collect(ADAPTERS.openaiResponses(baseUrl));
    expect(finish?.reason ?? error?.kind).toBe(outcome);
  });
});
