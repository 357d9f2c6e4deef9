import { type Pool, QUERY_MS } from "./pool.ts";

/** This instance's right to write its runs. One row serves them all, and only the database's clock is trusted. */
export interface Lease {
  readonly instance: string;
  /** Gives the ids of this instance's runs that have been asked to cancel. */
  renew(): Promise<string[]>;
  /** Renews it if it may have run out, so that a run that is taken now is not adopted at once. */
  refresh(): Promise<void>;
  /** False for one lease after this instance was out of touch: the others may have been too, and need time to renew. */
  isSettled(): boolean;
  /** When a query that is sent now will have been given up on, by the database's clock. */
  deadline(): number;
  release(): Promise<void>;
}

/** A statement that arrives after its sender has given up on it must do nothing. */
export const inTime = (deadline: string): string => `clock_timestamp() < to_timestamp(${deadline}::float8 / 1000)`;

/** No lease runs while Postgres is down. */
export const LEASE_END = "greatest(renewed_at, pg_postmaster_start_time()) + lease";

export async function takeLease(pool: Pool, leaseMs: number): Promise<Lease> {
  const instance = crypto.randomUUID();
  let renewedAt = performance.now();
  let settledAt = 0;
  let clockOffset = Number.POSITIVE_INFINITY;
  let renewing: Promise<string[]> | undefined;
  const isStale = () => performance.now() - renewedAt > leaseMs / 2;

  async function heartbeat(): Promise<string[]> {
    const sentAt = performance.now();
    const [row] = await pool.query<{ now: number; cancelled: string[] }>(
      `INSERT INTO hookline_instances VALUES ($1, now(), make_interval(secs => $2))
      ON CONFLICT (id) DO UPDATE SET renewed_at = now()
      RETURNING extract(epoch FROM now())::float8 * 1000 AS now,
        array(SELECT id FROM hookline_runs WHERE instance_id = $1 AND status = 'running' AND cancel_requested) AS cancelled`,
      instance,
      leaseMs / 1000,
    );
    if (isStale()) settledAt = performance.now() + leaseMs;
    renewedAt = sentAt;
    // The clock was read between sending and now. Moving only as far as that demands keeps a slow answer from misleading.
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
  settledAt = 0;
  await pool.query(
    `DELETE FROM hookline_instances WHERE renewed_at + lease < now() - interval '1 hour'
    AND NOT EXISTS (SELECT FROM hookline_runs WHERE instance_id = hookline_instances.id AND status = 'running')`,
  );

  return {
    instance,
    renew,
    async refresh() {
      if (isStale()) await renew();
    },
    isSettled: () => performance.now() >= settledAt,
    deadline: () => performance.now() + clockOffset + QUERY_MS,
    async release() {
      await pool.query("UPDATE hookline_instances SET lease = '0' WHERE id = $1", instance);
    },
  };
}
