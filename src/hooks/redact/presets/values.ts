import type { Candidate } from "../automaton.ts";

// A label says that a secret may follow. These tell a secret from the code, prose and placeholders that follow as often.

const DIGIT = 1;
const LOWER = 2;
const UPPER = 3;

function kindOf(unit: number): number {
  if (unit >= 48 && unit <= 57) return DIGIT;
  if (unit >= 97 && unit <= 122) return LOWER;
  return unit >= 65 && unit <= 90 ? UPPER : 0;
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

/** A variable, a template, a format, or what is left where a secret has been taken out. */
const REFERENCE =
  /^(?:\$(?:[{(]|[A-Z_\d]+$|[A-Za-z_][A-Za-z_.:]*$)|[#%]\{|\{\{|\{[\w.]*\}?$|<[^<>]*>?$|<%|%(?:\w+%|\(\w+\)s|[a-z])$|\[[A-Za-z_ -]+\]?$|\((?:sensitive|known after)|@\w+@$|__\w+__$|(?:arn|op|vault|ref\+\w+|env|file|https?):[/\w]|ENC\[)/;
const BLANKED = /^(?:[\W_]{1,3}|[*•#._-]+|x{3,}[x_-]*)$|\*{3}|\.{3}|…|[_-]x{4,}$/i;
const STAND_IN =
  /^(?:your|insert|enter|replace|put|add|paste)(?:[ _-]|(?=api|pass|secret|token|key|access))|[ _-]here$|^(?:redacted|hidden|masked|placeholder|example|sensitive|todo|tbd|n\/a)$/i;
const KEYWORD =
  /^(?:true|false|yes|no|on|off|null|nil|none|undefined|void|any|unknown|never|string|str|text|number|int|integer|bool|boolean|object|bytes|buffer|symbol|uint8array|varchar|function|async|await|new|this|self|typeof|required|optional|default|empty|unset|enabled|disabled|include|omit|same-origin|value|read|write|inherit|bearer|basic)$/i;
const PATH =
  /^(?:~|\.{1,2})?\/[a-z._][\w.-]*(?:\/[\w.@ -]*)*$|^\/Users\/|^[A-Z]:\\|\.(?:pem|key|json|txt|p12|crt|js|ts)$/;

function isPlaceholder(text: string): boolean {
  if (REFERENCE.test(text) || BLANKED.test(text) || STAND_IN.test(text) || KEYWORD.test(text)) return true;
  return PATH.test(text) && !looksRandom(text);
}

const SECRET_WORD = /pass|pwd|secret|token|key|auth|cred/i;
/** A call, an index, a type's argument, a member or an operator. */
const EXPRESSION =
  /^[!&*@+~-]{0,2}[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[#A-Za-z_$][\w$]*)*(?:[?!]?\.?[(<[|]|\)|\?\?|&&)/;
const MEMBER = /^[!&*@]{0,2}[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[#A-Za-z_$][\w$]*)+!?$/;
const WORDS = /^[!&*@:-]{0,2}[\p{L}_$][\p{L}_$:./|-]*\??$/u;
/** What follows a quote that closes a string, as in `"password: " + password + "\n"`. */
const BETWEEN_STRINGS = /^(?:\s|[,;:)}\]+.]+(?:\s|$)|[+,][\w.()]+[+,]$|\\n)/;
/** Labels that end in "token" or "key" and name no secret. */
const HARMLESS =
  /(?:next|page|progress|continuation|pagination|cursor|sync|idempotency|cancel(?:lation)?|public|publishable|pub|site|host|[be]os|pad|unk)[_.-]?(?:token|key)[^a-z]*$/i;

/** A part of an ARN, and the attribute of HTML. */
const OF_SOMETHING_ELSE = /:secret:$| access[kK]ey=["']$/;
/** A small constant, minified code, or a rule of a grammar. */
const NOT_A_VALUE = /^(?:0x[\dA-Fa-f]{1,4}$|(?:![01]|null|void)\b|\d\*[<a-z(])/;

function label({ before }: Candidate): string {
  return before.slice(-48);
}

/** `NAME=value`, `--name=value` or a part of a URL or a connection string, where a value is never an expression. */
const SETTING = /(?:[A-Z\d]=|(?:--|[?&;.]|^|\n)[\w.-]+=|--[\w-]+ +|>\s*)$/;
const QUOTED = /["'`\ufdd0]$/;

/** The label is an option, or the name in a call such as `setProperty("db.password", "…")`. */
const OPTION = /(?:--[\w-]+(?: +|\\*["'],\s*)|["'][\w.]+[_.][a-z]+\\*["'],\s*)\\*["']?$/i;
const ASSIGNMENT = /(?:[:=>]\**|:[ \t]*[|>][+-]?(?:\r?\n|\\n)|CDATA\[|\|\||\?\?)[ \t]*[bru@]?\\*["'`\ufdd0]*$|>\s+$/;
const IN_ELEMENT = /(?<![=-])>\s*$/;
const PLAIN_TOKEN =
  /(?:(?<!(?:api|access|auth|refresh|session|security|bearer|bot|private|secret)[ _.-]?)token|credentials?|creds|pat)[^a-z]*$/i;

/** After a label such as `password` or `token`. How sure that makes us depends on how the two are joined. */
export function isSecret(candidate: Candidate): boolean {
  const { text, after } = candidate;
  if (text.length < 4 && !QUOTED.test(candidate.before.slice(-1))) return false;
  if (isPlaceholder(text)) return false;
  const name = label(candidate);
  const isOption = OPTION.test(name) && !text.startsWith("-");
  if (!isOption && (!ASSIGNMENT.test(name) || / is: $/.test(name))) return isUnlikeWords(candidate);
  if (IN_ELEMENT.test(name) && (!/^[<\r\n]$/.test(after) || /<\/[\w:.-]+>\s*$/.test(name))) return false;
  return PLAIN_TOKEN.test(name) ? isToken(candidate) : isValue(candidate);
}

/** After a label such as `password` or `api_key`: anything that is not plainly something else. */
function isValue(candidate: Candidate): boolean {
  const { text, after } = candidate;
  const quoted = QUOTED.test(candidate.before.slice(-1));
  if (OF_SOMETHING_ELSE.test(label(candidate))) return false;
  if (quoted) return !BETWEEN_STRINGS.test(text) && !/\$\{|^[~^]?\d+\.\d+\.\d+$/.test(text) && !isCaption(text);
  if (NOT_A_VALUE.test(text)) return false;
  if (/^[\d.]+$/.test(text)) return text.length > 5 || /pass|pwd/i.test(label(candidate));
  const isCode = EXPRESSION.test(text) || MEMBER.test(text);
  if (isCode && (text.endsWith("(") || !/\d/.test(text))) return false;
  if (looksRandom(text)) return true;
  if (!isCode && !WORDS.test(text)) return !/^[a-z_$]+[A-Z]\w*$/.test(text) || !/[,;)]/.test(after);
  if (SETTING.test(label(candidate))) return !/[,)]/.test(after) && !isName(text);
  // A word alone at the end of its line is YAML or INI. With more after it, it is code or a sentence.
  return !isCode && /^[\r\n\\]?$/.test(after) && text.length > 5 && !isName(text) && !/^[A-Z][a-z]+$|:$/.test(text);
}

/** The name of a secret, as a variable's is. */
function isName(text: string): boolean {
  return (
    /^(?:[a-z]+(?:_[a-z]+)*_|[A-Z_]*_|_+)?(?:password|secret|token|key|PASSWORD|SECRET|TOKEN|KEY)$|^[a-z_]+(?:[A-Z][a-z]*)+$|^(?:[A-Z][a-z]+)?(?:Password|Secret|Token|Key)\w*$/.test(
      text,
    ) && SECRET_WORD.test(text)
  );
}

/** Words about a secret, as in a form, a message or a table of constants. */
function isCaption(text: string): boolean {
  if (!/^[\p{L} _.,:;'’!?()/`-]+$/u.test(text) || looksRandom(text)) return false;
  if (text.includes(" "))
    return /^\p{Lu}/u.test(text) || /\b(?:pass(?:word)?|secret|token|key|the|is|of)s?\b/.test(text);
  return (
    isName(text) ||
    /^(?:(?:x|my|new|old|valid|invalid|current|api|access|refresh|auth|client|secret)-)+(?:key|token|secret|password)$|^pass(?:ed)?$/i.test(
      text,
    )
  );
}

/** After a label such as `token`, which parsers use too: a secret, and not just a word. */
function isToken(candidate: Candidate): boolean {
  const { text } = candidate;
  if (text.length < 6) return false;
  const isMixed = (/\d/.test(text) && (text.length > 11 || /[a-z]/i.test(text))) || looksRandom(text);
  if (!isMixed && !/[A-Z]=["']?$/.test(label(candidate))) return false;
  return !text.includes(" ") && !HARMLESS.test(label(candidate)) && isValue(candidate);
}

/** After a label and a space, as in a sentence or a table: only what no word could be. */
function isUnlikeWords(candidate: Candidate): boolean {
  const { text } = candidate;
  if (text.length < 6 || !/[a-z]/i.test(text) || text.includes(" ") || EXPRESSION.test(text)) return false;
  const isPassword =
    /pass[^,]*$/i.test(label(candidate)) &&
    /^[a-z]\S*\d\S*$/i.test(text) &&
    !/^(?:utf|sha|md|base|pbkdf|argon|rfc|v\d)/i.test(text);
  return (isPassword || looksRandom(text)) && !HARMLESS.test(label(candidate));
}

const HASH_OR_ID = /^[\da-f-]+$/i;
/** Keys that find a thing, and do not open it. */
const LOOKUP_KEY =
  /(?:[^\w?&.-](?<!(?:Unseal|Recovery) )(?:key|Key)|(?:cache|primary|foreign|partition|sort|row|object|unique|dedup|hash|lock|s3|gpg|kms)[_.-]?[Kk]ey)[^a-z]*$/;

/** After a label that only hints at a secret, such as `key` or a service's name: what looks random. */
export function isRandomKey(candidate: Candidate): boolean {
  const { text } = candidate;
  if (text.length < 10) return false;
  if (!looksRandom(text) && !/^\d{15,}$/.test(text)) return false;
  if (candidate.after === "(" || isPlaceholder(text) || /^sha\d+-|\.[a-z]{2,4}$/.test(text)) return false;
  if (!/\d/.test(text) && (text.length < 20 || /^(?:[A-Z_]*[a-z]{2,}[._]?)+[A-Z]*$/.test(text))) return false;
  const before = ` ${label(candidate)}`;
  return !HARMLESS.test(before) && !(HASH_OR_ID.test(text) && LOOKUP_KEY.test(before));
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

/** Manuals write `user:password@`. */
export function isUrlPassword({ text, before }: Candidate): boolean {
  if (/^pass(?:word)?$/i.test(text)) return !/\/user(?:name)?:$/i.test(before.slice(-10));
  return !/^\$[A-Z_]+$|^\*+$|^\[?REDACTED\]?$/.test(text);
}

/** In a place where nothing but a password can stand. */
export function isLiteral({ text, before }: Candidate): boolean {
  // To `mysql`, `-P` is the port.
  if (before.endsWith(" -P")) return false;
  return !isPlaceholder(text) && !/^pass(?:word)?$/i.test(text);
}
