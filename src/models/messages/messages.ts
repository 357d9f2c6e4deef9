import type { MessageFile } from "../../schema/files.ts";
import { asFields, asText } from "../decoder.ts";
import { isPdf } from "../fit/files.ts";
import { assistantParts, type PartWriter } from "../fit/parts.ts";
import type { Turn } from "../fit/turns.ts";

const BLOCKS: PartWriter = {
  text: (text) => ({ type: "text", text }),
  call: ({ callId, name, input }) => ({ type: "tool_use", id: callId, name, input }),
};

/** Results are the user's in this protocol, so they share a message with one another and with what the user says next. */
export function anthropicMessages(turns: readonly Turn[]): object[] {
  const messages: { role: string; content: object[] }[] = [];
  for (const turn of turns) {
    const role = turn.role === "assistant" ? "assistant" : "user";
    const content = blocksOf(turn);
    const last = messages.at(-1);
    if (last?.role === role) last.content.push(...content);
    else if (content.length > 0) messages.push({ role, content });
  }
  // A turn that is to be continued is refused if it ends in white space.
  const last = messages.at(-1);
  const { type, text } = asFields(last?.content.at(-1));
  if (last?.role === "assistant" && type === "text") last.content.splice(-1, 1, { type, text: asText(text).trimEnd() });
  return messages;
}

function blocksOf(turn: Turn): object[] {
  if (turn.role === "assistant") return assistantParts(turn, BLOCKS);
  const text = turn.role === "tool" ? turn.output : turn.content;
  const blocks = [...(turn.files ?? []).map(fileBlock), ...(text.trim() ? [{ type: "text", text }] : [])];
  if (turn.role !== "tool") return blocks;
  const result = { type: "tool_result", tool_use_id: turn.callId, content: turn.files?.length ? blocks : text };
  return [turn.status === "ok" ? result : { ...result, is_error: true }];
}

function fileBlock(file: MessageFile): object {
  const source = { type: "base64", media_type: file.mediaType, data: file.data };
  return isPdf(file) ? { type: "document", source, title: file.name || undefined } : { type: "image", source };
}
