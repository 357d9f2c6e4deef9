import { Buffer } from "node:buffer";
import postgres from "postgres";
import { ConfigError } from "../../schema/errors.ts";
import { toStoreError } from "../common.ts";
import { StoreError } from "../store.ts";

/** Postgres times a statement out before this process does, so its outcome is unknown only if Postgres is unreachable. */
const STATEMENT_MS = 3000;
export const QUERY_MS = 4000;
const GRACE_MS = 100;

/** How much longer a statement may take for moving this many bytes: a second for every 4 MiB. */
export const extraMs = (bytes: number): number => Math.floor(bytes / 2 ** 22) * 1000;

/**
 * Every statement is written for an index, and is planned only once, since planning a write takes longer than running it.
 * With other scans turned off, a plan that was made for an empty table is still right when the table is large.
 */
const SETTINGS = `SET statement_timeout = ${STATEMENT_MS}; SET default_transaction_isolation = 'read committed';
  SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
  SET max_parallel_workers_per_gather = 0`;

/** After a failover, a new connection may lead to a server that takes writes. */
const READ_ONLY = "25006";

export const QUERY_CANCELED = "57014";

export type Value = string | number | Uint8Array | null;

export interface Pool {
  /** Runs one statement, and so one transaction: a frozen process holds no locks. `Row` is not checked. */
  query<Row>(text: string, ...values: Value[]): Promise<Row[]>;
  /** The same, with `extraMs(bytes)` more time. One value may be many bytes, if its placeholder is cast to `bytea`. */
  queryLarge<Row>(bytes: number, text: string, ...values: Value[]): Promise<Row[]>;
  close(): Promise<void>;
}

/** The server answered with an error, so the statement did nothing. */
export class QueryError extends StoreError {
  readonly code: string;
  constructor({ message, code }: postgres.PostgresError) {
    super(message);
    this.code = code;
  }
}

interface Query {
  text: string;
  values: Value[];
  extraMs: number;
  resolve(rows: never): void;
  reject(error: StoreError): void;
  session?: Sql;
  isTimedOut?: boolean;
}

/** The driver's own pool has no way to apply settings to each connection that it makes. */
export function openPool(url: string, size: number): Pool {
  const sessions = new Set<Sql>();
  /** Taken from the end, so that work stays on the few that have their statements prepared. */
  let idle: Sql[] = [];
  const waiting = new Set<Query>();
  let isClosed = false;

  function drop(session: Sql): void {
    if (!sessions.delete(session)) return;
    idle = idle.filter((other) => other !== session);
    void session.end({ timeout: 0 });
    dispatch();
  }

  function dispatch(): void {
    for (const job of waiting) {
      if (idle.length === 0 && sessions.size >= size) return;
      waiting.delete(job);
      run(job).catch((error) => job.reject(toStoreError(error)));
    }
  }

  async function run(job: Query): Promise<void> {
    const began = performance.now();
    const ready = idle.pop();
    // A session that was closed has lost its settings, so it is not used again.
    const session: Sql = ready ?? connect(url, () => queueMicrotask(() => drop(session)));
    job.session = session;
    sessions.add(session);
    let isReusable = ready !== undefined;
    try {
      if (!isReusable) await session.unsafe(SETTINGS);
      // Files are rare, so the session that has the longer timeout is simply not used again.
      isReusable = job.extraMs === 0;
      if (!isReusable) await session.unsafe(`SET statement_timeout = ${STATEMENT_MS + job.extraMs}`);
      const { text, values } = isReusable ? job : await sendBytesAhead(session, job);
      job.resolve((await session.unsafe(text, values, { prepare: true, simple: false })) as never);
    } catch (error) {
      const isQueryError = error instanceof postgres.PostgresError;
      isReusable &&= isQueryError && error.severity !== "FATAL" && error.code !== READ_ONLY;
      const lateMs = performance.now() - began - STATEMENT_MS - job.extraMs;
      if (mayBeStall(error, lateMs) && !job.isTimedOut && !isClosed) waiting.add(job);
      else job.reject(isQueryError ? new QueryError(error) : toStoreError(error));
    }
    if (!isReusable) drop(session);
    else if (sessions.has(session)) idle.push(session);
    dispatch();
  }

  function timeOut(job: Query): void {
    job.reject(new StoreError("Postgres did not answer in time"));
    job.isTimedOut = true;
    waiting.delete(job);
    // A server that stays silent may never answer on these connections, even once it is back.
    if (job.session) [...idle.splice(0), job.session].forEach(drop);
  }

  function queryLarge<Row>(bytes: number, text: string, ...values: Value[]): Promise<Row[]> {
    if (isClosed) return Promise.reject(new StoreError("the store is not open"));
    const { promise, resolve, reject } = Promise.withResolvers<Row[]>();
    const job = { text, values, extraMs: extraMs(bytes), resolve, reject };
    // A timer that is late shows that this process was the one that stalled. The query may then be unsent, or its answer
    // unread, so it gets that time back.
    const due = performance.now() + QUERY_MS + job.extraMs;
    let timer = setTimeout(() => {
      timer = setTimeout(() => timeOut(job), GRACE_MS + Math.min(performance.now() - due, QUERY_MS));
    }, QUERY_MS + job.extraMs);
    waiting.add(job);
    dispatch();
    return promise.finally(() => clearTimeout(timer));
  }

  return {
    query: (text, ...values) => queryLarge(0, text, ...values),
    queryLarge,
    async close() {
      isClosed = true;
      for (const job of waiting) job.reject(new StoreError("the store is not open"));
      waiting.clear();
      await Promise.all([...sessions].map((session) => session.end({ timeout: 1 })));
    },
  };
}

/**
 * A stall of this process trips the driver's timer for connecting, or the server's for a statement that is half sent,
 * which shows in how late the failure is heard. The statement then did nothing, and may go again while it has time.
 */
function mayBeStall(error: unknown, lateMs: number): boolean {
  const { code } = error as { code?: string };
  return code === "CONNECT_TIMEOUT" || (code === QUERY_CANCELED && lateMs > 2 * GRACE_MS);
}

const PIECE_BYTES = 2 ** 20;

/**
 * The driver encodes a value in one piece, which for a large file would hold up the event loop. So its bytes go ahead
 * into settings of the session, a piece at a time, and the statement that this gives joins them again.
 */
async function sendBytesAhead(session: Sql, { text, values }: Query): Promise<Pick<Query, "text" | "values">> {
  const at = values.findIndex((value) => value instanceof Uint8Array);
  const bytes = values[at];
  if (!(bytes instanceof Uint8Array) || bytes.length <= PIECE_BYTES) return { text, values };
  let pieces = 0;
  for (let start = 0; start < bytes.length; start += PIECE_BYTES) {
    const piece = Buffer.from(bytes.subarray(start, start + PIECE_BYTES)).toString("hex");
    await session.unsafe("SELECT FROM set_config($1, $2, false)", [`hookline.piece${++pieces}`, piece]);
  }
  const joined = `(SELECT string_agg(decode(current_setting('hookline.piece' || piece), 'hex'), '' ORDER BY piece)
    FROM generate_series(1, $${at + 1}::integer) AS piece)`;
  return { text: text.replaceAll(`$${at + 1}::bytea`, () => joined), values: values.with(at, pieces) };
}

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
 * Settings, prepared statements and LISTEN all last for a session. A pooler in transaction mode is recognised by
 * its serving one client from two server processes, or two clients from one.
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
