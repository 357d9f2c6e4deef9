import type { AuditEntry, AuditQuery } from "../schema/audit.ts";
import type { JsonObject } from "../schema/json.ts";
import type { PageQuery, RunQuery, ThreadQuery, UsageQuery } from "../schema/requests.ts";
import type { Item, Page, RunSummary, Thread, UsageRow } from "../schema/runs.ts";
import type { Scope } from "../schema/scope.ts";
import type { Trace } from "../schema/trace.ts";
import type { Bytes } from "../util/encoding.ts";

/**
 * Where runs live. It is opaque: users choose one, and its methods change between releases.
 * A store keeps what it is given. It checks who owns a thread, and leaves the other rules of a run to the runtime.
 *
 * A running run has one writer, the instance that created or claimed it, and every claim raises its `epoch`.
 * A write that names an older epoch is refused, which is all the coordination that several instances need.
 *
 * Every method but `open` rejects with a `StoreError` when the store fails. Nothing that is passed in or handed out
 * is changed afterwards by either side. Lists of runs and threads are newest first; items are oldest first.
 * A page ends at its limit, or sooner once it holds about a megabyte, but never before its first entry.
 * What is outside a `Scope` is treated exactly as what does not exist.
 */
export interface Store {
  readonly kind: "memory" | "sqlite" | "postgres";
  /** The absolute path of the file that it locks while it is open, if it has one. */
  readonly file?: string;

  /** Connects, locks and migrates, or throws a `ConfigError`. `requestCancel` calls `onCancel` on the run's writer. */
  open(onCancel: (runId: string) => void, peers?: PeerListener): Promise<void>;
  /** Commits the pending writes, and releases its connections and locks. */
  close(): Promise<void>;
  /** The secret that seals paused runs and thread state, and keys placeholders. */
  secret(): Promise<string>;
  /** An earlier secret, which still opens what it sealed. */
  previousSecret(): Promise<string | undefined>;
  /** A few records of each kind that may be sealed, of any tenant. Its cost does not grow with the store. */
  sealedSample(): Promise<SealedSample>;
  /** Resolves if the store can be written now. It makes one small write. */
  probe(): Promise<void>;

  /**
   * Records a running run, and its thread if that is new, unless its idempotency key or its thread is taken.
   * The record has no approvals or decisions yet.
   * A new thread's owner is `record.owner`. On an existing thread, the run takes that thread's owner.
   * A run that `replaces` another is given the history from before that one, but nothing is rewound: see `Change.rewind`.
   */
  create(scope: Scope, record: RunRecord, options?: CreateOptions): Promise<Creation>;
  /**
   * Commits all of a change or none of it, and resolves once it would survive the death of the process.
   * Only of a large change may some blobs and items be left by a failure: see `writeInParts`.
   * Resolves false, writing nothing, if the run is no longer this writer's at `epoch`. One write at a time for a run.
   * Only a running run has a writer: once it is paused or ended, by a write or by a claim, writes resolve false.
   */
  write(runId: string, epoch: number, change: Change): Promise<boolean>;
  /**
   * Replaces a paused run's record if its stored epoch is `record.epoch - 1`, and makes this instance its writer.
   * `checkpoint` is stored in the same commit, at position 0, and so are `blobs` and `audit`.
   */
  claim(
    record: RunRecord,
    checkpoint?: string,
    blobs?: readonly StoredBlob[],
    audit?: readonly AuditRecord[],
  ): Promise<boolean>;
  /** Claims the running runs whose writer has died, some or all, and gives their records with the new epoch. */
  adopt(): Promise<RunRecord[]>;
  /** Claims one run from whoever writes it, if it is still running at `epoch`. Gives its record with the new epoch. */
  takeOver(runId: string, epoch: number): Promise<RunRecord | null>;
  /** Only where there may be several instances: gives up a running run, for any instance but this one to `adopt`. */
  decline?(runId: string, epoch: number): Promise<void>;
  /** Asks whichever instance writes this run to cancel it. */
  requestCancel(runId: string): Promise<void>;
  /** Only where there may be several instances: passes sealed text to the one that writes this run. It may not arrive. */
  send?(runId: string, sealed: string): Promise<void>;
  /**
   * Calls `onChange` soon after any change to the run, by any instance, and perhaps at other times.
   * Returns a function that stops watching.
   */
  watch(runId: string, onChange: () => void): () => void;

