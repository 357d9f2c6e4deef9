import type { ToolRequest } from "../../schema/events.ts";
import {
  namedEvent,
  type ResponseEncoder,
  type ResponseFinish,
  type ResponseHead,
  type TextBlock,
} from "../encoder.ts";
import { anthropicError } from "../errors.ts";
import type { MessagesRequest } from "./parser.ts";
import { toBlock, writeStopReason, writeUsage } from "./wire.ts";

// Encodes a run as a message in Anthropic's format, whole or streamed.

/**
 * Clients drop a thinking block with no signature. The provider's stays with the run, and this stand-in is never
 * checked.
 */
const SIGNATURE = "hookline";

export function messagesEncoder({ id, run }: ResponseHead, request: MessagesRequest): ResponseEncoder {
  const head = { id: `msg_${id}`, type: "message", role: "assistant", model: request.model ?? run.agent };
  const hidesThinking = request.thinking?.type === "disabled" || request.thinking?.display === "omitted";
  const isShown = ({ kind }: TextBlock) => kind === "text" || !hidesThinking;
  return {
    errorForm: anthropicError,
    whole(blocks, finish) {
      const shown = blocks.filter(isShown).map(({ kind, text }) => blockOf(kind, text, SIGNATURE));
      return {
        ...head,
        content: [...shown, ...finish.calls.map(callOf)],
        ...stopOf(finish, request),
        usage: writeUsage(finish.usage),
      };
    },
    streamed: () => streamEncoder(head, request, isShown),
  };
}

function blockOf(kind: TextBlock["kind"], text: string, signature: string): object {
  return kind === "text" ? { type: "text", text } : { type: "thinking", thinking: text, signature };
}

const callOf = (call: ToolRequest) => toBlock({ type: "call", author: "model", call });

function stopOf({ reason, refusal, stopSequence }: ResponseFinish, { stop_sequences: asked }: MessagesRequest): object {
  // A sequence of the agent's own would mean nothing to the caller.
  if (Array.isArray(asked) && stopSequence !== undefined && asked.includes(stopSequence))
    return { stop_reason: "stop_sequence", stop_sequence: stopSequence, stop_details: null };
  const details = refusal === undefined ? null : { type: "refusal", category: null, explanation: refusal };
  return { stop_reason: writeStopReason(reason), stop_sequence: null, stop_details: details };
}

function streamEncoder(
  head: object,
  request: MessagesRequest,
  isShown: (block: TextBlock) => boolean,
): ReturnType<ResponseEncoder["streamed"]> {
  let index = -1;
  const start = (content_block: object) => namedEvent("content_block_start", { index: ++index, content_block });
  const delta = (delta: object) => namedEvent("content_block_delta", { index, delta });
  const stop = () => namedEvent("content_block_stop", { index });

  return {
    begin() {
      const message = { ...head, content: [], stop_reason: null, stop_sequence: null, usage: writeUsage() };
      return namedEvent("message_start", { message });
    },
    blockStart: (block) => (isShown(block) ? start(blockOf(block.kind, "", "")) : ""),
    blockDelta(block, text) {
      if (block.kind === "text") return delta({ type: "text_delta", text });
      return isShown(block) ? delta({ type: "thinking_delta", thinking: text }) : "";
    },
    blockEnd(block) {
      if (block.kind === "text") return stop();
      return isShown(block) ? delta({ type: "signature_delta", signature: SIGNATURE }) + stop() : "";
    },
    close(finish) {
      let text = "";
      for (const call of finish.calls) {
        text += start(callOf({ ...call, input: {} }));
        text += delta({ type: "input_json_delta", partial_json: JSON.stringify(call.input) }) + stop();
      }
      const last = namedEvent("message_delta", { delta: stopOf(finish, request), usage: writeUsage(finish.usage) });
      return text + last + namedEvent("message_stop");
    },
    fail: (error) => namedEvent("error", anthropicError(error)),
  };
}
