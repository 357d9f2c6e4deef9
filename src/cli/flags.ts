import { ConfigError } from "../schema/errors.ts";
import { unknownName } from "../util/mistakes.ts";

type Kinds = Record<string, "string" | "boolean">;

type Flags<Known extends Kinds> = { [Name in keyof Known]?: Known[Name] extends "string" ? string : true };

/**
 * Reads a command's options. Any other argument goes to `onWord`, and by default is refused. Gives null if it printed
 * `help` instead. `parseArgs` is not used, because it would load all of `node:util` into every server and suggests no
 * name for a misspelt option.
 */
export function readFlags<const Known extends Kinds>(
  args: string[],
  known: Known,
  help: string,
  onWord: (word: string) => void = refuseWord,
): Flags<Known> | null {
  const tokens = tokenize(args, known);
  if (tokens.some(({ option }) => option === "--help" || option === "-h")) {
    console.log(help);
    return null;
  }
  const names = Object.keys(known).map((name) => `--${name}`);
  const flags: Record<string, string | true> = {};
  for (const { option, value, inline } of tokens) {
    if (option === undefined) {
      onWord(value as string);
      continue;
    }
    if (!names.includes(option)) throw new ConfigError(unknownName("option", option, names));
    const name = option.slice(2);
    if (known[name] === "boolean") {
      if (value !== undefined) throw new ConfigError(`${option} takes no value`);
    } else if (!value || (!inline && /^--[a-z]/.test(value))) throw new ConfigError(`${option} needs a value`);
    flags[name] = value ?? true;
  }
  return flags as Flags<Known>;
}

function refuseWord(word: string): never {
  throw new ConfigError(`unexpected argument "${word}". See --help`);
}

/** An option with its value, or a value alone. */
interface Token {
  option?: string;
  value?: string;
  /** Written as `--name=value`. */
  inline?: boolean;
}

function tokenize(args: string[], known: Kinds): Token[] {
  const tokens: Token[] = [];
  const rest = [...args];
  for (let arg = rest.shift(); arg !== undefined && arg !== "--"; arg = rest.shift()) {
    const [, option, value] = /^(--?[^=]+)(?:=(.*))?$/s.exec(arg) ?? [];
    if (option === undefined) tokens.push({ value: arg });
    else if (value !== undefined) tokens.push({ option, value, inline: true });
    else tokens.push({ option, value: known[option.slice(2)] === "string" ? rest.shift() : undefined });
  }
  return [...tokens, ...rest.map((value) => ({ value }))];
}

/** A variable that is empty counts as not set, as it does in a compose file. */
export function environment(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

/** The path of the startup module: from `--config`, or else the environment, or else the default. */
export function configPath(flag?: string): string {
  return flag ?? environment("HOOKLINE_CONFIG") ?? "hookline.config.ts";
}

/** The client's options for the server that `--url` and `--key` name. */
export function serverAt(url: string, key = environment("HOOKLINE_KEY")): { baseUrl: string; apiKey?: string } {
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url))
    throw new ConfigError("--url must be an http or https URL, such as http://localhost:8787");
  const apiKey = key?.trim();
  // The platform's own error may quote the key.
  if (apiKey && /[^ -~\x80-\xff]/.test(apiKey))
    throw new ConfigError("the key has a character that cannot be sent in a header");
  return { baseUrl: url, apiKey };
}
