import type { Approval, DeltaEvent, Frame, StopReason, TerminalFrame, ToolRequest } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { ToolStatus } from "../../schema/terms.ts";
import { addUsage, NO_USAGE, type Usage } from "../../schema/usage.ts";
import { type Ending, failed, stopped } from "./ending.ts";

export interface Block {
  kind: "text" | "reasoning";
  id: string;
}

export interface Call {
  callId: string;
  name: string;
}

/**
 * A protocol's words for each moment of a run, as the text to send. It may count on the order: `begin` is first and
 * `end` is last, and whatever is opened is closed, once, unless the run ends with a problem.
 */
export interface Voice {
  begin(): string;
  stepStart?(step: number): string;
  stepEnd?(step: number): string;
  blockStart(block: Block): string;
  /** Never with empty text. */
  blockDelta(block: Block, text: string): string;
  blockEnd?(block: Block): string;
  callStart?(call: Call): string;
  callDelta?(callId: string, text: string): string;
  callInput?(call: Call, input: Json): string;
  /** The call waits for a person's decision. It stays open. */
  callApproval?(approval: Approval): string;
  /** The hooks have let this call through, for the client to run. It stays open, and its input is the final one. */
  callRequest?(request: ToolRequest): string;
  callResult?(callId: string, status: ToolStatus, output: Json): string;
  custom?(name: string, data: Json): string;
  end(ending: Ending): string;
}

/** A call that is left open looks like one for the client to run. */
const NO_RESULT = "The server published no result for this call.";

/**
 * Hooks may suppress any event, and the protocols' clients reject a stream with parts missing. This makes a
 * well-formed sequence of whatever was published, adding only structure.
 */
export class Narrator {
  readonly #voice: Voice;
  /** Calls that have no result yet, and whether their input has been given. */
  readonly #calls = new Map<string, { name: string; made: boolean }>();
  readonly #approvals = new Map<string, Approval>();
  readonly #requests = new Map<string, ToolRequest>();
  #block: Block | undefined;
  #step: number | undefined;
  #usage: Usage | undefined;
  #object: Json | undefined;
  #stopReason: StopReason = "end";
  /** What `run.complete`, `run.cancelled` or `run.error` said, by the ending that it explains. */
  readonly #reasons = new Map<string, string | undefined>();
  #text: string;

  /** `awaited` are the calls that the client already holds, and expects results for. */
  constructor(voice: Voice, awaited: readonly string[]) {
    this.#voice = voice;
    for (const callId of awaited) this.#calls.set(callId, { name: "", made: true });
    this.#text = voice.begin();
  }

  tell(frames: readonly Frame[]): string {
    for (const frame of frames) this.#take(frame);
    const text = this.#text;
    this.#text = "";
    return text;
  }

  #take(frame: Frame): void {
    switch (frame.type) {
      case "text.delta":
      case "reasoning.delta":
        if (frame.text !== "") this.#delta(frame);
        break;
      case "step.start":
        this.#endStep();
        this.#step = frame.step;
        this.#say(this.#voice.stepStart?.(frame.step));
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
        if (this.#calls.has(frame.callId)) this.#say(this.#voice.callDelta?.(frame.callId, frame.text));
        break;
      case "tool.call":
        this.#makeCall(frame, frame.input);
        break;
      case "approval.request": {
        const { approvalId, callId, name, input, reason, altered, by } = frame;
        const approval = { approvalId, callId, name, input, reason, altered, ...(by && { by }) };
        this.#makeCall(frame, input);
        this.#approvals.set(callId, approval);
        this.#say(this.#voice.callApproval?.(approval));
        break;
      }
      case "tool.request": {
        const { callId, name, input } = frame;
        this.#makeCall(frame, input);
        this.#approvals.delete(callId);
        this.#requests.set(callId, { callId, name, input });
        this.#say(this.#voice.callRequest?.({ callId, name, input }));
        break;
      }
      case "tool.result":
        this.#endCall(frame, frame.status, frame.output);
        break;
      case "custom":
        this.#say(this.#voice.custom?.(frame.name, frame.data));
        break;
      case "output.ready":
        this.#object = frame.object;
        break;
      case "run.complete":
        this.#object = frame.object;
        this.#usage = frame.usage;
        this.#stopReason = frame.stopReason;
        this.#reasons.set("blocked", frame.reason);
        break;
      case "run.cancelled":
        this.#reasons.set("cancelled", frame.reason);
        break;
      case "run.error":
        // Only here does the event say more than the terminal frame: it has the provider's message.
        if (frame.code === "model_error") this.#reasons.set(frame.code, frame.message);
        break;
      case "done":
      case "error":
        this.#endBlock();
        this.#say(this.#voice.end(this.#conclude(frame)));
    }
  }

  #conclude(frame: TerminalFrame): Ending {
    const usage = this.#usage;
    if (frame.type === "error") {
      return { status: "failed", usage, problem: failed(frame, this.#reasons.get(frame.code) || frame.message) };
    }
    const { status } = frame;
    if (status === "blocked" || status === "cancelled") {
      return { status, usage, problem: stopped(status, this.#reasons.get(status)) };
    }
    this.#endStep(status === "paused");
    if (status === "completed") return { status, usage, stopReason: this.#stopReason, object: this.#object };
    return { status, usage, approvals: [...this.#approvals.values()], toolRequests: [...this.#requests.values()] };
  }

  #delta({ type, id, text }: DeltaEvent): void {
    if (this.#block?.id !== id) {
      this.#endBlock();
      this.#block = { kind: type === "text.delta" ? "text" : "reasoning", id };
      this.#say(this.#voice.blockStart(this.#block));
    }
    this.#text += this.#voice.blockDelta(this.#block, text);
  }

  #endBlock(): void {
    if (this.#block) this.#say(this.#voice.blockEnd?.(this.#block));
    this.#block = undefined;
  }

  #startCall({ callId, name }: Call): void {
    this.#endBlock();
    if (this.#calls.has(callId)) return;
    this.#calls.set(callId, { name, made: false });
    this.#say(this.#voice.callStart?.({ callId, name }));
  }

  /** Does nothing if the call's input has been given already. */
  #makeCall({ callId, name }: Call, input: Json): void {
    this.#startCall({ callId, name });
    if (this.#calls.get(callId)?.made) return;
    this.#calls.set(callId, { name, made: true });
    this.#say(this.#voice.callInput?.({ callId, name }, input));
  }

  #endCall(call: Call, status: ToolStatus, output: Json): void {
    this.#makeCall(call, {});
    this.#calls.delete(call.callId);
    this.#approvals.delete(call.callId);
    this.#requests.delete(call.callId);
    this.#say(this.#voice.callResult?.(call.callId, status, output));
  }

  #endStep(pausing = false): void {
    this.#endBlock();
    for (const [callId, { name }] of this.#calls) {
      // A pause that asks for nothing new is the earlier one, which still waits for other answers.
      const asksNothing = this.#approvals.size + this.#requests.size === 0;
      const waits = pausing && (asksNothing || this.#approvals.has(callId) || this.#requests.has(callId));
      if (!waits) this.#endCall({ callId, name }, "error", NO_RESULT);
    }
    if (this.#step !== undefined) this.#say(this.#voice.stepEnd?.(this.#step));
    this.#step = undefined;
  }

  #say(text = ""): void {
    this.#text += text;
  }
}

/** For when `run.complete` is suppressed, and the last step is all there is to go by. */
const STOP_REASONS: Partial<Record<string, StopReason>> = { length: "max_tokens", content_filter: "content_filter" };
