import type { NativeEvent, RunEvent, StopReason, ToolRequest } from "../../schema/events.ts";
import { isRecord } from "../../schema/json.ts";
import { mapInSteps, type Steps } from "../../util/pace.ts";
import {
  callPieces,
  type NamedCall,
  type Piece,
  type ResponseFinish,
  type ResponseStream,
  RunEncoder,
  type ShownResult,
  type StreamEncoder,
  type StreamEnding,
  type TextBlock,
  type WholeBlock,
  writePieces,
} from "../encoder.ts";
import type { Fields } from "../wire.ts";

/** The reasons for which a model stops by itself. */
const MODELS_REASONS: readonly StopReason[] = ["end", "max_tokens", "content_filter"];

/** What waits to be written. Until the hooks have let a call through, only its place is kept. */
type Held = Exclude<Piece, { kind: "call" }> | { kind: "place"; callId: string };

/**
 * Keeps a response in the order of its provider's reply. A call can be written only once it has passed the gates, so whatever
 * follows one waits for the end of its step. With no `stream`, everything waits.
 */
export class OrderedReply implements StreamEncoder {
  readonly end: StreamEncoder["end"];
  readonly #stream: ResponseStream | undefined;
  #held: Held[] = [];
  #step = 0;
  #hasBegun = false;
  #start: Fields | undefined;
  #end: Fields | undefined;
  #isEndOfStep = false;

  constructor(stream?: ResponseStream, end: StreamEncoder["end"] = () => "") {
    this.end = end;
    this.#stream = stream;
  }

  /** The response begins with the provider's own words for it, so it waits for those. */
  begin(): string {
    return "";
  }

  /** None of an earlier step's calls was for the caller, or the response would have ended with it. */
  stepStart(): string {
    this.#step++;
    this.#isEndOfStep = false;
    if (!this.#stream) return "";
    const pieces = this.#take([]);
    return this.#hasBegun ? writePieces(this.#stream, pieces) + (this.#stream.stepEnd?.(this.#step) ?? "") : "";
  }

  native({ type, of, fields }: NativeEvent): string {
    if (of !== "reply") {
      const kind = type === "native.start" ? "itemStart" : "itemEnd";
      return this.#write((stream) => stream[kind]?.(fields), { kind, fields });
    }
    if (type === "native.start") {
      this.#start ??= fields;
      return this.begun();
    }
    const earlier = this.#end;
    // A response of several steps keeps the id that it began with.
    this.#end = earlier
      ? { ...fields, ...("id" in earlier && { id: earlier.id }), usage: addCounts(earlier.usage, fields.usage) }
      : fields;
    this.#isEndOfStep = true;
    return "";
  }

  blockStart(block: TextBlock): string {
    // A hook has answered after the model, or in its place.
    if (!block.fields) this.#isEndOfStep = false;
    return this.#write((stream) => stream.blockStart(block), { ...block, text: "", step: this.#step });
  }

  blockDelta(block: TextBlock, text: string): string {
    if (this.#stream && this.#held.length === 0) return this.#stream.blockDelta(block, text);
    (this.#held.at(-1) as WholeBlock).text += text;
    return "";
  }

  blockEnd(block: TextBlock): string {
    if (this.#stream && this.#held.length === 0) return this.#stream.blockEnd?.(block) ?? "";
    (this.#held.at(-1) as WholeBlock).fields = block.fields;
    return "";
  }

  callStart({ callId }: NamedCall): string {
    this.#held.push({ kind: "place", callId });
    return "";
  }

  /** A call with a result needs no place. A run that goes on begins with such calls, and its reply must not wait for them. */
  callResult({ callId }: ShownResult): string {
    const last = this.#held.at(-1);
    if (last?.kind === "place" && last.callId === callId) this.#held.pop();
    return "";
  }

  /** Gives the pieces that have not been written, with the caller's calls in their places, and the finish with the provider's words. */
  finish(finish: ResponseFinish, ending: StreamEnding): { pieces: Piece[]; finish: ResponseFinish } {
    const requests = ending.status === "paused" ? ending.toolRequests : [];
    const calls = requests.map(({ callId }, i): [string, ToolRequest] => [callId, finish.calls[i] as ToolRequest]);
    const isEndedByModel =
      ending.status === "paused" || (ending.status === "completed" && MODELS_REASONS.includes(ending.stopReason));
    const native = this.#start &&
      this.#end && { start: this.#start, end: this.#end, isEndedByModel: isEndedByModel && this.#isEndOfStep };
    return { pieces: this.#take(calls), finish: { ...finish, native } };
  }

  /** The start of the response, if that has not been written. */
  begun(): string {
    if (this.#hasBegun) return "";
    this.#hasBegun = true;
    return this.#stream?.begin(this.#start) ?? "";
  }

  #write(write: (stream: ResponseStream) => string | undefined, piece: Held): string {
    const lead = this.begun();
    if (this.#stream && this.#held.length === 0) return lead + (write(this.#stream) ?? "");
    this.#held.push(piece);
    return lead;
  }

  #take(calls: readonly [string, ToolRequest][]): Piece[] {
    const left = new Map(calls);
    const pieces = this.#held.splice(0).flatMap((held): Piece | [] => {
      if (held.kind !== "place") return held;
      const call = left.get(held.callId);
      return call && left.delete(held.callId) ? { kind: "call", call } : [];
    });
    return [...pieces, ...callPieces([...left.values()])];
  }
}

/** The reply that a finished run's events make, with nothing written yet. */
export function* replyOf(events: readonly RunEvent[]): Steps<OrderedReply> {
  const ordered = new OrderedReply();
  const encoder = new RunEncoder(ordered);
  yield* mapInSteps(events, (event) => encoder.encode([event]));
  return ordered;
}

/** A response of several model calls has the sum of their usage, in the provider's own shape. */
function addCounts(a: unknown, b: unknown): unknown {
  if (typeof a === "number" && typeof b === "number") return a + b;
  if (!isRecord(a) || !isRecord(b)) return b ?? a;
  return Object.fromEntries(Object.keys({ ...a, ...b }).map((key) => [key, addCounts(a[key], b[key])]));
}
