import { agentTool, createApp, demoModel, HookSet, tool } from "hookline";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serveScript } from "../support/app.ts";
import { spyTool } from "../support/tools.ts";

const noop = () => {};

describe("HookSet", () => {
  test("keeps hooks in order, and describes them by point", () => {
    const set = new HookSet();
    expect([set.isEmpty, set.has("onEvent"), set.describe()]).toEqual([true, false, {}]);
    set.push({ name: "a", onEvent: noop, afterRun: noop }).push({ name: "b", onEvent: noop });
    expect([set.isEmpty, set.has("onEvent"), set.has("beforeTool")]).toEqual([false, true, false]);
    expect([...set].map(({ name }) => name)).toEqual(["a", "b"]);
    expect(set.describe()).toEqual({ onEvent: ["a", "b"], afterRun: ["a"] });
    expect(() => set.push({ name: "a" })).toThrow('duplicate hook name "a"');
  });

  test("serves as `hooks`, and is closed once it has been read", async () => {
    const hooks = new HookSet([{ name: "answer", beforeRun: () => ({ respond: "from the set" }) }]);
    const server = await serveScript([], {}, { hooks });
    expect((await server.run()).body.output).toBe("from the set");
    expect(() => hooks.push({ name: "late" })).toThrow("in use");
  });
});

describe("a mistake in the startup module", () => {
  const model = demoModel();
  const agent = (more: object) => ({ agents: { a: { model, ...more } } });

  test.each([
    [
      { ...agent({}), hooks: [{ name: "h", onEvnet: noop }] },
      'hooks[0].onEvnet: unknown key "onEvnet"; did you mean "onEvent"?',
    ],
    [
      agent({ hooks: [{ name: "h", events: ["text.delt"] }] }),
      /agents\.a\.hooks\[0\]\.events\[0\].*did you mean "text\.delta"/,
    ],
    [agent({ hooks: [{ onEvent: noop }] }), "agents.a.hooks[0].name: Every hook needs a name"],
    [agent({ hooks: [{ name: "h", beforeTool: true }] }), "agents.a.hooks[0].beforeTool: Must be a function"],
    [
      { ...agent({ hooks: [{ name: "h" }] }), hooks: [{ name: "h" }] },
      'agents.a.hooks[0].name: duplicate hook name "h"',
    ],
    [
      agent({ tools: { shell: spyTool() }, hooks: [{ name: "h", match: ["shel"] }] }),
      'unknown tool "shel"; did you mean "shell"?',
    ],
    [agent({ tools: { t: agentTool({ agent: "b", description: "" }) } }), 'agents.a.tools.t: unknown agent "b"'],
    [agent({ tools: { "no spaces": spyTool() } }), "agents.a.tools.no spaces: A tool's name"],
    [
      agent({ tools: { t: tool({ description: "", input: z.object({ n: z.bigint() }), run: noop }) } }),
      "agents.a.tools.t.input",
    ],
    [agent({ instruction: "" }), 'agents.a.instruction: unknown key "instruction"; did you mean "instructions"?'],
    [agent({ model: "gpt" }), "agents.a.model: Must be a model"],
    [{ ...agent({}), limits: { toolMS: 1 } }, 'did you mean "toolMs"?'],
    [{ ...agent({}), hook: [] }, 'did you mean "hooks"?'],
    [{ ...agent({}), cors: ["example.com"] }, "cors[0]"],
    [{ ...agent({}), auth: { apiKeys: { undefined: "t" } } }, "environment variable"],
    [{ agents: {} }, "at least one agent"],
    [undefined, "expected object"],
  ])("stops startup with its path: %#", async (config, message) => {
    await expect(createApp(config)).rejects.toThrow(message);
  });

  test("never quotes an API key", async () => {
    const error = await createApp({ ...agent({}), auth: { apiKeys: { "the-key": 7 } } }).catch((error) => error);
    expect(error.message).toContain("auth.apiKeys");
    expect(error.message).not.toContain("the-key");
  });

  test("is looked for after a promise or an async function has given the module", async () => {
    for (const source of [Promise.resolve(agent({})), async () => agent({})]) {
      const app = await createApp(source);
      expect((await app.fetch(new Request("http://localhost/healthz"))).status).toBe(200);
      await app.close();
    }
  });
});
