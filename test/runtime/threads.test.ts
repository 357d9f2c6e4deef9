import { agentTool } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import { serve, serveScript } from "../support/app.ts";
import { aborted, calling, callThenAnswer, PATIENT, spyTool, stallingModel } from "../support/tools.ts";

const outline = ({ messages }) =>
  messages.map((m) =>
    m.role === "tool" ? `tool ${m.status}` : `${m.role} ${m.content}${"+".repeat(m.toolCalls?.length ?? 0)}`,
  );

describe("a thread", () => {
  test("gives a later run its history as published, without reasoning", async () => {
    const hooks = [{ name: "shout", events: ["text.delta"], onEvent: (e) => ({ ...e, text: e.text.toUpperCase() }) }];
    const script = [{ reasoning: "hm", text: "wait", ...calling(["act", "act"]) }, "done", "more"];
    const server = await serveScript(script, { tools: { act: spyTool() }, hooks });
    await server.stream({ threadId: "t" });
    await server.stream({ threadId: "t", input: [{ role: "user", content: "and?" }] });
    expect(outline(server.model.requests[1])).toEqual(["user hi", "assistant wait++", "tool ok", "tool ok"]);
    expect(outline(server.model.requests[2])).toEqual([
      "user hi",
      "assistant WAIT++",
      "tool ok",
      "tool ok",
      "assistant DONE",
      "user and?",
    ]);
  });

  test.each([
    ["tool.result", ["user hi", "assistant +", "tool error", "assistant done", "user hi"]],
    ["tool.call", ["user hi", "assistant done", "user hi"]],
  ])("is repaired on load when %s was suppressed", async (type, expected) => {
    const hooks = [{ name: "drop", events: [type], onEvent: () => null }];
    const server = await serveScript([calling("act"), "done", "more"], { tools: { act: spyTool() }, hooks });
    for (let i = 0; i < 2; i++) await server.stream({ threadId: "t" });
    expect(outline(server.model.requests[2])).toEqual(expected);
  });

  test("has one unfinished run at a time, and cannot be deleted under it", async () => {
    const { model, release } = stallingModel();
    const server = await serve({ agents: { main: { model } } });
    const first = await server.open({ threadId: "t" });
    const busy = { code: "thread_busy", details: { runId: first.runId } };
    expect(await server.run({ threadId: "t" })).toMatchObject({ status: 409, body: { error: busy } });
    expect(await (await server.request("DELETE", "/v1/threads/t")).json()).toMatchObject({ error: busy });
    release();
    await first.rest();
    expect((await server.run({ threadId: "t" })).status).toBe(200);
  });
});

describe("compaction", () => {
  const long = "x".repeat(400);

  test("summarises published history once, keeps calls with their results, and stores and sends no summary", async () => {
    const summariser = scriptedModel(() => ({ text: "THE GIST", usage: { inputTokens: 100, outputTokens: 10 } }));
    const seen = [];
    const hooks = [
      { name: "mask", onText: () => ({ push: (text) => text.replaceAll("secret", "******"), flush: () => "" }) },
      { name: "see", transformContext: (messages) => void seen.push(messages[0].content) },
    ];
    const act = spyTool(() => "fine");
    const script = [calling(["act", "act"]), calling("act"), calling("act"), "done"];
    const server = await serveScript(script, {
      tools: { act },
      hooks,
      compaction: { maxTokens: 130, keepLast: 1, model: summariser },
    });
    const { of, raw, runId } = await server.stream({ input: `secret ${long}` });

    expect(of("context.compacted")).toEqual([{ type: "context.compacted", messagesBefore: 4, messagesAfter: 4 }]);
    expect(summariser.requests).toHaveLength(1);
    expect(summariser.requests[0].messages[0].content).toBe(`user: ****** ${long}`);
    expect(outline(server.model.requests[1]).slice(1)).toEqual(["assistant ++", "tool ok", "tool ok"]);
    expect(seen.map((content) => content.includes("THE GIST"))).toEqual([false, false, true, true, true]);
    const run = await server.get(`/v1/runs/${runId}`);
    expect(run.usage).toEqual({ inputTokens: 104, outputTokens: 14 });
    expect(raw + JSON.stringify(run)).not.toContain("GIST");
  });

  test("builds on its last summary when the context outgrows it again", async () => {
    const summariser = scriptedModel((_, call) => `summary ${call}`);
    const script = [calling("act", { n: "first" }), calling("act", { n: "second" }), "done"];
    const compaction = { maxTokens: 50, keepLast: 2, model: summariser };
    await (await serveScript(script, { tools: { act: spyTool(() => long) }, compaction })).run({ input: "opening" });
    const [one, two] = summariser.requests.map(({ messages }) => messages[0].content);
    expect(one).toBe("user: opening");
    expect(two).toMatch(/summary 0.*first/s);
    expect(two).not.toMatch(/opening|second/);
  });
});

