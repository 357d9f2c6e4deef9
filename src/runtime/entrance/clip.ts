import type { ModelMessage } from "../../models/model.ts";
import { fileKind } from "../../schema/files.ts";
import { type Json, jsonText } from "../../schema/json.ts";
import { base64ToText, textToBase64 } from "../../util/encoding.ts";
import { textTokens, tokensOfUnit } from "./tokens.ts";

/** No text is cut shorter than this, however many there are. */
const SHORTEST_TOKENS = 24;
const MARKER_TOKENS = 12;

/** Cuts the longest texts of some messages, all to one length, until together they fit `budget` estimated tokens. */
export function clipMessages(messages: readonly ModelMessage[], budget: number): readonly ModelMessage[] {
  const sizes: number[] = [];
  const measure = (text: string) => {
    sizes.push(textTokens(text));
    return text;
  };
  for (const message of messages) mapTexts(message, measure);

  let left = budget;
  for (const [i, size] of sizes.sort((a, b) => a - b).entries()) {
    const share = left / (sizes.length - i);
    if (size > share) return messages.map((message) => mapTexts(message, (text) => clipText(text, share)));
    left -= size;
  }
  return messages;
}

/** Keeps the start and the end of a text, where a question or an error usually is, with a marker between. */
export function clipText(text: string, tokens: number): string {
  const most = Math.max(tokens, SHORTEST_TOKENS);
  if (textTokens(text) <= most) return text;
  let left = most - MARKER_TOKENS;
  let head = 0;
  let tail = text.length;
  while (left > most / 4) left -= tokensOfUnit(text.charCodeAt(head++));
  while (left > 0) left -= tokensOfUnit(text.charCodeAt(--tail));
  return `${text.slice(0, head)}\n[truncated: ${tail - head} characters were cut here]\n${text.slice(tail)}`.toWellFormed();
}

function mapTexts(message: ModelMessage, map: (text: string) => string): ModelMessage {
  const mapJson = (value: Json, wrap: (text: string) => Json) => {
    const text = jsonText(value);
    const mapped = map(text);
    return mapped === text ? value : wrap(mapped);
  };
  if (message.role === "tool") return { ...message, output: mapJson(message.output, (text) => text) };
  const { content, reasoning, toolCalls, files } = message;
  return {
    ...message,
    content: map(content),
    ...(reasoning && { reasoning: map(reasoning) }),
    ...(toolCalls && {
      toolCalls: toolCalls.map((call) => ({ ...call, input: mapJson(call.input, (truncated) => ({ truncated })) })),
    }),
    ...(files && {
      files: files.map((file) =>
        fileKind(file.mediaType) === "text" ? { ...file, data: textToBase64(map(base64ToText(file.data))) } : file,
      ),
    }),
  };
}
