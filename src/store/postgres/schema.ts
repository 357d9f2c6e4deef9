/* Never edit a format that was released. docs/internals/stores.md describes the tables. */

export const FORMAT_1 = `CREATE TABLE hookline_instances (id text PRIMARY KEY, renewed_at timestamptz NOT NULL, lease interval NOT NULL);

  CREATE SEQUENCE hookline_run_seq;
  CREATE TABLE hookline_threads (
    seq bigint PRIMARY KEY,
    tenant text NOT NULL,
    id text NOT NULL,
    parent text,
    latest_run bigint NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    UNIQUE (tenant, id)
  );
  CREATE INDEX ON hookline_threads (tenant, latest_run) WHERE parent IS NULL;
  CREATE INDEX ON hookline_threads (tenant, parent) WHERE parent IS NOT NULL;
  CREATE INDEX ON hookline_threads (updated_at);

  CREATE TABLE hookline_runs (
    seq bigint PRIMARY KEY,
    id text NOT NULL UNIQUE,
    thread bigint NOT NULL REFERENCES hookline_threads ON DELETE CASCADE,
    tenant text NOT NULL,
    agent text NOT NULL,
    status text NOT NULL,
    idempotency_key text,
    epoch integer NOT NULL,
    writer text NOT NULL,
    cancel_requested boolean NOT NULL DEFAULT false,
    ended_at bigint,
    expires_at bigint,
    record text NOT NULL
  );
  CREATE UNIQUE INDEX ON hookline_runs (thread) WHERE status IN ('running', 'paused');
  CREATE UNIQUE INDEX ON hookline_runs (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL;
  CREATE INDEX ON hookline_runs (thread, seq);
  CREATE INDEX ON hookline_runs (tenant, status, seq);
  CREATE INDEX ON hookline_runs (tenant, agent, status, seq);
  CREATE INDEX ON hookline_runs (writer, cancel_requested) WHERE status = 'running';
  CREATE INDEX ON hookline_runs (expires_at) WHERE expires_at IS NOT NULL;

  CREATE TABLE hookline_items (
    run bigint REFERENCES hookline_runs ON DELETE CASCADE,
    seq bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    hidden boolean NOT NULL,
    item text NOT NULL,
    PRIMARY KEY (run, seq)
  );
  CREATE TABLE hookline_frames (
    run bigint REFERENCES hookline_runs ON DELETE CASCADE,
    first integer,
    last integer NOT NULL,
    lines text NOT NULL,
    PRIMARY KEY (run, first)
  );`;

/**
 * Format 1 checks no owner, so the renames are there to stop an instance that still runs it: they make its heartbeat
 * fail, and every statement by which it finds, changes or deletes a run or a thread.
 */
export const FORMAT_2 = `
  LOCK TABLE hookline_threads, hookline_runs;
  ALTER TABLE hookline_threads RENAME tenant TO tenant_key;
  ALTER TABLE hookline_threads RENAME latest_run TO last_run;
  ALTER TABLE hookline_runs RENAME tenant TO tenant_key;
  ALTER TABLE hookline_runs RENAME writer TO instance;

  -- A write has the run locked already, and checking it again for each row is a large part of a stream's cost.
  ALTER TABLE hookline_frames DROP CONSTRAINT hookline_frames_run_fkey;

  ALTER TABLE hookline_threads ALTER id DROP NOT NULL, ADD owner text, ADD owner_key text;
  CREATE INDEX ON hookline_threads (tenant_key, owner_key, last_run) WHERE owner_key IS NOT NULL AND id IS NOT NULL;
  CREATE INDEX ON hookline_threads (tenant_key, owner_key) WHERE id IS NULL;

  ALTER TABLE hookline_runs ADD owner_key text, ADD user_key text, ADD replaced_by text, ADD sealed text,
    ADD awaits_approval boolean NOT NULL DEFAULT false;
  CREATE INDEX ON hookline_runs (tenant_key, owner_key, status, seq) WHERE owner_key IS NOT NULL;
  CREATE INDEX ON hookline_runs (tenant_key, user_key, status, seq) WHERE user_key IS NOT NULL;
  CREATE INDEX ON hookline_runs (tenant_key, status, seq) WHERE awaits_approval;

  CREATE TABLE hookline_deciders (
    run bigint REFERENCES hookline_runs ON DELETE CASCADE,
    decider_key text,
    tenant_key text NOT NULL,
    status text NOT NULL,
    PRIMARY KEY (run, decider_key)
  );
  CREATE INDEX ON hookline_deciders (tenant_key, decider_key, status, run);

  CREATE TABLE hookline_titles (
    thread bigint PRIMARY KEY REFERENCES hookline_threads ON DELETE CASCADE,
    run bigint,
    title text NOT NULL
  );
  CREATE TABLE hookline_summaries (
    run bigint PRIMARY KEY REFERENCES hookline_runs ON DELETE CASCADE,
    thread bigint NOT NULL,
    since bigint NOT NULL,
    summary text NOT NULL
  );
  CREATE INDEX ON hookline_summaries (thread, run);

  CREATE TABLE hookline_blobs (id text PRIMARY KEY, runs integer NOT NULL, bytes bytea NOT NULL);
  -- These are large and seldom shrink, and trying takes seconds.
  ALTER TABLE hookline_blobs ALTER bytes SET STORAGE EXTERNAL;
  ALTER TABLE hookline_runs ALTER sealed SET STORAGE EXTERNAL;
  CREATE TABLE hookline_run_blobs (
    run bigint REFERENCES hookline_runs,
    digest text,
    blob text NOT NULL,
    PRIMARY KEY (run, digest)
  );

  CREATE TABLE hookline_ledger (
    id text UNIQUE,
    tenant_key text NOT NULL,
    day text COLLATE "C" NOT NULL,
    user_key text,
    user_name text,
    agent text NOT NULL,
    model text,
    runs bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cached_input_tokens bigint NOT NULL DEFAULT 0,
    reasoning_tokens bigint NOT NULL DEFAULT 0,
    estimated_tokens bigint NOT NULL DEFAULT 0,
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY
  );
  CREATE INDEX ON hookline_ledger (tenant_key, day);
  CREATE INDEX ON hookline_ledger ((ARRAY[tenant_key, user_key, day])) WHERE user_key IS NOT NULL;
  CREATE TABLE hookline_counters (
    digest text,
    shard text,
    day text COLLATE "C" NOT NULL,
    tokens bigint NOT NULL,
    PRIMARY KEY (digest, shard)
  );
  CREATE INDEX ON hookline_counters (day) WHERE shard = 'erased';`;

