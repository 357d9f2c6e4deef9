import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { ConfigError } from "../schema/errors.ts";
import { messageOf } from "../util/thrown.ts";
import { configPath, readFlags } from "./flags.ts";

const HELP = `Usage: hookline init [--gateway] [--config FILE]

Writes a starter module: one agent on the demo model, one tool, and redact(). It never overwrites a file.

  --gateway       Write one that guards an existing app, which then only changes its base URL
  --config FILE   Where to write it (HOOKLINE_CONFIG; default hookline.config.ts)`;

/** The package's own startup module is the starter, so the one that is tested is the one that is written. */
const STARTER = new URL("../../hookline.config.ts", import.meta.url);

const GATEWAY_IMPORTS = `import { anthropic, defineConfig, demoModel, mask, openaiCompatible, openaiResponses, redact } from "hookline";`;

const GATEWAY_CONFIG = `// The names that your app sends as \`model\`, with commas between them.
const names = process.env.HOOKLINE_MODEL?.match(/[^\\s,]+/g) ?? [];
const models = Object.fromEntries(names.map((name) => [name, chooseModel({ ...process.env, HOOKLINE_MODEL: name })]));

export default defineConfig({
  agents: {
    assistant: {
      model: Object.values(models)[0] ?? demoModel(),
      models,
      accepts: ["instructions", "settings", "model", "tools", "output", "files", "thread"],
    },
  },
  hooks: [
    // The provider reads placeholders for keys and personal data, and your app gets the real values back.
    // An image or a PDF cannot be masked. Take out \`files\` to block a request that has one.
    mask({ files: "pass" }),
    // Removes keys from answers and from what is stored. "toolInput" is left out: with it, your app's tools would be
    // called with [REDACTED] in place of a key. So a key in a call's arguments reaches your app, and the store.
    redact({ channels: ["input", "text", "reasoning", "toolOutput", "custom", "notice"] }),
  ],
  log: { messages: true },
});
`;

/**
 * The module for `--gateway`. It includes the starter's `chooseModel`, so that both pick a provider in the same way.
 */
function gatewayModule(starter: string): string {
  const chooseModel = starter.slice(starter.indexOf("/**"), starter.indexOf("export default"));
  return `${GATEWAY_IMPORTS}\n\n${chooseModel}${GATEWAY_CONFIG}`;
}

export async function init(args: string[]): Promise<number> {
  const flags = readFlags(args, { config: "string", gateway: "boolean" }, HELP);
  if (!flags) return 0;
  const path = configPath(flags.config);
  const starter = readFileSync(STARTER, "utf8");
  try {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, flags.gateway ? gatewayModule(starter) : starter, { flag: "wx" });
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException;
    if (code === "EEXIST" && syscall !== "mkdir") throw new ConfigError(`${path} already exists, and is unchanged`);
    throw new ConfigError(`cannot write ${path}: ${messageOf(error)}`);
  }
  console.log(`Wrote ${path}. Start it with: hookline serve${flags.config ? ` --config ${path}` : ""}`);
  console.log("For a real model, set HOOKLINE_MODEL, and OPENAI_API_KEY, ANTHROPIC_API_KEY or OPENAI_BASE_URL.");
  if (flags.gateway) {
    console.log("HOOKLINE_MODEL must list each model that your app asks for, with commas between them.");
    console.log("Then give the app the server's URL as its base URL: with /v1 for OpenAI, and without for Anthropic.");
  }
  return 0;
}
