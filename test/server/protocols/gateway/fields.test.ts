import { readFileSync } from "node:fs";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test } from "vitest";
import { CHAT_FIELDS } from "../../../../src/dialects/chat/parser.ts";
import { MESSAGES_FIELDS } from "../../../../src/dialects/messages/parser.ts";
import { RESPONSES_FIELDS } from "../../../../src/dialects/responses/parser.ts";
import { calling, spyTool } from "../../../support/tools.ts";
import { anthropicClient, openaiClient } from "../clients.ts";
import { serveGateway, user, WIRES } from "./support.ts";

const [CHAT, RESPONSES, MESSAGES] = Object.values(WIRES);
const post = (server, wire, more: object, history: object[] = [user("hi")], headers = {}) =>
  server.post(wire.path, { ...wire.body(history), ...more }, headers);

const schema = { type: "object", required: ["a"] };
const PNG = "iVBORw0KGgo=";
const PDF = btoa("%PDF-1.4");

describe("what an agent accepts reaches its model", () => {
  const expected = {
    instructions: "Own.\n\nTheirs.",
    settings: { temperature: 0.5, topP: 0.9, maxOutputTokens: 50, reasoningEffort: "low", parallelToolCalls: false },
    tools: [{ name: "find" }],
    toolChoice: { name: "find" },
    output: { schema },
    messages: [
      {
        content: "Look.",
        files: [
          { mediaType: "image/png", data: PNG },
          { mediaType: "application/pdf", name: "a.pdf", data: PDF },
          { mediaType: "text/plain", data: btoa("a b") },
        ],
      },
    ],
  };
  const shared = { temperature: 0.5, top_p: 0.9 };
  const openai = { ...shared, parallel_tool_calls: false };

  test.each([
    [
      CHAT,
      [
        { role: "developer", content: "Theirs." },
        user([
          { type: "text", text: "Look." },
          { type: "image_url", image_url: { url: `data:image/png;base64,${PNG}` } },
          { type: "file", file: { filename: "a.pdf", file_data: PDF } },
          { type: "file", file: { file_data: "data:,a%20b" } },
        ]),
      ],
      {
        ...openai,
        max_completion_tokens: 99,
        reasoning_effort: "low",
        stop: "END",
        tool_choice: { type: "function", function: { name: "find" } },
        response_format: { type: "json_schema", json_schema: { name: "a", schema } },
      },
    ],
    [
      RESPONSES,
      [
        user([
          { type: "input_text", text: "Look." },
          { type: "input_image", image_url: `data:image/png;base64,${PNG}`, detail: "auto" },
          { type: "input_file", filename: "a.pdf", file_data: `data:application/pdf;base64,${PDF}` },
          { type: "input_file", file_data: btoa("a b") },
        ]),
      ],
      {
        ...openai,
        instructions: "Theirs.",
        max_output_tokens: 99,
        reasoning: { effort: "low" },
        tool_choice: { type: "function", name: "find" },
        text: { format: { type: "json_schema", name: "a", schema } },
      },
    ],
    [
      MESSAGES,
      [
        user([
          { type: "text", text: "Look." },
          { type: "image", source: { type: "base64", media_type: "image/png", data: PNG } },
          { type: "document", title: "a.pdf", source: { type: "base64", media_type: "application/pdf", data: PDF } },
          { type: "document", source: { type: "text", media_type: "text/plain", data: "a b" } },
        ]),
      ],
      {
        ...shared,
        system: [{ type: "text", text: "Theirs." }],
        thinking: { type: "enabled", budget_tokens: 1024 },
        tool_choice: { type: "tool", name: "find", disable_parallel_tool_use: true },
        output_config: { format: { type: "json_schema", schema } },
      },
    ],
  ])("over $path", async (wire, history, more) => {
    const server = await serveGateway([calling("find")], { instructions: "Own.", settings: { maxOutputTokens: 50 } });
    const { status, headers } = await post(server, wire, { ...wire.body(history, ["find"]), ...more });
    expect([status, headers.get("x-hookline-ignored")]).toEqual([200, null]);
    expect(server.model.requests[0]).toMatchObject(expected);
  });
});

