import { type Hook, type Message, mask, openaiCompatible, partsOf, tool } from "hookline";
import { describe, expect, onTestFinished, test } from "vitest";
import * as z from "zod";
import { PATHS, startProvider } from "../../../support/provider.ts";
import {
  ACCEPTS,
  ADDRESS,
  PROTOCOLS,
  serveBefore,
  servePassthrough,
  TERMS,
  TOKEN,
  unstreamed,
  user,
} from "./support.ts";

const cache_control = { type: "ephemeral" };
const PNG = "data:image/png;base64,AAAA";
const PDF = "data:application/pdf;base64,JVBERg==";
const SPACED = '{"q": "secret"}';

/** Each history has the text `Second.` between two others, and the result `Found.` after another text. */
const HISTORIES = {
  chat: [
    { role: "user", content: "Plain." },
    { role: "assistant", content: "Also plain.", reasoning: "mark" },
    {
      role: "user",
      name: "mark",
      content: [
        { type: "text", text: "First.", cache_control },
        { type: "image_url", image_url: { url: PNG, detail: "low" } },
        { type: "text", text: "Second.", unknown: "mark" },
        { type: "file", file: { filename: "a.pdf", file_data: PDF } },
        { type: "text", text: "Third.\nFourth." },
      ],
    },
    {
      role: "assistant",
      content: null,
      reasoning_content: "mark",
      reasoning_details: [{ type: "reasoning.text", signature: "mark" }],
      tool_calls: [
        { id: "c1", type: "function", function: { name: "find", arguments: SPACED }, extra_content: { a: "mark" } },
        { id: "c2", type: "function", function: { name: "read", arguments: "{}" } },
      ],
    },
    {
      role: "tool",
      tool_call_id: "c1",
      content: [
        { type: "text", text: "Two\nlines.", cache_control },
        { type: "text", text: "Found." },
      ],
    },
    { role: "tool", tool_call_id: "c2", content: "Read.", name: "read" },
    {
      role: "assistant",
      content: [
        { type: "refusal", refusal: "mark" },
        { type: "text", text: "Done." },
      ],
      refusal: null,
    },
    { role: "user", content: [{ type: "text", text: "One block." }] },
  ],
  responses: [
    { role: "user", content: "Plain." },
    { type: "message", role: "assistant", content: "Also plain." },
    {
      type: "message",
      role: "user",
      content: [
        { type: "input_text", text: "First.", prompt_cache_breakpoint: { mode: "mark" } },
        { type: "input_image", image_url: PNG },
        { type: "input_text", text: "Second.", unknown: "mark" },
        { type: "input_file", filename: "a.pdf", file_data: PDF },
        { type: "input_text", text: "Third.\nFourth." },
      ],
    },
    {
      type: "reasoning",
      id: "rs_mark",
      summary: [{ type: "summary_text", text: "mark" }],
      encrypted_content: "mark",
    },
    {
      type: "message",
      id: "msg_mark",
      role: "assistant",
      phase: "commentary",
      content: [{ type: "output_text", text: "Looking.", annotations: [] }],
    },
    { type: "function_call", id: "fc_mark", call_id: "c1", name: "find", arguments: SPACED, status: "completed" },
    { type: "message", role: "assistant", content: [{ type: "output_text", text: "And reading." }] },
    { type: "function_call", call_id: "c2", name: "read", arguments: "{}" },
    {
      type: "function_call_output",
      id: "fco_mark",
      call_id: "c1",
      output: [
        { type: "input_text", text: "Two\nlines." },
        { type: "input_image", image_url: PNG, detail: "high" },
        { type: "input_text", text: "Found." },
      ],
    },
    { type: "function_call_output", call_id: "c2", output: "Read." },
    { role: "user", content: [{ type: "input_text", text: "One block." }] },
  ],
  messages: [
    { role: "user", content: "Plain." },
    { role: "assistant", content: "Also plain.", unknown: "mark" },
    {
      role: "user",
      content: [
        { type: "text", text: "First.", cache_control: { ...cache_control, ttl: "mark" } },
        { type: "image", source: { type: "base64", media_type: "image/png", data: "AAAA" } },
        { type: "text", text: "Second.", unknown: "mark" },
        {
          type: "document",
          title: "a.txt",
          context: "mark",
          source: { type: "text", media_type: "text/plain", data: "é" },
        },
        { type: "text", text: "Third.\nFourth." },
      ],
    },
    {
      role: "assistant",
      content: [
        { type: "thinking", thinking: "mark", signature: "mark" },
        { type: "text", text: "Looking.", citations: null },
        { type: "tool_use", id: "c1", name: "find", input: { q: "secret" }, caller: { type: "mark" } },
        { type: "redacted_thinking", data: "mark" },
        { type: "tool_use", id: "c2", name: "read", input: {} },
      ],
    },
    {
      role: "user",
      content: [
        {
          type: "tool_result",
          tool_use_id: "c1",
          is_error: false,
          content: [
            { type: "text", text: "Two\nlines." },
            { type: "image", source: { type: "base64", media_type: "image/png", data: "AAAA" } },
            { type: "text", text: "Found.", cache_control },
          ],
        },
        { type: "tool_result", tool_use_id: "c2", content: "No.", is_error: true, cache_control },
        { type: "text", text: "Go on." },
      ],
    },
    { role: "user", content: "Plain again." },
    { role: "user", content: [{ type: "text", text: "One block." }] },
  ],
};

