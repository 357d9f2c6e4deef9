import type { PageQuery, RunQuery } from "../../schema/requests.ts";
import type { Page, RunSummary } from "../../schema/runs.ts";
import { RunStatus } from "../../schema/terms.ts";
import {
  above,
  CLOCK_STEP_MS,
  type ClockSteps,
  FRAME_PAGE_SIZE,
  HISTORY_PAGE,
  hasDates,
  rangeOf,
  toPage,
} from "../pages.ts";
import { escapeText, type FrameRow, fromFrameRows, readItem, readSampledState } from "../rows.ts";
import type { Readable } from "../rules.ts";
import {
  type Frames,
  type KeptItem,
  type RunRecord,
  SAMPLE,
  type SealedSample,
  type StoredBlob,
  type WaitingApprovals,
} from "../store.ts";
import type { Pool } from "./pool.ts";
import {
  asJson,
  COLUMNS_BUT_SEAL,
  DIGEST_PREFIX,
  pageOfRuns,
  parameters,
  RUN_COLUMNS,
  RUNS_WITH_THREADS,
  type RunRow,
  readRun,
  runsOfThread,
  seqOfRun,
  toKey,
  untilPageFull,
} from "./sql.ts";

const RUN_SEQ = seqOfRun("$1");
const MAX_FRAME_ROWS = 500;

export async function findRun(
  pool: Pool,
  tenant: string,
  by: "id" | "idempotency_key",
  value: string,
  skipSeal = false,
): Promise<RunRecord | null> {
  const columns = skipSeal ? COLUMNS_BUT_SEAL : RUN_COLUMNS;
  // By id, the tenant is compared in a way that cannot tempt the planner to use one of its indexes.
  const isTenant = by === "id" ? "IS NOT DISTINCT FROM" : "=";
  const [row] = await pool.query<RunRow>(
    `SELECT ${columns} FROM ${RUNS_WITH_THREADS} WHERE runs.tenant_key ${isTenant} $1 AND runs.${by} = $2`,
    toKey(tenant),
    toKey(value),
  );
  return row ? readRun(row) : null;
}

export async function waitingRun(pool: Pool, tenant: string, waitKey: string): Promise<string | null> {
  const [row] = await pool.query<{ id: string }>(
    `SELECT runs.id FROM ${RUNS_WITH_THREADS} WHERE wait_key = $1 AND runs.tenant_key IS NOT DISTINCT FROM $2
    ORDER BY runs.seq DESC LIMIT 1`,
    waitKey,
    toKey(tenant),
  );
  return row?.id ?? null;
}

export async function waitingApprovals(pool: Pool): Promise<WaitingApprovals> {
  const [row] = await pool.query<WaitingApprovals>(
    "SELECT coalesce(sum(approvals), 0) AS count, min(asked_at) AS since FROM hookline_runs WHERE asked_at IS NOT NULL",
  );
  return row as WaitingApprovals;
}

export async function expiredRuns(pool: Pool, now: number, most: number): Promise<RunRecord[]> {
  const text = pageOfRuns("expires_at <= $1 ORDER BY expires_at LIMIT $2");
  return (await pool.query<RunRow>(text, Math.floor(now), most)).map(readRun);
}

