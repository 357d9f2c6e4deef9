import { decide, observe } from "../../hooks/dispatch.ts";
import type { FinalToolCall, RunErrorInfo } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { Approval } from "../../schema/events.ts";
import { copy } from "../../schema/json.ts";
import { cutOutput } from "../exit/filter-event.ts";
import type { LiveRun } from "../run/live-run.ts";
import type { Call, CallResult } from "../run/state.ts";
import { type Execution, execute } from "./execute.ts";
import { denied, frozenCall, type Gate, gate } from "./gate.ts";

/**
 * Gates the calls that have no result yet, in order, and runs them side by side.
 * Gives the approvals that the run must wait for, as published. With none, every call has its result.
 */
export async function settleCalls(run: LiveRun, calls: readonly Call[]): Promise<Approval[]> {
  const gated: [Call, Gate][] = [];
  for (const call of calls) if (!call.result) gated.push([call, await gate(run, call)]);

  // A tool runs only if the store is taking this run's writes, and no other instance has ended it meanwhile.
  await run.journal.confirm();
  run.signal.throwIfAborted();
  // The first failure stops the others, and they are all waited for so that hooks hear what each one did.
  await Promise.all(gated.map(([call, verdict]) => settle(run, call, verdict).catch((error) => run.halt(error))));
  run.signal.throwIfAborted();

  const approvals: Approval[] = [];
  for (const [call, verdict] of gated) {
    if (verdict.type !== "ask") continue;
    run.journal.hold(true);
    const { approvalId, input, reason } = verdict.approval;
    const request = { approvalId, callId: call.callId, name: call.name, input, reason, altered: false };
    const shown = await run.exit.publish([{ type: "approval.request", ...request }]);
    if (shown) {
      call.approval = verdict.approval;
      approvals.push({
        ...request,
        name: shown.name,
        input: shown.input,
        reason: shown.reason,
        altered: shown.altered,
      });
    } else await publishResult(run, call, denied(undefined).result);
  }
  run.journal.hold(approvals.length > 0);
  return approvals;
}

async function settle(run: LiveRun, call: Call, verdict: Gate): Promise<void> {
  if (verdict.type === "ask") return;
  if (verdict.type === "answered") return publishResult(run, call, verdict.result);
  // Frozen before the tool has its input, which it is free to change.
  const shown = frozenCall(call, verdict.input);
  const execution: Execution =
    verdict.type === "run"
      ? await execute(run, call, verdict.tool, verdict.input)
      : { result: { status: "error", output: verdict.message, metadata: {} }, message: verdict.message };
  await publishResult(run, call, await review(run, shown, execution));
}

/** Shows the result to `afterTool` and `onError`. Its metadata goes no further than this. */
async function review(run: LiveRun, call: FinalToolCall, { result, message }: Execution): Promise<CallResult> {
  const { status } = result;
  try {
    const { value: output, decision } = await decide(run.hooks.at("afterTool", call.name), result.output, {
      verdict: verdicts.afterTool,
      args: (output, { ctx }) => [call, copy({ ...result, output }), ctx],
      apply(verdict): { value: CallResult["output"] } | { decision: CallResult } {
        if ("block" in verdict) return { decision: { status: "blocked", output: verdict.block } };
        return "respond" in verdict ? { decision: { status, output: verdict.respond } } : { value: verdict.output };
      },
    });
    return decision ?? { status, output };
  } finally {
    if (message !== undefined) {
      await observe(run.hooks.at("onError", call.name), {
        source: "tool",
        message,
        call,
        result,
      } satisfies RunErrorInfo);
    }
  }
}

async function publishResult(run: LiveRun, call: Call, { status, output }: CallResult): Promise<void> {
  call.result = { status, output: cutOutput(output, run.services.limits.toolResultBytes) };
  await run.exit.publish([{ type: "tool.result", callId: call.callId, name: call.name, status, output }]);
  await run.flush();
}
