import { Buffer } from "node:buffer";
import { accessSync, closeSync, constants, openSync, readSync, realpathSync, statSync } from "node:fs";
import { basename, delimiter, isAbsolute, relative, resolve, sep } from "node:path";
import process from "node:process";
import * as z from "zod";
import { isAdmissibleReceipt, RECEIPT_KEY } from "../../hooks/receipt.ts";
import type { ExecutionReceipt } from "../../hooks/types.ts";
import { TimeoutMs } from "../../schema/options.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { type Tool, ToolFailure } from "../tool.ts";
import { type Captured, capture } from "./capture.ts";
import { type Execution, execute, NOT_LAUNCHED } from "./execute.ts";
import type { Grant } from "./mounts.ts";
import { createSandbox, type SandboxOptions } from "./sandbox.ts";

export interface ShellToolOptions {
  /** The workspace. Commands start here, and a call's own `cwd` must resolve inside it. */
  cwd: string;
  /** Replaces `limits.toolMs`. */
  timeoutMs?: number;
  /** Added to `PATH`, `HOME`, `LANG` and `TMPDIR`, which are all that a command inherits. In a sandbox, `HOME` and `TMPDIR` are `/tmp`. */
  env?: Record<string, string | undefined>;
  /** A program that takes `-c command`, or a whole argument list to put the command after. The default is `/bin/sh`. */
  shell?: string | string[];
  /** Sends standard error to `stdout`, in the order written. */
  combineOutput?: boolean;
  /**
   * Runs each command where it can write only the workspace, can read neither the server's files nor its environment, has
   * no network, and dies with the server. It needs Linux and bubblewrap, and throws if they cannot provide that.
   */
  sandbox?: boolean | SandboxOptions;
}

export interface ShellInput {
  command: string;
  cwd?: string;
}

const paths = z.array(z.string().min(1)).optional();

const Options = z.strictObject({
  cwd: z.string().min(1),
  timeoutMs: TimeoutMs.optional(),
  env: z.record(z.string(), z.string().optional()).optional(),
  shell: z.union([z.string().min(1), z.array(z.string()).min(1)]).default("/bin/sh"),
  combineOutput: z.boolean().default(false),
  sandbox: z
    .union(
      [z.boolean(), z.strictObject({ read: paths, write: paths, network: z.boolean().optional() })],
      "Must be true, false or { read, write, network }",
    )
    .default(false),
});

const Input = z.object({
  command: z.string().describe("The command line to run."),
  cwd: z.string().optional().describe("A directory inside the workspace. The default is the workspace itself."),
});

const INHERITED = ["PATH", "HOME", "LANG", "TMPDIR"];
const IN_SANDBOX = { HOME: "/tmp", TMPDIR: "/tmp" };

/**
 * The most output that is kept of each stream. Both together fit the default `toolResultBytes`, even if JSON escapes
 * every byte as six.
 */
const OUTPUT_BYTES = 64 * 1024;

