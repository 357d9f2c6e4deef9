import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { serveScript } from "../../support/app.ts";
import { aborted, calling, callThenAnswer, PATIENT, spyTool } from "../../support/tools.ts";
import { agUiClient, resolved } from "./clients.ts";
import { as, echo, lastPrompt, locate, PEOPLE } from "./use-chat.ts";

const LOCATE = { name: "locate", description: "Where", parameters: { type: "object" } };
const pending = (events) => events.at(-1).outcome.pendingToolCallIds;
const reply = (agent, toolCallId: string, more: object = {}) =>
  agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content: "Paris", ...more });

describe.each([
  ["a history of its own", []],
  ["a stored thread", ["thread"]],
])("with %s", (_, kept) => {
  test("only a new file is refused", async () => {
    vi.spyOn(console, "error").mockImplementationOnce(() => {});
    const server = await serveScript(() => "ok", { accepts: [...kept, "files"] });
    const { say } = agUiClient(server.url);
    const link = { type: "image", source: { type: "url", value: `${server.url}/healthz` } };
    await expect(say([link])).rejects.toThrow("unsupported");
    const source = { type: "data", value: btoa("a note"), mimeType: "text/plain" };
    await say([
      { type: "text", text: "see" },
      { type: "document", source, metadata: { filename: "a.txt" } },
    ]);
    await say("more");
    const files = server.model.requests[1].messages.flatMap(({ files = [] }) => files);
    expect(files).toEqual([{ mediaType: "text/plain", name: "a.txt", data: source.value }]);
  });

  test.each([
    ["the agent", { tools: { locate }, accepts: kept }, []],
    ["the request", { accepts: [...kept, "tools"] }, [LOCATE]],
  ])("a frontend tool from %s gets its final input, and its result counts once", async (_, config, tools) => {
    const hooks = [{ name: "gate", transformToolInput: () => ({ input: { exact: false } }) }];
    const script = [{ text: "Wait.", ...calling("locate", { exact: true }) }, calling("locate"), "Done.", "Again."];
    const server = await serveScript(script, { ...config, hooks });
    const { agent, say, run } = agUiClient(server.url);
    const [first] = pending(await say("where?", { tools }));
    expect(agent.messages[1]).toMatchObject({
      content: "Wait.",
      toolCalls: [{ id: first, function: { name: "locate", arguments: '{"exact":false}' } }],
    });
    reply(agent, first);
    reply(agent, pending(await run({ tools }))[0], { content: "", error: "no signal" });
    const answered = structuredClone(agent.messages);
    await run({ tools });
    expect(agent.messages.map(({ role }) => role).join()).toBe("user,assistant,tool,assistant,tool,assistant");
    expect(lastPrompt(server)).toEqual(["where?", "Wait.", "Paris", "", expect.stringContaining("no signal")]);

    agent.setMessages(answered);
    expect(await run({ tools })).toMatchObject([{ type: "RUN_ERROR", code: "already_decided" }]);
    await say("more", { tools });
    expect(lastPrompt(server).includes("Paris")).toBe(kept.length + tools.length > 0);
  });

  test("a blocked call is not shown", async () => {
    const hooks = [{ name: "gate", beforeTool: () => ({ block: "private" }) }];
    const server = await serveScript(callThenAnswer("locate"), { hooks, accepts: [...kept, "tools"] });
    const events = await agUiClient(server.url).say("where?", { tools: [LOCATE] });
    expect([events.filter(({ type }) => type.startsWith("TOOL_")), lastPrompt(server).at(-1)]).toEqual([[], "private"]);
  });

  test.each([true, false])("results and interrupts mix (answered together: %s)", async (isTogether) => {
    const hooks = [{ name: "ask", beforeTool: ({ name }) => (name === "locate" ? undefined : { ask: "sure?" }) }];
    const tools = { locate, pay: spyTool(), film: locate };
    const server = await serveScript(callThenAnswer(["locate", "pay", "film"]), { tools, hooks, accepts: kept });
    const { agent, say, run } = agUiClient(server.url);
    await say("go");
    const calls = () =>
      Object.fromEntries(
        agent.messages.flatMap(({ toolCalls = [] }) => toolCalls).map((call) => [call.function.name, call.id]),
      );
    expect(Object.keys(calls())).toEqual(["pay", "locate"]);

    if (isTogether) reply(agent, calls().locate);
    let events = await run({ resume: agent.pendingInterrupts.map(({ id }) => resolved(id)) });
    if (!isTogether) {
      expect(pending(events)).toEqual([calls().locate]);
      reply(agent, calls().locate);
      events = await run();
    }
    expect(pending(events)).toEqual([calls().film]);
    reply(agent, calls().film, { content: "filmed" });
    await run();
    expect([lastPrompt(server).slice(2), agent.messages.at(-1).content]).toEqual([["Paris", {}, "filmed"], "Done."]);
  });

  test("typed output is the run's result", async () => {
    const server = await serveScript(['{"n":1}'], { output: z.object({ n: z.number() }), accepts: kept });
    expect((await agUiClient(server.url).say("count")).at(-1).result).toEqual({ n: 1 });
  });
});

