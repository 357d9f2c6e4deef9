import { anthropic, fromAiSdk, type Model, openaiCompatible, openaiResponses } from "hookline";
import { describe, expect, test } from "vitest";
import { collect, TOOL } from "./support.ts";

// A paused run holds the `state` of each of its replies. The states here are what the releases' own models gave, in
// answer to `BEFORE` under the instructions "Be brief.", and must never be written again.

const BEFORE = [
  { role: "user", content: "hi" },
  { role: "assistant", content: "", toolCalls: [{ callId: "c0", name: "t", input: {} }] },
  { role: "tool", callId: "c0", name: "t", status: "ok", output: "done" },
];

const native = (create: typeof anthropic) => (record: (body: object) => void) =>
  create({
    model: "m",
    async fetch(_, { body }) {
      record(JSON.parse(body));
      return new Response("", { status: 404 });
    },
  });

interface Dialect {
  create(record: (body: object) => void): Model;
  /** What a request has of the reply. */
  reply(body: object): unknown;
  released: Record<string, unknown>;
  expected: unknown;
}

const DIALECTS: Record<string, Dialect> = {
  messages: {
    create: native(anthropic),
    reply: ({ messages }) => messages[3].content,
    released: {
      "0.1.0": [
        { kind: "kept", part: { type: "thinking", thinking: "hm", signature: "sig" } },
        { kind: "text", text: "One." },
        { kind: "call" },
      ],
      "0.2.0": [
        { kind: "kept", part: { type: "thinking", thinking: "hm", signature: "sig" }, prefix: "ajovuxj7yh" },
        { kind: "text", text: "One." },
        { kind: "call" },
      ],
    },
    expected: [
      { type: "thinking", thinking: "hm", signature: "sig" },
      { type: "text", text: "One." },
      { type: "tool_use", id: "c1", name: "t", input: {} },
    ],
  },
  chat: {
    create: native(openaiCompatible),
    reply: ({ messages }) => messages[4],
    released: { "0.1.0 and 0.2.0": { fields: { reasoning_content: "hm" }, callExtras: [{ google: "sig" }] } },
    expected: {
      reasoning_content: "hm",
      role: "assistant",
      content: "One.",
      tool_calls: [
        { id: "c1", type: "function", function: { name: "t", arguments: "{}" }, extra_content: { google: "sig" } },
      ],
    },
  },
  responses: {
    create: native(openaiResponses),
    reply: ({ input }) => input.slice(3, -1),
    released: {
      "0.2.0": [
        { kind: "kept", part: { type: "reasoning", id: "rs_1", summary: [], encrypted_content: "sig" } },
        { kind: "text", text: "One.", metadata: { phase: "commentary" } },
        { kind: "call" },
      ],
    },
    expected: [
      { type: "reasoning", id: "rs_1", summary: [], encrypted_content: "sig" },
      { type: "message", role: "assistant", content: [{ type: "output_text", text: "One." }], phase: "commentary" },
      { type: "function_call", call_id: "c1", name: "t", arguments: "{}" },
    ],
  },
  "ai-sdk": {
    create: (record) =>
      fromAiSdk({
        specificationVersion: "v3",
        modelId: "m",
        async doStream(options) {
          record(options);
          throw new Error("recorded");
        },
      }),
    reply: ({ prompt }) => prompt[4].content,
    released: {
      "0.1.0": [
        { kind: "kept", part: { type: "reasoning", text: "hm", providerOptions: { p: { signature: "sig" } } } },
        { kind: "text", text: "One.", metadata: { p: { itemId: "i" } } },
        { kind: "call", id: "t1", metadata: { p: { itemId: "j" } } },
      ],
      "0.2.0": [
        {
          kind: "kept",
          part: { type: "reasoning", text: "hm", providerOptions: { p: { signature: "sig" } } },
          prefix: "ajovuxj7yh",
        },
        { kind: "text", text: "One.", metadata: { p: { itemId: "i" } } },
        { kind: "call", id: "t1", metadata: { p: { itemId: "j" } } },
      ],
    },
    expected: [
      { type: "reasoning", text: "hm", providerOptions: { p: { signature: "sig" } } },
      { type: "text", text: "One.", providerOptions: { p: { itemId: "i" } } },
      { type: "tool-call", toolCallId: "t1", toolName: "t", input: {}, providerOptions: { p: { itemId: "j" } } },
    ],
  },
};

async function sentBack({ create, reply }: Dialect, state: unknown, instructions = "Be brief.") {
  const bodies: object[] = [];
  const messages = [
    ...BEFORE,
    { role: "assistant", content: "One.", toolCalls: [{ callId: "c1", name: "t", input: {} }], state },
    { role: "tool", callId: "c1", name: "t", status: "ok", output: "done" },
  ];
  await collect(
    create((body) => bodies.push(body)),
    { instructions, tools: [TOOL], messages },
  );
  return reply(bodies[0]);
}

describe.each(Object.entries(DIALECTS))("%s", (name, dialect) => {
  test.each(Object.entries(dialect.released))("the state that %s sealed goes back", async (_, state) => {
    expect(await sentBack(dialect, state)).toEqual(dialect.expected);
  });

  const opaque = (dialect: string, fields: unknown) => ({
    type: "opaque",
    author: "model",
    native: { dialect, fields },
  });

  test("a state of its own goes back, but not another dialect's", async () => {
    const fields = { kept: "sig" };
    expect(JSON.stringify(await sentBack(dialect, [opaque(name, fields)]))).toContain("sig");
    expect(await sentBack(dialect, [opaque("another", fields)])).toEqual(await sentBack(dialect, undefined));
  });

  test.each([["signed"], [7], [{ a: 1 }], [[null]], [[{ kind: "new" }]], [[{ kind: "kept" }]], [[opaque(name, "x")]]])(
    "the state %j is passed over",
    async (state) => expect(await sentBack(dialect, state)).toEqual(await sentBack(dialect, undefined)),
  );
});

test.each(["messages", "ai-sdk"])(
  "%s: a fingerprint of 0.2.0 still tells that the prompt has changed",
  async (name) => {
    const dialect = DIALECTS[name];
    expect(await sentBack(dialect, dialect.released["0.2.0"], "Be long.")).toEqual(dialect.expected.slice(1));
  },
);
