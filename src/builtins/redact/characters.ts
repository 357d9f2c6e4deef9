/** Plain data of one shape, because `has` is the innermost loop and a method there could not be inlined. */
export interface CharacterSet {
  /** Whether a surrogate pair is one character. */
  readonly unicode: boolean;
  /** The only member, if there is no `pattern`. */
  readonly code: number;
  readonly pattern: RegExp | undefined;
  /** What `pattern` has said of each ASCII character: 1 for yes, -1 for no, 0 if it has not been asked. */
  readonly ascii: Int8Array;
}

const UNUSED = new Int8Array(0);

/** Only the given code unit, or code point if `unicode`. */
export function exactly(code: number, unicode: boolean): CharacterSet {
  return { unicode, code, pattern: undefined, ascii: UNUSED };
}

export function literal(code: number, flags: string): CharacterSet {
  const unicode = flags.includes("u") || flags.includes("v");
  if (!flags.includes("i")) return exactly(code, unicode);
  const hex = code.toString(16).padStart(4, "0");
  return characterClass(unicode ? `\\u{${hex}}` : `\\u${hex}`, flags);
}

/** Patterns come from the configuration alone, so this stays small. */
const classes = new Map<string, CharacterSet>();

/** Asks the runtime's own RegExp, so that case folding and Unicode properties are exactly its own. */
export function characterClass(source: string, flags: string): CharacterSet {
  const key = `${flags}/${source}`;
  let set = classes.get(key);
  if (!set) {
    set = { unicode: /[uv]/.test(flags), code: -1, pattern: new RegExp(source, flags), ascii: new Int8Array(128) };
    classes.set(key, set);
  }
  return set;
}

export function has(set: CharacterSet, code: number): boolean {
  if (set.pattern === undefined) return code === set.code;
  if (code >= 128) return set.pattern.test(String.fromCodePoint(code));
  if (set.ascii[code] === 0) set.ascii[code] = set.pattern.test(String.fromCharCode(code)) ? 1 : -1;
  return set.ascii[code] === 1;
}
