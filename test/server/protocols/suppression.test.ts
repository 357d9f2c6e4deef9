import { validateUIMessages } from "ai";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { serveScript } from "../../support/app.ts";
import { spyTool } from "../../support/tools.ts";
import { agUiClient, Chat, CLIENTS, openaiClient, resolved } from "./clients.ts";

const RUNS = 40;
const fates = fc.array(fc.constantFrom("keep", "keep", "drop", "drop", "empty"), { minLength: 60, maxLength: 60 });

/** Three steps with every kind of event, under a hook that gives each event in turn its fate. */
async function forAnySubset(gated: boolean, converse: (url: string) => Promise<string>) {
  const call = (name: string) => ({ name, arguments: ['{"a"', ":1}"] });
  const steps = [
    { reasoning: ["r", "s"], text: ["a", "b"], calls: [call("look"), call("pay"), call("nope")] },
    { text: "c", calls: [call("pay"), call("pay")] },
    { reasoning: "t", text: ["d", "e"] },
  ];
  let plan: string[] = [];
  let published = "";
  const hook = {
    name: "fate",
    beforeTool: ({ name }) => (gated && name === "pay" ? { ask: "sure?" } : undefined),
    afterAnswer: () => ({ output: "f" }),
    onEvent(event) {
      const fate = plan.shift();
      if (fate === "drop") return null;
      if (fate === "empty" && "text" in event) return { ...event, text: "" };
      if (event.type === "text.delta") published += event.text;
    },
  };
  const tools = { look: spyTool((_, ctx) => ctx.emit("note", 1).then(() => "seen")), pay: spyTool() };
  const script = ({ messages }) => steps[messages.filter(({ role }) => role === "assistant").length];
  const server = await serveScript(script, { tools, toolDeltas: true, hooks: [hook] });

  const property = fc.asyncProperty(fates, async (drawn) => {
    plan = [...drawn];
    published = "";
    expect(await converse(server.url)).toBe(published);
  });
  await fc.assert(property, { seed: 6, numRuns: RUNS, examples: [[Array(99).fill("drop")], [[]]] });
  expect((await server.get("/v1/runs?status=completed")).data).toHaveLength(RUNS);
}

test.each(["Responses", "Messages"])("the client of %s accepts any subset of events", (name) =>
  forAnySubset(false, async (url) => {
    const { text, error } = await CLIENTS[name](url, "hi");
    expect(error).toBeUndefined();
    return text.replaceAll("\n", "");
  }),
);

test("the OpenAI client accepts any subset of events", () =>
  forAnySubset(false, async (url) => {
    const request = { model: "main", messages: [{ role: "user", content: "hi" }] };
    const stream = openaiClient(url).chat.completions.stream({ ...request, stream_options: { include_usage: true } });
    const [{ message, finish_reason }] = (await stream.finalChatCompletion()).choices;
    expect([finish_reason, message.tool_calls]).toEqual(["stop", undefined]);
    return (message.content ?? "").replaceAll("\n", "");
  }));

test("the AI SDK accepts any subset of events, and is left with nothing open", () =>
  forAnySubset(true, async (url) => {
    const chat = new Chat(url);
    await chat.sendMessage({ text: "hi" });
    while (chat.asked.length > 0 && !chat.error) {
      for (const [i, id] of chat.asked.entries()) await chat.addToolApprovalResponse({ id, approved: i === 0 });
      expect(chat.readyToResume).toBe(true);
      await chat.sendMessage();
    }
    expect(chat.error).toBeUndefined();
    expect(chat.parts.filter(({ state = "done" }) => !/^(done|output-)/.test(state))).toEqual([]);
    if (chat.parts.length > 0) await validateUIMessages({ messages: chat.messages });
    return chat.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
  }));

test("AG-UI accepts any subset of events, and is left with no call to run", async () => {
  const warn = vi.spyOn(console, "warn");
  await forAnySubset(true, async (url) => {
    const { agent, say, run } = agUiClient(url);
    let events = await say("hi");
    while (events.at(-1).outcome.type === "interrupt") {
      events = await run({ resume: agent.pendingInterrupts.map(({ id }, i) => resolved(id, { approved: i === 0 })) });
    }
    const calls = agent.messages.flatMap(({ toolCalls = [] }) => toolCalls);
    const answered = agent.messages.flatMap(({ toolCallId }) => toolCallId ?? []);
    expect(answered.sort()).toEqual(calls.map(({ id }) => id).sort());
    for (const call of calls) JSON.parse(call.function.arguments);
    return agent.messages.map(({ role, content = "" }) => (role === "assistant" ? content : "")).join("");
  });
  expect(warn).not.toHaveBeenCalled();
});
