import type { PageQuery, RunQuery, ThreadQuery, UsageQuery } from "../schema/requests.ts";
import type { Page, RunSummary, Thread } from "../schema/runs.ts";
import { isConfined, owns, type Scope } from "../schema/scope.ts";
import { inSlices, mapInSteps } from "../util/pace.ts";
import { createWatchers, noHistory, secretFromEnvironment, type Watchers } from "./common.ts";
import { byKeys, dayOf, erasedName, type Total, toUsageRow } from "./ledger.ts";
import { type Part, writeInParts } from "./parts.ts";
import type {
  CreateOptions,
  Creation,
  Deletion,
  Erasure,
  History,
  KeptItem,
  PeerListener,
  RunRecord,
  Store,
  StoredThreadState,
  Unit,
} from "./store.ts";

/**
 * One kind of storage: its queries and its commit path. It finds and writes what it is told to, and knows no roles.
 * `create` must decide within its commit, so the backend looks up the facts there and asks `conflictOf`.
 */
export interface Backend
  extends Pick<Store, "kind" | "close" | "secret" | "probe" | "requestCancel" | "waiting" | "expired" | "prune">,
    Pick<Store, "claim" | "adopt" | "takeOver" | "decline" | "saveThreadStates" | "send" | "waitingApprovals">,
    Pick<Store, "frames" | "checkpoints" | "runItemPage" | "blob" | "runWithBlob" | "sealedSample">,
    Pick<Store, "addAudit" | "audit" | "pruneAudit"> {
  /** Without this, it is `HOOKLINE_SECRET_PREVIOUS` as that was when the store was made. */
  previousSecret?: Store["previousSecret"];
  /** It tells `watchers` of any change that no call here made. */
  open(onCancel: (runId: string) => void, watchers: Watchers, peers?: PeerListener): Promise<void>;
  create(scope: Scope, record: RunRecord, options: CreateOptions): Promise<Inserted | Conflict>;
  /** What the runs before this one left. They cannot change while their thread has an unfinished run. */
  historyBefore(runId: string, summarised: boolean): Promise<History>;
  /** Commits one part of a `write`, of about `size` bytes. */
  write(runId: string, epoch: number, part: Part, size: number): Promise<boolean>;

  run(tenant: string, runId: string, skipSeal?: boolean): Promise<RunRecord | null>;
  runByKey(tenant: string, key: string): Promise<RunRecord | null>;
  runs(readable: Readable, query: RunQuery): Promise<Page<RunSummary>>;
  thread(ref: ThreadRef): Promise<Thread | null>;
  threads(tenant: string, query: ThreadQuery): Promise<Page<Thread>>;
  threadItems(ref: ThreadRef, query: PageQuery): Promise<Page<KeptItem> | null>;
  threadStates(ref: ThreadRef): Promise<StoredThreadState[]>;
  renameThread(ref: ThreadRef, title: string): Promise<Thread | null>;
  deleteThread(ref: ThreadRef): Promise<Deletion>;
  /** Deletes one slice of a user's threads, and gives `deleted` when none is left. */
  deleteThreadsOf(tenant: string, user: string): Promise<Erasure>;
  /** Takes a user's name, and the reasons, off one slice of their audit entries. Says whether there may be more. */
  anonymiseAudit(tenant: string, user: string): Promise<boolean>;

  /** In any order. */
  usage(tenant: string, query: UsageQuery): Promise<Total[]>;
  spent(tenant: string, day: string, unit: Unit, user?: NamedUser): ReturnType<Store["spent"]>;
  /** Takes a user's name off the ledger. Their tokens for `today` stay, and at rest are kept under `alias`. */
  forgetUser(tenant: string, user: string, today: string, alias: string): Promise<void>;
}

/** A run that has just been created. */
export interface Inserted {
  outcome: "created";
  owner: string | null;
  isFirst: boolean;
}

/** Names a thread. With `owner`, a thread that has any other owner is not found. */
export interface ThreadRef {
  tenant: string;
  id: string;
  owner: string | undefined;
}

