import { observe } from "../../hooks/dispatch.ts";
import { HookError, HookFailure } from "../../hooks/errors.ts";
import type { RunErrorInfo } from "../../hooks/types.ts";
import { ModelError } from "../../models/model.ts";
import type { Approval, DoneFrame, Failure } from "../../schema/events.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { type RunRecord, StoreError } from "../../store/store.ts";
import type { Outcome } from "../loop/loop.ts";
import { messageOf } from "../process/log.ts";
import { Cancelled, describeHookFailure, failureOf, Interrupted } from "./failures.ts";
import type { LiveRun } from "./live-run.ts";

/** How a run stopped: what its record and its terminal frame will say. */
export interface Ending extends Pick<RunSummary, "stopReason" | "output"> {
  status: DoneFrame["status"] | "failed";
  /** What halted the run, if anything did. */
  cause?: unknown;
  /** For the terminal frame. */
  failure?: Failure;
  /** The message of `run.error` as published, which unlike the terminal frame may quote the provider. */
  message?: string;
  paused?: Pick<RunRecord, "sealed" | "expiresAt"> & Pick<RunSummary, "approvals">;
}

/** Publishes the last events of a run that nothing has halted. Rejects if something does meanwhile. */
export async function announceOutcome(run: LiveRun, outcome: Outcome): Promise<Ending> {
  if (outcome.status === "paused") return pause(run, outcome.approvals);
  const { exit, transcript } = run;
  if (outcome.status === "blocked") transcript.reject();
  let output = transcript.answer;
  if (outcome.status === "completed")
    output = (await exit.publish([{ type: "output.ready", output }]))?.output ?? output;

  run.ignoreStops();
  await exit.publish([{ type: "run.complete", runId: run.id, ...outcome, output, usage: { ...run.usage } }]);
  transcript.accept();
  return { status: outcome.status, stopReason: outcome.stopReason, output };
}

/** Seals what the run needs in order to go on, on this instance or another. */
async function pause(run: LiveRun, approvals: Approval[]): Promise<Ending> {
  const { sealer, limits } = run.services;
  const state = JSON.stringify({ ...run.state, hookStates: run.hooks.saveStates() });
  const sealed = await sealer.seal(run.id, state).catch((error) => Promise.reject(new StoreError(messageOf(error))));
  const paused = { approvals, sealed, expiresAt: Date.now() + limits.approvalMs };
  return { status: "paused", stopReason: null, output: run.transcript.answer, paused };
}

/** Tells `onError`, the log and the client why the run was halted. Never rejects. */
export async function announceHalt(run: LiveRun, cause: unknown): Promise<Ending> {
  const output = run.transcript.abandon();
  if (cause instanceof Cancelled) {
    await run.exit.publishLate({ type: "run.cancelled", reason: cause.message });
    return { status: "cancelled", stopReason: "cancelled", output, cause };
  }
  const failure = failureOf(cause);
  const failed = { status: "failed", stopReason: "error", output, cause, failure } as const;
  const report = (info: RunErrorInfo) => observe(run.hooks.at("onError"), info);
  const publish = async (message: string) =>
    (await run.exit.publishLate({ type: "run.error", code: failure.code, message }))?.message;

  if (cause instanceof ModelError) {
    run.logThrown("error", failure.message, cause.cause ?? cause);
    await report({ source: "model", message: cause.message });
    return { ...failed, message: await publish(cause.message) };
  }
  if (cause instanceof HookFailure) {
    const { cause: thrown, message } = cause;
    await report({ source: "hook", message: thrown === undefined ? message : `${message}: ${messageOf(thrown)}` });
    // If the hook that failed was one of the exit's own, the exit is shut and this goes nowhere.
    await publish(thrown instanceof HookError ? `${failure.message}: ${thrown.message}` : failure.message);
    return { ...failed, failure: await describeHookFailure(run.filters, cause) };
  }
  if (cause instanceof Interrupted || cause instanceof StoreError) {
    run.services.log("error", failure.message, { runId: run.id, reason: cause.message });
  } else run.logThrown("error", failure.message, cause);
  return failed;
}
