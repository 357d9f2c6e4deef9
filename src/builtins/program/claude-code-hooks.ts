import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, resolve } from "node:path";
import process from "node:process";
import { type ParseError, parse, printParseErrorCode } from "jsonc-parser";
import * as z from "zod";
import { ConfigError, type Hook, parseOptions, type ToolCall } from "../../kit.ts";
import { commandTransport } from "./command-hook.ts";
import { commandRule, glob } from "./command-rule.ts";
import { httpShape, httpTransport } from "./http-hook.ts";
import { type Program, programHook } from "./program-hook.ts";
import { canBlock, isToolEvent, PROGRAM_EVENTS, type ProgramEvent, type Transport, toDelay } from "./protocol.ts";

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
      timeoutMs: toDelay(seconds * 1000),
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

const common = {
  /** In seconds. */
  timeout: z.number().positive().optional(),
  if: z.string().optional(),
  onFailure: z.string().optional(),
  async: z.boolean().optional(),
};

const Handler = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("command"),
    command: z.string().trim().min(1),
    args: z.array(z.string()).optional(),
    ...common,
  }),
  z.object({
    type: z.literal("http"),
    ...httpShape(),
    allowedEnvVars: z.array(z.string()).default([]),
    ...common,
  }),
]);
type Handler = z.infer<typeof Handler>;

// Only what will be used is checked, since the rest of the file belongs to another program and changes with it.
const Settings = z.object({
  hooks: z.record(z.string(), z.unknown()).nullish(),
  disableAllHooks: z.boolean().nullish(),
  permissions: z.record(z.string(), z.unknown()).catch({}),
});
const Groups = z.array(
  z.object({ matcher: z.string().nullish(), hooks: z.array(z.looseObject({ type: z.string() })) }),
);

interface ListedHandler {
  on: ProgramEvent;
  handler: Handler;
  /** A handler that is listed under several matchers still runs once. */
  matchers: string[];
  /** Where it first appears, such as `PreToolUse[0].hooks[1]`. */
  place: string;
}

/** The handlers of a Claude Code settings file that hookline can run, in the file's order. */
async function readSettings(file: string, warn: (message: string) => void): Promise<ListedHandler[]> {
  const { hooks, disableAllHooks, permissions } = parseOptions(Settings, await readJson(file), file);
  for (const kind of ["deny", "ask"]) {
    if ([permissions[kind] ?? []].flat().length === 0) continue;
    warn(`permissions.${kind} has no effect, so its rules guard nothing; write them as PreToolUse hooks`);
  }
  if (disableAllHooks || !hooks) {
    warn(disableAllHooks ? "disableAllHooks is set, so no hook runs" : 'there is no "hooks" key');
    return [];
  }

  const entries = new Map<string, ListedHandler>();
  for (const [event, groups] of Object.entries(hooks)) {
    const on = PROGRAM_EVENTS.find((known) => known === event);
    if (!on) {
      warn(`skipped the event ${JSON.stringify(event)}; hookline has ${PROGRAM_EVENTS.join(", ")}`);
      continue;
    }
    for (const [i, group] of parseOptions(Groups, groups, file, "hooks", on).entries()) {
      for (const [j, listed] of group.hooks.entries()) {
        const place = `${on}[${i}].hooks[${j}]`;
        if (listed.type !== "command" && listed.type !== "http") {
          warn(`skipped ${place}, of type ${JSON.stringify(listed.type)}; hookline runs command and http`);
          continue;
        }
        const handler = parseOptions(Handler, listed, file, "hooks", on, i, "hooks", j);
        const key = JSON.stringify([on, handler]);
        const entry = entries.get(key) ?? { on, handler, matchers: [], place };
        entry.matchers.push(group.matcher ?? "");
        entries.set(key, entry);
      }
    }
  }
  return [...entries.values()];
}

/** JSON with comments and trailing commas. Anything else is refused, since a guess could lose a guard. */
async function readJson(file: string): Promise<unknown> {
  try {
    const bytes = await readFile(file);
    // Windows PowerShell writes UTF-16, with a byte order mark.
    const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)] ?? "utf-8";
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    const errors: ParseError[] = [];
    const value: unknown = parse(text, errors, { allowTrailingComma: true });
    if (!errors[0]) return value;
    const line = text.slice(0, errors[0].offset).split(/\r\n?|\n/).length;
    throw new SyntaxError(`${printParseErrorCode(errors[0].error)} on line ${line}`);
  } catch (error) {
    throw new ConfigError(`${file} could not be read as JSON: ${(error as Error).message}`);
  }
}

