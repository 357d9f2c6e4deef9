import * as z from "zod";
import { editedInput, Item, pendingRunId } from "./items.ts";
import { Json, JsonObject } from "./json.ts";
import { ToolStatus } from "./terms.ts";
import { count, Usage } from "./usage.ts";

export const StopReason = z.enum([
  "end",
  "max_steps",
  "max_tokens",
  "content_filter",
  "hook",
  "blocked",
  "cancelled",
  "error",
]);
export type StopReason = z.infer<typeof StopReason>;

export const FinishReason = z.enum(["stop", "tool_calls", "length", "content_filter", "other"]);
export type FinishReason = z.infer<typeof FinishReason>;

const FailureCode = z.enum([
  "run_event_hook_error",
  "hook_error",
  "model_error",
  "invalid_output",
  "store_error",
  "interrupted",
  "over_budget",
]);

export const Approval = z.lazy(() =>
  z
    .object({
      approvalId: z.string(),
      callId: z.string(),
      name: z.string(),
      input: Json,
      reason: z.string(),
      altered: z.boolean().describe("A hook changed the name or input shown, so it is not exactly what will run."),
      by: z.literal("user").optional().describe("The run's own user may decide it."),
      rememberAs: z.string().optional().describe("What `remember: true` would approve for the rest of the thread."),
    })
    .meta({ id: "Approval" }),
);
export type Approval = z.infer<typeof Approval>;

export const ToolRequest = z.lazy(() =>
  z
    .object({
      callId: z.string(),
      name: z.string(),
      input: Json,
      native: JsonObject.optional().describe(
        "Under passthrough, what else the provider said of the call, such as its id.",
      ),
      spacing: z.string().optional().describe("Under passthrough, the white space before each token of its arguments."),
    })
    .meta({ id: "ToolRequest", description: "A call that the hooks have let through, for the client to run." }),
);
export type ToolRequest = z.infer<typeof ToolRequest>;

const object = () => Json.optional().describe("For typed output, `output` parsed.");

export const stopSequence = () =>
  z.string().optional().describe("The one of its `stopSequences` that ended the answer.");

const event = <Type extends string, Shape extends z.ZodRawShape>(type: Type, description: string, shape: Shape) =>
  z.object({ type: z.literal(type), ...shape }).meta({ description });

const delta = () => ({ id: z.string().describe("The block that this text belongs to."), text: z.string() });

const native = () => ({
  of: z.enum(["reply", "item", "text", "reasoning"]),
  id: z.string().optional().describe("For text or reasoning, the block that its deltas name."),
  fields: JsonObject.describe("What the provider said of it, in its own format, without the text of any deltas."),
});

const refusal = () =>
  z.object({
    status: z.int(),
    fields: z
      .record(z.string(), z.string())
      .describe("Its `type`, `code` and `param`, and `kind: overflow` for a request that is too long."),
    headers: z.record(z.string(), z.string()).describe("Those that say when to try again."),
  });

