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

export const FileInfo = z.lazy(() =>
  z
    .object({ id: z.string(), mediaType: z.string(), name: z.string().nullable(), bytes: z.int().nonnegative() })
    .meta({ id: "FileInfo", description: "A stored file. `GET /v1/files/{id}` gives its bytes." }),
);
export type FileInfo = z.infer<typeof FileInfo>;

type FileKind = "image" | "pdf" | "text";

const TEXT = /^text\/|^application\/(?:[\w.-]+\+)?(?:json|xml|yaml|toml|sql|javascript|x-(?:ndjson|yaml|sh))$|\+xml$/;

const URL_KEY = /^(?:file|image|video|audio|document)_url$/;

/**
 * Whether a string in a provider's format stands for a file, as its `bytes` or as a `link`: a URL or an id. It is under `key`
 * in `parent`, which is under `outer`.
 */
export function fileForm(
  text: string,
  key: string,
  { type }: Record<string, unknown>,
  outer = "",
): "bytes" | "link" | undefined {
  if (key === "file_id") return "link";
  if (URL_KEY.test(key) || (key === "url" && (URL_KEY.test(outer) || (outer === "source" && type === "url"))))
    return /^data:[^,]{0,256};base64,/i.test(text) ? "bytes" : "link";
  const isData = key === "file_data" || (key === "data" && (type === "base64" || outer === "input_audio"));
  if (isData) return /^https?:/i.test(text) ? "link" : "bytes";
  return key === "result" && type === "image_generation_call" ? "bytes" : undefined;
}

/** For a media type in lower case, with no parameters. An SVG is text, so that it passes the text filters. */
export function fileKind(mediaType: string): FileKind | undefined {
  if (TEXT.test(mediaType)) return "text";
  if (mediaType === "application/pdf") return "pdf";
  return /^image\/[\w.+-]+$/.test(mediaType) ? "image" : undefined;
}