const replaced = (value: unknown, old: string, next: string) =>
  JSON.parse(JSON.stringify(value).replace(old, JSON.stringify(next).slice(1, -1)));

const without = (...words: string[]) => ACCEPTS.filter((word) => !words.includes(word));

/** Posts a body, and gives the response and what the provider got of it. */
async function post(protocol, body, options = {}, headers = {}) {
  const server = await servePassthrough((request) => TERMS[request.protocol].says("Yes."), {
    check: false,
    ...options,
  });
  const response = await server.post(PATHS[protocol], body, headers);
  const [request] = server.provider.requests;
  return {
    response,
    request,
    sent: request && unstreamed(request.body),
    ignored: response.headers.get("x-hookline-ignored"),
  };
}

describe.each(PROTOCOLS)("%s", (protocol) => {
  const { body, key, tool: toolOf } = TERMS[protocol];
  const history = HISTORIES[protocol];
  const whole = body(history, {
    tools: [toolOf("find"), toolOf("read")],
    new_field: { a: [1, null] },
    metadata: { b: "c" },
  });

  test("a request comes out as it went in, and nothing of it is named as ignored", async () => {
    const { sent, ignored } = await post(protocol, whole);
    expect(sent).toEqual(whole);
    expect(ignored).toBeNull();
  });

  test.each([
    ["Plain.", "Changed."],
    ["Second.", "More\nlines\nthan before."],
    ["First.", "More\nlines."],
    ["Fourth.", ""],
    ["Found.", "Changed."],
  ])("a hook that changes %j to %j changes only that text", async (old, next) => {
    const hook: Hook = { name: "edit", transformContext: (messages) => replaced(messages, old, next) };
    expect((await post(protocol, whole, { config: { hooks: [hook] } })).sent).toEqual(replaced(whole, old, next));
  });

  test("nothing that a hook takes out of a call's input is left in its part", async () => {
    const hook: Hook = { name: "edit", transformContext: (messages) => replaced(messages, "secret", "x") };
    expect((await post(protocol, whole, { config: { hooks: [hook] } })).request.text).not.toContain("secret");
  });

  test("hooks get plain fields that are derived from the parts, each of which has its author", async () => {
    const seen: Message[] = [];
    await post(protocol, whole, {
      config: { hooks: [{ name: "look", transformContext: (messages) => void seen.push(...messages) }] },
    });
    const [, , question, reply, result] = seen;
    expect([question.content, question.files.length]).toEqual(["First.\nSecond.\nThird.\nFourth.", 2]);
    expect(partsOf(question).map(({ type, author }) => `${author} ${type}`)).toEqual(
      ["text", "file", "text", "file", "text"].map((type) => `person ${type}`),
    );
    expect(partsOf(reply)[0]).toMatchObject({ type: "opaque", author: "model", native: { dialect: protocol } });
    expect(partsOf(result)[0]).toMatchObject({
      type: "result",
      author: { tool: "find" },
      output: "Two\nlines.\nFound.",
    });
  });

  test("without passthrough, the provider is sent the plain fields only", async () => {
    const { request } = await post(protocol, body(history, { tools: whole.tools }), {
      agent: { accepts: without("passthrough") },
    });
    expect(request.text).toContain(String.raw`First.\nSecond.`);
    expect(request.text).not.toContain("mark");
  });

  test.each(PROTOCOLS.filter((other) => other !== protocol))(
    "a provider of %s gets the content, and the rest is named",
    async (upstream) => {
      const { request, ignored } = await post(protocol, whole, { upstream });
      expect(request.text).toContain(String.raw`First.\nSecond.`);
      expect(request.text).not.toMatch(/mark|new_field/);
      const reasoning = { messages: ["thinking"], responses: ["reasoning", "phase"], chat: ["reasoning_details"] }[
        protocol
      ];
      expect(ignored.split(", ")).toEqual(expect.arrayContaining(["metadata", "new_field", "unknown", ...reasoning]));
    },
  );

  test("a hook that trims the history leaves no result without its call", async () => {
    const hook: Hook = { name: "trim", transformContext: (messages) => messages.slice(4) };
    const server = await servePassthrough([TERMS[protocol].says("Yes.")], { config: { hooks: [hook] } });
    const response = await server.post(PATHS[protocol], whole);
    expect([response.status, server.provider.refusals]).toEqual([200, []]);
    expect(server.provider.requests[0].text).not.toContain("Second.");
  });

  test("every string passes the masks, but for tool definitions", async () => {
    const text = protocol === "responses" ? "input_text" : "text";
    const content = [
      { type: text, text: "Hi", note: TOKEN },
      { type: "new_block", title: ADDRESS, inner: [{ text: TOKEN }] },
    ];
    const tools = [replaced(toolOf("find"), "path", "bob@corp-mail.com")];
    const sent = body([{ ...user(content), by: ADDRESS }], {
      tools,
      metadata: { [ADDRESS]: 4111111111111111, password: "Xk7qPz93mWv2Lr" },
      other: [TOKEN],
    });
    const { request } = await post(protocol, sent, { config: { hooks: [mask()] } });
    expect(request.text).not.toMatch(/ada\.lovelace|ghp_|4111|Xk7q/);
    expect(request.body.tools).toEqual(tools);
    expect(request.body[key][0].content[1]).toEqual({
      type: "new_block",
      title: request.body[key][0].by,
      inner: [{ text: request.body.other[0] }],
    });
  });

  test("the text of a block that is not known is in the message's content", async () => {
    const seen: string[] = [];
    const hook: Hook = { name: "look", beforeRun: ({ input }) => void seen.push(input[0].content) };
    await post(
      protocol,
      body([
        user([
          {
            type: "search_result",
            content: [
              { type: "text", text: "One" },
              { type: "text", text: "Two" },
            ],
          },
        ]),
      ]),
      { config: { hooks: [hook] } },
    );
    expect(seen).toEqual(["One\nTwo"]);
  });

  test("neither a call's name nor what only looks opaque gets past the masks", async () => {
    const { calls, echo, callsIn, result } = TERMS[protocol];
    const called = calls(TOKEN, {});
    const more = { owner_id: `hookline ${ADDRESS}`, signature: `Yours, ${ADDRESS}`, tools: [ADDRESS] };
    const sent = body([{ ...user("Hi"), ...more }, ...echo(called), result(callsIn(called)[0].id, "ok")], {
      other: { format: { type: "json_schema", schema: { title: ADDRESS } } },
    });
    const { request } = await post(protocol, sent, { config: { hooks: [mask()] } });
    expect(request.text).not.toMatch(/ada\.lovelace|ghp_/);
  });

  describe.each(["transformContext", "beforeInbound"])("among messages that read alike, %s", (point) => {
    const turns = ["user", "assistant", "user", "assistant", "user"].map((role, n) => ({ role, content: role, n }));
    const added = { role: "assistant", content: "New." };

    test.each([
      ["adds one", (all) => [added, ...all]],
      ["drops the first two", (all) => all.slice(2)],
      ["keeps the last", (all) => all.slice(-1)],
      ["adds one and rewrites another", (all) => [added, ...all.with(-1, { ...all.at(-1), content: "Changed." })]],
    ])("%s, and each keeps its own fields", async (_, edit) => {
      const hook: Hook =
        point === "transformContext"
          ? { name: "edit", transformContext: edit }
          : { name: "edit", beforeInbound: (request) => ({ request: { ...request, input: edit(request.input) } }) };
      const { sent } = await post(protocol, body(turns), { config: { hooks: [hook] } });
      expect(sent[key].map(({ n }) => n)).toEqual(edit(turns).map(({ n }) => n));
    });
  });

  test("only the agent's own instructions, tools and ceiling differ", async () => {
    const own = tool({ description: "Own.", input: z.object({}), run: () => "" });
    const limit = { chat: "max_completion_tokens", responses: "max_output_tokens", messages: "max_tokens" }[protocol];
    const sent = body([user("Hi")], { tools: [toolOf("find")], [limit]: 5000 });
    const agent = { instructions: "Be kind.", tools: { own }, settings: { maxOutputTokens: 2000 } };
    const got = (await post(protocol, sent, { agent })).sent;
    const instructed = {
      chat: { messages: [{ role: "system", content: "Be kind." }, user("Hi")] },
      responses: { instructions: "Be kind." },
      messages: { system: "Be kind." },
    };
    expect(got).toEqual({
      ...sent,
      ...instructed[protocol],
      [limit]: 2000,
      tools: [toolOf("find"), expect.anything()],
    });
    expect(JSON.stringify(got.tools[1])).toContain("Own.");
  });

  test("beforeRun withdraws a tool and changes a setting in place", async () => {
    const hook: Hook = {
      name: "narrow",
      beforeRun: ({ settings }) => ({ tools: ["read"], settings: { ...settings, temperature: 0, topP: undefined } }),
    };
    const sent = body([user("Hi")], {
      tools: [toolOf("find"), { type: "web_search", name: "web_search" }, toolOf("read")],
      temperature: 1,
      top_p: 0.5,
    });
    expect((await post(protocol, sent, { config: { hooks: [hook] } })).sent).toEqual({
      ...sent,
      tools: [toolOf("read")],
      temperature: 0,
      top_p: undefined,
    });
  });

  describe("system messages", () => {
    const system = (content) => ({ role: "system", content });
    const messages = [
      system("One\nTwo"),
      user("a"),
      { role: "assistant", content: "b" },
      system(`Write to ${ADDRESS}.`),
      user("c"),
      system("Last"),
    ];

    test("stay in their places, and are in the instructions that hooks see", async () => {
      const seen: string[] = [];
      const { sent } = await post(protocol, body(messages), {
        config: { hooks: [{ name: "look", beforeRun: (run) => void seen.push(run.instructions) }] },
      });
      expect(sent).toEqual(body(messages));
      expect(seen).toEqual([`One\nTwo\n\nWrite to ${ADDRESS}.\n\nLast`]);
    });

    test.each([
      ["added words", (text) => `${text} Be brief.`, "One\nTwo Be brief."],
      ["added lines", (text) => `${text}\n\nBe brief.`, "One\nTwo\n\nBe brief."],
      ["a new first line", (text) => `Be brief.\n${text}`, "Be brief.\nOne\nTwo"],
      ["a line less", (text) => text.replace("One\n", ""), "Two"],
    ])("are masked in place, and the first has a hook's %s", async (_, edit, first) => {
      const hook: Hook = {
        name: "edit",
        aroundModel: (request, next) => next({ ...request, instructions: edit(request.instructions) }),
      };
      const { sent } = await post(protocol, body(messages), { config: { hooks: [hook, mask()] } });
      expect(sent[key]).toEqual(
        messages.with(0, system(first)).with(3, system(expect.stringMatching(/^Write to <EMAIL_\w+>\.$/))),
      );
    });

    test("are all gone if a hook replaces the instructions", async () => {
      const { request } = await post(protocol, body(messages), {
        config: { hooks: [{ name: "set", beforeRun: () => ({ instructions: "New." }) }] },
      });
      expect(request.text).toContain("New.");
      expect(request.text).not.toMatch(/One|Write to|Last|"content":""/);
    });
  });
});

