// @isolate: it changes PATH, and the databases that a process has opened stay hidden for good.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Hook } from "hookline";
import { type ShellToolOptions, shellTool } from "hookline/shell";
import { sqliteStore } from "hookline/sqlite";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { mountFlags } from "../../src/tools/shell/mounts.ts";
import { COMMANDS, project, ROOT, RUNTIMES, startCli } from "../support/cli.ts";
import { agent, scratch, service, shellAgent } from "./harness.ts";

afterEach(() => void vi.unstubAllEnvs());

async function outputs(inputs: unknown[], options: Partial<ShellToolOptions> = {}) {
  const results = await (await shellAgent(inputs, [], { sandbox: true, ...options })).results();
  return results.map(({ output }) => output);
}

function write(path: string, text: string, mode?: number) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode });
}

/** A command that sleeps, and whether it still does. Ids in a sandbox mean nothing outside, so it is known by its argument. */
function sleeper() {
  const command = `sleep 600.${crypto.getRandomValues(new Uint32Array(1))[0]}`;
  const isAlive = () => spawnSync("ps", ["-eo", "args"], { encoding: "utf8" }).stdout.split("\n").includes(command);
  return { command, isAlive, until: (alive: boolean) => vi.waitFor(() => expect(isAlive()).toBe(alive), 15_000) };
}

