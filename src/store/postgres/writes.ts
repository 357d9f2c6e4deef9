import { recordColumns, toFrameRows } from "../rows.ts";
import { type Change, StoreError } from "../store.ts";
import { inTime, type Lease } from "./lease.ts";
import { type Pool, Refusal } from "./pool.ts";
import { CHANGED, changeNotices } from "./signals.ts";

/** In characters: a group takes no more writes once it holds this much. */
const GROUP_SIZE = 8 * 1024 * 1024;
const QUERY_CANCELED = "57014";

/** Locking the run's row is the fence: an adopter either waits and then reads these frames, or has shut them out. */
const WRITE = `
  WITH locked AS MATERIALIZED (
    SELECT runs.seq, change.*
    FROM json_to_recordset($1::text::json) AS change (
      id text, epoch integer, frames json, items json, status text, "endedAt" bigint, "expiresAt" bigint, record text
    ), LATERAL (
      SELECT seq FROM hookline_runs
      WHERE id = change.id AND (epoch, writer, status) IS NOT DISTINCT FROM (change.epoch, $2::text, 'running'::text)
      FOR NO KEY UPDATE
    ) AS runs
  ), clock AS MATERIALIZED (
    SELECT ${inTime("$3")} AS ok, count(*) FROM locked
  ), owned AS (
    SELECT locked.* FROM locked, clock WHERE ok
  ), frames AS (
    INSERT INTO hookline_frames
    SELECT seq, first, last, lines FROM owned, json_to_recordset(frames) AS row (first integer, last integer, lines text)
  ), items AS (
    INSERT INTO hookline_items (run, hidden, item)
    SELECT seq, hidden, item
    FROM owned, ROWS FROM (json_to_recordset(items) AS (hidden boolean, item text)) WITH ORDINALITY ORDER BY ordinality
  ), records AS (
    UPDATE hookline_runs AS runs
    SET status = owned.status, ended_at = "endedAt", expires_at = "expiresAt", record = owned.record
    FROM owned WHERE runs.seq = owned.seq AND runs.seq = ANY (array(SELECT seq FROM owned WHERE record IS NOT NULL))
      AND owned.record IS NOT NULL
  )
  SELECT ok, array(SELECT id FROM owned) AS written,
    (SELECT count(pg_notify('${CHANGED}', notice)) FROM json_array_elements_text($4::text::json) AS notice)
  FROM clock`;

interface Job {
  runId: string;
  json: string;
  resolve(written: boolean): void;
  reject(error: unknown): void;
}

export type Write = (runId: string, epoch: number, change: Change) => Promise<boolean>;

/** One statement at a time, for all the writes that gathered while the last was under way. */
export function groupWrites(pool: Pool, lease: Lease): Write {
  const waiting: Job[] = [];
  let isDraining = false;

  async function drain(): Promise<void> {
    while (waiting.length > 0) {
      let count = 0;
      for (let size = 0; count < waiting.length && size < GROUP_SIZE; count++) size += waiting[count]?.json.length ?? 0;
      await commit(waiting.splice(0, count));
    }
    isDraining = false;
  }

  async function commit(group: Job[]): Promise<void> {
    try {
      const runIds = group.map(({ runId }) => runId);
      const [result] = await pool.query<{ ok: boolean; written: string[] }>(
        WRITE,
        `[${group.map(({ json }) => json).join()}]`,
        lease.instance,
        lease.deadline(),
        JSON.stringify(changeNotices(lease.instance, runIds)),
      );
      if (!result?.ok) throw new StoreError("a write reached Postgres too late");
      const written = new Set(result.written);
      for (const job of group) job.resolve(written.has(job.runId));
    } catch (error) {
      // One by one, so that only the write at fault fails.
      const isOneAtFault = error instanceof Refusal && error.code !== QUERY_CANCELED && group.length > 1;
      if (isOneAtFault) await Promise.all(group.map((job) => commit([job])));
      else for (const job of group) job.reject(error);
    }
  }

  return (runId, epoch, { frames, items, record }) =>
    new Promise((resolve, reject) => {
      const json = JSON.stringify({
        id: runId,
        epoch,
        frames: frames && toFrameRows(frames),
        items: items?.map(({ item, hidden }) => ({ hidden, item: JSON.stringify(item) })),
        ...(record && recordColumns({ ...record, epoch })),
      });
      waiting.push({ runId, json, resolve, reject });
      if (!isDraining) setImmediate(drain);
      isDraining = true;
    });
}
