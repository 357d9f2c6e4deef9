import { sleep } from "../util/sleep.ts";
import { ModelError } from "./model.ts";

const RETRIES = 2;
const FIRST_WAIT_MS = 250;
/** A provider that asks for more than this is not tried again: the caller is better off knowing now. */
const LONGEST_WAIT_MS = 60_000;

type Header = (name: string) => string | null | undefined;

/** A 429, a 5xx or a failed connection. */
export class TransientError extends ModelError {
  /** What the provider asked for, if it did. */
  waitMs: number | undefined;
}

export function statusError(status: number, header: Header, message: string): ModelError {
  const summary = `the provider answered ${status}`;
  if (status !== 429 && status < 500) return new ModelError(summary, message);
  return Object.assign(new TransientError(summary, message), { waitMs: askedWait(header) });
}

function askedWait(header: Header): number | undefined {
  const after = header("retry-after") || undefined;
  const readings = [
    Number(header("retry-after-ms") || undefined),
    Number(after) * 1000,
    Date.parse(after ?? "") - Date.now(),
  ];
  return readings.find((ms) => !Number.isNaN(ms));
}

/** For a call that has failed `failures` times with no output: waits until the next try, or says that there is none. */
export async function waitToRetry(error: unknown, failures: number, signal: AbortSignal): Promise<boolean> {
  if (!(error instanceof TransientError) || failures > RETRIES) return false;
  const ms = error.waitMs ?? FIRST_WAIT_MS * failures * (1 + Math.random());
  if (ms > LONGEST_WAIT_MS) return false;
  await sleep(Math.max(0, ms), signal);
  return true;
}
