import { ModelError } from "../../models/model.ts";
import type { FinishReason } from "../../schema/events.ts";
import type { JsonObject } from "../../schema/json.ts";
import type { Part, PartOf } from "../../schema/parts.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import {
  type Decoder,
  type Emit,
  finishEvent,
  freeformPiece,
  NativeEmitter,
  parseFrame,
  replyCall,
  replyOpaque,
} from "../decoder.ts";
import { reportedError } from "../errors.ts";
import { nameOf, readUsage } from "../openai/wire.ts";
import { asFields, asList, asText, type Fields, nativeOf } from "../wire.ts";
import { ECHOED, inputKeyOf, isCall, listOfPart, RESPONSES, readEnding, textKeyOf, withoutInput } from "./wire.ts";

interface OpenItem {
  position: unknown;
  fields: Fields;
  /** A call's number in the reply, and what has been passed on of its input. */
  call?: { index: number; emitted: string; part: PartOf<"call"> };
  /** What has been passed on of each part's text, by its list and its place in that. */
  texts: Map<string, string>;
}

/** Each kind of delta, and the kind of part that it belongs to. */
const PARTS = new Map([
  ["response.output_text.delta", "output_text"],
  ["response.refusal.delta", "refusal"],
  ["response.reasoning_summary_text.delta", "summary_text"],
  ["response.reasoning_text.delta", "reasoning_text"],
  ["response.reasoning.delta", "reasoning_text"],
]);

/** Once this many characters of frames wait for an item to end, it is taken to have ended. */
const MAX_WAITING = 16 * 1024 * 1024;

const INPUT_DELTA = /^response\.(?:function_call_arguments|custom_tool_call_input)\.delta$/;