/** From Claude Code's name for a tool to the agent's. */
type ToolNames = Record<string, string>;

const NAME_LIST = /^[\w ,|-]+$/;
const RULE = /^([^(]+)(?:\((.*)\))?$/s;

/** Turns a handler's matchers and `if` rule, which use Claude Code's names, into tests of the agent's calls. */
function toolRules(
  { matchers, handler, place }: ListedHandler,
  names: ToolNames,
  warn: (message: string) => void,
): Pick<Program, "match" | "optionalMatch" | "toolName" | "concerns"> {
  const pairs = Object.entries(names);
  const everything = matchers.some((matcher) => ["", "*"].includes(matcher.trim()));
  const listed = matchers.filter((matcher) => NAME_LIST.test(matcher)).flatMap((list) => list.match(/[\w-]+/g) ?? []);
  const patterns = everything ? [] : matchers.filter((m) => !NAME_LIST.test(m)).map((m) => compile(m, place));

  const unmapped = listed.filter((name) => !pairs.some((pair) => pair.includes(name)));
  for (const name of unmapped) {
    warn(`the tool "${name}" is not in the tools option, so its hooks run only if an agent has a tool of that name`);
  }

  const matched = pairs.filter(
    ([theirs, ours]) => listed.includes(theirs) || listed.includes(ours) || patterns.some((p) => p.test(theirs)),
  );
  const toolName = (name: string): string => [...matched, ...pairs].find(([, ours]) => ours === name)?.[0] ?? name;
  const mapped = matched.map(([, ours]) => ours);

  /** The runtime warns of a pattern that fits no tool. It need not if this fits a mapped name, or is warned of here. */
  function isOptional(pattern: RegExp): boolean {
    if (pairs.some(([theirs]) => pattern.test(theirs))) return true;
    if (!isPermissionRule(pattern.source, names)) return false;
    const matcher = JSON.stringify(pattern.source.replaceAll("\\/", "/"));
    warn(`${place}: the matcher ${matcher} guards nothing, since it is tested against a tool's name; put it in "if"`);
    return true;
  }

  // Startup checks the mapped names. The file's own names are optional, since it may name tools that no agent has.
  const own = unmapped.map((name) => new RegExp(`^${name}$`));
  const optionalMatch = [...own, ...patterns.filter(isOptional)];
  // A pattern is for Claude Code's names, so it does not count where it fits only our name for a mapped tool.
  const isMeant = (name: string): boolean =>
    everything || mapped.includes(name) || !Object.values(names).includes(name);
  const passesRule = ifRule(handler.if, names, place, warn);
  return {
    match: everything ? undefined : [...mapped, ...own, ...patterns],
    optionalMatch,
    toolName,
    concerns: (call) => isMeant(call.name) && passesRule(call),
  };
}

/** Whether a matcher is a permission rule such as `Bash(git *)`, and not a pattern such as `Web(Fetch|Search)`. */
function isPermissionRule(matcher: string, names: ToolNames): boolean {
  const [, tool = "", argument = ""] = RULE.exec(matcher) ?? [];
  if (!/^[\w-]+$/.test(tool) || argument === "" || argument.includes("|")) return false;
  return Object.hasOwn(names, tool) || /[ /]|\w:/.test(argument);
}

function ifRule(
  text: string | undefined,
  names: ToolNames,
  place: string,
  warn: (message: string) => void,
): (call: ToolCall) => boolean {
  if (text === undefined) return () => true;
  const rule = RULE.exec(text.trim());
  if (!rule) throw new ConfigError(`${place}.if: Must be a rule such as "Bash(git *)"`);
  const [, tool = "", argument = "*"] = rule;
  const known = Object.entries(names).flat();
  if (!known.some((name) => glob(tool, name)))
    warn(`${place}.if: the tool "${tool}" is not in the tools option, so the rule fits only a tool of that name`);
  if (/\)[\s|,&]+[\w-]+\(/.test(argument)) warn(`${place}.if takes one rule, and guards nothing with several`);
  const mayMatch = commandRule(argument);
  return ({ name, input }) => {
    const line = (input as { command?: unknown } | null | undefined)?.command;
    return (names[tool] === name || glob(tool, name)) && (typeof line !== "string" || mayMatch(line));
  };
}

function compile(matcher: string, place: string): RegExp {
  try {
    return new RegExp(matcher);
  } catch {
    throw new ConfigError(`${place}: the matcher ${JSON.stringify(matcher)} is not a valid regular expression`);
  }
}
