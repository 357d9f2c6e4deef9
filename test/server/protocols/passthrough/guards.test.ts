import { join } from "node:path";
import { type Hook, mask, moderate, redact } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { describe, expect, test } from "vitest";
import { bytesIn, scratch } from "../../../support/app.ts";
import * as mock from "../../../support/provider.ts";
import { chunk } from "../../../support/upstream.ts";
import { ADDRESS, GUARDS, PROTOCOLS, serveFrames, servePassthrough, TERMS, TOKEN, text, user } from "./support.ts";

const [HEAD, TAIL] = [TOKEN.slice(0, 20), TOKEN.slice(20)];
const hi = (protocol: mock.Protocol, more = {}) => TERMS[protocol].body([user("Hi")], more);
const withHooks = (...hooks: Hook[]) => ({ config: { hooks } });
const REDACTING = () => withHooks(redact());

test.each([1, 100])(
  "a secret is redacted though it runs into a word of another block (deltas of %i)",
  async (deltaLength) => {
    const CARD = "4111 1111 1111 1111";
    const PEM = ["-----BEGIN", "PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"].join(" ");
    const cases = [
      [["Look", TOKEN, " up"], "Look[REDACTED] up"],
      [["Look", HEAD, TAIL], "Look[REDACTED]"],
      [[TOKEN, TOKEN], "[REDACTED][REDACTED]"],
      [["Step 1", CARD, "2 more"], "Step 1[REDACTED]2 more"],
      [["Use AKIAIOSF", "ODNN7EXAMPLQ", "Next"], "Use [REDACTED]Next"],
      [[PEM, "VJTUt9Us8cKjMzEfYyjiWA4R4\n-----END PRIVATE KEY-----"], "[REDACTED]"],
    ] as const;
    const server = await servePassthrough(
      cases.map(([blocks]) => mock.message(blocks.map((one) => text(one)))),
      { ...withHooks(redact({ presets: ["secrets", "pii"] })), deltaLength },
    );
    for (const [, expected] of cases) {
      const { content } = await server.ask("messages", hi("messages"));
      expect.soft(content.map(({ text }) => text).join("")).toBe(expected);
    }
  },
);

describe("a secret is redacted across blocks of reasoning", () => {
  test("messages, and the provider gets the thinking back as it signed it", async () => {
    const reply = mock.message([mock.thinking(`Use ${HEAD}`), mock.thinking(`${TAIL} now.`), text("Done.")]);
    const server = await servePassthrough([reply], REDACTING());
    const { content } = await server.ask("messages", hi("messages"));
    expect(content.map((block) => block.thinking ?? "|").join("")).toBe("Use [REDACTED] now.|");
    await server.ask("messages", TERMS.messages.body([user("Hi"), { role: "assistant", content }, user("More")]));
    expect(server.sent()[1].messages[1].content).toEqual(reply.content);
  });

  test("responses", async () => {
    const reply = mock.response([mock.reasoning(`Use ${HEAD}`, `${TAIL} now.`), mock.outputMessage("Done.")]);
    const { output } = await (await servePassthrough([reply], REDACTING())).ask("responses", hi("responses"));
    expect(output[0].summary.map(({ text }) => text).join("")).toBe("Use [REDACTED] now.");
    expect(output[1]).toEqual(reply.output[1]);
  });

  test("chat, with text between them", async () => {
    const deltas = [{ reasoning_content: `Use ${HEAD}` }, { content: "So" }, { reasoning_content: `${TAIL} now.` }];
    const server = await serveFrames("chat", [...deltas.map((one) => chunk(one)), chunk({}, "stop")], REDACTING());
    const { choices } = await server.ask("chat", hi("chat"), false);
    expect(choices[0].message).toMatchObject({ reasoning_content: "Use [REDACTED] now.", content: "So" });
  });
});

