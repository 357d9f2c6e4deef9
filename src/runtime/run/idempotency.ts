import { Refusal } from "../../schema/errors.ts";
import type { RunRequest } from "../../schema/requests.ts";
import type { RunRecord } from "../../store/store.ts";
import { canonicalJson } from "../../util/canonical.ts";

/** A digest of a request, the same however its JSON was spaced or ordered. */
export async function fingerprint(request: RunRequest): Promise<string> {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(canonicalJson(request)));
  return btoa(String.fromCharCode(...new Uint8Array(digest)));
}

export function requireSameRequest(first: RunRecord, idempotency: RunRecord["idempotency"]): void {
  if (first.idempotency?.fingerprint === idempotency?.fingerprint) return;
  throw new Refusal("idempotency_mismatch", "this Idempotency-Key was used with a different request");
}
