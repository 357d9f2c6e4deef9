import type { Approval, ToolRequest } from "../../schema/events.ts";
import { cutOutput } from "../../util/cut.ts";
import { isGuarded } from "../entrance/entrance.ts";
import type { Call, CallResult } from "../run/state.ts";
import { execute } from "./execute.ts";
import { denied, frozenCall, type Gate, gate } from "./gate.ts";
import type { CallParts } from "./parts.ts";
import { failedWith, returnedBy, review } from "./review.ts";

/** How much of an oversized result is kept past its limit, so that a secret across the cut is whole when it is masked. */
const MASKING_MARGIN = 64 * 1024;

/** What a run must pause for, as published. */
export interface Waits {
  approvals: Approval[];
  toolRequests: ToolRequest[];
}

/**
 * Gates the calls that have no result yet, in order, and runs them side by side.
 * Gives what the run must wait for. If that is nothing, every call has its result.
 */
export async function runCalls(parts: CallParts, calls: readonly Call[]): Promise<Waits | undefined> {
  const { halt } = parts;
  const gated: [Call, Gate][] = [];
  for (const call of calls) if (!call.result) gated.push([call, await gate(parts, call)]);

  await parts.checkpoint();
  // Before any tool starts, since a hook may halt the run at one of these results.
  for (const [call, verdict] of gated)
    if (verdict.type === "answered") await publishResult(parts, call, verdict.result);
  // The first failure halts the others, and they are all waited for so that hooks hear what each one did.
  await Promise.all(gated.map(([call, verdict]) => carryOut(parts, call, verdict).catch((error) => halt.fail(error))));
  halt.signal.throwIfAborted();

  const waits: Waits = { approvals: [], toolRequests: [] };
  for (const [call, verdict] of gated) {
    if (call.result || (await announceWait(parts, call, verdict, waits))) continue;
    await publishResult(parts, call, denied(undefined).result);
  }
  return calls.some((call) => !call.result) ? waits : undefined;
}

async function carryOut(parts: CallParts, call: Call, verdict: Gate): Promise<void> {
  // An earlier call of this step may have halted the run just now.
  parts.halt.signal.throwIfAborted();
  if (verdict.type === "ask" || verdict.type === "request" || verdict.type === "answered") return;
  // Frozen before the tool has its input, which it is free to change.
  const shown = frozenCall(call, verdict.input);
  const execution =
    verdict.type === "run"
      ? await execute(parts, call, verdict.tool, verdict.input)
      : verdict.type === "returned"
        ? returnedBy(verdict.result)
        : failedWith(verdict.message);
  const result = await review(parts.hooks, shown, execution);
  if (verdict.type === "returned") {
    await parts.reviews.remember(
      parts.hooks,
      { ...verdict.result, callId: call.callId, name: call.name, input: verdict.input },
      result,
    );
  }
  await publishResult(parts, call, result);
}

/** Publishes a call's wait and adds it to `waits`. False if a hook suppressed it, so that nobody could answer it. */
async function announceWait({ exit }: CallParts, call: Call, verdict: Gate, waits: Waits): Promise<boolean> {
  const { callId, name } = call;
  if (verdict.type === "ask") {
    const { approvalId, input, reason, by } = verdict.approval;
    const approval = { approvalId, callId, name, input, reason, altered: false, ...(by && { by }) };
    const shown = await exit.publishWait({ type: "approval.request", ...approval });
    if (!shown) return false;
    call.approval = verdict.approval;
    waits.approvals.push({
      ...approval,
      name: shown.name,
      input: shown.input,
      reason: shown.reason,
      altered: shown.altered,
    });
  } else if (verdict.type === "request") {
    const shown = await exit.publishWait({ type: "tool.request", callId, name, input: verdict.request.input });
    if (!shown) return false;
    call.request = verdict.request;
    waits.toolRequests.push({ callId, name: shown.name, input: shown.input });
  }
  return true;
}

async function publishResult(parts: CallParts, call: Call, result: CallResult): Promise<void> {
  const { exit, hooks, limits } = parts;
  const { status, output } = result;
  call.result = {
    ...result,
    output: cutOutput(output, limits.toolResultBytes + (isGuarded(hooks) ? MASKING_MARGIN : 0)),
  };
  await exit.publish([{ type: "tool.result", callId: call.callId, name: call.name, status, output }]);
  await exit.flush();
}
