import { decide, type Effect } from "../../hooks/dispatch.ts";
import type { FinalToolCall, ToolCall } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { Json } from "../../schema/json.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { hasEnded } from "../../schema/terms.ts";
import { SKIP_SEAL } from "../../store/store.ts";
import type { AnyTool, Tool } from "../../tools/tool.ts";
import type { Awaitable } from "../../util/async.ts";
import { copyInSteps, frozenCopy, sameInSteps, slicedIfHeavy } from "../../util/large-json.ts";
import { inSlices } from "../../util/pace.ts";
import { onlyDelegates } from "../config/agent-tool.ts";
import type { ResolvedPlan } from "../run/plan.ts";
import type { ActiveRun } from "../run/run.ts";
import type { CallResult, PendingApproval, PendingRequest, SavedInput, StartedCall, StepCall } from "../run/state.ts";
import { approvalFor, type HookAsk, logRemembered, logUnasked, openAsks, remember } from "./asks.ts";
import { resultOf, type ToolDecision } from "./review.ts";
import { parseInput, restoreInput, saveInput, sourcesOf } from "./saved-input.ts";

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
  const { from: parentRunId } = run.hooks.context;
  run.abort.signal.throwIfAborted();
  if (request?.result) return { type: "returned", input: request.input, result: request.result };
  if (approval && !approval.decision) return { type: "ask", approval };
  if (approval?.decision?.decision === "deny") return denied(approval.decision.reason);
  // After a crash, the call may have a run of its own already.
  const { tenant } = run.record;
  const deferred = call.deferredTo && (await run.services.store.run({ tenant }, call.deferredTo, SKIP_SEAL));
  if (deferred) return { type: "answered", result: deferredResult(deferred.run) };
  const tool = plan.tools.get(name);
  if (call.started) return gateInterrupted(run, tool, call, call.started);
  if (!tool || call.invalid) {
    return {
      type: "invalid",
      input: originalInput,
      message: call.invalid ?? `The tool "${name}" is no longer offered.`,
    };
  }

  const final = approval ? await savedInput(run, tool, call, approval) : await rewrittenInput(run, tool, call);
  if (final.type === "invalid") return final;
  if (approval?.decision?.edited && approval.decision.isSelf && (await isRewritten(run, call, final.source))) {
    return denied("The user edited an argument that a hook sets, so the call was not made.");
  }
  const { result, raised, open } = await judge(run, call, final.input);
  if (result) return { type: "answered", result };

  if (open.length > 0) {
    const deny = (reason: string) => {
      logUnasked(run, call, open);
      return denied(reason);
    };
    if (parentRunId) return deny("The call needs approval, which a sub-agent cannot wait for.");
    const saved = await inSlices(saveInput(final.input, final.source));
    const isDeferred = !approval && open.every(({ wait }) => wait === false) && canDefer(run, tool);
    // Otherwise each expiry could start a run that asks again, for ever.
    if (isDeferred && run.state.isUnattended)
      return deny("Nobody answered the last request for approval, so ask the user first.");
    return { type: isDeferred ? "defer" : "ask", approval: await approvalFor(run, open, saved) };
  }
  if (!approval) logRemembered(run, call, raised);
  if (approval?.decision?.remember) await remember(run, approval, raised);
  if (tool.run) return { type: "run", tool, input: final.input, source: final.source };
  if (parentRunId) return denied("The call needs a client to run it, which a sub-agent cannot wait for.");
  return { type: "request", request: { input: (await inSlices(saveInput(final.input, final.source))).input } };
}

/** Nobody would be there to run a client's tool, or to read the outcome in a gateway's history, so such a call waits. */
function canDefer({ state, record }: ActiveRun, tool: AnyTool): boolean {
  return tool.run !== undefined && !state.deferred && !state.plan.native && record.run.transcript !== false;
}

/** What the model is told of a call that has a run of its own. That run ends at once if it cannot ask anyone. */
export function deferredResult({ id, status, decisions, error }: RunSummary): CallResult {
  if (hasEnded(status) && decisions.length === 0) {
    return error
      ? { status: "error", output: `Approval could not be asked for: ${error.message}` }
      : denied(undefined).result;
  }
  const output =
    `This call has not run: it awaits approval, in ${id}. Do not make it again. ` +
    "When someone has decided, it will appear here once more, with its result.";
  return { status: "ok", output, pendingRunId: id };
}

const CUT_SHORT = "The server stopped while this call was under way. It may or may not have happened.";

/** For a call that was under way when its run lost its process. It goes on only if that can do no harm. */
async function gateInterrupted(
  run: ActiveRun,
  tool: AnyTool | undefined,
  call: StepCall,
  started: StartedCall,
): Promise<Gate> {
  const unknown = { type: "invalid", input: call.originalInput, message: CUT_SHORT } as const;
  if (!tool?.run || !started.input || !(started.runId ? onlyDelegates(tool) : tool.idempotent)) return unknown;
  const final = await savedInput(run, tool, call, started.input);
  if (final.type === "invalid") return { ...unknown, message: `${CUT_SHORT} ${final.message}` };
  // A sub-agent is not started again, so there is nothing new to judge.
  const judged = started.runId ? undefined : await judge(run, call, final.input);
  return judged?.result || judged?.open.length ? unknown : { ...final, type: "run", tool };
}