  /** Null unless `readableBy` covers it. With `skipSeal`, `sealed` is not needed, and may be given as null. */
  run(scope: Scope, runId: string, options?: { skipSeal?: boolean }): Promise<RunRecord | null>;
  /** Null unless `owns` holds. */
  runByKey(scope: Scope, idempotencyKey: string): Promise<RunRecord | null>;
  /** The id of the newest paused run that has this `waitKey`, or null. */
  waiting(tenant: string, waitKey: string): Promise<string | null>;
  /** The runs that `readableBy` covers, including replaced ones. It reads no sealed state. */
  runs(scope: Scope, query: RunQuery): Promise<Page<RunSummary>>;
  /** A page of at most `most` of the paused runs, of any tenant, whose `expiresAt` is at or before `now`. */
  expired(now: number, most: number): Promise<RunRecord[]>;
  /** The approvals that wait, in all tenants. Its cost grows only with the number of runs that have any. */
  waitingApprovals(): Promise<WaitingApprovals>;
  /** The next frames after id `after`: a page of bounded size, with no lines only if there are none. */
  frames(runId: string, after: number): Promise<Frames>;
  /** A running run's checkpoints from position `from`: a page of bounded size, which is empty only if there are none. */
  checkpoints(runId: string, from: number): Promise<string[]>;
  /** What `create` gave an unfinished run, but with the thread's states as they are now. */
  history(run: RunSummary, summarised: boolean): Promise<History>;
  /** A page of a run's items, less the hidden ones. */
  runItemPage(runId: string, query: PageQuery): Promise<Page<KeptItem>>;
  /** The bytes of a blob that this run wrote, or null. */
  blob(runId: string, digest: string): Promise<Bytes | null>;
  /** The id of the newest run that wrote this blob in one of this owner's threads, or null. */
  runWithBlob(tenant: string, owner: string | null, digest: string): Promise<string | null>;

  thread(scope: Scope, threadId: string): Promise<Thread | null>;
  /** Leaves out the threads of sub-agents. Ordered by `updatedAt`, which is when a thread's latest run was created. */
  threads(scope: Scope, query: ThreadQuery): Promise<Page<Thread>>;
  /** A thread's items, less the hidden ones and those of replaced runs, or null if there is no such thread. */
  threadItems(scope: Scope, threadId: string, query: PageQuery): Promise<Page<KeptItem> | null>;
  /** What hooks keep for a thread, in no particular order. Empty if there is no such thread. */
  threadStates(scope: Scope, threadId: string): Promise<StoredThreadState[]>;
  /**
   * Replaces these hooks' states for the run's thread in one durable commit, and leaves those of other hooks.
   * Resolves false, writing nothing, unless the run has this epoch and is the latest of a thread that is not being
   * deleted. The run may be running, paused or ended, and a `write` for it may be in flight.
   */
  saveThreadStates(runId: string, epoch: number, states: readonly StoredThreadState[]): Promise<boolean>;
  /** Sets a title that no run will change. Null if there is no such thread. */
  renameThread(scope: Scope, threadId: string, title: string): Promise<Thread | null>;
  /**
   * Removes a thread and those of its sub-agents, with all that their runs stored, unless one has an unfinished run.
   * Their audit entries stay, without their reasons.
   */
  deleteThread(scope: Scope, threadId: string): Promise<Deletion>;
  /**
   * Deletes one slice of the threads that a user owns. When none is left it takes the user's name off their audit
   * entries and the ledger, keeping the tenant's totals and what `spent` answers for today, and gives `deleted`.
   */
  eraseUser(tenant: string, user: string): Promise<Erasure>;
  /**
   * Deletes one slice of the threads whose latest run was created, and ended, before `time`. A thread that is as old
   * but whose run is paused is left, and that run is given back to be cancelled.
   */
  prune(time: number): Promise<{ more: boolean; paused: RunRecord[] }>;

  /** Commits entries that no change to a run goes with. */
  addAudit(records: readonly AuditRecord[]): Promise<void>;
  /** A page of a tenant's audit log, newest first. Its cost does not grow with the log. */
  audit(tenant: string, query: AuditQuery): Promise<Page<AuditEntry>>;
  /** Deletes one slice of the audit entries from before `time`, and says whether there may be more. */
  pruneAudit(time: number): Promise<boolean>;

