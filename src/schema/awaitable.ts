export type Awaitable<T> = T | PromiseLike<T>;

export function isPromise<T>(value: Awaitable<T>): value is PromiseLike<T> {
  return typeof (value as { then?: unknown } | null | undefined)?.then === "function";
}

/** The longest delay that `setTimeout` honours. Beyond it, a timer fires at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;
