import { createTraceState, isSpanContextValid, type SpanContext, type Tracer, trace } from "@opentelemetry/api";
import * as z from "zod";
import { defineHook, type Hook } from "../../hooks/types.ts";
import { isRecord } from "../../schema/json.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { type Recording, record, recordingOf, startTool, TRACED_EVENTS } from "./recording.ts";
import { describeRun, exportSpans } from "./spans.ts";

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
    .custom<Tracer>((value) => isRecord(value) && typeof value.startSpan === "function", "Must be a Tracer")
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

  // How a sub-agent finds its parent. Held weakly, since nothing tells a hook that a run has paused.
  const callers = new Map<string, WeakRef<Recording>>();
  const collected = new FinalizationRegistry<string>((runId) => {
    if (!callers.get(runId)?.deref()) callers.delete(runId);
  });

  return defineHook({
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
  });
}

const TRACEPARENT = /^(?!ff)[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})(?:-|$)/;

/** Read here rather than by the global propagator, which does nothing until an SDK has registered one. */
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
