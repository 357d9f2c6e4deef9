import { Refusal } from "../schema/errors.ts";
import { isRecord } from "../schema/json.ts";
import type { RunRequest } from "../schema/requests.ts";
import type { RunRecord } from "../store/store.ts";

/** A digest of a request, the same however its JSON was spaced or ordered. */
export async function fingerprint(request: RunRequest): Promise<string> {
  const canonical = JSON.stringify(request, (_, value) =>
    isRecord(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value,
  );
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(canonical));
  return btoa(String.fromCharCode(...new Uint8Array(digest)));
}

export function requireSameRequest(first: RunRecord, idempotency: RunRecord["idempotency"]): void {
  if (first.idempotency?.fingerprint === idempotency?.fingerprint) return;
  throw new Refusal("idempotency_mismatch", "this Idempotency-Key was used with a different request");
}