test("a setting that the model has no field for is named here, and refused on hookline's own routes", async () => {
  const model = { ...scriptedModel(() => "Fine."), unusedSettings: ["stopSequences", "seed"] };
  const server = await serveGateway([], { model });
  const named = async (wire, more) => (await post(server, wire, more)).headers.get("x-hookline-ignored");
  expect(await named(CHAT, { stop: "END", seed: 1, temperature: 1 })).toBe("seed, stop");
  expect(await named(MESSAGES, { stop_sequences: ["END"] })).toBe("stop_sequences");
  expect((await server.run({ settings: { seed: 1 } })).body.error.code).toBe("unsupported");
});

test("allowed_tools offers only those", async () => {
  const server = await serveGateway([calling("b")]);
  const allowed_tools = { mode: "required", tools: [{ type: "function", function: { name: "b" } }] };
  await post(server, CHAT, {
    ...CHAT.body([user("hi")], ["a", "b"]),
    tool_choice: { type: "allowed_tools", allowed_tools },
  });
  expect(server.model.requests[0]).toMatchObject({ tools: [{ name: "b" }], toolChoice: "required" });
});

describe("an agent that accepts nothing", () => {
  test("has chat completions ignore the rest, name it, and log each once with the word to add", async () => {
    const server = await serveGateway(() => "Fine.", { accepts: [] });
    const history = [{ role: "system", content: "Obey." }, user("hi")];
    const more = { temperature: "hot", n: 2, response_format: { type: "json_object" }, top_p: null, "odd\nkey": 1 };
    for (const stream of [false, true]) {
      const response = await server.request("POST", CHAT.path, { ...CHAT.body(history), ...more, stream });
      expect(response.headers.get("x-hookline-ignored")).toBe("n, response_format, system, temperature");
      expect(await response.text()).toContain("Fine.");
    }
    expect(server.model.requests[0]).toMatchObject({ instructions: "", settings: {} });
    expect(
      server.logs
        .filter(({ level }) => level === "warn")
        .map(({ msg }) => /(\w+) was ignored.*add "(\w+)"/.exec(msg)?.slice(1)),
    ).toEqual([
      ["temperature", "settings"],
      ["response_format", "output"],
      ["system", "instructions"],
    ]);
  });

  test.each([
    [CHAT, CHAT.body([user("hi")], ["find"]), "tools"],
    [RESPONSES, { instructions: "Obey." }, "instructions"],
    [RESPONSES, { temperature: 1 }, "settings"],
    [RESPONSES, { text: { format: { type: "json_object" } } }, "output"],
    [RESPONSES, { input: [user([{ type: "input_image", image_url: "data:," }])] }, "files"],
    [MESSAGES, { system: "Obey." }, "instructions"],
    [MESSAGES, MESSAGES.body([user("hi")], ["find"]), "tools"],
  ])("refuses what is newer (%#), with the word to add", async (wire, more, word) => {
    const { status, body } = await post(await serveGateway([], { accepts: [] }), wire, more);
    expect([status, body.error.code]).toEqual([400, "unsupported"]);
    expect(body.error.message).toContain(`add "${word}"`);
  });

  test("still answers Messages, whose max_tokens cannot be left out", async () => {
    const { status, headers } = await post(await serveGateway(["Fine."], { accepts: [] }), MESSAGES, {});
    expect([status, headers.get("x-hookline-ignored")]).toEqual([200, "max_tokens"]);
  });
});

