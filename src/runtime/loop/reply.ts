import type { ModelEvent, ModelMessage } from "../../models/model.ts";
import { type DeltaEvent, FinishReason, type RunEvent } from "../../schema/events.ts";
import type { Finish } from "../entrance/entrance.ts";
import { newCallId } from "../run/ids.ts";
import { readJson } from "../run/parse.ts";
import type { Call, Step } from "../run/state.ts";

export interface ReplyOptions {
  tools: ReadonlyMap<string, unknown>;
  /** Whether to publish arguments as they arrive. */
  toolDeltas: boolean;
  /** A typed answer is published only when it is whole and fits. */
  typed: boolean;
  jsonDepth: number;
  newBlockId(): string;
}

/** Gathers one reply of the model, raw, and turns its pieces into events with the server's own ids. */
export class Reply {
  readonly #options: ReplyOptions;
  readonly #calls: { callId: string; name: string; known: boolean; text: string }[] = [];
  #text = "";
  #blockType: DeltaEvent["type"] | undefined;
  #blockId = "";

  constructor(options: ReplyOptions) {
    this.#options = options;
  }

  take(batch: readonly ModelEvent[]): RunEvent[] {
    const events: RunEvent[] = [];
    for (const piece of batch) {
      const event = this.#take(piece);
      if (event) events.push(event);
    }
    return events;
  }

  finish({ reason: given, usage, state }: Finish): { message: ModelMessage; step: Step } {
    // A model of the user's own may give any word, and it is published with no filter.
    const reason = FinishReason.options.includes(given) ? given : "other";
    // A reply that was cut short may end in half a call, so none of its calls is made.
    const cut = reason === "length" || reason === "content_filter";
    const calls = cut ? [] : this.#calls.map(({ text, known, ...call }) => ({ ...call, ...this.#read(text, known) }));
    const toolCalls = calls.map(({ callId, name, originalInput }) => ({ callId, name, input: originalInput }));
    const finishReason: FinishReason = calls.length > 0 ? "tool_calls" : reason === "tool_calls" ? "stop" : reason;
    return {
      message: {
        role: "assistant",
        content: this.#text,
        ...(calls.length > 0 && { toolCalls }),
        ...(state !== undefined && { state }),
      },
      step: { finishReason, usage, calls },
    };
  }

  #take(piece: ModelEvent): RunEvent | undefined {
    switch (piece.type) {
      case "text":
        this.#text += piece.text;
        return this.#options.typed ? undefined : this.#delta("text.delta", piece.text);
      case "reasoning":
        return this.#delta("reasoning.delta", piece.text);
      case "call": {
        // A name is the model's text, which no filter sees. Only the names of the plan's tools are published.
        const known = this.#options.tools.has(piece.name);
        const call = { callId: newCallId(), name: known ? piece.name : "unknown" };
        this.#calls.push({ ...call, known, text: "" });
        this.#blockType = undefined;
        return { type: "tool.start", ...call };
      }
      case "arguments": {
        const call = this.#calls[piece.index];
        if (!call || piece.text === "") return undefined;
        call.text += piece.text;
        return this.#options.toolDeltas ? { type: "tool.delta", callId: call.callId, text: piece.text } : undefined;
      }
      case "finish":
        return undefined;
    }
  }

  #delta(type: DeltaEvent["type"], text: string): DeltaEvent | undefined {
    if (text === "") return undefined;
    if (this.#blockType !== type) {
      this.#blockType = type;
      this.#blockId = this.#options.newBlockId();
    }
    return { type, id: this.#blockId, text };
  }

  #read(text: string, known: boolean): Pick<Call, "originalInput" | "invalid"> {
    const parsed = readJson(text.trim() || "{}", this.#options.jsonDepth);
    const originalInput = "value" in parsed ? parsed.value : text;
    if (known) {
      return "value" in parsed
        ? { originalInput }
        : { originalInput, invalid: `Invalid input: the arguments are ${parsed.problem}.` };
    }
    const names = [...this.#options.tools.keys()].join(", ");
    return { originalInput, invalid: `Unknown tool. ${names ? `The tools are: ${names}.` : "There are no tools."}` };
  }
}
