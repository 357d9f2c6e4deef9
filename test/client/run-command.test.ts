import { existsSync } from "node:fs";
import { join } from "node:path";
import { tool } from "hookline";
import { expect, test } from "vitest";
import * as z from "zod";
import { serve, serveScript } from "../support/app.ts";
import { COMMANDS, RUNTIMES, runCli, spawnCli } from "../support/cli.ts";
import { guardedPay, heldModel } from "./support.ts";

const pay = (amount: number) => ({ name: "pay", input: { amount } });

/** Runs the CLI with this on its stdin. */
const typing = (text: string, runtime = "bun") => ({
  command: ["sh", "-c", 'printf %s "$TYPED" | "$@"', "sh", ...COMMANDS[runtime]],
  env: { TYPED: text },
});

const CONFIG = String.raw`
import { redact, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";
const model = scriptedModel([
  { reasoning: "thinking", calls: [{ name: "echo", input: { say: "ls\u202e" } }] },
  ["hunter", "2 \u001b", "[2J\u009b\u0007\rdone"],
]);
const echo = tool({ description: "Echoes", input: z.object({ say: z.string() }), run: () => "echoed" });
export default {
  agents: { other: { model: scriptedModel([]) }, main: { model, tools: { echo } } },
  hooks: [redact({ values: ["hunter2"] }), { name: "ask", beforeTool: () => ({ ask: "be sure" }) }],
  auth: () => null,
};`;

test.each(RUNTIMES)("runs a startup module on %s, with no server, key or database", async (runtime) => {
  const options = { ...typing("y\r\n", runtime), config: CONFIG };
  const { code, cwd, stdout, stderr } = await runCli(["run", "--agent", "main", "say", "it"], options);
  expect(stdout).toBe("[REDACTED] [2Jdone\n");
  expect(stderr).toContain('thinking\n→ echo {"say":"ls\\u202e"}\necho needs approval: be sure');
  expect(stderr).toContain('← echo ok "echoed"');
  expect([code, existsSync(join(cwd, ".hookline"))]).toEqual([0, false]);
});

test("asks about each call on a server, and denies at the end of input", async () => {
  const { agent, paid } = guardedPay();
  const server = await serveScript([{ calls: [pay(1), pay(2), pay(3)] }, "ok"], agent, {
    auth: { apiKeys: { k: "a" } },
  });
  const args = ["run", "pay up", "--url", server.url, "--key", "k", "--thread", "t"];
  expect(await runCli(args, typing("too much\nyes\n"))).toMatchObject({ code: 0, stdout: "ok\n" });
  expect(paid).toEqual([2]);
  const items = JSON.stringify(await server.as("k").get("/v1/threads/t/items"));
  for (const text of ["pay up", "too much", "Nobody was there"]) expect(items).toContain(text);
});

test("asks for the results of client tools, and gives an error at the end of input", async () => {
  const calls = [1, 2, 3].map((n) => ({ name: "locate", input: { n } }));
  const locate = tool({ description: "Locates", input: z.object({ n: z.number() }) });
  const server = await serveScript([{ calls }, "ok"], { tools: { locate } });
  const args = ["run", "where", "--url", server.url, "--thread", "t"];
  expect(await runCli(args, typing('{"lat":1}\r\nParis\n'))).toMatchObject({ code: 0, stdout: "ok\n" });
  const results = (await server.get("/v1/threads/t/items")).data.filter(({ type }) => type === "tool_result");
  expect(results).toMatchObject([{ output: { lat: 1 } }, { output: "Paris" }, { status: "error" }]);
});

test("shows every invisible character of an approval, in its input and its reason", async () => {
  const say = "a\ufe0f\u034f\u{e0101}\u3164\u00a0\u2800 é漢";
  const echo = tool({ description: "Echoes", input: z.object({ say: z.string() }), run: () => "echoed" });
  const hooks = [{ name: "ask", beforeTool: () => ({ ask: `Say ${say}?` }) }];
  const { url } = await serveScript([{ calls: [{ name: "echo", input: { say } }] }, "ok"], { tools: { echo }, hooks });
  const { stderr } = await runCli(["run", "hi", "--url", url], typing("n\n"));
  const shown = "a\\ufe0f\\u034f\\udb40\\udd01\\u3164\\u00a0\\u2800 é漢";
  expect(stderr).toContain(`Say ${shown}?\n{\n  "say": "${shown}"\n}`);
});

test.each([
  ["is blocked", { beforeRun: () => ({ block: "not today" }) }, "not today\nThe run was blocked."],
  ["fails", { onEvent: () => Promise.reject(new Error()) }, 'run event hook error: hook "guard" failed'],
  ["is refused", { beforeInbound: () => ({ block: "no entry" }) }, "no entry (inbound_blocked)"],
])("exits with 1 when the run %s", async (_, hook, said) => {
  const { url } = await serveScript(["ok"], { hooks: [{ name: "guard", ...hook }] });
  expect(await runCli(["run", "hi", "--url", url])).toMatchObject({ code: 1, stderr: expect.stringContaining(said) });
});

test("Ctrl-C cancels the run", async () => {
  const server = await serve({ agents: { main: { model: heldModel().model } } });
  const cli = spawnCli(["run", "hi", "--url", server.url]);
  await cli.printed(/before/);
  expect(await cli.kill("SIGINT")).toBe(130);
  expect((await server.get("/v1/runs")).data).toMatchObject([{ status: "cancelled" }]);
});

test.each([
  [["--help"], 0, "Usage: hookline run"],
  [[], 1, "Give a prompt"],
  [["hi", "--agnet", "a"], 1, 'did you mean "--agent"'],
  [["hi", "--url", "localhost:1"], 1, "--url must be an http"],
])("run %j explains itself", async (args, exit, said) => {
  const { code, stdout, stderr } = await runCli(["run", ...args]);
  expect([code, stdout + stderr]).toEqual([exit, expect.stringContaining(said)]);
});
