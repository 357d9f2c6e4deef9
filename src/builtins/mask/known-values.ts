import type { Pacer } from "../../kit.ts";
import { SLICE_LENGTH } from "../detector/detector.ts";
import { countsAt, MIN_LENGTH_INSIDE_A_WORD } from "../spellings.ts";
import type { Escaping } from "./placeholders.ts";

/** Enough of a value to find the places where it may stand. */
interface Outline {
  readonly length: number;
  /** A 16-bit hash of its first characters. */
  readonly head: number;
  /** A 32-bit rolling hash of all of it. */
  readonly hash: number;
}

export interface KnownValue extends Outline {
  traits: Traits;
  /** It is unset for a value from the thread's memory, until that has been met in a text. */
  value?: string;
  /** It is set once the thread remembers the value. */
  fingerprint?: string;
  /** Whether it counts inside a word even if it is short. */
  anywhere?: boolean;
  /** Whether it is only a spelling that another value may be given, which nothing has found or restored. */
  isAnticipated?: boolean;
}

/** What is known of a value, besides the value. */
export interface Traits {
  /** The name of the rule that found it first, which is its placeholder's. */
  readonly rule: string;
  /** The ids of all the rules that have found it. */
  readonly ids: readonly string[];
  /** If it is another value in an escaped spelling, the kind of escaping. */
  readonly escaping?: Escaping;
}

/** Gives `traits` itself if `more` adds nothing to it. */
export function mergeTraits(traits: Traits, more: Traits): Traits {
  const ids = more.ids.filter((id) => !traits.ids.includes(id));
  const escaping = traits.escaping ?? more.escaping;
  if (ids.length === 0 && escaping === traits.escaping) return traits;
  return { rule: traits.rule, ids: [...traits.ids, ...ids], escaping };
}

export interface Occurrence {
  readonly known: KnownValue;
  readonly start: number;
  readonly end: number;
}

const GATE_SIZE = 4096;
const MAX_HEAD_WIDTH = 4;
const MIN_WINDOW = 64;
/** Where a head has more lengths than this, they are not all tried wherever it stands. */
const FEW_LENGTHS = 24;
/** A shorter value is quicker to compare again than to keep track of. */
const MIN_TRACKED_LENGTH = 256;
/** The start of a value that was cut off is found only if it is no longer than this. The work can grow with its square. */
const MAX_CUT_LENGTH = 1024;

/** A length that some value has, and the base to that power. */
interface Stride {
  readonly length: number;
  readonly power: number;
}

/**
 * The values that a run has found, and a Rabin-Karp search for all of them at once. It searches by hash because a
 * value from an earlier run is known only by its outline and fingerprint.
 */
export class KnownValues {
  /** Goes up whenever a search could give a new result. */
  version = 0;
  readonly #base: number;
  readonly #hasFingerprint: (fingerprint: string, text: string) => boolean;
  readonly #byHash = new Map<number, KnownValue[]>();
  /** For each head, the lengths of the values that have it, longest first. */
  readonly #lengths = new Map<number, Stride[]>();
  /** The values that share a head with those of many other lengths, as they were at `version`. */
  #crowded: { version: number; index: Promise<Map<number, PrefixIndex>> } | undefined;
  #hasCrowds = false;
  /** These rule out most heads and hashes before a map is asked. */
  readonly #headGate = new Uint8Array(GATE_SIZE);
  readonly #hashGate = new Uint8Array(GATE_SIZE);
  #headWidths: number[] = [];
  #longest = 0;

  /** `seed` is secret, so that nobody can write a text whose hashes collide. */
  constructor(seed: number, hasFingerprint: (fingerprint: string, text: string) => boolean) {
    this.#hasFingerprint = hasFingerprint;
    this.#base = seed | 1;
  }

