import { refuse } from "../syntax.ts";

const POSIX: Record<string, string> = {
  alnum: "A-Za-z0-9",
  alpha: "A-Za-z",
  ascii: "\\x00-\\x7f",
  blank: " \\t",
  cntrl: "\\x00-\\x1f\\x7f",
  digit: "0-9",
  graph: "!-~",
  lower: "a-z",
  print: " -~",
  punct: "!-\\/:-@\\[-`{-~",
  space: "\\t-\\r ",
  upper: "A-Z",
  word: "\\w",
  xdigit: "0-9A-Fa-f",
};

const ESCAPE = String.raw`\\(?:Q[\s\S]*?(?:\\E|$)|[pPx]\{[^}]*\}|[pP]\w|x\w\w|[\s\S])`;
const CLASS_PART = new RegExp(String.raw`\[:\^?\w+:\]|${ESCAPE}|[\s\S]`, "gu");
const TOKEN = new RegExp(
  String.raw`\[\^?\]?(?:\[:\^?\w+:\]|\\[\s\S]|[^\]\\])*\]|${ESCAPE}|\(\?(?:P?<\w+>|[a-zA-Z-]*[:)])|\{\d+(?:,\d*)?\}|[\s\S]`,
  "gu",
);
const SYNTAX = /[\\^$.*+?()[\]{}|/]/g;

/** Turns a regular expression of Go (RE2) into one of JavaScript with the same matches and group numbers. */
export function translate(go: string): RegExp {
  // Go's `(?i)` lasts to the end of its group, through any `|`. JavaScript has only `(?i:…)`.
  const groups: string[][] = [[]];
  const close = () => ")".repeat(groups.at(-1)?.length ?? 0);
  const leading = /^\(\?([ims]+)\)/.exec(go);
  let source = "";
  for (const token of go.slice(leading?.[0].length).match(TOKEN) ?? []) {
    if (token === "|") {
      source += `${close()}|${groups.at(-1)?.join("")}`;
    } else if (token === ")") {
      source += `${close()})`;
      groups.pop();
    } else if (!token.startsWith("(")) {
      source += translateAtom(token);
    } else if (/^\(\?[a-z-]*U/.test(token)) {
      refuse("the flag U is not supported");
    } else if (token.endsWith(")")) {
      groups.at(-1)?.push(token.replace(")", ":"));
      source += token.replace(")", ":");
    } else {
      groups.push([]);
      source += token.replace("?P<", "?<");
    }
  }
  const unicode = /\\[pPu]\{|[\u{10000}-\u{10ffff}]/u.test(source) ? "u" : "";
  try {
    return new RegExp(source + close(), (leading?.[1] ?? "") + unicode);
  } catch {
    return refuse("its regular expression is not valid");
  }
}

function translateAtom(token: string): string {
  if (token === "\\A") return "(?<![\\s\\S])";
  if (token === "\\z") return "(?![\\s\\S])";
  if (token.startsWith("\\")) return translateEscape(token);
  if (token.length === 1) return "{}]".includes(token) ? `\\${token}` : token;
  if (!token.startsWith("[")) return token;
  const opening = token.startsWith("[^") ? "[^" : "[";
  const parts = token.slice(opening.length, -1).match(CLASS_PART) ?? [];
  return `${opening}${parts.map(translateClassPart).join("")}]`;
}

function translateClassPart(part: string, i: number, parts: string[]): string {
  if (part.startsWith("[:")) return POSIX[part.slice(2, -2)] ?? refuse(`the class ${part} is not supported`);
  if (part === "-" && /^(?:\\[dswp]|\[:)/i.test(parts[i - 1] ?? "")) return "\\-";
  if (part === "]") return "\\]";
  return part.startsWith("\\") ? translateEscape(part) : part;
}

function translateEscape(sequence: string): string {
  if (sequence.startsWith("\\Q")) return sequence.replace(/^\\Q|\\E$/g, "").replace(SYNTAX, "\\$&");
  if (sequence.startsWith("\\x{")) return `\\u${sequence.slice(2)}`;
  if (sequence === "\\a") return "\\x07";
  const property = /^\\([pP])\{?(\^?)(\w+)/.exec(sequence);
  if (property) {
    const [, letter, caret, name = ""] = property;
    const sign = (letter === "P") === (caret === "^") ? "p" : "P";
    return `\\${sign}{${name.length > 2 && name !== "Any" ? "Script=" : ""}${name}}`;
  }
  // Go lets any punctuation be escaped, and JavaScript with the `u` flag does not.
  return /^\\[ -/:-@[-`{-~]$/.test(sequence) ? `\\x${sequence.charCodeAt(1).toString(16)}` : sequence;
}
