import process from "node:process";
import * as z from "zod";
import { ConfigError } from "../../schema/errors.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { describeError, type Watchers } from "../common.ts";
import { createStore } from "../rules.ts";
import { type PeerListener, type Store, StoreError } from "../store.ts";
import { addAudit, anonymiseAudit, listAudit, pruneAudit } from "./audit.ts";
import { blobReader, runWithBlob } from "./blobs.ts";
import { deleteThread, deleteThreadsOf, prune, startSweeper } from "./deletion.ts";
import { type Lease, takeLease } from "./lease.ts";
import { forgetUser, spent, usage } from "./ledger.ts";
import { migrate } from "./migrate.ts";
import { listen, listenForMail, requestCancel, sendMail } from "./notices.ts";
import { connect, openPool, type Pool, requireSessions } from "./pool.ts";
import {
  expiredRuns,
  findRun,
  listRunItems,
  listRuns,
  readCheckpoints,
  readFrames,
  sealedSample,
  waitingApprovals,
  waitingRun,
} from "./runs.ts";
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

  /** A query as a method of the store. */
  function onPool<Args extends unknown[], T>(query: (pool: Pool, ...args: Args) => Promise<T>) {
    return async (...args: Args) => query(opened().pool, ...args);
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
    sealedSample: onPool(sealedSample),
    // Renewing the lease is a real write, and callers who ask together share one.
    probe: async () => void (await opened().lease.renew()),

    create: async (scope, record, options) => opened().writer.create(scope, record, options),
    write: async (runId, epoch, part, size) => opened().writer.write(runId, epoch, part, size),
    claim: async (...args) => opened().writer.claim(...args),
    adopt: async () => opened().writer.adopt(),
    takeOver: async (runId, epoch) => opened().writer.takeOver(runId, epoch),
    decline: async (runId, epoch) => opened().writer.decline(runId, epoch),
    requestCancel: onPool(requestCancel),
    send: onPool(sendMail),

    run: async (tenant, runId, skipSeal) => findRun(opened().pool, tenant, "id", runId, skipSeal),
    waiting: onPool(waitingRun),
    runByKey: async (tenant, key) => findRun(opened().pool, tenant, "idempotency_key", key),
    runs: onPool(listRuns),
    waitingApprovals: onPool(waitingApprovals),
    expired: onPool(expiredRuns),
    frames: onPool(readFrames),
    checkpoints: onPool(readCheckpoints),
    historyBefore: onPool(historyBefore),
    runItemPage: onPool(listRunItems),
    blob: async (runId, digest) => opened().readBlob(runId, digest),
    runWithBlob: onPool(runWithBlob),

    thread: onPool(findThread),
    threads: onPool(listThreads),
    threadItems: onPool(listItems),
    threadStates: onPool(readStates),
    saveThreadStates: async (runId, epoch, states) => opened().writer.saveThreadStates(runId, epoch, states),
    renameThread: onPool(renameThread),
    deleteThread: onPool(deleteThread),
    deleteThreadsOf: onPool(deleteThreadsOf),
    prune: onPool(prune),

    addAudit: onPool(addAudit),
    audit: onPool(listAudit),
    pruneAudit: onPool(pruneAudit),
    anonymiseAudit: onPool(anonymiseAudit),

    usage: onPool(usage),
    spent: onPool(spent),
    forgetUser: onPool(forgetUser),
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
    const writer = createWriter(pool, commits, lease);
    if (peers) await listenForMail(listener, pool, writer.isWriting, peers.onMessage);
    // These two start timers, so nothing that can fail comes after them.
    const stopListening = await listen(listener, pool, lease, watchers, onCancel);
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
