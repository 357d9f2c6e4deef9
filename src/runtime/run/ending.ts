import { observe } from "../../hooks/dispatch.ts";
import { HookError, HookFailure } from "../../hooks/errors.ts";
import type { RunEnd, RunErrorInfo } from "../../hooks/types.ts";
import { callersRefusal, ModelError } from "../../models/model.ts";
import type { Approval, DoneFrame, TerminalFrame } from "../../schema/events.ts";
import { callersId } from "../../schema/ids.ts";
import type { Json } from "../../schema/json.ts";
import type { Run, RunSummary } from "../../schema/runs.ts";
import { hasStoredAnswer } from "../../schema/terms.ts";
import { StoreError } from "../../store/store.ts";
import { type Awaitable, lazy } from "../../util/async.ts";
import { parseInSteps } from "../../util/large-json.ts";
import { inSlices, type Steps } from "../../util/pace.ts";
import { isInstance, messageOf } from "../../util/thrown.ts";
import { keepAlive } from "../../util/workerd.ts";
import type { Waits } from "../calls/calls.ts";
import type { Breakage } from "../exit/journal.ts";
import type { Outcome } from "../loop/loop.ts";
import type { LogFields } from "../process/log.ts";
import { follow } from "../readers/follow.ts";
import {
  Cancelled,
  describeHookFailure,
  failureOf,
  hookFailure,
  InvalidOutput,
  OverBudget,
  Superseded,
  Unexpected,
} from "./abort.ts";
import type { Checkpointer } from "./checkpointer.ts";
import { nativeFor } from "./plan.ts";
import type { ActiveRun } from "./run.ts";
import type { Announced, RunState } from "./state.ts";
import { sealState } from "./state.ts";

const inbox = lazy(() => import("../join/inbox.ts"));
const resent = lazy(() => import("../passthrough/resent.ts"));
const storedTurns = lazy(() => import("../passthrough/stored-turns.ts"));
const storedEvents = lazy(() => import("../passthrough/stored-events.ts"));

interface Ending extends Announced {
  /** What aborted the run, if anything did. */
  cause?: Error;
  pause?: { waits: Waits; sealed: string; pausedAt: number; expiresAt: number; waitKey: string | undefined };
}

/** What a run does until it stops. It gives nothing if the run had already announced its end when it was resumed. */
type RunBody = () => Awaitable<Outcome | undefined>;

type FinalOutcome = Exclude<Outcome, { status: "paused" }>;
type Answer = Pick<Ending, "output" | "object">;

/** Drives a run that this instance has created or claimed through `body`, until it ends, pauses or is handed over. */
export function drive(run: ActiveRun, body: RunBody): ActiveRun {
  const { live } = run.services;
  run.stopped = conclude(run, body).then((result) => {
    // An answer may have resumed the run between its pause and now.
    if (live.get(result.id) === run) live.delete(result.id);
    if (result.approvals.length > 0 && run.hooks.has("onPause")) void notifyPause(run, result.approvals);
    return result;
  });
  live.set(run.record.run.id, run);
  run.services.worker?.host(run);
  return run;
}

async function notifyPause({ services: { pausing }, core, record }: ActiveRun, approvals: Approval[]): Promise<void> {
  pausing.set(record.run.id, core.threadState);
  const notifying = core.notifyDetached("onPause", { approvals });
  keepAlive?.(notifying);
  await notifying;
  if (pausing.get(record.run.id) === core.threadState) pausing.delete(record.run.id);
}

