import * as z from "zod";
import type { Approval, ToolRequest } from "../../schema/events.ts";
import { itemId } from "../../schema/ids.ts";
import { type Json, jsonText } from "../../schema/json.ts";
import type { AgentInfo, RunSummary } from "../../schema/runs.ts";
import type { Usage } from "../../schema/usage.ts";
import {
  dataFrames,
  isClientTool,
  type NamedCall,
  type ShownResult,
  type StreamEncoder,
  type StreamEnding,
  shownCallId,
} from "../encoder.ts";
import { type AgUiEvent, type HeldMessage, HeldMessages } from "./messages.ts";
import { type AgUiRequest, Verdict } from "./parser.ts";

// Encodes a run as AG-UI events.

const CANCELLED = "The run was cancelled before this call had a result.";

const responseSchema = z.toJSONSchema(Verdict, { io: "input" });

/** The call has shown the model's arguments. The input to approve, which hooks may have changed, is in `metadata`. */
function interruptOf({ approvalId, callId: _, reason, ...metadata }: Approval, toolCallId: string): object {
  return { id: approvalId, reason: "tool_call", message: reason, toolCallId, responseSchema, metadata };
}

function usageOf(usage: Usage | undefined): object[] | undefined {
  if (!usage) return undefined;
  const { estimated, cost, unpricedTokens, cacheWriteTokens: cacheWriteInputTokens, ...counts } = usage;
  return [{ ...counts, cacheWriteInputTokens, totalTokens: usage.inputTokens + usage.outputTokens }];
}

interface EncoderOptions {
  run: RunSummary;
  agent: AgentInfo;
  request: Pick<AgUiRequest, "threadId" | "runId" | "protocolVersion">;
  /** The calls of an earlier response whose results are still to come. */
  open?: readonly NamedCall[];
  /** The client's messages, with all of their fields. */
  sent: readonly HeldMessage[];
  /** The run is sent from its start to a client that has come back, and may hold some of it. */
  isReplay?: boolean;
}

