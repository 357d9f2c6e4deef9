import type {
  Approval,
  DeltaEvent,
  EventOf,
  Failure,
  FinishReason,
  Frame,
  NativeEvent,
  ProviderRefusal,
  StopReason,
  TerminalFrame,
  ToolRequest,
} from "../schema/events.ts";
import { itemId, wireCallId } from "../schema/ids.ts";
import type { Json } from "../schema/json.ts";
import type { AgentInfo, Item, RunSummary } from "../schema/runs.ts";
import { addUsage, NO_USAGE, type Usage } from "../schema/usage.ts";
import type { Steps } from "../util/pace.ts";
import type { ErrorForm, WireError } from "./error-forms.ts";
import type { Fields } from "./wire.ts";

// What the encoders have in common. An encoder turns a run's published events into a client's format, and reads nothing
// else.

/** A stretch of text or of reasoning. */
export interface TextBlock {
  kind: "text" | "reasoning";
  id: string;
  /** Under passthrough, what its provider has said of it so far, beyond its text. */
  fields?: Fields;
}

export interface NamedCall {
  callId: string;
  name: string;
}

/** How a call ended, or with `pendingRunId` that it awaits approval while its run goes on. */
export type ShownResult = Omit<EventOf<"tool.result">, "type"> & { outcomeOf?: string };

export type MessageItem = Extract<Item, { type: "message" }>;

/**
 * Writes each moment of a run in one dialect, as the text to send. It may count on the order: `begin` is first and
 * `end` is last, and whatever is opened is closed, once, unless the run ends with a problem.
 */
export interface StreamEncoder {
  begin(): string;
  stepStart?(step: number): string;
  stepEnd?(step: number): string;
  blockStart(block: TextBlock): string;
  /** Never with empty text. */
  blockDelta(block: TextBlock, text: string): string;
  blockEnd?(block: TextBlock): string;
  callStart?(call: NamedCall): string;
  callDelta?(callId: string, text: string): string;
  callInput?(call: NamedCall, input: Json): string;
  /** The call waits for a person's decision. It stays open. */
  callApproval?(approval: Approval): string;
  /** The hooks have let this call through, for the client to run. It stays open, and its input is the final one. */
  callRequest?(request: ToolRequest): string;
  callResult?(result: ShownResult): string;
  /** A user's message has joined the run. Without this, nothing that joins is written. */
  joined?(message: MessageItem): string;
  /** Under passthrough, a reply or an item begins or ends. */
  native?(event: NativeEvent): string;
  custom?(name: string, data: Json): string;
  /** Takes back what a cut reply had sent. Its blocks are closed, and its calls open. Without this, the response fails. */
  discard?(blockIds: readonly string[], calls: readonly NamedCall[]): string;
  end(ending: StreamEnding): string;
}

/** Why there is no answer. `message` always begins with `label`. */
export interface Problem {
  code: string;
  label: string;
  hook?: string;
  message: string;
}

/** How a response ends. If a hook suppressed an event, what only that event says is missing. */
export type StreamEnding = { usage: Usage | undefined } & (
  | { status: "completed"; stopReason: StopReason; stopSequence?: string; object: Json | undefined }
  | { status: "paused"; approvals: Approval[]; toolRequests: ToolRequest[] }
  | { status: "blocked" | "cancelled" | "failed"; problem: Problem; refusal?: ProviderRefusal }
  /** The response cannot go on, but its run does. */
  | { status: "running"; problem: Problem }
);

export function failedProblem({ code, label, hook }: Failure, message: string): Problem {
  return { code, label, hook, message: message.startsWith(label) ? message : `${label}: ${message}` };
}

const interruptedProblem = (why: string): Problem => ({
  code: "interrupted",
  label: "run interrupted",
  message: `run interrupted: ${why}`,
});

export function stoppedProblem(status: "blocked" | "cancelled", reason?: string): Problem {
  const label = `run ${status}`;
  return { code: status, label, message: reason ? `${label}: ${reason}` : label };
}

/** What an encoder for a provider's format is told of its response. */
export interface ResponseHead {
  /** The run's id, and for each response after its first, a suffix. */
  id: string;
  run: RunSummary;
}

export interface WholeBlock extends TextBlock {
  text: string;
  /** The same number for the blocks of one step. */
  step: number;
}

