import process from "node:process";
import * as z from "zod";
import { ConfigError } from "../../schema/errors.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { describeError } from "../failures.ts";
import { type Store, StoreError } from "../store.ts";
import { createWatchers, type Watchers } from "../watchers.ts";
import { takeLease } from "./lease.ts";
import { connect, openPool, type Pool, toKey } from "./pool.ts";
import { expiredRuns, findRun, itemsOfRun, listRuns, readFrames } from "./runs.ts";
import { migrate } from "./schema.ts";
import { CANCEL, listen } from "./signals.ts";
import { deleteThread, listItems, listThreads, prune } from "./threads.ts";
import { createWriter, type Writer } from "./writer.ts";

export interface PostgresStoreOptions {
  /** How long an instance may be silent before its runs are interrupted. The default is 10,000. */
  leaseMs?: number;
  /** Connections for queries; the heartbeat and notifications take one more each. The default is 10. */
  poolSize?: number;
}

const Options = z.strictObject({ leaseMs: z.int().min(100).default(10_000), poolSize: z.int().min(1).default(10) });

interface Instance {
  pool: Pool;
  writer: Writer;
  secret: string;
  close(): Promise<void>;
}

/** Keeps runs in Postgres, for any number of instances. They must share `HOOKLINE_SECRET`. */
export function postgresStore(url: string, options: PostgresStoreOptions = {}): Store {
  parseOptions(z.string(), url, "postgresStore()", "url");
  const settings = parseOptions(Options, options, "postgresStore()");
  const watchers = createWatchers();
  let instance: Instance | undefined;

  function opened(): Instance {
    if (!instance) throw new StoreError("the store is not open");
    return instance;
  }

  return {
    kind: "postgres",

    async open(onCancel) {
      instance = await startInstance(url, settings, watchers, onCancel);
    },
    async close() {
      const closing = instance;
      instance = undefined;
      await closing?.close();
    },
    secret: async () => opened().secret,

    create: async (record, parentThreadId) => opened().writer.create(record, parentThreadId),
    write: async (runId, epoch, change) => opened().writer.write(runId, epoch, change),
    claim: async (record) => opened().writer.claim(record),
    adopt: async () => opened().writer.adopt(),
    async requestCancel(runId) {
      await opened().pool.query(
        `UPDATE hookline_runs SET cancel_requested = true WHERE id = $1 AND status = 'running'
        RETURNING pg_notify('${CANCEL}', id)`,
        toKey(runId),
      );
    },
    watch: watchers.add,

    run: async (tenant, runId) => findRun(opened().pool, tenant, "id", runId),
    runByKey: async (tenant, key) => findRun(opened().pool, tenant, "idempotency_key", key),
    runs: async (tenant, query) => listRuns(opened().pool, tenant, query),
    expired: async (now) => expiredRuns(opened().pool, now),
    frames: async (runId, after) => readFrames(opened().pool, runId, after),
    runItems: async (runId) => itemsOfRun(opened().pool, runId),

    threads: async (tenant, query) => listThreads(opened().pool, tenant, query),
    threadItems: async (tenant, threadId, query) => listItems(opened().pool, tenant, threadId, query),
    deleteThread: async (tenant, threadId) => deleteThread(opened().pool, tenant, threadId),
    prune: async (time) => prune(opened().pool, time),
  };
}

async function startInstance(
  url: string,
  { leaseMs, poolSize }: Required<PostgresStoreOptions>,
  watchers: Watchers,
  onCancel: (runId: string) => void,
): Promise<Instance> {
  const secret = process.env.HOOKLINE_SECRET;
  if (!secret) throw new ConfigError("Postgres needs HOOKLINE_SECRET, the same on every instance, to seal paused runs");

  const listener = connect(url, 1);
  const pool = openPool(url, poolSize);
  // Of its own, so that a busy pool cannot cost the lease.
  const heartbeat = openPool(url, 1);
  const disconnect = () => Promise.all([listener.end({ timeout: 0 }), pool.close(), heartbeat.close()]);
  try {
    const migrator = connect(url, 1);
    await migrate(migrator).finally(() => migrator.end({ timeout: 0 }));
    const lease = await takeLease(heartbeat, leaseMs);
    const stopListening = await listen({ listener, pool, lease, leaseMs, watchers, onCancel });
    const writer = createWriter(pool, lease, watchers);
    return {
      pool,
      writer,
      secret,
      async close() {
        await writer.drain();
        stopListening();
        // If this fails, the lease runs out by itself.
        await lease.release().catch(() => {});
        await disconnect();
      },
    };
  } catch (error) {
    await disconnect();
    throw error instanceof ConfigError ? error : new ConfigError(`cannot open Postgres: ${describeError(error)}`);
  }
}
