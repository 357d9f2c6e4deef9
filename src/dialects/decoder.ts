import { ModelError, type ModelEvent } from "../models/model.ts";
import type { FinishReason } from "../schema/events.ts";
import { isRecord, type Json } from "../schema/json.ts";
import type { NativeFields, Part, PartOf } from "../schema/parts.ts";
import type { Usage } from "../schema/usage.ts";
import { reportedError } from "./errors.ts";
import { asText, type Fields, nativeOf } from "./wire.ts";

// What the decoders have in common. A decoder turns a provider's stream into a model's events.

export type Emit = (event: ModelEvent) => void;

/** Turns the frames of one response into events. */
export interface Decoder {
  /**
   * Returns true for the protocol's last frame. Throws a `ModelError` for a frame that reports or is a failure.
   * A long frame comes with its JSON `parsed`.
   */
  frame(data: string, event: string, parsed?: Json): boolean;
  /** Reads an answer that is one JSON body. A decoder has this only if its request did not ask for a stream. */
  whole?(body: string): void;
  /** Whether the provider has said that the answer is whole, so that the stream may end here. */
  complete(): boolean;
  /** Emits the `finish` event and returns true; or returns false, if the answer goes on in another request. */
  finish(): boolean;
}

export function parseFrame(data: string, event: string, parsed?: Json): Fields {
  let frame: unknown;
  try {
    frame = parsed ?? JSON.parse(data);
  } catch {
    if (event === "error") throw reportedError(data);
  }
  // The frame is not quoted: it may hold part of an answer, which the text filters could not recognise out of context.
  if (!isRecord(frame)) throw new ModelError("the provider sent a frame that is not a JSON object");
  if (frame.error || event === "error") throw reportedError(frame);
  return frame;
}

/**
 * Some providers say `stop` after calls, or `tool_calls` after none. Between those two, the number of calls decides.
 */
export function finishEvent(
  stated: FinishReason,
  calls: number,
  usage: Usage,
  state?: readonly Part[],
  stopSequence?: string,
): ModelEvent {
  const cutShort = stated === "length" || stated === "content_filter";
  const reason = cutShort ? stated : calls > 0 ? "tool_calls" : stated === "tool_calls" ? "stop" : stated;
  return {
    type: "finish",
    reason,
    usage,
    ...(state && { state: state as unknown as Json }),
    ...(stopSequence && { stopSequence }),
  };
}

/** A text of a reply, which its decoder adds to. */
export function replyText(native: NativeFields): PartOf<"text"> {
  return { type: "text", author: "model", text: "", native };
}

/** A call of a reply, under the provider's id. Its input is not kept, since a writer takes that from the message. */
export function replyCall(id: unknown, name: unknown, native: NativeFields): PartOf<"call"> {
  return { type: "call", author: "model", call: { callId: asText(id), name: asText(name), input: null }, native };
}

/** A block of a reply that goes back exactly as it came. The decoder may still add to `fields`. */
export function replyOpaque(dialect: string, fields: Fields): PartOf<"opaque"> {
  return { type: "opaque", author: "model", native: nativeOf(dialect, fields) };
}
