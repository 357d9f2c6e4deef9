import { createLog } from "../runtime/process/log.ts";
import { ConfigError } from "../schema/errors.ts";
import { type App, createServer } from "../server/app.ts";
import { createAuthenticator } from "../server/auth.ts";
import { memoryStore } from "../store/memory/store.ts";
import type { Store } from "../store/store.ts";
import { sleep } from "../util/async.ts";
import { type Coverage, coverageOf, formatCoverage } from "./coverage.ts";
import { configPath, environment, readFlags } from "./flags.ts";
import { stopSignal, surviveStrayErrors } from "./lifetime.ts";
import { type Address, authority, bracketed, listen } from "./listen.ts";
import { loadConfig } from "./load.ts";
import { onTerminal, paint, printEntry, table } from "./terminal.ts";

const HELP = `Usage: hookline serve [options]

  --config FILE     The startup module (HOOKLINE_CONFIG; default hookline.config.ts)
  --port PORT       0 takes any free one (PORT; default 8787)
  --host HOST       The address to listen on (HOOKLINE_HOST; default 127.0.0.1)
  --db WHERE        A SQLite file, :memory: or a postgres:// URL
                    (HOOKLINE_DB; default the module's store, or .hookline/hookline.db)
  --no-auth         Listen beyond loopback even though no auth is configured
  --drain SECONDS   How long runs get to finish after SIGTERM or SIGINT (default 8)
  --watch           Restart when the module, or a file that it imports, changes

A flag wins over its variable, and a variable over the module. HOOKLINE_API_KEYS=key:tenant,… turns auth on.`;

const FLAGS = {
  config: "string",
  port: "string",
  host: "string",
  db: "string",
  "no-auth": "boolean",
  drain: "string",
  watch: "boolean",
} as const;

const LOOPBACK = /^(localhost|127(\.\d{1,3}){3}|::1)$/;
const WILDCARD = /^(0\.0\.0\.0|::)$/;

/** How long the last frames get to leave the process. A client that has stopped reading would hold it for ever. */
const FLUSH_MS = 1000;
const COLLECT_AFTER_MS = 100;

export async function serve(args: string[]): Promise<number> {
  const settings = readSettings(args);
  if (!settings) return 0;
  if (settings.watch) return (await import("./watch.ts")).watch(settings.config, args);
  const { host, drainMs } = settings;
  process.env.HOOKLINE_ADDRESSES = (await ownAddresses(settings)).join(",");
  const config = await loadConfig(settings.config);
  const exposed = !LOOPBACK.test(host) && !createAuthenticator(config.auth);
  if (exposed && !settings.noAuth) {
    throw new ConfigError(
      `refusing to listen on ${host} with no auth. Set HOOKLINE_API_KEYS=key:tenant, or auth in the module, or pass --no-auth`,
    );
  }
  const logOptions = { ...config.log, write: config.log?.write ?? (onTerminal ? printEntry : undefined) };
  const log = createLog(logOptions);
  surviveStrayErrors(log);
  const { store, label } = await chooseStore(settings.db, config.store);

  // The port is taken first, so that a busy one leaves the database alone. Early requests wait for the store.
  const ready = Promise.withResolvers<App>();
  let respond: App["fetch"] = async (request, env) => (await ready.promise).fetch(request, env);
  const listener = await listen(settings, (request, env) => respond(request, env));
  const allowedHosts = exposed ? [config.allowedHosts ?? [], bracketed(host)].flat() : config.allowedHosts;
  const server = await createServer({ ...config, store, allowedHosts, log: logOptions });
  respond = server.fetch;
  ready.resolve(server);

  const stopping = stopSignal();
  printBanner({
    url: `http://${authority({ host: WILDCARD.test(host) ? "127.0.0.1" : host, port: listener.port })}`,
    host,
    agents: [...server.runtime.builtAgents.values()].map(coverageOf),
    hasConsole: config.console !== false,
    store: label,
    auth: !server.open,
    warning: exposed
      ? "Anyone who can reach this port can start runs. A Host that is not in allowedHosts is still refused."
      : undefined,
  });

  // Loading leaves garbage that an idle server would not collect for a long time. The delay lets requests that are
  // already waiting be answered first.
  if (process.versions.bun) setTimeout(Bun.gc, COLLECT_AFTER_MS, true).unref();

  log("info", "shutting down", { signal: await stopping, drainMs });
  // The port stays open meanwhile: a new run is told to retry, and a running one can still be followed or cancelled.
  await server.close({ drainMs });
  await Promise.race([listener.stop(), sleep(FLUSH_MS)]);
  return 0;
}

