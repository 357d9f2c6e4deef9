import { anyCase, either } from "./parts.ts";

// What a value looks like, whatever its label.

const DIGIT = 1;
const LOWER = 2;
const UPPER = 3;

function kindOf(unit: number): number {
  if (unit >= 48 && unit <= 57) return DIGIT;
  if (unit >= 97 && unit <= 122) return LOWER;
  return unit >= 65 && unit <= 90 ? UPPER : 0;
}

export function isLetter(unit: number): boolean {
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

export function isPlaceholder(text: string): boolean {
  if (KEYWORDS.has(text.toLowerCase()) || REFERENCE.test(text) || STAND_IN.test(text)) return true;
  return PATH.test(text) && !looksRandom(text);
}

/** A call, an index or a type's argument. */
const APPLIED = /^[!&*@+~-]{0,2}[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[#A-Za-z_$][\w$]*)*(?:[?!]?\.?[(<[|]|\)|\?\?|&&)/;
const MEMBER = /^[!&*@]{0,2}[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[#A-Za-z_$][\w$]*)+!?$/;

export function isExpression(text: string): boolean {
  return /[.:>(<[|)?&]/.test(text) && (APPLIED.test(text) || MEMBER.test(text));
}

const NAME = either(
  /^(?:[a-z]+(?:_[a-z]+)*_|[A-Z_\d]*_)?(?:password|secret|token|key|PASSWORD|SECRET|TOKEN|KEY)$/,
  /^[a-z_]+(?:[A-Z][a-z]*)+$/,
  /^[A-Za-z]*X509[A-Za-z]*$/,
  /^(?:[A-Z][a-z]+)?(?:Password|Secret|Token|Key)[A-Za-z]*$/,
);

/** The name of a secret, as a variable's or a type's is. */
export function isName(text: string): boolean {
  return /pass|pwd|secret|token|key|auth|cred/i.test(text) && NAME.test(text);
}

/** Letters that do not fall into words, as those of `nextToken` or `API_URL` do. */
export function isJumble(text: string): boolean {
  if (text.length < 12 || !/^[A-Za-z]+$/.test(text) || !/[a-z]/.test(text)) return false;
  return /[A-Z][a-z][A-Z].*[A-Z][a-z]?[A-Z]|[A-Z]{2}.*[a-z][A-Z]{2}/.test(text.slice(0, 64));
}

/** Three or more words with hyphens between them, which no variable's name has. */
export function isPassphrase(text: string): boolean {
  return text.length > 15 && /^[A-Za-z]+(?:-[A-Za-z]+){2,}$/.test(text) && !SAMPLE.test(text);
}

/** What a password policy asks for: a small letter, a digit, and a capital or a symbol. */
export function meetsPolicy(text: string): boolean {
  return /[a-z]/.test(text) && /\d/.test(text) && /[A-Z!#$%*@^]/.test(text);
}

const SAMPLE =
  /^(?:(?:x|my|new|old|valid|invalid|current|api|access|refresh|auth|client|secret)-)+(?:key|token|secret|password)$|^pass(?:ed)?$/i;

/** Words about a secret, as in a form, a message or a table of constants. */
export function isCaption(text: string): boolean {
  if (!text.includes(" ")) return text.length > 2 && (isName(text) || SAMPLE.test(text)) && !looksRandom(text);
  if (!/^(?:[\p{L} _.,:;'’!?()/`-]|(?<= )\d\d?(?= ))+$/u.test(text)) return false;
  return /^\p{Lu}/u.test(text) || /\b(?:pass(?:word)?|secret|token|key|the|is|of)s?\b/.test(text);
}

/** The text that `text` encodes, if it is base64 for printable ASCII. */
export function decodeBase64(text: string): string | undefined {
  if (text.length % 4 !== 0 || !/^[A-Za-z\d+/]+={0,2}$/.test(text)) return undefined;
  const decoded = atob(text);
  return /^[ -~\t\r\n]+$/.test(decoded) ? decoded : undefined;
}
