import type { PageQuery } from "../schema/requests.ts";
import type { Page } from "../schema/runs.ts";

/** A page of frames ends once it holds this many characters. */
export const FRAME_PAGE_SIZE = 256 * 1024;

/** How many runs one call of `adopt` or `expired` gives, and how many threads one slice of `prune` deletes. */
export const SLICE = 200;

/** A newest-first page holds the sequence numbers below this one. */
export function below({ cursor }: PageQuery): number {
  return cursor === undefined ? Number.MAX_SAFE_INTEGER : Number(cursor);
}

/** An oldest-first page holds the sequence numbers above this one. */
export function above({ cursor }: PageQuery): number {
  return Number(cursor ?? 0);
}

/** `rows` must go past the limit if there are more. A cursor is the sequence number of a page's last row. */
export function toPage<Row extends { seq: number }, T>(
  rows: readonly Row[],
  { limit }: PageQuery,
  read: (row: Row) => T,
): Page<T> {
  const last = rows.length > limit ? rows[limit - 1] : undefined;
  return { data: rows.slice(0, limit).map(read), nextCursor: last ? String(last.seq) : null };
}

export function sizeOf(lines: readonly string[]): number {
  let size = 0;
  for (const line of lines) size += line.length;
  return size;
}

/** One page of `lines`, from index `start`. */
export function pageOfLines(lines: readonly string[], start: number): string[] {
  let end = start;
  for (let size = 0; end < lines.length && size < FRAME_PAGE_SIZE; end++) size += lines[end]?.length ?? 0;
  return lines.slice(start, end);
}
