import { optionalPattern } from "../../hooks/optional-pattern.ts";
import type { ToolCall } from "../../hooks/types.ts";
import { ConfigError } from "../../schema/errors.ts";
import { isRecord } from "../../schema/json.ts";
import type { Program } from "../program/consult.ts";
import type { Entry } from "./settings.ts";

/** From Claude Code's name for a tool to the agent's. */
export type ToolNames = Record<string, string>;

const NAME_LIST = /^[\w ,|-]+$/;
const RULE = /^([^(]+)(?:\((.*)\))?$/s;

/** Turns a handler's matchers and `if` rule, which use Claude Code's names, into tests of the agent's calls. */
export function toolRules(
  { matchers, handler, place }: Entry,
  names: ToolNames,
  warn: (message: string) => void,
): Pick<Program, "match" | "toolName" | "concerns"> {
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

  /** Only the runtime knows the agents' tools, so it is left to warn of a pattern, unless that is settled here. */
  function forRuntime(pattern: RegExp): RegExp {
    if (pairs.some(([theirs]) => pattern.test(theirs))) return optionalPattern(pattern);
    if (!isPermissionRule(pattern.source, names)) return pattern;
    const matcher = JSON.stringify(pattern.source.replaceAll("\\/", "/"));
    warn(`${place}: the matcher ${matcher} guards nothing, since it is tested against a tool's name; put it in "if"`);
    return optionalPattern(pattern);
  }

  // Mapped names go as strings, which startup checks. The file's own go as patterns, as it may name tools we lack.
  const match = [
    ...mapped,
    ...unmapped.map((name) => optionalPattern(new RegExp(`^${name}$`))),
    ...patterns.map(forRuntime),
  ];
  // A pattern is for Claude Code's names, so it does not count where it fits only our name for a mapped tool.
  const isMeant = (name: string): boolean =>
    everything || mapped.includes(name) || !Object.values(names).includes(name);
  const passesRule = ifRule(handler.if, names, place);
  return {
    match: everything ? undefined : match,
    toolName,
    concerns: (call) => isMeant(call.name) && passesRule(call),
  };
}

/** Such as `Bash(git *)`, but not `Web(Fetch|Search)`. */
function isPermissionRule(matcher: string, names: ToolNames): boolean {
  const [, tool = "", argument = ""] = RULE.exec(matcher) ?? [];
  if (!/^[\w-]+$/.test(tool) || argument === "" || argument.includes("|")) return false;
  return Object.hasOwn(names, tool) || /[ /]|\w:/.test(argument);
}

function ifRule(text: string | undefined, names: ToolNames, place: string): (call: ToolCall) => boolean {
  if (text === undefined) return () => true;
  const rule = RULE.exec(text.trim());
  if (!rule) throw new ConfigError(`${place}.if: Must be a rule such as "Bash(git *)"`);
  const [, tool = "", argument = "*"] = rule;
  return ({ name, input }) => (names[tool] === name || glob(tool, name)) && mayInvolve(argument, input);
}

function compile(matcher: string, place: string): RegExp {
  try {
    return new RegExp(matcher);
  } catch {
    throw new ConfigError(`${place}: the matcher ${JSON.stringify(matcher)} is not a valid regular expression`);
  }
}

/** Errs towards yes: running a guard for nothing is cheaper than skipping it. */
function mayInvolve(rule: string, input: unknown): boolean {
  if (!isRecord(input) || typeof input.command !== "string") return true;
  const pattern = rule.replace(/:\*$/, " *");
  const parts = input.command.replace(/["'\\]/g, "").split(/[;&|()`\n]/);
  return [input.command, ...parts].some((part) => {
    const words = part.trim().split(/\s+/);
    const start = words.findIndex((word) => !PREAMBLE.test(word));
    const command = words.slice(start).join(" ");
    return command.startsWith("$") || [part, command, `${command} `].some((text) => glob(pattern, text));
  });
}

/** What may come before a command's name. */
const PREAMBLE = /^(?:\w+=.*|[!{]|if|then|elif|else|while|until|do|time|exec|command|env|nohup|sudo|xargs)$/;

/** `*` stands for any text. A regular expression would take polynomial time on a command of the model's choosing. */
function glob(pattern: string, text: string): boolean {
  const [first = "", ...rest] = pattern.split("*");
  const last = rest.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let at = first.length;
  for (const piece of rest) {
    const found = text.indexOf(piece, at);
    if (found < 0) return false;
    at = found + piece.length;
  }
  return text.slice(at).endsWith(last);
}
