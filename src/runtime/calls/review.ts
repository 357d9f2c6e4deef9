import { decide, observe } from "../../hooks/dispatch.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import type { FinalToolCall, RunErrorInfo, ToolResult } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import { copy } from "../../schema/json.ts";
import type { Returned } from "../../schema/requests.ts";
import type { CallResult } from "../run/state.ts";

/** How a call ended, before the hooks have seen it. */
export interface Execution {
  result: ToolResult;
  /** What went wrong, if the status is `error`. */
  message?: string;
}

export function failedWith(message: string): Execution {
  return { result: { status: "error", output: message, metadata: {} }, message };
}

/** A call that the client ran. */
export function returnedBy({ output = null, error, files }: Returned): Execution {
  const execution: Execution =
    error === undefined ? { result: { status: "ok", output, metadata: {} } } : failedWith(error);
  return files ? { ...execution, result: { ...execution.result, files } } : execution;
}

/** A result as the model gets it if no hook changes it. */
export function withoutMetadata({ status, output, files }: ToolResult): CallResult {
  return { status, output, ...(files && { files }) };
}

/** Shows a result to `afterTool` and `onError`. Its metadata goes no further than this. */
export async function review(
  hooks: RunHooks,
  call: FinalToolCall,
  { result, message }: Execution,
): Promise<CallResult> {
  const { status } = result;
  try {
    const { value, decision } = await decide(hooks.at("afterTool", call.name), withoutMetadata(result), {
      verdict: verdicts.afterTool,
      args: (value, { ctx }) => [call, copy({ ...value, metadata: result.metadata }), ctx],
      apply(verdict, value): { value: CallResult } | { decision: CallResult } {
        if ("block" in verdict) return { decision: { status: "blocked", output: verdict.block } };
        if ("respond" in verdict) return { decision: { status, output: verdict.respond } };
        return { value: verdict.output === value.output ? value : { status, output: verdict.output } };
      },
    });
    return decision ?? value;
  } finally {
    if (message !== undefined) {
      await observe(hooks.at("onError", call.name), { source: "tool", message, call, result } satisfies RunErrorInfo);
    }
  }
}
