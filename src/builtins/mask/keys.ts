import { hmac } from "@noble/hashes/hmac.js";
import { sha256 } from "@noble/hashes/sha2.js";

/** HMAC-SHA-256 under one key. */
export type Sign = (text: string) => Uint8Array;

const encoder = new TextEncoder();

/** WebCrypto would cost a promise and a trip to another thread for each value, and a tool's result may have thousands. */
export function createSigner(key: Uint8Array): Sign {
  const keyed = hmac.create(sha256, key);
  return (text) => keyed.clone().update(encode(text)).digest();
}

/** As JSON, so that the parts of a scope stay apart, and lone surrogates do not all encode alike. */
function encode(value: unknown): Uint8Array {
  return encoder.encode(JSON.stringify(value));
}
