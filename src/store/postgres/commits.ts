import { Buffer } from "node:buffer";
import { groupQueue, HUGE, LARGE, type Part } from "../parts.ts";
import { escapeText, toFrameRows } from "../rows.ts";
import type { Backend } from "../rules.ts";
import type { Change } from "../store.ts";
import { ADD_AUDIT, auditFields } from "./audit.ts";
import { ADD_BLOBS, Attachments } from "./blobs.ts";
import { beforeDeadline, LEASE_END, type Lease, writeInTime } from "./lease.ts";
import { ADD_SPENDS, spendFields } from "./ledger.ts";
import { CHANGED, changeNotices } from "./notices.ts";
import { type Pool, QUERY_CANCELED, QueryError } from "./pool.ts";
import { insertDeciders, RECORD_FIELDS, recordFields, runsOfThread, setRecord, toKey } from "./sql.ts";

interface PendingWrite extends EncodedChange {
  runId: string;
  size: number;
  resolve(written: boolean): void;
  reject(error: unknown): void;
}

/** Small, large and huge writes each have a queue, so that a file holds up no stream, and a huge file no other upload. */
export function groupWrites(pool: Pool, commits: Pool, lease: Lease): Backend["write"] {
  const small = openQueue(commits, lease, lease.instance);
  const large = openQueue(pool, lease, `${lease.instance} large`);
  const huge = openQueue(pool, lease, `${lease.instance} huge`);
  return (runId, epoch, part, estimate) =>
    new Promise((resolve, reject) => {
      const encoded = encodeChange(runId, epoch, part);
      // A rewind may mark any number of runs.
      const size = Math.max(estimate, encoded.json.length + encoded.attached.length, part.rewind ? LARGE : 0);
      (size < LARGE ? small : size < HUGE ? large : huge)({ ...encoded, runId, size, resolve, reject });
    });
}

/**
 * One statement at a time, for all the writes that gathered while the last was under way. A queue adds only to the
 * ledger's rows of its own `shard`, so it never waits there for another queue or instance.
 */
function openQueue(pool: Pool, lease: Lease, shard: string): (job: PendingWrite) => void {
  async function commit(group: PendingWrite[]): Promise<void> {
    try {
      const runIds = group.map(({ runId }) => runId);
      const { json, bytes } = joinChanges(group);
      const size = json.length + bytes.length;
      const result = await writeInTime(lease, size, (deadline) =>
        pool.queryLarge<{ ok: boolean; written: string[] }>(
          size,
          writeStatement(group.reduce((fields, job) => fields | job.fields, 0)),
          json,
          lease.instance,
          deadline,
          JSON.stringify(changeNotices(lease.instance, runIds)),
          shard,
          bytes,
        ),
      );
      const written = new Set(result.written);
      for (const job of group) job.resolve(written.has(job.runId));
    } catch (error) {
      // The halves are tried again, and theirs in turn, until only the write at fault fails.
      const isOneAtFault = error instanceof QueryError && error.code !== QUERY_CANCELED && group.length > 1;
      if (isOneAtFault) await Promise.all([group.splice(0, group.length / 2), group].map(commit));
      else for (const job of group) job.reject(error);
    }
  }

  return groupQueue(HUGE, setImmediate, commit);
}

/**
 * Locking the run's row is the fence: an adopter either waits and then reads these frames, or makes the write fail.
 * It names `$5` and `$6` so that every statement takes the same values, whichever clauses follow.
 */
const FENCE = `
  locked AS MATERIALIZED (
    SELECT runs.*, change.*, $5::text AS shard
    FROM json_to_recordset($1::text::json) AS change (
      id text, epoch integer, frames json, items json, blobs json, summary text, since text, title text, spends json,
      base integer, sealed_length integer, checkpoint json, drops_checkpoints boolean, audit json,
      rewind text, title_after_rewind text, ${RECORD_FIELDS}
    ), LATERAL (
      SELECT seq, thread, tenant_key, owner_key FROM hookline_runs
      WHERE id = change.id AND (epoch, instance_id, status) IS NOT DISTINCT FROM (change.epoch, $2::text, 'running'::text)
      FOR NO KEY UPDATE
    ) AS runs
  ), clock AS MATERIALIZED (
    SELECT ${beforeDeadline("$3")} AS ok, count(*), length($6::bytea) FROM locked
  ), owned AS MATERIALIZED (
    SELECT locked.* FROM locked, clock WHERE ok
  )`;

