import { isRecord, setKey } from "../schema/json.ts";
import { type Bytes, toBase64, toHex } from "./encoding.ts";
import { stringifyInSteps } from "./large-json.ts";
import { encodeInSteps } from "./large-text.ts";
import { inSlices, type Steps } from "./pace.ts";

/** JSON with sorted keys: the same text for the same data, however it was ordered. */
function canonicalJson(value: unknown): string {
  return JSON.stringify(withSortedKeys(value));
}

/** A replacer could do this, but with one the engine writes JSON far more slowly. */
function withSortedKeys(given: unknown): unknown {
  const value = isRecord(given) && typeof given.toJSON === "function" ? given.toJSON() : given;
  if (!isRecord(value)) return Array.isArray(value) ? value.map(withSortedKeys) : value;
  const sorted = {};
  for (const key of Object.keys(value).sort()) setKey(sorted, key, withSortedKeys(value[key]));
  return sorted;
}

/** WebCrypto hashes on another thread, and for this much or less the trip there costs more than the hash. */
const SHORT_BYTES = 65_536;
const { Bun: bun } = globalThis as { Bun?: { CryptoHasher: { hash(name: "sha256", bytes: Bytes): Bytes } } };

async function sha256(bytes: Bytes): Promise<Bytes> {
  if (bun && bytes.length <= SHORT_BYTES) return bun.CryptoHasher.hash("sha256", bytes);
  return new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
}

export async function hexDigest(bytes: Bytes): Promise<string> {
  return toHex(await sha256(bytes));
}

/** A digest of JSON, the same however its keys were ordered. Stored runs hold these, so it must not change. */
export async function fingerprint(value: unknown): Promise<string> {
  return toBase64(await sha256(await inSlices(canonicalBytes(value))));
}

function* canonicalBytes(value: unknown): Steps<Bytes> {
  return yield* encodeInSteps(yield* stringifyInSteps(value, { write: canonicalJson, order: sortKeys }));
}

const SORT_STEP = 2048;

/** The order of `canonicalJson`. An object lists the keys that are array indexes first, however it was made. */
function* sortKeys(keys: string[]): Steps<string[]> {
  const isIndex = (key = "") => /^(?:0|[1-9]\d{0,9})$/.test(key) && Number(key) < 2 ** 32 - 1;
  let named = 0;
  while (isIndex(keys[named])) if (++named % SORT_STEP === 0) yield;
  return keys.slice(0, named).concat(yield* mergeSort(keys.slice(named)));
}

function* mergeSort(keys: string[]): Steps<string[]> {
  yield;
  if (keys.length <= SORT_STEP) return keys.sort();
  const left = yield* mergeSort(keys.slice(0, keys.length >> 1));
  const right = yield* mergeSort(keys.slice(keys.length >> 1));
  for (let l = 0, r = 0, i = 0; i < keys.length; i++) {
    const isLeft = r === right.length || (l < left.length && (left[l] as string) < (right[r] as string));
    keys[i] = (isLeft ? left[l++] : right[r++]) as string;
    if (i % SORT_STEP === 0) yield;
  }
  return keys;
}
