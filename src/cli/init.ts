import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { ConfigError } from "../schema/errors.ts";
import { messageOf } from "../util/thrown.ts";
import { readFlags } from "./flags.ts";
import { configPath } from "./load.ts";

const HELP = `Usage: hookline init [--config FILE]

Writes a starter module: one agent on the demo model, one tool, and redact(). It never overwrites a file.

  --config FILE   Where to write it (HOOKLINE_CONFIG; default hookline.config.ts)`;

/** The package's own startup module is the starter, so the one that is tested is the one that is written. */
const STARTER = new URL("../../hookline.config.ts", import.meta.url);

export async function init(args: string[]): Promise<number> {
  const flags = readFlags(args, { config: "string" }, HELP);
  if (!flags) return 0;
  const path = configPath(flags.config);
  const starter = readFileSync(STARTER);
  try {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, starter, { flag: "wx" });
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException;
    if (code === "EEXIST" && syscall !== "mkdir") throw new ConfigError(`${path} already exists, and is unchanged`);
    throw new ConfigError(`cannot write ${path}: ${messageOf(error)}`);
  }
  console.log(`Wrote ${path}. Start it with: hookline serve${flags.config ? ` --config ${path}` : ""}`);
  console.log("For a real model, set HOOKLINE_MODEL, and OPENAI_API_KEY or OPENAI_BASE_URL.");
  return 0;
}
