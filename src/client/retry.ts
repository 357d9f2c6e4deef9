import type { Run } from "../schema/runs.ts";
import { sleep } from "../util/async.ts";
import { HooklineError, type Http, runPath } from "./http.ts";

// When a request that is safe to repeat is sent again, so that a restart of the server is only a delay.

export interface Reconnect {
  /** How many times in a row to try again without getting anything new. The default is 6, and 16 for a resumable run. */
  attempts: number;
  /** The first wait, which doubles up to 20 times itself. The default is 250. */
  delayMs: number;
  /** A connection that is silent for this long is taken as cut. The server pings every 5 s. The default is 30,000. */
  idleMs: number;
}

/** How to reconnect for a run, or before there is one. */
export type ReconnectFor = (runId?: string) => Reconnect;

/** By default these take about 13 s, and about a minute. */
const ATTEMPTS = 6;
const RESUMABLE_ATTEMPTS = 16;

export function reconnectPolicy(
  http: Http,
  { attempts, delayMs = 250, idleMs = 30_000 }: Partial<Reconnect>,
): ReconnectFor {
  return (runId = "") => ({
    attempts: attempts ?? (http.isResumable(runId) ? RESUMABLE_ATTEMPTS : ATTEMPTS),
    delayMs,
    idleMs,
  });
}

/** What is known of a server: nothing, that it has been there, or that it has begun the work which is being followed. */
export type Contact = "none" | "known" | "working";

/** Fewer attempts are made at a server that has never answered, since the address is probably wrong. */
const FIRST_ATTEMPTS = 2;
const MAX_DELAY_FACTOR = 20;

/** Whether to try again. Until the server has begun the work, its refusals are the caller's to hear of. */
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

export function readRun(
  http: Http,
  reconnectFor: ReconnectFor,
  runId: string,
  signal: AbortSignal | undefined,
): Promise<Run> {
  return retry(reconnectFor(runId), "working", signal, () => http.json<Run>(runPath(runId), { signal }));
}

const FIRST_POLL_MS = 50;
const MAX_POLL_MS = 2000;

/** Reads a run, ever less often, until `isReady`. */
export async function pollRun(
  read: () => Promise<Run>,
  isReady: (run: Run) => boolean,
  signal: AbortSignal | undefined,
): Promise<Run> {
  for (let delay = FIRST_POLL_MS; ; delay = Math.min(delay * 2, MAX_POLL_MS)) {
    const run = await read();
    if (isReady(run)) return run;
    await sleep(delay, signal);
  }
}
