import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { serveScript } from "../../support/app.ts";
import { runCli, startCli } from "../../support/cli.ts";
import { PEOPLE } from "../../support/people.ts";
import { PATIENT } from "../../support/tools.ts";

/** Whatever a replay must not call leaves a line in `calls`. With `NEXT`, the limit has moved and a word is secret. */
const MODULE = `
import { appendFileSync } from "node:fs";
import { redact, tool } from "hookline";
import { commandHook } from "hookline/shell";
import { sqliteStore } from "hookline/sqlite";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";

const { NEXT } = process.env;
const spy = (name, value) => (appendFileSync("calls", name + "\\n"), value);
const model = scriptedModel(({ messages: [{ content }], messages }) =>
  spy("model", messages.length > 1 ? "Done." : { calls: [{ name: "refund", input: JSON.parse(content) }] }));
const refund = tool({ description: "", input: z.object({ amount: z.number(), note: z.string() }), run: () => spy("tool", "paid") });
const limit = {
  name: "limit",
  beforeTool({ input: { amount, note } }, { replayed }) {
    console.log("replayed:", replayed);
    return (NEXT ? amount < 100 : amount > 100) ? { block: "Not for " + note } : undefined;
  },
  afterRun: () => spy("observer"),
};
const member = { name: "member", beforeRun: (_, { metadata }) => (metadata.member ? undefined : { block: "No." }) };
const told = commandHook({ name: "told", on: "PostToolUse", background: true, command: "echo program >> calls" });
export default {
  agents: { shop: { model, tools: { refund } } },
  hooks: [told, member, limit, ...(NEXT ? [redact({ values: ["plum"] })] : [])],
  store: sqliteStore("db"),
  auth: { apiKeys: { root: "acme" } },
};`;

test("it replays a running server from that server's own folder, and touches nothing", async () => {
  const server = await startCli({ config: MODULE });
  const root = server.as("root");
  const note = "plum \u001b[2J\u009b\u202e\nforged";
  for (const amount of [70, 150])
    await root.run({ input: JSON.stringify({ amount, note }), metadata: { member: true } });
  const calls = () => readFileSync(join(server.cwd, "calls"), "utf8");
  await expect.poll(() => calls().match(/program/g), PATIENT).toHaveLength(1);
  const state = async () => [calls(), await root.get("/v1/runs"), await root.get("/v1/audit")];
  const before = await state();
  const replay = (env, ...args: string[]) =>
    runCli(["replay", "--url", server.url, ...args], { cwd: server.cwd, env: { HOOKLINE_KEY: "root", ...env } });

  const [same, json, summary] = await Promise.all([
    replay({}, "--json"),
    replay({ NEXT: "1" }, "--json"),
    replay({ NEXT: "1" }),
  ]);
  expect(same).toMatchObject({ code: 0, stdout: '{"runs":2,"changed":0,"skipped":0}\n' });
  expect(same.stderr).toMatch(/replayed: true.*Replaying: 2 runs.*already passed the old hooks/s);
  expect(server.output()).toContain("replayed: false");

  const [large, small] = before[1].data;
  const rewrite = expect.objectContaining({ action: "rewrite", hook: "redact", rules: expect.anything() });
  const block = (run) => ({
    id: expect.any(String),
    at: expect.any(String),
    action: "block",
    hook: "limit",
    point: "beforeTool",
    enforced: true,
    agent: "shop",
    user: null,
    runId: run.id,
    threadId: run.threadId,
    tool: "refund",
    reason: `Not for ${note.replace("plum", "[REDACTED]")}`,
  });
  expect(
    json.stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line)),
  ).toEqual([
    { runId: large.id, added: [rewrite], removed: [block(large)] },
    { runId: small.id, added: [rewrite, block(small)], removed: [] },
    { runs: 2, changed: 2, skipped: 0 },
  ]);
  expect(summary.stdout).toMatch(/^Added:\n {2}redact rewrite at onText: 2 entries in 2 runs\n.*\[REDACTED\]/);
  expect(summary.stdout).toMatch(
    /Removed:\n {2}limit block at beforeTool: 1 entry in 1 run\n.*"amount":150.*forged"\n/,
  );
  expect(summary.stdout).toMatch(/2 runs: 2 changed, 0 skipped, 2 judged only in part.\n$/);
  for (const text of [same.stderr, summary.stdout])
    expect(text).toMatch(
      `member read ctx.metadata, which no route shows\n    It decided otherwise in 2. See ${large.id}`,
    );
  for (const { code, stdout, stderr } of [json, summary]) {
    expect(code).toBe(1);
    expect((stdout + stderr).replaceAll("\n", "")).not.toMatch(/plum|\p{C}/u);
  }
  expect(await state()).toEqual(before);
});

test("what keeps it from replaying is one line, and exit code 2", async () => {
  const [{ url }, gone] = [await serveScript([], {}, { auth: PEOPLE }), await serveScript([])];
  await gone.close();
  const config = 'import { demoModel } from "hookline"; export default { agents: { main: { model: demoModel() } } };';
  const cases = [
    [["--url", url, "--from", "2026-02-30"], "--from must be a UTC day"],
    [["--url", url, "--agent", "mian"], 'did you mean "main"'],
    [["--url", url, "--key", "wrong"], "does not take this key"],
    [["--url", url, "--key", "sam"], "must be an admin's"],
    [["--url", gone.url], `no answer from ${gone.url}`],
  ] as const;
  const refused = async ([args, text]: (typeof cases)[number]) => {
    const { code, stdout, stderr } = await runCli(["replay", ...args], { config });
    expect([code, stdout, stderr]).toEqual([2, "", expect.stringMatching(/^hookline: .*\n$/)]);
    expect(stderr).toContain(text);
  };
  await Promise.all(cases.map(refused));
});
