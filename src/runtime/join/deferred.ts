// A call that a hook asked about with `wait: false`. It waits in a run of its own, which pauses, is decided and runs the
// tool like any other, and then has the outcome join the conversation.

import { Refusal } from "../../schema/errors.ts";
import { newApprovalId, newRunId } from "../../schema/ids.ts";
import { copy } from "../../schema/json.ts";
import type { RunRequest } from "../../schema/requests.ts";
import { hasEnded } from "../../schema/terms.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import type { RunRecord } from "../../store/store.ts";
import { sleep } from "../../util/async.ts";
import { runCalls } from "../calls/calls.ts";
import { deferredResult } from "../calls/gate.ts";
import type { Outcome } from "../loop/loop.ts";
import { acquireRun } from "../process/acquire.ts";
import { Cancelled, PARENT_STOPPED } from "../run/abort.ts";
import { beginLog } from "../run/checkpoint-log.ts";
import { drive } from "../run/ending.ts";
import { resolvePlan } from "../run/plan.ts";
import { ActiveRun, RunCore } from "../run/run.ts";
import { announceStart, createRun, newRecord } from "../run/start.ts";
import type { CallResult, Joined, PendingApproval, RunState, Step, StepCall } from "../run/state.ts";
import { initialState } from "../run/state.ts";
import { runThatTook } from "./inbox.ts";
import { joinId, offerInput } from "./offer.ts";
import { packOutcome } from "./outcome.ts";

type Deferred = NonNullable<RunState["deferred"]>;

/** `Services.defer`. The new run's hooks start with the states of the parent's, since they judge the same call again. */
export async function defer(parent: ActiveRun, call: StepCall, asked: PendingApproval): Promise<CallResult> {
  const { services, agent, hooks, rootThreadId } = parent;
  const { auth, plan, metadata } = parent.state;
  call.deferredTo ??= newRunId();
  const { callId, name, originalInput, deferredTo: runId } = call;
  const { mode, threadId } = parent.record.run;
  const record: RunRecord = {
    ...newRecord({ agent, request: {}, auth, mode, runId, parent: { run: parent } }),
    // It is always resumable, or after a restart the thread might never hear of a tool that has run.
    resume: { attempt: 0, stalled: 0 },
    isDeferred: true,
  };
  const approval = { ...asked, approvalId: newApprovalId(runId) };
  const state: RunState = {
    ...initialState(auth, plan, { metadata: copy(metadata), onDisconnect: "continue" }),
    asked: parent.state.asked,
    turns: [{ messages: [] }],
    openStep: { finishReason: "tool_calls", usage: NO_USAGE, calls: [{ callId, name, originalInput, approval }] },
    deferred: { threadId, changes: {} },
    hookStates: hooks.saveStates(),
    secrets: hooks.secrets.list,
  };

  const core = new RunCore(services, agent, record, state);
  await core.threadState.load();
  const { log: checkpoints, first: checkpoint } = await beginLog(core, record);
  const options = { parentThreadId: rootThreadId, newThread: true, checkpoint };
  await acquireRun(services, record, () => services.store.create(auth, record, options));
  const run = new ActiveRun(core, record, { streamed: false, hints: {}, checkpoints });
  services.worker?.shareTime(run, parent);
  parent.exit.noteSubAgent(callId, runId);
  drive(run, () => runDeferred(run));
  // A parent that is handed over finds this run again when it resumes, so then it is left to pause.
  const stop = () => {
    if (!parent.mustHandOver) run.abort.stop(new Cancelled(PARENT_STOPPED));
  };
  if (parent.abort.signal.aborted) stop();
  parent.abort.waiting.add(stop);
  const stopped = await run.stopped;
  parent.abort.waiting.delete(stop);
  return deferredResult(stopped);
}

