import type { UsageQuery } from "../../schema/requests.ts";
import type { UsageRow } from "../../schema/runs.ts";
import type { Scope } from "../../schema/scope.ts";
import { addCounts, byKey, COUNTS, userToRead } from "../ledger.ts";
import { escapeOrNull, escapeText, readJson, unescapeText } from "../rows.ts";
import type { Spend } from "../store.ts";
import type { Connection } from "./connection.ts";

/*
 * `usage` has all that a tenant spent, and `user_usage` repeats the part that each named user spent. So a budget check
 * reads a few rows of each, and erasing a user's rows leaves the tenant's totals as they were.
 */

const columnOf = (count: string) => count.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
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

export function usage(db: Connection, scope: Scope, query: UsageQuery): UsageRow[] {
  const user = userToRead(scope, query);
  if (user === null) return [];
  const totals = (key: string, table: string) =>
    db.all<UsageRow & { key: string }>(
      `SELECT ${key} AS key, ${SUMS} FROM ${table} WHERE tenant = ?1 AND ${user === undefined ? "?2 IS NULL" : "user = ?2"}
      AND day BETWEEN ?3 AND ?4 GROUP BY 1`,
      escapeText(scope.tenant),
      escapeOrNull(user),
      query.from ?? "0000-01-01",
      query.to ?? "9999-12-31",
    );
  const { by } = query;
  const rows: UsageRow[] = totals(by, user !== undefined || by === "user" ? "user_usage" : "usage").map((row) => ({
    ...row,
    key: by === "model" ? readJson(row.key) : unescapeText(row.key),
  }));

  const [unnamed] = by === "user" && user === undefined ? totals("tenant", "usage") : [];
  if (unnamed) {
    for (const row of rows) addCounts(unnamed, row, -1);
    if (COUNTS.some((count) => unnamed[count] > 0)) rows.push({ ...unnamed, key: null });
  }
  return rows.sort(byKey);
}

export function spentByTenant(db: Connection, tenant: string, day: string): number {
  return db.value(`SELECT ${TOKENS} FROM usage WHERE tenant = ? AND day = ?`, escapeText(tenant), day) ?? 0;
}

/** With `erasedName`, also what the user had spent before being erased. */
export function spentByUser(db: Connection, tenant: string, user: string, day: string, erasedName?: string): number {
  const sql = `SELECT ${TOKENS} FROM user_usage WHERE tenant = ? AND user = ? AND day = ?`;
  const named = db.value<number>(sql, escapeText(tenant), escapeText(user), day) ?? 0;
  if (erasedName === undefined) return named;
  return named + (db.value<number>("SELECT tokens FROM erased_usage WHERE day = ? AND name = ?", day, erasedName) ?? 0);
}

export function hasErased(db: Connection, day: string): boolean {
  return db.value("SELECT 1 FROM erased_usage WHERE day = ?", day) !== null;
}

export function eraseFromLedger(db: Connection, tenant: string, user: string, today: string, erasedName: string): void {
  const tokens = spentByUser(db, tenant, user, today, erasedName);
  if (tokens > 0) db.run("INSERT OR REPLACE INTO erased_usage VALUES (?, ?, ?)", today, erasedName, tokens);
  db.run("DELETE FROM user_usage WHERE tenant = ? AND user = ?", escapeText(tenant), escapeText(user));
}

/** Drops what was kept of erased users for the days before `today`. */
export function forgetErased(db: Connection, today: string): void {
  if (db.value("SELECT 1 FROM erased_usage WHERE day < ?", today) !== null) {
    db.run("DELETE FROM erased_usage WHERE day < ?", today);
  }
}