describe("a sub-agent", () => {
  const ask = agentTool({ agent: "helper", description: "Ask the helper" });
  const parent = callThenAnswer("ask", { input: "the task" });

  test("runs under the top-level hooks, its parent's and its own, in its parent's mode and tenant", async () => {
    const inbound = [];
    const tag = (name: string) => ({
      name,
      afterAnswer: ({ output }, ctx) => (ctx.from ? { output: `${output} ${name}` } : undefined),
    });
    const top = {
      ...tag("top"),
      beforeInbound: (_, { from, auth, mode, metadata }) => void inbound.push([from, auth.tenant, mode, metadata]),
    };
    const helper = { model: scriptedModel(["answer"]), internal: true, hooks: [tag("own")] };
    const open = await serveScript(
      parent,
      { tools: { ask }, hooks: [tag("parent")] },
      { hooks: [top], agents: { helper }, auth: { apiKeys: { k: "acme" } } },
    );
    const server = open.as("k");
    const { body } = await server.run({ threadId: "t", metadata: { a: 1 } });

    expect(body.items[2]).toMatchObject({ type: "tool_result", status: "ok", output: "answer top parent own" });
    expect(body.usage).toEqual({ inputTokens: 3, outputTokens: 3 });
    expect(inbound).toEqual([null, body.id].map((from) => [from, "acme", "blocking", { a: 1 }]));
    expect(outline(helper.model.requests[0])).toEqual(["user the task"]);
    expect((await server.get("/v1/runs?agent=helper")).data).toMatchObject([
      { parentRunId: body.id, mode: "blocking" },
    ]);
    expect((await server.run({ agent: "helper" })).status).toBe(404);
    expect((await server.get("/v1/agents")).data.map(({ name }) => name)).toEqual(["main"]);

    await server.request("DELETE", "/v1/threads/t");
    expect((await server.get("/v1/runs")).data).toEqual([]);
  });

  test.each([
    [
      {
        onText: ({ channel }) =>
          channel === "toolInput" ? { push: (text) => text.replace("task", "****"), flush: () => "" } : undefined,
      },
      ["the ****", "answer"],
    ],
    [{ events: ["tool.call"], onEvent: (event) => ({ ...event, hidden: true }) }, ["answer"]],
  ])("stores no more of its task than its parent's hooks let out: %#", async (hook, stored) => {
    const helper = { model: scriptedModel(["answer"]), internal: true };
    const server = await serveScript(
      parent,
      { tools: { ask }, hooks: [{ name: "guard", ...hook }] },
      { agents: { helper } },
    );
    await server.stream();
    const [{ id }] = (await server.get("/v1/runs?agent=helper")).data;
    expect((await server.get(`/v1/runs/${id}`)).items.map(({ text }) => text)).toEqual(stored);
    expect(outline(helper.model.requests[0])).toEqual(["user the task"]);
  });

  test("shares no state with a hook of its parent's that has the same name", async () => {
    const counts = [];
    const counter = () => ({
      name: "count",
      beforeRun: (_, { state }) => void counts.push(Object.assign(state, { n: (state.n ?? 0) + 1 }).n),
    });
    const helper = { model: scriptedModel(["answer"]), internal: true, hooks: [counter()] };
    await (await serveScript(parent, { tools: { ask }, hooks: [counter()] }, { agents: { helper } })).run();
    expect(counts).toEqual([1, 1, 1]);
  });

  test("goes no deeper than agentDepth", async () => {
    const helper = { model: scriptedModel(parent), tools: { ask } };
    const server = await serve({ agents: { helper }, limits: { agentDepth: 2 } });
    await server.run();
    const { data } = await server.get("/v1/runs");
    expect(data).toHaveLength(3);
    expect((await server.get(`/v1/runs/${data[0].id}`)).items[2]).toMatchObject({
      status: "error",
      output: expect.stringContaining("agentDepth"),
    });
  });

  test("is cancelled with its parent", async () => {
    const { model, stalled } = stallingModel();
    const server = await serveScript(parent, { tools: { ask } }, { agents: { helper: { model, internal: true } } });
    const stream = await server.open();
    const signal = await stalled;
    await server.post(`/v1/runs/${stream.runId}/cancel`);
    await aborted(signal);
    await expect.poll(async () => (await server.get("/v1/runs?status=cancelled")).data.length, PATIENT).toBe(2);
  });

  test("cannot pause: an ask denies its call", async () => {
    const act = spyTool();
    const helper = { model: scriptedModel(callThenAnswer("act")), internal: true, tools: { act } };
    const hooks = [{ name: "careful", match: "act", beforeTool: vi.fn(() => ({ ask: "sure?" })) }];
    const server = await serveScript(parent, { tools: { ask }, hooks }, { agents: { helper } });
    expect((await server.run()).body.status).toBe("completed");
    expect(outline(helper.model.requests[1]).at(-1)).toBe("tool denied");
    expect(act.run).not.toHaveBeenCalled();
  });
});
