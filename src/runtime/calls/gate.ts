import { decide } from "../../hooks/dispatch.ts";
import type { FinalToolCall } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import { copy, isPlain, type Json, toJson } from "../../schema/json.ts";
import type { Tool } from "../../tools/tool.ts";
import { formatMistakes, listMistakes } from "../../util/mistakes.ts";
import { messageOf } from "../process/log.ts";
import { newApprovalId } from "../run/ids.ts";
import type { LiveRun } from "../run/live-run.ts";
import type { Call, CallResult, PendingApproval } from "../run/state.ts";

/** What is to become of a call. */
export type Gate =
  | { type: "run"; tool: Tool; input: unknown }
  /** It cannot run. That is a failed call, which `afterTool` and `onError` see. */
  | { type: "invalid"; input: unknown; message: string }
  /** A hook or a person has answered in the tool's place. */
  | { type: "answered"; result: CallResult }
  | { type: "ask"; approval: PendingApproval };

/** Rewrites a call's input, validates it, and lets `beforeTool` judge what is left. */
export async function gate(run: LiveRun, call: Call): Promise<Gate> {
  const { callId, name, originalInput, approval } = call;
  run.signal.throwIfAborted();
  if (approval && approval.decision?.decision !== "approve") return denied(approval.decision?.reason);
  const tool = run.agent.tools.get(name);
  if (!tool || call.invalid) return { type: "invalid", input: originalInput, message: call.invalid ?? "Unknown tool." };

  if (approval) {
    const saved: Gate =
      approval.source === undefined
        ? { type: "run", tool, input: approval.input }
        : await parse(run, tool, approval.source);
    return saved.type === "run" ? ((await judge(run, call, saved.input)).answer ?? saved) : saved;
  }

  const original = await parse(run, tool, originalInput);
  if (original.type !== "run") return original;
  const { value: source } = await decide(run.hooks.at("transformToolInput", name), originalInput, {
    verdict: verdicts.transformToolInput,
    args: (input, { ctx }) => [{ callId, name, input: copy(input) }, ctx],
    apply: ({ input }) => ({ value: input }),
  });
  const final = source === originalInput ? original : await parse(run, tool, source);
  if (final.type !== "run") return final;

  const { answer, reason } = await judge(run, call, final.input);
  if (answer || reason === undefined) return answer ?? final;
  if (run.record.run.parentRunId) return denied("The call needs approval, which a sub-agent cannot wait for.");
  return { type: "ask", approval: { approvalId: newApprovalId(run.id), reason, ...saveable(final.input, source) } };
}

/** The call as `beforeTool`, `afterTool` and `onError` see it. */
export function frozenCall({ callId, name, originalInput }: Call, input: unknown): FinalToolCall {
  return copy({ callId, name, input, originalInput }, Object.freeze);
}

export function denied(reason: string | undefined): Extract<Gate, { type: "answered" }> {
  return { type: "answered", result: { status: "denied", output: reason || "The call was denied." } };
}

/** A schema may have async checks, which are the tool's own code and get no longer than it would. */
async function parse(run: LiveRun, tool: Tool, input: Json): Promise<Gate> {
  const { promise: givenUp, reject } = Promise.withResolvers<never>();
  const timer = setTimeout(reject, tool.timeoutMs ?? run.services.limits.toolMs, "checking it timed out.");
  run.waiting.add(reject);
  try {
    const parsed = await Promise.race([tool.input.safeParseAsync(copy(input)), givenUp]);
    if (parsed.success) return { type: "run", tool, input: parsed.data };
    return { type: "invalid", input, message: `Invalid input: ${formatMistakes(listMistakes(parsed.error.issues))}` };
  } catch (thrown) {
    run.signal.throwIfAborted();
    return { type: "invalid", input, message: `Invalid input: ${messageOf(thrown)}` };
  } finally {
    clearTimeout(timer);
    run.waiting.delete(reject);
  }
}

/** An `ask` does not end the chain, since a later hook may yet block. The first one gives the reason. */
async function judge(run: LiveRun, call: Call, input: unknown): Promise<{ answer?: Gate; reason?: string }> {
  let reason: string | undefined;
  const { decision: result } = await decide(run.hooks.at("beforeTool", call.name), undefined, {
    verdict: verdicts.beforeTool,
    args: (_, { ctx }) => [frozenCall(call, input), ctx],
    apply(verdict, value, { trace }): { value: undefined } | { decision: CallResult } {
      if ("block" in verdict) return { decision: { status: "blocked", output: verdict.block } };
      if ("respond" in verdict) return { decision: { status: "ok", output: verdict.respond } };
      if (!call.approval) trace.decisions++;
      reason ??= verdict.ask;
      return { value };
    },
  });
  return result ? { answer: { type: "answered", result } } : { reason };
}

/** The parsed input is saved as it is, so that a default is not drawn again, unless JSON would change it. */
function saveable(input: unknown, source: Json): Pick<PendingApproval, "input" | "source"> {
  return isJson(input) ? { input: toJson(input) } : { input: source, source };
}

function isJson(value: unknown): boolean {
  if (typeof value !== "object" || value === null) return typeof value !== "bigint" && typeof value !== "function";
  return isPlain(value) && Object.values(value).every(isJson);
}
