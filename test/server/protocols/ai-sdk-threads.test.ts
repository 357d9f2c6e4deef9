import fc from "fast-check";
import { redact } from "hookline";
import { describe, expect, test } from "vitest";
import { EVENT_TYPES } from "../../../src/schema/events.ts";
import { serve, serveScript } from "../../support/app.ts";
import { onEveryStore } from "../../support/stores.ts";
import { calling, callThenAnswer, PATIENT, spyTool, stallingModel } from "../../support/tools.ts";
import { as, echo, lastPrompt, locate, onBothMajors, PEOPLE, plain } from "./use-chat.ts";

const accepts = ["thread", "files"];
const ask = { name: "ask", beforeTool: ({ name }) => (name === "pay" ? { ask: "sure?" } : undefined) };

async function stalled(open, config = {}) {
  const { model, release, stalled } = stallingModel();
  const server = await serve({ agents: { main: { model, accepts } }, ...config });
  const page = open(server.url, { headers: as("ann") });
  const sending = page.sendMessage({ text: "hi" });
  const signal = await stalled;
  await expect.poll(() => page.texts, PATIENT).toEqual(["hi", "Hel"]);
  return { server, page, release, signal, sending };
}

onBothMajors((open, major) => {
  describe("history", () => {
    const declare = (database) =>
      test("is what the stream built", async () => {
        const look = spyTool((_, ctx) => ctx.emit("tick", { n: 1 }).then(() => "bob@example.com"));
        const tools = {
          look,
          pay: spyTool(),
          broken: spyTool(() => Promise.reject(new Error("no"))),
          secret: spyTool(),
        };
        const hide = {
          name: "hide",
          onEvent: (event) => (event.name === "secret" ? { ...event, hidden: true } : event),
        };
        const first = {
          reasoning: "Hm.",
          text: "Wait.",
          ...calling(["look", "broken", "secret", "pay", "pay"], { n: 1 }),
        };
        const script = [first, ["All ", "done."], { text: "Half", error: "down" }, calling("pay")];
        const hooks = [ask, hide, redact({ presets: ["pii"] })];
        const server = await serveScript(script, { accepts, tools, hooks }, { store: (await database()).open() });
        const page = open(server.url);
        const isSame = async () => expect(plain(await page.history())).toEqual(plain(page.messages));

        await page.sendMessage({ text: "hi" });
        await isSame();
        const [yes, no] = page.calls.slice(2).map(({ approval }) => approval);
        if (major === 7) expect([yes.requestReason, (await page.reload()).calls[2].approval]).toEqual(["sure?", yes]);
        await page.addToolApprovalResponse({ id: yes.id, approved: true });
        await page.addToolApprovalResponse({ id: no.id, approved: false, reason: "too much" });
        await page.until("completed");
        await page.sendMessage({ text: "fail" });
        await page.sendMessage({ text: "again" });
        await isSame();

        expect(page.calls.map(({ type, state }) => `${type} ${state}`)).toEqual([
          "tool-look output-available",
          "tool-broken output-error",
          "tool-pay output-available",
          "tool-pay output-denied",
          "tool-pay approval-requested",
        ]);
        expect(JSON.stringify(await page.history())).not.toMatch(/secret|bob@/);
        expect(page.messages[3].metadata.status).toBe("failed");
      });
    if (major === 7) onEveryStore(declare);
    else declare(async () => ({ open: () => undefined }));

    test("is what the stream built, whichever events a hook suppresses", async () => {
      const types = EVENT_TYPES.filter((type) => /^(tool|step|text|approval|output)\.|^run.complete/.test(type));
      const onEvent = (event, { metadata }) => (metadata.suppressed.includes(event.type) ? null : event);
      const agent = { accepts, tools: { locate, pay: spyTool() }, hooks: [ask, { name: "drop", onEvent }] };
      const server = await serveScript(callThenAnswer(["pay", "locate"]), { ...agent, toolDeltas: true });
      const check = async (suppressed: string[]) => {
        const page = open(server.url, { body: { metadata: { suppressed } }, sendAutomaticallyWhen: undefined });
        await page.sendMessage({ text: "go" });
        expect(plain(await page.history())).toEqual(plain(page.messages));
        for (const { state, approval, toolCallId } of page.calls) {
          if (state === "approval-requested") await page.addToolApprovalResponse({ id: approval.id, approved: true });
          if (state === "input-available") await page.addToolOutput({ toolCallId, output: "Paris" });
        }
        if (page.lastMessage.metadata.status === "paused") await page.sendMessage();
        expect([page.error, page.lastMessage.metadata.status]).toEqual([undefined, "completed"]);
        const parts = (messages) => plain(messages.map(({ parts }) => parts));
        expect(parts(await page.history())).toEqual(parts(page.messages));
      };
      await fc.assert(fc.asyncProperty(fc.subarray(types), check), { seed: 1, numRuns: 30 });
    });

    test("has runs of the native API, however many", async () => {
      const script = ({ messages }) => (messages.at(-1).content === "look" ? calling("look") : "ok");
      const server = await serveScript(script, { accepts, tools: { look: spyTool() } });
      const input = ["a", "b", "c", "d", "look"].map((content, i) => ({ role: i % 2 ? "assistant" : "user", content }));
      await server.run({ threadId: "t", input });
      for (let i = 0; i < 105; i++) await server.run({ threadId: "t", input: `q${i}` });

      const page = await open(server.url, { id: "t" }).reload();
      expect(page.texts.slice(0, 8)).toEqual(["a", "b", "c", "d", "look", "ok", "q0", "ok"]);
      expect([page.messages.length, page.calls]).toMatchObject([216, [{ state: "output-available" }]]);
      await page.sendMessage({ text: "C", messageId: page.messages[2].id });
      expect(lastPrompt(server)).toEqual(["a", "b", "C"]);
    });
  });

  describe("a running reply", () => {
    test("outlives a reload, and is resumed from its start", async () => {
      const { page, release, signal } = await stalled(open);
      await page.stop();
      const reloaded = await page.reload();
      expect(reloaded.texts).toEqual(["hi"]);
      const resumed = reloaded.resumeStream();
      await expect.poll(() => reloaded.texts, PATIENT).toEqual(["hi", "Hel"]);
      expect(signal.aborted).toBe(false);
      release();
      await resumed;
      expect([reloaded.texts, plain(reloaded.messages)]).toEqual([["hi", "Hello"], plain(await page.history())]);
      await reloaded.resumeStream();
      expect(reloaded.responses.map(({ status }) => status)).toEqual([200, 204]);
    });

    test("is cancelled by DELETE", async () => {
      const { server, page, signal } = await stalled(open);
      await page.stop();
      for (const _ of [1, 2])
        expect((await server.request("DELETE", `/v1/ai-sdk/main/${page.id}/stream`)).status).toBe(204);
      expect([signal.aborted, (await page.history())[1].metadata.status]).toEqual([true, "cancelled"]);
    });

    test("is cancelled by a new message, but not by one that is refused", async () => {
      const inbound = [];
      const beforeInbound = ({ input }) => (inbound.push(input[0].content) === 2 ? { block: "no" } : undefined);
      const { server, page, release, signal } = await stalled(open, { hooks: [{ name: "door", beforeInbound }] });
      const other = await page.reload();
      await other.sendMessage({ text: "refused" });
      expect([other.refusal.code, signal.aborted]).toEqual(["inbound_blocked", false]);
      signal.addEventListener("abort", () => release());
      await other.sendMessage({ text: "next" });
      await page.until("cancelled");
      expect((await server.get("/v1/runs")).data.map(({ status }) => status)).toEqual(["completed", "cancelled"]);
      expect(inbound).toEqual(["hi", "refused", "next"]);
    });

    test("is 404 to anyone else, on every route", async () => {
      const { server, page, signal } = await stalled(open, { auth: PEOPLE });
      for (const key of ["bob", "sue"]) {
        for (const route of ["GET messages", "GET stream", "DELETE stream"]) {
          const [method, leaf] = route.split(" ");
          expect((await server.as(key).request(method, `/v1/ai-sdk/main/${page.id}/${leaf}`)).status).toBe(404);
        }
        const thief = open(server.url, { id: page.id, headers: as(key), messages: structuredClone(page.messages) });
        await thief.regenerate();
        await thief.sendMessage({ text: "mine" });
        expect(thief.responses.map(({ status }) => status)).toEqual([404, 404]);
      }
      expect(signal.aborted).toBe(false);
      expect((await server.as("bob").request("GET", "/v1/ai-sdk/main/new/stream")).status).toBe(204);
    });
  });

  test("a run that someone else approves is followed", async () => {
    const paid = Promise.withResolvers();
    const agent = { accepts, tools: { pay: spyTool(() => paid.promise) }, hooks: [ask] };
    const server = await serveScript(callThenAnswer("pay"), agent, { auth: PEOPLE });
    const page = open(server.url, { headers: as("ann") });
    await page.sendMessage({ text: "pay" });
    await page.resumeStream();
    expect(page.responses.at(-1).status).toBe(204);

    const { id } = page.calls[0].approval;
    const approver = open(server.url, { id: page.id, headers: as("sue"), messages: structuredClone(page.messages) });
    await approver.addToolApprovalResponse({ id, approved: true });
    await expect.poll(() => approver.responses[0]?.status, PATIENT).toBe(404);

    const { runId } = page.lastMessage.metadata;
    const decided = server.as("sue").decide(runId, id);
    await expect.poll(() => agent.tools.pay.run.mock.calls.length, PATIENT).toBe(1);
    const resumed = page.resumeStream();
    await expect.poll(() => page.calls[0]?.state, PATIENT).toBe("input-available");
    paid.resolve("paid");
    await Promise.all([resumed, decided]);
    expect([page.texts, page.calls]).toMatchObject([["pay", "Done."], [{ state: "output-available", output: "paid" }]]);
    expect((await page.reload()).calls[0].approval).toMatchObject({ id, approved: true });
  });

  test("an approval is answered in an earlier message", async () => {
    const pay = spyTool();
    const server = await serveScript([calling("pay"), "Later.", "Paid."], { tools: { pay }, hooks: [ask] });
    const page = open(server.url);
    await page.sendMessage({ text: "pay" });
    await page.sendMessage({ text: "wait" });
    await page.addToolApprovalResponse({ id: page.calls[0].approval.id, approved: true });
    await page.sendMessage();
    expect([page.error, page.texts]).toEqual([undefined, ["pay", "Paid.", "wait", "Later."]]);
    expect(pay.run).toHaveBeenCalledOnce();
  });

  describe.each([
    ["its own id", { accepts }, {}],
    ["x-thread-id", {}, { "x-thread-id": "t" }],
  ])("on a thread named by %s", (_, agent, headers) => {
    const refusing = {
      name: "door",
      beforeInbound: ({ input }) => (input[0].content === "no" ? { block: "no" } : undefined),
    };
    async function chat(texts: string[], script = echo, hooks = []) {
      const server = await serveScript(script, { ...agent, hooks: [refusing, ...hooks] });
      const page = open(server.url, { id: "t", headers });
      for (const text of texts) await page.sendMessage({ text });
      const stored = async () => (await server.get("/v1/threads/t/items")).data.map(({ text }) => text);
      return { server, page, stored };
    }

    test("regenerating and editing replace", async () => {
      const { server, page, stored } = await chat(["a", "a", "b"]);
      await page.regenerate();
      expect(lastPrompt(server)).toEqual(["a", "re: a", "a", "re: a", "b"]);
      await page.regenerate({ messageId: page.messages[3].id });
      expect(lastPrompt(server)).toEqual(["a", "re: a", "a"]);
      for (const text of ["A", "AA"]) await page.sendMessage({ text, messageId: page.messages[0].id });
      expect([lastPrompt(server), await stored()]).toEqual([["AA"], ["AA", "re: AA"]]);
    });

    test("a page that has only part of the thread replaces only that", async () => {
      const { server, stored } = await chat(["a"]);
      const late = open(server.url, { id: "t", headers });
      await late.sendMessage({ text: "no" });
      await late.sendMessage({ text: "b", messageId: late.messages[0].id });
      await late.sendMessage({ text: "c", messageId: late.messages[0].id });
      await late.regenerate();
      expect(await stored()).toEqual(["a", "re: a", "c", "re: c"]);
    });

    test("a message that was refused, blocked or failed can be asked again", async () => {
      const block = {
        name: "block",
        beforeRun: ({ input }) => (input[0].content === "bad" ? { block: "no" } : undefined),
      };
      const script = (request, call) => (call === 2 ? { text: "Half", error: "down" } : echo(request));
      const { page, stored } = await chat(["a", "no", "b"], script, [block]);
      await page.sendMessage({ text: "bad", messageId: page.messages[2].id });
      await page.sendMessage({ text: "c", messageId: page.messages[2].id });
      expect(page.error.message).toContain("down");
      await page.regenerate();
      expect(await stored()).toEqual(["a", "re: a", "c", "re: c"]);
    });

    test("a reply that was stopped is regenerated at once", async () => {
      const script = (request, call) => (call === 0 ? new Promise(() => {}) : echo(request));
      const { server, page, stored } = await chat([], script);
      void page.sendMessage({ text: "a" });
      await expect.poll(() => server.model.requests.length, PATIENT).toBe(1);
      await page.stop();
      await page.regenerate();
      expect(await stored()).toEqual(["a", "re: a"]);
    });

    test("an edit that is repeated under its key runs once", async () => {
      const { server, page } = await chat(["a"]);
      for (const _ of [1, 2]) await page.regenerate({ headers: { "idempotency-key": "k" } });
      expect([page.error, page.texts, server.model.requests.length]).toEqual([undefined, ["a", "re: a"], 2]);
    });
  });

  test("a loaded history is edited, whatever ids the page made and whatever was redacted", async () => {
    const server = await serveScript(() => "ok", { accepts, hooks: [redact({ presets: ["pii"] })] });
    const page = open(server.url, { id: "t", generateId: () => `bob@example.com ${Math.random()}` });
    for (const text of ["a", "I am bob@example.com"]) await page.sendMessage({ text });
    await page.regenerate();
    const loaded = await page.reload();
    expect(JSON.stringify(loaded.messages)).not.toContain("bob@");
    await loaded.sendMessage({ text: "b", messageId: loaded.messages[2].id });
    expect([lastPrompt(server), (await server.get("/v1/threads")).data[0].title]).toEqual([["a", "ok", "b"], "a"]);
  });
});

test("an agent that does not accept thread keeps no chat", async () => {
  const server = await serveScript([]);
  const { error } = await server.get("/v1/ai-sdk/main/t/messages");
  expect(error).toMatchObject({ code: "unsupported", message: expect.stringContaining('add "thread"') });
});
