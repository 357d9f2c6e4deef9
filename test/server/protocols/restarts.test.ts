import * as early from "ai6-strict";
import { describe, expect, test } from "vitest";
import { cutOnce, restartable } from "../../support/restart.ts";
import { aborted, calling, PATIENT, spyTool } from "../../support/tools.ts";
import { agUiClient, openaiClient, resolved } from "./clients.ts";
import { locate, onBothMajors, pageOf, plain } from "./use-chat.ts";

const LOOK = [{ text: "Looking.", ...calling("look") }];
const ASK = { name: "ask", match: "pay", beforeTool: () => ({ ask: "Sure?" }) };

async function setUp(before: object[] = LOOK, agent: object = {}, after?: object) {
  const script = cutOnce(before, after);
  const tools = { look: spyTool(), pay: spyTool(), locate };
  const server = await restartable({ model: script.model, tools, hooks: [ASK], accepts: ["thread"], ...agent });
  const latest = async () => (await server.get("/v1/runs")).data[0];
  return {
    ...script,
    server,
    tools,
    latest,
    ended: () => expect.poll(async () => (await latest()).status, { ...PATIENT, interval: 5 }).toBe("completed"),
    /** The run loses its store in the middle of the reply, and its stream stays open. */
    async loseStore() {
      await script.cut;
      server.faults.failsNextWrite = true;
      script.goOn();
    },
  };
}

const shapeOf = ({ parts }) => parts.map(({ type, text, state }) => text ?? (state ? `${type} ${state}` : type));
const WHOLE = ["step-start", "Looking.", "tool-look output-available", "step-start", "Thought.", "Right."];

