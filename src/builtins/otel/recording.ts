import type { Attributes, SpanContext, SpanKind } from "@opentelemetry/api";
import type { HookContext, ToolCall } from "../../hooks/types.ts";
import type { EventOf, FinishReason } from "../../schema/events.ts";
import type { ToolStatus } from "../../schema/terms.ts";
import type { Usage } from "../../schema/usage.ts";

/** A finished span, as JSON. Times are milliseconds since the epoch. */
export interface SpanTree {
  name: string;
  kind: SpanKind;
  start: number;
  end: number;
  attributes: Attributes;
  /** The `error.type`, if it failed. */
  error?: string;
  children: SpanTree[];
}

export type ModelInUse = Pick<HookContext, "model" | "provider">;

export interface Step {
  step: number;
  start: number;
  /** When the model had finished, which is before its tools run. */
  end?: number;
  /** Noted when the model has finished, since a fallback may have changed it by then. */
  answeredBy?: ModelInUse;
  finishReason?: FinishReason;
  usage?: Usage;
}

export interface Call {
  name: string;
  start: number;
  end?: number;
  status?: ToolStatus;
}

/** What has happened in a run so far. It is JSON, so it lasts through a pause, and it holds no content. */
export interface Recording {
  start: number;
  parent?: Omit<SpanContext, "traceState"> & { traceState?: string };
  steps: Step[];
  /** By call id. */
  calls: Record<string, Call>;
  subAgents: SpanTree[];
  error?: string;
}

export const TRACED_EVENTS = ["step.start", "step.end", "tool.result", "run.error"] as const;

export function recordingOf({ state }: HookContext): Recording {
  state.recording ??= { start: Date.now(), steps: [], calls: {}, subAgents: [] } satisfies Recording;
  return state.recording as Recording;
}

/** An earlier hook may have suppressed any event, so none of them counts on another. */
export function record(ctx: HookContext, event: EventOf<(typeof TRACED_EVENTS)[number]>): void {
  const recording = recordingOf(ctx);
  const now = Date.now();
  switch (event.type) {
    case "step.start":
      endModelCall(ctx, now);
      recording.steps.push({ step: event.step, start: now });
      return;
    case "step.end": {
      endModelCall(ctx, now);
      const step = recording.steps.at(-1);
      const { finishReason, usage } = event;
      if (step?.step === event.step) Object.assign(step, { finishReason, usage: { ...usage } });
      return;
    }
    case "tool.result": {
      endModelCall(ctx, now);
      const { callId, name, status } = event;
      recording.calls[callId] = { name, start: now, ...recording.calls[callId], end: now, status };
      return;
    }
    case "run.error":
      recording.error = event.code;
  }
}

/** Called again on resume, so the wait for an approval is not counted as the tool's time. */
export function startTool(ctx: HookContext, { callId, name }: ToolCall): void {
  const now = Date.now();
  endModelCall(ctx, now);
  recordingOf(ctx).calls[callId] = { name, start: now };
}

function endModelCall(ctx: HookContext, now: number): void {
  const step = recordingOf(ctx).steps.at(-1);
  if (!step || step.end !== undefined) return;
  step.end = now;
  step.answeredBy = { model: ctx.model, provider: ctx.provider };
}