/**
 * Format 2 knows nothing of thread state, so an instance that still runs it would send masked values to a model.
 * These renames stop it as those above stop format 1. None may bring back a name that an older format used.
 */
export const FORMAT_3 = `
  LOCK TABLE hookline_threads, hookline_runs;
  ALTER TABLE hookline_threads RENAME owner TO owner_name;
  ALTER TABLE hookline_runs RENAME instance TO instance_id;
  ALTER TABLE hookline_runs RENAME replaced_by TO replaced_by_id;
  ALTER TABLE hookline_runs ADD wait_key text;
  CREATE INDEX ON hookline_runs (wait_key, seq) WHERE wait_key IS NOT NULL;
  CREATE INDEX ON hookline_run_blobs (blob, run);
  ALTER TABLE hookline_runs ADD approvals integer, ADD asked_at bigint;
  CREATE INDEX ON hookline_runs (asked_at) INCLUDE (approvals) WHERE asked_at IS NOT NULL;
  -- Null for the runs of earlier formats, since filling it in would rewrite every row.
  ALTER TABLE hookline_runs ADD began_at bigint;
  CREATE TABLE hookline_clock_steps (run bigint NOT NULL, from_ms bigint NOT NULL, to_ms bigint NOT NULL);
  ALTER TABLE hookline_ledger ADD cache_write_tokens bigint NOT NULL DEFAULT 0,
    ADD priced_tokens bigint NOT NULL DEFAULT 0, ADD nano_dollars bigint NOT NULL DEFAULT 0;
  ALTER TABLE hookline_counters ADD nano_dollars bigint NOT NULL DEFAULT 0;

  CREATE TABLE hookline_thread_states (
    thread bigint REFERENCES hookline_threads ON DELETE CASCADE,
    hook_key text,
    hook text NOT NULL,
    state text NOT NULL,
    PRIMARY KEY (thread, hook_key)
  );
  ALTER TABLE hookline_thread_states ALTER state SET STORAGE EXTERNAL;

  CREATE TABLE hookline_checkpoints (run bigint, position integer, sealed text NOT NULL, PRIMARY KEY (run, position));
  ALTER TABLE hookline_checkpoints ALTER sealed SET STORAGE EXTERNAL;

  CREATE TABLE hookline_mail (
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run bigint NOT NULL REFERENCES hookline_runs ON DELETE CASCADE,
    sent_at timestamptz NOT NULL DEFAULT now(),
    sealed text NOT NULL
  );
  CREATE INDEX ON hookline_mail (run);
  ALTER TABLE hookline_mail ALTER sealed SET STORAGE EXTERNAL;

  CREATE TABLE hookline_audit (
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    tenant_key text NOT NULL,
    tenant_kind text COLLATE "C" NOT NULL,
    user_kind text COLLATE "C",
    thread bigint,
    at bigint NOT NULL,
    entry text NOT NULL,
    user_name text,
    by_name text,
    reason text,
    count bigint,
    rules jsonb
  );
  CREATE INDEX ON hookline_audit (tenant_kind, at, seq);
  CREATE INDEX ON hookline_audit (user_kind, at, seq) WHERE user_kind IS NOT NULL;
  CREATE INDEX ON hookline_audit (thread) WHERE thread IS NOT NULL;`;
