import type { PageQuery } from "../schema/requests.ts";
import type { Page } from "../schema/runs.ts";
import { nextTurn } from "../util/pace.ts";

/** A page of frames ends once it holds this many characters. */
export const FRAME_PAGE_SIZE = 256 * 1024;

/** A page of runs, threads or items ends once it holds this many characters of JSON. */
export const PAGE_SIZE = 1024 * 1024;

/** A history is read in pages of at most this many items. */
export const HISTORY_PAGE = { limit: 1000 };

/** How many runs one call of `adopt` gives, and how many threads one slice of a deletion looks at. */
export const SLICE = 200;

/** A slice of a deletion ends with the run that takes it past this many rows. */
export const SLICE_ROWS = 2000;

/** A newest-first page holds the sequence numbers below this one. */
export function below({ cursor }: PageQuery): number {
  return cursor === undefined ? Number.MAX_SAFE_INTEGER : Number(cursor);
}

/** An oldest-first page holds the sequence numbers above this one. */
export function above({ cursor }: PageQuery): number {
  return Number(cursor ?? 0);
}

/**
 * Makes a page of `rows`, which must include one more row than the page takes if there is a next page.
 * A cursor is the sequence number of a page's last row. A row with no `size` is measured by its entry's JSON.
 */
export function toPage<Row extends { seq: number; size?: number }, T>(
  rows: Iterable<Row>,
  { limit }: PageQuery,
  read: (row: Row) => T,
): Page<T> {
  const data: T[] = [];
  let size = 0;
  let last = 0;
  for (const row of rows) {
    if (data.length === limit || size >= PAGE_SIZE) return { data, nextCursor: String(last) };
    const entry = read(row);
    data.push(entry);
    size += row.size ?? JSON.stringify(entry).length;
    last = row.seq;
  }
  return { data, nextCursor: null };
}

/** The entries of a history's first page and of all that follow it. Other requests get a turn between two pages. */
export async function allPages<T>(first: Page<T>, read: (query: PageQuery) => Promise<Page<T>>): Promise<T[]> {
  for (let page = first; page.nextCursor !== null; first.data.push(...page.data)) {
    await nextTurn();
    page = await read({ ...HISTORY_PAGE, cursor: page.nextCursor });
  }
  return first.data;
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