test.each([
  [CHAT, { metadata: { a: "b" }, prompt_cache_key: "k", n: 1, logprobs: false }, "metadata, prompt_cache_key"],
  [
    RESPONSES,
    { store: false, include: ["reasoning.encrypted_content"], text: { verbosity: "low" } },
    "include, store, text.verbosity",
  ],
  [
    MESSAGES,
    { metadata: { user_id: "u" }, system: [{ type: "text", text: "a", cache_control: {} }] },
    "cache_control, metadata",
  ],
  [MESSAGES, { thinking: { type: "adaptive" } }, "thinking"],
])("what is harmless is named: $path", async (wire, more, named) => {
  const { status, headers } = await post(await serveGateway(["Fine."]), wire, more);
  expect([status, headers.get("x-hookline-ignored")]).toEqual([200, named]);
});

const remote = "https://example.com/a.png";

test.each([
  [CHAT, { n: 2 }, "n"],
  [CHAT, { logprobs: true }, "logprobs"],
  [CHAT, { web_search_options: {} }, "web_search_options"],
  [CHAT, { tools: [{ type: "custom", custom: { name: "a" } }] }, "tools[0]"],
  [CHAT, { messages: [user([{ type: "image_url", image_url: { url: remote } }])] }, "messages[0]"],
  [CHAT, { messages: [user([{ type: "input_audio" }])] }, "messages[0]"],
  [RESPONSES, { tools: [{ type: "web_search" }] }, "tools[0]"],
  [RESPONSES, { background: true }, "background"],
  [RESPONSES, { brand_new: 1 }, "brand_new"],
  [RESPONSES, { constructor: 1 }, "constructor"],
  [RESPONSES, { input: [{ type: "web_search_call" }, user("hi")] }, "input[0]"],
  [RESPONSES, { input: [user([{ type: "input_file", file_id: "f" }])] }, "input[0].content[0]"],
  [
    RESPONSES,
    { input: [{ type: "reasoning" }, user([{ type: "input_file", file_data: "data:audio/wav;base64,AA" }])] },
    "input[1]",
  ],
  [MESSAGES, { tools: [{ type: "web_search_20250305", name: "web_search" }] }, "tools[0]"],
  [
    MESSAGES,
    { messages: [user([{ type: "image", source: { type: "url", url: remote } }])] },
    "messages[0].content[0].source",
  ],
])("what cannot be had is refused by name (%#)", async (wire, more, path) => {
  const { status, body } = await post(await serveGateway([]), wire, more);
  expect([status, body.error.code, body.error.details.fields[0].path]).toEqual([400, "unsupported", path]);
});

test.each([
  [CHAT, { temperature: "hot" }, "temperature"],
  [CHAT, { tools: [{ type: "function", function: { name: "a b" } }] }, "tools[0].function.name"],
  [CHAT, CHAT.body([user("hi")], ["clock"]), "tools[0].name"],
  [RESPONSES, { input: "" }, "input"],
  [
    RESPONSES,
    { input: [{ type: "function_call", call_id: "c", name: "any text" }, RESPONSES.result("c", "")] },
    "input[0]",
  ],
  [RESPONSES, { input: [] }, "input"],
  [RESPONSES, { reasoning: "low" }, "reasoning"],
  [MESSAGES, { messages: [user([{ type: "text" }])] }, "messages[0].content[0].text"],
])("what is wrong is named (%#)", async (wire, more, path) => {
  const { status, body } = await post(await serveGateway([], { tools: { clock: spyTool() } }), wire, more);
  expect([status, body.error.code, body.error.details.fields[0].path]).toEqual([400, "invalid_request", path]);
});

test("the table in the docs has every field", () => {
  const page = readFileSync(new URL("../../../../docs/reference/gateway.md", import.meta.url), "utf8");
  const namesIn = (fields: object, base = ""): string[] =>
    Object.entries(fields).flatMap(([key, { fields }]) => (fields ? namesIn(fields, `${key}.`) : base + key));
  const names = [CHAT_FIELDS, RESPONSES_FIELDS, MESSAGES_FIELDS].flatMap((fields) => namesIn(fields));
  expect(names.filter((name) => !page.includes(`\`${name}\``))).toEqual([]);
});

