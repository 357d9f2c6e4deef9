export type SqlValue = string | number | Uint8Array | null;

/**
 * All that the SQL in this folder needs of SQLite, so that it runs both on a file and on a Durable Object.
 * The latter has no PRAGMA, BEGIN or BigInt, and takes at most 100 parameters. Do not REPLACE a row of one of the
 * `LARGE_COLUMNS`: that fires no trigger, so the pieces of its value would stay.
 */
export interface Connection {
  exec(sql: string): void;
  run(sql: string, ...values: SqlValue[]): void;
  /** Runs the last statement of a transaction. If it is also the first, it is atomic by itself, which costs less. */
  runLast(sql: string, ...values: SqlValue[]): void;
  get<Row>(sql: string, ...values: SqlValue[]): Row | undefined;
  all<Row>(sql: string, ...values: SqlValue[]): Row[];
  /** The first column of the first row, or null. */
  value<T>(sql: string, ...values: SqlValue[]): T | null;
  transaction<T>(work: () => T): T;
  /** How many pages are free, where freeing one means overwriting it. */
  freePages?(): number;
  /** A second connection that goes on seeing the database as it first found it, for a read that lasts many turns. */
  snapshot?(): Connection;
  close(): void;
}

/**
 * SQLite compiles a statement again at every call if its plan could depend on a parameter, as it can with ORDER BY.
 * A unary plus hides the parameter from the planner, and makes such a query ten times cheaper.
 */
export const withFixedPlan = (sql: string): string => sql.replaceAll("?", "+?");