/** Lets the model run commands. Without `sandbox`, they have the server's own privileges. */
export function shellTool(options: ShellToolOptions): Tool<ShellInput> {
  const { timeoutMs, combineOutput, ...settings } = parseOptions(Options, options, "shellTool()");
  const inherited = INHERITED.map((name) => [name, process.env[name]]);
  const variables = [...inherited, ...Object.entries({ ...(settings.sandbox && IN_SANDBOX), ...settings.env })];
  const env: Record<string, string> = Object.fromEntries(variables.filter(([, value]) => value !== undefined));
  const shell = interpreter(settings.shell, env.PATH ?? "", combineOutput);
  const resolveCwd = workspace(settings.cwd);
  const start = resolveCwd(undefined);
  const sandboxOptions = settings.sandbox === true ? {} : settings.sandbox;
  const sandbox =
    sandboxOptions &&
    createSandbox(sandboxOptions, {
      bwrap: findProgram("bwrap", process.env.PATH ?? ""),
      shell: shell.file,
      workspace: "refusal" in start ? undefined : start.workspace,
    });

  return {
    description:
      "Runs a shell command in the workspace, and returns its exit code and output. Each call starts a new shell, " +
      "with no terminal and no input. The middle of a long output is cut." +
      (sandboxOptions ? describeSandbox(sandboxOptions) : ""),
    input: Input,
    timeoutMs,

    async run({ command, cwd: requested }, ctx) {
      if (command.includes("\0")) throw new Error("The command holds a NUL character");
      const directory = resolveCwd(requested);
      if ("refusal" in directory) throw new Error(directory.refusal);

      const cwd = directory.path;
      const [out, err] = [capture(OUTPUT_BYTES), capture(OUTPUT_BYTES)];
      const execution: Execution = {
        file: shell.file,
        args: shell.args(command),
        cwd,
        env,
        stdout: out,
        stderr: combineOutput ? out : err,
        signal: ctx.signal,
      };
      const ending = await execute(sandbox ? sandbox(execution, directory.workspace) : execution);
      if (ending.state === "failed") {
        if (ending.code !== NOT_LAUNCHED) throw new Error(`The shell could not be started (${ending.code})`);
        throw new Error(`The sandbox could not be set up: ${(await execution.stderr.read()).text.trim()}`);
      }

      const { state, exitCode } = ending;
      const [stdout, stderr] = [await out.read(ctx.findSecrets), await err.read(ctx.findSecrets)];
      if (ctx.observed && shell.posix && directory.exact) {
        const receipt = buildReceipt({ command, cwd, state, exitCode, stdout, stderr, combined: combineOutput });
        if (receipt) ctx.attach(RECEIPT_KEY, receipt);
      }

      const output = { exitCode, stdout: stdout.text, stderr: stderr.text };
      if (ending.state === "interrupted") {
        const error = `The command ${ending.by ? `was killed by ${ending.by}` : "timed out or was cancelled"}`;
        throw new ToolFailure(error, { ...output, error });
      }
      if (exitCode !== 0) throw new ToolFailure(`The command exited with code ${exitCode}`, output);
      return output;
    },
  };
}

/** Saves the model from finding the limits by trial. */
function describeSandbox({ network }: SandboxOptions): string {
  const offline = network ? "" : " with no network";
  return ` It runs in a sandbox${offline}. When the call ends, so do its background processes, and /tmp is emptied.`;
}

interface Directory {
  /** The path that the command is started in: `real` if that is exact, and otherwise the path as it was requested. */
  path: string;
  real: string;
  /** False if the real path is not UTF-8, in which case `real` is only an approximation of it. */
  exact: boolean;
}

/** Gives the directory that a call's `cwd` names, or says why it cannot be used. */
type Workspace = (cwd: string | undefined) => (Directory & { workspace: Grant }) | { refusal: string };

function workspace(configured: string): Workspace {
  const absolute = resolve(configured);
  // Resolved once and for all, as soon as it exists, so that retargeting a link cannot move the workspace.
  let root = locate(absolute);

  return (cwd = ".") => {
    root ??= locate(absolute);
    if (!root) return { refusal: "The workspace directory does not exist" };
    const directory = locate(resolve(root.path, cwd));
    // A missing directory and one outside the workspace get the same message, so it does not reveal what exists
    // outside.
    return directory && contains(root.real, directory.real)
      ? { ...directory, workspace: { named: absolute, real: root.real, access: "write" } }
      : { refusal: "cwd must be an existing directory inside the workspace" };
  };
}

function locate(path: string): Directory | undefined {
  try {
    const found = statSync(path, { bigint: true });
    if (!found.isDirectory()) return undefined;
    const real = realpathSync.native(path);
    const exact = statSync(real, { bigint: true, throwIfNoEntry: false })?.ino === found.ino;
    return { path: exact ? real : path, real, exact };
  } catch {
    return undefined;
  }
}

function contains(root: string, path: string): boolean {
  const fromRoot = relative(root, path);
  return fromRoot.split(sep)[0] !== ".." && !isAbsolute(fromRoot);
}

