export type Bytes = Uint8Array<ArrayBuffer>;

/** Bun and Deno have these natively. Older engines that can run `createApp` do not. */
interface Native {
  fromBase64?(text: string): Bytes;
  toBase64?(): string;
}

export function toBase64(bytes: Uint8Array): string {
  const native = (bytes as Native).toBase64?.();
  if (native !== undefined) return native;
  let binary = "";
  for (let i = 0; i < bytes.length; i += 8192) binary += String.fromCharCode(...bytes.subarray(i, i + 8192));
  return btoa(binary);
}

/** Skips white space, and needs no padding. Throws on anything else that is not base64. */
export function fromBase64(text: string): Bytes {
  const native = (Uint8Array as Native).fromBase64?.(text);
  if (native) return native;
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
}

export const textToBase64 = (text: string): string => toBase64(new TextEncoder().encode(text));

export const base64ToText = (data: string): string => new TextDecoder().decode(fromBase64(data));

// Marked as pure so that a bundle of the client, which needs only base64, leaves it out.
const utf8 = /* @__PURE__ */ new TextDecoder("utf-8", { fatal: true });

/**
 * Decodes UTF-8, or UTF-16 if the bytes start with its byte order mark, as files from Windows PowerShell do. The mark
 * is dropped. Throws on bytes that are not valid.
 */
export function decodeText(bytes: Uint8Array): string {
  const encoding = markedEncoding(bytes);
  return (encoding === "utf-8" ? utf8 : new TextDecoder(encoding, { fatal: true })).decode(bytes);
}

/** The encoding that a byte order mark names, or else UTF-8. */
export function markedEncoding(bytes: Uint8Array): string {
  const mark = ((bytes[0] ?? 0) << 8) | (bytes[1] ?? 0);
  return mark === 0xfffe ? "utf-16le" : mark === 0xfeff ? "utf-16be" : "utf-8";
}

export function isHighSurrogate(unit: number): boolean {
  return (unit & 0xfc00) === 0xd800;
}

export function isLowSurrogate(unit: number): boolean {
  return (unit & 0xfc00) === 0xdc00;
}
