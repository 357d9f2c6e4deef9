import { hmac } from "@noble/hashes/hmac.js";
import { sha256 } from "@noble/hashes/sha2.js";
import type { HookContext, Pacer } from "../../kit.ts";
import { type KnownValue, KnownValues, mergeTraits, type Traits } from "./known-values.ts";

/** HMAC-SHA-256 under one key. */
export type Sign = (text: string) => Uint8Array;

const encoder = new TextEncoder();

/** WebCrypto would cost a promise and a trip to another thread for each value, and a result may have thousands. */
export function createSigner(key: Uint8Array): Sign {
  let keyed: ReturnType<typeof hmac.create> | undefined;
  return (text) => {
    keyed ??= hmac.create(sha256, key);
    // The text is signed as JSON, so that lone surrogates do not all encode alike.
    const bytes = encoder.encode(JSON.stringify(text));
    return keyed.clone().update(bytes).digest();
  };
}

/** Past either of these, the values that have gone longest without standing in a request are forgotten. */
const MAX_REMEMBERED = 2048;
const MAX_BYTES = 160_000;

const FINGERPRINT_BYTES = 9;
const FINGERPRINT_LENGTH = 12;

/** The hook's `threadState`. */
interface State {
  /**
   * By fingerprint, the least recently used first. An entry is a value's length, hash and head in base 36, and then its
   * traits. Every write makes a new object, so a reader can tell at a glance that nothing has changed.
   */
  values?: Record<string, string>;
  /** The entries that release 0.2.0 left, until they are converted. */
  masks?: unknown;
}

const ENTRY = /^(\w+) (-?\w+) (\w+) (.+)$/s;

/** An entry of 0.2.0 is a nonce, a fingerprint and an encrypted outline, each in base64, and then the rule's name. */
const OLD_ENTRY = /^([A-Za-z\d+/]{20})([A-Za-z\d+/]{20})(.+)$/s;

/**
 * What a thread remembers of the values that only their label or context gave away, so that they stay masked without
 * it. It has keyed fingerprints and hashes, and no part of any value. A run's sub-agents each have a `Memory` of their
 * own over the same state, so a write only ever adds to what is there.
 */
export class Memory {
  /** The values that this run knows: those that it has found, and those that the thread remembers. */
  readonly known: KnownValues;
  readonly #sign: Sign;
  #lastRead: State["values"];
  /** The values to remember that this run has met, the most recent last. */
  readonly #used = new Set<KnownValue>();
  #hasNews = false;
  /** The ids that are stored under an alias, by that alias and the other way round. */
  readonly #ids = new Map<string, string>();
  readonly #aliases = new Map<string, string>();

