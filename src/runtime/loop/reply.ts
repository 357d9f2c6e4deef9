import type { ModelEvent, ModelMessage } from "../../models/model.ts";
import type { DeltaEvent, FinishReason, RunEvent } from "../../schema/events.ts";
import { type Json, nestsDeeper } from "../../schema/json.ts";
import type { Finish } from "../entrance/model-call.ts";
import { newCallId } from "../run/ids.ts";
import type { LiveRun } from "../run/live-run.ts";
import type { Call, RunState, Step } from "../run/state.ts";

export const newBlockId = (state: RunState): string => `b${++state.blocks}`;

/** Gathers one reply of the model, raw, and turns its pieces into events with the server's own ids. */
export class Reply {
  readonly #run: LiveRun;
  readonly #toolDeltas: boolean;
  readonly #calls: { callId: string; name: string; known: boolean; text: string }[] = [];
  #text = "";
  #blockType: DeltaEvent["type"] | undefined;
  #blockId = "";

  constructor(run: LiveRun) {
    this.#run = run;
    this.#toolDeltas = run.agent.toolDeltas === true && run.filters.length === 0;
  }

  take(batch: readonly ModelEvent[]): RunEvent[] {
    const events: RunEvent[] = [];
    for (const piece of batch) {
      const event = this.#take(piece);
      if (event) events.push(event);
    }
    return events;
  }

  finish({ reason, usage, state }: Finish): { message: ModelMessage; step: Step } {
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
      step: { finishReason, usage: { inputTokens: usage.inputTokens, outputTokens: usage.outputTokens }, calls },
    };
  }

  #take(piece: ModelEvent): RunEvent | undefined {
    switch (piece.type) {
      case "text":
        this.#text += piece.text;
        return this.#delta("text.delta", piece.text);
      case "reasoning":
        return this.#delta("reasoning.delta", piece.text);
      case "call": {
        // A name is the model's text, which no filter sees. Only names from the startup module are published.
        const known = this.#run.agent.tools.has(piece.name);
        const call = { callId: newCallId(), name: known ? piece.name : "unknown" };
        this.#calls.push({ ...call, known, text: "" });
        this.#blockType = undefined;
        return { type: "tool.start", ...call };
      }
      case "arguments": {
        const call = this.#calls[piece.index];
        if (!call || piece.text === "") return undefined;
        call.text += piece.text;
        return this.#toolDeltas ? { type: "tool.delta", callId: call.callId, text: piece.text } : undefined;
      }
      case "finish":
        return undefined;
    }
  }

  #delta(type: DeltaEvent["type"], text: string): DeltaEvent | undefined {
    if (text === "") return undefined;
    if (this.#blockType !== type) {
      this.#blockType = type;
      this.#blockId = newBlockId(this.#run.state);
    }
    return { type, id: this.#blockId, text };
  }

  #read(text: string, known: boolean): Pick<Call, "originalInput" | "invalid"> {
    const parsed = parseArguments(text, this.#run.services.limits.jsonDepth);
    if (known) return parsed;
    const names = [...this.#run.agent.tools.keys()].join(", ");
    return { ...parsed, invalid: `Unknown tool. ${names ? `The tools are: ${names}.` : "There are no tools."}` };
  }
}

function parseArguments(text: string, depth: number): Pick<Call, "originalInput" | "invalid"> {
  let input: Json;
  try {
    input = JSON.parse(text.trim() || "{}");
  } catch {
    // The parser's message quotes a fragment of the text, which is too little for a filter to recognise.
    return { originalInput: text, invalid: "Invalid input: the arguments are not JSON." };
  }
  if (!nestsDeeper(input, depth)) return { originalInput: input };
  return { originalInput: text, invalid: `Invalid input: the arguments nest deeper than ${depth}.` };
}
