import { describe, expect, test } from "vitest";
import { serveScript } from "../../support/app.ts";
import { calling, callThenAnswer, spyTool } from "../../support/tools.ts";
import { agUiClient, resolved } from "./clients.ts";

test("an agent gets reasoning, text, the server's calls, custom events and usage", async () => {
  const clock = spyTool((_, ctx) => ctx.emit("tick", null).then(() => "noon"));
  const script = [{ reasoning: "Hm.", text: "Checking.", ...calling("clock", { zone: "UTC" }) }, "Noon.", "Again."];
  const server = await serveScript(script, { tools: { clock } });
  const { agent, say } = agUiClient(server.url);
  const events = await say("hi", { runId: "mine" });

  expect(agent.messages).toMatchObject([
    { role: "user" },
    { role: "reasoning", content: "Hm." },
    { content: "Checking.", toolCalls: [{ function: { name: "clock", arguments: '{"zone":"UTC"}' } }] },
    { role: "tool", content: "noon", metadata: { status: "ok" } },
    { role: "assistant", content: "Noon." },
  ]);
  expect(events).toContainEqual({ type: "CUSTOM", name: "tick", value: null });
  expect(events.at(-1)).toMatchObject({
    type: "RUN_FINISHED",
    threadId: agent.threadId,
    runId: "mine",
    usage: [{ inputTokens: 2, outputTokens: 2, totalTokens: 4 }],
  });

  await say("more");
  expect(server.model.requests[2].messages.map(({ content }) => content)).toEqual(["hi", "Checking.", "Noon.", "more"]);
});

test("the client is told of cache writes under the protocol's own name", async () => {
  const server = await serveScript([{ text: "Hi.", usage: { inputTokens: 9, outputTokens: 1, cacheWriteTokens: 5 } }]);
  const events = await agUiClient(server.url).say("hi");
  expect(events.at(-1).usage).toEqual([{ inputTokens: 9, outputTokens: 1, totalTokens: 10, cacheWriteInputTokens: 5 }]);
});

describe("approvals", () => {
  async function paused() {
    const pay = spyTool();
    const hooks = [
      { name: "cap", transformToolInput: () => ({ input: { sum: 5 } }), beforeTool: () => ({ ask: "sure?" }) },
    ];
    const auth = { apiKeys: { a: "acme", b: "bolt" } };
    const server = await serveScript(callThenAnswer(["pay", "pay"], { sum: 9 }), { tools: { pay }, hooks }, { auth });
    const client = agUiClient(server.url, { authorization: "Bearer a" });
    await client.say("pay");
    const [run] = (await server.as("a").get("/v1/runs")).data;
    return { ...client, server, pay, runId: run.id, ids: client.agent.pendingInterrupts.map(({ id }) => id) };
  }

  test("are interrupts that show the final input, and run it whatever is sent back", async () => {
    const { agent, run, pay, ids } = await paused();
    const interrupt = { reason: "tool_call", message: "sure?", metadata: { input: { sum: 5 }, altered: false } };
    expect(agent.pendingInterrupts).toMatchObject([interrupt, interrupt]);

    const edited = { approved: true, editedArgs: { sum: 1000 } };
    const events = await run({ resume: [resolved(ids[0], edited), resolved(ids[1], { approved: false })] });
    const calls = events.filter(({ type }) => type.startsWith("TOOL_"));
    expect(calls.map(({ metadata }) => metadata.status).sort()).toEqual(["denied", "ok"]);
    expect(pay.run.mock.calls.map(([input]) => input)).toEqual([{ sum: 5 }]);
    expect([agent.messages.at(-1).content, agent.pendingInterrupts]).toEqual(["Done.", []]);
  });

  test("run nothing if partial, forged, foreign or replayed", async () => {
    const { server, pay, ids } = await paused();
    const send = async (answered: string[], key = "a") => {
      const { run } = agUiClient(server.url, { authorization: `Bearer ${key}` });
      const { type, code } = (await run({ resume: answered.map((id) => resolved(id)) })).at(-1);
      return code ?? type;
    };
    expect(await send([ids[0]])).toBe("invalid_request");
    expect(await send(["made-up"])).toBe("not_found");
    expect(await send([...ids, `${ids[0]}x`])).toBe("not_found");
    expect(await send(ids, "b")).toBe("not_found");
    const vague = { messages: [], resume: ids.map((id) => resolved(id, {})) };
    expect((await server.as("a").post("/v1/ag-ui/main", vague)).status).toBe(400);
    expect(pay.run).not.toHaveBeenCalled();

    expect([await send(ids), await send(ids)]).toEqual(["RUN_FINISHED", "already_decided"]);
    expect(pay.run).toHaveBeenCalledTimes(2);
  });

  test("keep a decision that was made elsewhere", async () => {
    const { server, agent, run, pay, runId, ids } = await paused();
    await server.as("a").decide(runId, ids[0], "deny");
    await run({ resume: ids.map((id) => resolved(id)) });
    expect(pay.run).toHaveBeenCalledOnce();
    expect(agent.messages[1].toolCalls.map((call) => call.function.arguments)).toEqual(Array(2).fill('{"sum":9}'));
  });

  test("that no longer wait can be dismissed along with a new message", async () => {
    const { server, say, pay, runId, ids } = await paused();
    await server.as("a").post(`/v1/runs/${runId}/cancel`);
    const events = await say("again", { resume: ids.map((interruptId) => ({ interruptId, status: "cancelled" })) });
    expect(events.at(-1).type).toBe("RUN_FINISHED");
    expect(server.model.requests[1].messages.at(-1).content).toBe("again");
    expect(pay.run).not.toHaveBeenCalled();
  });
});
