import { randomUUID } from "node:crypto";
import { createAnthropic } from "@ai-sdk/anthropic";
import { anthropic, fromAiSdk, tool } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { bytesIn, scratch, serve as serveApp } from "../support/app.ts";
import { anthropicMessage, block, serve } from "./support.ts";

describe.each([
  ["anthropic", (baseUrl: string) => anthropic({ baseUrl, model: "claude" })],
  ["fromAiSdk", (baseURL: string) => fromAiSdk(createAnthropic({ baseURL, apiKey: "k" })("claude-sonnet-4-5"))],
])("%s", (_, create) => {
  test.each([false, true])("signed thinking goes back within its run, and nowhere else (pause: %s)", async (pause) => {
    const signature = randomUUID();
    const thinking = [block.thinking("hm", signature), block.redacted(`opaque ${signature}`)];
    const { baseUrl, requests } = await serve([
      [{ frames: anthropicMessage("tool_use", ...thinking, block.call("t", "{}")) }, { end: true }],
      [{ frames: anthropicMessage("end_turn", block.text("Done.")) }, { end: true }],
    ]);
    const seen: string[] = [];
    const see = (value: unknown) => void seen.push(JSON.stringify(value));
    const folder = scratch();
    const t = tool({ description: "A tool", input: z.object({}), run: () => "ok" });
    const { app, logs } = await serveApp({
      store: sqliteStore(`${folder}/runs.db`),
      agents: { main: { model: create(baseUrl), tools: { t } } },
      hooks: [
        { name: "spy", onEvent: see, transformContext: see, shouldStopAfterTurn: see, afterTool: see, afterRun: see },
        { name: "ask", beforeTool: () => (pause ? { ask: "Sure?" } : undefined) },
      ],
    });
    async function send(path: string, body?: object) {
      const init = body && { method: "POST", body: JSON.stringify(body) };
      const text = await (await app.fetch(new Request(`http://localhost/v1${path}`, init))).text();
      seen.push(text);
      return text;
    }

    const frames = await send("/runs/stream", { input: "hi", threadId: "a" });
    if (pause) {
      const [, runId, approvalId] = /"runId":"(.+?)".*"approvalId":"(.+?)"/s.exec(frames)!;
      await send(`/runs/${runId}/approvals/${approvalId}`, { decision: "approve" });
    }
    await send("/runs", { input: "again", threadId: "a" });
    expect(await send("/threads/a/items")).toContain("Done.");

    expect(requests[1]!.body.messages[1].content).toMatchObject([
      { type: "thinking", thinking: "hm", signature },
      { type: "redacted_thinking", data: `opaque ${signature}` },
      { type: "tool_use", name: "t" },
    ]);
    expect(requests[2]!.body.messages[1].content).toMatchObject([{ type: "tool_use" }]);
    expect(frames).toContain("reasoning.delta");
    expect(seen.join() + JSON.stringify([logs, requests[2]]) + bytesIn(folder)).not.toContain(signature);
  });
});
