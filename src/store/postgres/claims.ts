import { SLICE } from "../pages.ts";
import type { RunRecord } from "../store.ts";
import { inTime, LEASE_END, type Lease } from "./lease.ts";
import type { Pool } from "./pool.ts";
import { noteDeciders, RECORD_FIELDS, RUN_COLUMNS, type RunRow, readRun, recordFields, setRecord } from "./records.ts";
import { CHANGED } from "./signals.ts";

/* How an instance becomes the writer of a run that it did not create. */

export async function claim(pool: Pool, lease: Lease, record: RunRecord): Promise<boolean> {
  const rows = await pool.query(
    `WITH claimed AS (
      UPDATE hookline_runs AS runs SET epoch = $2, instance_id = $3, cancel_requested = false, sealed = $6,
        ${setRecord("new")}
      FROM json_to_record($4::text::json) AS new (${RECORD_FIELDS})
      WHERE id = $1 AND (runs.status, epoch) IS NOT DISTINCT FROM ('paused'::text, $2::integer - 1) AND ${inTime("$5")}
      RETURNING seq, tenant_key, new.status, deciders
    ), noted AS (${noteDeciders("claimed")})
    SELECT pg_notify('${CHANGED}', $3 || ' ' || $1) FROM claimed`,
    record.run.id,
    record.epoch,
    lease.instance,
    JSON.stringify(recordFields(record)),
    lease.deadline(),
    record.sealed,
  );
  return rows.length > 0;
}

const takeRuns = (where: string) =>
  `UPDATE hookline_runs AS runs SET epoch = epoch + 1, instance_id = $1 FROM hookline_threads AS threads
  WHERE threads.seq = thread AND runs.seq = ANY (array(
    SELECT seq FROM hookline_runs WHERE status = 'running' AND ${where} LIMIT ${SLICE} FOR NO KEY UPDATE SKIP LOCKED
  )) RETURNING ${RUN_COLUMNS}`;

export async function adoptFromDead(pool: Pool, lease: Lease): Promise<RunRecord[]> {
  const dead = `SELECT id FROM hookline_instances WHERE id <> $1 AND ${LEASE_END} < now()`;
  return (await pool.query<RunRow>(takeRuns(`instance_id = ANY (array(${dead}))`), lease.instance)).map(readRun);
}

/** Takes the runs that became this instance's by a statement whose answer was lost. Nobody else ever would. */
export async function adoptStrays(pool: Pool, lease: Lease, isKnown: (runId: string) => boolean): Promise<RunRecord[]> {
  const own = await pool.query<{ id: string; epoch: number }>(
    "SELECT id, epoch FROM hookline_runs WHERE instance_id = $1 AND status = 'running'",
    lease.instance,
  );
  const strays = own.filter(({ id }) => !isKnown(id));
  if (strays.length === 0) return [];
  const isStray = "(id, epoch) IN (SELECT * FROM json_to_recordset($2::text::json) AS (id text, epoch integer))";
  return (await pool.query<RunRow>(takeRuns(isStray), lease.instance, JSON.stringify(strays))).map(readRun);
}
