import { type PageQuery, type RunQuery, timeRange } from "../schema/requests.ts";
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

/** Runs are numbered in the order of their times, give or take a write's delay and the skew of instances' clocks. */
const DISORDER_MS = 60_000;

/** A search stops once it has narrowed a bound to this many numbers, since a filter reads so few as quickly. */
const NEAR_ENOUGH = 512;

/** A page holds the runs that were created from `first` to `last`. Their numbers are all between the other two. */
export interface RunRange {
  first: number;
  last: number;
  after: number;
  before: number;
}

/** The number and time of the latest run, of any tenant, whose number is at most `seq`. */
export type RunProbe = (seq: number) => Promise<{ seq: number; at: number } | undefined>;

/** Finds a query's days among the runs' numbers by halving, so that no index of times is written for every run. */
export async function rangeOf(query: RunQuery, probe: RunProbe): Promise<RunRange> {
  const [first, last] = timeRange(query);
  const range = { first, last, after: 0, before: below(query) };
  if (!hasDates(query)) return range;
  const end = ((await probe(range.before - 1))?.seq ?? 0) + 1;

  async function around(time: number): Promise<{ low: number; high: number }> {
    let [low, high] = [0, end];
    while (high - low > NEAR_ENOUGH) {
      const middle = Math.floor((low + high) / 2);
      const run = await probe(middle);
      if (run && run.at > time) high = run.seq;
      else low = middle;
    }
    return { low, high };
  }

  if (query.from !== undefined) range.after = (await around(first - DISORDER_MS)).low;
  if (query.to !== undefined) range.before = (await around(last + DISORDER_MS)).high;
  return range;
}

export const hasDates = ({ from, to }: RunQuery): boolean => from !== undefined || to !== undefined;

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
