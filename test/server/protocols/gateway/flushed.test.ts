import { describe, expect, test } from "vitest";
import { calling, spyTool } from "../../../support/tools.ts";
import { outline, serveGateway, user, WIRES } from "./support.ts";

// What a filter adds in `flush()` comes after its block has ended, so it is published as a block of its own.

const signing = {
  name: "sign",
  onText: ({ channel }) => ({
    push: (text: string) => text,
    flush: () => (channel === "text" || channel === "reasoning" ? `[end of ${channel}]` : ""),
  }),
};

const calls = [{ name: "find" }];

const REPLIES = {
  "text and a call": [{ text: "Looking.", calls }],
  "reasoning, text and a call": [{ reasoning: "Hm.", text: "Looking.", calls }],
  "reasoning and an answer": [{ reasoning: "Hm.", text: "Done." }],
  "a call of the agent's, and then one of the caller's": [
    { text: "First.", ...calling("clock") },
    { text: "Looking.", calls },
  ],
};

describe.each(Object.entries(WIRES))("%s", (name, wire) => {
  test.each(Object.entries(REPLIES))("a blocking response has what a stream has, for %s", async (_, script) => {
    const tools = { clock: spyTool(() => "noon") };
    const server = await serveGateway([...script, ...script], { tools }, { hooks: [signing] });
    const body = wire.body([user("hi")], ["find"]);
    const [whole, streamed] = [await wire.send(server.url, body, false), await wire.send(server.url, body, true)];
    expect(whole.text).toContain("[end of text]");
    expect(whole.text).toBe(streamed.text);
    if (!script[0].reasoning) return;
    // OpenAI's SDK keeps only the last delta of `reasoning_content`, a field that it does not know.
    if (name === "chat completions") expect(whole.reasoning).toBe("Hm.[end of reasoning]");
    else expect([whole.reasoning, streamed.reasoning]).toEqual(Array(2).fill("Hm.\n\n[end of reasoning]"));
  });
});

test.each([false, true])("an item_reference may name the added text (stream: %s)", async (stream) => {
  const { body, send, result } = WIRES.Responses;
  const server = await serveGateway([{ text: "Looking.", calls }, "Done."], {}, { hooks: [signing] });
  const first = await send(server.url, body([user("hi")], ["find"]), stream);
  const references = first.echo.map(({ id }) => ({ type: "item_reference", id }));
  await send(server.url, body([user("other"), ...references, result(first.calls[0].id, "found")], ["find"]), stream);
  expect(outline(server.model.requests[1])).toEqual([
    "user: other",
    "assistant: Looking.",
    "assistant: [end of text] find()",
    "tool: found",
  ]);
});
