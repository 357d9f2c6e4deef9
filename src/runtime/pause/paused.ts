import { filterString } from "../../hooks/text-filters.ts";
import { Refusal } from "../../schema/errors.ts";
import type { Approval } from "../../schema/events.ts";
import type { Json } from "../../schema/json.ts";
import type { DecisionRecord } from "../../schema/runs.ts";
import type { RunRecord } from "../../store/store.ts";
import { lazy, sleep } from "../../util/async.ts";
import { createPacer, forEachConcurrently, isStepDue } from "../../util/pace.ts";
import { logDecision } from "../calls/asks.ts";
import { requireRecovered } from "../process/acquire.ts";
import { shuttingDown } from "../process/admission.ts";
import { Cancelled, PARENT_STOPPED } from "../run/abort.ts";
import { claim, coreOf, resumePaused } from "../run/resume.ts";
import type { ActiveRun, RunCore } from "../run/run.ts";
import { blankState, type PendingApproval, type StepCall, sealState, unsealState } from "../run/state.ts";
import type { Services } from "../services.ts";
import { afterAnswers, applyAnswers, isDecision, type WaitAnswer } from "./answers.ts";

// Nobody drives a paused run. Each change to one is a compare-and-swap on its record, so among any number of
// requests on any number of instances exactly one makes it. These give null if another got there first.

const editing = lazy(() => import("./edit.ts"));

interface Answering {
  answers: readonly WaitAnswer[];
  /** The user who answers. Null at expiry, or if the caller has none. */
  by: string | null;
  /** That user may decide only what was asked with `by: "user"`. */
  isSelf?: boolean;
  streamed: boolean;
}

/** Records answers. Gives the run if they were the last that it waited for, or its new record if not. */
export async function answerPaused(
  services: Services,
  paused: RunRecord,
  { answers, by, isSelf, streamed }: Answering,
): Promise<ActiveRun | RunRecord | null> {
  const { id, agent, approvals } = paused.run;
  if (!services.agents.has(agent)) throw new Refusal("not_found", `the run's agent, "${agent}", is no longer served`);
  const state = await unsealState(services.sealer, paused);
  if (!state) {
    const advice = "restore it and decide again";
    throw new Refusal("secret_mismatch", `this run was paused under another HOOKLINE_SECRET or key file; ${advice}`);
  }
  if (state.needsHistory) {
    throw new Refusal(
      "unsupported",
      "this run's history was not stored; send the results with it, on the route that started it",
    );
  }
  const at = new Date().toISOString();
  applyAnswers(state, answers, by, at, isSelf);
  // Whoever decides is not the run's client, and by leaving must not cut an approved tool short.
  if (answers.some(isDecision)) state.onDisconnect = "continue";

  // The results count as `ctx.sentTexts` only if the run's own user sent them, since that user reads what follows.
  const results = by === paused.run.user ? answers.flatMap((answer) => (isDecision(answer) ? [] : [answer])) : [];
  const core = await coreOf(services, paused, state, { results });
  const decisions: DecisionRecord[] = [];
  const shown = new Map(approvals.map((approval) => [approval.approvalId, approval]));
  const calls = new Map(state.openStep?.calls.map((call) => [call.approval?.approvalId, call]));
  const pace = createPacer();
  for (const { approvalId, decision, reason, input } of answers.filter(isDecision)) {
    if (isStepDue()) await pace();
    const approval = shown.get(approvalId) as Approval;
    const call = calls.get(approvalId) as StepCall;
    const edit = input !== undefined &&
      (await takeEdit(core, call, approval.input, input)) && { edited: true as const };
    const { callId } = approval;
    const decided = { approvalId, callId, decision, by, reason: await filterNotice(core, reason), at, ...edit };
    decisions.push(decided);
    logDecision(core, call, decided);
  }
  const next = afterAnswers(
    { ...paused, run: { ...paused.run, decisions: [...paused.run.decisions, ...decisions] } },
    answers,
  );

  let claimed: ActiveRun | RunRecord | null;
  if (next.run.status === "running") {
    claimed = await resumePaused(core, next, streamed);
  } else {
    // An answer has not passed the hooks, so until the run goes on it is kept under the seal.
    const waiting = { ...next, sealed: await sealState(services.sealer, id, state) };
    await requireRecovered(services, waiting);
    claimed = (await claim(core, waiting)) ? waiting : null;
    if (claimed) {
      core.threadState.writer = waiting;
      await core.saveDetachedState();
    }
  }
  const remembered = new Set(answers.flatMap((one) => (isDecision(one) && one.remember ? one.approvalId : [])));
  for (const { approvalId, callId, decision, edited } of claimed ? decisions : []) {
    const how = { ...(edited && { edited }), ...(remembered.has(approvalId) && { remember: true }) };
    core.log.write("info", "approval decided", { tenant: paused.tenant, approvalId, callId, decision, by, ...how });
  }
  return claimed;
}

