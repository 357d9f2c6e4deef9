import {
  type Attributes,
  createTraceState,
  isSpanContextValid,
  ROOT_CONTEXT,
  type SpanContext,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import * as z from "zod";
import {
  type Hook,
  type HookContext,
  type HookEvent,
  type Item,
  type Json,
  parseOptions,
  type RunEnd,
  type ToolCall,
  type ToolResult,
  type Usage,
} from "../kit.ts";

export interface OtelHookOptions {
  /** The default comes from the global tracer provider. */
  tracer?: Tracer;
  /** Puts messages and tool input and output on the spans, as they were published. */
  content?: boolean;
  /** The default is `otel`. */
  name?: string;
}

const Options = z.strictObject({
  tracer: z
    .custom<Tracer>((value) => typeof (value as Partial<Tracer> | null)?.startSpan === "function", "Must be a Tracer")
    .optional(),
  content: z.boolean().default(false),
  name: z.string().min(1).default("otel"),
});

/**
 * Traces runs, model calls and tool calls after OpenTelemetry's GenAI conventions.
 *
 * While a run is under way only times and counts are noted, in `ctx.state`; the spans are made when it ends. So a
 * pause leaves nothing open, any instance can finish the trace, and the tracer is called only from an observer.
 */
export function otelHook(options: OtelHookOptions = {}): Hook {
  const { tracer, content, name } = parseOptions(Options, options, "otelHook()");

  // A sub-agent finds its parent's recording here. They are held weakly, since not every pause is told to a hook.
  const callers = new Map<string, WeakRef<Recording>>();
  const collected = new FinalizationRegistry<string>((runId) => {
    if (!callers.get(runId)?.deref()) callers.delete(runId);
  });

  const hook: Hook<(typeof TRACED_EVENTS)[number]> = {
    name,
    events: TRACED_EVENTS,
    eventModes: ["stream", "blocking"],

    beforeInbound(_request, ctx) {
      const caller = ctx.from === null ? undefined : callers.get(ctx.from)?.deref();
      recordingOf(ctx).parent = caller?.parent ?? parentOf(ctx.headers);
    },

    onEvent(event, ctx) {
      record(ctx, event);
    },

    beforeTool(call, ctx) {
      const recording = recordingOf(ctx);
      startTool(ctx, call);
      if (callers.get(ctx.runId)?.deref() === recording) return;
      callers.set(ctx.runId, new WeakRef(recording));
      collected.register(recording, ctx.runId);
    },

    afterRun(end, ctx) {
      callers.delete(ctx.runId);
      const recording = recordingOf(ctx);
      const span = describeRun(recording, end, ctx, content);
      const caller = ctx.from === null ? undefined : callers.get(ctx.from)?.deref();
      if (caller) caller.subAgents.push(span);
      else exportSpans(tracer ?? trace.getTracer("hookline"), span, restore(recording.parent));
    },
  };
  return hook as Hook;
}

const TRACEPARENT = /^(?!ff)[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})(?:-|$)/;

/** The header is read here rather than by the global propagator, which does nothing until an SDK has registered one. */
function parentOf(headers: Headers): Recording["parent"] {
  const [, traceId = "", spanId = "", flags = ""] = TRACEPARENT.exec(headers.get("traceparent") ?? "") ?? [];
  const sent = { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true };
  const wasSent = isSpanContextValid(sent);

  // Where the HTTP server is instrumented, its span for this request is the nearer parent.
  const active = trace.getActiveSpan()?.spanContext();
  if (active && isSpanContextValid(active) && (!wasSent || active.traceId === traceId)) {
    return { ...active, traceState: active.traceState?.serialize() };
  }
  return wasSent ? { ...sent, traceState: headers.get("tracestate")?.slice(0, 512) } : undefined;
}

function restore(parent: Recording["parent"]): SpanContext | undefined {
  return parent && { ...parent, traceState: parent.traceState ? createTraceState(parent.traceState) : undefined };
}

