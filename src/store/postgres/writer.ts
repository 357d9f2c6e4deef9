import { Buffer } from "node:buffer";
import { SLICE } from "../pages.ts";
import type { Backend } from "../rules.ts";
import type { AuditRecord, RunRecord, StoredBlob } from "../store.ts";
import { ADD_AUDIT, auditFields } from "./audit.ts";
import { ADD_BLOBS, Attachments } from "./blobs.ts";
import { groupWrites } from "./commits.ts";
import { create } from "./create.ts";
import { beforeDeadline, LEASE_END, type Lease, NOBODY } from "./lease.ts";
import { CHANGED } from "./notices.ts";
import { type Pool, QUERY_MS } from "./pool.ts";
import { insertDeciders, RECORD_FIELDS, RUN_COLUMNS, type RunRow, readRun, recordFields, setRecord } from "./sql.ts";
import { saveStates } from "./threads.ts";

export interface Writer
  extends Required<
    Pick<Backend, "create" | "write" | "claim" | "adopt" | "takeOver" | "decline" | "saveThreadStates">
  > {
  isWriting(runId: string): boolean;
  /** Resolves when the work in flight has finished. */
  drain(): Promise<unknown>;
}

/**
 * Creates, claims and writes runs. When the answer to such a statement is lost, a run can belong to this instance
 * without the runtime knowing. So this tracks the runs that were confirmed, and `adopt` returns the others.
 */
export function createWriter(pool: Pool, commits: Pool, lease: Lease): Writer {
  const write = groupWrites(pool, commits, lease);
  /** Epochs, by run id. */
  const writing = new Map<string, number>();
  const declined = new Set<string>();
  const inFlight = new Map<Promise<unknown>, string | null>();
  /** Until when a statement whose answer was lost may still take effect. 0 once that has been checked for. */
  let unconfirmedUntil = 0;
  let isAdopting = false;

  function own({ run, epoch }: RunRecord): void {
    if (run.status === "running") writing.set(run.id, epoch);
  }

  function track<T>(runId: string | null, work: Promise<T>): Promise<T> {
    inFlight.set(work, runId);
    return work.finally(() => inFlight.delete(work));
  }

  /** For a statement that may make runs this instance's. If it fails, it may still take effect until its deadline. */
  function acquire<T>(runId: string | null, work: () => Promise<T>): Promise<T> {
    const noteFailure = (error: unknown) => {
      unconfirmedUntil = performance.now() + QUERY_MS;
      throw error;
    };
    return track(
      runId,
      lease.refresh().then(() => work().catch(noteFailure)),
    );
  }

  async function adopt(): Promise<RunRecord[]> {
    if (unconfirmedUntil > 0) {
      const isLastCheck = performance.now() > unconfirmedUntil;
      const until = unconfirmedUntil;
      const isKnown = (runId: string) => writing.has(runId) || [...inFlight.values()].includes(runId);
      const unconfirmed = await adoptUnconfirmed(pool, lease, isKnown);
      if (unconfirmed.length > 0) return unconfirmed;
      if (isLastCheck && unconfirmedUntil === until) unconfirmedUntil = 0;
    }
    return lease.mayAdopt() ? adoptAbandoned(pool, lease, declined) : [];
  }

  return {
    create: (scope, record, options) =>
      acquire(record.run.id, async () => {
        const creation = await create(pool, lease, scope, record, options);
        if (creation.outcome === "created") own(record);
        return creation;
      }),

    claim: (record, ...more) =>
      acquire(record.run.id, async () => {
        const isClaimed = await claim(pool, lease, record, ...more);
        if (isClaimed) own(record);
        return isClaimed;
      }),

    async write(runId, epoch, change, size) {
      const written = await track(runId, write(runId, epoch, change, size));
      const hasStopped = change.record !== undefined && change.record.run.status !== "running";
      if ((!written || hasStopped) && writing.get(runId) === epoch) writing.delete(runId);
      return written;
    },

    async adopt() {
      // One call at a time, or the runs that one call is taking would look unconfirmed to the other.
      if (isAdopting) return [];
      isAdopting = true;
      try {
        const records = await acquire(null, adopt);
        records.forEach(own);
        return records;
      } finally {
        isAdopting = false;
      }
    },

    takeOver: (runId, epoch) =>
      acquire(runId, async () => {
        // If the answer is lost, the run must look unconfirmed, though this instance may have written it before.
        if (writing.get(runId) === epoch) writing.delete(runId);
        const record = await takeOver(pool, lease, runId, epoch);
        if (record) own(record);
        return record;
      }),

    async decline(runId, epoch) {
      const sql = `UPDATE hookline_runs SET instance_id = ${NOBODY} WHERE id = $1 AND epoch = $2`;
      await track(runId, pool.query(sql, runId, epoch));
      writing.delete(runId);
      declined.add(runId);
    },

    saveThreadStates: (runId, epoch, states) => track(null, saveStates(pool, lease, runId, epoch, states)),

    isWriting: (runId) => writing.has(runId),
    drain: () => Promise.allSettled(inFlight.keys()),
  };
}

