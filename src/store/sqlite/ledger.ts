import type { UsageKey, UsageQuery } from "../../schema/requests.ts";
import { atOnce, inSlices, type Steps } from "../../util/pace.ts";
import { AMOUNTS, addCounts, COUNTS, columnOf, keysOf, type Total } from "../ledger.ts";
import { SLICE_ROWS } from "../pages.ts";
import { escapeText, readJson, unescapeText } from "../rows.ts";
import type { Counts, Spend, Unit } from "../store.ts";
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
/** `total` gives a float, which is exact for every safe integer. The driver refuses to read a larger `sum`. */
const SUMS = COUNTS.map((count) => `total(${columnOf(count)}) AS ${count}`).join(", ");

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

export async function usage(db: Connection, name: string, query: UsageQuery): Promise<Total[]> {
  const { user } = query;
  const by = keysOf(query);
  const tenant = escapeText(name);
  if (user !== undefined) return totals(db, by, "user_usage WHERE user = ?4 AND", tenant, query, escapeText(user));
  if (!by.includes("user")) return totals(db, by, "usage WHERE", tenant, query);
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

/** What no named user spent is what is left of the tenant's totals. */
function* usageByUser(db: Connection, tenant: string, query: UsageQuery): Steps<Total[]> {
  const by = keysOf(query);
  const other = by.filter((key) => key !== "user");
  const otherKey = ({ keys }: Total) => keys[1 - by.indexOf("user")];
  const unnamed = new Map<string | null | undefined, Total>();
  for (const total of totals(db, other, "usage WHERE", tenant, query)) {
    total.keys.splice(by.indexOf("user"), 0, null);
    unnamed.set(otherKey(total), total);
  }
  const rows: Total[] = [];
  for (let from: string | null = ""; from !== null; yield) {
    const end = endOfSlice(db, tenant, from);
    // Any text sorts before a blob.
    const range = "user_usage WHERE user >= ?4 AND user < ifnull(?5, x'') AND";
    for (const row of totals(db, by, range, tenant, query, from, end)) {
      rows.push(row);
      const rest = unnamed.get(otherKey(row));
      if (rest) addCounts(rest, row, -1);
    }
    from = end;
  }
  for (const rest of unnamed.values()) if (COUNTS.some((count) => rest[count] > 0)) rows.push(rest);
  return rows;
}

/** `rows` is a table and the start of a condition, which takes `values` from `?4` on. */
function totals(
  db: Connection,
  by: UsageKey[],
  rows: string,
  tenant: string,
  { from = "0000-01-01", to = "9999-12-31" }: UsageQuery,
  ...values: (string | null)[]
): Total[] {
  const sql = `SELECT ${[...by, SUMS]} FROM ${rows} tenant = ?1 AND day BETWEEN ?2 AND ?3 GROUP BY ${by.join() || "tenant"}`;
  return db.all<Counts & Record<UsageKey, string>>(sql, tenant, from, to, ...values).map((row) => {
    const { user, agent, model, day, ...counts } = row;
    return { keys: by.map((key) => (key === "model" ? readJson(model) : unescapeText(row[key]))), ...counts };
  });
}

export function spentByTenant(db: Connection, tenant: string, day: string, unit: Unit): number {
  const sql = `SELECT total(${AMOUNTS[unit]}) FROM usage WHERE tenant = ? AND day = ?`;
  return db.value(sql, escapeText(tenant), day) ?? 0;
}

/** With `alias`, also what the user had spent before being erased. */
export function spentByUser(
  db: Connection,
  tenant: string,
  user: string,
  day: string,
  unit: Unit,
  alias?: string,
): number {
  const sql = `SELECT total(${AMOUNTS[unit]}) FROM user_usage WHERE tenant = ? AND user = ? AND day = ?`;
  const named = db.value<number>(sql, escapeText(tenant), escapeText(user), day) ?? 0;
  if (alias === undefined) return named;
  const erased = `SELECT total(${columnOf(unit)}) FROM erased_usage WHERE day = ? AND name = ?`;
  return named + (db.value<number>(erased, day, alias) ?? 0);
}

export function hasErased(db: Connection, day: string): boolean {
  return db.value("SELECT 1 FROM erased_usage WHERE day = ?", day) !== null;
}

export function eraseFromLedger(db: Connection, tenant: string, user: string, today: string, alias: string): void {
  const tokens = spentByUser(db, tenant, user, today, "tokens", alias);
  const nanoDollars = spentByUser(db, tenant, user, today, "nanoDollars", alias);
  if (tokens + nanoDollars > 0)
    db.run("INSERT OR REPLACE INTO erased_usage VALUES (?, ?, ?, ?)", today, alias, tokens, nanoDollars);
  db.run("DELETE FROM user_usage WHERE tenant = ? AND user = ?", escapeText(tenant), escapeText(user));
}

/** Drops what was kept of erased users for the days before `today`. */
export function forgetErased(db: Connection, today: string): void {
  if (db.value("SELECT 1 FROM erased_usage WHERE day < ?", today) !== null) {
    db.run("DELETE FROM erased_usage WHERE day < ?", today);
  }
}
