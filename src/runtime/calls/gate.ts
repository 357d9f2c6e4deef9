import { decide } from "../../hooks/dispatch.ts";
import type { Ask, FinalToolCall, ToolCall } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import { newApprovalId } from "../../schema/ids.ts";
import type { Json } from "../../schema/json.ts";
import type { AnyTool, Tool } from "../../tools/tool.ts";
import type { Awaitable } from "../../util/async.ts";
import { copyInSteps, frozenCopy, slicedIfHeavy } from "../../util/large-json.ts";
import { inSlices } from "../../util/pace.ts";
import { onlyDelegates } from "../config/agent-tool.ts";
import { type Parsed, parseWith } from "../loop/reply.ts";
import type { ResolvedPlan } from "../run/plan.ts";
import type { ActiveRun } from "../run/run.ts";
import type { CallResult, PendingApproval, PendingRequest, SavedInput, StartedCall, StepCall } from "../run/state.ts";
import { restoreInput, saveInput, sourcesOf } from "./saved-input.ts";

/** What is to become of a call. */
export type Gate =
  | { type: "run"; tool: Tool; input: unknown; source: Json }
  /** It cannot run. That is a failed call, which `afterTool` and `onError` see. */
  | { type: "invalid"; input: unknown; message: string }
  /** A hook or a person has answered in the tool's place. */
  | { type: "answered"; result: CallResult }
  /** The run must wait: for a person's decision, or for the client to run it. */
  | { type: "ask"; approval: PendingApproval }
  /** It waits for a person's decision, and the run does not. */
  | { type: "defer"; approval: PendingApproval }
  | { type: "request"; request: PendingRequest }
  /** The client has run it. */
  | { type: "returned"; input: Json; result: NonNullable<PendingRequest["result"]> };

type Checked = { type: "valid"; input: unknown; source: Json } | Extract<Gate, { type: "invalid" }>;

/** Rewrites a call's input, validates it, and lets `beforeTool` judge what is left. */
export async function gate(run: ActiveRun, plan: ResolvedPlan, call: StepCall): Promise<Gate> {
  const { name, originalInput, approval, request } = call;
  const { runId, from: parentRunId } = run.hooks.context;
  run.abort.signal.throwIfAborted();
  if (request?.result) return { type: "returned", input: request.input, result: request.result };
  if (approval && !approval.decision) return { type: "ask", approval };
  if (approval?.decision?.decision === "deny") return denied(approval.decision.reason);
  if (
    call.deferredTo &&
    (await run.services.store.run({ tenant: run.record.tenant }, call.deferredTo, { skipSeal: true }))
  ) {
    return { type: "answered", result: awaitingApproval(call.deferredTo) };
  }
  const tool = plan.tools.get(name);
  if (call.started) return regate(run, tool, call, call.started);
  if (!tool || call.invalid) {
    return {
      type: "invalid",
      input: originalInput,
      message: call.invalid ?? `The tool "${name}" is no longer offered.`,
    };
  }

  const final = approval ? await savedInput(run, tool, call, approval) : await rewrittenInput(run, tool, call);
  if (final.type === "invalid") return final;
  const { result, ask } = await judge(run, call, final.input);
  if (result) return { type: "answered", result };

  if (ask && !approval) {
    if (parentRunId) return denied("The call needs approval, which a sub-agent cannot wait for.");
    const saved = await inSlices(saveInput(final.input, final.source));
    const type = ask.wait === false && canDefer(run, tool) ? "defer" : "ask";
    return { type, approval: { approvalId: newApprovalId(runId), reason: ask.ask, by: ask.by, ...saved } };
  }
  if (tool.run) return { type: "run", tool, input: final.input, source: final.source };
  if (parentRunId) return denied("The call needs a client to run it, which a sub-agent cannot wait for.");
  return { type: "request", request: { input: (await inSlices(saveInput(final.input, final.source))).input } };
}

/** Nobody would be there to run a client's tool, or to read the outcome in a gateway's history, so such a call waits. */
function canDefer({ state, record }: ActiveRun, tool: AnyTool): boolean {
  return tool.run !== undefined && !state.deferred && !state.plan.native && record.run.transcript !== false;
}

export function awaitingApproval(runId: string): CallResult {
  const output =
    `This call has not run: it awaits approval, in ${runId}. Do not make it again. ` +
    "When someone has decided, it will appear here once more, with its result.";
  return { status: "ok", output };
}

const CUT_SHORT = "The server stopped while this call was under way. It may or may not have happened.";

