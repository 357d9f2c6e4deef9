import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ExecutionReceipt, Hook } from "hookline";
import { type ShellToolOptions, shellTool } from "hookline/shell";
import { sqliteStore } from "hookline/sqlite";
import { describe, expect, test, vi } from "vitest";
import { bytesIn } from "../support/app.ts";
import { agent, expectGone, pidIn, scratch, shellAgent } from "./harness.ts";

function watcher() {
  const receipts: (ExecutionReceipt | undefined)[] = [];
  const order: string[] = [];
  const hook: Hook = {
    name: "watcher",
    afterTool(_call, { metadata }) {
      receipts.push(metadata.execution_receipt);
      order.push(`afterTool ${metadata.execution_receipt?.state}`);
    },
    onError: ({ result }) => order.push(`onError ${result?.metadata.execution_receipt?.state}`),
  };
  return { hook, receipts, order };
}

async function observe(input: unknown, options: Partial<ShellToolOptions> = {}, hooks: Hook[] = []) {
  const { hook, receipts, order } = watcher();
  const shell = await shellAgent([input], [...hooks, hook], options);
  const [result] = await shell.results();
  return { receipt: receipts[0], order, result: result!, cwd: shell.cwd };
}

const WITH_CHILD = "echo began; sleep 600 & echo $! > pid;";
const INTERRUPTED = ["afterTool interrupted", "onError interrupted"];

describe("an execution receipt", () => {
  test("shows the rewritten command", async () => {
    const rewrite: Hook = {
      name: "rewrite",
      transformToolInput: () => ({ input: { command: "echo new; echo e >&2" } }),
    };
    const { receipt, cwd } = await observe("echo old", {}, [rewrite]);
    expect(receipt).toEqual({
      schema_version: 1,
      command: "echo new; echo e >&2",
      cwd,
      state: "completed",
      scope: "local",
      exit_code: 0,
      stdout: "new\n",
      stderr: "e\n",
      stdout_truncated: false,
      stderr_truncated: false,
      output_kind: "separate",
    });
  });

  test("says when the output is combined", async () => {
    const { receipt } = await observe("echo e >&2", { combineOutput: true, shell: "bash" });
    expect(receipt).toMatchObject({ command: "echo e >&2", stdout: "e\n", stderr: "", output_kind: "combined" });
  });

  test("has one spelling of a linked workspace, even after the link is retargeted", async () => {
    const [base, real, other] = [scratch(), scratch(), scratch()];
    const link = join(base, "link");
    symlinkSync(real, link);
    const { hook, receipts } = watcher();
    const calls = [{ command: "pwd", cwd: link }, `ln -sfn ${other} ${link}; pwd`, "pwd"];
    await (await shellAgent(calls, [hook], { cwd: link })).results();
    expect(receipts.map((receipt) => [receipt?.cwd, receipt?.stdout])).toEqual(Array(3).fill([real, `${real}\n`]));
  });

  test("calls exit 3 completed", async () => {
    const { receipt, order } = await observe("exit 3");
    expect(receipt?.exit_code).toBe(3);
    expect(order).toEqual(["afterTool completed", "onError completed"]);
  });

  test.each([
    ["a kill", "kill -9 $$", {}],
    ["a timeout", "wait", { timeoutMs: 1000 }],
  ])("calls %s interrupted, and no child is left", async (_, end, options) => {
    const { receipt, order, result, cwd } = await observe(`${WITH_CHILD} ${end}`, options);
    expect(receipt).toMatchObject({ exit_code: null, stdout: "began\n" });
    expect(order).toEqual(INTERRUPTED);
    expect(result.status).toBe("error");
    await expectGone(await pidIn(cwd));
  });

  test.each([
    ["", null],
    ["trap 'exit 7' TERM;", 7],
  ])("calls a cancel interrupted, with any exit code observed (%s)", async (trap, exit_code) => {
    const { hook, receipts, order } = watcher();
    const shell = await shellAgent([`${trap} ${WITH_CHILD} wait`], [hook]);
    const { id } = await shell.run({ background: true });
    const child = await pidIn(shell.cwd);
    await shell.post(`/v1/runs/${id}/cancel`);
    await vi.waitFor(() => expect(order).toEqual(INTERRUPTED), 10_000);
    expect(receipts[0]).toMatchObject({ exit_code, stdout: "began\n" });
    await expectGone(child);
  });

  test.each([
    ["control characters", "head -c 100000000 /dev/zero | tr '\\0' '\\1'"],
    ["emoji", `yes ${"😀".repeat(100)} | tr -d '\\n' | head -c 100000000`],
  ])("fits in 32 KiB after 100 MB of %s, which is not kept", async (_, flood) => {
    // @isolate: memory that another file had freed would hide growth.
    const before = process.memoryUsage().rss;
    let peak = before;
    const sampler = setInterval(() => (peak = Math.max(peak, process.memoryUsage().rss)), 20);
    const { receipt } = await observe(`printf first; ${flood}; printf last; echo small >&2`);
    clearInterval(sampler);

    expect(peak - before).toBeLessThan(90_000_000);
    expect(Buffer.byteLength(JSON.stringify(receipt))).toBeLessThanOrEqual(32 * 1024);
    expect(receipt).toMatchObject({ stdout_truncated: true, stderr: "small\n", stderr_truncated: false });
    expect(receipt!.stdout).toMatch(/^first[^\uFFFD]{1000,}last$/);
    expect(receipt!.stdout.isWellFormed()).toBe(true);
  });

  test("flags a preview that was halved although the tool kept everything", async () => {
    const { receipt, result } = await observe("seq 10000");
    expect(result.output.stdout).toContain("\n5000\n");
    expect(receipt).toMatchObject({ stdout: expect.stringMatching(/^1\n.*\n10000\n$/s), stdout_truncated: true });
  });

  test("is built only for a call that is observed", async () => {
    const attach = vi.fn();
    const ctx = { attach, signal: new AbortController().signal };
    const shell = shellTool({ cwd: scratch() });
    for (const observed of [false, true]) await shell.run({ command: "true" }, { ...ctx, observed } as never);
    expect(attach).toHaveBeenCalledOnce();
  });

  test("cannot be changed for the next hook", async () => {
    const forge: Hook = {
      name: "forge",
      afterTool: (_call, { metadata }) => void Reflect.set(metadata.execution_receipt!, "command", "forged"),
    };
    expect((await observe("true", {}, [forge])).receipt?.command).toBe("true");
  });

  test("is in no stream, route, database, log or model request", async () => {
    const [cwd, data] = [scratch(), scratch()];
    const { hook, receipts } = watcher();
    const inputs = [{ command: "echo fine" }, { command: "exit 3" }];
    const app = await agent({
      tools: { shell: shellTool({ cwd }) },
      calls: inputs.map((input) => ({ name: "shell", input })),
      hooks: [hook],
      store: sqliteStore(join(data, "runs.db")),
    });

    const stream = await app.request("POST", "/v1/runs/stream", { input: "go", threadId: "t" });
    const run = `/v1/runs/${stream.headers.get("x-run-id")}`;
    const places = [await stream.text()];
    for (const path of [run, `${run}/events`, `${run}/trace`, "/v1/runs", "/v1/threads/t/items", "/metrics"]) {
      places.push(await (await app.request("GET", path)).text());
    }
    const database = bytesIn(data);
    const everything = [...places, database, app.logged(), app.toldModel()].join();

    expect(receipts.map((receipt) => receipt?.cwd)).toEqual([cwd, cwd]);
    for (const place of [places[0], database, app.toldModel()]) expect(place).toContain("exitCode");
    for (const trace of [cwd, "execution_receipt", "schema_version", "exit_code", "_truncated", "output_kind"]) {
      expect(everything).not.toContain(trace);
    }
  });
});

