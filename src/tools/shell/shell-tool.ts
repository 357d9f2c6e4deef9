import process from "node:process";
import * as z from "zod";
import { RECEIPT_KEY } from "../../hooks/receipt.ts";
import { type KnowsSecrets, SECRETS_IN } from "../../hooks/secrets-in.ts";
import { TimeoutMs } from "../../schema/timeout.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { type Tool, ToolFailure } from "../tool.ts";
import { capture } from "./capture.ts";
import { execute } from "./execute.ts";
import { interpreter } from "./interpreter.ts";
import { buildReceipt } from "./receipt.ts";
import { workspace } from "./workspace.ts";

export interface ShellToolOptions {
  /** The workspace. Commands start here, and a call's own `cwd` must resolve inside it. */
  cwd: string;
  /** Replaces `limits.toolMs`. */
  timeoutMs?: number;
  /** Added to `PATH`, `HOME`, `LANG` and `TMPDIR`, which are all that a command inherits. */
  env?: Record<string, string | undefined>;
  /** A program that takes `-c command`, or a whole argument list to put the command after. The default is `/bin/sh`. */
  shell?: string | string[];
  /** Sends standard error to `stdout`, in the order written. */
  combineOutput?: boolean;
}

export interface ShellInput {
  command: string;
  cwd?: string;
}

const Options = z.strictObject({
  cwd: z.string().min(1),
  timeoutMs: TimeoutMs.optional(),
  env: z.record(z.string(), z.string().optional()).optional(),
  shell: z.union([z.string().min(1), z.array(z.string()).min(1)]).default("/bin/sh"),
  combineOutput: z.boolean().default(false),
});

const Input = z.object({
  command: z.string().describe("The command line to run."),
  cwd: z.string().optional().describe("A directory inside the workspace. The default is the workspace itself."),
});

const INHERITED = ["PATH", "HOME", "LANG", "TMPDIR"];

/** For each stream. Both fit the default `toolResultBytes` even if JSON needs six bytes for every one. */
const OUTPUT_BYTES = 64 * 1024;

/** Lets the model run commands, with the server's own privileges. It is not a sandbox. */
export function shellTool(options: ShellToolOptions): Tool<ShellInput> {
  const { timeoutMs, combineOutput, ...settings } = parseOptions(Options, options, "shellTool()");
  const inherited = INHERITED.map((name) => [name, process.env[name]]);
  const variables = [...inherited, ...Object.entries(settings.env ?? {})];
  const env: Record<string, string> = Object.fromEntries(variables.filter(([, value]) => value !== undefined));
  const shell = interpreter(settings.shell, env.PATH ?? "", combineOutput);
  const enter = workspace(settings.cwd);

  return {
    description:
      "Runs a shell command in the workspace, and returns its exit code and output. Each call starts a new shell, " +
      "with no terminal and no input. The middle of a long output is cut.",
    input: Input,
    timeoutMs,

    async run({ command, cwd: requested }, ctx) {
      if (command.includes("\0")) throw new Error("The command holds a NUL character");
      const directory = enter(requested);
      if ("refusal" in directory) throw new Error(directory.refusal);

      const cwd = directory.path;
      const [out, err] = [capture(OUTPUT_BYTES), capture(OUTPUT_BYTES)];
      const ending = await execute({
        file: shell.file,
        args: shell.args(command),
        cwd,
        env,
        stdout: out,
        stderr: combineOutput ? out : err,
        signal: ctx.signal,
      });
      if (ending.state === "failed") throw new Error(`The shell could not be started (${ending.code})`);

      const { state, exitCode } = ending;
      const secretsIn = (ctx as KnowsSecrets)[SECRETS_IN];
      const [stdout, stderr] = [out.read(secretsIn), err.read(secretsIn)];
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
