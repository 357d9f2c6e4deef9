import postgres from "postgres";
import { ConfigError } from "../../schema/errors.ts";
import { CLOCK_STEP_MS } from "../pages.ts";
import { approvalsOf, escapeText, MASKS_MARKER, masksOf, readItem, readRecord, unlessDamaged } from "../rows.ts";
import { FORMAT_2_MASKS } from "../store.ts";
import { titleOf } from "../title.ts";
import { connect } from "./pool.ts";
import { FORMAT_1, FORMAT_2, FORMAT_3 } from "./schema.ts";
import { asJson, digestOf } from "./sql.ts";

/** "hkln" in ASCII. */
const MIGRATION_LOCK = 0x686b6c6e;
const DEADLOCK = "40P01";

/** `found` is the format that the database had before any of them. */
const MIGRATIONS: ((tx: postgres.TransactionSql, found: number) => Promise<unknown>)[] = [
  (tx) => tx.unsafe(FORMAT_1),
  (tx) => tx.unsafe(FORMAT_2).then(() => backfill(tx)),
  async (tx, found) => {
    await tx.unsafe(FORMAT_3);
    if (found === 2) await backfillMasks(tx);
    if (found > 0) await backfillApprovals(tx);
    if (found > 0) await backfillClockSteps(tx);
  },
];

/** Migrates in one transaction. Instances that start together take turns, and all but the first find nothing to do. */
export async function migrate(url: string): Promise<void> {
  const sql = connect(url);
  try {
    await sql.begin("ISOLATION LEVEL READ COMMITTED", applyMigrations);
  } catch (error) {
    // An instance of the older release may have been taking the same locks in the other order.
    if (!(error instanceof postgres.PostgresError && error.code === DEADLOCK)) throw error;
    await migrate(url);
  } finally {
    await sql.end({ timeout: 0 });
  }
}

async function applyMigrations(tx: postgres.TransactionSql): Promise<void> {
  await tx.unsafe(
    `SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '30s';
    SELECT pg_advisory_xact_lock(${MIGRATION_LOCK})`,
  );
  const [found] = await tx`SELECT to_regclass('hookline_migrations') IS NOT NULL AS exists`;
  if (!found?.exists) await tx`CREATE TABLE hookline_migrations (version integer PRIMARY KEY)`;
  const [applied] = await tx`SELECT max(version) AS version FROM hookline_migrations`;
  const version: number = applied?.version ?? 0;
  if (version > MIGRATIONS.length) {
    throw new ConfigError(
      `the database was written by a newer hookline (schema version ${version}; this one reads up to ${MIGRATIONS.length})`,
    );
  }
  for (const [index, migration] of MIGRATIONS.slice(version).entries()) {
    await migration(tx, version);
    await tx`INSERT INTO hookline_migrations VALUES (${version + index + 1})`;
  }
}

/** The rows of a query, `size` at a time. The transaction may run other statements between two batches. */
async function* batchesOf<Row>(tx: postgres.TransactionSql, size: number, query: string): AsyncGenerator<Row[], void> {
  await tx.unsafe(`SET LOCAL jit = off; DECLARE batches NO SCROLL CURSOR FOR ${query}`);
  for (;;) {
    const rows = await tx.unsafe(`FETCH ${size} batches`);
    if (rows.length === 0) break;
    yield rows as unknown as Row[];
  }
  await tx.unsafe("CLOSE batches");
}

const TITLES_AT_ONCE = 500;

const PAUSED = `
  UPDATE hookline_runs SET awaits_approval = json_array_length(${asJson("record")} #> '{run,approvals}') > 0,
    sealed = ${asJson("record")} ->> 'sealed',
    record = replace(record, '"sealed":' || (${asJson("record")} -> 'sealed')::text, '"sealed":null')
  WHERE status = 'paused'`;

/**
 * A run's usage includes its sub-agents', unless it was interrupted or stopped before they reported. So a parent's
 * own is what is left without theirs, and never less than its own steps used. An unfinished run's tokens are counted
 * here, and the run itself by the instance that resumes it.
 */
const own = (tokens: string) => `
  CASE WHEN children.parent IS NULL OR runs.interrupted THEN runs."${tokens}" ELSE greatest(
    runs."${tokens}" - children."${tokens}",
    (SELECT coalesce(sum((span #>> '{usage,${tokens}}')::bigint), 0)
      FROM hookline_runs, json_array_elements(${asJson("record")} #> '{trace,spans}') AS span WHERE seq = runs.seq)
  ) END`;

const LEDGER = `
  WITH runs AS MATERIALIZED (
    SELECT seq, id, tenant_key, agent, status, "parentRunId" AS parent, left("createdAt", 10) AS day,
      error ->> 'code' = 'interrupted' AS interrupted,
      (usage ->> 'inputTokens')::bigint AS "inputTokens", (usage ->> 'outputTokens')::bigint AS "outputTokens"
    FROM hookline_runs,
      json_to_record(${asJson("record")} -> 'run') AS ("parentRunId" text, "createdAt" text, error json, usage json)
  ), children AS (
    SELECT parent, sum("inputTokens") AS "inputTokens", sum("outputTokens") AS "outputTokens"
    FROM runs WHERE parent IS NOT NULL GROUP BY parent
  )
  INSERT INTO hookline_ledger (tenant_key, day, agent, runs, input_tokens, output_tokens)
  SELECT tenant_key, day, agent, count(*) FILTER (WHERE status NOT IN ('running', 'paused')),
    sum(${own("inputTokens")}), sum(${own("outputTokens")})
  FROM runs LEFT JOIN children ON children.parent = runs.id GROUP BY tenant_key, day, agent;

  INSERT INTO hookline_counters
  SELECT ${digestOf("tenant_key, day")}, 'format 1', day, sum(input_tokens + output_tokens)
  FROM hookline_ledger GROUP BY tenant_key, day`;

