import type { ToolRequest } from "../../schema/events.ts";
import { withSpacing } from "../../schema/json.ts";
import { mapInSteps } from "../../util/pace.ts";
import {
  endsAsStated,
  namedEvent,
  type Piece,
  type ResponseEncoder,
  type ResponseFinish,
  type ResponseHead,
  type ResponseStream,
  type TextBlock,
} from "../encoder.ts";
import { anthropicError } from "../error-forms.ts";
import { asFields, type Fields } from "../wire.ts";
import type { MessagesRequest } from "./parser.ts";
import { readStopReason, writeStopReason, writeUsage } from "./wire.ts";

// Encodes a run as a message in Anthropic's format, whole or streamed.

/**
 * Clients drop a thinking block with no signature. Without passthrough the provider's stays with the run, and this stand-in
 * is never checked.
 */
const SIGNATURE = "hookline";

export function messagesEncoder({ id, run }: ResponseHead, request: MessagesRequest): ResponseEncoder {
  const head = { id: `msg_${id}`, type: "message", role: "assistant", model: request.model ?? run.agent };
  const hidesThinking = request.thinking?.type === "disabled" || request.thinking?.display === "omitted";
  const isShown = ({ kind, fields }: TextBlock) => kind === "text" || fields !== undefined || !hidesThinking;

  function contentOf(piece: Piece): Fields | [] {
    if (piece.kind === "call") return callOf(piece.call);
    if ("text" in piece) return isShown(piece) ? blockOf(piece, piece.text) : [];
    return piece.kind === "itemEnd" ? piece.fields : [];
  }
  return {
    errorForm: anthropicError,
    *whole(pieces, finish) {
      const content = (yield* mapInSteps(pieces, contentOf)).flat();
      const { delta, ...rest } = endOf(finish, request);
      return { ...head, ...finish.native?.start, content, ...delta, ...rest };
    },
    streamed: () => streamEncoder(head, request, isShown),
  };
}

function blockOf({ kind, fields }: TextBlock, text: string): Fields {
  return kind === "text"
    ? { type: "text", ...fields, text }
    : { type: "thinking", signature: SIGNATURE, ...fields, thinking: text };
}

const callOf = ({ callId, name, input, native }: ToolRequest): Fields => ({
  type: "tool_use",
  ...native,
  id: callId,
  name,
  input,
});

/** The fields of `message_delta`. */
function endOf(finish: ResponseFinish, request: MessagesRequest): Fields & { delta: Fields } {
  const { native } = finish;
  const stated = asFields(native?.end.delta);
  return {
    usage: writeUsage(finish.usage),
    ...native?.end,
    delta: endsAsStated(finish, readStopReason(stated.stop_reason))
      ? stated
      : { ...stated, ...stopOf(finish, request) },
  };
}

function stopOf({ reason, refusal, stopSequence }: ResponseFinish, { stop_sequences: asked }: MessagesRequest): Fields {
  // A sequence of the agent's own would mean nothing to the caller.
  if (Array.isArray(asked) && stopSequence !== undefined && asked.includes(stopSequence))
    return { stop_reason: "stop_sequence", stop_sequence: stopSequence, stop_details: null };
  const details = refusal === undefined ? null : { type: "refusal", category: null, explanation: refusal };
  return { stop_reason: writeStopReason(reason), stop_sequence: null, stop_details: details };
}

function streamEncoder(head: object, request: MessagesRequest, isShown: (block: TextBlock) => boolean): ResponseStream {
  let index = -1;
  const start = (content_block: object) => namedEvent("content_block_start", { index: ++index, content_block });
  const delta = (delta: object) => namedEvent("content_block_delta", { index, delta });
  const stop = () => namedEvent("content_block_stop", { index });
  const withInput = (block: Fields, partial_json: string) =>
    start({ ...block, input: {} }) + delta({ type: "input_json_delta", partial_json }) + stop();

  return {
    begin(fields) {
      const message = { ...head, content: [], stop_reason: null, stop_sequence: null, usage: writeUsage(), ...fields };
      return namedEvent("message_start", { message });
    },
    blockStart(block) {
      if (!isShown(block)) return "";
      // Clients add these up from the deltas.
      const empty =
        block.kind === "text" ? Array.isArray(block.fields?.citations) && { citations: [] } : { signature: "" };
      return start({ ...blockOf(block, ""), ...empty });
    },
    blockDelta(block, text) {
      if (block.kind === "text") return delta({ type: "text_delta", text });
      return isShown(block) ? delta({ type: "thinking_delta", thinking: text }) : "";
    },
    blockEnd(block) {
      const { citations, signature = SIGNATURE } = block.fields ?? {};
      if (block.kind === "reasoning")
        return isShown(block) ? delta({ type: "signature_delta", signature }) + stop() : "";
      const cited = Array.isArray(citations) ? citations : [];
      return cited.map((citation) => delta({ type: "citations_delta", citation })).join("") + stop();
    },
    itemEnd: (block) => ("input" in block ? withInput(block, JSON.stringify(block.input)) : start(block) + stop()),
    call(call) {
      const { input, spacing } = call;
      return withInput(callOf(call), typeof input === "string" ? input : withSpacing(JSON.stringify(input), spacing));
    },
    close: (finish) => namedEvent("message_delta", endOf(finish, request)) + namedEvent("message_stop"),
    fail: (error) => namedEvent("error", anthropicError(error)),
  };
}