/** A finished span, as JSON. Times are milliseconds since the epoch. */
interface SpanTree {
  name: string;
  kind: SpanKind;
  start: number;
  end: number;
  attributes: Attributes;
  /** The `error.type`, if it failed. */
  error?: string;
  children: SpanTree[];
}

type ModelInUse = Pick<HookContext, "model" | "provider">;

interface RecordedStep {
  step: number;
  start: number;
  /** When the model had finished, which is before its tools run. */
  end?: number;
  /** Noted when the model has finished, since a fallback may have changed it by then. */
  answeredBy?: ModelInUse;
  finishReason?: HookEvent<"step.end">["finishReason"];
  usage?: Usage;
  /** The run lost its process during this call, and made it again. */
  wasCut?: boolean;
}

interface RecordedCall {
  name: string;
  start: number;
  end?: number;
  status?: ToolResult["status"];
}

/** What has happened in a run so far. It is JSON, so it lasts through a pause, and it holds no content. */
interface Recording {
  start: number;
  parent?: Omit<SpanContext, "traceState"> & { traceState?: string };
  steps: RecordedStep[];
  /** By call id. */
  calls: Record<string, RecordedCall>;
  subAgents: SpanTree[];
  error?: string;
  resumes?: number;
}

const TRACED_EVENTS = ["run.resumed", "step.start", "step.end", "tool.result", "run.error"] as const;

function recordingOf({ state, runId }: HookContext): Recording {
  // The run of a call that did not wait begins with a copy of its parent's state.
  if (state.recording && state.runId !== undefined && state.runId !== runId) {
    const { parent } = state.recording as Recording;
    state.recording = { start: Date.now(), steps: [], calls: {}, subAgents: [], parent } satisfies Recording;
  }
  state.runId = runId;
  state.recording ??= { start: Date.now(), steps: [], calls: {}, subAgents: [] } satisfies Recording;
  return state.recording as Recording;
}

