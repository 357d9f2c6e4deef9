import { isatty } from "node:tty";
import { type Client, createClient } from "../client/client.ts";
import { HooklineError } from "../client/http.ts";
import { exactJson, visible } from "../client/visible.ts";
import { ConfigError } from "../schema/errors.ts";
import type { Json } from "../schema/json.ts";
import { dayOrTime, timeRange } from "../schema/requests.ts";
import { unknownName } from "../util/mistakes.ts";
import { configPath, readFlags, serverAt } from "./flags.ts";
import { surviveStrayErrors } from "./lifetime.ts";
import { loadConfig } from "./load.ts";
import { Summary } from "./replay/summary.ts";
import { replayRuns, type Selection, type Source } from "./replay/threads.ts";

const HELP = `Usage: hookline replay --url URL [--key KEY] [--config FILE] [--from DAY] [--to DAY] [--agent NAME] [--json]

Plays a server's stored runs through the startup module's hooks, with the stored replies and results. It shows
each audit entry that would be new, and each block or ask that would be gone. Your hooks run, with ctx.replayed.
Your models, tools, observers, store and log do not, and nothing is written.

  --url URL       The server
  --key KEY       An admin's key (HOOKLINE_KEY)
  --config FILE   The startup module (HOOKLINE_CONFIG; default hookline.config.ts)
  --from DAY      The first UTC day, such as 2026-01-31, or an instant
  --to DAY        The last
  --agent NAME    Only this agent's runs
  --json          Print { runId, added, removed } for each run that differs, and last { runs, changed, skipped }

Exits with 0 if nothing would change, 1 if something would, and 2 if the runs could not be replayed.`;

const FLAGS = {
  url: "string",
  key: "string",
  config: "string",
  from: "string",
  to: "string",
  agent: "string",
  json: "boolean",
} as const;

export async function replay(args: string[]): Promise<number> {
  try {
    return await replayAsAsked(args);
  } catch (error) {
    // `main` would exit with 1, which here means that something would change.
    const isExpected = error instanceof ConfigError || error instanceof HooklineError;
    console.error(`hookline: ${visible(isExpected ? error.message : String((error as Error).stack ?? error))}`);
    return 2;
  }
}

async function replayAsAsked(args: string[]): Promise<number> {
  const flags = readFlags(args, FLAGS, HELP);
  if (!flags) return 0;
  if (!flags.url) throw new ConfigError("name the server whose runs to replay: --url http://localhost:8787");
  const server = serverAt(flags.url, flags.key);
  const selection = selectionOf(flags);

  // Standard output is the report's alone, whatever the module prints.
  console.log = console.info = console.debug = console.error;
  const config = await loadConfig(configPath(flags.config));
  const agents = Object.keys(config.agents);
  if (flags.agent && !agents.includes(flags.agent)) throw new ConfigError(unknownName("agent", flags.agent, agents));
  const source = await connect(createClient(server), server.apiKey !== undefined);
  // Stray errors are not printed, since their messages have passed no filter.
  surviveStrayErrors(() => {});

  const summary = new Summary();
  const progress = showProgress(summary);
  try {
    for await (const { runId, ...comparison } of replayRuns(config, source, selection)) {
      summary.add(runId, comparison);
      const added = comparison.added.map(({ entry }) => entry);
      const removed = comparison.removed.map(({ entry }) => entry);
      if (flags.json && added.length + removed.length > 0) await print(exactJson({ runId, added, removed } as Json));
    }
  } finally {
    progress.stop();
  }
  if (flags.json) {
    console.error(summary.conclusion().join("\n"));
    await print(JSON.stringify(summary.totals));
  } else await print([...summary.differences(), ...summary.conclusion()].join("\n"));
  return summary.totals.changed > 0 ? 1 : 0;
}

function selectionOf({ from, to, agent }: Selection): Selection {
  for (const [flag, day] of Object.entries({ from, to })) {
    if (day === undefined || dayOrTime.safeParse(day).success) continue;
    throw new ConfigError(`--${flag} must be a UTC day such as 2026-01-31, or an instant such as 2026-01-31T09:00:00Z`);
  }
  const [first, last] = timeRange({ from, to });
  if (first > last) throw new ConfigError("--from is after --to");
  return { from, to, agent };
}

/** Makes sure that the server is there, and that the key may read all that a replay needs. */
async function connect(client: Client, hasKey: boolean): Promise<Source> {
  try {
    const [me] = await Promise.all([client.me(), client.listAudit({ limit: 1 })]);
    return { client, me };
  } catch (error) {
    const advice: Record<string, string> = {
      unauthorized: hasKey ? "the server does not take this key" : "the server needs a key; give an admin's with --key",
      forbidden: "the key must be an admin's, since a replay reads the audit log and every user's runs",
      not_found: "the server has no audit log at /v1/audit; check --url, and that the server is newer than 0.2.0",
    };
    const message = error instanceof HooklineError && Object.hasOwn(advice, error.code) && advice[error.code];
    throw message ? new ConfigError(message) : error;
  }
}

/** Waits for a slow reader, so that lines do not pile up in memory. */
function print(text: string): Promise<void> {
  return new Promise((resolve, reject) => {
    process.stdout.write(`${text}\n`, (error) => (error ? reject(new ConfigError("stdout was closed")) : resolve()));
  });
}

/** Keeps one line up to date on a terminal. In a log, it adds a line every few seconds. */
function showProgress({ totals }: Summary): { stop(): void } {
  const isTerminal = isatty(2);
  const show = (end: string) =>
    process.stderr.write(`${isTerminal ? "\r" : ""}Replaying: ${totals.runs} runs, ${totals.changed} changed${end}`);
  const tick = () => show(isTerminal ? "" : "\n");
  const timer = setInterval(tick, isTerminal ? 200 : 5000);
  return {
    stop() {
      clearInterval(timer);
      show("\n");
    },
  };
}
