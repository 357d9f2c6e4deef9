import { useCallback, useEffect, useState } from "preact/hooks";

export interface Loaded<T> {
  /** The latest that was loaded. It is kept through a reload, and through a failure of one. */
  value?: T;
  error?: Error;
  reload(): void;
}

/** Loads when `key` changes, and again every `everyMs` while the page can be seen. */
export function useLoad<T>(load: (signal: AbortSignal) => Promise<T>, key: unknown, everyMs?: number): Loaded<T> {
  const [state, setState] = useState<{ key: unknown; value?: T; error?: Error }>({ key });
  const [round, setRound] = useState(0);

  useEffect(() => {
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
      again();
    };
    void attempt();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [key, everyMs, round]);

  const reload = useCallback(() => setRound((last) => last + 1), []);
  return { ...(state.key === key && { value: state.value, error: state.error }), reload };
}