  outline(value: string): Outline {
    let hash = 0;
    for (let i = 0; i < value.length; i++) hash = (Math.imul(hash, this.#base) + value.charCodeAt(i)) | 0;
    return { length: value.length, head: headAt(value, 0, headWidth(value.length)), hash };
  }

  get(value: string): KnownValue | undefined {
    return this.#confirm(this.outline(value).hash, value, 0, value.length);
  }

  /** The known value that an entry of the thread's memory stands for, if there is one. */
  withFingerprint({ hash }: Outline, fingerprint: string): KnownValue | undefined {
    const fits = (known: KnownValue) =>
      known.fingerprint === fingerprint ||
      (known.value !== undefined && this.#hasFingerprint(fingerprint, known.value));
    return this.#byHash.get(hash)?.find(fits);
  }

  add(known: KnownValue): void {
    const { hash, head, length } = known;
    const alike = this.#byHash.get(hash);
    if (alike) alike.push(known);
    else this.#byHash.set(hash, [known]);
    const strides = this.#lengths.get(head) ?? [];
    const at = countLonger(strides, length);
    if (strides[at]?.length !== length) {
      this.#lengths.set(head, strides.toSpliced(at, 0, { length, power: power(this.#base, length) }));
      this.#hasCrowds ||= strides.length >= FEW_LENGTHS;
    }
    this.#headGate[head % GATE_SIZE] = 1;
    this.#hashGate[(hash >>> 16) % GATE_SIZE] = 1;
    const width = headWidth(length);
    if (!this.#headWidths.includes(width)) this.#headWidths = [...this.#headWidths, width].sort((a, b) => b - a);
    this.#longest = Math.max(this.#longest, length);
    this.version++;
  }

  /**
   * All that decides what a search finds, as texts that no other set has, each with its value if that has been met. There
   * are none for a set that is too large to spell out.
   */
  entries(maxLength: number): Map<string, string | undefined> | undefined {
    const entries = new Map<string, string | undefined>([[String(this.#base), undefined]]);
    let length = 0;
    for (const alike of this.#byHash.values()) {
      for (const { value, fingerprint, anywhere } of alike) {
        const entry = value === undefined ? `#${fingerprint}` : `${value.length}${anywhere ? "*" : ":"}${value}`;
        length += entry.length;
        if (length > maxLength) return undefined;
        entries.set(entry, value);
      }
    }
    return entries;
  }

  /**
   * Where the values stand in `text`: leftmost first, then longest. One that lies inside another is left out. One that
   * begins inside another and ends after it is not, or its end would go unmasked.
   */
  async find(text: string, pace: Pacer): Promise<Occurrence[]> {
    const found: Occurrence[] = [];
    if (this.#longest === 0) return found;
    if (this.#hasCrowds && this.#crowded?.version !== this.version) {
      this.#crowded = { version: this.version, index: this.#indexCrowds(pace) };
    }
    const crowds = this.#crowded && (await this.#crowded.index);
    const hashes = new PrefixHashes(text, this.#base, this.#longest);
    for (let at = 0; at < text.length; ) {
      at = this.#search(text, at, hashes, crowds, found);
      const turn = pace();
      if (turn) await turn;
    }
    return found;
  }

  /**
   * Gives a function that finds where a text ends in the middle of a value. It knows the values that have been met so
   * far, since an outline says nothing of a value's start.
   */
  cutFinder(): (text: string) => Occurrence | undefined {
    let sorted: string[] | undefined;
    return (text) => {
      const end = text.length;
      const from = Math.max(end - Math.min(this.#longest, MAX_CUT_LENGTH), 0);
      for (let start = from; start <= end - MIN_LENGTH_INSIDE_A_WORD; start++) {
        const head = headAt(text, start, MAX_HEAD_WIDTH);
        if (!this.#headGate[head % GATE_SIZE] || !this.#lengths.has(head)) continue;
        sorted ??= [...this.#byHash.values()].flatMap((alike) => alike.flatMap(({ value }) => value ?? [])).sort();
        const value = firstWithPrefix(sorted, text.slice(start));
        if (value === undefined) continue;
        return value.length > end - start ? { known: this.get(value) as KnownValue, start, end } : undefined;
      }
      return undefined;
    };
  }

  async #indexCrowds(pace: Pacer): Promise<Map<number, PrefixIndex>> {
    const crowds = new Map<number, PrefixIndex>();
    for (const [head, { length }] of this.#lengths)
      if (length > FEW_LENGTHS) crowds.set(head, new PrefixIndex(this.#base));
    for (const alike of this.#byHash.values()) {
      for (const known of alike) crowds.get(known.head)?.add(known);
      const turn = pace();
      if (turn) await turn;
    }
    return crowds;
  }

  /** Does about one slice's worth of work, and gives the position that it reached. */
  #search(
    text: string,
    from: number,
    hashes: PrefixHashes,
    crowds: Map<number, PrefixIndex> | undefined,
    found: Occurrence[],
  ): number {
    const gate = this.#headGate;
    const widths = this.#headWidths;
    const onlyWidest = widths.length === 1 && widths[0] === MAX_HEAD_WIDTH;
    const stop = Math.min(text.length, from + SLICE_LENGTH);
    let at = from;
    for (let work = 0; at < stop && work < SLICE_LENGTH; ) {
      if (onlyWidest) at = skipToHead(text, at, stop, gate);
      let known: KnownValue | undefined;
      for (let w = 0; w < widths.length && !known; w++) {
        const head = headAt(text, at, widths[w] as number);
        const all = gate[head % GATE_SIZE] ? this.#lengths.get(head) : undefined;
        if (!all) continue;
        const last = found.at(-1);
        const lengths = crowds?.get(head)?.narrow(all, text, at, hashes, (last?.end ?? 0) - at) ?? all;
        work += 1 + lengths.length;
        known = this.#longestAt(text, at, lengths, hashes, last);
      }
      if (known) found.push({ known, start: at, end: at + known.length });
      at++;
    }
    return at;
  }

  #longestAt(
    text: string,
    start: number,
    lengths: readonly Stride[],
    hashes: PrefixHashes,
    last: Occurrence | undefined,
  ): KnownValue | undefined {
    const covered = last?.end ?? 0;
    for (const { length, power } of lengths) {
      const end = start + length;
      if (end <= covered) break;
      if (end > text.length) continue;
      const hash = hashes.of(start, end, power);
      // A value such as `abababab` overlaps itself at every other character, and each would get a placeholder.
      if (start < covered && hash === last?.known.hash) continue;
      const known = this.#hashGate[(hash >>> 16) % GATE_SIZE]
        ? this.#confirm(hash, text, start, end, hashes)
        : undefined;
      if (known && (known.anywhere || countsAt(text, start, end))) return known;
    }
    return undefined;
  }

  #confirm(hash: number, text: string, start: number, end: number, hashes?: PrefixHashes): KnownValue | undefined {
    return this.#byHash.get(hash)?.find((known) => {
      if (known.length !== end - start) return false;
      if (hashes && known.value !== undefined) return hashes.has(known, known.value, start);
      const found = text.slice(start, end);
      if (known.value === undefined && this.#hasFingerprint(known.fingerprint ?? "", found)) known.value = found;
      return known.value === found;
    });
  }
}

/** By binary search, how many items pass `test`. Those that do must all come first. */
function countLeading<T>(items: readonly T[], test: (item: T) => boolean): number {
  let low = 0;
  for (let high = items.length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (test(items[middle] as T)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** How many of `strides`, which has the longest first, are longer than `length`. */
function countLonger(strides: readonly Stride[], length: number): number {
  return countLeading(strides, (stride) => stride.length > length);
}

/** The first of some sorted texts that begins with `prefix`. */
export function firstWithPrefix(sorted: readonly string[], prefix: string): string | undefined {
  const first = sorted[countLeading(sorted, (text) => text < prefix)];
  return first?.startsWith(prefix) ? first : undefined;
}

/** The first `length` characters of `value`. */
interface Prefix {
  readonly value: string;
  readonly length: number;
  /** The lengths that are worth trying where it stands. They are worked out when it is first met. */
  strides?: readonly Stride[];
}

/**
 * Tells which of a head's many lengths are worth trying at a place, by a binary search on length (Waldvogel and others,
 * 1997). A value is entered with each prefix that the search would pass on its way: one of 13 characters with those
 * of 8, 12 and 13. So the search ends at a prefix that is no shorter than any value which stands there.
 */
class PrefixIndex {
  /** The base to the power of 1, 2, 4 and so on, as far as the longest value needs. */
  readonly #powers: number[];
  /** By hash. Two that collide share an entry, which costs time but loses no value. */
  readonly #prefixes = new Map<number, Prefix>();
  readonly #wholes = new Set<number>();
  /** A value that is known only by its outline has no prefixes, so its length is always tried. */
  readonly #unseenLengths = new Set<number>();
  #unseenStrides: readonly Stride[] | undefined;

  constructor(base: number) {
    this.#powers = [base];
  }

  add({ value, length, hash: whole }: KnownValue): void {
    if (value === undefined) return void this.#unseenLengths.add(length);
    const powers = this.#powers;
    while (length >>> powers.length > 0) powers.push(power(powers.at(-1) as number, 2));
    this.#wholes.add(whole);
    let hash = 0;
    let at = 0;
    for (let bit = powers.length - 1; bit >= 0; bit--) {
      if (!(length & (1 << bit))) continue;
      for (const end = at + (1 << bit); at < end; at++)
        hash = (Math.imul(hash, powers[0] as number) + value.charCodeAt(at)) | 0;
      if (!this.#prefixes.has(hash)) this.#prefixes.set(hash, { value, length: at });
    }
  }

  /** Those of `all` that a value at `start` may have. It may leave out any up to `covered`. */
  narrow(
    all: readonly Stride[],
    text: string,
    start: number,
    hashes: PrefixHashes,
    covered: number,
  ): readonly Stride[] {
    let prefix: Prefix | undefined;
    let length = 0;
    let raised = 1;
    for (let bit = this.#powers.length - 1; bit >= 0; bit--) {
      const longer = length + (1 << bit);
      if (start + longer > text.length) continue;
      const next = Math.imul(raised, this.#powers[bit] as number);
      const hit = this.#prefixes.get(hashes.of(start, start + longer, next));
      if (!hit) continue;
      prefix = hit;
      length = longer;
      raised = next;
    }
    const unseen = this.#unseenLengths;
    this.#unseenStrides ??= all.filter((stride) => unseen.has(stride.length));
    if (!prefix || length <= covered) return this.#unseenStrides;
    if (prefix.length !== length || !hashes.has(prefix, prefix.value, start)) return all;
    const isWhole = (stride: Stride) => this.#wholes.has(hashes.of(start, start + stride.length, stride.power));
    prefix.strides ??= [
      ...this.#unseenStrides.slice(0, countLonger(this.#unseenStrides, length)),
      ...all.slice(countLonger(all, length)).filter((stride) => unseen.has(stride.length) || isWhole(stride)),
    ];
    return prefix.strides;
  }
}

/** The hash of any stretch of a text in constant time, from a window that moves forward as it is needed. */
class PrefixHashes {
  readonly #text: string;
  readonly #base: number;
  readonly #span: number;
  #prefixes: Int32Array | undefined;
  #from = 0;
  #to = 0;
  /** Where each long part was last found, and how far that was from the place before. */
  #lastFound: Map<object, { start: number; period: number }> | undefined;

  constructor(text: string, base: number, longest: number) {
    this.#text = text;
    this.#base = base;
    this.#span = Math.min(text.length, 4 * longest + MIN_WINDOW);
  }

  /** `power` is the base to the power of the stretch's length. */
  of(start: number, end: number, power: number): number {
    this.#prefixes ??= new Int32Array(this.#span + 1);
    const prefixes = this.#prefixes;
    if (end > this.#to) {
      this.#from = start;
      this.#to = Math.min(this.#text.length, start + this.#span);
      for (let i = 0; i < this.#to - start; i++) {
        prefixes[i + 1] = Math.imul(prefixes[i] as number, this.#base) + this.#text.charCodeAt(start + i);
      }
    }
    return ((prefixes[end - this.#from] as number) - Math.imul(prefixes[start - this.#from] as number, power)) | 0;
  }

  /**
   * Whether the first `part.length` characters of `value` really stand at `start`. A part that has overlapped itself
   * repeats with that period, so where it does so again, only the characters that are new need to be compared.
   */
  has(part: { readonly length: number }, value: string, start: number): boolean {
    const { length } = part;
    const last = this.#lastFound?.get(part);
    const shift = last ? start - last.start : length;
    const repeats = last !== undefined && shift < length && shift % last.period === 0;
    const from = repeats ? length - shift : 0;
    if (this.#text.slice(start + from, start + length) !== value.slice(from, length)) return false;
    if (length >= MIN_TRACKED_LENGTH) {
      this.#lastFound ??= new Map();
      this.#lastFound.set(part, { start, period: repeats ? last.period : shift });
    }
    return true;
  }
}

function headWidth(length: number): number {
  return length >= MAX_HEAD_WIDTH ? MAX_HEAD_WIDTH : Math.min(length, 2);
}

function headAt(text: string, start: number, width: number): number {
  const end = Math.min(start + width, text.length);
  let window = 0;
  for (let i = start; i < end; i++) window = shiftIn(window, text.charCodeAt(i));
  return headOf(window);
}

/** The window has 32 bits, so a character has left it when four more have come. */
const shiftIn = (window: number, unit: number): number => (window << 8) ^ unit;

const headOf = (window: number): number => Math.imul(window, 0x9e3779b1) >>> 16;

/** Skips to the next place where a value of four or more characters may begin, reading each character once. */
function skipToHead(text: string, from: number, stop: number, gate: Uint8Array): number {
  const end = Math.min(stop + MAX_HEAD_WIDTH - 1, text.length);
  let window = 0;
  for (let i = from; i < end; i++) {
    window = shiftIn(window, text.charCodeAt(i));
    if (gate[headOf(window) % GATE_SIZE] && i >= from + MAX_HEAD_WIDTH - 1) return i - MAX_HEAD_WIDTH + 1;
  }
  return stop - 1;
}

function power(base: number, exponent: number): number {
  if (exponent === 0) return 1;
  const root = power(base, exponent >>> 1);
  return Math.imul(Math.imul(root, root), exponent & 1 ? base : 1);
}
