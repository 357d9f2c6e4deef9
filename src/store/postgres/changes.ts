import { Buffer } from "node:buffer";
import { escapeText, toFrameRows } from "../rows.ts";
import type { Change } from "../store.ts";
import { inTime, LEASE_END } from "./lease.ts";
import { ADD_SPENDS, spendFields } from "./ledger.ts";
import { noteDeciders, RECORD_FIELDS, recordFields, setRecord } from "./records.ts";
import { CHANGED } from "./signals.ts";
import { digestOf, toKey } from "./sql.ts";

/**
 * Locking the run's row is the fence: an adopter either waits and then reads these frames, or has shut them out.
 * It names `$5` and `$6` so that every statement takes the same values, whichever parts follow.
 */
const FENCE = `
  locked AS MATERIALIZED (
    SELECT runs.*, change.*, $5::text AS shard
    FROM json_to_recordset($1::text::json) AS change (
      id text, epoch integer, frames json, items json, blobs json, summary text, since text, title text, spends json,
      base integer, sealed_length integer, ${RECORD_FIELDS}
    ), LATERAL (
      SELECT seq, thread, tenant_key, owner_key FROM hookline_runs
      WHERE id = change.id AND (epoch, instance_id, status) IS NOT DISTINCT FROM (change.epoch, $2::text, 'running'::text)
      FOR NO KEY UPDATE
    ) AS runs
  ), clock AS MATERIALIZED (
    SELECT ${inTime("$3")} AS ok, count(*), length($6::bytea) FROM locked
  ), owned AS MATERIALIZED (
    SELECT locked.* FROM locked, clock WHERE ok
  )`;

/** What writes each field of a change, from the rows of `owned`. */
const PARTS: Record<keyof Change, string> = {
  frames: `frames AS (
    INSERT INTO hookline_frames
    SELECT seq, first, last, lines FROM owned, json_to_recordset(frames) AS row (first integer, last integer, lines text)
  )`,
  items: `items AS (
    INSERT INTO hookline_items (run, hidden, item)
    SELECT seq, hidden, item
    FROM owned, ROWS FROM (json_to_recordset(items) AS (hidden boolean, item text)) WITH ORDINALITY ORDER BY ordinality
  )`,
  record: `records AS (
    UPDATE hookline_runs AS runs SET ${setRecord("owned")},
      sealed = convert_from(substring($6::bytea, base + 1, sealed_length), 'UTF8')
    FROM owned WHERE runs.seq = owned.seq AND runs.seq = ANY (array(SELECT seq FROM owned WHERE record IS NOT NULL))
  ), deciders AS (${noteDeciders("owned")})`,
  summary: `summaries AS (
    INSERT INTO hookline_summaries
    SELECT seq, thread, coalesce((SELECT seq FROM hookline_runs WHERE id = since), 0), summary
    FROM owned WHERE summary IS NOT NULL
    ON CONFLICT (run) DO UPDATE SET since = excluded.since, summary = excluded.summary
  )`,
  title: `titles AS (
    INSERT INTO hookline_titles SELECT thread, seq, title FROM owned WHERE title IS NOT NULL ON CONFLICT DO NOTHING
  )`,
  // A blob's count of runs changes under its row's lock, so a deletion either sees this run or has removed the row.
  // Both take those locks in order of id.
  blobs: `given AS MATERIALIZED (
    SELECT seq, digest, base + start AS start, length, ${digestOf("tenant_key, owner_key, digest")} AS blob
    FROM owned, json_to_recordset(blobs) AS (digest text, start integer, length integer)
  ), linked AS (
    INSERT INTO hookline_run_blobs SELECT seq, digest, blob FROM given ON CONFLICT DO NOTHING RETURNING blob
  ), blobs AS (
    INSERT INTO hookline_blobs AS blobs
    SELECT blob, runs, (SELECT substring($6::bytea, start + 1, length) FROM given WHERE blob = counted.blob LIMIT 1)
    FROM (SELECT blob, count(*) AS runs FROM linked GROUP BY blob ORDER BY blob) AS counted
    ON CONFLICT (id) DO UPDATE SET runs = blobs.runs + excluded.runs
  )`,
  spends: ADD_SPENDS,
};

/** A notice wakes every listener, this instance's too, and takes a lock until the commit. Alone, it needs none. */
const NOTIFY = `SELECT count(pg_notify('${CHANGED}', notice)) FROM json_array_elements_text($4::text::json) AS notice
  WHERE EXISTS (SELECT FROM hookline_instances WHERE id <> $2 AND ${LEASE_END} > now())`;

const FIELDS = Object.keys(PARTS) as (keyof Change)[];
const statements = new Map<number, string>();

/** Most commits hold frames alone, and a part that has no rows to write would still be set up for each. */
export function writeStatement(parts: number): string {
  let text = statements.get(parts);
  if (text === undefined) {
    const needed = FIELDS.filter((_, bit) => parts & (1 << bit)).map((field) => PARTS[field]);
    text = `WITH ${[FENCE, ...needed].join(", ")}
      SELECT ok, array(SELECT id FROM owned) AS written, (${NOTIFY}) FROM clock`;
    statements.set(parts, text);
  }
  return text;
}

export interface Encoded {
  json: string;
  /** The sealed state and then the blobs. Postgres would take seconds to read a file out of JSON. */
  bytes: Uint8Array[];
  size: number;
  /** A bit for each field that the change has. */
  parts: number;
}

/** The statement's `$1` and `$6`. A change's `base` is where its bytes begin. */
export function joinChanges(changes: readonly Encoded[]): { json: string; bytes: Uint8Array } {
  let base = 0;
  const objects = changes.map(({ json, size }) => {
    const object = `{"base":${base},${json.slice(1)}`;
    base += size - json.length;
    return object;
  });
  return { json: `[${objects.join()}]`, bytes: Buffer.concat(changes.flatMap(({ bytes }) => bytes)) };
}

export function encodeChange(runId: string, epoch: number, change: Change): Encoded {
  const { frames, items, blobs, record, summary, title, spends } = change;
  const bytes: Uint8Array[] = [];
  let end = 0;
  function attach(more: Uint8Array): { start: number; length: number } {
    bytes.push(more);
    end += more.length;
    return { start: end - more.length, length: more.length };
  }
  const json = JSON.stringify({
    id: runId,
    epoch,
    frames: frames && toFrameRows(frames),
    items: items?.map(({ item, hidden }) => ({ hidden, item: JSON.stringify(item) })),
    sealed_length: typeof record?.sealed === "string" ? attach(Buffer.from(record.sealed)).length : undefined,
    blobs: blobs?.map(({ digest, bytes }) => ({ digest, ...attach(bytes) })),
    summary: summary && JSON.stringify(summary),
    since: summary && toKey(summary.runId),
    title: title && escapeText(title),
    spends: spends?.map(spendFields),
    ...(record && recordFields({ ...record, epoch })),
  });
  const has = (value: unknown) => (Array.isArray(value) ? value.length > 0 : value !== undefined);
  const parts = FIELDS.reduce((bits, field, bit) => (has(change[field]) ? bits | (1 << bit) : bits), 0);
  return { json, bytes, size: json.length + end, parts };
}