describe.runIf(process.platform === "linux")("the shell's sandbox", () => {
  test("writes only the workspace, and reads nothing beside it", async () => {
    const base = scratch();
    const cwd = join(base, "work");
    write(join(base, "beside"), "private");
    write(join(cwd, "sub/given"), "a b\n");
    const refused = [
      "cat ../beside",
      "touch ../new",
      "touch /new",
      "test -w /usr",
      "test -w /proc/sys/kernel/hostname",
    ];
    const [made, scratched, next, ...rest] = await outputs(
      [{ command: "awk '{ print $2 }' given > made", cwd: "sub" }, "mktemp && touch ~/mine", "ls ~/mine", ...refused],
      { cwd },
    );
    expect([made.exitCode, scratched.exitCode, next.exitCode]).toEqual([0, 0, 2]);
    expect(readFileSync(join(cwd, "sub/made"), "utf8")).toBe("b\n");
    expect(rest.map(({ exitCode }) => exitCode)).toEqual(refused.map(() => 1));
  });

  test("read and write widen it, by a link's name too", async () => {
    const [cwd, base] = [scratch(), scratch()];
    for (const file of ["docs/a", "out/b"]) write(join(base, file), "text");
    write(join(cwd, "repo/.git/config"), "kept");
    symlinkSync(join(base, "docs"), join(base, "link"));
    const sandbox = { read: [join(base, "link"), join(cwd, "repo/.git")], write: [join(base, "out")] };
    const commands = [
      `cp ${base}/link/a ${base}/out/c`,
      `touch ${base}/docs/a`,
      "touch repo/.git/config",
      "mv repo old",
    ];
    expect((await outputs(commands, { cwd, sandbox })).map(({ exitCode }) => exitCode)).toEqual([0, 1, 1, 1]);
    expect(readFileSync(join(base, "out/c"), "utf8")).toBe("text");
  });

  test("a path that has become a link is not followed", async () => {
    const [shared, other] = [join(scratch(), "shared"), scratch()];
    mkdirSync(shared);
    const shell = await shellAgent([`touch ${shared}/new`], [], { sandbox: { write: [shared] } });
    renameSync(shared, `${shared}.old`);
    symlinkSync(other, shared);
    expect(JSON.stringify(await shell.results())).toContain("has become a link");
    expect(existsSync(join(other, "new"))).toBe(false);
  });

  test("has a network only if it is given one", async () => {
    const { url, requests } = await service((response) => response.end("reached"));
    const command = `curl -sS -d '{}' ${url}`;
    expect(await outputs([command])).toMatchObject([{ exitCode: 7 }]);
    expect(requests).toEqual([]);
    expect(await outputs([command], { sandbox: { network: true } })).toMatchObject([{ stdout: "reached" }]);
  });

  test("hides a database in the workspace, which no command can move for the next", async () => {
    const cwd = scratch();
    const commands = ["mv var moved; mv var/data var/moved", "ls -AR; cat */*/*"];
    const app = await agent({
      tools: { shell: shellTool({ cwd, sandbox: true }) },
      calls: commands.map((command) => ({ name: "shell", input: { command } })),
      store: sqliteStore(join(cwd, "var/data/runs.db")),
    });
    expect((await app.results())[1].output.stdout).toBe(".:\nvar\n\n./var:\ndata\n\n./var/data:\n");
    expect(existsSync(join(cwd, "var/data/runs.db.key"))).toBe(true);
  });

  test("hides a server that lies among the machine's programs, but for its workspace", () => {
    const [system, access] = [scratch(), "read" as const];
    const [app, work] = [join(system, "src/app"), join(system, "src/app/work")];
    write(join(work, "file"), "");
    write(join(app, "module.ts"), "");
    const flags = mountFlags(
      ["/usr", "/bin", "/lib", "/lib64", system].filter(existsSync).map((named) => ({ named, real: named, access })),
      [{ named: work, real: work, access: "write" }],
      { directories: [app], files: [] },
    );
    const { stdout } = spawnSync("bwrap", ["--unshare-all", ...flags, "find", app], { encoding: "utf8" });
    expect(stdout).toBe(`${app}\n${work}\n${work}/file\n`);
  });

  test("gives the results and receipts that there are without it", async () => {
    const cwd = scratch();
    const commands = [
      ...["echo out; echo err >&2; pwd; cat; echo $GIVEN $0; ls /proc/self/fd", "exit 1", "exit 137", "exit 255"],
      ...["KILL", "TERM", "INT", "PIPE"].map((signal) => `echo began; kill -${signal} $$`),
      ...["kill -TERM -$$", "(true &); sleep 0.01; exit 4", "no-such-program"],
    ];
    const observe = async (sandbox: boolean, combineOutput: boolean) => {
      const seen: unknown[] = [];
      const hook: Hook = { name: "watch", afterTool: (_, result) => void seen.push(result) };
      const options = { cwd, sandbox, combineOutput, env: { GIVEN: "a=é\n" } };
      await (await shellAgent(commands.slice(0, combineOutput ? 1 : undefined), [hook], options)).run();
      return seen;
    };
    const inside = await observe(true, false);
    expect(inside).toEqual(await observe(false, false));
    expect(inside).toMatchObject(commands.map(() => ({ metadata: { execution_receipt: { cwd } } })));
    expect(await observe(true, true)).toEqual(await observe(false, true));
  });

  test("ends background processes with the call, and at its timeout one that ignores SIGTERM", async () => {
    const { command, until } = sleeper();
    // The call ends once its background process is seen to run.
    const cwd = scratch();
    const call = outputs([`setsid ${command} & until test -e seen; do sleep 0.01; done`], { cwd });
    await until(true);
    write(join(cwd, "seen"), "");
    expect(await call).toMatchObject([{ exitCode: 0 }]);
    await until(false);

    expect(await outputs([`trap '' TERM; echo began; ${command}`], { timeoutMs: 1000 })).toMatchObject([
      { exitCode: null, stdout: "began\n", error: expect.stringContaining("timed out") },
    ]);
    await until(false);
  });

  test("a killed command has no exit code, though bubblewrap outlives it long enough to make one up", async () => {
    const { command, until } = sleeper();
    const cancel = new AbortController();
    const shell = shellTool({ cwd: scratch(), sandbox: true });
    const call = shell.run({ command: `trap '' TERM; ${command}` }, { signal: cancel.signal } as never);
    await until(true);
    // Bubblewrap leads the group, and on a busy machine it exits before its own signal comes.
    const kill = process.kill.bind(process);
    const spy = vi.spyOn(process, "kill").mockImplementation((pid, signal) => pid < 0 || kill(pid, signal));
    onTestFinished(() => spy.mockRestore());
    cancel.abort();
    await expect(call).rejects.toMatchObject({ output: { exitCode: null } });
  });

  test("a cancel while it is being set up leaves nothing running", async () => {
    const { command, until } = sleeper();
    const shell = shellTool({ cwd: scratch(), sandbox: true });
    for (let ms = 0; ms < 16; ms++) {
      const call = shell.run({ command }, { signal: AbortSignal.timeout(ms) } as never);
      await expect(call).rejects.toThrow(/ECANCELED|was cancelled/);
    }
    await until(false);
  });

  test("a command that cannot be started gets the cause, and no receipt", async () => {
    const [cwd, attach] = [scratch(), vi.fn()];
    symlinkSync("/bin/sh", join(cwd, "sh"));
    const shell = shellTool({ cwd, shell: join(cwd, "sh"), sandbox: true });
    const run = (command: string) =>
      shell.run({ command }, { attach, observed: true, signal: new AbortController().signal } as never);
    await run("rm sh");
    await expect(run("true")).rejects.toThrow(/could not be set up: .*sh: No such file/);
    expect(attach).toHaveBeenCalledOnce();
  });

  test("startup fails with the cause", () => {
    const cwd = scratch();
    const start = (options: object) => () => shellTool({ cwd, sandbox: true, ...options });
    expect(start({ sandbox: { netwrok: true } })).toThrow(/sandbox\.netwrok.*"network"/);
    expect(start({ sandbox: { read: [join(cwd, "absent")] } })).toThrow(/sandbox\.read\[0\].*does not exist/);
    expect(start({ sandbox: { write: ["/proc"] } })).toThrow(/sandbox\.write\[0\].*server's own process/);
    const bin = scratch();
    write(join(bin, "bwrap"), "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1", 0o755);
    expect(start({ shell: join(bin, "bwrap") })).toThrow(/Add its directory to sandbox\.read/);
    vi.stubEnv("PATH", bin);
    expect(start({})).toThrow(/sandbox: cannot be started: bwrap: No permissions/);
    vi.stubEnv("PATH", cwd);
    expect(start({})).toThrow(/Install bubblewrap/);
  });

  // The model runs what the user says, in a workspace that is the server's own directory.
  const config = `import { shellTool } from "hookline/shell";
    import { scriptedModel } from "hookline/testing";
    const model = scriptedModel(({ messages }) =>
      messages.length > 1 ? "done" : { calls: [{ name: "shell", input: { command: messages[0].content } }] });
    const afterTool = (_, { metadata }) => console.log(JSON.stringify(metadata));
    const tools = { shell: shellTool({ cwd: ".", sandbox: true }) };
    export default { agents: { main: { model, tools } }, hooks: [{ name: "receipts", afterTool }] };`;

  const asNobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
  /** Root runs one of the two servers as another user, if that user can read the checkout. */
  const canBeNobody = () => spawnSync(asNobody[0]!, [...asNobody.slice(1), "test", "-r", ROOT]).status === 0;

  test.concurrent.for(RUNTIMES)("on %s, keeps the server's secrets and dies with it", async (runtime, context) => {
    const { onTestFinished } = context;
    const cwd = project(onTestFinished);
    write(join(cwd, ".env"), "FROM_FILE=server-only\n");
    write(join(cwd, "notes"), "for the model\n");
    const isNobody = runtime === (process.env.SANDBOX_NOBODY ?? "bun") && canBeNobody();
    if (isNobody) spawnSync("chown", ["-hR", "65534", cwd]);
    const command = [...(isNobody ? asNobody : []), ...COMMANDS[runtime]];
    const env = { GIVEN_KEY: "server-only", ...(isNobody && { HOME: cwd }) };
    const server = await startCli({ command, config, cwd, env, db: "runs.db", onTestFinished });
    const run = async (input: string) =>
      (await server.run({ input })).body.items.find(({ type }) => type === "tool_result").output;

    const own = [".env", "hookline.config.ts", "runs.db", "runs.db-wal", "runs.db.key"];
    const { stdout, stderr } = await run(`rm -f ${own.join(" ")}; cat notes ${own.join(" ")}`);
    expect(stdout).toBe("for the model\n");
    expect(stderr.match(/Permission denied/g)).toHaveLength(own.length);
    const variables = (await run("env; cat /proc/*/environ /proc/*/cmdline")).stdout;
    expect(variables).toContain("HOME=/tmp");
    expect(variables).not.toContain("server-only");
    expect(await run("ls /proc/self/fd; kill -9 $$")).toMatchObject({ exitCode: null, stdout: "0\n1\n2\n3\n" });

    const cancelled = sleeper();
    const input = `trap 'echo tidied; exit 7' TERM; ${cancelled.command} & wait`;
    const { id } = (await server.run({ input, background: true })).body;
    await cancelled.until(true);
    await server.post(`/v1/runs/${id}/cancel`);
    await server.printed(/"state":"interrupted".*"exit_code":7,"stdout":"tidied\\n"/);
    expect(cancelled.isAlive()).toBe(false);

    const orphan = sleeper();
    await server.run({ input: `setsid ${orphan.command}`, background: true });
    await orphan.until(true);
    await server.kill("SIGKILL");
    await orphan.until(false);
  });
});
