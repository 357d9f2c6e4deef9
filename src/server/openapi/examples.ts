import type { Approval, Frame } from "../../schema/events.ts";
import type { Item, Run, RunSummary, Thread } from "../../schema/runs.ts";

const runId = "run_0my2my7uk2CriCT19ZuMue";
const threadId = "ticket-1042";
const createdAt = "2026-01-15T09:30:00.000Z";
const endedAt = "2026-01-15T09:30:02.000Z";
const usage = { inputTokens: 42, outputTokens: 9 };
const call = { callId: "k3Yp9QzLm", name: "order" };
const input = { id: "A17" };
const output = "It ships today.";

const approval: Approval = {
  approvalId: "approval_0my2my7uk2CriCT19ZuMue_Zr4t8WqB1xNc",
  ...call,
  input,
  reason: "Orders need a second look.",
  altered: false,
};

/** A new type of frame does not compile until it has an example. */
export const FRAMES: { [Each in Frame as Each["type"]]: Omit<Each, "type"> } = {
  "run.start": { runId, threadId, agent: "support", model: "qwen3" },
  "run.resumed": { attempt: 1, discarded: ["b1"] },
  "input.joined": {
    items: [
      {
        id: "item_0my2my7uk2CriCT19ZuMue_j5f0c2b9e41aa_0",
        runId,
        createdAt: "2026-01-31T09:30:00.000Z",
        type: "message",
        role: "user",
        text: "And order B4?",
      },
    ],
  },
  "step.start": { step: 1 },
  "context.compacted": { messagesBefore: 40, messagesAfter: 7 },
  "context.repaired": { reason: "rejected", messages: 0, files: 1 },
  "context.info": { step: 1, messages: 1, estimatedTokens: 12 },
  "text.delta": { id: "b2", text: "It ships" },
  "reasoning.delta": { id: "b1", text: "I need the order." },
  "tool.start": call,
  "tool.delta": { callId: call.callId, text: '{"id":' },
  "tool.call": { ...call, input },
  "tool.result": { ...call, status: "ok", output: { ships: "today" } },
  "approval.request": approval,
  "tool.request": { ...call, input },
  "native.start": { of: "text", id: "b2", fields: { type: "text", text: "" } },
  "native.end": { of: "reply", fields: { delta: { stop_reason: "end_turn" }, usage: { output_tokens: 3 } } },
  custom: { name: "progress", data: { percent: 50 } },
  "step.end": { step: 1, finishReason: "stop", usage },
  "output.ready": { output },
  "run.complete": { runId, status: "completed", stopReason: "end", output, usage },
  "run.error": { code: "model_error", message: "the provider sent an error: overloaded" },
  "run.cancelled": { reason: "cancelled by request" },
  done: { runId, status: "completed" },
  error: {
    runId,
    code: "run_event_hook_error",
    label: "run event hook error",
    hook: "shout",
    message: 'run event hook error: hook "shout" failed: it threw',
  },
};

export const ITEMS: Item[] = [
  { id: "item_1", runId, createdAt, type: "message", role: "user", text: "Where is order A17?" },
  { id: "item_2", runId, createdAt: endedAt, type: "message", role: "assistant", text: output },
];

export const RUN_SUMMARY: RunSummary = {
  id: runId,
  threadId,
  parentRunId: null,
  agent: "support",
  user: null,
  model: "qwen3",
  mode: "blocking",
  status: "completed",
  stopReason: "end",
  output,
  usage,
  approvals: [],
  toolRequests: [],
  decisions: [],
  error: null,
  createdAt,
  endedAt,
};

export const RUN: Run = { ...RUN_SUMMARY, items: ITEMS };

export const PAUSED_RUN: Run = {
  ...RUN_SUMMARY,
  status: "paused",
  stopReason: null,
  output: "",
  approvals: [approval],
  endedAt: null,
  items: [...ITEMS.slice(0, 1), { id: "item_2", runId, createdAt, type: "tool_call", ...call, input }],
};

export const THREAD: Thread = { id: threadId, title: "Where is order A17?", user: null, createdAt, updatedAt: endedAt };
