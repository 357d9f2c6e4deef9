import type { Steps } from "./pace.ts";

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

export const toHex = (bytes: Uint8Array): string =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

export const textToBase64 = (text: string): string => toBase64(new TextEncoder().encode(text));

export const base64ToText = (data: string): string => new TextDecoder().decode(fromBase64(data));

/**
 * Decodes UTF-8, or UTF-16 if the bytes start with its byte order mark, as files from Windows PowerShell do. The mark
 * is dropped. Throws on bytes that are not valid.
 */
export function decodeText(bytes: Uint8Array): string {
  return decoderFor(bytes).decode(bytes);
}

const STEP_BYTES = 1024 * 1024;

export function* decodeInSteps(bytes: Uint8Array, decoder: TextDecoder = new TextDecoder()): Steps<string> {
  let text = "";
  let at = 0;
  for (; at + STEP_BYTES < bytes.length; at += STEP_BYTES) {
    text += decoder.decode(bytes.subarray(at, at + STEP_BYTES), { stream: true });
    yield;
  }
  return text + decoder.decode(bytes.subarray(at));
}

/** The one place that chooses how a caller's bytes are read. A byte order mark wins over `charset`. */
export function decoderFor(bytes: Uint8Array, charset = "utf-8"): TextDecoder {
  const { 0: a, 1: b, 2: c } = bytes;
  let encoding = charset;
  if (a === 0xff && b === 0xfe) encoding = "utf-16le";
  else if (a === 0xfe && b === 0xff) encoding = "utf-16be";
  else if (a === 0xef && b === 0xbb && c === 0xbf) encoding = "utf-8";
  return new TextDecoder(encoding, { fatal: true });
}

export function isHighSurrogate(unit: number): boolean {
  return (unit & 0xfc00) === 0xd800;
}
