import { parseArgs } from "node:util";
import { ConfigError } from "../schema/errors.ts";
import { unknownName } from "../util/mistakes.ts";

type Kinds = Record<string, "string" | "boolean">;

export type Flags<Known extends Kinds> = { [Name in keyof Known]?: Known[Name] extends "string" ? string : true };

/** Reads the options of a command that takes nothing else. Gives null if it printed `help` instead. */
export function readFlags<const Known extends Kinds>(args: string[], known: Known, help: string): Flags<Known> | null {
  const options = Object.fromEntries(Object.entries(known).map(([name, type]) => [name, { type }]));
  // Not strict, because each runtime words those errors in its own way, and none suggests a name.
  const { values, tokens } = parseArgs({ args, options, strict: false, tokens: true });
  if (values.help || values.h) {
    console.log(help);
    return null;
  }
  const names = Object.keys(known).map((name) => `--${name}`);
  for (const token of tokens) {
    if (token.kind === "positional") throw new ConfigError(`unexpected argument "${token.value}". See --help`);
    if (token.kind !== "option") continue;
    const { name, rawName, value, inlineValue } = token;
    if (!names.includes(rawName)) throw new ConfigError(unknownName("option", rawName, names));
    if (known[name] === "boolean") {
      if (value !== undefined) throw new ConfigError(`${rawName} takes no value`);
    } else if (!value || (!inlineValue && /^--[a-z]/.test(value))) throw new ConfigError(`${rawName} needs a value`);
  }
  return values as Flags<Known>;
}

/** A variable that is empty counts as not set, as it does in a compose file. */
export function environment(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}
