import type { Frame } from "../../schema/events.ts";
import { FRAME_PAGE_SIZE, sizeOf } from "../../store/pages.ts";
import type { Frames, Store } from "../../store/store.ts";
import type { Batch } from "./feed.ts";

const MOST_KEPT_CHARS = 32 * 2 ** 20;
/** What is kept is let go when nobody has asked for any of it for this long. */
const KEEP_MS = 5000;

/** A frame is as long as the answer or result that it holds, so one may be many pages' worth. */
export const isLong = (line: string): boolean => line.length > FRAME_PAGE_SIZE;

const keyOf = (runId: string, after: number) => `${runId} ${after}`;

/**
 * Reads stored frames for all of a server's followers. A long frame is a page of its own, and the latest of those are
 * kept here, so that no follower needs to hold one, or to read it from the store for each part that its client takes.
 */
export class FramePages {
  readonly #store: Pick<Store, "frames">;
  readonly #reading = new Map<string, Promise<Batch>>();
  /** The least recently used comes first. */
  readonly #kept = new Map<string, Batch>();
  #chars = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(store: Pick<Store, "frames">) {
    this.#store = store;
  }

  /** The next frames after id `after`, with no lines only if there are none. Others may be given the same objects. */
  async read(runId: string, after: number): Promise<Batch> {
    const key = keyOf(runId, after);
    const kept = this.#kept.get(key);
    if (kept) return this.#keep(key, kept);
    const underWay = this.#reading.get(key);
    if (underWay) {
      // A read that began earlier may have just missed the frames that this follower was woken for.
      const shared = await underWay;
      return shared.lines.length > 0 ? shared : this.read(runId, after);
    }
    const reading = this.#readStore(runId, after).finally(() => this.#reading.delete(key));
    this.#reading.set(key, reading);
    return reading;
  }

  async #readStore(runId: string, after: number): Promise<Batch> {
    const { first, lines } = await this.#store.frames(runId, after);
    const at = lines.findIndex(isLong);
    if (at < 0) return parse({ first, lines });
    const long = this.#keep(keyOf(runId, after + at), parse({ first: first + at, lines: lines.slice(at, at + 1) }));
    // The store cannot give the frames before a long one without reading that too.
    return at === 0 ? long : this.#keep(keyOf(runId, after), parse({ first, lines: lines.slice(0, at) }));
  }

  #keep(key: string, page: Batch): Batch {
    this.#drop(key);
    this.#chars += sizeOf(page.lines);
    for (const oldest of this.#kept.keys()) {
      if (this.#chars <= MOST_KEPT_CHARS) break;
      this.#drop(oldest);
    }
    this.#kept.set(key, page);

    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      for (const stale of this.#kept.keys()) this.#drop(stale);
    }, KEEP_MS);
    (this.#timer as { unref?(): void }).unref?.();
    return page;
  }

  #drop(key: string): void {
    this.#chars -= sizeOf(this.#kept.get(key)?.lines ?? []);
    this.#kept.delete(key);
  }
}

function parse({ first, lines }: Frames): Batch {
  return { first, lines, frames: lines.map((line): Frame => JSON.parse(line)) };
}
