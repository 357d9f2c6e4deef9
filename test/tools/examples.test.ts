import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Hook } from "hookline";
import { afterEach, expect, test, vi } from "vitest";
import { agent, jsonLines, scratch } from "./harness.ts";

afterEach(() => void vi.unstubAllEnvs());

/** Serves an example's own tools and hooks, with a model that runs these commands. */
async function example(name: string, commands: string[], later: Hook[] = []) {
  const cwd = scratch();
  vi.stubEnv("WORKSPACE", cwd).stubEnv("AUDIT_LOG", join(cwd, "audit.jsonl"));
  // The query loads it afresh, so that it reads the environment again.
  const module = `${resolve("examples", name)}.ts?${crypto.randomUUID()}`;
  const { agents, hooks } = (await import(module)).default;
  const calls = commands.map((command) => ({ name: "shell", input: { command } }));
  const auth = () => ({ tenant: "acme", user: "lead" });
  const app = await agent({ tools: agents.operator.tools, hooks: [...hooks, ...later], calls, auth });
  return { cwd, decide: app.decide, run: await app.run() };
}

test("the command policy runs, blocks or asks", async () => {
  const { cwd, run } = await example("command-policy", ["ls -l", "rm nothing", "ls; touch ran"]);
  expect(run.items.flatMap((item) => item.status ?? [])).toEqual(["ok", "blocked"]);
  expect(run.approvals).toMatchObject([{ input: { command: "ls; touch ran" } }]);
  expect(existsSync(join(cwd, "ran"))).toBe(false);
});

test("the audit log has a line for each call, with or without a receipt", async () => {
  const long = `true #${"x".repeat(9000)}`;
  const { cwd, run } = await example("audit-log", ["exit 3", long]);
  expect(jsonLines(join(cwd, "audit.jsonl"))).toMatchObject([
    { runId: run.id, status: "error", receipt: { command: "exit 3", cwd, exit_code: 3 } },
    { status: "ok", requested: { command: long } },
  ]);
});

test.each([
  ["approve", "ok"],
  ["deny", "denied"],
])("the audit log has a blocked call, and who chose to %s another", async (decision, status) => {
  const policy: Hook = {
    name: "policy",
    beforeTool: ({ input }) => (JSON.stringify(input).includes("false") ? { block: "never" } : { ask: "sure?" }),
  };
  const { cwd, run, decide } = await example("audit-log", ["false", "true"], [policy]);
  await decide(run.id, run.approvals[0].approvalId, decision);
  const lines = () => jsonLines(join(cwd, "audit.jsonl"));
  await vi.waitFor(() => expect(lines()).toHaveLength(2), 10_000);
  expect(lines().find((line) => line.status === "blocked")).toMatchObject({
    requested: { command: "false" },
    reason: "never",
  });
  expect(lines().find((line) => line.status === status).approval).toMatchObject({ decision, by: "lead" });
});
