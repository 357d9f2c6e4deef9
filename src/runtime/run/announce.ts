import { observe } from "../../hooks/dispatch.ts";
import { HookError, HookFailure } from "../../hooks/errors.ts";
import type { RunErrorInfo } from "../../hooks/types.ts";
import { ModelError } from "../../models/model.ts";
import type { DoneFrame, Failure } from "../../schema/events.ts";
import { parseJson } from "../../schema/json.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { isInstance, messageOf } from "../../util/thrown.ts";
import type { Outcome } from "../loop/outcome.ts";
import type { Pause } from "../pause/pausing.ts";
import { Cancelled, describeHookFailure, failureOf, hookFailure, InvalidOutput, Unexpected } from "./failures.ts";
import type { LiveRun } from "./live-run.ts";

/** How a run stopped: what its record and its terminal frame will say. */
export interface Ending extends Pick<RunSummary, "stopReason" | "output" | "object" | "reason"> {
  status: DoneFrame["status"] | "failed";
  /** What halted the run, if anything did. */
  cause?: Error;
  /** For the terminal frame. */
  failure?: Failure;
  /** The message of `run.error` as published, which unlike the terminal frame may quote the provider. */
  message?: string;
  pause?: Pause;
}

/** Publishes the last events of a run that has completed or been blocked. Rejects if something halts it meanwhile. */
export async function announceOutcome(run: LiveRun, outcome: Exclude<Outcome, { status: "paused" }>): Promise<Ending> {
  const { exit, halt, meter, record } = run;
  if (outcome.status === "blocked") exit.discardDraft();
  const object = run.state.plan.output || run.agent.output ? parseJson(exit.answer) : undefined;
  let answer: Pick<Ending, "output" | "object"> = { output: exit.answer, ...(object !== undefined && { object }) };
  if (outcome.status === "completed") {
    const ready = await exit.publish([{ type: "output.ready", ...answer }]);
    if (ready) answer = { output: ready.output, ...(object !== undefined && { object: ready.object }) };
  }

  halt.ignoreStops();
  exit.stopPacing();
  const complete = { type: "run.complete", runId: record.run.id, ...outcome, ...answer, usage: meter.usage } as const;
  const shown = await exit.publish([complete]);
  exit.acceptDraft();
  const reason = outcome.status === "blocked" && shown && "reason" in shown ? shown.reason : undefined;
  return { status: outcome.status, stopReason: outcome.stopReason, ...answer, reason };
}

/** Tells `onError`, the log and the client why the run was halted. Never rejects. */
export async function announceHalt({ exit, hooks, log }: LiveRun, cause: Error, accepted = ""): Promise<Ending> {
  const output = exit.abandonDraft() || accepted;
  if (cause instanceof Cancelled) {
    await exit.publishLate({ type: "run.cancelled", reason: cause.message });
    return { status: "cancelled", stopReason: "cancelled", output, cause };
  }
  const failure = failureOf(cause);
  const failed = { status: "failed", stopReason: "error", output, cause, failure } as const;
  const report = (info: RunErrorInfo) => observe(hooks.at("onError"), info);
  const publish = async (message: string) =>
    (await exit.publishLate({ type: "run.error", code: failure.code, message }))?.message;

  if (cause instanceof ModelError || cause instanceof InvalidOutput) {
    log.thrown("error", failure.message, cause.cause ?? cause);
    await report({ source: "model", message: cause.message });
    return { ...failed, message: await publish(cause.message) };
  }
  if (cause instanceof HookFailure) {
    const { cause: thrown, message } = cause;
    await report({ source: "hook", message: thrown === undefined ? message : `${message}: ${messageOf(thrown)}` });
    // If the hook that failed was one of the exit's own, the exit is shut and this goes nowhere.
    await publish(isInstance(thrown, HookError) ? hookFailure(cause, messageOf(thrown)).message : failure.message);
    return { ...failed, failure: await describeHookFailure(hooks.at("onText"), cause) };
  }
  if (cause instanceof Unexpected) log.thrown("error", failure.message, cause.cause);
  else log.write("error", failure.message, { reason: cause.message });
  return failed;
}