/** Puts a decider's arguments in place of the saved ones, or refuses them. False if they change nothing. */
export async function takeEdit(core: RunCore, call: StepCall, shown: Json, sent: Json): Promise<boolean> {
  const { input, given, source, parsed, decision, ...asked } = call.approval as PendingApproval;
  const edit = { tool: call.name, saved: { input, given, source, parsed }, shown, sent };
  const edited = await (await editing()).readEdit(core, edit, (text) => filterNotice(core, text));
  if (!edited) return false;
  call.approval = { ...asked, ...edited, decision: decision && { ...decision, edited: true } };
  call.editedInput = sent;
  return true;
}

/** Filters a decision's reason, or a refusal's. A filter's failure is logged, and fails the run if this decision resumes it. */
async function filterNotice({ services, hooks, abort }: RunCore, text = ""): Promise<string | null> {
  services.detached.add(abort);
  try {
    return text ? await filterString(hooks.at("onText"), "notice", text) : null;
  } catch {
    // A shutdown has stopped waiting for the filter, and must not be followed by a run.
    if (!abort.cause) throw shuttingDown();
    return null;
  } finally {
    services.detached.delete(abort);
  }
}

/** Denies the approvals that still wait. A run that waits for its client, or cannot go on, is cancelled instead. */
export async function expirePaused(services: Services, paused: RunRecord): Promise<ActiveRun | RunRecord | null> {
  const { approvals, toolRequests } = paused.run;
  const record = { ...paused, expired: [...(paused.expired ?? []), ...approvals.map(({ approvalId }) => approvalId)] };
  if (toolRequests.length > 0) return cancelPaused(services, record, "the client's results did not come in time");
  const reason = "The approval expired before anyone decided.";
  const answers = approvals.map(({ approvalId }) => ({ approvalId, decision: "deny" as const, reason }));
  try {
    return await answerPaused(services, record, { answers, by: null, streamed: false });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (services.admission.closing) return null;
    return cancelPaused(services, record, `the approval expired, and ${error.message}`);
  }
}

/** Works without the right secret too: the hooks then hear of the cancel without their state. */
export async function cancelPaused(services: Services, paused: RunRecord, reason: string): Promise<ActiveRun | null> {
  const core = await coreOf(services, paused, (await unsealState(services.sealer, paused)) ?? blankState(paused));
  core.state.cancelReason = reason;
  return resumePaused(core, afterAnswers(paused), false);
}

/** `Services.withdraw`. The model would not know that these calls wait, and might ask for each a second time. */
export async function withdraw({ services, record, state }: ActiveRun): Promise<void> {
  const runIds = state.openStep?.calls.flatMap(({ deferredTo }) => deferredTo ?? []) ?? [];
  await forEachConcurrently(runIds, (runId) => withdrawCall(services, record.tenant, runId));
}

/** A call's run may be on another instance, or not yet recovered. Its parent's end waits no longer than this for it. */
const WITHDRAW_MS = 5000;
const POLL_MS = 50;

async function withdrawCall(services: Services, tenant: string, runId: string): Promise<void> {
  const { store, live, admission } = services;
  for (const deadline = Date.now() + WITHDRAW_MS; ; ) {
    const record = await store.run({ tenant }, runId);
    if (record?.run.status === "paused") {
      const cancelled = await cancelPaused(services, record, PARENT_STOPPED);
      await cancelled?.stopped;
      return;
    }
    // A call that someone has decided is left to go on, and its outcome tells the model.
    if (record?.run.status !== "running" || record.run.decisions.length > 0) return;
    const active = live.get(runId);
    if (active) {
      active.abort.stop(new Cancelled(PARENT_STOPPED));
      await active.stopped;
    } else {
      await store.requestCancel(runId);
      if (admission.closing || Date.now() > deadline) throw new Error("the call's run did not stop in time");
      await sleep(POLL_MS);
    }
  }
}