/** The call as `beforeTool`, `afterTool` and `onError` see it. */
export function frozenCall(
  run: ActiveRun,
  { callId, name, originalInput, approval }: StepCall,
  input: unknown,
): Awaitable<FinalToolCall> {
  const call = { callId, name, input, originalInput, ...annotationsOf(run, name) };
  if (!approval?.decision) return slicedIfHeavy(call, frozenCopy(call));
  const { decision, by = null, reason = null, at = new Date().toISOString(), edited } = approval.decision;
  const { approvalId } = approval;
  const record = { approvalId, callId, decision, by, reason, at, ...(edited && { edited }) };
  return slicedIfHeavy(call, frozenCopy({ ...call, approval: record }));
}

function annotationsOf({ agent }: ActiveRun, name: string): Pick<ToolCall, "annotations"> {
  const annotations = agent.tools.get(name)?.annotations;
  return annotations ? { annotations: { ...annotations } } : {};
}

export function denied(reason: string | undefined): Extract<Gate, { type: "answered" }> {
  return { type: "answered", result: { status: "denied", output: reason || "The call was denied." } };
}

async function rewrittenInput(run: ActiveRun, tool: AnyTool, call: StepCall): Promise<Checked> {
  const original = await check(run, tool, call.originalInput);
  if (original.type === "invalid") return original;
  const source = await transform(run, call, call.originalInput);
  return source === call.originalInput ? original : check(run, tool, source);
}

async function transform(run: ActiveRun, { callId, name }: StepCall, given: Json): Promise<Json> {
  const { value } = await decide(run.hooks.at("transformToolInput", name), given, {
    verdict: verdicts.transformToolInput,
    args: async (input, { ctx }) => [
      { callId, name, input: await inSlices(copyInSteps(input)), ...annotationsOf(run, name) },
      ctx,
    ],
    apply: ({ input }) => ({ value: input }),
  });
  return value;
}

/** A hook may pin an argument, such as the account, and a user must not get round that by editing their own call. */
async function isRewritten(run: ActiveRun, call: StepCall, edited: Json): Promise<boolean> {
  return !(await inSlices(sameInSteps(edited, await transform(run, call, edited))));
}

/** The tool may have changed since the input was saved, so it is validated again. */
async function savedInput(run: ActiveRun, tool: AnyTool, call: StepCall, saved: SavedInput): Promise<Checked> {
  let problem: string | undefined;
  for (const source of sourcesOf(saved, call.originalInput)) {
    const again = await parseInput(run.core, tool, source);
    const restored = "value" in again ? await inSlices(restoreInput(saved, source, again.value)) : again;
    if ("value" in restored) return { type: "valid", input: restored.value, source };
    problem ??= restored.problem;
  }
  const message = `Invalid input: it was saved earlier, and no longer fits the tool: ${problem}`;
  return { type: "invalid", input: saved.input, message };
}

async function check(run: ActiveRun, tool: AnyTool, source: Json): Promise<Checked> {
  const parsed = await parseInput(run.core, tool, source);
  if ("value" in parsed) return { type: "valid", input: parsed.value, source };
  return { type: "invalid", input: source, message: `Invalid input: ${parsed.problem}` };
}

interface Judgement {
  result?: CallResult;
  raised: HookAsk[];
  /** The asks among those that the call must wait for. */
  open: HookAsk[];
}

/** An approval answers every ask, unless a user has edited their own call into one that is not theirs to approve. */
async function judge(run: ActiveRun, call: StepCall, input: unknown): Promise<Judgement> {
  const decision = call.approval?.decision;
  if (decision?.edited && decision.isSelf) {
    // It is judged as a new call first, since a hook may let through whatever has an approval.
    const asNew = await runBeforeTool(run, { ...call, approval: undefined }, input);
    const needsAnother = ({ result, open }: Judgement) => result || open.some(({ by }) => by !== "user");
    if (needsAnother(asNew)) return asNew;
    const asApproved = await runBeforeTool(run, call, input);
    return needsAnother(asApproved) ? asApproved : { ...asNew, open: [] };
  }
  const judged = await runBeforeTool(run, call, input);
  return decision ? { ...judged, open: [] } : judged;
}

/** An `ask` does not end the chain, since a later hook may still block. */
async function runBeforeTool(run: ActiveRun, call: StepCall, input: unknown): Promise<Judgement> {
  const raised: HookAsk[] = [];
  const { decision } = await decide(run.hooks.at("beforeTool", call.name), undefined, {
    verdict: verdicts.beforeTool,
    call,
    args: async (_, { ctx }) => [await frozenCall(run, call, input), ctx],
    apply: (verdict): Effect<undefined, ToolDecision> => ("ask" in verdict ? { ask: verdict } : { decision: verdict }),
    onAsk(ask, { hook, trace }) {
      if (!call.approval) trace.decisions++;
      raised.push({ ...ask, hook: hook.name, confines: hook.confines });
    },
  });
  const result = decision && resultOf(decision, "ok");
  return { result, raised, open: raised.length > 0 ? await openAsks(run, raised) : [] };
}