/** A user's spending includes what an erasure kept under `alias`. That is an HMAC, so it is made only when needed. */
export interface NamedUser {
  name: string;
  alias(): Promise<string>;
}

/** Makes a store of a backend, by adding the rules that are the same for all. */
export function createStore({
  deleteThreadsOf,
  anonymiseAudit,
  forgetUser,
  historyBefore,
  ...backend
}: Backend): Store {
  const watchers = createWatchers();
  const aliasOf = async (tenant: string, user: string, day: string) =>
    erasedName(await backend.secret(), tenant, user, day);

  const fromEnvironment = secretFromEnvironment("HOOKLINE_SECRET_PREVIOUS");
  async function previousSecret(): Promise<string | undefined> {
    const previous = backend.previousSecret ? await backend.previousSecret() : fromEnvironment;
    return previous && previous !== (await backend.secret()) ? previous : undefined;
  }

  /** On the day that the secret changes, an erased user's tokens may be under the alias that the previous one gave. */
  async function spent(tenant: string, name: string | undefined, day: string, unit: Unit = "tokens") {
    if (name === undefined) return backend.spent(tenant, day, unit);
    let alias: Promise<string> | undefined;
    const total = await backend.spent(tenant, day, unit, { name, alias: () => (alias = aliasOf(tenant, name, day)) });
    const previous = alias && (await previousSecret());
    if (!previous) return total;
    // No user has the alias for a name, so this reads only what an erasure kept.
    const earlier = await erasedName(previous, tenant, name, day);
    const { user } = await backend.spent(tenant, day, unit, { name: earlier, alias: async () => earlier });
    return { ...total, user: total.user + user };
  }

  // An edit has the same history before its rewind as after it.
  const history: Store["history"] = ({ id, replaces }, summarised) => historyBefore(replaces ?? id, summarised);

  const notify = (runId: string) => (isWritten: boolean) => {
    if (isWritten) watchers.notify(runId);
    return isWritten;
  };

  async function inThread<T>(scope: Scope, id: string, missing: T, work: (ref: ThreadRef) => Promise<T>): Promise<T> {
    const owner = userToRead(scope);
    return owner === null ? missing : work({ tenant: scope.tenant, id, owner });
  }

  return {
    ...backend,
    open: (onCancel, peers) => backend.open(onCancel, watchers, peers),
    previousSecret,
    watch: watchers.add,
    history,
    async create(scope, record, options = {}) {
      const creation = await backend.create(scope, record, options);
      if (creation.outcome !== "created") return creation;
      const { outcome, owner, isFirst } = creation;
      return {
        outcome,
        owner,
        history: isFirst ? noHistory() : await history(record.run, options.summarised ?? false),
      };
    },
    write: (runId, epoch, change) =>
      writeInParts(change, (part, size) => backend.write(runId, epoch, part, size).then(notify(runId))),
    claim: (record, ...more) => backend.claim(record, ...more).then(notify(record.run.id)),

    async run(scope, runId, options) {
      const record = await backend.run(scope.tenant, runId, options?.skipSeal);
      return record && isReadable(readableBy(scope), record) ? record : null;
    },
    async runByKey(scope, key) {
      const record = await backend.runByKey(scope.tenant, key);
      return record && owns(scope, record.owner) ? record : null;
    },
    runs: (scope, query) => backend.runs(readableBy(scope), query),

    async threads(scope, query) {
      const user = userToRead(scope, query.user);
      return user === null ? { data: [], nextCursor: null } : backend.threads(scope.tenant, { ...query, user });
    },
    thread: (scope, id) => inThread(scope, id, null, backend.thread),
    threadItems: (scope, id, query) => inThread(scope, id, null, (ref) => backend.threadItems(ref, query)),
    threadStates: (scope, id) => inThread(scope, id, [], backend.threadStates),
    renameThread: (scope, id, title) => inThread(scope, id, null, (ref) => backend.renameThread(ref, title)),
    deleteThread: (scope, id) => inThread(scope, id, { outcome: "missing" }, backend.deleteThread),

    // Today's tokens stay under an alias, or erasure would reset a budget.
    async eraseUser(tenant, user) {
      const today = dayOf(Date.now());
      const alias = await aliasOf(tenant, user, today);
      const erasure = await deleteThreadsOf(tenant, user);
      if (erasure.outcome !== "deleted") return erasure;
      if (await anonymiseAudit(tenant, user)) return { outcome: "more" };
      await forgetUser(tenant, user, today, alias);
      return erasure;
    },
    spent,
    async usage(scope, query) {
      const user = userToRead(scope, query.user);
      const totals = user === null ? [] : await backend.usage(scope.tenant, { ...query, user });
      return inSlices(mapInSteps(totals.sort(byKeys), toUsageRow));
    },
  };
}

