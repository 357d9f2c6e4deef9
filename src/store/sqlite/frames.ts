import { FRAME_PAGE_SIZE, sizeOf } from "../pages.ts";
import { type FrameRow, fromFrameRows, toFrameRows } from "../rows.ts";
import { type Frames, StoreError } from "../store.ts";
import type { Connection } from "./connection.ts";

/*
 * A row for each small batch would write a page for every stream in every commit. Instead, all the small batches of
 * a commit share one row of the journal. A run's frames move to rows of its own when enough have gathered, and are
 * read from memory until then. The journal itself is read only after a crash.
 */

/** In characters: how much of a run gathers before it gets a row, and how much of the journal before it is emptied. */
const TAIL_SIZE = 8 * 1024;
const JOURNAL_SIZE = 4 * 1024 * 1024;

/** A row's `position` is its run's `seq` in the high 32 bits, and the id of its last frame in the low ones. */
const LAST_ID = 0xffffffff;
const OF_RUN = `position BETWEEN ?1 << 32 AND ?1 << 32 | ${LAST_ID}`;

/** The committed frames of a running run that are only in the journal so far. */
interface Tail extends Frames {
  size: number;
}

/** What a transaction returns: the change to memory, which must wait until the commit has succeeded. */
export type AfterCommit<T = void> = () => T;

export interface FrameLog {
  /** Runs `work`, which may append once to each run, in a transaction. */
  transaction<T>(work: () => T): T;
  /** A new run has no frames to look for. */
  begin(run: number): void;
  /** `isLast` when the run pauses or ends. */
  append(run: number, frames: Frames | undefined, isLast: boolean): AfterCommit;
  read(run: number, after: number): Frames;
  /** The journal may still hold copies: see `mentions`. */
  remove(run: number): void;
  mentions(run: number): boolean;
  isJournalFull(): boolean;
  emptyJournal(): AfterCommit;
}

export function openFrameLog(db: Connection): FrameLog {
  const tails = new Map<number, Tail>();
  let entries = "";
  let journalSize = 0;
  let oldestRun = Number.POSITIVE_INFINITY;

  function tailOf(run: number): Tail {
    const known = tails.get(run);
    if (known) return known;
    const last = db.value<number>(`SELECT max(position) & ${LAST_ID} FROM frames WHERE ${OF_RUN}`, run);
    const tail = { first: (last ?? 0) + 1, lines: [], size: 0 };
    tails.set(run, tail);
    return tail;
  }

  function insert(run: number, frames: Frames): void {
    for (const { last, lines } of toFrameRows(frames)) {
      db.run("INSERT INTO frames VALUES (? << 32 | ?, ?)", run, last, lines);
    }
  }

  function emptyJournal(): AfterCommit {
    for (const [run, tail] of tails) insert(run, tail);
    db.run("DELETE FROM journal");
    return () => {
      tails.clear();
      journalSize = 0;
      oldestRun = Number.POSITIVE_INFINITY;
    };
  }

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
        const result = work();
        if (entries) db.runLast("INSERT INTO journal (entries) VALUES (?)", entries);
        journalSize += entries.length;
        return result;
      }),

    begin: (run) => void tails.set(run, { first: 1, lines: [], size: 0 }),

    append(run, frames, isLast) {
      const tail = tailOf(run);
      const lines = frames?.lines ?? [];
      let id = tail.first + tail.lines.length;
      if (frames && frames.first !== id) throw new StoreError(`expected frame ${id}, and was given ${frames.first}`);

      const size = tail.size + sizeOf(lines);
      if (isLast || size >= TAIL_SIZE) {
        insert(run, { first: tail.first, lines: tail.lines.concat(lines) });
        return () => tails.delete(run);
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
        if (!row) return { first: after + 1, lines: fromFrameRows(rows, after).lines.concat(tail?.lines ?? []) };
        rows.push(row);
        size += row.lines.length;
      }
      return fromFrameRows(rows, after);
    },

    remove: (run) => db.run(`DELETE FROM frames WHERE ${OF_RUN}`, run),
    mentions: (run) => run >= oldestRun,
    isJournalFull: () => journalSize >= JOURNAL_SIZE,
    emptyJournal,
  };
}