/** What writes each field of a change, from the rows of `owned`. */
const CLAUSES: Record<keyof Change | "deciders" | "dropsCheckpoints", string> = {
  // The parts of a statement run in no set order, so the new title waits for the count of those that were dropped.
  rewind: `edits AS MATERIALIZED (
    SELECT id, seq, thread, title_after_rewind AS title, (SELECT seq FROM hookline_runs WHERE id = rewind) AS first
    FROM owned WHERE rewind IS NOT NULL
  ), rewound AS MATERIALIZED (
    SELECT runs.seq FROM edits, LATERAL (
      SELECT seq FROM hookline_runs
      WHERE ${runsOfThread("edits.thread", "first - 1", "edits.seq")} AND replaced_by_id IS NULL ORDER BY thread, seq
    ) AS runs
  ), replaced AS (
    UPDATE hookline_runs AS runs SET replaced_by_id = (SELECT id FROM edits WHERE edits.thread = runs.thread)
    WHERE seq = ANY (array(SELECT seq FROM rewound))
  ), unsummarised AS (
    DELETE FROM hookline_summaries WHERE run = ANY (array(SELECT seq FROM rewound))
  ), untitled AS (
    DELETE FROM hookline_titles
    WHERE thread = ANY (array(SELECT thread FROM edits)) AND run = ANY (array(SELECT seq FROM rewound)) RETURNING thread
  ), retitled AS (
    INSERT INTO hookline_titles
    SELECT thread, seq, title FROM edits WHERE title IS NOT NULL AND (SELECT count(*) FROM untitled) >= 0
    ON CONFLICT DO NOTHING
  )`,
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
  )`,
  deciders: `deciders AS (${insertDeciders("owned")})`,
  summary: `summaries AS (
    INSERT INTO hookline_summaries
    SELECT seq, thread, coalesce((SELECT seq FROM hookline_runs WHERE id = since), 0), summary
    FROM owned WHERE summary IS NOT NULL
    ON CONFLICT (run) DO UPDATE SET since = excluded.since, summary = excluded.summary
  )`,
  title: `titles AS (
    INSERT INTO hookline_titles SELECT thread, seq, title FROM owned WHERE title IS NOT NULL ON CONFLICT DO NOTHING
  )`,
  blobs: ADD_BLOBS,
  spends: ADD_SPENDS,
  audit: ADD_AUDIT,
  checkpoint: `checkpoints AS (
    INSERT INTO hookline_checkpoints
    SELECT seq, position, convert_from(substring($6::bytea, base + start + 1, length), 'UTF8')
    FROM owned, json_to_record(checkpoint) AS (position integer, start integer, length integer)
    WHERE checkpoint IS NOT NULL
  )`,
  dropsCheckpoints: `dropped AS (
    DELETE FROM hookline_checkpoints WHERE run = ANY (array(SELECT seq FROM owned WHERE drops_checkpoints))
  )`,
};

/** A notice wakes every listener and holds a lock until the commit, so it is sent only if another instance is alive. */
const NOTIFY = `SELECT count(pg_notify('${CHANGED}', notice)) FROM json_array_elements_text($4::text::json) AS notice
  WHERE EXISTS (SELECT FROM hookline_instances WHERE id <> $2 AND ${LEASE_END} > now())`;

const FIELDS = Object.keys(CLAUSES) as (keyof typeof CLAUSES)[];
const statements = new Map<number, string>();

/** Builds a statement with only the clauses that are needed: Postgres sets up each, even one that has no rows. */
function writeStatement(fields: number): string {
  let text = statements.get(fields);
  if (text === undefined) {
    const needed = FIELDS.filter((_, bit) => fields & (1 << bit)).map((field) => CLAUSES[field]);
    text = `WITH ${[FENCE, ...needed].join(", ")}
      SELECT ok, array(SELECT id FROM owned) AS written, (${NOTIFY}) FROM clock`;
    statements.set(fields, text);
  }
  return text;
}

interface EncodedChange {
  json: string;
  /** The sealed state, the blobs and the checkpoint. */
  attached: Attachments;
  /** A bit for each field that the change has. */
  fields: number;
}

/** The statement's `$1` and `$6`. A change's `base` is where its bytes begin. */
function joinChanges(changes: readonly EncodedChange[]): { json: string; bytes: Uint8Array } {
  let base = 0;
  const objects = changes.map(({ json, attached }) => {
    const object = `{"base":${base},${json.slice(1)}`;
    base += attached.length;
    return object;
  });
  const all = changes.flatMap(({ attached }) => attached.pieces);
  return { json: `[${objects.join()}]`, bytes: all.length === 1 && all[0] ? all[0] : Buffer.concat(all) };
}

function encodeChange(runId: string, epoch: number, change: Part): EncodedChange {
  const { rewind, frames, items, blobs, record, summary, title, spends } = change;
  const dropsCheckpoints = record?.resume && record.run.status !== "running" ? true : undefined;
  const checkpoint = dropsCheckpoints ? undefined : change.checkpoint;
  const attached = new Attachments();
  const json = JSON.stringify({
    id: runId,
    epoch,
    frames: frames && toFrameRows(frames),
    items: items?.map(({ json, hidden }) => ({ hidden, item: json })),
    sealed_length: typeof record?.sealed === "string" ? attached.add(Buffer.from(record.sealed)).length : undefined,
    blobs: blobs?.map(({ digest, bytes }) => ({ digest, ...attached.add(bytes) })),
    checkpoint: checkpoint && { position: checkpoint.position, ...attached.add(Buffer.from(checkpoint.sealed)) },
    drops_checkpoints: dropsCheckpoints,
    summary: summary && JSON.stringify(summary),
    since: summary && toKey(summary.runId),
    rewind: rewind && toKey(rewind),
    [rewind ? "title_after_rewind" : "title"]: title && escapeText(title),
    spends: spends?.map(spendFields),
    audit: change.audit?.map(auditFields),
    ...(record && recordFields({ ...record, epoch })),
  });
  const has = (value: unknown) => (Array.isArray(value) ? value.length > 0 : value !== undefined);
  const parts = { ...change, checkpoint, deciders: record?.run.decisions, dropsCheckpoints };
  const fields = FIELDS.reduce((bits, field, bit) => (has(parts[field]) ? bits | (1 << bit) : bits), 0);
  return { json, attached, fields };
}