/** The pattern matches only a user's message: inside a JSON string its quotes would be escaped. */
const FIRST_MESSAGES = `
  SELECT threads.seq AS thread, first.* FROM hookline_threads AS threads, LATERAL (
    SELECT runs.seq AS run, item FROM (SELECT seq FROM hookline_runs WHERE thread = threads.seq ORDER BY seq OFFSET 0) AS runs, LATERAL (
      SELECT item FROM hookline_items
      WHERE run = runs.seq AND NOT hidden AND item LIKE '%Z","type":"message","role":"user",%' ORDER BY seq LIMIT 1
    ) AS items LIMIT 1
  ) AS first`;

/** Derives from the runs of format 1 what format 2 keeps beside them: titles, the ledger and the columns of a pause. */
async function backfill(tx: postgres.TransactionSql): Promise<void> {
  await tx.unsafe(`SET LOCAL jit = off; ANALYZE hookline_threads, hookline_runs, hookline_items; ${PAUSED}; ${LEDGER}`);
  type Message = { thread: number; run: number; item: string };
  for await (const rows of batchesOf<Message>(tx, TITLES_AT_ONCE, FIRST_MESSAGES)) {
    const titles = rows.flatMap(({ thread, run, item }) => {
      const message = readItem({ item });
      const title = message.type === "message" && titleOf([message]);
      return title ? [{ thread, run, title: escapeText(title) }] : [];
    });
    await tx`INSERT INTO hookline_titles
      SELECT * FROM json_populate_recordset(NULL::hookline_titles, ${JSON.stringify(titles)}::text::json)`;
  }
}

const RECORDS_AT_ONCE = 100;

/** Counts the approvals that waited in an earlier format. */
async function backfillApprovals(tx: postgres.TransactionSql): Promise<void> {
  const waiting = "SELECT seq, record FROM hookline_runs WHERE awaits_approval";
  for await (const rows of batchesOf<{ seq: number; record: string }>(tx, RECORDS_AT_ONCE, waiting)) {
    const counts = rows.map((row) => ({ run: row.seq, ...unlessDamaged(() => approvalsOf(readRecord(row))) }));
    await tx`UPDATE hookline_runs SET approvals = count, asked_at = since
      FROM json_to_recordset(${JSON.stringify(counts)}::text::json) AS (run bigint, count integer, since bigint) WHERE seq = run`;
  }
}

/**
 * Notes where the clock stepped back between the runs of earlier formats, or since the last of them. Their ids begin with
 * their times, in base 36, so no record is read. Eleven characters of an id tell its time to about a second.
 */
async function backfillClockSteps(tx: postgres.TransactionSql): Promise<void> {
  const pairs = await tx<{ seq: number; id: string; next: string | null }[]>`
    SELECT * FROM (SELECT seq, id, lead(id) OVER (ORDER BY seq) AS next FROM hookline_runs) AS pairs
    WHERE next IS NULL OR left(next, 11) COLLATE "C" < left(id, 11)`;
  const timeOf = (id: string) => Number.parseInt(id.slice("run_".length).slice(0, 9), 36);
  const steps = pairs
    .map(({ seq, id, next }) => ({ run: seq + 1, from_ms: timeOf(id), to_ms: next ? timeOf(next) : Date.now() }))
    .filter(({ from_ms, to_ms }) => from_ms > to_ms + CLOCK_STEP_MS);
  await tx`INSERT INTO hookline_clock_steps
    SELECT * FROM json_populate_recordset(NULL::hookline_clock_steps, ${JSON.stringify(steps)}::text::json)`;
}

/** The latest run of a thread, before a given one, that may have masks. */
const withMasks = (thread: string, before: string) =>
  `SELECT thread, seq, record FROM (
    SELECT thread, seq, record FROM hookline_runs
    WHERE thread >= ${thread} AND thread <= ${thread} AND seq < ${before} ORDER BY thread DESC, seq DESC OFFSET 0
  ) AS runs WHERE strpos(record, '${MASKS_MARKER}') > 0 LIMIT 1`;

/** Gives each thread of format 2 the masks of its latest run that has any. A run that was killed has none. */
async function backfillMasks(tx: postgres.TransactionSql): Promise<void> {
  type Candidate = { thread: number; seq: number; record: string };
  async function masksFrom({ thread, seq, record }: Candidate): Promise<string | undefined> {
    const masks = masksOf(record);
    if (masks) return masks;
    const [older] = await tx.unsafe<Candidate[]>(withMasks("$1", "$2"), [thread, seq]);
    return older && masksFrom(older);
  }

  const latest = `SELECT latest.* FROM hookline_threads AS threads,
    LATERAL (${withMasks("threads.seq", "last_run + 1")}) AS latest WHERE id IS NOT NULL`;
  for await (const candidates of batchesOf<Candidate>(tx, RECORDS_AT_ONCE, latest)) {
    const rows: object[] = [];
    for (const candidate of candidates) {
      const state = await masksFrom(candidate);
      if (state) rows.push({ thread: candidate.thread, hook_key: FORMAT_2_MASKS, hook: FORMAT_2_MASKS, state });
    }
    await tx`INSERT INTO hookline_thread_states
      SELECT * FROM json_populate_recordset(NULL::hookline_thread_states, ${JSON.stringify(rows)}::text::json)`;
  }
}
