import type { Program } from "../../hooks/program/consult.ts";
import { ConfigError } from "../../schema/errors.ts";
import { isRecord } from "../../schema/json.ts";
import type { Entry } from "./settings.ts";

/** From Claude Code's name for a tool to the agent's. */
export type ToolNames = Record<string, string>;

const NAME_LIST = /^[\w ,|-]+$/;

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
  // Mapped names go as strings, which startup checks. The file's own go as patterns, as it may name tools we lack.
  const match = [
    ...matched.map(([, ours]) => ours),
    ...unmapped.map((name) => new RegExp(`^${name}$`)),
    ...patterns.map(({ source }) => new RegExp(`^(?!(?:${Object.values(names).join("|")})$).*?(?:${source})`)),
  ];

  const rule = handler.if === undefined ? undefined : /^([^(]+)(?:\((.*)\))?$/s.exec(handler.if.trim());
  if (rule === null) throw new ConfigError(`${place}.if: Must be a rule such as "Bash(git *)"`);
  const [, tool = "", argument = "*"] = rule ?? [];
  return {
    match: everything ? undefined : match,
    toolName,
    concerns: rule && (({ name, input }) => (names[tool] === name || glob(tool, name)) && mayInvolve(argument, input)),
  };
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
