import { Hono } from "hono";
import { createApp, redact } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel } from "hookline/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { scratch, serveScript } from "../../support/app.ts";
import { calling, callThenAnswer, PATIENT, spyTool } from "../../support/tools.ts";
import { as, echo, lastPrompt, locate, onBothMajors, PEOPLE, plain } from "./use-chat.ts";

const file = (url: string, mediaType = "text/plain", filename = "a.txt") => ({
  type: "file",
  url,
  mediaType,
  filename,
});
const NOTE = file(`data:text/plain;base64,${btoa("a note")}`);
const ignoredBy = (page) => page.responses.at(-1).headers.get("x-hookline-ignored");

onBothMajors((open) => {
  describe.each([
    ["a history of its own", []],
    ["a stored thread", ["thread"]],
  ])("with %s", (_, kept) => {
    test("only a new file is refused", async () => {
      const server = await serveScript(() => "ok", { accepts: [...kept, "files"] });
      const page = open(server.url);
      for (const bad of [file("data:audio/wav;base64,AAAA", "audio/wav"), file(`${server.url}/healthz`)]) {
        await page.sendMessage({ text: "bad", files: [bad] });
        expect(page.refusal.code).toBe("unsupported");
      }
      await page.sendMessage({ files: [NOTE, file("data:application/octet-stream;base64,aGk=", "", "b.md")] });
      await page.sendMessage({ text: "more" });

      const { messages } = server.model.requests[1];
      expect(messages.flatMap(({ files = [] }) => files.map(({ data }) => atob(data)))).toEqual(["a note", "hi"]);
      expect(JSON.stringify(messages).match(/A file was left out/g)?.length).toBe(kept.length ? undefined : 2);
    });

    test("an agent that takes no file goes on after refusing one", async () => {
      const page = open((await serveScript(() => "ok", { accepts: kept })).url);
      await page.sendMessage({ text: "see", files: [NOTE] });
      expect(page.refusal.message).toContain('add "files"');
      await page.sendMessage({ text: "then" });
      expect(page.texts.at(-1)).toBe("ok");
    });

    test.each([
      ["the agent", { tools: { locate } }, undefined],
      ["a list", {}, [{ name: "locate", parameters: { type: "object" } }]],
      ["an object", {}, { locate: { description: "Where", inputSchema: { type: "object" } } }],
    ])("a client tool from %s runs in the page, with its final input", async (_, agent, tools) => {
      const afterTool = vi.fn((_, { output }) => ({ output: `<${output}>` }));
      const hooks = [{ name: "gate", transformToolInput: () => ({ input: { exact: false } }), afterTool }];
      const script = [calling("locate", { exact: true }), calling("locate"), "Done.", "Again."];
      const server = await serveScript(script, { ...agent, hooks, accepts: [...kept, ...(tools ? ["tools"] : [])] });
      const outcomes = [{ output: "Paris" }, { state: "output-error", errorText: "no signal" }];
      const onToolCall = vi.fn(({ toolCall }) => void page.addToolOutput({ ...toolCall, ...outcomes.shift() }));
      const page = open(server.url, { body: { tools }, onToolCall });
      await page.sendMessage({ text: "where?" });
      await page.until("completed");

      expect(onToolCall.mock.calls.map(([{ toolCall }]) => toolCall.input)).toEqual(Array(2).fill({ exact: false }));
      expect(server.model.requests[2].messages.filter(({ role }) => role === "tool")).toMatchObject([
        { status: "ok", output: "<Paris>" },
        { status: "error", output: expect.stringContaining("no signal") },
      ]);
      expect([page.messages.length, (await server.get("/v1/runs")).data.length]).toEqual([2, 1]);
      if (kept.length) expect(plain(await page.history())).toEqual(plain(page.messages));

      await page.sendMessage({ text: "more" });
      expect(lastPrompt(server).includes("<Paris>")).toBe(kept.length > 0 || tools !== undefined);
      expect(afterTool).toHaveBeenCalledTimes(2);
    });

    test("a result is not sent back as it came", async () => {
      const agent = { tools: { locate }, hooks: [redact({ presets: ["pii"] })], accepts: kept };
      const server = await serveScript(callThenAnswer("locate"), agent);
      const page = open(server.url, { sendAutomaticallyWhen: undefined });
      await page.sendMessage({ text: "where?" });
      await page.addToolOutput({ toolCallId: page.calls[0].toolCallId, output: "bob@example.com" });
      const response = await server.request("POST", "/v1/ai-sdk/main", { id: page.id, messages: page.messages });
      expect((await response.text()).match(/bob@|Done/g)).toEqual(["Done"]);
    });

    test("a blocked call never reaches onToolCall", async () => {
      const hooks = [{ name: "gate", beforeTool: () => ({ block: "private" }) }];
      const server = await serveScript(callThenAnswer("locate"), { tools: { locate }, hooks, accepts: kept });
      const onToolCall = vi.fn();
      const page = open(server.url, { onToolCall });
      await page.sendMessage({ text: "where?" });
      expect([page.calls, page.responses.length]).toMatchObject([[{ state: "output-error", errorText: "private" }], 1]);
      expect(onToolCall).not.toHaveBeenCalled();
    });

    test("a run that stops after a result is not sent it again", async () => {
      const hooks = [{ name: "stop", shouldStopAfterTurn: () => true }];
      const server = await serveScript([calling("locate")], { tools: { locate }, hooks, accepts: kept });
      const page = open(server.url, { onToolCall: ({ toolCall }) => void page.addToolOutput({ ...toolCall }) });
      await page.sendMessage({ text: "where?" });
      await page.until("completed");
      expect(page.responses.map(({ status }) => status)).toEqual([200, 200]);
    });

    test("results and approvals mix, and a client tool may need approval", async () => {
      const pay = spyTool();
      const hooks = [{ name: "ask", beforeTool: ({ name }) => (name === "locate" ? undefined : { ask: "sure?" }) }];
      const tools = { locate, pay, film: locate };
      const server = await serveScript(callThenAnswer(["locate", "pay", "film"]), { tools, hooks, accepts: kept });
      const onToolCall = vi.fn(({ toolCall }) => void page.addToolOutput({ ...toolCall, output: toolCall.toolName }));
      const page = open(server.url, { onToolCall });
      await page.sendMessage({ text: "go" });
      await expect.poll(() => [page.responses.length, page.status], PATIENT).toEqual([2, "ready"]);
      expect(onToolCall).toHaveBeenCalledOnce();

      for (const { approval } of page.calls.slice(1))
        await page.addToolApprovalResponse({ ...approval, approved: true });
      await page.until("completed");
      expect(page.responses.map(({ status }) => status)).toEqual([200, 200, 200, 200]);
      expect(lastPrompt(server).slice(2)).toEqual(["locate", {}, "film"]);
      if (kept.length) expect(plain(await page.history())).toEqual(plain(page.messages));
    });

    test("a result survives a restart, counts once, and is its owner's to give", async () => {
      vi.stubEnv("HOOKLINE_SECRET", "a secret that is only for these tests");
      onTestFinished(() => void vi.unstubAllEnvs());
      const path = `${scratch()}/db`;
      const start = () =>
        serveScript(
          callThenAnswer("locate"),
          { tools: { locate }, accepts: kept },
          { store: sqliteStore(path), auth: PEOPLE },
        );
      const before = await start();
      const page = open(before.url, { headers: as("ann"), sendAutomaticallyWhen: undefined });
      await page.sendMessage({ text: "where?" });
      await page.addToolOutput({ ...page.calls[0], state: undefined, output: "Paris" });
      await before.close();

      const after = await start();
      const statuses = [];
      for (const key of ["bob", "ann", "ann"]) {
        const again = open(after.url, { id: page.id, headers: as(key), messages: structuredClone(page.messages) });
        await again.sendMessage();
        statuses.push(again.responses[0].status);
      }
      expect([statuses, after.model.requests.length, lastPrompt(after).at(-1)]).toEqual([[404, 200, 409], 1, "Paris"]);
    });

    test("typed output is the text, and the metadata's object", async () => {
      const server = await serveScript(["no", '{"n":1}'], { output: z.object({ n: z.number() }), accepts: kept });
      const page = open(server.url);
      await page.sendMessage({ text: "count" });
      expect([page.texts[1], page.lastMessage.metadata.object]).toEqual(['{"n":1}', { n: 1 }]);
      if (kept.length) expect(plain(await page.history())).toEqual(plain(page.messages));
    });
  });

  test("a page that reloads while calls wait is asked for those that still do", async () => {
    const server = await serveScript(callThenAnswer(["locate", "locate"]), { tools: { locate }, accepts: ["thread"] });
    const page = open(server.url);
    await page.sendMessage({ text: "where?" });
    await page.addToolOutput({ ...page.calls[0], state: undefined, output: "first" });
    await page.sendMessage();

    const onToolCall = vi.fn(({ toolCall }) => void reloaded.addToolOutput({ ...toolCall, output: "second" }));
    const reloaded = await page.reload({ onToolCall });
    await reloaded.resumeStream();
    await reloaded.until("completed");
    expect([onToolCall.mock.calls.length, reloaded.calls.map(({ output }) => output)]).toEqual([
      1,
      ["first", "second"],
    ]);
  });

  test("files are bounded in a message, and in a history", async () => {
    const page = open((await serveScript(() => "ok", { accepts: ["files"] })).url);
    await page.sendMessage({ files: Array(101).fill(NOTE) });
    expect(page.refusal.message).toBe("messages[0]: May have 100 files at most");
    await page.sendMessage({ files: Array(900).fill(NOTE) });
    expect(page.refusal.message).toBe("messages: May have 1000 files at most");
  });

  test("a loaded file is a link under the app's prefix, which only its owner can send again", async () => {
    const model = scriptedModel(echo);
    const hookline = await createApp({
      agents: { main: { model, accepts: ["thread", "files"] } },
      auth: PEOPLE,
      log: { write() {} },
    });
    const server = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: new Hono().route("/api", hookline.app).fetch });
    onTestFinished(() => hookline.close().then(() => server.stop(true)));
    const origin = `http://127.0.0.1:${server.port}`;
    const page = open(`${origin}/api`, { headers: as("ann") });
    await page.sendMessage({ text: "see", files: [NOTE] });

    const loaded = await page.reload();
    const [link] = loaded.messages[0].parts;
    expect(loaded.messages[0]).toEqual({
      ...page.messages[0],
      parts: [
        { ...NOTE, url: link.url },
        { type: "text", text: "see" },
      ],
    });
    expect(await (await fetch(origin + link.url, { headers: as("ann") })).text()).toBe("a note");
    await loaded.regenerate();
    expect(model.requests[1].messages).toEqual(model.requests[0].messages);
    const thief = open(`${origin}/api`, { headers: as("bob") });
    await thief.sendMessage({ files: [link] });
    expect(thief.refusal.code).toBe("not_found");
  });

  describe("what a page adds to the body", () => {
    const output = { schema: { type: "number" } };
    const body = { metadata: { plan: "pro" }, system: "Be brief.", temperature: 0.5, model: "fast", output, other: 1 };
    async function send(accepts: string[], sent: object = body) {
      const [fast, beforeRun] = [scriptedModel(() => "7"), vi.fn()];
      const server = await serveScript(() => "ok", { accepts, models: { fast }, hooks: [{ name: "spy", beforeRun }] });
      const page = open(server.url, { body: sent });
      await page.sendMessage({ text: "hi" });
      return { server, page, fast, metadata: beforeRun.mock.calls[0]?.[1].metadata };
    }

    test("is honoured if the agent accepts it", async () => {
      const { page, fast, metadata } = await send(["thread", "instructions", "settings", "model", "output"]);
      expect(fast.requests[0]).toMatchObject({ instructions: "Be brief.", settings: { temperature: 0.5 }, output });
      expect([metadata.plan, page.lastMessage.metadata.object, ignoredBy(page)]).toEqual(["pro", 7, null]);
    });

    test("is otherwise named as ignored, whatever its shape", async () => {
      const { server, page, metadata } = await send([], { ...body, model: { id: 1 } });
      expect([page.texts[1], metadata]).toEqual(["ok", {}]);
      expect(ignoredBy(page).split(", ").sort()).toEqual([
        "id",
        "metadata",
        "model",
        "output",
        "system",
        "temperature",
      ]);
      expect(JSON.stringify(server.logs)).toContain('add \\"thread\\"');
    });

    test.each([
      [["thread"], { metadata: "pro" }, "invalid_request", "metadata"],
      [["settings"], { providerOptions: {} }, "unsupported", "settings.providerOptions"],
      [[], { tools: [{ name: "locate" }] }, "unsupported", "tools"],
      [["tools"], { tools: [{ name: "no good" }] }, "invalid_request", "tools[0].name"],
    ])("is refused with %j for %j", async (accepts, sent, code, path) => {
      expect((await send(accepts, sent)).page.refusal).toMatchObject({ code, details: { fields: [{ path }] } });
    });
  });
});

test("a result that comes with a new message is named as ignored, once", async () => {
  const server = await serveScript([calling("find"), "Fine.", "Yes."], { accepts: ["thread", "tools"] });
  const question = { role: "user", parts: [{ type: "text", text: "a" }] };
  const post = (messages: object[]) =>
    server.request("POST", "/v1/ai-sdk/main", { id: "t", tools: [{ name: "find" }], messages });
  const [toolCallId] = /call_\w+/.exec(await (await post([question])).text());
  const parts = [{ type: "tool-find", toolCallId, state: "output-available", output: "x" }];
  for (const named of ["tool_calls", null]) {
    const response = await post([question, { role: "assistant", parts }, question]);
    await response.text();
    expect(response.headers.get("x-hookline-ignored")).toBe(named);
  }
});
