import { needsNoEscapes } from "../schema/json.ts";
import type { RunSummary, Thread } from "../schema/runs.ts";
import { hasEnded, type RunStatus } from "../schema/terms.ts";
import { pageOfLines } from "./pages.ts";
import {
  type Frames,
  type KeptItem,
  type RunRecord,
  type SealedSample,
  type StoredThreadState,
  StoreError,
  type WaitingApprovals,
} from "./store.ts";

/** Text as a column holds it: escaped as in JSON, because databases cut or refuse NUL and lone surrogates. */
export function escapeText(text: string): string {
  return needsNoEscapes(text) ? text : JSON.stringify(text).slice(1, -1);
}

export function unescapeText(column: string): string {
  return readJson(`"${column}"`);
}

export const escapeOrNull = (text: string | null | undefined): string | null =>
  text === null || text === undefined ? null : escapeText(text);

export const unescapeOrNull = (column: string | null): string | null => (column === null ? null : unescapeText(column));

/** A record's JSON, the fields that queries filter by, and its sealed state, which is apart so that lists skip it. */
export function recordColumns(record: RunRecord): {
  status: RunStatus;
  endedAt: number | null;
  expiresAt: number | null;
  record: string;
  sealed: string | null;
} {
  const { status, endedAt } = record.run;
  return {
    status,
    endedAt: endedAt === null ? null : Date.parse(endedAt),
    expiresAt: status === "paused" && record.expiresAt !== null ? Math.ceil(record.expiresAt) : null,
    record: JSON.stringify(record.sealed === null ? record : { ...record, sealed: null }),
    sealed: record.sealed,
  };
}

/** The approvals that one run waits for. Those of an earlier format count from the run's start. */
export function approvalsOf({ run, pausedAt }: RunRecord): WaitingApprovals {
  const count = run.approvals.length;
  return { count, since: count > 0 ? (pausedAt ?? Date.parse(run.createdAt)) : null };
}

/** One unreadable row must not keep the rest from being opened. */
export function unlessDamaged<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof StoreError) return undefined;
    throw error;
  }
}

/** The users who decided one of a run's approvals, each once. */
export function decidersOf({ decisions }: RunSummary): string[] {
  return [...new Set(decisions.flatMap(({ by }) => (by === null ? [] : [by])))];
}

export interface RecordRow {
  record: string;
  sealed?: string | null;
  /** Escaped. It has a column so that rewinding a thread rewrites no JSON. */
  replacedBy?: string | null;
}

/** Fills in the fields that format 1 lacked, so that the migration need not rewrite every record. */
export function readRecord(row: RecordRow): RunRecord {
  const record = readJson<RunRecord>(row.record);
  const { run } = record;
  if (record.carry === undefined) {
    Object.assign(run, { user: null, model: null, toolRequests: [], decisions: [] });
    Object.assign(record, { owner: null, counted: hasEnded(run.status), carry: {} });
  }
  if (row.sealed) record.sealed = row.sealed;
  if (row.replacedBy) run.replacedBy = unescapeText(row.replacedBy);
  return record;
}

export function readItem(row: { item: string }): KeptItem {
  return readJson(row.item);
}

export function readThreadState({ hook, state }: StoredThreadState): StoredThreadState {
  return { hook: unescapeText(hook), state };
}

export function readSampledState(row: SealedSample["states"][number]): SealedSample["states"][number] {
  return { ...readThreadState(row), tenant: unescapeText(row.tenant), threadId: unescapeText(row.threadId) };
}

/** The text here is escaped. */
export interface ThreadRow {
  seq: number;
  thread: string;
  title: string | null;
  owner: string | null;
  created: number;
  updated: number;
}

export function readThread({ thread, title, owner, created, updated }: ThreadRow): Thread {
  return {
    id: unescapeText(thread),
    title: unescapeOrNull(title),
    user: unescapeOrNull(owner),
    createdAt: new Date(created).toISOString(),
    updatedAt: new Date(updated).toISOString(),
  };
}

export function readJson<T>(text: string): T {
  try {
    return JSON.parse(text);
  } catch {
    // The parser's own message would quote what is stored.
    throw new StoreError("a stored row is not valid JSON");
  }
}

/** Consecutive frames, one to a line, and their ids. */
export interface FrameRow {
  first: number;
  last: number;
  lines: string;
}

/** No row is much larger than a page, so reading from the middle of a run stays cheap. */
export function toFrameRows({ first, lines }: Frames): FrameRow[] {
  const rows: FrameRow[] = [];
  for (let start = 0; start < lines.length; ) {
    const page = pageOfLines(lines, start);
    rows.push({ first: first + start, last: first + start + page.length - 1, lines: page.join("\n") });
    start += page.length;
  }
  return rows;
}

/** The frames after id `after`, from consecutive rows that all end after it. A deletion may have taken the first. */
export function fromFrameRows(rows: readonly Omit<FrameRow, "first">[], after: number): Frames {
  const lines = rows.flatMap((row) => row.lines.split("\n"));
  const last = rows.at(-1)?.last ?? after;
  const wanted = lines.slice(after - last);
  return { first: last + 1 - wanted.length, lines: wanted };
}

/** A record of format 2 that has masks contains this text. Others may too, for example in a tool's input. */
export const MASKS_MARKER = '"masks":["';

/** The JSON of a record's `carry.masks`, or undefined if it has none or is damaged. */
export function masksOf(record: string): string | undefined {
  try {
    const { masks } = JSON.parse(record).carry;
    const hasMasks = Array.isArray(masks) && masks.length > 0 && masks.every((mask) => typeof mask === "string");
    return hasMasks ? JSON.stringify(masks) : undefined;
  } catch {
    return undefined;
  }
}