test("the answer does not wait for the end of the reply behind reasoning that a filter holds", async () => {
  const order: string[] = [];
  const hook: Hook = {
    name: "hold",
    onText: ({ channel }) => ({
      push(text) {
        order.push(channel);
        return channel === "reasoning" ? "" : text;
      },
      flush() {
        order.push(`${channel} flushed`);
        return channel === "reasoning" ? "Hm." : "";
      },
    }),
  };
  const reply = mock.message([mock.thinking("Hm."), text("word ".repeat(20))]);
  const { content } = await (await servePassthrough([reply], withHooks(hook))).ask("messages", hi("messages"));
  expect(content).toEqual(reply.content);
  expect(order.indexOf("reasoning flushed")).toBeLessThan(order.lastIndexOf("text"));
});

test.each<[string, Hook, (text: string) => string]>([
  [
    "rewrites every character",
    {
      name: "shout",
      onText: ({ channel }) =>
        channel === "text" ? { push: (text) => text.toUpperCase(), flush: () => "" } : undefined,
    },
    (text) => text.toUpperCase(),
  ],
  ["holds the whole reply", moderate({ unit: "block", check: () => true }), (text) => text],
  ["holds each sentence", moderate({ check: async () => true }), (text) => text],
])("blocks keep their text and their order under a filter that %s", async (_, hook, change) => {
  const search = mock.toolUse("web_search", { query: "weather" }, { type: "server_tool_use" });
  const blocks = [
    mock.thinking("Look"),
    text("Searching"),
    search,
    mock.thinking("So. Then"),
    text("It is. "),
    text("sunny"),
  ];
  const server = await servePassthrough([mock.message(blocks)], withHooks(hook));
  const expected = blocks.map((block) => (block.type === "text" ? text(change(block.text)) : block));
  for (const stream of [true, false])
    expect((await server.ask("messages", hi("messages"), stream)).content).toEqual(expected);
});

describe("reasoning_details", () => {
  const detail = { type: "reasoning.text", text: "A private plan.", format: "unknown", index: 0 };
  const frames = (delta: object) => [
    chunk({ role: "assistant", ...delta, reasoning_details: [detail] }),
    chunk({ content: "Ok" }, "stop"),
  ];
  const moderated = moderate({ check: (text) => !text.includes("private") || "Withheld." });

  test.each<[string, Hook, object]>([
    ["a filter of reasoning", moderated, { reasoning: detail.text }],
    ["such a filter, when there are no deltas", moderated, {}],
    ["onEvent", { name: "hide", events: ["reasoning.delta"], onEvent: () => null }, { reasoning: detail.text }],
  ])("do not get past %s, and go back as they came", async (_, hook, delta) => {
    const server = await serveFrames("chat", frames(delta), withHooks(hook));
    const { choices } = await server.ask("chat", hi("chat"));
    expect(JSON.stringify(choices)).not.toContain("private");
    const { role, content, reasoning_details } = choices[0].message;
    await server.ask("chat", TERMS.chat.body([user("Hi"), { role, content, reasoning_details }, user("More")]));
    expect(server.sent()[1].messages[1].reasoning_details).toEqual([detail]);
  });

  test.each([{ reasoning: detail.text }, {}])("are left as they are if no hook changes them (%#)", async (delta) => {
    const server = await serveFrames("chat", frames(delta), withHooks(...GUARDS()));
    expect((await server.ask("chat", hi("chat"))).choices[0].message.reasoning_details).toEqual([detail]);
  });
});

test("the tools that a hosted tool lists, a short number in a hosted call and a plain data URL pass the filters", async () => {
  const tools = [{ name: "find", description: `Use ${TOKEN}`, input_schema: { type: "object" } }];
  const output = [
    { type: "mcp_list_tools", id: "mcpl_1", server_label: "a", tools },
    { type: "tool_search_call", id: "ts_1", execution: "server", arguments: { pin: 493817 } },
    { type: "new_call", id: "n_1", image_url: `data:text/plain,${TOKEN}` },
  ];
  const server = await servePassthrough(
    [mock.response(output)],
    withHooks(redact({ presets: ["secrets"], values: ["493817"] })),
  );
  expect((await server.ask("responses", hi("responses"))).output).toMatchObject([
    { tools: [{ ...tools[0], description: "Use [REDACTED]" }] },
    { arguments: { pin: "[REDACTED]" } },
    { image_url: "data:text/plain,[REDACTED]" },
  ]);
});

