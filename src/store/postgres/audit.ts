import type { AuditEntry, AuditQuery } from "../../schema/audit.ts";
import type { Page } from "../../schema/runs.ts";
import {
  type AuditColumns,
  auditPage,
  boundsOf,
  fitsKind,
  idsOfRun,
  kindOf,
  shareOfPage,
  toAuditColumns,
  withAuditColumns,
} from "../audit.ts";
import { SLICE, SLICE_ROWS } from "../pages.ts";
import { escapeOrNull, readJson } from "../rows.ts";
import type { AuditRecord } from "../store.ts";
import type { Pool } from "./pool.ts";
import { list, parameters, toKey } from "./sql.ts";

/**
 * Part of a write: adds the `audit` of the rows of `owned` to the log. Another request may be adding to the same counts,
 * so those rows are locked in order of id.
 */
export const ADD_AUDIT = `entries AS (
    INSERT INTO hookline_audit AS entries
      (id, tenant_key, tenant_kind, user_kind, at, entry, user_name, by_name, reason, count, rules, thread)
    SELECT given.id, given.tenant_key, tenant_kind, user_kind, at, entry, "user", "by", reason, count, rules::jsonb,
      (SELECT seq FROM hookline_threads WHERE tenant_key = given.tenant_key AND id = thread_id AND reason IS NOT NULL)
    FROM (SELECT audit FROM owned) AS lists, ROWS FROM (json_to_recordset(audit) AS (
      id text, tenant_key text, tenant_kind text, user_kind text, thread_id text, at bigint, entry text, "user" text,
      "by" text, reason text, count bigint, rules text
    )) WITH ORDINALITY AS given
    ORDER BY CASE WHEN count IS NOT NULL THEN given.id END NULLS FIRST, ordinality
    ON CONFLICT (id) DO UPDATE SET count = entries.count + excluded.count, rules = (
      SELECT jsonb_object_agg(key, total) FROM (
        SELECT key, sum(value::bigint) AS total
        FROM (SELECT * FROM jsonb_each(entries.rules) UNION ALL SELECT * FROM jsonb_each(excluded.rules)) AS counts
        GROUP BY key
      ) AS totals
    )
  )`;

/** The columns `tenant_kind` and `user_kind` begin with this, so that the planner can mistake no index for another. */
const prefixOf = (tenant: string, user?: string): string =>
  user === undefined ? `${toKey(tenant)}\t` : `${toKey(tenant)}\t${toKey(user)}\t`;

/** What comes after every text that has the prefix. */
const endOf = (prefix: string): string => `${prefix.slice(0, -1)}\n`;

/** A row has all of an entry's other fields as JSON, since a long key is stored only as its digest. */
interface AuditRow extends AuditColumns {
  seq: number;
  entry: string;
}

function toAuditRow(record: AuditRecord): Omit<AuditRow, "seq"> {
  const { id, at, action, hook, point, enforced, agent, runId, threadId, tool, by } = record;
  const entry = { id, at, action, hook, point, enforced, agent, user: null, runId, threadId, tool, by: by && null };
  return { entry: JSON.stringify(entry), ...toAuditColumns(record) };
}

const readAuditRow = (row: AuditRow): AuditEntry => withAuditColumns(readJson(row.entry), row);

export function auditFields(record: AuditRecord): object {
  const { tenant, user } = record;
  const kind = kindOf(record, toKey);
  return {
    ...toAuditRow(record),
    id: record.id,
    tenant_key: toKey(tenant),
    tenant_kind: prefixOf(tenant) + kind,
    user_kind: user === null ? null : prefixOf(tenant, user) + kind,
    thread_id: escapeOrNull(record.threadId),
  };
}

export async function addAudit(pool: Pool, records: readonly AuditRecord[]): Promise<void> {
  const sql = `WITH owned AS (SELECT $1::text::json AS audit), ${ADD_AUDIT} SELECT`;
  await pool.query(sql, JSON.stringify(records.map(auditFields)));
}

