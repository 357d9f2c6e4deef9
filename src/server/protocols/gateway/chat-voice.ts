import type { ToolRequest } from "../../../schema/events.ts";
import { NO_USAGE, type Usage } from "../../../schema/usage.ts";
import type { Block } from "../narrator.ts";
import { DONE, data } from "../stream.ts";
import type { ChatRequest } from "./chat-request.ts";
import { openAiError } from "./errors.ts";
import { type Close, type Exchange, type Speaker, secondsOf } from "./exchange.ts";

const FINISH_REASONS: Record<Close["stop"], string> = {
  end: "stop",
  calls: "tool_calls",
  length: "length",
  filtered: "content_filter",
};

export function chatSpeaker({ id, handle: { run } }: Exchange, request: ChatRequest): Speaker {
  const model = request.model ?? run.agent;
  const envelope = (object: string) => ({ id: `chatcmpl-${id}`, object, created: secondsOf(run.createdAt), model });
  return {
    errorForm: openAiError,
    whole(said, { stop, calls, refusal = null, usage = NO_USAGE }) {
      const textOf = (kind: Block["kind"]) => said.flatMap((one) => (one.kind === kind ? one.text : [])).join("\n\n");
      const [content, reasoning] = [textOf("text"), textOf("reasoning")];
      const message = {
        role: "assistant",
        content: content === "" && calls.length > 0 ? null : content,
        refusal,
        ...(reasoning !== "" && { reasoning_content: reasoning }),
        ...(calls.length > 0 && { tool_calls: calls.map(callOf) }),
      };
      const choices = [{ index: 0, message, logprobs: null, finish_reason: FINISH_REASONS[stop] }];
      return { ...envelope("chat.completion"), choices, usage: usageOf(usage) };
    },
    voice: () => chunkVoice(envelope("chat.completion.chunk"), request.stream_options?.include_usage === true),
  };
}

function callOf({ callId, name, input }: ToolRequest) {
  return { id: callId, type: "function", function: { name, arguments: JSON.stringify(input) } };
}

function usageOf({ inputTokens, outputTokens, cachedInputTokens, reasoningTokens }: Usage) {
  return {
    prompt_tokens: inputTokens,
    completion_tokens: outputTokens,
    total_tokens: inputTokens + outputTokens,
    ...(cachedInputTokens !== undefined && { prompt_tokens_details: { cached_tokens: cachedInputTokens } }),
    ...(reasoningTokens !== undefined && { completion_tokens_details: { reasoning_tokens: reasoningTokens } }),
  };
}

function chunkVoice(head: object, includeUsage: boolean): ReturnType<Speaker["voice"]> {
  const prefix = `data: ${JSON.stringify({ ...head, ...(includeUsage && { usage: null }) }).slice(0, -1)},"choices":[{"index":0,"delta":`;
  const chunk = (delta: object, finish: string | null = null) =>
    `${prefix}${JSON.stringify(delta)},"finish_reason":${JSON.stringify(finish)}}]}\n\n`;
  // A delta is the hot path, so all of its chunk but the text is written once.
  const openings = { text: `${prefix}{"content":`, reasoning: `${prefix}{"reasoning_content":` };
  let spoken = false;

  let previous: Block["kind"] | undefined;
  /** This step has had text. If only reasoning has interrupted that, it goes on in the same paragraph. */
  let continues = false;

  return {
    begin: () => chunk({ role: "assistant", content: "" }),
    stepEnd() {
      continues = false;
      return "";
    },
    blockStart({ kind }) {
      const apart = kind === "text" && spoken && !(continues && previous === "reasoning");
      previous = kind;
      if (kind === "text") spoken = continues = true;
      return apart ? chunk({ content: "\n\n" }) : "";
    },
    blockDelta: ({ kind }, text) => `${openings[kind]}${JSON.stringify(text)}},"finish_reason":null}]}\n\n`,
    close({ stop, calls, refusal, usage }) {
      const called = calls.map((call, index) => chunk({ tool_calls: [{ index, ...callOf(call) }] })).join("");
      const counted = includeUsage && usage ? data({ ...head, choices: [], usage: usageOf(usage) }) : "";
      return called + chunk({ refusal }, FINISH_REASONS[stop]) + counted + DONE;
    },
    fail: (error) => data(openAiError(error)),
  };
}
