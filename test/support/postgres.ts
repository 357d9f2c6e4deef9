import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import {
  chmodSync,
  chownSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import postgres from "postgres";
import { migrate } from "../../src/store/postgres/migrate.ts";
import { freePort } from "./ports.ts";

const exec = promisify(execFile);

function findBinaries(): string | undefined {
  const debian = "/usr/lib/postgresql";
  const versions = existsSync(debian) ? readdirSync(debian).sort((a, b) => Number(b) - Number(a)) : [];
  const folders = [...(process.env.PATH ?? "").split(delimiter), ...versions.map((v) => join(debian, v, "bin"))];
  return folders.find((folder) => ["initdb", "pg_ctl", "postgres"].every((name) => existsSync(join(folder, name))));
}

const binaries = findBinaries();

/** For `describe.skipIf`. In CI it is never true, so `startPostgres` fails there instead. */
export const skipPostgres = !binaries && process.env.CI !== "true";
if (skipPostgres) console.warn("Skipping the Postgres tests: no initdb on PATH or in /usr/lib/postgresql.");

const SETTINGS = [
  "listen_addresses=127.0.0.1",
  "unix_socket_directories=",
  "max_connections=400",
  "fsync=off",
  // It would start a process for each of the hundreds of databases, once a minute.
  "autovacuum=off",
];

export interface Databases {
  /** Makes an empty database and gives its URL. */
  freshDatabase(): Promise<string>;
  /** The same with hookline's tables, copied from a template, which is quicker than a store making them. */
  migratedDatabase(): Promise<string>;
}

export interface TestPostgres extends Databases {
  /** All that the server has logged. */
  log(): string;
  stop(): Promise<void>;
  /** Starts it again, on the same port and data. */
  start(): Promise<void>;
  restart(): Promise<void>;
  /** Stops it and deletes its data. */
  close(): Promise<void>;
}

/** Runs SQL on a connection of its own. */
export async function querySql(url: string, text: string): Promise<postgres.Row[]> {
  const sql = postgres(url, { max: 1, onnotice() {} });
  try {
    return [...(await sql.unsafe(text))];
  } finally {
    await sql.end();
  }
}

/**
 * A temporary Postgres on a free loopback port. A test that only needs a database uses `sharedPostgres`.
 * Each database is hundreds of files, which are made and deleted much sooner if `POSTGRES_TMPDIR` names a folder in memory.
 */
export async function startPostgres(): Promise<TestPostgres> {
  if (!binaries) throw new Error("Postgres is not installed: no initdb on PATH or in /usr/lib/postgresql.");
  const folder = mkdtempSync(join(process.env.POSTGRES_TMPDIR ?? tmpdir(), "hookline-postgres-"));
  // Postgres refuses to run as root.
  const isRoot = process.getuid?.() === 0;
  if (isRoot) chownSync(folder, Number((await exec("id", ["-u", "postgres"])).stdout), 0);

  async function run(name: string, ...args: string[]): Promise<void> {
    const [command, ...rest] = [...(isRoot ? ["runuser", "-u", "postgres", "--"] : []), join(binaries!, name), ...args];
    await exec(command!, [...rest, "-D", join(folder, "data")], { cwd: folder });
  }

  await run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync");
  const port = await freePort();
  const settings = `-p ${port} ${SETTINGS.map((setting) => `-c ${setting}`).join(" ")}`;
  const url = (database: string) => `postgres://postgres@127.0.0.1:${port}/${database}`;
  const admin = postgres(url("postgres"), { max: 1, idle_timeout: 2 });
  let databases = 0;
  let isRunning = false;

  async function start(): Promise<void> {
    if (!isRunning) await run("pg_ctl", "start", "-w", "-l", join(folder, "log"), "-o", settings);
    isRunning = true;
  }
  async function stop(mode = "fast"): Promise<void> {
    if (isRunning) await run("pg_ctl", "stop", "-w", "-m", mode);
    isRunning = false;
  }

  async function copyOf(template: string): Promise<string> {
    const name = `test_${++databases}`;
    await admin.unsafe(`CREATE DATABASE ${name} TEMPLATE ${template} STRATEGY file_copy`);
    return name;
  }
  let migrated: Promise<string> | undefined;

  await start();
  return {
    freshDatabase: () => copyOf("template1").then(url),
    migratedDatabase() {
      migrated ??= copyOf("template1").then((name) => migrate(url(name)).then(() => name));
      return migrated.then(copyOf).then(url);
    },
    log: () => readFileSync(join(folder, "log"), "utf8"),
    start,
    stop,
    restart: () => stop().then(start),
    async close() {
      await admin.end({ timeout: 0 });
      await stop("immediate");
      rmSync(folder, { recursive: true });
    },
  };
}

const pgbouncer = [...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"]
  .map((folder) => join(folder, "pgbouncer"))
  .find((path) => existsSync(path));

/** Like `skipPostgres`. */
export const skipPgBouncer = !pgbouncer && process.env.CI !== "true";

/** PgBouncer in front of one database, with its defaults but for `settings`. */
export async function startPgBouncer(
  target: string,
  settings: string,
): Promise<{ url: string; close(): Promise<void> }> {
  if (!pgbouncer) throw new Error("PgBouncer is not installed: no pgbouncer on PATH or in /usr/sbin.");
  const folder = mkdtempSync(join(tmpdir(), "hookline-pgbouncer-"));
  chmodSync(folder, 0o755);
  const port = await freePort();
  const config = `[databases]\n* = host=127.0.0.1 port=${new URL(target).port} user=postgres
[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = ${port}\nunix_socket_dir =\nauth_type = any\n${settings}\n`;
  writeFileSync(join(folder, "pgbouncer.ini"), config);
  const args = [...(process.getuid?.() === 0 ? ["-u", "postgres"] : []), join(folder, "pgbouncer.ini")];
  const child = spawn(pgbouncer, args, { stdio: ["ignore", "ignore", "pipe"] });
  const closed = once(child, "close");
  let log = "";
  await new Promise<void>((resolve, reject) => {
    child.stderr.on("data", (data) => {
      log += data;
      if (log.includes("process up")) resolve();
    });
    closed.then(() => reject(new Error(log)), reject);
  });
  return {
    url: target.replace(/:\d+\//, `:${port}/`),
    async close() {
      child.kill("SIGTERM");
      await closed;
      rmSync(folder, { recursive: true });
    },
  };
}
