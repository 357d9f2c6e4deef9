import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/sdk/types.js";
import type { MessageFile } from "../../schema/files.ts";
import { type Json, type JsonObject, sameJson, toJson } from "../../schema/json.ts";

/** The image types that model providers take. */
const IMAGE = /^image\/(?:png|jpeg|gif|webp)$/;

/** Text stays a string of its own, never JSON within one, so that the filters see it as it was written. */
export function outputOf({ content, structuredContent }: CallToolResult): Json {
  if (!structuredContent) return contentOf(content);
  const structured = toJson(structuredContent) as JsonObject;
  const rest = content.filter((block) => block.type !== "text" || !repeats(block.text, structured));
  if (rest.length === 0) return structured;
  let key = "content";
  while (Object.hasOwn(structured, key)) key = `_${key}`;
  return { ...structured, [key]: contentOf(rest) };
}

export function imagesOf({ content }: CallToolResult): MessageFile[] {
  return content.flatMap((block) => {
    const { mimeType = "", data } = binaryOf(block) ?? {};
    const mediaType = mimeType.toLowerCase().replace("/jpg", "/jpeg");
    return data && IMAGE.test(mediaType) ? { mediaType, data } : [];
  });
}

function binaryOf(block: ContentBlock): { mimeType?: string; data: string } | undefined {
  if (block.type === "image") return block;
  if (block.type !== "resource" || !("blob" in block.resource)) return undefined;
  return { mimeType: block.resource.mimeType, data: block.resource.blob };
}

/** For older clients, a server repeats its structured content as text. The model need not read it twice. */
function repeats(text: string, structured: JsonObject): boolean {
  const values = Object.values(structured);
  if (text === "" || values.includes(text)) return true;
  try {
    const parsed: unknown = JSON.parse(text);
    return sameJson(structured, parsed) || (values.length === 1 && sameJson(values[0], parsed));
  } catch {
    return false;
  }
}

function contentOf(blocks: ContentBlock[]): Json {
  const texts = blocks.flatMap((block) => (block.type === "text" ? block.text : []));
  return texts.length === blocks.length ? texts.join("\n") : toJson(blocks.map(readable));
}

/** Base64 means nothing to a model, and would carry anything at all past the text filters. */
function readable(block: ContentBlock): object {
  if (block.type === "image" || block.type === "audio") return { type: block.type, mimeType: block.mimeType };
  if (block.type === "resource") return { type: block.type, resource: { ...block.resource, blob: undefined } };
  return block;
}
