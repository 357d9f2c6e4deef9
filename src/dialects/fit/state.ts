import type { ModelMessage, ToolSpec } from "../../models/model.ts";
import { isRecord, type Json } from "../../schema/json.ts";
import { type NativeFields, type Part, updateParts } from "../../schema/parts.ts";
import { stringifyInSteps } from "../../util/large-json.ts";
import { STEP_LENGTH } from "../../util/large-text.ts";
import { atOnce, isStepDue, mapInSteps, type Steps } from "../../util/pace.ts";
import { replyCall, replyOpaque } from "../decoder.ts";
import { asFields, type Entry, type Fields, nativeOf, textParts } from "../wire.ts";
import { type FitTurn, shortHash, type TextMessage } from "./turns.ts";

// Which parts a message is written from. A reply that the provider needs back as it gave it has those parts as its
// `state`. Its text and calls are still taken from the message, since a hook may have changed them.

/**
 * The parts that a message is written from in one dialect. They are made from its plain fields, so a caller's own blocks
 * and fields are not among them: those are for `passthrough` alone.
 */
export function partsToSend(message: ModelMessage, dialect: string, keepsBlank = false): Part[] {
  const parts =
    message.role === "assistant" ? replyParts(message, readState(message, dialect)) : updateParts([], message);
  // Anthropic refuses a text block that is blank.
  return keepsBlank ? parts : parts.filter((part) => part.type !== "text" || part.text.trim() !== "");
}

export function entriesOf(messages: readonly ModelMessage[], dialect: string): Steps<Entry[]> {
  return mapInSteps(messages, (message) => {
    const parts = partsToSend(message, dialect);
    return message.role === "tool" ? { role: "tool", callId: message.callId, parts } : { role: message.role, parts };
  });
}

/** All the text of a reply. A provider's blocks are pieces of one text, so nothing stands between them. */
export const textIn = (parts: readonly Part[]): string =>
  parts.map((part) => (part.type === "text" ? part.text : "")).join("");

/**
 * A reply's text and calls, in their old places among its opaque parts. If a hook has changed the text, all of it takes
 * the place of the first text, without native fields that may stand for the old words.
 */
function replyParts({ content, toolCalls = [] }: TextMessage, state: readonly Part[]): Part[] {
  const unchanged = textIn(state) === content;
  const unplaced = unchanged ? [] : textParts(content, "model");
  const calls = toolCalls.map((call): Part => ({ type: "call", author: "model", call }));
  if (state.length === 0) return unplaced.concat(calls);
  const parts: Part[] = [];
  let placed = 0;
  for (const part of state) {
    if (part.type === "opaque" || (part.type === "text" && unchanged)) parts.push(part);
    else parts.push(...unplaced.splice(0));
    const call = part.type === "call" && calls[placed++];
    if (call) parts.push({ ...part, ...call });
  }
  return [...parts, ...unplaced, ...calls.slice(placed)];
}

/** The parts in a message's `state`. There are none if it is another dialect's, or has a shape that is not known. */
export function readState({ state }: ModelMessage, dialect: string): Part[] {
  if (!state) return [];
  const parts = fromReleasedState(state, dialect) ?? state;
  return Array.isArray(parts) && parts.every((part) => isReplyPart(part, dialect)) ? (parts as Part[]) : [];
}

function isReplyPart(part: unknown, dialect: string): boolean {
  const { type, text, call, native } = asFields(part);
  const isOwn = asFields(native).dialect === dialect && isRecord(asFields(native).fields);
  return (
    isOwn && (type === "opaque" || (type === "call" ? isRecord(call) : type === "text" && typeof text === "string"))
  );
}

/**
 * Converts a state that release 0.1.0 or 0.2.0 sealed into a paused run. For chat completions that was
 * `{ fields, callExtras }`, and for the rest a list of `{ kind }`, which did not name its dialect.
 */