test("what a citation or a stop sequence quotes from the request is restored", async () => {
  const reply = (value: string) =>
    mock.message(
      [text("So", { citations: [{ type: "char_location", cited_text: `Ask ${value}.`, document_index: 0 }] })],
      {
        stop_reason: "stop_sequence",
        stop_sequence: value,
      },
    );
  const server = await servePassthrough(({ body }) => reply(body.stop_sequences[0]), withHooks(mask()));
  const { content, stop_sequence } = await server.ask("messages", hi("messages", { stop_sequences: [ADDRESS] }));
  expect([content, stop_sequence]).toEqual([reply(ADDRESS).content, ADDRESS]);
  expect(server.provider.requests[0].text).not.toContain(ADDRESS);
});

test.each([
  ["a mask", mask()],
  ["a filter of another channel", redact({ name: "tools", values: [TOKEN], channels: ["toolOutput"] })],
])("a secret that runs into another block is redacted even where %s would find it inside a word", async (_, hook) => {
  const reply = mock.message([text(`${TOKEN} and`), text(TOKEN)]);
  const server = await servePassthrough([reply], withHooks(hook, redact()));
  const { content } = await server.ask("messages", hi("messages"));
  expect(content.map(({ text }) => text)).toEqual(["[REDACTED] and", "[REDACTED]"]);
});

describe("two filters", () => {
  const keeping = () => redact({ name: "keeping", values: [TOKEN], keepSent: true });

  test.each([
    ["first", () => [keeping(), redact()]],
    ["last", () => [redact(), keeping()]],
  ])("one that leaves what the caller sent does not hide a secret from the other (it is %s)", async (_, hooks) => {
    const server = await servePassthrough([mock.message([text("Look"), text(TOKEN)])], withHooks(...hooks()));
    const { content } = await server.ask("messages", TERMS.messages.body([user(`It is ${TOKEN}`)]));
    expect(content.map(({ text }) => text)).toEqual(["Look", "[REDACTED]"]);
  });

  test("nor does it when what it leaves spans the two blocks", async () => {
    const hooks = [redact({ name: "keeping", values: [`Look${TOKEN}`], keepSent: true }), redact()];
    const server = await servePassthrough([mock.message([text("Look"), text(TOKEN)])], withHooks(...hooks));
    const { content } = await server.ask("messages", TERMS.messages.body([user(`It is Look${TOKEN}`)]));
    expect(content.map(({ text }) => text)).toEqual(["Look", "[REDACTED]"]);
  });

  test("a secret that spans two blocks is redacted whole, though the other finds a part of it in one", async () => {
    const start = ["-----BEGIN", "PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"].join(" ");
    const reply = mock.message([text(start), text("VJTUt9Us8cKjMzEfYyjiWA4R4\n-----END PRIVATE KEY-----")]);
    const part = redact({ name: "part", patterns: [/\bVJTU/] });
    const server = await servePassthrough([reply], withHooks(redact(), part));
    const { content } = await server.ask("messages", hi("messages"));
    expect(content.map(({ text }) => text).join("")).toBe("[REDACTED]");
  });
});

test("a provider's summary keeps its placeholders, so a value that has lost its label is not sent back", async () => {
  const reply = ({ text: sent }) => mock.message([{ type: "compaction", content: `Use ${/<\w+>/.exec(sent)}.` }]);
  const server = await servePassthrough(reply, withHooks(mask()));
  const { content } = await server.ask("messages", TERMS.messages.body([user("password: Xk7qPz93mWv2Lr")]));
  expect(content[0].content).toMatch(/^Use <\w+>\.$/);
});

