import type { Frame } from "../../schema/events.ts";
import type { AgentInfo, Item, Run } from "../../schema/runs.ts";
import { inSlices, isStepDue, type Steps } from "../../util/pace.ts";
import { RunEncoder } from "../encoder.ts";
import { isInputItem } from "../history.ts";
import { aiSdkEncoder, type Chunk, type EncoderOptions } from "./encoder.ts";

// A stored run as `useChat` holds it. Its frames pass through the stream's own encoder, so the two cannot differ.

type ShownPart = Record<string, unknown>;

export interface UiMessage {
  id: string;
  role: "user" | "assistant";
  metadata?: object;
  parts: ShownPart[];
}

/** A run's input. `urlOf` gives the URL at which a stored file is read. */
export function* inputAsUiMessages(run: Run, urlOf: (fileId: string) => string): Steps<UiMessage[]> {
  const question = run.items.findLast((item) => isInputItem(item) && item.type === "message" && item.role === "user");
  const messages: UiMessage[] = [];
  let earlier: Item[] = [];
  function* endEarlier(): Steps<void> {
    if (!earlier[0]) return;
    const reply = new UiMessageBuilder({ run, agent: undefined });
    yield* reply.addEach(framesOf(earlier));
    reply.add([{ type: "done", runId: run.id, status: "completed" }]);
    messages.push({ id: earlier[0].id, role: "assistant", parts: reply.message.parts });
    earlier = [];
  }
  for (const item of run.items) {
    if (isStepDue()) yield;
    if (!isInputItem(item)) continue;
    if (item.type !== "message" || item.role !== "user") {
      earlier.push(item);
      continue;
    }
    yield* endEarlier();
    const parts: ShownPart[] = (item.files ?? []).map(({ id, mediaType, name }) => ({
      type: "file",
      mediaType,
      filename: name ?? undefined,
      url: urlOf(id),
    }));
    if (item.text !== "" || parts.length === 0) parts.push({ type: "text", text: item.text });
    messages.push({ id: (item === question && run.messageId) || item.id, role: "user", parts });
  }
  yield* endEarlier();
  return messages;
}

/** The reply of a run that has stopped. `frames` are its own, if it was streamed. */
export async function replyAsUiMessage(
  run: Run,
  agent: AgentInfo | undefined,
  frames: AsyncIterable<readonly Frame[]> | undefined,
): Promise<UiMessage> {
  const reply = new UiMessageBuilder({ run, agent });
  if (frames) for await (const batch of frames) reply.add(batch);
  else {
    await inSlices(reply.addEach(framesOf(run.items.filter((item) => !isInputItem(item)))));
    reply.add([...lastFrames(run)]);
  }
  reply.addDecisions(run);
  return reply.message;
}

/** For items that no stream carried: those of a blocking run, or of a history that a caller sent. */
function* framesOf(items: readonly Item[]): Generator<Frame> {
  let step = 0;
  for (const [i, item] of items.entries()) {
    const isAfterResults = items[i - 1]?.type === "tool_result" && item.type !== "tool_result";
    if (i === 0 || isAfterResults) yield { type: "step.start", step: ++step };
    if (item.type === "tool_call") yield { ...item, type: "tool.call" };
    else if (item.type === "tool_result") yield { ...item, type: "tool.result" };
    else yield { type: item.type === "message" ? "text.delta" : "reasoning.delta", id: item.id, text: item.text };
  }
}

function* lastFrames(run: Run): Generator<Frame> {
  const { id: runId, status, error, stopReason, output, object, usage, reason } = run;
  for (const approval of run.approvals) yield { type: "approval.request", ...approval };
  for (const request of run.toolRequests) yield { type: "tool.request", ...request };
  if (status === "completed" || status === "blocked") {
    yield { type: "run.complete", runId, status, stopReason: stopReason ?? "end", output, object, usage, reason };
  }
  if (error) yield { type: "error", runId, ...error };
  else if (status !== "running" && status !== "failed") yield { type: "done", runId, status };
}

/** Builds an assistant's message from chunks, as the AI SDK's client does. */
class UiMessageBuilder {
  readonly message: UiMessage;
  readonly #encoder: RunEncoder;
  /** Blocks by their id, and calls by theirs. */
  readonly #parts = new Map<unknown, ShownPart>();
  /** The approvals that were asked for, each with its call's part. */
  readonly #asked = new Map<unknown, { part: ShownPart; reason: string }>();
  #lastCall: ShownPart = {};

  constructor(options: EncoderOptions) {
    this.message = { id: options.run.id, role: "assistant", metadata: {}, parts: [] };
    const write = (...chunks: Chunk[]) => {
      for (const chunk of chunks) this.#take(chunk);
      return "";
    };
    this.#encoder = new RunEncoder(aiSdkEncoder({ ...options, takesReason: true, mayResume: true, write }), []);
  }

  add(frames: readonly Frame[]): void {
    this.#encoder.encode(frames);
  }

  *addEach(frames: Iterable<Frame>): Steps<void> {
    for (const frame of frames) {
      this.add([frame]);
      if (isStepDue()) yield;
    }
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
    const add = (added: ShownPart) => {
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
      case "reset-step":
        this.message.parts.length = this.message.parts.findLastIndex(({ type }) => type === "step-start") + 1;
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