/** Runs `body`, and then, whatever came of it, leaves the run with exactly one terminal frame or hands it over. Never rejects. */
async function conclude(run: ActiveRun, body: RunBody): Promise<Run> {
  const { abort, exit, hooks } = run;
  const { threadState } = run.core;
  let ending = await runToEnding(run, body);
  if (!ending.pause && hooks.has("afterRun")) {
    // If the store is going to fail, the observers should hear that rather than a success.
    await exit.flush();
    ending = await latestEnding(run, ending);
    await notifyEnd(run, ending);
    ending = await latestEnding(run, ending);
  }
  if (threadState.isUsed && !exit.broken) await run.saveThreadState();
  const isStored = run.state.plan.native?.stored && run.record.run.transcript !== false;
  if (isStored && !exit.broken) await keepConversation(run, ending).catch((error) => abort.fail(error));
  if (ending.cause !== abort.cause) ending = await latestEnding(run, ending);
  if (run.mustHandOver) return handOver(run);

  const { record, spends } = run.progress(changesOf(ending));
  const { sealed = null, pausedAt, expiresAt = null, waitKey } = ending.pause ?? {};
  Object.assign(record, { sealed, pausedAt, expiresAt, waitKey });
  await exit.finish(terminalFrame(record.run.id, ending), { record, spends });
  if (run.mustHandOver) return handOver(run);
  const summary = exit.broken ? await endUncommitted(run, ending, exit.broken) : record.run;
  logEnd(run, summary);
  return { ...summary, items: exit.items() };
}

/** Withdraws the calls whose results were not published. That precedes `onError` and `afterRun`, during which one could be approved. */
async function withdrawDeferred(run: ActiveRun): Promise<void> {
  if (!run.state.openStep?.calls.some(({ deferredTo }) => deferredTo)) return;
  await run.services.withdraw(run).catch((error) => run.log.thrown("warn", "a call was not withdrawn", error));
}

/** Under passthrough, stores what the provider will need again if the caller goes on from this run. */
async function keepConversation(run: ActiveRun, { status, pause }: Ending): Promise<void> {
  const native = nativeFor(run.agent, run.state.plan);
  if (!native) return;
  await (await storedTurns()).keepTurns(run, status === "failed");
  const isAnswered = status === "completed" || pause?.waits.approvals.length === 0;
  if (isAnswered && native.dialect === "responses") await (await storedEvents()).keepResponse(run);
}

/** Runs `body`, and announces how it ended, paused or failed. Never rejects. */
async function runToEnding(run: ActiveRun, body: RunBody): Promise<Ending> {
  let announced: Ending | undefined;
  try {
    if (run.state.inbox) (await inbox()).keepInbox(run);
    const outcome = await body();
    run.takesInput = false;
    // A state that cannot be stored fails the run before its success is announced.
    if (run.core.threadState.isUsed) await run.saveThreadState();
    if (!outcome) announced = run.state.ending;
    else if (outcome.status === "paused") announced = await pause(run, outcome.waits);
    else announced = await announce(run, () => announceOutcome(run, outcome));
  } catch (error) {
    run.abort.fail(error);
  }
  run.abort.ignoreStops();
  run.exit.stopPacing();
  return latestEnding(run, announced);
}

/** Waits for what is still passing the hooks. If that, or anything else, has aborted the run, the ending changes. */
async function latestEnding(run: ActiveRun, announced: Ending | undefined): Promise<Ending> {
  const { abort, exit, log, core } = run;
  for (let ending = announced, hasRead = false; ; ) {
    await exit.drain();
    if (run.mustHandOver) core.audit.forgetUnshown();
    if (core.audit.isBusy) await core.audit.drain();
    if (log.isFiltering) await log.drain();
    const { cause } = abort;
    if (ending && ending.cause === cause) {
      if (!run.state.inbox || hasRead || ending.pause || run.mustHandOver) return ending;
      // No model will read what has joined this run, so that is left in the thread for the next.
      await (await inbox()).readInbox(run).catch((error) => abort.fail(error));
      hasRead = true;
      continue;
    }
    // The run goes on in another process, so this ending is never announced.
    if (run.mustHandOver) return { status: "failed", stopReason: null, output: "", cause };
    await withdrawDeferred(run);
    const accepted = ending?.output;
    ending = await announce(run, () => announceAbort(run, cause as Error, accepted));
  }
}

