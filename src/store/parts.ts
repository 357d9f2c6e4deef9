import { createPacer, type Pacer } from "../util/pace.ts";
import { sizeOf } from "./pages.ts";
import type { Change, StoredBlob, StoredItem } from "./store.ts";

/*
 * A commit is shared by many runs, so what one run adds to it must be bounded. Sizes here are roughly bytes.
 */

/** A part takes no more blobs or items once it is this large. */
export const PART_SIZE: number = 1024 * 1024;

/** Parts of this size or more queue apart, so that they do not hold up the small commits of streams. */
export const LARGE: number = 256 * 1024;

/** Only a single value makes a part this large. It is committed alone. */
export const HUGE: number = 4 * PART_SIZE;

/** Writing a row and its index entries costs about as much as writing this many bytes. */
export const ROW_SIZE = 2048;

export interface ItemRow extends StoredItem {
  json: string;
}

/** What one commit takes of a change. */
export interface Part extends Change {
  items?: ItemRow[];
}

/** Resolves false if the run is no longer this writer's. */
type CommitPart = (part: Part, size: number) => Promise<boolean>;

/**
 * Commits a change, as one part unless its blobs and items fill one. Those then go ahead in parts of their own, blobs
 * first, so that nothing stored refers to what is not. The frames, the record and the rest always share the last part.
 * So do the items of a run that keeps checkpoints, since it must not be resumed with items that no checkpoint knows,
 * and those that go with a rewind, since a thread must not have both an edit and what that replaces.
 */
export function writeInParts(change: Change, commit: CommitPart): Promise<boolean> {
  if (!change.blobs && !change.items) return commit(change as Part, sizeOfRest(change));
  return writeFrom(0, 0, change, commit);
}

function writeFrom(blob: number, item: number, change: Change, commit: CommitPart, pace?: Pacer): Promise<boolean> {
  const blobs: StoredBlob[] = [];
  const items: ItemRow[] = [];
  for (let size = 0; ; ) {
    const nextBlob = change.blobs?.[blob + blobs.length];
    const nextItem = change.items?.[item + items.length];
    const mayGoAhead = items.length === 0 || !(change.checkpoint || change.record?.resume || change.rewind);
    if (size >= PART_SIZE && mayGoAhead) {
      const paced = pace ?? createPacer();
      return commit({ blobs, items }, size).then(async (written) => {
        await paced();
        return written && writeFrom(blob + blobs.length, item + items.length, change, commit, paced);
      });
    }
    if (nextBlob) {
      blobs.push(nextBlob);
      // It also has a row that links it to the run.
      size += 2 * ROW_SIZE + nextBlob.bytes.length;
    } else if (nextItem) {
      const json = JSON.stringify(nextItem.item);
      items.push({ item: nextItem.item, hidden: nextItem.hidden, json });
      size += ROW_SIZE + json.length;
    } else return commit({ ...change, blobs, items }, size + sizeOfRest(change));
  }
}

function sizeOfRest({ frames, record, checkpoint, audit }: Change): number {
  const sealed = (record?.sealed?.length ?? 0) + (checkpoint?.sealed.length ?? 0);
  return (
    (frames ? sizeOf(frames.lines) : 0) + (record?.run.output.length ?? 0) + sealed + (audit?.length ?? 0) * ROW_SIZE
  );
}

/**
 * Gives a function that adds a job to a queue. `work` is given one group of jobs at a time, of at most the size `most`.
 * When the queue was idle, `defer` schedules the start, so that more jobs can gather.
 */
export function groupQueue<T extends { size: number }>(
  most: number,
  defer: (start: () => void) => void,
  work: (group: T[], waiting: T[]) => Promise<void>,
): (job: T) => void {
  const waiting: T[] = [];
  let isDraining = false;
  async function drain(): Promise<void> {
    while (waiting.length > 0) await work(takeGroup(waiting, most), waiting);
    isDraining = false;
  }
  return (job) => {
    waiting.push(job);
    if (!isDraining) defer(drain);
    isDraining = true;
  };
}

/** Takes the writes of the next commit from the front of a queue: the first, and those after it that fit. */
export function takeGroup<T extends { size: number }>(waiting: T[], most: number): T[] {
  let total = 0;
  const end = waiting.findIndex(({ size }, i) => {
    total += size;
    return i > 0 && total > most;
  });
  return waiting.splice(0, end < 0 ? waiting.length : end);
}
