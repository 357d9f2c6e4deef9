import type { Auth, HookContext } from "../hooks/types.ts";
import type { Store, StoredBlob } from "../store/store.ts";
import { lazy } from "../util/async.ts";
import { fingerprint, hexDigest } from "../util/digest.ts";
import type { Bytes } from "../util/encoding.ts";
import { decodeInSteps, fromBase64, toBase64 } from "../util/encoding.ts";
import { encodeInSteps, fromBase64InSteps, toBase64InSteps } from "../util/large-text.ts";
import { inSlices } from "../util/pace.ts";

const VERSION = "v1";
const NONCE_BYTES = 12;
const encoder = new TextEncoder();

const SEALED = /^v1\.[A-Za-z\d+/]{16}\./;

/** Whether a text begins as what `seal` gives does. */
export const isSealed = (text: string): boolean => SEALED.test(text);

/** The placeholder signature on another protocol's thinking has this prefix too, so it is dropped as a token that will not open. */
const TOKEN_START = "hookline";

export const isSealedToken = (text: string): boolean => text.startsWith(TOKEN_START);

const tokenOwner = ({ tenant, user }: Auth): string => JSON.stringify(["token", tenant, user ?? null]);

type SecretStore = Pick<Store, "secret" | "previousSecret">;

/**
 * All that is done with the store's secret: sealing raw text with AES-GCM, and making keys for hooks. The previous secret
 * opens what it sealed, and seals nothing. "Another secret" below is one that is neither.
 */
export class Sealer {
  readonly #store: SecretStore;
  readonly #keys = new Map<string, Promise<CryptoKey>>();

  constructor(store: SecretStore) {
    this.#store = store;
  }

  /** `owner`, such as a run's id, is bound in, so that sealed text cannot be moved to another. */
  async seal(owner: string, text: string): Promise<string> {
    const iv = crypto.getRandomValues(new Uint8Array(NONCE_BYTES));
    const bytes = await inSlices(encodeInSteps(text));
    const sealed = await crypto.subtle.encrypt(gcm(owner, iv), await this.#keyOf(await this.#store.secret()), bytes);
    return `${VERSION}.${toBase64(iv)}.${await inSlices(toBase64InSteps(new Uint8Array(sealed)))}`;
  }

  /** Undefined if the text was sealed under another secret, or for another owner. */
  async unseal(owner: string, sealed: string): Promise<string | undefined> {
    return (await this.open(owner, sealed))?.text;
  }

  /** The same, for text that is kept for long. It `isStale` if only the previous secret opens it. */
  async open(owner: string, sealed: string): Promise<{ text: string; isStale: boolean } | undefined> {
    const current = await this.#decrypt(await this.#store.secret(), owner, sealed);
    if (current !== undefined) return { text: current, isStale: false };
    const previous = await this.#store.previousSecret();
    const text = previous && (await this.#decrypt(previous, owner, sealed));
    return text === undefined ? undefined : { text, isStale: true };
  }

  async #decrypt(secret: string, owner: string, sealed: string): Promise<string | undefined> {
    const [, iv = "", data = ""] = sealed.split(".", 3);
    const key = await this.#keyOf(secret);
    try {
      const bytes = await inSlices(fromBase64InSteps(data));
      const opened = await crypto.subtle.decrypt(gcm(owner, fromBase64(iv)), key, bytes);
      return await inSlices(decodeInSteps(new Uint8Array(opened)));
    } catch {
      return undefined;
    }
  }

  /**
   * Seals text that a protocol needs again for a later request, as Responses do their system messages. As a blob it is
   * stored once, and goes with its runs. The digest is keyed, so that it confirms no guess at the text.
   */
  async sealBlob(text: string): Promise<StoredBlob> {
    const digest = await this.digestOf(text);
    return { digest, bytes: await inSlices(encodeInSteps(await this.seal(digest, text))) };
  }

  async digestOf(text: string): Promise<string> {
    return keyedDigest(await this.#store.secret(), text);
  }

  /** What `digestOf` gave under the previous secret, if there is one. */
  async previousDigestOf(text: string): Promise<string | undefined> {
    const previous = await this.#store.previousSecret();
    return previous && keyedDigest(previous, text);
  }

  /** Undefined if it was sealed under another secret. */
  async unsealBlob({ digest, bytes }: StoredBlob): Promise<string | undefined> {
    return this.unseal(digest, await inSlices(decodeInSteps(bytes)));
  }

  /** Seals text for a caller to send back. It has only letters, digits, `_` and `-`, which any id or signature may. */
  async sealToken(auth: Auth, text: string): Promise<string> {
    const [, iv, data] = (await this.seal(tokenOwner(auth), text)).split(".");
    return `${TOKEN_START}_${iv}${data}`.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  }

  /** Undefined if it was sealed under another secret, or for another caller. */
  unsealToken(auth: Auth, token: string): Promise<string | undefined> {
    const base64 = token.slice(`${TOKEN_START}_`.length).replaceAll("-", "+").replaceAll("_", "/");
    const ivLength = (NONCE_BYTES / 3) * 4;
    return this.unseal(tokenOwner(auth), `${VERSION}.${base64.slice(0, ivLength)}.${base64.slice(ivLength)}`);
  }

  /** `ctx.deriveKey`. */
  readonly deriveKey: HookContext["deriveKey"] = async (purpose, ...scope) =>
    derive(await this.#store.secret(), purpose, scope);

  /** What `deriveKey` gave under the previous secret, if there is one. */
  async derivePreviousKey(purpose: string, ...scope: string[]): Promise<Uint8Array | undefined> {
    const previous = await this.#store.previousSecret();
    return previous === undefined ? undefined : derive(previous, purpose, scope);
  }

  #keyOf(secret: string): Promise<CryptoKey> {
    const key = this.#keys.get(secret) ?? sealingKeyOf(secret);
    this.#keys.set(secret, key);
    return key;
  }
}

async function keyedDigest(secret: string, text: string): Promise<string> {
  return hexDigest(encoder.encode(await fingerprint([secret, text])));
}

/** Placeholders and stored fingerprints are made with these keys, so this must not change. */
async function derive(secret: string, purpose: string, scope: (string | null)[]): Promise<Uint8Array> {
  const [{ hmac }, { sha256 }] = await hashing();
  return hmac(sha256, encoder.encode(secret), encoder.encode(JSON.stringify([`hookline ${purpose}`, ...scope])));
}

/** WebCrypto would cost a trip to another thread for each key, and a mask asks for two in every run. */
const hashing = lazy(() => Promise.all([import("@noble/hashes/hmac.js"), import("@noble/hashes/sha2.js")]));

const gcm = (owner: string, iv: Bytes) => ({ name: "AES-GCM", iv, additionalData: encoder.encode(owner) });

async function sealingKeyOf(secret: string): Promise<CryptoKey> {
  const material = await crypto.subtle.importKey("raw", encoder.encode(secret), "HKDF", false, ["deriveKey"]);
  const hkdf = { name: "HKDF", hash: "SHA-256", salt: new Uint8Array(), info: encoder.encode("hookline paused run") };
  return crypto.subtle.deriveKey(hkdf, material, { name: "AES-GCM", length: 256 }, false, ["encrypt", "decrypt"]);
}
