import type { Context } from "hono";
import * as z from "zod";
import type { ApprovalDecision } from "../../runtime/pause/answers.ts";
import { itemId } from "../../runtime/run/ids.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { type ErrorCode, Refusal } from "../../schema/errors.ts";
import type { Approval } from "../../schema/events.ts";
import { jsonText } from "../../schema/json.ts";
import type { RunSummary } from "../../schema/runs.ts";
import type { Usage } from "../../schema/usage.ts";
import { readBody } from "../body.ts";
import type { Env } from "../env.ts";
import { answeredRun, takeAnswers } from "./approvals.ts";
import { ClientTools, Content, MOST_MESSAGES, refuseClientTools, requireAgent, startChat } from "./conversation.ts";
import type { Voice } from "./narrator.ts";
import { data, narrateRun } from "./stream.ts";

// AG-UI. An approval is an interrupt, and its answer comes in the `resume` of the client's next run.

const Verdict = z.object({ approved: z.boolean(), reason: z.string().optional() });

const Resume = z.discriminatedUnion("status", [
  z.object({ interruptId: z.string(), status: z.literal("resolved"), payload: Verdict }),
  z.object({ interruptId: z.string(), status: z.literal("cancelled") }),
]);

const Message = z.discriminatedUnion("role", [
  z.object({ role: z.enum(["system", "developer", "user"]), content: Content }),
  z.object({
    role: z.literal("assistant"),
    content: Content,
    toolCalls: z.array(z.object({ id: z.string() })).nullish(),
  }),
  z.object({ role: z.literal("tool"), toolCallId: z.string().optional() }),
  z.object({ role: z.enum(["activity", "reasoning"]) }),
]);

export const AgUiRequest = z
  .object({
    threadId: z.string().optional().describe("Only echoed. The `x-thread-id` header names a stored thread."),
    runId: z.string().optional().describe("Only echoed."),
    messages: z.array(Message).max(MOST_MESSAGES),
    tools: ClientTools,
    resume: z.array(Resume).nullish().describe("An answer to each interrupt of the last response."),
  })
  .meta({
    id: "AgUiRequest",
    examples: [{ threadId: "t1", runId: "r1", messages: [{ id: "m1", role: "user", content: "hello" }] }],
  });
type AgUiRequest = z.infer<typeof AgUiRequest>;

/** The protocol answers a resume that does not fit with an event, rather than a status. */
const BAD_RESUME: readonly ErrorCode[] = ["invalid_request", "not_found", "already_decided"];

export async function runAgent(c: Context<Env>, runtime: Runtime, agent: string): Promise<Response> {
  requireAgent(runtime, agent);
  const request = await readBody(c.req.raw, AgUiRequest, runtime.limits);
  refuseClientTools("tools", request.tools);
  const resumed = request.resume?.length ? await resume(c, runtime, agent, request).catch(resumeError) : undefined;
  if (resumed) return resumed;
  const handle = await startChat(c, runtime, agent, request.messages, true);
  return narrateRun(c, runtime, handle, { voice: eventVoice(handle.run, request) });
}

/** Gives nothing if the client is only dismissing interrupts that no longer wait, as it must before a new message. */
async function resume(c: Context<Env>, runtime: Runtime, agent: string, request: AgUiRequest) {
  const entries = request.resume ?? [];
  const answers = entries.map(answerOf);
  const run = await answeredRun(c, runtime, agent, answers);
  const dismissed = entries.every(({ status }) => status === "cancelled");
  if (dismissed && run.approvals.length === 0 && request.messages.at(-1)?.role === "user") return undefined;

  const answered = new Set(answers.map(({ approvalId }) => approvalId));
  if (run.approvals.some(({ approvalId }) => !answered.has(approvalId))) {
    throw new Refusal("invalid_request", "resume: Must answer every interrupt that waits");
  }
  const handle = await takeAnswers(c, runtime, run, answers);
  const awaited = [...run.approvals.map(({ callId }) => callId), ...openCalls(request.messages)];
  return narrateRun(c, runtime, handle, { voice: eventVoice(handle.run, request), awaited });
}

function resumeError(error: unknown): Response {
  if (!(error instanceof Refusal) || !BAD_RESUME.includes(error.code)) throw error;
  const event = data({ type: "RUN_ERROR", code: error.code, message: error.message });
  return new Response(event, { headers: { "content-type": "text/event-stream" } });
}

