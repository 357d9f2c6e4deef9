import type { FinishReason } from "../../schema/events.ts";
import { addUsage, type Usage } from "../../schema/usage.ts";
import {
  asCount,
  asFields,
  asText,
  type Decoder,
  type Emit,
  type Fields,
  finishEvent,
  parseFrame,
  usageOf,
} from "../decoder.ts";
import { unenforced } from "../failures.ts";
import type { Slot } from "../fit/parts.ts";
import { ModelError } from "../model.ts";

const STOP_REASONS = new Map<unknown, FinishReason>([
  ["end_turn", "stop"],
  ["stop_sequence", "stop"],
  ["tool_use", "tool_calls"],
  ["max_tokens", "length"],
  ["model_context_window_exceeded", "length"],
  ["refusal", "content_filter"],
]);

/** A provider that pauses more often than this in one call is taken to be stuck. */
const MOST_PAUSES = 16;

/** What a call has brought so far. The provider may pause a long turn, which then goes on in another request. */
export interface Answer {
  slots: Slot[];
  usage?: Usage;
  pauses: number;
}

/** A content block that is still arriving. */
interface Block {
  delta(delta: Fields): void;
  stop?(): void;
}

/** Decodes a Messages stream. */
export function messagesDecoder(emit: Emit, answer: Answer, bind: (slots: Slot[]) => void): Decoder {
  const slots = [...answer.slots];
  const open = new Map<unknown, Block>();
  const counts: Fields = {};
  let stopReason: unknown;
  let stopped = false;
  let calls = 0;

  /** The counts are running totals, and a later frame may leave any of them out. */
  function count(usage: unknown): void {
    for (const [key, value] of Object.entries(asFields(usage))) counts[key] = value ?? counts[key];
  }

  function textBlock(start: Fields): Block {
    const slot: Slot = { kind: "text", text: "" };
    slots.push(slot);
    const delta = ({ text }: Fields): void => {
      if (typeof text !== "string" || text === "") return;
      slot.text += text;
      emit({ type: "text", text });
    };
    delta(start);
    return { delta };
  }

  function thinkingBlock(start: Fields): Block {
    const part = { ...start, thinking: "", signature: "" };
    slots.push({ kind: "kept", part });
    const delta = (piece: Fields): void => {
      const text = asText(piece.thinking);
      part.thinking += text;
      part.signature += asText(piece.signature);
      if (text) emit({ type: "reasoning", text });
    };
    delta(start);
    return { delta };
  }

  function callBlock({ name, input }: Fields): Block {
    const index = calls++;
    let streamed = false;
    slots.push({ kind: "call" });
    emit({ type: "call", name: asText(name) });
    return {
      delta({ partial_json: text }) {
        if (typeof text !== "string" || text === "") return;
        streamed = true;
        emit({ type: "arguments", index, text });
      },
      stop() {
        if (!streamed && Object.keys(asFields(input)).length > 0)
          emit({ type: "arguments", index, text: JSON.stringify(input) });
      },
    };
  }

  /** Redacted thinking, and the calls and results of tools that the provider runs itself. */
  function keptBlock(start: Fields): Block {
    const part = { ...start };
    let input = "";
    slots.push({ kind: "kept", part });
    return {
      delta(piece) {
        input += asText(piece.partial_json);
      },
      stop() {
        try {
          if (input) part.input = JSON.parse(input);
        } catch {
          // Cut off by the token limit: the block keeps the empty input that it began with.
        }
      },
    };
  }

  function startBlock(start: Fields): Block {
    if (start.type === "text") return textBlock(start);
    if (start.type === "thinking") return thinkingBlock(start);
    return start.type === "tool_use" ? callBlock(start) : keptBlock(start);
  }

  return {
    frame(data, event) {
      const frame = parseFrame(data, event);
      switch (frame.type ?? event) {
        case "content_block_delta": {
          const block = open.get(frame.index);
          if (!block) throw new ModelError("the provider sent a delta for a block that is not open");
          block.delta(asFields(frame.delta));
          break;
        }
        case "content_block_start":
          open.set(frame.index, startBlock(asFields(frame.content_block)));
          break;
        case "content_block_stop":
          open.get(frame.index)?.stop?.();
          open.delete(frame.index);
          break;
        case "message_start":
          count(asFields(frame.message).usage);
          break;
        case "message_delta":
          stopReason = asFields(frame.delta).stop_reason ?? stopReason;
          count(frame.usage);
          break;
        case "message_stop":
          for (const block of open.values()) block.stop?.();
          stopped = true;
      }
      return stopped;
    },
    complete: () => stopped,
    finish() {
      if (stopReason === "schema_enforcement_failed" && calls > 0) throw unenforced();
      const usage = answer.usage ? addUsage(answer.usage, readUsage(counts)) : readUsage(counts);
      if (stopReason === "pause_turn" && calls === 0) {
        if (answer.pauses === MOST_PAUSES)
          throw new ModelError(`the provider paused its turn more than ${MOST_PAUSES} times`);
        Object.assign(answer, { slots, usage, pauses: answer.pauses + 1 });
        return false;
      }
      bind(slots);
      const state = slots.some((slot) => slot.kind === "kept") ? slots : undefined;
      emit(finishEvent(STOP_REASONS.get(stopReason) ?? "other", calls, usage, state));
      return true;
    },
  };
}

/** The three counts of input do not overlap. */
function readUsage(counts: Fields): Usage {
  const cached = counts.cache_read_input_tokens;
  const input = asCount(counts.input_tokens) + asCount(cached) + asCount(counts.cache_creation_input_tokens);
  return usageOf(input, asCount(counts.output_tokens), cached, asFields(counts.output_tokens_details).thinking_tokens);
}
