import { ModelError, type ModelEvent } from "../models/model.ts";
import type { FinishReason } from "../schema/events.ts";
import { isRecord, type Json, type JsonObject } from "../schema/json.ts";
import { type NativeFields, type Part, type PartOf, partsOfType } from "../schema/parts.ts";
import type { Protocol } from "../schema/terms.ts";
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
  /** What this response alone used. A decoder has this only if an answer can go on in another request. */
  usage?(): Usage;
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

type NativeEvent = Extract<ModelEvent, { type: "native" }>;

/** Emits a reply's native events. Its start waits for its first part, so that a call which fails before that has had no output. */
export class NativeEmitter {
  readonly #emit: Emit;
  readonly #dialect: Protocol;
  #held: Fields | undefined = {};

  constructor(emit: Emit, dialect: Protocol) {
    this.#emit = emit;
    this.#dialect = dialect;
  }

  /** Notes what the provider says of the reply at its start. */
  hold(fields: Fields): void {
    this.#held &&= fields;
  }

  /** Emits the start of the reply, if that has not been done. */
  begin(): void {
    if (this.#held) this.#send("start", "reply", this.#held);
    this.#held = undefined;
  }

  start(of: NativeEvent["of"], fields: Fields): void {
    this.begin();
    this.#send("start", of, fields);
  }

  end(of: NativeEvent["of"], fields: Fields): void {
    this.begin();
    this.#send("end", of, fields);
  }

  endCalls(parts: readonly Part[]): void {
    for (const { call, native } of partsOfType(parts, "call")) this.end("call", { ...native?.fields, name: call.name });
  }

  #send(edge: NativeEvent["edge"], of: NativeEvent["of"], fields: Fields): void {
    this.#emit({ type: "native", dialect: this.#dialect, edge, of, fields: fields as JsonObject });
  }
}

/** A free-form input goes on as one string of JSON. This is a piece of that, which lacks only the closing quote. */
export function freeformPiece(text: string, isFirst: boolean): string {
  return JSON.stringify(text).slice(isFirst ? 0 : 1, -1);
}
