import type { CharacterSet } from "./automaton.ts";

/** Only the given code unit, or code point if `unicode`. */
export function exactly(code: number, unicode: boolean): CharacterSet {
  return { unicode, has: (other) => other === code };
}

export function literal(code: number, flags: string): CharacterSet {
  const unicode = /[uv]/.test(flags);
  if (!flags.includes("i")) return exactly(code, unicode);
  const hex = code.toString(16).padStart(4, "0");
  return characterClass(unicode ? `\\u{${hex}}` : `\\u${hex}`, flags);
}

/** Asks the runtime's own RegExp, so that case folding and Unicode properties are exactly its own. */
export function characterClass(source: string, flags: string): CharacterSet {
  const pattern = new RegExp(source, flags);
  const ascii: (boolean | undefined)[] = new Array(128);
  return {
    unicode: /[uv]/.test(flags),
    has(code) {
      if (code >= 128) return pattern.test(String.fromCodePoint(code));
      ascii[code] ??= pattern.test(String.fromCharCode(code));
      return ascii[code];
    },
  };
}