const image = "https://example.com/a.png";

test.each([
  [
    "messages",
    { tools: [{ type: "web_search_20250305", name: "web_search" }], tool_choice: { type: "tool", name: "web_search" } },
  ],
  ["messages", { mcp_servers: [{ type: "url", url: "https://example.com", name: "a" }] }],
  ["messages", { messages: [user([{ type: "image", source: { type: "url", url: image } }])] }],
  ["messages", { messages: [user([{ type: "document", source: { type: "file", file_id: "file_1" } }])] }],
  ["responses", { tools: [{ type: "web_search" }], tool_choice: "required" }],
  ["responses", { tools: [{ type: "shell", environment: { type: "container_auto" } }] }],
  ["responses", { conversation: "conv_1" }],
  ["responses", { input: [user([{ type: "input_file", file_id: "file_1" }])] }],
  [
    "responses",
    { input: [{ type: "additional_tools", role: "developer", tools: [{ type: "new_kind" }] }, user("Hi")] },
  ],
  ["responses", { input: [user([{ type: "input_file", file_data: PDF, file_url: image }])] }],
  ["responses", { input: [{ role: "assistant", content: [{ type: "input_image", image_url: image }] }, user("Hi")] }],
  ["responses", { input: [{ type: "new_item", file_id: "file_1" }, user("Hi")] }],
  ["chat", { web_search_options: {} }],
  ["chat", { data_sources: [{ type: "azure_search" }] }],
  ["chat", { messages: [user([{ type: "video_url", video_url: { url: image } }])] }],
  ["chat", { messages: [user([{ type: "file", file: { file_data: image } }])] }],
  ["chat", { messages: [{ role: "assistant", audio: { id: "audio_1" } }, user("Hi")] }],
  ["chat", { messages: [user([{ type: "image_url", image_url: { url: image } }])] }],
])("%s: %j needs hostedTools", async (protocol, fields) => {
  const body = TERMS[protocol].body([user("Hi")], fields);
  expect((await post(protocol, body)).sent).toEqual(body);
  const { response, request } = await post(protocol, body, { agent: { accepts: without("hostedTools") } });
  expect([response.status, request]).toEqual([400, undefined]);
  expect(response.body.error.message).toContain('add "hostedTools"');
});