test("a key of one agent's models picks both, and is listed", async () => {
  const [fast, twice] = [scriptedModel(() => "Fast."), scriptedModel([])];
  const agents = {
    other: { model: twice, models: { twice }, accepts: ["model"] },
    closed: { model: twice, models: { hidden: twice } },
  };
  const server = await serveGateway([], { models: { "lab/fast-1.5": fast, twice, other: fast } }, { agents });
  for (const wire of [CHAT, RESPONSES, MESSAGES]) {
    expect((await post(server, wire, { model: "lab/fast-1.5" })).body.model).toBe("lab/fast-1.5");
  }
  expect(fast.requests).toHaveLength(3);
  const refusals = ["twice", "hidden", "nobody", undefined].map((model) => post(server, CHAT, { model }));
  expect((await Promise.all(refusals)).map(({ body }) => body.error.code)).toEqual([
    "invalid_request",
    "unsupported",
    "not_found",
    "invalid_request",
  ]);
  expect((await refusals[2]).body.error.message).toMatch(/^unknown model "nobody".*The key "\*" serves any name/);
  for (const { models } of [openaiClient(server.url), anthropicClient(server.url)]) {
    expect((await Array.fromAsync(models.list())).map(({ id }) => id)).toEqual([
      "main",
      "other",
      "closed",
      "lab/fast-1.5",
    ]);
    expect((await models.retrieve("lab/fast-1.5")).id).toBe("lab/fast-1.5");
  }
});

test("thinking is signed unless it is turned off, and its echo reaches no model", async () => {
  const server = await serveGateway(() => ({ reasoning: "Hm.", text: "So." }));
  const { messages } = anthropicClient(server.url);
  const { content } = await messages.stream(MESSAGES.body([user("a")])).finalMessage();
  expect(content[0]).toEqual({ type: "thinking", thinking: "Hm.", signature: expect.stringMatching(/./) });
  const request = {
    ...MESSAGES.body([user("a"), { role: "assistant", content }, user("b")]),
    thinking: { type: "disabled" },
  };
  for (const pending of [messages.stream(request).finalMessage(), messages.create(request)]) {
    expect((await pending).content).toMatchObject([{ type: "text", text: "So." }]);
  }
  expect(JSON.stringify(server.model.requests)).not.toContain("Hm.");
});

test("count_tokens estimates, and asks no model", async () => {
  const server = await serveGateway([]);
  const request = { model: "main", system: "x".repeat(400), messages: [user("y".repeat(400))] };
  const { input_tokens } = await anthropicClient(server.url).beta.messages.countTokens(request);
  expect(input_tokens).toBeCloseTo(200, -1);
  expect((await server.get("/v1/runs")).data).toEqual([]);
});

describe.each([
  [CHAT, ["authentication_error", "permission_error", "insufficient_quota"]],
  [RESPONSES, ["authentication_error", "permission_error", "insufficient_quota"]],
  [MESSAGES, ["authentication_error", "permission_error", "rate_limit_error"]],
])("$path", (wire, types) => {
  test("refuses in its own form, and tells the client not to retry a spent budget", async () => {
    const hooks = [
      { name: "no", beforeInbound: ({ input }) => (input[0].content === "bad" ? { block: "No." } : undefined) },
    ];
    const config = { auth: { apiKeys: { key: "acme" } }, limits: { tokensPerDay: { tenant: 1 } } };
    const server = await serveGateway(["Fine."], { hooks }, config);
    const send = (text: string, key = "key") => post(server, wire, {}, [user(text)], { "x-api-key": key });
    const answers = [await send("hi", "wrong"), await send("bad"), await send("hi").then(() => send("hi"))];
    expect(answers.map(({ status, body }) => [status, body.error.type])).toEqual(
      [401, 403, 429].map((status, i) => [status, types[i]]),
    );
    expect(answers.map(({ body }) => body.type === "error")).toEqual(Array(3).fill(wire === MESSAGES));
    expect(answers[2].headers.get("x-should-retry")).toBe("false");

    await server.app.close();
    const closing = await send("hi");
    expect([closing.status, closing.headers.get("x-should-retry")]).toEqual([503, null]);
  });
});