/** For a call that was under way when its run lost its process. It goes on only if that can do no harm. */
async function regate(run: ActiveRun, tool: AnyTool | undefined, call: StepCall, started: StartedCall): Promise<Gate> {
  const unknown = { type: "invalid", input: call.originalInput, message: CUT_SHORT } as const;
  if (!tool?.run || !started.input || !(started.runId ? onlyDelegates(tool) : tool.idempotent)) return unknown;
  const final = await savedInput(run, tool, call, started.input);
  if (final.type === "invalid") return { ...unknown, message: `${CUT_SHORT} ${final.message}` };
  // A sub-agent is not started again, so there is nothing new to judge.
  const { result, ask } = started.runId ? {} : await judge(run, call, final.input);
  return result || (ask && !call.approval) ? unknown : { ...final, type: "run", tool };
}

/** The call as `beforeTool`, `afterTool` and `onError` see it. */
export function frozenCall(
  run: ActiveRun,
  { callId, name, originalInput, approval }: StepCall,
  input: unknown,
): Awaitable<FinalToolCall> {
  const call = { callId, name, input, originalInput, ...annotationsOf(run, name) };
  if (!approval?.decision) return slicedIfHeavy(call, frozenCopy(call));
  const { decision, by = null, reason = null, at = new Date().toISOString() } = approval.decision;
  const { approvalId } = approval;
  return slicedIfHeavy(call, frozenCopy({ ...call, approval: { approvalId, callId, decision, by, reason, at } }));
}

function annotationsOf({ agent }: ActiveRun, name: string): Pick<ToolCall, "annotations"> {
  const annotations = agent.tools.get(name)?.annotations;
  return annotations ? { annotations: { ...annotations } } : {};
}

export function denied(reason: string | undefined): Extract<Gate, { type: "answered" }> {
  return { type: "answered", result: { status: "denied", output: reason || "The call was denied." } };
}

async function rewrittenInput(
  run: ActiveRun,
  tool: AnyTool,
  { callId, name, originalInput }: StepCall,
): Promise<Checked> {
  const original = await check(run, tool, originalInput);
  if (original.type === "invalid") return original;
  const { value: source } = await decide(run.hooks.at("transformToolInput", name), originalInput, {
    verdict: verdicts.transformToolInput,
    args: async (input, { ctx }) => [
      { callId, name, input: await inSlices(copyInSteps(input)), ...annotationsOf(run, name) },
      ctx,
    ],
    apply: ({ input }) => ({ value: input }),
  });
  return source === originalInput ? original : check(run, tool, source);
}

/** The tool may have changed since the input was saved, so it is validated again. */
async function savedInput(run: ActiveRun, tool: AnyTool, call: StepCall, saved: SavedInput): Promise<Checked> {
  let problem: string | undefined;
  for (const source of sourcesOf(saved, call.originalInput)) {
    const again = await parseInput(run, tool, source);
    const restored = "value" in again ? await inSlices(restoreInput(saved, source, again.value)) : again;
    if ("value" in restored) return { type: "valid", input: restored.value, source };
    problem ??= restored.problem;
  }
  const message = `Invalid input: it was saved earlier, and no longer fits the tool: ${problem}`;
  return { type: "invalid", input: saved.input, message };
}

function parseInput({ abort, services }: ActiveRun, tool: AnyTool, source: Json): Promise<Parsed<unknown>> {
  return parseWith(tool.input, source, abort, tool.timeoutMs ?? services.limits.toolMs);
}

async function check(run: ActiveRun, tool: AnyTool, source: Json): Promise<Checked> {
  const parsed = await parseInput(run, tool, source);
  if ("value" in parsed) return { type: "valid", input: parsed.value, source };
  return { type: "invalid", input: source, message: `Invalid input: ${parsed.problem}` };
}

/**
 * Runs `beforeTool`. An `ask` does not end the chain, since a later hook may still block. The first ask gives the reason,
 * and the user may decide, or the run go on without waiting, only if every ask allows it.
 */
async function judge(run: ActiveRun, call: StepCall, input: unknown): Promise<{ result?: CallResult; ask?: Ask }> {
  let ask: Ask | undefined;
  const { decision: result } = await decide(run.hooks.at("beforeTool", call.name), undefined, {
    verdict: verdicts.beforeTool,
    args: async (_, { ctx }) => [await frozenCall(run, call, input), ctx],
    apply(verdict, value, { trace }): { value: undefined } | { decision: CallResult } {
      if ("block" in verdict) return { decision: { status: "blocked", output: verdict.block } };
      if ("respond" in verdict) return { decision: { status: "ok", output: verdict.respond } };
      if (!call.approval) trace.decisions++;
      ask = ask ? { ask: ask.ask, by: ask.by && verdict.by, wait: ask.wait !== false || verdict.wait } : verdict;
      return { value };
    },
  });
  return { result, ask };
}
