import { StoreError } from "../store.ts";
import { extraMs, type Pool, QUERY_MS } from "./pool.ts";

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
