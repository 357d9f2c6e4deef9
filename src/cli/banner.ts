import { buildAgents } from "../runtime/config/agents.ts";
import type { CheckedConfig } from "../runtime/config/config.ts";
import { createLog } from "../runtime/process/log.ts";
import { type Coverage, coverageOf, formatCoverage } from "./coverage.ts";
import { onTerminal, paint, table } from "./terminal.ts";

export interface Startup {
  /** One that works from this machine. */
  url: string;
  /** The address that is bound, which may be a wildcard. */
  host: string;
  config: CheckedConfig;
  store: string;
  auth: boolean;
  console: boolean;
  warning: string | undefined;
}

/** Printed whatever the module's `log` says: with `--port 0`, nothing else tells where the server is. */
export function printBanner(startup: Startup): void {
  const { url, host, store, auth, warning } = startup;
  const agents = [...buildAgents(startup.config).agents.values()].map(coverageOf);
  const page = startup.console ? `${url}/console` : undefined;
  const curl = curlLine(
    startup,
    agents.filter((agent) => !agent.internal),
  );
  if (!onTerminal) {
    createLog()("info", "listening", { url, host, store, auth, warning, agents, console: page, curl });
    return;
  }

  const facts = [
    ["Console", page ?? "off"],
    ["Store", store],
    ["Auth", auth ? "required" : "none"],
  ];
  const bound = url.includes(`//${host}:`) ? "" : ` (bound to ${host})`;
  const sections = [
    [`hookline is listening on ${paint("cyan", url)}${bound}`, ...table(facts)].join("\n"),
    warning && paint("yellow", `! ${warning}`),
    ...agents.map(formatCoverage),
    curl && `Try it:\n  ${curl}`,
  ];
  console.log(`${sections.filter(Boolean).join("\n\n")}\n`);
}

function curlLine({ url, auth }: Startup, agents: readonly Coverage[]): string | undefined {
  const [agent] = agents;
  if (!agent) return undefined;
  const target = `${url}/v1/runs${agent.modes.includes("stream") ? "/stream" : ""}`;
  const body = JSON.stringify({ agent: agents.length > 1 ? agent.name : undefined, input: "hello" });
  // The console and `hookline run` read the first name. Release 0.1.0 printed the second here.
  const key = auth ? ` -H "Authorization: Bearer \${HOOKLINE_KEY:-$HOOKLINE_API_KEY}"` : "";
  // A shell would take the brackets of an IPv6 address for a pattern.
  return `curl -N ${target.includes("[") ? `'${target}'` : target}${key} -d '${body}'`;
}
