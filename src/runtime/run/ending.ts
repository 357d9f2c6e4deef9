import { observe } from "../../hooks/dispatch.ts";
import type { RunEnd } from "../../hooks/types.ts";
import type { DoneFrame, TerminalFrame } from "../../schema/events.ts";
import type { Run, RunSummary } from "../../schema/runs.ts";
import type { Outcome } from "../loop/loop.ts";
import { announceHalt, announceOutcome, type Ending } from "./announce.ts";
import { failureOf, Superseded } from "./failures.ts";
import type { LiveRun } from "./live-run.ts";

/** Runs `body`, and then, whatever came of it, leaves the run with exactly one terminal frame. Never rejects. */
export async function conclude(run: LiveRun, body: () => Promise<Outcome>): Promise<Run> {
  let announced: Ending | undefined;
  try {
    announced = await announceOutcome(run, await body());
  } catch (error) {
    run.halt(error);
  }
  run.ignoreStops();

  let ending = await settle(run, announced);
  if (!ending.paused && run.hooks.has("afterRun")) {
    // If the store is going to fail, the observers should hear that rather than a success.
    await run.journal.commit();
    ending = await settle(run, ending);
    await tellObservers(run, ending);
    ending = await settle(run, ending);
  }

  run.exit.shut();
  const summary = summarise(run, ending);
  const { sealed = null, expiresAt = null } = ending.paused ?? {};
  const record = { ...run.record, run: summary, sealed, expiresAt, trace: run.trace() };
  await run.journal.finish(terminalFrame(run.id, ending), record);
  return finish(run, run.journal.broken ? await endUncommitted(run, ending, run.journal.broken) : summary);
}

/** Waits for what is still passing the hooks. If that, or anything else, has halted the run, the ending changes. */
async function settle(run: LiveRun, announced: Ending | undefined): Promise<Ending> {
  for (let ending = announced; ; ending = await announceHalt(run, run.cause)) {
    await run.exit.settle();
    while (run.logging.length > 0) await run.logging.pop();
    if (ending && ending.cause === run.cause) return ending;
  }
}

async function tellObservers(run: LiveRun, { status, stopReason }: Ending): Promise<void> {
  // The instance that took the run over has told its own.
  if (run.journal.broken instanceof Superseded) return;
  const items = run.transcript.visibleItems();
  const end: RunEnd = { status, stopReason: stopReason ?? "error", items, usage: run.usage };
  await observe(run.hooks.at("afterRun"), end);
}

/** The end could not be stored, so any other terminal frame would be a claim about the store that is not true. */
async function endUncommitted(run: LiveRun, intended: Ending, cause: Error): Promise<RunSummary> {
  const { services, record } = run;
  const failure = failureOf(cause);
  const ending: Ending = { status: "failed", stopReason: "error", output: intended.output, failure };
  if (intended.cause !== cause) services.log("error", failure.message, { runId: run.id, reason: cause.message });
  if (intended.paused) await tellObservers(run, ending);
  run.journal.sendUncommitted(terminalFrame(run.id, ending));
  services.unsettled.set(run.id, { tenant: record.tenant, epoch: record.epoch, failure, origin: "lost" });
  for (const watch of services.watches) if (watch.runId === run.id) watch.notify();
  return summarise(run, ending);
}

function finish(run: LiveRun, summary: RunSummary): Run {
  const { agent, mode, status, usage, createdAt } = summary;
  run.services.metrics.runStopped(status);
  run.services.log("info", `run ${status}`, {
    runId: run.id,
    agent,
    mode,
    ms: Date.now() - Date.parse(createdAt),
    ...usage,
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
  if (failure) return { type: "error", runId, ...failure };
  return { type: "done", runId, status: status as DoneFrame["status"] };
}
