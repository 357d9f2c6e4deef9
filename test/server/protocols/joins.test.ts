// Joined input, outcomes and edits, as the protocols' own clients come to hold them.

import { HttpAgent as Oldest } from "ag-ui-client-oldest";
import * as strict from "ai6-strict";
import * as v7 from "ai7";
import { describe, expect, test } from "vitest";
import { serveScript } from "../../support/app.ts";
import { serveShop } from "../../support/shop.ts";
import { aborted, PATIENT, spyTool } from "../../support/tools.ts";
import { agUiClient, openaiClient } from "./clients.ts";
import { as, PEOPLE, pageOf, plain } from "./use-chat.ts";

type Shop = Awaited<ReturnType<typeof serveShop>>;

const quiet = (shop: Shop) =>
  expect.poll(async () => (await shop.get("/v1/runs?status=running")).data, { ...PATIENT, interval: 5 }).toEqual([]);

/** Has "more" join the run that `send` starts. */
async function joining<T>(shop: Shop, threadId: string, send: () => Promise<T>) {
  const { reached, release } = shop.hold();
  const sending = send();
  await reached;
  await shop.join(threadId, "more");
  release();
  return sending;
}

const outline = (messages) =>
  messages.map(({ role, parts }) => {
    const shown = parts.filter(({ type }) => type !== "step-start");
    return `${role}: ${shown.map(({ type, text, state }) => text ?? state ?? type.replace("data-hookline-", "")).join(", ")}`;
  });

const ASKED = ["user: refund", "assistant: input-available, pending, Asked."];
const TOLD = ["user: refund", "assistant: Asked."];
const JOINED = ["user: hi", "assistant: Re: hi", "user: more", "assistant: Re: more"];

describe.each([
  ["7", v7],
  ["6.0.100", strict],
])("useChat in ai %s", (_, sdk) => {
  test("has a joined message in its place, and keeps what came before when that is edited", async () => {
    const shop = await serveShop();
    const page = pageOf(sdk, shop.url, { id: "t" });
    await joining(shop, "t", () => page.sendMessage({ text: "hi" }));
    expect(outline(page.messages)).toEqual(["user: hi", "assistant: Re: hi, joined, Re: more"]);
    const loaded = await page.reload();
    expect(outline(loaded.messages)).toEqual(JOINED);
    expect(page.lastMessage.parts[2].data).toEqual(loaded.messages[2]);

    for (const text of ["less", "least"]) {
      await loaded.sendMessage({ text, messageId: loaded.messages[2].id });
      expect(shop.lastRead()).toEqual(["hi", "Re: hi", text]);
      expect(outline(await loaded.history())).toEqual(outline(loaded.messages));
    }
  });

  test("shows a call as pending through later messages, and then its outcome", async () => {
    const shop = await serveShop();
    const page = pageOf(sdk, shop.url, { id: "t" });
    await page.sendMessage({ text: "refund" });
    expect(outline(page.messages)).toEqual(ASKED);
    await page.sendMessage({ text: "when?" });
    expect(plain(await page.history())).toEqual(plain(page.messages));

    const { reached, release } = shop.hold();
    await shop.decide({ decision: "approve", input: { amount: 2 } });
    await reached;
    const loaded = await page.reload();
    expect(outline(loaded.messages).slice(0, 2)).toEqual(ASKED);
    const resumed = loaded.resumeStream();
    await expect.poll(() => loaded.calls.length, PATIENT).toBe(2);
    release();
    await resumed;
    const history = await page.history();
    const outcome = expect.stringMatching(/^assistant: output-available, outcome, Re: .*refund 2/);
    expect(outline(history)).toEqual([...TOLD, "user: when?", "assistant: Re: when?", outcome]);
    expect(history.at(-1).parts[0]).toMatchObject({ type: "tool-refund", input: { amount: 2 }, output: "refund 2" });
    if (sdk === v7) expect(plain(loaded.lastMessage)).toEqual(history.at(-1));

    const again = await page.reload();
    await again.regenerate();
    expect(again.refusal.message).toContain("cannot be regenerated");
  });
});

