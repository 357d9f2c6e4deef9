import type { Pacer } from "../../kit.ts";
import { countsAt } from "../detector/detector.ts";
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

interface Occurrence {
  readonly known: KnownValue;
  readonly start: number;
  readonly end: number;
}

/** How much of a long text is read before other requests may have a turn. */
export const SLICE_LENGTH = 4096;
const GATE_SIZE = 4096;
const MAX_HEAD_WIDTH = 4;
const MIN_WINDOW = 64;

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
    if (!strides.some((stride) => stride.length === length)) {
      strides.push({ length, power: power(this.#base, length) });
      this.#lengths.set(
        head,
        strides.sort((a, b) => b.length - a.length),
      );
    }
    this.#headGate[head % GATE_SIZE] = 1;
    this.#hashGate[(hash >>> 16) % GATE_SIZE] = 1;
    const width = headWidth(length);
    if (!this.#headWidths.includes(width)) this.#headWidths = [...this.#headWidths, width].sort((a, b) => b - a);
    this.#longest = Math.max(this.#longest, length);
    this.version++;
  }

  /**
   * Where the values stand in `text`: leftmost first, then longest. One that lies inside another is left out. One that
   * begins inside another and ends after it is not, or its end would go unmasked.
   */
  async find(text: string, pace: Pacer): Promise<Occurrence[]> {
    const found: Occurrence[] = [];
    if (this.#longest === 0) return found;
    const hashes = new PrefixHashes(text, this.#base, this.#longest);
    for (let at = 0; at < text.length; ) {
      at = this.#search(text, at, hashes, found);
      const turn = pace();
      if (turn) await turn;
    }
    return found;
  }

  /** Does about one slice's worth of work, and gives the position that it reached. */
  #search(text: string, from: number, hashes: PrefixHashes, found: Occurrence[]): number {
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
        const lengths = gate[head % GATE_SIZE] ? this.#lengths.get(head) : undefined;
        if (!lengths) continue;
        work += lengths.length;
        known = this.#longestAt(text, at, lengths, hashes, found.at(-1));
      }
      if (known) found.push({ known, start: at, end: at + known.length });
      at++;
    }
    return at;
  }

  #longestAt(
    text: string,
    start: number,
    lengths: Stride[],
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
      const known = this.#hashGate[(hash >>> 16) % GATE_SIZE] ? this.#confirm(hash, text, start, end) : undefined;
      if (known && (known.anywhere || countsAt(text, start, end))) return known;
    }
    return undefined;
  }

  #confirm(hash: number, text: string, start: number, end: number): KnownValue | undefined {
    return this.#byHash.get(hash)?.find((known) => {
      if (known.length !== end - start) return false;
      const found = text.slice(start, end);
      if (known.value === undefined && this.#hasFingerprint(known.fingerprint ?? "", found)) known.value = found;
      return known.value === found;
    });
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

  constructor(text: string, base: number, longest: number) {
    this.#text = text;
    this.#base = base;
    this.#span = Math.min(text.length, 2 * longest + MIN_WINDOW);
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
