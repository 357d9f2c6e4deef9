/** A value as it is, and as JSON encoders write it, also in JSON that is itself in a string. The longest come first. */
export function spellings(value: string): string[] {
  const escaped = (text: string) => JSON.stringify(text).slice(1, -1);
  const asCode = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const json = escaped(value);
  const ascii = json.replace(/[\u007f-\uffff]/g, asCode);
  // Python escapes all but ASCII, PHP the slash as well, and Go what is special in HTML.
  const once = [json, ascii, ascii.replaceAll("/", "\\/"), json.replace(/[<>&\u2028\u2029]/g, asCode)];
  return [...new Set([value, ...once, ...once.map(escaped)])].sort((a, b) => b.length - a.length);
}