test.each([
  [
    "messages",
    {
      tools: [{ type: "bash_20250124", name: "bash" }],
      thinking: { type: "adaptive" },
      system: [{ type: "text", text: "S", cache_control }],
    },
  ],
  [
    "messages",
    {
      messages: [
        user(""),
        user([]),
        { role: "assistant", content: [{ type: "thinking", thinking: "", signature: "s" }] },
        user("Hi"),
      ],
    },
  ],
  [
    "responses",
    {
      input: "Hi",
      instructions: "S",
      reasoning: { effort: "low", summary: "auto" },
      text: { format: { type: "json_object" } },
    },
  ],
  [
    "responses",
    {
      tools: [
        { type: "custom", name: "exec" },
        { type: "namespace", name: "ns", tools: [TERMS.responses.tool("f")] },
        { type: "apply_patch" },
      ],
    },
  ],
  [
    "chat",
    {
      messages: [{ role: "developer", content: "Only this." }],
      response_format: { type: "structural_tag" },
      logit_bias: { 1: 2 },
    },
  ],
  [
    "chat",
    {
      messages: [
        user([
          { type: "file", file: { file_data: "JVBERg==" } },
          { type: "input_audio", input_audio: { data: "AAAA", format: "wav" } },
        ]),
      ],
    },
  ],
])("%s: %j needs only passthrough", async (protocol, fields) => {
  const body = TERMS[protocol].body([user("Hi")], fields);
  expect((await post(protocol, body, { agent: { accepts: without("hostedTools") } })).sent).toEqual(body);
});

