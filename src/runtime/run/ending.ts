import { observe } from "../../hooks/dispatch.ts";
import type { RunEnd } from "../../hooks/types.ts";
import type { DoneFrame, TerminalFrame } from "../../schema/events.ts";
import type { Run, RunSummary } from "../../schema/runs.ts";
import type { Outcome } from "../loop/outcome.ts";
import { pause } from "../pause/pausing.ts";
import type { Driven, Services } from "../services.ts";
import { announceHalt, announceOutcome, type Ending } from "./announce.ts";
import { observeApart } from "./core.ts";
import { failureOf, Superseded } from "./failures.ts";
import type { LiveRun } from "./live-run.ts";

/** Drives a run that this instance has created or claimed, until it ends or pauses. */
export function drive(services: Services, run: LiveRun, body: () => Promise<Outcome>): Driven {
  const { live } = services;
  const { record, halt, pipe: feed, leave, trace } = run;
  const stopped = conclude(services, run, body).then((result) => {
    // An answer may have resumed the run between its pause and now.
    if (live.get(result.id) === driven) live.delete(result.id);
    if (result.approvals.length > 0) observeApart(services, run, "onPause", { approvals: result.approvals });
    return result;
  });
  const driven: Driven = { record, halt, feed, stopped, leave, trace };
  live.set(record.run.id, driven);
  return driven;
}

/** Runs `body`, and then, whatever came of it, leaves the run with exactly one terminal frame. Never rejects. */
async function conclude(services: Services, run: LiveRun, body: () => Promise<Outcome>): Promise<Run> {
  const { halt, exit, hooks, state } = run;
  let announced: Ending | undefined;
  try {
    const outcome = await body();
    if (outcome.status !== "paused") announced = await announceOutcome(run, outcome);
    else {
      const paused = await pause(services, { state, hooks, exit }, outcome.waits);
      announced = { status: "paused", stopReason: null, output: paused.output, pause: paused };
    }
  } catch (error) {
    halt.fail(error);
  }
  halt.ignoreStops();
  exit.stopPacing();

  let ending = await latestEnding(run, announced);
  if (!ending.pause && hooks.has("afterRun")) {
    // If the store is going to fail, the observers should hear that rather than a success.
    await exit.flush();
    ending = await latestEnding(run, ending);
    await tellObservers(run, ending);
    ending = await latestEnding(run, ending);
  }

  const { record, spends } = run.progress(summarise(ending));
  const { sealed = null, expiresAt = null } = ending.pause ?? {};
  await exit.finish(terminalFrame(record.run.id, ending), { record: { ...record, sealed, expiresAt }, spends });
  const summary = exit.broken ? await endUncommitted(services, run, ending, exit.broken) : record.run;
  logEnd(services, run, summary);
  return { ...summary, items: exit.items() };
}

/** Waits for what is still passing the hooks. If that, or anything else, has halted the run, the ending changes. */
async function latestEnding(run: LiveRun, announced: Ending | undefined): Promise<Ending> {
  const { halt, exit, log } = run;
  for (let ending = announced; ; ending = await announceHalt(run, halt.cause as Error, ending?.output)) {
    await exit.drain();
    await log.drain();
    if (ending && ending.cause === halt.cause) return ending;
  }
}

async function tellObservers({ exit, hooks, meter, record }: LiveRun, ending: Ending): Promise<void> {
  // The instance that took the run over has told its own.
  if (exit.broken?.cause instanceof Superseded) return;
  const { status, stopReason, output, object } = ending;
  const end: RunEnd = {
    status,
    stopReason: stopReason ?? "error",
    output,
    ...(object !== undefined && { object }),
    items: exit.items(),
    usage: meter.usage,
    decisions: record.run.decisions,
  };
  await observe(hooks.at("afterRun"), end);
}

/** The end could not be stored, so any other terminal frame would be a claim about the store that is not true. */
async function endUncommitted(
  { unsettled, watches }: Services,
  run: LiveRun,
  intended: Ending,
  { cause, spends }: NonNullable<LiveRun["exit"]["broken"]>,
): Promise<RunSummary> {
  const { tenant, epoch, run: summary } = run.record;
  const failure = failureOf(cause);
  const ending: Ending = { status: "failed", stopReason: "error", output: intended.output, failure };
  if (intended.cause !== cause) run.log.write("error", failure.message, { reason: cause.message });
  if (intended.pause) await tellObservers(run, ending);
  run.exit.sendUncommitted(terminalFrame(summary.id, ending));
  unsettled.set(summary.id, { tenant, epoch, failure, origin: "lost", owed: { usage: run.meter.usage, spends } });
  for (const watch of watches) if (watch.runId === summary.id) watch.notify();
  return run.progress(summarise(ending)).record.run;
}

function logEnd({ metrics }: Services, { log, record }: LiveRun, summary: RunSummary): void {
  const { agent, user, model, mode, status, usage, createdAt } = summary;
  metrics.runStopped(status);
  const ms = Date.now() - Date.parse(createdAt);
  log.write("info", `run ${status}`, { agent, mode, ms, ...usage, model, tenant: record.tenant, user });
}

function summarise({
  status,
  stopReason,
  output,
  object,
  reason,
  failure,
  message,
  pause,
}: Ending): Partial<RunSummary> {
  return {
    status,
    stopReason,
    output,
    ...(object !== undefined && { object }),
    ...(reason !== undefined && { reason }),
    ...pause?.waits,
    error: failure ? { ...failure, message: message ?? failure.message } : null,
    endedAt: pause ? null : new Date().toISOString(),
  };
}

function terminalFrame(runId: string, { status, failure }: Ending): TerminalFrame {
  if (failure) return { type: "error", runId, ...failure };
  return { type: "done", runId, status: status as DoneFrame["status"] };
}
