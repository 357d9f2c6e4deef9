import { describeThrown, type Log } from "../runtime/process/log.ts";

/** The shell's convention: 128 and the signal's number. */
const SIGNALS = { SIGINT: 130, SIGTERM: 143 } as const;

/** One Ctrl-C arrives twice under npm: from the terminal, and again when npm passes it on. */
const ECHO_MS = 100;

/** Resolves with the first signal to stop. A second one ends the process at once. */
export function stopSignal(): Promise<string> {
  let first: number | undefined;
  return new Promise((resolve) => {
    for (const [signal, code] of Object.entries(SIGNALS)) {
      process.on(signal, () => {
        first ??= performance.now();
        if (performance.now() - first > ECHO_MS) process.exit(code);
        resolve(signal);
      });
    }
  });
}

/**
 * A promise or a timer that a hook or a tool left behind belongs to no run. By default its failure would end every run,
 * and print a message that has passed no filter.
 */
export function surviveStrayErrors(log: Log): void {
  process.on("unhandledRejection", (thrown) => log("error", "unhandled rejection", { error: describeThrown(thrown) }));
  process.on("uncaughtException", (thrown) => log("error", "uncaught exception", { error: describeThrown(thrown) }));
}