test("results keep their order and their places, however they are mixed with calls and messages", async () => {
  const call = (call_id) => ({ type: "function_call", call_id, name: "f", arguments: "{}" });
  const result = (call_id) => TERMS.responses.result(call_id, "ok");
  const shell = [
    { type: "shell_call", call_id: "s", action: { commands: ["ls"] } },
    {
      type: "shell_call_output",
      call_id: "s",
      output: [{ stdout: "a\nb", stderr: "", outcome: { type: "exit", exit_code: 0 } }],
    },
  ];
  const input = [
    user("Hi"),
    call("a"),
    call("b"),
    result("b"),
    call("c"),
    { role: "developer", content: "Mind." },
    result("c"),
    user("So?"),
    result("a"),
    ...shell,
  ];
  expect((await post("responses", TERMS.responses.body(input))).sent.input).toEqual(input);
});

test("a key that a call's arguments have twice cannot hide a value from the masks", async () => {
  const tool_calls = [{ id: "c", type: "function", function: { name: "f", arguments: `{"a":"${TOKEN}","a":1}` } }];
  const body = TERMS.chat.body([user("Hi"), { role: "assistant", tool_calls }, TERMS.chat.result("c", "ok")]);
  expect((await post("chat", body, { config: { hooks: [mask()] } })).request.text).not.toContain(TOKEN);
});

