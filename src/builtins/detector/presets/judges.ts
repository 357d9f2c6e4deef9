import type { Candidate } from "../automaton.ts";
import { anyCase, either, join, LINE_NUMBER, optional } from "./parts.ts";

// A label says that a secret may follow. These tell a secret from the code, prose and placeholders that follow as often.

/** Gives the label, with what joins it to the value. */
function label({ before }: Candidate): string {
  return before.slice(-48);
}

const QUOTES = "\"'`\ufdd0";
/** An option, or the name in a call such as `setProperty("db.password", "…")`. */
const OPTION = /(?:--[\w-]+(?: +|\\*["'],\s*)|\(\\*["'][\w.]+[_.][a-z]+\\*["'],\s*)\\*["']?$/i;
const YAML_BLOCK = join(/:[ \t]*[|>][+-]?(?:\r?\n|\\n)/, optional(join(/ */, LINE_NUMBER)));
const ASSIGNMENT = either(
  join(either(/[:=>]\**|<-|CDATA\[/, YAML_BLOCK), /[ \t]*[bru@]?\\*["'`\ufdd0]*$/),
  /[|?] \\*["'`]$|>\s+$/,
);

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
/** A leading backslash more often begins an escape, a path, or a name in PHP or TeX than a password. */
const BACKSLASH_IN_CODE = /[([{]|^\\+x[\dA-Fa-f]{2}|\w\\+[A-Z][a-z]/;
/** Passwords have dots and brackets too, but seldom after plain words alone. */
const CODE_WITH_DIGITS = /\($|^(?:[A-Za-z_$]+\.)*[A-Za-z_$][a-z]{2}[A-Za-z_]*[([]|^[a-z]+\.[A-Za-z_]+\d+[A-Za-z_]{3,}$/;
const WORDS = /^[!&*@:-]{0,2}[\p{L}_$][\p{L}_$:./|-]*\??$/u;
/** `NAME=value`, an option, an element, or a part of a URL or a connection string. There a word is no variable. */
const SETTING = /(?:[A-Z\d]=|(?:--|[?&;.]|^|\s)[\w.-]+=|--[\w-]+ +|[^=-]>\s*)$/;

function isBareSecret(text: string, name: string, after: string): boolean {
  if (NOT_A_VALUE.test(text)) return false;
  if (text.startsWith("\\")) return !BACKSLASH_IN_CODE.test(text) && (looksRandom(text) || meetsPolicy(text));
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

// What a value looks like, whatever its label.

const DIGIT = 1;
const LOWER = 2;
const UPPER = 3;

function kindOf(unit: number): number {
  if (unit >= 48 && unit <= 57) return DIGIT;
  if (unit >= 97 && unit <= 122) return LOWER;
  return unit >= 65 && unit <= 90 ? UPPER : 0;
}

function isLetter(unit: number): boolean {
  return kindOf(unit) > DIGIT;
}

/** Random text changes between digits, small letters and capitals about every other character. Names do so seldom. */
export function looksRandom(text: string): boolean {
  let [changes, digits, run, longest, previous] = [0, 0, 0, 0, 0];
  for (let i = 0; i < text.length; i++) {
    const kind = kindOf(text.charCodeAt(i));
    if (kind && previous && kind !== previous && !(previous === UPPER && kind === LOWER)) changes++;
    if (kind === DIGIT) digits++;
    run = kind ? run + 1 : 0;
    longest = Math.max(longest, run);
    previous = kind;
  }
  if (changes < 4 || longest < 8) return false;
  return changes >= text.length * (digits > 2 && longest >= 12 ? 0.15 : digits > 0 ? 0.25 : 0.23);
}

/** A variable, a template, a format, or the address of a secret that is kept elsewhere. */
const REFERENCE = either(
  /^\$(?:[{(]|[A-Z_\d]+$|[A-Za-z_][A-Za-z_.:]*$)/,
  /^(?:[#%]\{|\{\{|<%|%(?:\w+%|\(\w+\)s|[a-z])$|@\w+@$|__\w+__$)/,
  /^(?:\{[\w.]*\}?|<[^<>]*>?|\[[A-Za-z_ -]+\]?)$/,
  /^(?:(?:arn|urn|op|vault|ref\+\w+|env|file|https?):[/\w]|ENC\[)/,
);
/** What a manual writes in place of a secret, or a program that has taken one out. */
const STAND_IN = anyCase(
  either(
    /^(?:[\W_]{1,3}|[*•#._-]+|x{3,}[x_-]*)$|\*{3}|\.{3}|…|[_-]x{4,}$|[ _-]here$/,
    /^(?:your|insert|enter|replace|put|add|paste)(?:[ _-]|api|pass|secret|token|key|access)/,
    /^(?:redacted|hidden|masked|placeholder|example|sensitive|todo|tbd|n\/a)$/,
  ),
);
const KEYWORDS = new Set(
  `true false yes no on off null nil none undefined void any unknown never string str text number int integer bool
  boolean object bytes buffer symbol uint8array varchar function async await new this self typeof required optional
  default empty unset enabled disabled include omit same-origin value read write inherit bearer basic`.split(/\s+/),
);
const PATH =
  /^(?:~|\.{1,2})?\/[a-z._][\w.-]*(?:\/[\w.@ -]*)*$|^\/Users\/|^[A-Z]:\\|\.(?:pem|key|json|txt|p12|crt|js|ts)$/;

function isPlaceholder(text: string): boolean {
  if (KEYWORDS.has(text.toLowerCase()) || REFERENCE.test(text) || STAND_IN.test(text)) return true;
  return PATH.test(text) && !looksRandom(text);
}

/** A call, an index or a type's argument. */
const APPLIED = /^[!&*@+~-]{0,2}[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[#A-Za-z_$][\w$]*)*(?:[?!]?\.?[(<[|]|\)|\?\?|&&)/;
const MEMBER = /^[!&*@]{0,2}[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[#A-Za-z_$][\w$]*)+!?$/;

function isExpression(text: string): boolean {
  return /[.:>(<[|)?&]/.test(text) && (APPLIED.test(text) || MEMBER.test(text));
}

const NAME = either(
  /^(?:[a-z]+(?:_[a-z]+)*_|[A-Z_\d]*_)?(?:password|secret|token|key|PASSWORD|SECRET|TOKEN|KEY)$/,
  /^[a-z_]+(?:[A-Z][a-z]*)+$/,
  /^[A-Za-z]*X509[A-Za-z]*$/,
  /^(?:[A-Z][a-z]+)?(?:Password|Secret|Token|Key)[A-Za-z]*$/,
);

/** The name of a secret, as a variable's or a type's is. */
function isName(text: string): boolean {
  return /pass|pwd|secret|token|key|auth|cred/i.test(text) && NAME.test(text);
}

/** Letters that do not fall into words, as those of `nextToken` or `API_URL` do. */
function isJumble(text: string): boolean {
  if (text.length < 12 || !/^[A-Za-z]+$/.test(text) || !/[a-z]/.test(text)) return false;
  return /[A-Z][a-z][A-Z].*[A-Z][a-z]?[A-Z]|[A-Z]{2}.*[a-z][A-Z]{2}/.test(text.slice(0, 64));
}

/** Three or more words with hyphens between them, which no variable's name has. */
function isPassphrase(text: string): boolean {
  return text.length > 15 && /^[A-Za-z]+(?:-[A-Za-z]+){2,}$/.test(text) && !SAMPLE.test(text);
}

/** What a password policy asks for: a small letter, a digit, and a capital or a symbol. */
function meetsPolicy(text: string): boolean {
  return /[a-z]/.test(text) && /\d/.test(text) && /[A-Z!#$%*@^]/.test(text);
}

const SAMPLE =
  /^(?:(?:x|my|new|old|valid|invalid|current|api|access|refresh|auth|client|secret)-)+(?:key|token|secret|password)$|^pass(?:ed)?$/i;

/** Words about a secret, as in a form, a message or a table of constants. */
function isCaption(text: string): boolean {
  if (!text.includes(" ")) return text.length > 2 && (isName(text) || SAMPLE.test(text)) && !looksRandom(text);
  if (!/^(?:[\p{L} _.,:;'’!?()/`-]|(?<= )\d\d?(?= ))+$/u.test(text)) return false;
  return /^\p{Lu}/u.test(text) || /\b(?:pass(?:word)?|secret|token|key|the|is|of)s?\b/.test(text);
}

/** The text that `text` encodes, if it is base64 for printable ASCII. */
function decodeBase64(text: string): string | undefined {
  if (text.length % 4 !== 0 || !/^[A-Za-z\d+/]+={0,2}$/.test(text)) return undefined;
  const decoded = atob(text);
  return /^[ -~\t\r\n]+$/.test(decoded) ? decoded : undefined;
}