  constructor(sign: Sign) {
    this.#sign = sign;
    this.known = new KnownValues(new DataView(sign("seed").buffer).getInt32(0), (fingerprint, text) =>
      fingerprint.endsWith(this.#fingerprint(text, fingerprint.slice(0, -FINGERPRINT_LENGTH))),
    );
  }

  /** Whether there is anything that `write` has yet to store. */
  get hasNews(): boolean {
    return this.#hasNews;
  }

  /** Adds to the known values whatever the thread has remembered since the last call. It signs nothing. */
  read({ threadState }: HookContext): void {
    const state: State = threadState;
    const { values } = state;
    if (!values || values === this.#lastRead) return;
    const isFirst = this.known.version === 0;
    const parsed = new Map<string, Traits>();
    const entries = Object.entries(values);
    for (const [fingerprint, entry] of entries) {
      const [, length = "", hash = "", head = "", text] = ENTRY.exec(entry) ?? [];
      if (text === undefined) continue;
      const traits = parsed.get(text) ?? parseTraits(text);
      parsed.set(text, traits);
      const known: KnownValue = {
        length: Number.parseInt(length, 36),
        hash: Number.parseInt(hash, 36),
        head: Number.parseInt(head, 36),
        traits,
        fingerprint,
      };
      const same = isFirst ? undefined : this.known.withFingerprint(known, fingerprint);
      if (same) Object.assign(same, { fingerprint, traits: mergeTraits(same.traits, traits) });
      else this.known.add(known);
    }
    // A branch that was made from several threads has the entries of them all, which may be too many to store.
    const kept = newest(entries);
    this.#lastRead = state.values = kept.length < entries.length ? Object.fromEntries(kept) : values;
  }

  /** Notes a value that must be remembered, or whose traits have changed. */
  add(known: KnownValue): void {
    this.#hasNews = true;
    this.#used.delete(known);
    this.#used.add(known);
  }

  /** Notes that a value has been met, which makes it the last to be forgotten. That alone causes no write. */
  use(known: KnownValue): void {
    if (this.#used.delete(known) || known.fingerprint !== undefined) this.#used.add(known);
  }

  /** Stores what is new. Gives false, and leaves the state as it is, if nothing new would be kept. */
  async write(ctx: HookContext, pace: Pacer): Promise<boolean> {
    if (!this.#hasNews) return false;
    this.#hasNews = false;
    const recent = [...this.#used].slice(-MAX_REMEMBERED);
    for (const known of recent) {
      known.fingerprint ??= this.#fingerprint(known.value as string);
      const turn = pace();
      if (turn) await turn;
    }

    // Nothing is awaited from here on, so no sub-agent can write in between.
    this.read(ctx);
    const state: State = ctx.threadState;
    const stored = state.values ?? {};
    const entries = new Map(Object.entries(stored));
    for (const known of recent) {
      entries.delete(known.fingerprint as string);
      entries.set(known.fingerprint as string, formatEntry(known));
    }
    const kept = newest([...entries]);
    if (kept.every(([fingerprint, entry]) => stored[fingerprint] === entry)) return false;
    state.values = this.#lastRead = Object.fromEntries(kept);
    return true;
  }

  /** Converts the entries of 0.2.0, once. One that was written under another secret is dropped. */
  convert(ctx: HookContext, idOf: (rule: string) => string): void {
    const state: State = ctx.threadState;
    if (state.masks === undefined) return;
    const entries: [string, string][] = [];
    for (const entry of Array.isArray(state.masks) ? state.masks : []) {
      const [, fingerprint = "", encrypted = "", rule] = OLD_ENTRY.exec(String(entry)) ?? [];
      if (rule === undefined) continue;
      const pad = this.#sign(`outline ${fingerprint}`);
      const bytes = Uint8Array.from(atob(encrypted), (byte, i) => byte.charCodeAt(0) ^ (pad[i] as number));
      const view = new DataView(bytes.buffer);
      // The last four bytes are zero under the key that wrote them.
      if (view.getUint32(bytes.length - 4) !== 0) continue;
      const outline = { length: view.getUint32(0), hash: view.getInt32(4), head: view.getUint16(8) };
      entries.push([fingerprint, formatEntry({ ...outline, traits: { rule, ids: [this.alias(idOf(rule))] } })]);
    }
    state.values = Object.fromEntries(newest([...entries, ...Object.entries(state.values ?? {})]));
    delete state.masks;
  }

  /** The id of a literal or of an unnamed pattern spells it out, so traits have a keyed alias in its place. */
  alias(id: string): string {
    if (!/^["/]/.test(id)) return id;
    const alias = this.#aliases.get(id) ?? `#${toBase64(this.#sign(`rule ${id}`).subarray(0, 6))}`;
    this.#aliases.set(id, alias);
    this.#ids.set(alias, id);
    return alias;
  }

  /** The id behind an alias. One from an earlier run is looked for among `candidates`. */
  idOf(alias: string, candidates: () => Iterable<string>): string {
    if (alias.startsWith("#") && !this.#ids.has(alias)) for (const id of candidates()) this.alias(id);
    return this.#ids.get(alias) ?? alias;
  }

  /** A fingerprint from 0.2.0 begins with a nonce, which is signed too. */
  #fingerprint(value: string, nonce = ""): string {
    return toBase64(this.#sign(`value ${nonce}${value}`).subarray(0, FINGERPRINT_BYTES));
  }
}

function toBase64(bytes: Uint8Array): string {
  return btoa(String.fromCharCode(...bytes));
}

/** Most values were found by one named rule, and then its name is all that is written. */
function formatEntry({ length, hash, head, traits }: KnownValue): string {
  const { rule, ids, escaping } = traits;
  const isPlain = ids.length === 1 && ids[0] === rule && !escaping && !rule.startsWith("[");
  const text = isPlain ? rule : JSON.stringify([rule, escaping ?? "", ...ids]);
  return `${length.toString(36)} ${hash.toString(36)} ${head.toString(36)} ${text}`;
}

function parseTraits(text: string): Traits {
  if (!text.startsWith("[")) return { rule: text, ids: [text] };
  const [rule, escaping, ...ids] = JSON.parse(text);
  return { rule, ids, escaping: escaping || undefined };
}

/** As many of the last entries as may be kept. */
function newest(entries: [string, string][]): [string, string][] {
  let bytes = 0;
  const tooOld = entries.findLastIndex(([fingerprint, entry], i) => {
    const isPlain = /^[\w .-]*$/.test(entry);
    bytes += fingerprint.length + '"":"",'.length + (isPlain ? entry : encoder.encode(JSON.stringify(entry))).length;
    return bytes > MAX_BYTES || entries.length - i > MAX_REMEMBERED;
  });
  return entries.slice(tooOld + 1);
}
