import { readdirSync } from "node:fs";
import { describe, expect, type TestContext, test } from "vitest";
import { runCli } from "../support/cli.ts";

const SECRET = `ghp_${"Zq7Xw2Kp9Lm4Vb8Nc3Rt6Hy1Jd5Fg0SaQe8U"}`;

/** Every real part leaves a file behind if it is touched. */
const module = (hooks: string, rest = "") => `
import { writeFileSync } from "node:fs";
import { agentTool, mask, redact, tool } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import * as z from "zod";
const touch = (name) => () => writeFileSync(name, "");
const model = { name: "real", stream: touch("model") };
const input = z.object({ command: z.string().refine(touch("schema")), retries: z.number() });
const shell = tool({ description: "", input, run: touch("tool"), close: touch("close") });
const scrub = (text) => text.replace(/ghp_\\w{36}/g, "[GONE]");
export default {
  agents: { main: { model, tools: { shell }, compaction: { maxTokens: 1, keepLast: 0, model } } },
  hooks: [${hooks}],
  store: sqliteStore("real.db"),
  log: { messages: true, write: touch("log") },
  ${rest}
};`;

async function check({ onTestFinished }: TestContext, config: string, args = ["--secret", SECRET]) {
  const result = await runCli(["check", ...args], { config, onTestFinished });
  expect(readdirSync(result.cwd).sort()).toEqual(["hookline.config.ts", "node_modules"]);
  const rows = result.stdout.split("\n").map((line) => line.trim().split(/ {2,}/));
  const cells = (channel: string, mode = "stream") => rows.findLast(([a, b]) => a === channel && b === mode)?.slice(2);
  /** The cells for stream, response, store and log, in the last table. */
  const row = (channel: string, mode?: string) => cells(channel, mode)?.slice(0, 4);
  return { ...result, row, provider: (channel: string) => cells(channel)?.[4] };
}