onBothMajors((open, major) => {
  test("a shutdown is an error, and a replay that begins before the run is resumed has only what stands", async () => {
    const { server, cut, calls } = await setUp();
    const page = open(server.url);
    server.faults.holdsLease = true;
    await Promise.all([page.sendMessage({ text: "hi" }), cut.then(server.restart)]);
    expect([page.status, page.error.message]).toEqual(["error", "run interrupted: the server is closing"]);
    expect([page.texts[1], page.lastMessage.metadata.status]).toEqual(["Looking.|Wrong", "running"]);

    const reloaded = await page.reload();
    const resuming = Promise.all([page.resumeStream(), reloaded.resumeStream()]);
    await expect.poll(() => [page.texts[1], reloaded.texts[1]], PATIENT).toEqual(["Looking.", "Looking."]);
    server.faults.holdsLease = false;
    await resuming;
    for (const one of [page, reloaded]) expect([one.status, shapeOf(one.lastMessage)]).toEqual(["ready", WHOLE]);
    expect(plain(await page.history())).toEqual(plain(page.messages));
    expect(calls()).toBe(3);
  });

  test("a page that comes back after the run has ended gets its text, and one that loads has it once", async () => {
    const { server, cut, ended } = await setUp();
    const page = open(server.url);
    await Promise.all([page.sendMessage({ text: "hi" }), cut.then(server.restart)]);
    await ended();
    expect(page.texts[1]).toBe("Looking.|Wrong");

    const browser = { "user-agent": "Mozilla/5.0" };
    const history = await page.history();
    const loaded = await Promise.all([
      page.reload(),
      page.reload({ headers: browser }),
      page.reload({ headers: { ...browser, "x-ai-sdk-version": "7.0.138" } }),
      pageOf(early, server.url, { id: page.id, messages: structuredClone(history) }),
    ]);
    for (const one of [page, ...loaded]) {
      await one.resumeStream();
      expect([one.status, plain(one.messages)]).toEqual(["ready", plain(history)]);
    }
    expect([shapeOf(page.lastMessage), loaded.map(({ responses }) => responses[0].status)]).toEqual([
      WHOLE,
      [200, 204, 200, 204],
    ]);

    await page.sendMessage({ text: "more" });
    await page.resumeStream();
    expect(page.responses.at(-1).status).toBe(204);
  });

  test("a page that comes back after the run has paused is asked for the approval", async () => {
    const { server, cut, latest } = await setUp([], {}, calling("pay"));
    const page = open(server.url);
    await Promise.all([page.sendMessage({ text: "hi" }), cut.then(server.restart)]);
    await expect.poll(async () => (await latest()).status, PATIENT).toBe("paused");
    await page.resumeStream();
    expect([page.texts, page.calls.map(({ state }) => state)]).toEqual([["hi", ""], ["approval-requested"]]);
  });

  async function expectLoadUnchanged(page: ReturnType<typeof open>) {
    const loaded = await page.reload();
    await loaded.resumeStream();
    expect([loaded.status, plain(loaded.messages)]).toEqual(["ready", plain(await page.history())]);
  }

  test("a page that loads a resumed run which was cancelled has no error", async () => {
    const stuck = { name: "stuck", beforeTool: (_, { signal }) => aborted(signal) };
    const { server, cut, latest } = await setUp([], { hooks: [stuck] }, calling("look"));
    const page = open(server.url);
    await Promise.all([page.sendMessage({ text: "hi" }), cut.then(server.restart)]);
    await server.post(`/v1/runs/${(await latest()).id}/cancel`);
    await expectLoadUnchanged(page);
  });

  test("a page that loads a resumed run keeps its denial", async () => {
    const { server, cut, ended } = await setUp([calling("pay")]);
    const page = open(server.url);
    await page.sendMessage({ text: "hi" });
    page.addToolApprovalResponse({ id: page.calls[0].approval.id, approved: false });
    await cut.then(server.restart);
    await ended();
    await expectLoadUnchanged(page);
  });

  test("a page that loads a resumed run does not wait again for a call that was withdrawn", async () => {
    const later = { name: "later", beforeTool: () => ({ ask: "Sure?", wait: false }) };
    const { server, cut } = await setUp([calling("pay")], { hooks: [later] });
    const page = open(server.url);
    await Promise.all([page.sendMessage({ text: "hi" }), cut.then(server.restart)]);
    const [call, run] = (await server.get("/v1/runs")).data;
    await server.events(run.id);
    await server.post(`/v1/runs/${call.id}/cancel`);
    await expectLoadUnchanged(page);
  });

  test("a page that loads a resumed run which a message joined has each part once", async () => {
    const { server, cut, ended } = await setUp();
    const page = open(server.url);
    const join = () => server.run({ threadId: page.id, input: "also", ifBusy: "join", background: true });
    await Promise.all([page.sendMessage({ text: "hi" }), cut.then(join).then(server.restart)]);
    await ended();
    const loaded = await page.reload();
    await loaded.resumeStream();
    expect(loaded.texts).toEqual(["hi", "Looking.", "also", "Right."]);
  });

  test(`a reply that is cut under an open stream ${major === 7 ? "is taken back" : "is an error"}`, async () => {
    // No hook can keep the news from a client, or put a part of the step that stands out of reach.
    const quiet = { name: "quiet", events: ["run.resumed", "step.start"], onEvent: () => null };
    const { server, loseStore, ended } = await setUp(LOOK, { hooks: [quiet] });
    const page = open(server.url);
    await Promise.all([page.sendMessage({ text: "hi" }), loseStore()]);
    await ended();
    const whole = WHOLE.filter((part) => part !== "step-start");
    expect(shapeOf((await page.history())[1])).toEqual(whole);
    if (major === 7) expect([page.status, shapeOf(page.lastMessage)]).toEqual(["ready", whole]);
    else expect(page.error.message).toContain("resume the stream");
  });
});

