// Follows enough of Markdown and HTML to know where a link could begin or go on. Renderers disagree on what is code, a tag or
// a link, so this never decides that something is not one. Each state means only "may be", and makes the filter stricter.

/** What the text so far leaves open. It is JSON, so that it lasts through a pause. */
export interface Markup {
  /** The end of the text, decoded, and without the blanks that a parser would skip. */
  recent: string;
  /** The next character may begin a word, whatever `recent` ends in. */
  isAfterBreak: boolean;
  /** A value is about to begin, after `=`, `](` or `]:`, so blanks are skipped. */
  awaitsValue: boolean;
  /** The text is at the start of what a renderer takes for a URL: after `](`, after `]:`, or in `href=` and its like. */
  destination: "" | "(" | ":" | "=";
  /** The closing characters of the quoted values that are open. A space does not end a URL in one. */
  quotes: string;
  isUnquotedValue: boolean;
  /** A line has begun in a quoted value, and Markdown would take its indent or `>` away. */
  isIndent: boolean;
  /** `plain` is a tag with no attribute so far. Once there has been any other, there is no telling where tags end. */
  tag: "none" | "plain" | "any";
  /** The name of the tag that is being read. */
  tagName: string | null;
  /** After `<style`, any text may be CSS. */
  hasStyle: boolean;
  /** After `<base` or a form, a URL may be sent more than it holds. */
  extendsUrls: boolean;
  /** A reply ended where the next could make a longer link of it. */
  needsSpace: boolean;
}

export const newMarkup = (): Markup => ({
  recent: "",
  isAfterBreak: true,
  awaitsValue: false,
  destination: "",
  quotes: "",
  isUnquotedValue: false,
  isIndent: false,
  tag: "none",
  tagName: null,
  hasStyle: false,
  extendsUrls: false,
  needsSpace: false,
});

/** How far back anything is looked for. */
const BEHIND = 300;

export const behind = ({ recent }: Markup, length = BEHIND): string => recent.slice(-length);

export const isInValue = ({ quotes, isUnquotedValue }: Markup): boolean => quotes !== "" || isUnquotedValue;

/** Whether the URL parser may be given what comes next, with no renderer's idea of a link in between. */
export const isStrict = (markup: Markup): boolean => markup.destination !== "" || markup.hasStyle || isInValue(markup);

/** Whether ordinary words and spaces change nothing but `recent`. */
export const isNeutral = (markup: Markup): boolean =>
  !(markup.awaitsValue || markup.isIndent || markup.isUnquotedValue || markup.hasStyle) &&
  markup.destination === "" &&
  markup.tagName === null &&
  markup.tag !== "plain";

export function append(markup: Markup, text: string): void {
  const { recent } = markup;
  markup.recent = recent.length > 4 * BEHIND ? recent.slice(-BEHIND) + text : recent + text;
  markup.isAfterBreak = false;
}

/** The attributes that are a URL, and those of HTML and SVG that may hold some. A name may be out of sight behind blanks. */
const URL_ATTRIBUTE = /(?:href|src|action|poster|background|cite)$|^.{0,11}$/is;
const URLS_ATTRIBUTE =
  /(?:srcset|srcdoc|style|data|content|ping|codebase|values|from|to|fill|stroke|filter|mask|path|cursor|marker-\w+)$/i;