/** The body of a deferred call's run. It is called again after a pause or a crash, and skips what is done. */
export async function runDeferred(run: ActiveRun): Promise<Outcome> {
  const { agent, state, exit } = run;
  const deferred = state.deferred as Deferred;
  const { calls } = state.openStep as Step;
  const call = calls[0] as StepCall;
  if (!deferred.isAnnounced) {
    await run.atomically(async () => {
      deferred.isAnnounced = true;
      await announceStart(run);
      await exit.publish([{ type: "tool.call", callId: call.callId, name: call.name, input: call.originalInput }]);
      exit.acceptDraft();
      run.notePublished();
    });
  }
  const waits = await runCalls(run, resolvePlan(agent, state.plan), calls);
  if (waits) return { status: "paused", stopReason: null, waits };
  exit.acceptDraft();
  await run.saveThreadState();
  // If it has never paused, its parent is still waiting for it, and tells the model itself.
  if (run.hooks.context.resumed) await deliverOutcome(run, call, deferred);
  return { status: "completed", stopReason: "end" };
}

/** These refusals are temporary: the thread's run has only just begun or takes no input, or the secret is being changed. */
const TEMPORARY_REFUSALS = ["thread_busy", "secret_mismatch"];
/** A gateway's run may stay paused for hours, so the wait between tries doubles. */
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 4000;

/** Has the outcome join the thread's unfinished run, or a new one. It joins only once, even if a crash repeats this. */
async function deliverOutcome(run: ActiveRun, call: StepCall, { threadId }: Deferred): Promise<void> {
  const { services, abort, record } = run;
  const { store } = services;
  const { tenant, owner } = record;
  const id = await joinId(record.run.id, "outcome");
  for (let refusals = 0; ; ) {
    const [latest] = (await store.runs({ tenant }, { threadId, limit: 1 })).data;
    // Retention may have taken the thread, and someone else its id.
    if (!latest || (await store.thread({ tenant }, threadId))?.user !== owner) return;
    // Any run before the latest has ended, so none can take the outcome after this check.
    if (await runThatTook(store, tenant, owner, id)) return;
    const isFree = hasEnded(latest.status);
    const isRaw = isFree || (latest.agent === record.run.agent && latest.user === record.run.user);
    const outcome = await packOutcome(run, id, call, isRaw);
    try {
      const runId = isFree ? await startRunFor(run, outcome, call, threadId) : latest.id;
      if (await offerInput(services, { tenant, runId }, outcome, abort.signal)) return;
    } catch (error) {
      abort.signal.throwIfAborted();
      if (!(error instanceof Refusal && TEMPORARY_REFUSALS.includes(error.code))) throw error;
      await sleep(Math.min(FIRST_RETRY_MS * 2 ** refusals++, MAX_RETRY_MS), abort.signal);
    }
  }
}

/** Starts a background run to read the outcome. It has the plan that the asking run was given, less the client's tools. */
async function startRunFor(
  run: ActiveRun,
  outcome: Joined,
  { callId, name, originalInput, result }: StepCall,
  threadId: string,
): Promise<string> {
  const { services, agent, state, record } = run;
  const { auth, metadata, asked } = state;
  const plan = { ...state.plan, ...asked, callerTools: [], toolChoice: "auto" as const, stepsBefore: 0 };
  const mode = agent.modes.find((served) => served === record.run.mode) ?? agent.modes[0] ?? "stream";
  const toolCalls = [{ callId, name, input: originalInput, output: result?.output }];
  const input = [{ role: "assistant" as const, content: "", toolCalls }];
  const request: RunRequest = {
    threadId,
    input,
    agent: agent.name,
    metadata,
    background: true,
    onDisconnect: "continue",
  };
  const start = { agent, plan, request, auth, mode, outcome, streamed: false, headers: new Headers() };
  // With no idempotency key, it is always a new run.
  const started = (await services.admission.admitAgain(() => createRun(services, start))) as ActiveRun;
  services.worker?.shareTime(started, run);
  return started.record.run.id;
}
