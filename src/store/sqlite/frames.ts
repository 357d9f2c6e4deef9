import { FRAME_PAGE_SIZE, sizeOf } from "../pages.ts";
import { type FrameRow, fromFrameRows, toFrameRows } from "../rows.ts";
import { type Frames, StoreError } from "../store.ts";
import type { Connection } from "./connection.ts";

/*
 * A row for each small batch would write a page for every stream in every commit. Instead, all the small batches of
 * a commit share one row of the journal. A run's frames move to rows of its own when enough have gathered, and are
 * read from memory until then. The journal itself is read only after a crash.
 */

/** In characters: how much of a run gathers before it gets a row, and how much the journal keeps. */
const TAIL_SIZE = 8 * 1024;
const JOURNAL_SIZE = 4 * 1024 * 1024;
/** The journal is trimmed a segment at a time. Emptying all of it would hold up every stream for some 60 ms. */
const SEGMENT_SIZE = 64 * 1024;

/** A row's `position` is its run's `seq` in the high 32 bits, and the id of its last frame in the low ones. */
const LAST_ID = 0xffffffff;
const OF_RUN = `position BETWEEN ?1 << 32 AND ?1 << 32 | ${LAST_ID}`;

/** The committed frames of a running run that are only in the journal so far. */
interface Tail extends Frames {
  size: number;
  /** They are all in journal rows after this one. */
  afterRow: number;
}

/** Consecutive rows of the journal. */
interface Segment {
  /** How much had been written before it. */
  offset: number;
  lastRow: number;
  oldestRun: number;
}

/** What a transaction returns: the change to memory, which must wait until the commit has succeeded. */
export type AfterCommit<T = void> = () => T;

/** A row, and how many bytes it holds. */
export interface Sized<Key> {
  key: Key;
  size: number;
}

export interface FrameLog {
  /** Runs `work`, which may append once to each run, in a transaction. */
  transaction<T>(work: () => T): T;
  /** Notes that a run is new, so that its first append need not look for stored frames. */
  begin(run: number): void;
  /** `isLast` is true when the run pauses or ends, and moves all its frames out of the journal. */
  append(run: number, frames: Frames | undefined, isLast: boolean): AfterCommit;
  read(run: number, after: number): Frames;
  /** A run's first rows, each by the id of its last frame. */
  rows(run: number, most: number): Sized<number>[];
  /** Deletes a run's rows, up to the frame `last`. The journal may still hold copies of them: see `mayBeInJournal`. */
  remove(run: number, last?: number): void;
  mayBeInJournal(run: number): boolean;
  /** Drops the segments that the journal has outgrown, in a transaction of its own. */
  trimJournal(): void;
  emptyJournal(): AfterCommit;
}

