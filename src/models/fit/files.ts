import { fileKind, type MessageFile } from "../../schema/files.ts";
import { base64ToText } from "../../util/encoding.ts";

export type TakesFile = (mediaType: string) => boolean;

const COMMON_IMAGE = /^image\/(png|jpeg|gif|webp)$/;

/** What OpenAI and Anthropic both take. */
export const takesCommonFile: TakesFile = (mediaType) => {
  const kind = fileKind(mediaType);
  return kind === "image" ? COMMON_IMAGE.test(mediaType) : kind !== undefined;
};

/**
 * Sorts a message's files into text to add to it, and images and PDFs to attach. A file that this model cannot take,
 * which an earlier model or a tool left in the thread, becomes a note.
 */
export function sortFiles(files: readonly MessageFile[], takes: TakesFile): { texts: string[]; media: MessageFile[] } {
  const texts: string[] = [];
  const media: MessageFile[] = [];
  for (const file of files) {
    const tag = `<file${file.name ? ` name=${JSON.stringify(file.name)}` : ""} type="${file.mediaType}">`;
    if (fileKind(file.mediaType) === "text") texts.push(`${tag}\n${base64ToText(file.data)}\n</file>`);
    else if (takes(file.mediaType)) media.push(file);
    else texts.push(`${tag}(left out: this model cannot read files of this type)</file>`);
  }
  return { texts, media };
}

export const isPdf = (file: MessageFile): boolean => fileKind(file.mediaType) === "pdf";

export const dataUrl = ({ mediaType, data }: MessageFile): string => `data:${mediaType};base64,${data}`;

/** OpenAI refuses a PDF with no name. */
export const pdfName = (file: MessageFile): string => file.name || "document.pdf";