  /** The ledger's totals, in order of key. A confined scope gets only its own user's. */
  usage(scope: Scope, query: UsageQuery): Promise<UsageRow[]>;
  /**
   * What was spent on a UTC day, by the tenant and by one user: input and output tokens, unless `unit` says otherwise.
   * Its cost does not grow with the store.
   */
  spent(tenant: string, user: string | undefined, day: string, unit?: Unit): Promise<{ tenant: number; user: number }>;
}

/** What an instance hears from a store that it shares with others. */
export interface PeerListener {
  /** This instance is back from a silence in which others may have adopted its runs. */
  onLapse(): void;
  onMessage(runId: string, sealed: string): void;
}

export interface RunRecord {
  run: RunSummary;
  tenant: string;
  /** Who owns the run's thread. */
  owner: string | null;
  /** 1 when created. */
  epoch: number;
  /** The id of the last frame when this record was written: exact unless the run is running. 0 for none. */
  lastFrame: number;
  idempotency: { key: string; fingerprint: string } | null;
  /** The approvals and tool requests that no longer wait, by approval id or call id. */
  decided: string[];
  /** The approvals among those that ran out of time. */
  expired?: string[];
  /** When the run last paused, in milliseconds since 1970. Formats 1 and 2 did not keep it. */
  pausedAt?: number;
  /** When a paused run stops waiting, in milliseconds since 1970. */
  expiresAt: number | null;
  /** A paused run's raw state, encrypted. */
  sealed: string | null;
  /** A digest by which a paused run is found, if the ids that its caller has do not name it. */
  waitKey?: string;
  trace: Trace;
  /** How many blobs have the spans that come before those of `trace`. */
  spanPages?: number;
  /** Whether the ledger has counted this run. */
  counted: boolean;
  /** What the thread's next run should know of this one. It holds no text. */
  carry: JsonObject;
  /** Only a run that has this keeps checkpoints. They are deleted in the commit that pauses or ends it. */
  resume?: ResumeCount;
  /** It holds a call that its parent did not wait for, and so outlives its parent. */
  isDeferred?: true;
  receipts?: Receipts;
}

/** A run's answers to the latest inputs that were offered to it. */
export interface Receipts {
  /** The ids of those that it took. Each is also the digest of a blob that has the input as it may be stored. */
  taken: string[];
  refused: { offer: string; isFull: boolean }[];
}

export interface WaitingApprovals {
  count: number;
  /** When the oldest began to wait, in milliseconds since 1970. Null if there is none. */
  since: number | null;
}

/** How often a run has been taken up from its checkpoints. */
export interface ResumeCount {
  /** In all. */
  attempt: number;
  /** Since it last finished a step. */
  stalled: number;
  /** It waits for its turn at a model, so losing its process now is not counted in `stalled`. */
  isQueued?: boolean;
  /** The sub-agents of its open step whose tokens the record's usage has. */
  subAgents?: string[];
  /** The last server to try it lacked its secret. It fails at this time, unless one that has the secret takes it up. */
  waitsUntil?: number;
}

export interface CreateOptions {
  /** Stored in the same commit, at position 0. */
  checkpoint?: string;
  /** Only with `checkpoint`: the entries for rewrites of the input that it has. None has a `reason`. */
  audit?: readonly AuditRecord[];
  /** For a sub-agent, the thread of the run at the top. */
  parentThreadId?: string;
  /** The thread's id has only just been made, so there is no need to look for it. */
  newThread?: boolean;
  /** Give the latest summary, and only the history from there on. */
  summarised?: boolean;
}

export type Creation =
  | { outcome: "created"; owner: string | null; history: History }
  | { outcome: "repeated"; record: RunRecord }
  | { outcome: "busy"; runId: string }
  /** The thread, or the run that has this idempotency key, is outside the scope. It takes precedence over the rest. */
  | { outcome: "foreign" }
  /** `replaces` names no run of this thread, or one that is replaced already. */
  | { outcome: "irreplaceable" };

/** What a thread's earlier runs left, less those that are replaced. */
export interface History {
  /** The latest summary that one of those runs wrote, if `summarised` asked for it. */
  summary: Summary | null;
  /** Includes hidden items. With a summary, only those of the run `summary.runId` and of later ones. */
  items: KeptItem[];
  /** The `carry` of the latest of those runs that has an item, or `{}`. */
  carry: JsonObject;
  /** All of the thread's, whichever runs were replaced or summarised. */
  states: StoredThreadState[];
}

