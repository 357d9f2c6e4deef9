import { wrongField } from "../../schema/errors.ts";
import type { MessageFile } from "../../schema/files.ts";
import { toBase64 } from "../../util/encoding.ts";

const DATA_URL = /^data:([^,]{0,255}?)(;base64)?,/i;

/** The file in a `data:` URL. Any other URL is refused. `mediaType` is for a URL that names no type of its own. */
export function inlineFile(
  url: string,
  path: string,
  { name, mediaType }: { name?: string | null; mediaType?: string | null } = {},
): MessageFile {
  const [head, type, base64] = DATA_URL.exec(url) ?? [];
  if (!head) throw wrongField(path, "The server fetches no URL; send the file itself, as a data: URL", "unsupported");
  const body = url.slice(head.length);
  const isVague = !type || type.startsWith(";") || type === "application/octet-stream";
  return {
    mediaType: (isVague && mediaType) || (type?.startsWith(";") ? `text/plain${type}` : type) || "text/plain",
    ...(name && { name: name.slice(0, 255) }),
    data: base64 ? body : toBase64(percentDecode(body)),
  };
}

const PERCENT = 0x25;

/** To bytes, since `decodeURIComponent` throws on what is not UTF-8, and on a `%` that escapes nothing. */
function percentDecode(text: string): Uint8Array {
  const bytes = new TextEncoder().encode(text);
  let length = 0;
  for (let i = 0; i < bytes.length; i++) {
    const hex = bytes[i] === PERCENT ? String.fromCharCode(bytes[i + 1] ?? 0, bytes[i + 2] ?? 0) : "";
    const isEscape = /^[\da-f]{2}$/i.test(hex);
    bytes[length++] = isEscape ? Number.parseInt(hex, 16) : (bytes[i] as number);
    if (isEscape) i += 2;
  }
  return bytes.subarray(0, length);
}