/** Once clients have been told how a run ended, it can only be resumed to end that way. */
function announce(run: ActiveRun, publish: () => Awaitable<Ending>): Awaitable<Ending> {
  if (!run.checkpointer) return publish();
  return run.atomically(async () => {
    const ending = await publish();
    const { cause: _, ...announced } = ending;
    run.state.ending = announced;
    return ending;
  });
}

/** Leaves the run running, for whichever process takes it up. Its reader goes on as a follower. */
async function handOver(run: ActiveRun): Promise<Run> {
  const { services, exit, abort, record, meter } = run;
  const cause = exit.broken?.cause ?? (abort.cause as Error);
  const lastFrame = await exit.handOver(() => (run.checkpointer as Checkpointer).lastProgress());
  run.log.write("warn", "run handed over", { reason: cause.message });
  // A store that is closing gives up all of its runs. One that stays open has them until they are taken over.
  if (!services.admission.closing) {
    const { subAgents } = run.checkpointer?.count ?? {};
    const unrecorded = { usage: meter.usage, writes: exit.broken?.unwritten ?? [], subAgents };
    const { tenant, epoch } = record;
    services.pendingRecovery.set(record.run.id, {
      tenant,
      epoch,
      failure: failureOf(cause),
      origin: "left",
      unrecorded,
    });
  }
  run.pipe?.continueWith(() => follow(services, record, lastFrame));
  return { ...record.run, usage: meter.usage, items: [] };
}

