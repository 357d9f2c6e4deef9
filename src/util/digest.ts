import { isRecord } from "../schema/json.ts";
import { type Bytes, toBase64 } from "./encoding.ts";

/** JSON with sorted keys: the same text for the same data, however it was ordered. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value, (_key, part: unknown) =>
    isRecord(part) ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1))) : part,
  );
}

async function sha256(bytes: Bytes): Promise<Bytes> {
  return new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
}

export async function hexDigest(bytes: Bytes): Promise<string> {
  return Array.from(await sha256(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** A digest of JSON, the same however its keys were ordered. Stored runs hold these, so it must not change. */
export async function fingerprint(value: unknown): Promise<string> {
  return toBase64(await sha256(new TextEncoder().encode(canonicalJson(value))));
}
