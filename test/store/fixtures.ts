import type { RunStatus } from "../../src/schema/terms.ts";
import type { Change, RunRecord, Store, StoredItem } from "../../src/store/store.ts";

export const TENANT = "acme";
export const ALL = { limit: 1000 };

type Fields = Partial<Omit<RunRecord, "run">> & Partial<RunRecord["run"]> & { key?: string };

export function newRun({ tenant = TENANT, key, ...run }: Fields = {}): RunRecord {
  return {
    run: {
      id: `run_${crypto.randomUUID()}`,
      threadId: `thread_${crypto.randomUUID()}`,
      parentRunId: null,
      agent: "support",
      mode: "stream",
      status: "running",
      stopReason: null,
      output: "",
      usage: { inputTokens: 0, outputTokens: 0 },
      approvals: [],
      error: null,
      createdAt: new Date().toISOString(),
      endedAt: null,
      ...run,
    },
    tenant,
    epoch: 1,
    lastFrame: 0,
    idempotency: key === undefined ? null : { key, fingerprint: "f" },
    decided: [],
    expiresAt: null,
    sealed: null,
    trace: { hooks: [], spans: [] },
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

export async function start(store: Store, fields?: Fields, parentThreadId: string | null = null): Promise<RunRecord> {
  const record = newRun(fields);
  const { outcome } = await store.create(record, parentThreadId);
  if (outcome !== "created") throw new Error(`The run was ${outcome}`);
  return record;
}

export const write = (store: Store, { run, epoch }: RunRecord, change: Change) => store.write(run.id, epoch, change);

export const say = (store: Store, record: RunRecord, first: number, ...texts: unknown[]) =>
  write(store, record, { frames: { first, lines: texts.map(line) } });

export const end = (store: Store, record: RunRecord, status: RunStatus = "completed") =>
  write(store, record, { record: withStatus(record, status) });

/** A whole run that stores `text` as a frame and as an item. */
export async function finished(store: Store, text: string, fields?: Fields, parent: string | null = null) {
  const record = await start(store, fields, parent);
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
