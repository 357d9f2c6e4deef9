import type { FinishReason } from "../../schema/events.ts";
import { isEmpty, setKey } from "../../schema/json.ts";
import type { Part } from "../../schema/parts.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import {
  type Decoder,
  type Emit,
  finishEvent,
  freeformPiece,
  NativeEmitter,
  parseFrame,
  replyCall,
} from "../decoder.ts";
import { reportedError } from "../errors.ts";
import { readUsage } from "../openai/wire.ts";
import { asFields, asText, type Fields, nativeOf } from "../wire.ts";
import { Envelope } from "./envelope.ts";
import { CHAT, readFinishReason, reasoningParts } from "./wire.ts";

/** DeepSeek's and llama.cpp's name for it, or vLLM's and Ollama's. */
export type ReasoningField = "reasoning_content" | "reasoning";

/** What a server's streams have shown of it. */
export interface Observed {
  reasoningField?: ReasoningField;
}

/** Decodes a chat completions stream. */
export function chatDecoder(emit: Emit, observed: Observed, isNative = false): Decoder {
  const native = isNative ? new NativeChunks(emit) : undefined;
  let usage = NO_USAGE;
  let reason: FinishReason | undefined;
  let stopSequence = "";
  let isRefused = false;
  let calls: CallReader | undefined;
  let reasoningContent: string | undefined;
  let reasoning = "";
  let details: Fields[] | undefined;
  let extraContent: unknown;
  const envelope = new Envelope((chunk) => asFields(firstChoice(asFields(chunk)).delta).content);

  /** `key` is the field of the message that it belongs to. */
  function emitText(
    type: "text" | "reasoning",
    text: unknown,
    key = type === "text" ? "content" : "reasoning_content",
  ): void {
    if (typeof text !== "string" || text === "") return;
    native?.beforeText(type, key);
    emit({ type, text });
  }

  /** Mistral sends a list of parts, with its reasoning in a list of its own inside one. */
  function emitContent(type: "text" | "reasoning", content: unknown): void {
    if (!Array.isArray(content)) {
      emitText(type, content);
      return;
    }
    for (const part of content.map(asFields)) {
      if (part.type === "thinking" && type === "text") emitContent("reasoning", part.thinking);
      else emitText(type, part.text);
    }
  }

  function readCall(piece: unknown): void {
    native?.beforeCall();
    calls ??= callReader(emit, isNative);
    calls.read(asFields(piece));
  }

  function readDelta(delta: Fields): void {
    if (delta.reasoning_content) emitText("reasoning", delta.reasoning_content);
    else emitText("reasoning", delta.reasoning, "reasoning");
    emitContent("text", delta.content);
    emitText("text", delta.refusal, "refusal");
    isRefused ||= asText(delta.refusal) !== "";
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
    frame(data, event, parsed) {
      const text = event === "message" && !parsed ? envelope.open(data) : undefined;
      if (text !== undefined) {
        emitText("text", text);
        return false;
      }
      if (data.startsWith("[DONE]")) {
        reason ??= "stop";
        return true;
      }
      const chunk = parseFrame(data, event, parsed);
      if (chunk.object === "error") throw reportedError(chunk);
      const choice = firstChoice(chunk);
      const counts = chunk.usage ?? choice.usage ?? asFields(chunk.x_groq).usage;
      if (counts) usage = readUsage(asFields(counts), usage);
      if (choice.error) throw reportedError(choice);
      const delta = asFields(choice.delta);
      native?.read(chunk, choice, counts);
      readDelta(delta);
      if (!counts && !choice.finish_reason && isOnlyText(delta)) envelope.remember(data, delta.content);
      if (choice.finish_reason) {
        const stated = readFinishReason(choice.finish_reason);
        if (stated === "failed") throw reportedError(`its finish reason is "${choice.finish_reason}"`);
        // A later `stop` must not make a cut answer look whole.
        if (reason !== "length" && reason !== "content_filter") reason = stated;
        // These are vLLM's and SGLang's fields. A number in them is a token's id.
        stopSequence ||= asText(choice.stop_reason ?? choice.matched_stop);
      }
      return false;
    },
    complete: () => reason !== undefined,
    finish() {
      const made = calls?.end() ?? [];
      const fields: Fields = {};
      if (reasoningContent !== undefined) fields.reasoning_content = reasoningContent;
      if (details?.length) fields.reasoning_details = details;
      else if (reasoning) fields.reasoning = reasoning;
      if (fields.reasoning_content || fields.reasoning)
        observed.reasoningField = reasoningContent ? "reasoning_content" : "reasoning";
      if (extraContent) fields.extra_content = extraContent;
      // Only a reply with calls goes back within its run. Its text needs no part, since this format keeps no order.
      const parts = [...reasoningParts(fields), ...made];
      native?.end(made, details);
      const needed = made.length > 0 && parts.some(({ native }) => !isEmpty(native?.fields));
      const stated = isRefused ? "content_filter" : (reason ?? "other");
      emit(finishEvent(stated, made.length, usage, needed ? parts : undefined, stopSequence));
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

interface StreamedCall {
  id?: string;
  name: string;
  /** Its number in the step, from when it is announced. */
  number?: number;
  /** Arguments that came before the name. */
  early: string;
  /** The last piece of its arguments that was not blank. */
  tail: string;
  /** Its name came again with no id: a mere repeat, or the start of another call to the same tool. */
  namedAgain?: boolean;
  /** Its `extra_content`, where Gemini puts a thought signature. Under passthrough, all else that its pieces say too. */
  fields: Fields;
}

interface CallReader {
  read(piece: Fields): void;
  /** Announces any call that never got a name, and gives the part of each call. */
  end(): Part[];
}

/** Sorts `tool_calls` pieces into calls. Servers disagree on which of index, id and name they send, and how often. */
function callReader(emit: Emit, isNative: boolean): CallReader {
  const announced: StreamedCall[] = [];
  const unnamed = new Set<StreamedCall>();
  const byId = new Map<string, StreamedCall>();
  /** By the provider's `index`, which may be absent, or the same for every call. */
  const byPosition = new Map<unknown, StreamedCall>();
  let latest: StreamedCall | undefined;

  /** The call that a piece continues, if it does not open one. */
  function continued(position: unknown, id: string, name: string, text: string): StreamedCall | undefined {
    const current = position === undefined ? latest : byPosition.get(position);
    if (id) {
      const known = byId.get(`${position} ${id}`) ?? (position === undefined || !name ? byId.get(id) : undefined);
      // Some servers make up an id for every piece.
      return known ?? (!name && text && current?.name && !opensAnother(current, text) ? current : undefined);
    }
    if (!current?.name) return current;
    if (name && name !== current.name) return undefined;
    if (name) current.namedAgain = true;
    return current.namedAgain && opensAnother(current, text) ? open(current.name) : current;
  }

  function open(name = ""): StreamedCall {
    const call = { name, early: "", tail: "", fields: {} };
    unnamed.add(call);
    return call;
  }

  function announce(call: StreamedCall): void {
    unnamed.delete(call);
    call.number = announced.push(call) - 1;
    emit({ type: "call", name: call.name, ...(isFreeform(call) && { freeform: true }) });
    if (isFreeform(call)) emit({ type: "arguments", index: call.number, text: '"' });
    if (call.early) emit({ type: "arguments", index: call.number, text: call.early });
  }

  return {
    read(piece) {
      const { index: _, function: called, custom, ...own } = piece;
      const { name: rawName, arguments: input } = asFields(called ?? custom);
      const position = typeof piece.index === "number" ? piece.index : undefined;
      const id = asText(piece.id).trim();
      const name = asText(rawName).trim();
      const written = typeof input === "string" ? input : input == null ? "" : JSON.stringify(input);
      const text = isNative && custom ? freeformPiece(asText(asFields(custom).input), false) : written;
      if (!id && !name && !text && !piece.extra_content) return;

      const call = continued(position, id, name, text) ?? open();
      latest = call;
      byPosition.set(position ?? 0, call);
      if (id) byId.set(id, call).set(`${position} ${id}`, call);
      call.id ||= id;
      call.name ||= name;
      call.tail = text.trimEnd() || call.tail;
      if (isNative) keepFirst(call.fields, own);
      else if (own.extra_content) call.fields.extra_content ??= own.extra_content;
      if (call.number === undefined) {
        call.early += text;
        if (call.name) announce(call);
      } else if (text) emit({ type: "arguments", index: call.number, text });
    },
    end() {
      for (const call of unnamed) announce(call);
      for (const [index, call] of announced.entries())
        if (isFreeform(call)) emit({ type: "arguments", index, text: '"' });
      return announced.map(({ id, name, fields }) =>
        replyCall(id, name, nativeOf(CHAT, isNative ? { type: "function", ...fields } : fields)),
      );
    },
  };
}

/** Servers repeat a call's id and type in later pieces, or send them empty. */
function keepFirst(fields: Fields, piece: Fields): void {
  for (const [key, value] of Object.entries(piece)) {
    const isBlank = !value && (key === "id" || key === "type");
    if (!isBlank && !(Object.hasOwn(fields, key) && fields[key])) setKey(fields, key, value);
  }
}

const isFreeform = ({ fields }: StreamedCall): boolean => fields.type === "custom";

function opensAnother(call: StreamedCall, text: string): boolean {
  return call.tail.endsWith("}") && text.trimStart().startsWith("{");
}

/** What a chunk has that is read elsewhere, or that repeats the text in a form which no filter would know. */
const NOT_KEPT =
  /^(?:choices|usage|object|obfuscation|index|delta|message|text|audio|tokens|__verbose|\w*(?:logprobs|token_ids))$/;
const READ_ELSEWHERE = /^(?:role|content|refusal|reasoning(?:_content|_details)?|tool_calls|function_call)$/;

/** Under passthrough, gathers all that the chunks say beyond their text and calls. */
class NativeChunks {
  readonly #native: NativeEmitter;
  readonly #reply: Fields = Object.create(null);
  readonly #choice: Fields = Object.create(null);
  readonly #message: Fields = Object.create(null);
  /** The field of the message that the last text went to. */
  #key: string | undefined;

  constructor(emit: Emit) {
    this.#native = new NativeEmitter(emit, CHAT);
  }

  read(chunk: Fields, choice: Fields, usage: unknown): void {
    for (const key in chunk)
      if (!NOT_KEPT.test(key)) setKey(this.#reply, key, chunk[key] || this.#reply[key] || chunk[key]);
    for (const key in choice)
      if (!NOT_KEPT.test(key)) setKey(this.#choice, key, choice[key] ?? this.#choice[key] ?? null);
    for (const [key, more] of Object.entries(asFields(choice.delta))) {
      if (NOT_KEPT.test(key) || READ_ELSEWHERE.test(key) || (more === null && key in this.#message)) continue;
      const old = this.#message[key];
      if (Array.isArray(old) && Array.isArray(more)) for (const item of more) old.push(item);
      else setKey(this.#message, key, typeof more === "string" ? asText(old) + more : more);
    }
    if (usage) this.#reply.usage = usage;
    const { usage: _, ...head } = this.#reply;
    this.#native.hold(head);
  }

  beforeText(of: "text" | "reasoning", key: string): void {
    if (key !== this.#key) this.#native.start(of, { type: key });
    this.#key = key;
  }

  beforeCall(): void {
    this.#native.begin();
    this.#key = undefined;
  }

  end(calls: readonly Part[], details: Fields[] | undefined): void {
    const message = { ...this.#message, ...(details && { reasoning_details: details }) };
    this.#native.endCalls(calls);
    this.#native.end("reply", { ...this.#reply, choice: { ...this.#choice, message } });
  }
}
