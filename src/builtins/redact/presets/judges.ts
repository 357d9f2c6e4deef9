import type { Candidate } from "../automaton.ts";
import {
  decodeBase64,
  isCaption,
  isExpression,
  isJumble,
  isLetter,
  isName,
  isPassphrase,
  isPlaceholder,
  looksRandom,
  meetsPolicy,
} from "./shapes.ts";

// A label says that a secret may follow. These tell a secret from the code, prose and placeholders that follow as often.

/** The label, and what joins it to the value. */
function label({ before }: Candidate): string {
  return before.slice(-48);
}

const QUOTES = "\"'`\ufdd0";
/** An option, or the name in a call such as `setProperty("db.password", "…")`. */
const OPTION = /(?:--[\w-]+(?: +|\\*["'],\s*)|\(\\*["'][\w.]+[_.][a-z]+\\*["'],\s*)\\*["']?$/i;
const ASSIGNMENT =
  /(?:[:=>]\**|<-|:[ \t]*[|>][+-]?(?:\r?\n|\\n)|CDATA\[)[ \t]*[bru@]?\\*["'`\ufdd0]*$|[|?] \\*["'`]$|>\s+$/;

/** After a label such as `password` or `token`. How much that proves depends on how the two are joined. */
export function isSecret(candidate: Candidate): boolean {
  const { text, before, after } = candidate;
  const quoted = QUOTES.includes(before.charAt(before.length - 1));
  if ((text.length < 4 && !quoted) || isPlaceholder(text)) return false;
  const name = label(candidate);
  // The usual joints are told by their last characters, which is much quicker.
  if (!/[:=] ?["'\ufdd0]?$/.test(name.slice(-3))) {
    const isOption = OPTION.test(name) && !text.startsWith("-");
    if (!isOption && !ASSIGNMENT.test(name)) return isUnlikeWords(text, name);
    const isInElement = /[^=-]>\s*$/.test(name);
    if (isInElement && (!/^[<\r\n]$/.test(after) || /<\/[\w:.-]+>\s*$/.test(name))) return false;
  }
  // A part of an ARN, and the attribute of HTML.
  if (name.endsWith(":secret:") || (text.length === 1 && /accesskey=.$/i.test(name))) return false;
  if (/token|cred|pat/i.test(lastLetters(name)) && !suitsToken(text, name)) return false;
  return quoted ? isQuotedSecret(text) : isBareSecret(text, name, after);
}

/** The last run of letters in a label, which tells its kind. Searching the whole label for each candidate is slow. */
function lastLetters(name: string): string {
  let end = name.length;
  while (end > 0 && !isLetter(name.charCodeAt(end - 1))) end--;
  let start = end;
  while (start > 0 && isLetter(name.charCodeAt(start - 1))) start--;
  return name.slice(start, end);
}

/** Labels that end in "token" or "key" and name no secret. */
const HARMLESS =
  /(?:next|page|progress|continuation|pagination|cursor|sync|idempotency|cancel(?:lation)?|public|publishable|pub|site|host|[be]os|pad|unk)[_.-]?(?:token|key)[^a-z]*$/i;
const TOKEN =
  /(api|access|auth|refresh|session|security|bearer|bot|private|secret)?[ _.-]?(?:token|credentials?|creds|pat)[^a-z]*$/i;

/** Parsers have tokens too, so after a plain `token` a word is not enough. */
function suitsToken(text: string, name: string): boolean {
  if (text.length > 5 && HARMLESS.test(name)) return false;
  const found = TOKEN.exec(name);
  if (!found || found[1]) return true;
  if (text.length < 6 || text.includes(" ")) return false;
  const isMixed = /\d/.test(text) && (text.length > 11 || /[a-z]/i.test(text));
  if (isMixed || looksRandom(text) || isJumble(text) || isPassphrase(text)) return true;
  return /[A-Z]=["']?$/.test(name) || /^[a-z]{14,}$/.test(text);
}

/** What follows a quote that closes a string, as in `"password: " + password + "\n"`. */
const BETWEEN_STRINGS = /^(?:\s|[,;:)}\]+.]+(?:\s|$)|[+,][\w.()]+[+,]$|\\n)/;
const TEMPLATE_OR_VERSION = /\$\{|^[~^]?\d+\.\d+\.\d+$/;

function isQuotedSecret(text: string): boolean {
  return !BETWEEN_STRINGS.test(text) && !TEMPLATE_OR_VERSION.test(text) && !isCaption(text);
}

/** A small constant, minified code, a rule of a grammar, or a RegExp. */
const NOT_A_VALUE = /^(?:0x[\dA-Fa-f]{1,4}$|(?:![01]|null|void)\b|\d\*[<a-z(]|\/\^)/;
/** Passwords have dots and brackets too, but seldom after plain words alone. */
const CODE_WITH_DIGITS = /\($|^(?:[A-Za-z_$]+\.)*[A-Za-z_$][a-z]{2}[A-Za-z_]*[([]|^[a-z]+\.[A-Za-z_]+\d+[A-Za-z_]{3,}$/;
const WORDS = /^[!&*@:-]{0,2}[\p{L}_$][\p{L}_$:./|-]*\??$/u;
/** `NAME=value`, an option, an element, or a part of a URL or a connection string. There a word is no variable. */
const SETTING = /(?:[A-Z\d]=|(?:--|[?&;.]|^|\s)[\w.-]+=|--[\w-]+ +|[^=-]>\s*)$/;

function isBareSecret(text: string, name: string, after: string): boolean {
  if (NOT_A_VALUE.test(text)) return false;
  if (/^[\d.]+$/.test(text)) return text.length > 5 || /pass|pwd/i.test(name);
  if (isExpression(text) && (!/\d/.test(text) || CODE_WITH_DIGITS.test(text))) return false;
  if (looksRandom(text) && !isName(text)) return true;
  // A variable's name may have digits too.
  if (/\d/.test(text)) return !isName(text) && (!/[,;)]/.test(after) || !/^[a-z_$]+[A-Z]\w*$/.test(text));
  if (!WORDS.test(text) || isJumble(text) || isPassphrase(text)) return true;
  if (SETTING.test(name)) return !/[,)]/.test(after) && (!isName(text) || /^[A-Z]=[a-z]+$/.test(name.slice(-2) + text));
  // A word alone at the end of its line is YAML or INI. With more after it, it is code or a sentence.
  if (!/^[\r\n\\]?$/.test(after) || isName(text) || text.endsWith(":")) return false;
  return /pass[a-z]*: +$/i.test(name) || (text.length > 5 && !/^[A-Z][a-z]+$/.test(text));
}

/** After a label and a space, as in a sentence or a table: only what no word could be. */
function isUnlikeWords(text: string, name: string): boolean {
  if (text.length < 6 || !/[a-z]/i.test(text) || text.includes(" ") || isExpression(text)) return false;
  const isChosen = /^(?!utf|sha|md|base|pbkdf|argon|rfc|v\d)[a-z].*\d/i.test(text) && /pass[^,]*$/i.test(name);
  const isInColumn = /(?: {2}|\t)$/.test(name) && text.length > 7 && /\d/.test(text);
  return (isChosen || isInColumn || looksRandom(text) || isJumble(text)) && !HARMLESS.test(name);
}

const HASH_OR_ID = /^[\da-f-]+$/i;
/** Keys that find a thing, and do not open it. */
const LOOKUP_KEY =
  /(?:[^\w?&.-](?<!(?:Unseal|Recovery) )(?:key|Key)|(?:cache|primary|foreign|partition|sort|row|object|unique|dedup|hash|lock|s3|gpg|kms)[_.-]?[Kk]ey)[^a-z]*$/;

/** After a label that only hints at a secret, such as `key` or a service's name: what looks random. */
export function isRandomKey(candidate: Candidate): boolean {
  const { text } = candidate;
  if (text.length < 10) return false;
  if (/auth\W+$/i.test(candidate.before.slice(-12)) && decodeBase64(text)?.includes(":")) return true;
  const before = ` ${label(candidate)}`;
  if (!looksRandom(text) && !/^\d{15,}$/.test(text) && !suitsSetting(text, before)) return false;
  if (candidate.after === "(" || isPlaceholder(text) || /^sha\d+-|\.[a-z]{2,4}$/.test(text)) return false;
  if (!/\d/.test(text) && (text.length < 20 || /^(?:[A-Z_]*[a-z]{2,}(?![a-z])\.?)+[A-Z_]*$/.test(text))) return false;
  return !HARMLESS.test(before) && !(HASH_OR_ID.test(text) && LOOKUP_KEY.test(before));
}

/** After `STRIPE_KEY=` or `password_admin:`, a value need not look random. */
function suitsSetting(text: string, name: string): boolean {
  if (/_KEY(?:=|: )["']?$/.test(name)) return meetsPolicy(text) || /^(?=.*\d)[a-z\d]{16,}$/i.test(text);
  return /password_\w+\W+$/i.test(name) && meetsPolicy(text);
}

/** After `Authorization: Bearer` and the like. */
export function isCredential({ text }: Candidate): boolean {
  return text.length > 5 && !isPlaceholder(text) && !/^[A-Z]?[a-z]+$|^[A-Z_]+$|^[a-z]+=$/.test(text) && !isName(text);
}

export function isCookie(candidate: Candidate): boolean {
  const name = label(candidate);
  if (/\b(?:path|domain|expires|max-age|samesite|priority)=$/i.test(name) || isPlaceholder(candidate.text))
    return false;
  return /(?:sess|token|auth|sid|jwt|csrf|remember)[\w.-]*=$/i.test(name) || looksRandom(candidate.text);
}

/** A word in braces is more often a template's variable. */
export function isOdbcPassword({ text }: Candidate): boolean {
  return !/^[A-Za-z_.]+$|^\d$/.test(text) && !isPlaceholder(text);
}

/** Under `data`: base64 for text, or for anything once the object is known to be a Secret. */
export function isSecretData({ text, before }: Candidate): boolean {
  if (text.length < 8) return false;
  return decodeBase64(text) !== undefined || /\bkind"?: ?"?Secret\b/.test(before);
}

/** Manuals write `user:password@`. */
export function isUrlPassword({ text, before }: Candidate): boolean {
  if (/^pass(?:word)?$/i.test(text)) return !/\/user(?:name)?:$/i.test(before.slice(-10));
  return !/^\$[A-Z_]+$|^\*+$|^\[?REDACTED\]?$/.test(text);
}

/** In a place where nothing but a password can stand. */
export function isLiteral({ text, before }: Candidate): boolean {
  // To `mysql`, `-P` is the port, and to LDAP's tools `-W` asks for the password.
  if (/ -P$| -W +$/.test(before.slice(-8))) return false;
  return !isPlaceholder(text) && !/^pass(?:word)?$/i.test(text);
}