function fromReleasedState(state: Json, dialect: string): unknown[] | undefined {
  if (dialect === "chat") {
    const { fields, callExtras } = asFields(state);
    if (!Array.isArray(callExtras)) return undefined;
    const calls = callExtras.map((extra) =>
      replyCall("", "", nativeOf(dialect, extra ? { extra_content: extra } : {})),
    );
    return [replyOpaque(dialect, asFields(fields)), ...calls];
  }
  if (!Array.isArray(state) || !state.every((slot) => asFields(slot).kind)) return undefined;
  return state.map(asFields).map(({ kind, text, id, metadata, part, prefix }) => {
    if (kind === "kept") return { type: "opaque", author: "model", native: { dialect, fields: part, prefix } };
    const native = nativeOf(dialect, dialect === "ai-sdk" && metadata ? { providerOptions: metadata } : {});
    if (kind === "call") return replyCall(id, "", native);
    const message =
      dialect === "responses" ? { type: "message", role: "assistant", content: [], ...asFields(metadata) } : undefined;
    return { type: kind, author: "model", text, native: { ...native, message } };
  });
}

export interface SignedHistory {
  /** The request's turns, without the thinking that the provider would refuse. */
  turns: FitTurn[];
  /** Marks the thinking in the answer to this request with the request's fingerprint. */
  bind(parts: readonly Part[]): void;
  /** Makes that fingerprint now, if the request's JSON is too long for `bind` to do so in one piece. */
  prepare(json: string): Iterable<undefined>;
}

/**
 * A signature covers the instructions, the tools and all that was said before the thinking, so thinking must go once
 * any of that has changed. The oldest or newest blocks may be left out but none from the middle, so what stays is the
 * latest unbroken series of valid ones.
 */
export function* signedHistory(
  { instructions, tools, turns }: { instructions: string; tools: readonly ToolSpec[]; turns: readonly FitTurn[] },
  dialect: string,
  isSigned: (block: Fields) => boolean,
  keepAny = true,
): Steps<SignedHistory> {
  const signed = (part: Part): part is Part & { native: NativeFields } =>
    part.type === "opaque" && isSigned(part.native?.fields ?? {});
  const prefixes: string[] = [];

  /** The fingerprint of everything before turn `end`. Nothing is hashed for a model that does not think. */
  function* prefixAt(end: number): Steps<string> {
    if (prefixes.length === 0) prefixes.push(yield* shortHash(yield* stringifyInSteps([instructions, tools])));
    for (let i = prefixes.length - 1; i < end; i++) {
      const { state: _, ...said } = turns[i] as FitTurn;
      prefixes.push(yield* shortHash(prefixes[i] + (yield* stringifyInSteps(said))));
      if (isStepDue()) yield;
    }
    return prefixes[end] as string;
  }

  const states = turns.map((turn) => (turn.role === "assistant" && turn.state ? readState(turn, dialect) : undefined));
  let series = new Set<Part>();
  let broken = false;
  for (const [index, parts] of states.entries()) {
    if (!parts) continue;
    // Within its turn, thinking also depends on the parts before it. A call goes back under another id.
    let intact = keepAny;
    const rewritten = textIn(parts) !== (turns[index] as TextMessage).content;
    for (const part of parts) {
      if (part.type === "call" || (part.type === "text" && (rewritten || /^\s+$/.test(part.text)))) intact = false;
      if (!signed(part)) continue;
      // A run that release 0.1.0 paused has no fingerprints.
      const { prefix } = part.native;
      const valid = intact && (prefix === undefined || prefix === (yield* prefixAt(index)));
      if (valid) series = (broken ? new Set<Part>() : series).add(part);
      broken = !valid;
    }
  }

  return {
    turns: turns.map((turn, index) => {
      const kept = states[index]?.filter((part) => !signed(part) || series.has(part));
      return kept ? { ...turn, state: kept as unknown as Json } : turn;
    }),
    prepare: (json) => (json.length > 4 * STEP_LENGTH ? prefixAt(turns.length) : []),
    bind(parts) {
      for (const part of parts) if (signed(part)) part.native.prefix = atOnce(prefixAt(turns.length));
    },
  };
}
