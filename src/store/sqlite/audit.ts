import type { AuditEntry, AuditQuery } from "../../schema/audit.ts";
import type { Page } from "../../schema/runs.ts";
import {
  type AuditColumns,
  auditPage,
  boundsOf,
  fitsKind,
  idsOfRun,
  kindOf,
  newestFirst,
  type Place,
  shareOfPage,
  toAuditColumns,
  withAuditColumns,
} from "../audit.ts";
import { SLICE } from "../pages.ts";
import { escapeOrNull, escapeText, readJson, unescapeOrNull, unescapeText } from "../rows.ts";
import type { AuditRecord } from "../store.ts";
import type { Connection } from "./connection.ts";
import type { ThreadKey } from "./threads.ts";

/** Each field of an entry is stored once, since a hook that rewrites adds an entry for every run. */
interface EntryRow extends AuditColumns {
  id: string;
  kind: string;
  thread: string | null;
  /** The JSON of the fields that have no column. */
  details: string;
}

const INSERT = `INSERT INTO audit (id, tenant, kind, thread, at, details, user, "by", reason, count, rules)
  VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
  ON CONFLICT DO UPDATE SET count = count + excluded.count, rules = (
    SELECT nullif(json_group_object(key, total), '{}') FROM (
      SELECT key, sum(value) AS total
      FROM (SELECT key, value FROM json_each(audit.rules) UNION ALL SELECT key, value FROM json_each(excluded.rules))
      GROUP BY key
    )
  )`;

export function addAudit(db: Connection, records: readonly AuditRecord[]): void {
  for (const record of records) {
    const { id, tenant, point, runId, threadId, tool } = record;
    const { at, user, by, reason, count, rules } = toAuditColumns(record);
    const details = JSON.stringify({ point, runId, tool, by: record.by && null });
    const kind = kindOf(record, escapeText);
    db.run(INSERT, id, escapeText(tenant), kind, escapeOrNull(threadId), at, details, user, by, reason, count, rules);
  }
}

function readEntry(row: EntryRow): AuditEntry {
  const [hook, action, agent = "", enforced] = row.kind.split("\t").map(unescapeText);
  const { point, runId, ...optional } = readJson<Pick<AuditEntry, "point" | "runId" | "tool" | "by">>(row.details);
  const entry = {
    id: row.id,
    at: new Date(row.at).toISOString(),
    action: action as AuditEntry["action"],
    hook: hook || null,
    point,
    enforced: enforced === "true",
    agent,
    user: null,
    runId,
    threadId: unescapeOrNull(row.thread),
    ...optional,
  };
  return withAuditColumns(entry, row);
}

export function listAudit(db: Connection, name: string, query: AuditQuery): Page<AuditEntry> {
  const { first, before } = boundsOf(query);
  const { runId, limit } = query;
  const [tenant, user] = [escapeText(name), escapeOrNull(query.user)];
  const places = (rows: string, second: string | null, third: string | null, most = limit + 1, from = first) =>
    db.all<Place>(
      `SELECT at, seq FROM ${rows} AND tenant = ?1 AND at BETWEEN ?4 AND ?5 AND (at < ?5 OR seq < ?6)
      ORDER BY at DESC, seq DESC LIMIT ?7`,
      ...[tenant, second, third, from, before.at, before.seq, most],
    );

  let found: Place[];
  if (runId !== undefined) {
    found = places("audit INDEXED BY audit_by_id WHERE id BETWEEN ?2 AND ?3", ...idsOfRun(escapeText(runId)), -1);
  } else {
    const rows =
      user === null
        ? "audit INDEXED BY audit_by_kind WHERE ?2 IS NULL"
        : "audit INDEXED BY audit_by_user WHERE user = ?2";
    const kinds = kindsIn(db, rows, tenant, user).filter((kind) => fitsKind(kind, query, escapeText));
    const merged = (most: number, from?: number) =>
      kinds.flatMap((kind) => places(`${rows} AND kind = ?3`, user, kind, most, from)).sort(newestFirst);
    found = merged(limit + 1, merged(shareOfPage(query, kinds.length))[limit]?.at);
  }
  return auditPage(found, query, ({ seq }) => readEntry(db.get("SELECT * FROM audit WHERE seq = ?", seq) as EntryRow));
}

/** Skips from one kind to the next in the index, where `DISTINCT` could read all of it. */
function kindsIn(db: Connection, rows: string, tenant: string, user: string | null): string[] {
  const next = (after: string) =>
    `(SELECT kind FROM ${rows} AND tenant = ?1 AND kind > ${after} ORDER BY kind LIMIT 1)`;
  const sql = `WITH RECURSIVE kinds (name) AS (
      SELECT ${next("''")} UNION ALL SELECT ${next("name")} FROM kinds WHERE name NOT NULL
    ) SELECT name FROM kinds WHERE name NOT NULL`;
  return db.all<{ name: string }>(sql, tenant, user).map(({ name }) => name);
}

// Each of the next three changes one slice of the log, and gives the number of entries that it changed.

export function removeReasons(db: Connection, { tenant, thread }: ThreadKey): number {
  const sql = `UPDATE audit SET reason = NULL WHERE seq IN (
    SELECT seq FROM audit INDEXED BY audit_by_thread WHERE tenant = ? AND thread = ? AND reason NOT NULL LIMIT ${SLICE}
  ) RETURNING seq`;
  return db.all(sql, tenant, thread).length;
}

export function anonymiseAudit(db: Connection, tenant: string, user: string): number {
  const sql = `UPDATE audit SET user = NULL, "by" = nullif("by", user), reason = NULL WHERE seq IN (
    SELECT seq FROM audit INDEXED BY audit_by_user WHERE tenant = ? AND user = ? LIMIT ${SLICE}
  ) RETURNING seq`;
  return db.all(sql, escapeText(tenant), escapeText(user)).length;
}

/** Entries are written in about the order of their times, so the oldest are among the first, and need no index. */
const FIRST_ENTRIES = `SELECT seq, at FROM audit ORDER BY seq LIMIT ${SLICE}`;

export function pruneAudit(db: Connection, time: number): number {
  const sql = `DELETE FROM audit WHERE seq IN (SELECT seq FROM (${FIRST_ENTRIES}) WHERE at < ?) RETURNING seq`;
  return db.all(sql, time).length;
}

/** The time of the first entry that `pruneAudit` will delete, or Infinity. */
export function oldestEntry(db: Connection): number {
  return db.value<number>(`SELECT min(at) FROM (${FIRST_ENTRIES})`) ?? Infinity;
}