describe("a chat's next message", () => {
  async function asked() {
    const shop = await serveShop();
    const page = pageOf(v7, shop.url, { id: "t" });
    await page.sendMessage({ text: "refund" });
    return { shop, page };
  }

  test("does not withdraw a call of the run that it cancels", async () => {
    const gate = Promise.withResolvers<void>();
    const stall = async ({ length }, { signal }) => {
      if (length !== 3) return;
      gate.resolve();
      await aborted(signal);
    };
    const shop = await serveShop({ hooks: [{ name: "stall", transformContext: stall }] });
    const first = pageOf(v7, shop.url, { id: "t" }).sendMessage({ text: "refund" });
    await gate.promise;
    await pageOf(v7, shop.url, { id: "t" }).sendMessage({ text: "when?" });
    await first;
    expect((await shop.get("/v1/runs?status=cancelled")).data).toHaveLength(1);
    expect([(await shop.decide()).status, shop.ran]).toEqual(["completed", ["refund 5"]]);
  });

  test.each(["is reading", "has yet to read", "is paused with"])("keeps an outcome that its run %s", async (when) => {
    const { shop, page } = await asked();
    const [{ id, approvals }] = (await shop.get("/v1/runs?status=paused")).data;
    if (when === "is paused with") await page.sendMessage({ text: "pay" });
    const held = when === "is paused with" ? undefined : shop.hold();
    if (when === "has yet to read") await Promise.all([shop.join("t", "slow"), held.reached]);
    await shop.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, { decision: "approve" });
    await held?.reached;
    await page.sendMessage({ text: "well?" });
    expect(shop.lastRead().slice(-2)).toEqual(["refund 5", "well?"]);
    const refunds = (await page.reload()).calls.filter(({ type }) => type === "tool-refund");
    expect(refunds).toMatchObject([{ state: "output-available", output: "refund 5" }]);
  });

  test("leaves no call pending that was withdrawn, or whose outcome an edit took away", async () => {
    const { shop, page } = await asked();
    await page.sendMessage({ text: "refund" });
    await shop.post(`/v1/runs/${(await shop.get("/v1/runs?status=paused")).data[0].id}/cancel`);
    await page.sendMessage({ text: "when?" });
    await shop.decide();
    await quiet(shop);
    await page.sendMessage({ text: "well?", messageId: page.messages[4].id });
    expect((await page.reload()).calls).toMatchObject([
      { errorText: "The call was withdrawn." },
      { output: "refund 5" },
    ]);
  });
});

test("a blocking run's joined message has its place in a chat", async () => {
  const shop = await serveShop();
  await joining(shop, "t", () => shop.run({ threadId: "t", input: "hi" }));
  expect(outline(await pageOf(v7, shop.url, { id: "t" }).history())).toEqual(JOINED);
});

test("a call that is asked about twice shows the approval that waits, and then the input that ran", async () => {
  const own = ({ input }) => ({ ask: "Yours?", ...(input.amount < 10 && { by: "user" }) });
  const hooks = [{ name: "own", beforeTool: own }];
  const script = [{ calls: [{ name: "pay", input: { amount: 5 } }] }, "Done."];
  const server = await serveScript(script, { accepts: ["thread"], tools: { pay: spyTool() }, hooks }, { auth: PEOPLE });
  const page = pageOf(v7, server.url, { headers: as("ann") });
  await page.sendMessage({ text: "pay" });
  const decide = (key: string, id: string, more = {}) =>
    server.as(key).post(`/v1/runs/${page.lastMessage.id}/approvals/${id}`, { decision: "approve", ...more });
  const { body } = await decide("ann", page.calls[0].approval.id, { input: { amount: 50 } });
  const id = body.approvals[0].approvalId;
  const [waiting] = (await page.reload()).calls;
  expect([waiting.state, plain(waiting.approval)]).toEqual(["approval-requested", { id }]);
  await decide("sue", id, { input: { amount: 20 } });
  expect((await page.reload()).calls).toMatchObject([{ state: "output-available", input: { amount: 20 } }]);
});

test("an approval shows rememberAs, and a late approver is told that it was withdrawn", async () => {
  const shop = await serveShop({ accepts: [] }, { auth: PEOPLE });
  const page = pageOf(v7, shop.url, { headers: as("ann") });
  await page.sendMessage({ text: "pay" });
  const { approvalId, rememberAs } = page.lastMessage.parts.at(-1).data;
  expect(rememberAs).toBe("payments");
  await shop.as("ann").post(`/v1/runs/${page.lastMessage.id}/cancel`);

  const staff = pageOf(v7, shop.url, { headers: as("sue"), messages: page.messages, sendAutomaticallyWhen: undefined });
  await staff.addToolApprovalResponse({ id: approvalId, approved: true });
  await staff.sendMessage();
  expect(staff.refusal).toMatchObject({ code: "already_decided", details: { outcome: "withdrawn" } });
  const resume = [{ interruptId: approvalId, status: "resolved", payload: { approved: true } }];
  expect(await agUiClient(shop.url, as("sue")).run({ resume })).toMatchObject([{ metadata: { outcome: "withdrawn" } }]);
});

test("an edit of a later message does not lose the outcome that followed it", async () => {
  const shop = await serveShop();
  await shop.run({ threadId: "t", input: "refund" });
  let { id } = (await shop.run({ threadId: "t", input: "when?" })).body;
  await shop.decide();
  await quiet(shop);
  for (const input of ["how long?", "well?"]) {
    ({ id } = (await shop.run({ input, replace: id })).body);
    expect(shop.lastRead().slice(-4)).toEqual(["Asked.", input, "", "refund 5"]);
  }
  const later = (await shop.run({ threadId: "t", input: "thanks" })).body;
  await shop.run({ input: "thank you", replace: later.id });
  expect(shop.lastRead().filter((text) => text === "refund 5")).toEqual(shop.ran);
});

