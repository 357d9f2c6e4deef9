import type { FinishReason } from "../schema/events.ts";
import { isRecord, type Json } from "../schema/json.ts";
import type { Usage } from "../schema/usage.ts";
import { reportedError } from "./failures.ts";
import { ModelError, type ModelEvent } from "./model.ts";

export type Emit = (event: ModelEvent) => void;

/** Turns the frames of one response into events. */
export interface Decoder {
  /** Returns true for the protocol's last frame. Throws a `ModelError` for a frame that reports or is a failure. */
  frame(data: string, event: string): boolean;
  /** Whether the provider has said that the answer is whole, so that the stream may end here. */
  complete(): boolean;
  /** Emits the `finish` event and returns true; or returns false, if the answer goes on in another request. */
  finish(): boolean;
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

/** A part that the provider did not report stays absent. */
export function usageOf(inputTokens: number, outputTokens: number, cached: unknown, reasoning: unknown): Usage {
  const usage: Usage = { inputTokens, outputTokens };
  if (typeof cached === "number") usage.cachedInputTokens = Math.min(asCount(cached), inputTokens);
  if (typeof reasoning === "number") usage.reasoningTokens = Math.min(asCount(reasoning), outputTokens);
  return usage;
}

/** Reads the usage of either of OpenAI's protocols. A count that it lacks stays as it was `before`. */
export function openaiUsage(counts: Fields, before: Usage): Usage {
  const input = asCount(counts.prompt_tokens ?? counts.input_tokens, before.inputTokens);
  const stated = asCount(counts.completion_tokens ?? counts.output_tokens, before.outputTokens);
  const { cached_tokens } = asFields(counts.prompt_tokens_details ?? counts.input_tokens_details);
  const { reasoning_tokens } = asFields(counts.completion_tokens_details ?? counts.output_tokens_details);
  const cached = cached_tokens ?? counts.prompt_cache_hit_tokens ?? counts.cached_tokens ?? before.cachedInputTokens;
  const reasoning = reasoning_tokens ?? counts.reasoning_tokens ?? before.reasoningTokens;
  // xAI and Gemini leave reasoning out of the output's count, though it is in the total and on the bill.
  const apart = asCount(reasoning) > stated ? asCount(reasoning) : 0;
  return usageOf(input, Math.max(stated + apart, asCount(counts.total_tokens) - input), cached, reasoning);
}

/** Providers say `stop` after calls and `tool_calls` after none, so between those two the calls decide. */
export function finishEvent(stated: FinishReason, calls: number, usage: Usage, state?: unknown): ModelEvent {
  const cutShort = stated === "length" || stated === "content_filter";
  const reason = cutShort ? stated : calls > 0 ? "tool_calls" : stated === "tool_calls" ? "stop" : stated;
  return state === undefined
    ? { type: "finish", reason, usage }
    : { type: "finish", reason, usage, state: state as Json };
}
