import { owns, type Scope } from "../../schema/scope.ts";
import { noHistory } from "../common.ts";
import { HISTORY_ROWS } from "../pages.ts";
import { escapeText, readItem, readJson, readRecord, readThreadState, unescapeOrNull } from "../rows.ts";
import { type CreateOptions, type Creation, type History, type RunRecord, StoreError } from "../store.ts";
import { beforeDeadline, type Lease } from "./lease.ts";
import { type Pool, QUERY_MS, QueryError } from "./pool.ts";
import { findRun } from "./runs.ts";
import { confinedTo, insertDeciders, RECORD_FIELDS, recordFields, runsOfThread, toKey, untilPageFull } from "./sql.ts";

const UNIQUE_VIOLATION = "23505";

/**
 * The thread's row is the lock. A statement that waited for it reads from an older snapshot, so it goes on only if the
 * thread's last run is still the one that it saw. Unique indexes refuse a second unfinished run and a repeated key.
 */
const createStatement = (more: string) => `
  WITH new AS (
    SELECT * FROM json_to_record($1::text::json) AS (
      id text, tenant_key text, thread_id text, parent text, owner text, owner_key text, confined_to text, user_key text,
      agent text, idempotency_key text, created_at bigint, replace text, ${RECORD_FIELDS}
    )
  ), seen AS (
    SELECT seq, last_run FROM hookline_threads
    WHERE tenant_key = (SELECT tenant_key FROM new) AND id = (SELECT thread_id FROM new)
  ), rewind AS (
    SELECT seq FROM (SELECT * FROM hookline_runs WHERE id = (SELECT replace FROM new) LIMIT 1) AS named
    WHERE thread = (SELECT seq FROM seen) AND replaced_by_id IS NULL
  ), thread AS (
    INSERT INTO hookline_threads AS threads (seq, tenant_key, id, parent, last_run, created_at, updated_at, owner_name, owner_key)
    SELECT seq, tenant_key, thread_id, parent, seq, created_at, created_at, owner, owner_key
    FROM new, nextval('hookline_run_seq') AS seq
    WHERE (replace IS NULL OR EXISTS (SELECT FROM rewind)) AND ${beforeDeadline("$3")}
    ON CONFLICT (tenant_key, id) DO UPDATE SET last_run = nextval('hookline_run_seq'), updated_at = excluded.updated_at
    WHERE threads.last_run = (SELECT last_run FROM seen)
      AND (SELECT confined_to IS NULL OR confined_to = threads.owner_key FROM new)
    RETURNING seq, last_run, owner_name AS owner, owner_key
  ), run AS (
    INSERT INTO hookline_runs (
      seq, id, thread, tenant_key, owner_key, user_key, agent, status, idempotency_key, epoch, instance_id, awaits_approval,
      record
    )
    SELECT last_run, id, seq, tenant_key, thread.owner_key, user_key, agent, 'running', idempotency_key, 1, $2,
      awaits_approval, record
    FROM new, thread
  ), noted AS (
    ${insertDeciders("(SELECT last_run AS seq, tenant_key, status, deciders FROM new, thread) AS created")}
  ), replaced AS (
    UPDATE hookline_runs SET replaced_by_id = (SELECT id FROM new)
    WHERE thread = (SELECT thread.seq FROM thread, rewind) AND seq >= (SELECT seq FROM rewind) AND replaced_by_id IS NULL
  ), summaries AS (
    DELETE FROM hookline_summaries WHERE thread = (SELECT seq FROM thread) AND run >= (SELECT seq FROM rewind)
  ), titles AS (
    DELETE FROM hookline_titles WHERE thread = (SELECT seq FROM thread) AND run >= (SELECT seq FROM rewind)
  )${more}
  SELECT seq, last_run, owner FROM thread`;

const CREATE = createStatement("");
const CREATE_WITH_CHECKPOINT = createStatement(
  ", checkpoint AS (INSERT INTO hookline_checkpoints SELECT last_run, 0, $4 FROM thread)",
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
  options: CreateOptions = {},
): Promise<Creation> {
  const fields = JSON.stringify(newFields(scope, record, options));
  const { checkpoint } = options;
  const end = performance.now() + QUERY_MS;
  // There is always a second try, since a stall of this process may have made the first one late.
  for (let tries = 0; tries < 2 || performance.now() < end; tries++) {
    const values = [fields, lease.instance, lease.deadline()];
    const [created] = await (checkpoint
      ? pool.query<Created>(CREATE_WITH_CHECKPOINT, ...values, checkpoint)
      : pool.query<Created>(CREATE, ...values)
    ).catch((error) => {
      if (error instanceof QueryError && error.code === UNIQUE_VIOLATION) return [];
      throw error;
    });
    if (created) {
      // A thread has the `seq` of its first run, so these are equal only for a new thread.
      const history =
        created.last_run === created.seq
          ? noHistory()
          : await readHistory(pool, created.seq, created.last_run, options.summarised ?? false);
      return { outcome: "created", owner: unescapeOrNull(created.owner), history };
    }
    // If no conflict is found, it has ended since the statement ran, so the loop tries again.
    const conflict = await findConflict(pool, scope, record, options);
    if (conflict) return conflict;
  }
  throw new StoreError("a new run reached Postgres too late");
}

