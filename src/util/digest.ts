import { type Bytes, toBase64 } from "./base64.ts";
import { canonicalJson } from "./canonical.ts";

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