describe("AG-UI", () => {
  const shown = ({ messages }) =>
    messages.map(({ role, content, toolCalls = [] }) => [
      role,
      content,
      ...toolCalls.map((call) => call.function.name),
    ]);
  const START = [
    ["user", "hi"],
    ["assistant", "Looking.", "look"],
    ["tool", "{}"],
  ];
  const END = [
    ["reasoning", "Thought."],
    ["assistant", "Right."],
  ];
  /** The client cannot be made to forget its only reasoning, so that is left empty. */
  const BLANK = ["reasoning", ""];

  test("a client that runs again after a shutdown is given the same run, without its cut reply", async () => {
    const { server, cut, calls, ended } = await setUp();
    const { agent, run } = agUiClient(server.url);
    agent.addMessage({ id: "m1", role: "user", content: "hi", name: "Ann" });
    server.faults.holdsLease = true;
    const [events] = await Promise.all([run({ runId: "r1" }), cut.then(server.restart)]);
    expect(events.at(-1)).toMatchObject({ type: "RUN_ERROR", code: "interrupted" });

    // Another has only the question.
    const other = agUiClient(server.url);
    Object.assign(other.agent, { threadId: agent.threadId, messages: agent.messages.slice(0, 1) });
    const running = Promise.all([run(), other.run()]);
    await expect.poll(() => other.agent.messages.length, PATIENT).toBe(3);
    server.faults.holdsLease = false;
    for (const all of await running) expect(all.at(-1).outcome).toEqual({ type: "success" });
    expect(shown(agent)).toEqual([START[0], BLANK, ...START.slice(1), ...END]);
    expect([shown(other.agent), agent.messages[0].name]).toEqual([[...START, ...END], "Ann"]);

    await ended();
    other.agent.messages.length = 1;
    await other.run({ runId: "r1" });
    expect([shown(other.agent), calls()]).toEqual([[...START, ...END], 3]);
    other.agent.messages.length = 1;
    await other.run({ runId: "r2" });
    expect(shown(other.agent)).toEqual([START[0], ...END]);
  });

  test("a reply that is cut under an open stream is taken back", async () => {
    const { server, loseStore } = await setUp();
    const { agent, say } = agUiClient(server.url);
    const [events] = await Promise.all([say("hi"), loseStore()]);
    expect(events.at(-1).outcome).toEqual({ type: "success" });
    expect(shown(agent)).toEqual([...START, BLANK, ...END]);
  });

  test("taking a reply back leaves a joined message its files", async () => {
    const files = [{ mediaType: "text/plain", name: "note.txt", data: btoa("Soon") }];
    const job = { input: [{ role: "user", content: "more", files }], ifBusy: "join", background: true };
    const join = async (_, { threadId }) => void (await server.request("POST", "/v1/runs", { ...job, threadId }));
    const hooks = [{ name: "join", beforeTool: join }];
    const { server, loseStore } = await setUp(LOOK, { hooks, accepts: ["thread", "files"] });
    const { agent, say } = agUiClient(server.url);
    const [events] = await Promise.all([say("hi"), loseStore()]);
    expect(events.map(({ type }) => type)).toContain("MESSAGES_SNAPSHOT");
    const joined = agent.messages.find(({ content }) => content === "more");
    expect(joined).toMatchObject({ role: "user", metadata: { files: [{ name: "note.txt" }] } });
  });

  test("a client that keeps its own history comes back by sending its answers again", async () => {
    const { server, cut, tools } = await setUp([calling("locate"), calling("pay")], { accepts: [] });
    const { agent, run, say } = agUiClient(server.url);
    const [toolCallId] = (await say("hi")).at(-1).outcome.pendingToolCallIds;
    agent.addMessage({ id: "own", role: "tool", toolCallId, content: "Oslo" });
    const [{ id }] = (await run()).at(-1).outcome.interrupts;
    await Promise.all([run({ resume: [resolved(id)] }), cut.then(server.restart)]);

    const denied = await run({ resume: [resolved(id, { approved: false })] });
    expect(denied.at(-1)).toMatchObject({ type: "RUN_ERROR", code: "already_decided" });
    await run({ resume: [resolved(id)] });
    expect(shown(agent).filter(([, content]) => content !== "")).toEqual([
      ["user", "hi"],
      ["assistant", undefined, "locate"],
      ["tool", "Oslo"],
      ["assistant", undefined, "pay"],
      ["tool", "{}"],
      ...END,
    ]);
    expect(tools.pay.run).toHaveBeenCalledOnce();
  });
});

test("a gateway's repeated request fails if its reply is cut, and the next has only what stands", async () => {
  const { server, latest, cut, loseStore } = await setUp([calling("pay")]);
  const client = openaiClient(server.url, { "idempotency-key": "k" }, { maxRetries: 0 });
  const ask = () => client.chat.completions.stream({ model: "main", messages: [{ role: "user", content: "hi" }] });
  await expect(ask().finalContent()).rejects.toThrow("approval required");
  const { id, approvals } = await latest();
  const deciding = server.decide(id, approvals[0].approvalId);
  await cut;
  await expect(ask().on("content", loseStore).finalContent()).rejects.toThrow("the reply was cut");
  await deciding;
  expect(await ask().finalContent()).toBe("Right.");
});
