import Anthropic from "@anthropic-ai/sdk";
import { fallback, type Hook, mask, redact, tool } from "hookline";
import OpenAI from "openai6";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import * as mock from "../../../support/provider.ts";
import { ADDRESS, MODELS, PROTOCOLS, servePassthrough, TERMS, TOKEN, text, user } from "./support.ts";

/** The gateway's hooks, with more for `redact` to look for. */
const WIDER_GUARDS = () => [
  mask({ files: "pass", spread: "strong" }),
  redact({ keepSent: true, presets: ["secrets", "pii"] }),
];

const citations = [
  { type: "web_search_result_location", url: "https://example.com", cited_text: "So", encrypted_index: "Eo8B" },
];
const annotations = [{ type: "url_citation", url: "https://example.com", title: "So", start_index: 0, end_index: 2 }];
const search = mock.toolUse("web_search", { query: "weather" }, { type: "server_tool_use" });

/** Replies with every kind of part, and with more after their calls. */
const REPLIES = {
  messages: mock.message(
    [
      mock.thinking("Let me look."),
      { type: "redacted_thinking", data: "EmwKAhgB" },
      text("Searching"),
      search,
      {
        type: "web_search_tool_result",
        tool_use_id: search.id,
        content: [{ type: "web_search_result", title: "T", encrypted_content: "Eq0B" }],
      },
      text("It is "),
      text("sunny", { citations }),
      text("."),
      mock.toolUse("cat", { path: "a" }, { caller: { type: "direct" } }),
      mock.thinking("And the other."),
      mock.toolUse("cat", { path: 5 }),
      text("Done"),
    ],
    { model: "m-20260101" },
  ),
  responses: mock.response(
    [
      mock.reasoning("Let me look.", "And again."),
      mock.outputMessage("Searching", { phase: "commentary" }),
      { type: "web_search_call", id: "ws_1", status: "completed", action: { type: "search", query: "weather" } },
      mock.outputMessage("", {
        phase: "final_answer",
        content: [
          { type: "output_text", text: "It is", annotations },
          { type: "output_text", text: "sunny", annotations: [] },
        ],
      }),
      mock.functionCall("cat", {}, { arguments: '{"path": "a",\n "n": [1, 2]}', namespace: "files" }),
      mock.reasoning(),
      mock.customToolCall("exec", 'say("a\\nb")\n'),
      {
        type: "apply_patch_call",
        id: "apc_1",
        call_id: "call_p",
        status: "completed",
        operation: { type: "delete_file", path: "a" },
      },
      mock.functionCall("cat", {}, { arguments: "not JSON" }),
    ],
    { model: "m-20260101", service_tier: "flex" },
  ),
  chat: mock.completion(
    {
      content: "It is sunny",
      annotations,
      tool_calls: [mock.toolCall("cat", { path: 5 }, { extra_content: { google: { thought_signature: "CiQB" } } })],
    },
    { model: "m-20260101", system_fingerprint: "fp_1" },
  ),
};

const TOOLS = {
  messages: [TERMS.messages.tool("cat")],
  responses: [
    { type: "namespace", name: "files", tools: [TERMS.responses.tool("cat")] },
    { type: "custom", name: "exec" },
    { type: "apply_patch" },
  ],
  chat: [TERMS.chat.tool("cat")],
};

