import { HttpAgent as Oldest } from "ag-ui-client-oldest";
import { HttpAgent as LastBeforeOne } from "ag-ui-client0";
import * as strict from "ai6-strict";
import * as v7 from "ai7";
import { describe, expect, test } from "vitest";
import { serveScript } from "../../support/app.ts";
import { aborted, calling, PATIENT, spyTool } from "../../support/tools.ts";
import { locate, pageOf } from "./use-chat.ts";

const ASK = { name: "ask", match: "pay", beforeTool: () => ({ ask: "Sure?" }) };
const CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36";

describe("useChat", () => {
  // Chromium drops the `user-agent` that this version sets.
  test.each([undefined, CHROME])("ai 6.0.100 takes every kind of chunk, with the user-agent %s", async (agent) => {
    const tools = {
      pay: spyTool(),
      broken: spyTool((_, ctx) => ctx.emit("note", 1).then(() => Promise.reject(new Error("no")))),
      locate,
    };
    const first = { reasoning: "Hm.", text: "Wait.", ...calling(["broken", "pay", "pay"], { n: 1 }) };
    const script = [first, calling("locate"), "Done.", { text: "Half", error: "down" }];
    const server = await serveScript(script, { tools, hooks: [ASK], accepts: ["thread"], toolDeltas: true });
    const send = (url, init) =>
      fetch(url, { ...init, headers: { ...init.headers, ...(agent && { "user-agent": agent }) } });
    const transport = new strict.DefaultChatTransport({ api: `${server.url}/v1/ai-sdk/main`, fetch: send });
    const page = pageOf(strict, server.url, { transport, sendAutomaticallyWhen: undefined });

    await page.sendMessage({ text: "hi" });
    expect(page.error).toBeUndefined();
    expect(page.lastMessage.parts.at(-1)).toMatchObject({
      type: "data-hookline-approval",
      data: { reason: "Sure?" },
    });
    const [yes, no] = page.calls.slice(1).map(({ approval }) => approval.id);
    await page.addToolApprovalResponse({ id: yes, approved: true });
    await page.addToolApprovalResponse({ id: no, approved: false });
    await page.sendMessage();
    await page.addToolOutput({ tool: "locate", toolCallId: page.calls[3].toolCallId, output: "Oslo" });
    await page.sendMessage();
    expect([page.error, page.texts[1]]).toEqual([undefined, "Wait.|Done."]);
    expect(page.calls.map(({ state }) => state.slice("output-".length))).toEqual([
      "error",
      "available",
      "denied",
      "available",
    ]);
    await page.sendMessage({ text: "again" });
    expect(page.error.message).toMatch(/^model error/);
    expect(await page.history()).toHaveLength(4);
  });

  test("an approval has its reason if a named version takes it, and with none outside a browser", async () => {
    const server = await serveScript(() => calling("pay"), { tools: { pay: spyTool() }, hooks: [ASK] });
    async function hasReason(headers: Record<string, string>) {
      const page = pageOf(v7, server.url, { headers });
      await page.sendMessage({ text: "hi" });
      return page.calls[0].approval.requestReason === "Sure?";
    }
    const [newer, older] = [
      ["6.0.231", "6.1.0", "7.0.32", "7.0.187", "10.0.0"],
      ["6.0.99", "7.0.4", "latest"],
    ];
    const given = [];
    for (const version of [...newer, ...older])
      if (await hasReason({ "x-ai-sdk-version": version })) given.push(version);
    expect(given).toEqual(newer);
    const cases = [
      [{}, true],
      [{ "user-agent": "node" }, true],
      [{ "user-agent": "ai-sdk/7.1.5 runtime/node" }, true],
      [{ "user-agent": "ai-sdk/6.0.100 runtime/node" }, false],
      [{ "user-agent": CHROME }, false],
      [{ "user-agent": CHROME, "x-ai-sdk-version": "7.1.5" }, true],
    ] as const;
    for (const [headers, expected] of cases) expect([headers, await hasReason(headers)]).toEqual([headers, expected]);
  });
});

describe.each([
  ["0.0.34", Oldest],
  ["0.0.59", LastBeforeOne],
])("@ag-ui/client %s", (_, HttpAgent) => {
  async function lastEvent(url: string) {
    const initialMessages = [{ id: "m1", role: "user", content: "go" }];
    const events = [];
    await new HttpAgent({ url: `${url}/v1/ag-ui/main`, initialMessages }).runAgent(
      {},
      { onEvent: ({ event }) => void events.push(event) },
    );
    return events.at(-1);
  }

  test("is told of a cancel in the middle of a call", async () => {
    const slow = spyTool((_, { signal }) => aborted(signal));
    const server = await serveScript([{ text: "Wait.", ...calling("slow") }], { tools: { slow } });
    const last = lastEvent(server.url);
    await expect.poll(() => slow.run.mock.calls.length, PATIENT).toBe(1);
    await server.post(`/v1/runs/${(await server.get("/v1/runs")).data[0].id}/cancel`);
    expect(await last).toMatchObject({ type: "RUN_ERROR", code: "cancelled" });
  });

  test.each(["pay", "locate"])("takes a pause at %s", async (name) => {
    const server = await serveScript([calling(name)], { tools: { pay: spyTool(), locate }, hooks: [ASK] });
    expect(await lastEvent(server.url)).toMatchObject({ type: "RUN_FINISHED" });
  });
});
