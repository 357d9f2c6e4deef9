import { ModelError } from "../../models/model.ts";
import type { FinishReason } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { Part } from "../../schema/parts.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import { type Decoder, type Emit, finishEvent, parseFrame, replyCall, replyOpaque, replyText } from "../decoder.ts";
import { reportedError } from "../errors.ts";
import { readUsage } from "../openai/wire.ts";
import { asFields, asList, asText, type Fields, nativeOf } from "../wire.ts";
import { RESPONSES, readEnding } from "./wire.ts";

type Kind = "message" | "reasoning" | "function_call";

/** One item of the response's output. */
interface OutputItem {
  kind: Kind;
  /** Reasoning has none unless it can be sent back. */
  part?: Part;
  /** What has been passed on of its text, reasoning or arguments. */
  emitted: string;
  /** A message in which the model says what it is doing. It is no part of the answer, so it is passed on as reasoning. */
  isCommentary: boolean;
  /** A call's number in the step. */
  index: number;
}

const wordsIn = (parts: unknown): string =>
  asList(parts)
    .map(({ text, refusal }) => asText(text ?? refusal))
    .join("");

const isAside = ({ kind, isCommentary }: OutputItem): boolean => kind === "reasoning" || isCommentary;

/** Commentary is not in the reply's text, so it goes back whole, as the message that it was. */
function partOf({ part, emitted: text, isCommentary }: OutputItem): Part | [] {
  if (part?.type !== "text") return part ?? [];
  if (!isCommentary) return { ...part, text };
  return text ? replyOpaque(RESPONSES, { ...part.native?.message, content: [{ type: "output_text", text }] }) : [];
}

/**
 * Decodes a Responses stream. Items of other kinds, such as the calls of tools that the provider runs, are passed over.
 */
export function responsesDecoder(emit: Emit): Decoder {
  const items: OutputItem[] = [];
  /**
   * By `output_index` and by id: servers leave out one or the other, and some gateways change the id on every frame.
   */
  const byKey = new Map<unknown, OutputItem>();
  const latest = new Map<Kind, OutputItem>();
  let reason: FinishReason | undefined;
  let usage = NO_USAGE;
  let calls = 0;
  let isRefused = false;
  /** The item that the last words came from. */
  let previous: OutputItem | undefined;

  function find(kind: Kind, position: unknown, id: unknown): OutputItem | undefined {
    const item = byKey.get(id) ?? byKey.get(position);
    return item?.kind === kind ? item : undefined;
  }

  function open(kind: Kind, position: unknown, { id, call_id, name, phase }: Fields): OutputItem {
    const native = nativeOf(RESPONSES);
    const isCommentary = kind === "message" && phase === "commentary";
    const item: OutputItem = { kind, emitted: "", isCommentary, index: kind === "function_call" ? calls++ : -1 };
    // Messages and calls go back without their ids, which would name items that the provider has not stored.
    if (kind === "function_call") item.part = replyCall(call_id, name, native);
    if (kind === "message") {
      const message = { type: kind, role: "assistant", content: [], ...(phase ? { phase: phase as Json } : {}) };
      item.part = replyText({ ...native, message });
    }
    items.push(item);
    latest.set(kind, item);
    for (const key of [position, id, call_id]) if (key != null) byKey.set(key, item);
    if (kind === "function_call") emit({ type: "call", name: asText(name) });
    return item;
  }

  function emitText(item: OutputItem, text: string): void {
    if (text === "") return;
    item.emitted += text;
    if (item.kind === "function_call") emit({ type: "arguments", index: item.index, text });
    else if (!isAside(item)) emit({ type: "text", text });
    else {
      const isApart =
        previous && previous !== item && isAside(previous) && (previous.isCommentary || item.isCommentary);
      emit({ type: "reasoning", text: isApart ? `\n\n${text}` : text });
    }
    previous = item;
  }

  function itemOf(kind: Kind, frame: Fields): OutputItem {
    const item = find(kind, frame.output_index, frame.item_id) ?? latest.get(kind);
    if (!item && kind === "function_call")
      throw new ModelError("the provider sent arguments for a call that is not open");
    return item ?? open(kind, frame.output_index, { id: frame.item_id });
  }

  /** Some servers send no deltas, so whatever they did not stream is taken from the whole. */
  function complete(item: OutputItem, whole: string): void {
    if (whole.startsWith(item.emitted)) emitText(item, whole.slice(item.emitted.length));
  }

  function readItem(position: unknown, fields: Fields, done: boolean): void {
    const { type: kind, id, call_id, content, summary, encrypted_content, phase } = fields;
    if (kind !== "message" && kind !== "reasoning" && kind !== "function_call") return;
    const item = (done && find(kind, position, call_id ?? id)) || open(kind, position, fields);
    if (!done) return;
    item.isCommentary ||= phase === "commentary" && item.emitted === "";
    complete(item, kind === "function_call" ? asText(fields.arguments) : wordsIn(summary) || wordsIn(content));
    isRefused ||= asList(content).some(({ type }) => type === "refusal");
    if (phase && item.part?.native?.message) item.part.native.message.phase = phase as Json;
    // With nothing but its id, an item would be looked up, and the provider has not stored it.
    if (kind === "reasoning" && (encrypted_content || wordsIn(content))) {
      const reasoning = encrypted_content ? { encrypted_content } : { content };
      item.part = replyOpaque(RESPONSES, { type: kind, id, summary: summary ?? [], ...reasoning });
    }
  }

  function end(type: string, response: Fields): void {
    reason = readEnding(type, response);
    if (items.length === 0)
      for (const [position, item] of asList(response.output).entries()) readItem(position, item, true);
    usage = readUsage(asFields(response.usage), usage);
  }

  return {
    frame(data, event, parsed) {
      if (data.startsWith("[DONE]")) return true;
      const frame = parseFrame(data, event, parsed);
      const type = asText(frame.type) || event;
      switch (type) {
        case "response.output_text.delta":
        case "response.refusal.delta":
          isRefused ||= type === "response.refusal.delta";
          emitText(itemOf("message", frame), asText(frame.delta));
          break;
        case "response.reasoning_summary_text.delta":
        case "response.reasoning_text.delta":
        case "response.reasoning.delta":
          emitText(itemOf("reasoning", frame), asText(frame.delta));
          break;
        case "response.reasoning_summary_part.added":
          if (frame.summary_index) emitText(itemOf("reasoning", frame), "\n\n");
          break;
        case "response.function_call_arguments.delta":
          emitText(itemOf("function_call", frame), asText(frame.delta));
          break;
        case "response.function_call_arguments.done":
          complete(itemOf("function_call", frame), asText(frame.arguments));
          break;
        case "response.output_item.added":
        case "response.output_item.done":
          readItem(frame.output_index, asFields(frame.item), type.endsWith("done"));
          break;
        case "response.completed":
        case "response.incomplete":
        case "response.failed":
          end(type, asFields(frame.response));
          return true;
        case "error":
          throw reportedError(frame);
      }
      return false;
    },
    complete: () => reason !== undefined,
    finish() {
      const parts = items.flatMap(partOf);
      const needed = parts.some(({ type, native }) => type === "opaque" || native?.message?.phase);
      emit(finishEvent(isRefused ? "content_filter" : (reason ?? "other"), calls, usage, needed ? parts : undefined));
      return true;
    },
  };
}
