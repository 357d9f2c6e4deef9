import type { Frame } from "../../schema/events.ts";
import { FRAME_PAGE_SIZE, sizeOf } from "../../store/pages.ts";
import type { Frames, Store } from "../../store/store.ts";
import { Mutex, sleep } from "../../util/async.ts";
import { nextTurn } from "../../util/pace.ts";
import { keepAlive } from "../../util/workerd.ts";
import type { Batch } from "./feed.ts";

const MAX_KEPT_CHARS = 32 * 2 ** 20;
/** A few followers' frames of this length fill what is kept. */
const HUGE_CHARS = MAX_KEPT_CHARS / 32;
/** A read of a huge frame holds up the next for no longer than this, so a store's timeouts do not add up. */
const HUGE_READ_MS = 100;
/** What is kept is let go when nobody has asked for any of it for this long. */
const KEEP_MS = 5000;

/** A follower that is given this much at once is catching up, and must take turns. */
const BACKLOG_CHARS = 16 * 1024;

/** A frame is as long as the answer or result that it holds, so one may be many pages' worth. */
export const isLong = (line: string): boolean => line.length > FRAME_PAGE_SIZE;

const keyOf = (runId: string, after: number) => `${runId} ${after}`;

/** The same object in all of one follower's reads. */
interface Follower {
  readonly runId: string;
}

interface Page extends Frames {
  /** A page is parsed in the turn of the first follower that is given it. */
  frames?: Frame[];
  /** It is a huge frame, or the frames before one. */
  isNearHuge?: boolean;
}

/**
 * Reads stored frames for all of a server's followers. A long frame is a page of its own, and the latest of those are
 * kept here, so that no follower needs to hold one, or to read it from the store for each part that its client takes.
 */
export class FramePages {
  readonly #store: Pick<Store, "frames">;
  readonly #reading = new Map<string, Promise<Page>>();
  /** The least recently used comes first. */
  readonly #kept = new Map<string, Page>();
  #chars = 0;
  #lastTurn: Promise<void> | undefined;
  /** The followers whose next frame is likely to be huge. Those come together, since an answer is repeated in three. */
  readonly #nearHuge = new WeakSet<Follower>();
  readonly #hugeReads = new Mutex();
  /** Who was last given a long frame. */
  #lastServed: Follower | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(store: Pick<Store, "frames">) {
    this.#store = store;
  }

  /** The next frames after id `after`, with no lines only if there are none. Others may be given the same objects. */
  async read(follower: Follower, after: number): Promise<Batch> {
    const page = await this.#share(follower, after);
    if (page.isNearHuge) this.#nearHuge.add(follower);
    else this.#nearHuge.delete(follower);
    // To wait here would hold the long frame, and a queue of followers could hold any number of them.
    if (page.lines.some(isLong)) return this.#readLong(follower, after, this.#ownTurn());
    if (sizeOf(page.lines) >= BACKLOG_CHARS) await this.#ownTurn();
    return parse(page);
  }

  /**
   * A long frame once more, for its next part. A follower keeps its turn until another is served: if each part went to
   * the back of the queue, the frame could be let go and read again for every one.
   */
  readAgain(follower: Follower, after: number): Promise<Batch> {
    return this.#readLong(follower, after, follower === this.#lastServed ? undefined : this.#ownTurn());
  }

  async #readLong(follower: Follower, after: number, turn: Promise<void> | undefined): Promise<Batch> {
    await turn;
    // All who wait for one read would be served in the turn in which it ends, so only the one who began it is.
    if (this.#reading.has(keyOf(follower.runId, after))) return this.read(follower, after);
    const page = await this.#share(follower, after);
    this.#lastServed = follower;
    return parse(page);
  }

  /** Gives each caller a turn of the event loop to itself, so other requests wait for one page however many followers there are. */
  #ownTurn(): Promise<void> {
    this.#lastTurn = this.#lastTurn?.then(nextTurn) ?? nextTurn();
    keepAlive?.(this.#lastTurn);
    return this.#lastTurn;
  }

  async #share(follower: Follower, after: number): Promise<Page> {
    const { runId } = follower;
    const key = keyOf(runId, after);
    const kept = this.#kept.get(key);
    if (kept) return this.#keep(key, kept);
    const underWay = this.#reading.get(key);
    if (underWay) {
      // A read that began earlier may have just missed the frames that this follower was woken for.
      const shared = await underWay;
      return shared.lines.length > 0 ? shared : this.#share(follower, after);
    }
    const read = this.#nearHuge.has(follower) ? this.#readQueued(runId, after) : this.#readStore(runId, after);
    const reading = read.finally(() => this.#reading.delete(key));
    this.#reading.set(key, reading);
    // Others may wait for this read after its own follower has left.
    keepAlive?.(reading);
    return reading;
  }

  /**
   * Huge frames are read one at a time, each after the followers that are queued have had their turns. If they were
   * read all at once, each would be let go to make room for the others before anybody had been given it.
   */
  #readQueued(runId: string, after: number): Promise<Page> {
    const { promise, resolve } = Promise.withResolvers<Page>();
    void this.#hugeReads.take(async () => {
      await this.#ownTurn();
      resolve(this.#readStore(runId, after));
      await Promise.race([promise.catch(() => {}), sleep(HUGE_READ_MS)]);
    });
    return promise;
  }

  async #readStore(runId: string, after: number): Promise<Page> {
    const { first, lines } = await this.#store.frames(runId, after);
    const at = lines.findIndex(isLong);
    if (at < 0) {
      // While this waits, the followers that are queued with the previous page catch up, and share this read.
      if (sizeOf(lines) >= BACKLOG_CHARS) await this.#ownTurn();
      return { first, lines };
    }
    const line = lines[at] as string;
    const isNearHuge = line.length > HUGE_CHARS;
    const long = this.#keep(keyOf(runId, after + at), { first: first + at, lines: [line], isNearHuge });
    // The store cannot give the frames before a long one without reading that too.
    return at === 0 ? long : this.#keep(keyOf(runId, after), { first, lines: lines.slice(0, at), isNearHuge });
  }

  #keep(key: string, page: Page): Page {
    this.#drop(key);
    this.#chars += sizeOf(page.lines);
    for (const oldest of this.#kept.keys()) {
      if (this.#chars <= MAX_KEPT_CHARS) break;
      this.#drop(oldest);
    }
    this.#kept.set(key, page);

    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      for (const stale of this.#kept.keys()) this.#drop(stale);
    }, KEEP_MS);
    (this.#timer as { unref?(): void }).unref?.();
    keepAlive?.(sleep(KEEP_MS));
    return page;
  }

  #drop(key: string): void {
    this.#chars -= sizeOf(this.#kept.get(key)?.lines ?? []);
    this.#kept.delete(key);
  }
}

export function parse(page: Page): Batch {
  page.frames ??= page.lines.map((line): Frame => JSON.parse(line));
  return { first: page.first, lines: page.lines, frames: page.frames };
}