/** Each `URL.host` that leads to this server, so that its module can tell a provider's URL from the server's own. */
async function ownAddresses({ host, port }: Address): Promise<string[]> {
  const hosts = [host];
  if (LOOPBACK.test(host) || WILDCARD.test(host)) hosts.push("localhost", "127.0.0.1", "::1", "0.0.0.0");
  if (WILDCARD.test(host)) hosts.push(...(await machineAddresses()));
  const urls = hosts.map((one) => `http://${authority({ host: one, port })}`).filter((url) => URL.canParse(url));
  return [...new Set(urls.map((url) => new URL(url).host))];
}

async function machineAddresses(): Promise<string[]> {
  try {
    const { hostname, networkInterfaces } = await import("node:os");
    const addresses = Object.values(networkInterfaces()).flatMap((list = []) => list.map(({ address }) => address));
    return [hostname(), ...addresses];
  } catch {
    // A sandbox may forbid asking, and the server can do without.
    return [];
  }
}

interface Settings extends Address {
  config: string;
  db: string | undefined;
  noAuth: boolean;
  drainMs: number;
  watch: boolean;
}

/** Reads the flags and the environment. Gives null if it printed the help instead. */
function readSettings(args: string[]): Settings | null {
  const flags = readFlags(args, FLAGS, HELP);
  if (!flags) return null;
  const { port = environment("PORT") ?? "8787", host = environment("HOOKLINE_HOST") ?? "127.0.0.1" } = flags;
  const { db = environment("HOOKLINE_DB"), drain = "8" } = flags;
  if (!/^\d+$/.test(port) || Number(port) > 65_535) {
    throw new ConfigError(`${flags.port ? "--port" : "PORT"}: "${port}" is not a port, from 0 to 65535`);
  }
  if (!/^\d+(\.\d+)?$/.test(drain)) throw new ConfigError(`--drain: "${drain}" is not a number of seconds`);
  return {
    config: configPath(flags.config),
    host: host.toLowerCase().replace(/^\[(.+)\]$/, "$1"),
    port: Number(port),
    db,
    noAuth: flags["no-auth"] === true,
    drainMs: Number(drain) * 1000,
    watch: flags.watch === true,
  };
}

interface ChosenStore {
  store: Store;
  /** Names the store in the banner. It is never the URL, which may hold a password. */
  label: string;
}

/** Taken for a path, one of these would make a private database, with its password in the file's name and the log. */
const CONNECTION_STRING = /:\/\/|^\W*postgres(ql)?:|^[^/\\]+:[^/\\]*@|(^|[\s;"'])(host|password|dbname)\s*=/i;

/** Loads only the driver that is needed. The store is not opened yet. */
async function chooseStore(db: string | undefined, fromModule: Store | undefined): Promise<ChosenStore> {
  if (db === undefined && fromModule) return { store: fromModule, label: fromModule.kind };
  const where = db ?? ".hookline/hookline.db";
  if (where === ":memory:") return { store: memoryStore(), label: "memory" };
  const [, scheme] = /^([a-z][\w+.-]*):\/\//i.exec(where) ?? [];
  if (!CONNECTION_STRING.test(where))
    return { store: (await import("../sqlite.ts")).sqliteStore(where), label: `sqlite ${where}` };
  if (!/^postgres(ql)?$/i.test(scheme ?? "")) {
    const given = scheme ? `${scheme}://` : "a URL in quotes or another kind of connection string";
    throw new ConfigError(`the database must be a file's path, :memory: or a postgres:// URL, not ${given}`);
  }
  return { store: (await import("../postgres.ts")).postgresStore(where), label: "postgres" };
}

interface Startup {
  /** A URL at which the server can be reached from this machine. */
  url: string;
  /** The address that is bound, which may be a wildcard. */
  host: string;
  agents: Coverage[];
  hasConsole: boolean;
  store: string;
  auth: boolean;
  warning: string | undefined;
}

/** The banner ignores the module's `log` settings, because with `--port 0` nothing else says where the server is. */
function printBanner(startup: Startup): void {
  const { url, host, agents, hasConsole, store, auth, warning } = startup;
  const page = hasConsole ? `${url}/console` : undefined;
  const curl = curlLine(startup);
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

function curlLine({ url, auth, agents }: Startup): string | undefined {
  const [agent, ...others] = agents.filter(({ internal }) => !internal);
  if (!agent) return undefined;
  const target = `${url}/v1/runs${agent.modes.includes("stream") ? "/stream" : ""}`;
  const body = JSON.stringify({ agent: others.length > 0 ? agent.name : undefined, input: "hello" });
  // `hookline run` and the console's curl line use HOOKLINE_KEY. HOOKLINE_API_KEY is the name that 0.1.0 printed.
  const key = auth ? ` -H "Authorization: Bearer \${HOOKLINE_KEY:-$HOOKLINE_API_KEY}"` : "";
  // A shell would take the brackets of an IPv6 address for a pattern.
  return `curl -N ${target.includes("[") ? `'${target}'` : target}${key} -d '${body}'`;
}
