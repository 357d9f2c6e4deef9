import type { PageQuery } from "../../schema/requests.ts";
import type { Page } from "../../schema/runs.ts";
import { mayReadRun, owns, type Scope } from "../../schema/scope.ts";
import type { Bytes } from "../../util/encoding.ts";
import { above, FRAME_PAGE_SIZE } from "../pages.ts";
import { type FrameRow, fromFrameRows, readItem } from "../rows.ts";
import type { Frames, KeptItem, RunRecord } from "../store.ts";
import type { Pool } from "./pool.ts";
import { RUN_COLUMNS, RUNS_WITH_THREADS, type RunRow, readRun } from "./records.ts";
import { toBoundedPage, toKey, whileRoom } from "./sql.ts";

const RUN_SEQ = `(SELECT runs.seq FROM ${RUNS_WITH_THREADS} WHERE runs.id = $1)`;
const MOST_FRAME_ROWS = 500;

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
      ORDER BY first LIMIT ${MOST_FRAME_ROWS}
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
    `SELECT seq, ${whileRoom("item", "seq")} AS item FROM (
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
