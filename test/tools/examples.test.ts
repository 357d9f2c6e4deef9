import { existsSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { agent, jsonLines, scratch } from "./harness.ts";

afterEach(() => void vi.unstubAllEnvs());

/** Serves an example's own tools and hooks, with a model that runs these commands. */
async function example(name: string, commands: string[]) {
  const cwd = scratch();
  vi.stubEnv("WORKSPACE", cwd).stubEnv("AUDIT_LOG", join(cwd, "audit.jsonl"));
  const { agents, hooks } = (await import(`../../examples/${name}.ts`)).default;
  const calls = commands.map((command) => ({ name: "shell", input: { command } }));
  return { cwd, run: await (await agent({ tools: agents.operator.tools, hooks, calls })).run() };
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
