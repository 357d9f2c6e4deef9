import { isRecord, type Json, type JsonObject, jsonText } from "../../schema/json.ts";
import type { Message, MessageToolCall } from "../../schema/messages.ts";
import type { ModelMessage } from "../model.ts";

export type ToolMessage = Extract<Message, { role: "tool" }>;
export type TextMessage = Exclude<ModelMessage, { role: "tool" }>;

const STATUS_PREFIX = { ok: "", error: "Error: ", blocked: "Blocked: ", denied: "Denied: " };

/** Most protocols have no field for a result's status, so the text says it. */
export function resultText({ status, output }: ToolMessage): string {
  return STATUS_PREFIX[status] + jsonText(output);
}

/** Providers refuse a history in which a call's input is not an object, even though their own model wrote it. */
export function objectInput(input: Json): JsonObject {
  return isRecord(input) ? (input as JsonObject) : { invalid_arguments: input };
}

/** One part of an assistant turn, in the order in which the provider sent it. A list of these is a turn's `state`. */
export type Slot =
  | { kind: "text"; text: string; metadata?: object }
  | { kind: "call"; id?: string; metadata?: object }
  /** Goes back exactly as it came, such as a signed thinking block. */
  | { kind: "kept"; part: object };

type Metadata = { id?: string; metadata?: object };

export interface PartWriter {
  text(text: string, from: Metadata): object;
  call(call: MessageToolCall, from: Metadata): object;
}

/**
 * An assistant message as a provider's parts, with what was kept in its old place. If a hook has changed the text,
 * all of it takes the place of the first text, without metadata that may stand for the old words.
 */
export function assistantParts({ content, toolCalls = [], state }: TextMessage, write: PartWriter): object[] {
  const slots = Array.isArray(state) ? (state as Slot[]) : [];
  const unchanged = slots.map((slot) => (slot.kind === "text" ? slot.text : "")).join("") === content;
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

export interface Turn {
  role: string;
  content: object[];
}

/** For providers that want turns to alternate, to start with the user's, and to have something in each. */
export function alternate(turns: readonly Turn[]): Turn[] {
  const joined: Turn[] = [];
  for (const { role, content } of turns) {
    const last = joined.at(-1);
    if (last?.role === role) for (const part of content) last.content.push(part);
    else if (content.length > 0) joined.push({ role, content });
  }
  return joined[0]?.role === "user" ? joined : [userTurn(""), ...joined];
}

export function userTurn(text: string): Turn {
  return { role: "user", content: [{ type: "text", text: text.trim() ? text : "(empty)" }] };
}
