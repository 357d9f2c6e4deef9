/** How long work may keep the event loop before other requests get a turn. */
const TURN_MS = 2;

/** How much of a long text is read between two looks at the clock. */
export const SLICE_LENGTH = 4096;

/** Call it after each piece of work, and await what it gives, if anything. */
export type Pacer = () => Promise<void> | undefined;

const { setImmediate: immediate } = globalThis as { setImmediate?: (resume: () => void) => unknown };
let turns = 0;

/**
 * A timer idles for a millisecond, so it is mostly for engines with no `setImmediate`. But Deno looks at its sockets
 * only when it idles, or after some sixty turns, so there every eighth turn is a timer.
 */
function defer(resume: () => void): void {
  if (!immediate || ("Deno" in globalThis && ++turns % 8 === 0)) setTimeout(resume);
  else immediate(resume);
}

export const nextTurn = (): Promise<void> => new Promise((resolve) => defer(resolve));

/** How many characters of a stream may pass between two turns, and how many an event counts as besides its own. */
const TURN_CHARS = 2 ** 19;
const EVENT_CHARS = 256;

/**
 * Tells when a stream is due to give other requests a turn. It goes by how much has passed, because a stream mostly
 * waits, and by the clock every delta would be due.
 */
export class StreamPace {
  #chars = 0;

  isDueAfter(events: number, chars = 0): boolean {
    this.#chars += events * EVENT_CHARS + chars;
    if (this.#chars < TURN_CHARS) return false;
    this.#chars = 0;
    return true;
  }
}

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

/**
 * Work that may be long, written as a generator. Each `yield` is a place where other requests may get a turn. Unlike an
 * async function, it needs no promise unless they do. On a path that every run takes, declare it outside other
 * functions: each new generator function has a prototype of its own, for which the engine compiles its callers again.
 */
export type Steps<T> = Generator<undefined, T, undefined>;

/** Does the work, and gives other requests a turn when it has kept them waiting. Short work ends synchronously. */
export function inSlices<T>(steps: Steps<T>, signal?: AbortSignal): T | Promise<T> {
  const pace = createPacer(signal);
  for (;;) {
    const step = steps.next();
    const turn = pace();
    if (turn) return turn.then(() => (step.done ? step.value : finish(steps, pace)));
    if (step.done) return step.value;
  }
}

async function finish<T>(steps: Steps<T>, pace: Pacer): Promise<T> {
  for (;;) {
    const step = steps.next();
    const turn = pace();
    if (turn) await turn;
    if (step.done) return step.value;
  }
}

/** Like `inSlices`, but the work has its first 20 ms at once, so that for any ordinary input it ends synchronously. */
export function inSlicesIfLong<T>(steps: Steps<T>, signal?: AbortSignal): T | Promise<T> {
  for (let until: number | undefined; ; ) {
    const step = steps.next();
    if (step.done) return step.value;
    until ??= performance.now() + 20;
    if (performance.now() > until) return inSlices(steps, signal);
  }
}

/** Does the work with no turn, for a caller that cannot wait and knows it to be short. */
export function atOnce<T>(steps: Steps<T>): T {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}

let smallJobs = 0;

/** Whether to end a step after one more small job. A step for each would cost as much as the jobs do. */
export const isStepDue = (): boolean => (++smallJobs & 15) === 0;

/** `items.map(map)`, where each is a small job. */
export function* mapInSteps<T, U>(items: readonly T[], map: (item: T, index: number) => U): Steps<U[]> {
  const mapped: U[] = [];
  for (let i = 0; i < items.length; i++) {
    mapped.push(map(items[i] as T, i));
    if (isStepDue()) yield;
  }
  return mapped;
}

/** `items.map(map)`, where each may take steps of its own. */
export function* mapEach<T, U>(items: readonly T[], map: (item: T, index: number) => Steps<U>): Steps<U[]> {
  const mapped: U[] = [];
  for (let i = 0; i < items.length; i++) {
    mapped.push(yield* map(items[i] as T, i));
    if (isStepDue()) yield;
  }
  return mapped;
}

/** Enough that a few slow tasks hold up no others, and few enough to bound what they keep in memory. */
const MAX_CONCURRENT = 64;

/** Works through a list, several at a time. Every item is tried, and then the first failure is thrown. */
export async function forEachConcurrently<T>(
  items: Iterable<T>,
  work: (item: T) => Promise<unknown>,
  most = MAX_CONCURRENT,
): Promise<void> {
  const queue = [...items].reverse();
  const failures: unknown[] = [];
  const pace = createPacer();
  const worker = async () => {
    while (queue.length > 0) {
      await work(queue.pop() as T).catch((error) => failures.push(error));
      await pace();
    }
  };
  await Promise.all(Array.from({ length: Math.min(queue.length, most) }, worker));
  if (failures.length > 0) throw failures[0];
}
