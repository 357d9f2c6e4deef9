/** An escaped backslash, or half a surrogate pair: `JSON.stringify` escapes only the halves that stand alone. */
const ESCAPE = /\\(?:\\|ud[89a-f][\da-f]{2})/g;

/** JSON with U+FFFD in place of each lone surrogate, which providers' parsers refuse. */
export function wellFormedJson(value: unknown): string {
  const json = JSON.stringify(value);
  return json.includes("\\ud") ? json.replace(ESCAPE, (found) => (found === "\\\\" ? found : "\uFFFD")) : json;
}

/** Ten letters and digits that tell one text from another. It is for noticing a change, and is no defence. */
export function fingerprint(text: string): string {
  let a = 0x811c9dc5;
  let b = text.length;
  for (let i = 0; i < text.length; i++) {
    a = Math.imul(a ^ text.charCodeAt(i), 0x01000193);
    b = Math.imul(b ^ (b >>> 15) ^ a, 0x5bd1e995);
  }
  return [a, b].map((half) => (half >>> 0).toString(36).padStart(5, "0").slice(-5)).join("");
}