test("a placeholder is restored across two blocks, and text that only begins like one stays in its own", async () => {
  const reply = ({ body }) => {
    const placeholder = body.messages[0].content;
    return mock.message(
      ["1 <", "e", " 2 ", `to ${placeholder.slice(0, 7)}`, `${placeholder.slice(7)} <`].map((one) => text(one)),
    );
  };
  const server = await servePassthrough(reply, withHooks(mask()));
  const { content } = await server.ask("messages", TERMS.messages.body([user(ADDRESS)]));
  expect(content.map(({ text }) => text)).toEqual(["1 <", "e", " 2 ", "to ", `${ADDRESS} <`]);
});

test("text that begins like a placeholder stays in its block before a long delta", async () => {
  const blocks = [text("1 <"), text(" word".repeat(4000))];
  const server = await servePassthrough([mock.message(blocks)], { ...withHooks(mask()), deltaLength: 20_000 });
  const { content } = await server.ask("messages", TERMS.messages.body([user(ADDRESS)]));
  expect(content[0]).toEqual(blocks[0]);
});

test("thinking whose end a hook has suppressed does not spoil the next turn", async () => {
  const hook: Hook = { name: "hide", events: ["native.end"], onEvent: () => null };
  const server = await servePassthrough([mock.message([mock.thinking("Hm."), text("Ok")])], withHooks(hook));
  const { content } = await server.ask("messages", hi("messages"));
  await server.ask("messages", TERMS.messages.body([user("Hi"), { role: "assistant", content }, user("More")]));
  expect(server.sent()[1].messages[1].content).toEqual([text("Ok")]);
});

test("a message that begins with its blocks keeps them", async () => {
  const message = mock.message([mock.toolUse("cat", { path: "a" }, { caller: { type: "code_execution_20250825" } })]);
  const server = await serveFrames("messages", [{ type: "message_start", message }, { type: "message_stop" }]);
  const request = hi("messages", { tools: [TERMS.messages.tool("cat")] });
  expect(await server.ask("messages", request)).toMatchObject({ content: message.content, stop_reason: "tool_use" });
});

test.each([true, false])(
  "items that overlap in a stream all arrive whole (with their done frames: %s)",
  async (hasDone) => {
    const call = (id: string) => ({
      type: "mcp_call",
      id,
      name: "find",
      server_label: "a",
      arguments: "{}",
      output: id,
    });
    const response = mock.response([mock.reasoning("Hm."), call("mcp_1"), call("mcp_2"), mock.outputMessage("Done.")]);
    const edge = (name: string, output_index: number, item: object) => ({
      type: `response.output_item.${name}`,
      output_index,
      item,
    });
    const EMPTY = { reasoning: { summary: [] }, message: { content: [] } };
    const server = await serveFrames("responses", [
      ...response.output.map(({ type, id }, i) => edge("added", i, { type, id, ...EMPTY[type] })),
      { type: "response.output_text.delta", output_index: 3, content_index: 0, delta: "Do" },
      ...(hasDone ? response.output.map((item, i) => edge("done", i, item)).reverse() : []),
      { type: "response.completed", response },
    ]);
    expect((await server.ask("responses", hi("responses"))).output).toEqual(response.output);
  },
);

test("arguments that a gate could not read as an object do not reach the caller as one", async () => {
  const guard: Hook = {
    name: "guard",
    beforeTool: ({ input }) => (input.path === "secret" ? { block: "No." } : undefined),
  };
  const quoted = JSON.stringify('{"path":"secret"}');
  const texts = ["12345678901234567890", "[".repeat(200) + "]".repeat(200)].map((n) => `{"path":"secret","n":${n}}`);
  const calls = [...texts, quoted].map((one) => mock.functionCall("cat", {}, { arguments: one }));
  const server = await servePassthrough([mock.response(calls)], withHooks(guard));
  const { output } = await server.ask("responses", hi("responses", { tools: [TERMS.responses.tool("cat")] }));
  expect(output.map((call) => call.arguments)).toEqual([quoted]);
});

const exec = mock.customToolCall("exec", "rm");

