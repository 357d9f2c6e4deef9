import { createHash } from "node:crypto";
import { PAGE_SIZE } from "../pages.ts";
import { approvalsOf, decidersOf, escapeText, readRecord, recordColumns, unescapeOrNull } from "../rows.ts";
import type { RunRecord } from "../store.ts";
import type { Value } from "./pool.ts";

const MAX_KEY_LENGTH = 256;

/** No escaped text starts with this. */
export const DIGEST_PREFIX = "\\#";

/** Text as an indexed column holds it. An index entry has a size limit, so long text is replaced by its digest. */
export function toKey(text: string): string {
  const escaped = escapeText(text);
  return escaped.length <= MAX_KEY_LENGTH
    ? escaped
    : DIGEST_PREFIX + createHash("sha256").update(escaped).digest("hex");
}

/** SQL for the SHA-256 of some text values, in hex. */
export function digestOf(values: string): string {
  return `encode(sha256(convert_to(json_build_array(${values})::text, 'UTF8')), 'hex')`;
}

/** SQL for a text column as JSON. Postgres refuses JSON with NUL or half a surrogate pair, so those become spaces. */
export const asJson = (column: string): string =>
  String.raw`regexp_replace(${column}, $$\\u(0000|d[89a-f][0-9a-f]{2})$$, $$\\u0020$$, 'g')::json`;

/** For a statement that is put together from parts: `bind` keeps a value and gives its placeholder. */
export function parameters(): { values: Value[]; bind(value: Value): string } {
  const values: Value[] = [];
  return { values, bind: (value) => `$${values.push(value)}` };
}

/** A list of sequence numbers, as a value and as the placeholder that takes it. */
export const toList = (rows: readonly { seq: number }[]): string => rows.map(({ seq }) => seq).join();
export const list = (placeholder: string): string => `string_to_array(${placeholder}, ',')::bigint[]`;

/**
 * A column of a page, which is null once the rows before it fill the page. Postgres does not even read those, and nor
 * does `toPage` if it measures rows by `size`.
 */
export function untilPageFull(column: string, order: string): string {
  const size = `octet_length(${column})`;
  return `${size} AS size, CASE WHEN sum(${size}) OVER (ORDER BY ${order}) - ${size} < ${PAGE_SIZE} THEN ${column} END AS ${column}`;
}

export interface RunRow {
  seq: number;
  epoch: number;
  owner: string | null;
  replacedBy: string | null;
  sealed?: string | null;
  record: string;
}

export const COLUMNS_BUT_SEAL = 'runs.seq, epoch, owner_name AS owner, replaced_by_id AS "replacedBy", record';
export const RUN_COLUMNS: string = `${COLUMNS_BUT_SEAL}, sealed`;

/** The runs of a deleted thread are gone for every reader at once, though their rows go in slices. */
export const RUNS_WITH_THREADS =
  "hookline_runs AS runs JOIN hookline_threads AS threads ON threads.seq = runs.thread AND threads.id IS NOT NULL";

export const seqOfRun = (id: string): string => `(SELECT runs.seq FROM ${RUNS_WITH_THREADS} WHERE runs.id = ${id})`;

/** A statement for the runs that `where` finds, until they fill a page. Each sealed state may be many megabytes. */
export function pageOfRuns(where: string): string {
  const size = "(octet_length(record) + coalesce(octet_length(sealed), 0))";
  return `SELECT * FROM (
    SELECT *, sum(${size}) OVER (ROWS UNBOUNDED PRECEDING) - ${size} AS before
    FROM (SELECT ${RUN_COLUMNS} FROM ${RUNS_WITH_THREADS} WHERE ${where}) AS found
  ) AS sized WHERE before < ${PAGE_SIZE}`;
}

/** Adoption, ownership and `replace` are decided in SQL and do not rewrite the JSON, so their columns override it. */
export function readRun(row: RunRow): RunRecord {
  return { ...readRecord(row), epoch: row.epoch, owner: unescapeOrNull(row.owner) };
}

/** The columns of a run that are written with its record, and their types. */
const RECORD_COLUMNS = Object.entries({
  status: "text",
  ended_at: "bigint",
  expires_at: "bigint",
  awaits_approval: "boolean",
  approvals: "integer",
  asked_at: "bigint",
  wait_key: "text",
  record: "text",
});

/** The types of what `recordFields` gives, for `json_to_record`. */
export const RECORD_FIELDS: string = `${RECORD_COLUMNS.map((column) => column.join(" "))}, deciders json`;

/** A record's JSON, without its sealed state, and the fields that queries filter by. */
export function recordFields(record: RunRecord): object {
  const { status, endedAt, expiresAt, record: json } = recordColumns(record);
  const { count, since } = approvalsOf(record);
  return {
    status,
    record: json,
    ended_at: endedAt,
    expires_at: expiresAt,
    awaits_approval: count > 0,
    ...(count > 0 && { approvals: count, asked_at: since }),
    wait_key: status === "paused" ? record.waitKey : undefined,
    deciders: decidersOf(record.run).map(toKey),
  };
}

/** Assignments to a run's columns from a row that has `RECORD_FIELDS`. */
export function setRecord(from: string): string {
  return RECORD_COLUMNS.map(([column]) => `${column} = ${from}.${column}`).join(", ");
}

/**
 * A statement that records who decided a run's approvals, from rows with `RECORD_FIELDS` and the run's `seq` and
 * `tenant_key`.
 */
export function insertDeciders(from: string): string {
  return `INSERT INTO hookline_deciders
    SELECT seq, decider, tenant_key, status FROM ${from}, json_array_elements_text(deciders) AS decider
    ON CONFLICT (run, decider_key) DO UPDATE SET status = excluded.status`;
}

/**
 * A thread's runs between two numbers, to be ordered by `thread, seq`. Given `thread = $1`, the planner may walk the
 * primary key instead, through the runs of every other thread.
 */
export function runsOfThread(thread: string, after: string, before: string): string {
  return `thread >= ${thread} AND thread <= ${thread} AND seq > ${after} AND seq < ${before}`;
}
