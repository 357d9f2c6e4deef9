import type { Json } from "../schema/json.ts";
import type { Auth } from "../schema/scope.ts";
import { type Awaitable, unlessAborted } from "../util/async.ts";
import { ModelError, type ModelRequest } from "./model.ts";

// A provider's key that depends on the caller.

/** Gives the key for one call. If it gives none, the call fails. */
export type ApiKeyFunction = (caller: { auth: Auth }) => Awaitable<Json | undefined>;

/** What one call sends in place of a fixed key. */
export interface CallKey {
  key: string;
  headers: Record<string, string>;
  /** The caller brought it: it is one of the strings in `auth.claims`, with or without `Bearer`. */
  isCallers: boolean;
}

export type KeySource = (request: Pick<ModelRequest, "caller" | "signal">) => Promise<CallKey>;

const failuresOfKeys = new WeakSet<object>();

/** Whether a failure is that of one caller's key, and so says nothing of how the provider would answer others. */
export const isFailureOfKey = (error: unknown): boolean => failuresOfKeys.has(error as object);

function keyError(summary: string): ModelError {
  const error = new ModelError(summary);
  failuresOfKeys.add(error);
  return error;
}

export function keySource(apiKey: ApiKeyFunction, headersFor: (key: string) => CallKey["headers"]): KeySource {
  return async ({ caller, signal }) => {
    if (!caller) throw keyError("the apiKey function needs a caller, and this request has none");
    const auth = caller();
    let given: unknown;
    try {
      given = await unlessAborted(Promise.resolve(apiKey({ auth })), signal);
    } catch {
      signal.throwIfAborted();
      // What it threw may quote the key, which no filter would know.
      throw keyError("the apiKey function threw");
    }
    const key = typeof given === "string" ? given.trim() : "";
    if (key === "") throw keyError("the apiKey function gave no key for this caller");
    if (!/^[ -~]+$/.test(key)) throw keyError("the apiKey function gave a key that is not printable ASCII on one line");
    const headers = headersFor(key);
    return { key, headers, isCallers: Object.keys(headers).length > 0 && holds(auth.claims, key) };
  };
}

function holds(value: Json | undefined, key: string): boolean {
  if (typeof value === "string") return value.trim() === key || value.trim().replace(/^Bearer +/i, "") === key;
  return typeof value === "object" && value !== null && Object.values(value).some((inner) => holds(inner, key));
}

/** Marks the failure of a call that was made with `key`. `status` is that of the provider's answer, if there was one. */
export function failedWithKey(error: ModelError, key: CallKey | undefined, status: number | undefined): ModelError {
  if (!key) return error;
  if (key.isCallers) error.hasCallersKey = true;
  if (status !== undefined && status >= 400 && status < 500) failuresOfKeys.add(error);
  return error;
}