function answerOf(entry: z.infer<typeof Resume>): ApprovalDecision {
  const verdict = entry.status === "resolved" ? entry.payload : undefined;
  return { approvalId: entry.interruptId, decision: verdict?.approved ? "approve" : "deny", reason: verdict?.reason };
}

/** The last message's calls that have no result. Somebody else may have decided some of them. */
function openCalls(messages: AgUiRequest["messages"]): string[] {
  const answered = new Set(messages.map((message) => message.role === "tool" && message.toolCallId));
  const calls = messages.findLast((message) => message.role === "assistant")?.toolCalls ?? [];
  return calls.map(({ id }) => id).filter((id) => !answered.has(id));
}

const responseSchema = z.toJSONSchema(Verdict, { io: "input" });

/** The call's own arguments are the model's. What is to be approved, after the hooks, is in `metadata`. */
function interruptOf({ approvalId, callId, reason, ...metadata }: Approval): object {
  return { id: approvalId, reason: "tool_call", message: reason, toolCallId: callId, responseSchema, metadata };
}

function usageOf(usage: Usage | undefined): object[] | undefined {
  return usage && [{ ...usage, totalTokens: usage.inputTokens + usage.outputTokens }];
}

function eventVoice(run: RunSummary, { threadId = run.threadId, runId = run.id }: AgUiRequest): Voice {
  /** The assistant's message in this step, which its calls join. */
  let parentMessageId: string | undefined;
  const step = (type: string, number: number) => {
    parentMessageId = undefined;
    return data({ type, stepName: `step ${number}` });
  };

  return {
    begin: () => data({ type: "RUN_STARTED", threadId, runId }),
    stepStart: (number) => step("STEP_STARTED", number),
    stepEnd: (number) => step("STEP_FINISHED", number),
    blockStart({ kind, id }) {
      const messageId = itemId(run.id, id);
      if (kind === "reasoning") {
        return data(
          { type: "REASONING_START", messageId },
          { type: "REASONING_MESSAGE_START", messageId, role: "reasoning" },
        );
      }
      parentMessageId = messageId;
      return data({ type: "TEXT_MESSAGE_START", messageId, role: "assistant" });
    },
    blockDelta({ kind, id }, delta) {
      const type = kind === "text" ? "TEXT_MESSAGE_CONTENT" : "REASONING_MESSAGE_CONTENT";
      return data({ type, messageId: itemId(run.id, id), delta });
    },
    blockEnd({ kind, id }) {
      const messageId = itemId(run.id, id);
      if (kind === "text") return data({ type: "TEXT_MESSAGE_END", messageId });
      return data({ type: "REASONING_MESSAGE_END", messageId }, { type: "REASONING_END", messageId });
    },
    callStart({ callId, name }) {
      parentMessageId ??= itemId(run.id, `c${callId}`);
      return data({ type: "TOOL_CALL_START", toolCallId: callId, toolCallName: name, parentMessageId });
    },
    // Arguments go whole, because fragments could not be taken back if a hook dropped one or rewrote the call.
    callInput: ({ callId: toolCallId }, input) =>
      data({ type: "TOOL_CALL_ARGS", toolCallId, delta: JSON.stringify(input) }, { type: "TOOL_CALL_END", toolCallId }),
    callResult(toolCallId, status, output) {
      const message = { messageId: itemId(run.id, `r${toolCallId}`), role: "tool", content: jsonText(output) };
      return data({ type: "TOOL_CALL_RESULT", toolCallId, ...message, metadata: { status } });
    },
    custom: (name, value) => data({ type: "CUSTOM", name, value }),
    end(ending) {
      const usage = usageOf(ending.usage);
      const finish = (outcome: object, metadata?: object) =>
        data({ type: "RUN_FINISHED", threadId, runId, outcome, usage, metadata });
      if (ending.status === "completed") return finish({ type: "success" }, { stopReason: ending.stopReason });
      if (ending.status === "paused")
        return finish({ type: "interrupt", interrupts: ending.approvals.map(interruptOf) });
      const { code, message, ...metadata } = ending.problem;
      return data({ type: "RUN_ERROR", code, message, usage, metadata: { runId: run.id, ...metadata } });
    },
  };
}
