import {
  type AgentConfig,
  agentTool,
  confine,
  createApp,
  demoModel,
  type Hook,
  type MaskOptions,
  mask,
  tool,
} from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serveScript } from "../../support/app.ts";
import { cuts, LABELLED, placeholdersIn } from "./support.ts";

const VALUE = 'sword",fish\\';
const INPUT = `code word: ${VALUE}`;

const fields = z.object({ to: z.unknown(), body: z.unknown() }).partial();
const echo = tool({ description: "", input: fields, run: (input) => input });
const tools = { send: echo, search: echo };

/** What each call is given, with `@` for the placeholder in the model's arguments and in the result. */
async function given(
  restoreFor: MaskOptions["restoreFor"],
  name: string,
  json: string,
  cut = (text: string) => [[text]],
) {
  let placeholder = "";
  const { items } = await testRun(
    { hooks: [mask({ ...LABELLED, restoreFor })], tools },
    (request, call) => {
      placeholder = placeholdersIn(request)[0]!;
      const calls = cut(json.replaceAll("@", placeholder)).map((pieces) => ({ name, arguments: pieces }));
      return call === 0 ? { calls } : "done";
    },
    { input: INPUT },
  );
  const outputs = items.flatMap((item) => (item.type === "tool_result" ? [JSON.stringify(item.output)] : []));
  return [...new Set(outputs)].map((output) => JSON.parse(output.replaceAll(placeholder, "@")));
}

describe("restoreFor by argument", () => {
  test.each([
    ['{"to":"@","body":"@"}', { to: VALUE, body: "@" }],
    ['{ "body" : "@", "t\\u006f" : ["@", {"a,": "@"}] }', { to: [VALUE, { "a,": VALUE }], body: "@" }],
    ['{"body":{"to":"@"},"to":1}', { to: 1, body: { to: "@" } }],
    ['{"body":"\\",\\"to\\":\\"@"}', { body: '","to":"@' }],
    ['{"to":"\\\\","body":"@"}', { to: "\\", body: "@" }],
    ['{"to":{"a":["}"]},"body":["@"]}', { to: { a: ["}"] }, body: ["@"] }],
  ])("restores only the named argument of %s, at every cut", async (json, expected) => {
    expect(await given({ send: ["to"] }, "send", json, cuts)).toEqual([expected]);
  });

  test("restores nothing for a tool that it does not name", async () => {
    expect(await given({ send: ["to"] }, "search", '{"to":"@"}')).toEqual([{ to: "@" }]);
    expect(await given({}, "send", '{"to":"@"}')).toEqual([{ to: "@" }]);
  });

  test("refuses what is no list of names", () => {
    expect(() => mask({ restoreFor: { send: "to" } } as never)).toThrow(
      /restoreFor\.send: expected an array of argument/,
    );
  });
});

describe("at startup", () => {
  async function warnings(hooks: Hook[], agents: Record<string, Partial<AgentConfig>>) {
    const logged: string[] = [];
    const withModels = Object.entries(agents).map(([name, agent]) => [name, { model: demoModel(), ...agent }]);
    const log = { write: ({ level, msg }) => void (level === "warn" && logged.push(msg)) };
    await (await createApp({ agents: Object.fromEntries(withModels), hooks, log })).close();
    return logged;
  }
  const start = (restoreFor: MaskOptions["restoreFor"], agent: Partial<AgentConfig> = { tools }) =>
    warnings([mask({ restoreFor })], { main: agent });

  test("a name that is no tool or argument stops it, unless it may be a caller's", async () => {
    await expect(start({ sned: ["to"] })).rejects.toThrow(
      'mask().restoreFor: unknown tool "sned"; did you mean "send"?',
    );
    await expect(start({ send: ["too"] })).rejects.toThrow(
      'restoreFor.send: unknown argument "too"; did you mean "to"?',
    );
    expect(await start({ theirs: ["to"] }, { accepts: ["tools"] })).toEqual([]);
  });

  test("a wrong name in a released form is only warned of", async () => {
    expect(await start(["sned", /x/])).toEqual(['hook "mask": restoreFor: unknown tool "sned"; did you mean "send"?']);
  });

  const ask = { ask: agentTool({ agent: "sub", description: "" }) };
  const sub = { internal: true, tools };

  test.each<[string, Hook[], Record<string, Partial<AgentConfig>>, boolean]>([
    ["tools", [mask()], { main: { tools } }, true],
    ["a caller's tools", [mask()], { main: { accepts: ["tools"] } }, true],
    ["a sub-agent's tools", [], { main: { hooks: [mask()], tools: ask }, sub }, true],
    ["a sub-agent's own mask", [], { main: { tools: ask }, sub: { ...sub, hooks: [mask()] } }, true],
    ["another agent's confine", [mask()], { main: { tools }, other: { tools, hooks: [confine()] } }, true],
    ["no tools", [mask()], { main: { accepts: ["instructions"] } }, false],
    ["only another agent's tools", [], { main: { hooks: [mask()] }, other: { tools } }, false],
    ["a sub-agent that has only itself", [mask()], { main: { tools: ask }, sub: { ...sub, tools: ask } }, false],
    ["restoreFor", [mask({ restoreFor: /./ })], { main: { tools } }, false],
    ["confine", [mask(), confine({ name: "renamed" })], { main: { tools } }, false],
    ["a parent's confine", [mask()], { main: { hooks: [confine()], tools: ask }, sub }, false],
    ["a hook that says that it confines", [mask(), { name: "own", confines: true }], { main: { tools } }, false],
  ])("whether it warns of a mask with %s", async (_, hooks, agents, warns) => {
    const warning = expect.stringMatching(
      /^hook "mask": restores values for every tool of "main", and nothing confines/,
    );
    expect(await warnings(hooks, agents)).toEqual(warns ? [warning] : []);
  });
});

test("the trace counts restorations by tool, across a pause, and has no name that the model made up", async () => {
  const script = (request: unknown, step: number) => {
    const [to] = placeholdersIn(request);
    const call = (name: string) => ({ name, input: { to, body: to } });
    return [{ calls: ["send", "made_up"].map(call) }, { calls: ["send", "search"].map(call) }][step] ?? `Sent ${to}`;
  };
  let asks = 0;
  const once = { name: "once", beforeTool: () => (asks++ === 0 ? { ask: "sure?" } : undefined) };
  const server = await serveScript(script, { tools }, { hooks: [mask(LABELLED), once] });
  const { id, approvals } = (await server.run({ input: INPUT })).body;
  await server.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, { decision: "approve" });
  const { hooks } = await server.get(`/v1/runs/${id}/trace`);
  expect(hooks.find(({ name }) => name === "mask").restorations).toEqual({ send: 4, search: 2 });
});
