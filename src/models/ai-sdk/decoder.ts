import type { FinishReason } from "../../schema/events.ts";
import { isRecord, toJson } from "../../schema/json.ts";
import { asCount, asFields, asText, type Emit, type Fields, finishEvent, usageOf } from "../decoder.ts";
import { describe, kindOf, reportedError, TransientError, unenforced, unfinished } from "../failures.ts";
import type { Slot } from "../fit/parts.ts";
import { ModelError } from "../model.ts";
import { statusError } from "../retry.ts";

const FINISH_REASONS = new Map<unknown, FinishReason>([
  ["stop", "stop"],
  ["tool-calls", "tool_calls"],
  ["length", "length"],
  ["content-filter", "content_filter"],
]);

interface Call {
  slot: Extract<Slot, { kind: "call" }>;
  index: number;
  streamed: string;
}

/** Decodes an AI SDK model's stream parts. The function returns true for the last one. */
export function partDecoder(emit: Emit, bind: (slots: Slot[]) => void): (part: Fields) => boolean {
  const slots: Slot[] = [];
  // Each holds only what is open, since providers use an id again once its block has ended.
  const texts = new Map<unknown, Extract<Slot, { kind: "text" }>>();
  const thoughts = new Map<unknown, { type: "reasoning"; text: string; providerOptions?: object | undefined }>();
  const openCalls = new Map<unknown, Call>();
  let calls = 0;

  function readText({ type, id, delta, providerMetadata }: Fields): void {
    const slot = texts.get(id) ?? { kind: "text", text: "" };
    if (!texts.has(id)) slots.push(slot);
    texts.set(id, slot);
    if (type === "text-end") texts.delete(id);
    slot.metadata = merge(slot.metadata, providerMetadata);
    const text = asText(delta);
    slot.text += text;
    if (text) emit({ type: "text", text });
  }

  function readReasoning({ type, id, delta, providerMetadata }: Fields): void {
    const part = thoughts.get(id) ?? { type: "reasoning", text: "" };
    if (!thoughts.has(id)) slots.push({ kind: "kept", part });
    thoughts.set(id, part);
    if (type === "reasoning-end") thoughts.delete(id);
    part.providerOptions = merge(part.providerOptions, providerMetadata);
    const text = asText(delta);
    part.text += text;
    if (text) emit({ type: "reasoning", text });
  }

  function openCall(id: unknown, { toolName, providerMetadata }: Fields): Call {
    let call = openCalls.get(id);
    if (!call) {
      call = { slot: { kind: "call", id: asText(id) }, index: calls++, streamed: "" };
      openCalls.set(id, call);
      slots.push(call.slot);
      emit({ type: "call", name: asText(toolName) });
    }
    call.slot.metadata = merge(call.slot.metadata, providerMetadata);
    return call;
  }

  function addArguments(call: Call | undefined, text: string): void {
    if (!call || !text) return;
    call.streamed += text;
    emit({ type: "arguments", index: call.index, text });
  }

  function closeCall(part: Fields): void {
    const call = openCall(part.toolCallId, part);
    const input = asText(part.input);
    if (input.startsWith(call.streamed)) addArguments(call, input.slice(call.streamed.length));
    openCalls.delete(part.toolCallId);
  }

  function keep({ providerMetadata, ...part }: Fields): void {
    slots.push({ kind: "kept", part: { ...part, providerOptions: providerMetadata } });
  }

  function finish({ finishReason, usage }: Fields): void {
    const { unified = finishReason, raw } = asFields(finishReason);
    if (unified === "error" || unified === "interrupted")
      throw reportedError(`its finish reason is "${raw ?? unified}"`);
    // Providers make up a finish, with one of these reasons, when the body merely stops.
    if (unified === "unknown" || (unified === "other" && isRecord(finishReason) && !raw)) throw unfinished();
    if (raw === "schema_enforcement_failed" && calls > 0) throw unenforced();
    const reason = FINISH_REASONS.get(unified) ?? "other";
    if (openCalls.size > 0 && reason !== "length" && reason !== "content_filter") throw unfinished();

    const total = (tokens: unknown): number => asCount(asFields(tokens).total ?? tokens);
    // Specification v2 has the parts beside the totals, and later ones inside them.
    const { inputTokens, outputTokens, cachedInputTokens, reasoningTokens } = asFields(usage);
    const cached = asFields(inputTokens).cacheRead ?? cachedInputTokens;
    const reasoning = asFields(outputTokens).reasoning ?? reasoningTokens;
    bind(slots);
    const state = slots.some((slot) => slot.kind === "kept" || slot.metadata) ? toJson(slots) : undefined;
    emit(finishEvent(reason, calls, usageOf(total(inputTokens), total(outputTokens), cached, reasoning), state));
  }

  return (part) => {
    switch (part.type) {
      case "text-start":
      case "text-delta":
      case "text-end":
        readText(part);
        break;
      case "reasoning-start":
      case "reasoning-delta":
      case "reasoning-end":
        readReasoning(part);
        break;
      case "tool-input-start":
        if (!part.providerExecuted) openCall(part.id, part);
        break;
      case "tool-input-delta":
        addArguments(openCalls.get(part.id), asText(part.delta));
        break;
      case "tool-call":
        if (!part.providerExecuted) closeCall(part);
        break;
      case "custom":
        keep(part);
        break;
      case "error":
        throw unreadable(part.error) ?? reportedError(part.error);
      case "finish":
        finish(part);
        return true;
    }
    return false;
  };
}

/** Metadata is keyed by provider, and a block's start, deltas and end may each bring some. */
function merge(old: object | undefined, added: unknown): object | undefined {
  if (!isRecord(added)) return old;
  const merged = { ...asFields(old) };
  for (const [provider, fields] of Object.entries(added)) {
    const given = Object.entries(asFields(fields)).filter(([, value]) => value != null);
    merged[provider] = { ...asFields(merged[provider]), ...Object.fromEntries(given) };
  }
  return merged;
}

/** These errors quote a frame, which may hold part of an answer that the text filters could not recognise. */
function unreadable(error: unknown): ModelError | undefined {
  const quotes = /^AI_(JSONParse|TypeValidation)Error$/.test(asText(asFields(error).name));
  return quotes ? new ModelError("the provider sent a frame that its package could not read") : undefined;
}

const NETWORK_CODE = /^(ECONN|ENOTFOUND|ETIMEDOUT|EPIPE|EAI_AGAIN|UND_ERR_|Connection|FailedToOpenSocket)/;

/** What a provider package threw, sorted by the same retry rule as the native models' failures. */
export function sdkError(error: unknown): ModelError {
  if (error instanceof ModelError) return error;
  const { name, statusCode, responseHeaders, responseBody, isRetryable, code, cause } = asFields(error);
  if (typeof statusCode === "number" && statusCode >= 300) {
    const header = (name: string): string => asText(asFields(responseHeaders)[name]);
    return statusError(statusCode, header, asText(responseBody) || describe(error));
  }
  const kind = name === "AI_UnsupportedFunctionalityError" ? "rejected" : kindOf(describe(error));
  return isRetryable === true || NETWORK_CODE.test(asText(code ?? asFields(cause).code))
    ? new TransientError("the connection to the provider failed", describe(error))
    : (unreadable(error) ?? new ModelError("the provider's package failed", describe(error), kind));
}
