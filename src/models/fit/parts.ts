import type { Message, MessageToolCall } from "../../schema/messages.ts";
import type { ModelMessage } from "../model.ts";

export type ToolMessage = Extract<Message, { role: "tool" }>;
export type TextMessage = Exclude<ModelMessage, { role: "tool" }>;

/** One part of an assistant turn, in the order in which the provider sent it. A list of these is a turn's `state`. */
export type Slot =
  | { kind: "text"; text: string; metadata?: object }
  | { kind: "call"; id?: string; metadata?: object }
  /** Goes back exactly as it came. Signed thinking has the fingerprint of the request that it answered as `prefix`. */
  | { kind: "kept"; part: object; prefix?: string };

type Metadata = { id?: string; metadata?: object };

export interface PartWriter {
  text(text: string, from: Metadata): object;
  call(call: MessageToolCall, from: Metadata): object;
}

export const slotsOf = ({ state }: TextMessage): Slot[] => (Array.isArray(state) ? (state as Slot[]) : []);

/** All that the model said in these slots. */
export const textIn = (slots: readonly Slot[]): string =>
  slots.map((slot) => (slot.kind === "text" ? slot.text : "")).join("");

/**
 * An assistant message as a provider's parts, with what was kept in its old place. If a hook has changed the text,
 * all of it takes the place of the first text, without metadata that may stand for the old words.
 */
export function assistantParts(message: TextMessage, write: PartWriter): object[] {
  const { content, toolCalls = [] } = message;
  const slots = slotsOf(message);
  const unchanged = textIn(slots) === content;
  const parts: object[] = [];
  let unplaced = unchanged ? "" : content;
  let calls = 0;

  function addText(text: string, from: Metadata = {}): void {
    // Anthropic refuses a text block that is blank.
    if (text.trim()) parts.push(write.text(text, from));
    unplaced = "";
  }

  for (const slot of slots) {
    if (slot.kind === "kept") parts.push(slot.part);
    else if (slot.kind === "text" && unchanged) addText(slot.text, slot);
    else addText(unplaced);
    const call = slot.kind === "call" && toolCalls[calls++];
    if (call) parts.push(write.call(call, slot));
  }
  addText(unplaced);
  return [...parts, ...toolCalls.slice(calls).map((call) => write.call(call, {}))];
}