test.each([
  [
    "has no call_id",
    { type: "response.output_item.added", item: { type: exec.type, id: exec.id, name: "exec" } },
    /^\[]$/,
  ],
  [
    "is of another kind",
    { type: "response.output_item.added", item: mock.functionCall("exec", {}) },
    /^model error: .*as a call/,
  ],
  ["is a message", { type: "response.output_text.delta", delta: "Hi" }, /^model error: .*as a call/],
])("a call does not get past the gates if at its start it %s", async (_, start, expected) => {
  const frames = [
    { ...start, output_index: 0 },
    { type: "response.completed", response: mock.response([exec]) },
  ];
  const server = await serveFrames("responses", frames, {
    ...withHooks({ name: "guard", beforeTool: () => ({ block: "No." }) }),
    agent: { maxSteps: 1 },
  });
  const { body } = await server.post(
    mock.PATHS.responses,
    hi("responses", { tools: [{ type: "custom", name: "exec" }] }),
  );
  expect(body.error?.message ?? JSON.stringify(body.output)).toMatch(expected);
});

describe.each(PROTOCOLS)("%s", (protocol) => {
  const { says, calls, tool, textIn } = TERMS[protocol];

  test.each<[string, Hook, string]>([
    [
      "onEvent",
      {
        name: "bad",
        onEvent: (e) => (e.type === "text.delta" && /!/.test(e.text) ? Promise.reject(new Error("private")) : e),
      },
      "run event hook error",
    ],
    ["moderate", moderate({ check: (text) => !text.includes("!") }), "blocked by moderation"],
    [
      "a wrong native event",
      { name: "bad", onEvent: (e) => (e.type === "native.end" ? { ...e, fields: 5 } : e) },
      "run event hook error",
    ],
  ])("a stream that %s fails ends in one labelled error", async (name, hook, label) => {
    const server = await servePassthrough([says("Fine. Then! Never")], withHooks(hook));
    const response = await server.request("POST", mock.PATHS[protocol], hi(protocol, { stream: true }));
    const frames = (await response.text())
      .trim()
      .split("\n\n")
      .filter((frame) => !frame.includes("response.failed"));
    expect(frames.filter((frame) => frame.includes(label))).toEqual([frames.at(-1)]);
    expect(frames.join()).toContain("Fine.");
    expect(frames.join()).not.toMatch(
      name === "a wrong native event" ? /message_stop|\[DONE]|response.completed/ : /!|private|ever/,
    );
  });

  test("what onEvent makes of the deltas is all that a response has of them", async () => {
    const hook: Hook = { name: "hide", onEvent: (e) => (e.type.endsWith(".delta") ? { ...e, text: "x" } : e) };
    const server = await servePassthrough([calls("cat", { path: "a" }, "private"), says("private")], {
      ...withHooks(hook),
      deltaLength: 99,
    });
    const request = hi(protocol, { tools: [tool("cat")] });
    const responses = [await server.ask(protocol, request), await server.ask(protocol, request)];
    expect(JSON.stringify(responses)).not.toContain("private");
    expect(textIn(responses[1])).toBe("x");
  });

  test("with no transcript, the store gets no text of a request, an error or an answer that does not fit", async () => {
    const folder = scratch();
    const schema = { type: "object", properties: {}, additionalProperties: false };
    const upstream = protocol === "chat" ? "responses" : "chat";
    const refusal = { status: 400, body: { error: { message: "error-text" } } };
    const server = await servePassthrough([refusal, TERMS[upstream].says('{"answer-text":1}')], {
      upstream,
      agent: { transcript: "on-request" },
      config: { hooks: GUARDS(), store: sqliteStore(join(folder, "db")) },
    });
    const request = TERMS[protocol].body([user("question-text password=secret-text9")], {
      metadata: { user_id: "meta-text" },
      ...TERMS[protocol].format(schema),
    });
    const ask = async () => JSON.stringify((await server.post(mock.PATHS[protocol], request)).body);
    expect([await ask(), await ask()]).toEqual([
      expect.stringContaining("error-text"),
      expect.stringContaining("invalid_output"),
    ]);
    expect(bytesIn(folder) + JSON.stringify(server.logs)).not.toMatch(/\w+-text/);
  });
});
