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

const GATEWAY = `import { anthropic, defineConfig, demoModel, mask, openaiCompatible, openaiResponses, redact } from "hookline";

const { env } = process;

/** A base URL that is meant for your app names this server, which would then call itself. So that one is ignored. */
function baseUrlIn(variable: string) {
  const url = env[variable]?.trim();
  if (!url) return undefined;
  if (!/^https?:/i.test(url) || !URL.canParse(url)) throw new Error(variable + " must be an http:// or https:// URL");
  return env.HOOKLINE_ADDRESSES?.split(",").includes(new URL(url).host) ? undefined : url;
}

const atOpenai = { apiKey: env.OPENAI_API_KEY, baseUrl: baseUrlIn("OPENAI_BASE_URL") };
const atAnthropic = {
  apiKey: env.ANTHROPIC_API_KEY,
  baseUrl: baseUrlIn("ANTHROPIC_BASE_URL")?.replace(/(\\/v1)?\\/*$/, "/v1"), // Anthropic's own tools take it without /v1.
};
const hasOpenai = atOpenai.apiKey || atOpenai.baseUrl;
const hasAnthropic = atAnthropic.apiKey || atAnthropic.baseUrl;
if (!hasOpenai && !hasAnthropic) console.warn("No provider's key or base URL is set, so the demo model answers.");

/** A request goes on in its own protocol. If only one provider is set, it is translated for that one. */
function chooseModel(model: string, { protocol }: { protocol?: string } = {}) {
  const isForAnthropic = protocol ? protocol === "messages" : model.startsWith("claude");
  if (hasAnthropic && (isForAnthropic || !hasOpenai)) return anthropic({ model, ...atAnthropic });
  if (!hasOpenai) return demoModel();
  const isOpenaiItself = !atOpenai.baseUrl || /\\.openai\\.(azure\\.)?com\\b/.test(atOpenai.baseUrl);
  const usesResponses = protocol === "responses" || (protocol !== "chat" && isOpenaiItself);
  return (usesResponses ? openaiResponses : openaiCompatible)({ model, ...atOpenai });
}

const usual = env.HOOKLINE_MODEL?.match(/[^\\s,]+/)?.[0];

export default defineConfig({
  agents: {
    gateway: {
      model: usual ? chooseModel(usual) : demoModel(), // For a request that names no model.
      models: { "*": chooseModel },
      accepts: ["instructions", "settings", "model", "tools", "output", "files", "thread", "passthrough", "hostedTools"],
      transcript: "on-request", // No text is stored, unless your app asks to continue from it.
    },
  },
  hooks: [
    // The provider reads placeholders for keys and personal data, and your app gets the real values back.
    // An image or a PDF cannot be masked. Take out \`files\` to block a request that has one.
    mask({ files: "pass", spread: "strong" }),
    // Removes keys from answers, but for those that your app sent itself, so a file that is written back stays whole.
    redact({ keepSent: true }),
  ],
  log: { messages: true },
});
`;

export async function init(args: string[]): Promise<number> {
  const flags = readFlags(args, { config: "string", gateway: "boolean" }, HELP);
  if (!flags) return 0;
  const path = configPath(flags.config);
  const source = flags.gateway ? GATEWAY : readFileSync(STARTER, "utf8");
  try {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, source, { flag: "wx" });
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException;
    if (code === "EEXIST" && syscall !== "mkdir") throw new ConfigError(`${path} already exists, and is unchanged`);
    throw new ConfigError(`cannot write ${path}: ${messageOf(error)}`);
  }
  console.log(`Wrote ${path}. Start it with: hookline serve${flags.config ? ` --config ${path}` : ""}`);
  if (flags.gateway) {
    console.log("For a real provider, set OPENAI_API_KEY, ANTHROPIC_API_KEY or OPENAI_BASE_URL.");
    console.log("Then give the app the server's URL as its base URL: with /v1 for OpenAI, and without for Anthropic.");
  } else console.log("For a real model, set HOOKLINE_MODEL, and OPENAI_API_KEY, ANTHROPIC_API_KEY or OPENAI_BASE_URL.");
  return 0;
}
