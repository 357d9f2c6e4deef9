import type { Frame } from "../../../schema/events.ts";
import type { Run } from "../../../schema/runs.ts";
import { Narrator } from "../narrator.ts";
import { type Chunk, partVoice, type Telling } from "./ai-sdk-voice.ts";

export type Part = Record<string, unknown>;

export interface UiMessage {
  id: string;
  role: "user" | "assistant";
  metadata?: object;
  parts: Part[];
}

/** Builds an assistant's message from chunks, as the AI SDK's client does. */
export class Reply {
  readonly message: UiMessage;
  readonly #narrator: Narrator;
  /** Blocks by their id, and calls by theirs. */
  readonly #parts = new Map<unknown, Part>();
  /** The approvals that were asked for, each with its call's part. */
  readonly #asked = new Map<unknown, { part: Part; reason: string }>();
  #lastCall: Part = {};

  constructor(telling: Telling) {
    this.message = { id: telling.run.id, role: "assistant", metadata: {}, parts: [] };
    const write = (...chunks: Chunk[]) => {
      for (const chunk of chunks) this.#take(chunk);
      return "";
    };
    this.#narrator = new Narrator(partVoice({ ...telling, write }), []);
  }

  tell(frames: readonly Frame[]): void {
    this.#narrator.tell(frames);
  }

  /** In a live chat the page writes these into the message itself. */
  addDecisions({ decisions, status }: Run): void {
    for (const { approvalId: id, decision, reason } of decisions) {
      const { part, reason: requestReason } = this.#asked.get(id) ?? {};
      if (!part) continue;
      const approved = decision === "approve";
      part.approval = { id, requestReason, approved, reason: reason ?? undefined };
      if (part.state !== "input-available") {
        if (!approved) Object.assign(part, { state: "output-denied", errorText: undefined, output: undefined });
      } else if (status !== "paused") part.approval = undefined;
      else if (part.providerExecuted) part.state = "approval-responded";
    }
  }

  #take({ type, ...chunk }: Chunk): void {
    const key = chunk.toolCallId ?? chunk.id;
    const part = this.#parts.get(key) ?? {};
    const add = (added: Part) => {
      this.message.parts.push(added);
      this.#parts.set(key, added);
    };
    const { toolCallId, providerExecuted, input, output, errorText } = chunk;
    switch (type) {
      case "text-delta":
      case "reasoning-delta":
        part.text = `${part.text}${chunk.delta}`;
        break;
      case "text-start":
        add({ type: "text", text: "", state: "done" });
        break;
      case "reasoning-start":
        add({ type: "reasoning", id: chunk.id, text: "", state: "done" });
        break;
      case "start-step":
        this.message.parts.push({ type: "step-start" });
        break;
      case "tool-input-start":
        add({ type: `tool-${chunk.toolName}`, toolCallId, state: "input-streaming", providerExecuted });
        break;
      case "tool-input-available":
        this.#lastCall = Object.assign(part, { state: "input-available", input, providerExecuted });
        break;
      case "tool-approval-request":
        Object.assign(part, {
          state: "approval-requested",
          approval: { id: chunk.approvalId, requestReason: chunk.reason },
        });
        break;
      case "tool-output-available":
      case "tool-output-error":
        Object.assign(part, { state: type.slice("tool-".length), output, errorText, providerExecuted });
        break;
      default:
        Object.assign(this.message.metadata as object, chunk.messageMetadata);
        if (type.startsWith("data-")) this.message.parts.push({ type, ...chunk });
        // It comes straight after its call's input. One that `ctx.emit` sent has no id.
        if (type === "data-hookline-approval" && chunk.id) {
          this.#asked.set(chunk.id, { part: this.#lastCall, reason: (chunk.data as { reason: string }).reason });
        }
    }
  }
}
