import type { Scope } from "../../schema/scope.ts";
import { escapeText, recordColumns, unescapeOrNull } from "../rows.ts";
import { type Conflict, conflictOf, type Inserted, userToRead } from "../rules.ts";
import { type CreateOptions, type RunRecord, StoreError } from "../store.ts";
import { ADD_AUDIT, auditFields } from "./audit.ts";
import { beforeDeadline, type Lease } from "./lease.ts";
import { type Pool, QUERY_MS, QueryError } from "./pool.ts";
import { findRun, NOTE_CLOCK_STEP } from "./runs.ts";
import { DIGEST_PREFIX, toKey } from "./sql.ts";

const UNIQUE_VIOLATION = "23505";

/**
 * The thread's row is the lock. A statement that waited for it reads from an older snapshot, so it goes on only if the
 * thread's last run is still the one that it saw. Unique indexes refuse a second unfinished run and a repeated key.
 * An edit must also have seen that run ended, since until then it may yet replace the run that the edit names.
 */
const createStatement = (more: string) => `
  WITH new AS (
    SELECT * FROM json_to_record($1::text::json) AS (
      id text, tenant_key text, thread_id text, parent text, owner text, owner_key text, confined_to text, user_key text,
      agent text, idempotency_key text, created_at bigint, replace text, record text
    )
  ), seen AS (
    SELECT seq, last_run FROM hookline_threads
    WHERE tenant_key = (SELECT tenant_key FROM new) AND id = (SELECT thread_id FROM new)
  ), replaceable AS (
    SELECT seq FROM (SELECT * FROM hookline_runs WHERE id = (SELECT replace FROM new) LIMIT 1) AS named
    WHERE thread = (SELECT seq FROM seen) AND replaced_by_id IS NULL
      AND (SELECT status NOT IN ('running', 'paused') FROM hookline_runs WHERE seq = (SELECT last_run FROM seen))
  ), thread AS (
    INSERT INTO hookline_threads AS threads (seq, tenant_key, id, parent, last_run, created_at, updated_at, owner_name, owner_key)
    SELECT seq, tenant_key, thread_id, parent, seq, created_at, created_at, owner, owner_key
    FROM new, nextval('hookline_run_seq') AS seq
    WHERE (replace IS NULL OR EXISTS (SELECT FROM replaceable)) AND ${beforeDeadline("$3")}
    ON CONFLICT (tenant_key, id) DO UPDATE SET last_run = nextval('hookline_run_seq'), updated_at = excluded.updated_at
    WHERE threads.last_run = (SELECT last_run FROM seen)
      AND (SELECT confined_to IS NULL OR confined_to = threads.owner_key FROM new)
    RETURNING seq, last_run, owner_name AS owner, owner_key
  ), run AS (
    INSERT INTO hookline_runs (
      seq, id, thread, tenant_key, owner_key, user_key, agent, status, idempotency_key, epoch, instance_id, began_at, record
    )
    SELECT last_run, id, seq, tenant_key, thread.owner_key, user_key, agent, 'running', idempotency_key, 1, $2,
      created_at, record
    FROM new, thread
  ), stepped AS (
    ${NOTE_CLOCK_STEP}
  )${more}
  SELECT seq, last_run, owner FROM thread`;

const CREATE = createStatement("");
const CREATE_WITH_CHECKPOINT = createStatement(
  `, checkpoint AS (INSERT INTO hookline_checkpoints SELECT last_run, 0, $4 FROM thread),
  owned AS (SELECT $5::text::json AS audit FROM thread), ${ADD_AUDIT}`,
);

interface Created {
  seq: number;
  last_run: number;
  owner: string | null;
}

export async function create(
  pool: Pool,
  lease: Lease,
  scope: Scope,
  record: RunRecord,
  options: CreateOptions,
): Promise<Inserted | Conflict> {
  const fields = JSON.stringify(newFields(scope, record, options));
  const { checkpoint, audit = [] } = options;
  const end = performance.now() + QUERY_MS;
  // There is always a second try, since a stall of this process may have made the first one late.
  for (let tries = 0; tries < 2 || performance.now() < end; tries++) {
    const values = [fields, lease.instance, lease.deadline()];
    const [created] = await (checkpoint
      ? pool.query<Created>(CREATE_WITH_CHECKPOINT, ...values, checkpoint, JSON.stringify(audit.map(auditFields)))
      : pool.query<Created>(CREATE, ...values)
    ).catch((error) => {
      if (error instanceof QueryError && error.code === UNIQUE_VIOLATION) return [];
      throw error;
    });
    // A thread has the `seq` of its first run.
    if (created)
      return { outcome: "created", owner: unescapeOrNull(created.owner), isFirst: created.last_run === created.seq };
    // If no conflict is found, it has ended since the statement ran, so the loop tries again.
    const conflict = await findConflict(pool, scope, record);
    if (conflict) return conflict;
  }
  throw new StoreError("a new run reached Postgres too late");
}

function newFields(scope: Scope, record: RunRecord, { parentThreadId }: CreateOptions): object {
  const { run, tenant, owner, idempotency } = record;
  const user = userToRead(scope);
  return {
    record: recordColumns(record).record,
    id: run.id,
    tenant_key: toKey(tenant),
    thread_id: escapeText(run.threadId),
    parent: parentThreadId && escapeText(parentThreadId),
    owner: owner && escapeText(owner),
    owner_key: owner && toKey(owner),
    // A scope that may read nobody's threads gets a key that no user has.
    confined_to: user === null ? DIGEST_PREFIX : user && toKey(user),
    user_key: run.user && toKey(run.user),
    agent: toKey(run.agent),
    idempotency_key: idempotency && toKey(idempotency.key),
    created_at: Date.parse(run.createdAt),
    replace: run.replaces === undefined ? null : toKey(run.replaces),
  };
}

async function findConflict(pool: Pool, scope: Scope, record: RunRecord): Promise<Conflict | null> {
  const { run, tenant, idempotency } = record;
  const first = idempotency && (await findRun(pool, tenant, "idempotency_key", idempotency.key));
  const replaced = run.replaces === undefined ? undefined : await findRun(pool, tenant, "id", run.replaces, true);
  const [row] = await pool.query<{ owner: string | null; busy: string | null }>(
    `SELECT owner_name AS owner, (SELECT id FROM hookline_runs WHERE seq = last_run AND status IN ('running', 'paused')) AS busy
    FROM hookline_threads WHERE tenant_key = $1 AND id = $2`,
    toKey(tenant),
    escapeText(run.threadId),
  );
  const thread = row && { owner: unescapeOrNull(row.owner), unfinished: row.busy ?? undefined };
  const conflict = conflictOf(scope, record, { first, thread, replaced });
  if (conflict) return conflict;
  if (await findRun(pool, tenant, "id", run.id)) throw new StoreError("a run with this id exists");
  if (idempotency) await freeKey(pool, tenant, idempotency.key);
  return null;
}

/** A run keeps its key until its row goes, which is some time after its thread was deleted. */
function freeKey(pool: Pool, tenant: string, key: string): Promise<unknown> {
  return pool.query(
    `UPDATE hookline_runs SET idempotency_key = NULL WHERE tenant_key = $1 AND idempotency_key = $2
    AND (SELECT id IS NULL FROM hookline_threads WHERE seq = thread)`,
    toKey(tenant),
    toKey(key),
  );
}