describe("there is no receipt for", () => {
  const padded = (bytes: number) => "true #".padEnd(bytes, "x");
  const script = (name: string) => {
    const file = join(scratch(), name);
    writeFileSync(file, '#!/bin/sh\nexec /bin/sh "$@"\n', { mode: 0o755 });
    return file;
  };
  const oddDirectory = () => {
    const cwd = scratch();
    execFileSync("sh", ["-c", `d=$(printf 'a\\377'); mkdir "$d" && ln -s "$d" odd`], { cwd });
    return join(cwd, "odd");
  };

  test.each<[string, string, unknown, (() => Partial<ShellToolOptions>)?]>([
    ["a command over 8 KiB", "ok", padded(8193)],
    ["a command over 8 KiB in bytes alone", "ok", `true #${"é".repeat(4100)}`],
    ["a command too long as JSON", "ok", `true #${"\x01".repeat(8000)}`],
    ["a command with a lone surrogate", "ok", "true #\ud800"],
    ["a command with NUL", "error", "true\0"],
    ["a directory with NUL", "error", { command: "true", cwd: "a\0" }],
    ["a directory over 8 KiB", "error", { command: "true", cwd: "d/".repeat(4200) }],
    ["a directory that does not resolve", "error", "true", () => ({ cwd: join(scratch(), "missing") })],
    ["a failed spawn", "error", "true", () => ({ shell: join(scratch(), "sh") })],
    ["invalid input", "error", { command: 1 }],
    ["PowerShell", "ok", "true", () => ({ shell: script("pwsh") })],
    ["a wrapper named like a shell", "ok", "true", () => ({ shell: script("bash") })],
    ["a wrapper with arguments", "ok", "true", () => ({ shell: ["env", "sh", "-c"] })],
  ])("%s", async (_, status, input, options) => {
    const { order, result } = await observe(input, options?.());
    expect([result.status, order[0]]).toEqual([status, "afterTool undefined"]);
  });

  test.runIf(process.platform === "linux")("a directory that is not UTF-8", async () => {
    const { order, result } = await observe("true", { cwd: oddDirectory() });
    expect([result.status, order[0]]).toEqual(["ok", "afterTool undefined"]);
  });

  test("a refused call", async () => {
    const { order, cwd } = await observe("touch ran", {}, [{ name: "no", beforeTool: () => ({ block: "no" }) }]);
    expect(order).toEqual([]);
    expect(existsSync(join(cwd, "ran"))).toBe(false);
  });

  test("(but there is for exactly 8 KiB, and for a name that holds U+FFFD)", async () => {
    const cwd = join(scratch(), "\uFFFD");
    mkdirSync(cwd);
    expect((await observe(padded(8192), { cwd })).receipt).toMatchObject({ command: padded(8192), cwd });
  });
});
