// The real CLI in a process of its own.
//
//   const server = await startCli({ runtime: "deno", config: `export default { agents: { … } }` });
//   await server.stream({ input: "hi" });

import { spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { api } from "./api.ts";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const RUNTIMES = ["bun", "deno"] as const;

const CLI = join(ROOT, "src/cli.ts");
/** Deno's own binary: the one in .bin is a wrapper that passes no signal on. */
export const COMMANDS = {
  bun: [join(ROOT, "node_modules/.bin/bun"), CLI],
  deno: [join(ROOT, "node_modules/deno/deno"), "run", "-A", CLI],
};

export interface CliOptions {
  /** The default is Bun. */
  runtime?: (typeof RUNTIMES)[number];
  /** Replaces the runtime and the CLI's path. */
  command?: string[];
  /** The source of hookline.config.ts. It may import hookline and zod. */
  config?: string;
  /** The working directory, such as another server's. The default is a new one, removed when the test ends. */
  cwd?: string;
  env?: Record<string, string>;
  /** A concurrent test must pass the `onTestFinished` of its context. */
  onTestFinished?: (cleanUp: () => Promise<void> | void) => void;
}

/** A folder in which hookline and zod are installed. */
export function project(finished: NonNullable<CliOptions["onTestFinished"]> = onTestFinished) {
  const cwd = mkdtempSync(join(tmpdir(), "hookline-"));
  finished(() => rmSync(cwd, { recursive: true, force: true }));
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(ROOT, join(cwd, "node_modules/hookline"));
  symlinkSync(join(ROOT, "node_modules/zod"), join(cwd, "node_modules/zod"));
  return cwd;
}

/** Starts `hookline ...args`. The process is killed when the test ends. */
export function spawnCli(args: string[], options: CliOptions = {}) {
  const { runtime = "bun", command = COMMANDS[runtime], config, onTestFinished: finished = onTestFinished } = options;
  const cwd = options.cwd ?? project(finished);
  if (config !== undefined) writeFileSync(join(cwd, "hookline.config.ts"), config);
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(HOOKLINE_|OPENAI_|ANTHROPIC_|PORT$|DATABASE_URL$|BUN_CONFIG_)/.test(name),
  );
  const env = { ...Object.fromEntries(inherited), NO_COLOR: "1", DENO_NO_UPDATE_CHECK: "1", ...options.env };
  const child = spawn(command[0]!, [...command.slice(1), ...args], { cwd, env, stdio: ["ignore", "pipe", "pipe"] });

  const text = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (chunk) => {
      text[name] += chunk;
    });
  }
  const exited = new Promise<number | string>((resolve, reject) => {
    child.on("error", reject).on("close", (code, signal) => resolve(code ?? signal!));
  });
  const kill = (signal: NodeJS.Signals = "SIGKILL") => {
    child.kill(signal);
    return exited;
  };
  finished(async () => void (await kill()));

  const output = () => text.stdout + text.stderr;
  return {
    cwd,
    pid: child.pid!,
    /** The exit code, or the signal that killed it. */
    exited,
    /** Sends a signal, by default SIGKILL, and gives `exited`. */
    kill,
    stdout: () => text.stdout,
    stderr: () => text.stderr,
    output,
    /** The whole lines of stdout that are JSON objects. */
    logs: () => (text.stdout.match(/^\{.*\}(?=\n)/gm) ?? []).map((line) => JSON.parse(line)),
    /** Waits until it has printed this. Rejects if it exits first. */
    async printed(pattern: RegExp) {
      let ended = false;
      const end = exited.then(() => (ended = true));
      for (;;) {
        const match = pattern.exec(output());
        if (match) return match;
        if (ended) throw new Error(`the CLI exited before it printed ${pattern}:\n${output()}`);
        await Promise.race([end, new Promise((resolve) => setTimeout(resolve, 10))]);
      }
    },
  };
}

/** Runs `hookline ...args` to its end. */
export async function runCli(args: string[], options: CliOptions = {}) {
  const cli = spawnCli(args, options);
  const code = await cli.exited;
  return { code, cwd: cli.cwd, stdout: cli.stdout(), stderr: cli.stderr() };
}

/** Starts `hookline serve` on a free port, and waits until it listens. With no `db`, its file is under `cwd`. */
export async function startCli(options: CliOptions & { db?: string; port?: number; args?: string[] } = {}) {
  const { db, port = 0, args = [] } = options;
  const cli = spawnCli(["serve", "--port", String(port), ...(db ? ["--db", db] : []), ...args], options);
  const [line] = await cli.printed(/^\{.*"msg":"listening".*\n/m);
  const startup = JSON.parse(line);
  return { ...api(startup.url), ...cli, startup };
}
