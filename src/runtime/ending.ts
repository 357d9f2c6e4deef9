import { observe } from "../hooks/dispatch.ts";
import { HookError, HookFailure } from "../hooks/errors.ts";
import type { RunEnd, RunErrorInfo } from "../hooks/types.ts";
import { ModelError } from "../models/model.ts";
import type { DoneFrame, Failure, TerminalFrame } from "../schema/events.ts";
import type { Run, RunSummary } from "../schema/runs.ts";
import { type RunRecord, StoreError } from "../store/store.ts";
import { Cancelled, describeHookFailure, failureOf, Interrupted, Superseded } from "./halts.ts";
import type { LiveRun } from "./live-run.ts";
import { messageOf } from "./log.ts";
import type { Outcome } from "./loop.ts";
import { pause } from "./pause.ts";

/** How a run stopped: what its record and its terminal frame will say. */
export interface Ending extends Pick<RunSummary, "stopReason" | "output"> {
  status: DoneFrame["status"] | "failed";
  /** For the terminal frame. */
  failure?: Failure;
  /** The message of `run.error` as published, which unlike the terminal frame may quote the provider. */
  message?: string;
  paused?: Pick<RunRecord, "sealed" | "expiresAt"> & Pick<RunSummary, "approvals">;
}

/** Runs `body`, and then, whatever came of it, leaves the run with exactly one terminal frame. Never rejects. */
export async function conclude(run: LiveRun, body: () => Promise<Outcome>): Promise<Run> {
  let ending: Ending | undefined;
  let reported: unknown;
  /** Announces whatever has stopped the run since the last time. A hook may fail on the news of a cancel. */
  const current = async (): Promise<Ending> => {
    await run.exit.settle();
    while (run.cause !== reported) {
      reported = run.cause;
      ending = await announceHalt(run, reported);
    }
    return ending as Ending;
  };

  try {
    const outcome = await body();
    ending = outcome.status === "paused" ? await pause(run, outcome.approvals) : await announce(run, outcome);
  } catch (error) {
    run.halt(error);
  }
  run.decide();
  if ((await current()).paused) await commit(run, await current());
  if (!(await current()).paused) {
    await tellObservers(run, current);
    await commit(run, await current());
  }
  return finish(run, await current());
}

async function announce(run: LiveRun, outcome: Exclude<Outcome, { status: "paused" }>): Promise<Ending> {
  if (outcome.status === "blocked") run.journal.reject();
  let output = run.transcript.answer;
  if (outcome.status === "completed")
    output = (await run.exit.publish([{ type: "output.ready", output }]))?.output ?? output;
  const { status, stopReason, ...reason } = outcome;
  const usage = { ...run.usage };
  await run.exit.publish([{ type: "run.complete", runId: run.id, status, stopReason, output, usage, ...reason }]);
  run.signal.throwIfAborted();
  run.journal.accept();
  return { status, stopReason, output };
}

async function announceHalt(run: LiveRun, cause: unknown): Promise<Ending> {
  const output = run.journal.abandon();
  if (cause instanceof Cancelled) {
    await run.exit.publishLate({ type: "run.cancelled", reason: cause.message });
    return { status: "cancelled", stopReason: "cancelled", output };
  }
  const failure = failureOf(cause);
  const failed = { status: "failed", stopReason: "error", output, failure } as const;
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
    run.services.log("error", failure.message, { runId: run.id, reason: messageOf(cause) });
  } else run.logThrown("error", failure.message, cause);
  return failed;
}

async function tellObservers(run: LiveRun, current: () => Promise<Ending>): Promise<void> {
  if (!run.hooks.has("afterRun")) return;
  // If the store is going to fail, the observers should hear that rather than a success.
  await run.journal.commit();
  const { status, stopReason } = await current();
  // The instance that took the run over has told its own observers.
  if (run.journal.broken instanceof Superseded) return;
  const end: RunEnd = {
    status,
    stopReason: stopReason ?? "error",
    items: run.transcript.visibleItems(),
    usage: run.usage,
  };
  await observe(run.hooks.at("afterRun"), end);
}

async function commit(run: LiveRun, ending: Ending): Promise<void> {
  await Promise.all(run.logging);
  run.exit.shut();
  const { sealed = null, expiresAt = null } = ending.paused ?? {};
  const record = { ...run.record, run: summarise(run, ending), sealed, expiresAt, trace: run.trace() };
  await run.journal.finish(terminalFrame(run.id, ending), record);
}

function finish(run: LiveRun, announced: Ending): Run {
  const { services, journal, record } = run;
  let ending = announced;
  if (journal.broken) {
    // Any other terminal frame would be a claim about the store that is not true.
    const failure = failureOf(journal.broken);
    ending = { status: "failed", stopReason: "error", output: ending.output, failure };
    journal.sendUncommitted(terminalFrame(run.id, ending));
    services.unsettled.set(run.id, { tenant: record.tenant, epoch: record.epoch, failure, origin: "lost" });
    for (const watch of services.watches) if (watch.runId === run.id) watch.notify();
  }
  run.pipe?.end();
  const summary = journal.recorded ?? summarise(run, ending);
  services.metrics.runStopped(ending.status);
  services.log("info", `run ${ending.status}`, {
    runId: run.id,
    agent: summary.agent,
    mode: summary.mode,
    ms: Date.now() - Date.parse(summary.createdAt),
    ...summary.usage,
  });
  return { ...summary, items: run.transcript.visibleItems() };
}

function summarise(run: LiveRun, { status, stopReason, output, failure, message, paused }: Ending): RunSummary {
  return {
    ...run.record.run,
    status,
    stopReason,
    output,
    usage: { ...run.usage },
    approvals: paused?.approvals ?? [],
    error: failure ? { ...failure, message: message ?? failure.message } : null,
    endedAt: paused ? null : new Date().toISOString(),
  };
}

function terminalFrame(runId: string, { status, failure }: Ending): TerminalFrame {
  return failure
    ? { type: "error", runId, ...failure }
    : { type: "done", runId, status: status as DoneFrame["status"] };
}
