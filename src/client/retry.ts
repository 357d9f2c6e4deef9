import type { Run } from "../schema/runs.ts";
import { sleep } from "../util/async.ts";
import { HooklineError, type Http, type Reconnect, runPath } from "./http.ts";

// When a request that is safe to repeat is sent again, so that a restart of the server is only a delay.

/** `none`: the server has never answered. `known`: it has answered before. `working`: it has begun this request's work. */
export type Contact = "none" | "known" | "working";

/** Fewer attempts are made at a server that has never answered, since the address is probably wrong. */
const FIRST_ATTEMPTS = 2;
const MAX_DELAY_FACTOR = 20;

/** Whether to try again. Until the server has begun the work, a refusal is thrown at once, unless it is due to a restart. */
export function isTransient({ code, status = 0, details, run }: HooklineError, contact: Contact): boolean {
  if (code === "connection_error") return true;
  if (run || contact === "none") return false;
  if (contact === "working") return status >= 500 || status === 429;
  return code === "bad_response" ? status >= 502 && status <= 504 : details?.shuttingDown === true;
}

export function hasAttemptsLeft({ attempts }: Reconnect, failures: number, contact: Contact): boolean {
  return failures < (contact === "none" ? Math.min(attempts, FIRST_ATTEMPTS) : attempts);
}

export function backOff({ delayMs }: Reconnect, failures: number, signal: AbortSignal | undefined): Promise<void> {
  const jitter = 0.75 + Math.random() / 2;
  return sleep(delayMs * Math.min(2 ** failures, MAX_DELAY_FACTOR) * jitter, signal);
}

/** Calls `attempt` until it succeeds, fails for good, or has failed too often. */
export async function retry<T>(
  reconnect: Reconnect,
  contact: Contact,
  signal: AbortSignal | undefined,
  attempt: (isRepeat: boolean) => Promise<T>,
): Promise<T> {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt(failures > 0);
    } catch (error) {
      const mayPass = error instanceof HooklineError && isTransient(error, contact);
      if (!mayPass || !hasAttemptsLeft(reconnect, failures, contact)) throw error;
    }
    await backOff(reconnect, failures, signal);
  }
}

export function readRun(http: Http, runId: string, signal: AbortSignal | undefined): Promise<Run> {
  return retry(http.reconnectFor(runId), "working", signal, () => http.json<Run>(runPath(runId), { signal }));
}

const FIRST_POLL_MS = 50;
const MAX_POLL_MS = 2000;

/** Reads a run, ever less often, until `isReady`. */
export async function pollRun(
  http: Http,
  runId: string,
  isReady: (run: Run) => boolean,
  signal: AbortSignal | undefined,
): Promise<Run> {
  for (let delay = FIRST_POLL_MS; ; delay = Math.min(delay * 2, MAX_POLL_MS)) {
    const run = await readRun(http, runId, signal);
    if (isReady(run)) return run;
    await sleep(delay, signal);
  }
}
