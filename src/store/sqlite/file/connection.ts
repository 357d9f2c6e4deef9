import { DatabaseSync, type StatementSync } from "node:sqlite";
import { sleep } from "../../../util/async.ts";
import { describeError } from "../../common.ts";
import { type Connection, type SqlValue, withFixedPlan } from "../connection.ts";

/** The value of `PRAGMA synchronous`. */
export type Sync = "normal" | "full";

export type Statement = [sql: string, values: SqlValue[]];

/** A SQLite connection that prepares each statement once. */
export interface FileConnection extends Connection {
  /** Does `work`, but adds what it would `run` to `statements` instead. So `work` cannot read what it writes. */
  record<T>(statements: Statement[], work: () => T): T;
}

export function connect(path: string, readOnly = false): FileConnection {
  const database = new DatabaseSync(path, { readOnly });
  const statements = new Map<string, StatementSync>();

  /**
   * BEGIN is deferred (`due`) until the first statement, so a transaction of one `runLast` needs no BEGIN or COMMIT.
   */
  let transaction: "none" | "due" | "begun" = "none";

  let recorded: Statement[] | undefined;

  function run(sql: string, ...values: SqlValue[]): void {
    if (recorded) recorded.push([sql, values]);
    else prepared(sql).run(...values);
  }

  function prepared(sql: string): StatementSync {
    if (transaction === "due") begin();
    let statement = statements.get(sql);
    if (!statement) {
      statement = database.prepare(withFixedPlan(sql));
      statements.set(sql, statement);
    }
    return statement;
  }

  function begin(): void {
    transaction = "begun";
    prepared("BEGIN IMMEDIATE").run();
  }

  return {
    exec(sql) {
      if (transaction === "due") begin();
      database.exec(sql);
    },
    run,
    runLast(sql, ...values) {
      if (transaction === "due") transaction = "none";
      run(sql, ...values);
    },
    get: (sql, ...values) => prepared(sql).get(...values) as never,
    all: (sql, ...values) => prepared(sql).all(...values) as never,
    value: (sql, ...values) => (Object.values(prepared(sql).get(...values) ?? {})[0] ?? null) as never,
    transaction(work) {
      transaction = "due" as typeof transaction;
      try {
        const result = work();
        if (transaction === "begun") prepared("COMMIT").run();
        return result;
      } catch (error) {
        try {
          database.exec("ROLLBACK");
        } catch {
          // After some errors, such as a full disk, SQLite has already rolled back.
        }
        throw error;
      } finally {
        transaction = "none";
      }
    },
    record(statements, work) {
      recorded = statements;
      try {
        return work();
      } finally {
        recorded = undefined;
      }
    },
    freePages: () => Number(prepared("PRAGMA freelist_count").get()?.freelist_count),
    close: () => database.close(),
  };
}

/** How long to wait for another connection's lock, and how often to look. */
export const LOCK_WAIT_MS = 2000;
export const LOCK_RETRY_MS = 10;

/** Goes by the message, because Deno's errors carry no result code. */
export function isLocked(error: unknown): boolean {
  return describeError(error).includes("database is locked");
}

/** Waits for a lock on a timer. SQLite's own `busy_timeout` would wait with the event loop blocked. */
export async function whenUnlocked<T>(attempt: () => T): Promise<T> {
  const deadline = performance.now() + LOCK_WAIT_MS;
  for (;;) {
    try {
      return attempt();
    } catch (error) {
      if (!isLocked(error) || performance.now() > deadline) throw error;
    }
    await sleep(LOCK_RETRY_MS);
  }
}
