import type { RunQuery } from "../../schema/requests.ts";
import type { Item, Page, RunSummary } from "../../schema/runs.ts";
import { RunStatus } from "../../schema/terms.ts";
import { below, FRAME_PAGE_SIZE, SLICE, toPage } from "../pages.ts";
import { escapeText, type FrameRow, fromFrameRows, readItem, readRecord } from "../rows.ts";
import type { Frames, RunRecord } from "../store.ts";
import { type Pool, toKey } from "./pool.ts";

export interface RunRow {
  seq: number;
  epoch: number;
  record: string;
}

const SELECT_RUNS = "SELECT seq, epoch, record FROM hookline_runs";
const RUN_SEQ = "(SELECT seq FROM hookline_runs WHERE id = $1)";
const MOST_FRAME_ROWS = 500;

/** Adoption raises the epoch in its column alone. */
export function readRun(row: RunRow): RunRecord {
  return { ...readRecord(row), epoch: row.epoch };
}

export async function findRun(
  pool: Pool,
  tenant: string,
  by: "id" | "idempotency_key",
  value: string,
): Promise<RunRecord | null> {
  const [row] = await pool.query<RunRow>(
    `${SELECT_RUNS} WHERE tenant = $1 AND ${by} = $2`,
    toKey(tenant),
    toKey(value),
  );
  return row ? readRun(row) : null;
}

export async function expiredRuns(pool: Pool, now: number): Promise<RunRecord[]> {
  const text = `${SELECT_RUNS} WHERE expires_at <= $1 ORDER BY expires_at LIMIT ${SLICE}`;
  return (await pool.query<RunRow>(text, Math.floor(now))).map(readRun);
}

/** Merges a page for each status, so that no filter needs an index of its own. */
export async function listRuns(pool: Pool, tenant: string, query: RunQuery): Promise<Page<RunSummary>> {
  const values = [
    toKey(tenant),
    (query.status ? [query.status] : RunStatus.options).join(),
    below(query),
    query.limit + 1,
  ];
  // Given `status = wanted`, the planner walks the primary key instead, and reads every run to find a rare status.
  const filters = ["tenant = $1", "status >= wanted", "status <= wanted", "(status, seq) < (wanted, $3)"];
  if (query.agent !== undefined) filters.push(`agent = $${values.push(toKey(query.agent))}`);
  if (query.threadId !== undefined) {
    filters.push(
      `thread = (SELECT seq FROM hookline_threads WHERE tenant = $1 AND id = $${values.push(escapeText(query.threadId))})`,
    );
  }
  const rows = await pool.query<RunRow>(
    `SELECT runs.* FROM unnest(string_to_array($2, ',')) AS wanted,
      LATERAL (${SELECT_RUNS} WHERE ${filters.join(" AND ")} ORDER BY status DESC, seq DESC LIMIT $4) AS runs
    ORDER BY seq DESC LIMIT $4`,
    ...values,
  );
  return toPage(rows, query, (row) => readRecord(row).run);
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

export async function itemsOfRun(pool: Pool, runId: string): Promise<Item[]> {
  const text = `SELECT item FROM hookline_items WHERE run = ${RUN_SEQ} AND NOT hidden ORDER BY seq`;
  return (await pool.query<{ item: string }>(text, toKey(runId))).map(readItem);
}
