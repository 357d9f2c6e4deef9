import { type ChildProcess, spawn } from "node:child_process";
import process from "node:process";
import { setImmediate } from "node:timers/promises";
import { sleep } from "../../util/async.ts";
import type { Capture } from "./capture.ts";

export interface Execution {
  file: string;
  args: string[];
  cwd: string;
  env: Record<string, string | undefined>;
  stdin?: string;
  stdout: Capture;
  stderr: Capture;
  /** Ends the whole process group. */
  signal: AbortSignal;
  /** Set if `file` is a launcher, such as bubblewrap, which starts the program and reports on it through more pipes. */
  launcher?: { pipes: number; watch(child: ChildProcess): Launched };
}

type Exit = [code: number | null, signal: string | null];

/** The program that is being run: the child process, or what that has started if it is a launcher. */
export interface Launched {
  /** Signals it and its process group. */
  kill(signal: NodeJS.Signals): void;
  /** How it ended, given how the child did. Undefined if it never started. */
  exit(child: Exit): Exit | undefined;
}

export type ProcessEnding =
  | { state: "completed"; exitCode: number }
  /** `by` is the signal that killed the process, or null if it was stopped through `Execution.signal`. */
  | { state: "interrupted"; exitCode: number | null; by: string | null }
  /** `code` is the system's name for the error, such as ENOENT. */
  | { state: "failed"; code: string };

/** The `code` of a failure for which a launcher has written the cause to standard error. */
export const NOT_LAUNCHED = "ELAUNCH";

/** The time from SIGTERM to SIGKILL, in which a program can remove its lock files. */
const KILL_AFTER_MS = 250;
const DRAIN_ROUND_MS = 25;
const DRAIN_ROUNDS = 8;

const HAS_GROUPS = process.platform !== "win32";

/** Starting a process blocks the event loop, and one reply may call for thousands. So each start has its own turn. */
let lastTurn = Promise.resolve();

/** Runs a program in a process group of its own until it exits. Never rejects. */
export async function execute(execution: Execution): Promise<ProcessEnding> {
  const { file, args, cwd, env, stdin, signal, launcher } = execution;
  lastTurn = lastTurn.then(() => setImmediate());
  await lastTurn;
  try {
    signal.throwIfAborted();
    const input = stdin === undefined ? "ignore" : "pipe";
    const outputs = Array<"pipe">(2 + (launcher?.pipes ?? 0)).fill("pipe");
    const child = spawn(file, args, { cwd, env, stdio: [input, ...outputs], detached: HAS_GROUPS });
    return await supervise(child, execution);
  } catch (error) {
    const code = (error as { code?: unknown } | null)?.code;
    return { state: "failed", code: typeof code === "string" ? code : "ECANCELED" };
  }
}

async function supervise(child: ChildProcess, execution: Execution): Promise<ProcessEnding> {
  const { stdin, stdout, stderr, signal, launcher } = execution;
  const exited = new Promise<Exit>((resolve, reject) => {
    child.on("error", reject).on("exit", (code, killedBy) => resolve([code, killedBy]));
  });
  const closed = new Promise<true>((resolve) => child.on("close", () => resolve(true)));

  const program = launcher?.watch(child) ?? withoutLauncher(child);
  // A program need not read its input, and then writing it fails.
  for (const pipe of child.stdio) pipe?.on("error", () => {});

  let reads = 0;
  for (const [pipe, capture] of [
    [child.stdout, stdout],
    [child.stderr, stderr],
  ] as const) {
    pipe?.on("data", (chunk: Uint8Array) => {
      reads++;
      capture.write(chunk);
    });
  }
  child.stdin?.end(stdin);

  let killTimer: ReturnType<typeof setTimeout> | undefined;
  const stop = (): void => {
    program.kill("SIGTERM");
    killTimer = setTimeout(program.kill, KILL_AFTER_MS, "SIGKILL");
  };
  signal.addEventListener("abort", stop);

  let ending: ProcessEnding | undefined;
  try {
    const exit = await exited;
    const { aborted } = signal;
    await drain(closed, () => reads);
    ending = endingOf(program.exit(exit), aborted);
    return ending;
  } finally {
    signal.removeEventListener("abort", stop);
    clearTimeout(killTimer);
    if (ending?.state !== "completed" || signal.aborted) program.kill("SIGKILL");
    for (const pipe of child.stdio) pipe?.destroy();
  }
}

function endingOf(exit: Exit | undefined, aborted: boolean): ProcessEnding {
  if (!exit) return { state: "failed", code: aborted ? "ECANCELED" : NOT_LAUNCHED };
  const [exitCode, by] = exit;
  if (exitCode === null || aborted) return { state: "interrupted", exitCode, by: aborted ? null : by };
  return { state: "completed", exitCode };
}

/** Reads what is still in the pipes. A background process may hold them open, so it also stops once they are silent. */
async function drain(closed: Promise<true>, reads: () => number): Promise<void> {
  for (let round = 0; round < DRAIN_ROUNDS; round++) {
    const before = reads();
    if (await Promise.race([closed, sleep(DRAIN_ROUND_MS)])) return;
    // On a busy machine the timer can fire before the pipes have been polled even once.
    await setImmediate();
    if (reads() === before) return;
  }
}

function withoutLauncher({ pid }: ChildProcess): Launched {
  return {
    kill(signal) {
      if (pid !== undefined) signalProcess(HAS_GROUPS ? -pid : pid, signal);
    },
    exit: (exit) => exit,
  };
}

/** Signals a process, or a group by its negated id. */
export function signalProcess(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch {
    // It has already gone.
  }
}