/** What a response is made of. Only under passthrough does it have items, or calls before its end. */
export type Piece =
  WholeBlock | { kind: "itemStart" | "itemEnd"; fields: Fields } | { kind: "call"; call: ToolRequest };

/** How a response that is not an error ends. */
export interface ResponseFinish {
  reason: Exclude<FinishReason, "other">;
  stopSequence?: string;
  /** For the caller to run, under the ids that it is to send back. */
  calls: ToolRequest[];
  /** Why a hook blocked the run, or that the model refused a typed answer. */
  refusal?: string;
  usage: Usage | undefined;
  /** Under passthrough, what the provider said of its reply. `isEndedByModel` if the response ends because that reply did. */
  native?: { start: Fields; end: Fields; isEndedByModel: boolean };
}

/** Whether a response keeps the reason that its provider `stated`. An `aroundModel` hook may have cut the reply, or taken its calls out. */
export function endsAsStated({ native, reason }: ResponseFinish, stated: FinishReason | "failed"): boolean {
  const isWhole = reason === "stop" || reason === "tool_calls";
  return (
    native?.isEndedByModel === true && (stated === reason || (isWhole && (stated === "stop" || stated === "other")))
  );
}

/**
 * Writes one response in a provider's format. The agent's own calls are never in it: the client would try to run them.
 */
export interface ResponseEncoder {
  errorForm: ErrorForm;
  whole(pieces: readonly Piece[], finish: ResponseFinish): Steps<object>;
  streamed(): ResponseStream;
}

export interface ResponseStream extends Pick<StreamEncoder, "blockStart" | "blockDelta" | "blockEnd" | "stepEnd"> {
  /** Under passthrough, `fields` are what the provider said of its reply at the start. */
  begin(fields?: Fields): string;
  itemStart?(fields: Fields): string;
  itemEnd?(fields: Fields): string;
  call(call: ToolRequest): string;
  /** It does not write the calls. */
  close(finish: ResponseFinish): string;
  fail(error: WireError): string;
}

/** Writes pieces that are already whole. */
export function writePieces(stream: ResponseStream, pieces: readonly Piece[]): string {
  let text = "";
  for (const piece of pieces) {
    if (piece.kind === "call") text += stream.call(piece.call);
    else if (!("text" in piece)) text += stream[piece.kind]?.(piece.fields) ?? "";
    else
      text +=
        stream.blockStart(piece) +
        (piece.text && stream.blockDelta(piece, piece.text)) +
        (stream.blockEnd?.(piece) ?? "");
  }
  return text;
}

export const callPieces = (calls: readonly ToolRequest[]): Piece[] => calls.map((call) => ({ kind: "call", call }));

export const DONE = "data: [DONE]\n\n";

/** Unnamed frames, one for each value. */
export function dataFrames(...values: object[]): string {
  let text = "";
  for (const value of values) text += `data: ${JSON.stringify(value)}\n\n`;
  return text;
}

/** A named frame, as Responses and Anthropic's Messages have them. */
export function namedEvent(type: string, fields?: object): string {
  return `event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`;
}

export const secondsOf = (time: string): number => Math.floor(Date.parse(time) / 1000);

/** Whether a call by this name is for the client to run, if the hooks let it through. */
export function isClientTool(agent: AgentInfo | undefined, name: string): boolean {
  const own = agent?.tools.find((tool) => tool.name === name);
  return own ? own.client === true : agent?.accepts?.includes("tools") === true;
}

/** The id by which a chat client knows a call. */
export function shownCallId(agent: AgentInfo | undefined, runId: string, { callId, name }: NamedCall): string {
  return isClientTool(agent, name) ? wireCallId(runId, callId) : callId;
}

/** Closes a call whose result was not published, since a client would take an open call as its own to run. */
const NO_RESULT = "The server published no result for this call.";

/**
 * Hooks may suppress any event, and the protocols' clients reject a stream with parts missing. This drives a
 * `StreamEncoder` through a well-formed sequence of whatever was published, adding only structure.
 */
export class RunEncoder {
  readonly #encoder: StreamEncoder;
  /** Calls that have no result yet, and whether their input has been given. */
  readonly #calls = new Map<string, { name: string; made: boolean }>();
  readonly #approvals = new Map<string, Approval>();
  readonly #requests = new Map<string, ToolRequest>();
  /** The blocks that have been sent. */
  readonly #blockIds = new Set<string>();
  #block: TextBlock | undefined;
  #step: number | undefined;
  #usage: Usage | undefined;
  #object: Json | undefined;
  #stopReason: StopReason = "end";
  #stopSequence: string | undefined;
  /** What `run.complete`, `run.cancelled` or `run.error` said, by the ending that it explains. */
  readonly #reasons = new Map<string, string | undefined>();
  #refusal: ProviderRefusal | undefined;
  #text: string;
  #isCutOff = false;

