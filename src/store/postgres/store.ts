import process from "node:process";
import * as z from "zod";
import { ConfigError } from "../../schema/errors.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { describeError, type Watchers } from "../common.ts";
import { createStore } from "../rules.ts";
import { type PeerListener, type Store, StoreError } from "../store.ts";
import { addAudit, anonymiseAudit, listAudit, pruneAudit } from "./audit.ts";
import { deleteThread, deleteThreadsOf, prune, startSweeper } from "./deletion.ts";
import { CANCEL, type Lease, listen, listenForMail, sendMail, takeLease } from "./lease.ts";
import { forgetUser, spent, usage } from "./ledger.ts";
import { migrate } from "./migrate.ts";
import { connect, openPool, type Pool, requireSessions } from "./pool.ts";
import {
  blobReader,
  expiredRuns,
  findRun,
  listRunItems,
  listRuns,
  readCheckpoints,
  readFrames,
  runWithBlob,
  sealedSample,
  waitingApprovals,
  waitingRun,
} from "./runs.ts";
import { toKey } from "./sql.ts";
import { findThread, historyBefore, listItems, listThreads, readStates, renameThread } from "./threads.ts";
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
  lease: Lease;
  writer: Writer;
  readBlob: Store["blob"];
  secret: string;
  close(): Promise<void>;
}

/** Keeps runs in Postgres, for any number of instances. They must share `HOOKLINE_SECRET`. */
export function postgresStore(url: string, options: PostgresStoreOptions = {}): Store {
  parseOptions(z.string(), url, "postgresStore()", "url");
  const settings = parseOptions(Options, options, "postgresStore()");
  let instance: Instance | undefined;

  function opened(): Instance {
    if (!instance) throw new StoreError("the store is not open");
    return instance;
  }

  return createStore({
    kind: "postgres",

    async open(onCancel, watchers, peers) {
      instance = await startInstance(url, settings, watchers, onCancel, peers);
    },
    async close() {
      const closing = instance;
      instance = undefined;
      await closing?.close();
    },
    secret: async () => opened().secret,
    sealedSample: async () => sealedSample(opened().pool),
    // Renewing the lease is a real write, and callers who ask together share one.
    probe: async () => void (await opened().lease.renew()),

    create: async (scope, record, options) => opened().writer.create(scope, record, options),
    write: async (runId, epoch, part, size) => opened().writer.write(runId, epoch, part, size),
    claim: async (...args) => opened().writer.claim(...args),
    adopt: async () => opened().writer.adopt(),
    takeOver: async (runId, epoch) => opened().writer.takeOver(runId, epoch),
    async requestCancel(runId) {
      await opened().pool.query(
        `UPDATE hookline_runs SET cancel_requested = true WHERE id = $1 AND status = 'running'
        RETURNING pg_notify('${CANCEL}', id)`,
        toKey(runId),
      );
    },
    send: async (runId, sealed) => sendMail(opened().pool, runId, sealed),

    run: async (tenant, runId, skipSeal) => findRun(opened().pool, tenant, "id", runId, skipSeal),
    waiting: async (tenant, waitKey) => waitingRun(opened().pool, tenant, waitKey),
    runByKey: async (tenant, key) => findRun(opened().pool, tenant, "idempotency_key", key),
    runs: async (readable, query) => listRuns(opened().pool, readable, query),
    waitingApprovals: async () => waitingApprovals(opened().pool),
    expired: async (now, most) => expiredRuns(opened().pool, now, most),
    frames: async (runId, after) => readFrames(opened().pool, runId, after),
    checkpoints: async (runId, from) => readCheckpoints(opened().pool, runId, from),
    historyBefore: async (runId, summarised) => historyBefore(opened().pool, runId, summarised),
    runItemPage: async (runId, query) => listRunItems(opened().pool, runId, query),
    blob: async (runId, digest) => opened().readBlob(runId, digest),
    runWithBlob: async (tenant, owner, digest) => runWithBlob(opened().pool, tenant, owner, digest),

    thread: async (ref) => findThread(opened().pool, ref),
    threads: async (tenant, query) => listThreads(opened().pool, tenant, query),
    threadItems: async (ref, query) => listItems(opened().pool, ref, query),
    threadStates: async (ref) => readStates(opened().pool, ref),
    saveThreadStates: async (runId, epoch, states) => opened().writer.saveThreadStates(runId, epoch, states),
    renameThread: async (ref, title) => renameThread(opened().pool, ref, title),
    deleteThread: async (ref) => deleteThread(opened().pool, ref),
    deleteThreadsOf: async (tenant, user) => deleteThreadsOf(opened().pool, tenant, user),
    prune: async (time) => prune(opened().pool, time),

    addAudit: async (records) => addAudit(opened().pool, records),
    audit: async (tenant, query) => listAudit(opened().pool, tenant, query),
    pruneAudit: async (time) => pruneAudit(opened().pool, time),
    anonymiseAudit: async (tenant, user) => anonymiseAudit(opened().pool, tenant, user),

    usage: async (tenant, query) => usage(opened().pool, tenant, query),
    spent: async (tenant, day, unit, user) => spent(opened().pool, tenant, day, unit, user),
    forgetUser: async (tenant, user, today, alias) => forgetUser(opened().pool, tenant, user, today, alias),
  });
}

async function startInstance(
  url: string,
  { leaseMs, poolSize }: Required<PostgresStoreOptions>,
  watchers: Watchers,
  onCancel: (runId: string) => void,
  peers: PeerListener | undefined,
): Promise<Instance> {
  const secret = process.env.HOOKLINE_SECRET;
  if (!secret) throw new ConfigError("Postgres needs HOOKLINE_SECRET, the same on every instance, to seal paused runs");

  const listener = connect(url);
  const pool = openPool(url, Math.max(1, poolSize - 1));
  // Every stream waits for commits, so they have a connection of their own, with its statements already prepared.
  const commits = poolSize > 1 ? openPool(url, 1) : pool;
  // The heartbeat has its own too, so that a busy pool cannot make this instance lose its lease.
  const heartbeat = openPool(url, 1);
  const disconnect = () =>
    Promise.all([listener.end({ timeout: 0 }), pool.close(), commits.close(), heartbeat.close()]);
  try {
    await requireSessions(url);
    await migrate(url);
    const lease = await takeLease(heartbeat, leaseMs, peers?.onLapse);
    const stopListening = await listen(listener, pool, lease, watchers, onCancel);
    const writer = createWriter(pool, commits, lease);
    if (peers) await listenForMail(listener, pool, writer.isWriting, peers.onMessage);
    const stopSweeper = startSweeper(pool);
    return {
      pool,
      lease,
      writer,
      readBlob: blobReader(pool),
      secret,
      async close() {
        await writer.drain();
        stopListening();
        stopSweeper();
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
