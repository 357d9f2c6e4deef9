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
}

export type ProcessEnding =
  | { state: "completed"; exitCode: number }
  /** `by` is the signal that killed the process, or null if it was stopped through `Execution.signal`. */
  | { state: "interrupted"; exitCode: number | null; by: string | null }
  /** `code` is the system's name for the error, such as ENOENT. */
  | { state: "failed"; code: string };

/** The time from SIGTERM to SIGKILL, in which a program can remove its lock files. */
const KILL_AFTER_MS = 250;
const DRAIN_ROUND_MS = 25;
const DRAIN_ROUNDS = 8;

const HAS_GROUPS = process.platform !== "win32";

/** Starting a process blocks the event loop, and one reply may call for thousands. So each start has its own turn. */
let lastTurn = Promise.resolve();

/** Runs a program in a process group of its own until it exits. Never rejects. */
export async function execute(execution: Execution): Promise<ProcessEnding> {
  const { file, args, cwd, env, stdin, signal } = execution;
  lastTurn = lastTurn.then(() => setImmediate());
  await lastTurn;
  try {
    signal.throwIfAborted();
    const input = stdin === undefined ? "ignore" : "pipe";
    const child = spawn(file, args, { cwd, env, stdio: [input, "pipe", "pipe"], detached: HAS_GROUPS });
    return await supervise(child, execution);
  } catch (error) {
    const code = (error as { code?: unknown } | null)?.code;
    return { state: "failed", code: typeof code === "string" ? code : "ECANCELED" };
  }
}

async function supervise(child: ChildProcess, { stdin, stdout, stderr, signal }: Execution): Promise<ProcessEnding> {
  const exited = new Promise<[number | null, string | null]>((resolve, reject) => {
    child.on("error", reject).on("exit", (code, killedBy) => resolve([code, killedBy]));
  });
  const closed = new Promise<true>((resolve) => child.on("close", () => resolve(true)));

  let reads = 0;
  for (const [pipe, capture] of [
    [child.stdout, stdout],
    [child.stderr, stderr],
  ] as const) {
    pipe?.on("error", ignore).on("data", (chunk: Uint8Array) => {
      reads++;
      capture.write(chunk);
    });
  }
  // A program need not read its input, and then writing it fails.
  child.stdin?.on("error", ignore).end(stdin);

  let killTimer: ReturnType<typeof setTimeout> | undefined;
  const stop = (): void => {
    kill(child, "SIGTERM");
    killTimer = setTimeout(kill, KILL_AFTER_MS, child, "SIGKILL");
  };
  signal.addEventListener("abort", stop);

  let ending: ProcessEnding | undefined;
  try {
    const [exitCode, killedBy] = await exited;
    ending =
      exitCode === null || signal.aborted
        ? { state: "interrupted", exitCode, by: signal.aborted ? null : killedBy }
        : { state: "completed", exitCode };
    await drain(closed, () => reads);
    return ending;
  } finally {
    signal.removeEventListener("abort", stop);
    clearTimeout(killTimer);
    if (ending?.state !== "completed" || signal.aborted) kill(child, "SIGKILL");
    for (const pipe of child.stdio) pipe?.destroy();
  }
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

function kill(child: ChildProcess, signal: NodeJS.Signals): void {
  if (child.pid === undefined) return;
  try {
    process.kill(HAS_GROUPS ? -child.pid : child.pid, signal);
  } catch {
    // Every process in the group has already gone.
  }
}

function ignore(): void {}
