import { Refusal } from "../../schema/errors.ts";
import { type Bytes, fromBase64, toBase64 } from "../../util/encoding.ts";

const VERSION = "v1";
const NONCE_BYTES = 12;
const encoder = new TextEncoder();

/** Encrypts a paused run's raw state with AES-GCM. The run's id is bound in, so state cannot move between runs. */
export interface Sealer {
  seal(runId: string, text: string): Promise<string>;
  unseal(runId: string, sealed: string): Promise<string>;
}

export function createSealer(secret: () => Promise<string>): Sealer {
  const crypt = async (action: "encrypt" | "decrypt", key: CryptoKey, runId: string, iv: Bytes, data: Bytes) =>
    new Uint8Array(
      await crypto.subtle[action]({ name: "AES-GCM", iv, additionalData: encoder.encode(runId) }, key, data),
    );

  return {
    async seal(runId, text) {
      const iv = crypto.getRandomValues(new Uint8Array(NONCE_BYTES));
      const sealed = await crypt("encrypt", await deriveKey(await secret()), runId, iv, encoder.encode(text));
      return `${VERSION}.${toBase64(iv)}.${toBase64(sealed)}`;
    },
    async unseal(runId, sealed) {
      const [, iv = "", data = ""] = sealed.split(".");
      const key = await deriveKey(await secret());
      try {
        return new TextDecoder().decode(await crypt("decrypt", key, runId, fromBase64(iv), fromBase64(data)));
      } catch {
        throw new Refusal(
          "secret_mismatch",
          "this run was paused under another HOOKLINE_SECRET or key file; restore it and decide again",
        );
      }
    },
  };
}

async function deriveKey(secret: string): Promise<CryptoKey> {
  const material = await crypto.subtle.importKey("raw", encoder.encode(secret), "HKDF", false, ["deriveKey"]);
  const hkdf = { name: "HKDF", hash: "SHA-256", salt: new Uint8Array(), info: encoder.encode("hookline paused run") };
  return crypto.subtle.deriveKey(hkdf, material, { name: "AES-GCM", length: 256 }, false, ["encrypt", "decrypt"]);
}