/** Whose threads or usage a scope gets when it asks for those of `asked`. Undefined is everyone's, and null nobody's. */
export function userToRead(scope: Scope, asked?: string): string | undefined | null {
  if (!isConfined(scope)) return asked;
  return scope.user !== undefined && (asked ?? scope.user) === scope.user ? scope.user : null;
}

/** The runs of a tenant that meet any one of these conditions. */
export interface Readable {
  tenant: string;
  all: boolean;
  owner: string | undefined;
  awaitsApproval: boolean;
  decider: string | undefined;
}

/** An approver also reads other people's runs: those that wait for approval, and those that it decided. */
export function readableBy(scope: Scope): Readable {
  const { tenant, user } = scope;
  const approves = scope.role === "approver";
  return {
    tenant,
    all: !isConfined(scope),
    owner: user,
    awaitsApproval: approves,
    decider: approves ? user : undefined,
  };
}

export function isReadable({ all, owner, awaitsApproval, decider }: Readable, record: RunRecord): boolean {
  const { approvals, decisions } = record.run;
  if (all || record.owner === owner || (awaitsApproval && approvals.length > 0)) return true;
  return decisions.some(({ by }) => by === decider);
}

/** What a backend has stored that may conflict with a new run. */
interface Obstacles {
  /** The run that has its idempotency key. */
  first: RunRecord | null | undefined;
  /** Its thread, if that exists, with the id of the thread's unfinished run. */
  thread: { owner: string | null; unfinished: string | undefined } | undefined;
  /** The run that it `replaces`. */
  replaced: RunRecord | null | undefined;
}

export type Conflict = Exclude<Creation, { outcome: "created" }>;

/** Why a run cannot be created, or null if it can. */
export function conflictOf(scope: Scope, { run }: RunRecord, found: Obstacles): Conflict | null {
  const { first, thread, replaced } = found;
  if ((thread && !owns(scope, thread.owner)) || (first && !owns(scope, first.owner))) return { outcome: "foreign" };
  if (first) return { outcome: "repeated", record: first };
  if (thread?.unfinished !== undefined) return { outcome: "busy", runId: thread.unfinished };
  const isCurrent = replaced?.run.threadId === run.threadId && replaced.run.replacedBy === undefined;
  return run.replaces === undefined || isCurrent ? null : { outcome: "irreplaceable" };
}

/** How to walk a backend's threads. */
interface ThreadTree<T> {
  keyOf(thread: T): unknown;
  unfinishedRun(thread: T): string | undefined;
  subThreads(thread: T): readonly T[];
}

/**
 * What a deletion of some threads takes: those, and their sub-agents' at any depth. An unfinished run in any of them
 * refuses all of it. Postgres says the same in SQL, since it must walk, lock and mark them in one statement.
 */
export function familyOf<T>(
  roots: readonly T[],
  { keyOf, unfinishedRun, subThreads }: ThreadTree<T>,
): T[] | Extract<Deletion, { outcome: "busy" }> {
  const family = new Map(roots.map((root) => [keyOf(root), root]));
  for (const thread of family.values()) {
    const runId = unfinishedRun(thread);
    if (runId !== undefined) return { outcome: "busy", runId };
    for (const child of subThreads(thread)) family.set(keyOf(child), child);
  }
  return [...family.values()];
}