export function agUiEncoder({ run, agent, request, open = [], sent, isReplay }: EncoderOptions): StreamEncoder {
  const { threadId = run.threadId, runId = run.id } = request;
  // Clients send their version from 1.0 on. Some older ones reject an outcome, or a field of one, that they do not know.
  const isVersioned = typeof request.protocolVersion === "string";
  /** Only a run that can be resumed ever takes anything back. */
  const held = agent.resume && new HeldMessages(sent);
  /** In a replay, the calls that the client was asked to run. Those that it has answered are shown with their results. */
  const requested = new Map<string, ToolRequest>();
  /** A client runs any call to one of its tools that it is shown. So these are shown only when a pause asks for them. */
  const clientCalls = new Set(open.filter(({ name }) => isClientTool(agent, name)).map(({ callId }) => callId));
  /** The server's calls that have no result yet, and whether their arguments have been sent. */
  const running = new Map(open.flatMap(({ callId }) => (clientCalls.has(callId) ? [] : [[callId, true]])));
  /** The assistant's message in this step, which its calls join. */
  let parentMessageId: string | undefined;
  let openStep: string | undefined;

  const idOf = (call: NamedCall) => shownCallId(agent, run.id, call);

  function write(...events: AgUiEvent[]): string {
    if (held) for (const event of events) held.add(event);
    return dataFrames(...events);
  }

  function endStep(): string {
    const stepName = openStep;
    openStep = undefined;
    return stepName ? write({ type: "STEP_FINISHED", stepName }) : "";
  }

  function startCall(call: NamedCall): string {
    parentMessageId ??= itemId(run.id, `c${call.callId}`);
    return write({ type: "TOOL_CALL_START", toolCallId: idOf(call), toolCallName: call.name, parentMessageId });
  }

  /** Arguments go whole, because fragments could not be taken back if a hook dropped one or rewrote the call. */
  function endCall(toolCallId: string, input: Json): string {
    const delta = JSON.stringify(input);
    return write({ type: "TOOL_CALL_ARGS", toolCallId, delta }, { type: "TOOL_CALL_END", toolCallId });
  }

  const wholeCall = (call: ToolRequest) => startCall(call) + endCall(idOf(call), call.input);

  function result(toolCallId: string, shown: Omit<ShownResult, "callId" | "name">): string {
    const { status, output, editedInput, pendingRunId, outcomeOf } = shown;
    const metadata = { status: pendingRunId ? "pending" : status, editedInput, pendingRunId, outcomeOf };
    running.delete(toolCallId);
    const message = { messageId: itemId(run.id, `r${toolCallId}`), role: "tool", content: jsonText(output) };
    return write({ type: "TOOL_CALL_RESULT", toolCallId, ...message, metadata });
  }

  /** Unlike an error, `RUN_FINISHED` may leave nothing open, and a call with no result looks like the client's. */
  function closeAll(): string {
    const calls = [...running].map(
      ([id, hasArguments]) =>
        (hasArguments ? "" : endCall(id, {})) + result(id, { status: "error", output: CANCELLED }),
    );
    return calls.join("") + endStep();
  }

  function discard(messages: HeldMessages, blockIds: readonly string[], calls: readonly NamedCall[]): string {
    const shown = calls.map(({ callId }) => callId).filter((callId) => running.delete(callId));
    const ends = shown.map((toolCallId) => write({ type: "TOOL_CALL_END", toolCallId }));
    parentMessageId = undefined;
    return ends.join("") + write(messages.discard(new Set([...blockIds.map((id) => itemId(run.id, id)), ...shown])));
  }

  function pauseOutcome(ending: Extract<StreamEnding, { status: "paused" }>): object {
    // If the pause asks for nothing new, the run is still waiting for the rest of what it asked before.
    const { approvals: asked, toolRequests } = ending.approvals.length + ending.toolRequests.length > 0 ? ending : run;
    // A replay may end at a pause that has since been answered in part.
    const approvals = asked.filter(({ approvalId }) => !run.decisions.some((made) => made.approvalId === approvalId));
    if (approvals.length === 0)
      return { type: "success", ...(isVersioned && { pendingToolCallIds: toolRequests.map(idOf) }) };
    return { type: "interrupt", interrupts: approvals.map((approval) => interruptOf(approval, idOf(approval))) };
  }

  return {
    begin: () => write({ type: "RUN_STARTED", threadId, runId }, ...(held && isReplay ? [held.rewind(run.id)] : [])),
    stepStart(step) {
      parentMessageId = undefined;
      openStep = `step ${step}`;
      return write({ type: "STEP_STARTED", stepName: openStep });
    },
    stepEnd: endStep,
    blockStart({ kind, id }) {
      const messageId = itemId(run.id, id);
      if (kind === "reasoning") {
        return write(
          { type: "REASONING_START", messageId },
          { type: "REASONING_MESSAGE_START", messageId, role: "reasoning" },
        );
      }
      parentMessageId = messageId;
      return write({ type: "TEXT_MESSAGE_START", messageId, role: "assistant" });
    },
    blockDelta({ kind, id }, delta) {
      const type = kind === "text" ? "TEXT_MESSAGE_CONTENT" : "REASONING_MESSAGE_CONTENT";
      return write({ type, messageId: itemId(run.id, id), delta });
    },
    blockEnd({ kind, id }) {
      const messageId = itemId(run.id, id);
      if (kind === "text") return write({ type: "TEXT_MESSAGE_END", messageId });
      return write({ type: "REASONING_MESSAGE_END", messageId }, { type: "REASONING_END", messageId });
    },
    callStart(call) {
      if (isClientTool(agent, call.name)) clientCalls.add(call.callId);
      else running.set(call.callId, false);
      return running.has(call.callId) ? startCall(call) : "";
    },
    callInput({ callId }, input) {
      if (clientCalls.has(callId)) return "";
      running.set(callId, true);
      return endCall(callId, input);
    },
    callRequest(call) {
      if (held && isReplay) requested.set(call.callId, call);
      return "";
    },
    callResult(shown) {
      const { callId } = shown;
      if (!clientCalls.has(callId)) return result(callId, shown);
      const call = requested.get(callId);
      return call ? wholeCall(call) + result(idOf(call), shown) : "";
    },
    joined({ id: messageId, text, files }) {
      parentMessageId = undefined;
      // An older client may reject a message that is not the assistant's.
      if (!isVersioned) return write({ type: "CUSTOM", name: "hookline-joined", value: { messageId, text, files } });
      return write(
        { type: "TEXT_MESSAGE_START", messageId, role: "user", metadata: files && { files } },
        ...(text === "" ? [] : [{ type: "TEXT_MESSAGE_CONTENT", messageId, delta: text }]),
        { type: "TEXT_MESSAGE_END", messageId },
      );
    },
    discard: held && ((blockIds, calls) => discard(held, blockIds, calls)),
    custom: (name, value) => write({ type: "CUSTOM", name, value }),
    end(ending) {
      const usage = usageOf(ending.usage);
      const finish = (outcome: object, more?: object) =>
        write({ type: "RUN_FINISHED", threadId, runId, outcome, usage, ...more });
      if (ending.status === "completed") {
        const { object, stopReason } = ending;
        return finish({ type: "success" }, { result: object ?? undefined, metadata: { stopReason } });
      }
      if (ending.status === "paused") {
        return ending.toolRequests.map(wholeCall).join("") + finish(pauseOutcome(ending));
      }
      const { code, message, ...details } = ending.problem;
      const metadata = { runId: run.id, ...details };
      if (ending.status !== "cancelled" || !isVersioned)
        return write({ type: "RUN_ERROR", code, message, usage, metadata });
      return closeAll() + finish({ type: "cancelled" }, { metadata: { ...metadata, message } });
    },
  };
}
