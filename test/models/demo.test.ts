import { expect, test } from "vitest";
import { demoModel } from "../../src/models/demo.ts";
import type { ModelMessage } from "../../src/models/model.ts";
import { collect, TOOL } from "./support.ts";

const model = demoModel({ delayMs: 0 });
const order = { ...TOOL, name: "order", parameters: { type: "object", required: ["id"] } };
const user = (content: string): ModelMessage => ({ role: "user", content });

test("it says that it is a demo, and repeats the user in pieces, the same way each time", async () => {
  const messages = [user(`my key is ${"k".repeat(40)} 😀\n\n ok`)];
  const { text, events } = await collect(model, { messages });
  expect(text).toContain("demo model");
  expect(text).toContain(`my key is ${"k".repeat(40)} 😀\n\n ok`);
  expect(JSON.stringify(events)).not.toContain("k".repeat(40));
  expect((await collect(model, { messages })).events).toEqual(events);
});

test.each([
  ["hello", [order, TOOL], [["t", "{}"]]],
  ["hello", [order], []],
  ['please order {"id":"7"} now', [TOOL, order], [["order", '{"id":"7"}']]],
  ["order {oops}", [order], []],
  ['reorder {"id":"7"}', [order], []],
])("%s calls only what is harmless or asked for", async (said, tools, calls) => {
  expect((await collect(model, { messages: [user(said)], tools })).calls).toEqual(calls);
});

test("it reads labelled values, for a tool that is named and for typed output", async () => {
  const properties = { id: { type: "string" }, total: { type: "number" } };
  const schema = { type: "object", properties, required: ["id", "total"] };
  const calls = async (said: string) =>
    (await collect(model, { messages: [user(said)], tools: [{ ...order, parameters: schema }] })).calls;
  expect(await calls("My order. ID: A-7, total: 9.5")).toEqual([["order", '{"id":"A-7","total":9.5}']]);
  expect([await calls("My order. ID: A-7, total: much"), await calls("ID: A-7, total: 9.5")]).toEqual([[], []]);

  const files = [{ mediaType: "text/plain", data: btoa("Total: 12\r\n") }];
  const { text } = await collect(model, { messages: [{ ...user("Read it"), files }], output: { schema } });
  expect(JSON.parse(text)).toEqual({ id: "demo", total: 12 });
});

test("it reports a result, and calls nothing more", async () => {
  const result: ModelMessage = { role: "tool", callId: "c", name: "t", status: "blocked", output: "not now" };
  const { text, finish } = await collect(model, { messages: [user("hello"), result], tools: [TOOL] });
  expect(text).toMatch(/hello.*blocked: not now/s);
  expect(finish?.reason).toBe("stop");
});

test("a long message takes no more deltas than a short essay", async () => {
  const { events, text } = await collect(model, { messages: [user("word ".repeat(100_000))] });
  expect(text.length).toBeGreaterThan(500_000);
  expect(events.length).toBeLessThan(202);
});

test("an abort ends a pause", async () => {
  const { error } = await collect(demoModel({ delayMs: 60_000 }), { signal: AbortSignal.timeout(1) });
  expect(error?.name).toBe("TimeoutError");
});
