import { scriptedModel } from "hookline/testing";
import { expect, test } from "vitest";
import { agUiClient } from "../server/protocols/clients.ts";
import { echo, lastPrompt, onBothMajors } from "../server/protocols/use-chat.ts";
import { serve, serveScript } from "../support/app.ts";
import { onEveryStore } from "../support/stores.ts";
import { aborted, PATIENT } from "../support/tools.ts";

const gate = {
  name: "gate",
  async beforeRun({ input }, { signal, resumed }) {
    const text = input.at(-1).content;
    if (text === "throw") throw new Error("no");
    if (text === "hang" && !resumed) await aborted(signal);
    if (text === "block") return { block: "No." };
    if (text === "file")
      return {
        input: [{ role: "user", content: "", files: [{ mediaType: "application/pdf", data: btoa("%PDF-1") }] }],
      };
  },
};
const THREAD = ["one", "re: one", "two", "re: two"];

onEveryStore((database) => {
  async function setUp(resume = false) {
    const { open } = await database();
    const script = scriptedModel(echo);
    const model = { name: "text-only", stream: script.stream, takesFile: () => false };
    const start = async () => {
      const server = await serve({ agents: { main: { model, hooks: [gate], resume } }, store: open() });
      const statusOf = async ({ id }) => (await server.get(`/v1/runs/${id}`)).status;
      return {
        ...server,
        until: (run, status) => expect.poll(() => statusOf(run), { ...PATIENT, interval: 5 }).toBe(status),
        thread: async () => ({
          title: (await server.get("/v1/threads/t")).title,
          texts: (await server.get("/v1/threads/t/items")).data.map(({ text }) => text),
          replacedBy: (await server.get("/v1/runs")).data.flatMap(({ replacedBy }) => replacedBy ?? []),
        }),
      };
    };
    const server = await start();
    const { body: first } = await server.run({ threadId: "t", input: "one" });
    await server.run({ threadId: "t", input: "two" });
    const edit = async (input, more = {}) => (await server.run({ replace: first.id, input, ...more })).body;
    return { server, start, first, edit, prompt: () => lastPrompt({ model: script }) };
  }

  test("an edit that ends before its input is stored leaves the thread as it was", async () => {
    const { server, start, first, edit, prompt } = await setUp();
    for (const input of ["block", "throw", "file"]) await edit(input);
    const cancelled = await edit("hang", { background: true });
    await server.request("POST", `/v1/runs/${cancelled.id}/cancel`);
    await server.until(cancelled, "cancelled");
    const cut = await edit("hang", { background: true });
    await server.close();

    const next = await start();
    await next.until(cut, "failed");
    const edits = (await next.get("/v1/runs")).data.filter(({ replaces }) => replaces === first.id);
    expect(edits.map(({ status }) => status)).toEqual(["failed", "cancelled", "failed", "failed", "blocked"]);
    expect(await next.thread()).toEqual({ title: "one", texts: THREAD, replacedBy: [] });
    await next.run({ threadId: "t", input: "three" });
    expect(prompt()).toEqual([...THREAD, "three"]);

    const { body: last } = await next.run({ replace: first.id, input: "1" });
    expect(await next.thread()).toEqual({ title: "1", texts: ["1", "re: 1"], replacedBy: Array(8).fill(last.id) });
  });

  test("an edit that is cut before its input is stored rewinds the thread once it is resumed", async () => {
    const { server, start, edit, prompt } = await setUp(true);
    const cut = await edit("hang", { background: true });
    expect((await server.thread()).texts).toEqual(THREAD);
    await server.close();

    const next = await start();
    await next.until(cut, "completed");
    expect(prompt()).toEqual(["hang"]);
    expect(await next.thread()).toEqual({ title: "hang", texts: ["hang", "re: hang"], replacedBy: [cut.id, cut.id] });
  });
});

const serveChat = () => serveScript(echo, { hooks: [gate], accepts: ["thread"] });

onBothMajors((open) => {
  test("useChat keeps its chat through a blocked edit, and later edits find their runs", async () => {
    const server = await serveChat();
    const page = open(server.url);
    for (const text of ["one", "two"]) await page.sendMessage({ text });
    const messageId = page.messages[0].id;
    await page.sendMessage({ text: "block", messageId });
    const reloaded = await page.reload();
    expect(reloaded.texts).toEqual(THREAD);

    await reloaded.regenerate();
    expect(lastPrompt(server)).toEqual(THREAD.slice(0, 3));
    await page.sendMessage({ text: "block", messageId });
    await page.sendMessage({ text: "1", messageId });
    expect([lastPrompt(server), (await page.reload()).texts]).toEqual([["1"], ["1", "re: 1"]]);
  });
});

test("AG-UI keeps its thread through a blocked edit, and the next edit finds its run", async () => {
  const server = await serveChat();
  const { agent, run, say } = agUiClient(server.url);
  for (const text of ["one", "two"]) await say(text);
  async function edit(content: string) {
    agent.messages = [...agent.messages.slice(0, 2), { ...agent.messages[2], content }];
    await run();
    return (await server.get(`/v1/threads/${agent.threadId}/items`)).data.map(({ text }) => text);
  }
  expect(await edit("block")).toEqual(THREAD);
  expect(await edit("2")).toEqual(["one", "re: one", "2", "re: 2"]);
});