/** Reads one character. Only one that `isLiteral`, and so not an entity or an escape, can open or close a quote. */
export function read(markup: Markup, char: string, isLiteral: boolean): void {
  const isNewline = char === "\n" || char === "\r";
  const isBlank = /[\s\p{Cc}]/u.test(char);
  const isEscaped = markup.recent.endsWith("\\");
  readTag(markup, char, isLiteral);
  if (isLiteral && (isNewline || (char === ">" && !isEscaped))) markup.quotes = markup.quotes.replace(">", "");
  if (isLiteral && !markup.awaitsValue && /[ \t\r\n]/.test(char)) markup.isUnquotedValue = false;

  // The URL parser drops tabs and line ends wherever they stand.
  const isDropped = (isNewline || char === "\t") && (!isLiteral || markup.quotes !== "");
  if (isDropped || ((markup.awaitsValue || markup.isIndent) && (isBlank || char === ">"))) {
    markup.isIndent ||= isNewline && isLiteral && markup.quotes !== "";
    markup.isAfterBreak = true;
    return;
  }

  const { awaitsValue, destination, recent } = markup;
  const isMarkdown = destination === "(" || destination === ":";
  const isQuote = isLiteral && (char === '"' || char === "'");
  const mayOpen = awaitsValue && isLiteral && !/["'<]/.test(behind(markup, 1));
  const closer = !mayOpen ? "" : isMarkdown ? (char === "<" ? ">" : "") : isQuote ? char : "";
  markup.isIndent = false;
  markup.awaitsValue = closer !== "";
  if (closer !== "") {
    if (!markup.quotes.includes(closer)) markup.quotes += closer;
  } else {
    if (isQuote && !isEscaped) markup.quotes = markup.quotes.replace(char, "");
    if (awaitsValue && recent.endsWith("=")) markup.isUnquotedValue = true;
    // An entity that is not known may be a blank.
    if (!/[a-z\d+/\\&;-]/i.test(char)) markup.destination = "";
  }

  if ((char === "(" || char === ":") && recent.endsWith("]")) {
    Object.assign(markup, { awaitsValue: true, destination: char });
  } else if (char === "=" && markup.tag !== "none") {
    const name = behind(markup, 64)
      .padStart(64, "_")
      .replace(/[\s>\\]/g, "");
    if (URL_ATTRIBUTE.test(name)) Object.assign(markup, { awaitsValue: true, destination: "=" });
    else if (URLS_ATTRIBUTE.test(name)) markup.awaitsValue = true;
  } else if (markup.hasStyle && (char === "(" || (isBlank && /@import$/i.test(behind(markup, 7))))) {
    markup.awaitsValue = true;
  }
  append(markup, char);
  markup.isAfterBreak = !isLiteral;
}

function readTag(markup: Markup, char: string, isLiteral: boolean): void {
  const { tagName } = markup;
  if (tagName !== null && /[a-z]/i.test(char) && tagName.length < 8) {
    markup.tagName = tagName + char.toLowerCase();
    if (markup.tag === "none") markup.tag = "plain";
    return;
  }
  markup.tagName = char === "<" ? "" : null;
  markup.hasStyle ||= tagName === "style";
  markup.extendsUrls ||= /^(?:base|form|button|input)$/.test(tagName ?? "");
  if (markup.tag !== "plain") return;
  if (char === ">" && isLiteral) markup.tag = "none";
  else if (!/[\w ,.:/[\]-]/.test(char)) markup.tag = "any";
}

/** The entities of HTML that stand for a character with a meaning in a URL or in markup. */
const NAMED: Readonly<Record<string, string>> = {
  ...{ colon: ":", sol: "/", bsol: "\\", period: ".", quest: "?", num: "#", commat: "@", percnt: "%", plus: "+" },
  ...{ lpar: "(", rpar: ")", rsqb: "]", rbrack: "]", lt: "<", LT: "<", gt: ">", GT: ">", equals: "=" },
  ...{ Tab: "\t", NewLine: "\n", nbsp: "\u00a0", fjlig: "j" },
};

/** Markdown takes a backslash out of an entity, and `srcdoc` decodes one twice. `\u` is JSON's escape. */
const ENTITY: string = String.raw`&(?:amp;){0,3}(?:\\?#(?:x([\da-f]{1,32})|(\d{1,32}))(?:\\?;)?|([a-z]{2,7})\\?;)|\\u([\da-f]{4})`;
const ENTITY_HERE = new RegExp(ENTITY, "iy");
const UNFINISHED = /(?:&(?:amp;){0,3}(?:\\?(?:#x?[\da-f]{0,32})?|[a-z]{0,7})\\?|\\(?:u[\da-f]{0,3})?)$/iy;
const CSS_ESCAPE = /\\([\da-f]{1,6})(?:\r\n|\s)?/iy;
const UNFINISHED_CSS = /\\[\da-f]{0,6}\r?$/iy;

function charOf([, hex, decimal, name, unicode]: readonly (string | undefined)[]): string | undefined {
  if (name !== undefined) return Object.hasOwn(NAMED, name) ? NAMED[name] : undefined;
  const code = decimal === undefined ? Number.parseInt(hex ?? unicode ?? "", 16) : Number(decimal);
  return code <= 0xffff ? String.fromCharCode(code) : "\ufffd";
}

export const decode = (text: string): string =>
  text.replace(new RegExp(ENTITY, "gi"), (...match: string[]) => charOf(match) ?? (match[0] as string));

/** One character of a text, and how many it is spelled with. */
export interface Spelled {
  char: string;
  length: number;
}

/** The character at `at`, as a parser may decode it. Undefined if `mayGoOn` and the text may end in the middle of it. */
export function spelledAt(markup: Markup, text: string, at: number, mayGoOn: boolean): Spelled | undefined {
  const char = text.charAt(at);
  const literal = { char, length: 1 };
  // After a slash, a backslash is the second one, whatever else it might begin.
  if (char !== "&" && (char !== "\\" || (isStrict(markup) && /[/\\]$/.test(behind(markup, 1))))) return literal;
  const mayBeCss = markup.hasStyle || isInValue(markup);
  const matchAt = (pattern: RegExp) => Object.assign(pattern, { lastIndex: at }).exec(text);
  if (mayGoOn && (matchAt(UNFINISHED) || (mayBeCss && matchAt(UNFINISHED_CSS)))) return undefined;
  const match = matchAt(ENTITY_HERE) ?? (mayBeCss ? matchAt(CSS_ESCAPE) : null);
  const decoded = match && charOf(match);
  return decoded ? { char: decoded, length: match[0].length } : literal;
}