export async function listAudit(pool: Pool, tenant: string, query: AuditQuery): Promise<Page<AuditEntry>> {
  const { values, bind } = parameters();
  const { first, before } = boundsOf(query);
  const [from, limit] = [`${bind(first)}::bigint`, query.limit];
  const isBefore = `(at, seq) < (${bind(before.at)}::bigint, ${bind(before.seq)}::bigint)`;
  const newest = (most: number) => `ORDER BY at DESC, seq DESC LIMIT ${bind(most)}`;

  let found: string;
  if (query.runId !== undefined) {
    const [low, high] = idsOfRun(toKey(query.runId)).map(bind);
    found = `SELECT seq FROM (SELECT * FROM hookline_audit WHERE id BETWEEN ${low} AND ${high} OFFSET 0) AS of_run
      WHERE tenant_key = ${bind(toKey(tenant))} AND at >= ${from} AND ${isBefore}`;
  } else {
    const column = query.user === undefined ? "tenant_kind" : "user_kind";
    const prefix = prefixOf(tenant, query.user);
    const all = await valuesOf(pool, column, prefix);
    const kinds = all.filter((kind) => fitsKind(kind.slice(prefix.length), query, toKey));
    const wanted = `json_array_elements_text(${bind(JSON.stringify(kinds))}::text::json) AS wanted`;
    const merged = (most: number, since: string) => `${wanted}, LATERAL (
        SELECT at, seq FROM hookline_audit WHERE ${column} = wanted AND at >= ${since} AND ${isBefore} ${newest(most)}
      ) AS pages`;
    const last = `(SELECT at FROM ${merged(shareOfPage(query, kinds.length), from)} ${newest(1)} OFFSET ${bind(limit)})`;
    found = `SELECT seq FROM ${merged(limit + 1, `coalesce(${last}, ${from})`)} ${newest(limit + 1)}`;
  }

  const rows = await pool.query<AuditRow>(
    `SELECT seq, at, entry, user_name AS "user", by_name AS "by", reason, count, rules::text
    FROM hookline_audit WHERE seq = ANY (array(${found})) ORDER BY at DESC, seq DESC`,
    ...values,
  );
  return auditPage(rows, query, readAuditRow);
}

/** Skips from one value with the prefix to the next in the index, where `DISTINCT` would read all of it. */
async function valuesOf(pool: Pool, column: string, prefix: string): Promise<string[]> {
  const next = (after: string) =>
    `(SELECT ${column} FROM hookline_audit WHERE ${column} > ${after} AND ${column} < $2 ORDER BY ${column} LIMIT 1)`;
  const rows = await pool.query<{ name: string }>(
    `WITH RECURSIVE found (name) AS (
      SELECT ${next("$1")} UNION ALL SELECT ${next("name")} FROM found WHERE name IS NOT NULL
    ) SELECT name FROM found WHERE name IS NOT NULL`,
    prefix,
    endOf(prefix),
  );
  return rows.map(({ name }) => name);
}

/** Takes the reasons off some of the entries of the threads `$1`. It gives a row if there may be more. */
export const REMOVE_REASONS: string = `WITH changed AS (
    UPDATE hookline_audit SET reason = NULL, thread = NULL
    WHERE seq = ANY (array(SELECT seq FROM hookline_audit WHERE thread = ANY (${list("$1")}) LIMIT ${SLICE_ROWS}))
    RETURNING seq
  ) SELECT FROM changed HAVING count(*) = ${SLICE_ROWS}`;

export async function anonymiseAudit(pool: Pool, tenant: string, user: string): Promise<boolean> {
  const prefix = prefixOf(tenant, user);
  const changed = await pool.query(
    `UPDATE hookline_audit
    SET user_kind = NULL, user_name = NULL, by_name = nullif(by_name, user_name), reason = NULL, thread = NULL
    WHERE seq = ANY (array(SELECT seq FROM hookline_audit WHERE user_kind > $1 AND user_kind < $2 LIMIT ${SLICE_ROWS}))
    RETURNING seq`,
    prefix,
    endOf(prefix),
  );
  return changed.length > 0;
}

/** Entries are written in about the order of their times, so the oldest are among the first, and need no index. */
export async function pruneAudit(pool: Pool, time: number): Promise<boolean> {
  const deleted = await pool.query(
    `DELETE FROM hookline_audit WHERE seq = ANY (array(
      SELECT seq FROM (SELECT seq, at FROM hookline_audit ORDER BY seq LIMIT ${SLICE}) AS oldest WHERE at < $1
    )) RETURNING seq`,
    Math.ceil(time),
  );
  return deleted.length > 0;
}
