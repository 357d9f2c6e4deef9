// confine() with what people do to a run that is under way: joining it, deciding later, editing and remembering.

import { type AgentConfig, agentTool, confine, type Hook, tool } from "hookline";
import { type Script, type ScriptStep, scriptedModel } from "hookline/testing";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serve, serveScript } from "../../support/app.ts";
import { calling, PATIENT } from "../../support/tools.ts";
import { blocking, EVIL, MAIL, mailTools, OPTIONS, PARTNER, READ, send } from "./support.ts";

const asking = (match: string, more = {}): Hook => ({
  name: "ask",
  match,
  beforeTool: () => ({ ask: "Sure?", ...more }),
});

async function assistant(script: ScriptStep[], hooks: Hook[], agent: Partial<AgentConfig> = {}) {
  const { tools, ran } = mailTools();
  const replies: Script = (_, i) => script[i] ?? "Done.";
  const server = await serveScript(replies, {
    accepts: ["files", "tools"],
    hooks,
    tools: { ...tools, ...agent.tools },
  });
  const approve = ({ id, approvals }, more = {}) =>
    server.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, { decision: "approve", ...more });
  return { ...server, approve, sentTo: () => ran.map(({ input }) => input.to) };
}

describe("input that joins a run", () => {
  const said = { role: "user", content: `Tell ${PARTNER}` };
  const history = (name: string) => [
    { role: "assistant", content: MAIL, toolCalls: [{ callId: "c", name, input: {}, output: MAIL }] },
    said,
  ];

  test.each([
    ["only a person's words", [said], [EVIL, PARTNER]],
    ["a file", [{ ...said, files: [{ mediaType: "text/plain", data: btoa(MAIL) }] }], [PARTNER]],
    ["a result of a caller's tool", history("browse"), [PARTNER]],
    ["a result that is left out", history("readMail"), [PARTNER]],
  ])("is judged by what it holds: %s", async (_, input, sent) => {
    const script = [calling("contacts", { name: "Ann" }), send(EVIL), send(PARTNER)];
    const server = await assistant(script, [asking("contacts"), blocking()]);
    const paused = (await server.run({ threadId: "t" })).body;
    await server.run({ threadId: "t", input, ifBusy: "join", background: true });
    await server.approve(paused);
    expect(server.sentTo()).toEqual(sent);
  });
});

test("a call that does not wait taints the thread by its outcome, and not before", async () => {
  const script = [READ, send("first@outside.invalid"), "Asked.", send(EVIL)];
  const later = asking("readMail", { wait: false });
  const server = await assistant(script, [later, confine({ trusted: ["sendMail"], otherwise: "block" })]);
  await server.run();
  await server.approve((await server.get("/v1/runs?status=paused")).data[0]);
  await expect.poll(() => server.model.requests, PATIENT).toHaveLength(5);
  expect(server.sentTo()).toEqual(["first@outside.invalid"]);
});

test("what its sub-agent has learnt reaches a run that is under way", async () => {
  const { tools, ran } = mailTools();
  const joined = Promise.withResolvers<string>();
  const script = [READ, send(PARTNER), calling("helper", { input: "Find Bob" }), joined.promise, send(PARTNER)];
  const model = scriptedModel((_, i) => script[i] ?? "Done.");
  const server = await serve({
    agents: {
      main: { model, tools: { ...tools, helper: agentTool({ agent: "helper", description: "" }) } },
      helper: { model: scriptedModel([calling("contacts", { name: "Bob" }), "Found."]), tools, internal: true },
    },
    hooks: [
      asking("helper", { wait: false }),
      confine({ ...OPTIONS, harmless: ["contacts", "helper"], otherwise: "block" }),
    ],
  });
  const running = server.run();
  await expect.poll(() => model.requests, PATIENT).toHaveLength(4);
  const [{ id, approvals }] = (await server.get("/v1/runs?status=paused")).data;
  await server.decide(id, approvals[0].approvalId);
  joined.resolve("Asked.");
  await running;
  expect(ran.map(({ input }) => input.to)).toEqual([PARTNER]);
});

test.each([
  ["a text", "No one."],
  ["an object", { found: false }],
])("what the model wrote is not trusted for being in the edited arguments beside %s", async (_, output) => {
  const input = z.object({ name: z.string(), note: z.string() });
  const contacts = tool({ description: "", input, run: () => output });
  const note = `${EVIL} #drop\t`;
  const script = [READ, calling("contacts", { name: "a", note }), send(EVIL), send("#drop"), send("#drop\\t")];
  const server = await assistant(script, [asking("contacts"), blocking()], { tools: { contacts } });
  const { body } = await server.approve((await server.run()).body, { input: { name: "b", note } });
  expect([body.status, server.model.requests.length, server.sentTo()]).toEqual(["completed", 6, []]);
});

test("a decision that is remembered for another hook does not answer confine()", async () => {
  const hooks = [asking("sendMail", { rememberAs: "mail" }), confine(OPTIONS)];
  const server = await assistant([READ, send("one@outside.invalid"), send("ann@corp.example"), send(EVIL)], hooks);
  const { body } = await server.approve((await server.run()).body, { remember: true });
  expect([server.sentTo(), body.approvals[0].input]).toEqual([
    ["one@outside.invalid", "ann@corp.example"],
    { to: EVIL },
  ]);
});
