import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { Log } from "../runtime/process/log.ts";
import { describeThrown } from "../util/thrown.ts";

/** Exit codes by the shell's convention: 128 plus the signal's number. */
const SIGNALS = { SIGINT: 130, SIGTERM: 143 } as const;

/** Signals this close together count as one. Under npm a Ctrl-C arrives twice: from the terminal, and from npm. */
const DUPLICATE_MS = 100;

/** Resolves with the first SIGINT or SIGTERM. A second one ends the process at once. */
export function stopSignal(): Promise<string> {
  let first: number | undefined;
  return new Promise((resolve) => {
    for (const [signal, code] of Object.entries(SIGNALS)) {
      process.on(signal, () => {
        first ??= performance.now();
        if (performance.now() - first > DUPLICATE_MS) process.exit(code);
        resolve(signal);
      });
    }
  });
}

/**
 * Logs the failure of a promise or a timer that a hook or a tool left behind. By default such a failure would end the
 * process, with every run in it, and print a message that has passed no filter.
 */
export function surviveStrayErrors(log: Log): void {
  process.on("unhandledRejection", (thrown) => log("error", "unhandled rejection", { error: describeSafely(thrown) }));
  process.on("uncaughtException", (thrown) => log("error", "uncaught exception", { error: describeSafely(thrown) }));
}

const BUILT_IN = [TypeError, RangeError, SyntaxError, ReferenceError, URIError, EvalError, AggregateError, Error];

/**
 * Gives only the error's built-in class and its positions in files that exist. The rest could be a model's text: code
 * that a model wrote can name its functions, its classes and, with `sourceURL`, its file.
 */
function describeSafely(thrown: unknown): { class: string; stack: string[] } {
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
