import { ModelError, valueCounter } from "../../models/model.ts";
import type { Part } from "../../schema/parts.ts";
import { addUsage, type Usage } from "../../schema/usage.ts";
import { parseInSteps } from "../../util/large-json.ts";
import { atOnce } from "../../util/pace.ts";
import { type Decoder, type Emit, finishEvent, parseFrame, replyCall, replyOpaque, replyText } from "../decoder.ts";
import { unenforced } from "../errors.ts";
import { asFields, asText, type Fields, nativeOf } from "../wire.ts";
import { MESSAGES, readStopReason, readUsage } from "./wire.ts";

/** A provider that pauses more often than this in one call is taken to be stuck. */
const MAX_PAUSES = 16;

/** What a call has brought so far. The provider may pause a long turn, which then goes on in another request. */
export interface PartialReply {
  parts: Part[];
  usage?: Usage;
  pauses: number;
}

/** A content block that is still arriving. */
interface OpenBlock {
  delta(delta: Fields): void;
  stop?(): void;
}

/** Decodes a Messages stream, or the one message that answers a request which could not ask for a stream. */
export function messagesDecoder(
  emit: Emit,
  reply: PartialReply,
  bind: (parts: Part[]) => void,
  isStreamed = true,
): Decoder {
  const parts = [...reply.parts];
  const open = new Map<unknown, OpenBlock>();
  const counts: Fields = {};
  const countValues = valueCounter("the input of the provider's own calls");
  let stopReason: unknown;
  let stopSequence: unknown;
  let stopped = false;
  let calls = 0;

  /** The counts are running totals, and a later frame may leave any of them out. */
  function count(usage: unknown): void {
    for (const [key, value] of Object.entries(asFields(usage))) counts[key] = value ?? counts[key];
  }

  function textBlock(start: Fields): OpenBlock {
    const part = replyText(nativeOf(MESSAGES));
    parts.push(part);
    const delta = ({ text }: Fields): void => {
      if (typeof text !== "string" || text === "") return;
      part.text += text;
      emit({ type: "text", text });
    };
    delta(start);
    return { delta };
  }

  function thinkingBlock(start: Fields): OpenBlock {
    const fields = { ...start, thinking: "", signature: "" };
    parts.push(replyOpaque(MESSAGES, fields));
    const delta = (piece: Fields): void => {
      const text = asText(piece.thinking);
      fields.thinking += text;
      fields.signature += asText(piece.signature);
      if (text) emit({ type: "reasoning", text });
    };
    delta(start);
    return { delta };
  }

  function callBlock({ id, name, input }: Fields): OpenBlock {
    const index = calls++;
    let streamed = false;
    parts.push(replyCall(id, name, nativeOf(MESSAGES)));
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
  function opaqueBlock(start: Fields): OpenBlock {
    const fields = { ...start };
    let input = "";
    parts.push(replyOpaque(MESSAGES, fields));
    return {
      delta(piece) {
        input += asText(piece.partial_json);
      },
      stop() {
        try {
          if (input) fields.input = atOnce(parseInSteps(input, { measure: countValues }));
        } catch (error) {
          if (error instanceof ModelError) throw error;
          // Cut off by the token limit: the block keeps the empty input that it began with.
        }
      },
    };
  }

  function startBlock(start: Fields): OpenBlock {
    if (start.type === "text") return textBlock(start);
    if (start.type === "thinking") return thinkingBlock(start);
    return start.type === "tool_use" ? callBlock(start) : opaqueBlock(start);
  }

  function whole(body: string): void {
    const message = parseFrame(body, "message");
    if (!Array.isArray(message.content)) return;
    for (const block of message.content) startBlock(asFields(block)).stop?.();
    count(message.usage);
    stopReason = message.stop_reason;
    stopped = true;
  }

  return {
    whole: isStreamed ? undefined : whole,
    frame(data, event, parsed) {
      const frame = parseFrame(data, event, parsed);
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
          stopSequence = asFields(frame.delta).stop_sequence ?? stopSequence;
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
      const usage = reply.usage ? addUsage(reply.usage, readUsage(counts)) : readUsage(counts);
      if (stopReason === "pause_turn" && calls === 0) {
        if (reply.pauses === MAX_PAUSES)
          throw new ModelError(`the provider paused its turn more than ${MAX_PAUSES} times`);
        Object.assign(reply, { parts, usage, pauses: reply.pauses + 1 });
        return false;
      }
      bind(parts);
      const state = parts.some(({ type }) => type === "opaque") ? parts : undefined;
      emit(finishEvent(readStopReason(stopReason), calls, usage, state, asText(stopSequence)));
      return true;
    },
  };
}