export async function sealedSample(pool: Pool): Promise<SealedSample> {
  // A state is sealed to its tenant's and thread's names, so it cannot be tried if the row has only a digest of one.
  const states = await pool.query<SealedSample["states"][number]>(
    `SELECT tenant_key AS tenant, id AS "threadId", hook, state
    FROM (SELECT * FROM hookline_thread_states ORDER BY thread DESC LIMIT ${SAMPLE.rows}) AS newest,
      LATERAL (SELECT tenant_key, id FROM hookline_threads WHERE seq = newest.thread LIMIT 1) AS thread
    WHERE NOT starts_with(tenant_key, $1) AND NOT starts_with(id, $1)`,
    DIGEST_PREFIX,
  );
  const blobs = await pool.query<StoredBlob>(
    `SELECT digest, bytes
    FROM (SELECT digest, blob FROM hookline_run_blobs ORDER BY run DESC LIMIT ${SAMPLE.blobs}) AS newest,
      LATERAL (SELECT bytes FROM hookline_blobs WHERE id = newest.blob LIMIT 1) AS blob
    WHERE octet_length(bytes) <= ${SAMPLE.bytes} AND substring(bytes, 1, 3) = 'v1.' LIMIT ${SAMPLE.rows}`,
  );
  const checkpoints = await pool.query<SealedSample["checkpoints"][number]>(
    `SELECT (SELECT id FROM hookline_runs WHERE seq = run) AS "runId", sealed FROM hookline_checkpoints
    WHERE position = 0 AND octet_length(sealed) <= ${SAMPLE.bytes} ORDER BY run DESC LIMIT ${SAMPLE.rows}`,
  );
  const paused = await expiredRuns(pool, Number.MAX_SAFE_INTEGER, SAMPLE.rows);
  return { paused, states: states.map(readSampledState), blobs, checkpoints };
}

export async function readFrames(pool: Pool, runId: string, after: number): Promise<Frames> {
  const rows = await pool.query<FrameRow>(
    `SELECT first, last, lines FROM (
      SELECT *, sum(octet_length(lines)) OVER (ORDER BY first) - octet_length(lines) AS before FROM hookline_frames
      WHERE run = ${RUN_SEQ} AND last > $2::bigint
        AND first >= (SELECT max(first) FROM hookline_frames WHERE run = ${RUN_SEQ} AND first <= $2::bigint + 1)
      ORDER BY first LIMIT ${MAX_FRAME_ROWS}
    ) AS page WHERE before < ${FRAME_PAGE_SIZE} ORDER BY first`,
    toKey(runId),
    after,
  );
  return fromFrameRows(rows, after);
}

export async function readCheckpoints(pool: Pool, runId: string, from: number): Promise<string[]> {
  const rows = await pool.query<{ sealed: string | null }>(
    `SELECT ${untilPageFull("sealed", "position")} FROM (
      SELECT position, sealed FROM hookline_checkpoints WHERE run = ${RUN_SEQ} AND position >= $2
      ORDER BY run, position LIMIT ${HISTORY_PAGE.limit}
    ) AS page ORDER BY position`,
    toKey(runId),
    from,
  );
  return rows.flatMap(({ sealed }) => sealed ?? []);
}

export async function listRunItems(pool: Pool, runId: string, query: PageQuery): Promise<Page<KeptItem>> {
  const rows = await pool.query<{ seq: number; item: string }>(
    `SELECT seq, ${untilPageFull("item", "seq")} FROM (
      SELECT seq, item FROM hookline_items WHERE run = ${RUN_SEQ} AND seq > $2 AND NOT hidden ORDER BY run, seq LIMIT $3
    ) AS page ORDER BY seq`,
    toKey(runId),
    above(query),
    query.limit + 1,
  );
  return toPage(rows, query, readItem);
}

/** When a run was created, in milliseconds. A run of an earlier format has that only in its record. */
const BEGAN_AT = `coalesce(began_at,
  (extract(epoch FROM (${asJson("record")} #>> '{run,createdAt}')::timestamptz) * 1000)::bigint)`;

const RUN_UP_TO = `SELECT seq, ${BEGAN_AT} AS at FROM hookline_runs WHERE seq <= $1 ORDER BY seq DESC LIMIT 1`;

const CLOCK_STEPS = `SELECT min(run) FILTER (WHERE from_ms > $1) AS first, max(run) FILTER (WHERE to_ms <= $2) AS last
  FROM hookline_clock_steps`;

/**
 * Part of the statement that creates a run. It looks several runs back, because a run that was created at the same moment
 * as the one ahead of it could not see that one.
 */
export const NOTE_CLOCK_STEP = `INSERT INTO hookline_clock_steps
  SELECT last_run, previous, created_at FROM new, thread, (
    SELECT max(began_at) AS previous FROM (SELECT began_at FROM hookline_runs ORDER BY seq DESC LIMIT 8) AS recent
  ) AS latest WHERE previous > created_at + ${CLOCK_STEP_MS}`;

