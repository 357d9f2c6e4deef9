import type { TextSpan } from "../../kit.ts";

// A value is found inside a layout: behind line numbers, or escaped in JSON text. The model may write it back in
// another one, so mask must tell the value from its layout. This file knows lines, gutters and the strings of JSON.

/** A line break, which in JSON text is escaped: with one backslash, or with two in JSON that is itself in a string. */
const LINE_BREAK = /\r?\n|(?<!\\)(?:(\\+)r)?(\\+)n/g;
/** How far before a value its line may begin and still have a gutter. */
const MAX_PREFIX_LENGTH = 256;
/** A line's number with its padding. Before a bar, it may be padded on the right, or have a short hash of the line. */
const LINE_NUMBER = /^ *\d+(?:(?: +|[:#][\da-z]{2,4})(?=[|│]|\\+u2502))?/i;
/** A gutter is compared in these parts: a line number, an escape, or any other character. */
const GUTTER_PART = new RegExp(String.raw`${LINE_NUMBER.source.slice(1)}|\\+(?:t|u[\da-f]{4})|.`, "gisy");
/** These stand for one another from line to line: in a diff, and where grep tells a match from its context. */
const MARKS = new Set(" +-:");

interface LineBreak extends TextSpan {
  /** How many backslashes escape it. */
  readonly width: number;
}

/**
 * Splits a value of several lines into its lines, leaving out their indentation and any gutter, such as line numbers.
 * Gives nothing if the value stays whole: if one line alone is not blank, or if the breaks are escaped and there is no
 * gutter, since such a value may be one string of JSON. `earlier` ends with the values that stand just before this one.
 */
export function splitLines(
  text: string,
  { start, end }: TextSpan,
  earlier: readonly TextSpan[] = [],
): TextSpan[] | undefined {
  const all = lineBreaks(text, start, end);
  if (all.length === 0) return undefined;
  const width = all.reduce((least, one) => Math.min(least, one.width), Infinity);
  const breaks = all.filter((one) => one.width === width);
  const lines = [start, ...breaks.map((one) => one.end)].map((from, i) => ({
    start: from,
    text: text.slice(from, breaks[i]?.start ?? end),
  }));
  if (lines.filter((line) => line.text.trim() !== "").length < 2) return undefined;

  const later = lines.slice(1).map((line) => line.text);
  // A gutter is sent as it is, so no part of another value may be taken for one.
  const lineStart = startOfLine(text, start, width);
  const others = earlier.slice(-MAX_PREFIX_LENGTH).filter((other) => other.end > lineStart);
  const gutters = gutterLengths(text.slice(lineStart, Math.min(start, ...others.map((other) => other.start))), later);
  if (!gutters && width > 0) return undefined;
  const indentation = new RegExp(width === 0 ? "^\\s*" : `^(?:\\s|\\\\{${width}}t)*`);
  return lines.flatMap((line, i) => {
    const content = line.text.slice(gutters?.[i - 1] ?? 0).replace(indentation, "");
    const from = line.start + line.text.length - content.length;
    return content === "" ? [] : [{ start: from, end: from + content.trimEnd().length }];
  });
}

function lineBreaks(text: string, from: number, to: number): LineBreak[] {
  const stretch = text.slice(from, to);
  if (!stretch.includes("\n") && !stretch.includes("\\n")) return [];
  return Array.from(stretch.matchAll(LINE_BREAK), ({ 0: whole, 1: beforeR = "", 2: beforeN = "", index }) => {
    const end = from + index + whole.length;
    if (beforeN === "") return { start: end - whole.length, end, width: 0 };
    const width = lowestBit(beforeN.length);
    const isPair = beforeN.length === width && lowestBit(beforeR.length) === width;
    return { start: end - (width + 1) * (isPair ? 2 : 1), end, width };
  });
}

/** Of a run of backslashes before a letter, this many escape the letter. The others are escaped backslashes. */
function lowestBit(count: number): number {
  return count & -count;
}

/** Where the line of `start` begins. Where breaks are escaped, a line also begins where their string does. */
function startOfLine(text: string, start: number, width: number): number {
  let from = Math.max(start - MAX_PREFIX_LENGTH, 0);
  from = lineBreaks(text, from, start).findLast((one) => one.width <= width)?.end ?? from;
  const prefix = text.slice(from, start);
  const quote = [...prefix.matchAll(/(\\*)"/g)].findLast(([, run = ""]) => lowestBit(run.length + 1) <= width);
  return quote ? from + quote.index + quote[0].length : from;
}

/**
 * The gutter is the longest start that `prefix` and all of `lines` share in shape, and that does not end in a letter or
 * a digit. Gives its length on each line, if there is one. A line that ends early is a blank one, and fits.
 */
function gutterLengths(prefix: string, lines: readonly string[]): number[] | undefined {
  let ends = lines.map(() => 0);
  let lengths: number[] | undefined;
  for (const part of prefix.match(GUTTER_PART) ?? []) {
    ends = ends.map((at, i) => skipLike(part, lines[i] as string, at, i + 1));
    if (ends.includes(-1)) break;
    if (!LINE_NUMBER.test(part) && !/\p{L}/u.test(part.charAt(0))) lengths = ends;
  }
  return lengths;
}

/** Where the counterpart of a part of the first line's gutter ends, in a line that is `linesOn` later; or else -1. */
function skipLike(part: string, line: string, at: number, linesOn: number): number {
  if (at === line.length) return at;
  if (!LINE_NUMBER.test(part)) {
    const isAlike = line.startsWith(part, at) || (MARKS.has(part) && MARKS.has(line.charAt(at)));
    return isAlike ? at + part.length : -1;
  }
  // The number must be one that counting lines could reach, so that a secret's own digits are not taken for a gutter.
  const [number = ""] = LINE_NUMBER.exec(line.slice(at)) ?? [];
  const step = Number.parseInt(number, 10) - Number.parseInt(part, 10);
  return step >= 0 && step <= linesOn ? at + number.length : -1;
}

export function beginsLikeJson(text: string): boolean {
  return /^\s*(?=[[{])[[\s]*(?:\{\s*"|"|-?[\d.]+\s*,)/.test(text.slice(0, 256));
}

/** Where the first line is that begins an object of JSON, as one does after a heading in a command's output. */
export function firstJsonLine(text: string): number {
  const at = text.search(/^(?:\[\s{0,16})?\{\s{0,16}"/m);
  return at < 0 ? Infinity : at;
}

const CONTEXT_LENGTH = 24;

/**
 * Follows how many strings of JSON a position is inside, and so how many times a value there is escaped. It needs no
 * whole document: a quote opens a string only after `{`, `[`, `,` or `":`, and a line break ends any that is open.
 * It may take a string of some other language for one. That does no harm, because it reads the text that the model is
 * sent and the text that the model writes alike, and only the difference counts.
 */
export class JsonDepth {
  depth = 0;
  /** Whether the last character was a quote that opened a string. */
  hasJustOpened = false;
  /** If the last character was a quote that neither opened nor closed a string, how many times it was escaped. */
  quoteDepth: number | undefined;
  /**
   * The last characters, without the white space, line numbers and backslashes that differ between layouts. A text
   * starts as a member's string does, so that the start of a file looks the same in JSON text and out of it.
   */
  context = '":"';
  #backslashes = 0;
  #mayOpen = false;
  #isAfterQuote = false;
  /** Line numbers are passed over, since the model may leave them out. */
  #isInGutter = true;

  read(text: string): void {
    for (const character of text) {
      const backslashes = this.#backslashes;
      this.#backslashes = character === "\\" ? backslashes + 1 : 0;
      this.hasJustOpened = false;
      this.quoteDepth = undefined;
      if (character === '"') this.#readQuote(backslashes);
      else if (character !== "\\") this.#readOther(character, backslashes);
    }
    this.context = this.context.slice(-CONTEXT_LENGTH);
  }

  #readQuote(backslashes: number): void {
    const escapes = Math.log2(lowestBit(backslashes + 1));
    const opens = this.#mayOpen && backslashes + 1 === 2 ** this.depth;
    if (opens) this.depth++;
    else if (escapes < this.depth) this.depth = escapes;
    else this.quoteDepth = escapes;
    this.hasJustOpened = this.#isInGutter = opens;
    this.#isAfterQuote = !opens;
    this.#mayOpen = false;
    this.context += '"';
  }

  #readOther(character: string, backslashes: number): void {
    const escapes = backslashes > 0 ? Math.log2(lowestBit(backslashes)) + 1 : 0;
    const isEscape = escapes > 0 && escapes <= this.depth && "nrt".includes(character);
    if (character === "\n" || (isEscape && character === "n")) {
      this.depth = isEscape ? escapes : 0;
      this.#isInGutter = true;
    } else if (!isEscape && !(this.#isInGutter ? " \t\r0123456789L:|→" : " \t\r").includes(character)) {
      this.#mayOpen = "{[,".includes(character) || (character === ":" && this.#isAfterQuote);
      this.#isAfterQuote = this.#isInGutter = false;
      this.context += character;
    }
  }
}

/** Follows the JSON text of a call's arguments, to tell in which of them it is. */
export class ArgumentReader {
  /** The name of the argument whose value is being read. It is undefined in a name, and if the text is no object. */
  current: string | undefined;
  #depth = 0;
  #isInString = false;
  #isEscaped = false;
  /** What has been read outside any value since the last argument: the next one's name, as JSON. */
  #name = "";

  read(text: string): void {
    for (const character of text) {
      if (this.#isInString) {
        this.#isInString = this.#isEscaped || character !== '"';
        this.#isEscaped = !this.#isEscaped && character === "\\";
      } else if (character === '"') this.#isInString = true;
      else if ("{}[],:".includes(character)) {
        this.#readMark(character);
        continue;
      }
      if (this.current === undefined) this.#name += character;
    }
  }

  #readMark(mark: string): void {
    if (mark === "{" || mark === "[") this.#depth++;
    else if (mark === "}" || mark === "]") this.#depth--;
    if (this.#depth < 1 || (this.#depth === 1 && mark === ",")) this.current = undefined;
    else if (this.#depth === 1 && mark === ":") this.current = parseName(this.#name);
    this.#name = "";
  }
}

function parseName(json: string): string | undefined {
  try {
    const name: unknown = JSON.parse(json);
    return typeof name === "string" ? name : undefined;
  } catch {
    return undefined;
  }
}
