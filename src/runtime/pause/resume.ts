import { filterString } from "../../hooks/text-filters.ts";
import { Refusal } from "../../schema/errors.ts";
import type { DecisionRecord } from "../../schema/runs.ts";
import type { RunRecord } from "../../store/store.ts";
import type { Awaitable } from "../../util/async.ts";
import { createPacer, inSlices, isStepDue } from "../../util/pace.ts";
import { agentOrStandIn } from "../config/agents.ts";
import type { Outcome } from "../loop/loop.ts";
import { runAgent } from "../loop/loop.ts";
import { shuttingDown } from "../process/admission.ts";
import { acquireRun, requireRecovered } from "../process/recovery.ts";
import { Cancelled } from "../run/abort.ts";
import { drive } from "../run/ending.ts";
import { ActiveRun, RunCore } from "../run/run.ts";
import { type Sent, sentTextsOf } from "../run/sent.ts";
import { blankState, type RunState, readState, writeState } from "../run/state.ts";
import type { Services } from "../services.ts";
import { runItems } from "../threads/items.ts";
import type { WaitAnswer } from "./answers.ts";
import { afterAnswers, applyAnswers, isDecision } from "./answers.ts";

// Nobody drives a paused run. Each change to one is a compare-and-swap on its record, so among any number of
// requests on any number of instances exactly one makes it. These give null if another got there first.

export interface Answering {
  answers: readonly WaitAnswer[];
  /** The user who answers. Null at expiry, or if the caller has none. */
  by: string | null;
  streamed: boolean;
}

/** Records answers. Gives the run if they were the last that it waited for, or its new record if not. */
export async function answerPaused(
  services: Services,
  paused: RunRecord,
  { answers, by, streamed }: Answering,
): Promise<ActiveRun | RunRecord | null> {
  const { id, agent, approvals } = paused.run;
  if (!services.agents.has(agent)) throw new Refusal("not_found", `the run's agent, "${agent}", is no longer served`);
  const state = await unseal(services, paused);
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
  applyAnswers(state, answers, by, at);
  // Whoever decides is not the run's client, and by leaving must not cut an approved tool short.
  if (answers.some(isDecision)) state.onDisconnect = "continue";

  // What goes out from here on is read by the run's own user too, who does not have what another has sent.
  const results = by === paused.run.user ? answers.flatMap((answer) => (isDecision(answer) ? [] : [answer])) : [];
  const core = await coreOf(services, paused, state, { results });
  const decisions: DecisionRecord[] = [];
  const callIds = new Map(approvals.map(({ approvalId, callId }) => [approvalId, callId]));
  const pace = createPacer();
  for (const { approvalId, decision, reason } of answers.filter(isDecision)) {
    if (isStepDue()) await pace();
    const callId = callIds.get(approvalId) ?? "";
    decisions.push({ approvalId, callId, decision, by, reason: await filterReason(core, reason), at });
  }
  const next = afterAnswers(
    { ...paused, run: { ...paused.run, decisions: [...paused.run.decisions, ...decisions] } },
    answers,
  );

  let claimed: ActiveRun | RunRecord | null;
  if (next.run.status === "running") {
    claimed = await resume(core, next, streamed, runAgent);
  } else {
    // An answer has not passed the hooks, so until the run goes on it is kept under the seal.
    const waiting = { ...next, sealed: await services.sealer.seal(id, await inSlices(writeState(state))) };
    await requireRecovered(services, waiting);
    claimed = (await services.store.claim(waiting)) ? waiting : null;
    if (claimed) {
      core.threadState.writer = waiting;
      await core.saveDetachedState();
    }
  }
  for (const { approvalId, callId, decision } of claimed ? decisions : []) {
    core.log.write("info", "approval decided", { tenant: paused.tenant, approvalId, callId, decision, by });
  }
  return claimed;
}

/** Filters a decision's reason. A filter's failure is logged, and fails the run if this decision resumes it. */
async function filterReason({ services, hooks, abort }: RunCore, reason = ""): Promise<string | null> {
  services.detached.add(abort);
  try {
    return reason ? await filterString(hooks.at("onText"), "notice", reason) : null;
  } catch {
    // A shutdown has stopped waiting for the filter, and must not be followed by a run.
    if (!abort.cause) throw shuttingDown();
    return null;
  } finally {
    services.detached.delete(abort);
  }
}

/** Denies the approvals that still wait. A run that waits for its client, or cannot go on, is cancelled instead. */
export async function expirePaused(services: Services, record: RunRecord): Promise<ActiveRun | RunRecord | null> {
  const { approvals, toolRequests } = record.run;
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
  const core = await coreOf(services, paused, (await unseal(services, paused)) ?? blankState(paused));
  return resume(core, afterAnswers(paused), false, () => Promise.reject(new Cancelled(reason)));
}

/** Claims a paused run as `record`, and drives it through `body`. */
export async function resume(
  core: RunCore,
  record: RunRecord,
  streamed: boolean,
  body: (run: ActiveRun) => Awaitable<Outcome>,
): Promise<ActiveRun | null> {
  const { services } = core;
  await requireRecovered(services, record);
  const items = record.run.transcript === false ? [] : await runItems(services.store, record.run.id);
  if (!(await acquireRun(services, record, () => services.store.claim(record)))) return null;
  core.threadState.writer = record;
  const run = new ActiveRun(core, record, { streamed, hints: { ...record.carry }, items });
  return drive(run, async () => {
    await run.exit.publish(core.emitter.connect(run.exit));
    return body(run);
  });
}

/** What it takes to call a paused run's hooks. `sent` came with the request that goes on with it. */
export async function coreOf(
  services: Services,
  paused: RunRecord,
  state: RunState,
  sent: Sent = {},
): Promise<RunCore> {
  const pausing = services.pausing.get(paused.run.id);
  const threadState = pausing?.writer.epoch === paused.epoch ? pausing : undefined;
  const agent = agentOrStandIn(services, paused.run.agent);
  const core = new RunCore(services, agent, paused, state, {
    resumed: true,
    threadState,
    sentTexts: sentTextsOf(sent),
  });
  if (!threadState) await core.threadState.load();
  return core;
}

/** Undefined if the run was paused under another secret. */
export async function unseal({ sealer }: Services, { run, sealed }: RunRecord): Promise<RunState | undefined> {
  const json = await sealer.unseal(run.id, sealed ?? "");
  return json === undefined ? undefined : inSlices(readState(json));
}
