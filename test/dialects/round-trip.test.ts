import { anthropic, openaiCompatible, openaiResponses } from "hookline";
import { describe, expect, test } from "vitest";
import { ChatRequest, parseChat } from "../../src/dialects/chat/parser.ts";
import { writeMessages as writeChat } from "../../src/dialects/chat/writer.ts";
import { foldHistory } from "../../src/dialects/history.ts";
import { MessagesRequest, parseMessages } from "../../src/dialects/messages/parser.ts";
import { writeMessages } from "../../src/dialects/messages/writer.ts";
import { parseResponses, ResponsesRequest } from "../../src/dialects/responses/parser.ts";
import { writeItems } from "../../src/dialects/responses/writer.ts";
import { givenParts, partsOf, withParts } from "../../src/schema/parts.ts";
import { parseInSteps } from "../../src/util/large-json.ts";
import { atOnce } from "../../src/util/pace.ts";
import { collect } from "../models/support.ts";
import { serveGateway, WIRES } from "../server/protocols/gateway/support.ts";

// No route sends a provider a caller's own fields, so these tests join a dialect's parser to its writer themselves.

const cache_control = { type: "ephemeral" };
const PNG = "data:image/png;base64,AAAA";
const PDF = "data:application/pdf;base64,JVBERg==";
const SPACED = '{"q": "secret"}';

/** Each history has the text `Second.` between two others, and the result `Found.` after another text. */
const DIALECTS = {
  chat: {
    parse: (messages) => atOnce(parseChat(ChatRequest.parse({ messages }), acceptsAll)),
    write: (messages) => atOnce(writeChat(messages, { reasoning: undefined, shortCallIds: false })),
    model: openaiCompatible,
    wire: WIRES["chat completions"],
    sent: [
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
  },
  responses: {
    parse: (input) => atOnce(parseResponses(ResponsesRequest.parse({ input }), acceptsAll)),
    write: (messages) => atOnce(writeItems(messages, true)),
    model: openaiResponses,
    wire: WIRES.Responses,
    sent: [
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
  },
  messages: {
    parse: (messages) => atOnce(parseMessages(MessagesRequest.parse({ messages }), acceptsAll)),
    write: (messages) => atOnce(writeMessages(messages, true)),
    model: anthropic,
    wire: WIRES.Messages,
    sent: [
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
  },
};

const acceptsAll = {
  settingNames: new Map(),
  accepts: () => true,
  takes: () => true,
  takesCalls: () => true,
  require() {},
  ignore() {},
  readArguments: (text: string) => parseInSteps(text),
};

/** A run's input as a model's request has it: each result is a message of its own. */
function modelMessages({ history }) {
  return atOnce(foldHistory(history)).flatMap(({ message }) => {
    const calls = message.toolCalls ?? [];
    const results = calls.map((call) => {
      const { callId, name, output, error, files } = call;
      const status = error === undefined ? "ok" : "error";
      return withParts({ role: "tool", callId, name, status, output: error ?? output, files }, givenParts(call));
    });
    const toolCalls = calls.map(({ callId, name, input }) => ({ callId, name, input }));
    return [withParts({ ...message, toolCalls }, givenParts(message)), ...results];
  });
}

const replaced = (value: unknown, old: string, next: string) =>
  JSON.parse(JSON.stringify(value).replace(old, JSON.stringify(next).slice(1, -1)));

/** As a hook changes the plain fields of a message, whose parts are then out of date. */
const changed = (messages: object[], old: string, next: string) =>
  messages.map((message) => withParts(replaced(message, old, next), givenParts(message)));

describe.each(Object.entries(DIALECTS))("%s", (name, { parse, write, sent, model, wire }) => {
  const messages = () => modelMessages(parse(structuredClone(sent)));

  test("a caller's messages come out as they went in", () => {
    expect(write(messages())).toEqual(sent);
  });

  test("they still do after a run has carried them from its route to its model", async () => {
    const server = await serveGateway(["Yes."]);
    expect((await server.post(wire.path, wire.body(sent, ["find", "read"]))).status).toBe(200);
    const { messages } = server.model.requests[0];
    // A run gives the calls of a history ids of its own.
    const [first, second] = messages.flatMap(({ toolCalls = [] }) => toolCalls.map(({ callId }) => callId));
    expect(JSON.parse(JSON.stringify(write(messages)).replaceAll(first, "c1").replaceAll(second, "c2"))).toEqual(sent);
  });

  test.each([
    ["Plain.", "Changed."],
    ["Second.", "Changed."],
    ["Second.", "More\nlines\nthan before."],
    ["First.", "More\nlines."],
    ["Fourth.", ""],
    ["Found.", "Changed."],
  ])("a change of %j to %j changes only that text", (old, next) => {
    expect(write(changed(messages(), old, next))).toEqual(replaced(sent, old, next));
  });

  test("nothing that a hook has taken out of a call's input is left in its part", () => {
    const after = changed(messages(), "secret", "x");
    expect(JSON.stringify([after.map(partsOf), write(after)])).not.toContain("secret");
  });

  test("the plain fields are derived from the parts, and each part has its author", () => {
    const [plain, , question, reply, result] = messages();
    expect(givenParts(plain)).toBeUndefined();
    expect([question.content, question.files.length]).toEqual(["First.\nSecond.\nThird.\nFourth.", 2]);
    expect(partsOf(question).map(({ type, author }) => `${author} ${type}`)).toEqual(
      ["text", "file", "text", "file", "text"].map((type) => `person ${type}`),
    );
    expect(partsOf(reply)[0]).toMatchObject({ type: "opaque", author: "model", native: { dialect: name } });
    expect(partsOf(result)[0]).toMatchObject({
      type: "result",
      author: { tool: "find" },
      output: "Two\nlines.\nFound.",
    });
  });

  test("another dialect's writer takes the content, and none of the native fields", () => {
    for (const [other, { write }] of Object.entries(DIALECTS)) {
      if (other === name) continue;
      const written = JSON.stringify(write(messages()));
      expect(written).toContain('"Second."');
      expect(written).not.toMatch(/mark|ephemeral/);
    }
  });

  test("a provider is sent the plain fields only", async () => {
    const bodies: string[] = [];
    const fetch = async (_: string, { body }: RequestInit) => {
      bodies.push(body as string);
      return new Response("", { status: 404 });
    };
    await collect(model({ model: "m", fetch }), { messages: messages() });
    await collect(model({ model: "m", fetch }), { messages: structuredClone(messages()) });
    expect(bodies[0]).toBe(bodies[1]);
    expect(bodies[0]).toContain(String.raw`First.\nSecond.`);
    expect(bodies[0]).not.toContain("mark");
  });
});
