import { createHash } from "node:crypto";
import { auditId } from "../../src/schema/ids.ts";
import type { Page } from "../../src/schema/runs.ts";
import type { Scope } from "../../src/schema/scope.ts";
import type { RunStatus } from "../../src/schema/terms.ts";
import type {
  AuditRecord,
  Change,
  CreateOptions,
  RunRecord,
  Spend,
  Store,
  StoredBlob,
  StoredItem,
} from "../../src/store/store.ts";

export const TENANT = "acme";
export const ADMIN: Scope = { tenant: TENANT };
export const OTHER: Scope = { tenant: "other" };
export const asUser = (user: string): Scope => ({ tenant: TENANT, user, role: "user" });
export const asApprover = (user: string): Scope => ({ tenant: TENANT, user, role: "approver" });
export const ALL = { limit: 1000 };

type Fields = Partial<Pick<RunRecord, "tenant" | "owner" | "carry">> & Partial<RunRecord["run"]> & { key?: string };

export function newRun({
  tenant = TENANT,
  key,
  user = null,
  owner = user,
  carry = {},
  ...run
}: Fields = {}): RunRecord {
  return {
    run: {
      id: `run_${crypto.randomUUID()}`,
      threadId: `thread_${crypto.randomUUID()}`,
      parentRunId: null,
      agent: "support",
      user,
      model: null,
      mode: "stream",
      status: "running",
      stopReason: null,
      output: "",
      usage: { inputTokens: 0, outputTokens: 0 },
      approvals: [],
      toolRequests: [],
      decisions: [],
      error: null,
      createdAt: new Date().toISOString(),
      endedAt: null,
      ...run,
    },
    tenant,
    owner,
    epoch: 1,
    lastFrame: 0,
    idempotency: key === undefined ? null : { key, fingerprint: "f" },
    decided: [],
    expiresAt: null,
    sealed: null,
    trace: { hooks: [], spans: [] },
    counted: false,
    carry,
  };
}

export function withStatus(record: RunRecord, status: RunStatus, rest: Partial<RunRecord> = {}): RunRecord {
  const endedAt = status === "running" || status === "paused" ? null : record.run.createdAt;
  return { ...record, run: { ...record.run, status, endedAt }, ...rest };
}

export function message({ run }: RunRecord, text: string, hidden = false): StoredItem {
  const { id: runId, createdAt } = run;
  return { hidden, item: { id: crypto.randomUUID(), runId, createdAt, type: "message", role: "user", text } };
}

export const line = (text: unknown): string => JSON.stringify({ type: "text.delta", text });

export async function start(store: Store, fields?: Fields, options?: CreateOptions): Promise<RunRecord> {
  const record = newRun(fields);
  const { outcome } = await store.create({ tenant: record.tenant }, record, options);
  if (outcome !== "created") throw new Error(`The run was ${outcome}`);
  return record;
}

export const write = (store: Store, { run, epoch }: RunRecord, change: Change) => store.write(run.id, epoch, change);

export const say = (store: Store, record: RunRecord, first: number, ...texts: unknown[]) =>
  write(store, record, { frames: { first, lines: texts.map(line) } });

export const end = (store: Store, record: RunRecord, status: RunStatus = "completed") =>
  write(store, record, { record: withStatus(record, status) });

/** A whole run that stores `text` as a frame and as an item. */
export async function finished(store: Store, text: string, fields?: Fields, options?: CreateOptions) {
  const record = await start(store, fields, options);
  await write(store, record, { frames: { first: 1, lines: [line(text)] }, items: [message(record, text)] });
  await end(store, record);
  return record;
}

export async function allFrames(store: Store, runId: string, after = 0): Promise<string[]> {
  let lines: string[] = [];
  for (;;) {
    const page = await store.frames(runId, after + lines.length);
    if (page.first !== after + lines.length + 1) throw new Error(`A page began at ${page.first}`);
    if (page.lines.length === 0) return lines;
    lines = lines.concat(page.lines);
  }
}

export const at = (time: number): string => new Date(time).toISOString();
export const today = (): string => at(Date.now()).slice(0, 10);

export function blobOf(text: string): StoredBlob {
  return { digest: createHash("sha256").update(text).digest("hex"), bytes: new TextEncoder().encode(text) };
}

export function spend(fields: Partial<Spend> = {}): Spend {
  const counts = { runs: 1, inputTokens: 10, outputTokens: 5, cachedInputTokens: 3, reasoningTokens: 2 };
  return {
    tenant: TENANT,
    user: null,
    agent: "support",
    model: "m",
    day: today(),
    ...counts,
    estimatedTokens: 1,
    cacheWriteTokens: 0,
    pricedTokens: 0,
    nanoDollars: 0,
    ...fields,
  };
}

export function entry(fields: Partial<AuditRecord> = {}): AuditRecord {
  const { runId = null } = fields;
  return {
    tenant: TENANT,
    id: auditId(runId ?? "run_", crypto.randomUUID()),
    at: at(1000),
    action: "block",
    hook: "policy",
    point: "beforeTool",
    enforced: true,
    agent: "support",
    user: null,
    runId,
    threadId: null,
    ...fields,
  };
}

/** A whole run that makes one change. */
export async function changed(store: Store, change: Change, fields?: Fields, options?: CreateOptions) {
  const record = await start(store, fields, options);
  await write(store, record, { ...change, record: withStatus(record, "completed") });
  return record;
}

type ReadPage<T> = (query: { limit: number; cursor?: string }) => Promise<Page<T> | null>;

export async function pagesOf<T>(read: ReadPage<T>, limit: number): Promise<T[][]> {
  const pages: T[][] = [];
  for (let cursor: string | undefined; ; ) {
    const page = (await read({ limit, cursor }))!;
    pages.push(page.data);
    if (page.nextCursor === null) return pages;
    if (!/^\d{1,15}(\.\d{1,15})?$/.test(page.nextCursor)) throw new Error(`A cursor was ${page.nextCursor}`);
    cursor = page.nextCursor;
  }
}

/** Reads a list of small entries two at a time. */
export async function everyPage<T>(read: ReadPage<T>): Promise<T[]> {
  const pages = await pagesOf(read, 2);
  if (pages.slice(0, -1).some(({ length }) => length !== 2)) throw new Error("A page was not full");
  return pages.flat();
}

/** Prunes to the end, and gives the paused runs that were handed back. */
export async function pruneAll(store: Store, time: number): Promise<RunRecord[]> {
  const found = new Map<string, RunRecord>();
  for (;;) {
    const { more, paused } = await store.prune(time);
    for (const record of paused) found.set(record.run.id, record);
    if (!more) return [...found.values()];
  }
}

export async function eraseAll(store: Store, user: string) {
  for (;;) {
    const erasure = await store.eraseUser(TENANT, user);
    if (erasure.outcome !== "more") return erasure;
  }
}

export async function itemsOf(store: Store, runId: string) {
  return (await pagesOf((query) => store.runItemPage(runId, query), 1000)).flat();
}
