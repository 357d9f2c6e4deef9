import * as z from "zod";
import type { Approval } from "../../schema/events.ts";
import { itemId } from "../../schema/ids.ts";
import { type Json, jsonText } from "../../schema/json.ts";
import type { AgentInfo, RunSummary } from "../../schema/runs.ts";
import type { ToolStatus } from "../../schema/terms.ts";
import type { Usage } from "../../schema/usage.ts";
import {
  dataFrames,
  isClientTool,
  type NamedCall,
  type StreamEncoder,
  type StreamEnding,
  shownCallId,
} from "../encoder.ts";
import { type AgUiRequest, Verdict } from "./parser.ts";

// Encodes a run as AG-UI events.

const CANCELLED = "The run was cancelled before this call had a result.";

const responseSchema = z.toJSONSchema(Verdict, { io: "input" });

/** The call's own arguments are the model's. What is to be approved, after the hooks, is in `metadata`. */
function interruptOf({ approvalId, callId: _, reason, ...metadata }: Approval, toolCallId: string): object {
  return { id: approvalId, reason: "tool_call", message: reason, toolCallId, responseSchema, metadata };
}

function usageOf(usage: Usage | undefined): object[] | undefined {
  if (!usage) return undefined;
  const { estimated: _, cacheWriteTokens: cacheWriteInputTokens, ...counts } = usage;
  return [{ ...counts, cacheWriteInputTokens, totalTokens: usage.inputTokens + usage.outputTokens }];
}

interface EncoderOptions {
  run: RunSummary;
  agent: AgentInfo;
  request: Pick<AgUiRequest, "threadId" | "runId">;
  /** The calls of an earlier response whose results are still to come. */
  open?: readonly NamedCall[];
}

export function agUiEncoder({ run, agent, request, open = [] }: EncoderOptions): StreamEncoder {
  const { threadId = run.threadId, runId = run.id } = request;
  // A client runs whatever call to one of its tools it is shown. So it is shown only those that a pause asks for.
  const clientCalls = new Set(open.filter(({ name }) => isClientTool(agent, name)).map(({ callId }) => callId));
  const idOf = (call: NamedCall) => shownCallId(agent, run.id, call);
  /** The assistant's message in this step, which its calls join. */
  let parentMessageId: string | undefined;
  let openStep: number | undefined;
  /** The server's calls that have no result yet, and whether they have their arguments. */
  const running = new Map(open.flatMap(({ callId }) => (clientCalls.has(callId) ? [] : [[callId, true]])));
  const step = (type: string, number: number) => {
    if (type === "STEP_STARTED") parentMessageId = undefined;
    openStep = type === "STEP_STARTED" ? number : undefined;
    return dataFrames({ type, stepName: `step ${number}` });
  };
  const start = (call: NamedCall) => {
    parentMessageId ??= itemId(run.id, `c${call.callId}`);
    return dataFrames({ type: "TOOL_CALL_START", toolCallId: idOf(call), toolCallName: call.name, parentMessageId });
  };
  // Arguments go whole, because fragments could not be taken back if a hook dropped one or rewrote the call.
  const end = (toolCallId: string, input: Json) =>
    dataFrames(
      { type: "TOOL_CALL_ARGS", toolCallId, delta: JSON.stringify(input) },
      { type: "TOOL_CALL_END", toolCallId },
    );

  const result = (toolCallId: string, status: ToolStatus, output: Json) => {
    running.delete(toolCallId);
    const message = { messageId: itemId(run.id, `r${toolCallId}`), role: "tool", content: jsonText(output) };
    return dataFrames({ type: "TOOL_CALL_RESULT", toolCallId, ...message, metadata: { status } });
  };

  /** Unlike an error, `RUN_FINISHED` may leave nothing open, and a call with no result looks like the client's. */
  function closeAll(): string {
    const calls = [...running].map(([id, isMade]) => (isMade ? "" : end(id, {})) + result(id, "error", CANCELLED));
    return calls.join("") + (openStep === undefined ? "" : step("STEP_FINISHED", openStep));
  }

  function pauseOutcome(ending: Extract<StreamEnding, { status: "paused" }>): object {
    // If the pause asks for nothing new, the run is still waiting for the rest of what it asked before.
    const { approvals, toolRequests } = ending.approvals.length + ending.toolRequests.length > 0 ? ending : run;
    if (approvals.length === 0) return { type: "success", pendingToolCallIds: toolRequests.map(idOf) };
    return { type: "interrupt", interrupts: approvals.map((approval) => interruptOf(approval, idOf(approval))) };
  }

  return {
    begin: () => dataFrames({ type: "RUN_STARTED", threadId, runId }),
    stepStart: (number) => step("STEP_STARTED", number),
    stepEnd: (number) => step("STEP_FINISHED", number),
    blockStart({ kind, id }) {
      const messageId = itemId(run.id, id);
      if (kind === "reasoning") {
        return dataFrames(
          { type: "REASONING_START", messageId },
          { type: "REASONING_MESSAGE_START", messageId, role: "reasoning" },
        );
      }
      parentMessageId = messageId;
      return dataFrames({ type: "TEXT_MESSAGE_START", messageId, role: "assistant" });
    },
    blockDelta({ kind, id }, delta) {
      const type = kind === "text" ? "TEXT_MESSAGE_CONTENT" : "REASONING_MESSAGE_CONTENT";
      return dataFrames({ type, messageId: itemId(run.id, id), delta });
    },
    blockEnd({ kind, id }) {
      const messageId = itemId(run.id, id);
      if (kind === "text") return dataFrames({ type: "TEXT_MESSAGE_END", messageId });
      return dataFrames({ type: "REASONING_MESSAGE_END", messageId }, { type: "REASONING_END", messageId });
    },
    callStart(call) {
      if (isClientTool(agent, call.name)) clientCalls.add(call.callId);
      else running.set(call.callId, false);
      return running.has(call.callId) ? start(call) : "";
    },
    callInput({ callId }, input) {
      if (clientCalls.has(callId)) return "";
      running.set(callId, true);
      return end(callId, input);
    },
    callResult: (callId, status, output) => (clientCalls.has(callId) ? "" : result(callId, status, output)),
    custom: (name, value) => dataFrames({ type: "CUSTOM", name, value }),
    end(ending) {
      const usage = usageOf(ending.usage);
      const finish = (outcome: object, more?: object) =>
        dataFrames({ type: "RUN_FINISHED", threadId, runId, outcome, usage, ...more });
      if (ending.status === "completed") {
        const { object, stopReason } = ending;
        return finish({ type: "success" }, { result: object ?? undefined, metadata: { stopReason } });
      }
      if (ending.status === "paused") {
        const requests = ending.toolRequests.map((call) => start(call) + end(idOf(call), call.input));
        return requests.join("") + finish(pauseOutcome(ending));
      }
      const { code, message, ...details } = ending.problem;
      const metadata = { runId: run.id, ...details };
      if (ending.status !== "cancelled") return dataFrames({ type: "RUN_ERROR", code, message, usage, metadata });
      return closeAll() + finish({ type: "cancelled" }, { metadata: { ...metadata, message } });
    },
  };
}