test("a file that no hook can read is blocked by a mask, as an image is", async () => {
  const body = TERMS.chat.body([user([{ type: "input_audio", input_audio: { data: "AAAA", format: "wav" } }])]);
  const { response, request } = await post("chat", body, { config: { hooks: [mask()] } });
  expect([response.body.choices[0].finish_reason, request]).toEqual(["content_filter", undefined]);
});

test.each(["function_call_output", "custom_tool_call_output"])(
  "a %s may answer a call in the provider's conversation, and passes the hooks",
  async (type) => {
    const answering = (output) => TERMS.responses.body([{ type, call_id: "c", output }], { conversation: "conv_1" });
    const hook: Hook = { name: "edit", afterTool: ({ name }, { output }) => ({ output: `${name}: ${output}` }) };
    const { sent } = await post("responses", answering("ok"), { config: { hooks: [hook] } });
    expect(sent).toEqual(answering("call_in_conversation: ok"));
  },
);

test.each([
  ["responses", { model: "m", prompt: { id: "pmpt_1" } }],
  ["responses", { model: "m", conversation: "conv_1", input: [] }],
  ["chat", TERMS.chat.body([user("Hi")], { tools: [TERMS.chat.tool("cat")], tool_choice: "any" })],
])("what only a provider of %s can judge goes to it: %j", async (protocol, body) => {
  expect((await post(protocol, body, { check: false })).sent).toMatchObject(body);
  const translated = await post(protocol, body, { upstream: "messages" });
  expect(translated.response.status).toBe(400);
});

test("Mistral's word for a required call holds for the first step only", async () => {
  const { calls, says, body } = TERMS.chat;
  const tools = { own: tool({ description: "", input: z.object({}), run: () => 7 }) };
  const server = await servePassthrough([calls("own", {}), says("Done.")], { agent: { tools }, check: false });
  await server.ask("chat", body([user("Hi")], { tools: [TERMS.chat.tool("cat")], tool_choice: "any" }));
  expect(server.sent().map(({ tool_choice = "auto" }) => tool_choice)).toEqual(["any", "auto"]);
});

test("a response needs an input, unless its provider has one", async () => {
  for (const more of [{}, { input: [] }]) {
    const { response } = await post("responses", { model: "m", ...more });
    expect([response.status, response.body.error.param]).toEqual([400, "input"]);
  }
});

