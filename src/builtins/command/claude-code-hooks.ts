import { homedir } from "node:os";
import { basename, dirname, resolve } from "node:path";
import process from "node:process";
import * as z from "zod";
import type { Hook } from "../../hooks/types.ts";
import { LONGEST_TIMER_MS } from "../../schema/timeout.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { httpTransport } from "../program/http-hook.ts";
import { programHook } from "../program/program-hook.ts";
import { canBlock, isToolEvent, type Transport } from "../program/protocol.ts";
import { commandTransport } from "./command-hook.ts";
import { type Handler, readSettings } from "./settings.ts";
import { toolRules } from "./tool-rules.ts";

export interface ClaudeCodeHooksOptions {
  /** From Claude Code's name for a tool to the agent's, such as `{ Bash: "shell" }`. Programs see the former. */
  tools?: Record<string, string>;
  /** Makes a handler that fails block. By Claude Code's own rule, the action goes ahead. */
  failClosed?: boolean;
  /** Where programs run, and their `CLAUDE_PROJECT_DIR`. The default is the project that the file is in. */
  cwd?: string;
  /** Begins each hook's name. The default is the file's name. */
  name?: string;
}

const Options = z.strictObject({
  tools: z.record(z.string(), z.string().regex(/^[\w-]+$/, "Must be a tool's name")).default({}),
  failClosed: z.boolean().default(false),
  cwd: z.string().optional(),
  name: z.string().min(1).optional(),
});

/** The hooks of a Claude Code settings file. What hookline has no use for is warned of and skipped. */
export async function claudeCodeHooks(file: string, options: ClaudeCodeHooksOptions = {}): Promise<Hook[]> {
  parseOptions(z.string().min(1), file, "claudeCodeHooks()", "file");
  const { tools, failClosed, name = basename(file), ...rest } = parseOptions(Options, options, "claudeCodeHooks()");
  const cwd = resolve(rest.cwd ?? projectOf(file));
  const warnings = new Set<string>();
  const warn = (message: string): void => void warnings.add(message);

  const hooks = (await readSettings(file, warn)).flatMap((entry) => {
    const { on, handler, place } = entry;
    if (handler.if !== undefined && !isToolEvent(on)) {
      warn(`skipped ${place}, since its "if" rule can match only a tool call`);
      return [];
    }
    if (handler.async && canBlock(on)) warn(`${place} is async, so it cannot block`);
    const seconds = handler.timeout ?? (on === "UserPromptSubmit" ? 30 : 600);
    return programHook({
      name: `${name}:${place}`,
      on,
      cwd,
      timeoutMs: Math.min(seconds * 1000, LONGEST_TIMER_MS),
      background: handler.async ?? false,
      failClosed: failClosed || (handler.onFailure === "block" && on !== "Stop"),
      send: transport(handler, cwd),
      ...(isToolEvent(on) && toolRules(entry, tools, warn)),
    });
  });

  for (const warning of warnings) console.warn(`hookline: ${file}: ${warning}`);
  return hooks;
}

function projectOf(file: string): string {
  const folder = dirname(resolve(file));
  if (basename(folder) !== ".claude") return folder;
  // A user's own settings apply to whichever project is at hand.
  return dirname(folder) === homedir() ? "." : dirname(folder);
}

function transport(handler: Handler, cwd: string): Transport {
  if (handler.type === "http") {
    const expand = (value: string): string =>
      value.replace(/\$\{(\w+)\}|\$(\w+)/g, (_, braced?: string, bare?: string) => {
        const variable = braced ?? bare ?? "";
        return handler.allowedEnvVars.includes(variable) ? (process.env[variable] ?? "") : "";
      });
    const headers = Object.entries(handler.headers).map(([header, value]) => [header, expand(value)]);
    return httpTransport(handler.url, Object.fromEntries(headers));
  }
  // A shell expands the variable by itself, and pasting a path into its command line would make the path code.
  if (!handler.args) return commandTransport({ command: handler.command, cwd });
  const fill = (text: string): string => text.replace(/\$\{CLAUDE_PROJECT_DIR\}/g, () => cwd);
  return commandTransport({ command: fill(handler.command), args: handler.args.map(fill), cwd });
}
