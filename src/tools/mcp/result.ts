import { CallToolResultSchema, type ContentBlock } from "@modelcontextprotocol/sdk/types.js";
import * as z from "zod";
import type { MessageFile } from "../../schema/files.ts";
import { isRecord, type Json, type JsonObject, toJson } from "../../schema/json.ts";
import { withSniffedType } from "../../util/file-type.ts";
import { parseInSteps, sameInSteps } from "../../util/large-json.ts";
import type { Steps } from "../../util/pace.ts";
import { measure } from "../json-schema/meter.ts";

// Turns the result of an MCP call into a tool's output, and the images to show the model.

/** Since revision 2026-07-28, structured content may be any JSON. */
export const CallToolResult = CallToolResultSchema.extend({ structuredContent: z.unknown().optional() });
export type CallToolResult = z.infer<typeof CallToolResult>;

/** The image types that model providers take. */
const IMAGE = /^image\/(?:png|jpeg|gif|webp)$/;

/** A result as the tool's output. Text is never JSON-encoded inside a string, so the filters see it unescaped. */
export function* outputOf({ content, structuredContent }: CallToolResult): Steps<Json> {
  if (structuredContent === undefined || (structuredContent === null && content.length > 0))
    return blocksToJson(content);
  const structured = (isRecord(structuredContent) ? structuredContent : { result: structuredContent }) as JsonObject;
  const rest = yield* withoutRepeats(content, structured);
  if (rest.length === 0) return structuredContent as Json;
  let key = "content";
  while (Object.hasOwn(structured, key)) key = `_${key}`;
  return { ...structured, [key]: blocksToJson(rest) };
}

export function imagesOf({ content }: CallToolResult): MessageFile[] {
  return content.flatMap((block) => {
    const { mimeType = "", data } = binaryOf(block) ?? {};
    if (!data) return [];
    const label = mimeType.toLowerCase().replace("/jpg", "/jpeg");
    const file = withSniffedType({ mediaType: label, data });
    // If the label promises an image that the model cannot take after all, the model is told that it was left out.
    return IMAGE.test(file.mediaType) || IMAGE.test(label) ? file : [];
  });
}

function binaryOf(block: ContentBlock): { mimeType?: string; data: string } | undefined {
  if (block.type === "image") return block;
  if (block.type !== "resource" || !("blob" in block.resource)) return undefined;
  return { mimeType: block.resource.mimeType, data: block.resource.blob };
}

/** For older clients, a server repeats its structured content as text. The model need not read it twice. */
function* withoutRepeats(blocks: ContentBlock[], structured: JsonObject): Steps<ContentBlock[]> {
  const values = Object.values(structured);
  const known = new Set([...values, ""]);
  const inner = values.length === 1 ? (values[0] as Json) : structured;
  // A far shorter text is not compared, or each of many blocks would cost as much as all of the structured content.
  const shortest = ((yield* measure(inner, Infinity)) ?? 0) / MAX_SHORTENING;

  function* repeats(text: string): Steps<boolean> {
    try {
      const parsed = yield* parseInSteps(text);
      return (yield* sameInSteps(structured, parsed)) || (inner !== structured && (yield* sameInSteps(inner, parsed)));
    } catch {
      return false;
    }
  }

  const rest: ContentBlock[] = [];
  for (const block of blocks) {
    const isRepeat =
      block.type === "text" &&
      (known.has(block.text) || (block.text.length >= shortest && (yield* repeats(block.text))));
    if (!isRepeat) rest.push(block);
    yield;
  }
  return rest;
}

/** How much shorter another spelling of some JSON can be: `1e20` has 21 digits. */
const MAX_SHORTENING = 6;

function blocksToJson(blocks: ContentBlock[]): Json {
  const texts = blocks.flatMap((block) => (block.type === "text" ? block.text : []));
  return texts.length === blocks.length ? texts.join("\n") : toJson(blocks.map(withoutBinary));
}

/** Base64 means nothing to a model, and would carry anything at all past the text filters. */
function withoutBinary(block: ContentBlock): object {
  if (block.type === "image" || block.type === "audio") return { type: block.type, mimeType: block.mimeType };
  if (block.type === "resource") return { type: block.type, resource: { ...block.resource, blob: undefined } };
  return block;
}