/** The program that is given a command. */
interface Interpreter {
  file: string;
  args(command: string): string[];
  /**
   * Whether it is itself a POSIX shell. Any other program might run something else, or elsewhere, so it gets no
   * receipt.
   */
  posix: boolean;
}

const POSIX_SHELL = /^(?:sh|ash|bash|dash|ksh|ksh93|mksh|oksh|yash|zsh)(?:-[\d.]+)?$/;

/** Two pipes would lose the order of the output, so a first shell joins stderr to stdout and then runs the real one. */
const JOIN_PIPES = 'exec "$0" -c "$1" 2>&1';

function interpreter(shell: string | string[], path: string, combineOutput: boolean): Interpreter {
  const [name = "", ...flags] = typeof shell === "string" ? [shell, "-c"] : shell;
  const file = findProgram(name, path);
  const posix = process.platform !== "win32" && flags.join(" ") === "-c" && isPosixShell(file);
  const leading = posix && combineOutput ? ["-c", JOIN_PIPES, file] : flags;
  return { file, posix, args: (command) => [...leading, command] };
}

/** Looked up once, so that the file which was examined is the one that runs. */
function findProgram(name: string, path: string): string {
  if (name.includes("/")) return resolve(name);
  const candidates = path.split(delimiter).map((directory) => resolve(directory, name));
  return candidates.find(isExecutable) ?? name;
}

function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** A name is not enough: a wrapper is often a script called `bash`, or a link of that name to something else. */
function isPosixShell(file: string): boolean {
  try {
    const target = basename(realpathSync(file));
    return POSIX_SHELL.test(target === "busybox" ? basename(file) : target) && isBinary(file);
  } catch {
    return false;
  }
}

/** The first bytes of an ELF file, and of a Mach-O file for one architecture or several. */
const MAGIC_NUMBERS = [0x7f454c46, 0xcffaedfe, 0xcafebabe];

function isBinary(file: string): boolean {
  const start = new DataView(new ArrayBuffer(4));
  const descriptor = openSync(file, "r");
  try {
    readSync(descriptor, new Uint8Array(start.buffer));
    return MAGIC_NUMBERS.includes(start.getUint32(0));
  } finally {
    closeSync(descriptor);
  }
}

/** The command that was run, and its outcome. */
interface SpawnRecord {
  command: string;
  cwd: string;
  state: ExecutionReceipt["state"];
  exitCode: number | null;
  stdout: Captured;
  stderr: Captured;
  combined: boolean;
}

const MAX_IDENTITY_BYTES = 8 * 1024;
const GAP = "\n[…]\n";

/**
 * The previews of the output shrink until the receipt fits. The command and the directory are never shortened: if they
 * do not fit, there is no receipt.
 */
function buildReceipt(record: SpawnRecord): ExecutionReceipt | undefined {
  const { command, cwd, stdout, stderr } = record;
  if (!isRecordable(command) || !isRecordable(cwd)) return undefined;

  for (let maxChars = Math.max(stdout.text.length, stderr.text.length); ; maxChars >>= 1) {
    const receipt: ExecutionReceipt = {
      schema_version: 1,
      command,
      cwd,
      state: record.state,
      scope: "local",
      exit_code: record.exitCode,
      stdout: preview(stdout.text, maxChars),
      stderr: preview(stderr.text, maxChars),
      stdout_truncated: stdout.truncated || stdout.text.length > maxChars,
      stderr_truncated: stderr.truncated || stderr.text.length > maxChars,
      output_kind: record.combined ? "combined" : "separate",
    };
    if (isAdmissibleReceipt(receipt)) return receipt;
    if (maxChars === 0) return undefined;
  }
}

/** The OS is given U+FFFD in place of a lone surrogate, so such a string is not what ran. */
function isRecordable(text: string): boolean {
  return text.isWellFormed() && Buffer.byteLength(text) <= MAX_IDENTITY_BYTES;
}

function preview(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  const half = maxChars >> 1;
  if (half === 0) return "";
  return text.slice(0, half).replace(/[\uD800-\uDBFF]$/, "") + GAP + text.slice(-half).replace(/^[\uDC00-\uDFFF]/, "");
}
