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

/**
 * Runs are numbered in the order of their times, give or take a write's delay and the skew of instances' clocks. A store
 * notes a clock step wherever a run's time is more than this before that of the run ahead of it.
 */
export const CLOCK_STEP_MS = 10_000;

/** Between two clock steps, no run is taken to be more than this much older than one with a lower number. */
const DISORDER_MS = 6 * CLOCK_STEP_MS;

/** A search stops once it has narrowed a bound to this many numbers, since a filter reads so few as quickly. */
const NEAR_ENOUGH = 512;

/** A page holds the runs created from the time `first` to `last`. Their numbers are between `after` and `before`. */
export interface RunRange {
  first: number;
  last: number;
  after: number;
  before: number;
}

/** What a store can tell of its runs' times, for all tenants together. */
export interface RunTimes {
  /** The number and time of the latest run whose number is at most `seq`. */
  upTo(seq: number): Promise<{ seq: number; at: number } | undefined>;
  /** The numbers of the first and last runs at which the clock stepped back from after `from`, and to `to` or before. */
  steps(from: number, to: number): Promise<ClockSteps | undefined>;
}

export interface ClockSteps {
  first: number | null;
  last: number | null;
}

/**
 * Finds a query's days among the runs' numbers by binary search, so that no index of times is written for every run.
 * Each bound is looked for beyond the outermost clock step that could hide a run from the search.
 */
export async function rangeOf(query: RunQuery, times: RunTimes): Promise<RunRange> {
  const [first, last] = timeRange(query);
  const range = { first, last, after: 0, before: below(query) };
  if (!hasDates(query)) return range;
  const end = ((await times.upTo(range.before - 1))?.seq ?? 0) + 1;
  const [early, late] = [first - DISORDER_MS, last + DISORDER_MS];
  const steps = await times.steps(early, late);

  async function around(time: number, start: number, stop: number): Promise<{ low: number; high: number }> {
    let [low, high] = [start, Math.min(stop, end)];
    while (high - low > NEAR_ENOUGH) {
      const middle = Math.floor((low + high) / 2);
      const run = await times.upTo(middle);
      if (run && run.seq >= start && run.at > time) high = run.seq;
      else low = middle;
    }
    return { low, high };
  }

  if (query.from !== undefined) range.after = (await around(early, 0, steps?.first ?? end)).low;
  if (query.to !== undefined) range.before = (await around(late, steps?.last ?? 0, end)).high;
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
