import { scriptedModel } from "hookline/testing";
import { describe, expect, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { calling, callThenAnswer, spyTool, stallingModel } from "../support/tools.ts";

const named = (name: string, script) => ({ ...scriptedModel(script), name });
const toolNames = ({ tools }) => tools.map(({ name }) => name);

describe("beforeRun", () => {
  test("picks the model and the tools, and that lasts through a pause", async () => {
    const fast = named("fast-1", [calling(["read", "wipe"]), "done"]);
    const tools = { read: spyTool(), wipe: spyTool() };
    const hooks = [
      { name: "plan", beforeRun: () => ({ model: "fast", tools: ["read"] }), beforeTool: () => ({ ask: "?" }) },
    ];
    const server = await serveScript([], { models: { fast }, tools, hooks });
    const { body: paused } = await server.run();
    const { body } = await server.decide(paused.id, paused.approvals[0].approvalId);

    expect(body).toMatchObject({ status: "completed", model: "fast-1" });
    expect(fast.requests.map(toolNames)).toEqual([["read"], ["read"]]);
    expect(body.items.find(({ status }) => status === "error").output).toBe("Unknown tool. The tools are: read.");
    expect([tools.read.run.mock.calls.length, tools.wipe.run.mock.calls.length]).toEqual([1, 0]);
  });

  test.each([{ model: "constructor" }, { tools: ["raed"] }])(
    "fails the run if it names what the agent lacks: %o",
    async (verdict) => {
      const server = await serveScript([], {
        tools: { read: spyTool() },
        hooks: [{ name: "plan", beforeRun: () => verdict }],
      });
      expect((await server.stream()).terminal.message).toContain(`at the key "${Object.keys(verdict)}"`);
    },
  );
});

describe("accepts", () => {
  const sent = {
    instructions: { instructions: "Be brief." },
    settings: { settings: { temperature: 1 } },
    model: { model: "fast" },
    tools: { tools: [{ name: "theirs" }] },
    output: { output: { schema: { type: "object" } } },
    files: { input: [{ role: "user", content: "", files: [{ mediaType: "text/plain", data: "aGk=" }] }] },
  };

  test.each(Object.keys(sent))("must have %s for a caller to send that", async (word) => {
    const models = { fast: scriptedModel(["{}"]) };
    const closed = await serveScript([], { models, accepts: Object.keys(sent).filter((other) => other !== word) });
    const { status, body } = await closed.run(sent[word]);
    expect([status, body.error.code]).toEqual([400, "unsupported"]);
    expect(body.error.message).toContain(`add "${word}" to its accepts`);
    expect((await (await serveScript(["{}"], { models, accepts: [word] })).run(sent[word])).body.status).toBe(
      "completed",
    );
  });

  test("puts a caller's instructions after the agent's, shows beforeRun the whole, and keeps the ceiling", async () => {
    const seen = [];
    const server = await serveScript(() => "ok", {
      accepts: ["instructions", "settings"],
      instructions: "Own.",
      settings: { temperature: 0, seed: 1, maxOutputTokens: 100 },
      hooks: [
        {
          name: "see",
          beforeInbound: (request) => ({ request }),
          beforeRun: ({ instructions }) => void seen.push(instructions),
        },
      ],
    });
    for (const maxOutputTokens of [500, 50])
      await server.run({ instructions: "Theirs.", settings: { temperature: 1, maxOutputTokens } });
    expect(seen).toEqual(["Own.\n\nTheirs.", "Own.\n\nTheirs."]);
    expect(server.model.requests.map(({ settings }) => settings)).toEqual(
      [100, 50].map((maxOutputTokens) => ({ temperature: 1, seed: 1, maxOutputTokens })),
    );
  });

  test.each([
    [{ settings: { providerOptions: {} } }, "settings.providerOptions"],
    [{ model: "slow" }, 'unknown model "slow"'],
    [{ tools: [{ name: "own" }] }, 'The agent already has a tool "own"'],
    [{ tools: [{ name: "a" }, { name: "a" }] }, "tools[1].name"],
    [{ tools: [{ name: "a", parameters: { $ref: "https://example.com/a" } }] }, "tools[0].parameters"],
    [{ toolChoice: { name: "nobody" } }, "toolChoice"],
  ])("still refuses %j", async (request, said) => {
    const server = await serveScript([], { accepts: Object.keys(sent), tools: { own: spyTool() } });
    const { status, body } = await server.run(request);
    expect([status, body.error.message]).toEqual([400, expect.stringContaining(said)]);
  });

  test("demands a call of the first step only", async () => {
    const server = await serveScript(callThenAnswer("own"), { accepts: ["tools"], tools: { own: spyTool() } });
    await server.run({ toolChoice: "required" });
    expect(server.model.requests.map(({ toolChoice }) => toolChoice)).toEqual(["required", undefined]);
  });
});

describe("usage", () => {
  test("adds up cached and reasoning tokens", async () => {
    const usage = { inputTokens: 10, outputTokens: 5, cachedInputTokens: 4, reasoningTokens: 3 };
    const server = await serveScript(
      [
        { ...calling("act"), usage },
        { text: "ok", usage },
      ],
      { tools: { act: spyTool() } },
    );
    expect((await server.run()).body.usage).toEqual({
      inputTokens: 20,
      outputTokens: 10,
      cachedInputTokens: 8,
      reasoningTokens: 6,
    });
  });

  test("of a stopped answer is an estimate, and of a refused call nothing", async () => {
    const { model, stalled } = stallingModel(["word ".repeat(80)]);
    const server = await serveScript([{ error: "no" }], {}, { agents: { slow: { model } } });
    const stream = await server.open({ agent: "slow", input: "x".repeat(400) });
    await stalled;
    const { body } = await server.post(`/v1/runs/${stream.runId}/cancel`);
    expect(body).toMatchObject({ model: "stalling", usage: { inputTokens: 104, outputTokens: 100, estimated: true } });
    expect((await server.run({ agent: "main" })).body.run).toMatchObject({
      model: null,
      usage: { inputTokens: 0, outputTokens: 0 },
    });
  });
});
