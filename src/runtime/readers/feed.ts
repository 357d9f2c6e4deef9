import { type Frame, isTerminal } from "../../schema/events.ts";
import type { Frames } from "../../store/store.ts";

/** Committed frames, as objects and as the JSON that was stored. */
export interface Batch extends Frames {
  frames: Frame[];
  /** Only for one long stored frame: reads it again, so that it need not be held for a slow client. Null if it is gone. */
  again?(): Promise<Batch | null>;
}

/** A run's frames, at the reader's pace. Every route and protocol reads one of these, and nothing else. */
export interface Feed {
  /**
   * The next frames, the last of which is terminal. Null if the feed is over, or cut off by a shutdown. It never rejects,
   * and must not be called while a call is under way.
   */
  next(): Promise<Batch | null>;
  /** The reader has left. */
  close(): void;
}

export function singleFrame(id: number, frame: Frame): Batch {
  return { first: id, frames: [frame], lines: [JSON.stringify(frame)] };
}

/** Joins a live run to the request that started it. The run waits for `drained` before it reads more of the model. */
export class Pipe implements Feed {
  readonly #onLeave: () => void;
  #queue: Batch[] = [];
  #ended = false;
  #wakeReader: ((batch: Batch | null) => void) | undefined;
  #rest: Feed | undefined;
  #drained: PromiseWithResolvers<void> | undefined;

  constructor(onLeave: () => void) {
    this.#onLeave = onLeave;
  }

  send(batch: Batch): void {
    if (this.#ended) return;
    this.#ended = isTerminal(batch.frames.at(-1));
    const wake = this.#wakeReader;
    this.#wakeReader = undefined;
    if (wake) wake(batch);
    else this.#queue.push(batch);
  }

  /** The run goes on without this request, whose reader follows it from here on, if it is still there. */
  continueWith(follow: () => Feed): void {
    if (this.#ended) return;
    this.#rest = follow();
    const wake = this.#wakeReader;
    if (wake) void this.#rest.next().then(wake);
  }

  /** Settles when the reader has taken all that was sent, or has left. Undefined if there is nothing to wait for. */
  drained(): Promise<void> | undefined {
    if (this.#queue.length === 0) return undefined;
    this.#drained ??= Promise.withResolvers();
    return this.#drained.promise;
  }

  /** Stops the run waiting, whether or not the reader has caught up. */
  release(): void {
    this.#drained?.resolve();
    this.#drained = undefined;
  }

  next(): Promise<Batch | null> {
    const batch = this.#queue.shift();
    if (this.#queue.length === 0) this.release();
    if (batch || this.#ended) return Promise.resolve(batch ?? null);
    if (this.#rest) return this.#rest.next();
    return new Promise((resolve) => {
      this.#wakeReader = resolve;
    });
  }

  close(): void {
    const left = !this.#ended;
    this.#queue = [];
    this.#ended = true;
    this.#wakeReader?.(null);
    this.#rest?.close();
    this.release();
    if (left) this.#onLeave();
  }
}
