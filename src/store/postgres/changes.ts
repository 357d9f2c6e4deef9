import { Buffer } from "node:buffer";
import { escapeText, toFrameRows } from "../rows.ts";
import type { Change } from "../store.ts";
import { inTime } from "./lease.ts";
import { ADD_SPENDS, spendFields } from "./ledger.ts";
import { noteDeciders, RECORD_FIELDS, recordFields, setRecord } from "./records.ts";
import { CHANGED } from "./signals.ts";
import { digestOf, toKey } from "./sql.ts";

/** Locking the run's row is the fence: an adopter either waits and then reads these frames, or has shut them out. */
const FENCE = `
  locked AS MATERIALIZED (
    SELECT runs.*, change.*, $5::text AS shard
    FROM json_to_recordset($1::text::json) AS change (
      id text, epoch integer, frames json, items json, blobs json, summary text, since text, title text, spends json,
      ${RECORD_FIELDS}
    ), LATERAL (
      SELECT seq, thread, tenant_key, owner_key FROM hookline_runs
      WHERE id = change.id AND (epoch, instance, status) IS NOT DISTINCT FROM (change.epoch, $2::text, 'running'::text)
      FOR NO KEY UPDATE
    ) AS runs
  ), clock AS MATERIALIZED (
    SELECT ${inTime("$3")} AS ok, count(*) FROM locked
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
    UPDATE hookline_runs AS runs SET ${setRecord("owned")}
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
    SELECT seq, digest, base64, ${digestOf("tenant_key, owner_key, digest")} AS blob
    FROM owned, json_to_recordset(blobs) AS (digest text, base64 text)
  ), linked AS (
    INSERT INTO hookline_run_blobs SELECT seq, digest, blob FROM given ON CONFLICT DO NOTHING RETURNING blob
  ), blobs AS (
    INSERT INTO hookline_blobs AS blobs
    SELECT blob, runs, decode((SELECT base64 FROM given WHERE given.blob = counted.blob LIMIT 1), 'base64')
    FROM (SELECT blob, count(*) AS runs FROM linked GROUP BY blob ORDER BY blob) AS counted
    ON CONFLICT (id) DO UPDATE SET runs = blobs.runs + excluded.runs
  )`,
  spends: ADD_SPENDS,
};

const FIELDS = Object.keys(PARTS) as (keyof Change)[];
const statements = new Map<number, string>();

/** Most commits hold frames alone, and a part that has no rows to write would still be set up for each. */
export function writeStatement(parts: number): string {
  let text = statements.get(parts);
  if (text === undefined) {
    const needed = FIELDS.filter((_, bit) => parts & (1 << bit)).map((field) => PARTS[field]);
    text = `WITH ${[FENCE, ...needed].join(", ")}
      SELECT ok, array(SELECT id FROM owned) AS written,
        (SELECT count(pg_notify('${CHANGED}', notice)) FROM json_array_elements_text($4::text::json) AS notice)
      FROM clock`;
    statements.set(parts, text);
  }
  return text;
}

export interface Encoded {
  json: string;
  /** A bit for each field that the change has. */
  parts: number;
}

export function encodeChange(runId: string, epoch: number, change: Change): Encoded {
  const { frames, items, blobs, record, summary, title, spends } = change;
  const json = JSON.stringify({
    id: runId,
    epoch,
    frames: frames && toFrameRows(frames),
    items: items?.map(({ item, hidden }) => ({ hidden, item: JSON.stringify(item) })),
    blobs: blobs?.map(({ digest, bytes }) => ({
      digest,
      base64: Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64"),
    })),
    summary: summary && JSON.stringify(summary),
    since: summary && toKey(summary.runId),
    title: title && escapeText(title),
    spends: spends?.map(spendFields),
    ...(record && recordFields({ ...record, epoch })),
  });
  const has = (value: unknown) => (Array.isArray(value) ? value.length > 0 : value !== undefined);
  return { json, parts: FIELDS.reduce((parts, field, bit) => (has(change[field]) ? parts | (1 << bit) : parts), 0) };
}
