import type { Watchers } from "../common.ts";
import { StoreError } from "../store.ts";
import { extraMs, type Pool, QUERY_MS, type Sql } from "./pool.ts";

/** This instance's right to write its runs. One row serves them all, and only the database's clock is trusted. */
export interface Lease {
  readonly instance: string;
  readonly durationMs: number;
  /** Renews the lease, and returns the ids of the runs, this instance's or nobody's, that have been asked to cancel. */
  renew(): Promise<string[]>;
  /** Renews it if it may have run out, so that a run that is taken now is not adopted at once. */
  refresh(): Promise<void>;
  /** False for one lease period after this instance lost Postgres: the others may have too, and need time to renew. */
  mayAdopt(): boolean;
  /** When a query that is sent now will time out, by the database's clock. */
  deadline(): number;
  release(): Promise<void>;
}

/** A statement that arrives after its sender has given up on it must do nothing. */
export const beforeDeadline = (deadline: string): string =>
  `clock_timestamp() < to_timestamp(${deadline}::float8 / 1000)`;

/**
 * Sends a write of `bytes` whose row says whether it came before its deadline. One that says no while its sender still
 * waits was delayed by a stall of this process. It did nothing, so it is sent once more.
 */
export async function writeInTime<Row extends { ok: boolean }>(
  lease: Lease,
  bytes: number,
  send: (deadline: number) => Promise<Row[]>,
): Promise<Row> {
  for (let tries = 0; tries < 2; tries++) {
    const [row] = await send(lease.deadline() + extraMs(bytes));
    if (row?.ok) return row;
  }
  throw new StoreError("a write reached Postgres too late");
}

/** The `instance_id` of a run that its last writer has declined. */
export const NOBODY = "'nobody'";

/** Every lease starts afresh when Postgres restarts, so downtime does not count against it. */
export const LEASE_END = "greatest(renewed_at, pg_postmaster_start_time()) + lease";

export async function takeLease(pool: Pool, leaseMs: number, onLapse?: () => void): Promise<Lease> {
  const instance = crypto.randomUUID();
  let renewedAt = performance.now();
  let mayAdoptAt = 0;
  let clockOffset = Number.POSITIVE_INFINITY;
  let renewing: Promise<string[]> | undefined;
  const isStale = () => performance.now() - renewedAt > leaseMs / 2;

  async function heartbeat(): Promise<string[]> {
    const sentAt = performance.now();
    const [row] = await pool.query<{ now: number; cancelled: string[] }>(
      `INSERT INTO hookline_instances VALUES ($1, now(), make_interval(secs => $2))
      ON CONFLICT (id) DO UPDATE SET renewed_at = now()
      RETURNING extract(epoch FROM now())::float8 * 1000 AS now,
        array(
          SELECT id FROM hookline_runs WHERE instance_id IN ($1, ${NOBODY}) AND status = 'running' AND cancel_requested
        ) AS cancelled`,
      instance,
      leaseMs / 1000,
    );
    if (isStale()) {
      mayAdoptAt = performance.now() + leaseMs;
      onLapse?.();
    }
    renewedAt = sentAt;
    // The database read its clock between `sentAt` and now, which bounds the offset. The estimate moves only as far as
    // those bounds require, so that one slow answer does not skew it.
    const now = row?.now ?? 0;
    clockOffset = Math.max(now - performance.now(), Math.min(clockOffset, now - sentAt));
    return row?.cancelled ?? [];
  }

  function renew(): Promise<string[]> {
    renewing ??= heartbeat().finally(() => {
      renewing = undefined;
    });
    return renewing;
  }

  await renew();
  mayAdoptAt = 0;
  await pool.query(
    `DELETE FROM hookline_instances WHERE renewed_at + lease < now() - interval '1 hour'
    AND NOT EXISTS (SELECT FROM hookline_runs WHERE instance_id = hookline_instances.id AND status = 'running')`,
  );

  return {
    instance,
    durationMs: leaseMs,
    renew,
    async refresh() {
      if (isStale()) await renew();
    },
    mayAdopt: () => performance.now() >= mayAdoptAt,
    deadline: () => performance.now() + clockOffset + QUERY_MS,
    async release() {
      await pool.query("UPDATE hookline_instances SET lease = '0' WHERE id = $1", instance);
    },
  };
}

