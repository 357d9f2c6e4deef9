import { ConfigError } from "../../schema/errors.ts";
import type { Item } from "../../schema/runs.ts";
import { addSpend, dayOf } from "../ledger.ts";
import { CLOCK_STEP_MS } from "../pages.ts";
import { approvalsOf, escapeText, MASKS_MARKER, masksOf, readJson, readRecord, unlessDamaged } from "../rows.ts";
import { FORMAT_2_MASKS, type RunRecord, type Spend } from "../store.ts";
import { titleOf } from "../title.ts";
import type { Connection } from "./connection.ts";
import { addToLedger } from "./ledger.ts";
import { updateRun } from "./runs.ts";
import { saveState } from "./threads.ts";

const COUNTS = `runs INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    estimated_tokens INTEGER NOT NULL`;

const addCostColumns = (table: string) => `ALTER TABLE ${table} ADD cache_write_tokens INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE ${table} ADD priced_tokens INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE ${table} ADD nano_dollars INTEGER NOT NULL DEFAULT 0;`;

/**
 * A database's version is how many of these it has had. Add to the end, and never edit one that was released.
 * Each index is another page to write for every run, so there are few. docs/internals/stores.md describes the tables.
 */
const MIGRATIONS = [
  `CREATE TABLE runs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    thread TEXT NOT NULL,
    parent_thread TEXT,
    latest INTEGER NOT NULL,
    agent TEXT NOT NULL,
    status TEXT NOT NULL,
    idempotency_key TEXT,
    created_at INTEGER NOT NULL,
    ended_at INTEGER,
    expires_at INTEGER,
    record TEXT NOT NULL
  ) STRICT;
  CREATE INDEX runs_by_thread ON runs (tenant, thread);
  CREATE INDEX runs_by_status ON runs (status, tenant, agent);
  CREATE INDEX latest_runs ON runs (tenant, parent_thread) WHERE latest;
  CREATE UNIQUE INDEX runs_by_key ON runs (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL;
  CREATE INDEX runs_by_expiry ON runs (expires_at) WHERE expires_at IS NOT NULL;

  CREATE TABLE items (seq INTEGER PRIMARY KEY, run INTEGER NOT NULL, hidden INTEGER NOT NULL, item TEXT NOT NULL) STRICT;
  CREATE INDEX items_by_run ON items (run);

  CREATE TABLE frames (position INTEGER PRIMARY KEY, lines TEXT NOT NULL) STRICT;
  CREATE TABLE journal (seq INTEGER PRIMARY KEY, entries TEXT NOT NULL) STRICT;`,

  `ALTER TABLE runs ADD COLUMN owner TEXT;
  ALTER TABLE runs ADD COLUMN user TEXT;
  ALTER TABLE runs ADD COLUMN replaced_by TEXT;
  ALTER TABLE runs ADD COLUMN title TEXT;
  ALTER TABLE runs ADD COLUMN title_run INTEGER;
  CREATE INDEX runs_by_owner ON runs (status, tenant, owner, agent) WHERE owner IS NOT NULL;
  CREATE INDEX runs_by_guest ON runs (status, tenant, user, agent) WHERE user IS NOT owner;
  CREATE INDEX latest_by_owner ON runs (tenant, owner, parent_thread) WHERE latest AND owner IS NOT NULL;

  CREATE TABLE sealed_states (run INTEGER PRIMARY KEY, state TEXT NOT NULL) STRICT;
  CREATE TABLE reviews (
    run INTEGER NOT NULL, status TEXT NOT NULL, tenant TEXT NOT NULL, approver TEXT, agent TEXT NOT NULL
  ) STRICT;
  CREATE INDEX reviews_by_run ON reviews (run);
  CREATE INDEX reviews_by_approver ON reviews (status, tenant, approver, agent, run);

  CREATE TABLE summaries (
    run INTEGER PRIMARY KEY, tenant TEXT NOT NULL, thread TEXT NOT NULL, first_run INTEGER NOT NULL, summary TEXT NOT NULL
  ) STRICT;
  CREATE INDEX summaries_by_thread ON summaries (tenant, thread);

  CREATE TABLE blobs (
    id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, owner TEXT, digest TEXT NOT NULL, bytes BLOB NOT NULL
  ) STRICT;
  CREATE INDEX blobs_by_digest ON blobs (tenant, owner, digest);
  CREATE TABLE run_blobs (
    run INTEGER NOT NULL, digest TEXT NOT NULL, blob INTEGER NOT NULL, PRIMARY KEY (run, digest)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX run_blobs_by_blob ON run_blobs (blob);

  CREATE TABLE usage (
    tenant TEXT NOT NULL, day TEXT NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
    ${COUNTS},
    PRIMARY KEY (tenant, day, agent, model)
  ) STRICT, WITHOUT ROWID;
  CREATE TABLE user_usage (
    tenant TEXT NOT NULL, user TEXT NOT NULL, day TEXT NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
    ${COUNTS},
    PRIMARY KEY (tenant, user, day, agent, model)
  ) STRICT, WITHOUT ROWID;
  CREATE TABLE erased_usage (
    day TEXT NOT NULL, name TEXT NOT NULL, tokens INTEGER NOT NULL, PRIMARY KEY (day, name)
  ) STRICT, WITHOUT ROWID;`,

  `CREATE TABLE thread_states (
    tenant TEXT NOT NULL, thread TEXT NOT NULL, hook TEXT NOT NULL, state TEXT NOT NULL
  ) STRICT;
  CREATE UNIQUE INDEX thread_states_by_thread ON thread_states (tenant, thread, hook);
  ALTER TABLE sealed_states ADD wait_key TEXT;
  CREATE INDEX sealed_states_by_wait ON sealed_states (wait_key) WHERE wait_key IS NOT NULL;
  ALTER TABLE sealed_states ADD approvals INTEGER;
  ALTER TABLE sealed_states ADD asked_at INTEGER;
  CREATE INDEX sealed_states_by_age ON sealed_states (asked_at, approvals) WHERE asked_at IS NOT NULL;
  CREATE TABLE checkpoints (run INTEGER NOT NULL, position INTEGER NOT NULL, sealed TEXT NOT NULL) STRICT;
  CREATE UNIQUE INDEX checkpoints_by_run ON checkpoints (run, position);

  ${addCostColumns("usage")}
  ${addCostColumns("user_usage")}
  ALTER TABLE erased_usage ADD nano_dollars INTEGER NOT NULL DEFAULT 0;

  CREATE TABLE clock_steps (run INTEGER NOT NULL, from_ms INTEGER NOT NULL, to_ms INTEGER NOT NULL) STRICT;
  INSERT INTO clock_steps SELECT * FROM (
    SELECT seq, lag(created_at) OVER (ORDER BY seq) AS previous, created_at FROM runs
  ) WHERE previous > created_at + ${CLOCK_STEP_MS};

  CREATE TABLE audit (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL, tenant TEXT NOT NULL, kind TEXT NOT NULL, thread TEXT, at INTEGER NOT NULL,
    details TEXT NOT NULL, user TEXT, "by" TEXT, reason TEXT, count INTEGER, rules TEXT
  ) STRICT;
  CREATE UNIQUE INDEX audit_by_id ON audit (id);
  CREATE INDEX audit_by_kind ON audit (tenant, kind, at);
  CREATE INDEX audit_by_user ON audit (tenant, user, kind, at) WHERE user NOT NULL;
  CREATE INDEX audit_by_thread ON audit (tenant, thread) WHERE reason NOT NULL;`,
];

