import type { PageQuery, RunQuery } from "../schema/requests.ts";
import type { Item, Page, RunSummary, Thread } from "../schema/runs.ts";
import type { Trace } from "../schema/trace.ts";

/**
 * Where runs live. A store keeps what it is given and makes no decisions: the rules of a run are the runtime's.
 *
 * A running run has one writer, the instance that created or claimed it, and every claim raises its `epoch`.
 * A write that names an older epoch is refused, which is all the coordination that several instances need.
 *
 * Every method but `open` rejects with a `StoreError` when the store fails. Nothing that is passed in or handed out
 * is changed afterwards by either side. Lists of runs and threads are newest first; items are oldest first.
 */
export interface Store {
  readonly kind: "memory" | "sqlite" | "postgres";

  /** Connects, locks and migrates, or throws a `ConfigError`. `onCancel` hears `requestCancel` for runs written here. */
  open(onCancel: (runId: string) => void): Promise<void>;
  /** Commits what is waiting and lets go. */
  close(): Promise<void>;
  /** What paused runs are sealed with. */
  secret(): Promise<string>;

  /**
   * Records a running run, and its thread if that is new, unless its idempotency key or its thread is taken.
   * `newThread` says that the thread's id has only just been made, so there is no need to look for it.
   */
  create(record: RunRecord, parentThreadId: string | null, newThread?: boolean): Promise<Creation>;
  /**
   * Commits all of a change or none of it, and resolves once it would survive the death of the process.
   * Resolves false, writing nothing, if the run is no longer this writer's at `epoch`. One write at a time for a run.
   * Only a running run has a writer: once it is paused or ended, by a write or by a claim, writes resolve false.
   */
  write(runId: string, epoch: number, change: Change): Promise<boolean>;
  /** Replaces a paused run's record if its stored epoch is `record.epoch - 1`, and makes this instance its writer. */
  claim(record: RunRecord): Promise<boolean>;
  /** Claims the running runs whose writer has died, some or all, and gives their records with the new epoch. */
  adopt(): Promise<RunRecord[]>;
  /** Asks whichever instance writes this run to cancel it. */
  requestCancel(runId: string): Promise<void>;
  /** Calls `onChange` soon after any change to the run, by any instance, and perhaps at other times. Returns the undo. */
  watch(runId: string, onChange: () => void): () => void;

  run(tenant: string, runId: string): Promise<RunRecord | null>;
  runByKey(tenant: string, idempotencyKey: string): Promise<RunRecord | null>;
  runs(tenant: string, query: RunQuery): Promise<Page<RunSummary>>;
  /** Some of the paused runs, of any tenant, whose `expiresAt` is at or before `now`. */
  expired(now: number): Promise<RunRecord[]>;
  /** The next frames after id `after`: a page of bounded size, with no lines only if there are none. */
  frames(runId: string, after: number): Promise<Frames>;
  /** A run's items, less the hidden ones. */
  runItems(runId: string): Promise<Item[]>;

  /** Leaves out the threads of sub-agents. Ordered by `updatedAt`, which is when a thread's latest run was created. */
  threads(tenant: string, query: PageQuery): Promise<Page<Thread>>;
  /** A thread's items, less the hidden ones, or null if there is no such thread. */
  threadItems(tenant: string, threadId: string, query: PageQuery): Promise<Page<Item> | null>;
  /** Removes a thread and those of its sub-agents, with all that their runs stored, unless one has an unfinished run. */
  deleteThread(tenant: string, threadId: string): Promise<Deletion>;
  /** Deletes threads whose latest run was created, and ended if it has, before `time`, and is not running. */
  prune(time: number): Promise<void>;
}

export interface RunRecord {
  run: RunSummary;
  tenant: string;
  /** 1 when created. */
  epoch: number;
  /** The id of the last frame when this record was written: exact unless the run is running. 0 for none. */
  lastFrame: number;
  idempotency: { key: string; fingerprint: string } | null;
  /** The approvals that no longer wait. */
  decided: string[];
  /** When a paused run's approvals are denied, in milliseconds since 1970. */
  expiresAt: number | null;
  /** A paused run's raw state, encrypted. */
  sealed: string | null;
  trace: Trace;
}

export interface Change {
  frames?: Frames;
  items?: StoredItem[];
  /** Replaces the record, keeping its epoch. Given only when the run pauses or ends. */
  record?: RunRecord;
}

/** Frames with consecutive ids from `first`, each one line of JSON. A run's ids start at 1 and have no gaps. */
export interface Frames {
  first: number;
  lines: string[];
}

export interface StoredItem {
  item: Item;
  /** Kept for the model's later runs, and shown by no route. */
  hidden: boolean;
}

export type Creation =
  /** `history` is every earlier item of the thread, hidden ones too. */
  | { outcome: "created"; history: Item[] }
  | { outcome: "repeated"; record: RunRecord }
  | { outcome: "busy"; runId: string };

export type Deletion = { outcome: "deleted" } | { outcome: "missing" } | { outcome: "busy"; runId: string };

/** The store could not do what was asked. `message` is the driver's account of why, and quotes no stored data. */
export class StoreError extends Error {
  override readonly name = "StoreError";
}
