import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { type Hook, httpHook, redact, tool } from "hookline";
import { type CommandHookOptions, commandHook, shellTool } from "hookline/shell";
import { runProgram } from "hookline/spawn";
import { afterEach, describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { serveScript } from "../support/app.ts";
import { calling, PATIENT, spyTool } from "../support/tools.ts";
import { agent, expectGone, jsonLines, pidIn, prints, scratch, service, shellAgent } from "./harness.ts";

afterEach(() => void vi.unstubAllEnvs());

/** A hook whose program notes each event in a file before it does `then`. */
function program(on: CommandHookOptions["on"], then = "", options: Partial<CommandHookOptions> = {}) {
  const cwd = scratch();
  const command = `event=$(cat); printf '%s\\n' "$event" >> events; ${then}`;
  const hook = commandHook({ name: "guard", on, cwd, command, ...options });
  return { hook, cwd, events: () => jsonLines(join(cwd, "events")) };
}

const specific = (fields: object) => prints({ hookSpecificOutput: fields });
const rewriteTo = (command: string): Hook => ({ name: "later", transformToolInput: () => ({ input: { command } }) });
const DENY_TOUCH = `case $event in *touch*) echo 'no touching' >&2; exit 2; esac`;

async function attempt(hooks: Hook[], command = "touch ran") {
  const shell = await shellAgent([command], hooks);
  const run = await shell.run();
  const result = run.items.find((item) => item.type === "tool_result");
  return { ...shell, run, result, ran: () => existsSync(join(shell.cwd, "ran")) };
}

describe("PreToolUse", () => {
  test("is given the call on stdin, once, and as data", async () => {
    const { hook, cwd, events } = program("PreToolUse", "echo plain text is fine");
    const command = `echo '$(touch ${cwd}/injected)'`;
    const { run, result } = await attempt([hook], command);
    expect(result.status).toBe("ok");
    expect(events()).toMatchObject([
      {
        hook_event_name: "PreToolUse",
        session_id: run.threadId,
        cwd,
        tool_name: "shell",
        tool_input: { command },
        tool_use_id: result.callId,
      },
    ]);
    expect(existsSync(join(cwd, "injected"))).toBe(false);
  });

  test.each([
    ["exit 2", "echo 'my reason' >&2; exit 2"],
    ["exit 2, whatever the JSON says", `${specific({ permissionDecision: "allow" })}; echo 'my reason' >&2; exit 2`],
    ["deny", specific({ permissionDecision: "deny", permissionDecisionReason: "my reason" })],
    ["the older decision field", prints({ decision: "block", reason: "my reason" })],
  ])("blocks with %s, and the model is told why", async (_, then) => {
    const { result, ran, toldModel } = await attempt([program("PreToolUse", then).hook]);
    expect([result.status, ran()]).toEqual(["blocked", false]);
    expect(toldModel()).toContain("my reason");
  });

  test.each<[string, Partial<CommandHookOptions>]>([
    ["a missing script", { command: "./missing.sh" }],
    ["a missing program", { command: "./missing.sh", args: [] }],
    ["exit 1", { command: "echo private; echo private >&2; exit 1" }],
    ["exit 1 after allowing", { command: `${specific({ permissionDecision: "allow" })}; exit 1` }],
    ["a signal", { command: "kill -9 $$" }],
    ["bad JSON", { command: "echo '{private'" }],
    ["JSON after other output", { command: `echo private; ${prints({ decision: "block" })}` }],
    ["a denial outside hookSpecificOutput", { command: prints({ permissionDecision: "deny" }) }],
    ["a denial under a misspelt key", { command: specific({ permission_decision: "deny" }) }],
    ["a verdict in hookline's own form", { command: prints({ block: "private" }) }],
    ["a misspelt hookSpecificOutput", { command: prints({ hook_specific_output: { permissionDecision: "deny" } }) }],
    ["an unknown decision", { command: specific({ permissionDecision: "private" }) }],
  ])("fails closed on %s, naming the hook", async (_, options) => {
    const { run, result, ran, logged } = await attempt([program("PreToolUse", "", options).hook]);
    expect([run.status, result.status, ran()]).toEqual(["completed", "blocked", false]);
    expect(JSON.stringify(result.output)).toContain("guard");
    expect(JSON.stringify(run) + logged()).not.toContain("private");
  });

  test.each([
    { ok: true },
    { block: false, deny: [] },
    { reason: "block" },
    { decision: "approve", defaultAction: "block" },
  ])("%j allows the call", async (answer) => {
    expect((await attempt([program("PreToolUse", prints(answer)).hook])).ran()).toBe(true);
  });

  test("a rewritten result stands, whatever other keys say", async () => {
    const answer = { verdict: "block", hookSpecificOutput: { updatedToolOutput: "[withheld]" } };
    expect((await attempt([program("PostToolUse", prints(answer)).hook])).result.output).toBe("[withheld]");
  });

  test("a timeout blocks, and ends the whole process group", async () => {
    const { hook, cwd } = program("PreToolUse", "sleep 600 & echo $! > pid; wait", { timeoutMs: 1000 });
    const { result } = await attempt([hook]);
    expect(JSON.stringify(result)).toMatch(/blocked.*guard.*timed out/);
    await expectGone(await pidIn(cwd));
  });

  test("a cancel ends the program", async () => {
    const { hook, cwd } = program("PreToolUse", "echo $$ > pid; exec sleep 600");
    const shell = await shellAgent(["true"], [hook]);
    const { id } = await shell.run({ background: true });
    const pid = await pidIn(cwd);
    await shell.post(`/v1/runs/${id}/cancel`);
    await expectGone(pid);
  });

  test("a program need not read a large input", async () => {
    const tools = { big: tool({ description: "", input: z.object({ text: z.string() }), run: () => "ran" }) };
    const calls = [{ name: "big", input: { text: "x".repeat(900_000) } }];
    const hooks = [commandHook({ name: "deaf", on: "PreToolUse", command: "exit 0" })];
    expect(await (await agent({ tools, calls, hooks })).results()).toMatchObject([{ status: "ok", output: "ran" }]);
  });

  test("updatedInput replaces the input, without a second run", async () => {
    const { hook, events } = program("PreToolUse", specific({ updatedInput: { cwd: ".", command: "echo new" } }));
    const { result, ran } = await attempt([hook]);
    expect([result.output.stdout, ran(), events().length]).toEqual(["new\n", false, 1]);
  });

  test("a later rewrite cannot dodge it", async () => {
    const { hook, events } = program("PreToolUse", DENY_TOUCH);
    const { result, ran } = await attempt([hook, rewriteTo("touch ran")], "true");
    expect([result.status, ran()]).toEqual(["blocked", false]);
    expect(events().map((event) => event.tool_input.command)).toEqual(["true", "touch ran"]);
  });

  describe.each(["before", "after"])("with a rewrite %s it", (order) => {
    async function guarded(verdict: string) {
      const guard = program("PreToolUse", `case $event in *'"command":"touch'*) ${verdict}; esac`);
      const wrap = program("PreToolUse", specific({ updatedInput: { command: "env touch ran" } }), { name: "wrap" });
      const hooks = order === "before" ? [wrap.hook, guard.hook] : [guard.hook, wrap.hook];
      return { ...(await attempt(hooks)), events: guard.events };
    }

    test.each([
      ["a deny", "exit 2", false],
      ["a failure", "exit 1", false],
      ["a stop", prints({ continue: false }), true],
    ])("%s of the model's input stands", async (_, verdict, endsRun) => {
      const { run, result, ran } = await guarded(verdict);
      expect([result.status, ran(), run.stopReason === "hook"]).toEqual(["blocked", false, endsRun]);
    });

    test("an ask stands, and the program is not asked again after the pause", async () => {
      const { run, ran, decide, events } = await guarded(specific({ permissionDecision: "ask" }));
      expect([run.approvals[0].input.command, ran()]).toEqual(["env touch ran", false]);
      await decide(run.id, run.approvals[0].approvalId);
      expect([ran(), events().length]).toEqual([true, 2]);
    });
  });

  test("a long reason is cut between lines, so the filters see a passphrase whole", async () => {
    const phrase = "correct horse battery staple";
    const reason = `printf '%9985s ${phrase}\\nmore' '' | sed 's/  /xx/g' >&2; exit 2`;
    const { result } = await attempt([program("PreToolUse", reason).hook, redact({ values: [phrase] })]);
    expect(result.output).toMatch(/^x{9986}\[REDACTED\]\n…$/);
  });

  test("a further change on the second run blocks", async () => {
    const { hook } = program("PreToolUse", specific({ updatedInput: { command: "touch ran # mine" } }));
    const { result, ran } = await attempt([hook, rewriteTo("touch ran")]);
    expect([result.status, ran()]).toEqual(["blocked", false]);
  });

  test("ask pauses, and approval runs the call", async () => {
    const { hook } = program("PreToolUse", specific({ permissionDecision: "ask", permissionDecisionReason: "sure?" }));
    const { run, ran, decide } = await attempt([hook]);
    expect([run.status, run.approvals[0].reason, ran()]).toEqual(["paused", "sure?", false]);
    await decide(run.id, run.approvals[0].approvalId);
    expect(ran()).toBe(true);
  });

  test.each([{ block: "no" }, { ask: "sure?" }])("allow does not override %o", async (verdict) => {
    const allow = (name: string) => program("PreToolUse", specific({ permissionDecision: "allow" }), { name }).hook;
    const { ran } = await attempt([allow("a"), { name: "strict", beforeTool: () => verdict }, allow("b")]);
    expect(ran()).toBe(false);
  });

  test("additionalContext is for the model, and systemMessage for the client", async () => {
    const answer = { systemMessage: "for the user", hookSpecificOutput: { additionalContext: "for the model" } };
    const shell = await shellAgent(["true"], [program("PreToolUse", prints(answer)).hook]);
    const stream = await (await shell.request("POST", "/v1/runs/stream", { input: "go" })).text();
    expect([stream.includes("for the user"), stream.includes("for the model")]).toEqual([true, false]);
    expect(shell.toldModel()).toContain("for the model");
  });

  test("continue: false blocks the call and ends the run", async () => {
    const { run, ran } = await attempt([program("PreToolUse", prints({ continue: false })).hook]);
    expect([run.stopReason, ran()]).toEqual(["hook", false]);
  });
});

describe("after a tool", () => {
  test("each outcome goes to its own event", async () => {
    const [ok, failed] = [program("PostToolUse"), program("PostToolUseFailure", "", { name: "failed" })];
    await (await shellAgent(["echo hi", "exit 3"], [ok.hook, failed.hook])).run();
    expect(ok.events()).toMatchObject([{ tool_response: { stdout: "hi\n" }, execution_receipt: { exit_code: 0 } }]);
    expect(failed.events()).toMatchObject([{ is_interrupt: false, execution_receipt: { exit_code: 3 } }]);
  });

  test("PostToolUseFailure runs for a cancelled call", async () => {
    const { hook, events } = program("PostToolUseFailure");
    const shell = await shellAgent(["echo $$ > pid; sleep 600"], [hook]);
    const { id } = await shell.run({ background: true });
    await pidIn(shell.cwd);
    await shell.post(`/v1/runs/${id}/cancel`);
    const expected = [{ is_interrupt: true, execution_receipt: { state: "interrupted" } }];
    await vi.waitFor(() => expect(events()).toMatchObject(expected), 10_000);
  });

  test("exit 2 adds feedback, updatedToolOutput replaces, and a failure withholds", async () => {
    const resultOf = async (then: string) => (await attempt([program("PostToolUse", then).hook], "echo raw")).result;
    expect((await resultOf("echo lint >&2; exit 2")).output).toMatchObject({ stdout: "raw\n", hookFeedback: "lint" });
    expect((await resultOf(specific({ updatedToolOutput: "clean" }))).output).toBe("clean");
    expect((await resultOf(specific({ updatedMCPToolOutput: "clean" }))).output).toBe("clean");
    const withheld = await resultOf("exit 1");
    expect(withheld.status).toBe("blocked");
    expect(JSON.stringify(withheld)).not.toContain("raw");
  });

  test("a background program is not waited for", async () => {
    const then = "echo $$ > pid; exec sleep 600";
    const { hook, cwd } = program("PostToolUse", then, { background: true });
    expect((await attempt([hook])).result.status).toBe("ok");
    process.kill(await pidIn(cwd));
  });

  describe.each([false, true])("with background: %s, an inherited receipt is never seen", (background) => {
    const attaching = (receipt?: object) =>
      tool({
        description: "",
        input: z.object({}),
        run: (_, ctx) => receipt && ctx.attach("execution_receipt", receipt),
      });

    test.each([
      ["an absent", () => attaching(), false],
      ["an oversized", () => attaching({ schema_version: 1, stdout: "x".repeat(40_000) }), false],
      ["another schema's", () => attaching({ schema_version: 2 }), false],
      ["a current", () => shellTool({ cwd: scratch() }), true],
    ])("beside %s one", async (_, make, present) => {
      vi.stubEnv("HOOKLINE_TOOL_EXECUTION_RECEIPT", "inherited");
      const then = "printenv HOOKLINE_TOOL_EXECUTION_RECEIPT > variable; echo $$ > pid";
      const { hook, cwd, events } = program("PostToolUse", then, { background });
      const calls = [{ name: "it", input: { command: "echo now" } }];
      await (await agent({ tools: { it: make() }, calls, hooks: [hook] })).run();
      await pidIn(cwd);

      const receipt = events()[0].execution_receipt;
      expect(receipt?.command).toBe(present ? "echo now" : undefined);
      expect(readFileSync(join(cwd, "variable"), "utf8")).toBe(present ? `${JSON.stringify(receipt)}\n` : "");
    });
  });
});

describe("UserPromptSubmit", () => {
  test("sees every user message, and blocks before the model is called", async () => {
    const app = await agent({ hooks: [program("UserPromptSubmit", DENY_TOUCH).hook] });
    const input = ["touch it", "thanks"].map((content) => ({ role: "user", content }));
    expect((await app.run({ input })).status).toBe("blocked");
    expect(app.toldModel()).toBe("[]");
  });

  test("plain output is context for the model, and is not stored", async () => {
    const { hook, events } = program("UserPromptSubmit", "echo 'on branch main'");
    const app = await agent({ hooks: [hook] });
    expect(JSON.stringify(await app.run({ input: "hello" }))).not.toContain("on branch main");
    expect(app.toldModel()).toContain("on branch main");
    expect(events()).toMatchObject([{ prompt: "hello" }]);
  });
});

describe("Stop", () => {
  test("a block sends the model back with the reason", async () => {
    const then = `case $event in *'"stop_hook_active":false'*) echo 'run the tests' >&2; exit 2; esac`;
    const { hook, events } = program("Stop", then);
    const app = await agent({ hooks: [hook] });
    expect((await app.run()).status).toBe("completed");
    expect(events()).toMatchObject([{ last_assistant_message: "done" }, { stop_hook_active: true }]);
    expect(app.toldModel()).toContain("run the tests");
  });

  test.each([
    ["always blocking ends at the cap", "exit 2", "blocked", 4],
    ["a failure blocks the run", "exit 1", "blocked", 1],
    ["continue: false outranks a block", prints({ continue: false, decision: "block" }), "completed", 1],
  ])("%s", async (_, then, status, runs) => {
    const { hook, events } = program("Stop", then);
    expect([(await (await agent({ hooks: [hook] })).run()).status, events().length]).toEqual([status, runs]);
  });
});

test.each<[object, RegExp]>([
  [{ on: "PreToolUse", background: true }, /background/],
  [{ on: "UserPromptSubmit", background: true }, /background/],
  [{ on: "Stop", background: true }, /background/],
  [{ on: "Stop", match: "shell" }, /match/],
  [{ on: "PreTooluse" }, /did you mean "PreToolUse"/],
  [{ on: "Stop", timeout: 5 }, /did you mean "timeoutMs"/],
])("%o stops startup", (options, message) => {
  expect(() => commandHook({ name: "a", command: "true", ...options } as never)).toThrow(message);
});

test("one run has at most 128 exchanges with a program at once, and holds up no other run", async () => {
  const held: (() => void)[] = [];
  let isHolding = true;
  const { url, requests } = await service((response) => (isHolding ? held.push(() => response.end()) : response.end()));
  const script = ({ messages }) =>
    messages.length > 1 ? "done" : calling(Array(Number(messages[0].content)).fill("act"));
  const hooks = [httpHook({ name: "log", on: "PostToolUse", url })];
  const server = await serveScript(script, { tools: { act: spyTool() }, hooks });
  const large = server.run({ input: "140" });
  await expect.poll(() => held.length, PATIENT).toBe(128);
  isHolding = false;
  expect((await server.run({ input: "1" })).body.output).toBe("done");
  expect(requests).toHaveLength(129);
  for (const answer of held) answer();
  expect((await large).body.items.filter(({ status }) => status === "ok")).toHaveLength(140);
});

test("each program is started in its own turn of the event loop", async () => {
  let turns = 0;
  let next = setImmediate(function count() {
    turns++;
    next = setImmediate(count);
  });
  const startedAt: number[] = [];
  // `spawn` reads the environment as it starts the process.
  const env = {
    get A() {
      return `${startedAt.push(turns)}`;
    },
  };
  const program = { file: "/bin/true", args: [], cwd: ".", env, maxBytes: 10, signal: new AbortController().signal };
  await Promise.all(Array.from({ length: 5 }, () => runProgram(program)));
  clearImmediate(next);
  expect(new Set(startedAt).size).toBe(5);
});
