import type { FinishReason, Usage } from "../schema/events.ts";
import type { Json, JsonObject } from "../schema/json.ts";
import type { Message, ModelSettings } from "../schema/messages.ts";

export interface Model {
  /** Published in `run.start`. */
  readonly name: string;
  /**
   * Makes one call, and yields the events of each network read as one batch. It reads no further until the
   * next batch is asked for. A stream that ends without a `finish` event is a failure.
   */
  stream(request: ModelRequest): AsyncIterable<ModelEvent[]>;
}

export interface ModelRequest {
  /** `""` when the agent has none. */
  instructions: string;
  messages: readonly ModelMessage[];
  tools: readonly ToolSpec[];
  settings: ModelSettings;
  /** Aborted on cancel, on any failure of the run, and when the model has been silent for too long. */
  signal: AbortSignal;
  /** The most that one frame of the provider's stream may hold. */
  maxFrameBytes: number;
}

/**
 * An assistant message made in this run carries the `state` of its `finish` event. A hook may have changed the
 * message since, so text and calls are always taken from the message itself. A call whose arguments were not JSON
 * has their text as its `input`.
 */
export type ModelMessage = Message & { state?: Json };

export interface ToolSpec {
  name: string;
  description: string;
  /** A JSON Schema. */
  parameters: JsonObject;
}

export type ModelEvent =
  | { type: "text"; text: string }
  | { type: "reasoning"; text: string }
  /** Opens the step's next call. Calls are numbered from 0 in this order; the runtime makes their ids. */
  | { type: "call"; name: string }
  /** A piece of the JSON arguments of call number `index`. No pieces means `{}`. */
  | { type: "arguments"; index: number; text: string }
  /** The last event. `state` is whatever the provider needs back within this run, such as signatures; no hook sees it. */
  | { type: "finish"; reason: FinishReason; usage: Usage; state?: Json };

/** A failed model call. `message` may quote the provider, so it is published only through the hooks. */
export class ModelError extends Error {
  override readonly name = "ModelError";
  /** What happened, in words that are all hookline's own, such as `the provider answered 401`. Safe to log. */
  readonly summary: string;

  constructor(summary: string, providerMessage?: string) {
    super(providerMessage ? `${summary}: ${providerMessage}` : summary);
    this.summary = summary;
  }
}
