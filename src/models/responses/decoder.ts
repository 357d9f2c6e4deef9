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
import type { Slot } from "../fit/parts.ts";
import { ModelError } from "../model.ts";

const INCOMPLETE_REASONS = new Map<unknown, FinishReason>([
  ["max_output_tokens", "length"],
  ["max_tokens", "length"],
  ["content_filter", "content_filter"],
]);

type Kind = "message" | "reasoning" | "function_call";

/** One item of the response's output. */
interface Item {
  kind: Kind;
  slot: Slot;
  /** What has been passed on of its text, reasoning or arguments. */
  said: string;
  /** A call's number in the step. */
  index: number;
}

const listOf = (value: unknown): Fields[] => (Array.isArray(value) ? value.map(asFields) : []);
const wordsIn = (parts: unknown): string =>
  listOf(parts)
    .map(({ text, refusal }) => asText(text ?? refusal))
    .join("");

/** Decodes a Responses stream. Items of other kinds, such as the calls of tools that the provider runs, are passed over. */
export function responsesDecoder(emit: Emit): Decoder {
  const items: Item[] = [];
  /** By `output_index` and by id: servers leave out one or the other, and some gateways change the id on every frame. */
  const byKey = new Map<unknown, Item>();
  let reason: FinishReason | undefined;
  let usage = NO_USAGE;
  let calls = 0;

  function find(kind: Kind, position: unknown, id: unknown): Item | undefined {
    const item = byKey.get(id) ?? byKey.get(position);
    return item?.kind === kind ? item : undefined;
  }

  function open(kind: Kind, position: unknown, { id, call_id, name }: Fields): Item {
    const slot: Slot =
      kind === "message"
        ? { kind: "text", text: "" }
        : kind === "reasoning"
          ? { kind: "kept", part: {} }
          : { kind: "call" };
    const item = { kind, slot, said: "", index: kind === "function_call" ? calls++ : -1 };
    items.push(item);
    for (const key of [position, id, call_id]) if (key != null) byKey.set(key, item);
    if (kind === "function_call") emit({ type: "call", name: asText(name) });
    return item;
  }

  function say(item: Item, text: string): void {
    if (text === "") return;
    item.said += text;
    if (item.kind === "function_call") emit({ type: "arguments", index: item.index, text });
    else emit({ type: item.kind === "message" ? "text" : "reasoning", text });
  }

  function itemOf(kind: Kind, frame: Fields): Item {
    const item = find(kind, frame.output_index, frame.item_id) ?? items.findLast((item) => item.kind === kind);
    if (!item && kind === "function_call")
      throw new ModelError("the provider sent arguments for a call that is not open");
    return item ?? open(kind, frame.output_index, { id: frame.item_id });
  }

  /** Some servers send no deltas, so whatever they did not stream is taken from the whole. */
  function complete(item: Item, whole: string): void {
    if (whole.startsWith(item.said)) say(item, whole.slice(item.said.length));
  }

  function readItem(position: unknown, fields: Fields, done: boolean): void {
    const { type: kind, id, call_id, content, summary, encrypted_content, phase } = fields;
    if (kind !== "message" && kind !== "reasoning" && kind !== "function_call") return;
    const item = (done && find(kind, position, call_id ?? id)) || open(kind, position, fields);
    if (!done) return;
    complete(item, kind === "function_call" ? asText(fields.arguments) : wordsIn(summary) || wordsIn(content));
    if (item.slot.kind === "text" && phase) item.slot.metadata = { phase };
    // With nothing but its id, an item would be looked up, and the provider has not stored it.
    if (item.slot.kind === "kept" && (encrypted_content || wordsIn(content)))
      item.slot.part = {
        type: kind,
        id,
        summary: summary ?? [],
        ...(encrypted_content ? { encrypted_content } : { content }),
      };
  }

  function end(type: string, response: Fields): void {
    if (type === "response.failed" || response.error || response.status === "failed" || response.status === "cancelled")
      throw reportedError({ error: response.error ?? "the response failed" });
    if (items.length === 0)
      for (const [position, item] of listOf(response.output).entries()) readItem(position, item, true);
    const incomplete = type === "response.incomplete" || response.status === "incomplete";
    // Whatever cut it short, its calls may be half written.
    reason = incomplete ? (INCOMPLETE_REASONS.get(asFields(response.incomplete_details).reason) ?? "length") : "stop";
    usage = openaiUsage(asFields(response.usage), usage);
  }

  return {
    frame(data, event) {
      if (data.startsWith("[DONE]")) return true;
      const frame = parseFrame(data, event);
      const type = asText(frame.type) || event;
      switch (type) {
        case "response.output_text.delta":
        case "response.refusal.delta":
          say(itemOf("message", frame), asText(frame.delta));
          break;
        case "response.reasoning_summary_text.delta":
        case "response.reasoning_text.delta":
        case "response.reasoning.delta":
          say(itemOf("reasoning", frame), asText(frame.delta));
          break;
        case "response.reasoning_summary_part.added":
          if (frame.summary_index) say(itemOf("reasoning", frame), "\n\n");
          break;
        case "response.function_call_arguments.delta":
          say(itemOf("function_call", frame), asText(frame.delta));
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
      const slots = items
        .map(({ slot, said }) => (slot.kind === "text" ? { ...slot, text: said } : slot))
        .filter((slot) => slot.kind !== "kept" || "type" in slot.part);
      const needed = slots.some((slot) => slot.kind === "kept" || slot.metadata);
      emit(finishEvent(reason ?? "other", calls, usage, needed ? slots : undefined));
      return true;
    },
  };
}