/** The one column of each table that may hold more than a megabyte. A Durable Object keeps such values in pieces. */
export const LARGE_COLUMNS: Record<string, string> = {
  runs: "record",
  items: "item",
  frames: "lines",
  journal: "entries",
  sealed_states: "state",
  summaries: "summary",
  blobs: "bytes",
  thread_states: "state",
  checkpoints: "sealed",
};

export const VERSION: number = MIGRATIONS.length;

/** Throws if the database that is called `name` is a later release's. */
export function requireKnown(version: number, name: string): number {
  if (version <= VERSION) return version;
  throw new ConfigError(
    `${name} was written by a newer hookline (schema version ${version}; this one reads up to ${VERSION})`,
  );
}

/**
 * Migrates from `version`, which is 0 for an empty database, and runs `stamp` to record the new one. All of it is one
 * transaction, so a process that is killed midway leaves the database as it was.
 */
export function migrate(db: Connection, version: number, stamp: string): void {
  if (version === VERSION) return;
  db.transaction(() => {
    for (const migration of MIGRATIONS.slice(version)) db.exec(migration);
    if (version === 1) backfillFormat1(db);
    if (version === 2) {
      backfillMasks(db);
      backfillApprovals(db);
    }
    db.exec(stamp);
  });
}

const BATCH = 500;

interface OldRow {
  seq: number;
  tenant: string;
  thread: string;
  latest: number;
  record: string;
}

/** Derives from the runs of format 1 what later formats keep beside them: titles, the ledger and the rows of a pause. */
function backfillFormat1(db: Connection): void {
  const spends = new Map<string, Spend>();
  /**
   * What the sub-agents of a run used, by its id. Runs are read newest first, so sub-agents come before their parent.
   */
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
    cacheWriteTokens: 0,
    pricedTokens: 0,
    nanoDollars: 0,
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

/** Counts the approvals that waited in format 2. */
function backfillApprovals(db: Connection): void {
  for (const { run } of db.all<{ run: number }>(
    "SELECT run FROM reviews WHERE status = 'paused' AND approver IS NULL",
  )) {
    const row = db.get<{ record: string }>("SELECT record FROM runs WHERE seq = ?", run);
    const own = row && unlessDamaged(() => approvalsOf(readRecord(row)));
    if (own) db.run("UPDATE sealed_states SET approvals = ?, asked_at = ? WHERE run = ?", own.count, own.since, run);
  }
}

/** Gives each thread of format 2 the masks of its latest run that has any. A run that was killed has none. */
function backfillMasks(db: Connection): void {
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
