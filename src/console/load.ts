import { useCallback, useEffect, useState } from "preact/hooks";
import type { HooklineError } from "../client/http.ts";

export interface Loaded<T> {
  /** The last value that was loaded. It is kept during a reload, and if a reload fails. */
  value?: T;
  error?: Error;
  reload(): void;
}

interface Options<T> {
  /** Reloads at this interval while the page is visible. It stops if the server answers `not_found`. */
  everyMs?: number;
  /** Whether a value will never change. */
  isFinal?(value: T): boolean;
  /** Stands in until the first load. */
  initial?: T;
}

/** Loads when `key` changes. */
export function useLoad<T>(
  load: (signal: AbortSignal) => Promise<T>,
  key: unknown,
  { everyMs, isFinal, initial }: Options<T> = {},
): Loaded<T> {
  const [state, setState] = useState<{ key: unknown; value?: T; error?: Error }>({ key });
  const [round, setRound] = useState(0);
  const { value = initial, error } = state.key === key ? state : {};

  useEffect(() => {
    if (value !== undefined && isFinal?.(value)) return;
    const controller = new AbortController();
    const { signal } = controller;
    let timer: ReturnType<typeof setTimeout> | undefined;
    const again = () => {
      if (everyMs) timer = setTimeout(() => (document.hidden ? again() : attempt()), everyMs);
    };
    const attempt = async () => {
      const outcome = await load(signal).then(
        (value) => ({ value, error: undefined }),
        (error: Error) => ({ error }),
      );
      if (signal.aborted) return;
      setState((last) => ({ ...(last.key === key && last), key, ...outcome }));
      if ("value" in outcome ? !isFinal?.(outcome.value) : !isMissing(outcome.error)) again();
    };
    void attempt();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [key, everyMs, round]);

  const reload = useCallback(() => setRound((last) => last + 1), []);
  return { value, error, reload };
}

/** Gives a function that draws the component again, for state that is changed in place. */
export function useRedraw(): () => void {
  const [, setDraws] = useState(0);
  return () => setDraws((draws) => draws + 1);
}

export function codeOf(error: unknown): string | undefined {
  return (error as HooklineError | undefined)?.code;
}

/** Whether the server answered `not_found`: either the thing is gone, or this caller may not see it. */
export function isMissing(error: unknown): boolean {
  return codeOf(error) === "not_found";
}

export function unlessMissing(error: unknown): undefined {
  if (!isMissing(error)) throw error;
}
