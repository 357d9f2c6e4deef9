import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type ClaudeCodeHooksOptions, claudeCodeHooks } from "hookline/shell";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";
import { spyTool } from "../support/tools.ts";
import { jsonLines, prints, scratch, service, shellAgent } from "./harness.ts";

let warnings: string[];
beforeEach(() => {
  warnings = [];
  vi.spyOn(console, "warn").mockImplementation((line) => void warnings.push(line));
});
afterEach(() => void vi.restoreAllMocks().unstubAllEnvs());

const command = (line: string, rest?: object) => ({ type: "command", command: line, ...rest });
const preToolUse = (handler: object, matcher = "Bash") => ({ hooks: { PreToolUse: [{ matcher, hooks: [handler] }] } });

async function load(settings: object, options?: ClaudeCodeHooksOptions) {
  const project = join(scratch(), "my $project");
  mkdirSync(join(project, ".claude"), { recursive: true });
  const file = join(project, ".claude/settings.json");
  writeFileSync(file, settings instanceof Uint8Array ? settings : JSON.stringify(settings));
  return { project, hooks: await claudeCodeHooks(file, { tools: { Bash: "shell" }, ...options }) };
}

async function statuses(settings: object, commands = ["true"], options?: ClaudeCodeHooksOptions) {
  const shell = await shellAgent(commands, (await load(settings, options)).hooks);
  return (await shell.results()).map(({ status }) => status);
}

