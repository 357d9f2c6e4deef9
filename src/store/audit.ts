// The audit log, as far as it is the same in every store: how entries add up, their rows, and their pages.

import type { AuditEntry, AuditQuery } from "../schema/audit.ts";
import { auditId } from "../schema/ids.ts";
import { timeRange } from "../schema/requests.ts";
import type { Page } from "../schema/runs.ts";
import { escapeOrNull, escapeText, readJson, unescapeText } from "./rows.ts";

type Rules = AuditEntry["rules"];

export function addRules(rules: Rules, more: Rules): Rules {
  if (!rules || !more) return rules ?? more;
  const sum = new Map(Object.entries(rules));
  for (const [rule, count] of Object.entries(more)) sum.set(rule, (sum.get(rule) ?? 0) + count);
  return Object.fromEntries(sum);
}

/** An entry's time, and the fields that may change or be removed. All text is escaped. */
export interface AuditColumns {
  at: number;
  user: string | null;
  by: string | null;
  reason: string | null;
  count: number | null;
  rules: string | null;
}

const mapKeys = (rules: NonNullable<Rules>, change: (key: string) => string) =>
  Object.fromEntries(Object.entries(rules).map(([rule, count]) => [change(rule), count]));

export function toAuditColumns({ at, user, by, reason, count, rules }: AuditEntry): AuditColumns {
  return {
    at: Date.parse(at),
    user: escapeOrNull(user),
    by: escapeOrNull(by),
    reason: escapeOrNull(reason),
    count: count ?? null,
    rules: rules ? JSON.stringify(mapKeys(rules, escapeText)) : null,
  };
}

/** Completes an entry whose `user` is null, as is its `by` if it has one. Those stay null if their columns are. */
export function withAuditColumns(entry: AuditEntry, { user, by, reason, count, rules }: AuditColumns): AuditEntry {
  return {
    ...entry,
    ...(user !== null && { user: unescapeText(user) }),
    ...(by !== null && { by: unescapeText(by) }),
    ...(reason !== null && { reason: unescapeText(reason) }),
    ...(count !== null && { count }),
    ...(rules !== null && { rules: mapKeys(readJson(rules), unescapeText) }),
  };
}

/*
 * An entry's kind is its hook, action and agent, and whether it was enforced. A log has few kinds however long it is, so
 * reading a page of each that fits a query lets one index serve any mix of those filters, or none.
 */

const KIND = ["hook", "action", "agent", "enforced"] as const;

/**
 * How many entries of each kind to read in a first pass. If that pass fills a page, the real page has nothing older than
 * that one's last entry. The second pass stops there, and so reads about one page in all rather than one of each kind.
 */
export const shareOfPage = ({ limit }: AuditQuery, kinds: number): number =>
  Math.ceil((limit + 1) / Math.max(1, kinds));

/** Gives text as an indexed column holds it, which has no tab. */
type ToKey = (text: string) => string;

export function kindOf({ hook, action, agent, enforced }: AuditEntry, toKey: ToKey): string {
  return `${toKey(hook ?? "")}\t${action}\t${toKey(agent)}\t${enforced}`;
}

export function fitsKind(kind: string, query: AuditQuery, toKey: ToKey): boolean {
  const keys = kind.split("\t");
  return KIND.every((field, i) => query[field] === undefined || keys[i] === toKey(String(query[field])));
}

/** A run's entries are few, and are found by their ids, which lie between these. */
export const idsOfRun = (runId: string): [string, string] => [auditId(runId, ""), auditId(runId, "~")];

function fitsQuery(entry: AuditEntry, query: AuditQuery): boolean {
  return [...KIND, "user" as const, "runId" as const].every((field) => entry[field] === (query[field] ?? entry[field]));
}

/** Where an entry is in the log, which is ordered by time and then by the order of writing. */
export interface Place {
  at: number;
  seq: number;
}

/** A page has the entries from the time `first` on, and before the place `before`. */
export function boundsOf(query: AuditQuery): { first: number; before: Place } {
  const [first, last] = timeRange(query);
  const [at = last, seq = Number.MAX_SAFE_INTEGER] = query.cursor?.split(".").map(Number) ?? [];
  return { first, before: at > last ? { at: last, seq: Number.MAX_SAFE_INTEGER } : { at, seq } };
}

export const newestFirst = (a: Place, b: Place): number => b.at - a.at || b.seq - a.seq;

/** Makes a page of those `rows` that fit the query. They are newest first, and include one more if there is a next page. */
export function auditPage<Row extends Place>(
  rows: Iterable<Row>,
  query: AuditQuery,
  read: (row: Row) => AuditEntry,
): Page<AuditEntry> {
  const data: AuditEntry[] = [];
  let cursor = "";
  for (const row of rows) {
    const entry = read(row);
    if (!fitsQuery(entry, query)) continue;
    if (data.length === query.limit) return { data, nextCursor: cursor };
    data.push(entry);
    cursor = `${row.at}.${row.seq}`;
  }
  return { data, nextCursor: null };
}