async function notifyEnd({ exit, hooks, meter, record, mustHandOver }: ActiveRun, ending: Ending): Promise<void> {
  // Whichever instance takes the run over calls `afterRun`.
  if (mustHandOver || exit.broken?.cause instanceof Superseded) return;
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
async function endUncommitted(run: ActiveRun, intended: Ending, { cause, unwritten }: Breakage): Promise<RunSummary> {
  const { pendingRecovery, watches } = run.services;
  const { tenant, epoch, run: summary } = run.record;
  const failure = failureOf(cause);
  const ending: Ending = { status: "failed", stopReason: "error", output: intended.output, failure };
  if (intended.cause !== cause) run.log.write("error", failure.message, { reason: cause.message });
  if (intended.pause) await notifyEnd(run, ending);
  run.exit.sendUncommitted(terminalFrame(summary.id, ending));
  pendingRecovery.set(summary.id, {
    tenant,
    epoch,
    failure,
    origin: "lost",
    unrecorded: { usage: run.meter.usage, writes: unwritten },
  });
  for (const watch of watches) if (watch.runId === summary.id) watch.notify();
  return run.progress(changesOf(ending)).record.run;
}

function logEnd({ services, record, hooks }: ActiveRun, summary: RunSummary): void {
  const { id: runId, agent, user, model, mode, status, usage, createdAt } = summary;
  services.metrics.runStopped(status);
  const ms = Date.now() - Date.parse(createdAt);
  const fields: LogFields = { runId, agent, mode, ms, ...usage, model, tenant: record.tenant, user };
  const changers = hooks.liveTrace.filter(({ rewrites, suppressions }) => rewrites + suppressions > 0);
  if (changers.length > 0) {
    fields.changes = changers.map(({ name: hook, point, enforced = true, rewrites, suppressions }) => {
      return { hook, point, enforced, rewrites, suppressions };
    });
  }
  services.log("info", `run ${status}`, fields);
}

/** What an ending changes in the run's record. */
function changesOf(ending: Ending): Partial<RunSummary> {
  const { status, stopReason, stopSequence, output, object, reason, failure, message, pause } = ending;
  return {
    status,
    stopReason,
    ...(stopSequence !== undefined && { stopSequence }),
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

/** Publishes the last events of a run that has completed or been blocked. Throws if something aborts it meanwhile. */
async function announceOutcome(run: ActiveRun, outcome: FinalOutcome): Promise<Ending> {
  const { exit, abort, meter, record } = run;
  const { status, stopReason } = outcome;
  if (status === "blocked") exit.discardDraft();
  const object = isTyped(run) ? await inSlices(objectOf(exit.answer)) : undefined;
  let answer: Answer = { output: exit.answer, ...(object !== undefined && { object }) };
  const ready = status === "completed" && (await exit.publish([{ type: "output.ready", ...answer }]));
  if (ready) answer = { output: ready.output, ...(object !== undefined && { object: ready.object }) };

  abort.ignoreStops();
  exit.stopPacing();
  const complete = { type: "run.complete", runId: record.run.id, ...outcome, ...answer, usage: meter.usage } as const;
  const shown = await exit.publish([complete]);
  exit.acceptDraft();
  const reason = status === "blocked" && shown && "reason" in shown ? shown.reason : undefined;
  const stopSequence = shown && "stopSequence" in shown ? shown.stopSequence : undefined;
  return { status, stopReason, stopSequence, ...answer, reason };
}

function isTyped({ agent, state: { plan } }: ActiveRun): boolean {
  return plan.output ? !nativeFor(agent, plan) : agent.output !== undefined;
}

function* objectOf(answer: string): Steps<Json | undefined> {
  try {
    return yield* parseInSteps(answer);
  } catch {
    return undefined;
  }
}

/** Tells `onError`, the log and the client why the run was aborted. Never rejects. */
async function announceAbort({ exit, hooks, log, state }: ActiveRun, cause: Error, accepted = ""): Promise<Ending> {
  const output = exit.abandonDraft() || accepted;
  if (cause instanceof Cancelled) {
    await exit.publishLate({ type: "run.cancelled", reason: cause.message });
    return { status: "cancelled", stopReason: "cancelled", output, cause };
  }
  const failure = failureOf(cause);
  const failed = { status: "failed", stopReason: "error", output, cause, failure } as const;
  const report = (info: RunErrorInfo) => observe(hooks.at("onError"), info);
  const refusal = state.plan.native && cause instanceof ModelError && callersRefusal(cause);
  const publish = async (message: string) =>
    (await exit.publishLate({ type: "run.error", code: failure.code, message, ...(refusal && { refusal }) }))?.message;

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
  else log.write(cause instanceof OverBudget ? "warn" : "error", failure.message, { reason: cause.message });
  return failed;
}

/** Seals all that a run needs in order to go on, on this instance or another. A withheld draft stays under the seal. */
async function pause({ services, state, hooks, exit, record }: ActiveRun, waits: Waits): Promise<Ending> {
  // The seal has the state of every hook, as it is once it has seen the run so far.
  if (hooks.isBehind) await hooks.catchUp();
  const { answer, draft } = exit;
  const pausedAt = Date.now();
  const turn = state.turns.at(-1);
  if (turn && state.plan.native?.stored)
    turn.shownIds = Object.fromEntries(waits.toolRequests.map((call) => [callersId(record.run.id, call), call.callId]));
  let saved: RunState = { ...state, hookStates: hooks.saveStates(), secrets: hooks.secrets.list, draft, pausedAt };
  let waitKey: string | undefined;
  if (state.sent?.opening !== undefined) {
    const { keyOfWait, withoutHistory } = await resent();
    const last = waits.toolRequests.at(-1);
    waitKey = last && (await keyOfWait(record.run, state.sent, callersId(record.run.id, last)));
    if (!hasStoredAnswer({ ...record.run, ...waits })) saved = withoutHistory(saved);
  }
  try {
    const sealed = await sealState(services.sealer, record.run.id, saved);
    const paused = { waits, sealed, pausedAt, expiresAt: pausedAt + services.limits.approvalMs, waitKey };
    return { status: "paused", stopReason: null, output: draft ? "" : answer, pause: paused };
  } catch (error) {
    throw new StoreError(messageOf(error));
  }
}