test("an edit that a hook answers is not put to the model for an outcome's sake", async () => {
  const beforeRun = ({ input }) => (input[0].content === "never mind" ? { respond: "As you wish." } : undefined);
  const shop = await serveShop({ hooks: [{ name: "polite", beforeRun }] });
  await shop.run({ threadId: "t", input: "refund" });
  const { id } = (await shop.run({ threadId: "t", input: "when?" })).body;
  await shop.decide();
  await quiet(shop);
  expect((await shop.run({ input: "never mind", replace: id })).body.output).toBe("As you wish.");
});

test("an outcome waits while a gateway's run has the thread, and is read after it", async () => {
  const shop = await serveShop({ accepts: ["thread", "tools", "passthrough"] });
  await shop.run({ threadId: "t", input: "refund" });
  const [{ id, approvals }] = (await shop.get("/v1/runs?status=paused")).data;
  const { completions } = openaiClient(shop.url, { "x-thread-id": "t" }).chat;
  const tools = [{ type: "function", function: { name: "locate" } }];
  const messages = [{ role: "user", content: "locate" }];
  const { message } = (await completions.create({ model: "main", tools, messages })).choices[0];

  const deciding = shop.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, { decision: "approve" });
  await expect.poll(async () => (await shop.get(`/v1/runs/${id}`)).items.at(-1).output, PATIENT).toBe("refund 5");
  messages.push(message, { role: "tool", tool_call_id: message.tool_calls[0].id, content: "Oslo" });
  const { choices } = await completions.create({ model: "main", tools, messages });
  expect(choices[0].message.content).toBe('Re: "Oslo"');

  expect((await deciding).body.status).toBe("completed");
  await quiet(shop);
  expect(shop.lastRead().slice(-3)).toEqual(['Re: "Oslo"', "", "refund 5"]);
});

describe("AG-UI", () => {
  const said = ({ messages }) => messages.map(({ role, content }) => `${role}: ${content}`);

  test("has a joined message in its place, and keeps what came before when that is asked again", async () => {
    const shop = await serveShop();
    const { agent, say, run } = agUiClient(shop.url);
    await joining(shop, agent.threadId, () => say("hi"));
    expect(said(agent)).toEqual(JOINED);
    agent.setMessages(agent.messages.slice(0, -1));
    await run();
    expect([said(agent), shop.lastRead()]).toEqual([JOINED, ["hi", "Re: hi", "more"]]);
  });

  test("gives it to the oldest client as a custom event", async () => {
    const shop = await serveShop();
    const initialMessages = [{ id: "m1", role: "user", content: "hi" }];
    const agent = new Oldest({ url: `${shop.url}/v1/ag-ui/main`, threadId: "t", initialMessages });
    const values = [];
    await joining(shop, "t", () => agent.runAgent({}, { onCustomEvent: ({ event }) => void values.push(event.value) }));
    expect([values, agent.messages.at(-1)]).toMatchObject([[{ text: "more" }], { content: "Re: more" }]);
  });

  test("marks a call as pending, and shows an outcome that joins", async () => {
    const shop = await serveShop();
    const { say } = agUiClient(shop.url);
    const resultIn = (events) => events.find(({ type }) => type === "TOOL_CALL_RESULT");
    const { status, pendingRunId } = resultIn(await say("refund")).metadata;
    const { reached, release } = shop.hold();
    const events = say("when?");
    await reached;
    expect([status, (await shop.decide()).id]).toEqual(["pending", pendingRunId]);
    release();
    expect(resultIn(await events)).toMatchObject({ content: "refund 5", metadata: { outcomeOf: pendingRunId } });
  });
});

describe("Responses", () => {
  test("goes on from a response with the outcome that has come since", async () => {
    const shop = await serveShop();
    const { responses } = openaiClient(shop.url);
    const { id } = await responses.create({ model: "main", input: "refund" });
    await shop.decide();
    await quiet(shop);
    await responses.create({ model: "main", input: "well?", previous_response_id: id });
    expect(shop.lastRead().slice(-3)).toEqual(["refund 5", 'Re: "refund 5"', "well?"]);
  });

  test("never gives a joined message as the model's", async () => {
    const shop = await serveShop({ accepts: ["tools"] });
    const { responses } = openaiClient(shop.url, { "x-thread-id": "t" });
    const { reached, release } = shop.hold();
    const tools = [{ type: "function", name: "locate", parameters: {} }];
    const response = responses.create({ model: "main", input: "hi", tools });
    await reached;
    await shop.join("t", "locate");
    release();
    expect(await response).toMatchObject({ output_text: "Re: hi", output: [{}, { name: "locate" }] });
  });
});