/** One hook's `ctx.threadState`, sealed. */
export interface StoredThreadState {
  hook: string;
  state: string;
}

export interface SealedSample {
  paused: RunRecord[];
  states: (StoredThreadState & { tenant: string; threadId: string })[];
  blobs: StoredBlob[];
  /** The first checkpoint of some running runs. */
  checkpoints: { runId: string; sealed: string }[];
}

/** A sample has at most `rows` of a kind. Its blobs are among the newest `blobs`. No blob or checkpoint is over `bytes`. */
export const SAMPLE = { rows: 8, blobs: 64, bytes: 65_536 } as const;

/**
 * The `hook` under which the migration to format 3 keeps what `mask()` remembered in format 2. No hook has this name.
 * Until a run writes it, its `state` is not sealed: it is the JSON of an array of keyed fingerprints, as in format 2.
 */
export const FORMAT_2_MASKS = "";

/** Stands for a thread's history up to and including one item. No route shows it. */
export interface Summary {
  text: string;
  runId: string;
  itemId: string;
}

export interface Change {
  /**
   * The run that this one `replaces`. It and every later one before this gain `replacedBy`, and the thread loses any
   * summary or title that they gave. That happens first, and in the same commit as all of `items`.
   */
  rewind?: string;
  frames?: Frames;
  items?: StoredItem[];
  blobs?: StoredBlob[];
  /** Replaces the record, keeping its epoch. Its status is `running` if this only records progress. */
  record?: RunRecord;
  /** Replaces any summary that this run wrote before. */
  summary?: Summary;
  /** A thread that was never renamed has the title of its first run that gave one and is not replaced. */
  title?: string;
  /** Added to the ledger, which outlives threads. */
  spends?: Spend[];
  checkpoint?: Checkpoint;
  audit?: AuditRecord[];
}

/**
 * If its id is in the log already, it adds only its `count` and `rules` to that entry. So a verdict that is given again
 * after a crash is logged once. No id comes twice in one list.
 */
export interface AuditRecord extends AuditEntry {
  tenant: string;
}

/** What a running run has changed since its checkpoint before, sealed. Positions start at 0 and have no gaps. */
export interface Checkpoint {
  position: number;
  sealed: string;
}

/** Frames with consecutive ids from `first`, each one line of JSON. A run's ids start at 1 and have no gaps. */
export interface Frames {
  first: number;
  lines: string[];
}

export interface StoredItem {
  item: KeptItem;
  /** Kept for the model's later runs, and shown by no route. */
  hidden: boolean;
}

/** A store does not look inside either kind: it gives back the JSON that it was given. */
export type KeptItem = Item | ItemChunk;

/** Refers to a chunk of input items in a blob, so that a history that is sent again is not stored again. */
export interface ItemChunk {
  /** The name that stored rows have. */
  type: "pack";
  id: string;
  runId: string;
  createdAt: string;
  digest: string;
}

/** Bytes that are stored once for each tenant and owner, and deleted with the last run that wrote them. */
export interface StoredBlob {
  /** A name that no other bytes have, such as their SHA-256 in hex. */
  digest: string;
  bytes: Bytes;
}

/** What a budget is counted in. */
export type Unit = "tokens" | "nanoDollars";

/** What the ledger adds up. All are integers. */
export interface Counts extends Omit<UsageRow, "key" | "keys" | "cost" | "unpricedTokens"> {
  /** The input and output tokens of the calls that had a price. */
  pricedTokens: number;
  nanoDollars: number;
}

/** What one run used of one model on one day. */
export interface Spend extends Counts {
  tenant: string;
  user: string | null;
  agent: string;
  model: string | null;
  /** In UTC, such as `2026-01-31`. */
  day: string;
}

export type Deletion = { outcome: "deleted" } | { outcome: "missing" } | { outcome: "busy"; runId: string };

export type Erasure = { outcome: "deleted" } | { outcome: "more" } | { outcome: "busy"; runId: string };

/** The store could not do what was asked. `message` is the driver's account of why, and quotes no stored data. */
export class StoreError extends Error {
  override readonly name = "StoreError";
}

/** For a read that needs no sealed state. A paused run's holds its whole context, which may be many megabytes. */
export const SKIP_SEAL = { skipSeal: true } as const;
