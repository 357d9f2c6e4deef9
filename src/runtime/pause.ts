import { HookFailure } from "../hooks/errors.ts";
import type { Approval } from "../schema/events.ts";
import { StoreError } from "../store/store.ts";
import type { Ending } from "./ending.ts";
import type { LiveRun } from "./live-run.ts";
import { messageOf } from "./log.ts";

/** Seals what the run needs in order to go on, on this instance or another. */
export async function pause(run: LiveRun, approvals: Approval[]): Promise<Ending> {
  const { sealer, limits } = run.services;
  const hookStates = [...run.hookStates];
  for (const [hook, state] of hookStates) {
    try {
      JSON.stringify(state);
    } catch {
      const failure = new HookFailure(hook, "beforeTool", "kept something that is not JSON in ctx.state,");
      run.hooks.failed(failure);
      throw failure;
    }
  }
  const sealed = await sealer.seal(run.id, JSON.stringify({ ...run.state, hookStates })).catch((error) => {
    throw new StoreError(messageOf(error));
  });
  const paused = { approvals, sealed, expiresAt: Date.now() + limits.approvalMs };
  return { status: "paused", stopReason: null, output: run.transcript.answer, paused };
}
