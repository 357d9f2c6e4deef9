import type { AST } from "@eslint-community/regexpp";
import { parse, reach, refuse } from "../detector/compile.ts";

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

/**
 * Without `secretGroup`, gitleaks reports the first group that matched. So in each alternative the first group is
 * named `secret`, unless it is plainly a small part of the secret: then the whole match is replaced.
 */
export function nameSecretGroups(pattern: RegExp): { pattern: RegExp; group?: string } {
  const groups = firstGroups(parse(pattern.source, pattern.flags));
  if (!groups || groups.some((group) => isFragment(group))) return { pattern };
  let { source } = pattern;
  for (const { start, raw } of groups.toReversed()) {
    const opening = /^\((?:\?<\w+>)?/.exec(raw)?.[0] ?? "(";
    source = `${source.slice(0, start)}(?<secret>${source.slice(start + opening.length)}`;
  }
  return { pattern: new RegExp(source, pattern.flags), group: "secret" };
}

/** Nothing if some way through `node` passes no group. */
function firstGroups(node: AST.Pattern | AST.Element): AST.CapturingGroup[] | undefined {
  if (node.type === "CapturingGroup") return [node];
  if (node.type !== "Pattern" && node.type !== "Group") return undefined;
  const each = node.alternatives.map(({ elements }) => elements.map(firstGroups).find(Boolean));
  return each.every((groups) => groups !== undefined) ? each.flat() : undefined;
}

/** A group of fixed text, with a long run of characters after it. */
function isFragment(group: AST.CapturingGroup): boolean {
  const isFixed = group.alternatives.every(({ elements }) => elements.every(({ type }) => type === "Character"));
  for (let node: AST.Node = group; isFixed && node.parent; node = node.parent) {
    if (node.parent.type !== "Alternative") continue;
    const { end } = node;
    if (node.parent.elements.some((element) => element.start >= end && reach(element) >= 8)) return true;
  }
  return false;
}

// How a rule opens decides its cost, since that part is tried at every character.

/**
 * What many rules begin with, to take in the whole name of a variable. It never changes which secret is found, and
 * would start a candidate at every letter.
 */
const NAME_START = /^((?:\(\?[i-]*:)*)\[\\w\.-\]\{0,\d+\}\?/;

export function dropNameStart(pattern: RegExp): RegExp {
  let { source } = pattern;
  while (NAME_START.test(source)) source = source.replace(NAME_START, "$1");
  return new RegExp(source, pattern.flags);
}

/** A fixed count of one class, a dot as `translate` writes it, and no alternative or named group after that. */
const LEADING_RUN = /^(\[[\w-]+\])\{(\d\d)\}(\\x2e(?:(?!\(\?<\w)[^|])*)$/;
/** Room for an escape such as `\n` or `\u003d` that is joined to the run. */
const MAX_ESCAPE_LENGTH = 5;

/**
 * In a hash or in base64, the run in `[a-z0-9]{14}\.atlasv1` would be counted from every character. So it is counted
 * only from the start of a word. After a longer word the secret begins at the dot.
 */
export function anchorLeadingRun(pattern: RegExp): { pattern: RegExp; group?: string } {
  const [, set, count, rest] = LEADING_RUN.exec(pattern.source) ?? [];
  if (!rest) return { pattern };
  const most = Number(count) + MAX_ESCAPE_LENGTH;
  const source = `(?<!${set})(?:(?<secret>${set}{${count},${most}}${rest})|${set}{${most + 1},}(?<secret>${rest}))`;
  return { pattern: new RegExp(source, pattern.flags), group: "secret" };
}
