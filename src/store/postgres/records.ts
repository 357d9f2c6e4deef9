import { decidersOf, readRecord, recordColumns, unescapeOrNull } from "../rows.ts";
import type { RunRecord } from "../store.ts";
import { toKey } from "./sql.ts";

export interface RunRow {
  seq: number;
  epoch: number;
  owner: string | null;
  replacedBy: string | null;
  sealed: string | null;
  record: string;
}

export const RUN_COLUMNS = 'runs.seq, epoch, owner_name AS owner, replaced_by_id AS "replacedBy", sealed, record';

/** The runs of a deleted thread are gone for every reader at once, though their rows go in slices. */
export const RUNS_WITH_THREADS =
  "hookline_runs AS runs JOIN hookline_threads AS threads ON threads.seq = runs.thread AND threads.id IS NOT NULL";

/** What is decided in SQL, as adoption and `replace` are, is in its column alone. */
export function readRun(row: RunRow): RunRecord {
  return { ...readRecord(row), epoch: row.epoch, owner: unescapeOrNull(row.owner) };
}

/** The types of what `recordFields` gives, for `json_to_record`. */
export const RECORD_FIELDS =
  "status text, ended_at bigint, expires_at bigint, awaits_approval boolean, deciders json, record text";

/** A record less its sealed state, and what is copied out of it to be searched by. */
export function recordFields(record: RunRecord): object {
  const { status, endedAt, expiresAt, record: json } = recordColumns(record);
  return {
    status,
    record: json,
    ended_at: endedAt,
    expires_at: expiresAt,
    awaits_approval: record.run.approvals.length > 0,
    deciders: decidersOf(record.run).map(toKey),
  };
}

/** Assignments to a run's columns from a row that has `RECORD_FIELDS`. */
export function setRecord(from: string): string {
  const columns = ["status", "ended_at", "expires_at", "awaits_approval", "record"];
  return columns.map((column) => `${column} = ${from}.${column}`).join(", ");
}

/** A statement that notes who decided, from rows with `RECORD_FIELDS` and the run's `seq` and `tenant_key`. */
export function noteDeciders(from: string): string {
  return `INSERT INTO hookline_deciders
    SELECT seq, decider, tenant_key, status FROM ${from}, json_array_elements_text(deciders) AS decider
    ON CONFLICT (run, decider_key) DO UPDATE SET status = excluded.status`;
}
