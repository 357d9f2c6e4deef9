import { fileKind, type MessageFile } from "../schema/files.ts";

// A file's label often comes from its extension, and is often wrong. Providers go by the bytes, and refuse a mismatch.

/** How each type of file begins, with a character for each byte. */
const SIGNATURES: [mediaType: string, start: RegExp][] = [
  ["image/png", /^\x89PNG\r\n/],
  ["image/jpeg", /^\xff\xd8\xff/],
  ["image/gif", /^GIF8[79]a/],
  ["image/webp", /^RIFF.{4}WEBP/s],
  ["image/avif", /^.{4}ftypavi[fs]/s],
  ["image/heic", /^.{4}ftyphei[cx]/s],
  ["image/tiff", /^(?:II\*\0|MM\0\*)/],
  ["image/bmp", /^BM.{4}\0{4}/s],
  ["application/pdf", /^%PDF-/],
];

const HEAD_BYTES = 12;
const HEAD_DIGITS = (HEAD_BYTES / 3) * 4;

const typeOfHead = (head: string): string | undefined => SIGNATURES.find(([, start]) => start.test(head))?.[0];

/** The media type of an image or a PDF, by its first bytes. */
export function sniffType(bytes: Uint8Array): string | undefined {
  return typeOfHead(String.fromCharCode(...bytes.subarray(0, HEAD_BYTES)));
}

/** The file under the type that its bytes have. One that may be text stays text, so that the masks still read it. */
export function withSniffedType(file: MessageFile): MessageFile {
  let head: string;
  try {
    head = atob(file.data.slice(0, HEAD_DIGITS));
  } catch {
    return file;
  }
  const mediaType = typeOfHead(head);
  if (!mediaType || mediaType === file.mediaType) return file;
  const mayBeText =
    fileKind(file.mediaType.replace(/;.*/s, "").trim().toLowerCase()) === "text" && !head.includes("\0");
  return mayBeText ? file : { ...file, mediaType };
}
