// How `redact` and `mask` find a value that they already know: the spellings that it may have, and where one counts.

export function escapeJson(text: string, times = 1): string {
  return times > 0 ? escapeJson(JSON.stringify(text).slice(1, -1), times - 1) : text;
}

/** Takes off up to `times` levels of JSON's escapes. It stops at a text that could not stand in a string of JSON. */
export function unescapeJson(text: string, times = 1): string {
  if (times <= 0 || !text.includes("\\")) return text;
  try {
    return unescapeJson(JSON.parse(`"${text}"`), times - 1);
  } catch {
    return text;
  }
}

/** The rules find a value in up to this many strings of JSON. */
const MAX_JSON_DEPTH = 3;

/** A value as it was found, and what it would be for each depth of JSON strings that it may have stood in. */
export function unescapedForms(value: string): Set<string> {
  return new Set(Array.from({ length: MAX_JSON_DEPTH + 1 }, (_, depth) => unescapeJson(value, depth)));
}

/** A value as it is, and as JSON encoders write it, also in JSON that is itself in a string. The longest come first. */
export function spellings(value: string): string[] {
  if (!/[^ -~]|["\\/<>&]/.test(value)) return [value];
  const asCode = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const json = escapeJson(value);
  const ascii = json.replace(/[\u007f-\uffff]/g, asCode);
  // Python escapes all but ASCII, PHP the slash as well, and Go what is special in HTML.
  const once = [json, ascii, ascii.replaceAll("/", "\\/"), json.replace(/[<>&\u2028\u2029]/g, asCode)];
  return [...new Set([value, ...once, ...once.map((text) => escapeJson(text))])].sort((a, b) => b.length - a.length);
}

/** A shorter value that is known to be secret counts only as a whole word, or the name Al would be found in "Also". */
export const MIN_LENGTH_INSIDE_A_WORD = 6;
/** Scripts with no capitals are left out, since many of them put no space between words. */
const WORD_CHARACTER = /[\p{Lu}\p{Ll}\p{N}]/u;
/** These end with a letter or a digit, but are no part of the word that follows. */
const ESCAPE = /(?:\\[nrt]|(?:%|\\u00)[\dA-Fa-f]{2})$/;
/** Enough of the text before a position to tell whether a word begins there. */
export const LOOK_BEHIND = 6;

/** Whether a known value counts where it stands in `text`, with no rule to say so. */
export function countsAt(text: string, start: number, end: number): boolean {
  return end - start >= MIN_LENGTH_INSIDE_A_WORD || (!isInsideWord(text, end) && beginsWord(text, start));
}

export function beginsWord(text: string, at: number): boolean {
  return !isInsideWord(text, at) || ESCAPE.test(text.slice(Math.max(0, at - LOOK_BEHIND), at));
}

function isInsideWord(text: string, at: number): boolean {
  return WORD_CHARACTER.test(text.charAt(at - 1)) && WORD_CHARACTER.test(text.charAt(at));
}
