import type { FinishReason } from "../../schema/events.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import {
  asFields,
  asText,
  type Decoder,
  type Emit,
  type Fields,
  finishEvent,
  openaiUsage,
  parseFrame,
} from "../decoder.ts";
import { reportedError } from "../failures.ts";
import { type CallReader, callReader } from "./calls.ts";
import { Envelope } from "./envelope.ts";

/** What a turn that called tools must carry when it is sent back. */
export interface ChatState {
  /** Of the message: its reasoning, OpenRouter's `reasoning_details`, Gemini's `extra_content`. */
  fields?: Fields;
  /** The `extra_content` of each call, where Gemini puts its thought signature. */
  callExtras?: unknown[];
}

/** DeepSeek's and llama.cpp's name for it, or vLLM's and Ollama's. */
export type ReasoningField = "reasoning_content" | "reasoning";

/** What a server's streams have shown of it. */
export interface Heard {
  reasoningField?: ReasoningField;
}

const FINISH_REASONS = new Map<string, FinishReason | "failed">([
  ["stop", "stop"],
  ["eos", "stop"],
  ["end_turn", "stop"],
  ["tool_calls", "tool_calls"],
  ["function_call", "tool_calls"],
  ["length", "length"],
  ["max_tokens", "length"],
  ["model_length", "length"],
  ["content_filter", "content_filter"],
  ["error", "failed"],
  ["abort", "failed"],
  ["insufficient_system_resource", "failed"],
]);

/** Decodes a chat completions stream. */
export function chatDecoder(emit: Emit, heard: Heard): Decoder {
  let usage = NO_USAGE;
  let reason: FinishReason | undefined;
  let calls: CallReader | undefined;
  let reasoningContent: string | undefined;
  let reasoning = "";
  let details: Fields[] | undefined;
  let extraContent: unknown;
  const envelope = new Envelope((chunk) => asFields(firstChoice(asFields(chunk)).delta).content);

  function say(type: "text" | "reasoning", text: unknown): void {
    if (typeof text === "string" && text !== "") emit({ type, text });
  }

  /** Mistral sends a list of parts, with its reasoning in a list of its own inside one. */
  function sayParts(type: "text" | "reasoning", content: unknown): void {
    if (!Array.isArray(content)) {
      say(type, content);
      return;
    }
    for (const part of content.map(asFields)) {
      if (part.type === "thinking" && type === "text") sayParts("reasoning", part.thinking);
      else say(type, part.text);
    }
  }

  function readCall(piece: unknown): void {
    calls ??= callReader(emit);
    calls.read(asFields(piece));
  }

  function readDelta(delta: Fields): void {
    say("reasoning", asText(delta.reasoning_content) || delta.reasoning);
    sayParts("text", delta.content);
    say("text", delta.refusal);
    if (Array.isArray(delta.tool_calls)) delta.tool_calls.forEach(readCall);
    else if (delta.function_call) readCall({ function: delta.function_call });

    if (typeof delta.reasoning_content === "string")
      reasoningContent = (reasoningContent ?? "") + delta.reasoning_content;
    reasoning += asText(delta.reasoning);
    if (Array.isArray(delta.reasoning_details)) {
      details ??= [];
      for (const piece of delta.reasoning_details) addDetail(details, asFields(piece));
    }
    extraContent = delta.extra_content ?? extraContent;
  }

  return {
    frame(data, event) {
      const text = event === "message" ? envelope.open(data) : undefined;
      if (text !== undefined) {
        say("text", text);
        return false;
      }
      if (data.startsWith("[DONE]")) {
        reason ??= "stop";
        return true;
      }
      const chunk = parseFrame(data, event);
      if (chunk.object === "error") throw reportedError(chunk);
      const choice = firstChoice(chunk);
      const counts = chunk.usage ?? choice.usage ?? asFields(chunk.x_groq).usage;
      if (counts) usage = openaiUsage(asFields(counts), usage);
      if (choice.error) throw reportedError(choice);
      const delta = asFields(choice.delta);
      readDelta(delta);
      if (!counts && !choice.finish_reason && isOnlyText(delta)) envelope.remember(data, delta.content);
      if (choice.finish_reason) {
        const stated = FINISH_REASONS.get(asText(choice.finish_reason).toLowerCase()) ?? "other";
        if (stated === "failed") throw reportedError(`its finish reason is "${choice.finish_reason}"`);
        // A later `stop` must not make a cut answer look whole.
        if (reason !== "length" && reason !== "content_filter") reason = stated;
      }
      return false;
    },
    complete: () => reason !== undefined,
    finish() {
      const callExtras = calls?.end() ?? [];
      const fields: Fields = {};
      if (reasoningContent !== undefined) fields.reasoning_content = reasoningContent;
      if (details?.length) fields.reasoning_details = details;
      else if (reasoning) fields.reasoning = reasoning;
      if (fields.reasoning_content || fields.reasoning)
        heard.reasoningField = reasoningContent ? "reasoning_content" : "reasoning";
      if (extraContent) fields.extra_content = extraContent;
      const needed = callExtras.length > 0 && (Object.keys(fields).length > 0 || callExtras.some(Boolean));
      const state: ChatState | undefined = needed ? { fields, callExtras } : undefined;
      emit(finishEvent(reason ?? "other", callExtras.length, usage, state));
      return true;
    },
  };
}

function firstChoice(chunk: Fields): Fields {
  return asFields(Array.isArray(chunk.choices) && chunk.choices[0]);
}

function isOnlyText(delta: Fields): delta is { content: string } {
  for (const key in delta) if (key !== "content" && key !== "role" && delta[key]) return false;
  return asText(delta.content) !== "";
}

/** OpenRouter streams a block of reasoning in pieces, the last with its signature, and wants it back whole. */
function addDetail(details: Fields[], piece: Fields): void {
  const last = details.at(-1);
  const key = piece.type === "reasoning.text" ? "text" : piece.type === "reasoning.summary" ? "summary" : undefined;
  if (!key || !last || last.type !== piece.type || last.index !== piece.index || last.signature) {
    details.push({ ...piece });
    return;
  }
  last[key] = asText(last[key]) + asText(piece[key]);
  for (const name of ["signature", "id", "format"]) if (piece[name]) last[name] = piece[name];
}