describe.each(PROTOCOLS)("%s", (protocol) => {
  const { body, says, calls, textIn, callsIn } = TERMS[protocol];
  const hello = body([user("Hi")], { tools: TOOLS[protocol] });

  describe.each([true, false])("with stream: %s", (stream) => {
    test.each([
      ["no hooks", () => []],
      ["the gateway's hooks", WIDER_GUARDS],
    ])("the caller gets the provider's reply, under %s", async (_, hooks) => {
      const server = await servePassthrough([REPLIES[protocol]], { config: { hooks: hooks() }, deltaLength: 3 });
      expect(await server.ask(protocol, hello, stream)).toMatchObject(REPLIES[protocol]);
      expect(server.sent()).toHaveLength(1);
    });

    test("a blocked call is in no response, whose usage is that of both steps", async () => {
      const hook: Hook = {
        name: "guard",
        beforeTool: ({ input }) => (input.path === "secret" ? { block: "No." } : undefined),
      };
      const replies = [calls("cat", { path: "secret" }), calls("cat", { path: "b" })];
      const server = await servePassthrough(replies, { config: { hooks: [hook] } });
      const response = await server.ask(protocol, hello, stream);
      expect(callsIn(response)).toMatchObject(callsIn(replies[1]));
      expect(JSON.stringify(response)).not.toContain("secret");
      const counted = ({ usage }) => usage.output_tokens ?? usage.completion_tokens;
      expect(counted(response)).toBe(counted(replies[0]) + counted(replies[1]));
      expect(server.provider.requests[1].text).toContain("Blocked: No.");
      expect(server.provider.refusals).toEqual([]);
    });

    test("a secret is in no field of a response, and a sealed id comes back as it was", async () => {
      const reply = JSON.parse(
        JSON.stringify(REPLIES[protocol])
          .replaceAll("weather", TOKEN)
          .replaceAll('"So"', `"${TOKEN}"`)
          .replaceAll("m-20260101", TOKEN),
      );
      const leaky = calls("cat", { path: "a" });
      const id = callsIn(leaky)[0].id;
      const server = await servePassthrough([reply, JSON.parse(JSON.stringify(leaky).replace(id, TOKEN)), says("Ok")], {
        config: { hooks: [redact()] },
      });
      expect(JSON.stringify(await server.ask(protocol, hello, stream))).not.toContain(TOKEN);

      const called = await server.ask(protocol, hello, stream);
      expect(JSON.stringify(called)).not.toContain(TOKEN);
      const { echo, result } = TERMS[protocol];
      await server.ask(
        protocol,
        body([user("Hi"), ...echo(called), result(callsIn(called)[0].id, "ok")], { tools: TOOLS[protocol] }),
        stream,
      );
      expect(server.provider.requests[2].text.split(TOKEN)).toHaveLength(3);
    });

    test.each([
      [400, {}, "BadRequestError"],
      [404, {}, "NotFoundError"],
      [
        429,
        {
          "retry-after": "1",
          "x-ratelimit-remaining-tokens": "0",
          "anthropic-ratelimit-requests-reset": "2027-01-01T00:00:00Z",
        },
        "RateLimitError",
      ],
      [529, {}, "InternalServerError"],
    ])("the provider's %i is the caller's, after one call", async (status, headers, name) => {
      const error = { type: "its_own_type", code: "its_own_code", message: `Not with ${TOKEN}.` };
      const server = await servePassthrough(
        [{ status, headers: { ...headers, "x-other": "1" }, body: { type: "error", error } }],
        { config: { hooks: [redact()] } },
      );
      const thrown = await server.ask(protocol, hello, stream).catch((error) => error);
      expect(thrown).toBeInstanceOf((protocol === "messages" ? Anthropic : OpenAI)[name]);
      expect(thrown.status).toBe(status);
      expect(thrown.error.error ?? thrown.error).toMatchObject({ ...error, message: "Not with [REDACTED]." });
      expect(Object.fromEntries(thrown.headers)).toMatchObject(headers);
      expect([thrown.headers.get("x-other"), thrown.headers.get("x-should-retry"), server.sent().length]).toEqual([
        null,
        null,
        1,
      ]);
    });

    test("a refusal of the server's own key is a 502", async () => {
      const server = await servePassthrough([{ status: 401 }]);
      expect((await server.ask(protocol, hello, stream).catch((error) => error)).status).toBe(502);
    });
  });

  test("a stream of two steps keeps the id that it began with", async () => {
    const replies = [
      { ...calls("cat", { path: "a" }), id: "first" },
      { ...says("No."), id: "second" },
    ];
    const server = await servePassthrough(replies, {
      config: { hooks: [{ name: "guard", beforeTool: () => ({ block: "No." }) }] },
    });
    const text = await (await server.request("POST", mock.PATHS[protocol], { ...hello, stream: true })).text();
    expect(new Set(text.match(/"(?:first|second)"/g))).toEqual(new Set(['"first"']));
  });

  test.each([
    ["stop", { chat: "stop", responses: "completed", messages: "end_turn" }],
    ["content_filter", { chat: "content_filter", responses: "incomplete", messages: "refusal" }],
  ] as const)("a reply whose calls aroundModel takes out ends for its reason, %s", async (reason, expected) => {
    const hook: Hook = {
      name: "cut",
      async *aroundModel(request, next) {
        for await (const batch of next(request)) {
          const kept = batch.filter(({ type }) => type !== "call" && type !== "arguments");
          yield kept.map((event) => (event.type === "finish" ? { ...event, reason } : event));
        }
      },
    };
    const server = await servePassthrough([calls("cat", { path: "a" })], { config: { hooks: [hook] } });
    for (const stream of [true, false]) {
      const { stop_reason, status, choices } = await server.ask(protocol, hello, stream);
      expect(stop_reason ?? status ?? choices[0].finish_reason).toBe(expected[protocol]);
    }
  });

  test("a refusal of the caller's own key is the caller's", async () => {
    const provider = (await servePassthrough([{ status: 401 }])).provider;
    const model = MODELS[protocol]({ model: "m", baseUrl: provider.baseUrl, apiKey: ({ auth }) => auth.claims?.key });
    const auth = () => ({ tenant: "t", claims: { key: "the-callers-key" } });
    const server = await servePassthrough([], { agent: { models: { m: model } }, config: { auth } });
    expect((await server.ask(protocol, hello).catch((error) => error)).status).toBe(401);
  });

  test("once a tool of the agent's has run, hookline tries again itself, and the caller must not", async () => {
    const own = tool({ description: "", input: z.object({}), run: () => "done" });
    const server = await servePassthrough([calls("own", {}), { status: 429, headers: { "retry-after": "0" } }], {
      agent: { tools: { own } },
    });
    const thrown = await server.ask(protocol, hello, false).catch((error) => error);
    expect([thrown.status, thrown.headers.get("x-should-retry"), server.sent().length]).toEqual([429, "false", 4]);
  });

  test("a fallback still takes over from a model that refuses", async () => {
    const { provider } = await servePassthrough([{ status: 529 }, says("Yes.")]);
    const model = () => MODELS[protocol]({ model: "m", baseUrl: provider.baseUrl });
    const server = await servePassthrough([], { agent: { models: { m: fallback([model(), model()]) } } });
    expect(textIn(await server.ask(protocol, { ...hello, new_field: 1 }))).toBe("Yes.");
    expect(provider.requests.map(({ body }) => body.new_field)).toEqual([1, 1]);
  });

  test("a blocking response has the answer that afterAnswer leaves, and no other", async () => {
    const hook: Hook = {
      name: "edit",
      afterAnswer: ({ attempt }) => (attempt === 1 ? { retry: "Again." } : { output: "Edited." }),
    };
    const server = await servePassthrough([says("First."), says("Second.")], { config: { hooks: [hook] } });
    const response = await server.ask(protocol, hello, false);
    expect(textIn(response)).toBe("Edited.");
    expect(JSON.stringify(response)).not.toMatch(/First|Second/);
    expect(server.provider.refusals).toEqual([]);
  });

  test("an answer that does not fit the caller's schema is the caller's to judge", async () => {
    const schema = { type: "object", properties: { to: { const: ADDRESS } } };
    const server = await servePassthrough([says("[1]")], { config: { hooks: WIDER_GUARDS() } });
    const sent = body([user("Hi")], TERMS[protocol].format(schema));
    expect(textIn((await server.post(mock.PATHS[protocol], sent)).body)).toBe("[1]");
    expect(JSON.parse(server.provider.requests[0].text.replace(/<EMAIL_\w+>/, ADDRESS))).toMatchObject(sent);
    expect(server.sent()).toHaveLength(1);
  });

  test.each(["native.start", "native.end"])("a response is well formed with every %s suppressed", async (type) => {
    const server = await servePassthrough([REPLIES[protocol]], {
      config: { hooks: [{ name: "hide", events: [type], onEvent: () => null }] },
    });
    expect(textIn(await server.ask(protocol, hello))).toBe(textIn(REPLIES[protocol]));
  });
});

