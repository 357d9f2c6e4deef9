import { anthropic, mapRequestText, openaiCompatible } from "hookline";
import { expect, test } from "vitest";
import { serve, serveScript } from "../support/app.ts";

const many = <T>(length: number, make: (i: number) => T) => Array.from({ length }, (_, i) => make(i));
const wide = (length: number) => Object.fromEntries(many(length, (i) => [`k${i}`, i]));
const accepts = ["tools", "files", "settings"] as const;
const hi = { role: "user", content: "hi" };

/** Counts the turns of the event loop. `since` gives how many there have been since it was last called. */
function turnCounter() {
  let turns = 0;
  let ticker = setImmediate(function tick() {
    turns++;
    ticker = setImmediate(tick);
  });
  return {
    since() {
      const counted = turns;
      turns = 0;
      return counted;
    },
    [Symbol.dispose]: () => clearImmediate(ticker),
  };
}

test("a request of very many calls gives others turns at each stage, and reaches the provider whole", async () => {
  const count = 10_000;
  const turns: Record<string, number> = {};
  using counter = turnCounter();
  const note = (stage: string) => {
    turns[stage] = counter.since();
  };
  let sent: { messages: { content: unknown[] }[] };
  const fetch = async (_: string, { body }) => {
    note("writing");
    sent = JSON.parse(body);
    return new Response("{}", { status: 400 });
  };
  const outer = {
    name: "outer",
    beforeInbound: () => note("parsing"),
    beforeRun: () => note("copying"),
    transformContext(messages) {
      note("storing");
      return messages;
    },
    aroundModel(request, next) {
      note("checking");
      return next({ ...request, instructions: "Be brief." });
    },
  };
  const server = await serve({
    agents: { main: { model: anthropic({ model: "m", fetch }), accepts } },
    hooks: [outer],
  });
  const messages = [
    hi,
    { role: "assistant", content: many(count, (i) => ({ type: "tool_use", id: `c${i}`, name: "f", input: { i } })) },
    { role: "user", content: many(count, (i) => ({ type: "tool_result", tool_use_id: `c${i}`, content: `r${i}` })) },
  ];
  // The first request loads the modules, and the second comes by no socket, so nothing but its own work takes turns.
  await server.post("/v1/messages", { messages: [hi] });
  const request = new Request(`${server.url}/v1/messages`, { method: "POST", body: JSON.stringify({ messages }) });
  counter.since();
  await server.app.fetch(request);

  for (const stage of ["parsing", "copying", "storing", "checking", "writing"])
    expect(turns[stage], stage).toBeGreaterThan(0);
  expect(sent.messages.map(({ content }) => content.length)).toEqual([1, count, count]);
  expect(sent.messages[2].content.at(-1)).toMatchObject({ content: `r${count - 1}` });
  expect(sent).toMatchObject({ system: [{ text: "Be brief." }] });
});

test("a request with a very long list of mistakes is told the first 20", async () => {
  const server = await serveScript([], { accepts });
  const { status, body } = await server.post("/v1/ai-sdk/main", {
    messages: [{ role: "user", parts: many(900_000, () => ({})) }],
  });
  expect(status).toBe(400);
  expect(body.error.details.fields.map(({ path }) => path)).toEqual(many(20, (i) => `messages[0].parts[${i}].type`));
});

test("a large file and a long text reach the provider's socket unchanged", async () => {
  const data = Buffer.from(crypto.getRandomValues(new Uint8Array(50_000)))
    .toString("hex")
    .repeat(10);
  const text = "é😀\\".repeat(300_000);
  let sent: { messages: unknown[] };
  using provider = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(request) {
      sent = await request.json();
      return new Response("{}", { status: 400 });
    },
  });
  const model = openaiCompatible({ model: "m", baseUrl: provider.url.href });
  const server = await serve({ agents: { main: { model, accepts } } });
  const files = [{ mediaType: "image/png", data: `${data}-_-_` }];
  await server.run({ input: [{ role: "user", content: `${text}\ud800`, files }] });
  const content = [
    { type: "text", text: `${text}\ufffd` },
    { type: "image_url", image_url: { url: `data:image/png;base64,${data}+/+/` } },
  ];
  expect(Bun.deepEquals(sent.messages, [{ role: "user", content }])).toBe(true);
});

const withArguments = (text: string) => [
  hi,
  { role: "assistant", tool_calls: [{ id: "a", function: { name: "f", arguments: text } }] },
  { role: "tool", tool_call_id: "a", content: "ok" },
];

test.each([
  [400, "100000 fields", () => [{ ...hi, ...wide(100_000) }]],
  [413, "2000000 values", () => withArguments(`[${"0,".repeat(2_000_000)}0]`)],
])("a request is refused with %i past %s", async (status, limit, messages) => {
  const server = await serveScript([], { accepts });
  const response = await server.post("/v1/chat/completions", { messages: messages() });
  expect([response.status, response.body.error.message]).toEqual([status, expect.stringContaining(limit)]);
});

test("AG-UI's arguments stay text if they nest deeper than jsonDepth, and are {} if they are not JSON", async () => {
  const server = await serveScript([["ok"]], { accepts });
  const deep = "[".repeat(65) + "]".repeat(65);
  const texts = [deep, "{", "[1e400]"];
  const toolCalls = texts.map((text, i) => ({ id: `${i}`, function: { name: "f", arguments: text } }));
  const results = toolCalls.map(({ id }) => ({ role: "tool", toolCallId: id, content: "ok" }));
  const messages = [hi, { role: "assistant", toolCalls }, ...results, hi];
  await (await server.request("POST", "/v1/ag-ui/main", { messages })).text();
  expect(server.model.requests[0].messages[1].toolCalls.map(({ input }) => input)).toEqual([deep, {}, [Infinity]]);
});

test("long metadata is read once, however many past results afterTool is shown", async () => {
  let reads = 0;
  const hook = {
    name: "count",
    beforeRun(_, { metadata }) {
      Object.defineProperty(metadata, "watched", { enumerable: true, get: () => ++reads && 1 });
    },
    afterTool() {},
  };
  const server = await serveScript([["ok"]], { accepts, hooks: [hook] });
  const toolCalls = many(200, (i) => ({ callId: `${i}`, name: "f", input: i, output: i }));
  const input = [{ role: "assistant", content: "", toolCalls }, hi];
  expect((await server.run({ input, metadata: { long: "a".repeat(10_000) } })).status).toBe(200);
  expect(reads).toBeGreaterThan(0);
  expect(reads).toBeLessThan(20);
});

test("the name of a pair is looked for once, however many spellings of value it has", async () => {
  let reads = 0;
  const spell = (bits: number) => [..."value"].map((one, i) => ((bits >> i) & 1 ? one.toUpperCase() : one)).join("");
  const output = Object.fromEntries(many(32, (bits) => [spell(bits), "a"]));
  Object.defineProperty(output, "name", { enumerable: true, get: () => ++reads && "token" });
  const labels = new Set();
  const request = { instructions: "", settings: {}, messages: [{ role: "tool", output }] };
  await mapRequestText(request as never, (text, _, label) => {
    if (text === "a") labels.add(label);
    return text;
  });
  expect([...labels]).toEqual(["token"]);
  expect(reads).toBeLessThan(5);
});