/**
 * The channels. A `CHANGED` notice is the sender's id and then run ids, with spaces between. A `CANCEL` is a run id.
 */
export const CHANGED = "hookline_changed";
export const CANCEL = "hookline_cancel";

/** A notice holds less than 8,000 bytes. */
const NOTICE_SIZE = 2000;
const POLL_MS = 1000;

export function changeNotices(instance: string, runIds: readonly string[]): string[] {
  const notices: string[] = [];
  for (const runId of runIds) {
    const last = notices.at(-1);
    if (last === undefined || last.length > NOTICE_SIZE) notices.push(`${instance} ${runId}`);
    else notices[notices.length - 1] = `${last} ${runId}`;
  }
  return notices;
}

/**
 * Renews the lease, and learns of other instances' changes and cancellations, by notification or else by polling.
 * Returns a function that stops both.
 */
export async function listen(
  listener: Sql,
  pool: Pool,
  lease: Lease,
  watchers: Watchers,
  onCancel: (runId: string) => void,
): Promise<() => void> {
  await listener.listen(CANCEL, onCancel);
  await listener.listen(CHANGED, (notice) => {
    const [sender, ...runIds] = notice.split(" ");
    if (sender !== lease.instance) runIds.forEach(watchers.notify);
  });

  let versions = new Map<string, string | null>();
  async function poll(): Promise<void> {
    const runIds = watchers.runIds();
    if (runIds.length === 0) return;
    const rows = await pool.query<{ id: string; version: string | null }>(
      `SELECT watched AS id, (
        SELECT concat_ws(' ', epoch, status, octet_length(record), replaced_by_id,
          (SELECT max(first) FROM hookline_frames WHERE run = runs.seq),
          (SELECT max(seq) FROM hookline_items WHERE run = runs.seq))
        FROM hookline_runs AS runs WHERE id = watched
      ) AS version FROM json_array_elements_text($1::text::json) AS watched`,
      JSON.stringify(runIds),
    );
    for (const { id, version } of rows) if (versions.get(id) !== version) watchers.notify(id);
    versions = new Map(rows.map(({ id, version }) => [id, version]));
  }

  // After a failure the next poll wakes every follower, because their own reads may have failed too.
  const forget = () => versions.clear();
  const renew = () => lease.renew().then((runIds) => runIds.map((runId) => onCancel(runId)));
  const timers = [
    setInterval(() => poll().catch(forget), POLL_MS),
    setInterval(() => renew().catch(forget), Math.min(POLL_MS, lease.durationMs / 4)),
  ];
  return () => timers.forEach(clearInterval);
}

/** A notice is too small for a message, so it has only the run's id, and the message waits in a table. */
const MAIL = "hookline_mail";

export async function sendMail(pool: Pool, runId: string, sealed: string): Promise<void> {
  await pool.queryLarge(
    sealed.length,
    `INSERT INTO hookline_mail (run, sealed) SELECT seq, $2 FROM hookline_runs WHERE id = $1
    RETURNING pg_notify('${MAIL}', $1)`,
    runId,
    sealed,
  );
}

/** Takes the messages for this instance's runs. One that has waited long is dropped, since its sender has sent another. */
export async function listenForMail(
  listener: Sql,
  pool: Pool,
  isWriting: (runId: string) => boolean,
  onMessage: (runId: string, sealed: string) => void,
): Promise<void> {
  async function take(runId: string): Promise<void> {
    const rows = await pool.query<{ sealed: string }>(
      `WITH taken AS (DELETE FROM hookline_mail WHERE run = (SELECT seq FROM hookline_runs WHERE id = $1) RETURNING *)
      SELECT sealed FROM taken WHERE sent_at > now() - interval '10 seconds' ORDER BY sent_at`,
      runId,
    );
    for (const { sealed } of rows) onMessage(runId, sealed);
  }
  await listener.listen(MAIL, (runId) => void (isWriting(runId) && take(runId).catch(() => {})));
}

export function dropOldMail(pool: Pool): Promise<unknown> {
  return pool.query("DELETE FROM hookline_mail WHERE sent_at < now() - interval '10 seconds'");
}
