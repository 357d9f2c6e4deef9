import { SLICE } from "../pages.ts";
import { escapeText, recordColumns } from "../rows.ts";
import { type Creation, type RunRecord, StoreError } from "../store.ts";
import { inTime, LEASE_END, type Lease } from "./lease.ts";
import { type Pool, Refusal, toKey } from "./pool.ts";
import { findRun, type RunRow, readRun } from "./runs.ts";
import { CHANGED } from "./signals.ts";
import { history } from "./threads.ts";

/* The three ways in which an instance becomes a run's writer. */

const UNIQUE_VIOLATION = "23505";

export async function create(pool: Pool, lease: Lease, record: RunRecord, parent: string | null): Promise<Creation> {
  const { run, tenant, idempotency } = record;
  try {
    const [created] = await pool.query<{ seq: number; thread: number }>(
      `WITH thread AS (
        INSERT INTO hookline_threads SELECT seq, $1, $2, $3, seq, $4, $4 FROM nextval('hookline_run_seq') AS seq
        WHERE ${inTime("$10")}
        ON CONFLICT (tenant, id) DO UPDATE SET latest_run = nextval('hookline_run_seq'), updated_at = $4
        RETURNING seq, latest_run
      )
      INSERT INTO hookline_runs (seq, id, thread, tenant, agent, status, idempotency_key, epoch, writer, record)
      SELECT latest_run, $5, seq, $1, $6, 'running', $7, 1, $8, $9 FROM thread RETURNING seq, thread`,
      toKey(tenant),
      escapeText(run.threadId),
      parent && escapeText(parent),
      Date.parse(run.createdAt),
      run.id,
      toKey(run.agent),
      idempotency && toKey(idempotency.key),
      lease.instance,
      JSON.stringify(record),
      lease.deadline(),
    );
    if (!created) throw new StoreError("a new run reached Postgres too late");
    // A thread has the number of its first run.
    return { outcome: "created", history: created.seq === created.thread ? [] : await history(pool, created.thread) };
  } catch (error) {
    if (!(error instanceof Refusal && error.code === UNIQUE_VIOLATION)) throw error;
    const conflict = await findConflict(pool, record);
    if (conflict) return conflict;
    if (await findRun(pool, tenant, "id", run.id)) throw error;
    // What was in the way has ended since.
    return create(pool, lease, record, parent);
  }
}

async function findConflict(pool: Pool, { run, tenant, idempotency }: RunRecord): Promise<Creation | null> {
  const first = idempotency && (await findRun(pool, tenant, "idempotency_key", idempotency.key));
  if (first) return { outcome: "repeated", record: first };
  const [busy] = await pool.query<{ id: string }>(
    `SELECT id FROM hookline_runs WHERE status IN ('running', 'paused')
    AND thread = (SELECT seq FROM hookline_threads WHERE tenant = $1 AND id = $2)`,
    toKey(tenant),
    escapeText(run.threadId),
  );
  return busy ? { outcome: "busy", runId: busy.id } : null;
}

export async function claim(pool: Pool, lease: Lease, record: RunRecord): Promise<boolean> {
  const columns = recordColumns(record);
  const rows = await pool.query(
    `UPDATE hookline_runs
    SET epoch = $2, writer = $3, cancel_requested = false, status = $4, ended_at = $5, expires_at = $6, record = $7
    WHERE id = $1 AND status = 'paused' AND epoch = $2::integer - 1 AND ${inTime("$8")}
    RETURNING pg_notify('${CHANGED}', writer || ' ' || id)`,
    record.run.id,
    record.epoch,
    lease.instance,
    columns.status,
    columns.endedAt,
    columns.expiresAt,
    columns.record,
    lease.deadline(),
  );
  return rows.length > 0;
}

const takeRuns = (where: string) =>
  `UPDATE hookline_runs SET epoch = epoch + 1, writer = $1 WHERE seq = ANY (array(
    SELECT seq FROM hookline_runs WHERE status = 'running' AND ${where} LIMIT ${SLICE} FOR NO KEY UPDATE SKIP LOCKED
  )) RETURNING seq, epoch, record`;

export async function adoptFromDead(pool: Pool, lease: Lease): Promise<RunRecord[]> {
  const dead = `SELECT id FROM hookline_instances WHERE id <> $1 AND ${LEASE_END} < now()`;
  return (await pool.query<RunRow>(takeRuns(`writer = ANY (array(${dead}))`), lease.instance)).map(readRun);
}

/** Takes the runs that became this instance's by a statement whose answer was lost. Nobody else ever would. */
export async function adoptStrays(pool: Pool, lease: Lease, isKnown: (runId: string) => boolean): Promise<RunRecord[]> {
  const own = await pool.query<{ id: string; epoch: number }>(
    "SELECT id, epoch FROM hookline_runs WHERE writer = $1 AND status = 'running'",
    lease.instance,
  );
  const strays = own.filter(({ id }) => !isKnown(id));
  if (strays.length === 0) return [];
  const isStray = "(id, epoch) IN (SELECT * FROM json_to_recordset($2::text::json) AS (id text, epoch integer))";
  return (await pool.query<RunRow>(takeRuns(isStray), lease.instance, JSON.stringify(strays))).map(readRun);
}
