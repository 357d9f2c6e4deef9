import type { Item, Thread } from "../schema/runs.ts";
import type { RunStatus } from "../schema/terms.ts";
import { pageOfLines } from "./pages.ts";
import { type Frames, type RunRecord, StoreError } from "./store.ts";

/** Text as a column holds it: escaped as in JSON, because databases cut or refuse NUL and lone surrogates. */
export function escapeText(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

export function unescapeText(column: string): string {
  return readJson(`"${column}"`);
}

/** A record, and what is copied out of it to be searched by. */
export function recordColumns(record: RunRecord): {
  status: RunStatus;
  endedAt: number | null;
  expiresAt: number | null;
  record: string;
} {
  const { status, endedAt } = record.run;
  return {
    status,
    endedAt: endedAt === null ? null : Date.parse(endedAt),
    expiresAt: status === "paused" && record.expiresAt !== null ? Math.ceil(record.expiresAt) : null,
    record: JSON.stringify(record),
  };
}

export function readRecord(row: { record: string }): RunRecord {
  return readJson(row.record);
}

export function readItem(row: { item: string }): Item {
  return readJson(row.item);
}

export interface ThreadRow {
  seq: number;
  thread: string;
  created: number;
  updated: number;
}

export function readThread({ thread, created, updated }: ThreadRow): Thread {
  const iso = (time: number) => new Date(time).toISOString();
  return { id: unescapeText(thread), createdAt: iso(created), updatedAt: iso(updated) };
}

function readJson<T>(text: string): T {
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

/** The frames after id `after`, from consecutive rows that all end after it. */
export function fromFrameRows(rows: readonly Omit<FrameRow, "first">[], after: number): Frames {
  const lines = rows.flatMap((row) => row.lines.split("\n"));
  return { first: after + 1, lines: lines.slice(after - (rows.at(-1)?.last ?? after)) };
}
