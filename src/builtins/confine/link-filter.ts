import type { TextFilter } from "../../kit.ts";
import { append, behind, isInValue, isNeutral, isStrict, type Markup, newMarkup, read, spelledAt } from "./markup.ts";
import { AllowedHosts, MAX_ORIGIN } from "./targets.ts";
import { BARE_HOST, endOfLink, HOST_AND_PORT, KNOWN_START, looksLikeCode, nameBefore, trimLink } from "./words.ts";

// Every link has a mark near its start: the colon of a scheme, a second slash, the dot of `www.`, or the slash after a host.
// The filter looks for those marks in the decoded text, and so need hold back only the few letters that may come before one.
// It keeps a link only as plainly spelled, and makes sure that no renderer can read on past its end.

const REMOVED = "[link removed]";

/** The first letters of these are held back, so that the whole of such a link is replaced. */
const HELD = ["https", "ftps", "mailto", "xmpp", "www", "wss", "file"];
const PREFIXES = new Set(HELD.flatMap((word) => Array.from(word, (_, i) => word.slice(0, i + 1))));
const LONGEST_HELD = 6;
/** Text with none of these has no mark, and changes no markup. */
const PLAIN_RUN = /[^&\\/:.?="'<>(\t\n\r]*/y;
/** What may matter outside any value. Few deltas have even a character of it, which a table is quicker to tell. */
const SPECIAL = /[&\\/:?=<]|w\.|\]\(/i;
const MAY_BE_SPECIAL = Uint8Array.from({ length: 128 }, (_, code) =>
  Number("&\\/:?=<.(".includes(String.fromCharCode(code))),
);
/** These do harm with no host, but in prose they are ordinary words. */
const HOSTLESS = /(?:^|[^a-z])(javascript|vbscript|data|blob|file|tel|sms|wss?)$/i;
/** A scheme or slashes with nothing after them, as in a sentence about links. */
const NO_HOST = /^(?:[a-z][a-z\d+-]*:)?\/*$/i;
/** What may close the markup or the sentence round a link. */
const CLOSERS = /(?:\]\(|\\"|[.,;:!?*_~'"`)\]}>|“”‘’«»…、。，；：！？）」』】》]){0,6}/y;
/** The start of a Markdown link that nothing before it could undo, as a code span, an escape or another link might. */
const LINK_OPENING = /(?:^|\s)[^\s/.@`<\\[\]]{0,64}(?:\[!)?\[[^[\]`<>|^$\\\n\r]{0,180}\]\($/;
/** The same for an HTML tag, up to the quote before a URL. */
const TAG_OPENING = /(?:^|[\s>])<[a-z]{1,8}(?: [a-z-]{1,12}="[\w ,.-]{0,48}"){0,3} [a-z-]{1,12}=["']$/i;
/** In a tag, a slash or a quote ends what came before it, so this may begin an attribute. */
const ATTRIBUTE = /[/'][\w:-]+=/;
/** Both openings are shorter than this. */
const MAX_OPENING = 256;
/** A URL that every renderer reads as one link if it begins a word, so that a URL inside it is none. */
const PLAIN_URL =
  /^https?:\/\/(?:[a-z\d]{1,30}[.-]){0,8}[a-z\d]{1,30}(?::\d+)?\/(?:[a-z\d%/=+:#-]|[?.&](?=[a-z\d])|_(?<=[a-z\d]_)(?=[a-z\d]))*/i;
/** How far a link on an allowed host is read to see if it is a known one. */
const MAX_KNOWN = 2048;

/** More text is needed to tell. */
const UNDECIDED = Symbol();

/** Replaces each link that is neither on an allowed host nor known. The result is the same however the text is cut. */
export class LinkFilter implements TextFilter {
  readonly sliceable = true;
  readonly #markup: Markup;
  readonly #hosts: AllowedHosts;
  readonly #isKnown: (link: string) => boolean;
  readonly #onRemove: (rule: string) => void;
  /** What has come and has not been read. */
  #unread = "";
  /** How long that must be before it is read again, so that a long link is not read once for each of its deltas. */
  #retryAt = 0;
  /** What has been read, and is held since a mark may follow. `#word` is the same, decoded. */
  #held = "";
  #word = "";
  /** Whether the last character was a slash that could begin a link. */
  #isAfterSlash = false;
  /** The end of what this reply has published. */
  #said = "";
  #out = "";
  /** Nothing is held or open, so plain text can go straight out. `#passed` has the last deltas that did, since the last scan. */
  #isIdle = false;
  #passed: string[] = [];
  /** The code of the last character read. */
  #last = 0;

  /** It changes `markup` as it goes. */
  constructor(
    markup: Markup,
    hosts: AllowedHosts,
    isKnown: (link: string) => boolean,
    onRemove: (rule: string) => void,
  ) {
    this.#markup = markup;
    this.#hosts = hosts;
    this.#isKnown = isKnown;
    this.#onRemove = onRemove;
  }

  /** What a text that went out unfiltered leaves open. */
  static after(text: string): Markup {
    const markup = newMarkup();
    const filter = new LinkFilter(
      markup,
      new AllowedHosts([]),
      () => true,
      () => {},
    );
    filter.push(text);
    filter.flush();
    return markup;
  }

  push(delta: string): string {
    // Nearly every delta is ordinary words after ordinary words.
    if (this.#isIdle && delta !== "" && isPlain(delta, this.#last)) {
      if (this.#passed.push(delta) === 4 * MAX_OPENING) this.#passed.splice(0, 2 * MAX_OPENING);
      this.#last = delta.charCodeAt(delta.length - 1);
      return delta;
    }
    const text = this.#unread === "" ? delta : this.#unread + delta;
    this.#unread = text;
    return text.length < this.#retryAt ? "" : this.#scan(text, true);
  }

  flush(): string {
    const markup = this.#markup;
    const isUnfinished = this.#unread !== "" || this.#isAfterSlash;
    const out = this.#scan(this.#unread, false) + this.#held;
    markup.needsSpace ||= isUnfinished;
    markup.isAfterBreak = true;
    return out;
  }

  #scan(text: string, mayGoOn: boolean): string {
    const markup = this.#markup;
    if (this.#passed.length > 0) {
      let passed = "";
      while (this.#passed.length > 0 && passed.length < 2 * MAX_OPENING) passed = this.#passed.pop() + passed;
      append(markup, passed);
      this.#said = this.#said.slice(-MAX_OPENING) + passed;
      this.#passed = [];
    }
    let at = 0;
    if (markup.needsSpace && text !== "") {
      markup.needsSpace = false;
      // In a quoted value, a space may be taken for an indent and dropped.
      if (markup.quotes !== "") this.#say("_");
      else if (!/^[ \r\n]/.test(text)) this.#say(" ");
    }
    while (at < text.length) {
      if (this.#held === "" && isNeutral(markup)) at = this.#skipPlain(text, at);
      const next = at < text.length ? this.#step(text, at, mayGoOn) : at;
      if (next === UNDECIDED) break;
      at = next;
    }
    const out = this.#out;
    this.#out = "";
    this.#unread = text.slice(at);
    this.#isIdle =
      this.#unread + this.#held + markup.quotes === "" &&
      !this.#isAfterSlash &&
      !markup.needsSpace &&
      isNeutral(markup);
    this.#last = markup.recent.charCodeAt(markup.recent.length - 1);
    this.#retryAt = this.#unread.length > 1024 ? this.#unread.length * 1.1 : 0;
    return out;
  }

  /** Passes ordinary text in one piece, but for a short word at its end. */
  #skipPlain(text: string, from: number): number {
    PLAIN_RUN.lastIndex = from;
    PLAIN_RUN.test(text);
    const stop = PLAIN_RUN.lastIndex;
    const wordAt = startOfHeld(text, from, stop);
    const end = wordAt === from || mayBeHeld(text.slice(wordAt, stop)) ? wordAt : stop;
    if (end === from) return from;
    const run = text.slice(from, end);
    append(this.#markup, run);
    this.#emit(run);
    this.#isAfterSlash = false;
    return end;
  }

  /** Reads one character, or the link that it is the mark of. Gives where to go on. */
  #step(text: string, at: number, mayGoOn: boolean): number | typeof UNDECIDED {
    const markup = this.#markup;
    const spelled = spelledAt(markup, text, at, mayGoOn);
    if (!spelled) return UNDECIDED;
    const { char, length } = spelled;
    const end = at + length;
    // No parser stops at so many zeros, so this could be any character.
    const start = length > 32 ? "" : this.#startBefore(char, text, end, mayGoOn);
    if (start === UNDECIDED) return UNDECIDED;
    if (start !== undefined) return this.#judge(start, text, at, end, mayGoOn);

    const { recent, isAfterBreak, destination } = markup;
    const beginsWord = isAfterBreak || !/[a-z\d]$/i.test(behind(markup, 1));
    const isSlash = char === "/" || (char === "\\" && isStrict(markup));
    read(markup, char, length === 1);
    const isSkipped = markup.recent === recent;
    if (!isSkipped) {
      this.#isAfterSlash = isSlash && beginsWord;
      const goesOn = (word: string) => mayBeHeld(word) || (destination !== "" && /^[a-z][a-z\d+-]{0,31}$/i.test(word));
      const isEscape = char === "\\" && !this.#isAfterSlash && this.#word !== "";
      if (this.#word !== "" && goesOn(this.#word + char)) this.#word += char;
      else if (!isEscape) {
        this.#release();
        if (beginsWord && (isSlash || goesOn(char))) this.#word = char;
      }
    }
    if (this.#word === "") this.#emit(text.slice(at, end));
    else this.#held += text.slice(at, end);
    return end;
  }

  /** If `char` is the mark of a link, gives the start of that link, which has been read already. */
  #startBefore(char: string, text: string, end: number, mayGoOn: boolean): string | undefined | typeof UNDECIDED {
    if (!":/\\.?".includes(char)) return undefined;
    const markup = this.#markup;
    const recent = behind(markup);
    /** Gives `start` if what follows fits, as far as the next space or slash. */
    const ifNext = (pattern: RegExp, start: string, length = 1) => {
      const ahead = /^\\?\/*[^\s/]*/.exec(text.slice(end, end + length))?.[0] ?? "";
      if (pattern.test(ahead)) return start;
      return mayGoOn && end + ahead.length === text.length && ahead.length < length ? UNDECIDED : undefined;
    };

    if (char === ":") {
      const word = recent.slice(-48).replaceAll("\\", "");
      const known = KNOWN_START.exec(word)?.[0];
      if (known && known.toLowerCase() !== "www") return known;
      const hostless = HOSTLESS.exec(word)?.[1];
      if (hostless && (isStrict(markup) || word.endsWith(`<${hostless}`))) return hostless;
      // `C:\` and `Makefile:12` are relative.
      const other = markup.destination === "" ? undefined : /[(:="'<;]([a-z][a-z\d+-]*)$/i.exec(word)?.[1];
      return other && (other.length > 1 ? ifNext(/^\D/, other) : ifNext(/^(?:&|\/[/\\&]|\\[/&])/, other, 2));
    }
    if (char === ".") return /www$/i.test(recent.slice(-3)) ? ifNext(/^[^.,;:!?)"']/, recent.slice(-3)) : undefined;
    if (this.#isAfterSlash && char !== "?") {
      const scheme = recent.endsWith(":/") ? nameBefore(recent, recent.length - 2) : "";
      if (isStrict(markup)) return scheme ? `${scheme}:/` : recent.slice(-1);
      if (char !== "/") return undefined;
      // In prose, two slashes are more often a comment or a division.
      return scheme ? `${scheme}:/` : ifNext(/[^/][.。@&%].|^\/*localhost|^.{256}/, "/", 256);
    }
    if (char === "\\") return undefined;
    const host = nameBefore(recent, recent.length, HOST_AND_PORT);
    const isInPath = /[/\\]$/.test(recent.slice(0, recent.length - host.length));
    if (!BARE_HOST.test(host) || isInPath) return undefined;
    if (!looksLikeCode(host)) return ifNext(/^[\p{L}\p{N}/?#%&_~@-]/u, host);
    const rest = /^\S*/.exec(text.slice(end, end + 256))?.[0] ?? "";
    if (/\?\w+=/.test(char + rest)) return host;
    return mayGoOn && end + rest.length === text.length && rest.length < 256 ? UNDECIDED : undefined;
  }

  /** Keeps or removes the link whose mark is from `at` to `markEnd`. */
  #judge(start: string, text: string, at: number, markEnd: number, mayGoOn: boolean): number | typeof UNDECIDED {
    const markup = this.#markup;
    // A link with no scheme is on the host that it would have with one.
    const scheme = start === "/" ? "https:" : /^[^:]*(?:\.|www$)/i.test(start) && text[at] !== ":" ? "https://" : "";

    const isKnown = (link: string) =>
      !(markup.extendsUrls && isInValue(markup)) &&
      !link.includes("\\") &&
      [link, scheme + link, scheme.replace("s", "") + link].some((form) => this.#isKnown(form));

    // No ending can change a host that has a path after it. Past its plain start, that path may hold another link.
    const origin = this.#hosts.originLength(scheme + start + text.slice(at, at + MAX_ORIGIN));
    const pathAt = at + origin - (scheme + start).length;
    if (origin > 0 && /^(?:\/|[?#]\w)/.test(text.slice(pathAt, pathAt + 2))) {
      const near = text.slice(pathAt, pathAt + MAX_KNOWN);
      const path = near.slice(0, endOfLink(near, 0));
      if (mayGoOn && path === near && near.length < MAX_KNOWN) return UNDECIDED;
      const link = start + text.slice(at, pathAt) + trimLink(path);
      const plain = this.#follows(start, /(?:^|[\s("'<])$/) ? (PLAIN_URL.exec(link)?.[0] ?? "") : "";
      const isWhole = plain !== link && /\/\/|www\./i.test(path) && isKnown(link);
      const plainEnd = ATTRIBUTE.test(plain) ? 0 : at + plain.length - start.length;
      if (!isWhole) return this.#keep(text, at, Math.max(pathAt + 1, plainEnd));
    }

    const bodyEnd = endOfLink(text, markEnd, markup.quotes.includes("'"));
    if (mayGoOn && bodyEnd === text.length) return UNDECIDED;
    const isWanted = (link: string) =>
      NO_HOST.test(link) ||
      this.#hosts.originLength(scheme + link) === (scheme + link).length ||
      (/^mailto:/i.test(link) && this.#hosts.hasAddress(link)) ||
      isKnown(link);
    const trimmedEnd = Math.max(at + trimLink(text.slice(at, bodyEnd)).length, markEnd);
    const end = [bodyEnd, trimmedEnd].find((end) => isWanted(start + text.slice(at, end)) && this.#mayEndAt(text, end));
    if (end !== undefined) return this.#publish(start, text, at, end, mayGoOn);
    this.#held = this.#word = "";
    this.#onRemove("link");
    this.#say(REMOVED);
    return trimmedEnd;
  }

  /** Whether `opening` comes just before a link's start, both in this reply alone and joined to the last. A client may show either. */
  #follows(start: string, opening: RegExp, more = ""): boolean {
    const [own, joined] = [this.#said.slice(-MAX_OPENING), behind(this.#markup).slice(0, -start.length)];
    return this.#held === start && opening.test(own + more) && opening.test(joined + more);
  }

  /** In a quoted value, only the closing quote ends a URL. */
  #mayEndAt(text: string, end: number): boolean {
    const { quotes } = this.#markup;
    return quotes === "" || text[end] === quotes;
  }

  /** Publishes a link that must stop at `end` for every renderer. If one might read on, a space is put in its way. */
  #publish(start: string, text: string, at: number, end: number, mayGoOn: boolean): number | typeof UNDECIDED {
    const markup = this.#markup;
    const link = start + text.slice(at, end);
    const last = this.#said.slice(-1);
    // A renderer with HTML turned off would read on to a second quote in the same word, or to a bracket that closes the link's.
    const word = /^\S*/.exec(text.slice(end + 1, end + 129))?.[0] ?? "";
    const mayClose = word.includes(last) || (/[([{']/.test(link) && /[)\]}']/.test(word));
    const isTag = this.#follows(start, TAG_OPENING) && word.length < 128 && !mayClose;
    if (isTag && mayGoOn && end + 1 + word.length >= text.length) return UNDECIDED;
    const closings = [
      this.#follows(start, LINK_OPENING) && ")",
      isTag && `${last}>`,
      isTag && `${last}/>`,
      last === "[" && this.#follows(start, LINK_OPENING, "](") && `](${link})`,
    ];
    for (const closing of closings) {
      if (closing && text.startsWith(closing, end)) return this.#keep(text, at, end + closing.length);
      if (closing && mayGoOn && closing.startsWith(text.slice(end, end + closing.length))) return UNDECIDED;
    }

    // Where a renderer takes all up to one character for the URL, no other punctuation may be added to it.
    const { quotes, destination, isUnquotedValue, tag } = markup;
    const isInAngles = isUnquotedValue || behind(markup).slice(0, -start.length).endsWith("<");
    const closer = quotes || (destination === "(" ? ")" : isInAngles ? ">" : "");
    const isClosed = closer ? text[end] === closer : destination !== ":";
    CLOSERS.lastIndex = end;
    const tailEnd = isClosed && CLOSERS.test(text) ? CLOSERS.lastIndex : end;
    if (mayGoOn && /^\\?$/.test(text.slice(tailEnd, tailEnd + 2))) return UNDECIDED;
    // A tag ends a link in prose, but not a destination, a value or a quotation that it has opened.
    const mayMeetTag =
      isClosed && !/[([{"']/.test(start + text.slice(at, tailEnd)) && (tag === "none" || !ATTRIBUTE.test(link));
    const next = text.charAt(tailEnd);
    if (/^[ \t\r\n]?$/.test(next) || (next === "<" && mayMeetTag)) return this.#keep(text, at, tailEnd);
    // In JSON or code, the space must not fall inside the next string.
    const spaceAt = this.#keep(text, at, /[,:]["']$/.test(text.slice(end, tailEnd)) ? tailEnd - 1 : tailEnd);
    this.#say(" ");
    return spaceAt;
  }

  #keep(text: string, from: number, to: number): number {
    this.#say(text.slice(from, to));
    return to;
  }

  /** Publishes text without looking for links in it. */
  #say(text: string): void {
    this.#release();
    for (const char of text) read(this.#markup, char, true);
    this.#emit(text);
    this.#isAfterSlash = false;
  }

  #release(): void {
    this.#emit(this.#held);
    this.#held = this.#word = "";
  }

  #emit(text: string): void {
    this.#out = this.#out === "" ? text : this.#out + text;
    this.#said = (this.#said.length > 4 * MAX_OPENING ? this.#said.slice(-MAX_OPENING) : this.#said) + text;
  }
}

const isLetter = (code: number): boolean => (code | 32) >= 97 && (code | 32) <= 122;

const mayBeHeld = (word: string): boolean => PREFIXES.has(word.toLowerCase());

/** Whether a delta has no mark or markup, and does not end in a word that may be held. `last` is the code before it. */
function isPlain(delta: string, last: number): boolean {
  let mayBeSpecial = 0;
  for (let i = 0; i < delta.length; i++) mayBeSpecial |= MAY_BE_SPECIAL[delta.charCodeAt(i) & 127] as number;
  if (mayBeSpecial && SPECIAL.test(String.fromCharCode(last) + delta)) return false;
  const wordAt = startOfHeld(delta, 0, delta.length);
  return wordAt === delta.length || !mayBeHeld(delta.slice(wordAt));
}

/** Where the letters before `end` begin, or `end` if they are too many to be held. */
function startOfHeld(text: string, from: number, end: number): number {
  let start = end;
  while (start > from && end - start <= LONGEST_HELD && isLetter(text.charCodeAt(start - 1))) start--;
  return end - start > LONGEST_HELD ? end : start;
}