test("a cancel in the middle of a call is an outcome, and leaves nothing open", async () => {
  const slow = spyTool((_, { signal }) => aborted(signal));
  const server = await serveScript([calling("slow")], { tools: { slow } });
  const { agent, say } = agUiClient(server.url);
  const events = say("go");
  await expect.poll(() => slow.run.mock.calls.length, PATIENT).toBe(1);
  await server.post(`/v1/runs/${(await server.get("/v1/runs")).data[0].id}/cancel`);
  expect((await events).at(-1)).toMatchObject({ type: "RUN_FINISHED", outcome: { type: "cancelled" } });
  expect(agent.messages.at(-1)).toMatchObject({ role: "tool", metadata: { status: "error" } });
});

describe("threadId", () => {
  test("names the stored thread, which is its owner's", async () => {
    const server = await serveScript(echo, { accepts: ["thread"] }, { auth: PEOPLE });
    const send = (key: string, content: string) =>
      server
        .as(key)
        .request("POST", "/v1/ag-ui/main", { threadId: "t", messages: [{ id: "m", role: "user", content }] });
    for (const content of ["a", "b"]) await (await send("ann", content)).text();
    expect([lastPrompt(server), (await send("bob", "c")).status]).toEqual([["a", "re: a", "b"], 404]);
  });

  test("is rewound by a message that is sent again", async () => {
    const server = await serveScript(echo, { accepts: ["thread"] });
    const { agent, say, run } = agUiClient(server.url);
    for (const text of ["a", "b"]) await say(text);
    agent.setMessages([...agent.messages.slice(0, 2), { ...agent.messages[2], content: "B" }]);
    await run();
    expect(lastPrompt(server)).toEqual(["a", "re: a", "B"]);
    agent.setMessages(agent.messages.slice(0, 1));
    await run();
    expect(lastPrompt(server)).toEqual(["a"]);
  });

  test("has its paused run cancelled by a new message", async () => {
    const pay = spyTool();
    const hooks = [{ name: "ask", beforeTool: () => ({ ask: "sure?" }) }];
    const server = await serveScript(
      [calling("pay"), "Fine."],
      { tools: { pay }, hooks, accepts: ["thread"] },
      { auth: PEOPLE },
    );
    const { agent, say } = agUiClient(server.url, as("ann"));
    await say("pay");
    await say("never mind", { resume: [{ interruptId: agent.pendingInterrupts[0].id, status: "cancelled" }] });
    expect((await server.as("ann").get("/v1/runs")).data.map(({ status }) => status)).toEqual([
      "completed",
      "cancelled",
    ]);
    expect([lastPrompt(server).at(-1), pay.run.mock.calls]).toEqual(["never mind", []]);
  });
});

test("what is ignored is named, and forwardedProps may hold a run's options", async () => {
  const beforeRun = vi.fn();
  const server = await serveScript(() => "ok", { accepts: ["settings"], hooks: [{ name: "spy", beforeRun }] });
  const ignored = async (more: object) => {
    const response = await server.request("POST", "/v1/ag-ui/main", {
      messages: [{ role: "user", content: "hi" }],
      ...more,
    });
    await response.text();
    return response.headers.get("x-hookline-ignored");
  };
  expect(await ignored({ state: {}, context: [], tools: [], forwardedProps: { temperature: 0 } })).toBeNull();
  expect(server.model.requests[0].settings).toEqual({ temperature: 0 });
  const full = { threadId: "t", state: { a: 1 }, context: [{}], forwardedProps: { a: 1, metadata: { b: 1 } } };
  expect(await ignored(full)).toBe("context, forwardedProps, metadata, state, threadId");
  expect(beforeRun.mock.calls[1][1].metadata).toEqual({});
});

test("a new message beside a resume is named as ignored", async () => {
  const hooks = [{ name: "ask", beforeTool: () => ({ ask: "sure?" }) }];
  const server = await serveScript(callThenAnswer("pay"), { tools: { pay: spyTool() }, hooks });
  const { agent, say } = agUiClient(server.url);
  await say("pay");
  const messages = [...agent.messages, { role: "user", content: "and more" }];
  const resume = [resolved(agent.pendingInterrupts[0].id)];
  const response = await server.request("POST", "/v1/ag-ui/main", { messages, resume });
  expect([response.headers.get("x-hookline-ignored"), await response.text()]).toEqual([
    "messages",
    expect.stringContaining("Done."),
  ]);
});

test("a result that comes with a new message is named as ignored, once", async () => {
  const server = await serveScript([calling("find"), "Fine.", "Yes."], { accepts: ["thread", "tools"] });
  const post = (messages: object[]) =>
    server.request("POST", "/v1/ag-ui/main", { threadId: "t", tools: [{ name: "find" }], messages });
  const [toolCallId] = /call_\w+/.exec(await (await post([{ role: "user", content: "a" }])).text());
  for (const named of ["tool_calls", null]) {
    const response = await post([
      { role: "tool", toolCallId, content: "x" },
      { role: "user", content: "b" },
    ]);
    await response.text();
    expect(response.headers.get("x-hookline-ignored")).toBe(named);
  }
});
