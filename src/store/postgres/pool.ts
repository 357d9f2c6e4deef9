import { createHash } from "node:crypto";
import postgres from "postgres";
import { ConfigError } from "../../schema/errors.ts";
import { toStoreError } from "../failures.ts";
import { escapeText } from "../rows.ts";
import { StoreError } from "../store.ts";

/** The server gives up first, so that only a server that is away leaves it in doubt what a statement did. */
const STATEMENT_MS = 3000;
export const QUERY_MS = 4000;
const LAST_LOOK_MS = 100;
const LONGEST_KEY = 256;

export type Sql = postgres.Sql;

export interface Pool {
  /** Runs one statement, and so one transaction: a frozen process holds no locks. `Row` is not checked. */
  query<Row>(text: string, ...values: (string | number | null)[]): Promise<Row[]>;
  close(): Promise<void>;
}

/** The server answered with an error, so the statement did nothing. */
export class Refusal extends StoreError {
  readonly code: string;
  constructor({ message, code }: postgres.PostgresError) {
    super(message);
    this.code = code;
  }
}

export function connect(url: string, max: number): Sql {
  try {
    // An unescaped / ? or # would turn part of the password into a host or a name, which errors do quote.
    if (!/^postgres(ql)?:\/\//.test(url) || /^\w+:\/\/[^/?#@]*:[^@]*[/?#][^@=]*@/.test(url)) throw new Error();
    return postgres(url, {
      max,
      connect_timeout: QUERY_MS / 1000,
      backoff: () => 0.25,
      onnotice() {},
      types: { int8: { to: 20, from: [20], serialize: String, parse: Number } },
      connection: {
        application_name: "hookline",
        statement_timeout: STATEMENT_MS,
        idle_in_transaction_session_timeout: STATEMENT_MS,
      },
    });
  } catch {
    throw new ConfigError("postgresStore(): the URL must be postgres://user:password@host/database, percent-encoded");
  }
}

export function openPool(url: string, size: number): Pool {
  let sql = connect(url, size);
  let isClosed = false;

  /** A server that stays silent may never answer on these connections, even once it is back. */
  function abandon(silent: Sql): void {
    if (silent !== sql || isClosed) return;
    sql = connect(url, size);
    void silent.end({ timeout: QUERY_MS / 1000 });
  }

  return {
    query: (text, ...values) =>
      new Promise((resolve, reject) => {
        const used = sql;
        const giveUp = () => {
          reject(new StoreError("Postgres did not answer in time"));
          abandon(used);
        };
        // In two steps: if this process was the one that stalled, the answer is waiting to be read.
        let timer = setTimeout(() => {
          timer = setTimeout(giveUp, LAST_LOOK_MS);
        }, QUERY_MS);
        used
          .unsafe(text, values, { prepare: true, simple: false })
          .then(
            (rows) => resolve(rows as never),
            (error) => reject(error instanceof postgres.PostgresError ? new Refusal(error) : toStoreError(error)),
          )
          .finally(() => clearTimeout(timer));
      }),
    close() {
      isClosed = true;
      return sql.end({ timeout: 1 });
    },
  };
}

/** Text as an indexed column holds it. An index entry has a size limit; no escaped text starts with `\#`. */
export function toKey(text: string): string {
  const escaped = escapeText(text);
  return escaped.length <= LONGEST_KEY ? escaped : `\\#${createHash("sha256").update(escaped).digest("hex")}`;
}
