import { readFileSync } from "node:fs";
import { ConfigError } from "../schema/errors.ts";
import { unknownName } from "../util/mistakes.ts";

/** Takes the arguments after its name, and gives the exit code. */
type Command = (args: string[]) => Promise<number>;

/** Each is loaded when it is asked for, so that a server carries none of the others. */
const COMMANDS = new Map<string, () => Promise<Command>>([
  ["serve", async () => (await import("./serve.ts")).serve],
  ["init", async () => (await import("./init.ts")).init],
  ["check", async () => (await import("./check.ts")).check],
  ["replay", async () => (await import("./replay.ts")).replay],
  ["run", async () => (await import("./run.ts")).run],
]);

const HELP = `Run LLM agents behind an HTTP and SSE API, with every token passing your hooks first.

Usage: hookline COMMAND [options]

  init            Write a starter hookline.config.ts
  serve           Serve its agents
  check           Validate it, drill it with a misled model, and with --secret TEXT look for leaks in its hooks
  run "prompt"    Show a run in the terminal
  replay          Play a server's stored runs through the module's hooks, and show what they would do differently

  -h, --help      Show this, or after a command its options
  -v, --version   Show the version`;

export async function main([name = "--help", ...args]: string[]): Promise<number> {
  if (name === "help") return main([...args.slice(0, 1), "--help"]);
  if (name === "--help" || name === "-h") return print(HELP);
  if (name === "--version" || name === "-v") return print(version());
  try {
    const load = COMMANDS.get(name);
    if (!load) throw new ConfigError(`${unknownName("command", name, [...COMMANDS.keys()])} See hookline --help`);
    return await (await load())(args);
  } catch (error) {
    // Anything but a `ConfigError` is a bug in hookline, so its stack is printed.
    console.error(`hookline: ${error instanceof ConfigError ? error.message : ((error as Error).stack ?? error)}`);
    return 1;
  }
}

function print(text: string): 0 {
  console.log(text);
  return 0;
}

function version(): string {
  return JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8")).version;
}