/** Decodes a Responses stream for passthrough, with every item and part in it. Servers may leave out any frame but the last. */
export function nativeDecoder(emit: Emit): Decoder {
  const native = new NativeEmitter(emit, RESPONSES);
  const items = new Map<unknown, OpenItem>();
  const unfinished = new Set<OpenItem>();
  const state: Part[] = [];
  const calls: PartOf<"call">[] = [];
  /** The item that is not a call and has not ended, and its part that has not. */
  let current: OpenItem | undefined;
  let part: { key: string; fields: Fields } | undefined;
  let latest: OpenItem | undefined;
  /** Items go out one at a time. These are the frames of those that began while another was open, by their position. */
  const waiting = new Map<unknown, [type: string, frame: Fields][]>();
  let waitingLength = 0;
  let reason: FinishReason | undefined;
  let usage = NO_USAGE;

  const hasText = ({ type }: Fields) => type === "message" || type === "reasoning";
  const kindOf = ({ fields }: OpenItem) => (fields.type === "reasoning" ? "reasoning" : "text");

  function openItem(position: unknown, fields: Fields): OpenItem {
    if (current) endItem(current, current.fields);
    const item: OpenItem = { position, fields, texts: new Map() };
    items.set(position, item);
    unfinished.add(item);
    latest = item;
    if (isCall(fields)) {
      item.call = { index: calls.length, emitted: "", part: replyCall("", nameOf(fields), nativeOf(RESPONSES)) };
      calls.push(item.call.part);
      state.push(item.call.part);
      native.begin();
      emit({ type: "call", name: nameOf(fields), ...(fields.type === "custom_tool_call" && { freeform: true }) });
    } else {
      current = item;
      native.start("item", hasText(fields) ? withoutParts(fields) : fields);
    }
    return item;
  }

  function openPart(item: OpenItem, index: unknown, fields: Fields): string {
    const key = `${listOfPart(fields)} ${index ?? 0}`;
    if (item.texts.has(key) || item !== current) return key;
    endPart(item);
    item.texts.set(key, "");
    part = { key, fields };
    native.start(kindOf(item), withoutText({ ...fields, ...("annotations" in fields && { annotations: [] }) }));
    return key;
  }

  function addText(item: OpenItem, key: string, text: string): void {
    if (text === "" || item !== current || part?.key !== key) return;
    item.texts.set(key, item.texts.get(key) + text);
    emit({ type: kindOf(item), text });
  }

  function endPart(item: OpenItem): void {
    if (part) native.end(kindOf(item), withoutText(part.fields));
    part = undefined;
  }

  /** Whatever of a part was not streamed is taken from the whole. */
  function completePart(item: OpenItem, index: unknown, fields: Fields): void {
    const key = openPart(item, index, fields);
    const [whole, emitted] = [asText(fields[textKeyOf(fields)]), item.texts.get(key) ?? ""];
    if (whole.startsWith(emitted)) addText(item, key, whole.slice(emitted.length));
    if (item === current && part?.key === key) part.fields = fields;
  }

  function addInput({ call, fields }: OpenItem, text: string): void {
    if (!call || text === "") return;
    const isFreeform = fields.type === "custom_tool_call";
    emit({ type: "arguments", index: call.index, text: isFreeform ? freeformPiece(text, call.emitted === "") : text });
    call.emitted += text;
  }

  function endCall(item: OpenItem, fields: Fields): void {
    const { emitted, index, part } = item.call as NonNullable<OpenItem["call"]>;
    const input = fields[inputKeyOf(fields) ?? ""] ?? {};
    const isText = fields.type === "function_call" || fields.type === "custom_tool_call";
    const whole = isText ? asText(input) : JSON.stringify(input);
    if (whole.startsWith(emitted)) addInput(item, whole.slice(emitted.length));
    if (fields.type === "custom_tool_call") emit({ type: "arguments", index, text: item.call?.emitted ? '"' : '""' });
    part.native = nativeOf(RESPONSES, withoutInput(fields));
  }

  function endItem(item: OpenItem, fields: Fields): void {
    if (!unfinished.delete(item)) return;
    // The gates would judge it as what it began as, or not at all.
    if (isCall(fields) && !(item.call && fields.type === item.fields.type))
      throw new ModelError("the provider ended an item as a call, and had begun it as something else");
    if (item.call) endCall(item, fields);
    else endOther(item, fields);
  }

  function endOther(item: OpenItem, fields: Fields): void {
    if (hasText(fields)) {
      for (const list of [fields.summary, fields.content])
        for (const [i, one] of asList(list).entries()) completePart(item, i, one);
    }
    endPart(item);
    current = undefined;
    native.end("item", hasText(fields) ? withoutParts(fields) : fields);
    if (fields.type === "message") addTexts(item, fields);
    else state.push(replyOpaque(RESPONSES, fields));
  }

  /** Adds a message's parts to the state, which a hook's changes to its text are then made in. */
  function addTexts(item: OpenItem, fields: Fields): void {
    const message = { ...fields, content: [] } as JsonObject;
    for (const [i, text] of [...item.texts.values()].entries()) {
      const own = { type: "output_text", annotations: [], ...asList(fields.content)[i] };
      const { text: _, ...rest } = own as Fields;
      state.push({
        type: "text",
        author: "model",
        text,
        native: { ...nativeOf(RESPONSES, rest), ...(i === 0 && { message }) },
      });
    }
  }

  function end(type: string, response: Fields): void {
    reason = readEnding(type, response);
    const output = asList(response.output);
    readWaiting(() => {
      if (current) endItem(current, output[current.position as number] ?? current.fields);
      return true;
    });
    for (const [position, fields] of output.entries()) {
      const item = items.get(position) ?? (items.size <= position ? openItem(position, fields) : undefined);
      if (item) endItem(item, fields);
    }
    for (const item of unfinished) endItem(item, item.fields);
    usage = readUsage(asFields(response.usage), usage);
    native.endCalls(calls);
    native.end("reply", ownFields(response));
  }

  function readDelta(type: string, frame: Fields): void {
    const kind = PARTS.get(type);
    let item = items.get(frame.output_index) ?? (frame.output_index === undefined ? latest : undefined);
    if (item && INPUT_DELTA.test(type)) addInput(item, asText(frame.delta));
    if (!kind) return;
    const isReasoning = kind === "summary_text" || kind === "reasoning_text";
    item ??= openItem(frame.output_index, {
      id: frame.item_id,
      ...(isReasoning ? { type: "reasoning" } : { type: "message", role: "assistant" }),
    });
    const index = frame.summary_index ?? frame.content_index;
    addText(item, openPart(item, index, { type: kind, [textKeyOf({ type: kind })]: "" }), asText(frame.delta));
  }

  function read(type: string, frame: Fields): void {
    const { output_index: position } = frame;
    const item = items.get(position) ?? latest;
    const index = frame.summary_index ?? frame.content_index;
    if (type.endsWith(".delta")) readDelta(type, frame);
    else if (type === "response.created") native.hold(ownFields(asFields(frame.response)));
    else if (type === "response.output_item.added") openItem(position ?? items.size, asFields(frame.item));
    else if (type === "response.output_item.done") {
      const fields = asFields(frame.item);
      const known =
        position === undefined ? [...unfinished].find((one) => one.fields.type === fields.type) : items.get(position);
      endItem(known ?? openItem(position ?? items.size, fields), fields);
    } else if (item && type.endsWith("_part.added")) openPart(item, index, asFields(frame.part));
    else if (item && type.endsWith("_part.done")) completePart(item, index, asFields(frame.part));
    else if (type === "error") throw reportedError(frame);
    else if (/^response\.(?:completed|incomplete|failed)$/.test(type)) end(type, asFields(frame.response));
  }

  /** Reads the items that wait, for as long as none is open or `mustGoOn` says so. */
  function readWaiting(mustGoOn: () => boolean): void {
    for (const [position, frames] of waiting) {
      if (current && !mustGoOn()) return;
      waiting.delete(position);
      for (const [type, frame] of frames) read(type, frame);
    }
    waitingLength = 0;
  }

  return {
    frame(data, event, parsed) {
      if (data.startsWith("[DONE]")) return true;
      const frame = parseFrame(data, event, parsed);
      const type = asText(frame.type) || event;
      const position = frame.output_index;
      const isEarly = current && position !== undefined && !items.has(position);
      if (isEarly || waiting.has(position)) {
        const frames = waiting.get(position) ?? [];
        waiting.set(position, frames);
        frames.push([type, frame]);
        waitingLength += data.length;
      } else read(type, frame);
      readWaiting(() => waitingLength >= MAX_WAITING);
      return reason !== undefined;
    },
    complete: () => reason !== undefined,
    finish() {
      emit(finishEvent(reason ?? "other", calls.length, usage, state));
      return true;
    },
  };
}

/** A response repeats parts of its request. Those have the agent's instructions and masks in them, so the caller's are used. */
function ownFields(response: Fields): Fields {
  return Object.fromEntries(
    Object.entries(response).filter(([key]) => !ECHOED.includes(key) && !key.startsWith("output")),
  );
}

function withoutParts(item: Fields): Fields {
  const emptied = (key: string) => Array.isArray(item[key]) && { [key]: [] };
  return { ...item, ...emptied("content"), ...emptied("summary") };
}

/** Log probabilities would show tokens that have not passed the hooks. */
function withoutText(part: Fields): Fields {
  const key = textKeyOf(part);
  return { ...part, ...(key in part && { [key]: "" }), ...(part.logprobs ? { logprobs: [] } : {}) };
}
