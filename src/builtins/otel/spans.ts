import {
  type Attributes,
  ROOT_CONTEXT,
  type SpanContext,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import type { HookContext, RunEnd } from "../../hooks/types.ts";
import { jsonText } from "../../schema/json.ts";
import type { Item } from "../../schema/runs.ts";
import type { Usage } from "../../schema/usage.ts";
import type { Call, ModelInUse, Recording, SpanTree, Step } from "./recording.ts";

/** Content comes from the run's items alone, because only they have passed every hook. */
export function describeRun(recording: Recording, run: RunEnd, ctx: HookContext, content: boolean): SpanTree {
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

function describeStep(step: Step, ctx: HookContext, runEnd: number, runError: string | undefined): SpanTree {
  const inUse = step.answeredBy ?? ctx;
  return {
    name: `chat ${inUse.model}`,
    kind: SpanKind.CLIENT,
    start: step.start,
    end: step.end ?? runEnd,
    error: step.end === undefined ? runError : undefined,
    attributes: {
      "gen_ai.operation.name": "chat",
      ...modelAttributes(ctx, inUse, step.usage),
      "gen_ai.response.finish_reasons": step.finishReason && [step.finishReason],
      "hookline.step": step.step,
    },
    children: [],
  };
}

function describeCall(callId: string, call: Call, runEnd: number, content: Attributes | undefined): SpanTree {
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
    "gen_ai.usage.reasoning.output_tokens": usage?.reasoningTokens,
  };
}

function toolContent(items: Item[]): Map<string, Attributes> {
  const byCall = new Map<string, Attributes>();
  for (const item of items) {
    if (!("callId" in item)) continue;
    const attribute =
      item.type === "tool_call"
        ? { "gen_ai.tool.call.arguments": jsonText(item.input) }
        : { "gen_ai.tool.call.result": jsonText(item.output) };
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

export function exportSpans(tracer: Tracer, tree: SpanTree, parent: SpanContext | undefined): void {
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
