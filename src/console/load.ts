import { useCallback, useEffect, useState } from "preact/hooks";
import type { HooklineError } from "../client/http.ts";

export interface Loaded<T> {
  /** The latest that was loaded. It is kept through a reload, and through a failure of one. */
  value?: T;
  error?: Error;
  reload(): void;
}

interface Options<T> {
  /** Loads again at this pace while the page can be seen, unless the server says that there is no such thing. */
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

export function codeOf(error: unknown): string | undefined {
  return (error as HooklineError | undefined)?.code;
}

/** It is gone, or this caller may not see it. The server does not say which. */
export function isMissing(error: unknown): boolean {
  return codeOf(error) === "not_found";
}

export function unlessMissing(error: unknown): undefined {
  if (!isMissing(error)) throw error;
}