  /** `awaited` are the calls that the client already holds, and expects results for. */
  constructor(encoder: StreamEncoder, awaited: readonly string[] = []) {
    this.#encoder = encoder;
    for (const callId of awaited) this.#calls.set(callId, { name: "", made: true });
    this.#text = encoder.begin();
  }

  encode(frames: readonly Frame[]): string {
    for (const frame of frames) if (!this.#isCutOff) this.#take(frame);
    const text = this.#text;
    this.#text = "";
    return text;
  }

  get isCutOff(): boolean {
    return this.#isCutOff;
  }

  /** Ends the response with an error while its run goes on. The next `encode` gives that, and takes no more frames. */
  cutOff(why: string): void {
    this.#isCutOff = true;
    this.#endBlock();
    this.#write(this.#encoder.end({ status: "running", usage: this.#usage, problem: interruptedProblem(why) }));
  }

  #take(frame: Frame): void {
    switch (frame.type) {
      case "text.delta":
      case "reasoning.delta":
        if (frame.text !== "") this.#delta(frame);
        break;
      case "run.resumed":
        this.#discard(frame.discarded);
        break;
      case "input.joined":
        if (this.#encoder.joined) for (const item of frame.items) this.#join(item);
        break;
      case "step.start":
        // A step whose reply was cut begins again.
        if (frame.step === this.#step) break;
        this.#endStep();
        this.#step = frame.step;
        this.#write(this.#encoder.stepStart?.(frame.step));
        break;
      case "step.end":
        this.#endStep();
        this.#usage = addUsage(this.#usage ?? NO_USAGE, frame.usage);
        this.#stopReason = STOP_REASONS[frame.finishReason] ?? "end";
        break;
      case "tool.start":
        this.#startCall(frame);
        break;
      case "tool.delta":
        if (this.#calls.has(frame.callId)) this.#write(this.#encoder.callDelta?.(frame.callId, frame.text));
        break;
      case "tool.call":
        this.#makeCall(frame, frame.input);
        break;
      case "approval.request": {
        const { approvalId, callId, name, input, reason, altered, by, rememberAs } = frame;
        const approval = {
          approvalId,
          callId,
          name,
          input,
          reason,
          altered,
          ...(by && { by }),
          ...(rememberAs && { rememberAs }),
        };
        this.#makeCall(frame, input);
        this.#approvals.set(callId, approval);
        this.#write(this.#encoder.callApproval?.(approval));
        break;
      }
      case "tool.request": {
        const { callId, name, input, native, spacing } = frame;
        const request = { callId, name, input, ...(native && { native, spacing }) };
        this.#makeCall(frame, input);
        this.#approvals.delete(callId);
        this.#requests.set(callId, request);
        this.#write(this.#encoder.callRequest?.(request));
        break;
      }
      case "tool.result":
        this.#endCall(frame);
        break;
      case "native.start":
      case "native.end":
        this.#native(frame);
        break;
      case "custom":
        this.#write(this.#encoder.custom?.(frame.name, frame.data));
        break;
      case "output.ready":
        this.#object = frame.object;
        break;
      case "run.complete":
        this.#object = frame.object;
        this.#usage = frame.usage;
        this.#stopReason = frame.stopReason;
        this.#stopSequence = frame.stopSequence;
        this.#reasons.set("blocked", frame.reason);
        break;
      case "run.cancelled":
        this.#reasons.set("cancelled", frame.reason);
        break;
      case "run.error":
        // Only here does the event say more than the terminal frame: it has the provider's message.
        if (frame.code === "model_error") this.#reasons.set(frame.code, frame.message);
        this.#refusal = frame.refusal;
        break;
      case "done":
      case "error":
        this.#endBlock();
        this.#write(this.#encoder.end(this.#conclude(frame)));
    }
  }

  #conclude(frame: TerminalFrame): StreamEnding {
    const usage = this.#usage;
    if (frame.type === "error") {
      const problem = failedProblem(frame, this.#reasons.get(frame.code) || frame.message);
      return { status: "failed", usage, problem, refusal: this.#refusal };
    }
    const { status } = frame;
    if (status === "blocked" || status === "cancelled") {
      return { status, usage, problem: stoppedProblem(status, this.#reasons.get(status)) };
    }
    this.#endStep(status === "paused");
    if (status === "completed")
      return { status, usage, stopReason: this.#stopReason, stopSequence: this.#stopSequence, object: this.#object };
    return { status, usage, approvals: [...this.#approvals.values()], toolRequests: [...this.#requests.values()] };
  }

  #delta({ type, id, text }: DeltaEvent): void {
    if (this.#block?.id !== id) {
      this.#endBlock();
      this.#block = { kind: type === "text.delta" ? "text" : "reasoning", id };
      this.#blockIds.add(id);
      this.#write(this.#encoder.blockStart(this.#block));
    }
    this.#text += this.#encoder.blockDelta(this.#block, text);
  }

  /** All but a user's message is written as the assistant's own. */
  #join(item: Item): void {
    if (item.type === "tool_call") this.#makeCall(item, item.input);
    else if (item.type === "tool_result") this.#endCall(item);
    else if (item.type === "message" && item.role === "user") {
      this.#endBlock();
      this.#write(this.#encoder.joined?.(item));
    } else if (item.type === "message") {
      this.#take({ type: "text.delta", id: item.id.slice(itemId(item.runId, "").length), text: item.text });
    }
  }

  #discard(discarded: readonly string[]): void {
    const blockIds = discarded.filter((id) => this.#blockIds.has(id));
    const calls = [...this.#calls].flatMap(([callId, { name, made }]) => (made ? [] : [{ callId, name }]));
    if (blockIds.length + calls.length === 0) return;
    this.#endBlock();
    for (const { callId } of calls) this.#calls.delete(callId);
    if (this.#encoder.discard) this.#write(this.#encoder.discard(blockIds, calls));
    else this.cutOff("the reply was cut, and is being made again");
  }

  #native(event: NativeEvent): void {
    const { type, of: kind, id = "", fields } = event;
    const isOwnEnd = type === "native.end" && this.#block?.id === id;
    if (this.#block && isOwnEnd) this.#block.fields = fields;
    this.#endBlock();
    if (kind === "reply" || kind === "item") this.#write(this.#encoder.native?.(event));
    else if (type === "native.start") {
      this.#block = { kind, id, fields };
      this.#write(this.#encoder.blockStart(this.#block));
    }
  }

  #endBlock(): void {
    if (this.#block) this.#write(this.#encoder.blockEnd?.(this.#block));
    this.#block = undefined;
  }

  #startCall({ callId, name }: NamedCall): void {
    this.#endBlock();
    if (this.#calls.has(callId)) return;
    this.#calls.set(callId, { name, made: false });
    this.#write(this.#encoder.callStart?.({ callId, name }));
  }

  /** Does nothing if the call's input has been given already. */
  #makeCall({ callId, name }: NamedCall, input: Json): void {
    this.#startCall({ callId, name });
    if (this.#calls.get(callId)?.made) return;
    this.#calls.set(callId, { name, made: true });
    this.#write(this.#encoder.callInput?.({ callId, name }, input));
  }

  #endCall(call: ShownResult): void {
    this.#makeCall(call, {});
    this.#calls.delete(call.callId);
    this.#approvals.delete(call.callId);
    this.#requests.delete(call.callId);
    this.#write(this.#encoder.callResult?.(call));
  }

  #endStep(pausing = false): void {
    this.#endBlock();
    for (const [callId, { name }] of this.#calls) {
      // If the pause asks for nothing new, the run is still waiting for the rest of what it asked before.
      const asksNothing = this.#approvals.size + this.#requests.size === 0;
      const waits = pausing && (asksNothing || this.#approvals.has(callId) || this.#requests.has(callId));
      if (!waits) this.#endCall({ callId, name, status: "error", output: NO_RESULT });
    }
    if (this.#step !== undefined) this.#write(this.#encoder.stepEnd?.(this.#step));
    this.#step = undefined;
  }

  #write(text = ""): void {
    this.#text += text;
  }
}

/** For when `run.complete` is suppressed, and the last step is all there is to go by. */
const STOP_REASONS: Partial<Record<string, StopReason>> = { length: "max_tokens", content_filter: "content_filter" };
