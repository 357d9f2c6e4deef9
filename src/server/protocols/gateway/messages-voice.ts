import type { ToolRequest } from "../../../schema/events.ts";
import { NO_USAGE, type Usage } from "../../../schema/usage.ts";
import type { Block } from "../narrator.ts";
import { anthropicError } from "./errors.ts";
import { type Close, type Exchange, namedEvent, type Speaker } from "./exchange.ts";
import type { MessagesRequest } from "./messages-request.ts";

const STOP_REASONS: Record<Close["stop"], string> = {
  end: "end_turn",
  calls: "tool_use",
  length: "max_tokens",
  filtered: "refusal",
};

/** Clients drop a thinking block that has none. The provider's own stays with the run, and this one is never read. */
const SIGNATURE = "hookline";

export function messagesSpeaker({ id, handle: { run } }: Exchange, request: MessagesRequest): Speaker {
  const head = { id: `msg_${id}`, type: "message", role: "assistant", model: request.model ?? run.agent };
  const hidesThinking = request.thinking?.type === "disabled" || request.thinking?.display === "omitted";
  const isShown = ({ kind }: Block) => kind === "text" || !hidesThinking;
  return {
    errorForm: anthropicError,
    whole(said, close) {
      const blocks = said.filter(isShown).map(({ kind, text }) => blockOf(kind, text, SIGNATURE));
      return {
        ...head,
        content: [...blocks, ...close.calls.map(callOf)],
        ...stopOf(close),
        usage: usageOf(close.usage),
      };
    },
    voice: () => eventVoice(head, isShown),
  };
}

function blockOf(kind: Block["kind"], text: string, signature: string): object {
  return kind === "text" ? { type: "text", text } : { type: "thinking", thinking: text, signature };
}

const callOf = ({ callId, name, input }: ToolRequest) => ({ type: "tool_use", id: callId, name, input });

function stopOf({ stop, refusal }: Close): object {
  const details = refusal === undefined ? null : { type: "refusal", category: null, explanation: refusal };
  return { stop_reason: STOP_REASONS[stop], stop_sequence: null, stop_details: details };
}

/** In this protocol, cached tokens are not among `input_tokens`. */
function usageOf({ inputTokens, outputTokens, cachedInputTokens = 0, reasoningTokens }: Usage = NO_USAGE): object {
  return {
    input_tokens: Math.max(0, inputTokens - cachedInputTokens),
    output_tokens: outputTokens,
    cache_read_input_tokens: cachedInputTokens,
    cache_creation_input_tokens: 0,
    ...(reasoningTokens !== undefined && { output_tokens_details: { thinking_tokens: reasoningTokens } }),
  };
}

function eventVoice(head: object, isShown: (block: Block) => boolean): ReturnType<Speaker["voice"]> {
  let index = -1;
  const start = (content_block: object) => namedEvent("content_block_start", { index: ++index, content_block });
  const delta = (delta: object) => namedEvent("content_block_delta", { index, delta });
  const stop = () => namedEvent("content_block_stop", { index });

  return {
    begin() {
      const message = { ...head, content: [], stop_reason: null, stop_sequence: null, usage: usageOf() };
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
    close(close) {
      let text = "";
      for (const call of close.calls) {
        text += start(callOf({ ...call, input: {} }));
        text += delta({ type: "input_json_delta", partial_json: JSON.stringify(call.input) }) + stop();
      }
      const last = namedEvent("message_delta", { delta: stopOf(close), usage: usageOf(close.usage) });
      return text + last + namedEvent("message_stop");
    },
    fail: (error) => namedEvent("error", anthropicError(error)),
  };
}