test.each([1, 4, 100])(
  "a secret is redacted across two blocks, and the blocks around it keep their text (deltas of %i)",
  async (deltaLength) => {
    const blocks = ["One two", ` key ${TOKEN.slice(0, 20)}`, `${TOKEN.slice(20)} and on`, "Three", "Four"];
    const server = await servePassthrough([mock.message(blocks.map((one) => text(one)))], {
      config: { hooks: WIDER_GUARDS() },
      deltaLength,
    });
    const { content } = await server.ask("messages", TERMS.messages.body([user("Hi")]));
    const [first, start, end, ...rest] = content.map(({ text }) => text);
    expect([first, start + end, ...rest]).toEqual(["One two", " key [REDACTED] and on", "Three", "Four"]);
  },
);

test.each([
  ["messages", mock.message([text("a")], { stop_reason: "stop_sequence", stop_sequence: "END" })],
  ["messages", mock.message([search], { stop_reason: "pause_turn" })],
  ["messages", mock.message([], { stop_reason: "refusal", stop_details: { type: "refusal", category: "cyber" } })],
  ["responses", mock.response([mock.outputMessage("", { content: [{ type: "refusal", refusal: "I will not." }] })])],
  [
    "responses",
    mock.response([mock.outputMessage("Cut")], {
      status: "incomplete",
      incomplete_details: { reason: "max_output_tokens" },
    }),
  ],
  ["chat", mock.completion({ content: null, refusal: "I will not." })],
  ["chat", mock.completion({ content: "Yes", reasoning: "Hm." }, { finish_reason: "length" })],
])("%s: a reply ends as its provider ended it (%#)", async (protocol, reply) => {
  const server = await servePassthrough([reply]);
  expect(await server.ask(protocol, TERMS[protocol].body([user("Hi")]), false)).toMatchObject(reply);
  expect(server.sent()).toHaveLength(1);
});

