import type { Context } from "hono";
import * as z from "zod";
import type { ApprovalDecision } from "../../runtime/pause/answers.ts";
import type { RunHandle } from "../../runtime/readers/handle.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Approval, StopReason } from "../../schema/events.ts";
import { type Json, jsonText } from "../../schema/json.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { readBody } from "../body.ts";
import type { Env } from "../env.ts";
import { answeredRun, takeAnswers } from "./approvals.ts";
import { MOST_MESSAGES, Part, refuseClientTools, requireAgent, startChat, wrongField } from "./conversation.ts";
import type { Call, Voice } from "./narrator.ts";
import { DONE, data, narrateRun } from "./stream.ts";

// The AI SDK's UI message stream, which `useChat` reads. Some versions reject unknown keys, so parts have none.

const UiPart = Part.extend({
  state: z.string().optional(),
  toolCallId: z.string().optional(),
  approval: z.object({ id: z.string(), approved: z.boolean().optional(), reason: z.string().nullish() }).optional(),
});
type UiPart = z.infer<typeof UiPart>;

export const UiChatRequest = z
  .object({
    messages: z
      .array(
        z.object({ id: z.string().optional(), role: z.enum(["system", "user", "assistant"]), parts: z.array(UiPart) }),
      )
      .max(MOST_MESSAGES),
    tools: z
      .union([z.array(z.unknown()), z.record(z.string(), z.unknown())])
      .nullish()
      .describe("Must be empty: an agent has only its own tools."),
  })
  .meta({
    id: "UiChatRequest",
    examples: [{ messages: [{ id: "m1", role: "user", parts: [{ type: "text", text: "hello" }] }] }],
  });

const HEADERS = { "x-vercel-ai-ui-message-stream": "v1" };

export async function chat(c: Context<Env>, runtime: Runtime, agent: string): Promise<Response> {
  requireAgent(runtime, agent);
  const { messages, tools } = await readBody(c.req.raw, UiChatRequest, runtime.limits);
  refuseClientTools("tools", tools);
  // The client adds the response to its last message if that is the assistant's. Approvals before it are history.
  const open = messages.at(-1)?.role === "assistant" ? messages.at(-1) : undefined;
  const asked = open?.parts.filter(({ approval }) => approval) ?? [];
  const unfinished = asked.filter(({ state }) => state === "approval-requested" || state === "approval-responded");

  let handle: RunHandle;
  if (asked.length > 0) {
    const answers = unfinished.flatMap(answerOf);
    if (answers.length === 0)
      throw wrongField("messages", "The last message must be the user's, or answer an approval");
    handle = await takeAnswers(c, runtime, await answeredRun(c, runtime, agent, answers), answers);
  } else {
    const said = (parts: UiPart[]) => parts.filter(({ type }) => type === "text" || type === "file");
    const history = messages.map(({ role, parts }) => ({ role, content: said(parts) }));
    handle = await startChat(c, runtime, agent, history, true);
  }
  const awaited = unfinished.flatMap(({ toolCallId }) => toolCallId ?? []);
  const voice = partVoice(handle.run, open?.id ?? handle.run.id, unfinished);
  return narrateRun(c, runtime, handle, { voice, awaited, headers: HEADERS });
}

function answerOf({ state, approval }: UiPart): ApprovalDecision[] {
  if (state !== "approval-responded" || approval?.approved === undefined) return [];
  const { id, approved, reason } = approval;
  return [{ approvalId: id, decision: approved ? "approve" : "deny", reason: reason ?? undefined }];
}

const FINISH_REASONS: Partial<Record<StopReason, string>> = {
  max_tokens: "length",
  max_steps: "other",
  content_filter: "content-filter",
};

/** Without this the browser's `onToolCall` fires, as if the call were its own to run. */
const ON_SERVER = { providerExecuted: true };

function inputPart({ callId, name }: Call, input: Json): object {
  return { type: "tool-input-available", toolCallId: callId, toolName: name, input, ...ON_SERVER };
}

/** The input is sent again, because the one to approve is what hooks have made of the model's. */
function approvalParts(approval: Approval): string {
  const { approvalId, callId, input } = approval;
  return data(
    inputPart(approval, input),
    { type: "data-hookline-approval", id: approvalId, data: approval },
    { type: "tool-approval-request", approvalId, toolCallId: callId },
  );
}

function partVoice({ id: runId, threadId }: RunSummary, messageId: string, answered: readonly UiPart[]): Voice {
  // The client holds that a part is denied if, and only if, its approval says so.
  const denied = new Set(answered.map(({ approval, toolCallId }) => approval?.approved === false && toolCallId));
  return {
    begin: () => data({ type: "start", messageId, messageMetadata: { runId, threadId } }),
    stepStart: () => data({ type: "start-step" }),
    stepEnd: () => data({ type: "finish-step" }),
    blockStart: ({ kind, id }) => data({ type: `${kind}-start`, id }),
    blockDelta: ({ kind, id }, delta) => data({ type: `${kind}-delta`, id, delta }),
    blockEnd: ({ kind, id }) => data({ type: `${kind}-end`, id }),
    callStart: ({ callId, name }) =>
      data({ type: "tool-input-start", toolCallId: callId, toolName: name, ...ON_SERVER }),
    callDelta: (toolCallId, inputTextDelta) => data({ type: "tool-input-delta", toolCallId, inputTextDelta }),
    callInput: (call, input) => data(inputPart(call, input)),
    callResult(toolCallId, status, output) {
      if (status === "ok") return data({ type: "tool-output-available", toolCallId, output, ...ON_SERVER });
      if (denied.has(toolCallId)) return data({ type: "tool-output-denied", toolCallId });
      return data({ type: "tool-output-error", toolCallId, errorText: jsonText(output), ...ON_SERVER });
    },
    custom: (name, value) => data({ type: `data-${name}`, data: value }),
    end(ending) {
      const { status, usage } = ending;
      const finish = (finishReason: string) =>
        data({ type: "finish", finishReason, messageMetadata: { status, usage } });
      if (ending.status === "completed") return finish(FINISH_REASONS[ending.stopReason] ?? "stop") + DONE;
      if (ending.status === "paused") return ending.approvals.map(approvalParts).join("") + finish("tool-calls") + DONE;
      // An `abort` part would not do for a cancel: the client takes no notice of it.
      const { problem } = ending;
      const detail = { type: "data-hookline-error", data: { runId, ...problem } };
      return data(detail, { type: "error", errorText: problem.message }) + DONE;
    },
  };
}
