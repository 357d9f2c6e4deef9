import { readItem, readJson, readRecord, readThreadState } from "../rows.ts";
import type { History } from "../store.ts";
import type { Pool } from "./pool.ts";

/**
 * A thread's runs between two numbers, to be ordered by `thread, seq`. Given `thread = $1`, the planner may walk the
 * primary key instead, through the runs of every other thread.
 */
export function runsOfThread(thread: string, after: string, before: string): string {
  return `thread >= ${thread} AND thread <= ${thread} AND seq > ${after} AND seq < ${before}`;
}

const HISTORY = `
  WITH summary AS (
    SELECT since, summary FROM hookline_summaries WHERE thread >= $1 AND thread <= $1 AND $3::integer = 1
    ORDER BY thread DESC, run DESC LIMIT 1
  )
  SELECT 'summary' AS kind, 0 AS run, 0 AS seq, summary AS json, NULL AS hook FROM summary
  UNION ALL SELECT 'state', 0, 0, state, hook FROM hookline_thread_states WHERE thread = $1
  UNION ALL (
    SELECT 'record', 0, 0, record, NULL FROM hookline_runs WHERE ${runsOfThread("$1", "0", "$2")} AND replaced_by_id IS NULL
    ORDER BY thread DESC, seq DESC LIMIT 1
  )
  UNION ALL SELECT 'item', items.*, NULL FROM (
    SELECT seq FROM hookline_runs
    WHERE ${runsOfThread("$1", "coalesce((SELECT since - 1 FROM summary), 0)", "$2")} AND replaced_by_id IS NULL
    ORDER BY thread, seq
  ) AS runs, LATERAL (SELECT run, seq, item FROM hookline_items WHERE run = runs.seq OFFSET 0) AS items
  ORDER BY run, seq`;

/** What the runs of a thread before the run `before` left. They cannot change while that one is unfinished. */
export async function readHistory(pool: Pool, thread: number, before: number, summarised: boolean): Promise<History> {
  const history: History = { summary: null, items: [], carry: {}, states: [] };
  const rows = await pool.query<{ kind: string; json: string; hook: string }>(
    HISTORY,
    thread,
    before,
    Number(summarised),
  );
  for (const { kind, json, hook } of rows) {
    if (kind === "item") history.items.push(readItem({ item: json }));
    else if (kind === "state") history.states.push(readThreadState({ hook, state: json }));
    else if (kind === "summary") history.summary = readJson(json);
    else history.carry = readRecord({ record: json }).carry;
  }
  return history;
}
