import { type AgentConfig, anthropic, openaiCompatible, openaiResponses, tool } from "hookline";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { strictProvider } from "../../models/strict.ts";
import { serve } from "../../support/app.ts";
import { agUiClient, Chat } from "./clients.ts";
import { EVERYTHING, user, WIRES } from "./gateway/support.ts";

// A provider's cache holds only while each request begins as the last did.

const MAKERS = { openaiCompatible, openaiResponses, anthropic };
const turnsOf = (body): object[] => body.messages ?? body.input;
const QUESTIONS = ["one?", "two?", "three?"];

/** Its model answers each question with a call, and each result with text. */
async function serveAsker(make: typeof anthropic, agent: Partial<AgentConfig> = {}) {
  const upstream = await strictProvider((body) =>
    JSON.stringify(turnsOf(body).at(-1)).includes('?"') ? { call: "look", json: '{ "z": 1, "a": 2 }' } : { text: "ok" },
  );
  const model = make({ model: "m", baseUrl: upstream.baseUrl });
  const server = await serve({ agents: { main: { model, accepts: [...EVERYTHING], ...agent } } });
  /** Checks every request against the one before it, and gives the last as JSON. */
  const expectStable = (requests: number) => {
    expect([upstream.faults, upstream.requests.length]).toEqual([[], requests]);
    const sent = upstream.requests.map(({ body }) => turnsOf(body).map((turn) => JSON.stringify(turn)));
    for (const [i, before] of sent.slice(0, -1).entries()) expect(sent[i + 1]?.slice(0, before.length)).toEqual(before);
    return JSON.stringify(upstream.last());
  };
  return { ...server, expectStable };
}

describe.each(Object.entries(MAKERS))("what %s is sent begins as it last did", (_, make) => {
  describe.each(Object.entries(WIRES))("through %s", (_, wire) => {
    test.each([
      ["a resent history", {}],
      ["x-thread-id", { "x-thread-id": "t" }],
    ])("with %s", async (_, headers) => {
      const { url, expectStable } = await serveAsker(make);
      const history: object[] = [];
      const send = async (...more: object[]) => {
        history.push(...more);
        const reply = await wire.send(url, wire.body(history, ["look"]), false, headers);
        history.push(...reply.echo);
        return reply.calls[0]?.id;
      };
      await send(wire.result(await send(user("one?")), "found"));
      // These results come with a new question.
      const second = await send(user("two?"));
      const third = await send(wire.result(second, "found"), user("three?"));
      const fourth = await send(wire.result(third, "found"), user("four?"));
      await send(wire.result(fourth, "found"));
      await send(user("thanks"));
      const last = expectStable(7);
      expect(last.match(/found/g)).toHaveLength(4);
      expect(last).not.toMatch(/h0000|no recorded result/);
    });
  });

  test("with previous_response_id, and on a branch", async () => {
    const { url, expectStable } = await serveAsker(make);
    const wire = WIRES.Responses;
    const send = (previous_response_id: string | undefined, ...input: object[]) =>
      wire.send(url, { ...wire.body(input, ["look"]), previous_response_id }, false);
    let id: string | undefined;
    for (const question of QUESTIONS) {
      const asked = await send(id, user(question));
      ({ id } = await send(asked.id, wire.result(asked.calls[0].id, "found")));
    }
    const asked = await send(id, user("four?"));
    await send(id, user("four?"));
    await send(asked.id, wire.result(asked.calls[0].id, "found"), user("thanks"));
    expect(expectStable(9)).not.toContain("h0000");
  });

  test("through /v1/runs with toolCalls", async () => {
    const { run, post, expectStable } = await serveAsker(make);
    const input: object[] = [];
    for (const question of QUESTIONS) {
      input.push(user(question));
      const { body } = await run({ input, tools: [{ name: "look" }] });
      const [{ callId, name, input: asked }] = body.toolRequests;
      await post(`/v1/runs/${body.id}/results`, { results: [{ callId, output: "found" }] });
      const toolCalls = [{ callId, name, input: asked, output: "found" }];
      input.push({ role: "assistant", content: "", toolCalls }, { role: "assistant", content: "ok" });
    }
    expectStable(6);
  });

  test("on a thread whose runs each bring calls with ids of their own", async () => {
    const { run, expectStable } = await serveAsker(make);
    const toolCalls = [{ callId: "SECRET123", name: "look", input: {}, output: "found" }];
    const input = [user("see"), { role: "assistant", content: "", toolCalls }];
    for (const _ of QUESTIONS) await run({ threadId: "t", input, tools: [{ name: "look" }] });
    const last = expectStable(3);
    expect([...new Set(last.match(/h0000\w+|SECRET123/g))]).toEqual(["h00000000", "h00000001", "h00000002"]);
  });

  const look = (run?: () => object) => ({ look: tool({ description: "", input: z.looseObject({}), run }) });

  test("on a thread with the agent's own tool", async () => {
    const { run, expectStable } = await serveAsker(make, { tools: look(() => ({ z: 1, a: [2] })) });
    for (const input of QUESTIONS) await run({ threadId: "t", input });
    expectStable(6);
  });

  test("through the AI SDK's route", async () => {
    const { url, expectStable } = await serveAsker(make, { tools: look() });
    const chat = new Chat(url);
    for (const text of QUESTIONS) {
      await chat.sendMessage({ text });
      await chat.addToolOutput({ tool: "look", toolCallId: chat.calls[0].toolCallId, output: { z: 1, a: 2 } });
      await chat.sendMessage();
    }
    expectStable(6);
  });

  test("through AG-UI", async () => {
    const { url, expectStable } = await serveAsker(make);
    const { agent, say, run } = agUiClient(url);
    const tools = [{ name: "look", description: "", parameters: { type: "object" } }];
    for (const text of QUESTIONS) {
      const { toolCallId } = (await say(text, { tools })).find(({ type }) => type === "TOOL_CALL_START");
      agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content: "found" });
      await run({ tools });
    }
    expectStable(6);
  });
});
