import { ModelError, type ModelRequest, redact } from "hookline";
import { scriptedModel } from "hookline/testing";
import { expect, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { onEveryStore } from "../support/stores.ts";
import { calling, spyTool } from "../support/tools.ts";

const isSummary = ({ instructions }: ModelRequest) => instructions.startsWith("Summarise");
const bytesOf = ({ instructions, messages }: ModelRequest) =>
  Buffer.byteLength(instructions + JSON.stringify(messages));

/** A provider with a window, which counts `bytesPerToken` of a request as a token and reports that. */
function provider({ window = 32_000, bytesPerToken = 4, reports = true, step = (_: ModelRequest) => "Noted." } = {}) {
  let summaries = 0;
  return (request: ModelRequest) => {
    const inputTokens = Math.ceil(bytesOf(request) / bytesPerToken);
    if (inputTokens > window) throw new ModelError("the provider answered 400", "too long", "overflow");
    const reply = isSummary(request) ? `GIST ${++summaries}.` : step(request);
    return {
      ...(typeof reply === "string" ? { text: reply } : reply),
      usage: { inputTokens: reports ? inputTokens : 0, outputTokens: 2 },
    };
  };
}

const question = (turn: number) => `Question ${turn}: ${"some words ".repeat(40)}`;

async function talk(server, from: number, to: number) {
  const runs = [];
  for (let turn = from; turn <= to; turn++)
    runs.push((await server.run({ threadId: "t", input: question(turn) })).body);
  expect(runs.filter(({ status }) => status !== "completed")).toEqual([]);
  return runs;
}

onEveryStore((database, kind) => {
  const compaction = { maxTokens: 1500, keepLast: 2 };

  test("a summary is stored, built on after a restart, shown by no route and deleted with its thread", async () => {
    const { open, dump } = await database();
    const script = provider();
    const first = await serveScript(script, { compaction }, { store: open() });
    await talk(first, 1, 15);
    await first.close();
    const server = await serveScript(script, { compaction }, { store: open() });
    const runs = await talk(server, 16, 40);

    const summaries = [...first.model.requests, ...server.model.requests]
      .filter(isSummary)
      .map(({ messages }) => messages[0].content);
    expect(summaries.length).toBeLessThan(6);
    for (const [i, text] of summaries.entries()) expect(text.includes(`GIST ${i}.`)).toBe(i > 0);
    // Each turn is either summarised exactly once, or still there.
    const seen = [...summaries, JSON.stringify(server.model.requests.at(-1).messages)].join().match(/Question \d+/g);
    expect(seen).toEqual(Array.from({ length: 40 }, (_, i) => `Question ${i + 1}`));

    expect(JSON.stringify([runs, await server.get("/v1/threads/t/items"), await server.get("/v1/runs")])).not.toContain(
      "GIST",
    );
    if (kind !== "memory") expect(await dump()).toContain("GIST");
    await server.request("DELETE", "/v1/threads/t");
    await talk(server, 1, 1);
    expect(server.model.requests.at(-1).messages).toHaveLength(1);
    if (kind === "postgres") expect(await dump()).not.toContain("GIST");
  });

  test("a summary does not outlive the turns that it covers", async () => {
    const server = await serveScript(provider(), { compaction }, { store: (await database()).open() });
    const runs = await talk(server, 1, 15);
    expect(server.model.requests.at(-1).messages[0].content).toContain("GIST");
    await server.run({ replace: runs[1].id, input: "Instead" });
    expect(server.model.requests.at(-1).messages.map(({ content }) => content)).toEqual([
      question(1),
      "Noted.",
      "Instead",
    ]);
  });

  test("a summary that ends inside a run, across a pause, leaves the rest of that run", async () => {
    const script = [calling("act", { n: 1 }), calling("act", { n: 2 }), "Done.", "Next."];
    const agent = {
      tools: { act: spyTool(({ n }) => `result ${n} ${"x".repeat(n === 1 ? 3000 : 0)}`) },
      hooks: [{ name: "ask", beforeTool: ({ input }) => (input.n === 2 ? { ask: "?" } : undefined) }],
      compaction: { maxTokens: 600, keepLast: 1, model: scriptedModel(() => "GIST") },
    };
    const server = await serveScript(script, agent, { store: (await database()).open() });
    const { body } = await server.run({ threadId: "t" });
    await server.decide(body.id, body.approvals[0].approvalId);
    await server.run({ threadId: "t", input: "More" });
    const said = server.model.requests.at(-1).messages.map((message) => message.output ?? message.content);
    expect(said).toEqual([expect.stringContaining("GIST"), "", "result 2 ", "Done.", "More"]);
  });
});

test("a summary passes the text filters", async () => {
  const compaction = { maxTokens: 10, keepLast: 1, model: scriptedModel(() => "The word is hunter2.") };
  const server = await serveScript(() => "ok", { compaction, hooks: [redact({ values: ["hunter2"] })] });
  await talk(server, 1, 2);
  expect(server.model.requests.at(-1).messages[0].content).toMatch(/The word is \[REDACTED]\.$/);
});

test("a long thread that never had a summary is summarised in bounded parts", async () => {
  const agents = { plain: { model: scriptedModel(() => "Noted.") } };
  const server = await serveScript(provider({ window: 3000 }), { compaction: { maxTokens: 2000 } }, { agents });
  const input = Array.from({ length: 200 }, (_, i) => ({ role: i % 2 ? "assistant" : "user", content: question(i) }));
  await server.run({ agent: "plain", threadId: "t", input });
  expect((await server.run({ agent: "main", threadId: "t" })).body.status).toBe("completed");
  expect(server.model.requests.length).toBeGreaterThan(10);
  expect(Math.max(...server.model.requests.map(bytesOf))).toBeLessThan(4 * 2300);
});

test("an oversized result is cut for the model, with a marker, and stored whole", async () => {
  const huge = `START ${"0123456789".repeat(20_000)} END`;
  const step = (request) => (request.messages.at(-1).content === "fetch" ? calling("act") : "Noted.");
  const agent = { tools: { act: spyTool(() => huge) }, compaction: { maxTokens: 4000 } };
  const server = await serveScript(provider({ step }), agent);
  const { body } = await server.run({ threadId: "t", input: "fetch" });
  await talk(server, 1, 6);
  expect(body.items[2].output).toBe(huge);
  expect(server.model.requests[1].messages[2].output).toMatch(
    /^START .*\n\[truncated: \d+ characters were cut here]\n.* END$/,
  );
  expect(Math.max(...server.model.requests.map(bytesOf))).toBeLessThan(4 * 4500);
});

test.each([
  ["maxTokens", { maxTokens: 1000 }, {}],
  ["the model's window", { maxTokens: 24_000 }, { window: 1000 }],
])("a question that is cut to fit %s is named in the stream and the log", async (_, compaction, options) => {
  const server = await serveScript(provider(options), { compaction });
  expect((await server.stream()).of("context.info")[0]).not.toHaveProperty("truncatedChars");
  const { of } = await server.stream({ input: "and so on ".repeat(1000) });
  const [, cut] = /truncated: (\d+) characters/.exec(server.model.requests.at(-1).messages[0].content)!;
  const truncatedChars = Number(cut);
  expect(of("context.info").at(-1)).toMatchObject({ truncatedChars });
  expect(server.logs.filter(({ level }) => level === "warn")).toMatchObject([{ truncatedChars }]);
});

test("a run warns once of a cut that each of its steps needs", async () => {
  const server = await serveScript([calling("act"), "ok"], {
    tools: { act: spyTool() },
    compaction: { maxTokens: 1000 },
  });
  const { of } = await server.stream({ input: "and so on ".repeat(1000) });
  expect(of("context.info").filter(({ truncatedChars }) => truncatedChars)).toHaveLength(2);
  expect(server.logs.filter(({ level }) => level === "warn")).toHaveLength(1);
});

test("the provider's own count decides when to compact", async () => {
  const turnsUntilSummary = async (options) => {
    const server = await serveScript(provider(options), { compaction: { maxTokens: 3000, keepLast: 2 } });
    await talk(server, 1, 30);
    return server.model.requests.findIndex(isSummary);
  };
  expect(await turnsUntilSummary({ bytesPerToken: 1 })).toBe(5);
  expect(await turnsUntilSummary({ bytesPerToken: 1, reports: false })).toBe(24);
});

test.each([
  ["English", "word ".repeat(200), 250],
  ["Russian", "слово".repeat(200), 500],
  ["Japanese", "言葉を話す".repeat(200), 1000],
])("1,000 characters of %s are estimated fairly", async (_, input, tokens) => {
  const { of } = await (await serveScript(["ok"])).stream({ input });
  expect(of("context.info")[0].estimatedTokens).toBe(tokens + 4);
});

test("an overflow is answered by compacting harder, even if maxTokens is past the window", async () => {
  const server = await serveScript(provider({ window: 2000 }), { compaction: { maxTokens: 100_000 } });
  await talk(server, 1, 40);
  expect(server.model.requests.filter(isSummary).length).toBeGreaterThan(1);
});

test("an overflow is tried again only once", async () => {
  const server = await serveScript(provider({ window: 1 }), { compaction: { maxTokens: 1000 } });
  expect((await server.stream()).terminal.code).toBe("model_error");
  expect(server.model.requests).toHaveLength(2);
});

test("without compaction, an overflow says how to turn it on", async () => {
  const { terminal } = await (await serveScript(provider({ window: 1 }))).stream();
  expect(terminal.message).toContain("compaction: { maxTokens }");
});

test("a model that will not summarise does not end the thread", async () => {
  const compaction = { maxTokens: 10, keepLast: 1, model: scriptedModel(() => ({ finishReason: "content_filter" })) };
  const server = await serveScript(() => "ok", { compaction });
  await talk(server, 1, 2);
  expect(server.model.requests.at(-1).messages[0].content).toContain("could not be summarised");
});

test("an earlier run's calls carry the reasoning that was published before them", async () => {
  const script = (request) =>
    request.messages.length === 1 ? { reasoning: "Look it up.", ...calling("act") } : "Done.";
  const server = await serveScript(script, { tools: { act: spyTool() } });
  await talk(server, 1, 2);
  expect(
    server.model.requests
      .at(-1)
      .messages.map(({ reasoning }) => reasoning)
      .filter(Boolean),
  ).toEqual(["Look it up."]);
});
