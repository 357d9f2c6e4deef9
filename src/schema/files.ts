import * as z from "zod";

/** A file as hooks and models see it. A text file's `data` is always UTF-8, with no byte order mark. */
export const MessageFile = z
  .strictObject({
    mediaType: z.string().min(1).max(255),
    name: z.string().max(255).optional(),
    data: z.string().describe("The bytes, in base64."),
  })
  .meta({ id: "MessageFile" });
export type MessageFile = z.infer<typeof MessageFile>;

export const FileInfo = z
  .object({ id: z.string(), mediaType: z.string(), name: z.string().nullable(), bytes: z.int().nonnegative() })
  .meta({ id: "FileInfo", description: "A stored file. `GET /v1/files/{id}` gives its bytes." });
export type FileInfo = z.infer<typeof FileInfo>;

export type FileKind = "image" | "pdf" | "text";

const TEXT = /^text\/|^application\/(?:[\w.-]+\+)?(?:json|xml|yaml|toml|sql|javascript|x-(?:ndjson|yaml|sh))$|\+xml$/;

/** For a media type in lower case, with no parameters. An SVG is text, so that it passes the text filters. */
export function fileKind(mediaType: string): FileKind | undefined {
  if (TEXT.test(mediaType)) return "text";
  if (mediaType === "application/pdf") return "pdf";
  return /^image\/[\w.+-]+$/.test(mediaType) ? "image" : undefined;
}