export function openFrameLog(db: Connection): FrameLog {
  const tails = new Map<number, Tail>();
  let segments: Segment[] = [];
  let lastRow = 0;
  let written = 0;
  /** The journal row that this transaction will add. */
  let entries = "";
  let oldestRun = Number.POSITIVE_INFINITY;

  function startTail(run: number, first: number): Tail {
    const tail = { first, lines: [], size: 0, afterRow: lastRow };
    tails.set(run, tail);
    return tail;
  }

  function tailOf(run: number): Tail {
    const known = tails.get(run);
    if (known) return known;
    const last = db.value<number>(`SELECT max(position) & ${LAST_ID} FROM frames WHERE ${OF_RUN}`, run);
    return startTail(run, (last ?? 0) + 1);
  }

  function insert(run: number, frames: Frames): void {
    for (const { last, lines } of toFrameRows(frames)) {
      db.run("INSERT INTO frames VALUES (? << 32 | ?, ?)", run, last, lines);
    }
  }

  function addRow(): void {
    db.runLast("INSERT INTO journal VALUES (?, ?)", ++lastRow, entries);
    const segment = segments.at(-1);
    if (segment && written - segment.offset < SEGMENT_SIZE) {
      segment.lastRow = lastRow;
      segment.oldestRun = Math.min(segment.oldestRun, oldestRun);
    } else segments.push({ offset: written, lastRow, oldestRun });
    written += entries.length;
  }

  /**
   * Deletes the journal up to and including `row`, after giving rows of their own to the frames that were only there.
   */
  function dropThrough(row: number): AfterCommit {
    const moved = [...tails].filter(([, { afterRow }]) => afterRow < row);
    for (const [run, tail] of moved) insert(run, tail);
    db.run("DELETE FROM journal WHERE seq <= ?", row);
    return () => {
      for (const [run] of moved) tails.delete(run);
      segments = segments.filter((segment) => segment.lastRow > row);
    };
  }

  const emptyJournal = () => dropThrough(Number.MAX_SAFE_INTEGER);

  const journal = db.all<{ entries: string }>("SELECT entries FROM journal ORDER BY seq");
  for (const row of journal) {
    for (const [, run, id, line = ""] of row.entries.matchAll(/(\d+) (\d+) ([^\n]*)\n/g)) {
      const tail = tailOf(Number(run));
      if (Number(id) === tail.first + tail.lines.length) tail.lines.push(line);
    }
  }
  if (journal.length > 0) db.transaction(emptyJournal)();

  return {
    transaction: (work) =>
      db.transaction(() => {
        entries = "";
        oldestRun = Number.POSITIVE_INFINITY;
        const result = work();
        if (entries) addRow();
        return result;
      }),

    begin: (run) => void startTail(run, 1),

    append(run, frames, isLast) {
      const tail = tailOf(run);
      const lines = frames?.lines ?? [];
      let id = tail.first + tail.lines.length;
      if (frames && frames.first !== id) throw new StoreError(`expected frame ${id}, and was given ${frames.first}`);

      const size = tail.size + sizeOf(lines);
      // New runs share the table's last page, so their first frames cost less there than in the journal.
      if (isLast || id === 1 || size >= TAIL_SIZE) {
        insert(run, { first: tail.first, lines: tail.lines.concat(lines) });
        return () => (isLast ? tails.delete(run) : startTail(run, id + lines.length));
      }

      for (const line of lines) entries += `${run} ${id++} ${line}\n`;
      oldestRun = Math.min(oldestRun, run);
      return () => {
        tail.lines.push(...lines);
        tail.size = size;
      };
    },

    read(run, after) {
      const tail = tails.get(run);
      if (tail && after + 1 >= tail.first) return { first: after + 1, lines: tail.lines.slice(after + 1 - tail.first) };

      const rows: Omit<FrameRow, "first">[] = [];
      for (let size = 0; size < FRAME_PAGE_SIZE; ) {
        const row = db.get<Omit<FrameRow, "first">>(
          `SELECT position & ${LAST_ID} AS last, lines FROM frames
          WHERE position > ?1 << 32 | ?2 AND position <= ?1 << 32 | ${LAST_ID} ORDER BY position LIMIT 1`,
          run,
          rows.at(-1)?.last ?? Math.min(after, LAST_ID),
        );
        if (!row) {
          const { first, lines } = fromFrameRows(rows, after);
          return { first, lines: lines.concat(tail?.lines ?? []) };
        }
        rows.push(row);
        size += row.lines.length;
      }
      return fromFrameRows(rows, after);
    },

    rows: (run, most) =>
      db.all(
        `SELECT position & ${LAST_ID} AS key, octet_length(lines) AS size FROM frames WHERE ${OF_RUN}
        ORDER BY position LIMIT ?2`,
        run,
        most,
      ),
    remove: (run, last = LAST_ID) =>
      db.run("DELETE FROM frames WHERE position BETWEEN ?1 << 32 AND ?1 << 32 | ?2", run, last),
    mayBeInJournal: (run) => segments.some((segment) => run >= segment.oldestRun),
    trimJournal() {
      const outgrown = segments.findLast(({ offset }) => written - offset > JOURNAL_SIZE);
      if (outgrown) db.transaction(() => dropThrough(outgrown.lastRow))();
    },
    emptyJournal,
  };
}
