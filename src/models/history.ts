import { isRecord, type Json, type JsonObject, jsonText } from "../schema/json.ts";
import type { Message } from "../schema/messages.ts";
import type { ModelMessage } from "./model.ts";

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
