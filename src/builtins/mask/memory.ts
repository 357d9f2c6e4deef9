import { hmac } from "@noble/hashes/hmac.js";
import { sha256 } from "@noble/hashes/sha2.js";
import type { HookContext, Pacer } from "../../kit.ts";
import { type KnownValue, KnownValues, mergeTraits, type Occurrence, type Traits } from "./known-values.ts";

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

/** The limit of a `threadState`, less room for its keys. */
const MAX_STATE_BYTES = 250_000;

/** The hook's `threadState`. */
interface State {
  /**
   * By the key that signed them, in base64, and then by fingerprint, the least recently used first. A fingerprint cannot
   * be signed again without its value, so the thread keeps the key, and needs no secret but the one that seals it.
   * An entry is a value's length, hash and head in base 36, and then its traits. Every write makes a new object.
   */
  values?: Record<string, Record<string, string>>;
  /** The entries that release 0.2.0 left, until they are converted. */
  masks?: unknown;
  /** The keys of earlier secrets that may have signed those, in base64. The runtime gives them with the entries. */
  keys?: string[];
}

type Entry = readonly [key: string, fingerprint: string, text: string];

const ENTRY = /^(\w+) (-?\w+) (\w+) (.+)$/s;

/** An entry of 0.2.0 is a nonce, a fingerprint and an encrypted outline, each in base64, and then the rule's name. */
const OLD_ENTRY = /^([A-Za-z\d+/]{20})([A-Za-z\d+/]{20})(.+)$/s;

/**
 * What a thread remembers of the values that only their label or context gave away, so that they stay masked without
 * it. It has keyed fingerprints and hashes, and no part of any value. A run's sub-agents each have a `Memory` of their
 * own over the same state, so a write only ever adds to what is there, or moves it to the current key.
 */
export class Memory {
  /** The values that this run knows: those that it has found, and those that the thread remembers. */
  readonly known: KnownValues;
  readonly #key: string;
  readonly #sign: Sign;
  /** What the thread remembers under the keys of other secrets, by key. They are only read. */
  readonly #earlier = new Map<string, Memory>();
  /** The fingerprints of theirs that have been recovered, and that the next write therefore drops. */
  readonly #recovered = new Set<string>();
  #isConverted = false;
  #lastRead: State["values"];
  /** How many entries that had. The runtime merges what a deferred call has found into it, in place. */
  #lastCount = 0;
  /** The values to remember that this run has met, the most recent last. */
  readonly #used = new Set<KnownValue>();
  #hasNews = false;
  /** The ids that are stored under an alias, by that alias and the other way round. */
  readonly #ids = new Map<string, string>();
  readonly #aliases = new Map<string, string>();

