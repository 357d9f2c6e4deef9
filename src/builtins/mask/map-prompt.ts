import { mapJson, type Rewrite } from "../../hooks/map-json.ts";
import type { Prompt } from "../../hooks/masker.ts";
import type { Pacer } from "../../hooks/pace.ts";
import { fileKind, type MessageFile } from "../../schema/files.ts";
import type { Json } from "../../schema/json.ts";
import type { Message } from "../../schema/messages.ts";
import { base64ToText, textToBase64 } from "../../util/encoding.ts";

/** Rewrites every text of a prompt into a copy of it, in order. */
export type MapPrompt = (prompt: Prompt, rewrite: Rewrite, pace: Pacer) => Promise<Prompt>;

/** It is made for one run, so that a file is decoded once and not at every step. */
export function createPromptMapper(): MapPrompt {
  const decoded = new Map<string, { text: string; rewritten: string; data: string }>();

  async function mapData(data: string, rewrite: Rewrite): Promise<string> {
    let file = decoded.get(data);
    if (!file) {
      const text = base64ToText(data);
      file = { text, rewritten: text, data };
      decoded.set(data, file);
    }
    const rewritten = await rewrite(file.text);
    if (rewritten === file.text) return data;
    if (rewritten !== file.rewritten) Object.assign(file, { rewritten, data: textToBase64(rewritten) });
    return file.data;
  }

  return async (prompt, rewrite, pace) => {
    const map = <T extends Json>(value: T) => mapJson(value, rewrite, pace) as Promise<T>;

    async function mapFile(file: MessageFile): Promise<MessageFile> {
      const mapped = { ...file };
      if (file.name !== undefined) mapped.name = await map(file.name);
      if (isText(file)) mapped.data = await mapData(file.data, rewrite);
      return mapped;
    }

    async function mapMessage(message: Message): Promise<Message> {
      const mapped = { ...message };
      if (mapped.role === "tool") mapped.output = await map(mapped.output);
      else {
        if (mapped.reasoning) mapped.reasoning = await map(mapped.reasoning);
        mapped.content = await map(mapped.content);
        mapped.toolCalls &&= await inOrder(mapped.toolCalls, async (call) => ({
          ...call,
          input: await map(call.input),
        }));
      }
      mapped.files &&= await inOrder(mapped.files, mapFile);
      return mapped;
    }

    const instructions = await map(prompt.instructions);
    return { ...prompt, instructions, messages: await inOrder(prompt.messages, mapMessage) };
  };
}

/** A hook may have added the file, so its media type may have capitals or parameters. */
export function isText({ mediaType }: MessageFile): boolean {
  return fileKind(mediaType.replace(/\s*;.*/s, "").toLowerCase()) === "text";
}

async function inOrder<T>(items: readonly T[], map: (item: T) => Promise<T>): Promise<T[]> {
  const mapped: T[] = [];
  for (const item of items) mapped.push(await map(item));
  return mapped;
}