/** An earlier hook may have suppressed any event, so none of them counts on another. */
function record(ctx: HookContext, event: HookEvent<(typeof TRACED_EVENTS)[number]>): void {
  const recording = recordingOf(ctx);
  const now = Date.now();
  switch (event.type) {
    case "run.resumed":
      recording.resumes = event.attempt;
      return;
    case "step.start": {
      endModelCall(ctx, now);
      const last = recording.steps.at(-1);
      if (last?.step === event.step) last.wasCut = true;
      recording.steps.push({ step: event.step, start: now });
      return;
    }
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

/** It is called again on resume, so the wait for an approval is not counted as the tool's time. */
function startTool(ctx: HookContext, { callId, name }: ToolCall): void {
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

/** Content comes from the run's items alone, because only they have passed every hook. */
function describeRun(recording: Recording, run: RunEnd, ctx: HookContext, content: boolean): SpanTree {
  const end = Date.now();
  const error = run.status === "failed" ? (recording.error ?? "_OTHER") : undefined;
  const calls = Object.entries(recording.calls);
  const payloads = toolContent(content ? run.items : []);
  return {
    name: `invoke_agent ${ctx.agent}`,
    kind: SpanKind.INTERNAL,
    start: recording.start,
    end,
    error,
    attributes: {
      "gen_ai.operation.name": "invoke_agent",
      "gen_ai.agent.name": ctx.agent,
      ...modelAttributes(ctx, ctx, run.usage),
      ...(content && messageContent(run)),
      "hookline.run.id": ctx.runId,
      "hookline.run.mode": ctx.mode,
      "hookline.run.resumes": recording.resumes,
      "hookline.run.status": run.status,
      "hookline.run.stop_reason": run.stopReason,
      "hookline.tenant": ctx.auth.tenant,
    },
    children: [
      ...recording.steps.map((step) => describeStep(step, ctx, end, error)),
      ...calls.map(([callId, call]) => describeCall(callId, call, end, payloads.get(callId))),
      ...recording.subAgents,
    ],
  };
}

function describeStep(step: RecordedStep, ctx: HookContext, runEnd: number, runError: string | undefined): SpanTree {
  const inUse = step.answeredBy ?? ctx;
  return {
    name: `chat ${inUse.model}`,
    kind: SpanKind.CLIENT,
    start: step.start,
    end: step.end ?? runEnd,
    error: step.wasCut ? "interrupted" : step.end === undefined ? runError : undefined,
    attributes: {
      "gen_ai.operation.name": "chat",
      ...modelAttributes(ctx, inUse, step.usage),
      "gen_ai.response.finish_reasons": step.finishReason && [step.finishReason],
      "hookline.step": step.step,
    },
    children: [],
  };
}

function describeCall(callId: string, call: RecordedCall, runEnd: number, content: Attributes | undefined): SpanTree {
  return {
    name: `execute_tool ${call.name}`,
    kind: SpanKind.INTERNAL,
    start: call.start,
    end: call.end ?? runEnd,
    error: call.status === "error" ? "tool_error" : undefined,
    attributes: {
      "gen_ai.operation.name": "execute_tool",
      "gen_ai.tool.name": call.name,
      "gen_ai.tool.call.id": callId,
      "gen_ai.tool.type": "function",
      "hookline.tool.status": call.status,
      ...content,
    },
    children: [],
  };
}

function modelAttributes(ctx: HookContext, { model, provider }: ModelInUse, usage: Usage | undefined): Attributes {
  return {
    "gen_ai.conversation.id": ctx.threadId,
    "gen_ai.provider.name": provider,
    "gen_ai.request.model": model,
    "gen_ai.usage.input_tokens": usage?.inputTokens,
    "gen_ai.usage.output_tokens": usage?.outputTokens,
    "gen_ai.usage.cache_read.input_tokens": usage?.cachedInputTokens,
    "gen_ai.usage.cache_creation.input_tokens": usage?.cacheWriteTokens,
    "gen_ai.usage.reasoning.output_tokens": usage?.reasoningTokens,
    "hookline.usage.cost": usage?.cost,
    "hookline.usage.unpriced_tokens": usage?.unpricedTokens,
  };
}

function toolContent(items: Item[]): Map<string, Attributes> {
  const asText = (value: Json) => (typeof value === "string" ? value : JSON.stringify(value));
  const byCall = new Map<string, Attributes>();
  for (const item of items) {
    if (!("callId" in item)) continue;
    const attribute =
      item.type === "tool_call"
        ? { "gen_ai.tool.call.arguments": asText(item.input) }
        : { "gen_ai.tool.call.result": asText(item.output) };
    byCall.set(item.callId, { ...byCall.get(item.callId), ...attribute });
  }
  return byCall;
}

/** The input is all up to the last user message, and the output is what the model wrote after it. */
function messageContent({ items, stopReason }: RunEnd): Attributes {
  const messages = items.filter((item) => item.type === "message");
  const answerAt = messages.findLastIndex(({ role }) => role === "user") + 1;
  const part = ({ text }: { text: string }) => ({ type: "text", content: text });
  const input = messages.slice(0, answerAt).map((message) => ({ role: message.role, parts: [part(message)] }));
  const parts = messages.slice(answerAt).map(part);
  const output = parts.length > 0 ? [{ role: "assistant", parts, finish_reason: stopReason }] : [];
  return { "gen_ai.input.messages": JSON.stringify(input), "gen_ai.output.messages": JSON.stringify(output) };
}

function exportSpans(tracer: Tracer, tree: SpanTree, parent: SpanContext | undefined): void {
  const { name, kind, start, end, error, children } = tree;
  const known = Object.entries({ ...tree.attributes, "error.type": error }).filter(([, value]) => value !== undefined);
  const context = parent ? trace.setSpanContext(ROOT_CONTEXT, parent) : ROOT_CONTEXT;
  const span = tracer.startSpan(
    name,
    { kind, startTime: new Date(start), attributes: Object.fromEntries(known) },
    context,
  );
  if (error) span.setStatus({ code: SpanStatusCode.ERROR });
  for (const child of children) exportSpans(tracer, child, span.spanContext());
  span.end(new Date(end));
}
