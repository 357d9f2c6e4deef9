import { existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { redact } from "hookline";
import { type ShellToolOptions, shellTool } from "hookline/shell";
import { afterEach, describe, expect, test, vi } from "vitest";
import { expectGone, pidIn, scratch, shellAgent } from "./harness.ts";

afterEach(() => void vi.unstubAllEnvs());

async function run(input: unknown, options: Partial<ShellToolOptions> = {}) {
  const agent = await shellAgent([input], [], options);
  return (await agent.results())[0]!;
}

describe("shellTool", () => {
  test("returns the exit code and both streams", async () => {
    expect(await run("echo out; echo err >&2")).toMatchObject({
      status: "ok",
      output: { exitCode: 0, stdout: "out\n", stderr: "err\n" },
    });
    expect(await run("echo no >&2; exit 3")).toMatchObject({
      status: "error",
      output: { exitCode: 3, stdout: "", stderr: "no\n" },
    });
  });

  test("combineOutput keeps the order of writes", async () => {
    const { output } = await run("for i in 1 2 3; do echo o$i; echo e$i >&2; done", { combineOutput: true });
    expect(output).toEqual({ exitCode: 0, stdout: "o1\ne1\no2\ne2\no3\ne3\n", stderr: "" });
  });

  test("a command inherits none of the server's keys", async () => {
    vi.stubEnv("OPENAI_API_KEY", "server-only");
    vi.stubEnv("HOOKLINE_TOOL_EXECUTION_RECEIPT", "server-only");
    const { output } = await run("env", { env: { GIVEN: "yes" } });
    const names = output.stdout.match(/^\w+(?==)/gm);
    expect(names).toEqual(expect.arrayContaining(["PATH", "GIVEN"]));
    expect(["PATH", "HOME", "LANG", "TMPDIR", "GIVEN", "PWD", "SHLVL", "_"]).toEqual(expect.arrayContaining(names));
    expect(output.stdout).not.toContain("server-only");
  });

  test("a command that reads its input finds it empty", async () => {
    expect((await run("cat; echo done")).output.stdout).toBe("done\n");
  });

  test("a background process that holds the pipes does not hold the call", async () => {
    const { status, output } = await run("sleep 600 & echo $!");
    process.kill(Number(output.stdout));
    expect(status).toBe("ok");
  });

  test("a call's cwd must resolve inside the workspace", async () => {
    const base = scratch();
    const cwd = join(base, "work");
    mkdirSync(join(cwd, "..sub"), { recursive: true });
    mkdirSync(join(base, "work-twin"));
    symlinkSync(base, join(cwd, "out"));

    const refused = ["..", "../work-twin", base, "out", "missing", "a\0b"];
    const calls = [...refused, "..sub"].map((directory) => ({ command: "touch ran", cwd: directory }));
    const results = await (await shellAgent(calls, [], { cwd })).results();

    expect(results.map(({ status }) => status)).toEqual([...refused.map(() => "error"), "ok"]);
    expect(existsSync(join(cwd, "..sub/ran"))).toBe(true);
    expect(existsSync(join(base, "ran")) || existsSync(join(base, "work-twin/ran"))).toBe(false);
  });

  test("a command that ignores SIGTERM is killed at its timeout", async () => {
    const agent = await shellAgent(["trap '' TERM; sleep 600 & echo $! > pid; wait"], [], { timeoutMs: 1000 });
    const output = { exitCode: null, error: expect.stringContaining("timed out") };
    expect(await agent.results()).toMatchObject([{ status: "error", output }]);
    await expectGone(await pidIn(agent.cwd));
  });

  test("long output keeps both ends, and fits a result even as control characters", async () => {
    const flood = "printf first; head -c 3000000 /dev/zero; printf last";
    const { output } = await run(`${flood}; (${flood}) >&2`);
    expect(output.stdout).toMatch(/^first\0+\n\[… cut from 3000009 bytes …\]\n\0+last$/);
    expect(output.stderr).toBe(output.stdout);
  });

  test.each([
    ["lines", "\n"],
    ["words", " "],
  ])("the cut leaves no half of a secret among %s", async (_, separator) => {
    const secret = `tok_${"Q7".repeat(20)}`;
    const command = `yes ${secret} | head -n 5000 | tr '\\n' '${separator}'`;
    const [result] = await (await shellAgent([command], [redact({ values: [secret] })])).results();
    expect(result!.output.stdout).toMatch(/\[REDACTED\]\n\[… cut from \d+ bytes …\]\n\[REDACTED\]/);
    expect(result!.output.stdout).not.toMatch(/tok|Q|7\s/);
  });

  test.each([
    ["one long line", "%s ", false],
    ["lines", "%s\\n", true],
    ["one line of JSON", '{"note":"%s"},', true],
  ])("the cut leaves no word of a passphrase in %s", async (_, format, keepsSome) => {
    const phrase = "correct horse, battery staple";
    const command = `for i in $(seq 3000); do printf '${format}' '${phrase}'; done`;
    const [result] = await (await shellAgent([command], [redact({ values: [phrase] })])).results();
    expect(result!.output.stdout).not.toMatch(/co|rr|ho|se|ba|st|le/);
    expect(/REDACTED.*cut from.*REDACTED/s.test(result!.output.stdout)).toBe(keepsSome);
  });

  test.each([0, 8, 16, 24])("the cut leaves no line of a listed value of several (offset %i)", async (offset) => {
    const value = "line-one-é\nline-two\nline-three";
    const pad = `printf '%${offset}s\\n' ''`;
    const command = `${pad}; yes '${value}' | head -n 15000; ${pad}`;
    const [result] = await (await shellAgent([command], [redact({ values: [value] })])).results();
    expect(result!.output.stdout).toMatch(/REDACTED.*cut from.*REDACTED/s);
    expect(result!.output.stdout).not.toContain("line-");
  });

  test("the cut leaves no half of a PEM block", async () => {
    const edge = (word: string) => `echo '-----${word} PRIVATE KEY-----'`;
    const block = `${edge("BEGIN")}; yes ${"Zz".repeat(32)} | head -n 25; ${edge("END")}`;
    const [result] = await (await shellAgent([`for i in $(seq 60); do ${block}; done`], [redact()])).results();
    expect(result!.output.stdout).toContain("cut from");
    expect(result!.output.stdout).not.toContain("Zz");
  });

  test("a wrapper is given the command as its last argument", async () => {
    const cwd = scratch();
    await run("echo $WRAPPED > seen", { cwd, shell: ["env", "WRAPPED=yes", "sh", "-c"] });
    expect(readFileSync(join(cwd, "seen"), "utf8")).toBe("yes\n");
  });

  test("a mistaken option stops startup", () => {
    expect(() => shellTool({ cwd: ".", timeout: 5 } as never)).toThrow(/shellTool\(\)\.timeout.*"timeoutMs"/);
  });
});
