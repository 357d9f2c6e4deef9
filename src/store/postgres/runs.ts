import type { PageQuery, RunQuery } from "../../schema/requests.ts";
import type { Page, RunSummary } from "../../schema/runs.ts";
import { mayReadRun, owns, type Scope } from "../../schema/scope.ts";
import { RunStatus } from "../../schema/terms.ts";
import type { Bytes } from "../../util/encoding.ts";
import { above, below, FRAME_PAGE_SIZE } from "../pages.ts";
import { escapeText, type FrameRow, fromFrameRows, readItem } from "../rows.ts";
import type { Frames, KeptItem, RunRecord } from "../store.ts";
import type { Pool } from "./pool.ts";
import {
  confinedTo,
  parameters,
  RUN_COLUMNS,
  RUNS_WITH_THREADS,
  type RunRow,
  readRun,
  runsOfThread,
  toBoundedPage,
  toKey,
  untilPageFull,
} from "./sql.ts";

const RUN_SEQ = `(SELECT runs.seq FROM ${RUNS_WITH_THREADS} WHERE runs.id = $1)`;
const MAX_FRAME_ROWS = 500;

export async function findRun(
  pool: Pool,
  tenant: string,
  by: "id" | "idempotency_key",
  value: string,
): Promise<RunRecord | null> {
  // By id, the tenant is compared in a way that cannot tempt the planner to use one of its indexes.
  const isTenant = by === "id" ? "IS NOT DISTINCT FROM" : "=";
  const [row] = await pool.query<RunRow>(
    `SELECT ${RUN_COLUMNS} FROM ${RUNS_WITH_THREADS} WHERE runs.tenant_key ${isTenant} $1 AND runs.${by} = $2`,
    toKey(tenant),
    toKey(value),
  );
  return row ? readRun(row) : null;
}

export async function runById(pool: Pool, scope: Scope, runId: string): Promise<RunRecord | null> {
  const record = await findRun(pool, scope.tenant, "id", runId);
  return record && mayReadRun(scope, record.owner, record.run) ? record : null;
}

export async function runByKey(pool: Pool, scope: Scope, key: string): Promise<RunRecord | null> {
  const record = await findRun(pool, scope.tenant, "idempotency_key", key);
  return record && owns(scope, record.owner) ? record : null;
}

export async function expiredRuns(pool: Pool, now: number, most: number): Promise<RunRecord[]> {
  const text = `SELECT ${RUN_COLUMNS} FROM ${RUNS_WITH_THREADS} WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2`;
  return (await pool.query<RunRow>(text, Math.floor(now), most)).map(readRun);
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

export async function itemsOfRun(pool: Pool, runId: string): Promise<KeptItem[]> {
  const text = `SELECT item FROM hookline_items WHERE run = ${RUN_SEQ} AND NOT hidden ORDER BY seq`;
  return (await pool.query<{ item: string }>(text, toKey(runId))).map(readItem);
}

export async function listRunItems(pool: Pool, runId: string, query: PageQuery): Promise<Page<KeptItem>> {
  const rows = await pool.query<{ seq: number; item: string }>(
    `SELECT seq, ${untilPageFull("item", "seq")} AS item FROM (
      SELECT seq, item FROM hookline_items WHERE run = ${RUN_SEQ} AND seq > $2 AND NOT hidden ORDER BY run, seq LIMIT $3
    ) AS page ORDER BY seq`,
    toKey(runId),
    above(query),
    query.limit + 1,
  );
  return toBoundedPage(rows, "item", query, readItem);
}

export async function readBlob(pool: Pool, runId: string, digest: string): Promise<Bytes | null> {
  const [blob] = await pool.query<{ id: string; size: number }>(
    `SELECT id, octet_length(bytes) AS size FROM hookline_blobs
    WHERE id = (SELECT blob FROM hookline_run_blobs WHERE run = ${RUN_SEQ} AND digest = $2)`,
    toKey(runId),
    toKey(digest),
  );
  if (!blob) return null;
  const [row] = await pool.queryLarge<{ bytes: Uint8Array }>(
    blob.size,
    "SELECT bytes FROM hookline_blobs WHERE id = $1",
    blob.id,
  );
  return row ? new Uint8Array(row.bytes) : null;
}

/** Merges a page from each index that can hold some of the runs, and reads records only for the page that results. */
export async function listRuns(pool: Pool, scope: Scope, query: RunQuery): Promise<Page<RunSummary>> {
  const { values, bind } = parameters();
  const tenant = bind(toKey(scope.tenant));
  const before = bind(below(query));
  const most = bind(query.limit + 1);
  const statuses = `string_to_array(${bind((query.status ? [query.status] : RunStatus.options).join())}, ',')`;
  const confined = confinedTo(scope);
  const self = confined === null ? null : bind(confined);

  const filters = ["(SELECT id IS NOT NULL FROM hookline_threads WHERE seq = thread)"];
  if (query.agent !== undefined) filters.push(`agent = ${bind(toKey(query.agent))}`);
  if (query.user !== undefined) filters.push(`user_key = ${bind(toKey(query.user))}`);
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
    const decided = `(SELECT true FROM hookline_deciders WHERE run = seq AND decider_key = ${self})`;
    const others = scope.role === "approver" ? `awaits_approval OR ${decided}` : "false";
    sources.push(
      `SELECT seq FROM hookline_runs WHERE ${runsOfThread(thread, "0", before)} AND status = ANY (${statuses})
        AND ${matches} AND (${self === null ? "true" : `owner_key = ${self} OR ${others}`})
      ORDER BY thread DESC, seq DESC LIMIT ${most}`,
    );
  } else {
    sources.push(byStatus("hookline_runs", "seq", self === null ? matches : `owner_key = ${self} AND ${matches}`));
    if (scope.role === "approver") {
      const runMatches = `(SELECT ${matches} FROM hookline_runs WHERE seq = run)`;
      sources.push(
        byStatus("hookline_runs", "seq", `awaits_approval AND ${matches}`),
        byStatus("hookline_deciders", "run", `decider_key = ${self} AND ${runMatches}`),
      );
    }
  }

  const rows = await pool.query<RunRow>(
    `SELECT seq, epoch, NULL AS owner, replaced_by_id AS "replacedBy", NULL AS sealed, ${untilPageFull("record", "seq DESC")} AS record
    FROM hookline_runs WHERE seq = ANY (array(
      SELECT seq FROM (${sources.join(" UNION ")}) AS merged ORDER BY seq DESC LIMIT ${most}
    ))
    ORDER BY seq DESC`,
    ...values,
  );
  return toBoundedPage(rows, "record", query, (row) => readRun(row).run);
}