/** Merges a page from each index that can hold some of the runs, and reads records only for the page that results. */
export async function listRuns(pool: Pool, readable: Readable, query: RunQuery): Promise<Page<RunSummary>> {
  const range = await rangeOf(query, {
    upTo: async (seq) => (await pool.query<{ seq: number; at: number }>(RUN_UP_TO, seq))[0],
    steps: async (from, to) => (await pool.query<ClockSteps>(CLOCK_STEPS, from, to))[0],
  });
  const { values, bind } = parameters();
  const tenant = bind(toKey(readable.tenant));
  const before = bind(range.before);
  const after = hasDates(query) ? bind(range.after) : "0";
  const most = bind(query.limit + 1);
  const statuses = `string_to_array(${bind((query.status ? [query.status] : RunStatus.options).join())}, ',')`;
  const keyOf = (user: string | undefined) => (user === undefined ? "NULL" : bind(toKey(user)));
  const isOwned = readable.all ? "true" : `owner_key = ${keyOf(readable.owner)}`;
  const isDecider = readable.decider !== undefined && `decider_key = ${keyOf(readable.decider)}`;

  const filters = ["(SELECT id IS NOT NULL FROM hookline_threads WHERE seq = thread)"];
  if (query.agent !== undefined) filters.push(`agent = ${bind(toKey(query.agent))}`);
  if (query.user !== undefined) filters.push(`user_key = ${bind(toKey(query.user))}`);
  // The runs before the range are let in, and dropped later, because only a full page ends a scan of these indexes.
  if (hasDates(query))
    filters.push(`(seq <= ${after} OR ${BEGAN_AT} BETWEEN ${bind(range.first)} AND ${bind(range.last)})`);
  const matches = filters.join(" AND ");

  /** A page for each status. Given `status = wanted`, the planner reads every run in order to find a rare status. */
  const byStatus = (table: string, seq: string, where: string) =>
    `SELECT found.* FROM unnest(${statuses}) AS wanted, LATERAL (
      SELECT ${seq} FROM ${table} WHERE tenant_key = ${tenant} AND ${where}
        AND status >= wanted AND status <= wanted AND (status, ${seq}) < (wanted, ${before})
      ORDER BY status DESC, ${seq} DESC LIMIT ${most}
    ) AS found`;

  const sources: string[] = [];
  if (query.threadId !== undefined) {
    const id = bind(escapeText(query.threadId));
    const thread = `(SELECT seq FROM hookline_threads WHERE tenant_key = ${tenant} AND id = ${id})`;
    const decided = isDecider && `(SELECT true FROM hookline_deciders WHERE run = seq AND ${isDecider})`;
    sources.push(
      `SELECT seq FROM hookline_runs WHERE ${runsOfThread(thread, after, before)} AND status = ANY (${statuses})
        AND ${matches} AND (${isOwned} OR ${readable.awaitsApproval && "awaits_approval"} OR ${decided})
      ORDER BY thread DESC, seq DESC LIMIT ${most}`,
    );
  } else {
    const runMatches = `(SELECT ${matches} FROM hookline_runs WHERE seq = run)`;
    sources.push(byStatus("hookline_runs", "seq", `${isOwned} AND ${matches}`));
    if (readable.awaitsApproval) sources.push(byStatus("hookline_runs", "seq", `awaits_approval AND ${matches}`));
    if (isDecider) sources.push(byStatus("hookline_deciders", "run", `${isDecider} AND ${runMatches}`));
  }

  const rows = await pool.query<RunRow>(
    `SELECT seq, epoch, NULL AS owner, replaced_by_id AS "replacedBy", NULL AS sealed, ${untilPageFull("record", "seq DESC")}
    FROM hookline_runs WHERE seq = ANY (array(
      SELECT seq FROM (${sources.join(" UNION ")}) AS merged WHERE seq > ${after} ORDER BY seq DESC LIMIT ${most}
    ))
    ORDER BY seq DESC`,
    ...values,
  );
  return toPage(rows, query, (row) => readRun(row).run);
}
