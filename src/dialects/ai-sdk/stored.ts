import type { Frame } from "../../schema/events.ts";
import { isJoinedItem } from "../../schema/ids.ts";
import { jsonText } from "../../schema/json.ts";
import type { Item, Run } from "../../schema/runs.ts";
import { hasEnded } from "../../schema/terms.ts";
import { inSlices, isStepDue, type Steps } from "../../util/pace.ts";
import { RunEncoder } from "../encoder.ts";
import { isInputItem } from "../history.ts";
import {
  aiSdkEncoder,
  type Chunk,
  type EncoderOptions,
  type FileUrl,
  type ShownPart,
  type UiMessage,
  userMessageOf,
} from "./encoder.ts";

// A stored run as `useChat` holds it. Its frames pass through the stream's own encoder, so the two cannot differ.

/** A run's input as messages. What stands between two messages of the user's becomes one message of the assistant's. */
export function* inputAsUiMessages(run: Run, urlOf: FileUrl): Steps<UiMessage[]> {
  const question = run.items.findLast((item) => isInputItem(item) && item.type === "message" && item.role === "user");
  const messages: UiMessage[] = [];
  let earlier: Item[] = [];
  function* endEarlier(): Steps<void> {
    if (!earlier[0]) return;
    const reply = new UiMessageBuilder({ run, agent: undefined, urlOf });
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
    messages.push({ ...userMessageOf(item, urlOf), id: (item === question && run.messageId) || item.id });
  }
  yield* endEarlier();
  return messages;
}

/** The reply of a run that has stopped. `frames` are its own, if it was streamed. */
export async function replyAsUiMessages(
  options: Pick<EncoderOptions, "agent" | "urlOf"> & { run: Run },
  frames: AsyncIterable<readonly Frame[]> | undefined,
): Promise<UiMessage[]> {
  const { run } = options;
  const reply = new UiMessageBuilder(options);
  if (frames) for await (const batch of frames) reply.add(batch);
  else {
    await inSlices(reply.addEach(framesOf(run.items.filter((item) => !isInputItem(item)))));
    reply.add([...lastFrames(run)]);
  }
  reply.addDecisions(run);
  // A paused run's reply stays whole, because a stream will yet add to it or replace it.
  return hasEnded(run.status) ? splitAtJoins(reply.message, run) : [reply.message];
}

/** Whether this is one of hookline's own data parts. One that `ctx.emit` sent has no id. */
const isData = ({ type, id }: ShownPart, name: string) => type === `data-hookline-${name}` && id !== undefined;

/** Gives each user's message that joined a run its own place. The last piece of the reply keeps its id and metadata. */
function splitAtJoins(reply: UiMessage, { id: runId, threadId }: Run): UiMessage[] {
  const messages: UiMessage[] = [];
  let parts: ShownPart[] = [];
  for (const part of reply.parts) {
    if (!isData(part, "joined")) {
      parts.push(part);
      continue;
    }
    if (parts.some(({ type }) => type !== "step-start"))
      messages.push({ id: `${part.id}_before`, role: "assistant", metadata: { runId, threadId }, parts });
    messages.push(part.data as UiMessage);
    parts = [];
  }
  return [...messages, { ...reply, parts }];
}

/**
 * Updates the calls that did not wait for their approval, which would otherwise seem to be pending for good. It must be
 * given a chat's messages newest first.
 */
export class PendingCalls {
  /** The runs of the calls whose outcomes a later message shows. */
  readonly #shown = new Set<string>();
  readonly #readFinal: (runId: string) => Promise<Run | undefined>;

  /** `readFinal` gives a call's run, unless the chat may yet be told of its outcome. */
  constructor(readFinal: (runId: string) => Promise<Run | undefined>) {
    this.#readFinal = readFinal;
  }

  async settle(message: UiMessage): Promise<void> {
    const runOf = ({ data }: ShownPart) => (data as { runId: string }).runId;
    for (const part of message.parts) if (isData(part, "outcome")) this.#shown.add(runOf(part));
    const markers = message.parts.filter((part) => isData(part, "pending"));
    if (markers.length === 0) return;
    const calls = new Map(message.parts.map((part) => [part.toolCallId, part]));
    const dropped = new Set<ShownPart>();
    for (const marker of markers) {
      const call = calls.get(marker.id) ?? {};
      // The message that shows the outcome shows the call too.
      if (this.#shown.has(runOf(marker))) {
        dropped.add(marker).add(call);
        continue;
      }
      const run = await this.#readFinal(runOf(marker));
      if (!run) continue;
      dropped.add(marker);
      Object.assign(call, endOfCall(run));
    }
    message.parts = message.parts.filter((part) => !dropped.has(part));
  }
}

/** For a call whose outcome is in no message: it was withdrawn, its run failed, or an edit took the outcome away. */
function endOfCall({ items, status, decisions }: Run): ShownPart {
  const result = items.find((item) => item.type === "tool_result");
  const edit = result?.editedInput !== undefined && { input: result.editedInput };
  if (result?.status === "ok") return { state: "output-available", output: result.output, ...edit };
  const why = decisions.length === 0 ? "The call was withdrawn." : `The call has no result, and its run is ${status}.`;
  return { state: "output-error", errorText: result ? jsonText(result.output) : why, ...edit };
}

/** For items that no stream carried: those of a blocking run, or of a history that a caller sent. */
function* framesOf(items: readonly Item[]): Generator<Frame> {
  let step = 0;
  for (const [i, item] of items.entries()) {
    if (isJoinedItem(item)) {
      yield { type: "input.joined", items: [item] };
      continue;
    }
    const last = items[i - 1];
    const isAfterResults = last?.type === "tool_result" && item.type !== "tool_result";
    if (!last || isAfterResults || isJoinedItem(last)) yield { type: "step.start", step: ++step };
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
  /** The latest approval of each part. An edit may have made a hook ask again. */
  readonly #latest = new Map<ShownPart, unknown>();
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

  /** No chunk carries a decision: in a live chat, the page writes it into the message itself. */
  addDecisions({ decisions, status }: Run): void {
    for (const { approvalId: id, decision, reason } of decisions) {
      const { part, reason: requestReason } = this.#asked.get(id) ?? {};
      if (!part || this.#latest.get(part) !== id) continue;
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
        // An approval comes straight after its call's input.
        if (isData({ type, id: chunk.id }, "approval")) {
          this.#asked.set(chunk.id, { part: this.#lastCall, reason: (chunk.data as { reason: string }).reason });
          this.#latest.set(this.#lastCall, chunk.id);
        }
    }
  }
}
