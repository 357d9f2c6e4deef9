import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { Log } from "../runtime/process/log.ts";
import { describeThrown } from "../util/thrown.ts";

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
  process.on("unhandledRejection", (thrown) => log("error", "unhandled rejection", { error: locate(thrown) }));
  process.on("uncaughtException", (thrown) => log("error", "uncaught exception", { error: locate(thrown) }));
}

const BUILT_IN = [TypeError, RangeError, SyntaxError, ReferenceError, URIError, EvalError, AggregateError, Error];

/**
 * Code that a model wrote can name its functions, its classes and, with `sourceURL`, its file. So this gives only the
 * built-in class, and places in files that exist.
 */
function locate(thrown: unknown): { class: string; stack: string[] } {
  try {
    const stack = describeThrown(thrown).stack.flatMap((frame) => {
      const [, file, position] =
        /(?:^at (?:async )?|\()((?:file:|\/|[A-Za-z]:\\).*?)((?::\d{1,6}){1,2})\)?$/.exec(frame) ?? [];
      const path = file?.startsWith("file:") ? fileURLToPath(file) : file && resolve(file);
      return path && existsSync(path) ? [`at ${path}${position}`] : [];
    });
    return { class: BUILT_IN.find((kind) => thrown instanceof kind)?.name ?? typeof thrown, stack };
  } catch {
    return { class: typeof thrown, stack: [] };
  }
}
