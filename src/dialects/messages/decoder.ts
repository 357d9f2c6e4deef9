import { ModelError, valueCounter } from "../../models/model.ts";
import { setKey } from "../../schema/json.ts";
import type { Part } from "../../schema/parts.ts";
import { addUsage, type Usage } from "../../schema/usage.ts";
import { parseInSteps } from "../../util/large-json.ts";
import { atOnce } from "../../util/pace.ts";
import {
  type Decoder,
  type Emit,
  finishEvent,
  NativeEmitter,
  parseFrame,
  replyCall,
  replyOpaque,
  replyText,
} from "../decoder.ts";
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
  { isStreamed = true, isNative = false } = {},
): Decoder {
  const native = isNative ? new NativeEmitter(emit, MESSAGES) : undefined;
  /** Under passthrough, all that the frames which end the message have said. */
  let ending: Fields = {};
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
    for (const [key, value] of Object.entries(asFields(usage))) counts[key] = value ?? counts[key] ?? value;
  }

  function textBlock(start: Fields): OpenBlock {
    const { text: _, ...fields } = start;
    const part = replyText(nativeOf(MESSAGES, native && fields));
    parts.push(part);
    native?.start("text", { ...fields, text: "" });
    let citations: unknown[] | undefined;
    const delta = ({ text, citation }: Fields): void => {
      if (citation) {
        citations ??= Array.isArray(start.citations) ? [...start.citations] : [];
        fields.citations = citations;
        citations.push(citation);
      }
      if (typeof text !== "string" || text === "") return;
      part.text += text;
      emit({ type: "text", text });
    };
    delta(start);
    return { delta, stop: () => native?.end("text", { ...fields, text: "" }) };
  }

  function thinkingBlock(start: Fields): OpenBlock {
    const fields = { ...start, thinking: "", signature: "" };
    parts.push(replyOpaque(MESSAGES, fields));
    // If a hook suppresses the block's end, the encoder's stand-in is sent rather than an empty signature.
    const { signature: _, ...unsigned } = fields;
    native?.start("reasoning", unsigned);
    const delta = (piece: Fields): void => {
      const text = asText(piece.thinking);
      fields.thinking += text;
      fields.signature += asText(piece.signature);
      if (text) emit({ type: "reasoning", text });
    };
    delta(start);
    return { delta, stop: () => native?.end("reasoning", fields) };
  }

  function callBlock({ name, input, ...fields }: Fields): OpenBlock {
    const index = calls++;
    let streamed = false;
    parts.push(replyCall(fields.id, name, nativeOf(MESSAGES, native && fields)));
    native?.begin();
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
    native?.begin();
    return {
      delta({ type: _, partial_json, ...piece }) {
        input += asText(partial_json);
        // Any other delta adds to the fields that it names, as that of a `compaction` block does.
        for (const [key, more] of Object.entries(piece))
          setKey(fields, key, typeof more === "string" ? asText(fields[key]) + more : more);
      },
      stop() {
        try {
          if (input) fields.input = atOnce(parseInSteps(input, { measure: countValues }));
        } catch (error) {
          if (error instanceof ModelError) throw error;
          // Cut off by the token limit: the block keeps the empty input that it began with.
        }
        native?.end("item", fields);
      },
    };
  }

  function startBlock(start: Fields): OpenBlock {
    if (start.type === "text") return textBlock(start);
    if (start.type === "thinking") return thinkingBlock(start);
    return start.type === "tool_use" ? callBlock(start) : opaqueBlock(start);
  }

  /** A message may begin with whole blocks, as when code that the provider is running makes another call. */
  function startMessage(message: Fields): void {
    count(message.usage);
    native?.hold({ ...message, content: [] });
    if (Array.isArray(message.content)) for (const block of message.content) startBlock(asFields(block)).stop?.();
    stopReason = message.stop_reason;
    if (stopReason) ending = { delta: { stop_reason: stopReason, stop_sequence: message.stop_sequence ?? null } };
  }

  function whole(body: string): void {
    const message = parseFrame(body, "message");
    if (!Array.isArray(message.content)) return;
    startMessage(message);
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
          startMessage(asFields(frame.message));
          break;
        case "message_delta":
          stopReason = asFields(frame.delta).stop_reason ?? stopReason;
          stopSequence = asFields(frame.delta).stop_sequence ?? stopSequence;
          count(frame.usage);
          if (native) ending = { ...ending, ...frame, delta: { ...asFields(ending.delta), ...asFields(frame.delta) } };
          break;
        case "message_stop":
          for (const block of open.values()) block.stop?.();
          stopped = true;
      }
      return stopped;
    },
    complete: () => stopped,
    usage: () => readUsage(counts),
    finish() {
      if (stopReason === "schema_enforcement_failed" && calls > 0) throw unenforced();
      const { type: _, ...fields } = ending;
      native?.endCalls(parts);
      native?.end("reply", { ...fields, usage: counts });
      const usage = reply.usage ? addUsage(reply.usage, readUsage(counts)) : readUsage(counts);
      // Under passthrough it is the caller who asks for the rest.
      if (stopReason === "pause_turn" && calls === 0 && !native) {
        if (reply.pauses === MAX_PAUSES)
          throw new ModelError(`the provider paused its turn more than ${MAX_PAUSES} times`);
        Object.assign(reply, { parts, usage, pauses: reply.pauses + 1 });
        return false;
      }
      bind(parts);
      const state = native || parts.some(({ type }) => type === "opaque") ? parts : undefined;
      emit(finishEvent(readStopReason(stopReason), calls, usage, state, asText(stopSequence)));
      return true;
    },
  };
}
