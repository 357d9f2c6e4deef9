import { createPacer, type Pacer } from "../../kit.ts";
import { countsAt, spellings, unescapedForms } from "../spellings.ts";

/** Stands between two texts, so that nothing is found across them. */
const SEPARATOR = "\uffff\n";
/** An index costs about as much as this many plain searches, so it is made only after them. */
const SEARCHES_WITHOUT_INDEX = 64;
const SLICE_LENGTH = 65_536;
/**
 * Values can be made to look so alike that no index tells them apart. So a request's searches may try only this many
 * places for each character that was sent, and what they have not found by then is replaced.
 */
const TRIES_PER_CHARACTER = 8;
const MIN_TRIES = 2 ** 20;
/** A plain search reads about this many characters in the time of one try. */
const CHARACTERS_PER_TRY = 128;

/** A line break, which in JSON text or in a string of source code is escaped. */
const LINE_BREAK = /\n|(?<!\\)\\+n/;
/** What may stand before a line's own text: indentation, a line number, and the marks of a diff or a quotation. */
const GUTTER = /^(?:\\{1,8}t|[\s"'`+>#-]){0,256}(?:L?\d{1,7} ?(?:[→\t:|│]|\\{1,8}t))?(?:\\{1,8}t|[\s"'`+>-]){0,256}/;
const LINE_END = /(?:\\{1,8}r|[\s"'`,\\]){1,16}$/;
/** A password may have `\n` in it, and its two halves be ordinary words. A value of several lines has a longer one. */
const MIN_LONGEST_LINE = 16;

/** What the caller sent with one request, as `keepSent` searches it. */
export class SentText {
  readonly #texts: readonly string[];
  readonly #verdicts = new Map<string, boolean>();
  #wholes: Set<string> | undefined;
  #joined: string | undefined;
  #searches = 0;
  #tries = 0;
  #index: Promise<GramIndex> | undefined;

  constructor(texts: readonly string[]) {
    this.#texts = texts;
  }

  hasWhole(text: string): boolean {
    this.#wholes ??= new Set(this.#texts);
    return this.#wholes.has(text);
  }

  /** Whether the caller has all that a match holds: the match itself, or else each of its lines. */
  async has(match: string): Promise<boolean> {
    const pace = createPacer();
    if (await this.#hasSpelling(match, pace)) return true;
    const lines = match.split(LINE_BREAK);
    if (lines.length === 1) return false;
    let longest = 0;
    for (const line of lines) {
      const bare = line.replace(GUTTER, "").replace(LINE_END, "");
      if (bare !== "" && !(await this.#hasSpelling(bare, pace))) return false;
      longest = Math.max(longest, bare.length);
    }
    return longest >= MIN_LONGEST_LINE || (longest > 0 && match.includes("\n"));
  }

  async #hasSpelling(value: string, pace: Pacer): Promise<boolean> {
    let verdict = this.#verdicts.get(value);
    if (verdict === undefined) {
      for (const form of formsOf(value)) {
        verdict = await this.#search(form, pace);
        if (verdict) break;
      }
      this.#verdicts.set(value, verdict === true);
    }
    await pace();
    return verdict === true;
  }

  async #search(value: string, pace: Pacer): Promise<boolean> {
    this.#joined ??= this.#texts.join(SEPARATOR);
    const text = this.#joined;
    const maxTries = MIN_TRIES + TRIES_PER_CHARACTER * text.length;
    if (value.length > text.length || this.#tries > maxTries) return false;
    for (const at of await this.#places(text, value, pace)) {
      if (++this.#tries > maxTries) break;
      if (at >= 0 && text.startsWith(value, at) && countsAt(text, at, at + value.length)) return true;
      const turn = pace();
      if (turn) await turn;
    }
    await pace();
    return false;
  }

  /** Where a value may begin. */
  async #places(text: string, value: string, pace: Pacer): Promise<Iterable<number>> {
    if (++this.#searches > SEARCHES_WITHOUT_INDEX && value.length >= GRAM) {
      this.#index ??= GramIndex.of(text, pace);
      return (await this.#index).places(value);
    }
    this.#tries += text.length / CHARACTERS_PER_TRY;
    return placesIn(text, value);
  }
}

const HTML_ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', "#39": "'" };

/** The spellings in which a value may have been sent, given that the reply may have escaped it, or `mask` for it. */
function* formsOf(value: string): Iterable<string> {
  yield value;
  // Respelling cannot be sliced. A match this long is still left if it was sent as it is, or each of its lines was.
  if (value.length > SLICE_LENGTH) return;
  const plains = new Set<string>();
  for (const plain of unescapedForms(value)) {
    plains.add(plain);
    plains.add(plain.replace(/&(amp|lt|gt|quot|#39);/g, (_, name) => HTML_ENTITIES[name] as string));
    plains.add(plain.replace(/\\([\\`*[\]<>~|&_])/g, "$1"));
    plains.add(decodeUrl(plain));
  }
  for (const form of new Set([...plains].flatMap(spellings))) if (form !== value) yield form;
}

function decodeUrl(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function* placesIn(text: string, value: string): Iterable<number> {
  for (let at = text.indexOf(value); at >= 0; at = text.indexOf(value, at + 1)) yield at;
}

const GRAM = 4;

/** Where each run of four characters stands in a text, so that a reply with many matches does not read it for each. */
class GramIndex {
  readonly #shift: number;
  /** By a gram's hash, how many places it has, and the last of them. */
  readonly #counts: Int32Array;
  readonly #last: Int32Array;
  /** For each place, the one before it with the same hash. */
  readonly #previous: Int32Array;

  static async of(text: string, pace: Pacer): Promise<GramIndex> {
    const index = new GramIndex(text.length);
    for (let at = 0; at < text.length; at += SLICE_LENGTH) {
      index.#add(text, at, Math.min(at + SLICE_LENGTH, text.length - GRAM + 1));
      await pace();
    }
    return index;
  }

  constructor(length: number) {
    this.#shift = Math.max(Math.clz32(length), 12);
    this.#counts = new Int32Array(2 ** (32 - this.#shift));
    this.#last = new Int32Array(this.#counts.length);
    this.#previous = new Int32Array(length);
  }

  /** The only places where `value` may begin: those that its rarest gram allows. */
  *places(value: string): Iterable<number> {
    let [offset, hash, count] = [0, 0, Infinity];
    for (let at = 0; at + GRAM <= value.length && count > 1; at++) {
      const here = this.#hash(value, at);
      if ((this.#counts[here] as number) < count) [offset, hash, count] = [at, here, this.#counts[here] as number];
    }
    for (let at = this.#last[hash] as number; count-- > 0; at = this.#previous[at] as number) yield at - offset;
  }

  #add(text: string, from: number, to: number): void {
    for (let at = from; at < to; at++) {
      const hash = this.#hash(text, at);
      this.#counts[hash] = (this.#counts[hash] as number) + 1;
      this.#previous[at] = this.#last[hash] as number;
      this.#last[hash] = at;
    }
  }

  #hash(text: string, at: number): number {
    let window = 0;
    for (let i = at; i < at + GRAM; i++) window = (window << 8) ^ text.charCodeAt(i);
    return Math.imul(window, 0x9e3779b1) >>> this.#shift;
  }
}
