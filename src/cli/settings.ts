import { ConfigError } from "../schema/errors.ts";
import { memoryStore } from "../store/memory.ts";
import type { Store } from "../store/store.ts";
import { environment, readFlags } from "./flags.ts";
import type { Address } from "./listen.ts";
import { configPath } from "./load.ts";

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

export interface Settings extends Address {
  config: string;
  db: string | undefined;
  noAuth: boolean;
  drainMs: number;
  watch: boolean;
}

/** What `serve` was told by its flags and the environment. Null if it was only asked for help. */
export function readSettings(args: string[]): Settings | null {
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

export interface ChosenStore {
  store: Store;
  /** Safe to print: a URL may hold a password. */
  label: string;
}

/** Loads only the driver that is needed. The store is not opened yet. */
export async function chooseStore(db: string | undefined, fromModule: Store | undefined): Promise<ChosenStore> {
  if (db === undefined && fromModule) return { store: fromModule, label: fromModule.kind };
  const where = db ?? ".hookline/hookline.db";
  if (where === ":memory:") return { store: memoryStore(), label: "memory" };
  const [, scheme] = /^([a-z][\w+.-]*):\/\//i.exec(where) ?? [];
  if (!scheme) return { store: (await import("../sqlite.ts")).sqliteStore(where), label: `sqlite ${where}` };
  if (!/^postgres(ql)?$/i.test(scheme)) {
    throw new ConfigError(`the database must be a file's path, :memory: or a postgres:// URL, not ${scheme}://`);
  }
  return { store: (await import("../postgres.ts")).postgresStore(where), label: "postgres" };
}