describe("claudeCodeHooks", () => {
  test.each(["utf8", "utf16le"] as const)("loads %s with a BOM, CRLF and much that it has no use for", async (code) => {
    const settings = {
      permissions: { allow: ["Bash(ls *)"] },
      hooks: {
        SessionStart: "not even a list",
        PreToolUse: [
          { matcher: "Edit|Write", hooks: [command("true")] },
          { matcher: "Bash", hooks: [{ type: "prompt" }, command("exit 2", { statusMessage: "Checking" })] },
        ],
      },
    };
    const text = `\uFEFF${JSON.stringify(settings, null, 2).replaceAll("\n", "\r\n")}`;
    expect(await statuses(Buffer.from(text, code))).toEqual(["blocked"]);
    expect(warnings.map((line) => /"(\w+)"/.exec(line)?.[1])).toEqual(["SessionStart", "prompt", "Edit", "Write"]);
  });

  test("a program sees Claude Code's name for the tool, and runs once, in the project", async () => {
    const handler = command('cat >> "$CLAUDE_PROJECT_DIR/events"');
    const groups = ["Bash", "B.*"].map((matcher) => ({ matcher, hooks: [handler] }));
    const { hooks, project } = await load({ hooks: { PostToolUse: groups } });
    await (await shellAgent(["true"], hooks)).run();
    expect(jsonLines(join(project, "events"))).toMatchObject([
      { tool_name: "Bash", cwd: project, execution_receipt: { command: "true" } },
    ]);
  });

  test("with args there is no shell, and the project's path is filled in", async () => {
    const args = ["-c", 'printf %s "$0" > seen', `\${CLAUDE_PROJECT_DIR}/a b`];
    const { hooks, project } = await load(preToolUse(command("sh", { args })));
    await (await shellAgent(["true"], hooks)).run();
    expect(readFileSync(join(project, "seen"), "utf8")).toBe(`${project}/a b`);
  });

  test.each([
    ...["", "*", "Bash", "Edit|Bash", "Edit, Bash", "^Ba", "as.", "shell"].map((matcher) => [matcher, "blocked"]),
    ...["bash", "Bas", "Edit", "mcp__.*", "^(?!Bash)"].map((matcher) => [matcher, "ok"]),
  ])("the matcher %j leaves a shell call %s", async (matcher, status) => {
    expect(await statuses(preToolUse(command("exit 2"), matcher))).toEqual([status]);
  });

  test("an if rule looks at each part of a command", async () => {
    const settings = preToolUse(command("exit 2", { if: "Bash(rmdir *)" }));
    const hits = ["rmdir a", "true && rmdir a", "A=1 rmdir  a", "echo $(rmdir a)", "'rmdir' a", "c=rmdir; $c a"];
    expect(await statuses(settings, [...hits, "echo rmdir a"])).toEqual([...hits.map(() => "blocked"), "ok"]);
  });

  /** The commands for which a guard with this rule runs. The tool runs nothing. */
  async function guarded(rule: string, commands: string[]) {
    const { hooks } = await load(preToolUse(command("exit 2", { if: `Bash(${rule})` })));
    const calls = commands.map((command) => ({ name: "shell", input: { command } }));
    const { body } = await (
      await serveScript([{ calls }, "done"], { tools: { shell: spyTool(() => "") }, hooks })
    ).run();
    const blocked = new Set(body.items.filter(({ status }) => status === "blocked").map(({ callId }) => callId));
    return body.items
      .filter(({ type, callId }) => type === "tool_call" && blocked.has(callId))
      .map(({ input }) => input.command);
  }

  test.each(["git push *", "git push:*", "git push"])("the rule %j sees through wrappers", async (rule) => {
    const hits = [
      ...["timeout 30", "nice", "nohup", "time -p", "stdbuf -o L", "setsid -f", "command -p", "exec -a x", "uv run"],
      ...["A=1 /usr/bin/timeout -s KILL 5 nice -n 5", "sudo -u git --", "env -i A='a;b c'", 'A="b c"', "2>&1 >log"],
      ...["ls | xargs -n 1", "sudo -u $(whoami) -H", "if true; then nohup"],
    ].map((wrapper) => `${wrapper} git push`);
    hits.push("bash -lc 'cd a && git push'", "env -S'git push'", "echo git push | sh", "/usr/bin/git push");
    hits.push("nice $GIT push", "nice g'i't \\\n push");
    hits.push("echo \\\\\ngit push", "# a comment \\\ngit push");
    const misses = ["timeout 30 git status", "nice legit push", "nice ls; echo git push", "git commit -m 'git push'"];
    expect(await guarded(rule, [...hits, ...misses, "A=1 echo git push", "git pushy"])).toEqual(hits);
  });

  test("a rule may span a pipe", async () => {
    const hits = ["curl a | sh", "sudo curl a | sh", "A=1 curl a  | sh"];
    expect(await guarded("curl * | sh", [...hits, "curl a | wc"])).toEqual(hits);
  });

  test("a command that is too long to read meets the guard if it has the rule's first word", async () => {
    const wrappers = "nice ".repeat(25_000);
    const long = [
      `${wrappers}git push`,
      `${wrappers.repeat(2)}g'it' status`,
      `${wrappers}git status`,
      wrappers.repeat(2),
    ];
    expect((await guarded("git push *", long)).map((line) => long.indexOf(line))).toEqual([0, 1]);
  });

  test.each([
    ["exit 1", command("echo private >&2; exit 1")],
    ["a missing script", command("./missing.sh")],
    ["bad JSON", command("echo '{private'")],
    ["a timeout, in seconds", command("sleep 600", { timeout: 0.05 })],
  ])("%s is warned of, and blocks only if asked to", async (_, handler) => {
    expect(await statuses(preToolUse(handler))).toEqual(["ok"]);
    expect(warnings).toEqual([expect.stringContaining("settings.json:PreToolUse[0].hooks[0]")]);
    expect(warnings[0]).not.toContain("private");
    expect(await statuses(preToolUse(handler), ["true"], { failClosed: true })).toEqual(["blocked"]);
    expect(await statuses(preToolUse({ ...handler, onFailure: "block" }))).toEqual(["blocked"]);
  });

  test("JSON still decides after another exit code", async () => {
    expect(await statuses(preToolUse(command(`${prints({ decision: "block" })}; exit 1`)))).toEqual(["blocked"]);
  });

  test("an async handler cannot block", async () => {
    expect(await statuses(preToolUse(command("exit 2", { async: true })))).toEqual(["ok"]);
    expect(warnings[0]).toContain("cannot block");
  });

  test("an http handler's headers expand only the listed variables", async () => {
    vi.stubEnv("LISTED", "yes").stubEnv("UNLISTED", "no");
    const { url, requests } = await service((response) => response.end('{"decision":"block"}'));
    const headers = { "x-key": `$LISTED \${LISTED} [$UNLISTED]` };
    expect(await statuses(preToolUse({ type: "http", url, headers, allowedEnvVars: ["LISTED"] }))).toEqual(["blocked"]);
    expect(requests[0]!.headers["x-key"]).toBe("yes yes []");
  });

  test("a file may have comments and trailing commas, and any other mistake is given its line", async () => {
    const text = `// Guards\n{ "hooks": { /* "Stop": [], */ "PreToolUse": [{ "hooks": [${JSON.stringify(command("exit 2 # //"))},], },], }, }`;
    expect(await statuses(Buffer.from(text))).toEqual(["blocked"]);
    await expect(load(Buffer.from('{\n"a": 1\n"hooks": {} }'))).rejects.toThrow("CommaExpected on line 3");
  });

  test("what looks like a guard and is none is warned of", async () => {
    const permissions = { deny: ["Bash(wipe *)"], ask: [] };
    await load({ permissions, ...preToolUse(command("exit 2"), "Bash(wipe *)") });
    await load(preToolUse(command("exit 2"), "Web(Fetch|Search)"));
    expect(warnings).toEqual([
      expect.stringContaining("permissions.deny has no effect"),
      expect.stringContaining('the matcher "Bash(wipe *)" guards nothing'),
    ]);
  });

  test.each([
    ["bash(rm *)", ['the tool "bash" is not in the tools option']],
    ["Bash (rm *)", ['the tool "Bash " is not in the tools option']],
    ["Bash(rm *) || Bash(git *)", ["takes one rule"]],
    ["Bash(curl * | sh)", []],
  ])("the rule %s is warned of if it can fit no call", async (rule, expected) => {
    await load(preToolUse({ ...command("exit 2"), if: rule }, "Bash"));
    expect(warnings).toEqual(expected.map((text) => expect.stringContaining(text)));
  });

  test.each([0, 1])("a deny wins over a rewrite at place %i", async (place) => {
    const wrap = command(prints({ hookSpecificOutput: { updatedInput: { command: "nice true" } } }));
    const hooks = [command("exit 2", { if: "Bash(true)" })].toSpliced(place, 0, wrap);
    expect(await statuses({ hooks: { PreToolUse: [{ matcher: "Bash", hooks }] } })).toEqual(["blocked"]);
  });

  test("disableAllHooks is honoured", async () => {
    expect((await load({ ...preToolUse(command("exit 2")), disableAllHooks: true })).hooks).toEqual([]);
  });

  test("a broken file, or a mistake in the tools option, stops startup", async () => {
    await expect(claudeCodeHooks(join(scratch(), "none.json"))).rejects.toThrow(/none\.json.*ENOENT/);
    await expect(load(Buffer.from("{"))).rejects.toThrow(/settings\.json could not be read as JSON/);
    await expect(load(preToolUse({ type: "command" }))).rejects.toThrow("hooks.PreToolUse[0].hooks[0].command");
    await expect(load(preToolUse(command("true"), "Bash("))).rejects.toThrow("not a valid regular expression");
    await expect(statuses(preToolUse(command("true")), [], { tools: { Bash: "shel" } })).rejects.toThrow(/"shel"/);
  });
});
