import postgres from "postgres";
import { ConfigError } from "../../schema/errors.ts";

export type Sql = postgres.Sql;

const CONNECT_SECONDS = 4;

/** One connection, made on first use. It sends no setting at startup, because PgBouncer refuses those. */
export function connect(url: string, onclose?: () => void): Sql {
  try {
    // An unescaped / ? or # would turn part of the password into a host or a name, which errors do quote.
    if (!/^postgres(ql)?:\/\//.test(url) || /^\w+:\/\/[^/?#@]*:[^@]*[/?#][^@=]*@/.test(url)) throw new Error();
    return postgres(url, {
      max: 1,
      max_lifetime: null,
      connect_timeout: CONNECT_SECONDS,
      backoff: () => 0.25,
      onnotice() {},
      onclose,
      types: { int8: { to: 20, from: [20], serialize: String, parse: Number } },
      connection: { application_name: "hookline" },
    });
  } catch (error) {
    if (error instanceof Error && "path" in error) throw new ConfigError(`postgresStore(): ${error.message}`);
    throw new ConfigError("postgresStore(): the URL must be postgres://user:password@host/database, percent-encoded");
  }
}

/**
 * Settings, prepared statements and LISTEN all last for a session. A pooler in transaction mode gives itself away by
 * serving one client from two server processes, or two clients from one.
 */
export async function requireSessions(url: string): Promise<void> {
  const [one, other] = [connect(url), connect(url)];
  const serverOf = async (sql: Sql) => (await sql.unsafe("SELECT pg_backend_pid() AS pid"))[0]?.pid;
  try {
    const first = await serverOf(one);
    for (let round = 0; round < 3; round++) {
      if ((await serverOf(one)) === first && (await serverOf(other)) !== first) continue;
      throw new ConfigError(
        "cannot open Postgres: the URL leads to a pooler in transaction mode. Connect directly, or set pool_mode = session",
      );
    }
  } finally {
    await Promise.all([one.end({ timeout: 0 }), other.end({ timeout: 0 })]);
  }
}
