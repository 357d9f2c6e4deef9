import type { FinishReason } from "../schema/events.ts";
import { isRecord, type Json } from "../schema/json.ts";
import { reportedError } from "./failures.ts";
import { ModelError, type ModelEvent } from "./model.ts";

export type Emit = (event: ModelEvent) => void;

/** Turns the frames of one response into events. */
export interface Decoder {
  /** Returns true for the protocol's last frame. Throws a `ModelError` for a frame that reports or is a failure. */
  frame(data: string, event: string): boolean;
  /** Whether the provider has said that the answer is whole, so that the stream may end here. */
  complete(): boolean;
  /** Emits the `finish` event. */
  finish(): void;
}

export type Fields = Record<string, unknown>;

const NO_FIELDS: Fields = Object.freeze({});

// Frames are too many for a schema. These read a field of any type as the one that it should have.
export const asFields = (value: unknown): Fields => (isRecord(value) ? value : NO_FIELDS);
export const asText = (value: unknown): string => (typeof value === "string" ? value : "");
export const asCount = (value: unknown, fallback = 0): number =>
  typeof value === "number" && value >= 0 && value <= 2 ** 40 ? Math.round(value) : fallback;

export function parseFrame(data: string, event: string): Fields {
  let frame: unknown;
  try {
    frame = JSON.parse(data);
  } catch {
    if (event === "error") throw reportedError(data);
  }
  // The frame is not quoted: it may hold part of an answer, which the text filters could not recognise out of context.
  if (!isRecord(frame)) throw new ModelError("the provider sent a frame that is not a JSON object");
  if (frame.error || event === "error") throw reportedError(frame);
  return frame;
}

/** Providers say `stop` after calls and `tool_calls` after none, so between those two the calls decide. */
export function finishEvent(
  stated: FinishReason,
  calls: number,
  usage: { inputTokens: number; outputTokens: number },
  state?: unknown,
): ModelEvent {
  const cutShort = stated === "length" || stated === "content_filter";
  const reason = cutShort ? stated : calls > 0 ? "tool_calls" : stated === "tool_calls" ? "stop" : stated;
  return state === undefined
    ? { type: "finish", reason, usage }
    : { type: "finish", reason, usage, state: state as Json };
}