function newFields(scope: Scope, record: RunRecord, { parentThreadId, replace }: CreateOptions): object {
  const { run, tenant, owner, idempotency } = record;
  return {
    ...recordFields(record),
    id: run.id,
    tenant_key: toKey(tenant),
    thread_id: escapeText(run.threadId),
    parent: parentThreadId && escapeText(parentThreadId),
    owner: owner && escapeText(owner),
    owner_key: owner && toKey(owner),
    confined_to: confinedTo(scope),
    user_key: run.user && toKey(run.user),
    agent: toKey(run.agent),
    idempotency_key: idempotency && toKey(idempotency.key),
    created_at: Date.parse(run.createdAt),
    replace: replace && toKey(replace),
  };
}

async function findConflict(
  pool: Pool,
  scope: Scope,
  { run, tenant, idempotency }: RunRecord,
  { replace }: CreateOptions,
): Promise<Creation | null> {
  const first = idempotency && (await findRun(pool, tenant, "idempotency_key", idempotency.key));
  const [thread] = await pool.query<{ owner: string | null; busy: string | null; replaceable: boolean }>(
    `SELECT owner_name AS owner, (SELECT id FROM hookline_runs WHERE seq = last_run AND status IN ('running', 'paused')) AS busy,
      (SELECT thread = threads.seq AND replaced_by_id IS NULL FROM hookline_runs WHERE id = $3) AS replaceable
    FROM hookline_threads AS threads WHERE tenant_key = $1 AND id = $2`,
    toKey(tenant),
    escapeText(run.threadId),
    replace === undefined ? null : toKey(replace),
  );
  if (thread && !owns(scope, unescapeOrNull(thread.owner))) return { outcome: "foreign" };
  if (first) return owns(scope, first.owner) ? { outcome: "repeated", record: first } : { outcome: "foreign" };
  if (thread?.busy) return { outcome: "busy", runId: thread.busy };
  if (replace !== undefined && !thread?.replaceable) return { outcome: "irreplaceable" };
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

/** The next items after the item `item`, from the runs after `after`. Those that the page has no room for are null. */
const historyPage = (after: string, item: string) =>
  `
  SELECT 'item' AS kind, run, seq, ${untilPageFull("item", "run, seq")} AS json, NULL AS hook FROM (
    SELECT items.* FROM (
      SELECT seq FROM hookline_runs WHERE ${runsOfThread("$1", after, "$2")} AND replaced_by_id IS NULL
      ORDER BY thread, seq
    ) AS runs, LATERAL (
      SELECT run, seq, item FROM hookline_items WHERE run >= runs.seq AND run <= runs.seq AND seq > ${item}
      ORDER BY run, seq LIMIT ${HISTORY_ROWS}
    ) AS items LIMIT ${HISTORY_ROWS}
  ) AS page ORDER BY run, seq`.trim();

const HISTORY = `
  WITH summary AS (
    SELECT since, summary FROM hookline_summaries WHERE thread >= $1 AND thread <= $1 AND run < $2 AND $3::integer = 1
    ORDER BY thread DESC, run DESC LIMIT 1
  )
  SELECT 'summary' AS kind, 0 AS run, 0 AS seq, summary AS json, NULL AS hook FROM summary
  UNION ALL SELECT 'state', 0, 0, state, hook FROM hookline_thread_states WHERE thread = $1
  UNION ALL (
    SELECT 'record', 0, 0, record, NULL FROM hookline_runs WHERE ${runsOfThread("$1", "0", "$2")} AND replaced_by_id IS NULL
    ORDER BY thread DESC, seq DESC LIMIT 1
  )
  UNION ALL (${historyPage("coalesce((SELECT since - 1 FROM summary), 0)", "0")})
  ORDER BY run, seq`;
const MORE_HISTORY = historyPage("$3::bigint - 1", "$4");

interface HistoryRow {
  kind: "summary" | "state" | "record" | "item";
  run: number;
  seq: number;
  json: string | null;
  hook: string;
}

export async function historyOfRun(pool: Pool, runId: string, summarised: boolean): Promise<History> {
  const sql = "SELECT thread, seq FROM hookline_runs WHERE id = $1";
  const [run] = await pool.query<{ thread: number; seq: number }>(sql, toKey(runId));
  return run ? readHistory(pool, run.thread, run.seq, summarised) : noHistory();
}

/** What the runs of a thread before the run `before` left. They cannot change while that one is unfinished. */
async function readHistory(pool: Pool, thread: number, before: number, summarised: boolean): Promise<History> {
  const history = noHistory();
  let rows = await pool.query<HistoryRow>(HISTORY, thread, before, Number(summarised));
  for (;;) {
    for (const { kind, json, hook } of rows) {
      if (json === null) break;
      if (kind === "item") history.items.push(readItem({ item: json }));
      else if (kind === "state") history.states.push(readThreadState({ hook, state: json }));
      else if (kind === "summary") history.summary = readJson(json);
      else history.carry = readRecord({ record: json }).carry;
    }
    const last = rows.findLast(({ kind, json }) => kind === "item" && json !== null);
    if (!last || (last === rows.at(-1) && rows.length < HISTORY_ROWS)) return history;
    rows = await pool.query<HistoryRow>(MORE_HISTORY, thread, before, last.run, last.seq);
  }
}