test("a call that Gemini refuses for want of a signature is sent again with Google's stand-in", async () => {
  const unsigned = { status: 400, body: { error: { message: "Function call is missing a thought_signature." } } };
  const server = await servePassthrough(({ text }) => (text.includes("signature") ? TERMS.chat.says("Ok.") : unsigned));
  const reply = TERMS.chat.calls("cat", { path: "a" });
  const history = [user("Hi"), ...TERMS.chat.echo(reply), TERMS.chat.result(TERMS.chat.callsIn(reply)[0].id, "A")];
  await server.ask("chat", TERMS.chat.body(history));
  expect(server.sent().map(({ messages }) => messages[1].tool_calls[0].extra_content)).toEqual([
    undefined,
    { google: { thought_signature: "skip_thought_signature_validator" } },
  ]);
});

test("with outputWithTools: false, the agent's schema is asked for beside tools, and enforced only without them", async () => {
  const { calls, says, body } = TERMS.chat;
  const replies = [calls("own", {}), says("Seven."), says('{"n":7}')];
  const provider = await startProvider((_, i) => replies[i]);
  onTestFinished(provider.close);
  const agent = {
    model: openaiCompatible({ baseUrl: provider.baseUrl, model: "m", outputWithTools: false }),
    tools: { own: tool({ description: "", input: z.object({}), run: () => 7 }) },
    output: z.object({ n: z.number() }),
  };
  const server = await serveBefore(provider, { agent });
  const { choices } = await server.ask("chat", body([user("Hi")], { model: "gateway", novel: 1 }));
  expect(choices[0].message.content).toBe('{"n":7}');
  expect(server.sent().map((one) => ["tools" in one, "response_format" in one, one.novel])).toEqual([
    [true, false, 1],
    [true, false, 1],
    [false, true, 1],
  ]);
  expect(server.sent()[0].messages[0].content).toContain("JSON Schema");
});

test("a setting that thinking rules out is named from the first request on", async () => {
  const body = TERMS.chat.body([user("Hi")], { reasoning_effort: "high", temperature: 0.2 });
  const { sent, response } = await post("chat", body, { upstream: "messages" });
  expect([sent.temperature, response.headers.get("x-hookline-ignored")]).toEqual([undefined, "temperature"]);
});

test("a second limit does not get past the agent's ceiling", async () => {
  const body = TERMS.chat.body([user("Hi")], { max_tokens: 5000, max_completion_tokens: 100 });
  const { sent } = await post("chat", body, { agent: { settings: { maxOutputTokens: 100 } } });
  expect(sent).toEqual({ ...body, max_tokens: 100 });
});

test("a second format, which no mask would read, is refused", async () => {
  const format = { type: "json_schema", schema: { type: "object" } };
  const body = TERMS.messages.body([user("Hi")], { output_config: { format }, output_format: format });
  expect((await post("messages", body)).response.body.error.message).toContain("not both");
});

test("the headers that say what a body means go too, and the caller's key does not", async () => {
  const headers = {
    "anthropic-beta": "a,b",
    "anthropic-version": "2026-10-21",
    "x-api-key": "the-callers-key",
    "x-other": "1",
  };
  const { request } = await post("messages", TERMS.messages.body([user("Hi")]), {}, headers);
  expect(request.headers).toMatchObject({
    "anthropic-beta": "a,b",
    "anthropic-version": "2026-10-21",
    "x-api-key": "the-servers-key",
  });
  expect(request.headers["x-other"]).toBeUndefined();
});

test("what the agent does not accept stays out, and more than one answer is refused", async () => {
  const body = TERMS.chat.body([{ role: "system", content: "S" }, user("Hi")], { temperature: 1, new_field: 1 });
  const { sent, ignored } = await post("chat", body, { agent: { accepts: ["model", "passthrough"] } });
  expect([sent, ignored]).toEqual([TERMS.chat.body([user("Hi")], { new_field: 1 }), "system, temperature"]);
  expect((await post("chat", { ...body, n: 2 })).response.status).toBe(400);
});
