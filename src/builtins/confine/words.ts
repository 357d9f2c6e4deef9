import type { Pacer } from "../../kit.ts";
import { decode } from "./markup.ts";

// Finds what stands whole in a text: links, addresses and other names. The link filter reads a link's end by the same rule.

/** What ends a link: a space, markup, or a quotation mark or sentence's end in any script. */
const NOT_IN_LINK = /[\s\p{Cc}<>"`|“”‘’«»…—、。，；：！？（）「」『』【】《》]/u;
const PLAIN_RUN = /[\w%&+,./:;=?@#!$*~^-]*/y;
const TRAILING = ".,;:!?*_~'";

/**
 * Where the link that goes on at `from` ends. A bracket that it did not open is not a part of it, and neither is an
 * apostrophe outside a word, nor any if `isSingleQuoted`. A result of `text.length` may change with more text.
 */
export function endOfLink(text: string, from: number, isSingleQuoted = false): number {
  let [round, square, curly] = [0, 0, 0];
  for (let at = from; ; at++) {
    PLAIN_RUN.lastIndex = at;
    PLAIN_RUN.test(text);
    at = PLAIN_RUN.lastIndex;
    const [char, next] = [text[at], text[at + 1]];
    if (char === undefined || NOT_IN_LINK.test(char)) return at;
    round += Number(char === "(") - Number(char === ")");
    square += Number(char === "[") - Number(char === "]");
    curly += Number(char === "{") - Number(char === "}");
    if (round < 0 || square < 0 || curly < 0) return at;
    if (char === "'" && (isSingleQuoted || !/^\w'(?:\w|$)/.test(text.slice(at - 1, at + 2)))) return at;
    // In JSON these are a line's end and a quote.
    if (char === "\\" && (next === "n" || next === '"')) return at;
  }
}

/** A link without the punctuation of the sentence that it ends. */
export function trimLink(link: string): string {
  let end = link.length;
  while (end > 0 && TRAILING.includes(link.charAt(end - 1))) end--;
  return link.slice(0, end);
}

/** The scheme, or the `www`, that a word ends in. Renderers find these in the middle of a word too. */
export const KNOWN_START: RegExp = /(?:https?|ftps?|mailto|xmpp|www)$/i;

/** The endings that make a name with no scheme a host. `Node.js/Deno` and `list.length/2` are none. */
export const BARE_HOST: RegExp =
  /^[a-z\d][a-z\d.-]*\.(?:(?!js|ts)[a-z]{2}|com|net|org|edu|gov|biz|info|app|dev|xyz|site|online|shop|example|invalid)(?::\d+)?$/i;

const CODE_ENDING = /^(?:py|md|rs|sh|so|pl|cc|tf|id|app)$|[A-Z]/;
const COUNTRIES = new Intl.DisplayNames("en", { type: "region", fallback: "none" });

/** Whether a bare host is more likely a file or a property, as in `main.py/test.py` or `np.pi/2`. Only a query makes it a link. */
export function looksLikeCode(host: string): boolean {
  const ending = host.slice(host.lastIndexOf(".") + 1);
  return CODE_ENDING.test(ending) || (/^[a-z]{2}$/.test(ending) && COUNTRIES.of(ending.toUpperCase()) === undefined);
}

/** The scheme or host that stands just before `end`. */
export function nameBefore(text: string, end: number, characters = /[a-z\d+.-]/i): string {
  let start = end;
  while (start > 0 && end - start < 256 && characters.test(text.charAt(start - 1))) start--;
  return text.slice(start, end).replace(/^[+.:-]+/, "");
}

export const HOST_AND_PORT: RegExp = /[a-z\d.:-]/i;

const LINK_MARK = /:\/\/|mailto:|\btel:|www\.|\.[a-z]{2,7}(?::\d{1,5})?(?:\/|\?(?=\w))/gi;
/** How much text is searched before other requests may have a turn. */
const SLICE = 65_536;
/** No mark is longer, so one that begins in a slice ends within this many characters after it. */
const MAX_MARK = 16;

/** Calls `found` with each mark that `pattern` matches, and goes on from the position that it returns. */
async function search(
  text: string,
  pattern: RegExp,
  pace: Pacer,
  found: (start: number, match: string) => number,
): Promise<void> {
  for (let at = 0; at < text.length; ) {
    const window = text.slice(at, at + SLICE + MAX_MARK);
    pattern.lastIndex = 0;
    const match = pattern.exec(window);
    at = match && match.index < SLICE ? found(at + match.index, match[0]) : at + SLICE;
    const turn = pace();
    if (turn) await turn;
  }
}

async function linkSpans(text: string, pace: Pacer): Promise<[start: number, end: number][]> {
  const spans: [number, number][] = [];
  await search(text, LINK_MARK, pace, (at, mark) => {
    const isBare = mark.startsWith(".");
    const from = isBare ? at + mark.length - 1 : at;
    const name = isBare ? nameBefore(text, from, HOST_AND_PORT) : mark === "://" ? nameBefore(text, at) : "";
    const isInAddress = text[from - name.length - 1] === "@";
    if (isInAddress || (isBare && !BARE_HOST.test(name))) return at + mark.length;
    const end = endOfLink(text, at + mark.length);
    spans.push([from - ((!isBare && KNOWN_START.exec(name)?.[0]) || name).length, end]);
    return end;
  });
  return spans;
}

/** The key of each link, both with and without any punctuation at its end. */
export async function linksIn(text: string, pace: Pacer): Promise<Set<string>> {
  const keys = new Set<string>();
  for (const [start, end] of await linkSpans(text, pace)) {
    const link = text.slice(start, end);
    keys.add(keyOf(link)).add(keyOf(trimLink(link)));
    const turn = pace();
    if (turn) await turn;
  }
  return keys;
}

/** A text without its links. Other values are looked for in this, since a part of a link does not stand whole. */
export async function withoutLinks(text: string, pace: Pacer): Promise<string> {
  let [rest, from] = ["", 0];
  for (const [start, end] of await linkSpans(text, pace)) {
    // The address of a `mailto:` link is whole.
    if (/^mailto:[^?]*$/i.test(text.slice(start, end))) continue;
    rest += `${text.slice(from, start)}\n`;
    from = end;
  }
  return rest + text.slice(from);
}

/**
 * The form in which a value is compared. It normalises only what can carry no message: the case of a scheme, a host or
 * an address, a lone `/` for a path, and HTML's `&amp;`. The URL parser would also drop `x/../`, in which anything could be said.
 */
export function keyOf(value: string): string {
  if (ADDRESS.test(value)) return value.toLowerCase();
  const origin = /^(?:[a-z][a-z\d+.-]{0,31}:\/\/|www\.)[\w.:-]*(?=[/?#]|$)/i.exec(value)?.[0];
  if (!origin) return value;
  const rest = value.slice(origin.length).replaceAll("&amp;", "&");
  return origin.toLowerCase() + (rest === "/" ? "" : rest);
}

/** The host of a link or an address, in small letters. */
export function hostOf(value: string): string {
  const isAddress = value.includes("@") && !value.includes("//");
  const host = isAddress ? value.slice(value.lastIndexOf("@") + 1) : /^(?:[^/]*\/\/)?([^/?#]*)/.exec(value)?.[1];
  return host?.toLowerCase() ?? "";
}

const ADDRESS = /^[\w.+'-]{1,64}@[a-z\d.-]{1,255}$/i;

/** What separates one word from the next. So does any character of a script that is written without spaces. */
const BETWEEN: string = String.raw`\s\p{Cc}<>"\x60|,;()[\]{}“”‘’«»…—、。，；：！？（）「」『』【】《》\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}`;
const IS_BETWEEN = new RegExp(`[${BETWEEN}]`, "u");
const WORD_START = new RegExp(`(?:^|[${BETWEEN}])['*]{0,3}$`, "u");
const WORD_END = new RegExp(`^[.:!?'*]{0,4}(?:$|[${BETWEEN}])`, "u");
const MAX_WORD = 512;

/** The words that have one of these marks in them, without the punctuation round them. */
async function wordsWith(marks: RegExp, text: string, pace: Pacer): Promise<Set<string>> {
  const words = new Set<string>();
  await search(text, marks, pace, (at) => {
    let [start, end] = [at, at];
    while (start > 0 && at - start <= MAX_WORD && !IS_BETWEEN.test(text.charAt(start - 1))) start--;
    while (end < text.length && end - at <= MAX_WORD && !IS_BETWEEN.test(text.charAt(end))) end++;
    if (end - start > MAX_WORD) return end;
    const word = text.slice(start, end).replace(/^['*]{1,3}|[.:!?'*]{1,4}$/g, "");
    const unlabelled = word.replace(/^[a-z-]+[:=]'?/i, "");
    words.add(keyOf(ADDRESS.test(unlabelled) ? unlabelled : word));
    return end;
  });
  words.delete("");
  return words;
}

/** The words that could name a target, such as an address, an account, a channel or a path. */
export const namesIn = (text: string, pace: Pacer): Promise<Set<string>> => wordsWith(/[@#/\d]|\w\.\w/g, text, pace);

export const addressesIn = (text: string, pace: Pacer): Promise<Set<string>> => wordsWith(/@/g, text, pace);

/** Whether `value` is one or more whole words of a line of `text`. */
export async function standsWhole(value: string, text: string, pace: Pacer): Promise<boolean> {
  if (!/[\p{L}\p{N}]/u.test(value) || /\p{Cc}/u.test(value) || value !== value.trim()) return false;
  for (let at = text.indexOf(value); at >= 0; at = text.indexOf(value, at + value.length)) {
    const end = at + value.length;
    if (WORD_START.test(text.slice(Math.max(at - 4, 0), at)) && WORD_END.test(text.slice(end, end + 5))) return true;
    const turn = pace();
    if (turn) await turn;
  }
  await pace();
  return false;
}

/** A text without the escapes of HTML, JSON and URLs, as a tool may give it back. */
export function unescaped(text: string): string {
  return decode(text).replace(/(?:%(?:25){0,3}[\da-f]{2})+/gi, (escapes) => {
    const bytes = Uint8Array.from(escapes.slice(1).split("%"), (hex) => Number.parseInt(hex.slice(-2), 16));
    return new TextDecoder().decode(bytes);
  });
}

/** The letters and digits of a text, which is what is left of an input when a tool repeats it in another spelling. */
export function alphanumericsOf(text: string): string {
  const folded = unescaped(text)
    .replace(/\\+[bfnrt]/g, "")
    .normalize("NFKD")
    .toLowerCase();
  return folded.replace(/^(?:[a-z]+:\/\/|mailto:)?(?:www\.)?/, "").replace(/[^\p{L}\p{N}]+/gu, "");
}

/** Whether taking characters out of `whole` could leave `part`. */
export function isSubsequence(part: string, whole: string): boolean {
  let found = 0;
  for (let at = 0; at < whole.length; at++) if (whole[at] === part[found]) found++;
  return found === part.length;
}

/** Past this many comparisons, letters are taken to be joined. */
const MAX_JOIN_WORK = 100_000;

/** Whether `letters` would stand in some of the `pieces`, if those were joined in the right order. */
export function isJoinedFrom(letters: string, pieces: readonly string[]): boolean {
  if (letters.length * pieces.length > MAX_JOIN_WORK) return true;
  /** The places in `letters` at which a piece may end. */
  const seams = new Set<number>();
  for (let at = 1; at < letters.length; at++) {
    const [before, after] = [letters.slice(0, at), letters.slice(at)];
    if (!seams.has(at) && !pieces.some((piece) => piece.endsWith(before))) continue;
    for (const piece of pieces) {
      if (piece.startsWith(after)) return true;
      if (after.startsWith(piece)) seams.add(at + piece.length);
    }
  }
  return false;
}
