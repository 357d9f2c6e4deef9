import { ModelError } from "../../models/model.ts";
import type { FinishReason } from "../../schema/events.ts";
import { isRecord, toJson } from "../../schema/json.ts";
import type { Part, PartOf } from "../../schema/parts.ts";
import { type Emit, finishEvent, replyCall, replyOpaque, replyText } from "../decoder.ts";
import { describe, kindOf, reportedError, statusError, TransientError, unenforced, unfinished } from "../errors.ts";
import { asCount, asFields, asText, type Fields, nativeOf, statedCost, usageOf } from "../wire.ts";

export const AI_SDK = "ai-sdk";

const FINISH_REASONS = new Map<unknown, FinishReason>([
  ["stop", "stop"],
  ["tool-calls", "tool_calls"],
  ["length", "length"],
  ["content-filter", "content_filter"],
]);

interface StreamedCall {
  part: Part;
  index: number;
  streamed: string;
}

/** Decodes an AI SDK model's stream of chunks. The function returns true for the last one. */
export function sdkDecoder(emit: Emit, bind: (parts: Part[]) => void): (chunk: Fields) => boolean {
  const parts: Part[] = [];
  // Each holds only what is open, since providers use an id again once its block has ended.
  const texts = new Map<unknown, PartOf<"text">>();
  const thoughts = new Map<unknown, { type: "reasoning"; text: string }>();
  const openCalls = new Map<unknown, StreamedCall>();
  let calls = 0;

  function readText({ type, id, delta, providerMetadata }: Fields): void {
    const part = texts.get(id) ?? replyText(nativeOf(AI_SDK));
    if (!texts.has(id)) parts.push(part);
    texts.set(id, part);
    if (type === "text-end") texts.delete(id);
    addMetadata(part.native?.fields, providerMetadata);
    const text = asText(delta);
    part.text += text;
    if (text) emit({ type: "text", text });
  }

  function readReasoning({ type, id, delta, providerMetadata }: Fields): void {
    const block = thoughts.get(id) ?? { type: "reasoning", text: "" };
    if (!thoughts.has(id)) parts.push(replyOpaque(AI_SDK, block));
    thoughts.set(id, block);
    if (type === "reasoning-end") thoughts.delete(id);
    addMetadata(block, providerMetadata);
    const text = asText(delta);
    block.text += text;
    if (text) emit({ type: "reasoning", text });
  }

  function openCall(id: unknown, { toolName, providerMetadata }: Fields): StreamedCall {
    let call = openCalls.get(id);
    if (!call) {
      call = { part: replyCall(id, toolName, nativeOf(AI_SDK)), index: calls++, streamed: "" };
      openCalls.set(id, call);
      parts.push(call.part);
      emit({ type: "call", name: asText(toolName) });
    }
    addMetadata(call.part.native?.fields, providerMetadata);
    return call;
  }

  function addArguments(call: StreamedCall | undefined, text: string): void {
    if (!call || !text) return;
    call.streamed += text;
    emit({ type: "arguments", index: call.index, text });
  }

  function closeCall(chunk: Fields): void {
    const call = openCall(chunk.toolCallId, chunk);
    const input = asText(chunk.input);
    if (input.startsWith(call.streamed)) addArguments(call, input.slice(call.streamed.length));
    openCalls.delete(chunk.toolCallId);
  }

  function keep({ providerMetadata, ...chunk }: Fields): void {
    parts.push(replyOpaque(AI_SDK, { ...chunk, providerOptions: providerMetadata }));
  }

  function finish({ finishReason, usage, providerMetadata }: Fields): void {
    const { unified = finishReason, raw } = asFields(finishReason);
    if (unified === "error" || unified === "interrupted")
      throw reportedError(`its finish reason is "${raw ?? unified}"`);
    // Providers make up a finish, with one of these reasons, when the body merely stops.
    if (unified === "unknown" || (unified === "other" && isRecord(finishReason) && !raw)) throw unfinished();
    if (raw === "schema_enforcement_failed" && calls > 0) throw unenforced();
    const reason = FINISH_REASONS.get(unified) ?? "other";
    if (openCalls.size > 0 && reason !== "length" && reason !== "content_filter") throw unfinished();

    const total = (tokens: unknown): number => asCount(asFields(tokens).total ?? tokens);
    // Specification v2 has these counts beside the totals, and later ones inside them.
    const { inputTokens, outputTokens, cachedInputTokens, reasoningTokens } = asFields(usage);
    const cached = asFields(inputTokens).cacheRead ?? cachedInputTokens;
    const claude = asFields(asFields(providerMetadata).anthropic);
    const written = asFields(inputTokens).cacheWrite;
    const reasoning = asFields(outputTokens).reasoning ?? reasoningTokens;
    bind(parts);
    const needed = parts.some(({ type, native }) => type === "opaque" || native?.fields.providerOptions);
    // A provider's package may put anything in its metadata, and a state must be JSON.
    const state = needed ? (toJson(parts) as unknown as Part[]) : undefined;
    const counts = usageOf(
      total(inputTokens),
      total(outputTokens),
      { cached, written, reasoning },
      costOf(asFields(usage), asFields(providerMetadata)),
    );
    emit(finishEvent(reason, calls, counts, state, asText(claude.stopSequence)));
  }

  return (chunk) => {
    switch (chunk.type) {
      case "text-start":
      case "text-delta":
      case "text-end":
        readText(chunk);
        break;
      case "reasoning-start":
      case "reasoning-delta":
      case "reasoning-end":
        readReasoning(chunk);
        break;
      case "tool-input-start":
        if (!chunk.providerExecuted) openCall(chunk.id, chunk);
        break;
      case "tool-input-delta":
        addArguments(openCalls.get(chunk.id), asText(chunk.delta));
        break;
      case "tool-call":
        if (!chunk.providerExecuted) closeCall(chunk);
        break;
      case "custom":
        keep(chunk);
        break;
      case "error":
        throw unreadable(chunk.error) ?? reportedError(chunk.error);
      case "finish":
        finish(chunk);
        return true;
    }
    return false;
  };
}

/** Metadata is keyed by provider, and a block's start, deltas and end may each bring some. */
function addMetadata(block: Fields | undefined, added: unknown): void {
  if (!block || !isRecord(added)) return;
  const merged = { ...asFields(block.providerOptions) };
  for (const [provider, fields] of Object.entries(added)) {
    const given = Object.entries(asFields(fields)).filter(([, value]) => value != null);
    merged[provider] = { ...asFields(merged[provider]), ...Object.fromEntries(given) };
  }
  block.providerOptions = merged;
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
    const headerNames = () => Object.keys(asFields(responseHeaders));
    return statusError({ status: statusCode, header, headerNames }, asText(responseBody) || describe(error));
  }
  const kind = name === "AI_UnsupportedFunctionalityError" ? "rejected" : kindOf(describe(error));
  return isRetryable === true || NETWORK_CODE.test(asText(code ?? asFields(cause).code))
    ? new TransientError("the connection to the provider failed", describe(error))
    : (unreadable(error) ?? new ModelError("the provider's package failed", describe(error), kind));
}

/** The provider's own figure: in its usage as that came, or in the metadata of OpenRouter's or Vercel's package. */
function costOf({ raw }: Fields, { openrouter, gateway }: Fields): number | undefined {
  const { cost } = asFields(gateway);
  return (
    statedCost(asFields(raw)) ??
    statedCost(asFields(asFields(openrouter).usage)) ??
    statedCost({ cost: typeof cost === "string" ? Number.parseFloat(cost) : cost })
  );
}