async function claim(
  pool: Pool,
  lease: Lease,
  record: RunRecord,
  checkpoint?: string,
  blobs: readonly StoredBlob[] = [],
  audit: readonly AuditRecord[] = [],
): Promise<boolean> {
  const attached = new Attachments();
  const places = blobs.map(({ digest, bytes }) => ({ digest, ...attached.add(bytes) }));
  const rows = await pool.queryLarge(
    attached.length + ((record.sealed ?? checkpoint)?.length ?? 0),
    `WITH claimed AS (
      UPDATE hookline_runs AS runs SET epoch = $2, instance_id = $3, cancel_requested = false, sealed = $8,
        ${setRecord("new")}
      FROM json_to_record($4::text::json) AS new (${RECORD_FIELDS})
      WHERE id = $1 AND (runs.status, epoch) IS NOT DISTINCT FROM ('paused'::text, $2::integer - 1) AND ${beforeDeadline("$5")}
      RETURNING seq, tenant_key, owner_key, new.status, deciders
    ), noted AS (${insertDeciders("claimed")}),
    checkpoint AS (INSERT INTO hookline_checkpoints SELECT seq, 0, $7 FROM claimed WHERE $7::text IS NOT NULL),
    owned AS (SELECT *, 0 AS base, $9::text::json AS blobs, $10::text::json AS audit FROM claimed),
    ${ADD_BLOBS}, ${ADD_AUDIT}
    SELECT pg_notify('${CHANGED}', $3 || ' ' || $1) FROM claimed`,
    record.run.id,
    record.epoch,
    lease.instance,
    JSON.stringify(recordFields(record)),
    lease.deadline(),
    Buffer.concat(attached.pieces),
    checkpoint ?? null,
    record.sealed,
    JSON.stringify(places),
    JSON.stringify(audit.map(auditFields)),
  );
  return rows.length > 0;
}

/** A statement that makes the instance `$1` the writer of the runs that `where` finds. */
const takeRuns = (where: string) =>
  `UPDATE hookline_runs AS runs SET epoch = epoch + 1, instance_id = $1 FROM hookline_threads AS threads
  WHERE threads.seq = thread AND ${where} RETURNING ${RUN_COLUMNS}`;

/** The same for one slice of the running runs, passing over those that are locked. */
const takeSlice = (where: string) =>
  takeRuns(`runs.seq = ANY (array(
    SELECT seq FROM hookline_runs WHERE status = 'running' AND ${where} LIMIT ${SLICE} FOR NO KEY UPDATE SKIP LOCKED
  ))`);

async function takeOver(pool: Pool, lease: Lease, runId: string, epoch: number): Promise<RunRecord | null> {
  const text = takeRuns(`runs.id = $2 AND (status, epoch) IS NOT DISTINCT FROM ('running'::text, $3::integer)
    AND ${beforeDeadline("$4")}`);
  const [row] = await pool.query<RunRow>(text, lease.instance, runId, epoch, lease.deadline());
  return row ? readRun(row) : null;
}

/** Takes the runs of dead instances, and those that only other instances have declined. */
async function adoptAbandoned(pool: Pool, lease: Lease, declined: ReadonlySet<string>): Promise<RunRecord[]> {
  const dead = `SELECT id FROM hookline_instances WHERE id <> $1 AND ${LEASE_END} < now()`;
  const isAbandoned = `instance_id = ANY (array(${dead} UNION ALL SELECT ${NOBODY}))
    AND (instance_id <> ${NOBODY} OR id NOT IN (SELECT json_array_elements_text($2::text::json)))`;
  return (await pool.query<RunRow>(takeSlice(isAbandoned), lease.instance, JSON.stringify([...declined]))).map(readRun);
}

/** Takes the runs that became this instance's by a statement whose answer was lost. No other instance would. */
async function adoptUnconfirmed(pool: Pool, lease: Lease, isKnown: (runId: string) => boolean): Promise<RunRecord[]> {
  const own = await pool.query<{ id: string; epoch: number }>(
    "SELECT id, epoch FROM hookline_runs WHERE instance_id = $1 AND status = 'running'",
    lease.instance,
  );
  const unconfirmed = own.filter(({ id }) => !isKnown(id));
  if (unconfirmed.length === 0) return [];
  const isUnconfirmed = "(id, epoch) IN (SELECT * FROM json_to_recordset($2::text::json) AS (id text, epoch integer))";
  return (await pool.query<RunRow>(takeSlice(isUnconfirmed), lease.instance, JSON.stringify(unconfirmed))).map(readRun);
}
