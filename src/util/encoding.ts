const utf8 = new TextDecoder("utf-8", { fatal: true });

/**
 * Text as people save it: UTF-8, or after a byte order mark UTF-16, which is what Windows PowerShell writes by default.
 * The mark is dropped. Throws on bytes that are not valid.
 */
export function decodeText(bytes: Uint8Array): string {
  const mark = ((bytes[0] ?? 0) << 8) | (bytes[1] ?? 0);
  const utf16 = mark === 0xfffe ? "utf-16le" : mark === 0xfeff ? "utf-16be" : undefined;
  return (utf16 ? new TextDecoder(utf16, { fatal: true }) : utf8).decode(bytes);
}
