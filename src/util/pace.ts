/** How long filters may keep the event loop before other requests get a turn. */
const TURN_MS = 2;

/** How much of a long text is read between two looks at the clock. */
export const SLICE_LENGTH = 4096;

/** Call it after each piece of work, and await what it gives, if anything. */
export type Pacer = () => Promise<void> | undefined;

/** A timer would idle for a millisecond at each turn, so it is only for engines with no `setImmediate`. */
const defer: (resume: () => void) => unknown =
  (globalThis as { setImmediate?: (resume: () => void) => unknown }).setImmediate ?? setTimeout;

/** Shared by all pacers, since many short jobs in a row keep the event loop as one long job does. */
let spent = 0;

/** With a `signal`, a turn rejects once that is aborted. */
export function createPacer(signal?: AbortSignal): Pacer {
  let last = performance.now();
  /** Tasks that share a pacer all wait for the same turn, or the others would go on in place of the one that waits. */
  let turn: Promise<void> | undefined;
  return () => {
    if (turn) return turn;
    const now = performance.now();
    spent += now - last;
    last = now;
    if (spent < TURN_MS) return undefined;
    spent = 0;
    turn = new Promise((resolve, reject) =>
      defer(() => {
        turn = undefined;
        last = performance.now();
        if (signal?.aborted) reject(signal.reason);
        else resolve();
      }),
    );
    return turn;
  };
}
