import type { Model, ModelMessage } from "../../models/model.ts";
import { fileKind, type MessageFile } from "../../schema/files.ts";
import { jsonText } from "../../schema/json.ts";

/** What a model reads in place of a file that it is not sent. */
export function fileNote({ mediaType, name }: Pick<MessageFile, "mediaType" | "name">): string {
  return `[A file was left out: ${name ? `${name}, ` : ""}${mediaType}]`;
}

function withoutFiles(message: ModelMessage, isUnwanted: (file: MessageFile) => boolean): ModelMessage {
  const notes = (message.files ?? []).filter(isUnwanted).map(fileNote);
  if (notes.length === 0) return message;
  const files = message.files?.filter((file) => !isUnwanted(file));
  const noted = (text: string) => [text, ...notes].filter(Boolean).join("\n");
  return message.role === "tool"
    ? { ...message, files, output: noted(jsonText(message.output)) }
    : { ...message, files, content: noted(message.content) };
}

/** A thread may hold files that another model took, and a tool may return an image to a model that takes none. */
export function withTakenFiles(messages: ModelMessage[], model: Pick<Model, "takesFile">): ModelMessage[] {
  if (!model.takesFile || !messages.some(({ files }) => files)) return messages;
  return messages.map((message) => withoutFiles(message, ({ mediaType }) => !model.takesFile?.(mediaType)));
}

const isBinary = ({ mediaType }: MessageFile) => fileKind(mediaType) !== "text";

/**
 * For a request that a provider has rejected: the same without the files that may be why, or nothing if there are none.
 * Those are the files that never got an answer, or failing that all but the last user message's. A new file that is
 * rejected should fail its run, but not every later one.
 */
export function withoutSuspectFiles(messages: readonly ModelMessage[]): ModelMessage[] | undefined {
  const latest = messages.findLastIndex(({ role }) => role === "user");
  const older = withBinaryFiles(messages).filter((i) => i !== latest);
  const unanswered = older.filter((i) => messages[i + 1]?.role !== "assistant");
  return leaveOut(messages, unanswered.length > 0 ? unanswered : older);
}

/** For a request that a mask has blocked: the same without the files from before the last user message, if any. */
export function withoutOldFiles(messages: readonly ModelMessage[]): ModelMessage[] | undefined {
  const latest = messages.findLastIndex(({ role }) => role === "user");
  return leaveOut(
    messages,
    withBinaryFiles(messages).filter((i) => i < latest),
  );
}

function withBinaryFiles(messages: readonly ModelMessage[]): number[] {
  return messages.flatMap(({ files }, i) => (files?.some(isBinary) ? [i] : []));
}

function leaveOut(messages: readonly ModelMessage[], indexes: readonly number[]): ModelMessage[] | undefined {
  const suspects = new Set(indexes);
  if (suspects.size === 0) return undefined;
  return messages.map((message, i) => (suspects.has(i) ? withoutFiles(message, isBinary) : message));
}
