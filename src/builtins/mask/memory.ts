import type { Pacer } from "../../hooks/pace.ts";
import type { Json } from "../../schema/json.ts";
import { fromBase64, toBase64 } from "../../util/encoding.ts";
import type { Sign } from "./keys.ts";
import type { Known, KnownValues } from "./known-values.ts";

/** Past this many, the values that have gone longest without standing in a prompt are forgotten. */
const MOST_REMEMBERED = 2048;

// An entry is a nonce, a fingerprint and an encrypted outline, each in base64, and then the name of the rule.
const NONCE_BYTES = 6;
const FINGERPRINT_BYTES = 9;
const OUTLINE_BYTES = 15;
const ENTRY = /^([A-Za-z\d+/]{8})([A-Za-z\d+/]{12})([A-Za-z\d+/]{20})(.+)$/s;

/**
 * What a run hands on about the values that only their label or context gave away, so that they stay masked without it.
 * An entry has no part of its value. With no secret it shows neither the length, nor whether two values are the same.
 */
export class Memory {
  readonly #sign: Sign;
  readonly #known: KnownValues;
  /** The most recently used last. An entry is written only when it is first handed on. */
  readonly #entries = new Map<Known, { entry: string } | { value: string }>();
  readonly #read = new Set<string>();

  constructor(sign: Sign, known: KnownValues) {
    this.#sign = sign;
    this.#known = known;
  }

  /** Adds to the known values those of `memory` that are new. One that was written under another secret is skipped. */
  async read(memory: Json | undefined, pace: Pacer): Promise<void> {
    for (const entry of Array.isArray(memory) ? memory : []) {
      if (typeof entry !== "string" || this.#read.has(entry)) continue;
      this.#read.add(entry);
      const known = this.#open(entry);
      if (known && this.#known.like(known).length === 0) {
        this.#known.add(known);
        this.#entries.set(known, { entry });
      }
      await pace();
    }
  }

  add(known: Known, value: string): void {
    this.#entries.set(known, { value });
  }

  /** Notes that a value stands in the prompt, which makes it the last to be forgotten. */
  use(known: Known): void {
    const held = this.#entries.get(known);
    if (held && this.#entries.delete(known)) this.#entries.set(known, held);
  }

  async write(pace: Pacer): Promise<string[] | undefined> {
    const entries: string[] = [];
    for (const [known, held] of [...this.#entries].slice(-MOST_REMEMBERED)) {
      if ("entry" in held) entries.push(held.entry);
      else {
        const entry = this.#seal(known, held.value);
        this.#entries.set(known, { entry });
        this.#read.add(entry);
        entries.push(entry);
        await pace();
      }
    }
    return entries.length > 0 ? entries : undefined;
  }

  #seal({ length, hash, head, rule }: Known, value: string): string {
    const nonce = toBase64(crypto.getRandomValues(new Uint8Array(NONCE_BYTES)));
    const fingerprint = this.#fingerprint(nonce, value);
    const outline = new Uint8Array(OUTLINE_BYTES);
    const view = new DataView(outline.buffer);
    view.setUint32(0, length);
    view.setInt32(4, hash);
    view.setUint16(8, head);
    return nonce + fingerprint + toBase64(this.#crypt(nonce + fingerprint, outline)) + rule;
  }

  #open(entry: string): Known | undefined {
    const [, nonce = "", fingerprint = "", outline = "", rule] = ENTRY.exec(entry) ?? [];
    if (rule === undefined) return undefined;
    const view = new DataView(this.#crypt(nonce + fingerprint, fromBase64(outline)).buffer);
    // The last bytes are zero under the key that wrote them.
    if (view.getUint32(OUTLINE_BYTES - 4) !== 0) return undefined;
    let value: string | undefined;
    const is = (text: string) => {
      if (value === undefined && this.#fingerprint(nonce, text) === fingerprint) value = text;
      return text === value;
    };
    return { rule, length: view.getUint32(0), hash: view.getInt32(4), head: view.getUint16(8), is };
  }

  #fingerprint(nonce: string, value: string): string {
    return toBase64(this.#sign(`value ${nonce}${value}`).subarray(0, FINGERPRINT_BYTES));
  }

  /** Encrypts or decrypts, with a pad that is used for this entry alone. */
  #crypt(id: string, bytes: Uint8Array): Uint8Array {
    const pad = this.#sign(`outline ${id}`);
    return bytes.map((byte, i) => byte ^ (pad[i] as number));
  }
}