  constructor(key: Uint8Array) {
    const sign = createSigner(key);
    this.#key = toBase64(key);
    this.#sign = sign;
    this.known = new KnownValues(new DataView(sign("seed").buffer).getInt32(0), (fingerprint, text) =>
      fingerprint.endsWith(this.#fingerprint(text, fingerprint.slice(0, -FINGERPRINT_LENGTH))),
    );
  }

  /** Whether there is anything that `write` has yet to store. */
  get hasNews(): boolean {
    return this.#hasNews;
  }

  /** Whether the thread remembers values under other keys, which only `recover` finds. */
  get hasEarlier(): boolean {
    return this.#earlier.size > 0;
  }

  /** Adds to the known values whatever the thread has remembered since the last call. It signs nothing. */
  read({ threadState }: HookContext): void {
    const state: State = threadState;
    const { values } = state;
    if (!values || (values === this.#lastRead && countOf(values) === this.#lastCount)) return;
    for (const [key, entries] of Object.entries(values)) (key === this.#key ? this : this.#under(key)).#add(entries);
    // A branch that was made from several threads has the entries of them all, which may be too many to store.
    const entries = this.#entriesOf(state);
    const kept = newest(entries, state);
    this.#lastRead = state.values = kept.length < entries.length ? toValues(kept) : values;
    this.#lastCount = kept.length;
  }

  #under(key: string): Memory {
    const memory = this.#earlier.get(key) ?? new Memory(fromBase64(key));
    this.#earlier.set(key, memory);
    return memory;
  }

  /** Those of other keys come first, since none has been met since its key was the current one. */
  #entriesOf({ values = {} }: State): Entry[] {
    const { [this.#key]: own = {}, ...others } = values;
    return Object.entries({ ...others, [this.#key]: own }).flatMap(([key, entries]) =>
      Object.entries(entries).map(([fingerprint, text]): Entry => [key, fingerprint, text]),
    );
  }

  #add(entries: Record<string, string>): void {
    const isFirst = this.known.version === 0;
    const parsed = new Map<string, Traits>();
    for (const [fingerprint, entry] of Object.entries(entries)) {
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
  }

  /** Where a text has values that the thread remembers under other keys. */
  async findEarlier(text: string, pace: Pacer): Promise<Occurrence[]> {
    let found: Occurrence[] = [];
    for (const { known } of this.#earlier.values()) found = found.concat(await known.find(text, pace));
    return found;
  }

  /** Hands those values to `learn`, which must remember them under this key. `rules` gives the ids that aliases may stand for. */
  async recover(
    text: string,
    rules: () => Iterable<string>,
    learn: (value: string, traits: Traits) => void,
    pace: Pacer,
  ): Promise<void> {
    for (const earlier of this.#earlier.values()) {
      for (const { known, start, end } of await earlier.known.find(text, pace)) {
        if (this.#recovered.has(known.fingerprint as string)) continue;
        const ids = known.traits.ids.map((alias) => this.alias(earlier.idOf(alias, rules)));
        learn(text.slice(start, end), { ...known.traits, ids });
        this.#recovered.add(known.fingerprint as string);
        this.#hasNews = true;
        await pace();
      }
    }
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
    const stored = this.#entriesOf(state);
    const fresh = new Map(recent.map((known) => [known.fingerprint as string, formatEntry(known)]));
    const rest = stored.filter(([key, fingerprint]) => !(key === this.#key ? fresh : this.#recovered).has(fingerprint));
    const kept = newest([...rest, ...Array.from(fresh, (entry): Entry => [this.#key, ...entry])], state);
    const isStored = ([key, fingerprint, text]: Entry) => state.values?.[key]?.[fingerprint] === text;
    if (kept.length === stored.length && kept.every(isStored)) return false;
    state.values = this.#lastRead = toValues(kept);
    this.#lastCount = kept.length;
    return true;
  }

  /** Whether `convert` has anything to try. */
  mustConvert({ threadState }: HookContext): boolean {
    return !this.#isConverted && (threadState as State).masks !== undefined;
  }

  /** Converts the entries of 0.2.0 that this key or an earlier one wrote. The rest are left, in case theirs is restored. */
  convert(ctx: HookContext, idOf: (rule: string) => string): void {
    const state: State = ctx.threadState;
    const memories = [this, ...(state.keys ?? []).map((key) => new Memory(fromBase64(key)))];
    delete state.keys;
    const entries: Entry[] = [];
    const left: unknown[] = [];
    for (const old of Array.isArray(state.masks) ? state.masks : []) {
      const converted = memories.flatMap((memory) => memory.#converted(String(old), idOf));
      if (converted[0]) entries.push(converted[0]);
      else left.push(old);
    }
    if (left.length > 0) state.masks = left;
    else delete state.masks;
    if (entries.length > 0) state.values = toValues(newest([...entries, ...this.#entriesOf(state)], state));
    this.#isConverted = true;
  }

  /** The entry that one of 0.2.0 becomes, if this key wrote it. */
  #converted(old: string, idOf: (rule: string) => string): Entry[] {
    const [, fingerprint = "", encrypted = "", rule] = OLD_ENTRY.exec(old) ?? [];
    if (rule === undefined) return [];
    const pad = this.#sign(`outline ${fingerprint}`);
    const bytes = fromBase64(encrypted).map((byte, i) => byte ^ (pad[i] as number));
    const view = new DataView(bytes.buffer);
    // The last four bytes are zero under the key that wrote them.
    if (view.getUint32(bytes.length - 4) !== 0) return [];
    const outline = { length: view.getUint32(0), hash: view.getInt32(4), head: view.getUint16(8) };
    return [[this.#key, fingerprint, formatEntry({ ...outline, traits: { rule, ids: [this.alias(idOf(rule))] } })]];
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

function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  return Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));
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

/** As many of the last entries as may be kept beside what is left of 0.2.0's. */
function newest(entries: Entry[], { masks }: State): Entry[] {
  const maxBytes = masks
    ? Math.min(MAX_BYTES, MAX_STATE_BYTES - encoder.encode(JSON.stringify(masks)).length)
    : MAX_BYTES;
  let bytes = 0;
  const tooOld = entries.findLastIndex(([, fingerprint, text], i) => {
    const isPlain = /^[\w .-]*$/.test(text);
    bytes += fingerprint.length + '"":"",'.length + (isPlain ? text : encoder.encode(JSON.stringify(text))).length;
    return bytes > maxBytes || entries.length - i > MAX_REMEMBERED;
  });
  return entries.slice(tooOld + 1);
}

function countOf(values: NonNullable<State["values"]>): number {
  return Object.values(values).reduce((count, entries) => count + Object.keys(entries).length, 0);
}

function toValues(entries: readonly Entry[]): State["values"] {
  const values: State["values"] = {};
  for (const [key, fingerprint, text] of entries) {
    values[key] ??= {};
    values[key][fingerprint] = text;
  }
  return values;
}