describe.concurrent("hookline check", { timeout: 120_000 }, () => {
  test("validates, and says which routes skip which hooks", async (context) => {
    const valid = await check(context, module('redact(), { name: "shout", onEvent() {} }'), []);
    expect(valid.code).toBe(0);
    expect(valid.stdout).toMatch(/onText +redact +on every route/);
    expect(valid.stdout).toContain("blocking runs skip onEvent of shout");
    const invalid = await check(context, module('{ name: "h", match: "shel", beforeTool() {} }'), []);
    expect(invalid).toMatchObject({ code: 1, stderr: expect.stringContaining('did you mean "shell"') });
  });

  test("asks for the prices that a budget needs, and spends none of that budget", async (context) => {
    const limits = "limits: { costPerDay: { tenant: 1 }, tokensPerDay: { tenant: 1 } },";
    const unpriced = await check(context, module("", limits), []);
    expect(unpriced).toMatchObject({ code: 1, stderr: expect.stringContaining('the model "real" has no price') });
    const agents = "agents: { main: { model: { ...model, price: { input: 1, output: 1 } } } },";
    const priced = await check(context, module('redact({ values: ["hunter"] })', limits + agents), [
      "--secret",
      "hunter",
    ]);
    expect(priced).toMatchObject({ code: 0, stdout: expect.stringContaining("The secret stayed in") });
  });

  test("says which presets are on, and what an internal agent's hooks skip", async (context) => {
    const agents = `agents: {
      main: { model, hooks: [redact({ presets: ["pii"] }), mask()] },
      inner: { model, internal: true, hooks: [{ name: "shout", onEvent() {} }] },
    },`;
    const { stdout } = await check(context, module("", agents), []);
    expect(stdout).toContain("Presets of redact: secrets off, pii on\n  Presets of mask: secrets on, pii on");
    expect(stdout).toMatch(/Agent inner \(internal\).*blocking runs skip onEvent of shout/s);
  });

  test("shows what the provider is sent, which is a leak only where there is a mask", async (context) => {
    const [bare, masked, wrong] = await Promise.all(
      ["", "mask()", 'mask({ presets: ["pii"] })'].map((hook) => check(context, module(`redact(), ${hook}`))),
    );
    const column = ({ provider }) => ["input", "text", "tool result", "tool error", "custom event"].map(provider);
    expect([bare.code, ...column(bare)]).toEqual([0, "sent 1/1", "-", "sent 3/3", "sent 1/1", "clean"]);
    expect([masked.code, ...column(masked)]).toEqual([0, "clean", "-", "clean", "clean", "clean"]);
    expect([wrong.code, ...column(wrong)]).toEqual([1, "LEAK 1/1", "-", "LEAK 3/3", "LEAK 1/1", "clean"]);
    expect(wrong.stdout).toContain("The secret leaked.\nmask() let it through");
  });

  test("passes redact() at every cut of a long secret, with hooks that read a tool's input and ask", async (context) => {
    const hooks = `redact(), { name: "ask", match: "shell", beforeTool: (call) => ({ ask: call.input.command.trim() }) }`;
    const secret = SECRET.padEnd(300, "k9Tz");
    const { code, stdout } = await check(context, module(hooks), ["--secret", secret]);
    expect(stdout).not.toMatch(/LEAK|reached|Zq7Xw2Kp/);
    expect(Number(/stayed in, over (\d+) runs/.exec(stdout)![1])).toBeGreaterThan(4 * 300);
    expect(code).toBe(0);
  });

  test("finds the leaks of a redactor that works delta by delta, and points to onText", async (context) => {
    const hook = `{ name: "naive", onEvent: (e) => e.type === "text.delta" ? { ...e, text: scrub(e.text) } : e }`;
    const { code, stdout, row } = await check(context, module(hook));
    expect(code).toBe(1);
    // All but the run in which the secret came whole.
    expect(row("text")).toEqual(["LEAK 40/41", "LEAK 40/41", "LEAK 40/41", "clean"]);
    expect(row("text", "blocking")).toEqual(["-", "LEAK 41/41", "LEAK 41/41", "clean"]);
    for (const channel of ["reasoning", "text cut off", "tool input", "tool result", "custom event"]) {
      expect(row(channel)![0]).toMatch(/^LEAK/);
    }
    for (const channel of ["tool error", "model error"]) expect(row(channel)![3]).toBe("LEAK 1/1");
    expect(row("input")![2]).toBe("LEAK 1/1");
    expect(stdout).toMatch(/onEvent \(naive\).*\n.*onText/);
  });

  test.for([
    [7, 0],
    [8, 1],
  ])("with %i characters left showing, in capitals, exits with %i", async ([kept, exit], context) => {
    const hook = `{ name: "mask", onText() {
      let held = "";
      const mask = () => held.replace(/ghp_\\w*/g, (key) => key.slice(0, ${kept}).toUpperCase());
      return { push: (text) => ((held += text), ""), flush: mask };
    } }`;
    expect((await check(context, module(hook))).code).toBe(exit);
  });

  test("finds a channel that the filter leaves out, and what a hook prints", async (context) => {
    const hooks = `redact({ channels: ["input", "text", "toolInput", "toolOutput", "custom", "notice"] }),
      { name: "noisy", onError: (error) => console.error(error) }`;
    const { row, stderr } = await check(context, module(hooks));
    expect(row("text")).toEqual(["clean", "clean", "clean", "clean"]);
    expect(row("reasoning")![0]).toBe("LEAK 41/41");
    expect(row("model error")).toEqual(["clean", "clean", "clean", "LEAK 1/1"]);
    expect(stderr).toBe("");
  });

  test.for([
    ['beforeInbound: ({ metadata }) => metadata?.user ? undefined : { block: "who?" }', "the request was refused"],
    ['beforeRun: (_, { metadata }) => metadata.user ? undefined : { respond: "no" }', "the model was not called"],
    ["transformContext: (_, { metadata }) => void metadata.user.length", 'hook "gate" failed'],
  ])("calls nothing clean that it did not reach: %s", async ([point, why], context) => {
    const config = module(`redact(), { name: "gate", ${point} }`);
    const { code, stdout } = await check(context, config);
    expect(stdout).not.toContain("clean");
    expect(stdout).toContain(`Not reached, because ${why}`);
    expect(code).toBe(2);
    expect((await check(context, config, ["--secret", SECRET, "--metadata", '{"user":"a"}'])).code).toBe(0);
  });

  test("says so when a hook never lets a tool run", async (context) => {
    const hooks = 'redact(), { name: "never", match: "shell", beforeTool: () => ({ block: "no" }) }';
    const { code, stdout, row } = await check(context, module(hooks));
    expect(row("tool result")![0]).toBe("partly reached");
    expect(stdout).toContain("the tool did not run: tool result (shell, as text)");
    expect(code).toBe(0);
  });

  test("probes an internal agent under the hooks that it inherits", async (context) => {
    const agents = (hooks: string) => `agents: {
      main: { model, hooks: [${hooks}], tools: { ask: agentTool({ agent: "inner", description: "" }) } },
      inner: { model, tools: { shell }, internal: true },
    },`;
    const guarded = await check(context, module("", agents("redact()")));
    expect(guarded.stdout).toContain("out of inner, under main");
    expect(guarded.stdout).not.toMatch(/LEAK|reached/);
    // Only the store sees a sub-agent's reasoning.
    const bare = await check(context, module("", agents("")));
    expect(bare.row("reasoning")).toEqual(["clean", "clean", "LEAK 41/41", "clean"]);
  });
});
