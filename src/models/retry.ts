import { sleep } from "../util/async.ts";
import { describeBody, kindOf, TransientError } from "./failures.ts";
import { ModelError, type ModelRequest } from "./model.ts";

const RETRIES = 2;
const FIRST_WAIT_MS = 250;
/** A provider that asks for more than this is not tried again: the caller is better off knowing now. */
const LONGEST_WAIT_MS = 60_000;
const REJECTIONS = [400, 413, 415, 422];

type Header = (name: string) => string | null | undefined;

export function statusError(status: number, header: Header, body: string): ModelError {
  const summary = `the provider answered ${status}`;
  const words = describeBody(body);
  // A rate limit speaks of too many tokens as well. The body is searched too, for the error's code.
  const stated = status === 429 ? undefined : (kindOf(words) ?? kindOf(body));
  const told = header("x-should-retry");
  const passing =
    told === "true" || (told !== "false" && !stated && (status === 408 || status === 429 || status >= 500));
  const kind = stated ?? (REJECTIONS.includes(status) ? "rejected" : undefined);
  if (!passing) return new ModelError(summary, words, kind);
  return Object.assign(new TransientError(summary, words, kind), { waitMs: askedWait(header) });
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
export async function waitToRetry(error: unknown, failures: number, request: ModelRequest): Promise<boolean> {
  if (!(error instanceof TransientError) || failures > RETRIES) return false;
  const ms = error.waitMs ?? FIRST_WAIT_MS * failures * (1 + Math.random());
  if (ms > (request.maxRetryWaitMs ?? LONGEST_WAIT_MS)) return false;
  await excused(request, sleep(Math.max(0, ms), request.signal));
  return true;
}

/** Waits for `pending` without the time counting as the model's silence. */
export function excused<T>({ monitor }: ModelRequest, pending: Promise<T>): Promise<T> {
  return monitor ? monitor.excuse(pending) : pending;
}
