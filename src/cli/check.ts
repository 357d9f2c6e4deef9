import { buildAgents } from "../runtime/config/agents.ts";
import { ConfigError } from "../schema/errors.ts";
import { isRecord, type JsonObject } from "../schema/json.ts";
import { createAuthenticator } from "../server/auth.ts";
import { allowedOrigins } from "../server/origin.ts";
import { LEAK_LENGTH } from "./check/fragments.ts";
import { conclude, formatReport, type Report } from "./check/report.ts";
import { search, targetsOf } from "./check/search.ts";
import { coverageOf, formatCoverage } from "./coverage.ts";
import { readFlags } from "./flags.ts";
import { surviveStrayErrors } from "./lifetime.ts";
import { configPath, loadConfig } from "./load.ts";

const HELP = `Usage: hookline check [--config FILE] [--secret TEXT] [--metadata JSON]

Validates the startup module, and prints which hooks guard which routes.

  --config FILE     The startup module (HOOKLINE_CONFIG; default hookline.config.ts)
  --secret TEXT     Also plant this in every channel, at every cut and in both modes, and show where
                    ${LEAK_LENGTH} or more of its characters in a row get out. Your hooks run, many times over.
                    Your models, tools, store and log do not. What the model's provider is sent is shown
                    too, and is a leak for an agent that has a mask().
  --metadata JSON   The metadata of those runs, for hooks that need some

Exits with 1 for a mistake or a leak, and with 2 if the hooks kept a channel from being tried.`;

/** Anything shorter turns up in random ids by chance. */
const SHORTEST_SECRET = 6;

export async function check(args: string[]): Promise<number> {
  const flags = readFlags(args, { config: "string", secret: "string", metadata: "string" }, HELP);
  if (!flags) return 0;
  const { secret } = flags;
  if (secret !== undefined && secret.trim().length < SHORTEST_SECRET) {
    throw new ConfigError(`--secret needs at least ${SHORTEST_SECRET} characters`);
  }
  const metadata = flags.metadata === undefined ? undefined : parseMetadata(flags.metadata);
  const path = configPath(flags.config);
  const config = await loadConfig(path);
  // All that `serve` would refuse, short of opening the store.
  createAuthenticator(config.auth);
  allowedOrigins(config.cors);
  const { agents } = buildAgents(config);

  console.log(`${path} is valid.`);
  for (const agent of agents.values()) console.log(`\n${formatCoverage(coverageOf(agent))}`);
  if (secret === undefined) return 0;

  // A server would log these without their messages, so they cannot leak.
  surviveStrayErrors(() => {});
  const reports: Report[] = [];
  for (const target of targetsOf(agents)) {
    const report: Report = { target, findings: [] };
    const line = [target.agent, ...target.via.map((hop) => hop.agent)];
    for (const mode of target.agent.modes.filter((mode) => line.every(({ modes }) => modes.includes(mode)))) {
      report.findings.push(...(await search({ config, target, mode, metadata }, secret)));
    }
    reports.push(report);
    console.log(`\n${formatReport(report)}`);
  }
  const { text, code } = conclude(reports);
  console.log(`\n${text}`);
  return code;
}

function parseMetadata(text: string): JsonObject {
  try {
    const value = JSON.parse(text);
    if (isRecord(value)) return value as JsonObject;
  } catch {
    // The message below serves for both.
  }
  throw new ConfigError("--metadata must be a JSON object");
}
