import { lastAssistantMessageIsCompleteWithApprovalResponses, validateUIMessages } from "ai";
import { describe, expect, test, vi } from "vitest";
import { serveScript } from "../../support/app.ts";
import { callThenAnswer, PATIENT, spyTool } from "../../support/tools.ts";
import { Chat } from "./clients.ts";

test("a chat gets reasoning, text, the server's calls, custom data and usage", async () => {
  const clock = spyTool((_, ctx) => ctx.emit("tick", { n: 1 }).then(() => "noon"));
  const broken = spyTool(() => Promise.reject(new Error("stopped")));
  const calls = [{ name: "clock", arguments: ['{"zone"', ':"UTC"}'] }, { name: "broken" }];
  const script = [{ reasoning: "Hm.", text: "Checking.", calls }, ["It is ", "noon."], "Again."];
  const server = await serveScript(script, { tools: { clock, broken }, toolDeltas: true });
  const [onToolCall, onFinish] = [vi.fn(), vi.fn()];
  const chat = new Chat(server.url, {}, { onToolCall, onFinish });
  await chat.sendMessage({ text: "hi" });

  expect(chat.parts).toMatchObject([
    { type: "step-start" },
    { type: "reasoning", text: "Hm.", state: "done" },
    { type: "text", text: "Checking.", state: "done" },
    { type: "tool-clock", state: "output-available", input: { zone: "UTC" }, output: "noon" },
    { type: "tool-broken", state: "output-error", errorText: expect.stringContaining("stopped") },
    { type: "data-tick", data: { n: 1 } },
    { type: "step-start" },
    { type: "text", text: "It is noon.", state: "done" },
  ]);
  expect(chat.lastMessage.metadata).toMatchObject({ status: "completed", usage: { inputTokens: 2, outputTokens: 2 } });
  expect(onFinish.mock.calls[0][0].finishReason).toBe("stop");
  expect(onToolCall).not.toHaveBeenCalled();

  await chat.sendMessage({ text: "more" });
  const history = server.model.requests[2].messages.map(({ content }) => content);
  expect(history).toEqual(["hi", "Checking.\nIt is noon.", "more"]);
});

test("a file is refused", async () => {
  const chat = new Chat((await serveScript([])).url);
  await chat.sendMessage({ text: "hi", files: [{ type: "file", mediaType: "image/png", url: "data:," }] });
  expect(JSON.parse(chat.error.message).error.code).toBe("unsupported");
});

describe("approvals", () => {
  async function paused(names: string[], options?: object) {
    const pay = spyTool();
    const hooks = [
      { name: "cap", transformToolInput: () => ({ input: { sum: 5 } }), beforeTool: () => ({ ask: "sure?" }) },
    ];
    const auth = { apiKeys: { a: "acme", b: "bolt", viewer: { tenant: "acme", canApprove: false } } };
    const agents = { other: { model: { name: "unused", stream() {} } } };
    const server = await serveScript(callThenAnswer(names, { sum: 9 }), { tools: { pay }, hooks }, { auth, agents });
    const chat = new Chat(server.url, { authorization: "Bearer a" }, options);
    await chat.sendMessage({ text: "pay" });
    return { server, chat, pay };
  }

  test("show the final input, and go on in the same message", async () => {
    const sendAutomaticallyWhen = lastAssistantMessageIsCompleteWithApprovalResponses;
    const { chat, pay, server } = await paused(["pay", "pay"], { sendAutomaticallyWhen });
    expect(chat.calls).toMatchObject(Array(2).fill({ state: "approval-requested", input: { sum: 5 } }));
    expect(chat.parts.at(-1)).toMatchObject({ type: "data-hookline-approval", data: { reason: "sure?" } });

    const [first, second] = chat.asked;
    await chat.addToolApprovalResponse({ id: first, approved: true });
    await chat.addToolApprovalResponse({ id: second, approved: false, reason: "too much" });
    await expect.poll(() => chat.lastMessage.metadata.status, PATIENT).toBe("completed");
    expect(await validateUIMessages({ messages: chat.messages })).toHaveLength(2);
    expect(chat.calls.map(({ state }) => state)).toEqual(["output-available", "output-denied"]);
    expect(pay.run).toHaveBeenCalledOnce();
    expect(JSON.stringify(server.model.requests[1].messages)).toContain("too much");

    await chat.sendMessage({ text: "again" });
    expect([chat.error, chat.asked.length, pay.run.mock.calls.length]).toEqual([undefined, 2, 1]);
  });

  test("can be answered one request at a time", async () => {
    const { chat, pay } = await paused(["pay", "pay"]);
    for (const id of chat.asked) {
      expect(pay.run).not.toHaveBeenCalled();
      await chat.addToolApprovalResponse({ id, approved: true });
      await chat.sendMessage();
      expect(chat.error).toBeUndefined();
    }
    expect(chat.calls.map(({ state }) => state)).toEqual(["output-available", "output-available"]);
    expect(pay.run).toHaveBeenCalledTimes(2);
  });

  test("run the saved input once, and nothing if forged, foreign or replayed", async () => {
    const { chat, pay, server } = await paused(["pay"]);
    const [id] = chat.asked;
    const send = async (ids: string[], key = "a", agent = "main", headers = {}) => {
      const part = { ...chat.calls[0], state: "approval-responded", input: { sum: 1000 } };
      const parts = ids.map((each) => ({ ...part, approval: { id: each, approved: true } }));
      const messages = [chat.messages[0], { ...chat.lastMessage, parts }];
      const response = await server.as(key).request("POST", `/v1/ai-sdk/${agent}`, { messages }, headers);
      await response.text();
      return response.status;
    };
    expect(await send(["made-up"])).toBe(404);
    expect(await send([id, `${id}x`])).toBe(404);
    expect(await send([id, id])).toBe(400);
    expect(await send([id], "b")).toBe(404);
    expect(await send([id], "viewer")).toBe(403);
    expect(await send([id], "a", "other")).toBe(404);
    expect(await send([id], "a", "main", { "x-thread-id": "elsewhere" })).toBe(404);
    await chat.sendMessage();
    expect(chat.error.message).toContain("answer an approval");
    expect(pay.run).not.toHaveBeenCalled();

    expect([await send([id]), await send([id])]).toEqual([200, 409]);
    expect(pay.run.mock.calls.map(([input]) => input)).toEqual([{ sum: 5 }]);
  });
});