test.each([
  [
    "messages",
    "chat",
    { status: 400, body: { error: { message: "Too many.", code: "context_length_exceeded" } } },
    400,
    { type: "invalid_request_error", message: "prompt is too long: Too many." },
  ],
  ["messages", "responses", { status: 503 }, 529, { type: "overloaded_error" }],
  [
    "chat",
    "messages",
    { status: 400, body: { error: { type: "invalid_request_error", message: "prompt is too long: 9 tokens" } } },
    400,
    { code: "context_length_exceeded" },
  ],
  ["responses", "messages", { status: 529 }, 503, { type: "server_error" }],
])("a caller of %s gets a refusal from %s in its own terms", async (protocol, upstream, refusal, status, error) => {
  const server = await servePassthrough([refusal], { upstream });
  const response = await server.post(mock.PATHS[protocol], TERMS[protocol].body([user("Hi")], { stream: true }));
  expect([response.status, response.body.error]).toMatchObject([status, error]);
});

test("a free-form or namespaced tool is a function to a provider of another protocol", async () => {
  const reply = ({ body }) =>
    mock.message([
      mock.toolUse("exec", { [body.tools[1].input_schema.required[0]]: "ls\n" }),
      mock.toolUse("cat", { path: "a" }),
    ]);
  const server = await servePassthrough(reply, { upstream: "messages" });
  const { output } = await server.ask("responses", TERMS.responses.body([user("Hi")], { tools: TOOLS.responses }));
  expect(output).toMatchObject([
    { type: "custom_tool_call", name: "exec", input: "ls\n" },
    { type: "function_call", name: "cat", namespace: "files" },
  ]);
});
