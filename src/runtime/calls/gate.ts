import { decide } from "../../hooks/dispatch.ts";
import type { Ask, FinalToolCall } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import { copy, type Json } from "../../schema/json.ts";
import type { AnyTool, Tool } from "../../tools/tool.ts";
import { newApprovalId } from "../run/ids.ts";
import { parseWith } from "../run/parse.ts";
import type { Call, CallResult, PendingApproval, PendingRequest } from "../run/state.ts";
import type { CallParts } from "./parts.ts";
import { restoreInput, saveInput } from "./saved-input.ts";

type GateParts = Pick<CallParts, "tools" | "hooks" | "halt" | "limits">;

/** What is to become of a call. */
export type Gate =
  | { type: "run"; tool: Tool; input: unknown }
  /** It cannot run. That is a failed call, which `afterTool` and `onError` see. */
  | { type: "invalid"; input: unknown; message: string }
  /** A hook or a person has answered in the tool's place. */
  | { type: "answered"; result: CallResult }
  /** The run must wait: for a person's decision, or for the client to run it. */
  | { type: "ask"; approval: PendingApproval }
  | { type: "request"; request: PendingRequest }
  /** The client has run it. */
  | { type: "returned"; input: Json; result: NonNullable<PendingRequest["result"]> };

type Checked = { type: "valid"; input: unknown; source: Json } | Extract<Gate, { type: "invalid" }>;

/** Rewrites a call's input, validates it, and lets `beforeTool` judge what is left. */
export async function gate(parts: GateParts, call: Call): Promise<Gate> {
  const { name, originalInput, approval, request } = call;
  const { runId, from: parentRunId } = parts.hooks.context;
  parts.halt.signal.throwIfAborted();
  if (request?.result) return { type: "returned", input: request.input, result: request.result };
  if (approval && approval.decision?.decision !== "approve") return denied(approval.decision?.reason);
  const tool = parts.tools.get(name);
  if (!tool || call.invalid) return { type: "invalid", input: originalInput, message: call.invalid ?? "Unknown tool." };

  const final = approval ? await approvedInput(parts, tool, approval) : await rewrittenInput(parts, tool, call);
  if (final.type === "invalid") return final;
  const { result, ask } = await judge(parts, call, final.input);
  if (result) return { type: "answered", result };

  if (ask && !approval) {
    if (parentRunId) return denied("The call needs approval, which a sub-agent cannot wait for.");
    const saved = saveInput(final.input, final.source);
    return { type: "ask", approval: { approvalId: newApprovalId(runId), reason: ask.ask, by: ask.by, ...saved } };
  }
  if (tool.run) return { type: "run", tool, input: final.input };
  if (parentRunId) return denied("The call needs a client to run it, which a sub-agent cannot wait for.");
  return { type: "request", request: { input: saveInput(final.input, final.source).input } };
}

/** The call as `beforeTool`, `afterTool` and `onError` see it. */
export function frozenCall({ callId, name, originalInput, approval }: Call, input: unknown): FinalToolCall {
  const call = { callId, name, input, originalInput };
  if (!approval?.decision) return copy(call, Object.freeze);
  const { decision, by = null, reason = null, at = new Date().toISOString() } = approval.decision;
  const { approvalId } = approval;
  return copy({ ...call, approval: { approvalId, callId, decision, by, reason, at } }, Object.freeze);
}

export function denied(reason: string | undefined): Extract<Gate, { type: "answered" }> {
  return { type: "answered", result: { status: "denied", output: reason || "The call was denied." } };
}

async function rewrittenInput(
  parts: GateParts,
  tool: AnyTool,
  { callId, name, originalInput }: Call,
): Promise<Checked> {
  const original = await check(parts, tool, originalInput);
  if (original.type === "invalid") return original;
  const { value: source } = await decide(parts.hooks.at("transformToolInput", name), originalInput, {
    verdict: verdicts.transformToolInput,
    args: (input, { ctx }) => [{ callId, name, input: copy(input) }, ctx],
    apply: ({ input }) => ({ value: input }),
  });
  return source === originalInput ? original : check(parts, tool, source);
}

async function approvedInput(parts: GateParts, tool: AnyTool, saved: PendingApproval): Promise<Checked> {
  if (saved.source === undefined) return { type: "valid", input: saved.input, source: saved.input };
  const again = await check(parts, tool, saved.source);
  return again.type === "valid" ? { ...again, input: restoreInput(saved, again.input) } : again;
}

async function check({ halt, limits }: GateParts, tool: AnyTool, source: Json): Promise<Checked> {
  const parsed = await parseWith(tool.input, source, halt, tool.timeoutMs ?? limits.toolMs);
  if ("value" in parsed) return { type: "valid", input: parsed.value, source };
  return { type: "invalid", input: source, message: `Invalid input: ${parsed.problem}` };
}

/** An `ask` does not end the chain, since a later hook may yet block. The first gives the reason, and the strictest says who. */
async function judge({ hooks }: GateParts, call: Call, input: unknown): Promise<{ result?: CallResult; ask?: Ask }> {
  let ask: Ask | undefined;
  const { decision: result } = await decide(hooks.at("beforeTool", call.name), undefined, {
    verdict: verdicts.beforeTool,
    args: (_, { ctx }) => [frozenCall(call, input), ctx],
    apply(verdict, value, { trace }): { value: undefined } | { decision: CallResult } {
      if ("block" in verdict) return { decision: { status: "blocked", output: verdict.block } };
      if ("respond" in verdict) return { decision: { status: "ok", output: verdict.respond } };
      if (!call.approval) trace.decisions++;
      ask = ask ? { ask: ask.ask, by: ask.by && verdict.by } : verdict;
      return { value };
    },
  });
  return { result, ask };
}
