import type { UsageQuery } from "../../schema/requests.ts";
import type { UsageRow } from "../../schema/runs.ts";
import { atOnce, inSlices, type Steps } from "../../util/pace.ts";
import { addCounts, COUNTS, columnOf } from "../ledger.ts";
import { SLICE_ROWS } from "../pages.ts";
import { escapeText, readJson, unescapeText } from "../rows.ts";
import type { Spend } from "../store.ts";
import type { Connection } from "./connection.ts";

/*
 * `usage` has all that a tenant spent, and `user_usage` repeats the part that each named user spent. So a budget check
 * reads a few rows of each, and erasing a user's rows leaves the tenant's totals as they were.
 */

const COLUMNS = COUNTS.map(columnOf);
const UPSERT = `?, ?, ?, ${COLUMNS.map(() => "?").join(", ")})
  ON CONFLICT DO UPDATE SET ${COLUMNS.map((column) => `${column} = ${column} + excluded.${column}`).join(", ")}`;
const ADD_FOR_TENANT = `INSERT INTO usage VALUES (?, ${UPSERT}`;
const ADD_FOR_USER = `INSERT INTO user_usage VALUES (?, ?, ${UPSERT}`;
const SUMS = COUNTS.map((count) => `sum(${columnOf(count)}) AS ${count}`).join(", ");
const TOKENS = "sum(input_tokens + output_tokens)";

export function addToLedger(db: Connection, spends: Iterable<Spend>): void {
  for (const spend of spends) {
    const tenant = escapeText(spend.tenant);
    const counts = COUNTS.map((count) => Math.round(spend[count]));
    // The model is JSON, since it may be null and is part of the key.
    const rest = [spend.day, escapeText(spend.agent), JSON.stringify(spend.model), ...counts];
    db.run(ADD_FOR_TENANT, tenant, ...rest);
    if (spend.user !== null) db.run(ADD_FOR_USER, tenant, escapeText(spend.user), ...rest);
  }
}

export async function usage(db: Connection, name: string, query: UsageQuery): Promise<UsageRow[]> {
  const { by, user } = query;
  const tenant = escapeText(name);
  if (user !== undefined) return totals(db, by, "user_usage WHERE user = ?4 AND", tenant, query, escapeText(user));
  if (by !== "user") return totals(db, by, "usage WHERE", tenant, query);
  // Both tables must be read as they were at one moment.
  const snapshot = endOfSlice(db, tenant, "") === null ? undefined : db.snapshot?.();
  if (!snapshot) return atOnce(usageByUser(db, tenant, query));
  try {
    return await inSlices(usageByUser(snapshot, tenant, query));
  } finally {
    snapshot.close();
  }
}

/** The first user after a slice of the rows that begins with the user `from`, or null if the slice reaches the end. */
function endOfSlice(db: Connection, tenant: string, from: string): string | null {
  const sql = `SELECT user FROM user_usage WHERE tenant = ? AND user > ? ORDER BY user LIMIT 1 OFFSET ${SLICE_ROWS}`;
  return db.value(sql, tenant, from);
}

function* usageByUser(db: Connection, tenant: string, query: UsageQuery): Steps<UsageRow[]> {
  const [unnamed] = totals(db, "tenant", "usage WHERE", tenant, query);
  const rows: UsageRow[] = [];
  for (let from: string | null = ""; from !== null; yield) {
    const end = endOfSlice(db, tenant, from);
    // Any text sorts before a blob.
    const range = "user_usage WHERE user >= ?4 AND user < ifnull(?5, x'') AND";
    for (const row of totals(db, "user", range, tenant, query, from, end)) {
      rows.push(row);
      if (unnamed) addCounts(unnamed, row, -1);
    }
    from = end;
  }
  if (unnamed && COUNTS.some((count) => unnamed[count] > 0)) rows.push({ ...unnamed, key: null });
  return rows;
}

/** `rows` is a table and the start of a condition, which takes `values` from `?4` on. */
function totals(
  db: Connection,
  key: UsageQuery["by"] | "tenant",
  rows: string,
  tenant: string,
  { from = "0000-01-01", to = "9999-12-31" }: UsageQuery,
  ...values: (string | null)[]
): UsageRow[] {
  const sql = `SELECT ${key} AS key, ${SUMS} FROM ${rows} tenant = ?1 AND day BETWEEN ?2 AND ?3 GROUP BY 1`;
  return db
    .all<UsageRow & { key: string }>(sql, tenant, from, to, ...values)
    .map((row) => ({ ...row, key: key === "model" ? readJson(row.key) : unescapeText(row.key) }));
}

export function spentByTenant(db: Connection, tenant: string, day: string): number {
  return db.value(`SELECT ${TOKENS} FROM usage WHERE tenant = ? AND day = ?`, escapeText(tenant), day) ?? 0;
}

/** With `alias`, also what the user had spent before being erased. */
export function spentByUser(db: Connection, tenant: string, user: string, day: string, alias?: string): number {
  const sql = `SELECT ${TOKENS} FROM user_usage WHERE tenant = ? AND user = ? AND day = ?`;
  const named = db.value<number>(sql, escapeText(tenant), escapeText(user), day) ?? 0;
  if (alias === undefined) return named;
  return named + (db.value<number>("SELECT tokens FROM erased_usage WHERE day = ? AND name = ?", day, alias) ?? 0);
}

export function hasErased(db: Connection, day: string): boolean {
  return db.value("SELECT 1 FROM erased_usage WHERE day = ?", day) !== null;
}

export function eraseFromLedger(db: Connection, tenant: string, user: string, today: string, alias: string): void {
  const tokens = spentByUser(db, tenant, user, today, alias);
  if (tokens > 0) db.run("INSERT OR REPLACE INTO erased_usage VALUES (?, ?, ?)", today, alias, tokens);
  db.run("DELETE FROM user_usage WHERE tenant = ? AND user = ?", escapeText(tenant), escapeText(user));
}

/** Drops what was kept of erased users for the days before `today`. */
export function forgetErased(db: Connection, today: string): void {
  if (db.value("SELECT 1 FROM erased_usage WHERE day < ?", today) !== null) {
    db.run("DELETE FROM erased_usage WHERE day < ?", today);
  }
}