/** `hidden` is set by a hook and never sent, so it is not here. */
export const RunEvent = z.lazy(() =>
  z
    .discriminatedUnion("type", [
      event("run.start", "The run began.", {
        runId: z.string(),
        threadId: z.string(),
        agent: z.string(),
        model: z.string(),
      }),
      event("run.resumed", "The run lost its server, and goes on in another.", {
        attempt: count().describe("How often that has happened to it."),
        discarded: z.array(z.string()).describe("The blocks that were cut. They are in no item, output or history."),
      }),
      event("input.joined", "Input joined the run: a later request's, or the outcome of a call that did not wait.", {
        items: z.array(Item),
      }),
      event("step.start", "A model call is about to be made.", { step: count() }),
      event("context.compacted", "Old history was replaced by a summary.", {
        messagesBefore: count(),
        messagesAfter: count(),
      }),
      event("context.repaired", "The context was refused, and is sent again with notes in place of some of it.", {
        reason: z
          .enum(["blocked", "flagged", "rejected"])
          .describe("A hook blocked it, the provider's content policy flagged it, or the provider rejected it."),
        messages: count().describe("How many messages and results were left out."),
        files: count().describe("How many files were left out."),
      }),
      event("context.info", "The size of what the model is sent.", {
        step: count(),
        messages: count(),
        estimatedTokens: count(),
        truncatedChars: count().optional().describe("How much compaction has cut out of messages that were too long."),
      }),
      event("text.delta", "A piece of the answer.", delta()),
      event("reasoning.delta", "A piece of the model's reasoning.", delta()),
      event("tool.start", "The model began a tool call.", { callId: z.string(), name: z.string() }),
      event("tool.delta", "A piece of a call's arguments.", { callId: z.string(), text: z.string() }),
      event("tool.call", "A whole call, as the model made it.", { callId: z.string(), name: z.string(), input: Json }),
      event("tool.result", "How a call ended.", {
        callId: z.string(),
        name: z.string(),
        status: ToolStatus,
        output: Json,
        editedInput: editedInput(),
        pendingRunId: pendingRunId(),
      }),
      event("approval.request", "A call waits for a person's decision.", Approval.unwrap().shape),
      event("tool.request", "A call waits for the client to run it.", ToolRequest.unwrap().shape),
      event("native.start", "Under passthrough, a reply or a part of one began.", native()),
      event("native.end", "Under passthrough, a reply or a part of one ended.", native()),
      event("custom", "Sent by `ctx.emit`.", { name: z.string(), data: Json }),
      event("step.end", "The step's model call and tools have finished.", {
        step: count(),
        finishReason: FinishReason,
        usage: Usage,
      }),
      event("output.ready", "The run's output.", { output: z.string(), object: object() }),
      event("run.complete", "The run completed or was blocked.", {
        runId: z.string(),
        status: z.enum(["completed", "blocked"]),
        stopReason: StopReason,
        stopSequence: stopSequence(),
        output: z.string(),
        object: object(),
        usage: Usage,
        reason: z.string().optional().describe("Why the run was blocked."),
      }),
      event("run.error", "The model or a hook failed.", {
        code: FailureCode,
        message: z.string(),
        refusal: refusal().optional().describe("Under passthrough, how the provider refused the call."),
      }),
      event("run.cancelled", "The run was cancelled.", { reason: z.string() }),
    ])
    .meta({ id: "RunEvent" }),
);
export type RunEvent = z.infer<typeof RunEvent>;
export type EventType = RunEvent["type"];
export type EventOf<Type extends EventType> = Extract<RunEvent, { type: Type }>;
export type DeltaEvent = EventOf<"text.delta" | "reasoning.delta">;
export type NativeEvent = EventOf<"native.start" | "native.end">;
export type ProviderRefusal = NonNullable<EventOf<"run.error">["refusal"]>;

export function isDelta(event: Frame): event is DeltaEvent {
  return event.type === "text.delta" || event.type === "reasoning.delta";
}

export const EVENT_TYPES = Object.keys({
  "run.start": true,
  "run.resumed": true,
  "input.joined": true,
  "step.start": true,
  "context.compacted": true,
  "context.repaired": true,
  "context.info": true,
  "text.delta": true,
  "reasoning.delta": true,
  "tool.start": true,
  "tool.delta": true,
  "tool.call": true,
  "tool.result": true,
  "approval.request": true,
  "tool.request": true,
  "native.start": true,
  "native.end": true,
  custom: true,
  "step.end": true,
  "output.ready": true,
  "run.complete": true,
  "run.error": true,
  "run.cancelled": true,
} satisfies Record<EventType, true>) as readonly EventType[];

export const Failure = z.lazy(() =>
  z
    .object({
      code: FailureCode,
      label: z.string().describe("The failure in words, such as `run event hook error`."),
      hook: z.string().optional().describe("The hook that failed."),
      message: z.string(),
    })
    .meta({ id: "Failure" }),
);
export type Failure = z.infer<typeof Failure>;

export const DoneFrame = z.lazy(() =>
  event("done", "Ends a stream whose run did not fail.", {
    runId: z.string(),
    status: z.enum(["completed", "paused", "blocked", "cancelled"]),
  }),
);
export type DoneFrame = z.infer<typeof DoneFrame>;

const ErrorFrame = z.lazy(() =>
  event("error", "Ends a stream whose run failed.", { runId: z.string(), ...Failure.unwrap().shape }),
);

/** Exactly one ends every stream. Hooks never see it, and it holds nothing from a model or a tool. */
export const TerminalFrame = z.lazy(() =>
  z.discriminatedUnion("type", [DoneFrame.unwrap(), ErrorFrame.unwrap()]).meta({ id: "TerminalFrame" }),
);
export type TerminalFrame = z.infer<typeof TerminalFrame>;

export type Frame = RunEvent | TerminalFrame;

export function isTerminal(frame: Frame | undefined): frame is TerminalFrame {
  return frame?.type === "done" || frame?.type === "error";
}
