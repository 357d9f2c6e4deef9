import { resolve } from "node:path";
import process from "node:process";
import * as z from "zod";
import { type Hook, parseOptions } from "../../kit.ts";
import { runProgram } from "../../spawn.ts";
import { programHook } from "./program-hook.ts";
import { MAX_REPLY_BYTES, type ProgramOptions, programSchema, type Transport } from "./protocol.ts";

export interface CommandHookOptions extends ProgramOptions {
  /** A command line for `sh -c`, or with `args` the program itself. */
  command: string;
  args?: string[];
  /** Where the program runs, and its `CLAUDE_PROJECT_DIR`. The default is the server's directory. */
  cwd?: string;
  /** Added to the server's environment. */
  env?: Record<string, string | undefined>;
}

type Command = Pick<CommandHookOptions, "command" | "args" | "env"> & { cwd: string };

const RECEIPT_VARIABLE = "HOOKLINE_TOOL_EXECUTION_RECEIPT";

const Options = z.lazy(() =>
  programSchema().safeExtend({
    command: z.string().trim().min(1),
    args: z.array(z.string()).optional(),
    cwd: z.string().default("."),
    env: z.record(z.string(), z.string().optional()).optional(),
  }),
);

/** Runs a program at an event, in Claude Code's hook protocol. Any failure blocks. */
export function commandHook(options: CommandHookOptions): Hook {
  const { command, args, env, ...program } = parseOptions(Options, options, "commandHook()");
  const cwd = resolve(program.cwd);
  return programHook({ ...program, cwd, failClosed: true, send: commandTransport({ command, args, cwd, env }) });
}

/** The event goes by standard input and the environment, so nothing in it is ever read as a command. */
export function commandTransport({ command, args, cwd, env: extra }: Command): Transport {
  const program = args ? { file: command, args } : { file: "/bin/sh", args: ["-c", command] };

  return async (payload, signal) => {
    const env: Record<string, string | undefined> = { ...process.env, CLAUDE_PROJECT_DIR: cwd, ...extra };
    // An inherited receipt would pass for this call's.
    delete env[RECEIPT_VARIABLE];
    if (payload.execution_receipt) env[RECEIPT_VARIABLE] = JSON.stringify(payload.execution_receipt);

    const stdin = `${JSON.stringify(payload)}\n`;
    const ending = await runProgram({ ...program, cwd, env, stdin, maxBytes: MAX_REPLY_BYTES, signal });
    if (ending.state === "failed") return { body: "", failure: `could not be started (${ending.code})` };
    if (ending.state === "interrupted")
      return { body: "", failure: `was killed${ending.by ? ` by ${ending.by}` : ""}` };

    const body = ending.stdout;
    if (ending.exitCode === 0) return { body };
    if (ending.exitCode === 2) return { body, objection: ending.stderr };
    return { body, failure: `exited with code ${ending.exitCode}${SHELL_CODES[ending.exitCode] ?? ""}` };
  };
}

const SHELL_CODES: Record<number, string> = { 126: " (not executable)", 127: " (not found)" };
