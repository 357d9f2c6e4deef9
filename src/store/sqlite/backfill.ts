import type { Item } from "../../schema/runs.ts";
import { MASKS_MARKER, masksOf } from "../format-2.ts";
import { addSpend, dayOf } from "../ledger.ts";
import { escapeText, readJson, readRecord } from "../rows.ts";
import { FORMAT_2_MASKS, type RunRecord, type Spend, StoreError } from "../store.ts";
import { titleOf } from "../title.ts";
import type { Connection } from "./connection.ts";
import { addToLedger } from "./ledger.ts";
import { updateRun } from "./runs.ts";
import { saveState } from "./threads.ts";

const BATCH = 500;

interface OldRow {
  seq: number;
  tenant: string;
  thread: string;
  latest: number;
  record: string;
}

/** Derives from the runs of format 1 what format 2 keeps beside them: titles, the ledger and the rows of a pause. */
export function backfill(db: Connection): void {
  const spends = new Map<string, Spend>();
  /** What the sub-agents of a run used, by its id. Newest first, so that they are met before it. */
  const delegated = new Map<string, { inputTokens: number; outputTokens: number }>();

  for (const row of newestFirst(db)) {
    if (row.latest) addTitle(db, row);
    const record = unlessDamaged(() => readRecord(row));
    if (!record) continue;
    const { id, parentRunId, usage, status } = record.run;
    if (status === "paused") updateRun(db, row.seq, record);

    addSpend(spends, ownSpend(record, delegated.get(id)));
    delegated.delete(id);
    if (parentRunId === null) continue;
    const { inputTokens = 0, outputTokens = 0 } = delegated.get(parentRunId) ?? {};
    delegated.set(parentRunId, {
      inputTokens: inputTokens + usage.inputTokens,
      outputTokens: outputTokens + usage.outputTokens,
    });
  }
  addToLedger(db, spends.values());
}

function* newestFirst(db: Connection): Generator<OldRow> {
  const sql = `SELECT seq, tenant, thread, latest, record FROM runs WHERE seq < ? ORDER BY seq DESC LIMIT ${BATCH}`;
  let rows = db.all<OldRow>(sql, Number.MAX_SAFE_INTEGER);
  for (let last = rows.at(-1); last; last = rows.at(-1)) {
    yield* rows;
    rows = db.all(sql, last.seq);
  }
}

/** A run's usage includes its sub-agents', who are counted by themselves. An unfinished run is counted when it ends. */
function ownSpend({ tenant, run, counted }: RunRecord, delegated = { inputTokens: 0, outputTokens: 0 }): Spend {
  return {
    tenant,
    user: null,
    agent: run.agent,
    model: null,
    day: dayOf(Date.parse(run.createdAt)),
    runs: Number(counted),
    inputTokens: Math.max(0, run.usage.inputTokens - delegated.inputTokens),
    outputTokens: Math.max(0, run.usage.outputTokens - delegated.outputTokens),
    cachedInputTokens: 0,
    reasoningTokens: 0,
    estimatedTokens: 0,
  };
}

function addTitle(db: Connection, { seq, tenant, thread }: OldRow): void {
  const first = db.get<{ run: number; item: string }>(
    `SELECT run, item FROM runs CROSS JOIN items ON run = runs.seq
    WHERE tenant = ? AND thread = ? AND NOT hidden AND instr(item, '"role":"user"') AND instr(item, '"type":"message"')
    ORDER BY runs.seq, items.seq LIMIT 1`,
    tenant,
    thread,
  );
  const item = first && unlessDamaged(() => readJson<Item>(first.item));
  const title = item && titleOf([item]);
  if (first && title)
    db.run("UPDATE runs SET title = ?, title_run = ? WHERE seq = ?", escapeText(title), first.run, seq);
}

/** One unreadable row must not keep the rest from being opened. */
function unlessDamaged<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof StoreError) return undefined;
    throw error;
  }
}

/** Gives each thread of format 2 the masks of its latest run that has any. A run that was killed has none. */
export function backfillMasks(db: Connection): void {
  const next = (before: number) =>
    db.get<Omit<OldRow, "latest">>(
      `SELECT seq, tenant, thread, record FROM runs WHERE seq < ? AND CASE
        WHEN EXISTS (SELECT 1 FROM thread_states WHERE tenant = runs.tenant AND thread = runs.thread) THEN 0
        ELSE instr(record, ?) END
      ORDER BY seq DESC LIMIT 1`,
      before,
      MASKS_MARKER,
    );
  for (let row = next(Number.MAX_SAFE_INTEGER); row; row = next(row.seq)) {
    const state = masksOf(row.record);
    if (state) saveState(db, row, { hook: FORMAT_2_MASKS, state });
  }
}
